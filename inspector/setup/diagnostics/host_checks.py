"""Checks of the host: permissions, models, stored records, disk space and the service's processes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from inspector.config.devices import RingDevice
from inspector.config.schema import Config
from inspector.messages import DeviceHealth, FunctionCheck
from inspector.messages.calibration import Calibration
from inspector.optic.classifier_factory import open_classifier
from inspector.ring.preparation import Preparation
from inspector.setup.diagnostics.results import CheckResult, CheckStatus, evaluate_check
from inspector.setup.service_connection import find_existing_jobs_ancestor
from inspector.storage.function_checks import is_recent
from inspector_models.bundle import SIZER_DIRECTORY, Bundle, Instrument, find_bundle_directory, read_manifest
from inspector_models.errors import InputError

# What each reading adds to the recording and to the map while the robot drives.
RECORDING_BYTES_PER_READING, MAP_BYTES_PER_READING = 280, 170
DEFAULT_RATE_HZ = RingDevice.model_fields["rate_hz"].default
MIN_FREE_SPACE_H, WORKING_DAY_H = 1, 8
MAX_CALIBRATION_AGE_DAYS = 30
EXPECTED_MODEL = "a model for this rig that passes its self-test"


def check_permissions(config: Config) -> Iterator[CheckResult]:
    """Check that this user can read and write the devices and `jobs_dir` in `config`.

    This does not apply to a running service, which has its own user and reports a problem in its health.
    """
    devices, paths = config.devices, []
    if devices.ring:
        paths += [devices.ring.bus, *devices.ring.kernel_buses]
    paths += [supply.port for supply in devices.get_supplies().values() if supply.driver in ("korad", "scpi")]
    if devices.camera and devices.camera.driver == "v4l2":
        paths.append(devices.camera.path)
    paths.append(str(find_existing_jobs_ancestor(config)))
    inaccessible_paths = [Path(path) for path in paths if not os.access(path, os.R_OK | os.W_OK)]
    yield from map(_describe_inaccessible_path, inaccessible_paths)
    if not inaccessible_paths:
        yield CheckResult(
            "permissions", "ok", "read and write access to each device and jobs_dir", "that access"
        )


def _describe_inaccessible_path(path: Path) -> CheckResult:
    expected = f"read and write access to {path}"
    if not path.exists():
        return CheckResult(
            "permissions", "failed", expected, "no such device", "plug it in, or correct the name"
        )
    if path.is_dir():
        advice = "this matters only if this user runs the service; the installed service has its own user"
        return CheckResult("permissions", "warning", expected, "permission denied", advice)
    advice = "run this with sudo"
    with suppress(KeyError):
        advice = f"run `sudo usermod -aG {path.group()} $USER`, and log in again"
    return CheckResult("permissions", "failed", expected, "permission denied", advice)


def check_ring_model(config: Config) -> tuple[CheckResult, Preparation | None]:
    """Load the ring model in `config` with its sizer. Returns the result and, if it loaded, its limits."""
    name = config.service.ring_model
    try:
        bundle = Bundle(name, config.rig.ring)
        bundle.load_submodel(SIZER_DIRECTORY)
        return _describe_valid_model("ring", name), bundle.parse_preparation(Preparation)
    except InputError as error:
        return _describe_invalid_model("ring", error), None


def check_optic_model(config: Config) -> CheckResult:
    """Check that the optic model in `config` loads for the configured rig."""
    try:
        open_classifier(config.service.optic_model, config.rig.optic)
    except InputError as error:
        return _describe_invalid_model("optic", error)
    return _describe_valid_model("optic", config.service.optic_model)


def _describe_valid_model(instrument: Instrument, name: str) -> CheckResult:
    trained_on = read_manifest(find_bundle_directory(instrument, name)).trained_on.partition(":")[0]
    return CheckResult(f"{instrument} model", "ok", EXPECTED_MODEL, f"{name}, trained on {trained_on}")


def _describe_invalid_model(instrument: Instrument, error: InputError) -> CheckResult:
    found = str(InputError(error.message, code=error.code, expected=error.expected, actual=error.actual))
    advice = error.hint or f"check {instrument}_model, or install the model again"
    return CheckResult(f"{instrument} model", "failed", EXPECTED_MODEL, found, advice)


def check_calibration(config: Config, calibration: Calibration, now: datetime) -> Iterator[CheckResult]:
    """Check that each part of `calibration` that the devices in `config` need is recent at the time `now`."""
    devices_by_part = {
        "ring": config.devices.ring,
        "poses": config.devices.ring,
        "camera": config.devices.camera,
    }
    for name in filter(devices_by_part.get, devices_by_part):
        part = getattr(calibration, name)
        yield evaluate_check(
            f"{name} calibration",
            bool(part) and -1 <= (now - part.date).days < MAX_CALIBRATION_AGE_DAYS,
            f"one from the last {MAX_CALIBRATION_AGE_DAYS} days",
            f"one from {part.date:%Y-%m-%d}" if part else "none",
            f"run `inspector calibrate {name}`" + (", and check this computer's date" if part else ""),
            failure_status="warning",
        )


def evaluate_function_check(check: FunctionCheck | None, now: datetime) -> CheckResult:
    """Return whether the latest function `check` exists, passed, and is recent at the time `now`."""
    expected, advice = "a recent one that passed", "run `inspector check` before the job"
    if not check:
        return CheckResult("function check", "warning", expected, "none", advice)
    found = f"one from {check.date.astimezone():%Y-%m-%d %H:%M}"
    if check.problem:
        found += f" that failed: {check.problem}"
        return CheckResult(
            "function check", "failed", expected, found, f"repair or calibrate the ring, and {advice}"
        )
    return evaluate_check("function check", is_recent(check, now), expected, found, advice, "warning")


def check_disk(config: Config) -> CheckResult:
    """Check that the free space and the recording quota in `config` are enough for a working day."""
    directory, expected = find_existing_jobs_ancestor(config), f"space for {WORKING_DAY_H} h of recording"
    if not directory.is_dir():
        return CheckResult(
            "disk", "failed", expected, f"that {directory} is not a directory", "check jobs_dir"
        )
    readings_per_h = 3600 * (config.devices.ring.rate_hz if config.devices.ring else DEFAULT_RATE_HZ)
    free_h = (
        shutil.disk_usage(directory).free
        / (RECORDING_BYTES_PER_READING + MAP_BYTES_PER_READING)
        / readings_per_h
    )
    quota_h = config.service.recordings_quota_bytes / RECORDING_BYTES_PER_READING / readings_per_h
    return evaluate_check(
        "disk",
        min(free_h, quota_h) >= WORKING_DAY_H,
        expected,
        f"space for {free_h:.1f} h in {directory}, and a quota that retains the last {quota_h:.1f} h",
        "move old jobs elsewhere" if free_h < WORKING_DAY_H else "raise recordings_quota_mb",
        failure_status="failed" if free_h < MIN_FREE_SPACE_H else "warning",
    )


def check_process(name: str, health: DeviceHealth) -> CheckResult:
    """Check the `health` of the service's component `name`, which is not a device.

    Missing poses are only a warning, since the robot's controller may not be running yet.
    """
    found = f"{health.state}: {health.detail}" if health.detail else health.state
    if name == "poses":
        advice = "start the robot's controller, and have it send 10 or more poses a second"
        return evaluate_check(
            name, health.state == "ok", "the robot's position", found, advice, failure_status="warning"
        )
    failure_status: CheckStatus = "warning" if health.state == "degraded" else "failed"
    return evaluate_check(
        name, health.state == "ok", "the state ok", found, "see the service's log", failure_status
    )
