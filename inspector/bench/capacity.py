"""Measures whether this computer is fast enough for a rig.

It opens no device, so it is safe beside a running service.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from inspector.bench.cpu_profile import (
    ASSESSMENT_STAGE,
    CELL_STAGE,
    DETECTION_STAGE,
    RECORDING_STAGE,
    CpuProfiler,
)
from inspector.config.devices import CameraDevice, RingDevice
from inspector.config.schema import Config
from inspector.optic.classifier import UNKNOWN_CLASSIFICATION
from inspector.optic.classifier_factory import open_classifier
from inspector.optic.preprocessing import Frame
from inspector.service.workers.ring import open_ring
from inspector.simulation.long_scan import LongScan
from inspector_drivers.emulated.clock import use_virtual_clock
from inspector_drivers.emulated.ring import KERNEL_BUSES, EmulatedRing
from inspector_drivers.ring.chip_factory import BANDWIDTHS, create_chip
from inspector_models.bundle import CHECK_FILE, Bundle
from inspector_models.errors import InputError
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

FRAME_COUNT, MODEL_RUN_COUNT = 100, 200
MIN_RATE_FRACTION = 0.9  # of the configured rate
MAX_CORE_PERCENT = 50  # of the available CPU time, which leaves a margin for a hot or busy computer
CPU_PROBE_DURATION_S = 0.5
MAX_CLASSIFICATION_TIME_S = 2.0
# One flaw in 2 m of track, each passed several times, represents a badly corroded plate.
READINGS_PER_FLAW = 2000


@dataclass(frozen=True)
class Measurement:
    """The value `found` for the quantity `what`, in `unit`, with the `limit` that it must meet."""

    what: str
    found: float
    unit: str
    bound: Literal["at least", "at most"]
    limit: float
    advice: str  # shown when the limit is not met

    @property
    def keeps_up(self) -> bool:
        """Whether the measured value meets its limit."""
        return self.found >= self.limit if self.bound == "at least" else self.found <= self.limit


def measure_capacity(config: Config, seconds: float) -> list[Measurement]:
    """Measure each instrument in `config`, running the ring's processing for `seconds` in real time.

    The camera is measured first, so that invalid settings are refused before the ring's long run.
    """
    ring, camera = config.devices.ring, config.devices.camera
    optic_measurements = [_measure_optic(config, camera)] if camera else []
    return [*(_measure_ring(config, ring, seconds) if ring else []), *optic_measurements]


def _measure_ring(config: Config, ring: RingDevice, seconds: float) -> Iterator[Measurement]:
    bus_s, driver_s = _time_frame_s(ring)
    max_rate_hz = 1 / (bus_s + driver_s)
    hint = f"set rate_hz to {int(max_rate_hz)} or less"
    if _has_faster_bandwidth(ring):
        hint += ", or raise bandwidth"
    min_rate_hz = MIN_RATE_FRACTION * ring.rate_hz
    yield Measurement("the sensors' rate on a 400 kHz bus", max_rate_hz, "Hz", "at least", min_rate_hz, hint)

    # Listed per process, since a process cannot use more than one core.
    cpu_s_per_reading = {"polling the sensors": driver_s, **_time_processing_s(config, ring, seconds)}
    percents = {
        label: 100 * cpu_s * min(ring.rate_hz, max_rate_hz) for label, cpu_s in cpu_s_per_reading.items()
    }
    core_percent = MAX_CORE_PERCENT * _measure_core_fraction()
    hint = "stop other programs, or lower rate_hz and drive more slowly"
    for label, percent in percents.items():
        yield Measurement(label, percent, "% of a core", "at most", core_percent, hint)
    core_count = len(os.sched_getaffinity(0))
    label = f"all four, on {core_count} core{'s' * (core_count > 1)}"
    yield Measurement(
        label, sum(percents.values()), "% of a core", "at most", core_count * core_percent, hint
    )


def _has_faster_bandwidth(ring: RingDevice) -> bool:
    current_spec, fastest_spec = (
        create_chip(ring.chip, bandwidth).spec for bandwidth in (ring.bandwidth, max(BANDWIDTHS))
    )
    return fastest_spec.conversion_ns < current_spec.conversion_ns


def _measure_core_fraction() -> float:
    """Return the fraction of a core that a busy loop gets. CPU time alone hides other programs' load."""
    start_s, cpu_s = time.perf_counter(), time.thread_time()
    while (elapsed_s := time.perf_counter() - start_s) < CPU_PROBE_DURATION_S:
        pass
    return min((time.thread_time() - cpu_s) / elapsed_s, 1)


