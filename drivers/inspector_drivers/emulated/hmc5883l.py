"""Emulates the HMC5883L from its datasheet, and the two clones that are sold under its name."""

from inspector_drivers.emulated.magnetometer import EmulatedMagnetometer

CONFIG_A, CONFIG_B, MODE, FIRST_DATA, LAST_DATA, STATUS, LAST_REGISTER = 0, 1, 2, 3, 8, 9, 12
POWER_UP_REGISTERS = bytes([0x10, 0x20, 0x01, 0, 0, 0, 0, 0, 0, 0]) + b"H43"
CONTINUOUS, SINGLE, IDLE = 0, 1, 3
READY, LOCK = 1 << 0, 1 << 1

COUNTS_PER_GAUSS = (1370, 1090, 820, 660, 440, 390, 330, 230)
RATES_HZ = (0.75, 1.5, 3, 7.5, 15, 30, 75, 75)
SELF_TEST_GAUSS = (1.16, 1.16, 1.08)
SELF_TEST_SIGNS = (0, 1, -1, 0)
UT_PER_GAUSS = 100
NOISE_UT = 0.2
OVERFLOW = -4096
MEASUREMENT_NS = 6_000_000
ANALOG_START_NS = 50_000_000


class EmulatedHmc5883l(EmulatedMagnetometer):
    """The HMC5883L's registers, with single-shot and continuous mode, self-test and the data lock."""

    address = 0x1E
    reading_clears_ready = False  # the datasheet contradicts itself on this

    def power_up(self, t_ns: int) -> None:
        """Load the default registers. The analog circuit starts ANALOG_START_NS after `t_ns`."""
        self.registers = bytearray(POWER_UP_REGISTERS)
        self._pointer = 0
        self._active_gain = self.registers[CONFIG_B] >> 5
        self._analog_ready_ns = t_ns + ANALOG_START_NS
        self._end_ns: int | None = None
        self._unread_registers: set[int] = set()  # the data is locked until these have been read

    def write(self, data: bytes, t_ns: int) -> None:
        """Apply the bytes `data` that the host wrote at `t_ns`."""
        self._finish_measurement(t_ns)
        if data:
            self._pointer = data[0]
        for value in data[1:]:
            if self._pointer in (CONFIG_A, MODE):
                self._unread_registers.clear()
            if self._pointer == MODE:
                self._write_mode(value, t_ns)
            elif self._pointer < MODE:
                self.registers[self._pointer] = value
            self._advance_pointer()

    def read(self, length: int, t_ns: int) -> bytes:
        """Return `length` bytes from the register pointer on, as they are at `t_ns`."""
        self._finish_measurement(t_ns)
        reply = bytearray()
        for _ in range(length):
            reply.append(self._read_register(self._pointer))
            self._advance_pointer()
        return bytes(reply)

    def _read_register(self, register: int) -> int:
        if MODE <= register <= LAST_DATA:
            self._unread_registers = (self._unread_registers or set(range(FIRST_DATA, LAST_DATA + 1))) - {
                register
            }
            if register != MODE and self.reading_clears_ready:
                self.registers[STATUS] = 0
        if register == STATUS:
            return self.registers[STATUS] | (LOCK if self._unread_registers else 0)
        return self.registers[register] if register <= LAST_REGISTER else 0

    def _advance_pointer(self) -> None:
        if self._pointer == LAST_DATA:
            self._pointer = FIRST_DATA
        else:
            self._pointer = 0 if self._pointer >= LAST_REGISTER else self._pointer + 1

    def _write_mode(self, value: int, t_ns: int) -> None:
        if not self._faults.consume_occurrence("stuck"):
            self.registers[MODE] = value & 0b11
            self._end_ns = t_ns + MEASUREMENT_NS if self.registers[MODE] in (CONTINUOUS, SINGLE) else None

    def _finish_measurement(self, t_ns: int) -> None:
        while self._end_ns is not None and t_ns >= self._end_ns:
            if not self._unread_registers and self._end_ns > self._analog_ready_ns:
                self._store_sample(self._end_ns - MEASUREMENT_NS // 2)
            if self.registers[MODE] == CONTINUOUS:
                self._end_ns += round(1e9 / RATES_HZ[self.registers[CONFIG_A] >> 2 & 0b111])
            else:
                self.registers[MODE], self._end_ns = IDLE, None

    def _store_sample(self, t_ns: int) -> None:
        field_ut = self._sample_field_ut(t_ns)
        if sign := SELF_TEST_SIGNS[self.registers[CONFIG_A] & 0b11]:
            field_ut = [sign * gauss * UT_PER_GAUSS for gauss in SELF_TEST_GAUSS]
        x_ut, y_ut, z_ut = self._add_sensor_errors_ut(field_ut, [NOISE_UT] * 3)
        data = b""
        for axis_ut in (x_ut, z_ut, y_ut):
            counts = round(axis_ut / UT_PER_GAUSS * COUNTS_PER_GAUSS[self._active_gain])
            data += (counts if -2048 <= counts <= 2047 else OVERFLOW).to_bytes(2, "big", signed=True)
        self.registers[FIRST_DATA : LAST_DATA + 1] = data
        self.registers[STATUS] = READY
        self._active_gain = self.registers[CONFIG_B] >> 5  # a new gain applies from the second sample on


class EmulatedQmc5883l(EmulatedMagnetometer):
    """A QMC5883L with only its address and identity register, which is enough to detect it."""

    address = 0x0D
    identity_register, identity = 0x0D, 0xFF

    def power_up(self, t_ns: int) -> None:
        """Reset the register pointer. `t_ns` is unused."""
        self._pointer = 0

    def write(self, data: bytes, t_ns: int) -> None:
        """Set the register pointer to the first byte of `data`. `t_ns` is unused."""
        if data:
            self._pointer = data[0]

    def read(self, length: int, t_ns: int) -> bytes:
        """Return `length` registers, all zero except the identity. `t_ns` is unused."""
        registers = range(self._pointer, self._pointer + length)
        return bytes(self.identity if register == self.identity_register else 0 for register in registers)


class EmulatedQmc5883p(EmulatedQmc5883l):
    """A QMC5883P, which differs in its address and identity register."""

    address = 0x2C
    identity_register, identity = 0x00, 0x80
