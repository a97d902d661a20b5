"""`run`, `status`, `coil-off`, `keys` and `schema`: running the service, and controlling access to it."""

import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import (
    escape_text,
    format_job_title,
    format_table,
    print_notice,
    serialize_error,
)
from inspector.cli.options import (
    JsonOption,
    RobotConfigArgument,
    RobotConfigOption,
    build_device_factories,
    find_config_path,
    load_robot_config,
)
from inspector.cli.page import serve_page_in_background
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.config.schema import Config
    from inspector.messages import About, Health, JobSummary

app = typer.Typer()

COIL_MAY_BE_ON_HINT = "A coil that is not listed as off may still be on, so cut its power"


@app.command("run")
def start_service(
    context: typer.Context, config_argument: RobotConfigArgument = None, config_path: RobotConfigOption = None
) -> None:
    """Run the inspection service until it is interrupted."""
    from inspector.config.devices import NO_INSTRUMENT_MESSAGE
    from inspector.service.coils.shutdown import save_last_config
    from inspector.service.startup import run_service
    from inspector.setup.service_connection import is_service_running

    config = load_robot_config(context, config_argument, config_path)
    if not config.devices.has_instrument:
        path = find_config_path(context, config_argument, config_path)
        raise InputError(f"{path}: {NO_INSTRUMENT_MESSAGE}", code="invalid_config")
    if is_service_running(config):  # Two services polling one I2C bus would corrupt each other's readings.
        raise ServiceError(f"another service is running at {config.service.control}", code="service_running")
    factories = build_device_factories(context)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    save_last_config(config)
    run_service(config, factories, background_context=serve_page_in_background(config))


@app.command("status")
def show_status(
    context: typer.Context,
    config_argument: RobotConfigArgument = None,
    config_path: RobotConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show whether the service is inspecting, and if not, why.

    The exit status is 1 if the service does not respond.
    """
    from inspector.setup.service_connection import connect_to_service, fetch_latest_health

    config = load_robot_config(context, config_argument, config_path)
    try:
        with connect_to_service(config) as client:
            job_id, health = fetch_latest_health(client)
            about = client.about()
            # The assessment process answers job queries. If it is down, the request would only time out.
            is_job_readable = job_id and health.devices["assess"].state in ("ok", "degraded")
            summary = client.fetch_summary(job_id) if is_job_readable else None
    except (InputError, ServiceError) as error:
        if as_json:
            print(json.dumps({"inspecting": False, **serialize_error(error)}))
        raise
    if as_json:
        details = {
            "job": job_id,
            "version": about.version,
            "summary": summary and summary.model_dump(mode="json"),
            "calibration": about.calibration.model_dump(mode="json"),
        }
        print(json.dumps(health.model_dump() | details))
    else:
        print(_format_status(job_id, health, about, summary))


def _format_status(job_id: str | None, health: Health, about: About, summary: JobSummary | None) -> str:
    from inspector.messages.reasons import get_reason_text

    lines = [
        f"INSPECTING, at up to {health.max_speed_mm_s:g} mm/s" if health.inspecting else "NOT INSPECTING"
    ]
    lines += [f"  {reason.name}: {reason.advice}" for reason in map(get_reason_text, health.why_not)]
    lines += [f"  warning: {escape_text(warning)}" for warning in health.warnings]
    dates = [f"{name} {part.date:%Y-%m-%d}" for name, part in about.calibration if hasattr(part, "date")]
    summary_rows = [
        [
            "job",
            f"{format_job_title(summary)}, defects: {summary.defects}" if summary else job_id or "none open",
        ],
        ["coils", ", ".join(f"{name} {state}" for name, state in health.coils.items()) or "none configured"],
        ["calibration", ", ".join(dates) or "none"],
        ["dropped", ", ".join(f"{count} {name}" for name, count in health.drops.items() if count) or "none"],
    ]
    device_rows = [
        [name, device.state, "" if device.age_s is None else f"{device.age_s:.1f} s ago", device.detail or ""]
        for name, device in health.devices.items()
    ]
    return "\n".join([*lines, "", format_table(summary_rows), "", format_table(device_rows)])


@app.command("coil-off")
def run_coil_off(
    context: typer.Context, config_argument: RobotConfigArgument = None, config_path: RobotConfigOption = None
) -> None:
    """Switch every coil off, and read its state back.

    A running service then holds the coils off until a job is started.
    """
    from inspector.service.coils.shutdown import load_last_config

    try:
        config = load_last_config() or load_robot_config(context, config_argument, config_path)
    except InputError as config_error:
        # An error elsewhere in the file must not prevent switching off the supplies that can be read from it.
        error = InputError(f"{config_error}. {COIL_MAY_BE_ON_HINT}", code="coil_may_be_on")
        try:
            supplies_config = load_robot_config(context, config_argument, config_path, supplies_only=True)
        except InputError:
            raise error from config_error
        _switch_coils_off(context, supplies_config)
        raise error from config_error
    _switch_coils_off(context, config)


def _switch_coils_off(context: typer.Context, config: Config) -> None:
    from inspector.setup.coil_off import force_coils_off, hold_ring_coil_off

    # systemd sets SERVICE_RESULT when it runs this command after a stop. A restart must then resume normally.
    if "SERVICE_RESULT" not in os.environ and not hold_ring_coil_off(config):
        print_notice("warning: the ring's coil will switch on when the service next starts")
    result = force_coils_off(config, build_device_factories(context))
    coil_names = [*result.held_by_service, *result.switched_directly]
    print(", ".join(f"{name} is off" for name in coil_names) or "no supply is configured")
    if result.held_by_service:
        print("The service holds them off until a job is started.")
    if result.is_service_unresponsive:
        print_notice("warning: the service did not confirm this, and may switch a coil on again; stop it")


@app.command("keys")
def create_keys(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for the key files.")
    ] = Path(),
) -> None:
    """Create a key pair for the service, or for one of its clients."""
    from inspector.keys import create_key_files

    public_path, secret_path = create_key_files(output_directory, name)
    print(f"Copy {public_path} to the other end of the connection. Keep {secret_path} private to {name}.")


@app.command("schema")
def print_schemas() -> None:
    """Print the JSON Schemas of all messages."""
    from inspector.messages import build_json_schemas

    print(json.dumps(build_json_schemas(), indent=1))
