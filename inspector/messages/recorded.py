"""The schemas of a recording's messages, format version 1.

A message of each kind is stored under the topic `/<kind>`. It also has `t_ns`, and omits null values.
"""

from typing import Any

from pydantic import BaseModel

from inspector.messages.published import Health, Image, LiveDefect


class RecordedReading(BaseModel):
    """One row of a `readings` message."""

    frame: int | None
    x_mm: float | None
    y_mm: float | None
    heading_deg: float | None
    field_ut: list[float | None]
    reason: str | None


class RecordedPose(BaseModel):
    """The robot's pose. `t_ns` is on the service's clock, minus the calibrated pose delay."""

    frame: int
    x_mm: float
    y_mm: float
    heading_deg: float


class RecordedReset(BaseModel):
    """The job ended, or the sensors were lost or reset. Detection learns the background again from here."""


class RecordedEnd(BaseModel):
    """The job has ended, and all its results are in the recording."""


class RecordedLook(BaseModel):
    """A look. It follows its frames, which were captured at `currents_a`."""

    look_id: str
    direction_deg: float
    frame: int
    x_mm: float
    y_mm: float
    heading_deg: float
    current_a: float
    currents_a: list[float]


def _simplify_schema(schema: Any, definitions: dict[str, Any]) -> Any:
    """Inline the `definitions` and reduce unions to their first type, since Foxglove supports neither."""
    if isinstance(schema, list):
        return [_simplify_schema(part, definitions) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _simplify_schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _simplify_schema(schema["anyOf"][0], definitions)
    if "additionalProperties" in schema:
        return {"type": "object", "properties": {}}
    if "prefixItems" in schema:
        return {"type": "array", "items": schema["prefixItems"][0]}
    return {
        key: _simplify_schema(part, definitions)
        for key, part in schema.items()
        if key not in ("$defs", "required")
    }


def _build_schema(schema_name: str, record_type: type[BaseModel]) -> dict[str, Any]:
    schema = record_type.model_json_schema()
    simplified: dict[str, Any] = _simplify_schema(schema, schema.get("$defs", {}))
    simplified["properties"]["t_ns"] = {"type": "integer"}
    return simplified | {"title": schema_name}


_TIMESTAMP_SCHEMA = {
    "type": "object",
    "properties": {"sec": {"type": "integer"}, "nsec": {"type": "integer"}},
}

# Each title is the schema's name in the MCAP file. It is part of the format, whatever the class is called.
RECORDING_SCHEMAS: dict[str, dict[str, Any]] = {
    "reading": _build_schema("Reading", RecordedReading),
    "pose": _build_schema("RobotPose", RecordedPose),
    "break": _build_schema("Break", RecordedReset),
    "end": _build_schema("End", RecordedEnd),
    "look": _build_schema("Look", RecordedLook),
    "defect": _build_schema("LiveDefect", LiveDefect),
    "image": _build_schema("Image", Image),
    "health": _build_schema("Health", Health),
    "frame": {
        "title": "foxglove.CompressedImage",  # Foxglove displays messages with this schema as images
        "type": "object",
        "properties": {
            "timestamp": _TIMESTAMP_SCHEMA,
            "frame_id": {"type": "string"},
            "format": {"type": "string"},
            "data": {"type": "string", "contentEncoding": "base64"},
        },
    },
}
