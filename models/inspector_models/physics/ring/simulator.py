"""Simulated readings of the ring, computed from solved responses, a pose and the field conditions.

A flaw is a set of magnetic poles in sound steel, whose strengths are linear in the incident potential. By
reciprocity, a sensor reads each pole's strength times the potential that a unit dipole at the sensor's
position would produce at that pole.
"""

import math
from collections.abc import Callable

import numpy as np

from inspector_models.arrays import Floats, Ints
from inspector_models.coordinates import SENSOR_ANGLES_DEG, convert_head_to_sensor, rotate_vectors
from inspector_models.physics.ring.back_reaction import compute_back_reaction
from inspector_models.physics.ring.response import (
    DEPTH_LEVELS,
    FlawResponse,
    HeadResponse,
    RadialGrid,
    compute_lagrange_weights,
    transform_liftoff,
    transform_permeability,
)
from inspector_models.rig import SENSOR_COUNT

# A flaw's signal is tapered to zero between these distances from the head's axis, in ring radii.
TAPER_START_RADII, TAPER_END_RADII = 4.0, 6.0
CHUNK_SIZE = 32  # readings per batch, so that the working arrays fit the CPU cache
EPSILON_MM = 1e-9
# The rod's reaction to an uneven field is that to the field's mean at these fractions of its length. The
# sensors are level with its lower end, so that end counts most. This is exact only for a uniform field.
ROD_SAMPLE_FRACTIONS = np.array([0.05, 0.2, 0.45])


