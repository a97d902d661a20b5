"""The bench workflow in the technician's manual, run exactly as written."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

MANUAL_PATH = Path(__file__).resolve().parents[2] / "docs/technician.md"


@contextmanager
def run_shell_in_background(script, **options):
    with subprocess.Popen(
        ["bash", "-ec", script], stdout=subprocess.PIPE, text=True, process_group=0, **options
    ) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGINT)


def test_documented_workflow_from_a_wired_robot_to_a_report(command_path, wait_until):
    bench_script, service_script, job_script = re.findall(
        r"```sh\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL
    )[:3]
    # The path of a Unix socket must be short, which tmp_path is not.
    with tempfile.TemporaryDirectory() as working_directory:
        search_path = f"{Path(command_path).parent}:{os.environ['PATH']}"
        options = {"cwd": working_directory, "env": os.environ | {"PATH": search_path, "USER": "day shift"}}
        with run_shell_in_background(bench_script, **options) as bench_shell:
            assert any("ready" in line for line in bench_shell.stdout)
            with run_shell_in_background(service_script, **options) as service_shell:
                assert any("http://127.0.0.1" in line for line in service_shell.stdout)
                wait_until(Path(working_directory, "practice/control").exists, 60)
                stdout = subprocess.check_output(["bash", "-ec", job_script], text=True, **options)
        (report_path,) = Path(working_directory).glob("report-*.json")
        result = json.loads(report_path.read_text())
    assert stdout.count("Passed: the slot's measured depth") == 2
    assert "had the same defects" in stdout
    assert (result["verdict"]["outcome"], [defect["shape"] for defect in result["defects"]]) == (
        "defects",
        ["rectangle"],
    )
