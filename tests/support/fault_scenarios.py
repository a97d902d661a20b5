"""Fault scenarios for the running service, each with the report that `health` must give."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

from inspector.bench.bench import Bench
from inspector.bench.robot import Robot
from inspector.bench.witness import Witness
from inspector.client import Client
from inspector.messages import Health, JobResult
from inspector_models.flaw import STOCK_FLAWS, Planted

# Three slots along one track. The fault lies over the middle one.
TRACK_MM, SPEED_MM_S = 400.0, 100.0
PLANTED = tuple(Planted(STOCK_FLAWS["rectangle"], x_mm, 1.5, 60) for x_mm in (60, 200, 340))
FAULT_FROM_MM, FAULT_S = 150.0, 1.0


class FaultScenario(NamedTuple):
    """How to inject a fault, how `health` reports it, and whether the ring keeps inspecting meanwhile."""

    inject_fault: Callable[[Bench, Robot], AbstractContextManager[Any]]
    is_reported: Callable[[Health], object]
    ring_continues: bool = False


def _match_device_fault(name: str, text: str = "") -> Callable[[Health], bool]:
    return lambda health: health.devices[name].state != "ok" and text in (health.devices[name].detail or "")


def _make_device_fault(device: str, fault: str) -> Callable[[Bench, Robot], AbstractContextManager[None]]:
    return lambda bench, _: bench.faults.injected(device, fault)


def _make_signal_fault(
    name: str, signal_number: signal.Signals
) -> Callable[[Bench, Robot], AbstractContextManager[None]]:
    """Return a fault that sends `signal_number` to the process `name`. The service must replace it."""

    @contextmanager
    def inject_fault(bench: Bench, _: Robot) -> Iterator[None]:
        with suppress(ProcessLookupError):
            os.kill(bench.pid_of(name), signal_number)
        yield

    return inject_fault


def _make_pose_fault(setting: str, value: object) -> Callable[[Bench, Robot], AbstractContextManager[None]]:
    @contextmanager
    def inject_fault(_: Bench, robot: Robot) -> Iterator[None]:
        original_value = getattr(robot, setting)
        setattr(robot, setting, value)
        yield
        setattr(robot, setting, original_value)

    return inject_fault


@contextmanager
def _inject_pose_jump(_: Bench, robot: Robot) -> Iterator[None]:
    robot.pose_error_mm = (40.0, 25.0)
    time.sleep(0.06)
    robot.pose_error_mm = (0.0, 0.0)
    yield


@contextmanager
def _inject_clock_step(bench: Bench, _: Robot) -> Iterator[None]:
    bench.step_wall_clock(-3600)
    yield
    bench.step_wall_clock(0)


@contextmanager
def _inject_vibration(bench: Bench, _: Robot) -> Iterator[None]:
    bench.vibrate(0.02, 30)
    yield
    bench.vibrate(0)


FAULT_SCENARIOS = {
    **{
        f"sensor {fault}": FaultScenario(
            _make_device_fault("sensor3", fault), _match_device_fault("ring", "sensor 3")
        )
        for fault in ("nack", "stuck", "saturated", "brown_out")
    },
    "hung bus": FaultScenario(_make_device_fault("bus", "hung"), _match_device_fault("ring")),
    **{
        f"supply {fault}": FaultScenario(_make_device_fault("yoke", fault), _match_device_fault("yoke"))
        for fault in ("drops_commands", "garbage", "unplugged")
    },
    **{
        f"camera {fault}": FaultScenario(
            _make_device_fault("camera", fault), _match_device_fault("camera"), ring_continues=True
        )
        for fault in ("stalled", "repeats_frame", "unplugged")
    },
    "poses stop": FaultScenario(_make_pose_fault("reporting", False), _match_device_fault("poses")),
    "poses come late": FaultScenario(_make_pose_fault("pose_delay_s", 0.8), _match_device_fault("poses")),
    "pose jumps": FaultScenario(_inject_pose_jump, _match_device_fault("poses", "jumped")),
    "wall clock steps": FaultScenario(
        _inject_clock_step, lambda health: "stepped by -" in str(health.warnings), True
    ),
    "vibration": FaultScenario(_inject_vibration, lambda health: "vibration" in health.why_not),
    "full disk": FaultScenario(
        lambda bench, _: bench.full_disk(), _match_device_fault("storage"), ring_continues=True
    ),
    **{
        f"{name} process {effect}": FaultScenario(
            _make_signal_fault(name, signal_number),
            _match_device_fault(name),
            ring_continues=name in ("camera", "recorder"),
        )
        for name in ("ring", "yoke", "camera", "assess", "recorder")
        for effect, signal_number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP))
    },
}


class ScenarioResult(NamedTuple):
    """The delays, health messages and job of one scenario."""

    report_delay_s: float
    recovery_delay_s: float  # from the fault's end
    fault_reports: list[Health]  # the messages that reported the fault
    result: JobResult
    log_line_count: int


def run_fault_scenario(scenario: FaultScenario, bench: Bench, client: Client, robot: Robot) -> ScenarioResult:
    """Run one job along the track with `scenario`, on a `bench` with PLANTED.

    `robot` may be at either end.
    """
    direction = 1 if robot.get_pose()[0] < TRACK_MM / 2 else -1
    middle_mm, initial_line_count = TRACK_MM / 2, len(bench.log_path.read_text().splitlines())
    with Witness(client) as witness, ThreadPoolExecutor(1) as executor:
        witness.wait_for(_is_healthy, time.monotonic())
        client.start_job()
        move_future = executor.submit(
            robot.move_to, middle_mm + direction * (middle_mm - FAULT_FROM_MM + 20), 0, SPEED_MM_S
        )
        while direction * (robot.get_pose()[0] - middle_mm) < FAULT_FROM_MM - middle_mm:
            time.sleep(0.005)
        start_s = time.monotonic()
        with scenario.inject_fault(bench, robot):
            report_delay_s = witness.wait_for(scenario.is_reported, start_s)
            time.sleep(max(0, start_s + FAULT_S - time.monotonic()))
        move_future.result()
        recovery_delay_s = witness.wait_for(_is_healthy, start_s + max(FAULT_S, report_delay_s))
        robot.move_to(middle_mm + direction * middle_mm, 0, SPEED_MM_S)
        time.sleep(0.2)  # for the last poses
        result = client.end_job()
        client.start_job()
    fault_reports = [
        health
        for received_s, health in witness.received
        if received_s > start_s and scenario.is_reported(health)
    ]
    log_line_count = len(bench.log_path.read_text().splitlines()) - initial_line_count
    return ScenarioResult(report_delay_s, recovery_delay_s, fault_reports, result, log_line_count)


def _is_healthy(health: Health) -> bool:
    return all(device.state == "ok" for device in health.devices.values()) and health.yoke in (
        "off",
        "absent",
    )
