"""From `read_ns` to a subscriber in another process, beside a bare ZeroMQ relay through one process.

The service runs on the emulated bench with its recorder, a watched page and a look now and then.
Run it as python -m benchmarks.latency.
"""

import multiprocessing
import tempfile
import time
from contextlib import closing

import numpy as np
import zmq

from inspector.bench import demo
from inspector.bench.bench import run_bench
from inspector.bench.endpoints import find_free_endpoint
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready
from inspector.cli.page import serving_page
from inspector.client import Subscription
from tests.page.page_client import PageClient

ROUND_COUNT, RATE_HZ, RELAY_DURATION_S = 3, 100, 6
READING_BYTES = 300
PAGE_POLL_S = 0.2  # the page script's polling period
SPAWN = multiprocessing.get_context("spawn")


def run_relay_source(endpoint):
    """Send timestamped messages of a reading's size to `endpoint`, forever."""
    socket = zmq.Context().socket(zmq.PUSH)
    socket.connect(endpoint)
    while True:
        time.sleep(1 / RATE_HZ)
        socket.send(time.monotonic_ns().to_bytes(8) + bytes(READING_BYTES))


def run_relay(inbound, outbound):
    """Publish on `outbound` each message from `inbound`, forever."""
    context = zmq.Context()
    source, sink = context.socket(zmq.PULL), context.socket(zmq.PUB)
    source.bind(inbound)
    sink.bind(outbound)
    while True:
        sink.send_multipart([b"cell", source.recv()])


def time_relay():
    """Return the bare relay's delays in ns."""
    with (
        tempfile.TemporaryDirectory() as directory,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        inbound, outbound = f"ipc://{directory}/in", find_free_endpoint()
        processes = [
            SPAWN.Process(target=run_relay, args=(inbound, outbound)),
            SPAWN.Process(target=run_relay_source, args=(inbound,)),
        ]
        for process in processes:
            process.start()
        socket.subscribe("cell")
        socket.connect(outbound)
        delays_ns = []
        for _ in range((RELAY_DURATION_S + 1) * RATE_HZ):
            _, body = socket.recv_multipart()
            delays_ns.append(time.monotonic_ns() - int.from_bytes(body[:8]))
        for process in processes:
            process.terminate()
            process.join()
    return delays_ns[RATE_HZ:]


def collect_delays(endpoint, stop, results):
    """Put the delays in ns of classified cells and other cells from `endpoint` on `results`, at `stop`."""
    classified_ns, unclassified_ns = [], []
    with closing(Subscription(endpoint, "cell")) as subscription:
        for topic, cell in subscription:
            if topic == "cell":
                delay_ns = time.monotonic_ns() - cell["read_ns"]
                (unclassified_ns if cell["reason"] else classified_ns).append(delay_ns)
            elif stop.is_set():
                break
    results.put((classified_ns, unclassified_ns))


def watch_page(url, stop):
    """Poll the page at `url` as a browser does, until `stop` is set."""
    page_client = PageClient(url)
    while not stop.wait(PAGE_POLL_S):
        page_client.poll_changes()


def time_service():
    """Return the delays in ns of classified and other cells, over three tracks and a look."""
    endpoint, stop, results = find_free_endpoint(), SPAWN.Event(), SPAWN.Queue()
    with (
        run_bench(demo.PLANTED, settings={"service": {"publish": endpoint}}) as bench,
        bench.connect() as client,
        Robot(bench, client) as robot,
        serving_page(bench.config, port=0) as site,
    ):
        watcher = SPAWN.Process(target=watch_page, args=(site.url, stop))
        watcher.start()
        wait_until_ready(client)
        robot.move_to(demo.LENGTH_MM, 0)
        listener = SPAWN.Process(target=collect_delays, args=(endpoint, stop, results))
        listener.start()
        time.sleep(1)
        for track_index, y_mm in enumerate((8, 16, 32)):
            for x_mm in (demo.LENGTH_MM, 0)[:: -1 if track_index % 2 else 1]:
                robot.move_to(x_mm, y_mm)
        slot = demo.PLANTED[0]
        robot.look_at(slot.x_mm, slot.y_mm, slot.angle_deg + 90)
        stop.set()
        delays_ns = results.get()
        listener.join()
        watcher.join()
    return delays_ns


def main():
    """Alternate between the relay and the service, and print their delays."""
    relay_ns, classified_ns, unclassified_ns = [], [], []
    for _ in range(ROUND_COUNT):
        relay_ns += time_relay()
        classified, unclassified = time_service()
        classified_ns += classified
        unclassified_ns += unclassified
    bare_ms = np.quantile(relay_ns, (0.5, 0.99)) / 1e6
    print(f"Emulated, {ROUND_COUNT} rounds. Goals: 2 times the relay's median, 5 times its 99th percentile")
    print(f"  bare relay     median {bare_ms[0]:.2f} ms, 99th percentile {bare_ms[1]:.2f} ms")
    for name, delays_ns in (("classified", classified_ns), ("all cells", classified_ns + unclassified_ns)):
        median_ms, tail_ms = np.quantile(delays_ns, (0.5, 0.99)) / 1e6
        print(
            f"  {name:13}  median {median_ms:.2f} ms ({median_ms / bare_ms[0]:.1f} times), "
            f"99th percentile {tail_ms:.2f} ms ({tail_ms / bare_ms[1]:.1f} times), of {len(delays_ns)}"
        )


if __name__ == "__main__":
    main()
