"""Observes the devices through a running service, without opening or switching any of them."""

import time
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from inspector.client import Client, Subscription
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages import DeviceHealth, Health
from inspector.optic.look_classification import decode_png
from inspector.ring.readings import Readings, concatenate_readings, deserialize_readings
from inspector.setup.diagnostics.results import (
    MIN_OBSERVATION_S,
    Observations,
    RingObservation,
    SupplyObservation,
    convert_error,
    is_observation_complete,
    merge_faults,
)
from inspector.setup.service_connection import fetch_latest_health
from inspector_drivers.errors import DEFAULT_CODE, FaultRecord
from inspector_models.arrays import Floats
from inspector_models.rig import SENSOR_COUNT

WORKING_STATES = ("ok", "degraded")
STARTUP_TIMEOUT_S, STARTUP_POLL_INTERVAL_S = 20.0, 0.3


def probe_service(config: Config, client: Client) -> Observations:
    """Collect health, readings and an image through `client`. `config` is the running service's."""
    observations = Observations()
    _wait_for_startup(client)
    with closing(client.subscribe("readings")) as subscription:
        # A frozen camera is detected only at its second image, and is then reported in the health message.
        if config.devices.camera:
            observations.image = _take_snapshot(client)
        health_messages, readings = _collect_messages(subscription)
    observations.processes = dict(health_messages[-1].devices)
    observations.warnings = health_messages[-1].warnings
    if config.devices.camera:
        del observations.processes["camera"]
        camera_states = [health.devices["camera"] for health in health_messages]
        if failures := [camera for camera in camera_states if camera.state == "failed"]:
            observations.image = _get_main_fault(failures[0])
    if config.devices.ring:
        observations.ring = _observe_ring(observations.processes.pop("ring"), health_messages, readings)
    for name in config.devices.get_supplies():
        observations.supplies[name] = _observe_supply(
            config, name, observations.processes.pop(name), health_messages
        )
    return observations


def _wait_for_startup(client: Client) -> None:
    deadline_s = time.monotonic() + STARTUP_TIMEOUT_S
    while time.monotonic() < deadline_s:
        if all(device.state != "starting" for device in fetch_latest_health(client)[1].devices.values()):
            return
        time.sleep(STARTUP_POLL_INTERVAL_S)


def _collect_messages(subscription: Subscription) -> tuple[list[Health], Readings]:
    health_messages, readings = [], concatenate_readings([])
    start_s = time.monotonic()
    for topic, message in subscription:
        if topic == "health":
            health_messages.append(Health.model_validate(message))
        else:
            readings = concatenate_readings([readings, deserialize_readings(message)])
        elapsed_s = time.monotonic() - start_s
        is_ring_silent = elapsed_s >= MIN_OBSERVATION_S and not len(readings)
        if health_messages and (
            is_ring_silent or is_observation_complete(elapsed_s, _split_by_sensor(readings))
        ):
            break
    return health_messages, readings


def _split_by_sensor(readings: Readings) -> Floats:
    return readings["field_ut"].reshape(-1, SENSOR_COUNT, 3)


def _list_faults(health: DeviceHealth) -> list[FaultRecord]:
    """A problem that no driver reported, or any problem of an older service, has only a `detail` text."""
    if health.faults:
        return [FaultRecord(**fault.model_dump()) for fault in health.faults]
    return [FaultRecord(DEFAULT_CODE, health.detail)] if health.detail else []


def _get_main_fault(health: DeviceHealth, default_message: str | None = None) -> FaultRecord:
    message = default_message or f"the service reports it as {health.state}"
    return merge_faults(_list_faults(health) or [FaultRecord(DEFAULT_CODE, message)])


def _observe_ring(
    latest: DeviceHealth, health_messages: list[Health], readings: Readings
) -> RingObservation | FaultRecord:
    if latest.state == "failed" or len(readings) < 2:
        return _get_main_fault(latest, "the service has no readings from it")
    ring_states = [health.devices["ring"] for health in health_messages]
    return RingObservation(
        readings["t_ns"] / 1e9,
        _split_by_sensor(readings),
        [fault for ring in ring_states if ring.state == "degraded" for fault in _list_faults(ring)],
        yoke_was_on=any(health.yoke == "on" for health in health_messages),
    )


def _observe_supply(
    config: Config, name: str, latest: DeviceHealth, health_messages: list[Health]
) -> SupplyObservation | FaultRecord:
    if latest.state not in WORKING_STATES:
        return _get_main_fault(latest)
    coil_fault = merge_faults(faults) if (faults := _list_faults(latest)) else None
    coil = config.devices.ring_coil
    if coil and name == "ring_coil" and health_messages[-1].coils[name] == "on":
        return SupplyObservation(None, coil.current_a, coil_fault=coil_fault)
    return SupplyObservation(None, coil_fault=coil_fault)


def _take_snapshot(client: Client) -> NDArray[np.uint8] | FaultRecord:
    try:
        client.snapshot()
        png = client.snapshot()
    except ServiceError as error:
        return convert_error(error)
    return decode_png(png)
