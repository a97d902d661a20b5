"""Sizes a defect: fits the plausible kinds of flaw on both sides of the wall, and reports when none fits.

Each kind gets a coarse fit to a few samples first, and a fine fit to many only if the result requires it.
Costs and significances are chi-squared values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Literal

import numpy as np

from inspector.messages.calibration import RingCalibration
from inspector.ring.calibrated_model import apply_calibration
from inspector.ring.detection.localization import Indication, align_passes
from inspector.ring.preparation import Preparation, SizerPreparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.readings import Readings, Reason
from inspector.ring.sizing import flaw_model as model
from inspector.ring.sizing.fit_data import FitData
from inspector.ring.sizing.flaw_fit import FitProblem, FitResult
from inspector.ring.sizing.flaw_model import FlawKind, FlawParameters
from inspector_models.arrays import Floats
from inspector_models.bundle import SIZER_DIRECTORY, Bundle
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import CHANNEL_COUNT, decode_depth_logit

# Acceptance. Head motion that survives cleaning can resemble a scratch, so a scratch needs more significance.
MIN_SIGNIFICANCE, MIN_SCRATCH_SIGNIFICANCE, SCRATCH_DEPTH_FRACTION = 120.0, 1000.0, 0.1
# Fractions of the signal that a fit leaves unexplained. Above the first, other hypotheses are tried. A slot
# with a non-rectangular profile stays below the second.
DOUBTFUL_UNEXPLAINED_FRACTION, MAX_UNEXPLAINED_FRACTION = 0.1, 0.3
MAX_LOG_POSE_SCALE = 0.045  # more than wheel slip explains
THROUGH_DEPTH_FRACTION = 0.98

# Screening. Noise often reaches WEAK_SUPPORT. A weaker indication is fitted only if a far-side slot of
# SCREENING_DEPTH_FRACTION at its position explains MIN_SCREENING_SIGNIFICANCE.
WEAK_SUPPORT, SCREENING_DEPTH_FRACTION, MIN_SCREENING_SIGNIFICANCE = 1.5, 0.25, 7.0
SCREENING_SAMPLE_COUNT = 80

# Effort.
COARSE_SAMPLE_COUNT, FINE_SAMPLE_COUNT, CRACK_SAMPLE_COUNT = 32, 320, 64
MIN_COARSE_SIGNIFICANCE = 10.0  # below this there is no fine fit
# Above this coarse significance the network's own error outweighs the noise, so fewer samples suffice.
STRONG_SIGNIFICANCE, STRONG_SAMPLE_COUNT = 1500.0, 128
COARSE_MIN_COST_REDUCTION, FINE_MIN_COST_REDUCTION = 1.0, 0.05  # per step
SIDE_COMPARISON_ITERATION_COUNT, FINE_ITERATION_COUNT = 10, 4

# Choice between hypotheses.
MAX_SIDE_COST_DIFFERENCE = 60.0  # a side whose coarse fit is further behind gets no fine fit
CERTAIN_SIDE_COST_DIFFERENCE = 2.0  # with a smaller lead, the side is reported as unknown
OUTPERFORMED_RATIO = 2.0  # a kind whose coarse fit leaves this many times more unexplained gets no fine fit
CLEARLY_BETTER_RATIO = 0.75  # an alternative must leave less than this fraction of what was unexplained
MAX_DRIFT_MM = 7.0  # between passes

# The 80 % depth interval. A normal distribution would need 1.28 sigmas, but the fit overestimates its
# sigma. This value still leaves a margin.
DEPTH_INTERVAL_SIGMAS = 1.06
# The error that the fit's sigma omits, as a fraction of the wall: a floor, and a term for the misfit.
MIN_DEPTH_ERROR, DEPTH_ERROR_PER_UNEXPLAINED_FRACTION = 0.008, 0.3

_get_cost = attrgetter("cost")


@dataclass(frozen=True)
class SizeEstimate:
    """The best-fitting flaw for an indication, and the quality of the fit."""

    parameters: FlawParameters
    significance: float  # the chi-squared that the flaw explains
    is_significant: bool
    unexplained_fraction: float  # of the signal's amplitude
    is_valid: bool  # if not, no flaw model fits, and the dimensions are meaningless
    depth_mm: float
    depth_interval_mm: tuple[float, float]  # at 80 % confidence
    side: Literal["near", "far", "through"] | None  # None if both sides fit about equally well

    @property
    def xy_mm(self) -> Floats:
        """The flaw's centre on the plate."""
        return self.parameters.values[[model.X_MM, model.Y_MM]]

    @property
    def angle_deg(self) -> float | None:
        """The direction of the flaw's long axis on the plate, from 0 to 180, or None for a pit."""
        angle_deg = float(np.degrees(self.parameters.values[model.ANGLE_RAD]) % 180)
        return None if self.parameters.kind == "pit" else angle_deg

    @property
    def length_mm(self) -> float:
        """A slot's length or a pit's diameter. A crack's length comes from its votes instead."""
        return float(np.exp(self.parameters.values[model.LOG_LENGTH]))


