"""Observes the devices by opening them directly, while no service is running."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from threading import Event

import numpy as np
from numpy.typing import NDArray

from inspector.atomic_io import SERVICE_LOCK_FILE_NAME, acquire_write_lock
from inspector.config.devices import CameraDevice, RingDevice
from inspector.config.schema import Config
from inspector.service.coils.supplies import open_coil
from inspector.service.device_factories import DeviceFactories
from inspector.service.workers.camera import open_camera
from inspector.service.workers.ring import open_ring
from inspector.setup.diagnostics.results import (
    Observations,
    RingObservation,
    SupplyObservation,
    append_coil_warning,
    convert_error,
    is_observation_complete,
)
from inspector.setup.signals import catch_stop_signals
from inspector_drivers.camera.protocol import MonitoredCamera
from inspector_drivers.errors import DeviceError, FaultRecord
from inspector_drivers.ring.chip import SENSOR_LATE
from inspector_drivers.supplies.coil import Coil
from inspector_drivers.supplies.coil_identity import PROBE_CURRENT_A
from inspector_models.coordinates import build_chip_to_sensor_matrix
from inspector_models.errors import InputError

DRIVER_ERRORS = (DeviceError, InputError, OSError)  # a custom driver may raise the last two


class ProbeInterruptedError(Exception):
    """A signal stopped the probe. The message names any supply that was not read back as off."""


def probe_devices(config: Config, factories: DeviceFactories) -> Observations:
    """Open each device in `config` with `factories`, test it, and leave the coils switched off.

    Raises ProbeInterruptedError if a signal arrives while a coil may be on.
    """
    devices, observations = config.devices, Observations()
    with _hold_service_lock(config), catch_stop_signals() as stop_event:
        # The yoke is first: it may have been left on, and its field disturbs the sensors until they restart.
        if devices.yoke:
            observations.supplies["yoke"] = _probe_supply(
                config, "yoke", PROBE_CURRENT_A, factories, stop_event
            )
        if (ring := devices.ring) and not stop_event.is_set():

            def observe_ring() -> None:
                observations.ring = _probe_ring(ring, factories, stop_event)

            if coil := devices.ring_coil:
                observations.supplies["ring_coil"] = _probe_supply(
                    config, "ring_coil", coil.current_a, factories, stop_event, concurrent_task=observe_ring
                )
            if not observations.ring and not stop_event.is_set():
                observe_ring()
    if stop_event.is_set():
        # The user who interrupts must still be told of a coil that could not be switched off.
        faults = [fault for fault in observations.supplies.values() if isinstance(fault, FaultRecord)]
        fault_texts = [append_coil_warning(str(fault), fault) for fault in faults]
        raise ProbeInterruptedError("; ".join(["interrupted", *fault_texts]))
    if devices.camera:
        observations.image = _probe_camera(devices.camera, factories)
    return observations


@contextmanager
def _hold_service_lock(config: Config) -> Iterator[None]:
    """A service that is still starting, or that has other endpoints, does not answer but holds this lock."""
    lock_path = config.service.jobs_dir / SERVICE_LOCK_FILE_NAME
    with ExitStack() as stack:
        if os.access(lock_path, os.W_OK):
            stack.enter_context(acquire_write_lock(lock_path, blocking=False))
        yield


def _probe_supply(
    config: Config,
    name: str,
    current_a: float,
    factories: DeviceFactories,
    stop_event: Event,
    concurrent_task: Callable[[], None] | None = None,
) -> SupplyObservation | FaultRecord:
    """Return an observation only if the coil is read back as off at the end, and otherwise the fault."""
    voltage_limit_v = config.devices.get_supplies()[name].voltage_limit_v
    try:
        with closing(open_coil(config.devices, name, factories.open_serial)) as coil:
            observation = _drive_coil(
                coil, current_a, voltage_limit_v, lambda: not stop_event.is_set(), concurrent_task
            )
            coil.switch_off()
    except DRIVER_ERRORS as error:
        return convert_error(error)
    return observation


def _drive_coil(
    coil: Coil,
    current_a: float,
    voltage_limit_v: float,
    should_continue: Callable[[], bool],
    concurrent_task: Callable[[], None] | None,
) -> SupplyObservation:
    try:
        reading = coil.apply_current(current_a, voltage_limit_v, should_continue)
        if concurrent_task:
            with ThreadPoolExecutor() as pool:
                future = pool.submit(concurrent_task)
                while not wait([future], timeout=0).done:
                    reading = coil.check_current(should_continue)
                future.result()
        coil.ramp_off(should_continue)
    except DeviceError as error:
        return SupplyObservation(coil.identity, coil_fault=convert_error(error))
    resistance_ohm = reading.voltage_v / reading.current_a if reading.current_a else None
    return SupplyObservation(coil.identity, reading.current_a, resistance_ohm)


def _probe_ring(
    device: RingDevice, factories: DeviceFactories, stop_event: Event
) -> RingObservation | FaultRecord:
    try:
        with closing(open_ring(device, factories.open_bus)) as ring:
            frames = [ring.read_frame()]
            start_s = due_s = time.monotonic()
            while not stop_event.wait(due_s - time.monotonic()):
                frames.append(ring.read_frame())
                if is_observation_complete(due_s - start_s, np.array([frame.field_ut for frame in frames])):
                    break
                due_s = max(due_s + 1 / device.rate_hz, time.monotonic())
    except DRIVER_ERRORS as error:
        return convert_error(error)
    faults_by_sensor = {
        fault.sensor: fault for frame in frames for fault in frame.faults if fault.code != SENSOR_LATE
    }
    to_sensor = build_chip_to_sensor_matrix(device.axes or ring.chip_spec.default_axes)
    return RingObservation(
        np.array([frame.t_ns for frame in frames]) / 1e9,
        np.array([frame.field_ut for frame in frames]) @ to_sensor,
        [*faults_by_sensor.values(), *filter(None, [ring.slow_bus_fault])],
    )


def _probe_camera(device: CameraDevice, factories: DeviceFactories) -> NDArray[np.uint8] | FaultRecord:
    try:
        with closing(MonitoredCamera(open_camera(device, factories.open_capture))) as camera:
            camera.capture_frame_after(time.monotonic_ns())  # detecting a frozen image takes two
            return camera.capture_frame_after(time.monotonic_ns()).pixels
    except DRIVER_ERRORS as error:
        return convert_error(error)
