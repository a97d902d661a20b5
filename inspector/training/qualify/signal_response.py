"""The handbook's signal-response (â versus a) analysis: censored regression with a delta-method bound."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats
from scipy.special import log_ndtr, ndtri

from inspector.training.qualify.pod_curve import (
    CONFIDENCE,
    MIN_DEFECT_COUNT,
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

Z_95 = float(ndtri(CONFIDENCE))
MIN_RELATIVE_SCATTER = 1e-6  # of the signals' standard deviation
MAX_CONVERGED_GRADIENT = 1e-4  # per defect
NEARLY_CERTAIN_POD = 0.99


@dataclass(frozen=True)
class CensoredSignals:
    """One signal per defect. For a censored signal, `values` holds only a limit."""

    values: Floats
    at_most: Bools  # left-censored, below the noise floor: the signal is the value or less
    at_least: Bools  # right-censored, saturated: the signal is the value or more

    @classmethod
    def from_limits(
        cls, values: Floats, floor: float | None = None, ceiling: float | None = None
    ) -> CensoredSignals:
        """Censor the `values` that are at or below `floor`, or at or above `ceiling`."""
        low = -np.inf if floor is None else floor
        high = np.inf if ceiling is None else ceiling
        return cls(np.clip(values, low, high), at_most=values <= low, at_least=values >= high)

    @property
    def uncensored_mask(self) -> Bools:
        """Which signals are known exactly."""
        return ~(self.at_most | self.at_least)

    def reaches_threshold(self, threshold: float) -> Bools:
        """Return which signals are known to be at least `threshold`."""
        return (self.values >= threshold) & ~self.at_most


def fit_signal_response_curve(
    sizes: Floats, signals: CensoredSignals, threshold: float, scale: Scale = "log"
) -> PodCurve:
    """Fit the probability that `signals` reach `threshold`, against `sizes` on `scale`.

    If the fit fails, the result has only a `reason`.
    """
    try:
        require_enough_defects(sizes)
        if (count := int(signals.uncensored_mask.sum())) < MIN_DEFECT_COUNT:
            raise CurveFitError(f"too few uncensored signals: a curve needs {MIN_DEFECT_COUNT}, got {count}")
        fit = CensoredFit(transform_sizes(sizes, scale), signals, threshold)
        return build_curve(
            "signal_response", scale, fit.compute_size_and_bound, sizes, signals.reaches_threshold(threshold)
        )
    except CurveFitError as error:
        return PodCurve(method="signal_response", scale=scale, reason=str(error))


def fit_depth_response_curve(true_mm: Floats, measured_mm: Floats, hits: Bools) -> PodCurve:
    """Fit the signal response of scans, with the depth `measured_mm` as the signal of the depth `true_mm`.

    `measured_mm` is NaN where no depth was reported. The threshold is the smallest reported depth. A miss in
    `hits` counts as a signal below the threshold, and a hit without a depth as a signal above it.
    """
    unsized_mask = np.isnan(measured_mm)
    try:
        require_enough_defects(true_mm)
        require_both_outcomes(hits)
        if unsized_mask.all():
            raise CurveFitError("no defect has a measured depth")
        threshold_mm = float(np.nanmin(measured_mm))
        signals = CensoredSignals(
            np.where(unsized_mask, threshold_mm, measured_mm), at_most=~hits, at_least=hits & unsized_mask
        )
        curve = fit_signal_response_curve(true_mm, signals, threshold_mm, "linear")
        _require_consistent_misses(curve, deepest_miss_mm=float(true_mm[~hits].max()))
    except CurveFitError as error:
        return PodCurve(method="signal_response", scale="linear", reason=str(error))
    if curve.points:
        curve.cautions.append(
            f"this curve treats each miss as a measured depth below {threshold_mm:.2f} mm, but the detector "
            "does not use a depth threshold; quote the hit/miss figure"
        )
    return curve


def _require_consistent_misses(curve: PodCurve, deepest_miss_mm: float) -> None:
    """Accurate sizing makes `curve` steep, even if deep defects are missed for other reasons."""
    if any(point.pod >= NEARLY_CERTAIN_POD and point.size_95 < deepest_miss_mm for point in curve.points):
        raise CurveFitError(
            f"scatter in the measured depth does not explain a miss at {deepest_miss_mm:.4g} mm"
        )


class CensoredFit:
    """The maximum-likelihood fit of `signals` = intercept + slope × `sizes` + normal scatter.

    The parameters are (intercept, slope, 1) / scatter, in which the likelihood has a single maximum.
    Internally, sizes are standardised to mean 0 and standard deviation 1, and `threshold` is subtracted from
    the signals.
    """

    def __init__(self, sizes: Floats, signals: CensoredSignals, threshold: float) -> None:
        self._size_mean, self._size_std = float(sizes.mean()), float(sizes.std())
        self._uncensored = signals.uncensored_mask
        standardized = (sizes - self._size_mean) / self._size_std
        excess = signals.values - threshold
        scatter = self._estimate_initial_scatter(standardized[self._uncensored], excess[self._uncensored])
        # A row times the parameters is the line's value minus that signal, in units of the scatter.
        design = np.column_stack([np.ones_like(standardized), standardized, -excess / scatter])
        self._design = np.where(signals.at_most[:, None], -design, design)

        initial = np.append(np.linalg.lstsq(design[:, :2], excess / scatter)[0], 1.0)
        result = optimize.minimize(
            self._compute_cost,
            initial,
            jac=self._compute_gradient,
            hess=self._compute_hessian,
            method="trust-exact",
        )
        if np.abs(self._compute_gradient(result.x)).max() > MAX_CONVERGED_GRADIENT * len(sizes):
            raise CurveFitError("the linear fit to the signals did not converge")
        self._intercept, self._slope = result.x[:2].tolist()
        self._covariance = np.linalg.inv(self._compute_hessian(result.x))[:2, :2]
        if self._slope <= Z_95 * np.sqrt(self._covariance[1, 1]):
            raise CurveFitError(NOT_RISING_REASON)

    def compute_size_and_bound(self, pod: float) -> tuple[float, float]:
        """Return the size at which the POD is `pod`, and its upper 95 % bound."""
        size = (float(ndtri(pod)) - self._intercept) / self._slope
        sensitivity = np.array([1.0, size]) / self._slope
        bound = size + Z_95 * float(np.sqrt(sensitivity @ self._covariance @ sensitivity))
        return self._size_mean + self._size_std * size, self._size_mean + self._size_std * bound

    @staticmethod
    def _estimate_initial_scatter(sizes: Floats, signals: Floats) -> float:
        if np.ptp(sizes) == 0 or np.ptp(signals) == 0:
            raise CurveFitError("the uncensored signals all have the same size or the same value")
        line = stats.linregress(sizes, signals)
        scatter = float(np.std(signals - line.intercept - line.slope * sizes))
        if scatter <= MIN_RELATIVE_SCATTER * signals.std():
            raise CurveFitError("the signals lie exactly on a line, so their scatter cannot be estimated")
        return scatter

    def _compute_cost(self, parameters: Floats) -> float:
        """Return the negative log-likelihood, up to a constant."""
        if parameters[2] <= 0:
            return np.inf
        residuals = self._design @ parameters
        costs = np.where(self._uncensored, residuals**2 / 2 - np.log(parameters[2]), -log_ndtr(residuals))
        return float(costs.sum())

    def _compute_gradient(self, parameters: Floats) -> Floats:
        residuals = self._design @ parameters
        gradient: Floats = (
            np.where(self._uncensored, residuals, -_compute_inverse_mills_ratio(residuals)) @ self._design
        )
        gradient[2] -= self._uncensored.sum() / parameters[2]
        return gradient

    def _compute_hessian(self, parameters: Floats) -> Floats:
        residuals = self._design @ parameters
        ratio = _compute_inverse_mills_ratio(residuals)
        weights = np.where(self._uncensored, 1.0, ratio * (ratio + residuals))
        hessian: Floats = (self._design.T * weights) @ self._design
        hessian[2, 2] += self._uncensored.sum() / parameters[2] ** 2
        return hessian


def _compute_inverse_mills_ratio(residuals: Floats) -> Floats:
    """Return the standard normal density divided by the cumulative distribution, at `residuals`."""
    ratio: Floats = np.exp(stats.norm.logpdf(residuals) - log_ndtr(residuals))
    return ratio
