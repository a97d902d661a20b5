"""The function check: whether the ring, as calibrated, still detects and sizes the reference slot."""

import math
from datetime import UTC, datetime

from inspector.analysis.scans import analyze_readings
from inspector.messages import Defect, FunctionCheck
from inspector.messages.calibration import RingCalibration
from inspector.ring.readings import Readings
from inspector.setup.calibration.reference_pass import RingFaultError
from inspector.setup.calibration.ring import MAX_UNEXPLAINED_FRACTION, require_valid_liftoff
from inspector.setup.calibration.slot_fit import SlotFit, fit_slot
from inspector_models.bundle import Bundle
from inspector_models.flaw import Flaw
from inspector_models.rig import RingRig

# A fraction of the wall thickness: four times the scatter of a working ring on a single track.
DEPTH_TOLERANCE_FRACTION = 0.075
LENGTH_TOLERANCE_MM = 1.0
# Sizing mistakes a weak coil for more permeable steel, and may still get the depth right. Coverage would then
# be overstated, so the coil's strength is checked separately. This is three times the scatter of its fit.
COIL_TOLERANCE_FRACTION = 0.1
SLOT_MATCH_RADII = 3.0  # A defect within this many ring radii of the fitted position is the slot.
POSE_DELAY_HINT = "the pose delay may be wrong"


def run_function_check(
    readings: Readings, bundle: Bundle, rig: RingRig, calibration: RingCalibration | None, slot: Flaw
) -> FunctionCheck:
    """Check that `bundle` with `calibration` detects and sizes `slot` in the `readings` of a reference pass.

    A fault of the ring is returned as the result's `problem`. A pass that cannot test the ring raises
    InvalidPassError instead.
    """
    tolerance_mm = round(DEPTH_TOLERANCE_FRACTION * rig.plate_thickness_mm, 3)
    found_depth_mm, problem = None, None
    try:
        fit = fit_slot(readings, bundle, rig, slot)
        # This is the same analysis as in a job.
        analysis = analyze_readings([readings], bundle, rig, None, calibration)
        defects = _select_defects_near_slot(analysis.defects, fit, rig)
        found_depth_mm = defects[0].depth_mm if len(defects) == 1 else None
        require_valid_liftoff(fit)
        if fit.unexplained_fraction <= MAX_UNEXPLAINED_FRACTION:  # A poor fit does not measure the coil.
            _require_expected_coil_strength(fit, calibration)
        _require_correct_sizing(defects, slot, tolerance_mm)
        if fit.unexplained_fraction > MAX_UNEXPLAINED_FRACTION:
            raise RingFaultError(
                "the signal does not match the reference slot",
                expected=f"at most {MAX_UNEXPLAINED_FRACTION:.0%} unexplained",
                actual=f"{fit.unexplained_fraction:.0%}",
            )
    except RingFaultError as error:
        problem = str(error)
    return FunctionCheck(
        date=datetime.now(UTC),
        expected_depth_mm=slot.depth_mm,
        tolerance_mm=tolerance_mm,
        found_depth_mm=found_depth_mm,
        problem=problem,
    )


def _select_defects_near_slot(defects: list[Defect], fit: SlotFit, rig: RingRig) -> list[Defect]:
    slot_position_mm = fit.slot_positions_mm.mean(axis=0).tolist()
    radius_mm = SLOT_MATCH_RADII * rig.sensor_radius_mm
    return [
        defect for defect in defects if math.dist((defect.x_mm, defect.y_mm), slot_position_mm) <= radius_mm
    ]


def _require_expected_coil_strength(fit: SlotFit, calibration: RingCalibration | None) -> None:
    strength_ratio = fit.coil_strength / (calibration.coil_strength if calibration else 1)
    if abs(strength_ratio - 1) > COIL_TOLERANCE_FRACTION:
        raise RingFaultError(
            f"the coil's field or the sensor gain differs from the {'calibration' if calibration else 'rig'}",
            expected=f"{1 - COIL_TOLERANCE_FRACTION:.0%} to {1 + COIL_TOLERANCE_FRACTION:.0%}",
            actual=f"{strength_ratio:.0%}",
        )


def _require_correct_sizing(defects: list[Defect], slot: Flaw, depth_tolerance_mm: float) -> None:
    if not defects:
        raise RingFaultError("the ring crossed the slot, but did not report it", hint=POSE_DELAY_HINT)
    if len(defects) > 1:
        raise RingFaultError(f"the slot was reported as {len(defects)} defects", hint=POSE_DELAY_HINT)
    (defect,) = defects
    if defect.depth_mm is None or defect.length_mm is None:
        raise RingFaultError(
            "the slot was detected but not sized", hint="the pose delay or the ring's radius may be wrong"
        )
    if defect.side != slot.side:
        raise RingFaultError(
            "the slot was reported on the wrong side", expected=slot.side, actual=defect.side or "unknown"
        )
    for dimension, measured_mm, expected_mm, tolerance_mm in (
        ("depth", defect.depth_mm, slot.depth_mm, depth_tolerance_mm),
        ("length", defect.length_mm, slot.length_mm, LENGTH_TOLERANCE_MM),
    ):
        if round(abs(measured_mm - expected_mm), 6) > tolerance_mm:
            raise RingFaultError(
                f"the slot's measured {dimension} is out of tolerance",
                expected=f"{expected_mm:g} ± {tolerance_mm:g} mm",
                actual=f"{measured_mm:g} mm",
            )
