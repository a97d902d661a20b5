"""The ring calibration and the pose delay. Both are derived from one slot fit to a reference pass."""

from datetime import UTC, datetime

import numpy as np

from inspector.messages.calibration import (
    COIL_STRENGTH_RANGE,
    MAX_DELAY_MS,
    CalibrationSettings,
    PoseCalibration,
    RingCalibration,
)
from inspector.ring.sizing.sizer import DOUBTFUL_UNEXPLAINED_FRACTION
from inspector.setup.calibration.reference_pass import InvalidPassError, RingFaultError
from inspector.setup.calibration.slot_fit import SlotFit
from inspector_models.coordinates import compute_heading_difference_deg
from inspector_models.physics.ring.conditions import LIFTOFF_RANGE_MM, MU_R_FACTOR_RANGE
from inspector_models.validation import RADIUS_SCALE_RANGE

MAX_UNEXPLAINED_FRACTION = 1.5 * DOUBTFUL_UNEXPLAINED_FRACTION
MAX_BACKGROUND_SIGMAS = 6.0
# These margins allow for the error of the fit itself.
LIFTOFF_MARGIN_MM = 0.08
PERMEABILITY_MARGIN_FACTOR = 1.2
MIN_SPEED_MM_S = 15.0  # At a lower speed, slight backlash in the drive would be mistaken for a long delay.
MAX_HEADING_CHANGE_DEG = 20.0
MAX_RESIDUAL_SHIFT_MM = 1.5


def require_reference_slot(fit: SlotFit) -> None:
    """Raise InvalidPassError if the reference slot leaves too much of the signal in `fit` unexplained."""
    if fit.unexplained_fraction > MAX_UNEXPLAINED_FRACTION:
        raise InvalidPassError(
            "the signal does not match the reference slot",
            expected=f"at most {MAX_UNEXPLAINED_FRACTION:.0%} unexplained",
            actual=f"{fit.unexplained_fraction:.0%}",
            hint="it is another flaw or has other dimensions, the speed was unsteady, "
            "or the head does not match the rig",
        )


def require_valid_liftoff(fit: SlotFit) -> None:
    """Raise RingFaultError if the lift-off in `fit` is outside the range that the model was trained for."""
    min_mm, max_mm = LIFTOFF_RANGE_MM
    if not min_mm - LIFTOFF_MARGIN_MM <= fit.liftoff_mm <= max_mm + LIFTOFF_MARGIN_MM:
        raise RingFaultError(
            f"the head's lift-off is too {'high' if fit.liftoff_mm > 0 else 'low'}",
            expected=f"{min_mm:+g} to {max_mm:+g} mm relative to the rig",
            actual=f"{fit.liftoff_mm:+.2f} mm or beyond",
        )


def compute_ring_calibration(fit: SlotFit, made_for: CalibrationSettings) -> RingCalibration:
    """Return the coil strength and radius scale of `fit` as a calibration for the settings `made_for`.

    Raise InvalidPassError or RingFaultError if the fit is poor or its result is implausible.
    """
    require_reference_slot(fit)
    require_valid_liftoff(fit)
    if dead_sensor := max(int(crossing.samples["dead_sensor"].max()) for crossing in fit.crossings):
        raise RingFaultError(f"sensor {dead_sensor} is dead", hint="repair it before calibrating")
    permeability_range = (
        MU_R_FACTOR_RANGE[0] / PERMEABILITY_MARGIN_FACTOR,
        MU_R_FACTOR_RANGE[1] * PERMEABILITY_MARGIN_FACTOR,
    )
    for quantity, ratio, (min_ratio, max_ratio) in (
        ("coil's strength", fit.coil_strength, COIL_STRENGTH_RANGE),
        ("ring's radius", fit.radius_scale, RADIUS_SCALE_RANGE),
        ("plate's permeability", fit.steel_factor, permeability_range),
    ):
        if not min_ratio <= ratio <= max_ratio:
            raise RingFaultError(
                f"the {quantity} is outside the range that a calibration can correct",
                expected=f"{min_ratio:.0%} to {max_ratio:.0%} of the rig's",
                actual=f"{ratio:.0%}",
                hint="check the slot's dimensions and the wall thickness, "
                "or correct [rig.ring] and train a model",
            )
    if fit.background_sigmas > MAX_BACKGROUND_SIGMAS:
        raise RingFaultError(
            "the field on sound steel is inconsistent with the slot's signal",
            expected=f"a difference of at most {MAX_BACKGROUND_SIGMAS:g} standard deviations",
            actual=f"{fit.background_sigmas:.1f}",
            hint="check the slot's dimensions and the wall thickness, and remove magnets near the ring",
        )
    return RingCalibration(
        date=datetime.now(UTC),
        made_for=made_for,
        coil_strength=round(fit.coil_strength, 4),
        radius_scale=round(fit.radius_scale, 4),
    )


def compute_pose_lag_ms(fit: SlotFit) -> float:
    """Return the delay that remains in the poses of `fit`, after any delay already calibrated.

    A late timestamp shifts the slot against the direction of travel, so opposite crossings reveal it.
    """
    velocities_mm_s = np.array([crossing.velocity_mm_s for crossing in fit.crossings])
    headings_deg = [float(crossing.samples["heading_deg"][0]) for crossing in fit.crossings]
    # Turning around would add twice any error in the ring's offset_mm to the shift.
    if any(
        abs(compute_heading_difference_deg(headings_deg[0], heading_deg)) > MAX_HEADING_CHANGE_DEG
        for heading_deg in headings_deg
    ):
        raise InvalidPassError("the robot turned around", hint="drive back in reverse")
    relative_velocities_mm_s = velocities_mm_s - velocities_mm_s.mean(axis=0)
    if (speed_mm_s := np.linalg.norm(relative_velocities_mm_s, axis=1).max()) < MIN_SPEED_MM_S:
        raise InvalidPassError(
            "the slot was crossed too slowly",
            expected=f"{MIN_SPEED_MM_S:g} mm/s or more in both directions",
            actual=f"{speed_mm_s:.0f} mm/s",
        )
    shifts_mm = fit.slot_positions_mm - fit.slot_positions_mm.mean(axis=0)
    lag_s = -float(np.sum(shifts_mm * relative_velocities_mm_s) / np.sum(relative_velocities_mm_s**2))
    residual_shift_mm = np.ptp(shifts_mm + lag_s * relative_velocities_mm_s, axis=0).max()
    if residual_shift_mm > MAX_RESIDUAL_SHIFT_MM:
        raise InvalidPassError(
            "the slot's position shifted between crossings in a way that no delay explains",
            expected=f"at most {MAX_RESIDUAL_SHIFT_MM:g} mm",
            actual=f"{residual_shift_mm:.1f} mm",
            hint="the wheels slipped, so repeat the pass",
        )
    return 1000 * lag_s


def compute_pose_calibration(fit: SlotFit, current_delay_ms: float) -> PoseCalibration:
    """Return the total pose delay: `current_delay_ms`, which the pass already used, plus the lag in `fit`."""
    require_reference_slot(fit)
    delay_ms = current_delay_ms + compute_pose_lag_ms(fit)
    if abs(delay_ms) > MAX_DELAY_MS:
        raise InvalidPassError(
            "the pose delay is outside the range that a calibration can correct",
            expected=f"within ±{MAX_DELAY_MS} ms",
            actual=f"{delay_ms:.0f} ms",
            hint="make the controller timestamp each pose when it is measured",
        )
    return PoseCalibration(date=datetime.now(UTC), delay_ms=round(delay_ms, 1))
