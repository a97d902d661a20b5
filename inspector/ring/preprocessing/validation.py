"""Rejects readings that are missing, saturated, frozen or out of range, and excludes one dead sensor."""

from typing import Any

import numpy as np

from inspector.numerics.run_length import compute_run_lengths, find_runs
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Readings, Reason
from inspector_models.arrays import Bools, Floats, Ints
from inspector_models.rig import SENSOR_COUNT

# The chips have no overflow flag. They clip at 800 µT, shifted by their offset of up to 50 µT.
SATURATED_UT = 790.0
# Noise is several counts, so a working sensor does not repeat all three axes this many times in a row.
FROZEN_REPEAT_COUNT = 10
# A sensor is dead once it alone has failed in this many consecutive readings.
DEAD_SENSOR_FAILURE_COUNT = 10
# It is included again after this many consecutive readings without a failure.
SENSOR_RECOVERY_COUNT = 300
# The faults that can be detected in a single reading, in order of precedence.
SINGLE_READING_FAULTS = (Reason.BAD_READING, Reason.SATURATED, Reason.OUT_OF_RANGE)


class SensorFailureCounter:
    """Counts the consecutive readings in which the same single sensor fails, across chunks."""

    def __init__(self) -> None:
        self.reset_count()

    def reset_count(self) -> None:
        """Discard the run in progress, so that the next reading has a count of 1."""
        self._last_sensor, self._last_count = 0, 0

    def count_failures(self, failing_sensors: Ints) -> Ints:
        """Return for each reading how many consecutive readings, including it, have the same entry.

        `failing_sensors` (n,) holds the number (1-8) of each reading's only failing sensor, or else 0.
        """
        is_repeat = failing_sensors == np.concatenate([[self._last_sensor], failing_sensors])[:-1]
        counts = compute_run_lengths(is_repeat, self._last_count - 1) + 1
        if len(counts):
            self._last_sensor, self._last_count = int(failing_sensors[-1]), int(counts[-1])
        return counts


