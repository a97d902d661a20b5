"""Simulated scans under the conditions that a crawler meets outside the laboratory.

The solver models only flaws in an infinite plate. Edges and changes of steel are added here as the mirror
image of the rod's flux in a thin sheet, and a weld as a broad band of extra steel.
"""

import math
import re

import numpy as np
import pytest

from inspector.bench.witness import find_gap_reason
from inspector.simulation.scans import ScanConditions, simulate_readings, simulate_scan
from inspector_models.coordinates import SENSOR_ANGLES_DEG, convert_head_to_sensor, rotate_vectors
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.physics.ring.response import load_stock_head
from inspector_models.physics.ring.simulator import RingSimulator

RASTER = build_serpentine_path(160, 13, pitch_mm=4)
SLOT = Planted(STOCK_FLAWS["rectangle"], 81.3, 25.6, 33)
SENSOR_POSITIONS_MM = rotate_vectors([10, 0], SENSOR_ANGLES_DEG)
SHEET_FIELD_UT_MM = 760  # the field along the reference plate, times the distance from the rod


def measure_distance_mm(defect, planted):
    return math.dist((defect.x_mm, defect.y_mm), (planted.x_mm, planted.y_mm))


def assert_sized(defect, planted, position_tolerance_mm=0.5, depth_tolerance_mm=0.15):
    assert measure_distance_mm(defect, planted) < position_tolerance_mm
    assert defect.depth_mm == pytest.approx(planted.flaw.depth_mm, abs=depth_tolerance_mm)


def compute_gap_fraction(coverage):
    gap_mm2 = sum(gap.area_mm2 for gap in coverage.gaps)
    return gap_mm2 / (gap_mm2 + coverage.inspected_mm2)


def test_a_slot_is_sized_despite_uneven_speed_and_reversals(analyze_chunks):
    travel_mm = np.cumsum(0.9 + 1.4 * np.sin(np.arange(2200) / 9))
    poses = np.column_stack([np.interp(travel_mm, np.arange(len(RASTER)), column) for column in RASTER.T])
    (defect,) = analyze_chunks(simulate_scan([SLOT], poses, seed=0)).defects
    assert_sized(defect, SLOT)


@pytest.mark.parametrize(
    ("flaw_names", "angles_deg", "bearing_deg"),
    [
        (("rectangle", "rectangle"), (0, 0), 0),
        (("rectangle", "shallow"), (90, 30), 50),
        (("far", "rectangle"), (140, 140), 90),
    ],
)
def test_two_defects_15_mm_apart_get_two_records(analyze_chunks, flaw_names, angles_deg, bearing_deg):
    positions_mm = [(75.4, 18.3), rotate_vectors([15, 0], bearing_deg) + np.array([75.4, 18.3])]
    planted_flaws = [
        Planted(STOCK_FLAWS[name], *xy_mm, angle_deg)
        for name, xy_mm, angle_deg in zip(flaw_names, positions_mm, angles_deg, strict=True)
    ]
    defects = analyze_chunks(simulate_scan(planted_flaws, RASTER, seed=1)).defects
    assert len(defects) == 2
    for planted in planted_flaws:
        assert_sized(min(defects, key=lambda defect: measure_distance_mm(defect, planted)), planted)


@pytest.mark.parametrize(
    ("poses", "crack_pose"),
    [
        (build_serpentine_path(400, 11, pitch_mm=8), (200, 42, 0)),
        (build_serpentine_path(360, 21, pitch_mm=3), (180, 31, 0)),
        (build_serpentine_path(100, 46, pitch_mm=8), (50, 180, 90)),
        (build_serpentine_path(280, 71, pitch_mm=4, step_mm=1.5), (140, 140, 50)),
    ],
    ids=["parallel to wide tracks", "parallel to close tracks", "perpendicular", "oblique"],
)
def test_a_300_mm_crack_is_one_record(analyze_chunks, poses, crack_pose):
    planted = Planted(STOCK_FLAWS["crack"], *crack_pose)
    (defect,) = analyze_chunks(simulate_scan([planted], poses, seed=2)).defects
    assert_sized(defect, planted, position_tolerance_mm=8, depth_tolerance_mm=0.3)
    assert defect.length_mm == pytest.approx(300, abs=15)
    assert abs((defect.angle_deg - planted.angle_deg + 90) % 180 - 90) < 1


