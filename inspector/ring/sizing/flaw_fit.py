"""Fits one flaw to the samples around it. Permeability, lift-off and the ambient field are fitted too."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector.numerics.least_squares import LevenbergMarquardt, estimate_covariance
from inspector.ring.detection.localization import Indication
from inspector.ring.preparation import SizerPreparation
from inspector.ring.sizing import flaw_model as model
from inspector.ring.sizing.fit_data import FitData
from inspector.ring.sizing.flaw_model import BaselineField, FlawKind, FlawParameters
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.tensor_layouts import SIZER_AMBIENT_UT, encode_depth_logit

# The error that gains and offsets cause in each component of `BaselineField`.
BACKGROUND_SIGMAS_UT = np.array([3.0, 3.0, 3.0, 3.5])
# The crawler's magnets can cause far more, so those residuals have a Cauchy loss with this scale, in sigmas.
BACKGROUND_LOSS_SCALE = 3.0

_THROUGH_DEPTH_LOGIT = float(encode_depth_logit(1))
# One row per parameter, in the order of flaw_model.py.
PRIOR_MEANS, PRIOR_SIGMAS, LOWER_BOUNDS, UPPER_BOUNDS, DIFFERENCE_STEPS = np.array(
    [
        (0, np.inf, -np.inf, np.inf, 0.02),  # X_MM
        (0, np.inf, -np.inf, np.inf, 0.02),  # Y_MM
        (0, np.inf, -np.inf, np.inf, 0.004),  # ANGLE_RAD
        (0, 0.01, -0.4, 0.4, 0.003),  # LOG_SCALE
        (np.log(6), 0.6, np.log(1), np.log(22), 0.01),  # LOG_LENGTH
        (np.log(0.27), 0.5, np.log(0.05), np.log(0.9), 0.02),  # LOG_WIDTH
        (0, 2.0, -3.0, _THROUGH_DEPTH_LOGIT, 0.01),  # DEPTH_LOGIT
        (0.1, 0.4, -0.8, 1.0, 0.01),  # LOG_STEEL
        (0.15, 0.25, -0.33, 0.65, 0.005),  # LIFTOFF_MM
        *[(0, 0.6, -np.inf, np.inf, 0.01)] * 3,  # AMBIENT
    ]
).T
_SOLVER = LevenbergMarquardt(LOWER_BOUNDS, UPPER_BOUNDS, DIFFERENCE_STEPS)
# An iteration that lowers the cost by less than this fraction of the flaw's significance has hardly moved
# from where its Jacobian was computed, so it is the last.
CONVERGED_COST_FRACTION = 0.01
LOG_SIGNAL_PER_DEPTH_LOGIT = 1.1  # the approximate slope of the signal's logarithm against depth


@dataclass(frozen=True)
class FitResult:
    """The objective of a `FitProblem`, evaluated at `parameters`."""

    parameters: FlawParameters
    source_fields_ut: Floats  # (1, n, 4, 24): the predicted signal of each source
    residuals: Floats  # in standard deviations
    cost: float  # chi-squared
    cost_reduction: float = np.inf  # in the last iteration
    depth_variance: float = PRIOR_SIGMAS[model.DEPTH_LOGIT] ** 2  # of the depth logit

    @property
    def values(self) -> Floats:
        """The parameter vector, as the least-squares solver reads it."""
        return self.parameters.values


class FitProblem:
    """The least-squares objective for one flaw: `data` against the `sizer` network with its `preparation`.

    A step that is predicted to lower chi-squared by less than `min_cost_reduction` is not taken.
    """

    def __init__(
        self, sizer: Bundle, preparation: SizerPreparation, data: FitData, min_cost_reduction: float
    ) -> None:
        self._min_cost_reduction = min_cost_reduction
        self._sizer, self._data = sizer, data
        self._baseline = BaselineField(preparation)
        self._measured_baseline_ut = self._baseline.measure_field_ut(data.readings)

    @cached_property
    def _initial_values(self) -> Floats:
        """The prior means, with the permeability, lift-off and ambient field that best fit the baseline."""
        log_steels, liftoffs_mm = np.meshgrid(np.linspace(-0.5, 0.7, 13), np.linspace(-0.25, 0.55, 41))
        values = np.tile(PRIOR_MEANS, (log_steels.size, 1))
        values[:, model.LOG_STEEL], values[:, model.LIFTOFF_MM] = log_steels.ravel(), liftoffs_mm.ravel()
        values[:, model.AMBIENT] = [*self._measured_baseline_ut[:2] / SIZER_AMBIENT_UT, 0]
        best_values: Floats = values[np.sum(self._compute_prior_residuals(values) ** 2, axis=1).argmin()]
        return best_values

    def evaluate_flaw(self, parameters: FlawParameters) -> FitResult:
        """Return the residuals and the cost at `parameters`."""
        return self._build_result(
            parameters, self._predict_source_fields_ut(parameters, parameters.values[None])
        )

    def evaluate_typical_flaw(
        self, kind: FlawKind, is_far_side: bool, indication: Indication, depth_fraction: float
    ) -> FitResult:
        """Evaluate a typical flaw of `kind` at `indication`, with `depth_fraction` and `is_far_side`."""
        values = self._initial_values.copy()
        pose = [*indication.xy_mm, np.radians(indication.angle_deg)]
        values[[model.X_MM, model.Y_MM, model.ANGLE_RAD]] = pose
        values[model.DEPTH_LOGIT] = encode_depth_logit(min(depth_fraction, 0.9))
        if kind == "pit":
            values[model.LOG_LENGTH] = np.log(3)
        return self.evaluate_flaw(FlawParameters(kind, is_far_side, values))

    def fit_amplitude(self, result: FitResult) -> tuple[float, float]:
        """Return the best non-negative factor on the signal of `result`, and the chi-squared it explains."""
        null_residuals = self._data.compute_null_residuals()
        signal = null_residuals - result.residuals[: len(null_residuals)]
        correlation = max(float(signal @ null_residuals), 0)
        amplitude = correlation / max(float(signal @ signal), 1e-9)
        return amplitude, amplitude * correlation

    def initialize_fit(self, kind: FlawKind, is_far_side: bool, indication: Indication) -> FitResult:
        """Evaluate a flaw of `kind` and `is_far_side` at `indication`, as deep as the amplitude suggests."""
        typical = self.evaluate_typical_flaw(kind, is_far_side, indication, indication.depth_fraction)
        values = typical.values.copy()
        amplitude, _ = self.fit_amplitude(typical)
        values[model.DEPTH_LOGIT] += np.log(max(amplitude, 0.1)) / LOG_SIGNAL_PER_DEPTH_LOGIT
        return self.evaluate_flaw(
            replace(typical.parameters, values=np.clip(values, LOWER_BOUNDS, UPPER_BOUNDS))
        )

    def include_gain_errors(self, parameters: FlawParameters) -> FitResult:
        """Add gain errors for a signal like that of `parameters` to the objective, and evaluate it there."""
        values = parameters.values[None]
        source_fields_ut = self._predict_source_fields_ut(parameters, values)
        self._data.include_gain_errors(model.combine_source_fields_ut(source_fields_ut, values)[0])
        return self._build_result(parameters, source_fields_ut)

    def refine_fit(
        self, result: FitResult, max_iteration_count: int, target_cost: float = np.inf
    ) -> FitResult:
        """Improve `result` by up to `max_iteration_count` Levenberg-Marquardt iterations.

        It stops early on convergence, or once the cost cannot be expected to reach `target_cost`.
        """
        for _ in range(max_iteration_count):
            threshold = max(1, CONVERGED_COST_FRACTION * self.compute_significance(result))
            if result.cost_reduction < self.compute_variance_factor(result) * threshold:
                break
            # All further iterations together are assumed to gain less than the last one did.
            if result.cost - result.cost_reduction > target_cost:
                break
            result = self._run_iteration(result)
        return result

    def compute_variance_factor(self, result: FitResult) -> float:
        """Return the reduced chi-squared of `result`, at least 1: actual over modelled error variance."""
        return max(1, result.cost / self._data.degrees_of_freedom)

    def compute_unexplained_fraction(self, result: FitResult) -> float:
        """Return the fraction of the data's amplitude that the flaw of `result` does not explain."""
        signals_ut = model.combine_source_fields_ut(result.source_fields_ut, result.values[None])
        return self._data.compute_unexplained_fraction(signals_ut[0])

    def compute_significance(self, result: FitResult) -> float:
        """Return the chi-squared that the flaw of `result` explains, divided by the variance factor."""
        null_cost = np.sum(self._data.compute_null_residuals() ** 2)
        return float(null_cost - result.cost) / self.compute_variance_factor(result)

    def _run_iteration(self, start: FitResult) -> FitResult:
        jacobian = self._compute_jacobian(start)
        depth_variance = estimate_covariance(jacobian)[model.DEPTH_LOGIT, model.DEPTH_LOGIT]
        best = _SOLVER.run_iteration(
            start,
            jacobian,
            evaluate=lambda values: self.evaluate_flaw(replace(start.parameters, values=values)),
            get_min_cost_reduction=lambda result: (
                self._min_cost_reduction * self.compute_variance_factor(result)
            ),
        )
        return replace(best, cost_reduction=start.cost - best.cost, depth_variance=depth_variance)

    def _compute_jacobian(self, result: FitResult) -> Floats:
        values = _SOLVER.perturb_values(result.values)
        # The signal is linear in the ambient field, so those three rows need no inference.
        nonlinear_values, linear_values = values[: model.AMBIENT.start], values[model.AMBIENT.start :]
        source_fields_ut = self._predict_source_fields_ut(result.parameters, nonlinear_values)
        signals_ut = [
            model.combine_source_fields_ut(source_fields_ut, nonlinear_values),
            model.combine_source_fields_ut(result.source_fields_ut, linear_values),
        ]
        perturbed_residuals = self._compute_residuals(np.concatenate(signals_ut), values)
        jacobian = _SOLVER.compute_jacobian(result.residuals, perturbed_residuals)
        if result.parameters.kind == "pit":  # a pit has no orientation
            jacobian[model.ANGLE_RAD] = 0
        return jacobian

    def _predict_source_fields_ut(self, template: FlawParameters, values: Floats) -> Floats:
        """Predict the fields for each row of `values`, with the kind and the side of `template`."""
        return model.predict_source_fields_ut(
            self._sizer, template.kind, template.is_far_side, values, self._data.readings
        )

    def _build_result(self, parameters: FlawParameters, source_fields_ut: Floats) -> FitResult:
        values = parameters.values[None]
        residuals = self._compute_residuals(model.combine_source_fields_ut(source_fields_ut, values), values)[
            0
        ]
        return FitResult(parameters, source_fields_ut, residuals, float(residuals @ residuals))

    def _compute_residuals(self, signals_ut: Floats, values: Floats) -> Floats:
        """Return, per row of `values`, the residuals from the data, the baseline field and the priors."""
        return np.hstack([self._data.compute_residuals(signals_ut), self._compute_prior_residuals(values)])

    def _compute_prior_residuals(self, values: Floats) -> Floats:
        errors = (self._baseline.predict_field_ut(values) - self._measured_baseline_ut) / BACKGROUND_SIGMAS_UT
        scale = BACKGROUND_LOSS_SCALE
        robust_errors = np.sign(errors) * scale * np.sqrt(np.log1p((errors / scale) ** 2))
        return np.hstack([robust_errors, (values - PRIOR_MEANS) / PRIOR_SIGMAS])
