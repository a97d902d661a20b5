"""`inspector run` on the emulated bench: its start, CPU and memory, and the commands and calls beside it."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import tomlkit

from benchmarks.commands import COMMAND, print_wall_time
from benchmarks.latency import watch_page
from inspector.client import Subscription
from inspector.config.loader import load_config
from inspector.setup.service_connection import connect_to_service

COUNTED_COMMAND = [sys.executable, str(Path(__file__).with_name("counted.py"))]
EMULATED_PROCESSES = ("ring", "camera")
START_COUNT = 5


@contextmanager
def run_process(*command):
    """Run `command` while the context is active, and then interrupt it."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def run_on_bench(bench_directory, *arguments):
    """Run `inspector` with `arguments` on the bench in `bench_directory`."""
    subprocess.run(
        [COMMAND, "--bench", bench_directory, *map(str, arguments)], check=True, capture_output=True
    )


def run_bench_command(bench_directory, verb, *arguments):
    """Run `inspector bench` with `verb` and `arguments` on `bench_directory`."""
    subprocess.run([COMMAND, "bench", verb, bench_directory, *arguments], check=True, capture_output=True)


def wait_for_reading(config):
    """Wait for the first valid reading from the service of `config`, with or without a background."""
    with closing(Subscription(config.service.publish, "cell", timeout_s=30)) as subscription:
        next(
            message
            for topic, message in subscription
            if topic == "cell" and message["reason"] in (None, "no_background")
        )


def time_start_s(bench_directory, config):
    """Return the time from starting the service in `bench_directory` to its first valid reading."""
    start_s = time.monotonic()
    with run_process(COMMAND, "--bench", bench_directory, "run"):
        wait_for_reading(config)
        return time.monotonic() - start_s


def find_processes(pid):
    """Return the service's processes by name, given the main one's `pid`."""
    main = psutil.Process(pid)
    children = {
        "page" if "inspector.page" in process.cmdline() else process.name(): process
        for process in main.children(recursive=True)
    }
    return {"main": main, **children}


def get_cpu_s(bench_directory, pid):
    """Return the CPU time of each process under `pid`, less the emulators' in `bench_directory`."""
    used_s = {name: sum(process.cpu_times()[:2]) for name, process in find_processes(pid).items()}
    for name in EMULATED_PROCESSES:
        used_s[name] -= int.from_bytes((bench_directory / name).read_bytes(), sys.byteorder) / 1e9
    return used_s


def get_memory_mb(pid):
    """Return the proportional set size of each process under `pid`, which counts a shared library once."""
    return {name: process.memory_full_info().pss / 1e6 for name, process in find_processes(pid).items()}


def print_breakdown(title, parts):
    """Print the sum of `parts` and each one, after `title`."""
    print(
        f"  {title}: {sum(parts.values()):.1f} =",
        ", ".join(f"{name} {value:.1f}" for name, value in parts.items()),
    )


def measure_device_memory_mb(bench_directory):
    """Return the device processes' memory with absent devices, since emulators load the simulators."""
    settings = tomlkit.parse((bench_directory / "robot.toml").read_text())
    settings["devices"]["ring"]["bus"] = settings["devices"]["camera"]["path"] = str(
        bench_directory / "absent"
    )
    settings["devices"]["yoke"]["port"] = str(bench_directory / "absent")
    (bench_directory / "absent.toml").write_text(tomlkit.dumps(settings))
    with run_process(COMMAND, "run", bench_directory / "absent.toml") as service:
        time.sleep(4)
        return {
            name: mb
            for name, mb in get_memory_mb(service.pid).items()
            if name in (*EMULATED_PROCESSES, "yoke")
        }


