"""Interprets a constant offset that remains in the cleaned readings.

It may be a background change that was too slow for the step filter, or that a defect's signal masked. A crack
along the track also gives a constant residual, so the network classifies the offset before it is subtracted.
"""

from collections.abc import Callable

import numpy as np

from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.readings import READING, Readings, concatenate_readings
from inspector_models.arrays import Floats, Ints

# Whether one cleaned reading (1, 24), given its noise (1, 1), indicates a defect.
DefectPredicate = Callable[[Floats, Floats], bool]

OFFSET_SAMPLE_COUNT = 16  # the offset is the mean of this many consecutive samples
# Misfits are mean squares, in noise variances.
MAX_SCATTER_MISFIT = 2.0  # of the samples around their offset, for that to count as constant
MIN_OFFSET_MISFIT = 0.4  # of a significant offset; noise alone gives 1 / OFFSET_SAMPLE_COUNT
INCREASED_NOISE_MISFIT = 0.95  # the mean lenient misfit that 20 % more noise gives
MAX_STEP_ERROR_MISFIT = 12.0  # the most that the error in a step's estimate leaves
# Through gain errors and proximity, an external source leaves up to this much energy in internal patterns.
MAX_INTERNAL_ENERGY_FRACTION = 0.06
_MEAN_WEIGHTS = np.full(OFFSET_SAMPLE_COUNT, 1 / OFFSET_SAMPLE_COUNT, np.float32)


class ResidualOffsetEstimator:
    """Tracks the mean of the `latest_samples`, and evaluates it with `fitter` and `indicates_defect`.

    `indicates_defect` is None in training, where no model exists yet. Cracks and offsets then both stay in
    the data, so that the model learns both.
    """

    def __init__(self, fitter: BackgroundFitter, indicates_defect: DefectPredicate | None) -> None:
        self._fitter, self._indicates_defect = fitter, indicates_defect
        self.latest_samples = np.zeros(OFFSET_SAMPLE_COUNT, READING)
        self._is_after_step = False

    def add_readings(self, readings: Readings) -> None:
        """Update `latest_samples` from the cleaned `readings`, and note any step in them."""
        self._is_after_step |= bool(readings["stepped"].any())
        samples = readings.take((readings["sample_number"] > 0).nonzero()[0][-OFFSET_SAMPLE_COUNT:])
        self.latest_samples = concatenate_readings([self.latest_samples[len(samples) :], samples])

    def find_first_anomaly(self, upcoming: Readings, rows: Ints) -> int:
        """Return the index of the first of `rows` that ends a section with an offset or increased noise.

        `rows` are samples in `upcoming`, the cleaned readings not yet added. Returns `len(rows)` for none.
        """
        sample_rows = (upcoming["sample_number"] > 0).nonzero()[0]
        clean_ut = np.concatenate([self.latest_samples["clean_ut"][1:], upcoming["clean_ut"][sample_rows]])
        sections_ut = clean_ut[sample_rows.searchsorted(rows)[:, None] + np.arange(OFFSET_SAMPLE_COUNT)]
        offsets_ut, noise_ut = _MEAN_WEIGHTS @ sections_ut, upcoming["noise_ut"][rows, None]
        mean_misfits = self._fitter.compute_lenient_misfit(sections_ut, noise_ut[..., None]) @ _MEAN_WEIGHTS
        is_noisier = mean_misfits > INCREASED_NOISE_MISFIT
        has_offset = self._fitter.compute_misfit(offsets_ut, noise_ut) > MIN_OFFSET_MISFIT
        for index in (is_noisier | has_offset).nonzero()[0].tolist():
            offset_and_noise_ut = offsets_ut[index, None], noise_ut[index, None]
            has_drifted = self._fitter.compute_lenient_misfit(*offset_and_noise_ut).item() > MIN_OFFSET_MISFIT
            if is_noisier[index] or has_drifted or self._is_weak_crack(*offset_and_noise_ut):
                return int(index)
        return len(rows)

    def has_weak_crack(self) -> bool:
        """Return whether the mean of `latest_samples` indicates a defect, even if no single sample does.

        That happens when the rod travels directly above a crack.
        """
        return self._is_weak_crack(*self._compute_offset())

    def extract_offset_ut(self) -> Floats | None:
        """Return the offset (24,) to subtract from now on, or None. Call it if all samples are anomalous.

        The offset must be constant, must not indicate a defect, and must be explained either by an external
        source or by the estimation error of a preceding step. Each step explains one offset only.
        """
        offset_ut, noise_ut = self._compute_offset()
        scatter_misfits = self._fitter.compute_misfit(self.latest_samples["clean_ut"] - offset_ut, noise_ut)
        if scatter_misfits.mean() > MAX_SCATTER_MISFIT:
            return None
        if not self._indicates_defect or self._indicates_defect(offset_ut, noise_ut):
            return None
        internal_ut: Floats = offset_ut @ self._fitter.internal_projection
        if (
            self._is_after_step
            and self._fitter.compute_misfit(internal_ut, noise_ut).item() <= MAX_STEP_ERROR_MISFIT
        ):
            self._is_after_step = False
            return offset_ut.ravel()
        if np.sum(internal_ut**2) <= MAX_INTERNAL_ENERGY_FRACTION * np.sum(offset_ut**2):
            return (offset_ut - internal_ut).ravel()
        return None

    def _is_weak_crack(self, offset_ut: Floats, noise_ut: Floats) -> bool:
        is_significant = self._fitter.compute_misfit(offset_ut, noise_ut).item() > MIN_OFFSET_MISFIT
        return (
            is_significant
            and self._indicates_defect is not None
            and self._indicates_defect(offset_ut, noise_ut)
        )

    def _compute_offset(self) -> tuple[Floats, Floats]:
        """Return the mean of `latest_samples` (1, 24), and the last sample's noise (1, 1)."""
        samples = self.latest_samples
        return _MEAN_WEIGHTS[None] @ samples["clean_ut"], samples["noise_ut"][-1:, None]
