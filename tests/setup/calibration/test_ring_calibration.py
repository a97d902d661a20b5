from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.analysis.scans import analyze_readings
from inspector.bench.as_built import AsBuilt
from inspector.config.schema import Config
from inspector.messages.calibration import RingCalibration
from inspector.pipeline.detection import Detector
from inspector.ring.calibrated_model import apply_calibration
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Reason
from inspector.setup.calibration.function_check import run_function_check
from inspector.setup.calibration.reference_pass import InvalidPassError
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.setup.calibration.ring import compute_pose_calibration, compute_ring_calibration
from inspector.setup.calibration.slot_fit import fit_slot
from inspector.simulation.scans import simulate_scan
from inspector.storage.calibrations import get_ring_settings
from inspector_models.errors import InputError
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.rig import load_reference_rig

RIG, SETTINGS = load_reference_rig().ring, get_ring_settings(Config())
STRAIGHT_PATH = build_serpentine_path(300, 1, 0)


def build_calibration(coil_strength=1.0, radius_scale=1.0, made_for=SETTINGS):
    return RingCalibration(
        date=datetime.now(UTC), made_for=made_for, coil_strength=coil_strength, radius_scale=radius_scale
    )


@pytest.fixture
def fit_pass(ring_bundle):
    return lambda readings: fit_slot(readings, ring_bundle, RIG, REFERENCE_SLOT)


@pytest.fixture
def check_pass(ring_bundle):
    return lambda readings, calibration=None: run_function_check(
        readings, ring_bundle, RIG, calibration, REFERENCE_SLOT
    )


@pytest.mark.parametrize("coil_strength", [0.9, 1.1])
@pytest.mark.parametrize("radius_scale", [0.9, 1.1])
def test_calibration_restores_the_depths_of_other_slots(
    ring_bundle, simulate_pass, fit_pass, coil_strength, radius_scale
):
    as_built = AsBuilt(coil_strength, radius_scale)
    calibration = compute_ring_calibration(fit_pass(simulate_pass(as_built)), SETTINGS)
    assert calibration.radius_scale == pytest.approx(radius_scale, abs=0.01)
    assert calibration.coil_strength == pytest.approx(coil_strength, abs=0.06)

    for flaw in (STOCK_FLAWS["far"], STOCK_FLAWS["shallow"]):
        scan = simulate_scan(
            [Planted(flaw, 50, 11, 35)],
            build_serpentine_path(100, 5, 6),
            seed=5,
            head=as_built.build_head(),
            liftoff_mm=as_built.liftoff_mm,
        )
        assert not any(defect.depth_mm for defect in analyze_readings([scan], ring_bundle, RIG).defects)
        (defect,) = analyze_readings([scan], ring_bundle, RIG, None, calibration).defects
        assert defect.depth_mm == pytest.approx(flaw.depth_mm, abs=0.1)
        assert defect.length_mm == pytest.approx(flaw.length_mm, abs=0.5)
        assert defect.side == flaw.side


def test_ring_with_out_of_range_readings_can_be_calibrated(ring_bundle, simulate_pass, fit_pass):
    readings = simulate_pass(AsBuilt(0.75, 1.14, liftoff_mm=-0.15))
    assert (
        Detector(ring_bundle, RIG).classify_provisionally(readings["field_ut"][0].tolist(), 0)
        is Reason.OUT_OF_RANGE
    )
    calibration = compute_ring_calibration(fit_pass(readings), SETTINGS)
    (defect,) = analyze_readings([readings], ring_bundle, RIG, None, calibration).defects
    assert defect.depth_mm == pytest.approx(REFERENCE_SLOT.depth_mm, abs=0.15)


def test_identity_calibration_changes_nothing(ring_bundle, simulate_pass):
    scan = simulate_pass()
    assert analyze_readings([scan], ring_bundle, RIG, None, build_calibration()) == analyze_readings(
        [scan], ring_bundle, RIG
    )