def test_a_round_pit_has_no_angle(analyze_chunks):
    planted = Planted(STOCK_FLAWS["pit"], 80.2, 23.1, 0)
    (defect,) = analyze_chunks(simulate_scan([planted], RASTER, seed=3)).defects
    assert_sized(defect, planted, depth_tolerance_mm=0.25)
    assert (defect.angle_deg, defect.length_mm) == (None, pytest.approx(3, abs=0.7))


@pytest.mark.parametrize(("first_row", "value_ut"), [(0, np.nan), (0, 0.0), (500, np.nan), (500, 123.4)])
def test_one_dead_sensor_is_reported_and_excluded(analyze_chunks, first_row, value_ut):
    scan = simulate_scan([SLOT], RASTER, seed=4)
    scan["field_ut"][first_row:, 6:9] = value_ut
    analysis = analyze_chunks(scan)
    (defect,) = analysis.defects
    assert_sized(defect, SLOT)
    assert any(warning.startswith("sensor 3 was dead") for warning in analysis.warnings)
    assert compute_gap_fraction(analysis.coverage) < 0.03


def compute_dipole_field_ut(position_mm, direction, centre_ut):
    """Return the 24 channels for a magnet that moves with the head, and gives `centre_ut` at the ring."""
    offsets_mm = np.insert(SENSOR_POSITIONS_MM, 2, 0, axis=1) - position_mm
    distance_mm = np.linalg.norm(offsets_mm, axis=1, keepdims=True)
    unit_offsets = offsets_mm / distance_mm
    field = (3 * unit_offsets * (unit_offsets @ direction)[:, None] - direction) / distance_mm**3
    return convert_head_to_sensor(field * centre_ut / np.linalg.norm(field.mean(axis=0))).ravel()


@pytest.mark.parametrize("seed", range(3))
def test_a_slot_is_sized_despite_the_crawlers_magnets_and_motors(analyze_chunks, seed):
    scan = simulate_scan([SLOT], build_serpentine_path(160, 13, pitch_mm=4, turns_at_ends=seed == 2), seed)
    scan["field_ut"] += compute_dipole_field_ut((-70, 30, 20), np.array([0.6, 0, 0.8]), 80)
    is_motor_on = np.arange(len(scan)) // (137 + 40 * seed) % 2
    motor_ut = compute_dipole_field_ut((40, -40, 25), np.array([0, 1, 0]), 3 + 4 * seed)
    scan["field_ut"] += is_motor_on[:, None] * motor_ut
    analysis = analyze_chunks(scan)
    (defect,) = analysis.defects
    assert_sized(defect, SLOT, depth_tolerance_mm=0.3)
    assert compute_gap_fraction(analysis.coverage) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_a_second_pass_on_drifting_odometry_keeps_the_id(analyze_chunks, seed):
    outbound_poses = build_serpentine_path(160, 9, pitch_mm=6)
    scan = simulate_scan([SLOT], np.concatenate([outbound_poses, outbound_poses[::-1]]), seed)
    steps_mm = np.diff(scan["xy_mm"], axis=0, prepend=0)
    drift_deg = np.cumsum(np.linalg.norm(steps_mm, axis=1)) / 1000
    scan["xy_mm"] = np.cumsum(1.01 * rotate_vectors(steps_mm, drift_deg), axis=0)
    scan["xy_mm"] += np.random.default_rng(seed).normal(0, 0.2, steps_mm.shape)
    scan["heading_deg"] += drift_deg
    (defect,) = analyze_chunks(scan).defects
    assert defect.id == 1
    assert_sized(defect, SLOT, position_tolerance_mm=4, depth_tolerance_mm=0.2)


def compute_mirror_field_ut(poses, boundary_x_mm, strength):
    distance_mm = boundary_x_mm - poses[:, 0]
    offsets_mm = SENSOR_POSITIONS_MM - np.column_stack([2 * distance_mm, np.zeros(len(poses))])[:, None]
    in_plane_ut = SHEET_FIELD_UT_MM * offsets_mm / (np.sum(offsets_mm**2, axis=2, keepdims=True) + 9)
    signs = np.tanh(distance_mm / 2)[:, None]
    return (
        strength
        * signs
        * convert_head_to_sensor(np.insert(in_plane_ut, 2, 0, axis=2)).reshape(len(poses), -1)
    )


def simulate_sound_plate(poses, mu_r, liftoff_mm, conditions):
    simulator = RingSimulator(load_stock_head(), mu_r, liftoff_mm)
    return simulate_readings(simulator, [], poses, conditions, np.random.default_rng(5))


