"""The handbook's hit/miss analysis: a logistic regression with a profile-likelihood bound."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_expit, logit

from inspector.training.qualify.pod_curve import (
    CONFIDENCE,
    NOT_RISING_REASON,
    CurveFitError,
    PodCurve,
    Scale,
    build_curve,
    require_both_outcomes,
    require_enough_defects,
    transform_sizes,
)
from inspector_models.arrays import Bools, Floats

# The handbook's worked example uses the two-sided criterion, chi-squared = 3.841, which is more conservative.
MAX_LOG_LIKELIHOOD_DROP = float(stats.chi2.ppf(CONFIDENCE, 1)) / 2
MAX_BRACKET_DOUBLINGS = 60


def fit_hit_miss_curve(sizes: Floats, hits: Bools, scale: Scale = "log") -> PodCurve:
    """Fit the POD to `hits` against `sizes` on `scale`. If that fails, the result has only a `reason`."""
    try:
        require_enough_defects(sizes)
        require_both_outcomes(hits)
        _require_overlap(sizes, hits)
        fit = LogisticFit(transform_sizes(sizes, scale), hits)
        return build_curve("hit_miss", scale, fit.compute_size_and_bound, sizes, hits)
    except CurveFitError as error:
        return PodCurve(method="hit_miss", scale=scale, reason=str(error))


def _require_overlap(sizes: Floats, hits: Bools) -> None:
    largest_missed, smallest_found = sizes[~hits].max(), sizes[hits].min()
    if largest_missed <= smallest_found:
        raise CurveFitError(
            f"hits and misses do not overlap, so no slope can be fitted: the largest missed is "
            f"{largest_missed:.4g} and the smallest found is {smallest_found:.4g}"
        )
    if sizes[hits].max() <= sizes[~hits].min():
        raise CurveFitError(NOT_RISING_REASON)


class LogisticFit:
    """The maximum-likelihood fit of the log odds of `hits` as a linear function of `sizes`.

    Internally, sizes are standardised to mean 0 and standard deviation 1.
    """

    def __init__(self, sizes: Floats, hits: Bools) -> None:
        self._size_mean, self._size_std = float(sizes.mean()), float(sizes.std())
        self._sizes = (sizes - self._size_mean) / self._size_std
        self._hits = hits
        mean_log_odds = float(logit(hits.mean()))
        result = optimize.minimize(
            self._compute_cost, [mean_log_odds, 0.0], jac=self._compute_gradient, tol=1e-9
        )
        self._intercept, self._slope = result.x.tolist()
        self._max_cost = float(result.fun) + MAX_LOG_LIKELIHOOD_DROP
        # If the confidence region includes a slope of zero, the sizes have no upper bound.
        if self._slope <= 0 or self._compute_cost(np.array([mean_log_odds, 0.0])) <= self._max_cost:
            raise CurveFitError(NOT_RISING_REASON)

    def compute_size_and_bound(self, pod: float) -> tuple[float, float]:
        """Return the size at which the POD is `pod`, and its maximum over the confidence region."""
        log_odds = float(logit(pod))
        size = (log_odds - self._intercept) / self._slope
        bound = _find_first_root(partial(self._compute_excess_cost, log_odds), size)
        return self._size_mean + self._size_std * size, self._size_mean + self._size_std * bound

    def _compute_excess_cost(self, log_odds: float, size: float) -> float:
        """The result is positive if no rising line through (`size`, `log_odds`) is in the region."""

        def build_line(slope: float) -> Floats:
            return np.array([log_odds - slope * size, slope])

        def compute_cost_derivative(slope: float) -> float:
            return float(self._compute_gradient(build_line(slope)) @ [-size, 1.0])

        return self._compute_cost(build_line(_find_first_root(compute_cost_derivative, 0.0))) - self._max_cost

    def _compute_cost(self, line: Floats) -> float:
        """Return the negative log-likelihood of `line` (intercept, slope)."""
        log_odds = line[0] + line[1] * self._sizes
        return -float(log_expit(np.where(self._hits, log_odds, -log_odds)).sum())

    def _compute_gradient(self, line: Floats) -> Floats:
        residuals = expit(line[0] + line[1] * self._sizes) - self._hits
        return np.array([residuals.sum(), residuals @ self._sizes])


def _find_first_root(increasing_function: Callable[[float], float], start: float) -> float:
    """Return the smallest argument from `start` on at which `increasing_function` is not negative."""
    # brentq evaluates both ends of the bracket again, and one evaluation may be a root search itself.
    evaluate = cache(increasing_function)
    if evaluate(start) >= 0:
        return start
    for exponent in range(MAX_BRACKET_DOUBLINGS):
        end = start + 2.0**exponent
        if evaluate(end) >= 0:
            return float(optimize.brentq(evaluate, start, end, xtol=1e-10, maxiter=500))
    raise CurveFitError(NOT_RISING_REASON)
