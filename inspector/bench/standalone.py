"""A bench that runs in a directory without a service, for commands in other shells.

DIR/emulated holds the plate's state, and lists the emulated devices as /dev and /sys list real ones.
"""

import fcntl
import os
import pickle
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from serial import Serial
from smbus2 import SMBus

from inspector.bench.as_built import AsBuilt
from inspector.bench.bench import CAMERA_OFFSET_MM, Bench, emulate_devices
from inspector.bench.endpoints import build_service_settings
from inspector.bench.plate import Plate
from inspector.bench.robot import Robot
from inspector.client import Client, ServiceSilent
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.service.device_factories import DeviceFactories
from inspector_drivers.camera.v4l2 import Capture
from inspector_drivers.emulated.ring import KERNEL_BUSES
from inspector_drivers.errors import DeviceError
from inspector_drivers.supplies import serial_link
from inspector_models.errors import InputError
from inspector_models.flaw import Planted
from inspector_models.physics.ring.steel import SteelGrade
from inspector_models.validation import convert_os_errors, make_directory

ROOT_NAME, LOCK_NAME, PLATE_NAME = "emulated", ".bench", "plate.pickle"
BUS_NUMBER, FIRST_CHANNEL_BUS_NUMBER = 1, 11
CAMERA_PATH = "dev/v4l/by-id/usb-Emulated_Camera-video-index0"
SUPPLY_FILE_NAMES = {"yoke": "usb-Emulated_KA3005P-if00", "ring_coil": "usb-Emulated_PS-3005-if00"}
RING_COIL_A = 0.2
MAX_DIRECTORY_PATH_BYTES = 99  # a socket path is limited to 107 bytes
CONNECT_TIMEOUT_S = 0.3


@dataclass(frozen=True)
class BenchOptions:
    """The devices of the bench's robot."""

    chip: str
    kernel_mux: bool
    ring_coil: bool
    camera: bool
    seed: int
    built: AsBuilt
    steel: SteelGrade | None = None

    def build_settings(self) -> dict[str, Any]:
        """Return the configuration tables for these devices."""
        devices: dict[str, Any] = {
            "ring": {"chip": self.chip, "kernel_buses": KERNEL_BUSES if self.kernel_mux else ()}
        }
        if self.ring_coil:
            devices["ring_coil"] = {"driver": "scpi", "current_a": RING_COIL_A}
        return {"devices": devices}


def build_bench_settings(bench_directory: Path) -> dict[str, Any]:
    """Return the settings that device discovery cannot find, for a bench in `bench_directory`."""
    return {
        "devices": {"camera": {"offset_mm": CAMERA_OFFSET_MM}},
        "service": build_service_settings(bench_directory) | {"jobs_dir": "jobs"},
        "page": {"port": 0},  # any free port
    }


@contextmanager
def run_standalone_bench(
    bench_directory: Path, planted: Sequence[Planted], options: BenchOptions
) -> Iterator[Bench]:
    """Run emulated devices with `options` over the flaws `planted`, in `bench_directory`.

    The plate is reset at each start. The directory's configuration and jobs are retained.
    """
    root = bench_directory / ROOT_NAME
    if len(os.fsencode(bench_directory)) > MAX_DIRECTORY_PATH_BYTES:
        raise InputError(
            f"{bench_directory}: the bench's absolute path is too long",
            code="limit_exceeded",
            expected=f"{MAX_DIRECTORY_PATH_BYTES} bytes at most",
            actual=len(os.fsencode(bench_directory)),
        )
    if os.path.lexists(root) and not (bench_directory / LOCK_NAME).exists():
        raise InputError(
            f"{root} exists and does not belong to a bench",
            code="file_exists",
            hint="choose another directory",
        )
    make_directory(bench_directory)
    with ExitStack() as stack:
        with convert_os_errors(bench_directory):
            if not _try_lock(
                stack.enter_context((bench_directory / LOCK_NAME).open("ab")).fileno(), fcntl.LOCK_EX
            ):
                raise ServiceError(f"a bench is running in {bench_directory} already", code="service_running")
            with suppress(FileNotFoundError):
                shutil.rmtree(root)
            root.mkdir()
        arguments = (
            planted,
            options.seed,
            True,
            options.camera,
            options.build_settings(),
            options.built,
            options.steel,
        )
        bench = stack.enter_context(emulate_devices(root, *arguments))
        _create_device_files(root, bench)
        stack.callback((root / PLATE_NAME).unlink)
        (root / f"{PLATE_NAME}.new").write_bytes(pickle.dumps(bench.plate))
        (root / f"{PLATE_NAME}.new").rename(root / PLATE_NAME)
        yield bench


