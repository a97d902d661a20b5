"""The HMC5883L magnetometer, in single-shot mode at its widest range. The chip cancels its own offset."""

import struct
from contextlib import suppress

from smbus2 import SMBus

from inspector_drivers.ring.chip import (
    NO_OFFSET,
    ChipError,
    ChipSpec,
    StartupSequence,
    Vector,
    make_saturation_error,
)

ADDRESS = 0x1E
IDENTITY = b"H43"

REGISTER_CONFIG_A = 0x00
REGISTER_CONFIG_B = 0x01
REGISTER_MODE = 0x02
REGISTER_IDENTITY = 0x0A

CONFIG_A = 0x10  # no averaging and no self-test
CONFIG_B = 0xE0  # gain 7
SINGLE_SHOT = 0x01
MODE_IDLE = 0x02
SETTINGS_AND_DATA = struct.Struct(">BBBhhh")  # registers 0 to 8; the axes are in the order X, Z, Y

COUNTS_PER_UT = 2.30
VALID_COUNTS = range(-2048, 2048)  # an axis that overflows reads -4096
CONVERSION_NS = 6_000_000
POWER_UP_NS = 50_000_000

# Most boards sold under this chip's name carry one of these clones: (address, identity register, its value).
CLONES = {"QMC5883L": (0x0D, 0x0D, 0xFF), "QMC5883P": (0x2C, 0x00, 0x80)}


class Hmc5883l:
    """Implements `Chip` for the HMC5883L, which has a single bandwidth."""

    spec = ChipSpec(
        name="HMC5883L",
        right_handed=True,
        default_axes=("+x", "+y", "+z"),
        range_ut=810,
        noise_ut=0.24,  # 0.2 µT from the sensor, plus quantisation to counts of 0.43 µT
        conversion_ns=CONVERSION_NS,
        sample_delays_ns=(CONVERSION_NS // 2,) * 3,
        max_chance_repeat_count=16,  # the noise is half a count, so up to a fifth of the readings repeat
    )

    def initialize_chip(self, bus: SMBus) -> StartupSequence:
        """Check the identity of the chip on `bus`, and set its gain."""
        _verify_identity(bus)
        yield POWER_UP_NS
        bus.write_byte_data(ADDRESS, REGISTER_CONFIG_A, CONFIG_A)
        bus.write_byte_data(ADDRESS, REGISTER_CONFIG_B, CONFIG_B)
        # The first sample after a gain change still has the old gain, so one is taken and discarded.
        self.trigger_conversion(bus)
        yield 2 * CONVERSION_NS
        return NO_OFFSET

    def refresh_settings(self, bus: SMBus) -> int:
        """Return a wait of 0 ns without using `bus`, since `fetch_field_ut` checks the settings."""
        return 0

    def trigger_conversion(self, bus: SMBus) -> None:
        """Start a single-shot measurement on `bus`."""
        bus.write_byte_data(ADDRESS, REGISTER_MODE, SINGLE_SHOT)

    def fetch_field_ut(self, bus: SMBus) -> Vector | None:
        """Read the field from `bus`, or return None while the conversion is unfinished.

        The same transfer reads the settings, because counts with a wrong gain would look plausible.
        """
        block = bus.read_i2c_block_data(ADDRESS, REGISTER_CONFIG_A, SETTINGS_AND_DATA.size)
        config_a, config_b, mode, x, z, y = SETTINGS_AND_DATA.unpack(bytes(block))
        if (config_a, config_b) != (CONFIG_A, CONFIG_B):
            raise ChipError(
                "sensor_settings_lost",
                expected=f"the settings {CONFIG_A:#04x} {CONFIG_B:#04x}",
                actual=f"{config_a:#04x} {config_b:#04x}",
            )
        if not mode & MODE_IDLE:
            return None
        if any(count not in VALID_COUNTS for count in (x, y, z)):
            raise make_saturation_error(self.spec)
        return x / COUNTS_PER_UT, y / COUNTS_PER_UT, z / COUNTS_PER_UT


def _verify_identity(bus: SMBus) -> None:
    try:
        actual_id = bytes(bus.read_i2c_block_data(ADDRESS, REGISTER_IDENTITY, len(IDENTITY)))
    except TimeoutError:
        raise  # the whole bus is hung, so probing for clones would only time out again
    except OSError:
        _reject_clones(bus)
        raise
    if actual_id != IDENTITY:
        raise ChipError(
            "sensor_wrong_chip", expected=f"an HMC5883L (id {IDENTITY!r})", actual=f"id {actual_id!r}"
        )


def _reject_clones(bus: SMBus) -> None:
    for name, (address, register, clone_id) in CLONES.items():
        with suppress(OSError):
            if bus.read_byte_data(address, register) == clone_id:
                raise ChipError(
                    "sensor_wrong_chip",
                    expected="an HMC5883L",
                    actual=f"a {name} at {address:#04x}, which is not supported",
                )
