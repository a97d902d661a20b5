"""`calibrate` and `check`: measurements on the reference slot."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import (
    escape_text,
    format_job_title,
    format_local_time,
    format_table,
    print_notice,
    track_progress,
)
from inspector.cli.options import EXIT_FAILURE, JsonOption, RobotConfigOption, load_robot_config
from inspector.cli.parsing import require_finite_option
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.config.schema import Config
    from inspector.messages import FunctionCheck
    from inspector.messages.calibration import Calibration
    from inspector.ring.readings import Readings
    from inspector.setup.calibration.records import RobotRecords
    from inspector_models.bundle import Bundle
    from inspector_models.flaw import Flaw

app = typer.Typer()
calibrate_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(calibrate_app, name="calibrate", help="Measure how the robot differs from its configuration.")

DEFAULT_PASS_TIMEOUT_S = 120
POSE_LAG_WARNING_MS = 10.0

ScanArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[SCAN]", help="Read the pass from this scan file instead of from the service."),
]
SlotLengthOption = Annotated[
    float | None, typer.Option("--slot-length-mm", help="The slot's measured length. Default: 7.")
]
SlotWidthOption = Annotated[
    float | None, typer.Option("--slot-width-mm", help="The slot's measured width. Default: 0.5.")
]
SlotDepthOption = Annotated[
    float | None, typer.Option("--slot-depth-mm", help="The slot's measured depth. Default: half the wall.")
]
PassTimeoutOption = Annotated[int, typer.Option("--limit-s", min=1, max=1200, help="Timeout for the pass.")]


@calibrate_app.command("poses")
def calibrate_poses(
    context: typer.Context,
    slot_length_mm: SlotLengthOption = None,
    slot_width_mm: SlotWidthOption = None,
    slot_depth_mm: SlotDepthOption = None,
    timeout_s: PassTimeoutOption = DEFAULT_PASS_TIMEOUT_S,
    as_json: JsonOption = False,
    config_path: RobotConfigOption = None,
) -> None:
    """Measure the delay of the poses' timestamps, by driving across the reference slot and back."""
    from inspector.messages.calibration import Calibration
    from inspector.setup.calibration.ring import compute_pose_calibration
    from inspector.setup.calibration.slot_fit import fit_slot

    config = load_robot_config(context, config_path)
    dimensions_mm = (slot_length_mm, slot_width_mm, slot_depth_mm)
    with _acquire_pass(config, None, dimensions_mm, timeout_s) as (robot, bundle, slot, readings):
        fit = fit_slot(readings, bundle, robot.config.rig.ring, slot)
        poses = compute_pose_calibration(fit, robot.calibration.pose_delay_ns / 1e6)
        _save_and_print_calibration(robot, Calibration(poses=poses), as_json)


@calibrate_app.command("ring")
def calibrate_ring(
    context: typer.Context,
    scan_path: ScanArgument = None,
    slot_length_mm: SlotLengthOption = None,
    slot_width_mm: SlotWidthOption = None,
    slot_depth_mm: SlotDepthOption = None,
    timeout_s: PassTimeoutOption = DEFAULT_PASS_TIMEOUT_S,
    as_json: JsonOption = False,
    config_path: RobotConfigOption = None,
) -> None:
    """Measure the coil's strength and the ring's radius, by driving across the reference slot and back."""
    from inspector.messages.calibration import Calibration
    from inspector.setup.calibration.reference_pass import InvalidPassError
    from inspector.setup.calibration.ring import compute_pose_lag_ms, compute_ring_calibration
    from inspector.setup.calibration.slot_fit import fit_slot
    from inspector.storage.calibrations import get_ring_settings

    config = load_robot_config(context, config_path)
    dimensions_mm = (slot_length_mm, slot_width_mm, slot_depth_mm)
    with _acquire_pass(config, scan_path, dimensions_mm, timeout_s) as (robot, bundle, slot, readings):
        fit = fit_slot(readings, bundle, robot.config.rig.ring, slot)
        ring = compute_ring_calibration(fit, get_ring_settings(robot.config))
        _save_and_print_calibration(robot, Calibration(ring=ring), as_json)
    print_notice(f"Lift-off {fit.liftoff_mm:+z.2f} mm relative to the rig; noise {fit.noise_ut:.2f} µT.")
    with suppress(InvalidPassError):  # A pass can be valid for the ring, but not for measuring the delay.
        if not scan_path and abs(lag_ms := compute_pose_lag_ms(fit)) > POSE_LAG_WARNING_MS:
            print_notice(
                f"warning: the pose delay is off by {lag_ms:.0f} ms; run `inspector calibrate poses`"
            )


