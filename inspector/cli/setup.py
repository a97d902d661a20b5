"""`init`, `doctor` and `benchmark`: configuring a robot, and checking its devices and its computer."""

import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import Result, escape_text, format_table, print_notice
from inspector.cli.options import (
    EXIT_FAILURE,
    EXIT_INVALID_INPUT,
    INSTALLED_CONFIG_PATH,
    LOCAL_CONFIG_PATH,
    JsonOption,
    RobotConfigArgument,
    RobotConfigOption,
    build_device_factories,
    find_config_path,
    get_bench_directory,
    load_optional_robot_config,
    load_robot_config,
)
from inspector.cli.parsing import require_writable_path
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.bench.capacity import Measurement
    from inspector.config.devices import Devices
    from inspector.config.schema import Config
    from inspector.service.device_factories import DeviceFactories
    from inspector.setup.diagnostics.results import CheckResult
    from inspector.setup.discovery import DiscoveredDevices, DiscoveryPlan

app = typer.Typer()

# The label and the colour of each check status.
STATUS_STYLES = {
    "ok": ("ok", "green"),
    "warning": ("warning", "yellow"),
    "unknown": ("NOT KNOWN", "yellow"),
    "failed": ("FAILED", "red"),
}
STATUS_COLUMN_WIDTH, CHECK_COLUMN_WIDTH = 10, 21
REFERENCE_DEVICES = {"ring": {"bus": "none"}, "yoke": {"port": "none"}, "camera": {"path": "none"}}


