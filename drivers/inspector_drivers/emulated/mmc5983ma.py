"""Emulates the MMC5983MA from its datasheet."""

import math

from inspector_drivers.emulated.magnetometer import EmulatedMagnetometer

# Indexed by the two bandwidth bits of control register 1.
CONVERSION_MS = (8.0, 4.0, 2.0, 0.5)
NOISE_UT = (0.04, 0.06, 0.08, 0.12)

COUNTS_PER_GAUSS = 16384
UT_PER_GAUSS = 100
OUTPUT_BITS = 18
DISTURBING_FIELD_UT = 1000
RESTART_NS = 10_000_000
PULSE_NS = 500_000
UNSETTLED_MAGNETISATION = 0.99

STATUS, CONTROL_0, CONTROL_1, CONTROL_3, PRODUCT_ID = 0x08, 0x09, 0x0A, 0x0C, 0x2F
TAKE_MEASUREMENT, DO_SET, DO_RESET = 1 << 0, 1 << 3, 1 << 4  # control 0
BANDWIDTH_BITS, SOFTWARE_RESET = 0b11, 1 << 7  # control 1
MEASUREMENT_DONE, OTP_LOADED = 1 << 0, 1 << 4  # status


class EmulatedMmc5983ma(EmulatedMagnetometer):
    """The MMC5983MA in single-shot mode, with SET and RESET pulses and demagnetisation by a strong field."""

    address = 0x30
    max_offset_ut = 50.0
    product_id = 0x30
    # The datasheet does not specify these.
    write_only_reads_as = 0x61
    writing_status_clears_done = True
    clips = True  # otherwise an axis beyond its range folds back to plausible values

    def power_up(self, t_ns: int) -> None:
        """Reset the bandwidth, the film's magnetisation and the output registers at `t_ns`."""
        self.bandwidth = 0
        self.magnetisation = 1.0  # +1 after SET, -1 after RESET, in between after a strong field
        self._settled_ns = t_ns
        self._pointer = 0
        self._output = bytes(7)
        self._is_done = False
        self._conversion_ns: tuple[int, int] | None = None  # its start and end

    def write(self, data: bytes, t_ns: int) -> None:
        """Apply the bytes `data` that the host wrote at `t_ns`."""
        self._finish_conversion(t_ns)
        if data:
            self._pointer = data[0]
        for value in data[1:]:
            if self._pointer == CONTROL_0:
                self._write_control_0(value, t_ns)
            elif self._pointer == CONTROL_1:
                self._write_control_1(value, t_ns)
            elif self._pointer == STATUS and value & MEASUREMENT_DONE and self.writing_status_clears_done:
                self._is_done = False
            self._pointer += 1

    def read(self, length: int, t_ns: int) -> bytes:
        """Return `length` bytes from the register pointer on, as they are at `t_ns`."""
        self._finish_conversion(t_ns)
        first_register = self._pointer
        self._pointer += length
        return bytes([self._read_register(register) for register in range(first_register, self._pointer)])

    def _read_register(self, register: int) -> int:
        if register < len(self._output):
            return self._output[register]
        if register == STATUS:
            return OTP_LOADED | (MEASUREMENT_DONE if self._is_done else 0)
        if CONTROL_0 <= register <= CONTROL_3:
            return self.write_only_reads_as
        return self.product_id if register == PRODUCT_ID else 0

    def _write_control_0(self, value: int, t_ns: int) -> None:
        if value & (DO_SET | DO_RESET):
            self.magnetisation = -1.0 if value & DO_RESET else 1.0
            self._settled_ns = t_ns + PULSE_NS
        if value & TAKE_MEASUREMENT and not self._faults.consume_occurrence("stuck"):
            self._is_done = False
            self._conversion_ns = (t_ns, t_ns + round(CONVERSION_MS[self.bandwidth] * 1e6))

    def _write_control_1(self, value: int, t_ns: int) -> None:
        self.bandwidth = value & BANDWIDTH_BITS
        if value & SOFTWARE_RESET:
            self.power_up(t_ns)
            self._unresponsive_until_ns = t_ns + RESTART_NS

    def _finish_conversion(self, t_ns: int) -> None:
        if self._conversion_ns is None or t_ns < self._conversion_ns[1]:
            return
        start_ns, end_ns = self._conversion_ns
        self._conversion_ns = None
        self._is_done = True
        field_ut = self._sample_field_ut((start_ns + end_ns) // 2)
        if math.hypot(*field_ut) > DISTURBING_FIELD_UT:
            # Some of the film's domains flip. Readings are plausible but wrong until the next pulse.
            self.magnetisation = math.copysign(self._rng.uniform(0.9, 0.98), self.magnetisation)
        response = self.magnetisation * (UNSETTLED_MAGNETISATION if start_ns < self._settled_ns else 1.0)

        high_bytes = b""
        low_bits = 0
        for bridge_ut in self._add_sensor_errors_ut(
            [response * axis for axis in field_ut], [NOISE_UT[self.bandwidth]] * 3
        ):
            high, low = divmod(self._digitise_axis(bridge_ut), 4)
            high_bytes += high.to_bytes(2, "big")
            low_bits = (low_bits + low) * 4
        self._output = high_bytes + bytes([low_bits])

    def _digitise_axis(self, bridge_ut: float) -> int:
        half_span: int = 2 ** (OUTPUT_BITS - 1)
        counts = round(bridge_ut / UT_PER_GAUSS * COUNTS_PER_GAUSS)
        if abs(counts) > half_span and not self.clips:
            counts = half_span**2 // counts
        return half_span + min(max(counts, -half_span), half_span - 1)
