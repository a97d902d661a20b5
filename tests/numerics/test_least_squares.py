import numpy as np
import pytest

from inspector.numerics.least_squares import (
    MAX_RELATIVE_STEP,
    STEPS_PER_ITERATION,
    LevenbergMarquardt,
    estimate_covariance,
)


def build_solver(parameter_count, bound=np.inf, difference_step=0.01):
    bounds = np.full(parameter_count, float(bound))
    return LevenbergMarquardt(-bounds, bounds, np.full(parameter_count, difference_step))


def draw_linear_problem(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 30, (20, 4)), rng.normal(0, 100, 20)


@pytest.mark.parametrize("seed", range(10))
def test_a_linear_problem_has_the_closed_form_solution_and_covariance(seed):
    design, observed = draw_linear_problem(seed)
    solution = build_solver(4).minimize_residuals(
        lambda values: design @ values - observed, np.zeros(4), 1e-9, 25
    )
    assert solution == pytest.approx(np.linalg.lstsq(design, observed)[0], abs=1e-5)
    assert estimate_covariance(design.T) == pytest.approx(np.linalg.inv(design.T @ design), abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_the_parameters_of_a_peak_are_recovered_from_a_rough_start(seed):
    rng, x = np.random.default_rng(seed), np.linspace(-4, 4, 60)

    def predict_peak(values):
        log_height, centre, log_width = values
        return 100 * np.exp(log_height - ((x - centre) / np.exp(log_width)) ** 2)

    expected = rng.uniform(-0.7, 0.7, 3)
    observed = predict_peak(expected)
    solution = build_solver(3).minimize_residuals(
        lambda values: predict_peak(values) - observed, np.zeros(3), 1e-9, 25
    )
    assert solution == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_the_result_respects_the_bounds_and_the_free_parameters_compensate(seed):
    design, observed = draw_linear_problem(seed)
    bound = 0.7 * np.abs(np.linalg.lstsq(design, observed)[0]).max()
    solution = build_solver(4, bound, difference_step=0.1).minimize_residuals(
        lambda values: design @ values - observed, np.zeros(4), 1e-9, 25
    )
    is_free = np.abs(solution) < bound - 1e-12
    assert np.abs(solution).max() == pytest.approx(bound, abs=1e-12)
    remainder = observed - design[:, ~is_free] @ solution[~is_free]
    assert solution[is_free] == pytest.approx(np.linalg.lstsq(design[:, is_free], remainder)[0], abs=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_the_cost_never_increases_on_a_problem_with_many_minima(seed):
    rng = np.random.default_rng(seed)
    frequencies, initial_values = rng.normal(0, 20, (12, 3)), rng.normal(0, 1, 3)

    def compute_residuals(values):
        return 10 * np.sin(frequencies @ values) + 3

    solutions = [
        build_solver(3).minimize_residuals(compute_residuals, initial_values, 1e-6, iteration_count)
        for iteration_count in range(5)
    ]
    costs = [np.sum(compute_residuals(solution) ** 2) for solution in solutions]
    assert costs == sorted(costs, reverse=True)


def test_steps_are_limited_and_a_parameter_without_effect_does_not_move():
    solution = build_solver(2).minimize_residuals(lambda values: 100 * (values[:1] - 50), np.ones(2), 1e-9, 1)
    assert solution == pytest.approx([1 + STEPS_PER_ITERATION * MAX_RELATIVE_STEP * 0.01, 1])


def test_a_start_at_the_minimum_costs_one_jacobian_and_no_trial_step():
    evaluated_values = []

    def compute_residuals(values):
        evaluated_values.append(values)
        return 10 * values

    assert build_solver(3).minimize_residuals(compute_residuals, np.zeros(3), 0.02, 25).tolist() == [0, 0, 0]
    assert len(evaluated_values) == 1 + 3
