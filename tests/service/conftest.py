import time
import uuid
from contextlib import contextmanager

import msgpack
import pytest
import zmq

from inspector.bench.bench import run_bench
from inspector.bench.fixtures import RunningBench
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready


@pytest.fixture(scope="session")
def open_bench():
    """Like `start_bench`, but as a context manager, so that a module's tests can share one bench."""

    @contextmanager
    def open_running_bench(planted=(), **options):
        with run_bench(planted, **options) as bench, bench.connect() as client, Robot(bench, client) as robot:
            wait_until_ready(client)
            yield RunningBench(bench, client, robot)

    return open_running_bench


@pytest.fixture(scope="session")
def send_raw_command():
    """Sends one command without the client library, as a controller in another language would."""

    def send_command(bench, body):
        with zmq.Context() as context, context.socket(zmq.REQ) as socket:
            socket.linger, socket.rcvtimeo = 0, 10_000
            socket.connect(bench.config.service.control)
            socket.send(body if isinstance(body, bytes) else msgpack.packb(body))
            return msgpack.unpackb(socket.recv())

    return send_command


@pytest.fixture(scope="session")
def request_look(send_raw_command):
    """Requests a look, and returns the reply without waiting for the look's result."""

    def send_request(bench, **fields):
        defaults = {"op": "look", "look_id": uuid.uuid4().hex, "expires_ns": time.monotonic_ns() + 10**10}
        return send_raw_command(bench, defaults | fields)

    return send_request