class RingSimulator:
    """Simulates `head` on steel of relative permeability `mu_r`, at a mean lift-off offset `liftoff_mm`."""

    def __init__(self, head: HeadResponse, mu_r: float, liftoff_mm: float) -> None:
        _require_solved_range("mu_r", np.asarray(mu_r), head.mu_r_range)
        self.head = head
        self.mu_r = mu_r
        self.liftoff_mm = liftoff_mm
        self.signal_radius_mm = TAPER_END_RADII * head.rig.sensor_radius_mm

        mu_r_weights = compute_lagrange_weights(
            transform_permeability(head.mu_r), transform_permeability(mu_r)
        )
        readings = np.stack([head.coil_ut, head.slope_ut, head.ambient_flat, head.ambient_up], axis=2)
        self._readings = np.tensordot(mu_r_weights, readings, axes=1)

        # Interpolate the flux density in the steel, which depends much less on mu_r than the potential does.
        weights = np.outer(
            mu_r_weights * head.mu_r / mu_r, self._compute_liftoff_weights(np.asarray(liftoff_mm))
        )
        self._grid = RadialGrid(head.radius_mm)
        self._drive_table = self._grid.build_table(np.tensordot(weights, head.drive))
        self._dipole_table = self._grid.build_table(np.tensordot(weights, head.dipole))
        reaction = np.tensordot(weights, head.reaction)
        self._order_count = reaction.shape[-2]
        self._reaction_table = self._grid.build_table(reaction.reshape(*reaction.shape[:2], -1))
        self._sensors_mm = rotate_vectors([head.rig.sensor_radius_mm, 0.0], SENSOR_ANGLES_DEG)

    def compute_background_ut(
        self, liftoff_mm: Floats, tilt_deg: Floats, current_factor: Floats, ambient_ut: Floats
    ) -> Floats:
        """Return readings (n, 8, 3) over sound steel, in sensor axes.

        `liftoff_mm` (n,) is the total lift-off offset, including the mean. `tilt_deg` (n, 2) holds
        right-handed tilts about the head's x and y. `current_factor` (n,) multiplies the rig's coil current.
        `ambient_ut` (n, 3) is in head axes.
        """
        readings = np.tensordot(self._compute_liftoff_weights(liftoff_mm), self._readings, axes=1)
        coil_ut, slope_ut, ambient_flat, ambient_up = readings.transpose(1, 0, 2)[:, :, None, :]
        # A tilt about y lowers the head's +x side, so in head axes the plate rises towards +x.
        about_x_rad, about_y_rad = np.radians(tilt_deg).T
        slope = np.column_stack([about_y_rad, -about_x_rad, np.zeros_like(about_x_rad)])

        driven_ut = coil_ut + slope_ut * _project_in_plane(slope)
        passive_ut = ambient_flat * _project_in_plane(ambient_ut) + ambient_up * ambient_ut[:, 2, None, None]
        field_ut: Floats = current_factor[:, None, None] * driven_ut + passive_ut
        return field_ut

    def compute_flaw_field_ut(
        self,
        response: FlawResponse,
        x_mm: float,
        y_mm: float,
        angle_deg: float,
        poses: Floats,
        ambient_ut: Floats,
        current_factor: float = 1.0,
    ) -> Floats:
        """Return the field (n, 8, 3), in sensor axes, that the flaw of `response` adds to the readings.

        The flaw is centred at `x_mm`, `y_mm` with its length along `angle_deg`. `poses` (n, 3) holds the
        head's x_mm, y_mm and heading_deg. `ambient_ut` (3,) is in plate axes. `current_factor` multiplies
        the rig's coil current.
        """
        self._require_same_plate(response)
        rod_radius_mm, gap_mm = self.head.rig.rod_diameter_mm / 2, self.head.rig.rod_gap_mm + self.liftoff_mm
        field_ut = np.zeros((len(poses), SENSOR_COUNT, 3))
        offset_mm = np.array([x_mm, y_mm]) - poses[:, :2]
        distance_mm = np.hypot(offset_mm[:, 0], offset_mm[:, 1])
        nearby_rows = np.flatnonzero(distance_mm < self.signal_radius_mm)
        for start in range(0, len(nearby_rows), CHUNK_SIZE):
            rows = nearby_rows[start : start + CHUNK_SIZE]
            heading_deg = poses[rows, 2]
            plate_offsets_mm = offset_mm[rows, None] + rotate_vectors(response.poles_mm, angle_deg)
            poles_mm = rotate_vectors(plate_offsets_mm, -heading_deg[:, None])
            radius_mm = np.sqrt(poles_mm[..., 0] ** 2 + poles_mm[..., 1] ** 2)

            drive = self._grid.interpolate_table(self._drive_table, response.levels, radius_mm)
            radial_ambient_ut = plate_offsets_mm @ ambient_ut[:2] / (radius_mm + EPSILON_MM)
            potential = current_factor * drive[..., 0] + ambient_ut[2] * drive[..., 2]
            # The in-plane ambient H is continuous across the surface: it is the same in steel and in air.
            potential += radial_ambient_ut * (drive[..., 1] - radius_mm)
            strengths = potential @ response.matrix
            strengths += compute_back_reaction(response, rod_radius_mm, gap_mm, radius_mm, potential)
            strengths *= self._compute_taper(distance_mm[rows])[:, None]

            field_ut[rows] = self._compute_direct_field_ut(response.levels, poles_mm, strengths)
            field_ut[rows] += self._compute_rod_field_ut(response.levels, poles_mm, radius_mm, strengths)
        return field_ut

    def compute_external_field_ut(
        self, compute_field_ut: Callable[[Floats], Floats], poses: Floats
    ) -> Floats:
        """Return the readings (n, 8, 3) of a field that is fixed to the plate, with the rod's reaction to it.

        `compute_field_ut` maps points (..., 3) in mm to that field in plate axes. `poses` has shape (n, 3).
        """
        rig, heading_deg = self.head.rig, poses[:, 2, None]
        points_mm = np.zeros((len(poses), SENSOR_COUNT + len(ROD_SAMPLE_FRACTIONS), 3))
        points_mm[:, :SENSOR_COUNT, :2] = rotate_vectors(self._sensors_mm, heading_deg)
        points_mm[:, :SENSOR_COUNT, 2] = rig.sensor_height_mm
        points_mm[:, SENSOR_COUNT:, 2] = rig.rod_gap_mm + rig.rod_length_mm * ROD_SAMPLE_FRACTIONS
        points_mm += np.column_stack([poses[:, :2], np.full(len(poses), self.liftoff_mm)])[:, None]
        field_ut = compute_field_ut(points_mm)
        field_ut[..., :2] = rotate_vectors(field_ut[..., :2], -heading_deg)
        at_sensors_ut, at_rod_ut = field_ut[:, :SENSOR_COUNT], field_ut[:, SENSOR_COUNT:].mean(axis=1)
        # The readings of a uniform field are that field plus the rod's reaction, so the field is subtracted.
        zeros = np.zeros(len(poses))
        uniform_ut = self.compute_background_ut(
            zeros + self.liftoff_mm, np.zeros((len(poses), 2)), zeros, at_rod_ut
        )
        readings_ut: Floats = uniform_ut + convert_head_to_sensor(at_sensors_ut - at_rod_ut[:, None])
        return readings_ut

    def compute_potentials(self, points_mm: Floats) -> tuple[Floats, Floats]:
        """Return potentials in the steel at each of DEPTH_LEVELS, under `points_mm` (n, 2) in head axes.

        The first (levels, n) is the coil's. The second (levels, n, 3) is what the first sensor reads of a
        unit pole there, which by reciprocity is the potential of a unit dipole along each of its axes.
        """
        poles_mm, strengths = points_mm[:, None], np.ones((len(points_mm), 1))
        radius_mm = np.linalg.norm(poles_mm, axis=-1)
        coil, sensor = [], []
        for level in np.arange(len(DEPTH_LEVELS))[:, None]:
            coil.append(self._grid.interpolate_table(self._drive_table, level, radius_mm)[:, 0, 0])
            field_ut = self._compute_direct_field_ut(level, poles_mm, strengths)
            field_ut += self._compute_rod_field_ut(level, poles_mm, radius_mm, strengths)
            sensor.append(field_ut[:, 0])
        return np.array(coil), np.array(sensor)

    def _compute_direct_field_ut(self, levels: Ints, poles_mm: Floats, strengths: Floats) -> Floats:
        """Return the poles' field at the sensors, without the rod's reaction."""
        x_mm = poles_mm[:, None, :, 0] - self._sensors_mm[:, 0, None]
        y_mm = poles_mm[:, None, :, 1] - self._sensors_mm[:, 1, None]
        dipole = self._grid.interpolate_table(self._dipole_table, levels, np.sqrt(x_mm * x_mm + y_mm * y_mm))
        potentials = (dipole[..., 0] * x_mm, dipole[..., 0] * y_mm, dipole[..., 1])
        return convert_head_to_sensor(
            np.concatenate([potential @ strengths[..., None] for potential in potentials], axis=-1)
        )

    def _compute_rod_field_ut(
        self, levels: Ints, poles_mm: Floats, radius_mm: Floats, strengths: Floats
    ) -> Floats:
        """Return the field at the sensors of the magnetisation that the poles induce in the rod."""
        reaction = self._grid.interpolate_table(self._reaction_table, levels, radius_mm)
        azimuth = (poles_mm[..., 0] + 1j * poles_mm[..., 1]) / (radius_mm + EPSILON_MM)
        harmonics = np.zeros((len(strengths), SENSOR_COUNT, 3), dtype=complex)
        phasors = strengths.astype(complex)
        for order in range(self._order_count):
            moments = phasors[:, None, :] @ reaction[..., 3 * order : 3 * order + 3]
            harmonics += moments * np.exp(-1j * order * np.radians(SENSOR_ANGLES_DEG))[:, None]
            phasors *= azimuth
        # About a sensor's radial line, its x reads the odd (sine) terms, and its y and z the even terms.
        return np.concatenate([harmonics[..., :1].imag, harmonics[..., 1:].real], axis=-1)

    def _compute_taper(self, distance_mm: Floats) -> Floats:
        distance_radii = distance_mm / self.head.rig.sensor_radius_mm
        progress = np.maximum(distance_radii - TAPER_START_RADII, 0) / (TAPER_END_RADII - TAPER_START_RADII)
        taper: Floats = np.cos(progress * np.pi / 2) ** 2
        return taper

    def _compute_liftoff_weights(self, liftoff_mm: Floats) -> Floats:
        _require_solved_range("liftoff_mm", liftoff_mm, self.head.liftoff_range_mm)
        nodes = transform_liftoff(self.head.rig, self.head.liftoff_mm)
        return compute_lagrange_weights(nodes, transform_liftoff(self.head.rig, liftoff_mm))

    def _require_same_plate(self, response: FlawResponse) -> None:
        wall_mm = self.head.rig.plate_thickness_mm
        if not (math.isclose(response.mu_r, self.mu_r) and response.plate_thickness_mm == wall_mm):
            raise ValueError(
                f"the flaw was solved in {response.plate_thickness_mm:g} mm of mu_r {response.mu_r:g}, "
                f"but this plate is {wall_mm:g} mm of mu_r {self.mu_r:g}"
            )


def _project_in_plane(vectors: Floats) -> Floats:
    """Return the component (n, 8, 3) of the head-axis `vectors` (n, 3) that excites each channel.

    The component along a sensor's x excites its x channel. The one along its y excites its y and z channels.
    """
    at_sensors = np.broadcast_to(vectors[:, None, :], (len(vectors), SENSOR_COUNT, 3))
    return convert_head_to_sensor(at_sensors)[..., [0, 1, 1]]


def _require_solved_range(name: str, values: Floats, solved_range: Floats) -> None:
    low, high = solved_range
    outliers = values[~((values >= low) & (values <= high))]
    if outliers.size:
        raise ValueError(f"{name} is {outliers[0]:g}, but the head was solved from {low:g} to {high:g}")