def simulate_edge(poses):
    scan = simulate_scan([], poses, seed=5)
    scan["field_ut"] += compute_mirror_field_ut(poses, 206, strength=1)
    return scan


def simulate_weld(poses):
    sound_scan = simulate_scan([], poses, seed=5)
    grooves = [Planted(STOCK_FLAWS["crack"], x_mm, 20, 90) for x_mm in (147, 150, 153)]
    scan = simulate_scan(grooves, poses, seed=5)
    scan["field_ut"] = sound_scan["field_ut"] - 0.5 * (scan["field_ut"] - sound_scan["field_ut"])
    return scan


def simulate_other_steel(poses):
    scan, other_scan = (simulate_sound_plate(poses, mu_r, 0.0, ScanConditions()) for mu_r in (200, 400))
    weights = (1 + np.tanh((poses[:, :1] - 150) / 4)) / 2
    mirror_ut = compute_mirror_field_ut(poses, 150, -1 / 3)
    scan["field_ut"] += weights * (other_scan["field_ut"] - scan["field_ut"]) + mirror_ut
    return scan


def simulate_lifted_head(poses):
    conditions = ScanConditions(environment_scale=0.1)
    scan, lifted_scan = (
        simulate_sound_plate(poses, 200, liftoff_mm, conditions) for liftoff_mm in (0.0, 0.68)
    )
    weights = np.clip((poses[:, :1] - 150) / 10, 0, 1.6)
    scan["field_ut"] += weights * (lifted_scan["field_ut"] - scan["field_ut"])
    return scan


@pytest.mark.parametrize(
    ("simulate_feature", "x_mm"),
    [(simulate_edge, 196), (simulate_weld, 150), (simulate_other_steel, 185), (simulate_lifted_head, 185)],
)
def test_an_unmodelled_feature_is_a_gap_and_never_a_sized_defect(analyze_chunks, simulate_feature, x_mm):
    analysis = analyze_chunks(simulate_feature(build_serpentine_path(200, 11, pitch_mm=4)))
    assert [defect for defect in analysis.defects if defect.depth_mm is not None] == []
    assert len(analysis.defects) <= 2
    for y_mm in (5, 21, 35):
        assert find_gap_reason(analysis.coverage, x_mm, y_mm) not in (None, "not_visited")
        assert find_gap_reason(analysis.coverage, 50, y_mm) is None


def convert_to_gauss(scan):
    scan["field_ut"] /= 100


def convert_to_inches(scan):
    scan["xy_mm"] /= 25.4


def enlarge_ring(scan):
    scan["xy_mm"] /= 1.12


def swap_two_sensors(scan):
    scan["field_ut"][:, [3, 4, 5, 12, 13, 14]] = scan["field_ut"][:, [12, 13, 14, 3, 4, 5]]


def reverse_sensor_order(scan):
    scan["field_ut"] = scan["field_ut"].reshape(-1, 8, 3)[:, -np.arange(8)].reshape(-1, 24)


def rotate_one_sensor(scan):
    scan["field_ut"][:, 9:11] = rotate_vectors(scan["field_ut"][:, 9:11], 90)


def rotate_all_sensors(scan):
    by_sensor_ut = scan["field_ut"].reshape(-1, 8, 3)
    by_sensor_ut[..., :2] = rotate_vectors(by_sensor_ut[..., :2], 30)


def invert_one_sensor(scan):
    scan["field_ut"][:, [18, 20]] *= -1


@pytest.fixture(scope="module", params=[6, 7])
def slot_scan(request):
    return simulate_scan([SLOT], RASTER, seed=request.param)


@pytest.mark.parametrize(
    ("modify_scan", "warning_pattern"),
    [
        (convert_to_gauss, "other units"),
        (convert_to_inches, "not in mm"),
        (enlarge_ring, "geometry"),
        (swap_two_sensors, "sensors 2 and 5 are swapped|sensors' order"),
        (reverse_sensor_order, "sensors' order|swapped|not inspected"),
        (rotate_one_sensor, "sensor 4 "),
        (rotate_all_sensors, "sensors are rotated"),
        (invert_one_sensor, "sensor 7 "),
    ],
)
def test_a_scan_from_another_rig_gets_a_specific_warning_and_is_never_sized(
    analyze_chunks, slot_scan, modify_scan, warning_pattern
):
    scan = slot_scan.copy()
    modify_scan(scan)
    analysis = analyze_chunks(scan)
    assert [defect for defect in analysis.defects if defect.depth_mm is not None] == []
    assert re.search(warning_pattern, " ".join(analysis.warnings))
