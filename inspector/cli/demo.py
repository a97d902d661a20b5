"""`demo`: an emulated robot drives in one thread, while the terminal follows as an ordinary subscriber."""

import math
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.options import EXIT_FAILURE
from inspector.cli.page import serving_page
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from rich.console import Console

    from inspector.bench.robot import Robot
    from inspector.client import Client

app = typer.Typer()

REDRAW_INTERVAL_S = 0.2


@app.command("demo")
def run_demo(
    is_headless: Annotated[
        bool, typer.Option("--headless", help="Print only the final table, without the live map.")
    ] = False,
    max_duration_s: Annotated[
        float | None, typer.Option("--seconds", min=0, max=1e6, help="Stop after at most this many seconds.")
    ] = None,
    publish_endpoint: Annotated[
        str | None, typer.Option("--publish", metavar="ENDPOINT", help="The service's publish endpoint.")
    ] = None,
    jobs_directory: Annotated[
        Path | None, typer.Option("--jobs", metavar="DIR", help="Save the job in this directory.")
    ] = None,
) -> None:
    """Run the real service on emulated devices, while a robot scans a plate with known defects.

    The exit status is 1 if the robot finishes its route and a result is wrong.
    """
    from rich.console import Console

    from inspector.bench import demo
    from inspector.bench.bench import run_bench
    from inspector.bench.robot import Robot
    from inspector.bench.witness import match_flaws, wait_until_ready
    from inspector.cli.demo_view import build_comparison_table
    from inspector.page.listener import ListenError
    from inspector_models.validation import convert_os_errors, make_directory

    deadline_s = time.monotonic() + (math.inf if max_duration_s is None else max_duration_s)
    publish_endpoint = _validate_endpoint(publish_endpoint) if publish_endpoint else _find_publish_endpoint()
    if jobs_directory:
        make_directory(jobs_directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False)
    print_line = partial(console.print, markup=False, emoji=False, soft_wrap=True)
    print_line(f"Emulated devices on a simulated plate. Publishing on {publish_endpoint}")

    with ExitStack() as stack:
        bench = stack.enter_context(
            run_bench(demo.PLANTED, settings={"service": {"publish": publish_endpoint}})
        )
        try:
            listener = stack.enter_context(serving_page(bench.config))
        except ListenError:
            listener = stack.enter_context(serving_page(bench.config, port=0))
        print_line(listener.startup_message)
        client = stack.enter_context(bench.connect())
        robot = stack.enter_context(Robot(bench, client))
        job_id = client.start_job(
            "Demo",
            demo.AREA,
            new_plate=True,
            asset=f"Simulated plate, {demo.LENGTH_MM} × {demo.WIDTH_MM} mm",
            datum="The plate's lower left corner, with +x along its length",
            notes="The devices are emulated, and the defects are planted.",
        )
        wait_until_ready(client)
        has_finished = _drive_route(robot, client, deadline_s, None if is_headless else console)
        result = client.end_job()
        matches = match_flaws(demo.PLANTED, result.defects)
        console.print(build_comparison_table(matches, result.coverage, has_finished))
        is_interactive = not is_headless and sys.stdin.isatty() and sys.stdout.isatty()
        if has_finished and max_duration_s is None and is_interactive:
            print_line(f"The live page stays available at {listener.url} until you press Enter.")
            with suppress(KeyboardInterrupt):
                sys.stdin.readline()
        if jobs_directory:
            # Copy the job: a service run in that directory would load its last job and calibration.
            bench.close()
            job_directory = jobs_directory / job_id
            with convert_os_errors(jobs_directory):
                shutil.copytree(bench.config.service.jobs_dir / job_id, job_directory)
            print_line(
                f"The job is in {job_directory}. Pass that to `inspector report` or `inspector replay`."
            )
    if has_finished and any(demo.grade_match(match) != "right" for match in matches):
        raise typer.Exit(EXIT_FAILURE)


def _validate_endpoint(publish_endpoint: str) -> str:
    from pydantic import ValidationError

    from inspector.config.schema import ServiceConfig

    try:
        return ServiceConfig(publish=publish_endpoint).publish
    except ValidationError as error:
        raise InputError(
            "--publish is not an endpoint on this computer",
            code="invalid_option",
            expected="tcp://127.0.0.1:PORT or ipc://PATH",
            actual=publish_endpoint,
        ) from error


def _find_publish_endpoint() -> str:
    """Return the default endpoint, or a free one if another demo is using the default."""
    from inspector.bench.endpoints import find_free_endpoint
    from inspector.messages.fields import PUBLISH_ENDPOINT

    try:
        return find_free_endpoint(int(PUBLISH_ENDPOINT.rpartition(":")[2]))
    except OSError:
        return find_free_endpoint()


def _drive_route(robot: Robot, client: Client, deadline_s: float, console: Console | None) -> bool:
    """Return whether the robot finished its route before `deadline_s` or an interrupt."""
    from concurrent.futures import ThreadPoolExecutor

    from inspector.bench.demo import run_demo_route
    from inspector.bench.robot import RobotHaltedError

    with ThreadPoolExecutor(1) as executor:
        route_future = executor.submit(run_demo_route, robot, client)
        try:
            with suppress(KeyboardInterrupt):
                _display_messages(client, route_future, deadline_s, console)
        finally:
            robot.halt_event.set()
    if isinstance(route_future.exception(), RobotHaltedError):
        return False
    route_future.result()
    return True


def _display_messages(
    client: Client, route_future: Future[None], deadline_s: float, console: Console | None
) -> None:
    """Draw the published messages on `console`, if any, until the route ends or `deadline_s` passes."""
    from rich.live import Live

    from inspector.bench import demo
    from inspector.cli.demo_view import MapView

    view = MapView(demo.LENGTH_MM, demo.WIDTH_MM)
    with ExitStack() as stack:
        subscription = stack.enter_context(closing(client.subscribe()))
        live_display = console and stack.enter_context(Live(view, console=console, auto_refresh=False))
        last_redraw_s = 0.0
        for topic, message in subscription:
            view.handle_message(topic, message)
            now_s = time.monotonic()
            if route_future.done() or now_s > deadline_s:
                return
            if live_display and now_s - last_redraw_s > REDRAW_INTERVAL_S:
                last_redraw_s = now_s
                live_display.refresh()
