"""The package as a robot gets it: a wheel in a new environment, run far from the checkout."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def test_the_demo_runs_from_a_wheel_without_the_extras(tmp_path):
    def run_command(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    assert run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT)[0] == 0
    assert run_command(sys.executable, "-m", "venv", "robot")[0] == 0
    (wheel,) = tmp_path.glob("*.whl")
    assert (
        run_command("robot/bin/pip", "install", "--constraint", CHECKOUT / "constraints.txt", wheel)[0] == 0
    )

    options = (
        "--headless",
        "--seconds",
        "15",
        "--jobs",
        "jobs",
        "--publish",
        f"ipc://{tmp_path}/publish",
    )
    status, output = run_command("robot/bin/inspector", "demo", *options)
    assert (status, "found 1" in output) == (0, True), output
    assert run_command("robot/bin/inspector", "report", *(tmp_path / "jobs").iterdir())[0] == 0
    status, output = run_command("robot/bin/inspector", "train", "ring", "--out", "model")
    assert status == 1
    assert 'pip install ".[train]"' in output
