"""Endpoints for a trial service that do not collide with those of a real one."""

import socket
from pathlib import Path

LOOPBACK = "127.0.0.1"


def build_service_settings(bench_directory: Path) -> dict[str, str]:
    """Return a `[service]` table that keeps the sockets and jobs inside `bench_directory`."""
    endpoints = {name: f"ipc://{bench_directory}/{name}" for name in ("publish", "control", "pixels")}
    return endpoints | {"jobs_dir": str(bench_directory / "jobs")}


def find_free_endpoint(port: int = 0) -> str:
    """Return a loopback TCP endpoint on `port`, or on any free port if it is 0.

    Raises OSError if `port` is in use.
    """
    with socket.create_server((LOOPBACK, port)) as probe:
        return f"tcp://{LOOPBACK}:{probe.getsockname()[1]}"