@calibrate_app.command("camera")
def calibrate_camera(
    context: typer.Context,
    slot_length_mm: SlotLengthOption = None,
    direction_deg: Annotated[
        float, typer.Option("--direction-deg", help="Direction of the yoke's field on the plate.")
    ] = 0,
    as_json: JsonOption = False,
    config_path: RobotConfigOption = None,
) -> None:
    """Measure the pixel size and the flat field (the brightness across an empty image).

    Stop the robot with the camera's reference slot in the centre of the image, and the yoke's field across
    the slot. The yoke magnetises the steel, so never use the ring's reference slot.
    """
    from inspector.messages.calibration import Calibration
    from inspector.optic.classifier_factory import open_classifier
    from inspector.setup.calibration.camera import measure_camera_calibration
    from inspector.setup.calibration.records import open_robot_records
    from inspector.setup.calibration.reference_slot import build_reference_slot
    from inspector.setup.service_connection import get_local_keys

    local_config = load_robot_config(context, config_path)
    require_finite_option("--direction-deg", direction_deg)
    with open_robot_records(local_config, requires_service=True) as robot:
        config = robot.config
        assert robot.client
        if not config.devices.camera:
            raise InputError("this robot has no camera", code="device_absent")
        slot = build_reference_slot(config.plate.plate_thickness_mm, slot_length_mm)
        _require_no_requested_job(robot)
        classifier = open_classifier(config.service.optic_model, config.rig.optic, config.plate)
        print_notice("Imaging the camera's reference slot. Keep the robot still.")
        camera = measure_camera_calibration(
            robot.client, get_local_keys(local_config), config, classifier, slot, direction_deg
        )
        _save_and_print_calibration(robot, Calibration(camera=camera), as_json)


@calibrate_app.command("show")
def show_calibration(
    context: typer.Context, as_json: JsonOption = False, config_path: RobotConfigOption = None
) -> None:
    """Print the calibration that is in use."""
    from inspector.setup.calibration.records import open_robot_records
    from inspector.setup.service_connection import fetch_latest_health
    from inspector.storage.calibrations import list_stale_calibrations

    config = load_robot_config(context, config_path)
    with open_robot_records(config, requires_service=False) as robot:
        if robot.client:
            _, health = fetch_latest_health(robot.client)
            warnings = [warning for warning in health.warnings if "calibration" in warning]
        else:
            warnings = list(map(str, list_stale_calibrations(config)))
    if as_json:
        print(robot.calibration.model_dump_json())
    else:
        missing_rows = [[name, "none", ""] for name, part in robot.calibration if part is None]
        print(format_table(_build_calibration_rows(robot.config, robot.calibration) + missing_rows))
    for warning in warnings:
        print_notice(f"warning: {warning}")


@app.command("check")
def check_ring_function(
    context: typer.Context,
    scan_path: ScanArgument = None,
    record: Annotated[
        bool, typer.Option("--record", help="Apply a check from a scan file to jobs, like a live check.")
    ] = False,
    slot_length_mm: SlotLengthOption = None,
    slot_width_mm: SlotWidthOption = None,
    slot_depth_mm: SlotDepthOption = None,
    timeout_s: PassTimeoutOption = DEFAULT_PASS_TIMEOUT_S,
    as_json: JsonOption = False,
    config_path: RobotConfigOption = None,
) -> None:
    """Check that the ring detects and sizes the reference slot, before and after a job."""
    from inspector.setup.calibration.function_check import run_function_check

    config = load_robot_config(context, config_path)
    dimensions_mm = (slot_length_mm, slot_width_mm, slot_depth_mm)
    will_save = record or not scan_path
    with _acquire_pass(config, scan_path, dimensions_mm, timeout_s, will_save) as (
        robot,
        bundle,
        slot,
        readings,
    ):
        check = run_function_check(readings, bundle, robot.config.rig.ring, robot.calibration.ring, slot)
        job_ids = robot.save_check(check) if will_save else None
    if as_json:
        print(
            json.dumps(check.model_dump(mode="json") | {"passed": not check.problem, "check_after": job_ids})
        )
    else:
        print(_format_check(check, will_save))
    raise typer.Exit(EXIT_FAILURE if check.problem else 0)


def _format_check(check: FunctionCheck, is_saved: bool) -> str:
    if check.problem:
        outcome = f"FAILED: {escape_text(check.problem)}."
    else:
        outcome = (
            f"Passed: the slot's measured depth is {check.found_depth_mm:.2f} mm "
            f"(expected {check.expected_depth_mm:.2f} ± {check.tolerance_mm:.2f} mm)."
        )
    if not is_saved:
        return f"{outcome}\nThis check is from a file, so it applies to no job. Use --record to apply it."
    effect = "invalidates" if check.problem else "applies to"
    return f"{outcome}\nThis check {effect} the jobs since the previous check, and those until the next one."


