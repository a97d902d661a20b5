"""Bounded nonlinear least squares by the Levenberg-Marquardt method.

The residuals come from a neural network, so a Jacobian costs one evaluation per parameter and a trial step
only one. Each iteration therefore takes several steps on one Jacobian, corrected by Broyden updates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inspector_models.arrays import Floats

STEPS_PER_ITERATION = 5
INITIAL_DAMPING = 1e-4
DAMPING_FACTOR = 30.0  # applied after each rejected step
# A step may be this many finite-difference steps long. Beyond that, the Jacobian predicts little.
MAX_RELATIVE_STEP = 80.0
# Added to the diagonal of the normal matrix, so that a parameter without effect does not make it singular.
RIDGE = 0.1


class Evaluation(Protocol):
    """The objective at one point. A caller's own type may carry further results of the evaluation."""

    @property
    def values(self) -> Floats:
        """The parameter values (p,)."""

    @property
    def residuals(self) -> Floats:
        """The residuals (m,), in standard deviations."""

    @property
    def cost(self) -> float:
        """The sum of the squared residuals (chi-squared)."""


@dataclass(frozen=True)
class _PlainEvaluation:
    values: Floats
    residuals: Floats
    cost: float


@dataclass(frozen=True)
class LevenbergMarquardt:
    """A solver for p parameters between `lower_bounds` and `upper_bounds` (p,), which may be infinite.

    `difference_steps` (p,) are the finite-difference steps, and also set each parameter's scale. Jacobians
    have the shape (p, m): one row per parameter.
    """

    lower_bounds: Floats
    upper_bounds: Floats
    difference_steps: Floats

    def minimize_residuals(
        self,
        compute_residuals: Callable[[Floats], Floats],
        initial_values: Floats,
        min_cost_reduction: float,
        max_iteration_count: int,
    ) -> Floats:
        """Return the values that locally minimize the sum of squares of `compute_residuals(values)`.

        The search starts at `initial_values`, within the bounds. It ends after `max_iteration_count`
        iterations, or after the first one that lowers the cost by less than `min_cost_reduction`.
        """

        def evaluate(values: Floats) -> _PlainEvaluation:
            residuals = compute_residuals(values)
            return _PlainEvaluation(values, residuals, float(residuals @ residuals))

        best = evaluate(initial_values)
        for _ in range(max_iteration_count):
            start = best
            perturbed_residuals = np.array(list(map(compute_residuals, self.perturb_values(start.values))))
            jacobian = self.compute_jacobian(start.residuals, perturbed_residuals)
            best = self.run_iteration(start, jacobian, evaluate, lambda _: min_cost_reduction)
            if start.cost - best.cost < min_cost_reduction:
                break
        return best.values

    def perturb_values(self, values: Floats) -> Floats:
        """Return p copies of `values` (p,), in which row i has parameter i raised by its difference step."""
        return values + np.diag(self.difference_steps)

    def compute_jacobian(self, residuals: Floats, perturbed_residuals: Floats) -> Floats:
        """Return forward differences from `residuals` (m,) to `perturbed_residuals` (p, m).

        `perturbed_residuals` are the residuals at the rows of `perturb_values`.
        """
        jacobian: Floats = (perturbed_residuals - residuals) / self.difference_steps[:, None]
        return jacobian

    def run_iteration[Result: Evaluation](
        self,
        start: Result,
        jacobian: Floats,
        evaluate: Callable[[Floats], Result],
        get_min_cost_reduction: Callable[[Result], float],
    ) -> Result:
        """Take up to `STEPS_PER_ITERATION` steps from `start`, where `jacobian` holds; return the best point.

        `evaluate` computes the objective at given values. A step that is predicted to lower the cost by less
        than `get_min_cost_reduction(best point so far)` is not evaluated, and ends the iteration.
        """
        best, damping, scales = start, INITIAL_DAMPING, self.difference_steps
        for _ in range(STEPS_PER_ITERATION):
            step = self._solve_step(best.values, jacobian, best.residuals, damping)
            predicted_residuals = best.residuals + step @ jacobian
            if best.cost - predicted_residuals @ predicted_residuals < get_min_cost_reduction(best):
                break
            trial = evaluate(best.values + step)
            if trial.cost < best.cost:
                # Broyden update: the trial has measured the derivative along the step.
                jacobian = jacobian + np.outer(
                    step / scales**2 / np.sum((step / scales) ** 2), trial.residuals - predicted_residuals
                )
                best = trial
            else:
                damping *= DAMPING_FACTOR
        return best

    def _solve_step(self, values: Floats, jacobian: Floats, residuals: Floats, damping: float) -> Floats:
        """Return the damped step. A parameter that reaches a bound is fixed there, and the rest re-solved."""
        normal_matrix, descent = _compute_normal_matrix(jacobian), -jacobian @ residuals
        normal_matrix += np.diag(damping * np.diag(normal_matrix))
        step, is_free = np.zeros(len(values)), np.ones(len(values), bool)
        while True:
            right_side = descent - normal_matrix @ (step * ~is_free)
            step[is_free] = np.linalg.solve(normal_matrix[is_free][:, is_free], right_side[is_free])
            step /= max(1, np.abs(step / self.difference_steps).max() / MAX_RELATIVE_STEP)
            is_outside = is_free & ((values + step < self.lower_bounds) | (values + step > self.upper_bounds))
            if not is_outside.any():
                return step
            step = np.clip(step, self.lower_bounds - values, self.upper_bounds - values)
            is_free = is_free & ~is_outside


def estimate_covariance(jacobian: Floats) -> Floats:
    """Return the parameters' covariance (p, p), given the `jacobian` (p, m) of unit-variance residuals."""
    return np.linalg.inv(_compute_normal_matrix(jacobian))


def _compute_normal_matrix(jacobian: Floats) -> Floats:
    return np.asarray(jacobian @ jacobian.T + RIDGE * np.eye(len(jacobian)))