class Sizer:
    """Sizes indications with the sizer network of the ring `bundle`, adapted to `calibration` if given."""

    def __init__(self, bundle: Bundle, calibration: RingCalibration | None = None) -> None:
        bundle = apply_calibration(bundle, calibration)
        self._network = bundle.load_submodel(SIZER_DIRECTORY)
        self._preparation = self._network.parse_preparation(SizerPreparation)
        preparation = bundle.parse_preparation(Preparation)
        self._fitters = [
            BackgroundFitter(preparation, dead_sensor) for dead_sensor in range(SENSOR_COUNT + 1)
        ]
        self._wall_mm = bundle.manifest.rig["plate_thickness_mm"]

    def estimate_size(
        self,
        samples: Readings,
        indication: Indication,
        kinds: tuple[FlawKind, FlawKind],
        neighbours: Sequence[SizeEstimate],
    ) -> SizeEstimate:
        """Fit a flaw to the `samples` around `indication`, after subtracting the signals of `neighbours`.

        The first of `kinds` is the more likely. The second is tried only if the first fits poorly.
        """
        samples = samples.take(_subsample_rows(len(samples), FINE_SAMPLE_COUNT))
        neighbour_signal_ut = np.zeros((len(samples), CHANNEL_COUNT))
        for neighbour in neighbours:
            neighbour_signal_ut += model.predict_signal_ut(self._network, neighbour.parameters, samples)
        if indication.support < WEAK_SUPPORT:
            problem = self._build_problem(
                samples, neighbour_signal_ut, internal_only=False, max_sample_count=SCREENING_SAMPLE_COUNT
            )
            typical = problem.evaluate_typical_flaw(
                "slot", is_far_side=True, indication=indication, depth_fraction=SCREENING_DEPTH_FRACTION
            )
            if problem.fit_amplitude(typical)[1] < MIN_SCREENING_SIGNIFICANCE:
                return _build_estimate(problem, [typical], self._wall_mm)

        def prepare_fit(
            kind: FlawKind, readings: Readings = samples, internal_only: bool = False
        ) -> _LazyFit:
            # Along a crack, preprocessing mistakes the edge of its signal for a source outside the ring.
            internal_only = internal_only or kind == "crack"
            build_problem = partial(self._build_problem, readings, neighbour_signal_ut, internal_only)
            return _LazyFit(build_problem, kind, indication, self._wall_mm)

        best = _choose_kind(prepare_fit(kinds[0]), prepare_fit(kinds[1]))
        if best.significance < MIN_COARSE_SIGNIFICANCE and _is_good_fit(best):
            return best
        if _is_doubtful_fit(best) and best.parameters.kind != "crack":
            aligned_samples = align_passes(samples, indication.xy_mm, MAX_DRIFT_MM)
            best = _choose_estimate(best, prepare_fit(best.parameters.kind, aligned_samples).fine_estimate)
        if _is_doubtful_fit(best) and best.parameters.kind != "crack":
            internal_estimate = prepare_fit(kinds[0], internal_only=True).fine_estimate
            best = _choose_estimate(best, internal_estimate) if _is_good_fit(internal_estimate) else best
        # The network models one wall thickness, and a change of thickness looks like a change of steel.
        if np.mean(samples["path_reason"] == Reason.OTHER_STEEL) > 0.5:
            return replace(best, is_valid=False)
        return best

    def _build_problem(
        self,
        samples: Readings,
        neighbour_signal_ut: Floats,
        internal_only: bool,
        max_sample_count: int,
        min_cost_reduction: float = COARSE_MIN_COST_REDUCTION,
    ) -> FitProblem:
        rows = _subsample_rows(len(samples), max_sample_count)
        data = FitData(samples.take(rows), self._fitters, neighbour_signal_ut[rows], internal_only)
        return FitProblem(self._network, self._preparation, data, min_cost_reduction)


