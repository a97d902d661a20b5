"""Kills the service at random moments of a scan, and checks that nothing published was lost."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np

from inspector.bench.bench import Bench, run_bench
from inspector.bench.robot import Robot, RobotHaltedError
from inspector.bench.teleoperation import get_target_position_mm
from inspector.bench.witness import FlawMatch, unaccounted
from inspector.client import Client, ServiceSilent
from inspector.messages import JobResult, LiveDefect
from inspector_models.flaw import STOCK_FLAWS, Planted
from tests.support.waiting import wait_until_true

LENGTH_MM, PITCH_MM, SPEED_MM_S = 600, 80, 120
UPTIME_RANGE_S = (0.0, 3.5)  # from the service's first answer; some kills come even before that
EARLY_KILL_FRACTION = 0.1
TIMEOUT_S = 60.0


@dataclass(frozen=True)
class CrashRecoveryResult:
    """What a job and its subscriber hold after the kills."""

    is_same_job: bool
    scanned_flaws: list[Planted]
    result: JobResult
    lost_defects: list[LiveDefect]  # published, but missing from the job or at an older revision there
    undelivered_defects: list[LiveDefect]  # in the job, but never delivered to the subscriber
    unaccounted: list[FlawMatch]
    lost_cell_count: int


def run_crash_recovery(kill_count: int, seed: int) -> CrashRecoveryResult:
    """Scan while killing the service `kill_count` times, at moments drawn from `seed`."""
    rng = np.random.default_rng(seed)
    planted = [
        Planted(
            STOCK_FLAWS["rectangle"], x_mm, track_index * PITCH_MM + rng.uniform(-2, 2), rng.uniform(0, 180)
        )
        for track_index in range(kill_count + 2)
        for x_mm in range(100, LENGTH_MM, 100)
    ]
    delivered: list[LiveDefect] = []
    with (
        run_bench(planted, optic=False) as bench,
        bench.connect(timeout_s=TIMEOUT_S) as client,
        Robot(bench, client) as robot,
    ):
        job = client.start_job("crashes")
        threading.Thread(target=_collect_defects, args=(bench, delivered), daemon=True).start()
        cells: set[tuple[int, int]] = set()
        with ExitStack() as stack:
            drive_future = stack.enter_context(ThreadPoolExecutor(1)).submit(
                _drive_tracks, robot, kill_count + 2
            )
            stack.callback(robot.halt_event.set)
            for _ in range(kill_count):
                if rng.random() < EARLY_KILL_FRACTION:
                    time.sleep(rng.uniform(0, 1))
                else:
                    cells |= _fetch_cell_keys(client)
                    time.sleep(rng.uniform(*UPTIME_RANGE_S))
                _kill_and_restart(bench, whole_group=rng.random() < 0.5)
        track_count = drive_future.result()
        # A halted robot completes its scheduled move.
        wait_until_true(lambda: robot.get_pose()[:2] == get_target_position_mm(bench.plate))
        lost_cell_count = len(cells - _fetch_cell_keys(client))
        result = client.end_job()
        wait_until_true(lambda: all(defect in delivered for defect in result.defects), must_succeed=False)
    scanned_flaws = [flaw for flaw in planted if flaw.y_mm < (track_count - 0.5) * PITCH_MM]
    final = {defect.id: defect for defect in result.defects}
    lost = [
        defect
        for defect in delivered
        if defect.id not in final or not _is_same_or_later(final[defect.id], defect)
    ]
    undelivered = [defect for defect in result.defects if defect not in delivered]
    errors = unaccounted(planted, result.defects, result.coverage)
    errors = [match for match in errors if match.planted is None or match.planted in scanned_flaws]
    return CrashRecoveryResult(
        result.job == job, scanned_flaws, result, lost, undelivered, errors, lost_cell_count
    )


def _is_same_or_later(final: LiveDefect, delivered: LiveDefect) -> bool:
    return final == delivered or final.revision > delivered.revision


def _fetch_cell_keys(client: Client) -> set[tuple[int, int]]:
    cells = client.fetch_map()
    return set(zip(cells.x_mm, cells.y_mm, strict=True))


def _collect_defects(bench: Bench, delivered: list[LiveDefect]) -> None:
    with suppress(ServiceSilent), bench.connect(timeout_s=TIMEOUT_S) as client:
        for defect in client.defects():
            delivered.append(defect)


def _drive_tracks(robot: Robot, max_track_count: int) -> int:
    """Drive until halted or `max_track_count`, and return how many tracks were begun."""
    track_count = 0
    with suppress(RobotHaltedError):
        while track_count < max_track_count:
            start_mm, end_mm = (LENGTH_MM, 0) if track_count % 2 else (0, LENGTH_MM)
            robot.move_to(start_mm, track_count * PITCH_MM, SPEED_MM_S)
            track_count += 1
            robot.move_to(end_mm, (track_count - 1) * PITCH_MM, SPEED_MM_S)
    return track_count


def _kill_and_restart(bench: Bench, whole_group: bool) -> None:
    pid = bench.service.pid
    assert pid
    if whole_group and os.getpgid(pid) == pid:
        os.killpg(pid, signal.SIGKILL)
    else:
        os.kill(pid, signal.SIGKILL)
    bench.service.join()
    bench.start_service()
