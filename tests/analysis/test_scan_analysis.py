"""Simulated scans through both stages, with the shipped model."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.bench.witness import find_gap_reason
from inspector.ring.mapping.cell_map import CellMap
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path

RASTER = build_serpentine_path(80, 21, pitch_mm=2)
STRAIGHT_TRACK = build_serpentine_path(400, 1, pitch_mm=1)
SLOT = Planted(STOCK_FLAWS["rectangle"], 41.3, 20.6, 33)


def assert_located(defect, planted):
    # A stepped slot leaks most from its deep half, which biases the fitted position.
    tolerance_mm = 1.5 if planted.flaw.shape == "combination" else 0.3
    assert math.dist((defect.x_mm, defect.y_mm), (planted.x_mm, planted.y_mm)) < tolerance_mm
    assert abs((defect.angle_deg - planted.angle_deg + 90) % 180 - 90) < 5


@pytest.mark.parametrize(
    ("seed", "flaw_name"),
    list(enumerate(["rectangle", "triangle", "combination", "far", "shallow", "shallow-far"])),
)
def test_each_stock_flaw_gets_one_record(analyze_chunks, seed, flaw_name):
    planted = Planted(STOCK_FLAWS[flaw_name], 38.4, 19.7, 20 + 31 * seed)
    analysis = analyze_chunks(simulate_scan([planted], RASTER, seed))
    (defect,) = analysis.defects
    assert_located(defect, planted)
    assert defect.side == planted.flaw.side
    if planted.flaw.shape == "rectangle":
        assert defect.depth_mm == pytest.approx(planted.flaw.depth_mm, abs=0.1)
        assert defect.length_mm == pytest.approx(planted.flaw.length_mm, abs=0.6)
        assert defect.depth_interval_mm[0] < defect.depth_mm < defect.depth_interval_mm[1]
    assert analysis.warnings == []


@pytest.mark.parametrize("seed", range(3))
def test_sound_steel_is_inspected_and_has_no_defect(analyze_chunks, seed):
    analysis = analyze_chunks(simulate_scan([], build_serpentine_path(300, 15, pitch_mm=4), seed))
    assert (analysis.defects, analysis.warnings, analysis.coverage.gaps) == ([], [], [])
    assert analysis.coverage.inspected_mm2 == pytest.approx(300 * 64, rel=0.03)


@pytest.mark.parametrize("heading_deg", [37, 90, 200])
def test_the_defects_pose_on_the_plate_is_independent_of_the_heading(analyze_chunks, heading_deg):
    (defect,) = analyze_chunks(simulate_scan([SLOT], np.add(RASTER, (0, 0, heading_deg)), seed=1)).defects
    assert_located(defect, SLOT)


def test_rotating_at_the_end_of_each_track_causes_no_false_defect(analyze_chunks):
    poses = build_serpentine_path(80, 11, pitch_mm=4, turns_at_ends=True)
    (defect,) = analyze_chunks(simulate_scan([SLOT], poses, seed=2)).defects
    assert_located(defect, SLOT)


def test_stopping_on_a_defect_does_not_absorb_it_into_the_background(analyze_chunks):
    stop_index = np.linalg.norm(RASTER[:, :2] - (38, 20), axis=1).argmin()
    poses = np.insert(RASTER, stop_index, np.tile(RASTER[stop_index], (3000, 1)), axis=0)
    (defect,) = analyze_chunks(simulate_scan([SLOT], poses, seed=3)).defects
    assert_located(defect, SLOT)


def test_a_scan_may_start_on_a_defect(analyze_chunks):
    planted = Planted(STOCK_FLAWS["rectangle"], 2.2, 1.4, 120)
    (defect,) = analyze_chunks(simulate_scan([planted], RASTER, seed=4)).defects
    assert_located(defect, planted)


def test_defects_in_different_frames_are_not_merged(analyze_chunks):
    first_scan = simulate_scan([SLOT], RASTER, seed=5)
    second_scan = first_scan.copy()
    second_scan["frame"] = 1
    second_scan["t_ns"] += first_scan["t_ns"][-1] + 10**7
    assert [defect.frame for defect in analyze_chunks(first_scan, second_scan).defects] == [0, 1]


@pytest.fixture(scope="module")
def unsplit_result(analyze_chunks):
    scan, cell_map = simulate_scan([SLOT], build_serpentine_path(80, 7, pitch_mm=6), seed=6), CellMap()
    scan["field_ut"][300:310] = np.nan
    analysis = analyze_chunks(scan, cell_map=cell_map)
    return scan, analysis, cell_map.pop_changes().smoothed_probabilities


@settings(max_examples=6)
@given(st.lists(st.integers(1, 600), max_size=40))
def test_chunking_changes_neither_the_analysis_nor_the_map(analyze_chunks, unsplit_result, split_rows):
    scan, expected_analysis, expected_probabilities = unsplit_result
    cell_map = CellMap()
    assert len(expected_analysis.defects) == 1
    assert analyze_chunks(*np.split(scan, sorted(split_rows)), cell_map=cell_map) == expected_analysis
    np.testing.assert_allclose(
        expected_probabilities, cell_map.pop_changes().smoothed_probabilities, atol=1e-4
    )


def saturate_channel(field_ut):
    field_ut[:, 4] = 800


def freeze_sensors(field_ut):
    field_ut[:] = field_ut[0]


def attenuate_coil(field_ut):
    field_ut *= 0.05


def erase_readings(field_ut):
    field_ut[:] = np.nan


@pytest.mark.parametrize(
    ("inject_fault", "reason"),
    [
        (saturate_channel, "saturated"),
        (freeze_sensors, "frozen"),
        (attenuate_coil, "out_of_range"),
        (erase_readings, "bad_reading"),
    ],
)
def test_a_section_of_invalid_readings_is_a_gap_and_not_a_defect(analyze_chunks, inject_fault, reason):
    scan = simulate_scan([], STRAIGHT_TRACK, seed=7)
    inject_fault(scan["field_ut"][200:260])
    analysis = analyze_chunks(scan)
    assert analysis.defects == []
    assert [find_gap_reason(analysis.coverage, x_mm, 0) for x_mm in (150, 235, 300)] == [None, reason, None]
    assert any(reason in warning for warning in analysis.warnings)


def test_excessive_speed_is_a_gap(analyze_chunks):
    scan = simulate_scan([], STRAIGHT_TRACK, seed=8)
    analysis = analyze_chunks(np.concatenate([scan[:200], scan[200:300:6], scan[300:]]))
    assert find_gap_reason(analysis.coverage, 250, 0) == "too_fast"


def test_excessive_noise_is_a_gap_and_not_a_defect(analyze_chunks):
    analysis = analyze_chunks(simulate_scan([], STRAIGHT_TRACK, seed=8, noise_ut=0.6))
    assert (analysis.defects, find_gap_reason(analysis.coverage, 250, 0)) == ([], "noisy")


def test_steel_between_widely_spaced_tracks_is_not_inspected(analyze_chunks):
    coverage = analyze_chunks(simulate_scan([], build_serpentine_path(200, 3, pitch_mm=30), seed=9)).coverage
    assert (find_gap_reason(coverage, 100, 15), find_gap_reason(coverage, 100, 31)) == ("not_visited", None)


def test_a_scan_too_short_for_a_background_inspects_nothing(analyze_chunks):
    analysis = analyze_chunks(simulate_scan([], build_serpentine_path(20, 1, pitch_mm=1), seed=10))
    assert analysis.coverage.inspected_mm2 == 0
    assert "nothing was inspected" in analysis.warnings


@pytest.fixture(scope="module")
def noise_segments(shared_directory):
    """One sensor's recording at rest, cut into 8 segments with the columns t_s and x, y and z in counts."""
    rows = np.loadtxt(shared_directory / "real-data/hmc5883l/rest_10min.csv", delimiter=",", skiprows=1)
    return rows[: len(rows) // 8 * 8].reshape(8, -1, 4)


@pytest.mark.parametrize("seed", range(3))
def test_measured_sensor_noise_on_sound_steel_causes_no_defect(analyze_chunks, noise_segments, seed):
    segments = np.roll(noise_segments, 3 * seed, axis=0)
    poses = build_serpentine_path(200, 200, pitch_mm=2)[: segments.shape[1]]
    scan = simulate_scan([], poses, seed, noise_ut=0)
    scan["t_ns"] = segments[0, : len(scan), 0] * 1e9
    noise_ut = 0.0917 * np.hstack(segments[:, : len(scan), 1:])
    scan["field_ut"] += noise_ut - noise_ut.mean(axis=0)
    analysis = analyze_chunks(scan)
    assert analysis.defects == []
    assert analysis.coverage.inspected_mm2 > 0.95 * 200 * poses[-1, 1]


@pytest.mark.parametrize(
    ("noise_ut", "pitch_mm", "is_interior_inspected", "is_margin_inspected"),
    [(0.08, 30, True, True), (0.16, 30, False, False), (0.16, 7, True, False)],
)
def test_near_the_noise_limit_only_steel_between_neighbouring_tracks_is_inspected(
    analyze_chunks, noise_ut, pitch_mm, is_interior_inspected, is_margin_inspected
):
    coverage = analyze_chunks(
        simulate_scan([], build_serpentine_path(300, 4, pitch_mm), 3, noise_ut)
    ).coverage
    inspected = shapely.union_all(
        [shapely.Polygon(region.outline_mm, region.holes_mm) for region in coverage.inspected]
    )
    assert shapely.contains_xy(inspected, 150, pitch_mm + 1) == is_interior_inspected
    assert shapely.contains_xy(inspected, 150, -3) == is_margin_inspected
    assert find_gap_reason(coverage, 150, pitch_mm + 1) == (None if is_interior_inspected else "noisy")
