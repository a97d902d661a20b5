"""Coverage from track segments alone, compared with direct geometry."""

from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from inspector.bench.witness import find_gap_reason
from inspector.messages import Area
from inspector.ring.mapping.coverage import TrackSegment, compute_coverage
from inspector_models.physics.ring.conditions import build_serpentine_path


def compute_reference_coverage(segments, area=None, trajectory=()):
    """Return the coverage for the reference ring, without defects."""
    return compute_coverage(segments, [], 10, 0.5, area, trajectory)


def build_polygons(regions):
    return [shapely.make_valid(shapely.Polygon(region.outline_mm, region.holes_mm)) for region in regions]


@given(st.integers(0, 10_000), st.sampled_from([0, 0.2]))
def test_regions_partition_the_hull_and_only_steel_near_valid_track_is_inspected(seed, noise_mm):
    rng = np.random.default_rng(seed)
    quarter_turns = rng.choice([-1, 0, 1, 2], 700, p=[0.02, 0.95, 0.02, 0.01])
    headings_rad = (np.pi / 2 * quarter_turns + rng.normal(0, 0.02, 700)).cumsum()
    true_points_mm = np.column_stack([np.cos(headings_rad), np.sin(headings_rad)]).cumsum(axis=0)
    points_mm = true_points_mm + rng.normal(0, noise_mm, true_points_mm.shape)
    boundaries = sorted({0, 699, *rng.integers(700, size=seed % 9).tolist()})
    segments = [
        TrackSegment(
            0, start + 1, str(rng.choice(["ok", "ok", "noisy", "frozen"])), points_mm[start : end + 1]
        )
        for start, end in pairwise(boundaries)
    ]
    coverage = compute_reference_coverage(segments)

    valid_lines = [shapely.LineString(segment.points_mm) for segment in segments if segment.reason == "ok"]
    inspected = shapely.union_all([shapely.Polygon(), *build_polygons(coverage.inspected)])
    assert inspected.difference(shapely.MultiLineString(valid_lines).buffer(4.15 + 4 * noise_mm)).area == 0
    assert inspected.area == pytest.approx(coverage.inspected_mm2, rel=0.002, abs=1)
    polygons = build_polygons(coverage.inspected + coverage.gaps)
    union = shapely.union_all(polygons)
    assert sum(polygon.area for polygon in polygons) == pytest.approx(union.area, rel=0.002)
    hull = shapely.LineString(true_points_mm).convex_hull.buffer(-1)
    assert hull.difference(union).area <= 0.002 * hull.area + 2


def test_pose_noise_does_not_widen_a_swath_and_adds_few_vertices():
    points_mm = build_serpentine_path(2000, 3, pitch_mm=10)[:, :2]
    noisy_points_mm = points_mm + np.random.default_rng(0).normal(0, 0.2, points_mm.shape)
    exact = compute_reference_coverage([TrackSegment(0, 1, "ok", points_mm)])
    noisy = compute_reference_coverage([TrackSegment(0, 1, "ok", noisy_points_mm)])
    assert exact.inspected_mm2 == pytest.approx(8 * 6020, rel=0.001)
    assert noisy.inspected_mm2 == pytest.approx(exact.inspected_mm2, rel=0.005)
    assert find_gap_reason(noisy, 1000, 5) == "not_visited"
    assert sum(len(region.outline_mm) for region in noisy.inspected) < len(points_mm) / 3


def test_a_pose_a_kilometre_away_adds_few_vertices():
    track = TrackSegment(0, 1, "ok", build_serpentine_path(100, 1, pitch_mm=1)[:, :2])
    jump = TrackSegment(0, 101, "too_fast", np.array([[100, 0], [1e6, 1e6]]))
    coverage = compute_reference_coverage([track, jump])
    assert (coverage.inspected_mm2, find_gap_reason(coverage, 500_050, 500_000)) == (800, "too_fast")
    assert sum(len(gap.outline_mm) for gap in coverage.gaps) < 30


def test_a_trajectory_without_readings_is_distinguished_from_unvisited_steel():
    points_mm = build_serpentine_path(100, 2, pitch_mm=20)[:, :2]
    area = Area(outline_mm=[(0, -4), (100, -4), (100, 24), (0, 24)])
    trajectory = [(0, x_mm, y_mm + 0.3) for x_mm, y_mm in points_mm[::2].tolist()]
    coverage = compute_reference_coverage([TrackSegment(0, 1, "ok", points_mm[:101])], area, trajectory)
    expected = [None, "not_visited", "not_visited", "no_readings"]
    assert [find_gap_reason(coverage, 50, y_mm) for y_mm in (0, 4.15, 10, 20)] == expected
