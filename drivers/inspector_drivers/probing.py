"""Detects the chips on an I2C bus and the supply on a serial port.

Probing changes no setting, and addresses only the supported chips and their known clones.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from serial import Serial
from smbus2 import SMBus

from inspector_drivers.errors import DeviceError
from inspector_drivers.ring import hmc5883l, mlx90393, mmc5983ma
from inspector_drivers.ring.i2c import make_hung_bus_error
from inspector_drivers.ring.multiplexer import CHANNEL_COUNT, Tca9548a
from inspector_drivers.supplies import korad, scpi
from inspector_drivers.supplies.serial_link import SerialLink

MUX_ADDRESSES = range(0x70, 0x78)
MLX_ADDRESSES = range(0x0C, 0x10)  # the addresses of its other order codes are shared with too many chips
ANY_REPLY = re.compile(rb"(.+)", re.DOTALL)
# Each query with its terminator. A Korad answers the bare query, a SCPI supply answers once the newline
# follows, and some Korad models need the query and the newline in one write.
IDENTITY_QUERIES = (("*IDN?", ""), ("", "\n"), ("*IDN?", "\n"))


class DetectedChip(NamedTuple):
    """A magnetometer that identified itself at an I2C address."""

    name: str  # the configuration's name for the chip, or the name of an unsupported clone
    address: int


class DetectedSupply(NamedTuple):
    """A supply that answered *IDN?, and the settings that reach it."""

    driver: str
    identity: str
    terminator: str  # only a Korad has one to configure


def probe_multiplexers(bus: SMBus) -> dict[int, list[DetectedChip | None]]:
    """Return the chip on each channel of each multiplexer on `bus`, keyed by the multiplexer's address.

    Each multiplexer's channel selection is restored afterwards.
    """
    chips_by_address = {}
    for address in MUX_ADDRESSES:
        with _ignore_absent_device():
            previous_selection = bus.read_byte(address)
            multiplexer = Tca9548a(bus, address)
            try:
                multiplexer.verify_identity(0)
                multiplexer.verify_identity(1)
            except DeviceError:
                continue
            try:
                chips_by_address[address] = [
                    _probe_channel(multiplexer, channel) for channel in range(CHANNEL_COUNT)
                ]
            finally:
                bus.write_byte(address, previous_selection)
    return chips_by_address


def probe_chip(bus: SMBus) -> DetectedChip | None:
    """Return the first known magnetometer that answers on `bus`, or None."""
    registers = {"mmc5983ma": (mmc5983ma.ADDRESS, mmc5983ma.REGISTER_PRODUCT_ID, mmc5983ma.PRODUCT_ID)}
    for name, (address, register, expected_id) in (registers | hmc5883l.CLONES).items():
        with _ignore_absent_device():
            if bus.read_byte_data(address, register) == expected_id:
                return DetectedChip(name, address)
    with _ignore_absent_device():
        identity = bus.read_i2c_block_data(hmc5883l.ADDRESS, hmc5883l.REGISTER_IDENTITY, 3)
        if bytes(identity) == hmc5883l.IDENTITY:
            return DetectedChip("hmc5883l", hmc5883l.ADDRESS)
    for address in MLX_ADDRESSES:
        with _ignore_absent_device():
            if mlx90393.Mlx90393(0, address).is_present(bus):
                return DetectedChip("mlx90393", address)
    return None


def probe_supply(port: Serial) -> DetectedSupply | None:
    """Return the supply on `port`, or None, and close `port`. Only *IDN? and newlines are sent."""
    with closing(port):
        for query, terminator in IDENTITY_QUERIES:
            try:
                reply = SerialLink(port, 0, terminator).send_query(query, ANY_REPLY)
            except DeviceError:
                continue
            if match := korad.IDENTITY_REPLY.fullmatch(reply):
                return DetectedSupply("korad", match[1].decode(), terminator)
            if match := scpi.IDENTITY_REPLY.fullmatch(reply):
                return DetectedSupply("scpi", match[1].decode(), "")
            break  # the reply came from another kind of device
    return None


def _probe_channel(multiplexer: Tca9548a, channel: int) -> DetectedChip | None:
    multiplexer.select_channels(channel)
    return probe_chip(multiplexer.get_bus(channel))


@contextmanager
def _ignore_absent_device() -> Iterator[None]:
    """Suppress a missing acknowledgement, but raise DeviceError for a hung bus."""
    with suppress(OSError):
        try:
            yield
        except TimeoutError as error:
            raise make_hung_bus_error() from error
