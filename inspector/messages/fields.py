"""Constants and field types that several records share, and the sockets' default endpoints."""

from typing import Annotated, Literal

from pydantic import Field

WIRE_VERSION = 1
MAX_POSITION_MM = 1e8
MIN_CURRENT_A = 0.02  # a supply's meter cannot distinguish a much lower current from an open circuit

Shape = Annotated[
    str,
    Field(
        description="semioval, rectangle, combination, triangle, hole, none or unknown; "
        "a model trained on a user's own images may add its own classes"
    ),
]
JobId = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,40}$")]
CoilState = Literal["off", "on", "unknown"]
Outline = list[tuple[float, float]]
PositionMm = Annotated[float, Field(ge=-MAX_POSITION_MM, le=MAX_POSITION_MM)]
Nanoseconds = Annotated[int, Field(gt=-(2**62), lt=2**62)]
FrameNumber = Annotated[int, Field(ge=0, lt=2**31)]


PUBLISH_ENDPOINT = "tcp://127.0.0.1:5555"
CONTROL_ENDPOINT = "tcp://127.0.0.1:5556"
PIXELS_ENDPOINT = "tcp://127.0.0.1:5557"
