"""A soak test, with the memory over time and what became of each planted flaw.

python benchmarks/soak.py fast [HOURS]      simulated readings through the service's work, at speed
python benchmarks/soak.py faults [MINUTES]  the emulated bench in real time, with a random fault every 15 s
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from inspector.bench.bench import run_bench
from inspector.bench.cpu_profile import CpuProfiler
from inspector.bench.robot import Robot, RobotHaltedError
from inspector.bench.witness import match_flaws, unaccounted, wait_until_ready
from inspector.config.schema import Config
from inspector.simulation.long_scan import LongScan
from inspector.storage.job_store import read_job
from tests.support.fault_scenarios import FAULT_SCENARIOS

FLAWS_PER_HOUR, SPEED_MM_S, SEED = 18, 60, 7
FAULT_EVERY_S, FAULT_S = 15, (0.3, 3)


def print_outcome(planted, defects, coverage):
    """Print what became of the `planted` flaws in `defects` and `coverage`."""
    matches = match_flaws(planted, defects)
    errors = unaccounted(planted, defects, coverage)
    false_call_count = sum(not match.planted for match in errors)
    reported_count, hidden_count = sum(all(match) for match in matches), len(errors) - false_call_count
    print(f"{len(planted)} planted: {reported_count} reported, {hidden_count} neither reported nor in a gap")
    print(f"{false_call_count} invented; {coverage.inspected_mm2 / 1e6:.2f} m² inspected", *errors, sep="\n")
    gaps_mm2 = Counter()
    for gap in coverage.gaps:
        gaps_mm2[gap.reason] += round(gap.area_mm2)
    print("gaps in mm²:", dict(gaps_mm2))


def print_memory(name, samples_mb):
    """Print the trend of `samples_mb` for the process `name`."""
    parts_mb = [f"{np.median(part):.0f}" for part in np.array_split(samples_mb, 8)]
    print(f"{name:9} MB in each eighth of the run: {' '.join(parts_mb)}")


def print_replay(job_directory):
    """Replay `job_directory`, and print the speed and whether the defects are the same."""
    start_s = time.monotonic()
    process_result = subprocess.run(
        [sys.executable, "-m", "inspector", "replay", job_directory, "--json"],
        capture_output=True,
        check=True,
    )
    result = json.loads(process_result.stdout)
    speed = result["recorded_s"] / (time.monotonic() - start_s)
    print(f"replay: {speed:.0f} times real time; the same defects as live: {result['same_as_live']}")


def soak_simulated(hours=8.0):
    """Process `hours` of simulated readings as fast as possible."""
    long_scan = LongScan(int(hours * 360_000), int(hours * FLAWS_PER_HOUR), SEED)
    samples_mb, start_s = [], time.monotonic()
    with tempfile.TemporaryDirectory() as jobs_directory:
        with CpuProfiler(
            Config.model_validate({"devices": {"ring": {"bus": "none"}}}), Path(jobs_directory)
        ) as profiler:
            for readings in long_scan:
                profiler.process_readings(readings)
                samples_mb.append(psutil.Process().memory_info().rss / 1e6)
            profiler.end_job()
        print(f"Simulated: {hours:g} hours at 100 Hz in {(time.monotonic() - start_s) / 60:.1f} minutes")
        print(
            "µs a reading:",
            {part: round(1e6 * s / long_scan.reading_count) for part, s in profiler.cpu_s.items()},
        )
        print_memory("all", samples_mb)
        print(
            {
                path.name: f"{path.stat().st_size / 1e6:.0f} MB"
                for path in sorted(profiler.job_directory.iterdir())[:2]
            }
        )
        start_s = time.monotonic()
        with read_job(profiler.job_directory) as store:
            defects, coverage = store.read_defects(), store.compute_coverage()
        print(f"coverage took {time.monotonic() - start_s:.1f} s")
        print_outcome(long_scan.plant_flaws(), defects, coverage)
        print_replay(profiler.job_directory)


def soak_with_faults(minutes=30.0):
    """Scan on the bench for `minutes` in real time, with random faults."""
    long_scan = LongScan(int(minutes * 60 * SPEED_MM_S), int(minutes * 2), SEED, length_mm=1000)
    rng, samples_mb, fault_counts = random.Random(SEED), defaultdict(list), Counter()
    with (
        run_bench(long_scan.plant_flaws()) as bench,
        bench.connect(clock_ns=bench.plate.read_wall_clock_ns) as client,
        Robot(bench, client) as robot,
        ThreadPoolExecutor(1) as executor,
    ):
        job = client.start_job("soak")
        wait_until_ready(client)
        drive_future = executor.submit(drive_raster, robot, long_scan)
        try:
            while not drive_future.done():
                name = rng.choice(sorted(FAULT_SCENARIOS))
                fault_counts[name] += 1
                with FAULT_SCENARIOS[name].inject_fault(bench, robot):
                    time.sleep(rng.uniform(*FAULT_S))
                time.sleep(FAULT_EVERY_S - sum(FAULT_S) / 2)
                main = psutil.Process(bench.service.pid)
                for process in (main, *main.children()):
                    with suppress(psutil.Error):
                        name = "main" if process is main else process.name()
                        samples_mb[name].append(process.memory_info().rss / 1e6)
        finally:
            robot.halt_event.set()
        result = client.end_job()
        print(f"Emulated: {minutes:g} minutes, {fault_counts.total()} faults of {len(fault_counts)} kinds")
        for name, samples in samples_mb.items():
            print_memory(name, samples)
        print_outcome(long_scan.plant_flaws(), result.defects, result.coverage)
        time.sleep(1)
        print_replay(bench.config.service.jobs_dir / job)


def drive_raster(robot, long_scan):
    """Drive `robot` along the tracks of `long_scan`."""
    with suppress(RobotHaltedError):
        for track_index in range(long_scan.track_count):
            for x_mm in (0, long_scan.length_mm)[:: -1 if track_index % 2 else 1]:
                robot.move_to(x_mm, track_index * long_scan.pitch_mm, SPEED_MM_S)


if __name__ == "__main__":
    {"fast": soak_simulated, "faults": soak_with_faults}[sys.argv[1]](*map(float, sys.argv[2:]))