class ReadingValidator:
    """Checks a stream of readings against the sensors' range and the field limits in `preparation`.

    `dead_sensor` is the number (1-8) of the sensor that is currently excluded, or 0.
    """

    def __init__(self, preparation: Preparation) -> None:
        self._min_radial_ut, self._max_radial_ut = preparation.radial_range_ut
        self._min_upward_ut = preparation.least_upward_ut
        self._previous_ut = np.full((SENSOR_COUNT, 3, 1), np.nan)
        self._repeat_counts = np.zeros((SENSOR_COUNT, 1), dtype=int)
        self.dead_sensor = 0
        self._failure_counter = SensorFailureCounter()

    def check_reading(self, field_ut: list[float]) -> Reason:
        """Return the fault that the 24 channels `field_ut` show by themselves, or `OK`. Changes no state."""
        radial_sum_ut, upward_sum_ut = sum(field_ut[1::3]), sum(field_ut[2::3])
        flags = self._detect_faults(max(field_ut), min(field_ut), sum(field_ut), radial_sum_ut, upward_sum_ut)
        return SINGLE_READING_FAULTS[flags.index(True)] if True in flags else Reason.OK

    def mark_readings(self, readings: Readings) -> None:
        """Set `dead_sensor` in `readings`, and `reason` in those that are faulty and still `OK`.

        A dead sensor's channels in `field_ut` are replaced by interpolated values.
        """
        # Readings lie along the last axis here, so that NumPy's inner loops are long.
        by_sensor_ut = _group_by_sensor(readings["field_ut"])
        is_frozen = self._detect_frozen_sensors(by_sensor_ut)
        has_failed = is_frozen | np.isnan(by_sensor_ut).any(axis=1) | (by_sensor_ut == 0).all(axis=1)
        # The yoke's field may saturate a single sensor. Marking all sensors as failed while the yoke is on
        # makes dead-sensor tracking skip those readings.
        dead_sensors = self._track_dead_sensor(has_failed | (readings["reason"] == Reason.YOKE_ON))
        readings["dead_sensor"] = dead_sensors
        for run in find_runs(dead_sensors):
            if sensor := int(dead_sensors[run.start]):
                readings["field_ut"][run] = interpolate_dead_sensor(readings["field_ut"][run], sensor)
                by_sensor_ut[..., run] = _group_by_sensor(readings["field_ut"][run])
                is_frozen[sensor - 1, run] = has_failed[sensor - 1, run] = False
        with np.errstate(invalid="ignore", over="ignore"):
            sums_ut = by_sensor_ut.sum(axis=0)
            extremes_ut = by_sensor_ut.max(axis=(0, 1)), by_sensor_ut.min(axis=(0, 1))
            fault_masks = self._detect_faults(*extremes_ut, sums_ut.sum(axis=0), sums_ut[1], sums_ut[2])
        sensor_faults = [(Reason.FROZEN, is_frozen.any(axis=0)), (Reason.BAD_READING, has_failed.any(axis=0))]
        reasons = readings["reason"]
        for reason, row_mask in [*zip(SINGLE_READING_FAULTS, fault_masks, strict=True), *sensor_faults]:
            if row_mask.any():
                reasons[row_mask & (reasons == Reason.OK)] = reason

    def _detect_faults(
        self, max_ut: Any, min_ut: Any, total_ut: Any, radial_sum_ut: Any, upward_sum_ut: Any
    ) -> tuple[Any, Any, Any]:
        """Return a flag for each of `SINGLE_READING_FAULTS`. Takes floats for one reading, or arrays."""
        # The coil's radial field is the same at every sensor, and a uniform ambient field cancels around the
        # ring. The means therefore reveal a lifted head, a failed coil or a wrong unit.
        radial_ut, upward_ut = radial_sum_ut / SENSOR_COUNT, upward_sum_ut / SENSOR_COUNT
        is_radial_out_of_range = (radial_ut < self._min_radial_ut) | (radial_ut > self._max_radial_ut)
        is_saturated = (max_ut >= SATURATED_UT) | (min_ut <= -SATURATED_UT)
        has_nan = total_ut != total_ut
        return has_nan, is_saturated, is_radial_out_of_range | (upward_ut < self._min_upward_ut)

    def _track_dead_sensor(self, has_failed: Bools) -> Ints:
        """Return the dead sensor, or 0, at each reading, given the failures `has_failed` (8, n)."""
        dead_sensors = np.full(has_failed.shape[1], self.dead_sensor)
        if not self.dead_sensor and not has_failed.any():  # the common case
            self._failure_counter.reset_count()
            return dead_sensors
        # A reading in which several sensors fail counts neither towards a failure nor towards a recovery.
        rows = (has_failed.sum(axis=0) <= 1).nonzero()[0]
        failing_sensors = (np.arange(1, SENSOR_COUNT + 1) @ has_failed)[rows]
        counts = self._failure_counter.count_failures(failing_sensors)
        required_counts = np.where(failing_sensors, DEAD_SENSOR_FAILURE_COUNT, SENSOR_RECOVERY_COUNT)
        for index in (counts == required_counts).nonzero()[0].tolist():
            self.dead_sensor = dead_sensors[rows[index] :] = int(failing_sensors[index])
        return dead_sensors

    def _detect_frozen_sensors(self, by_sensor_ut: Floats) -> Bools:
        previous_ut = np.concatenate([self._previous_ut, by_sensor_ut[..., :-1]], axis=2)
        repeat_counts = compute_run_lengths((by_sensor_ut == previous_ut).all(axis=1), self._repeat_counts)
        self._previous_ut, self._repeat_counts = by_sensor_ut[..., -1:].copy(), repeat_counts[:, -1:]
        return repeat_counts >= FROZEN_REPEAT_COUNT


def _group_by_sensor(field_ut: Floats) -> Floats:
    """Return a copy of `field_ut` (n, 24) with the shape (8, 3, n)."""
    return field_ut.T.copy().reshape(SENSOR_COUNT, 3, -1)


def interpolate_dead_sensor(field_ut: Floats, dead_sensor: int) -> Floats:
    """Return a copy of `field_ut` (..., 24) in which `dead_sensor` (1-8) reads the mean of its neighbours.

    This keeps means around the ring valid. The values say nothing about defects, and background removal sets
    them to zero.
    """
    by_sensor_ut = field_ut.reshape(-1, SENSOR_COUNT, 3).copy()
    by_sensor_ut[:, dead_sensor - 1] = (
        by_sensor_ut[:, dead_sensor - 2] + by_sensor_ut[:, dead_sensor % SENSOR_COUNT]
    ) / 2
    return by_sensor_ut.reshape(field_ut.shape)
