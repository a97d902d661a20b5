"""The interface that the ring needs from a magnetometer model, and the faults that one sensor can have."""

from collections.abc import Generator
from typing import Final, Literal, NamedTuple, Protocol

from smbus2 import SMBus

Vector = tuple[float, ...]  # x, y and z, in the axes of the chip's datasheet

SensorFaultCode = Literal[
    "sensor_silent",
    "sensor_wrong_chip",
    "sensor_stuck",
    "sensor_saturated",
    "sensor_settings_lost",
    "sensor_late",
]
# These two can have a cause outside the sensor, so callers filter by them.
SENSOR_SATURATED: Final = "sensor_saturated"
SENSOR_LATE: Final = "sensor_late"

SENSOR_FAULT_HINTS: dict[SensorFaultCode, str] = {
    "sensor_silent": "check its power and wiring",
    "sensor_wrong_chip": "check the marking on the chip, and the chip named in the configuration",
    "sensor_stuck": "check its power, and replace it if the fault persists",
    SENSOR_SATURATED: "check that the yoke is off and that no magnet is near",
    "sensor_settings_lost": "check its supply voltage and the cable's shielding",
    SENSOR_LATE: "check the CPU load of other programs",
}


class ChipError(Exception):
    """A fault of one chip, with its `code` and the `expected` and `actual` values as text.

    The ring catches it and reports it in the frame, so that the other sensors keep working.
    """

    def __init__(self, code: SensorFaultCode, *, expected: str, actual: str) -> None:
        super().__init__(f"expected {expected}, got {actual}")
        self.code: SensorFaultCode = code
        self.expected = expected
        self.actual = actual


class ChipSpec(NamedTuple):
    """A magnetometer's datasheet values at the configured bandwidth."""

    name: str
    right_handed: bool
    # The chip's axis along the sensor's x, y and z, when it lies face up with its x along the ring.
    default_axes: tuple[str, str, str]
    range_ut: float  # on each axis
    noise_ut: float  # RMS, on the worst axis
    conversion_ns: int
    sample_delays_ns: tuple[int, ...]  # from the trigger to the middle of each axis's conversion
    disturbing_field_ut: float = float("inf")  # a field magnitude above this also corrupts later readings
    max_chance_repeat_count: int = 0  # how many times in a row noise may repeat all three counts
    supports_broadcast: bool = True  # whether one write can trigger several chips


class Offset(NamedTuple):
    """A chip's output at zero field, and the uncertainty of that measurement."""

    field_ut: Vector
    uncertainty_ut: float


NO_OFFSET = Offset((0.0, 0.0, 0.0), 0.0)
# Each step yields how many nanoseconds the chip needs before the next. Other chips use the bus meanwhile.
StartupSequence = Generator[int, None, Offset]


class Chip(Protocol):
    """The driver of a magnetometer model.

    It keeps no state, so one object serves all eight sensors. Bus errors propagate as OSError.
    """

    spec: ChipSpec

    def initialize_chip(self, bus: SMBus) -> StartupSequence:
        """Check the identity of the chip on `bus`, configure it from any state, and return its offset."""

    def refresh_settings(self, bus: SMBus) -> int:
        """Restore or report lost settings that no reading on `bus` would reveal.

        Returns the nanoseconds to wait before the next trigger.
        """

    def trigger_conversion(self, bus: SMBus) -> None:
        """Start one measurement of all three axes of the chip on `bus`."""

    def fetch_field_ut(self, bus: SMBus) -> Vector | None:
        """Read the field plus the offset from `bus`, or return None while the conversion is unfinished."""


def make_saturation_error(spec: ChipSpec) -> ChipError:
    """Return the error for a field outside `spec.range_ut`."""
    return ChipError(
        SENSOR_SATURATED, expected=f"a field within {spec.range_ut:g} µT", actual="a stronger one"
    )


def make_stuck_error() -> ChipError:
    """Return the error for a chip that answers but does not convert."""
    return ChipError("sensor_stuck", expected="a new reading after each trigger", actual="none")
