"""The texts that explain to a technician why steel is not inspected: for gaps, and for `why_not`."""

from typing import NamedTuple


class ReasonText(NamedTuple):
    """The user-facing texts for one reason."""

    name: str
    cause: str = "The readings could not be classified."  # shown afterwards, in a report
    advice: str = "run `inspector doctor`"  # shown while the condition lasts


GAP_REASONS = {
    "not_visited": ReasonText("Not visited", "No track of the ring came near."),
    "too_short": ReasonText(
        "Track too short", "The track between two faults was too short to detect a defect."
    ),
    "no_background": ReasonText(
        "No background yet",
        "The signal of defect-free steel had not been learned yet.",
        "keep driving: the background is learned in the first 120 mm of travel",
    ),
    "no_pose": ReasonText(
        "No position",
        "The robot's position was missing, or jumped.",
        "check that the robot's controller sends poses",
    ),
    "no_readings": ReasonText("No readings", "The ring passed here, but its readings are missing."),
    "bad_reading": ReasonText("Bad readings", "The sensors returned invalid readings."),
    "too_fast": ReasonText("Too fast", "The robot moved too far between readings.", "slow down"),
    "vibration": ReasonText("Vibration", "The head vibrated too fast for its sensors to be synchronised."),
    "yoke_on": ReasonText(
        "Yoke may be on",
        "The yoke (the camera's electromagnet) was not confirmed off, and its field masks the ring's signal.",
        "unless a look is in progress, run `inspector coil-off`",
    ),
    "remanence": ReasonText(
        "Magnetised by a look",
        "A look (an inspection with the camera) had left the steel magnetised.",
        "drive on; scan an area with the ring before taking a look there",
    ),
    "coil_off": ReasonText(
        "Ring coil off",
        "The supply did not confirm that the ring's coil was on.",
        "start a job if `coil-off` was run; otherwise run `inspector doctor`",
    ),
    "saturated": ReasonText("Sensor saturated", "A sensor was at the limit of its range."),
    "frozen": ReasonText("Sensors frozen", "Several sensors repeated their values."),
    "out_of_range": ReasonText(
        "Head lifted or out of range",
        "The field was outside the range expected on steel: the head was lifted, or its coil had failed.",
    ),
    "miswired": ReasonText("Sensors miswired", "Sensors were rotated or swapped."),
    "noisy": ReasonText(
        "Too noisy", "At this speed the noise was too high to detect the smallest promised slot."
    ),
    "disturbed": ReasonText(
        "Edge, weld or unsized signal", "The readings were anomalous, and no sized defect explains them."
    ),
    "other_steel": ReasonText(
        "Different steel",
        "The wall thickness or the steel grade differs from that at the start of the job.",
        "start a new job on this steel",
    ),
}
# These also stop the inspection, but never appear as a gap's reason.
SERVICE_REASONS = {
    "no_job": ReasonText("No job is open", advice="start one with `inspector job start NAME`"),
    "ring_absent": ReasonText("No ring", advice="this robot has only the camera"),
    "ring_starting": ReasonText("Ring starting", advice="wait a moment"),
    "assess_starting": ReasonText("Assessment starting", advice="wait a moment"),
    "assess_failed": ReasonText("Assessment failed"),
    "assess_silent": ReasonText("Assessment not responding"),
}


def get_reason_text(reason: str) -> ReasonText:
    """Return the texts for `reason`. An unlisted one, such as `ring_failed`, gets a name from its label."""
    text = GAP_REASONS.get(reason) or SERVICE_REASONS.get(reason)
    return text or ReasonText(reason.replace("_", " ").capitalize())
