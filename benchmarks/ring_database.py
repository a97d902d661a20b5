"""Simulate the ring paper's database from nothing, and print how long it took.

The paper ran about 3,500 finite-element cases at up to 10 minutes each: a 5 x 0.2 mm slot at four
depths and five angles, moved over 29 x 10 mm.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from inspector.training.ring.flaw_dataset import solve_paper_plate
from inspector.training.ring.paper_dataset import simulate_paper_dataset
from inspector_models.rig import load_reference_rig


def main() -> None:
    """Solve and simulate the database in an empty cache."""
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as cache:
        plate = solve_paper_plate(load_reference_rig().ring, Path(cache))
    solved_cpu_s = time.process_time()
    database = simulate_paper_dataset(plate)
    wall_s, end_cpu_s = time.perf_counter() - start_s, time.process_time()

    reading_us = 1e6 * (end_cpu_s - solved_cpu_s) / np.count_nonzero(database["depth"] >= 0)
    print(f"solved in {solved_cpu_s - start_cpu_s:.1f} s of CPU, then {reading_us:.0f} µs a reading")
    for depth, depth_mm in enumerate(plate.depths_mm):
        signal_ut = database["field_ut"][database["depth"] == depth] - plate.baseline_ut
        print(f"{depth_mm} mm deep: simulated peak {np.abs(signal_ut).max():.1f} µT")
    cpu_s = end_cpu_s - start_cpu_s
    print(f"{len(database)} simulated cases in {wall_s:.1f} s ({cpu_s:.1f} s of CPU, one thread)")


if __name__ == "__main__":
    main()