@app.command("init")
def create_config(
    context: typer.Context,
    config_argument: RobotConfigArgument = None,
    config_path: Annotated[
        Path | None,
        typer.Option("--config", metavar="FILE", help=f"The file to write. Default: ./{LOCAL_CONFIG_PATH}."),
    ] = None,
    skip_names: Annotated[
        list[str] | None,
        typer.Option("--skip", metavar="NAME", help="Do not open devices whose name contains NAME."),
    ] = None,
    yoke: Annotated[
        str | None,
        typer.Option("--yoke", metavar="NAME", help="The yoke's supply, by part of its name or identity."),
    ] = None,
    ring_coil: Annotated[
        str | None,
        typer.Option(
            "--ring-coil", metavar="NAME", help="The ring coil's supply, by part of its name or identity."
        ),
    ] = None,
    ring_coil_a: Annotated[
        float | None, typer.Option("--ring-coil-a", help="The ring coil's current.")
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option("--camera", metavar="NAME", help="The magneto-optic camera, by part of its name."),
    ] = None,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", help="Do not ask before opening serial ports.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Find the devices, and write a configuration file.

    No coil is energised. If the service is running, its settings are written instead.
    """
    from inspector.atomic_io import write_text_atomically
    from inspector.setup.config_template import render_config_text
    from inspector.setup.device_selection import (
        DeviceHints,
        build_discovered_settings,
        fetch_service_settings,
    )
    from inspector_models.validation import convert_os_errors

    bench_directory = get_bench_directory(context)
    if config_argument or config_path:
        path = find_config_path(context, config_argument, config_path)
    else:
        path = (bench_directory or Path()) / LOCAL_CONFIG_PATH
    require_writable_path(path, overwrite, "name another file, or replace it with --force")
    if bool(ring_coil) != (ring_coil_a is not None):
        raise InputError("--ring-coil and --ring-coil-a go together", code="invalid_option")
    factories = build_device_factories(context)
    if service_config := _find_running_service_config(context, path, factories):
        settings, notes = fetch_service_settings(service_config)
    else:
        discovered = _discover_devices_interactively(factories, skip_names or [], is_confirmed)
        hints = DeviceHints(yoke, ring_coil, ring_coil_a, camera)
        settings, notes = build_discovered_settings(discovered, hints, factories.default_settings)
    if camera_settings := settings["devices"].get("camera"):
        camera_settings.setdefault("offset_mm", (0, 0))  # Replaces the template's example offset.
    with convert_os_errors(path):
        write_text_atomically(path, render_config_text(settings))
    print(f"\nWrote {path}, with {', '.join(settings['devices'])}.")
    bench_options = ["--bench", str(bench_directory)] if bench_directory else []
    doctor_command = shlex.join(["inspector", *bench_options, "doctor", str(path)])
    if (
        not bench_directory
        and os.path.lexists(INSTALLED_CONFIG_PATH)
        and path.resolve() != INSTALLED_CONFIG_PATH
    ):
        notes.append(
            f"The installed service reads {INSTALLED_CONFIG_PATH}. Move the file there and restart it."
        )
    for note in [*notes, f"Then check the robot with: {doctor_command}"]:
        print(f"- {escape_text(note)}")


def _find_running_service_config(
    context: typer.Context, path: Path, factories: DeviceFactories
) -> Config | None:
    """Look for a service at the endpoints of the file to replace, the default file, and a new file."""
    from inspector.config.schema import Config
    from inspector.setup.service_connection import is_service_running

    candidates = []
    for candidate_path in (path, None):
        with suppress(InputError):
            candidates.append(load_robot_config(context, candidate_path))
    candidates.append(Config.model_validate({"service": factories.default_settings.get("service", {})}))
    return next(filter(is_service_running, candidates), None)


def _discover_devices_interactively(
    factories: DeviceFactories, skip_names: list[str], is_confirmed: bool
) -> DiscoveredDevices:
    from inspector.setup.discovery import discover_devices, plan_discovery

    plan = plan_discovery(factories.system_root, skip_names)
    _print_discovery_plan(plan)
    if plan.serial_ports and not is_confirmed and sys.stdin.isatty():
        typer.confirm("Continue?", abort=True)
    print("Found:")
    return discover_devices(
        plan,
        factories,
        lambda path, description: print(escape_text(f"  {path.name}: {description}"), flush=True),
    )


def _print_discovery_plan(plan: DiscoveryPlan) -> None:
    bus_paths = [bus.path for bus in plan.buses]
    paths_by_step = {
        "Probe for a multiplexer at 0x70 to 0x77, and identify the chips behind it": bus_paths,
        "Send *IDN? at 9600 baud. Opening a port restarts some motor controllers": plan.serial_ports,
        "Query the available image sizes": plan.cameras,
    }
    print("No coil will be energised. To avoid opening a device, use --skip with part of its name.")
    for step, paths in paths_by_step.items():
        if paths:
            print(f"{step}:", *(escape_text(str(path)) for path in paths), sep="\n  ")
    for path, reason in plan.skipped.items():
        print(escape_text(f"Skip {path}: {reason}."))


@app.command("doctor")
def run_doctor(
    context: typer.Context,
    config_argument: RobotConfigArgument = None,
    config_path: RobotConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the whole robot, and say what to repair.

    Stand the robot on defect-free steel, outside the area to inspect. With the service stopped, the ring's
    coil is on for up to 8 s, and the yoke carries 50 mA for under 1 s. With the service running, nothing is
    switched.
    """
    from inspector.setup.diagnostics.device_probe import ProbeInterruptedError
    from inspector.setup.diagnostics.results import CheckResult
    from inspector.setup.diagnostics.runner import check_robot

    path = find_config_path(context, config_argument, config_path)
    try:
        config = load_robot_config(context, path)
    except InputError as error:
        advice = "correct it, or recreate it with `inspector init --force`; nothing else was checked"
        _print_check_results(
            [CheckResult("configuration", "failed", "a valid file", str(error), advice)], as_json
        )
        raise typer.Exit(EXIT_INVALID_INPUT) from error
    factories = build_device_factories(context)
    if sys.stderr.isatty():
        print_notice("The checks take about 10 s. Keep the robot still, on defect-free steel.")
    try:
        status_counts = _print_check_results(check_robot(config, factories), as_json)
    except ProbeInterruptedError as error:
        raise ServiceError(str(error), code="interrupted") from error
    raise typer.Exit(EXIT_FAILURE if status_counts["failed"] else 0)


def _print_check_results(results: Iterable[CheckResult], as_json: bool) -> Counter[str]:
    """Print each of `results` as it arrives, and return the number with each status."""
    status_counts: Counter[str] = Counter()
    for result in results:
        status_counts[result.result] += 1
        typer.echo(json.dumps(result._asdict()) if as_json else _format_check_result(result))
    if not as_json:
        totals = (
            f"{label}: {status_counts[status]}"
            for status, (label, _) in STATUS_STYLES.items()
            if status_counts[status]
        )
        print("\n" + ", ".join(totals))
    return status_counts


def _format_check_result(result: CheckResult) -> str:
    label, color = STATUS_STYLES[result.result]
    text = escape_text(
        f"{result.check:{CHECK_COLUMN_WIDTH}} expected {result.expected}; found {result.found}"
    )
    indent = " " * (STATUS_COLUMN_WIDTH + CHECK_COLUMN_WIDTH)
    advice = f"\n{indent} -> {escape_text(result.advice)}" if result.advice else ""
    return typer.style(label.ljust(STATUS_COLUMN_WIDTH), fg=color) + text + advice


@app.command("benchmark")
def run_benchmark(
    context: typer.Context,
    config_argument: RobotConfigArgument = None,
    config_path: RobotConfigOption = None,
    duration_s: Annotated[
        float, typer.Option("--seconds", min=4, max=600, help="How long to process simulated readings.")
    ] = 10,
    as_json: JsonOption = False,
) -> None:
    """Measure whether this computer is fast enough for the configured devices.

    No device is opened. Run it with the robot's controller running and the service stopped: the limits are
    half of the CPU time that other programs leave free. The exit status is 1 if the computer is too slow.
    """
    from inspector.bench.capacity import measure_capacity
    from inspector.config.devices import NO_INSTRUMENT_MESSAGE
    from inspector.config.schema import Config

    config = load_optional_robot_config(context, config_argument, config_path)
    rig_name = "your rig" if config else "the reference rig, because there is no configuration file"
    config = config or Config.model_validate({"devices": REFERENCE_DEVICES})
    if not config.devices.has_instrument:
        raise InputError(NO_INSTRUMENT_MESSAGE, code="invalid_config")
    instruments = _describe_instruments(config.devices)
    duration_note = f" This takes about {duration_s + 3:.0f} s." if config.devices.ring else ""
    print_notice(f"Timing this computer on simulated input for {rig_name}.{duration_note}")
    measurements = measure_capacity(config, duration_s)
    keeps_up = all(measurement.keeps_up for measurement in measurements)
    if as_json:
        records = list(map(_serialize_measurement, measurements))
        print(json.dumps({"rig": instruments, "keeps_up": keeps_up, "measures": records}))
    else:
        print(format_table(list(map(_build_measurement_row, measurements))))
        for advice in dict.fromkeys(
            measurement.advice for measurement in measurements if not measurement.keeps_up
        ):
            print(f"-> {advice}")
        print(f"This computer is {'fast enough' if keeps_up else 'TOO SLOW'} for {instruments}.")
    raise typer.Exit(0 if keeps_up else EXIT_FAILURE)


def _describe_instruments(devices: Devices) -> str:
    descriptions = []
    if ring := devices.ring:
        descriptions.append(f"a ring of {ring.chip.upper()} at {ring.rate_hz:g} Hz")
    if camera := devices.camera:
        descriptions.append(f"a camera of {camera.width_px}x{camera.height_px} pixels")
    return " and ".join(descriptions)


def _serialize_measurement(measurement: Measurement) -> Result:
    keeps_up = measurement.keeps_up
    return asdict(measurement) | {"keeps_up": keeps_up, "advice": None if keeps_up else measurement.advice}


def _build_measurement_row(measurement: Measurement) -> list[str]:
    return [
        "ok" if measurement.keeps_up else "TOO SLOW",
        measurement.what,
        f"{measurement.found:7.2f} {measurement.unit}",
        f"{measurement.bound} {measurement.limit:.0f}",
    ]
