"""The MLX90393 Hall magnetometer. It is controlled by commands, and every reply starts with a status byte.

The chip cannot measure its own offset, so the offset stays in the readings.
"""

import struct

from smbus2 import SMBus, i2c_msg

from inspector_drivers.ring.chip import (
    NO_OFFSET,
    ChipError,
    ChipSpec,
    SensorFaultCode,
    StartupSequence,
    Vector,
)

DEFAULT_ADDRESS = 0x0C

START_XYZ = 0x3E
READ_XYZ = 0x4E
READ_WORD = 0x50
WRITE_WORD = 0x60
EXIT_MODE = 0x80
RESET = 0xF0

STATUS_ERROR = 0x10
STATUS_WAS_RESET = 0x04
STATUS_AND_DATA = struct.Struct(">Bhhh")

FACTORY_BITS = 0xFE00  # of word 0
HALL_PLATE_BITS = 0x000F
GAIN_AND_HALL_PLATES = 0x007C  # word 0: GAIN_SEL 7 and HALLCONF 0xC
NO_COMPENSATION = 0x0000  # word 1: temperature compensation would change the encoding
RESOLUTION_1 = 0x02A0  # word 2, for all three axes
UT_PER_COUNT = (0.300, 0.300, 0.484)
# Half of the span of the counts. The chip has no overflow flag and the counts may wrap, so the upper half
# is reserved for detecting saturation.
RANGE_UT = 4900

# Indexed by the bandwidth setting: OSR, DIG_FILT and the noise along z in µT.
FILTERS = ((2, 5, 0.9), (1, 3, 2.4), (0, 3, 3.5), (0, 2, 4.6))
SINGLE_SHOT_LEAD_NS = 680_000
EXIT_NS = 1_000_000
RESET_NS = 5_000_000


class Mlx90393:
    """Implements `Chip` for an MLX90393 at the I2C `address`. `bandwidth` is an index into FILTERS."""

    def __init__(self, bandwidth: int, address: int = DEFAULT_ADDRESS) -> None:
        oversampling, digital_filter, noise_ut = FILTERS[bandwidth]
        self._address = address
        self._words = (
            GAIN_AND_HALL_PLATES,
            NO_COMPENSATION,
            RESOLUTION_1 | digital_filter << 2 | oversampling,
        )
        # The axes convert one after another.
        axis_ns = 1000 * (67 + 64 * (1 << oversampling) * (2 + (1 << digital_filter)))
        self.spec = ChipSpec(
            name="MLX90393",
            right_handed=True,
            default_axes=("+x", "+y", "+z"),
            range_ut=RANGE_UT,
            noise_ut=noise_ut,
            conversion_ns=SINGLE_SHOT_LEAD_NS + 3 * axis_ns,
            sample_delays_ns=tuple(SINGLE_SHOT_LEAD_NS + axis * axis_ns + axis_ns // 2 for axis in range(3)),
            # Each command's status must be read, and several chips would answer at once.
            supports_broadcast=False,
        )

    def is_present(self, bus: SMBus) -> bool:
        """Return whether the chip on `bus` is an MLX90393, without changing its state.

        It reads the Hall plate setting, which is the same after power-up and in use.
        """
        return self._read_word(bus, 0) & HALL_PLATE_BITS == GAIN_AND_HALL_PLATES & HALL_PLATE_BITS

    def initialize_chip(self, bus: SMBus) -> StartupSequence:
        """Reset the chip on `bus`, write its settings except for the factory bits, and read them back."""
        self._send_command(bus, [EXIT_MODE])
        yield EXIT_NS
        self._send_command(bus, [RESET])
        yield RESET_NS
        factory_bits = self._read_word(bus, 0) & FACTORY_BITS
        for word_index, word in enumerate((factory_bits | self._words[0], *self._words[1:])):
            self._send_command(bus, [WRITE_WORD, *word.to_bytes(2, "big"), word_index << 2])
        # The chip has no identity register, so it is identified by the words reading back.
        for word_index in range(len(self._words)):
            self._check_word(bus, word_index, "sensor_wrong_chip")
        return NO_OFFSET

    def refresh_settings(self, bus: SMBus) -> int:
        """Read the settings back from `bus`, and raise ChipError if they changed. Returns a wait of 0 ns."""
        for word_index in range(len(self._words)):
            self._check_word(bus, word_index, "sensor_settings_lost")
        return 0

    def trigger_conversion(self, bus: SMBus) -> None:
        """Start a single measurement on `bus`, and raise ChipError if the status shows a reset."""
        _check_not_reset(bus.read_byte_data(self._address, START_XYZ))

    def fetch_field_ut(self, bus: SMBus) -> Vector | None:
        """Read the field plus the offset from `bus`, or return None if there is no unread sample."""
        reply = bus.read_i2c_block_data(self._address, READ_XYZ, STATUS_AND_DATA.size)
        status, *counts = STATUS_AND_DATA.unpack(bytes(reply))
        _check_not_reset(status)
        if status & STATUS_ERROR:  # the conversion is unfinished, or this sample has been read before
            return None
        return tuple(count * scale for count, scale in zip(counts, UT_PER_COUNT, strict=True))

    def _check_word(self, bus: SMBus, word_index: int, code: SensorFaultCode) -> None:
        actual_word = self._read_word(bus, word_index)
        if word_index == 0:
            actual_word &= ~FACTORY_BITS
        if actual_word != self._words[word_index]:
            raise ChipError(
                code,
                expected=f"{self._words[word_index]:#06x} in the MLX90393's word {word_index}",
                actual=f"{actual_word:#06x}",
            )

    def _read_word(self, bus: SMBus, word_index: int) -> int:
        return int.from_bytes(self._send_command(bus, [READ_WORD, word_index << 2], data_length=2), "big")

    def _send_command(self, bus: SMBus, command: list[int], data_length: int = 0) -> bytes:
        """Return the reply without its status byte. A rejected command is detected by the read-back."""
        reply = i2c_msg.read(self._address, 1 + data_length)
        bus.i2c_rdwr(i2c_msg.write(self._address, command), reply)
        return bytes(reply)[1:]


def _check_not_reset(status: int) -> None:
    if status & STATUS_WAS_RESET:
        raise ChipError("sensor_settings_lost", expected="unchanged settings", actual="a chip reset")
