"""A Linux I2C adapter: opening and locking it, its transfer timeout, and waiting between transfers."""

import fcntl
import time
from contextlib import ExitStack

import smbus2

from inspector_drivers.errors import DeviceError, translate_errors

I2C_TIMEOUT = 0x0702  # from linux/i2c-dev.h; its unit is 10 ms, and it applies to the whole adapter
TIMEOUT_MS = 100  # the kernel's default is 1 s


def open_bus(path: str) -> smbus2.SMBus:
    """Open the I2C device node `path` and lock it exclusively, or raise DeviceError."""
    hint = "check the path, that I2C is enabled and that this user is in the i2c group"
    with (
        ExitStack() as cleanup,
        translate_errors((OSError,), path, code="bus_open_failed", expected="an I2C bus", hint=hint),
    ):
        bus = cleanup.enter_context(smbus2.SMBus())
        bus.open(path)
        _lock_bus(bus, path)
        cleanup.pop_all()
    return bus


def _lock_bus(bus: smbus2.SMBus, path: str) -> None:
    """Without the lock, two programs would both switch the multiplexer and read the wrong sensors."""
    assert bus.fd is not None
    try:
        fcntl.flock(bus.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DeviceError(
            path,
            code="bus_in_use",
            expected="a free I2C bus",
            actual="one that is in use",
            hint="check for a service that is already running",
        ) from None


def set_bus_timeout(bus: smbus2.SMBus) -> None:
    """Limit each transfer on the adapter of `bus` to TIMEOUT_MS."""
    with translate_errors(
        (OSError,),
        "I2C bus",
        code="bus_setup_failed",
        expected="an adapter that accepts a timeout",
        hint="check that the path names an I2C adapter",
    ):
        # smbus2 has no method for this request, so its ioctl is called directly.
        smbus2.smbus2.ioctl(bus.fd, I2C_TIMEOUT, TIMEOUT_MS // 10)  # type: ignore[attr-defined]


def make_hung_bus_error() -> DeviceError:
    """Return the error for a transfer that exceeded TIMEOUT_MS."""
    return DeviceError(
        "I2C bus",
        code="bus_hung",
        expected=f"a transfer to end within {TIMEOUT_MS} ms",
        actual="a hung bus",
        hint="check for a branch that holds SDA low, and power-cycle the ring",
    )


def sleep_until(t_ns: int) -> None:
    """Sleep until the monotonic clock reaches `t_ns`. Return at once if it already has."""
    remaining_ns = t_ns - time.monotonic_ns()
    if remaining_ns > 0:
        time.sleep(remaining_ns / 1e9)