def test_weaker_coil_lowers_the_noise_limit(ring_bundle):
    max_noise_ut = ring_bundle.parse_preparation(Preparation).max_noise_ut
    inspected_mm2 = []
    for coil_strength in (1.0, 0.7):
        scan = simulate_scan(
            [], build_serpentine_path(200, 4, 6), 1, 0.85 * max_noise_ut, AsBuilt(coil_strength).build_head()
        )
        inspected_mm2.append(
            analyze_readings(
                [scan], ring_bundle, RIG, None, build_calibration(coil_strength)
            ).coverage.inspected_mm2
        )
    assert inspected_mm2[0] > 2000
    assert inspected_mm2[1] == 0


@settings(max_examples=5)
@given(coil_strength=st.floats(0.8, 1.0), radius_scale=st.floats(0.9, 1.15))
def test_swath_width_follows_the_calibrated_radius(ring_bundle, coil_strength, radius_scale):
    scan = simulate_scan([], STRAIGHT_PATH, 1, head=AsBuilt(coil_strength, radius_scale).build_head())
    result = analyze_readings([scan], ring_bundle, RIG, None, build_calibration(coil_strength, radius_scale))
    assert result.defects == []
    assert result.coverage.inspected_mm2 == pytest.approx(300 * 8 * radius_scale, rel=0.01)


def test_saturation_is_checked_on_uncalibrated_readings(ring_bundle):
    scan = simulate_scan([], STRAIGHT_PATH, 1, head=AsBuilt(1.25, 0.9).build_head(), liftoff_mm=0.2)
    assert np.abs(scan["field_ut"]).max() / 1.25 < 790
    coverage = analyze_readings([scan], ring_bundle, RIG, None, build_calibration(1.25, 0.9)).coverage
    assert coverage.inspected_mm2 == 0
    assert "saturated" in {gap.reason for gap in coverage.gaps}


def test_calibration_for_another_rig_is_rejected(ring_bundle):
    with pytest.raises(InputError, match=r"rod_gap_mm was 0.8 and is 0.5"):
        apply_calibration(ring_bundle, build_calibration(made_for=SETTINGS | {"rod_gap_mm": 0.8}))


@pytest.mark.parametrize(
    ("pass_options", "expected_message"),
    [
        ({"offset_mm": 30}, "missed the slot"),
        ({"offset_mm": 8}, "missed the slot"),
        ({"leg_mm": 80}, "too short"),
        ({"step_mm": 5}, "too fast"),
        ({"noise_ut": 0.4}, "too noisy"),
    ],
)
def test_invalid_pass_is_rejected_and_is_not_a_failed_check(
    simulate_pass, fit_pass, check_pass, pass_options, expected_message
):
    for process_pass in (fit_pass, check_pass):
        with pytest.raises(InvalidPassError, match=expected_message):
            process_pass(simulate_pass(**pass_options))


