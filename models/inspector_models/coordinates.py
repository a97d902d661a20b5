"""Conversions between the chip, sensor, head, robot, image and plate coordinate systems.

plate   x and y on the steel, z out of it towards the instrument; angles are counter-clockwise from +x
robot   the plate's axes, rotated by the heading and translated to the robot's position
head    the robot's axes, translated to an instrument's centre
sensor  x tangential (counter-clockwise), y radially inward, z up; sensor k is at (k - 1) * 45 degrees
chip    the axes in the magnetometer's datasheet
image   columns to the right along the head's +x, rows downwards along its -y; not mirrored
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from inspector_models.arrays import Floats
from inspector_models.rig import SENSOR_COUNT

SENSOR_ANGLES_DEG = np.arange(SENSOR_COUNT) * 360 / SENSOR_COUNT


def rotate_vectors(xy: ArrayLike, angle_deg: ArrayLike) -> Floats:
    """Rotate the vectors `xy` (..., 2) counter-clockwise by `angle_deg`.

    Rotating by the heading converts head axes to plate axes, and by its negative converts back.
    """
    vectors = np.asarray(xy, dtype=float)
    angle_rad = np.radians(np.asarray(angle_deg))
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    x, y = vectors[..., 0], vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def compute_heading_difference_deg(from_deg: float, to_deg: float) -> float:
    """Return `to_deg` minus `from_deg`, wrapped to the range -180 to 180."""
    return (to_deg - from_deg + 180) % 360 - 180


def compute_line_difference_deg(from_deg: float, to_deg: float) -> float:
    """Return `to_deg` minus `from_deg` for undirected lines, wrapped to the range -90 to 90."""
    return (to_deg - from_deg + 90) % 180 - 90


def compute_mount_position_mm(
    x_mm: float, y_mm: float, heading_deg: float, offset_mm: tuple[float, float]
) -> tuple[float, float]:
    """Return the plate position of a point at `offset_mm` (ahead, left) from the pose `x_mm`, `y_mm`.

    `heading_deg` is the direction of "ahead". This runs for every reading, so it uses floats, not arrays.
    """
    cos, sin = math.cos(math.radians(heading_deg)), math.sin(math.radians(heading_deg))
    ahead_mm, left_mm = offset_mm
    return x_mm + cos * ahead_mm - sin * left_mm, y_mm + sin * ahead_mm + cos * left_mm


def convert_head_to_sensor(field: Floats) -> Floats:
    """Convert the vectors `field` (..., 8, 3) at the eight sensors from head axes to each sensor's axes."""
    # A sensor's x axis points 90 degrees counter-clockwise from the sensor's bearing.
    in_plane = rotate_vectors(field[..., :2], -(SENSOR_ANGLES_DEG + 90))
    return np.concatenate([in_plane, field[..., 2:]], axis=-1)


def build_chip_to_sensor_matrix(axes: Sequence[str]) -> Floats:
    """Return the matrix M for which sensor = chip @ M.

    `axes` names the chip axis that lies along each sensor axis, such as ("+x", "+y", "-z").
    """
    matrix = np.zeros((3, 3))
    for sensor_axis, (sign, chip_axis) in enumerate(tuple(axis) for axis in axes):
        matrix["xyz".index(chip_axis), sensor_axis] = 1.0 if sign == "+" else -1.0
    return matrix


def convert_image_to_head_mm(column_row_px: ArrayLike, shape_px: tuple[int, int], um_per_px: float) -> Floats:
    """Convert the pixel positions `column_row_px` (..., 2) to head-axis offsets from the image centre.

    The image has `shape_px` (rows, columns) and a pixel size of `um_per_px`.
    """
    center_px = (np.array(shape_px[::-1]) - 1) / 2
    offset_mm: Floats = (np.asarray(column_row_px) - center_px) * [1, -1] * um_per_px / 1000
    return offset_mm


def convert_head_to_image_px(offset_mm: Floats, shape_px: tuple[int, int], um_per_px: float) -> Floats:
    """Convert the head-axis offsets `offset_mm` (..., 2) from the image centre to (column, row).

    The image has `shape_px` (rows, columns) and a pixel size of `um_per_px`.
    """
    row_count, column_count = shape_px
    px_per_mm = 1000 / um_per_px
    center_px = ((column_count - 1) / 2, (row_count - 1) / 2)
    column_row_px: Floats = offset_mm * (px_per_mm, -px_per_mm) + center_px
    return column_row_px
