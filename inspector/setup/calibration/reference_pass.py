"""Validates a pass over the reference plate, and splits it into sound steel and crossings of the slot."""

from dataclasses import dataclass

import numpy as np

from inspector.analysis.scans import REASON_EXPLANATIONS
from inspector.pipeline.detection import Detector
from inspector.ring.detection.localization import (
    SENSING_RANGE_RADII,
    Indication,
    VoteAccumulator,
    find_seeds_mm,
)
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Readings, Reason, concatenate_readings
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.rig import RingRig

# Lengths are in ring radii. Most of the path must be sound steel, from which the background is estimated.
MIN_PATH_RADII = 24.0
MAX_LATERAL_OFFSET_RADII = 0.5  # Between the ring's centre and the slot's centre.
MIN_SUPPORT_FRACTION = 0.4  # Of the samples around a crossing, which must vote for the slot.
MIN_CROSSING_COUNT, MAX_CROSSING_COUNT = 2, 6
INITIAL_NOISE_LIMIT_FACTOR = 1.5
MAX_INVALID_FRACTION = 0.25  # Of the path length.
MIN_SOUND_FRACTION = 0.25  # Of the valid samples.
ODOMETRY_RESET_MESSAGE = "the odometry was reset during the pass"

# These reasons indicate a fault of the ring itself.
RING_FAULT_MESSAGES = {
    reason: REASON_EXPLANATIONS[reason] for reason in (Reason.OUT_OF_RANGE, Reason.SATURATED, Reason.FROZEN)
} | {Reason.MISWIRED: "the sensors are swapped or rotated"}
# These reasons indicate a problem with how the pass was driven.
PASS_FAULT_MESSAGES = {
    Reason.NO_BACKGROUND: "the background field could not be estimated",
    Reason.YOKE_ON: "the yoke was on",
    Reason.REMANENCE: "a look has magnetised the steel here",
    Reason.COIL_OFF: "the ring's coil was off",
    Reason.VIBRATION: "the head vibrated",
    Reason.TOO_FAST: "the robot was too fast",
    Reason.NO_READINGS: "readings were lost",
    Reason.BAD_READING: "readings were lost, because the computer is overloaded or sensors are failing",
    Reason.NO_POSE: "poses were lost",
    Reason.NOISY: "the readings were too noisy",
}
PASS_FAULT_HINTS = {
    Reason.NO_BACKGROUND: "drive the whole pass without interruption",
    Reason.REMANENCE: "use another slot, or reset the odometry if the robot was carried here",
    Reason.VIBRATION: "drive more smoothly",
    Reason.TOO_FAST: "drive more slowly",
    Reason.BAD_READING: "run `inspector doctor`",
    Reason.NOISY: "drive more slowly, and run `inspector doctor`",
}


class InvalidPassError(InputError):
    """The pass cannot be used to assess the ring, and must be repeated."""

    def __init__(
        self, message: str, *, expected: object = None, actual: object = None, hint: str | None = None
    ) -> None:
        super().__init__(message, code="invalid_pass", expected=expected, actual=actual, hint=hint)


class RingFaultError(InputError):
    """The pass was driven correctly, but the ring is faulty or outside the limits of its rig."""

    def __init__(
        self, message: str, *, expected: object = None, actual: object = None, hint: str | None = None
    ) -> None:
        super().__init__(message, code="ring_fault", expected=expected, actual=actual, hint=hint)


@dataclass(frozen=True)
class SlotCrossing:
    """The spatial samples of one crossing of the slot, and the indication located from them."""

    samples: Readings
    indication: Indication

    @property
    def velocity_mm_s(self) -> Floats:
        """The x and y velocity, from a linear fit of position against time."""
        t_s = (self.samples["t_ns"] - self.samples["t_ns"][0]) / 1e9
        slope: Floats = np.linalg.lstsq(np.vander(t_s, 2), self.samples["xy_mm"])[0][0]
        return slope


@dataclass(frozen=True)
class ReferencePass:
    """A valid pass: its spatial samples on sound steel, and its crossings of the slot."""

    sound_samples: Readings
    crossings: list[SlotCrossing]


