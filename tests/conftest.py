import io
import json
import os
import re
import shlex
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

from inspector import VERSION
from inspector.analysis.scans import analyze_readings
from inspector.cli.main import main
from inspector.config.schema import Config
from inspector.formats.scans import SCAN_COLUMNS
from inspector.messages import JobPlan
from inspector.messages.calibration import Calibration
from inspector.storage.job_header import JobHeader, build_model_cards
from inspector_models.bundle import Bundle
from inspector_models.rig import load_reference_rig
from tests.support.waiting import wait_until_true

pytest_plugins = ["inspector.bench.fixtures"]

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_directory():
    """External reference data. It lies beside the checkout and is never part of it."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "reference").is_dir():
        pytest.skip("the outside reference data (../shared) is absent")
    return directory


@pytest.fixture(scope="session")
def ring_bundle():
    return Bundle("default", load_reference_rig().ring)


@pytest.fixture(scope="session")
def analyze_chunks(ring_bundle):
    """Runs chunks of readings through both stages, with the default model."""
    return lambda *chunks, cell_map=None: analyze_readings(
        chunks, ring_bundle, load_reference_rig().ring, cell_map
    )


@pytest.fixture(scope="session")
def make_header():
    """Builds the header of a job on the reference ring; keyword arguments replace its fields."""
    config = Config.model_validate({"devices": {"ring": {"bus": "none"}}})
    default_header = JobHeader(
        job="job",
        plan=JobPlan(),
        started=datetime.now(UTC),
        requested=True,
        previous=None,
        boot_id="first",
        version=VERSION,
        config=config,
        calibration=Calibration(),
        models=build_model_cards(config),
        slot_depth_mm=0.5,
        check_before=None,
    )
    return lambda **fields: default_header.model_copy(update=fields)


@pytest.fixture(scope="session")
def command_path():
    return str(Path(sys.executable).with_name("inspector"))


@pytest.fixture(scope="session")
def run_inspector(command_path):
    """Runs the installed command. With --json, `lines` holds what it printed."""

    def run_command(*arguments, status=0):
        result = subprocess.run([command_path, *map(str, arguments)], capture_output=True, text=True)
        return check_command_result(result, status)

    return run_command


@pytest.fixture(scope="session")
def invoke_inspector():
    """Like `run_inspector`, but calls the command's `main` in this process, which saves the imports."""

    def invoke_main(*arguments, status=0):
        argv = ["inspector", *map(str, arguments)]
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.object(sys, "argv", argv),
            mock.patch.dict(os.environ),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            warnings.catch_warnings(record=True) as caught_warnings,
            pytest.raises(SystemExit) as system_exit,
        ):
            main()
        assert not caught_warnings, [str(warning) for warning in caught_warnings]
        texts = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
        result = subprocess.CompletedProcess(argv, system_exit.value.code or 0, *texts)
        return check_command_result(result, status)

    return invoke_main


def check_command_result(result, expected_status):
    assert "Traceback" not in result.stderr, result.stderr
    assert "Warning" not in result.stderr, result.stderr
    assert result.returncode == expected_status, result.stderr
    is_json = "--json" in result.args
    result.lines = [json.loads(line) for line in result.stdout.splitlines()] if is_json else None
    return result


@pytest.fixture(scope="session")
def read_documented_commands():
    """Returns the arguments of each `inspector` command in a page's code blocks, optional ones included."""

    def read_commands(page):
        blocks = "".join((Path(__file__).resolve().parents[1] / page).read_text().split("```")[1::2])
        lines = re.findall(r"(?:^|[ /])inspector ([a-z-].*)", blocks, re.MULTILINE)
        return [shlex.split(re.sub(r"[][]|;.*", "", line), comments=True) for line in lines]

    return read_commands


@pytest.fixture(scope="session")
def format_scan():
    """Formats readings as the text of a scan file."""

    def format_readings(readings):
        columns = [readings["t_ns"] / 1e9, readings["xy_mm"], readings["heading_deg"], readings["field_ut"]]
        rows = [",".join(f"{value:.3f}" for value in row) for row in np.column_stack(columns)]
        return "\n".join([",".join(SCAN_COLUMNS), *rows]) + "\n"

    return format_readings


@pytest.fixture(scope="session")
def wait_until():
    return wait_until_true


@pytest.fixture(scope="session")
def scan_until_found():
    """Drives along x to `x_mm`, and returns the sized defects once there are `count`.

    Like a real controller, it drives the track again only if the service reports a gap there, as it does
    when the operating system delays the sensors' process. A miss in inspected steel fails at once.
    """

    def scan_track(client, robot, x_mm, count=1):
        start_mm = robot.get_pose()[0]
        for end_mm in (x_mm, start_mm, x_mm, start_mm, x_mm):
            robot.move_to(end_mm, 0)
            sized = [defect for defect in client.fetch_defects() if defect.depth_mm]
            if len(sized) >= count and end_mm == x_mm:
                return sized
            coverage = client.fetch_coverage()
            assert len(sized) >= count or {gap.reason for gap in coverage.gaps} - {"no_background"}, coverage
        pytest.fail(f"expected {count} sized defects, got {len(sized)}; the coverage is {coverage}")

    return scan_track
