"""The records that the service sends and receives.

Class and field names here are public. This package imports no configuration, driver or rig.
"""

from typing import Any

from pydantic import BaseModel

from inspector.messages.commands import (
    COMMAND_ADAPTER,
    About,
    Calibrate,
    CoilsOff,
    Command,
    Describe,
    EndJob,
    EnsureJob,
    Fetch,
    Fetchable,
    Pose,
    ReadClock,
    RecordCheck,
    Reply,
    Request,
    RequestLook,
    Snapshot,
    StartJob,
)
from inspector.messages.fields import MAX_POSITION_MM, MIN_CURRENT_A, WIRE_VERSION, CoilState, Outline
from inspector.messages.jobs import (
    Area,
    Coverage,
    FunctionCheck,
    Gap,
    JobPlan,
    JobResult,
    JobSummary,
    ModelCard,
    Region,
)
from inspector.messages.published import (
    TOPICS,
    Cell,
    Defect,
    DeviceFault,
    DeviceHealth,
    Envelope,
    Health,
    Image,
    LiveDefect,
    MapCells,
    RawReadings,
)

__all__ = [
    "COMMAND_ADAPTER",
    "MAX_POSITION_MM",
    "MIN_CURRENT_A",
    "TOPICS",
    "WIRE_VERSION",
    "About",
    "Area",
    "Calibrate",
    "Cell",
    "CoilState",
    "CoilsOff",
    "Command",
    "Coverage",
    "Defect",
    "Describe",
    "DeviceFault",
    "DeviceHealth",
    "EndJob",
    "EnsureJob",
    "Envelope",
    "Fetch",
    "Fetchable",
    "FunctionCheck",
    "Gap",
    "Health",
    "Image",
    "JobPlan",
    "JobResult",
    "JobSummary",
    "LiveDefect",
    "MapCells",
    "ModelCard",
    "Outline",
    "Pose",
    "RawReadings",
    "ReadClock",
    "RecordCheck",
    "Region",
    "Reply",
    "Request",
    "RequestLook",
    "Snapshot",
    "StartJob",
    "build_json_schemas",
]


def build_json_schemas() -> dict[str, Any]:
    """Return the JSON Schema of each topic, result and command, as `inspector schema` prints them."""
    record_types: dict[str, type[BaseModel]] = {
        **TOPICS,
        "envelope": Envelope,
        "reply": Reply,
        "job_result": JobResult,
        "job_summary": JobSummary,
        "about": About,
    }
    schemas = {name: record_type.model_json_schema() for name, record_type in record_types.items()}
    return schemas | {"command": COMMAND_ADAPTER.json_schema()}
