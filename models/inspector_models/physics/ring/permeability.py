"""The ring's first-order response to a permeability that varies over the plate.

By reciprocity, a change of permeability in a small volume changes a reading by that change times the dot
product of two fields there: the coil's, and that of a unit dipole at the sensor.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inspector_models.arrays import Complexes, Floats
from inspector_models.coordinates import SENSOR_ANGLES_DEG, rotate_vectors
from inspector_models.physics.ring.response import DEPTH_LEVELS, compute_lagrange_weights
from inspector_models.physics.ring.simulator import RingSimulator

STEP_RADII = 0.04  # of the sampling grid, in ring radii; the field under a sensor varies over 0.15
EXTENT_RADII = 6.0  # the half-width of that grid
# The grid is padded to this multiple of its width, so that its transform can be interpolated linearly.
PADDING_FACTOR = 3
GAUSS_POINT_COUNT = 5  # through the wall
DEPTH_SCALE_FRACTION, DEPTH_STEP_FRACTION = 0.15, 1e-4  # of the wall


class PermeabilitySensitivity:
    """The change of the readings of `simulator` per unit of δµ/µ, uniform through the wall."""

    def __init__(self, simulator: RingSimulator) -> None:
        self._step_mm = STEP_RADII * simulator.head.rig.sensor_radius_mm
        self._half_count = round(EXTENT_RADII / STEP_RADII)
        kernel = self._compute_kernel(simulator)
        size = PADDING_FACTOR * 2 * self._half_count
        padding = (0, size - len(kernel))
        # Both grids are periodic, with the origin at index 0.
        self._kernel = np.roll(np.pad(kernel, (padding, padding, (0, 0))), -self._half_count, axis=(0, 1))
        self._transform = np.fft.ifft2(self._kernel, axes=(0, 1), norm="forward") * self._step_mm**2
        self._wavenumber_step = 2 * np.pi / (size * self._step_mm)

    def compute_point_response(self, offsets_mm: Floats) -> Floats:
        """Return the response (n, 8, 3), in µT per mm² of plate, at `offsets_mm` (n, 2) in head axes.

        The offsets must lie within EXTENT_RADII of the head's axis.
        """
        indices = rotate_vectors(offsets_mm[:, None], -SENSOR_ANGLES_DEG) / self._step_mm
        response: Floats = _interpolate_grid(self._kernel, indices)
        return response

    def compute_wave_response(self, wavevectors: Floats, heading_deg: float) -> Complexes:
        """Return the response (n, 8, 3) in µT to each wave exp(i k·r), with r measured from the head's axis.

        `wavevectors` (n, 2) are in rad/mm in plate axes, and the head points along `heading_deg`.
        """
        in_sensor_axes = rotate_vectors(wavevectors[:, None], -heading_deg - SENSOR_ANGLES_DEG)
        return _interpolate_grid(self._transform, in_sensor_axes / self._wavenumber_step)

    def _compute_kernel(self, simulator: RingSimulator) -> Floats:
        """Return the first sensor's response (x, y, 3) per mm². The others' are the same, rotated."""
        # The potentials are sampled at the cells' corners, so that differences are centred on the cells.
        corners_mm = (np.arange(-self._half_count, self._half_count + 2) - 0.5) * self._step_mm
        points_mm = np.stack(np.meshgrid(corners_mm, corners_mm, indexing="ij"), axis=-1)
        coil, sensor = simulator.compute_potentials(points_mm.reshape(-1, 2))
        potentials = np.concatenate([coil[..., None], sensor], axis=-1)
        potentials = potentials.reshape(len(DEPTH_LEVELS), *points_mm.shape[:2], 4)

        wall_mm = simulator.head.rig.plate_thickness_mm
        nodes, weights = np.polynomial.legendre.leggauss(GAUSS_POINT_COUNT)
        depth_fractions = (nodes + 1) / 2
        at_nodes = _interpolate_depth(potentials, depth_fractions)
        below = _interpolate_depth(potentials, depth_fractions + DEPTH_STEP_FRACTION)
        gradients = (
            _average_pairs(np.diff(at_nodes, axis=1), 2) / self._step_mm,
            _average_pairs(np.diff(at_nodes, axis=2), 1) / self._step_mm,
            _average_pairs(_average_pairs(below - at_nodes, 1), 2) / (DEPTH_STEP_FRACTION * wall_mm),
        )
        dot_products = np.sum([gradient[..., :1] * gradient[..., 1:] for gradient in gradients], axis=0)
        kernel: Floats = -simulator.mu_r * wall_mm / 2 * np.tensordot(weights, dot_products, 1)
        return kernel


@lru_cache(maxsize=2)
def compute_sensitivity(simulator: RingSimulator) -> PermeabilitySensitivity:
    """Return the sensitivity of `simulator`. It takes seconds, so plates under one simulator share it."""
    return PermeabilitySensitivity(simulator)


def _interpolate_depth(potentials: Floats, depth_fractions: Floats) -> Floats:
    """Interpolate `potentials` from DEPTH_LEVELS to `depth_fractions`, on a scale that spaces them evenly."""
    nodes, points = (
        np.log(fractions + DEPTH_SCALE_FRACTION) for fractions in (DEPTH_LEVELS, depth_fractions)
    )
    return np.tensordot(compute_lagrange_weights(nodes, points), potentials, 1)


def _average_pairs(values: Floats, axis: int) -> Floats:
    averages: Floats = np.lib.stride_tricks.sliding_window_view(values, 2, axis).mean(axis=-1)
    return averages


def _interpolate_grid(grid: NDArray[Any], indices: Floats) -> NDArray[Any]:
    """Interpolate the periodic `grid` (x, y, 3) linearly at the fractional `indices` (..., 2)."""
    floors = np.floor(indices).astype(int)
    values = np.zeros((*indices.shape[:-1], 3), grid.dtype)
    for corner in np.ndindex(2, 2):
        weights = np.prod(1 - np.abs(floors + corner - indices), axis=-1, keepdims=True)
        values += weights * grid[*np.moveaxis((floors + corner) % len(grid), -1, 0)]
    return values
