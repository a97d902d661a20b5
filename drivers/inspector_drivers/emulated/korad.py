"""Emulates a Korad KA3005P supply."""

import math
import re
import time
from collections.abc import Iterator

from inspector_drivers.emulated.supply import EmulatedSupply

OUTPUT_BIT, CONSTANT_VOLTAGE_BIT, BEEPER_BIT = 1 << 6, 1 << 0, 1 << 4
QUANTITIES = {b"I": "current", b"V": "voltage"}
FORMATS = {"current": b"%5.3f", "voltage": b"%05.2f"}

COMMAND_PATTERN = rb"([IV]SET1:\d+(?:\.\d+)?|[IV](?:SET|OUT)1\?|(?:OUT|OCP|OVP)[01]|STATUS\?|\*IDN\?)"


class EmulatedKorad(EmulatedSupply):
    """It has no terminators or error replies, and drops a command within `busy_s` of the previous one."""

    # These differ between models.
    identity = b"KORAD KA3005P V4.2"
    busy_s = 0.05  # the shortest command interval that third-party drivers use successfully
    terminator = b""
    adds_stray_byte = True
    other_status_bits = BEEPER_BIT

    over_current_protection = False
    _stray_byte = b""
    _last_command_s = -math.inf

    def _parse_commands(self, data: bytes) -> Iterator[bytes]:
        arrived_s = time.monotonic()
        for command in re.findall(COMMAND_PATTERN + self.terminator, data):
            if arrived_s - self._last_command_s >= self.busy_s:
                self._last_command_s = arrived_s
                yield command

    def _execute_command(self, command: bytes) -> bytes:
        if command.endswith(b"?"):
            return self._answer_query(command) + self.terminator
        if command.startswith(b"OUT"):
            self.output_on = command.endswith(b"1")
        elif command.startswith(b"OCP"):
            self.over_current_protection = command.endswith(b"1")
        elif b":" in command:
            self._apply_setting(QUANTITIES[command[:1]], float(command.partition(b":")[2]))
        return b""

    def _answer_query(self, query: bytes) -> bytes:
        if query == b"*IDN?":
            self._stray_byte = self.identity[5:6] if self.adds_stray_byte else b""
            return self.identity
        if query == b"STATUS?":
            status = self.other_status_bits | (OUTPUT_BIT if self.output_on else 0)
            if not self.output_on or self._is_voltage_limited():
                status |= CONSTANT_VOLTAGE_BIT
            return bytes([status])
        quantity = QUANTITIES[query[:1]]
        value = self.settings[quantity] if b"SET" in query else self._measure_output(quantity)
        return FORMATS[quantity] % value + (self._stray_byte if query == b"ISET1?" else b"")

    def _apply_protection(self) -> None:
        if self.over_current_protection and not self._is_voltage_limited():
            self.output_on = False
