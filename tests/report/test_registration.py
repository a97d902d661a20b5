import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.report.comparison.registration import RigidTransform, register_points

TRANSLATIONS_MM = st.floats(-1e6, 1e6)


def draw_points(rng, point_count):
    return rng.uniform(0, 50 * point_count**0.5, (point_count, 2))


@given(
    st.integers(0, 999),
    st.sampled_from([10, 40, 400]),
    st.floats(-180, 180),
    TRANSLATIONS_MM,
    TRANSLATIONS_MM,
)
def test_any_rigid_transform_is_recovered_despite_unmatched_points(
    seed, point_count, rotation_deg, x_mm, y_mm
):
    rng, expected = np.random.default_rng(seed), RigidTransform(rotation_deg, (x_mm, y_mm))
    points_mm = draw_points(rng, point_count)
    earlier_mm, current_mm = points_mm[point_count // 5 :], expected(points_mm[: -point_count // 5])
    result = register_points(earlier_mm, rng.permutation(current_mm + rng.normal(0, 0.3, current_mm.shape)))
    assert np.linalg.norm(result.transform(points_mm) - expected(points_mm), axis=1).max() < 2
    assert not result.is_ambiguous


@pytest.mark.parametrize("point_count", [2, 3, 5, 12, 60, 600])
def test_unrelated_point_sets_are_not_registered(point_count):
    rngs = map(np.random.default_rng, range(10))
    assert not any(
        register_points(draw_points(rng, point_count), draw_points(rng, point_count)) for rng in rngs
    )


@pytest.mark.parametrize("row_count", [1, 4, 20])
def test_repeating_pattern_gives_the_smallest_transform_and_is_ambiguous(row_count):
    grid_mm = 40.0 * np.array([(x, y) for x in range(8) for y in range(row_count)])
    result = register_points(grid_mm[row_count:], np.add(grid_mm[:-row_count], (6, -4)))
    assert result.transform.translation_mm == pytest.approx((6, -4), abs=1e-6)
    assert result.is_ambiguous


def test_coincident_points_are_not_registered():
    assert register_points(np.zeros((9, 2)), np.zeros((9, 2))) is None
