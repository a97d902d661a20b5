"""Probability-of-detection (POD) curves, and exact confidence bounds on counts, which assume no curve.

Sizes keep the unit of the input. The models' field names are keys of the qualification's JSON.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy import stats
from scipy.special import expit

from inspector_models.arrays import Bools, Floats

Method = Literal["hit_miss", "signal_response"]
Scale = Literal["log", "linear"]
# Maps a POD to the transformed size that has it, and that size's upper 95 % bound.
InversePodFunction = Callable[[float], tuple[float, float]]

CONFIDENCE = 0.95
MM2_PER_M2 = 1e6
MIN_DEFECT_COUNT = 10  # the curves' bounds are large-sample approximations, and meaningless below this
RECOMMENDED_DEFECT_COUNTS: dict[Method, int] = {"hit_miss": 60, "signal_response": 40}
SAMPLED_PODS = expit(np.linspace(-5, 7, 37)).tolist()
MAX_LOG_SIZE = 700.0  # keeps the exponential from overflowing
NOT_RISING_REASON = "the data do not show detection rising with size"


class Proportion(BaseModel):
    """`count` of `total`, with one-sided Clopper-Pearson bounds. `share` is None if `total` is 0."""

    count: int
    total: int
    share: float | None
    lower_95: float
    upper_95: float


class FalseCallRate(BaseModel):
    """The number of false calls and their rate. The rates are None if no area was inspected."""

    count: int
    per_m2: float | None
    upper_95_per_m2: float | None


class CurvePoint(BaseModel):
    """The `size` at which a fitted curve reaches `pod`."""

    pod: float
    size: float
    size_95: float  # from this size on, `pod` is reached with 95 % confidence


class PodCurve(BaseModel):
    """A POD curve. If a figure is None, `reason` says why. If `points` is empty, no curve was fitted."""

    method: Method
    scale: Scale
    a50: float | None = None
    a90: float | None = None
    a90_95: float | None = None
    reason: str | None = None
    cautions: list[str] = []
    points: list[CurvePoint] = []


class CurveFitError(Exception):
    """The data do not support a curve. The message becomes the `reason` of a PodCurve without points."""


def estimate_proportion(outcomes: Iterable[bool]) -> Proportion:
    """Return the proportion of `outcomes` that are true, with its exact 95 % bounds."""
    flags = [bool(outcome) for outcome in outcomes]
    count, total = sum(flags), len(flags)
    failure_count = total - count
    return Proportion(
        count=count,
        total=total,
        share=count / total if total else None,
        lower_95=float(stats.beta.ppf(1 - CONFIDENCE, count, failure_count + 1)) if count else 0.0,
        upper_95=float(stats.beta.ppf(CONFIDENCE, count + 1, failure_count)) if failure_count else 1.0,
    )


def estimate_false_call_rate(count: int, inspected_mm2: float) -> FalseCallRate:
    """Return the rate of `count` false calls in `inspected_mm2`, assuming a Poisson process over the area."""
    if inspected_mm2 <= 0:
        return FalseCallRate(count=count, per_m2=None, upper_95_per_m2=None)
    inspected_m2 = inspected_mm2 / MM2_PER_M2
    upper_count = float(stats.gamma.ppf(CONFIDENCE, count + 1))
    return FalseCallRate(count=count, per_m2=count / inspected_m2, upper_95_per_m2=upper_count / inspected_m2)


def transform_sizes(sizes: Floats, scale: Scale) -> Floats:
    """Return the regression variable for `sizes`: their natural logarithm if `scale` is "log"."""
    return np.log(sizes) if scale == "log" else sizes


def require_enough_defects(sizes: Floats) -> None:
    """Raise CurveFitError if there are fewer than MIN_DEFECT_COUNT `sizes`, or if they are all equal."""
    if len(sizes) < MIN_DEFECT_COUNT:
        raise CurveFitError(f"too few defects: a curve needs {MIN_DEFECT_COUNT}, got {len(sizes)}")
    if np.allclose(sizes, sizes[0], rtol=1e-6, atol=0):
        raise CurveFitError("all defects have the same size")


def require_both_outcomes(hits: Bools) -> None:
    """Raise CurveFitError unless `hits` contains both a hit and a miss."""
    if hits.all():
        raise CurveFitError("every defect was found; add smaller defects")
    if not hits.any():
        raise CurveFitError("no defect was found")


def build_curve(
    method: Method, scale: Scale, inverse_pod: InversePodFunction, sizes: Floats, hits: Bools
) -> PodCurve:
    """Sample `inverse_pod`, a model fitted by `method` on `scale`, and check it against `sizes` and `hits`.

    A figure outside the range of `sizes` is omitted, so that the curve is never extrapolated.
    """

    def compute_point(pod: float) -> CurvePoint:
        size_and_bound = np.array(inverse_pod(pod))
        size, size_95 = np.exp(np.minimum(size_and_bound, MAX_LOG_SIZE)) if scale == "log" else size_and_bound
        return CurvePoint(pod=pod, size=size, size_95=size_95)

    point_90 = compute_point(0.9)
    figures = {"a50": compute_point(0.5).size, "a90": point_90.size, "a90/95": point_90.size_95}
    in_range = {name: size for name, size in figures.items() if sizes.min() <= size <= sizes.max()}
    return PodCurve(
        method=method,
        scale=scale,
        a50=in_range.get("a50"),
        a90=in_range.get("a90"),
        a90_95=in_range.get("a90/95"),
        reason=_describe_out_of_range(figures, sizes),
        cautions=_list_cautions(method, [point_90, compute_point(0.99)], sizes, hits),
        points=[compute_point(pod) for pod in SAMPLED_PODS],
    )


def format_curve_name(curve: PodCurve) -> str:
    """Return the method and scale of `curve` as a label, such as "hit/miss in ln(size)"."""
    method = "hit/miss" if curve.method == "hit_miss" else "signal response"
    return f"{method} in {'ln(size)' if curve.scale == 'log' else 'size'}"


def _describe_out_of_range(figures: dict[str, float], sizes: Floats) -> str | None:
    reasons = []
    if names_below := [name for name, size in figures.items() if size < sizes.min()]:
        reasons.append(f"{', '.join(names_below)} below the smallest size tested ({sizes.min():.4g})")
    if names_above := [name for name, size in figures.items() if size > sizes.max()]:
        reasons.append(f"{', '.join(names_above)} above the largest size tested ({sizes.max():.4g})")
    return "; ".join(reasons) or None


def _list_cautions(method: Method, check_points: list[CurvePoint], sizes: Floats, hits: Bools) -> list[str]:
    cautions = []
    if len(sizes) < RECOMMENDED_DEFECT_COUNTS[method]:
        cautions.append(
            f"only {len(sizes)} defects; the confidence bound is imprecise with fewer than "
            f"{RECOMMENDED_DEFECT_COUNTS[method]}"
        )
    for point in check_points:
        found = estimate_proportion(hits[sizes >= point.size])
        if found.upper_95 < point.pod:
            cautions.append(
                f"the curve overestimates detection: it predicts over {100 * point.pod:.0f} % for sizes of "
                f"{point.size:.4g} or more, but {found.count} of {found.total} such defects were found"
            )
    return cautions
