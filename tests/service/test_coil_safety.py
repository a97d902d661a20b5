"""The yoke is off at the start, at every exit and after any error, as the emulated supply observes it."""

import os
import signal
import time
from contextlib import closing

import pytest
from serial import Serial

from inspector.bench.witness import wait_until_ready
from inspector.client import Refused

# The lease of 0.5 s, plus the supply's serial exchanges. The on-time limit of 8 s cannot satisfy it.
LEASE_EXPIRY_TIMEOUT_S = 2.0
OBSERVATION_NS = 1_000_000_000  # twice the lease


@pytest.fixture(scope="module")
def shared_bench(open_bench):
    with open_bench(ring=False) as running_bench:
        yield running_bench


@pytest.fixture
def bench(shared_bench):
    """The shared bench, ready for a look. If the last test ended its service, a new one is started."""
    bench, client, _ = shared_bench
    if not bench.service.is_alive():
        bench.start_service()
        bench.connect().close()
    client.start_job()  # which ends any look
    wait_until_ready(client)
    return bench


@pytest.fixture
def supply(bench):
    return bench.supplies["yoke"]


@pytest.fixture
def subscription(shared_bench, bench):
    with closing(shared_bench.client.subscribe("image")) as subscription:
        shared_bench.client.about()  # which prompts a health message
        next(subscription)  # anything that is published before the subscription takes effect is lost
        yield subscription


@pytest.fixture
def energised_supply(bench, supply, subscription, request_look, wait_until):
    """The yoke's supply, in the middle of a look."""
    assert request_look(bench)["error"] is None
    wait_until(lambda: supply.output_on)
    return supply


def receive_image(subscription):
    return next(message for topic, message in subscription if topic == "image")


def observe_yoke_staying_off(subscription, supply):
    start_ns, changed_ns = time.monotonic_ns(), supply.changed_ns
    next(message for _, message in subscription if message["t_ns"] > start_ns + OBSERVATION_NS)
    return not supply.output_on and supply.changed_ns == changed_ns


def test_stale_repeated_or_excessive_request_energises_nothing(
    shared_bench, bench, supply, subscription, wait_until, request_look
):
    request_look(bench, look_id="once")
    image = receive_image(subscription)
    assert (image["shape"], image["error"]) == ("none", None)
    wait_until(lambda: not supply.output_on)

    repeated_reply = request_look(bench, look_id="once")
    assert (repeated_reply["code"], "already been used" in repeated_reply["error"]) == (
        "invalid_request",
        True,
    )
    assert request_look(bench, expires_ns=time.monotonic_ns())["code"] == "request_expired"
    with pytest.raises(Refused, match=r"at most 0\.45 A, got 2 A") as refusal:
        shared_bench.client.look(current_a=2)
    assert refusal.value.code == "limit_exceeded"
    assert observe_yoke_staying_off(subscription, supply)


def test_lease_switches_off_when_the_main_process_freezes_and_it_stays_off_afterwards(
    bench, energised_supply, subscription, wait_until
):
    os.kill(bench.service.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: not energised_supply.output_on, LEASE_EXPIRY_TIMEOUT_S)
    finally:
        os.kill(bench.service.pid, signal.SIGCONT)
    image = receive_image(subscription)
    assert image["shape"] == "unknown"
    assert image["error"]
    assert observe_yoke_staying_off(subscription, energised_supply)


def test_yoke_is_switched_off_when_the_robot_moves(bench, energised_supply, subscription, wait_until):
    bench.plate.pose.ramp_to(time.monotonic_ns() - 10**8, time.monotonic_ns(), (5, 0, 0))
    assert receive_image(subscription)["error"] == "the robot moved during the look"
    wait_until(lambda: not energised_supply.output_on)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_yoke_is_switched_off_when_its_guard_is_killed_or_frozen(
    bench, energised_supply, wait_until, signal_number
):
    os.kill(bench.pid_of("yoke"), signal_number)
    wait_until(lambda: not energised_supply.output_on)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name
)
def test_yoke_is_switched_off_when_the_service_ends(bench, energised_supply, wait_until, signal_number):
    os.kill(bench.service.pid, signal_number)
    wait_until(lambda: not energised_supply.output_on)
    bench.service.join(15)
    assert bench.service.exitcode == (-signal_number if signal_number == signal.SIGKILL else 0)
    assert not energised_supply.output_on


def test_supply_that_was_left_on_is_switched_off_at_the_start(shared_bench, wait_until):
    bench = shared_bench.bench
    bench.close()
    supply = bench.supplies["yoke"]
    with Serial(supply.path) as port:
        port.write(b"OUT1")
        wait_until(lambda: supply.output_on)
    bench.start_service()
    wait_until(lambda: not supply.output_on)
    bench.connect().close()


def test_coil_off_command_switches_off_after_every_process_is_killed(
    bench, energised_supply, run_inspector, tmp_path
):
    guard_pid = bench.pid_of("yoke")
    os.killpg(bench.service.pid, signal.SIGSTOP)
    os.kill(guard_pid, signal.SIGKILL)
    os.killpg(bench.service.pid, signal.SIGKILL)
    bench.service.join()
    assert energised_supply.output_on
    service = f'service = {{jobs_dir = ".", control = "ipc://{tmp_path}/c", publish = "ipc://{tmp_path}/p"}}'
    (tmp_path / "robot.toml").write_text(f'{service}\ndevices.yoke.port = "{energised_supply.path}"')
    with bench.faults.injected("yoke", "drops_commands", "OUT0", times=6):
        assert run_inspector("coil-off", tmp_path / "robot.toml").stdout == "yoke is off\n"
    assert not energised_supply.output_on
