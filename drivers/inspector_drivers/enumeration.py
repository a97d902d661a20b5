"""Lists the I2C buses, serial ports and cameras of a Linux host by persistent name, without opening any."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from inspector_drivers.ring.multiplexer import CHANNEL_COUNT

CHANNEL_NAME_PATTERN = re.compile(r"(i2c-\d+)-mux \(chan_id (\d+)\)")


class I2cBus(NamedTuple):
    """An I2C adapter's device node."""

    path: Path
    kernel_buses: tuple[Path, ...]  # of channels 0 to 7, if the kernel drives a multiplexer on this adapter


def list_i2c_buses(root: Path) -> list[I2cBus]:
    """Return the adapters under the file system `root`, each with its kernel multiplexer's channel buses."""
    paths = sorted(root.glob("dev/i2c-*"), key=lambda path: (len(path.name), path.name))
    channels_by_parent: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in paths:
        with suppress(OSError):
            name = (root / "sys/class/i2c-dev" / path.name / "name").read_text(errors="replace")
            if match := CHANNEL_NAME_PATTERN.match(name):
                channels_by_parent[match[1]][int(match[2])] = path
    # A Raspberry Pi has a built-in multiplexer with two channels, which are listed as plain buses.
    multiplexers = {
        parent: tuple(channel_paths[channel] for channel in range(CHANNEL_COUNT))
        for parent, channel_paths in channels_by_parent.items()
        if sorted(channel_paths) == list(range(CHANNEL_COUNT))
    }
    multiplexed_paths = {path for buses in multiplexers.values() for path in buses}
    return [I2cBus(path, multiplexers.get(path.name, ())) for path in paths if path not in multiplexed_paths]


def list_serial_ports(root: Path) -> list[Path]:
    """Return the USB serial ports under the file system `root`.

    On-board ports, one of which may be the console, have no persistent names and are not listed.
    """
    return _list_persistent_names(root / "dev/serial", "*")


def list_cameras(root: Path) -> list[Path]:
    """Return the first node of each USB camera under the file system `root`. Later nodes give no images."""
    return _list_persistent_names(root / "dev/v4l", "*usb*-video-index0")


def find_device_holder(device: Path, root: Path) -> str | None:
    """Return the name and id of a process that has `device` open, or None if this user can see none.

    `root` is the file system root that holds /proc.
    """
    node = device.resolve()
    for process in root.glob("proc/[0-9]*"):
        with suppress(OSError):
            if any(link.readlink() == node for link in (process / "fd").iterdir()):
                return f"{(process / 'comm').read_text(errors='replace').strip()} (process {process.name})"
    return None


def _list_persistent_names(link_directory: Path, pattern: str) -> list[Path]:
    by_id, by_path = (
        {
            link.resolve(): link
            for link in sorted((link_directory / scheme).glob(pattern), reverse=True)
            if link.exists()
        }
        for scheme in ("by-id", "by-path")
    )
    # Identical devices without a serial number share one by-id name, which points to the last one connected.
    nodes_without_id = by_path.keys() - by_id.keys()
    return sorted((by_id | by_path if nodes_without_id else by_id).values())
