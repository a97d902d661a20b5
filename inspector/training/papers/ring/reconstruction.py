"""The paper's five field modes, and the fan-beam reconstruction of eight norms to a 43 x 43 image.

A field mode (the paper's table 1) is a scalar function of one sensor's field. Fields have the shape (..., 3),
in the sensor's axes.

The paper names the reconstruction technique but does not specify it. Ours has three steps:

1. Each sensor is the apex of a fan of rays to the seven others. A ray's value is the mean of the values at
   its two ends. The ray that is tangent to the ring at a sensor has that sensor's value.
2. The rays are regrouped into eight parallel sets, 22.5 degrees apart. Within a set, the values are
   interpolated linearly and multiplied by the chord length, which gives line integrals.
3. The integrals are ramp-filtered and back-projected onto the disc inside the ring.

Every step is linear, so one matrix performs all three. Equal values give a uniform disc.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.coordinates import SENSOR_ANGLES_DEG, convert_image_to_head_mm
from inspector_models.rig import SENSOR_COUNT

SIZE_PX = 43
GREY_LEVEL_SPAN = 255
# The image's edges are tangent to the ring.
PIXEL_RADII = 2 / SIZE_PX
RAY_OFFSETS_RADII = (np.arange(SIZE_PX) - SIZE_PX // 2) * PIXEL_RADII


def compute_norm_ut(field_ut: Floats) -> Floats:
    """Return the magnitude of `field_ut`."""
    return np.hypot(compute_tangential_ut(field_ut), get_normal_ut(field_ut))


def compute_tangential_ut(field_ut: Floats) -> Floats:
    """Return the magnitude of the component of `field_ut` that is parallel to the plate."""
    return np.hypot(field_ut[..., 0], field_ut[..., 1])


def get_normal_ut(field_ut: Floats) -> Floats:
    """Return the signed component of `field_ut` that is perpendicular to the plate."""
    return field_ut[..., 2]


def compute_elevation_deg(field_ut: Floats) -> Floats:
    """Return arctan(normal / tangential): the angle between `field_ut` and the plate."""
    elevation_rad: Floats = np.arctan2(get_normal_ut(field_ut), compute_tangential_ut(field_ut))
    return np.degrees(elevation_rad)


def compute_in_plane_angle_deg(field_ut: Floats) -> Floats:
    """Return arctan(x / y): the deviation of `field_ut` from the radial direction of the baseline field."""
    # The paper's arctangent spans only 180 degrees, so an outward field causes no 360-degree discontinuity.
    x_ut, y_ut = field_ut[..., 0], field_ut[..., 1]
    sign = np.where(y_ut < 0, -1.0, 1.0)
    angle_rad = np.arctan2(sign * x_ut, np.abs(y_ut))
    angle_deg: Floats = np.degrees(angle_rad)
    return angle_deg


FIELD_MODES: dict[str, Callable[[Floats], Floats]] = {
    "norm (µT)": compute_norm_ut,
    "tangential (µT)": compute_tangential_ut,
    "normal (µT)": get_normal_ut,
    "elevation (°)": compute_elevation_deg,
    "in-plane angle (°)": compute_in_plane_angle_deg,
}


def back_project(values: Floats) -> Floats:
    """Return the (43, 43) image of the eight sensors' `values`, seen from above with +x to the right."""
    rows, columns = np.indices((SIZE_PX, SIZE_PX))
    positions = convert_image_to_head_mm(
        np.stack([columns, rows], axis=-1), (SIZE_PX, SIZE_PX), 1000 * PIXEL_RADII
    )
    image = np.zeros((SIZE_PX, SIZE_PX))
    for view_index in range(SENSOR_COUNT):
        normal_rad = np.pi * view_index / SENSOR_COUNT
        filtered_projection = _build_ramp_filter() @ _compute_projection(values, view_index)
        image += np.interp(
            positions @ [np.cos(normal_rad), np.sin(normal_rad)], RAY_OFFSETS_RADII, filtered_projection
        )
    is_inside = np.linalg.norm(positions, axis=-1) <= RAY_OFFSETS_RADII[-1]
    return np.where(is_inside, image * np.pi / SENSOR_COUNT, 0.0)


@cache
def get_reconstruction_matrix() -> Floats:
    """Return the (8, 43 * 43) matrix whose row k is the image of a unit value at sensor k."""
    return np.stack([back_project(unit_vector).ravel() for unit_vector in np.eye(SENSOR_COUNT)])


def compute_norm_changes_ut(field_ut: Floats, baseline_ut: Floats) -> Floats:
    """Return the (n, 8) values to reconstruct: the norms of `field_ut` minus those of `baseline_ut`.

    The baseline field over sound steel is ten times as strong as any slot's signal.
    """
    return compute_norm_ut(field_ut) - compute_norm_ut(baseline_ut)


def build_grey_matrix(changes_ut: Floats) -> Floats:
    """Return the reconstruction matrix, scaled so that the images of `changes_ut` span 255 grey levels."""
    span_ut = np.ptp(changes_ut @ get_reconstruction_matrix())
    scaled_matrix: Floats = get_reconstruction_matrix() * GREY_LEVEL_SPAN / span_ut
    return scaled_matrix


def _compute_projection(values: Floats, view_index: int) -> Floats:
    """Return the line integrals along the parallel rays whose normal is at `view_index` * 22.5 degrees."""
    # The normal of the ray between two sensors bisects their angles.
    far_ends = (view_index - np.arange(SENSOR_COUNT)) % SENSOR_COUNT
    offsets = np.cos(np.radians(SENSOR_ANGLES_DEG) - np.pi * view_index / SENSOR_COUNT)
    ray_values = (values + values[far_ends]) / 2
    # Each ray appears twice, once from each end.
    offsets, first_indices = np.unique(offsets.round(12), return_index=True)
    integrals: Floats = (
        np.interp(RAY_OFFSETS_RADII, offsets, ray_values[first_indices])
        * 2
        * np.sqrt(1 - RAY_OFFSETS_RADII**2)
    )
    return integrals


def _build_ramp_filter() -> Floats:
    """Return the Ram-Lak filter as a matrix over RAY_OFFSETS_RADII."""
    lag = np.abs(np.subtract.outer(np.arange(SIZE_PX), np.arange(SIZE_PX)))
    kernel = np.where(lag % 2 == 1, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0.0)
    np.fill_diagonal(kernel, 1 / 4)
    return kernel / PIXEL_RADII