@pytest.mark.parametrize(
    ("pass_options", "expected_message"),
    [
        ({"flaw": STOCK_FLAWS["pit"]}, "another flaw"),
        ({"as_built": AsBuilt(0.6)}, "coil's strength"),
        ({"as_built": AsBuilt(liftoff_mm=0.7)}, "lift-off is too high"),
    ],
)
def test_implausible_result_is_rejected(simulate_pass, fit_pass, pass_options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        compute_ring_calibration(fit_pass(simulate_pass(**pass_options)), SETTINGS)


def test_ring_with_a_dead_sensor_is_not_calibrated(simulate_pass, fit_pass):
    readings = simulate_pass()
    readings["field_ut"][:, 6:9] = np.nan
    with pytest.raises(InputError, match="sensor 3 is dead"):
        compute_ring_calibration(fit_pass(readings), SETTINGS)


@settings(max_examples=5)
@given(lag_ms=st.floats(-150, 300), current_delay_ms=st.floats(-50, 50))
def test_measured_lag_is_added_to_the_current_delay(ring_bundle, simulate_pass, lag_ms, current_delay_ms):
    fit = fit_slot(simulate_pass(AsBuilt(0.9, 1.1, pose_lag_ms=lag_ms)), ring_bundle, RIG, REFERENCE_SLOT)
    assert compute_pose_calibration(fit, current_delay_ms).delay_ms == pytest.approx(
        current_delay_ms + lag_ms, abs=2
    )


def test_wheel_slip_and_low_speed_give_no_delay(simulate_pass, fit_pass):
    slipped_readings, slow_readings = simulate_pass(), simulate_pass()
    slipped_readings["xy_mm"][len(slipped_readings) // 2 :, 1] += 3
    slow_readings["t_ns"] *= 10
    for readings, expected_message in (
        (slipped_readings, "wheels slipped"),
        (slow_readings, "15 mm/s or more"),
    ):
        with pytest.raises(InvalidPassError, match=expected_message):
            compute_pose_calibration(fit_pass(readings), 0)


def test_working_ring_passes_the_check(simulate_pass, check_pass):
    for check in (
        check_pass(simulate_pass()),
        check_pass(simulate_pass(AsBuilt(0.9, 1.1)), build_calibration(0.9, 1.1)),
    ):
        assert check.problem is None
        assert check.found_depth_mm == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("as_built", "gain", "expected_problem"),
    [
        (AsBuilt(0.8), 1, "gain differs from the rig: expected 90% to 110%, got 8"),
        (AsBuilt(0), 1, "a failed coil"),
        (AsBuilt(liftoff_mm=0.7), 1, "lift-off is too high"),
        (AsBuilt(), 1.2, "gain differs from the rig: expected 90% to 110%, got 12"),
        (AsBuilt(radius_scale=1.1), 1, "not sized"),
        (AsBuilt(pose_lag_ms=100), 1, "delay may be wrong"),
    ],
)
def test_faulty_ring_fails_the_check(simulate_pass, check_pass, as_built, gain, expected_problem):
    readings = simulate_pass(as_built)
    readings["field_ut"] *= gain
    assert expected_problem in check_pass(readings).problem


def test_wrong_depth_fails_the_check(simulate_pass, check_pass):
    check = check_pass(simulate_pass(flaw=STOCK_FLAWS["triangle"]))
    assert check.found_depth_mm > 1.15
    assert "depth is out of tolerance: expected 1 ± 0.15 mm" in check.problem


@pytest.mark.parametrize("radius_scale", [0.9, 1.1])
def test_pit_and_crack_are_sized_with_a_calibrated_radius(ring_bundle, radius_scale):
    for name, poses in (
        ("pit", build_serpentine_path(100, 5, 6)),
        ("crack", build_serpentine_path(100, 9, 6)),
    ):
        scan = simulate_scan(
            [Planted(STOCK_FLAWS[name], 50, 11, 90)], poses, 6, head=AsBuilt(0.9, radius_scale).build_head()
        )
        (defect,) = analyze_readings(
            [scan], ring_bundle, RIG, None, build_calibration(0.9, radius_scale)
        ).defects
        assert defect.depth_mm == pytest.approx(1, abs=0.2)


@settings(max_examples=15)
@given(
    column=st.sampled_from(["field_ut", "xy_mm", "heading_deg"]),
    factor=st.sampled_from([0, -1, 1e-3, 1e3, np.nan]),
)
def test_corrupt_readings_never_give_a_calibration(ring_bundle, simulate_pass, column, factor):
    readings = simulate_pass()
    readings[column] = readings[column] * factor + 45 * (column == "heading_deg")
    readings["reason"][np.isnan(readings["xy_mm"][:, 0] + readings["heading_deg"])] = Reason.NO_POSE
    with pytest.raises(InputError):
        compute_ring_calibration(fit_slot(readings, ring_bundle, RIG, REFERENCE_SLOT), SETTINGS)
