"""The ring worker: it polls the I2C bus in its own process, so that no other Python code delays it."""

import gc
import time
from collections.abc import Callable
from contextlib import closing
from socket import socket

from smbus2 import SMBus

from inspector.config.devices import RingDevice
from inspector.service.ipc.channel import RING, IpcChannel, send_reading
from inspector.service.ipc.messages import Faults, Reading, ResetSensors, RingMessage, raise_unknown_message
from inspector_drivers.errors import DeviceError, get_fault_records
from inspector_drivers.ring.chip import SENSOR_LATE, SENSOR_SATURATED, ChipSpec
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.sensor_ring import RingFrame, SensorRing
from inspector_models.coordinates import build_chip_to_sensor_matrix

# The error that vibration may leave after the sensors are aligned in time: a tenth of a shallow slot's
# signal, but at least this multiple of the chip's own noise.
MAX_MISALIGNMENT_UT = 0.4
MAX_MISALIGNMENT_NOISE_RATIO = 6.0
FAULT_HOLD_S = 0.5  # so that a brief fault reaches the subscribers, and an intermittent one stays reported


def open_ring(device: RingDevice, open_bus: Callable[[str], SMBus]) -> SensorRing:
    """Open the sensors of `device`. `open_bus` opens an I2C bus by its path."""
    chip = create_chip(device.chip, device.bandwidth, device.address)
    return SensorRing(device.build_wiring(), chip, open_bus)


def has_vibration(frame: RingFrame, chip_spec: ChipSpec) -> bool:
    """Return whether vibration has left more error in `frame` than is tolerated for `chip_spec`."""
    return frame.misalignment_ut > max(MAX_MISALIGNMENT_UT, MAX_MISALIGNMENT_NOISE_RATIO * chip_spec.noise_ut)


def run_ring_worker(
    channel: IpcChannel[RingMessage],
    reading_socket: socket,
    device: RingDevice,
    open_bus: Callable[[str], SMBus],
) -> None:
    """Send the readings of `device` to `reading_socket` until stopped, reopening it after each failure."""
    while channel.is_running():
        try:
            with closing(open_ring(device, open_bus)) as ring:
                _stream_readings(channel, reading_socket, ring, device)
        except DeviceError as error:
            channel.wait_before_retry(get_fault_records(error))


def _stream_readings(
    channel: IpcChannel[RingMessage], reading_socket: socket, ring: SensorRing, device: RingDevice
) -> None:
    chip_to_sensor = build_chip_to_sensor_matrix(device.axes or ring.chip_spec.default_axes)
    reset_number, has_new_offsets = 0, True
    held_faults: Faults = ()
    held_until_s = 0.0
    gc.freeze()  # a garbage collection over all loaded objects would cost several frames
    next_frame_s = time.monotonic()
    while channel.is_running():
        for message in channel.receive_pending():
            if not isinstance(message, ResetSensors):
                raise_unknown_message(message, RING)
            if message.reset_number != reset_number:
                ring.reset_sensors()
                reset_number = message.reset_number
        frame = ring.read_frame()
        field_ut = frame.field_ut.dot(chip_to_sensor).ravel().tolist()
        is_vibrating = has_vibration(frame, ring.chip_spec)
        has_new_offsets |= bool(frame.changed_offsets)
        reading = Reading(frame.t_ns, frame.read_ns, field_ut, reset_number, is_vibrating, has_new_offsets)
        if send_reading(reading_socket, reading):
            has_new_offsets = False
        now_s = time.monotonic()
        if sensor_faults := _select_sensor_faults(frame):
            held_faults, held_until_s = sensor_faults, now_s + FAULT_HOLD_S
        elif now_s >= held_until_s:
            slow_bus_fault = ring.slow_bus_fault
            held_faults = (slow_bus_fault,) if slow_bus_fault else ()
        channel.send_heartbeat(warnings=held_faults)
        # The sensors keep no history, so a late frame is lost and the loop does not try to catch up.
        next_frame_s = max(next_frame_s + 1 / device.rate_hz, now_s)
        time.sleep(next_frame_s - now_s)


def _select_sensor_faults(frame: RingFrame) -> Faults:
    """Return the faults in `frame` that lie with a sensor.

    A late read lies with the computer, and several saturated sensors with a strong field, such as the yoke's.
    """
    saturated_count = sum(fault.code == SENSOR_SATURATED for fault in frame.faults)
    ignored_codes = (SENSOR_LATE, SENSOR_SATURATED) if saturated_count > 1 else (SENSOR_LATE,)
    return tuple(fault for fault in frame.faults if fault.code not in ignored_codes)
