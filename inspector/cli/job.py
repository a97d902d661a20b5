"""`job` and `look`: the commands that are used during an inspection."""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import (
    escape_text,
    format_defect,
    format_job_title,
    format_local_time,
    format_table,
    print_notice,
)
from inspector.cli.options import EXIT_FAILURE, JsonOption, RobotConfigOption, load_robot_config
from inspector.cli.parsing import parse_job_plan, require_finite_option, require_writable_path
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.client import Client
    from inspector.messages import Image, JobResult, JobSummary

app = typer.Typer()
job_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(job_app, name="job", help="Start, end and list inspection jobs.")

JOB_LIST_HEADER = ["job", "started", "state", "defects", "function check", "recording", "name", "asset"]
SHAPE_DESCRIPTIONS = {
    "none": "no defect is visible",
    "unknown": "the image could not be classified, so this position is NOT inspected",
}


@job_app.command("start")
def start_job(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    asset: Annotated[str, typer.Option("--asset", help="The tank, pipe or plate to inspect.")] = "",
    operator: Annotated[str, typer.Option("--operator", help="The person who inspects it.")] = "",
    datum: Annotated[str, typer.Option("--datum", help="The origin and directions of x and y.")] = "",
    notes: Annotated[str, typer.Option("--notes", help="Notes for the report.")] = "",
    area: Annotated[
        str | None,
        typer.Option(
            "--area",
            metavar="'X,Y X,Y...'",
            help="The area to inspect, in mm: two opposite corners, or an outline.",
        ),
    ] = None,
    frame: Annotated[int, typer.Option("--frame", help="The odometry frame of the area's coordinates.")] = 0,
    is_new_plate: Annotated[
        bool,
        typer.Option("--new-plate", help="This is different steel, which no earlier look has magnetised."),
    ] = False,
    end_open_job: Annotated[
        bool, typer.Option("--end-open", help="If another started job is open, end it first.")
    ] = False,
    config_path: RobotConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a job."""
    from inspector.setup.service_connection import connect_to_service, fetch_open_requested_job

    plan = parse_job_plan(area, frame, name=name, asset=asset, operator=operator, datum=datum, notes=notes)
    with connect_to_service(load_robot_config(context, config_path)) as client:
        if open_job := fetch_open_requested_job(client):
            if not end_open_job:
                raise ServiceError(
                    f"job {format_job_title(open_job)} is open",
                    code="job_open",
                    hint="end it with `inspector job end`, or use --end-open",
                )
            print_notice(f"Ending job {format_job_title(open_job)}.")
        job_id = client.start_job(area=plan.area, new_plate=is_new_plate, **plan.model_dump(exclude={"area"}))
    print(json.dumps({"job": job_id}) if as_json else f"Started job {job_id} {plan.name!r}.")


@job_app.command("end")
def end_job(
    context: typer.Context, config_path: RobotConfigOption = None, as_json: JsonOption = False
) -> None:
    """End the open job, and show its defects and the area that was not inspected."""
    from inspector.setup.service_connection import connect_to_service, fetch_latest_health

    with connect_to_service(load_robot_config(context, config_path)) as client:
        open_job_id, _ = fetch_latest_health(client)
        if not open_job_id:
            raise ServiceError("no job is open", code="no_job", hint="`inspector job list` shows ended jobs")
        result = client.end_job()
    print(result.model_dump_json() if as_json else _format_job_result(result))
    if not result.saved:
        raise ServiceError(
            f"job {result.job} was not completely saved to disk",
            code="storage_failed",
            hint="run `inspector doctor`",
        )


def _format_job_result(result: JobResult) -> str:
    from inspector.messages.published import get_severity_key
    from inspector.messages.reasons import get_reason_text

    defects = sorted((defect for defect in result.defects if defect.status == "active"), key=get_severity_key)
    lines = [f"Ended job {result.job}. Defects: {len(defects)}."]
    lines += [f"  {format_defect(defect.model_dump())}" for defect in defects]
    gap_areas_mm2: dict[str, float] = defaultdict(float)
    for gap in result.coverage.gaps:
        gap_areas_mm2[get_reason_text(gap.reason).name] += gap.area_mm2
    inspected_mm2 = result.coverage.inspected_mm2
    lines.append(f"Inspected: {inspected_mm2:.0f} mm²." if inspected_mm2 else "NOTHING was inspected.")
    if gap_areas_mm2:
        lines.append(f"NOT inspected: {sum(gap_areas_mm2.values()):.0f} mm².")
        lines += [f"  {reason}: {area_mm2:.0f} mm²" for reason, area_mm2 in gap_areas_mm2.items()]
    return "\n".join(lines)


@job_app.command("list")
def list_jobs(
    context: typer.Context,
    show_all: Annotated[
        bool, typer.Option("--all", help="Include automatically opened jobs that have no defects.")
    ] = False,
    config_path: RobotConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the jobs, oldest first."""
    from inspector.setup.service_connection import (
        connect_to_service,
        is_service_running,
        require_readable_jobs_directory,
    )
    from inspector.storage.job_index import read_job_summaries

    config = load_robot_config(context, config_path)
    if is_service_running(config):
        with connect_to_service(config) as client:
            summaries, error_messages = client.fetch_jobs()
    else:
        require_readable_jobs_directory(config)
        summaries, error_messages = read_job_summaries(config.service.jobs_dir)
    visible_summaries = [summary for summary in summaries if show_all or summary.requested or summary.defects]
    if as_json:
        for summary in visible_summaries:
            print(summary.model_dump_json())
    else:
        rows = list(map(_build_job_row, visible_summaries))
        print(format_table([JOB_LIST_HEADER, *rows]) if rows else "No job has been started.")
        if hidden_count := len(summaries) - len(visible_summaries):
            print(f"--all shows {hidden_count} more, which were opened automatically and have no defects.")
    for error_message in error_messages:
        print_notice(f"error: {error_message}")
    raise typer.Exit(EXIT_FAILURE if error_messages else 0)


def _build_job_row(summary: JobSummary) -> list[str]:
    return [
        summary.job,
        format_local_time(summary.started),
        "ended" if summary.ended else "not ended",
        str(summary.defects),
        "FAILED" if summary.function_check == "failed" else summary.function_check,
        "REMOVED by the quota" if summary.recording_removed else f"{summary.recording_bytes / 1e6:.1f} MB",
        summary.plan.name if summary.requested else f"({summary.plan.name or 'opened automatically'})",
        summary.plan.asset,
    ]


@app.command("look")
def take_look(
    context: typer.Context,
    direction_deg: Annotated[
        float,
        typer.Option("--direction-deg", help="The direction to which you have rotated the yoke's field."),
    ] = 0,
    current_a: Annotated[
        float | None, typer.Option("--current-a", help="The yoke's current. Default: the service chooses it.")
    ] = None,
    image_path: Annotated[
        Path | None, typer.Option("--save", metavar="FILE.jpg", help="Save the image to this file.")
    ] = None,
    config_path: RobotConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Magnetise the steel under the camera, and classify the shape of any defect there.

    The robot must stand still. Scan with the ring first, because it cannot inspect magnetised steel.
    """
    from inspector.messages import MIN_CURRENT_A
    from inspector.setup.service_connection import connect_to_service

    config = load_robot_config(context, config_path)
    # Every option is validated before the look, because magnetising the steel cannot be undone.
    require_finite_option("--direction-deg", direction_deg)
    if current_a is not None and not MIN_CURRENT_A <= current_a < math.inf:
        raise InputError(
            "invalid --current-a",
            code="invalid_option",
            expected=f"at least {MIN_CURRENT_A:g} A",
            actual=f"{current_a:g} A",
        )
    if image_path:
        if image_path.suffix.lower() not in (".jpg", ".jpeg"):
            raise InputError(
                f"{image_path}: the image is a JPEG", code="invalid_option", hint="end the file name in .jpg"
            )
        require_writable_path(image_path, overwrite=False, exists_hint="name another file")
    with connect_to_service(config) as client:
        if sys.stderr.isatty():
            print_notice("Taking a look. Keep the robot still.")
        image = client.look(direction_deg, current_a)
        if as_json:
            print(image.model_dump_json())
        if image.error:
            raise ServiceError(f"the look failed: {escape_text(image.error)}", code="look_failed")
        if not as_json:
            print(_format_look(image))
        if image_path:
            _save_look_image(client, image, image_path)


def _save_look_image(client: Client, image: Image, path: Path) -> None:
    from inspector_models.validation import convert_os_errors

    latest_look = client.fetch_picture()
    if not latest_look or latest_look[0].look_id != image.look_id:
        raise ServiceError(
            "the service no longer has this look's image",
            code="request_expired",
            hint="it is in the job's recording",
        )
    with convert_os_errors(path), path.open("xb") as file:
        file.write(latest_look[1])


def _format_look(image: Image) -> str:
    probability = (image.probabilities or {}).get(image.shape)
    description = SHAPE_DESCRIPTIONS.get(image.shape, escape_text(image.shape))
    confidence = f" (probability {min(probability, 0.99):.0%})" if probability else ""
    lines = [f"At {image.x_mm:.1f},{image.y_mm:.1f} with {image.current_a:g} A: {description}{confidence}."]
    if image.defect_id is not None:
        lines.append(f"This is defect {image.defect_id}.")
    if image.directions_deg:
        directions = ", ".join(f"{direction_deg:.0f}°" for direction_deg in image.directions_deg)
        lines.append(
            f"Tested here with the field at {directions}. A crack parallel to the field is not visible."
        )
    if image.next_direction_deg is not None:
        lines.append(f"Rotate the yoke to {image.next_direction_deg:.0f}°, and take another look.")
    return "\n".join(lines)