def _time_frame_s(device: RingDevice) -> tuple[float, float]:
    """Return one frame's bus time and driver time, on emulated chips, less the emulation's own time."""
    emulation_s = 0.0

    def wrap_ioctl(ioctl: Callable[[int, Any], None]) -> Callable[[int, Any], None]:
        def call_timed(request: int, argument: Any) -> None:
            nonlocal emulation_s
            start_s = time.perf_counter()
            try:
                ioctl(request, argument)
            finally:
                emulation_s += time.perf_counter() - start_s

        return call_timed

    def open_bus(path: str) -> Any:
        bus = chips.open_bus(path)
        bus.ioctl = wrap_ioctl(bus.ioctl)  # type: ignore[method-assign, assignment]
        return bus

    emulated_device = device.model_copy(
        update={"mux_address": 0x70, "address": None, "kernel_buses": device.kernel_buses and KERNEL_BUSES}
    )
    with use_virtual_clock() as clock:
        chips = EmulatedRing(lambda *_: (0, 300, 100), device.chip, kernel_mux=bool(device.kernel_buses))
        with closing(open_ring(emulated_device, open_bus)) as ring:
            ring.read_frame()
            start_ns, driver_s = clock.now_ns, []
            for _ in range(FRAME_COUNT):
                emulation_s, start_s = 0.0, time.perf_counter()
                ring.read_frame()
                driver_s.append(time.perf_counter() - start_s - emulation_s)
    return (clock.now_ns - start_ns) / 1e9 / FRAME_COUNT, float(np.median(driver_s))


def _time_processing_s(config: Config, ring: RingDevice, seconds: float) -> dict[str, float]:
    """Return the CPU time per reading of each process.

    Only the reference rig can be simulated, so the configured model is timed separately.
    """
    configured_model_s = _time_model_s(Bundle(config.service.ring_model, config.rig.ring))
    extra_s = max(configured_model_s - _time_model_s(Bundle("default", load_reference_rig().ring)), 0)
    reading_count = int(seconds * LongScan.rate_hz)
    scan = list(LongScan(reading_count, max(reading_count // READINGS_PER_FLAW, 1), seed=0, length_mm=160))
    with (
        TemporaryDirectory(prefix="benchmark-") as jobs_directory,
        CpuProfiler(Config.model_validate({"devices": {"ring": ring}}), Path(jobs_directory)) as profiler,
    ):
        for readings in scan:
            profiler.process_readings(readings, in_real_time=True)
        profiler.end_job()
    return {
        # The model classifies each reading twice: provisionally, and between two poses.
        "cells and detection": (profiler.cpu_s[CELL_STAGE] + profiler.cpu_s[DETECTION_STAGE]) / reading_count
        + 2 * extra_s,
        "map, sizing and storing": profiler.cpu_s[ASSESSMENT_STAGE] / reading_count,
        "recording": profiler.cpu_s[RECORDING_STAGE] / reading_count,
    }


def _time_model_s(bundle: Bundle) -> float:
    check_arrays = np.load(bundle.directory / CHECK_FILE)
    inputs = {name: check_arrays[name][:1] for name in ("clean_ut", "noise_ut")}
    start_s = time.process_time()
    for _ in range(MODEL_RUN_COUNT):
        bundle.run(["p"], inputs)
    return (time.process_time() - start_s) / MODEL_RUN_COUNT


def _measure_optic(config: Config, device: CameraDevice) -> Measurement:
    classifier = open_classifier(config.service.optic_model, config.rig.optic, config.plate)
    camera = SimulatedCamera(
        load_reference_rig().optic, 0, (device.height_px, device.width_px), device.um_per_px
    )
    slot = [(load_stock_response("rectangle"), 0.0, 0.0, 80.0)]
    frames = [Frame(camera.render(slot, 0, current_a), 0, current_a) for current_a in (0, 0.11, 0.22)]
    start_s = time.perf_counter()
    classification = classifier.classify(frames, device.um_per_px)
    elapsed_s = time.perf_counter() - start_s
    if classification is UNKNOWN_CLASSIFICATION:  # the network did not run, so the time means nothing
        raise InputError(
            f"the model cannot classify a simulated image of {device.width_px}x{device.height_px} "
            f"pixels of {device.um_per_px:g} µm",
            code="invalid_config",
            hint="check width_px, height_px and um_per_px under [devices.camera]",
        )
    return Measurement(
        "judging a look",
        elapsed_s,
        "s",
        "at most",
        MAX_CLASSIFICATION_TIME_S,
        "use a smaller model or picture",
    )
