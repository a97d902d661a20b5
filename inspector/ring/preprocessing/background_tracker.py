"""Refits the background as the head moves, using only samples from sound steel.

The fit is checked at fixed intervals of travel. The stream is stationary while no sample is anomalous,
uncertain, rotated or after a step. A check that follows any such transient triggers a refit.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from inspector.numerics.run_length import compute_run_lengths
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.background_model import BackgroundFit, BackgroundFitter
from inspector.ring.preprocessing.residual_offset import (
    OFFSET_SAMPLE_COUNT,
    DefectPredicate,
    ResidualOffsetEstimator,
)
from inspector.ring.readings import Readings, Reason, select_readings, view_as_bytes
from inspector_models.arrays import Floats, Ints
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import CHANNEL_COUNT

FIT_SAMPLE_COUNT = 320  # the background is fitted to this many of the latest sound samples
CHECK_INTERVAL_SAMPLE_COUNT = 32
MAX_CHECKS_PER_FIT = 10  # even a stationary stream is refitted after this many checks
# A refit also measures the noise. Above this fraction of `max_noise_ut`, refits are more frequent.
HIGH_NOISE_FRACTION, MAX_CHECKS_PER_NOISY_FIT = 0.65, 2
STATIONARY_ITERATION_COUNT, TRANSIENT_ITERATION_COUNT = 1, 2  # reweighting iterations per refit
# Rotation sweeps the ambient field through the sensors' gain errors, and that leak must be learned at once.
# A rotated sample therefore counts as this many towards the next check.
ROTATION_WEIGHT = 8
# A sample's `noise_ut` over the sensors' noise stays below this while the fit covers the head's state.
MAX_STATIONARY_NOISE_RATIO = 1.06
DISTURBED_MISFIT = 3.5  # a sample with a greater lenient misfit is DISTURBED
# The background fit excludes DISTURBED samples, so that a crack along the track is not subtracted.
# After this many consecutive samples (about 400 mm), it includes them again.
MAX_EXCLUDED_SAMPLE_COUNT = 400
# Earlier backgrounds are retained for recovery. Together they reach about 9 m back.
SNAPSHOT_COUNT, CHECKS_PER_SNAPSHOT = 24, 12
# Maps 24 channels to the radial and upward fields, averaged over the sensors.
RADIAL_UPWARD_MEAN_MATRIX = np.tile(np.eye(3)[:, 1:], (SENSOR_COUNT, 1)) / SENSOR_COUNT


@dataclass(frozen=True)
class Background:
    """A background `fit`, with the samples that it was fitted to."""

    fit: BackgroundFit
    samples_ut: Floats  # (n, 24): the `steady_ut` of those samples
    steel_ut: Floats  # (n,): their `steel_ut`
    offset_ut: Floats  # (24,): the sum of the residual offsets, subtracted before `fit` is applied

    def clean_field(self, steady_ut: Floats) -> tuple[Floats, Floats]:
        """Return `steady_ut` (n, 24) without offset and background, and its standard deviation (n, 1)."""
        return self.fit.clean_field(steady_ut - self.offset_ut)


class BackgroundTracker:
    """Cleans a stream of readings, and keeps `background` fitted to its recent sound samples with `fitter`.

    The first background is fitted to `initial_readings`, which must all be valid and are cleaned in place.
    `preparation` gives the limits on noise and steel; for `indicates_defect`, see `ResidualOffsetEstimator`.
    """

    def __init__(
        self,
        preparation: Preparation,
        fitter: BackgroundFitter,
        indicates_defect: DefectPredicate | None,
        initial_readings: Readings,
    ) -> None:
        self._fitter, self._max_steel_change_ut = fitter, preparation.steel_change_ut
        self._high_noise_ut = HIGH_NOISE_FRACTION * preparation.max_noise_ut
        self._liftoff_curve_ut = np.array([preparation.lifting_upward_ut, preparation.lifting_radial_ut])
        self._offset_estimator = ResidualOffsetEstimator(fitter, indicates_defect)
        initial_readings["steel_ut"] = self._compute_steel_ut(initial_readings)
        is_sample = initial_readings["sample_number"] > 0
        samples_ut = initial_readings["steady_ut"][is_sample]
        steel_ut = initial_readings["steel_ut"][is_sample]
        self._is_stationary = False  # since the last refit
        fit = fitter.fit_background(samples_ut, None)
        self._set_background(Background(fit, samples_ut, steel_ut, np.zeros(CHANNEL_COUNT)))
        self._snapshots = deque([self.background], maxlen=SNAPSHOT_COUNT)
        self._weighted_sample_count = self._checks_since_snapshot = 0
        self._disturbed_run_length = self._withheld_run_length = 0  # consecutive samples
        _mark_anomalies(initial_readings, self._clean_readings(initial_readings))

    def process_readings(self, readings: Readings) -> None:
        """Clean the valid `readings` in place, mark anomalies in `path_reason`, and refit when due."""
        is_valid = readings["reason"] == Reason.OK
        valid_readings = select_readings(readings, is_valid)
        valid_readings["steel_ut"] = self._compute_steel_ut(valid_readings)
        check_rows, start = self._schedule_checks(valid_readings), 0
        while start < len(valid_readings):
            check_index = check_rows.searchsorted(start)
            next_check_rows = check_rows[check_index : check_index + self._remaining_check_count] - start
            start += self._process_until_refit(valid_readings[start:], next_check_rows)
        if valid_readings is not readings:
            view_as_bytes(readings)[is_valid] = view_as_bytes(valid_readings)

    def _schedule_checks(self, readings: Readings) -> Ints:
        """Return the rows of `readings` after which the fit is checked."""
        weights = (readings["sample_number"] > 0) + (ROTATION_WEIGHT - 1) * readings["rotated"]
        weighted_counts = self._weighted_sample_count + weights.cumsum()
        self._weighted_sample_count += int(weights.sum())
        return np.flatnonzero(weighted_counts % CHECK_INTERVAL_SAMPLE_COUNT < weights)

    def _process_until_refit(self, readings: Readings, check_rows: Ints) -> int:
        """Process `readings` up to the first of `check_rows` that triggers a refit. Returns the row count.

        All rows are cleaned speculatively. Those after the refit are cleaned again by the next call.
        """
        if len(check_rows) == self._remaining_check_count:
            readings = readings[: check_rows[-1] + 1]
        anomalies = self._clean_readings(readings)
        is_sample = readings["sample_number"] > 0
        is_uncertain = readings["noise_ut"] > MAX_STATIONARY_NOISE_RATIO * self.background.fit.noise_ut
        is_transient = (
            ((anomalies > 0) | is_uncertain) & is_sample | readings["rotated"] | readings["stepped"]
        )
        passed_check_count = 0
        if self._is_stationary and len(stationary_rows := check_rows[is_transient.cumsum()[check_rows] == 0]):
            passed_check_count = self._offset_estimator.find_first_anomaly(readings, stationary_rows)
        check_count = min(passed_check_count + 1, len(check_rows))
        self._remaining_check_count -= check_count
        self._checks_since_snapshot += check_count
        has_failed_check = passed_check_count < check_count
        is_refit_due = has_failed_check or not self._remaining_check_count
        row_count = int(check_rows[check_count - 1]) + 1 if is_refit_due else len(readings)
        self._commit_readings(readings[:row_count], anomalies[:row_count])
        if is_refit_due:
            self._refit_background(
                TRANSIENT_ITERATION_COUNT if has_failed_check else STATIONARY_ITERATION_COUNT
            )
        elif is_transient.any():
            self._is_stationary = False
        return row_count

    def _clean_readings(self, readings: Readings) -> Ints:
        """Set `clean_ut` and `noise_ut`. Returns `OK`, `DISTURBED` or `OTHER_STEEL` for each row."""
        clean_ut, noise_ut = self.background.clean_field(readings["steady_ut"])
        readings["clean_ut"], readings["noise_ut"] = clean_ut, noise_ut[:, 0]
        is_disturbed = self._fitter.compute_lenient_misfit(clean_ut, noise_ut) > DISTURBED_MISFIT
        anomalies = int(Reason.DISTURBED) * is_disturbed
        steel_change_ut = np.abs(readings["steel_ut"] - self._baseline_steel_ut)
        anomalies[steel_change_ut > self._max_steel_change_ut] = Reason.OTHER_STEEL
        return anomalies

    def _commit_readings(self, readings: Readings, anomalies: Ints) -> None:
        """Finalize cleaned `readings`, and buffer their sound samples for the next refit."""
        if self.background.offset_ut.any():
            readings["steady_ut"] -= self.background.offset_ut
        self._offset_estimator.add_readings(readings)
        sound_rows = sample_rows = (readings["sample_number"] > 0).nonzero()[0]
        if anomalies.any():
            _mark_anomalies(readings, anomalies)
            reasons = anomalies[sample_rows]
            run_lengths = compute_run_lengths(reasons == Reason.DISTURBED, self._disturbed_run_length)
            sound_rows = sample_rows[(reasons == Reason.OK) | (run_lengths > MAX_EXCLUDED_SAMPLE_COUNT)]
            self._disturbed_run_length = (
                int(run_lengths[-1]) if len(sample_rows) else self._disturbed_run_length
            )
        elif len(sample_rows):
            self._disturbed_run_length = 0
        if len(sound_rows):
            self._new_samples.append((readings["steady_ut"][sound_rows], readings["steel_ut"][sound_rows]))

    def _refit_background(self, iteration_count: int) -> None:
        current, new_count = self.background, sum(len(steel_ut) for _, steel_ut in self._new_samples)
        # The samples since the last check are withheld if their mean indicates a crack.
        has_crack = self._offset_estimator.has_weak_crack()
        suspect_count = min(new_count, CHECK_INTERVAL_SAMPLE_COUNT) if has_crack else None
        self._withheld_run_length = 0 if suspect_count is None else self._withheld_run_length + suspect_count
        stop = len(current.steel_ut) + new_count
        if suspect_count and self._withheld_run_length <= MAX_EXCLUDED_SAMPLE_COUNT:
            stop -= suspect_count
        samples_ut, steel_ut = (
            np.concatenate(parts)[:stop][-FIT_SAMPLE_COUNT:]
            for parts in zip((current.samples_ut, current.steel_ut), *self._new_samples, strict=True)
        )
        background = Background(current.fit, samples_ut, steel_ut, current.offset_ut)
        if self._disturbed_run_length >= OFFSET_SAMPLE_COUNT and (
            recovered := self._recover_background(background)
        ):
            background, self._disturbed_run_length = recovered, 0
        fit = self._fitter.fit_background(background.samples_ut, background.fit, iteration_count)
        self._set_background(replace(background, fit=fit))
        if self._checks_since_snapshot >= CHECKS_PER_SNAPSHOT:
            self._checks_since_snapshot -= CHECKS_PER_SNAPSHOT
            self._snapshots.append(self.background)

    def _set_background(self, background: Background) -> None:
        self.background = background
        median_rank = len(background.steel_ut) // 2
        self._baseline_steel_ut = np.partition(background.steel_ut, median_rank)[median_rank]
        self._new_samples: list[tuple[Floats, Floats]] = []  # `steady_ut` and `steel_ut`, for the next refit
        is_noisy = background.fit.noise_ut > self._high_noise_ut
        self._remaining_check_count = MAX_CHECKS_PER_NOISY_FIT if is_noisy else MAX_CHECKS_PER_FIT
        self._is_stationary = len(background.samples_ut) == FIT_SAMPLE_COUNT

    def _recover_background(self, current: Background) -> Background | None:
        """Return a snapshot, or `current` with a new offset, under which the latest samples are sound."""
        field_ut = self._offset_estimator.latest_samples["steady_ut"] + current.offset_ut
        # Over several tracks, the edge of a crack's signal can accumulate in the background, until sound
        # steel appears anomalous.
        for snapshot in self._snapshots:
            if (
                self._fitter.compute_lenient_misfit(*snapshot.clean_field(field_ut)).mean()
                <= DISTURBED_MISFIT
            ):
                return snapshot
        offset_ut = self._offset_estimator.extract_offset_ut()
        return None if offset_ut is None else replace(current, offset_ut=current.offset_ut + offset_ut)

    def _compute_steel_ut(self, readings: Readings) -> Floats:
        """Return the radial field that lift-off does not explain. It tracks permeability times thickness."""
        radial_ut, upward_ut = (readings["field_ut"] @ RADIAL_UPWARD_MEAN_MATRIX).T
        steel_ut: Floats = radial_ut - np.interp(upward_ut, *self._liftoff_curve_ut)
        return steel_ut


def _mark_anomalies(readings: Readings, anomalies: Ints) -> None:
    np.copyto(readings["path_reason"], anomalies, where=readings["path_reason"] == Reason.OK)
