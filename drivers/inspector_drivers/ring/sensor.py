"""One sensor of the ring: its latest samples, its fault state, and its recovery."""

import math
import operator
import time
from collections import deque
from collections.abc import Iterator

from smbus2 import SMBus

from inspector_drivers.errors import FaultRecord
from inspector_drivers.ring.chip import (
    NO_OFFSET,
    SENSOR_FAULT_HINTS,
    Chip,
    ChipError,
    Offset,
    Vector,
    make_saturation_error,
    make_stuck_error,
)
from inspector_drivers.ring.i2c import make_hung_bus_error, sleep_until
from inspector_drivers.ring.time_alignment import REQUIRED_SAMPLE_COUNT, Sample

RETRY_DELAY_NS = 100_000_000
POLL_INTERVAL_S = 0.0001
# A chip's clock may be 10 % slow, and its conversion may start slightly late.
MAX_CONVERSION_TIME_FACTOR = 1.1
MAX_START_DELAY_NS = 600_000
OFFSET_TOLERANCE_UT = 1.0  # temperature shifts an offset by 0.3 µT, and noise adds as much to its measurement


class Sensor:
    """Sensor `number` (counted from 1): a `chip` on the multiplexer's `channel`, reached through `bus`.

    The caller selects the channel before calling a method that uses the bus. Only a hung bus raises
    DeviceError; any other error sets `fault` and restarts the sensor.
    """

    def __init__(self, number: int, channel: int, chip: Chip, bus: SMBus) -> None:
        self.number = number
        self.channel = channel
        self.samples: deque[Sample] = deque(maxlen=REQUIRED_SAMPLE_COUNT)
        self.fault: FaultRecord | None = None
        self.offset_changed = False
        self.ready_ns = 0  # the chip must not be accessed before this monotonic time
        self._chip = chip
        self._bus = bus
        self._offset = NO_OFFSET
        self._has_offset = False
        self._previous_raw_ut: Vector = ()
        self._repeat_count = 0
        self._startup_steps: Iterator[int] | None = self._run_startup()

    @property
    def is_starting(self) -> bool:
        """Whether the start-up sequence has steps left."""
        return self._startup_steps is not None

    def restart_chip(self, delay_ns: int = 0) -> None:
        """Discard the samples, and schedule the start-up sequence after `delay_ns`.

        After any fault the chip may have lost its settings or the magnetisation of its sensing film.
        """
        self.samples.clear()
        self.ready_ns = time.monotonic_ns() + delay_ns
        self._startup_steps = self._run_startup()

    def advance_startup(self) -> None:
        """Run the next step of the start-up sequence, and update `ready_ns`."""
        assert self._startup_steps is not None
        try:
            wait_ns = next(self._startup_steps, None)
            if wait_ns is None:
                self._startup_steps = None
            else:
                self.ready_ns = time.monotonic_ns() + wait_ns
        except (OSError, ChipError) as error:
            self._handle_error(error)

    def refresh_settings(self) -> None:
        """Restore or verify the chip's settings, and update `ready_ns`."""
        try:
            wait_ns = self._chip.refresh_settings(self._bus)
            self.ready_ns = time.monotonic_ns() + wait_ns
        except (OSError, ChipError) as error:
            self._handle_error(error)

    def trigger_conversion(self) -> None:
        """Start one measurement, which `collect_sample` then reads."""
        try:
            self._chip.trigger_conversion(self._bus)
        except (OSError, ChipError) as error:
            self._handle_error(error)

    def collect_sample(self, returned_ns: int, triggered_ns: int | None) -> None:
        """Wait for the reading, and append it to `samples` if it is new, in range and has a known time.

        `returned_ns` is when the trigger call returned. `triggered_ns` is when the trigger reached the chip,
        or None if that is uncertain.
        """
        try:
            raw_ut = self._wait_for_reading(returned_ns)
            field_ut = tuple(map(operator.sub, raw_ut, self._offset.field_ut, strict=True))
            spec = self._chip.spec
            if max(map(abs, field_ut)) > spec.range_ut or math.hypot(*field_ut) > spec.disturbing_field_ut:
                raise make_saturation_error(spec)
            if self._is_new_reading(raw_ut) and triggered_ns is not None:
                self.samples.append(Sample(triggered_ns, field_ut))
                if len(self.samples) == REQUIRED_SAMPLE_COUNT:
                    self.fault = None
        except (OSError, ChipError) as error:
            self._handle_error(error)

    def make_fault_record(self, error: ChipError) -> FaultRecord:
        """Return `error` with this sensor's number and a hint. It is equal for as long as the fault lasts."""
        return FaultRecord(
            code=error.code,
            message=f"sensor {self.number} (channel {self.channel})",
            expected=error.expected,
            actual=error.actual,
            hint=SENSOR_FAULT_HINTS[error.code],
            sensor=self.number,
        )

    def _wait_for_reading(self, returned_ns: int) -> Vector:
        conversion_ns = self._chip.spec.conversion_ns
        deadline_ns = returned_ns + MAX_CONVERSION_TIME_FACTOR * conversion_ns + MAX_START_DELAY_NS
        sleep_until(returned_ns + conversion_ns)
        while True:
            is_overdue = time.monotonic_ns() > deadline_ns
            raw_ut = self._chip.fetch_field_ut(self._bus)
            if raw_ut is not None:
                return raw_ut
            if is_overdue:
                raise make_stuck_error()
            time.sleep(POLL_INTERVAL_S)

    def _is_new_reading(self, raw_ut: Vector) -> bool:
        """A chip that missed its trigger returns the previous sample.

        One excess repeat can be chance even on a noisy chip, so it is only discarded. The second raises.
        """
        self._repeat_count = self._repeat_count + 1 if raw_ut == self._previous_raw_ut else 0
        self._previous_raw_ut = raw_ut
        excess_repeat_count = self._repeat_count - self._chip.spec.max_chance_repeat_count
        if excess_repeat_count > 1:
            raise make_stuck_error()
        return excess_repeat_count < 1

    def _run_startup(self) -> Iterator[int]:
        """Keep the previous offset where possible: the error of a new one would be a step in the readings."""
        first_offset = yield from self._chip.initialize_chip(self._bus)
        if not self._has_offset:
            self._offset, self._has_offset = first_offset, True
        elif not _is_same_offset(first_offset, self._offset):
            # A passing defect or a switching yoke can corrupt one measurement, so a second must confirm it.
            second_offset = yield from self._chip.initialize_chip(self._bus)
            if not _is_same_offset(second_offset, self._offset) and _is_same_offset(
                second_offset, first_offset
            ):
                self._offset, self.offset_changed = second_offset, True

    def _handle_error(self, error: OSError | ChipError) -> None:
        if isinstance(error, TimeoutError):
            raise make_hung_bus_error() from error
        if isinstance(error, OSError):
            # Adapters use different errno values for a missing acknowledgement, so any of them counts as one.
            error = ChipError("sensor_silent", expected="an answer", actual=f"'{error.strerror}'")
        self.fault = self.make_fault_record(error)
        self.restart_chip(delay_ns=RETRY_DELAY_NS)


def _is_same_offset(first: Offset, second: Offset) -> bool:
    tolerance_ut = OFFSET_TOLERANCE_UT + first.uncertainty_ut + second.uncertainty_ut
    return math.dist(first.field_ut, second.field_ut) <= tolerance_ut
