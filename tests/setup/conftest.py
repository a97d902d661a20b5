import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@pytest.fixture
def short_directory():
    """A temporary directory whose path is short enough to hold Unix sockets."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def run_in_background(command_path):
    """Runs `inspector` with the given arguments for the duration of a `with` block, then sends SIGTERM."""

    @contextmanager
    def start_command(*arguments):
        command = [command_path, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()
                _, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr

    return start_command


@pytest.fixture
def write_config(short_directory):
    """Writes a robot.toml whose sockets and jobs are in `short_directory`, followed by the given text."""

    def write_file(text):
        path = short_directory / "robot.toml"
        endpoints = "".join(
            f'{name} = "ipc://{short_directory}/{name}"\n' for name in ("publish", "control", "pixels")
        )
        path.write_text(f'[service]\n{endpoints}jobs_dir = "jobs"\n{text}')
        return path

    return write_file
