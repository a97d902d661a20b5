"""Fixtures for pytest. Load them with `pytest_plugins = ["inspector.bench.fixtures"]` in your conftest.py."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import pytest

from inspector.bench.bench import Bench, run_bench
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready
from inspector.client import Client
from inspector_models.flaw import Planted


class RunningBench(NamedTuple):
    """A bench with its connected client and its robot."""

    bench: Bench
    client: Client
    robot: Robot


@pytest.fixture
def start_bench() -> Iterator[Callable[..., RunningBench]]:
    """Give a function that takes the arguments of `run_bench` and returns a `RunningBench`.

    It returns once the service is ready and the robot reports poses. All is stopped after the test.
    """
    with ExitStack() as stack:

        def start_service(planted: Sequence[Planted] = (), **options: Any) -> RunningBench:
            bench = stack.enter_context(run_bench(planted, **options))
            client = stack.enter_context(bench.connect(clock_ns=bench.plate.read_wall_clock_ns))
            robot = stack.enter_context(Robot(bench, client))
            wait_until_ready(client)
            return RunningBench(bench, client, robot)

        yield start_service
