"""Whole commands, from the process's start to its end, beside the ring paper's plain build in the same run.

python benchmarks/commands.py [large]   `large` adds a scan of ten million readings, which takes 2 GB of disk
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.csv

from inspector.bench.witness import match_flaws
from inspector.formats.scans import SCAN_COLUMNS
from inspector.messages import Defect
from inspector.simulation.long_scan import LongScan
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

COMMAND = str(Path(sys.executable).with_name("inspector"))
METERED_SCRIPT = Path(__file__).with_name("metered.py")
REFERENCE_SCAN = Path(__file__).resolve().parents[2] / "shared/reference/ring/example_field.csv"
SEED = 2027


def run_metered(*arguments):
    """Run `inspector` with `arguments`; return wall seconds, CPU seconds, peak MB and its output."""
    stdout = subprocess.check_output([sys.executable, METERED_SCRIPT, COMMAND, *map(str, arguments)])
    output, _, costs = stdout.rstrip().rpartition(b"\n")
    return *json.loads(costs), output


def print_wall_time(name, *arguments, run_count=5):
    """Print the median wall time of `inspector` with `arguments` over `run_count` runs, as `name`."""
    wall_s = statistics.median(run_metered(*arguments)[0] for _ in range(run_count))
    print(f"{name:44} {wall_s:6.2f} s", flush=True)


def write_scan(path, long_scan):
    """Write the readings of `long_scan` to the CSV file `path`."""
    with pyarrow.csv.CSVWriter(path, pa.schema(dict.fromkeys(SCAN_COLUMNS, pa.float64()))) as writer:
        for readings in long_scan:
            table = np.column_stack(
                [readings["t_ns"] / 1e9, readings["xy_mm"], readings["heading_deg"], readings["field_ut"]]
            )
            writer.write(pa.table(list(table.round(3).T), SCAN_COLUMNS))


def time_plain_build():
    """Return the plain build's CPU seconds per cell, from a subprocess so that torch's memory is freed."""
    code = "import live_cell; print(live_cell.time_plain_cell_s())"
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))


def benchmark_long_scan(directory, long_scan, run_count):
    """Analyze `long_scan` `run_count` times in `directory`, and print its rate against the plain build."""
    path = directory / "long.csv"
    write_scan(path, long_scan)
    rounds = [(time_plain_build(), *run_metered("analyze", path, "--json")) for _ in range(run_count)]
    plain_s, wall_s, cpu_s, peak_mb = (
        statistics.median(round_result[column] for round_result in rounds) for column in range(4)
    )
    defects = [Defect(**fields) for fields in json.loads(rounds[0][-1])["defects"]]
    found_count = sum(all(match) for match in match_flaws(long_scan.plant_flaws(), defects))
    plain_total_s = plain_s * long_scan.reading_count
    print(f"analyze {long_scan.reading_count:,} readings on tracks {long_scan.pitch_mm:g} mm apart")
    print(f"  {wall_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mb:.0f} MB")
    print(f"  {found_count} of {long_scan.flaw_count} flaws found, in {len(defects)} records")
    print(f"  {plain_total_s / wall_s:.0f} times the plain build's rate (goal 200)", end=", ")
    print(f"{plain_total_s / cpu_s:.0f} by CPU time; that takes {1e6 * plain_s:.0f} µs a cell", flush=True)


def write_images(directory, count, size_px, um_per_px):
    """Write `count` simulated images of `size_px` at `um_per_px` into `directory`, and return it."""
    directory.mkdir()
    for seed in range(count):
        camera = SimulatedCamera(load_reference_rig().optic, SEED + seed, size_px, um_per_px)
        image = camera.render([(load_stock_response("triangle"), 0.5, -1.0, 60.0 + seed)], 0, 0.3)
        cv2.imwrite(str(directory / f"{seed}.png"), image)
    return directory


def main():
    """Time each command on small and large inputs."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        print("Simulated inputs. Wall time of the whole process, as a median.")
        print_wall_time("--help", "--help")
        write_scan(directory / "small.csv", LongScan(2500, 1, SEED, length_mm=80, pitch_mm=1))
        print_wall_time("analyze, 2,500 readings", "analyze", directory / "small.csv", "--json")
        print_wall_time(
            "the same with --cells",
            "analyze",
            directory / "small.csv",
            "--json",
            "--cells",
            directory / "cells",
        )
        if REFERENCE_SCAN.exists():
            print_wall_time("analyze, a reference scan", "analyze", REFERENCE_SCAN, "--json")
        image_directory = write_images(directory / "images", 50, (676, 676), 20)
        print_wall_time("classify, one image", "classify", image_directory / "0.png", "--json")
        print_wall_time("classify, 50 images", "classify", image_directory, "--json")
        large_image_directory = write_images(directory / "large", 1, (3000, 4000), 5)
        print_wall_time(
            "classify, one image of 12 megapixels",
            "classify",
            large_image_directory,
            "--json",
            "--um-per-px",
            5,
        )
        benchmark_long_scan(directory, LongScan(1_000_000, 50, SEED), run_count=3)
        print_wall_time(
            "the same with --cells",
            "analyze",
            directory / "long.csv",
            "--cells",
            directory / "cells",
            run_count=1,
        )
        benchmark_long_scan(directory, LongScan(1_000_000, 50, SEED, length_mm=1000, pitch_mm=1), run_count=1)
        if "large" in sys.argv:
            benchmark_long_scan(directory, LongScan(10_000_000, 500, SEED), run_count=1)


if __name__ == "__main__":
    main()