@contextmanager
def _acquire_pass(
    config: Config,
    scan_path: Path | None,
    slot_dimensions_mm: tuple[float | None, float | None, float | None],
    timeout_s: float,
    will_save: bool = True,
) -> Iterator[tuple[RobotRecords, Bundle, Flaw, Readings]]:
    """Yield the robot, its ring model, the slot, and the readings from `scan_path` or from a live pass.

    Everything else is validated first, so that the user does not drive a pass that must be rejected.
    """
    from inspector.setup.calibration.pass_collector import read_pass_file
    from inspector.setup.calibration.records import open_robot_records
    from inspector.setup.calibration.reference_pass import InvalidPassError, RingFaultError
    from inspector.setup.calibration.reference_slot import build_reference_slot
    from inspector_models.bundle import Bundle

    with open_robot_records(config, requires_service=not scan_path) as robot:
        rig = robot.config.rig.ring
        slot = build_reference_slot(rig.plate_thickness_mm, *slot_dimensions_mm)
        if will_save:
            _require_no_requested_job(robot)
        bundle = Bundle(robot.config.service.ring_model, rig)
        try:
            readings, warnings = (
                read_pass_file(scan_path) if scan_path else (_collect_pass(robot, timeout_s), [])
            )
            for warning in warnings:
                print_notice(f"warning: {warning}")
            yield robot, bundle, slot, readings
        except (InvalidPassError, RingFaultError) as error:
            if scan_path:
                error.message = f"{scan_path}: {error.message}"
            error.hint = f"{error.hint}. Nothing was stored." if error.hint else "nothing was stored"
            raise


def _collect_pass(robot: RobotRecords, timeout_s: float) -> Readings:
    from inspector.ring.readings import concatenate_readings
    from inspector.setup.calibration.pass_collector import REQUESTED_LEG_RADII, PassCollector
    from inspector.setup.service_connection import suspend_open_job

    assert robot.client
    if not robot.config.devices.ring:
        raise InputError("this robot has no ring", code="device_absent")
    radius_mm = robot.config.rig.ring.sensor_radius_mm
    leg_mm = REQUESTED_LEG_RADII * radius_mm
    with suspend_open_job(robot.client), closing(robot.client.subscribe("readings")) as subscription:
        print_notice(
            f"Starting {leg_mm / 2:.0f} mm before the reference slot, drive {leg_mm:.0f} mm straight across "
            f"its centre, then back in reverse. Keep a steady 30 to 100 mm/s. The timeout is {timeout_s:g} s."
        )
        collector = PassCollector(subscription, radius_mm, timeout_s)
        chunks = track_progress(collector, "reference pass", lambda: collector.completed_fraction)
        return concatenate_readings(list(chunks))


def _require_no_requested_job(robot: RobotRecords) -> None:
    """The service also rejects a calibration during a started job, but only after the pass was driven."""
    from inspector.setup.service_connection import fetch_open_requested_job

    if robot.client and (summary := fetch_open_requested_job(robot.client)):
        raise ServiceError(
            f"job {format_job_title(summary)} is open",
            code="job_open",
            hint="end it with `inspector job end`",
        )


def _save_and_print_calibration(robot: RobotRecords, new_parts: Calibration, as_json: bool) -> None:
    path = robot.save_calibration(new_parts)
    if as_json:
        print(new_parts.model_dump_json(exclude_none=True))
    else:
        print(format_table(_build_calibration_rows(robot.config, new_parts)))
        print(f"Stored in {escape_text(path)}, and in use from now on.")


def _build_calibration_rows(config: Config, calibration: Calibration) -> list[list[str]]:
    from inspector.config.schema import apply_ring_calibration

    rows = []
    if ring := calibration.ring:
        radius_mm = apply_ring_calibration(config.rig.ring, ring).sensor_radius_mm
        summary = (
            f"coil {ring.coil_strength:.0%} of the rig's, radius {radius_mm:.2f} mm ({ring.radius_scale:.1%})"
        )
        rows.append(["ring", format_local_time(ring.date), summary])
    if poses := calibration.poses:
        rows.append(["poses", format_local_time(poses.date), f"timestamps {poses.delay_ms:z.1f} ms late"])
    if camera := calibration.camera:
        brightness = [value for row in camera.flat_field for value in row]
        summary = (
            f"{camera.um_per_px:g} µm per pixel, "
            f"brightness {min(brightness):.0%} to {max(brightness):.0%} of its mean"
        )
        rows.append(["camera", format_local_time(camera.date), summary])
    return rows