def report_poses(bench_directory: Path, bench: Bench, stop: threading.Event) -> None:
    """Send the poses of `bench` to the service in `bench_directory` until `stop` is set.

    It waits for the first service to start; the client then survives restarts.
    """
    service = Config.model_validate({"service": build_service_settings(bench_directory)}).service
    while not stop.is_set():
        with (
            suppress(ServiceSilent),
            Client(service.publish, service.control, timeout_s=CONNECT_TIMEOUT_S) as client,
            Robot(bench, client),
        ):
            stop.wait()


def load_running_plate(bench_directory: Path) -> Plate:
    """Return the plate of the bench that is running in `bench_directory`.

    The pickle is loaded only while a bench holds the lock, so one in a copied directory is never loaded.
    """
    with suppress(OSError), (bench_directory / LOCK_NAME).open("rb") as lock:
        if not _try_lock(lock.fileno(), fcntl.LOCK_SH):
            plate: Plate = pickle.loads((bench_directory / ROOT_NAME / PLATE_NAME).read_bytes())
            return plate
    raise ServiceError(
        f"no bench is running in {bench_directory}",
        code="service_not_running",
        hint=f"start one with: inspector bench start {bench_directory}",
    )


def build_bench_factories(bench_directory: Path) -> DeviceFactories:
    """Return device factories that open the devices of the bench running in `bench_directory`."""
    plate = load_running_plate(bench_directory)
    devices = _BenchDevices(bench_directory / ROOT_NAME, plate)
    return DeviceFactories(
        devices.open_bus,
        devices.open_serial,
        devices.open_capture,
        plate.read_wall_clock_ns,
        open_shared_serial=partial(devices.open_serial, exclusive=False),
        system_root=devices.root,
        default_settings=build_bench_settings(bench_directory),
    )


@dataclass(frozen=True)
class _BenchDevices:
    """Opens only the bench's devices, whichever paths a configuration names."""

    root: Path
    plate: Plate

    def open_bus(self, path: str) -> SMBus:
        self._require_device(path, self._bus_names)
        return self.plate.open_bus(self._bus_names[Path(path)])

    def open_serial(self, path: str, baud_rate: int, exclusive: bool = True) -> Serial:
        self._require_device(
            path, [_get_supply_path(self.root, name) for name in self.plate.devices.get_supplies()]
        )
        return serial_link.open_port(path, baud_rate, exclusive)

    def open_capture(self, path: str) -> Capture:
        self._require_device(path, [self.root / CAMERA_PATH] if self.plate.devices.camera else [])
        return self.plate.open_capture(path)

    @cached_property
    def _bus_names(self) -> dict[Path, str]:
        """The emulated ring's name for each bus file."""
        names = {
            BUS_NUMBER: "adapter",
            **dict(enumerate(_get_kernel_buses(self.plate), FIRST_CHANNEL_BUS_NUMBER)),
        }
        return {self.root / f"dev/i2c-{number}": name for number, name in names.items()}

    def _require_device(self, path: str, bench_paths: Iterable[Path]) -> None:
        if Path(path) not in bench_paths:
            raise DeviceError(
                path,
                code="device_absent",
                expected="a device of the bench",
                actual="none by that name",
                hint="check the configuration, or rewrite it with `init --force`",
            )


def _get_kernel_buses(plate: Plate) -> tuple[str, ...]:
    return plate.devices.ring.kernel_buses if plate.devices.ring else ()


def _get_supply_path(root: Path, name: str) -> Path:
    return root / "dev/serial/by-id" / SUPPLY_FILE_NAMES[name]


def _create_device_files(root: Path, bench: Bench) -> None:
    adapters = {BUS_NUMBER: "emulated adapter"}
    for channel in range(len(_get_kernel_buses(bench.plate))):
        adapters[FIRST_CHANNEL_BUS_NUMBER + channel] = f"i2c-{BUS_NUMBER}-mux (chan_id {channel})"
    files = {CAMERA_PATH: ""} if bench.config.devices.camera else {}
    for number, name in adapters.items():
        files |= {f"dev/i2c-{number}": "", f"sys/class/i2c-dev/i2c-{number}/name": name + "\n"}
    for name, text in files.items():
        make_directory((root / name).parent)
        (root / name).write_text(text)
    for name, supply in bench.supplies.items():
        make_directory(_get_supply_path(root, name).parent)
        _get_supply_path(root, name).symlink_to(supply.path)


def _try_lock(descriptor: int, lock_type: int) -> bool:
    try:
        fcntl.flock(descriptor, lock_type | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
