"""How long after the head is 20 mm clear of a defect a subscriber has its size, on the emulated bench."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import math
import time
from concurrent.futures import ThreadPoolExecutor

from inspector.bench.bench import run_bench
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready
from inspector_models.flaw import STOCK_FLAWS, Planted

CLEAR_MM = 20
NAMES = ["rectangle", "far", "triangle", "shallow", "combination", "pit", "shallow-far"]
PLANTED = [
    Planted(STOCK_FLAWS[name], 200 + 100 * index, 3.0, 50 + 40 * index) for index, name in enumerate(NAMES)
]


def main():
    """Drive once over each flaw, and print the delays."""
    cleared_ns, sized_ns = {}, {}
    with run_bench(PLANTED, optic=False) as bench, bench.connect() as client, Robot(bench, client) as robot:
        wait_until_ready(client)
        subscription = client.subscribe("cell", "defect")
        with ThreadPoolExecutor(1) as executor:
            move = executor.submit(robot.move_to, PLANTED[-1].x_mm + 150, 0)
            for topic, message in subscription:
                if move.done():
                    break
                for name, planted_flaw in zip(NAMES, PLANTED, strict=True):
                    if topic == "cell" and (message["x_mm"] or 0) >= planted_flaw.x_mm + CLEAR_MM:
                        cleared_ns.setdefault(name, message["t_ns"])
                    if (
                        topic == "defect"
                        and message["depth_mm"]
                        and abs(message["x_mm"] - planted_flaw.x_mm) < 3
                    ):
                        sized_ns.setdefault(name, time.monotonic_ns())
    print(f"From {CLEAR_MM} mm clear to a sized record (emulated; one pass at 60 mm/s; goal 1 s)")
    for name in NAMES:
        print(f"  {name:12} {(sized_ns.get(name, math.inf) - cleared_ns[name]) / 1e9:+.2f} s")


if __name__ == "__main__":
    main()
