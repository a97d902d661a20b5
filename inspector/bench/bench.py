"""The bench: the real service, in its own processes, on emulated devices over a plate with flaws."""

import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from inspector.bench.as_built import AS_CONFIGURED, AsBuilt
from inspector.bench.endpoints import build_service_settings
from inspector.bench.plate import Plate
from inspector.client import Client, ClientKeys, ServiceSilent
from inspector.config.loader import merge_settings
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.service.device_factories import DeviceFactories
from inspector.service.ipc.channel import ASSESSMENT, RECORDER
from inspector.service.startup import run_service
from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_drivers.emulated.supply import EmulatedSupply
from inspector_models.errors import InputError
from inspector_models.flaw import Planted
from inspector_models.physics.ring.steel import SteelGrade

CAMERA_OFFSET_MM = (-40, 0)
COIL_RISE_NS = 50_000_000
RESISTANCES_OHM = {"yoke": 40.0, "ring_coil": 12.0}
START_TIMEOUT_S = 60.0
STOP_TIMEOUT_S = 30.0


class Bench:
    """A handle on the emulated devices and the service.

    `faults` injects device faults, and the methods inject faults of the computer and the robot. `supplies`
    holds the emulated power supplies by coil name, and `log_path` is the service's log file.
    """

    def __init__(
        self, config: Config, plate: Plate, supplies: dict[str, EmulatedSupply], log_path: Path
    ) -> None:
        self.config = config
        self.plate = plate
        self.faults = plate.faults
        self.supplies = supplies
        self.log_path = log_path
        self.keys: ClientKeys | None = None  # for the bench's own clients, if the service has keys

    def start_service(self) -> None:
        """Start the service's main process. After a kill, devices and jobs are as the last one left them."""
        plate = self.plate
        factories = DeviceFactories(
            plate.open_bus, open_capture=plate.open_capture, wall_clock_ns=plate.read_wall_clock_ns
        )
        arguments = (self.config, factories, self.log_path)
        self.service = multiprocessing.get_context("spawn").Process(
            target=_run_service_process, args=arguments
        )
        self.service.start()

    def connect(self, **options: Any) -> Client:
        """Wait until the service replies, and return a `Client` created with `options`."""
        endpoints = (self.config.service.publish, self.config.service.control)
        deadline_s = time.monotonic() + START_TIMEOUT_S
        while self.service.is_alive() and time.monotonic() < deadline_s:
            try:
                Client(*endpoints, timeout_s=0.3, keys=self.keys).close()
            except ServiceSilent:
                continue
            return Client(*endpoints, keys=self.keys, **options)
        raise ServiceError(
            "the service did not start", code="service_not_running", hint=f"see {self.log_path}"
        )

    def pid_of(self, name: str) -> int:
        """Return the process id for `name`: ring, camera, yoke, ring_coil, assess or recorder."""
        child_pids = Path(f"/proc/{self.service.pid}/task/{self.service.pid}/children").read_text().split()
        (pid,) = (pid for pid in child_pids if Path(f"/proc/{pid}/comm").read_text().strip() == name)
        return int(pid)

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """Make every write to the job and its recording fail while the context is active."""
        original_limits = {
            pid: resource.prlimit(pid, resource.RLIMIT_FSIZE)
            for pid in map(self.pid_of, (ASSESSMENT, RECORDER))
        }
        for pid, (_, hard_limit) in original_limits.items():
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard_limit))
        try:
            yield
        finally:
            for pid, limits in original_limits.items():
                resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    def step_wall_clock(self, error_s: float) -> None:
        """Offset the wall clock by `error_s`.

        This affects the service, and any client whose `clock_ns` is `plate.read_wall_clock_ns`.
        """
        self.plate.wall_clock_error.step_to((error_s,))

    def vibrate(self, amplitude_mm: float, frequency_hz: float = 0) -> None:
        """Vibrate the ring's lift-off by `amplitude_mm` at `frequency_hz`. An amplitude of 0 stops it."""
        self.plate.vibration.step_to((amplitude_mm, frequency_hz))

    def close(self) -> None:
        """Stop the service, and kill it if it has not exited within the timeout."""
        self.service.terminate()
        self.service.join(STOP_TIMEOUT_S)
        self.service.kill()