def analyze_pass(readings: Readings, bundle: Bundle, rig: RingRig, is_initial_guess: bool) -> ReferencePass:
    """Run detection on `readings`, and raise InvalidPassError or RingFaultError if the pass is unusable.

    `is_initial_guess` means that `bundle` is calibrated from a rough estimate of the ring. Its noise limit is
    then approximate, and is relaxed.
    """
    detector = Detector(bundle, rig)
    finalized_readings = concatenate_readings(
        [detector.process_readings(readings).readings, detector.flush_readings().readings]
    )
    samples = finalized_readings[finalized_readings["sample_number"] > 0]
    samples = samples[np.argsort(samples["sample_number"])]
    if is_initial_guess:
        max_noise_ut = INITIAL_NOISE_LIMIT_FACTOR * bundle.parse_preparation(Preparation).max_noise_ut
        is_tolerable = samples["noise_ut"] <= max_noise_ut
        samples["path_reason"][is_tolerable & (samples["path_reason"] == Reason.NOISY)] = Reason.OK
    _require_valid_path(samples, rig.sensor_radius_mm, detector.wiring_error)
    valid_samples = samples[samples["reason"] == Reason.OK]
    crossings = _find_crossings(valid_samples, rig.sensor_radius_mm)
    if len(crossings) < MIN_CROSSING_COUNT:
        raise InvalidPassError(
            f"the ring {'crossed the slot only once' if crossings else 'missed the slot'}",
            hint=f"its centre must pass within {MAX_LATERAL_OFFSET_RADII * rig.sensor_radius_mm:.0f} mm of "
            "the slot's centre in both directions",
        )
    for crossing in crossings:
        # A sample that is too long or too noisy still has a reading, but the fit tolerates only a few.
        if reason := _find_dominant_fault(crossing.samples):
            raise InvalidPassError(
                f"over the slot, {(RING_FAULT_MESSAGES | PASS_FAULT_MESSAGES)[reason]}",
                hint=PASS_FAULT_HINTS.get(reason),
            )
    sound_samples = valid_samples[~valid_samples["hit"] & (valid_samples["path_reason"] == Reason.OK)]
    if len(sound_samples) < MIN_SOUND_FRACTION * len(valid_samples):
        raise InvalidPassError(
            "too little of the pass was on sound steel",
            expected=f"at least {MIN_SOUND_FRACTION:.0%}",
            actual=f"{len(sound_samples) / len(valid_samples):.0%}",
            hint="keep away from welds and from the plate's edges",
        )
    return ReferencePass(sound_samples, crossings)


def _require_valid_path(samples: Readings, radius_mm: float, wiring_error: str | None) -> None:
    path_length_mm, min_length_mm = _compute_step_lengths_mm(samples).sum(), MIN_PATH_RADII * radius_mm
    if path_length_mm < min_length_mm:
        raise InvalidPassError(
            "the pass is too short",
            expected=f"at least {min_length_mm:.0f} mm",
            actual=f"{path_length_mm:.0f} mm",
        )
    if len(np.unique(samples["frame"])) > 1:
        raise InvalidPassError(ODOMETRY_RESET_MESSAGE)
    if reason := _find_dominant_fault(samples):
        if reason in RING_FAULT_MESSAGES:
            raise RingFaultError(
                wiring_error if wiring_error and reason == Reason.MISWIRED else RING_FAULT_MESSAGES[reason]
            )
        noise_ut = np.median(samples["noise_ut"][samples["path_reason"] == reason])
        raise InvalidPassError(
            PASS_FAULT_MESSAGES[reason],
            actual=f"{noise_ut:.2f} µT" if reason == Reason.NOISY else None,
            hint=PASS_FAULT_HINTS.get(reason),
        )


def _find_dominant_fault(samples: Readings) -> Reason | None:
    """Return the fault that covers the most path, or None if at most `MAX_INVALID_FRACTION` is faulty."""
    length_by_reason_mm = np.bincount(
        samples["path_reason"], _compute_step_lengths_mm(samples), minlength=len(Reason)
    )
    fault_reasons = [*RING_FAULT_MESSAGES, *PASS_FAULT_MESSAGES]
    if length_by_reason_mm[fault_reasons].sum() <= MAX_INVALID_FRACTION * length_by_reason_mm.sum():
        return None
    return max(fault_reasons, key=lambda reason: length_by_reason_mm[reason])


def _compute_step_lengths_mm(samples: Readings) -> Floats:
    displacements_mm = samples["xy_mm"] - samples["from_mm"]
    lengths_mm: Floats = np.linalg.norm(displacements_mm, axis=1)
    return lengths_mm


def _find_crossings(samples: Readings, radius_mm: float) -> list[SlotCrossing]:
    """Locate the slot separately in each crossing, because delayed poses shift it along the travel."""
    path_mm = np.cumsum(_compute_step_lengths_mm(samples))
    hits_mm = path_mm[samples["hit"]]
    hit_runs_mm = np.split(hits_mm, np.flatnonzero(np.diff(hits_mm) > radius_mm) + 1) if len(hits_mm) else []
    margin_mm = (SENSING_RANGE_RADII - 0.5) * radius_mm
    crossings = []
    for run_mm in hit_runs_mm:
        window = samples[(path_mm >= run_mm[0] - margin_mm) & (path_mm <= run_mm[-1] + margin_mm)]
        accumulator, frame = VoteAccumulator(radius_mm), int(window["frame"][0])
        accumulator.add_window(window)
        for seed_mm in find_seeds_mm(window, radius_mm)[:1]:
            indication = accumulator.find_indication(frame, seed_mm)
            if (
                indication
                and indication.support_fraction >= MIN_SUPPORT_FRACTION
                and indication.nearest_mm <= MAX_LATERAL_OFFSET_RADII * radius_mm
            ):
                crossings.append(
                    SlotCrossing(accumulator.get_samples_near(frame, indication.xy_mm), indication)
                )
    return sorted(crossings, key=lambda crossing: crossing.indication.nearest_mm)[:MAX_CROSSING_COUNT]
