"""Checks the sensors' order and orientation against the background field that they measure."""

from itertools import combinations

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.coordinates import convert_head_to_sensor
from inspector_models.rig import SENSOR_COUNT

# Limits as fractions of the coil's field. Gain errors, offsets and the crawler's magnets stay well below the
# first, which applies to one sensor's deviation. The second applies to the mean tangential field.
MAX_DEVIATION_FRACTION = 0.45
MAX_TANGENTIAL_FRACTION = 0.15
# Another sensor order is accepted if it explains this much, and leaves less than this fraction of the misfit.
MIN_REORDER_IMPROVEMENT_UT = 45.0
MAX_REORDER_MISFIT_FRACTION = 0.25

SensorOrder = list[int]  # for each position around the ring, the index of the sensor that is mounted there


def _build_residual_projection() -> Floats:
    """Return the projection that removes the coil's field, equal at every sensor, and any uniform field."""
    coil_patterns = np.tile(np.eye(3), SENSOR_COUNT)
    uniform_fields = np.repeat(np.eye(3)[:2, None], SENSOR_COUNT, axis=1)
    patterns = np.concatenate([coil_patterns, convert_head_to_sensor(uniform_fields).reshape(2, -1)])
    projection: Floats = np.eye(3 * SENSOR_COUNT) - np.linalg.pinv(patterns) @ patterns
    return projection


def _build_swapped_order(first_index: int, second_index: int) -> SensorOrder:
    order = list(range(SENSOR_COUNT))
    order[first_index], order[second_index] = second_index, first_index
    return order


RESIDUAL_PROJECTION = _build_residual_projection()
PAIR_SWAP_ORDERS = [_build_swapped_order(*pair) for pair in combinations(range(SENSOR_COUNT), 2)]


def find_wiring_error(field_ut: Floats) -> str | None:
    """Describe the wiring error that `field_ut` (n, 24) shows, or return None. Most rows must be sound."""
    baseline_ut = _compute_baseline_ut(field_ut)
    if sensor := find_misoriented_sensor(baseline_ut.reshape(1, -1)):
        return f"sensor {sensor} reads differently from the others: it is rotated, or its axes are mixed up"
    # No current flows through the ring, so the mean tangential field must be zero.
    if abs(baseline_ut[:, 0].mean()) > MAX_TANGENTIAL_FRACTION * _compute_coil_field_ut(baseline_ut):
        return (
            "the sensors are rotated, or their axes are mixed up: x must point along the ring and y inwards"
        )
    if order := find_better_order(baseline_ut, PAIR_SWAP_ORDERS):
        return "sensors {} and {} are swapped".format(*list_misplaced_sensors(order))
    return None


def find_misoriented_sensor(field_ut: Floats) -> int | None:
    """Return the number (1-8) of the sensor that deviates most in `field_ut` (n, 24), if over the limit."""
    baseline_ut = _compute_baseline_ut(field_ut)
    residual_ut = (baseline_ut.ravel() @ RESIDUAL_PROJECTION).reshape(SENSOR_COUNT, 3)
    deviations_ut = np.linalg.norm(residual_ut - np.median(residual_ut, axis=0), axis=1)
    limit_ut = MAX_DEVIATION_FRACTION * _compute_coil_field_ut(baseline_ut) * (1 - 2 / SENSOR_COUNT)
    return int(deviations_ut.argmax()) + 1 if deviations_ut.max() > limit_ut else None


def find_better_order(baseline_ut: Floats, orders: list[SensorOrder]) -> SensorOrder | None:
    """Return the best of `orders` if `baseline_ut` (8, 3) fits a uniform field far better in it, or None."""
    current_misfit = np.sum((baseline_ut.ravel() @ RESIDUAL_PROJECTION) ** 2)
    reordered_ut = baseline_ut[np.array(orders)].reshape(len(orders), -1)
    misfits = np.sum((reordered_ut @ RESIDUAL_PROJECTION) ** 2, axis=1)
    best_order, best_misfit = orders[misfits.argmin()], misfits.min()
    is_better = (
        current_misfit - best_misfit > MIN_REORDER_IMPROVEMENT_UT**2
        and best_misfit < MAX_REORDER_MISFIT_FRACTION * current_misfit
    )
    return best_order if is_better else None


def list_misplaced_sensors(order: SensorOrder) -> list[int]:
    """Return the numbers (1-8) of the sensors that `order` moves."""
    return [position + 1 for position, sensor_index in enumerate(order) if position != sensor_index]


def _compute_baseline_ut(field_ut: Floats) -> Floats:
    baseline_ut: Floats = np.median(field_ut, axis=0).reshape(SENSOR_COUNT, 3)
    return baseline_ut


def _compute_coil_field_ut(baseline_ut: Floats) -> float:
    return float(np.linalg.norm(np.median(baseline_ut, axis=0)))
