import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

from inspector.training.qualify.hit_miss import LogisticFit, fit_hit_miss_curve
from inspector.training.qualify.pod_curve import estimate_false_call_rate, estimate_proportion
from inspector.training.qualify.qualification import compute_detection_statistics
from inspector.training.qualify.signal_response import CensoredFit, CensoredSignals, fit_signal_response_curve
from inspector.training.qualify.table_study import TableOptions, analyze_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SIZES = np.linspace(0.1, 2, 20)
seeds = st.integers(0, 10_000)


def analyze_handbook_example(shared_directory, name, **options):
    return analyze_table(
        shared_directory / "real-data/pod-mil-hdbk-1823a" / name, TableOptions(**options)
    ).detection


def get_figures(curve):
    return [curve.a50, curve.a90, curve.a90_95]


def simulate_hits(seed, count=100):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.1, 2, count)
    return sizes, rng.random(count) < expit(6 * (sizes - 0.7))


def simulate_signals(seed, count=100):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.1, 2, count)
    return sizes, CensoredSignals.from_limits(rng.normal(10 * sizes, 2), floor=4, ceiling=16)


def test_hit_miss_matches_the_handbook_example(shared_directory):
    detection = analyze_handbook_example(shared_directory, "example3_hitmiss.csv")
    assert get_figures(detection.hit_miss_linear) == pytest.approx([0.1156, 0.1709, 0.1974], abs=5e-5)
    assert detection.hit_miss.a90_95 == pytest.approx(0.2106, abs=5e-5)


def test_signal_response_matches_the_handbook_example(shared_directory):
    censored = analyze_handbook_example(
        shared_directory, "example1_ahat.csv", threshold=200, floor=50, ceiling=1375
    )
    uncensored = analyze_handbook_example(shared_directory, "example1_ahat.csv", threshold=200)
    assert get_figures(censored.signal_response) == pytest.approx([8.8, 12.69, 13.68], abs=5e-3)
    assert uncensored.signal_response.a90_95 == pytest.approx(13.37, abs=5e-3)


def test_hit_miss_bound_covers_the_true_a90():
    true_a90 = 0.7 + logit(0.9) / 6
    a90s, bounds = np.transpose(
        [LogisticFit(*simulate_hits(seed, 200)).compute_size_and_bound(0.9) for seed in range(200)]
    )
    assert a90s.mean() == pytest.approx(true_a90, abs=0.02)
    assert 0.94 <= np.mean(bounds >= true_a90) < 1


def test_signal_response_bound_covers_the_true_a90():
    true_a90 = (7 + 2 * stats.norm.ppf(0.9)) / 10
    a90s, bounds = np.transpose(
        [CensoredFit(*simulate_signals(seed), 7).compute_size_and_bound(0.9) for seed in range(200)]
    )
    assert a90s.mean() == pytest.approx(true_a90, abs=0.01)
    assert 0.9 <= np.mean(bounds >= true_a90) < 0.99


@settings(max_examples=10)
@given(seeds, st.sampled_from(["log", "linear"]), st.sampled_from([1e-3, 1 / 25.4, 1e3]))
def test_figures_scale_with_the_size_unit_and_ignore_row_order(seed, scale, factor):
    sizes, hits = simulate_hits(seed)
    original = fit_hit_miss_curve(sizes, hits, scale)
    scaled = fit_hit_miss_curve(factor * sizes[::-1], hits[::-1], scale)
    assert original.a50 < original.a90 < original.a90_95
    assert get_figures(scaled) == pytest.approx([factor * size for size in get_figures(original)], rel=1e-5)


@given(seeds, st.sampled_from([1e-6, 1e6]))
def test_figures_are_independent_of_the_signal_unit(seed, factor):
    sizes, signals = simulate_signals(seed)
    rescaled = CensoredSignals(factor * signals.values, signals.at_most, signals.at_least)
    expected = get_figures(fit_signal_response_curve(sizes, signals, 7))
    assert None not in expected
    assert get_figures(fit_signal_response_curve(sizes, rescaled, 7 * factor)) == pytest.approx(
        expected, rel=1e-4
    )


