"""Device discovery: which buses, serial ports and cameras to probe, and which devices responded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from inspector.service.device_factories import DeviceFactories
from inspector_drivers import enumeration, probing
from inspector_drivers.camera import v4l2
from inspector_drivers.enumeration import I2cBus
from inspector_drivers.errors import DeviceError
from inspector_drivers.probing import DetectedChip, DetectedSupply
from inspector_drivers.supplies.serial_link import BAUD_RATE
from inspector_models.errors import InputError

ProbeCallback = Callable[[Path, str], None]


class DiscoveryPlan(NamedTuple):
    """The device files to probe, and those that must not be opened."""

    buses: list[I2cBus]
    serial_ports: list[Path]
    cameras: list[Path]
    skipped: dict[Path, str]  # The reason for skipping each path.


class DiscoveredRing(NamedTuple):
    """A multiplexer, and the chip on each of its channels."""

    bus: I2cBus
    mux_address: int | None  # None if the kernel drives the multiplexer.
    chips: list[DetectedChip | None]  # Indexed by channel.


@dataclass
class DiscoveredDevices:
    """The devices that responded. Supplies and cameras are keyed by their device file."""

    rings: list[DiscoveredRing] = field(default_factory=list)
    supplies: dict[Path, DetectedSupply] = field(default_factory=dict)
    cameras: dict[Path, list[v4l2.VideoMode]] = field(default_factory=dict)


def plan_discovery(system_root: Path, skip_names: Sequence[str]) -> DiscoveryPlan:
    """List the device files under `system_root` without opening them.

    Devices that match one of `skip_names`, or that another process has open, are skipped.
    """
    buses = enumeration.list_i2c_buses(system_root)
    serial_ports = enumeration.list_serial_ports(system_root)
    cameras = enumeration.list_cameras(system_root)
    skipped = {}
    for path in serial_ports + cameras:
        # Opening a port changes its baud rate for the process that holds it, which may be driving the motors.
        if holder := enumeration.find_device_holder(path, system_root):
            skipped[path] = f"{holder} has it open"
    device_paths = [bus.path for bus in buses] + serial_ports + cameras
    for name in skip_names:
        matching_paths = [path for path in device_paths if matches_device_name(name, path)]
        if not matching_paths:
            raise InputError(
                f"--skip {name!r} matches no device, so nothing was probed", code="invalid_option"
            )
        skipped |= dict.fromkeys(matching_paths, "it matches --skip")
    return DiscoveryPlan(
        [bus for bus in buses if bus.path not in skipped],
        [path for path in serial_ports if path not in skipped],
        [path for path in cameras if path not in skipped],
        skipped,
    )


def matches_device_name(name: str, device_path: Path) -> bool:
    """Return whether `name` is part of the name of `device_path`, or another path to it, as /dev/ttyUSB0."""
    node_path = device_path.resolve()
    return (
        name.casefold() in device_path.name.casefold()
        or node_path == Path(name).resolve()
        or node_path.name == name
    )


def discover_devices(
    plan: DiscoveryPlan, factories: DeviceFactories, report_probe: ProbeCallback
) -> DiscoveredDevices:
    """Probe each device file in `plan`, opened by `factories`, without energising any coil.

    `report_probe` receives each path with a description of what responded, or of the error.
    """
    discovered = DiscoveredDevices()
    for bus in plan.buses:
        with _report_device_errors(bus.path, report_probe):
            rings = _probe_bus(bus, factories)
            discovered.rings += rings
            report_probe(bus.path, "; ".join(map(_describe_ring, rings)) or "no multiplexer")
    for path in plan.serial_ports:
        with _report_device_errors(path, report_probe):
            if supply := probing.probe_supply(factories.open_serial(str(path), BAUD_RATE)):
                discovered.supplies[path] = supply
            report_probe(path, f"{supply.identity} ({supply.driver})" if supply else "no supply responded")
    for path in plan.cameras:
        with _report_device_errors(path, report_probe):
            if modes := v4l2.list_video_modes(factories.open_capture(str(path))):
                discovered.cameras[path] = modes
            report_probe(
                path, ", ".join(map(str, modes)) or f"it supports none of {', '.join(v4l2.PIXEL_FORMATS)}"
            )
    return discovered


def _probe_bus(bus: I2cBus, factories: DeviceFactories) -> list[DiscoveredRing]:
    if not bus.kernel_buses:
        with factories.open_bus(str(bus.path)) as open_bus:
            chips_by_address = probing.probe_multiplexers(open_bus)
            return [DiscoveredRing(bus, address, chips) for address, chips in chips_by_address.items()]
    chips = []
    for path in bus.kernel_buses:
        with factories.open_bus(str(path)) as open_bus:
            chips.append(probing.probe_chip(open_bus))
    return [DiscoveredRing(bus, None, chips)]


def _describe_ring(ring: DiscoveredRing) -> str:
    channels_by_chip: dict[str, list[str]] = {}
    for channel, chip in enumerate(ring.chips):
        channels_by_chip.setdefault(chip.name.upper() if chip else "nothing", []).append(str(channel))
    mux = f"a multiplexer at {ring.mux_address:#04x}" if ring.mux_address else "the kernel's multiplexer"
    groups = (f"{chip_name} on {' '.join(channels)}" for chip_name, channels in channels_by_chip.items())
    return f"{mux}, with {', and '.join(groups)}"


@contextmanager
def _report_device_errors(path: Path, report_probe: ProbeCallback) -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        report_probe(path, str(error).removeprefix(f"{path}: "))
