"""Removes steps in the background, such as when one of the crawler's motors starts.

A defect's signal is smooth along the track, so a lasting change that occurs entirely between two consecutive
readings is not a defect. Recognizing a step takes a few later readings, so the output is delayed by those.
"""

import math
from collections.abc import Iterator

import numpy as np

from inspector.ring.readings import Readings, Reason, concatenate_readings, copy_readings
from inspector_models.arrays import Floats
from inspector_models.tensor_layouts import CHANNEL_COUNT

LOOKBACK_COUNT, LOOKAHEAD_COUNT = 16, 6  # readings before and after a step
# A step's energy must be this many times the mean, and the maximum, of the other differences around it.
MIN_RATIO_TO_MEAN, MIN_RATIO_TO_MAX = 3.5, 2.0
# A near-side defect's signal changes sign within a millimetre as the rod crosses it, so a step on top of a
# defect's signal needs this ratio.
MIN_RATIO_TO_MAX_NEAR_DEFECT = 60.0
MAX_TRAVEL_MM = 2.5  # between two readings; over a longer distance, a sensor can skip a defect's narrow peak
# The limit on the readings' scatter around the fit, relative to the energy of their differences. On sound
# steel that ratio is 0.5.
MAX_SCATTER_RATIO = 0.65
# Readings before, readings after, and the degree of the trend. Each follows a defect's signal more closely
# than the previous one, and gives a noisier estimate of the step.
STEP_MODELS = (
    (LOOKBACK_COUNT, LOOKAHEAD_COUNT, 0),
    (LOOKAHEAD_COUNT, LOOKAHEAD_COUNT, 1),
    (LOOKAHEAD_COUNT, LOOKAHEAD_COUNT, 2),
    (2, 2, 1),
)
# The other differences, as offsets from a step's first row, and the convolution kernel that averages them.
NEIGHBOUR_OFFSETS = np.delete(np.arange(-LOOKBACK_COUNT, LOOKAHEAD_COUNT - 1), LOOKBACK_COUNT - 1)
NEIGHBOUR_MEAN_KERNEL = np.bincount(NEIGHBOUR_OFFSETS + LOOKBACK_COUNT) / len(NEIGHBOUR_OFFSETS)


class StepFilter:
    """Detects steps in a stream of readings, after `projection` (24, 24) has removed head motion.

    `total_ut` (24,) is the sum of all steps so far.
    """

    def __init__(self, projection: Floats) -> None:
        self._projection = projection
        self.total_ut: Floats = np.zeros(CHANNEL_COUNT)
        self._buffer = concatenate_readings([])
        self._released_count = 0  # the leading rows of `_buffer` that have already been returned

    def process_readings(self, readings: Readings) -> Readings:
        """Add `readings`, which may be modified. Returns the rows that have enough later readings.

        Those have `steady_ut` and `stepped` set.
        """
        series = concatenate_readings([self._buffer, readings])
        start, stop = self._released_count, max(self._released_count, len(series) - LOOKAHEAD_COUNT + 1)
        self._buffer = copy_readings(series[max(stop - LOOKBACK_COUNT, 0) :])
        self._released_count = min(stop, LOOKBACK_COUNT)
        released = series[start:stop]
        np.subtract(released["field_ut"], self.total_ut, out=released["steady_ut"])
        for row, step_ut in self._detect_steps(series):
            self.total_ut = self.total_ut + step_ut
            released["stepped"][row - start] = True
            released["steady_ut"][row - start :] = released["field_ut"][row - start :] - self.total_ut
        return released

    def flush_readings(self) -> Readings:
        """Return the delayed readings with `steady_ut` set, without searching them for steps."""
        remaining = self._buffer[self._released_count :]
        remaining["steady_ut"] = remaining["field_ut"] - self.total_ut
        self._buffer, self._released_count = concatenate_readings([]), 0
        return remaining

    def _detect_steps(self, series: Readings) -> Iterator[tuple[int, Floats]]:
        """Yield the first row after each step in `series`, and the step in µT per channel."""
        if len(series) < LOOKBACK_COUNT + LOOKAHEAD_COUNT:
            return
        field_ut = series["field_ut"].copy()
        field_ut[series["reason"] != Reason.OK] = np.nan
        differences_ut = (field_ut[1:] - field_ut[:-1]) @ self._projection
        energies = np.vecdot(differences_ut, differences_ut)
        mean_energies = np.correlate(energies, NEIGHBOUR_MEAN_KERNEL)
        is_outlier = energies[LOOKBACK_COUNT - 1 : 1 - LOOKAHEAD_COUNT] > MIN_RATIO_TO_MEAN * mean_energies
        for index in is_outlier.nonzero()[0].tolist():
            row = index + LOOKBACK_COUNT
            max_energy = energies[row + NEIGHBOUR_OFFSETS].max()
            if energies[row - 1] <= MIN_RATIO_TO_MAX * max_energy:
                continue
            if math.dist(*series["xy_mm"][row - 1 : row + 1]) > MAX_TRAVEL_MM:
                continue
            is_certain = energies[row - 1] > MIN_RATIO_TO_MAX_NEAR_DEFECT * max_energy
            for before_count, after_count, degree in STEP_MODELS if is_certain else STEP_MODELS[:1]:
                context_ut = field_ut[row - before_count : row + after_count]
                step_ut, scatter = self._fit_step(context_ut, before_count, degree)
                if scatter <= MAX_SCATTER_RATIO * mean_energies[index]:
                    yield row, step_ut
                    break

    def _fit_step(self, field_ut: Floats, step_row: int, degree: int) -> tuple[Floats, float]:
        """Fit a polynomial plus a step at `step_row`. Returns the step and the residual energy per row."""
        offsets = np.arange(len(field_ut)) - step_row
        design = np.column_stack([offsets >= 0, np.vander(offsets, degree + 1)]).astype(float)
        coefficients = np.linalg.lstsq(design, field_ut)[0]
        residual_ut = (field_ut - design @ coefficients) @ self._projection
        return coefficients[0], float(np.sum(residual_ut**2)) / (len(offsets) - len(coefficients))