@given(st.lists(st.tuples(st.floats(1e-3, 1e3), st.floats(-3, 3)), min_size=8, max_size=40))
def test_any_data_give_figures_within_the_tested_range_or_a_reason(rows):
    sizes, scatter = np.transpose(rows)
    signals = CensoredSignals.from_limits(np.log10(sizes) + scatter, floor=-2, ceiling=4)
    detection = compute_detection_statistics(
        sizes, signals.reaches_threshold(1), fit_signal_response_curve(sizes, signals, 1)
    )
    assert sum(band.found.total for band in detection.bands) == len(rows)
    for curve in detection.curves:
        assert (None in get_figures(curve)) == bool(curve.reason)
        assert all(sizes.min() <= size <= sizes.max() for size in get_figures(curve) if size is not None)
        assert all(point.size <= point.size_95 < np.inf for point in curve.points)


@pytest.mark.parametrize(
    ("sizes", "hits", "reason"),
    [
        (SIZES, SIZES > 0, "every defect was found"),
        (SIZES, SIZES < 0, "no defect was found"),
        (SIZES, SIZES > 0.55, "largest missed is 0.5 and the smallest found is 0.6"),
        (np.repeat([0.5, 1.0], 10), np.arange(20) > 4, "do not overlap"),
        (SIZES, SIZES < 0.55, "rising"),
        (SIZES, np.arange(20) % 2 == 1, "rising"),
        (SIZES[:9], np.arange(9) % 2 == 1, "too few"),
        (SIZES[:0], SIZES[:0] > 0, "too few"),
        (np.ones(20), SIZES > 1, "same size"),
    ],
)
def test_unfittable_hits_give_a_reason_and_no_curve(sizes, hits, reason):
    for curve in compute_detection_statistics(sizes, hits).curves:
        assert get_figures(curve) == [None] * 3
        assert curve.points == []
        assert reason in curve.reason


@pytest.mark.parametrize(
    ("signals", "reason"),
    [
        (CensoredSignals.from_limits(SIZES, floor=1.5), "too few uncensored"),
        (CensoredSignals.from_limits(np.log(SIZES)), "exactly on a line"),
        (CensoredSignals.from_limits(np.ones(20)), "same value"),
        (CensoredSignals.from_limits(2 - SIZES), "rising"),
    ],
)
def test_unfittable_signals_give_a_reason_and_no_curve(signals, reason):
    curve = fit_signal_response_curve(SIZES, signals, threshold=1.5)
    assert get_figures(curve) == [None] * 3
    assert reason in curve.reason


def test_curve_is_not_extrapolated():
    sizes, hits = simulate_hits(0, 400)
    curve = fit_hit_miss_curve(sizes[sizes < 0.9], hits[sizes < 0.9])
    assert curve.a50 == pytest.approx(0.7, abs=0.1)
    assert curve.a90_95 is None
    assert "above the largest size tested" in curve.reason


def test_curve_has_a_caution_if_large_defects_are_missed():
    sizes, hits = simulate_hits(0, 2000)
    assert fit_hit_miss_curve(sizes, hits, "linear").cautions == []
    hits[np.argsort(sizes)[-10:]] = False
    (caution,) = fit_hit_miss_curve(sizes, hits, "linear").cautions
    assert "overestimates detection: it predicts over 99 %" in caution


def test_29_hits_above_the_largest_miss_show_a_pod_of_90_percent():
    sizes = np.arange(1.0, 35)
    band = compute_detection_statistics(sizes, sizes > 5).above_largest_miss
    assert (band.smallest, band.found.count, band.found.total) == (6, 29, 29)
    assert estimate_proportion([True] * 28).lower_95 < 0.9 < band.found.lower_95


@given(st.integers(1, 400), st.integers(1, 400))
def test_exact_bounds_leave_5_percent_in_the_tail(hits, misses):
    proportion = estimate_proportion([True] * hits + [False] * misses)
    assert stats.binom.sf(hits - 1, proportion.total, proportion.lower_95) == pytest.approx(0.05)
    assert stats.binom.cdf(hits, proportion.total, proportion.upper_95) == pytest.approx(0.05)
    rate = estimate_false_call_rate(hits - 1, inspected_mm2=3e6)
    assert stats.poisson.cdf(hits - 1, 3 * rate.upper_95_per_m2) == pytest.approx(0.05)