@dataclass
class _LazyFit:
    """The fits of one `kind` of flaw. Each is computed on first use."""

    build_problem: Callable[..., FitProblem]  # takes `max_sample_count` and optionally `min_cost_reduction`
    kind: FlawKind
    indication: Indication
    wall_mm: float

    @cached_property
    def _coarse_fit(self) -> tuple[FitProblem, list[FitResult]]:
        """The coarse problem, and its results for the plausible sides of the wall, best first."""
        problem = self.build_problem(COARSE_SAMPLE_COUNT)
        side_results = [
            problem.refine_fit(problem.initialize_fit(self.kind, is_far_side, self.indication), 1)
            for is_far_side in (False, True)
        ]
        return problem, _compare_sides(problem, side_results)

    @cached_property
    def coarse_estimate(self) -> SizeEstimate:
        """The estimate from at most `COARSE_SAMPLE_COUNT` samples."""
        return _build_estimate(*self._coarse_fit, self.wall_mm)

    @cached_property
    def fine_estimate(self) -> SizeEstimate:
        """The estimate from more samples, with gain errors; or the coarse one, if that is insignificant."""
        if self.coarse_estimate.significance < MIN_COARSE_SIGNIFICANCE:
            return self.coarse_estimate
        is_strong = self.coarse_estimate.significance > STRONG_SIGNIFICANCE
        sample_count = STRONG_SAMPLE_COUNT if is_strong else FINE_SAMPLE_COUNT
        problem = self.build_problem(
            CRACK_SAMPLE_COUNT if self.kind == "crack" else sample_count, FINE_MIN_COST_REDUCTION
        )
        _, coarse_results = self._coarse_fit
        best, *alternatives = (result.parameters for result in coarse_results)
        starts = (problem.include_gain_errors(best), *map(problem.evaluate_flaw, alternatives))
        side_results = [problem.refine_fit(start, FINE_ITERATION_COUNT) for start in starts]
        return _build_estimate(problem, sorted(side_results, key=_get_cost), self.wall_mm)

    def is_outperformed_by(self, other: SizeEstimate) -> bool:
        """Return whether the coarse fit leaves far more of the signal unexplained than `other` does."""
        return self.coarse_estimate.unexplained_fraction > OUTPERFORMED_RATIO * other.unexplained_fraction


def _choose_kind(first: _LazyFit, second: _LazyFit) -> SizeEstimate:
    # A fine fit of the wrong kind is the slowest case, because it never converges.
    is_wrong_kind = _is_doubtful_fit(first.coarse_estimate) and first.is_outperformed_by(
        second.coarse_estimate
    )
    if is_wrong_kind and second.fine_estimate.is_significant and _is_good_fit(second.fine_estimate):
        return second.fine_estimate
    best = first.fine_estimate
    is_insignificant = best.significance < MIN_COARSE_SIGNIFICANCE
    limit = DOUBTFUL_UNEXPLAINED_FRACTION if is_insignificant else DOUBTFUL_UNEXPLAINED_FRACTION / 2
    if best.unexplained_fraction <= limit or second.is_outperformed_by(best):
        return best
    return _choose_estimate(best, second.fine_estimate)


