"""CPU time per cell: the service's live path beside the ring paper's plain build, in turns, in one run."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

from inspector.bench.cpu_profile import CELL_STAGE, CpuProfiler
from inspector.bench.demo import PLANTED
from inspector.client import Subscription
from inspector.config.schema import Config
from inspector.simulation.scans import simulate_scan
from inspector_models.physics.ring.conditions import build_serpentine_path

ROUND_COUNT = 7
WARM_UP_READING_COUNT = 300
PLAIN_CELL_COUNT = 300
SPAWN = multiprocessing.get_context("spawn")


def count_classified_cells(endpoint, pipe):
    """Subscribe to `endpoint` as a controller does, and answer each `count` message on `pipe`."""
    classified_count = 0
    for topic, message in Subscription(endpoint, "cell", "count", timeout_s=120):
        if topic == "count":
            pipe.send(classified_count)
            classified_count = 0
        else:
            classified_count += message["p_defect"] is not None


def request_count(publisher, pipe):
    """Return how many classified cells the subscriber on `pipe` has received since the last call.

    It repeats the request through `publisher` until the subscriber has connected.
    """
    while True:
        publisher.publish_record("count", None, 0, {})
        if pipe.poll(1):
            return pipe.recv()


def time_live(scan):
    """Return CPU seconds per delivered cell of `scan`: until its message is sent, and for all stages."""
    config = Config.model_validate({"devices": {"ring": {"bus": "none"}}})
    pipe, subscriber_pipe = SPAWN.Pipe()
    with tempfile.TemporaryDirectory() as directory, CpuProfiler(config, Path(directory)) as profiler:
        subscriber = SPAWN.Process(
            target=count_classified_cells, args=(profiler.endpoint, subscriber_pipe), daemon=True
        )
        subscriber.start()
        profiler.process_readings(scan[:WARM_UP_READING_COUNT])
        request_count(profiler.publisher, pipe)
        profiler.cpu_s.clear()
        profiler.process_readings(scan[WARM_UP_READING_COUNT:])
        classified_count = request_count(profiler.publisher, pipe)
        subscriber.terminate()
    return profiler.cpu_s[CELL_STAGE] / classified_count, sum(profiler.cpu_s.values()) / classified_count


def time_plain_cell_s():
    """Return the plain build's CPU seconds per cell."""
    import torch
    from plain_ring import PlainRing

    torch.set_num_threads(1)
    plain, fields_ut = (
        PlainRing(),
        simulate_scan(PLANTED, build_serpentine_path(PLAIN_CELL_COUNT, 1, 1), 0)["field_ut"],
    )
    plain.classify(fields_ut[0])
    start_s = time.process_time()
    for field_ut in fields_ut:
        plain.classify(field_ut)
    return (time.process_time() - start_s) / len(fields_ut)


def main():
    """Alternate between the plain build and the service, and print their CPU times."""
    scans = [
        simulate_scan(PLANTED, build_serpentine_path(160, 8, pitch_mm=6, step_mm=0.6), seed)
        for seed in range(ROUND_COUNT)
    ]
    rounds = [(time_plain_cell_s(), *time_live(scan)) for scan in scans]
    plain_us, cell_us, all_us = (1e6 * statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"CPU time per reading on simulated scans, median of {ROUND_COUNT} rounds")
    print(f"  plain build of the paper          {plain_us:7.0f} µs")
    print(f"  reading received to message sent  {cell_us:7.0f} µs   1/{plain_us / cell_us:.0f} (goal 1/20)")
    print(f"  with map, sizing, store, recorder {all_us:7.0f} µs   1/{plain_us / all_us:.0f}")


if __name__ == "__main__":
    main()
