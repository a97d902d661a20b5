"""Chains the preprocessing steps, and buffers readings until there is a background to subtract."""

import numpy as np

from inspector.numerics.run_length import find_runs
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.preprocessing.background_tracker import BackgroundTracker
from inspector.ring.preprocessing.resampling import SpatialResampler
from inspector.ring.preprocessing.residual_offset import DefectPredicate
from inspector.ring.preprocessing.step_filter import StepFilter
from inspector.ring.preprocessing.validation import ReadingValidator, interpolate_dead_sensor
from inspector.ring.preprocessing.wiring import find_wiring_error
from inspector.ring.readings import Readings, Reason, concatenate_readings, copy_readings
from inspector_models.arrays import Floats

# A defect disturbs about 40 mm of track, so most of these samples are sound even if a job starts on one.
WARM_UP_SAMPLE_COUNT = 120
MIN_WARM_UP_SAMPLE_COUNT = 50  # enough for a scan that ends during the warm-up
# Width plus height of the warm-up samples' bounding box. Within less, all may lie on one defect.
MIN_WARM_UP_EXTENT_MM = 20.0
MAX_BUFFERED_DWELL = 50  # readings buffered per sample during the warm-up; bounds memory while stationary


class Preprocessor:
    """Validates, resamples and cleans a stream of readings for the rig that `preparation` describes.

    `indicates_defect` tells a crack along the track from a background offset, and is None in training.
    `wiring_error` describes the most recently detected error in the sensors' wiring, if any.
    """

    def __init__(self, preparation: Preparation, indicates_defect: DefectPredicate | None) -> None:
        self.wiring_error: str | None = None
        self._preparation, self._indicates_defect = preparation, indicates_defect
        self._validator = ReadingValidator(preparation)
        self._resampler = SpatialResampler()
        self._fitter = BackgroundFitter(preparation, dead_sensor=0)
        self._step_filter = StepFilter(self._fitter.projection)
        self._tracker: BackgroundTracker | None = None
        self._warm_up_buffer: list[Readings] = []
        self._remaining_warm_up_count = WARM_UP_SAMPLE_COUNT
        self._warm_up_reason = Reason.NO_BACKGROUND

    @property
    def has_background(self) -> bool:
        """Whether the warm-up has ended, so that readings can be cleaned."""
        return self._tracker is not None

    @property
    def dead_sensor(self) -> int:
        """The number (1-8) of the sensor that is currently excluded, or 0."""
        return self._validator.dead_sensor

    def clean_provisionally(self, field_ut: list[float]) -> tuple[Floats, Floats] | Reason:
        """Clean the 24 channels `field_ut` with the current background, without changing any state.

        Returns the cleaned field (1, 24) and its noise (1, 1) in µT, or the reason why that is not possible.
        """
        if self._validator.dead_sensor:
            field_ut = interpolate_dead_sensor(np.array(field_ut), self._validator.dead_sensor).tolist()
        if reason := self._validator.check_reading(field_ut):
            return reason
        if self._tracker is None:
            return self._warm_up_reason
        background = self._tracker.background
        steady_ut = np.subtract([field_ut], self._step_filter.total_ut + background.offset_ut)
        return background.fit.clean_field(steady_ut)

    def process_readings(self, readings: Readings) -> Readings:
        """Add a copy of `readings`. Returns the readings that are now final, which may be earlier ones."""
        if not len(readings):
            return readings
        readings = copy_readings(readings)
        self._validator.mark_readings(readings)
        self._resampler.mark_readings(readings)
        return self._remove_background(self._step_filter.process_readings(readings))

    def flush_and_reset(self) -> Readings:
        """Return all buffered readings, cleaned if possible, and start a new warm-up."""
        remaining = self._remove_background(self._step_filter.flush_readings())
        return concatenate_readings([remaining, self._reset_background()])

    def _remove_background(self, readings: Readings) -> Readings:
        finalized = []
        for run in find_runs(readings["dead_sensor"]):
            if (dead_sensor := int(readings["dead_sensor"][run.start])) != self._fitter.dead_sensor:
                finalized.append(self._reset_background())
                self._fitter = BackgroundFitter(self._preparation, dead_sensor)
            finalized += self._finalize_readings(readings[run])
        return concatenate_readings(finalized)

    def _finalize_readings(self, readings: Readings) -> list[Readings]:
        finalized, start = [], 0
        if not self._tracker:
            is_valid_sample = (readings["sample_number"] > 0) & (readings["reason"] == Reason.OK)
            for row in np.flatnonzero(is_valid_sample).tolist():
                self._remaining_warm_up_count -= 1
                if not self._remaining_warm_up_count:
                    finalized += [self._buffer_valid_readings(readings[start : row + 1]), self._end_warm_up()]
                    start, self._remaining_warm_up_count = row + 1, WARM_UP_SAMPLE_COUNT
                    if self._tracker:
                        break
        if not self._tracker:
            return [*finalized, self._buffer_valid_readings(readings[start:])]
        self._tracker.process_readings(readings[start:])
        return [*finalized, readings[start:]]

    def _buffer_valid_readings(self, readings: Readings) -> Readings:
        """Buffer the valid `readings` until the warm-up ends. Returns the invalid ones."""
        is_valid = readings["reason"] == Reason.OK
        buffered = np.compress(is_valid & (readings["dwell"] <= MAX_BUFFERED_DWELL), readings)
        if len(buffered):
            self._warm_up_buffer.append(buffered)
        return np.compress(~is_valid, readings)

    def _end_warm_up(self) -> Readings:
        """Return the buffered readings: cleaned if they yield a background, or else with the reason set."""
        buffered, self._warm_up_buffer = concatenate_readings(self._warm_up_buffer), []
        samples = buffered[buffered["sample_number"] > 0]
        if len(samples) >= MIN_WARM_UP_SAMPLE_COUNT:
            wiring_error = find_wiring_error(samples["field_ut"])
            self.wiring_error = wiring_error or self.wiring_error
            self._warm_up_reason = Reason.MISWIRED if wiring_error else Reason.NO_BACKGROUND
            if not wiring_error and np.ptp(samples["xy_mm"], axis=0).sum() >= MIN_WARM_UP_EXTENT_MM:
                self._tracker = BackgroundTracker(
                    self._preparation, self._fitter, self._indicates_defect, buffered
                )
                return buffered
        buffered["reason"] = buffered["path_reason"] = self._warm_up_reason
        return buffered

    def _reset_background(self) -> Readings:
        released = self._end_warm_up()
        self._tracker, self._remaining_warm_up_count = None, WARM_UP_SAMPLE_COUNT
        return released
