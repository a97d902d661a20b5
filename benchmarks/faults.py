"""How soon `health` reports each fault, and how soon the yoke is off after the service dies. Emulated."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from inspector.bench.bench import run_bench
from inspector.bench.robot import Robot
from inspector.bench.witness import match_flaws, unaccounted, wait_until_ready
from tests.support import fault_scenarios


def run_scenarios(names):
    """Run the fault scenarios `names` on one service, and print a row for each."""
    print(f"{'fault':24} delay_s    recovery_s  reported  unaccounted  log_lines")
    with (
        run_bench(fault_scenarios.PLANTED) as bench,
        bench.connect(clock_ns=bench.plate.read_wall_clock_ns) as client,
        Robot(bench, client) as robot,
    ):
        for name in names:
            report_delay_s, recovery_delay_s, _, result, log_line_count = fault_scenarios.run_fault_scenario(
                fault_scenarios.FAULT_SCENARIOS[name], bench, client, robot
            )
            reported = sum(all(match) for match in match_flaws(fault_scenarios.PLANTED, result.defects))
            errors = unaccounted(fault_scenarios.PLANTED, result.defects, result.coverage)
            gaps = sorted({gap.reason for gap in result.coverage.gaps})
            delays = f"{report_delay_s:7.2f} {recovery_delay_s:13.2f}"
            print(f"{name:24} {delays} {reported:7}/3 {len(errors):12} {log_line_count:10}", *gaps)


def time_yoke_shutoff_s(target, signal_number, on_for_s):
    """Return the time from sending `signal_number` to the process `target` until the yoke is off.

    The signal is sent when the yoke has been on for `on_for_s`.
    """
    with run_bench(ring=False) as bench, bench.connect() as client, Robot(bench, client):
        wait_until_ready(client)
        supply = bench.supplies["yoke"]
        pid = bench.service.pid if target == "main" else bench.pid_of(target)
        with ThreadPoolExecutor(1) as executor:
            executor.submit(client.look)
            while not supply.output_on:
                time.sleep(0.002)
            time.sleep(on_for_s)
            signal_s = time.monotonic()
            os.kill(pid, signal_number)
            while supply.output_on:
                time.sleep(0.002)
            off_s = time.monotonic()
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
            if target == "main" and signal_number == signal.SIGKILL:
                bench.start_service()
    return off_s - signal_s


if __name__ == "__main__":
    run_scenarios(
        [
            name
            for name in fault_scenarios.FAULT_SCENARIOS
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:])
        ]
    )
    if not sys.argv[1:] or "off" in sys.argv:
        for target in ("main", "yoke"):
            for signal_number in (signal.SIGKILL, signal.SIGSTOP):
                slowest_s = max(
                    time_yoke_shutoff_s(target, signal_number, on_for_s) for on_for_s in (0.03, 0.4, 0.95)
                )
                print(f"{signal_number.name} to {target}: the yoke is off after {slowest_s:.2f} s at most")
