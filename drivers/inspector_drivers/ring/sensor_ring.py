"""Reads the ring's magnetometers as frames, each of which holds all sensors' values at one instant."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from smbus2 import SMBus

from inspector_drivers.errors import DeviceError, DeviceErrorGroup, FaultRecord
from inspector_drivers.ring import i2c
from inspector_drivers.ring.chip import SENSOR_LATE, Chip, ChipError
from inspector_drivers.ring.multiplexer import RingWiring, open_multiplexer
from inspector_drivers.ring.sensor import Sensor
from inspector_drivers.ring.time_alignment import AlignedField, TriggerTimer, align_samples

# A round triggers and reads every sensor once. After a pause, alignment needs four rounds of samples.
MAX_ROUNDS_PER_FRAME = 8
ROUNDS_PER_REFRESH = 4
ROUND_HISTORY_LENGTH = 9
MAX_STARTUP_WAIT_NS = 1_500_000  # a starting sensor may delay the others for this long
RESIDUAL_HISTORY_LENGTH = 8  # a vibration's residual crosses zero, so a frame reports the recent peak
# The ratio of the largest residual to the third largest, from each sensor's distance to the common instant.
WORST_TO_THIRD_WORST_RATIO = 1.5
MISSING_FIELD_UT = (np.nan,) * 3
SLOW_TRIGGER_NS = (
    280_000  # on the wire a trigger takes 73 to 150 µs at 400 kHz, and 290 µs or more at 100 kHz
)
SLOW_BUS_FAULT = FaultRecord(
    code="bus_slow",
    message="ring",
    expected=f"a trigger to take under {SLOW_TRIGGER_NS // 1000} µs",
    actual="a slower bus",
    hint="check that its clock is 400 kHz and, on a Raspberry Pi 4, that core_freq_min equals core_freq",
)


class RingFrame(NamedTuple):
    """The field at every sensor at one instant. Times are by the monotonic clock."""

    t_ns: int  # the instant that every sensor's value is aligned to
    read_ns: int  # when the last byte was read from the bus
    field_ut: NDArray[np.float64]  # (sensors, 3) in the chip's axes; NaN for a sensor without a value
    faults: tuple[FaultRecord, ...]  # one for each row of NaN
    changed_offsets: tuple[int, ...]  # sensors, counted from 1, that have just recovered with a new offset
    misalignment_ut: float  # the estimated error that vibration leaves after alignment


class _Trigger(NamedTuple):
    returned_ns: int
    triggered_ns: int | None  # when it reached the chip, or None if that is uncertain


class SensorRing:
    """The sensors of type `chip`, connected as `wiring` says. `open_bus` opens an I2C device node.

    The ring opens if at least one sensor starts. After that, only a fault of the bus or the multiplexer
    raises DeviceError. The ring can be read again after such an error and then keeps its sensors' offsets,
    which reopening it does not.
    """

    def __init__(
        self, wiring: RingWiring, chip: Chip, open_bus: Callable[[str], SMBus] = i2c.open_bus
    ) -> None:
        if wiring.broadcast and not chip.spec.supports_broadcast:
            raise ValueError(f"broadcast is impossible with the {chip.spec.name}")
        self.chip_spec = chip.spec
        self._broadcast = wiring.broadcast
        self._trigger_timer = TriggerTimer()
        self._residuals_ut: deque[float] = deque(maxlen=RESIDUAL_HISTORY_LENGTH)
        self._round_count = 0
        self._round_durations_ns: deque[int] = deque(maxlen=ROUND_HISTORY_LENGTH)
        with ExitStack() as buses:
            self._multiplexer = open_multiplexer(wiring, lambda path: buses.enter_context(open_bus(path)))
            self._sensors = [
                Sensor(number, channel, chip, self._multiplexer.get_bus(channel))
                for number, channel in enumerate(wiring.channels, start=1)
            ]
            self.reset_sensors()
            if all(sensor.fault for sensor in self._sensors):
                first_fault, *other_faults = self.read_frame().faults
                message = f"ring: no {chip.spec.name} works: {first_fault.message}"
                raise DeviceErrorGroup([first_fault._replace(message=message), *other_faults])
            self._buses = buses.pop_all()

    @property
    def slow_bus_fault(self) -> FaultRecord | None:
        """A warning if the bus is slow, valid from the first frame on. A slow bus lowers the frame rate."""
        return None if self._trigger_timer.baseline_duration_ns < SLOW_TRIGGER_NS else SLOW_BUS_FAULT

    def read_frame(self) -> RingFrame:
        """Return one frame, after up to MAX_ROUNDS_PER_FRAME rounds to align all working sensors."""
        with self._restart_on_bus_error():
            self._advance_starting_sensors()
            for _ in range(MAX_ROUNDS_PER_FRAME):
                start_ns = time.monotonic_ns()
                t_ns, read_ns, fields = self._measure_round()
                self._round_durations_ns.append(read_ns - start_ns)
                if all(fields.values()):
                    break
        return self._build_frame(t_ns, read_ns, fields)

    def reset_sensors(self) -> None:
        """Restore the sensing films and the settings after a strong field, such as the yoke's."""
        with self._restart_on_bus_error():
            for sensor in self._sensors:
                sensor.fault = None
                sensor.restart_chip()
            while pending := [sensor for sensor in self._sensors if sensor.is_starting and not sensor.fault]:
                self._advance_startup(min(pending, key=lambda sensor: sensor.ready_ns))

    def close(self) -> None:
        """Close the I2C buses, which releases their locks."""
        with suppress(OSError):
            self._buses.close()

    @contextmanager
    def _restart_on_bus_error(self) -> Iterator[None]:
        """A hung bus is repaired by a power cycle, which erases every chip's settings."""
        try:
            yield
        except DeviceError:
            for sensor in self._sensors:
                sensor.fault = sensor.make_fault_record(
                    ChipError("sensor_silent", expected="an answer", actual="a bus failure")
                )
                sensor.restart_chip()
            raise

    def _advance_starting_sensors(self) -> None:
        for sensor in self._sensors:
            while sensor.is_starting and sensor.ready_ns < time.monotonic_ns() + MAX_STARTUP_WAIT_NS:
                self._advance_startup(sensor)

    def _advance_startup(self, sensor: Sensor) -> None:
        i2c.sleep_until(sensor.ready_ns)
        self._multiplexer.select_channels(sensor.channel)
        sensor.advance_startup()

    def _measure_round(self) -> tuple[int, int, dict[Sensor, AlignedField | None]]:
        """Return the common instant, the time of the last byte, and the field of each fault-free sensor."""
        self._round_count += 1
        refresh_count, rounds_since_refresh = divmod(self._round_count, ROUNDS_PER_REFRESH)
        sensor_to_refresh = (
            None if rounds_since_refresh else self._sensors[refresh_count % len(self._sensors)]
        )
        triggers = self._trigger_sensors()
        # Aligning to the earliest sample means that no sensor is ever extrapolated.
        times_ns = [trigger.triggered_ns for trigger in triggers.values() if trigger.triggered_ns is not None]
        read_ns = time.monotonic_ns()
        t_ns = min(times_ns) + min(self.chip_spec.sample_delays_ns) if times_ns else read_ns
        round_ns = statistics.median(self._round_durations_ns or [0])
        fields: dict[Sensor, AlignedField | None] = dict.fromkeys(self._sensors)
        for sensor, trigger in triggers.items():
            self._multiplexer.select_channels(sensor.channel)
            sensor.collect_sample(*trigger)
            if sensor is sensor_to_refresh and not sensor.is_starting:
                sensor.refresh_settings()  # it settles while the others are read
            read_ns = time.monotonic_ns()
            # Aligning inside the loop leaves little work, and so little latency, after the last byte.
            fields[sensor] = align_samples(sensor.samples, t_ns, self.chip_spec.sample_delays_ns, round_ns)
        return t_ns, read_ns, {sensor: field for sensor, field in fields.items() if not sensor.fault}

    def _trigger_sensors(self) -> dict[Sensor, _Trigger]:
        ready_sensors = [sensor for sensor in self._sensors if not sensor.is_starting]
        if self._round_count % 2:
            # In a fixed order, a vibration near the frame rate would alias to a slow one with no residual.
            ready_sensors.reverse()
        groups = (
            [ready_sensors] if ready_sensors and self._broadcast else [[sensor] for sensor in ready_sensors]
        )
        triggers = {}
        for group in groups:
            self._multiplexer.select_channels(*(sensor.channel for sensor in group))
            i2c.sleep_until(max(sensor.ready_ns for sensor in group))
            before_ns = time.monotonic_ns()
            group[0].trigger_conversion()
            after_ns = time.monotonic_ns()
            if not group[0].is_starting:
                trigger = _Trigger(after_ns, self._trigger_timer.estimate_trigger_ns(before_ns, after_ns))
                triggers.update(dict.fromkeys(group, trigger))
        return triggers

    def _build_frame(self, t_ns: int, read_ns: int, fields: dict[Sensor, AlignedField | None]) -> RingFrame:
        rows_ut, faults, changed_offsets = [], [], []
        for sensor in self._sensors:
            field = fields.get(sensor)
            rows_ut.append(field.field_ut if field else MISSING_FIELD_UT)
            if field:
                if sensor.offset_changed:
                    changed_offsets.append(sensor.number)
                    sensor.offset_changed = False
            else:
                late_error = ChipError(
                    SENSOR_LATE, expected="evenly spaced readings", actual="delayed polling"
                )
                faults.append(sensor.fault or sensor.make_fault_record(late_error))
        # Vibration affects all sensors, while a passing defect curves the field sharply at only one or two.
        # The third largest residual therefore measures the vibration alone.
        residuals_ut = sorted([field.residual_ut for field in fields.values() if field])[-3:]
        self._residuals_ut.append(WORST_TO_THIRD_WORST_RATIO * min(residuals_ut, default=0.0))
        return RingFrame(
            t_ns, read_ns, np.array(rows_ut), tuple(faults), tuple(changed_offsets), max(self._residuals_ut)
        )