def _build_estimate(problem: FitProblem, side_results: list[FitResult], wall_mm: float) -> SizeEstimate:
    """Summarize `side_results`, which are ordered by cost."""
    best = side_results[0]
    variance_factor = problem.compute_variance_factor(best)
    unexplained_fraction = problem.compute_unexplained_fraction(best)
    significance = problem.compute_significance(best)
    is_side_certain = (
        len(side_results) == 1
        or side_results[1].cost - best.cost > CERTAIN_SIDE_COST_DIFFERENCE * variance_factor
    )

    # Until the conversion to mm, depths are fractions of the wall thickness.
    logit_sigma = np.sqrt(variance_factor * best.depth_variance)
    logits = best.values[model.DEPTH_LOGIT] + logit_sigma * np.array([-1, 0, 1])
    lower_depth, depth, upper_depth = decode_depth_logit(logits).tolist()
    model_error = np.hypot(MIN_DEPTH_ERROR, DEPTH_ERROR_PER_UNEXPLAINED_FRACTION * unexplained_fraction)
    margins = (
        DEPTH_INTERVAL_SIGMAS * np.hypot([depth - lower_depth, upper_depth - depth], model_error) * [-1, 1]
    )
    bounds = [*(depth + margins)]
    if not is_side_certain:
        bounds.append(decode_depth_logit(side_results[1].values[model.DEPTH_LOGIT]))
    lower_mm, upper_mm = (wall_mm * np.clip([min(bounds), max(bounds)], 0, 1)).tolist()

    side: Literal["near", "far", "through"] | None = "far" if best.parameters.is_far_side else "near"
    if depth >= THROUGH_DEPTH_FRACTION:
        side, depth, upper_mm = "through", 1.0, wall_mm
    min_significance = MIN_SCRATCH_SIGNIFICANCE if depth < SCRATCH_DEPTH_FRACTION else MIN_SIGNIFICANCE
    has_valid_scale = abs(best.values[model.LOG_SCALE]) <= MAX_LOG_POSE_SCALE
    return SizeEstimate(
        parameters=best.parameters,
        significance=significance,
        is_significant=significance >= min_significance,
        unexplained_fraction=unexplained_fraction,
        is_valid=bool(unexplained_fraction <= MAX_UNEXPLAINED_FRACTION and has_valid_scale),
        depth_mm=depth * wall_mm,
        depth_interval_mm=(lower_mm, upper_mm),
        side=side if is_side_certain or side == "through" else None,
    )


def _compare_sides(problem: FitProblem, side_results: list[FitResult]) -> list[FitResult]:
    """Refine the worse side while it may catch up, and drop it if it stays far behind. Best comes first."""

    def compute_max_cost(best: FitResult) -> float:
        return best.cost + MAX_SIDE_COST_DIFFERENCE * problem.compute_variance_factor(best)

    best, *alternatives = sorted(side_results, key=_get_cost)
    for _ in range(SIDE_COMPARISON_ITERATION_COUNT):
        refined = [problem.refine_fit(result, 1, compute_max_cost(best)) for result in alternatives]
        best, *alternatives = sorted([best, *refined], key=_get_cost)
    return [best, *(result for result in alternatives if result.cost <= compute_max_cost(best))]


def _is_good_fit(estimate: SizeEstimate) -> bool:
    return estimate.unexplained_fraction <= DOUBTFUL_UNEXPLAINED_FRACTION


def _is_doubtful_fit(estimate: SizeEstimate) -> bool:
    """A fit whose unexplained fraction is NaN is neither good nor doubtful."""
    return estimate.unexplained_fraction > DOUBTFUL_UNEXPLAINED_FRACTION


def _choose_estimate(preferred: SizeEstimate, alternative: SizeEstimate) -> SizeEstimate:
    is_better = alternative.unexplained_fraction < CLEARLY_BETTER_RATIO * preferred.unexplained_fraction
    return alternative if is_better else preferred


def _subsample_rows(row_count: int, max_count: int) -> list[int]:
    """Return at most `max_count` evenly spaced indices below `row_count`."""
    rows: list[int] = np.linspace(0, row_count - 1, min(row_count, max_count)).round().astype(int).tolist()
    return rows
