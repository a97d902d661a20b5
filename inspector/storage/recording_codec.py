"""Converts the pipeline's inputs to and from recorded messages.

The keys are spelled out here, so that renaming a field in the pipeline cannot change the recording format.
`inspector.messages.recorded` holds the schemas.
"""

from typing import Any

from inspector.messages.recorded import RecordedReading
from inspector.optic.look import Look, LookPose
from inspector.pipeline.odometry import MapPose
from inspector.ring.readings import Readings, deserialize_readings

Record = dict[str, Any]


def encode_pose(pose: MapPose) -> Record:
    """Return the `/pose` message for `pose`."""
    return {"frame": pose.frame, "x_mm": pose.x_mm, "y_mm": pose.y_mm, "heading_deg": pose.heading_deg}


def decode_pose(record: Record) -> MapPose:
    """Return the pose in the `/pose` message `record`."""
    return MapPose(record["frame"], record["x_mm"], record["y_mm"], record["heading_deg"])


def encode_look(look: Look) -> Record:
    """Return the `/look` message for `look`. Its images are recorded separately, as `/frame` messages."""
    return {
        "look_id": look.pose.look_id,
        "direction_deg": look.pose.direction_deg,
        "frame": look.pose.frame,
        "x_mm": look.pose.x_mm,
        "y_mm": look.pose.y_mm,
        "heading_deg": look.pose.heading_deg,
        "current_a": look.current_a,
        "currents_a": [current_a for current_a, _ in look.frames],
    }


def decode_look(record: Record, pngs: list[bytes]) -> Look:
    """Return the look in the `/look` message `record`. `pngs` ends with the look's images."""
    pose = LookPose(
        record["look_id"],
        record["direction_deg"],
        record["frame"],
        record["x_mm"],
        record["y_mm"],
        record["heading_deg"],
    )
    currents_a = record["currents_a"]
    frames = list(zip(currents_a, pngs[-len(currents_a) :], strict=True))
    return Look(pose, record["t_ns"], record["current_a"], frames)


def decode_readings(records: list[Record]) -> Readings:
    """Return the `/reading` messages in `records` as one batch."""
    columns = {name: [record.get(name) for record in records] for name in RecordedReading.model_fields}
    return deserialize_readings(columns | {"times_ns": [record["t_ns"] for record in records]})
