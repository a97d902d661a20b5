"""The MMC5983MA magnetometer. Its control registers are write-only, so each is always written whole."""

import time
from collections.abc import Generator, Sequence

from smbus2 import SMBus

from inspector_drivers.ring.chip import (
    ChipError,
    ChipSpec,
    Offset,
    StartupSequence,
    Vector,
    make_saturation_error,
    make_stuck_error,
)
from inspector_drivers.ring.time_alignment import Sample, interpolate_field

ADDRESS = 0x30
PRODUCT_ID = 0x30

REGISTER_DATA = 0x00
REGISTER_STATUS = 0x08
REGISTER_CONTROL_0 = 0x09
REGISTER_CONTROL_1 = 0x0A
REGISTER_PRODUCT_ID = 0x2F

DATA_BYTES = 7
STATUS_FIELD_DONE = 0x01
MEASURE_FIELD = 0x01
SET = 0x08
RESET = 0x10
SOFT_RESET = 0x80

ZERO_COUNTS = 131072
FULL_SCALE_COUNTS = 262143
COUNTS_PER_UT = 163.84
RANGE_UT = 800
DISTURBING_FIELD_UT = 1000
CONVERSION_NS = (8_000_000, 4_000_000, 2_000_000, 500_000)  # indexed by the bandwidth setting
NOISE_UT = (0.04, 0.06, 0.08, 0.12)
PULSE_SETTLING_NS = 1_000_000
SOFT_RESET_NS = 15_000_000
CONVERSION_MARGIN_NS = 500_000  # the datasheet gives no tolerance for the conversion time


def unpack_counts(data: Sequence[int]) -> list[int]:
    """Return X, Y and Z as 18-bit counts.

    `data` holds two bytes for each axis, and then one byte with the lowest two bits of all three.
    """
    x_high, x_low, y_high, y_low, z_high, z_low, lowest_bits = data
    return [
        x_high << 10 | x_low << 2 | lowest_bits >> 6,
        y_high << 10 | y_low << 2 | (lowest_bits >> 4) & 0b11,
        z_high << 10 | z_low << 2 | (lowest_bits >> 2) & 0b11,
    ]


class Mmc5983ma:
    """Implements `Chip` for the MMC5983MA. `bandwidth` is the value of the chip's two bandwidth bits."""

    def __init__(self, bandwidth: int) -> None:
        self._bandwidth = bandwidth
        self.spec = ChipSpec(
            name="MMC5983MA",
            right_handed=False,
            default_axes=("+x", "+y", "-z"),
            range_ut=RANGE_UT,
            noise_ut=NOISE_UT[bandwidth],
            conversion_ns=CONVERSION_NS[bandwidth],
            sample_delays_ns=(CONVERSION_NS[bandwidth] // 2,) * 3,
            disturbing_field_ut=DISTURBING_FIELD_UT,
        )

    def initialize_chip(self, bus: SMBus) -> StartupSequence:
        """Identify and reset the chip on `bus`, and measure its offset with SET and RESET pulses."""
        actual_id = bus.read_byte_data(ADDRESS, REGISTER_PRODUCT_ID)
        if actual_id != PRODUCT_ID:
            raise ChipError(
                "sensor_wrong_chip",
                expected=f"an MMC5983MA (id {PRODUCT_ID:#04x})",
                actual=f"id {actual_id:#04x}",
            )
        bus.write_byte_data(ADDRESS, REGISTER_CONTROL_1, SOFT_RESET)
        yield SOFT_RESET_NS
        samples = []
        for pulse in (SET, SET, RESET, SET, SET):
            samples.append((yield from self._sample_after_pulse(bus, pulse)))
        reset_sample = samples.pop(2)
        return _compute_offset(samples, reset_sample)

    def refresh_settings(self, bus: SMBus) -> int:
        """Rewrite the bandwidth and send a SET pulse on `bus`. Returns the settling time in nanoseconds.

        A brown-out loses the bandwidth and a strong field demagnetises the sensing film, and neither has to
        cause an error on the bus.
        """
        return self._send_pulse(bus, SET)

    def trigger_conversion(self, bus: SMBus) -> None:
        """Start a single-shot measurement on `bus`."""
        bus.write_byte_data(ADDRESS, REGISTER_CONTROL_0, MEASURE_FIELD)

    def fetch_field_ut(self, bus: SMBus) -> Vector | None:
        """Read the field plus the offset from `bus`, or return None while the conversion is unfinished."""
        if not bus.read_byte_data(ADDRESS, REGISTER_STATUS) & STATUS_FIELD_DONE:
            return None
        counts = unpack_counts(bus.read_i2c_block_data(ADDRESS, REGISTER_DATA, DATA_BYTES))
        if 0 in counts or FULL_SCALE_COUNTS in counts:  # the chip has no overflow flag
            raise make_saturation_error(self.spec)
        return tuple([(count - ZERO_COUNTS) / COUNTS_PER_UT for count in counts])

    def _send_pulse(self, bus: SMBus, pulse: int) -> int:
        bus.write_byte_data(ADDRESS, REGISTER_CONTROL_1, self._bandwidth)
        bus.write_byte_data(ADDRESS, REGISTER_CONTROL_0, pulse)
        return PULSE_SETTLING_NS

    def _sample_after_pulse(self, bus: SMBus, pulse: int) -> Generator[int, None, Sample]:
        yield self._send_pulse(bus, pulse)
        self.trigger_conversion(bus)
        triggered_ns = time.monotonic_ns()
        yield self.spec.conversion_ns + CONVERSION_MARGIN_NS
        field_ut = self.fetch_field_ut(bus)
        if field_ut is None:
            raise make_stuck_error()
        return Sample(triggered_ns, field_ut)


def _compute_offset(set_samples: Sequence[Sample], reset_sample: Sample) -> Offset:
    """After SET a chip reads offset + field, and after RESET it reads offset - field.

    The head may be moving, so `set_samples` from both sides are interpolated to the time of `reset_sample`.
    Their largest deviation from a straight line is the offset's uncertainty.
    """
    pairs_ut = zip(interpolate_field(set_samples, reset_sample.t_ns), reset_sample.field_ut, strict=True)
    endpoints = [set_samples[0], set_samples[-1]]
    deviations_ut = [
        abs(value_ut - linear_ut)
        for sample in set_samples[1:-1]
        for value_ut, linear_ut in zip(
            sample.field_ut, interpolate_field(endpoints, sample.t_ns), strict=True
        )
    ]
    return Offset(
        tuple((set_ut + reset_ut) / 2 for set_ut, reset_ut in pairs_ut), uncertainty_ut=max(deviations_ut)
    )
