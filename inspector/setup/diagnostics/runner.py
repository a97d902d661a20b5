"""Runs all checks, in the order in which to repair their faults. A failed check never stops a later one."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages.calibration import Calibration
from inspector.optic.preprocessing import Preparation
from inspector.service.device_factories import DeviceFactories
from inspector.setup.diagnostics import host_checks
from inspector.setup.diagnostics.device_checks import check_camera, check_supply
from inspector.setup.diagnostics.device_probe import probe_devices
from inspector.setup.diagnostics.results import CheckResult, Observations, evaluate_check
from inspector.setup.diagnostics.ring_checks import check_ring
from inspector.setup.diagnostics.service_probe import probe_service
from inspector.setup.service_connection import (
    connect_to_service,
    is_service_running,
    require_readable_jobs_directory,
)
from inspector.storage.calibrations import find_stale_calibrations, load_calibration
from inspector.storage.function_checks import read_latest_check
from inspector.storage.job_header import build_model_cards, compute_ring_digest
from inspector_models.bundle import find_bundle_directory, read_manifest
from inspector_models.errors import InputError


def check_robot(config: Config, factories: DeviceFactories) -> Iterator[CheckResult]:
    """Yield the result of each check of the robot in `config`.

    If a service is running, its devices are observed through it. Otherwise `factories` opens them.
    """
    device_names = [name for name, device in config.devices if device]
    yield evaluate_check(
        "configuration",
        config.devices.has_instrument,
        "a valid file that names a ring, a camera or both",
        f"one with {', '.join(device_names) or 'no devices'}",
        "write one with `inspector init`",
    )
    observations, service_calibration = Observations(), None
    try:
        if is_service_running(config):
            with connect_to_service(config) as client:
                about = client.about()
                file_config, config, service_calibration = (
                    config,
                    Config.model_validate(about.config),
                    about.calibration,
                )
                yield _check_service_settings(file_config, config)
                observations = probe_service(config, client)
        else:
            yield from host_checks.check_permissions(config)
            observations = probe_devices(config, factories)
    except (InputError, ServiceError) as error:
        advice = "no device was checked; restart or stop the service, and run this again"
        yield CheckResult("service", "failed", "a service that answers, or none", str(error), advice)
    yield from _check_instruments(config, observations)
    yield from _check_records(config, service_calibration)
    yield host_checks.check_disk(config)
    for name, health in observations.processes.items():
        yield host_checks.check_process(name, health)
    for warning in observations.warnings:
        advice = "correct that, and confirm with `inspector status`"
        yield CheckResult("service", "warning", "no warning", warning, advice)


def _check_instruments(config: Config, observations: Observations) -> Iterator[CheckResult]:
    devices = config.devices
    for name, observation in observations.supplies.items():
        yield from check_supply(name, devices.get_supplies()[name], observation)
    if devices.ring:
        model_result, preparation = host_checks.check_ring_model(config)
        yield model_result
        if observations.ring is not None:
            yield from check_ring(devices.ring, observations.ring, preparation)
    if devices.camera:
        yield host_checks.check_optic_model(config)
        if observations.image is not None:
            yield from check_camera(
                devices.camera, devices.ring, observations.image, _load_optic_limits(config)
            )


def _load_optic_limits(config: Config) -> Preparation:
    """Return the optic model's limits, or the defaults if it states none or cannot be read."""
    with suppress(ValueError):
        manifest = read_manifest(find_bundle_directory("optic", config.service.optic_model))
        return Preparation.model_validate(manifest.preparation)
    return Preparation()


def _check_records(config: Config, service_calibration: Calibration | None) -> Iterator[CheckResult]:
    """Check the calibration and the function check, which are stored in `jobs_dir`.

    A running service provides `service_calibration`, even to a user who may not read that directory.
    """
    now = datetime.now(UTC)
    if service_calibration:
        yield from host_checks.check_calibration(config, service_calibration, now)
    try:
        require_readable_jobs_directory(config)
    except InputError as error:
        check = "function check" if service_calibration else "calibration"
        yield CheckResult(check, "unknown", "read access to jobs_dir", error.message, error.hint)
        return
    try:
        if not service_calibration:
            yield from host_checks.check_calibration(config, load_calibration(config), now)
            for stale_error in find_stale_calibrations(config):
                yield CheckResult(
                    "calibration", "warning", "one for these settings", stale_error.message, stale_error.hint
                )
        if config.devices.ring:
            last_check = read_latest_check(config.service.jobs_dir)
            # A function check that passed with another calibration or model is not valid for any job.
            if last_check and last_check.means and not last_check.problem:
                digest = compute_ring_digest(config, load_calibration(config), build_model_cards(config))
                last_check = last_check if last_check.means == digest else None
            yield host_checks.evaluate_function_check(last_check, now)
    except InputError as error:
        advice = "move that file elsewhere, or the service will not start"
        yield CheckResult("records", "failed", "readable files", str(error), advice)


def _check_service_settings(file_config: Config, service_config: Config) -> CheckResult:
    changed_keys = ", ".join(
        _find_changed_keys(file_config.model_dump(mode="json"), service_config.model_dump(mode="json"))
    )
    return evaluate_check(
        "service",
        not changed_keys,
        "the settings in the configuration file",
        f"it running with a different {changed_keys}" if changed_keys else "it running with them",
        "restart the service; the checks below use the settings that it is running with",
        failure_status="warning",
    )


def _find_changed_keys(first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    for key in sorted(first.keys() | second.keys()):
        if isinstance(first.get(key), dict) and isinstance(second.get(key), dict):
            yield from (f"{key}.{subkey}" for subkey in _find_changed_keys(first[key], second[key]))
        elif first.get(key) != second.get(key):
            yield key
