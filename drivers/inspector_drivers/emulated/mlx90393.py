"""Emulates the MLX90393 from its datasheet."""

from inspector_drivers.emulated.magnetometer import EmulatedMagnetometer

# The high nibble of a command, and the bits of its low one.
BURST, WAKE_ON_CHANGE, SINGLE, READ_MEASUREMENT, READ_REGISTER, WRITE_REGISTER = range(1, 7)
EXIT, STORE, RESET = 0x8, 0xE, 0xF
TEMPERATURE_BIT, AXIS_BITS = 1, (2, 4, 8)
# The status byte.
MODE_FLAGS = {BURST: 0x80, WAKE_ON_CHANGE: 0x40}
SINGLE_FLAG, ERROR_FLAG, RESET_FLAG = 0x20, 0x10, 0x04
UNDEFINED_LENGTH_BITS = 0x03

STORED_WORDS = {0x00: 0x2A7C, 0x24: 0xB668}  # word 0 with this part's factory bits
FIRST_READ_ONLY_WORD = 0x20
ILLEGAL_FILTERS = ((0, 0), (0, 1), (1, 0))  # OSR and DIG_FILT
COMPENSATION_BIT = 1 << 10
GAINS = (5, 4, 3, 2.5, 2, 5 / 3, 4 / 3, 1)
FINEST_UT = (0.150, 0.150, 0.242)
UNSIGNED_ZEROS = {2: 0x8000, 3: 0x4000}  # by resolution
SPANS = (32767, 32767, 22000, 11000)
COUNTS_AT_25_C = 46244
# Along x and y, keyed by OSR and DIG_FILT. Settings that the datasheet does not plot get the lowest value.
NOISE_UT = {(0, 2): 3.0, (0, 3): 2.3, (1, 3): 1.6, (2, 5): 0.6, (3, 7): 0.2}
Z_NOISE_FACTOR = 1.5
WAKING_US = 680
RESET_NS = 1_500_000


class EmulatedMlx90393(EmulatedMagnetometer):
    """The MLX90393's single measurements, and its other modes as far as they reject register access."""

    address = 0x0C
    max_offset_ut = 20.0
    timing_factor = 1.0  # of the nominal times; parts vary from 0.9 to 1.1
    store_count = 0  # each store wears the non-volatile memory
    # The datasheet does not specify these.
    wraps = True  # otherwise it clips
    reset_shows_in_own_reply = False

    def power_up(self, t_ns: int) -> None:
        """Load the stored words and set the reset flag. The chip is busy until `t_ns`."""
        self.words = [STORED_WORDS.get(word_index, 0) for word_index in range(64)]
        self._mode_flag = 0
        self._reset_flag = RESET_FLAG
        self._busy_until_ns = t_ns
        self._started_ns: int | None = None
        self._channels = 0
        self._reply = b""

    def write(self, data: bytes, t_ns: int) -> None:
        """Execute the command in `data` at `t_ns`. An invalid one is acknowledged, with an error status."""
        if not data:
            return
        payload = self._execute_command(data, t_ns) if t_ns >= self._busy_until_ns else None
        status = self._mode_flag | (SINGLE_FLAG if self._started_ns is not None else 0)
        status |= len(payload) // 2 - 1 if payload else UNDEFINED_LENGTH_BITS
        if payload is None:
            status |= ERROR_FLAG
        if data[0] >> 4 != RESET or self.reset_shows_in_own_reply:
            status |= self._reset_flag
            self._reset_flag = 0
        self._reply = bytes([status]) + (payload or b"")

    def read(self, length: int, t_ns: int) -> bytes:
        """Return `length` bytes of the last command's reply. `t_ns` is unused."""
        return self._reply.ljust(length, b"\xff")[:length]

    def _execute_command(self, data: bytes, t_ns: int) -> bytes | None:
        """Return the bytes that follow the status, or None if the command is rejected."""
        command, channels = divmod(data[0], 16)
        if command == EXIT:
            self._mode_flag, self._started_ns = 0, None
        elif self._mode_flag:
            return None
        elif command in MODE_FLAGS:
            self._mode_flag = MODE_FLAGS[command]
        elif command == RESET:
            self.power_up(t_ns + RESET_NS)
        elif command == STORE:
            self.store_count += 1
        elif (
            command == SINGLE
            and self._get_filter_settings() not in ILLEGAL_FILTERS
            and not self._faults.consume_occurrence("stuck")
        ):
            self._started_ns, self._channels = t_ns, channels
        elif command == READ_MEASUREMENT:
            return self._read_measurement(t_ns)
        elif command == READ_REGISTER and len(data) == 2:
            return self.words[data[1] >> 2].to_bytes(2, "big")
        elif command == WRITE_REGISTER and len(data) == 4 and data[3] >> 2 < FIRST_READ_ONLY_WORD:
            self.words[data[3] >> 2] = int.from_bytes(data[1:3], "big")
        else:
            return None
        return b""

    def _get_filter_settings(self) -> tuple[int, int]:
        return self.words[2] & 0b11, self.words[2] >> 2 & 0b111

    def _read_measurement(self, t_ns: int) -> bytes | None:
        """Each sample can be read once, when all its channels have converted, one after another."""
        if self._started_ns is None:
            return None
        oversampling, digital_filter = self._get_filter_settings()
        axes = [axis for axis, bit in enumerate(AXIS_BITS) if self._channels & bit]
        axis_us = 67 + 64 * 2**oversampling * (2 + 2**digital_filter)
        lead_us = WAKING_US
        data = b""
        if self._channels & TEMPERATURE_BIT:
            lead_us += 67 + 192 * 2 ** (self.words[2] >> 11 & 0b11)
            data = COUNTS_AT_25_C.to_bytes(2, "big")
        ns_per_us = 1000 * self.timing_factor
        if t_ns < self._started_ns + (lead_us + len(axes) * axis_us) * ns_per_us:
            return None
        field_ut = [0.0, 0.0, 0.0]
        for position, axis in enumerate(axes):
            middle_ns = self._started_ns + round((lead_us + (position + 0.5) * axis_us) * ns_per_us)
            field_ut[axis] = self._sample_field_ut(middle_ns)[axis]
        self._started_ns = None
        noise_ut = NOISE_UT.get(self._get_filter_settings(), min(NOISE_UT.values()))
        sensed_ut = self._add_sensor_errors_ut(field_ut, [noise_ut, noise_ut, Z_NOISE_FACTOR * noise_ut])
        return data + b"".join(self._encode_axis(axis, sensed_ut[axis]) for axis in axes)

    def _encode_axis(self, axis: int, sensed_ut: float) -> bytes:
        resolution = self.words[2] >> (5 + 2 * axis) & 0b11
        counts = round(sensed_ut / (FINEST_UT[axis] * (1 << resolution) * GAINS[self.words[0] >> 4 & 0b111]))
        if not self.wraps:
            counts = min(max(counts, -SPANS[resolution]), SPANS[resolution])
        zero = 0x8000 if self.words[1] & COMPENSATION_BIT else UNSIGNED_ZEROS.get(resolution, 0)
        return ((zero + counts) % 0x10000).to_bytes(2, "big")
