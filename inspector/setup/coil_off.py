"""Switching every coil off, whether the service is running, hung or stopped."""

import time
from contextlib import closing, suppress
from typing import NamedTuple

from inspector.atomic_io import COILS_HELD_OFF_FILE_NAME, write_text_atomically
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.service.coils.shutdown import switch_coils_off
from inspector.service.device_factories import DeviceFactories
from inspector.setup.service_connection import connect_to_service, is_service_running, subscribe_to_service
from inspector_models.errors import InputError

TOTAL_TIMEOUT_S = 10.0
FIRST_REQUEST_TIMEOUT_S = 0.4
RETRY_TIMEOUT_S = 1.0
READ_BACK_TIMEOUT_S = 2.0


class CoilOffResult(NamedTuple):
    """The names of the coils that were read back as off, by who switched them off."""

    held_by_service: list[str]  # The service keeps these off until a job is started.
    switched_directly: list[str]
    is_service_unresponsive: bool  # A service is running, but it did not confirm the request.


def hold_ring_coil_off(config: Config) -> bool:
    """Keep a stopped service, which may be about to restart, from switching the ring's coil on at its start.

    Return False if the marker file could not be written to the jobs directory of `config`.
    """
    if config.devices.ring_coil and not is_service_running(config):
        try:
            write_text_atomically(config.service.jobs_dir / COILS_HELD_OFF_FILE_NAME, "")
        except OSError:
            return False
    return True


def force_coils_off(config: Config, factories: DeviceFactories) -> CoilOffResult:
    """Switch off every supply in `config`, through the service or through a port opened by `factories`.

    A coil guard keeps its serial port while its service starts, hangs or exits, so both routes are tried
    alternately. Raise ServiceError if a coil is not confirmed off within `TOTAL_TIMEOUT_S`.
    """
    deadline_s = time.monotonic() + TOTAL_TIMEOUT_S
    is_first_attempt = True
    while True:
        held_ports, is_unresponsive = {}, False
        with suppress(InputError, ServiceError):
            if is_unresponsive := is_service_running(config):
                request_timeout_s = FIRST_REQUEST_TIMEOUT_S if is_first_attempt else RETRY_TIMEOUT_S
                held_ports = _request_coils_off(config, request_timeout_s)
                is_unresponsive = False
        # The configuration may name other supplies than those that the service was started with.
        held_supplies = {
            name: None
            for name, supply in config.devices.get_supplies().items()
            if supply.port in held_ports.values()
        }
        remaining_config = config.model_copy(
            update={"devices": config.devices.model_copy(update=held_supplies)}
        )
        # A frozen guard never releases its port. Sharing a live guard's port can only make it switch off too.
        must_share_port = is_unresponsive and not is_first_attempt
        open_serial = factories.open_shared_serial if must_share_port else factories.open_serial
        try:
            switch_coils_off(
                remaining_config, open_serial, timeout_s=0 if is_first_attempt else RETRY_TIMEOUT_S
            )
            remaining_names = list(remaining_config.devices.get_supplies())
            return CoilOffResult(list(held_ports), remaining_names, is_unresponsive)
        except ServiceError as error:
            if time.monotonic() > deadline_s:
                if is_unresponsive:
                    service_hint = "the service did not confirm it either, so stop the service and try again"
                    error.hint = "; ".join(filter(None, [error.hint, service_hint]))
                raise
        is_first_attempt = False


def _request_coils_off(config: Config, timeout_s: float) -> dict[str, str]:
    """Ask the service to hold its coils off. Return each coil's serial port once all are read back as off."""
    with (
        closing(subscribe_to_service(config, "health", READ_BACK_TIMEOUT_S)) as subscription,
        connect_to_service(config, timeout_s) as client,
    ):
        client.coils_off()
        request_time_ns = time.monotonic_ns()
        devices = client.about().config["devices"]
        for _, health in subscription:
            if health["t_ns"] > request_time_ns and set(health["coils"].values()) <= {"off"}:
                return {name: devices[name]["port"] for name in health["coils"]}
            if time.monotonic_ns() - request_time_ns > 1e9 * READ_BACK_TIMEOUT_S:
                break
    raise ServiceError(
        f"the service did not read its coils back as off within {READ_BACK_TIMEOUT_S:g} s",
        code="coil_may_be_on",
    )