def measure_under_load(bench_directory, ring_settings, idle_mb):
    """Print CPU load and memory during a scan and a look with `ring_settings`.

    `idle_mb` replaces the device processes' memory.
    """
    settings = tomlkit.parse((bench_directory / "robot.toml").read_text())
    settings["devices"]["ring"].update(ring_settings)
    (bench_directory / "robot.toml").write_text(tomlkit.dumps(settings))
    config = load_config(bench_directory / "robot.toml")
    for name in EMULATED_PROCESSES:
        (bench_directory / name).write_bytes(bytes(8))
    with run_process(*COUNTED_COMMAND, "--bench", bench_directory, "run") as service:
        wait_for_reading(config)
        run_on_bench(bench_directory, "job", "start", "benchmark", "--new-plate")
        stop_watching = threading.Event()
        threading.Thread(
            target=watch_page, args=(service.stdout.readline().decode().split()[-1], stop_watching)
        ).start()
        with closing(Subscription(config.service.publish, "cell")) as cells:
            first = next(message for topic, message in cells if topic == "cell")
        before_s, start_s = get_cpu_s(bench_directory, service.pid), time.monotonic()
        run_bench_command(bench_directory, "scan", "0,0", "160,42")
        run_bench_command(bench_directory, "aim", "22.4,9.3", "--direction-deg=160")
        run_on_bench(bench_directory, "look", "--direction-deg=160")
        after_s, elapsed_s = get_cpu_s(bench_directory, service.pid), time.monotonic() - start_s
        with closing(Subscription(config.service.publish, "cell")) as cells:
            last = next(message for topic, message in cells if topic == "cell")
        print(f"{ring_settings}: {(last['seq'] - first['seq']) / elapsed_s:.0f} readings a second")
        print_breakdown(
            "% of a core", {name: 100 * (after_s[name] - before_s[name]) / elapsed_s for name in before_s}
        )
        loaded_mb = get_memory_mb(service.pid)
        print_breakdown("MB", loaded_mb | idle_mb)
        resident_mb = sum(process.memory_info().rss for process in find_processes(service.pid).values()) / 1e6
        print(f"  with emulators: {sum(loaded_mb.values()):.0f} MB; resident sizes sum to {resident_mb:.0f}")
        stop_watching.set()
        if "bandwidth" not in ring_settings:
            time_client_calls(bench_directory, config)


def time_client_calls(bench_directory, config):
    """Print the times of client calls and commands on the service of `config`."""
    with connect_to_service(config) as client:
        for name in ("about", "fetch_defects", "fetch_coverage", "fetch_map", "fetch_picture", "snapshot"):
            times_ms = []
            for _ in range(5):
                time.sleep(0.06)  # within the limit on requests
                start_s = time.perf_counter()
                getattr(client, name)()
                times_ms.append(1000 * (time.perf_counter() - start_s))
            print(f"{f'client.{name}()':44} {statistics.median(times_ms):6.1f} ms")
        job = config.service.jobs_dir / client.end_job().job
    for command_line in ("status", "job list", "coil-off"):
        print_wall_time(command_line, "--bench", bench_directory, *command_line.split())
    print_wall_time("replay, that job", "replay", job)
    print_wall_time("report, that job", "report", job, "--out", bench_directory / "report", run_count=1)


@contextmanager
def start_new_bench():
    """Yield a new bench's directory. A look magnetises the plate, so each round needs its own."""
    with tempfile.TemporaryDirectory() as name, run_process(COMMAND, "bench", "start", name) as bench:
        os.environ["EMULATOR_CPU_DIRECTORY"] = name
        bench.stdout.readline()
        run_on_bench(name, "init")
        yield Path(name)


def main():
    """Measure start-up, and the load at the default and the highest rate."""
    print("Emulated. The emulators' own CPU time and memory are left out.")
    with start_new_bench() as bench_directory:
        config = load_config(bench_directory / "robot.toml")
        times_s = [time_start_s(bench_directory, config) for _ in range(START_COUNT)]
        print(f"start to first valid reading: {statistics.median(times_s):.2f} s, at most {max(times_s):.2f}")
        idle_mb = measure_device_memory_mb(bench_directory)
        measure_under_load(bench_directory, {"rate_hz": 100}, idle_mb)
    with start_new_bench() as bench_directory:
        measure_under_load(bench_directory, {"rate_hz": 300, "bandwidth": 3}, idle_mb)


if __name__ == "__main__":
    main()