@contextmanager
def run_bench(
    planted: Sequence[Planted] = (),
    seed: int = 0,
    ring: bool = True,
    optic: bool = True,
    settings: dict[str, Any] | None = None,
    built: AsBuilt = AS_CONFIGURED,
    steel: SteelGrade | None = None,
) -> Iterator[Bench]:
    """Run the service on emulated devices in a temporary directory, with the robot at the origin.

    `planted` lists the plate's flaws, and `seed` determines the devices' errors and noise. `ring` and `optic`
    select the instruments. `settings` holds configuration tables without ports and paths, and `built` says
    how the robot differs from them. `steel` is the plate's grade, or None for ideal steel.
    """
    with ExitStack() as stack:
        bench_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        bench = stack.enter_context(
            emulate_devices(bench_directory, planted, seed, ring, optic, settings, built, steel)
        )
        bench.start_service()
        yield stack.enter_context(closing(bench))


@contextmanager
def emulate_devices(
    bench_directory: Path,
    planted: Sequence[Planted],
    seed: int,
    ring: bool,
    optic: bool,
    settings: dict[str, Any] | None,
    built: AsBuilt,
    steel: SteelGrade | None = None,
) -> Iterator[Bench]:
    """Yield a bench in `bench_directory` without starting a service.

    See `run_bench` for the other parameters.
    """
    with ExitStack() as stack:
        devices: dict[str, Any] = {"ring": {"bus": "emulated"}} if ring else {}
        if optic:
            devices |= {"yoke": {}, "camera": {"path": "emulated", "offset_mm": CAMERA_OFFSET_MM}}
        merged_settings = merge_settings(
            {"devices": devices, "service": build_service_settings(bench_directory)}, settings or {}
        )
        supply_names = sorted(merged_settings["devices"].keys() & RESISTANCES_OHM)
        port_settings = {name: {"port": str(bench_directory / f"{name}-supply")} for name in supply_names}
        config = Config.model_validate(merge_settings(merged_settings, {"devices": port_settings}))
        plate = Plate.create(bench_directory, tuple(planted), config.devices, seed, built, steel)
        supplies = {name: stack.enter_context(_create_supply(name, plate)) for name in supply_names}
        for name, supply in supplies.items():
            Path(port_settings[name]["port"]).symlink_to(supply.path)
        yield Bench(config, plate, supplies, bench_directory / "service.log")


def _create_supply(name: str, plate: Plate) -> EmulatedSupply:
    """Return the emulated supply of the coil `name`, which writes its current to `plate`."""
    max_current_a = 0.0

    def handle_yoke_change(t_ns: int, current_a: float) -> None:
        nonlocal max_current_a
        plate.yoke.ramp_to(t_ns, t_ns + COIL_RISE_NS, (current_a,))
        if max_current_a and not current_a and plate.devices.camera:
            x_mm, y_mm, _ = plate.get_camera_pose(t_ns)
            plate.remanence.add_look(
                x_mm, y_mm, plate.yoke_direction.interpolate_at([t_ns]).item(), max_current_a
            )
        max_current_a = max(max_current_a, current_a) if current_a else 0.0

    def handle_ring_coil_change(t_ns: int, current_a: float) -> None:
        assert plate.devices.ring_coil
        plate.ring_coil.ramp_to(t_ns, t_ns + COIL_RISE_NS, (current_a / plate.devices.ring_coil.current_a,))

    supply_class = EmulatedScpi if plate.devices.get_supplies()[name].driver == "scpi" else EmulatedKorad
    on_change = handle_yoke_change if name == "yoke" else handle_ring_coil_change
    return supply_class(on_change, plate.faults, name, RESISTANCES_OHM[name])


def _run_service_process(config: Config, factories: DeviceFactories, log_path: Path) -> None:
    os.setpgrp()  # Ctrl-C must reach only the bench's owner, which then stops the service
    tempfile.tempdir = str(log_path.parent)  # a killed service cannot delete its temporary files
    logging.basicConfig(filename=log_path, level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        run_service(config, factories, background_context=_watch_parent())
    except (InputError, ServiceError) as error:
        sys.exit(f"error: {error}")


@contextmanager
def _watch_parent() -> Iterator[None]:
    threading.Thread(target=_stop_after_parent, daemon=True).start()
    yield


def _stop_after_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
