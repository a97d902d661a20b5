"""How the service and the commands open devices: the real ones, or a bench's emulated ones."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from serial import Serial
from smbus2 import SMBus

from inspector.service.coils.supplies import OpenSerial
from inspector_drivers.ring import i2c
from inspector_drivers.supplies import serial_link

if TYPE_CHECKING:
    from inspector_drivers.camera.v4l2 import Capture


def _open_capture(path: str) -> Capture:
    from inspector_drivers.camera import v4l2  # imported late, since `coil-off` cannot wait for OpenCV

    return v4l2.open_capture(path)


def _open_shared_serial(path: str, baud_rate: int) -> Serial:
    return serial_link.open_port(path, baud_rate, exclusive=False)


@dataclass(frozen=True)
class DeviceFactories:
    """Functions that open a device by its configured path. They run in the workers, so they must pickle."""

    open_bus: Callable[[str], SMBus] = i2c.open_bus
    open_serial: OpenSerial = serial_link.open_port
    open_capture: Callable[[str], Capture] = _open_capture
    wall_clock_ns: Callable[[], int] = time.time_ns
    open_shared_serial: OpenSerial = _open_shared_serial  # ignores the port's lock; only for switching off
    system_root: Path = Path("/")  # holds the dev, sys and proc directories, which list the devices
    default_settings: dict[str, Any] = field(default_factory=dict)  # the basis of a new configuration
