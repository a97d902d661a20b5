"""Which clients may connect, how fast they may send, and what they see of a stopped service."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import pytest
import zmq

from inspector.bench.bench import run_bench
from inspector.bench.endpoints import find_free_endpoint
from inspector.client import Client, ClientKeys, ServiceSilent, Subscription
from inspector.service.network.control_server import ControlServer


def assert_not_admitted(endpoints, keys):
    subscription = Subscription(endpoints["publish"], timeout_s=1.5, keys=keys)
    with closing(subscription), pytest.raises(ServiceSilent):
        next(subscription)
    with pytest.raises(ServiceSilent):
        Client(endpoints["publish"], endpoints["control"], timeout_s=0.5, keys=keys)


def test_only_listed_clients_are_admitted_and_a_stopped_service_is_an_error(
    run_inspector, invoke_inspector, tmp_path
):
    run_inspector("keys", "service", "--out", tmp_path)
    for name in ("controller", "unlisted"):
        invoke_inspector("keys", name, "--out", tmp_path)
    assert (tmp_path / "service.key_secret").stat().st_mode & 0o077 == 0
    assert "exists" in invoke_inspector("keys", "service", "--out", tmp_path, status=2).stderr
    endpoints = {name: find_free_endpoint() for name in ("publish", "control", "pixels")}
    keys = {"secret": tmp_path / "service.key_secret", "clients": [tmp_path / "controller.key"]}
    with run_bench(ring=False, settings={"service": {**endpoints, "keys": keys}}) as bench:
        bench.keys = ClientKeys(tmp_path / "service.key", tmp_path / "controller.key_secret")
        with bench.connect() as client, closing(client.subscribe()) as subscription:
            assert next(subscription)[0] == "health"
            assert client.fetch_defects() == []
        unlisted_keys = ClientKeys(tmp_path / "service.key", tmp_path / "unlisted.key_secret")
        with ThreadPoolExecutor() as pool:
            list(pool.map(assert_not_admitted, [endpoints] * 2, [None, unlisted_keys]))

        with bench.connect(timeout_s=2) as client:
            bench.close()
            assert bench.service.exitcode == 0
            with pytest.raises(ServiceSilent):
                next(client.defects())


@pytest.mark.parametrize(
    ("operation", "limit", "expected_error"),
    [
        ("clock", 2000, "more than 2000 messages in a second"),
        ("about", 20, "more than 20 requests in a second"),
    ],
)
def test_commands_above_the_rate_limit_are_refused_until_the_next_second(
    tmp_path, operation, limit, expected_error
):
    endpoint, now_s = f"ipc://{tmp_path}/control", 1.0
    with (
        closing(ControlServer(endpoint, None, clock_s=lambda: now_s)) as server,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as client_socket,
    ):
        client_socket.connect(endpoint)

        def is_command_accepted():
            client_socket.send(msgpack.packb({"op": operation}))
            return server.receive_command() is not None

        assert all(is_command_accepted() for _ in range(limit))
        assert not is_command_accepted()
        refusal = msgpack.unpackb(client_socket.recv())
        assert (refusal["error"], refusal["code"], refusal["retry"]) == (expected_error, "busy", True)
        now_s += 1
        assert is_command_accepted()
