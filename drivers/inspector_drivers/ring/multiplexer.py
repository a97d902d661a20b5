"""Reaches eight chips with one I2C address through a TCA9548A, controlled directly or by the kernel."""

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from smbus2 import SMBus

from inspector_drivers.errors import DeviceError
from inspector_drivers.ring.i2c import make_hung_bus_error, set_bus_timeout

CHANNEL_COUNT = 8
SELECT_ATTEMPT_COUNT = 2  # so that one glitch does not lose the readings of all eight sensors


@dataclass(frozen=True)
class RingWiring:
    """How the ring's sensors are connected. An invalid combination raises ValueError."""

    bus: str  # the path of the adapter that the multiplexer is on
    mux_address: int = 0x70
    channels: tuple[int, ...] = tuple(range(CHANNEL_COUNT))  # of sensors 1, 2, ...
    kernel_buses: tuple[str, ...] = ()  # of channels 0 to 7, if the kernel drives the multiplexer
    broadcast: bool = False  # whether one write triggers all sensors

    def __post_init__(self) -> None:
        distinct = set(self.channels)
        if not distinct or len(distinct) < len(self.channels) or not distinct <= set(range(CHANNEL_COUNT)):
            raise ValueError(f"channels must be distinct and from 0 to 7, got {list(self.channels)}")
        if self.kernel_buses and not len(self.kernel_buses) == len(set(self.kernel_buses)) == CHANNEL_COUNT:
            raise ValueError(f"kernel_buses must name {CHANNEL_COUNT} different buses")
        if self.kernel_buses and self.broadcast:
            raise ValueError("broadcast is impossible with kernel_buses, which connect one channel at a time")


class Multiplexer(Protocol):
    """Connects the adapter to one or more of the channels 0 to 7."""

    def get_bus(self, channel: int) -> SMBus:
        """Return the bus that reaches `channel` while it is selected."""

    def select_channels(self, *channels: int) -> None:
        """Connect only `channels`. Call this before each access to a channel's bus."""


class KernelMultiplexer:
    """The kernel's i2c-mux overlay, which provides a bus for each channel. `buses` is keyed by channel."""

    def __init__(self, buses: Mapping[int, SMBus]) -> None:
        self._buses = buses

    def get_bus(self, channel: int) -> SMBus:
        """Return the kernel's bus for `channel`."""
        return self._buses[channel]

    def select_channels(self, *channels: int) -> None:
        """Ignore `channels`, because the kernel selects the channel within each transfer."""


class Tca9548a:
    """A TCA9548A at `address` on `bus`. Bit n of its one control byte connects channel n.

    Only SMBus-style calls are used. I2C_RDWR would bypass a kernel driver's claim on the chip, and silently
    invalidate the channel selection that the kernel has cached.
    """

    def __init__(self, bus: SMBus, address: int) -> None:
        self._bus = bus
        self._address = address

    def get_bus(self, channel: int) -> SMBus:
        """Return the adapter's bus, which is the same for every `channel`."""
        return self._bus

    def select_channels(self, *channels: int) -> None:
        """Connect only `channels`. The selection is never cached, since a glitch can clear it undetected."""
        for remaining_attempt_count in reversed(range(SELECT_ATTEMPT_COUNT)):
            try:
                # The chip switches at STOP, so this must be a separate transfer.
                self._bus.write_byte(self._address, _encode_channels(*channels))
                return
            except OSError as error:
                if not remaining_attempt_count or isinstance(error, TimeoutError):
                    raise self._make_transfer_error(error) from error

    def verify_identity(self, channel: int) -> None:
        """Select `channel`, and raise DeviceError unless it reads back. The chip has no identity register."""
        self.select_channels(channel)
        try:
            control_byte = self._bus.read_byte(self._address)
        except OSError as error:
            raise self._make_transfer_error(error) from error
        if control_byte != _encode_channels(channel):
            raise DeviceError(
                f"I2C multiplexer at {self._address:#04x}",
                code="multiplexer_wrong_chip",
                expected=f"{_encode_channels(channel):#04x} to read back",
                actual=f"{control_byte:#04x}",
                hint="check that the chip at this address is a TCA9548A",
            )

    def _make_transfer_error(self, error: OSError) -> DeviceError:
        if isinstance(error, TimeoutError):
            return make_hung_bus_error()
        code, hint = "multiplexer_silent", "check its power, wiring and address pins"
        if error.errno == errno.EBUSY:
            code = "multiplexer_claimed"
            hint = "check for a kernel overlay (i2c-mux): remove it, or list its eight buses in kernel_buses"
        return DeviceError(
            f"I2C multiplexer at {self._address:#04x}",
            code=code,
            expected="an answer",
            actual=f"'{error}'",
            hint=hint,
        )


def open_multiplexer(wiring: RingWiring, open_bus: Callable[[str], SMBus]) -> Multiplexer:
    """Return the multiplexer that `wiring` describes. The caller closes each bus that `open_bus` opens."""
    # The kernel's channel buses use the timeout of their parent adapter, so it is opened in both cases.
    bus = open_bus(wiring.bus)
    set_bus_timeout(bus)
    if wiring.kernel_buses:
        return KernelMultiplexer(
            {channel: open_bus(wiring.kernel_buses[channel]) for channel in wiring.channels}
        )
    multiplexer = Tca9548a(bus, wiring.mux_address)
    multiplexer.verify_identity(wiring.channels[0])
    return multiplexer


@cache
def _encode_channels(*channels: int) -> int:
    return sum(1 << channel for channel in channels)
