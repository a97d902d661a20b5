"""A serial line to a supply, with a minimum interval between commands and validation of each reply."""

import re
import termios
import time
from contextlib import AbstractContextManager, suppress

import serial

from inspector_drivers.errors import DeviceError, translate_errors

BAUD_RATE = 9600
BITS_PER_BYTE = 10  # 8N1
REPLY_TIMEOUT_S = 0.2  # short, because switching off may have to wait for one unanswered query
INTER_BYTE_TIMEOUT_S = 0.02  # ends an unterminated reply; a USB serial adapter may buffer bytes for 16 ms
WRITE_TIMEOUT_S = 0.2
MAX_REPLY_BYTES = 256

# An unplugged port raises termios.error, which is not an OSError. SerialException is one.
PORT_ERRORS = (OSError, termios.error)
CONNECTION_HINT = "check the supply's power, its cable and the port's name"


def open_port(path: str, baud_rate: int = BAUD_RATE, exclusive: bool = True) -> serial.Serial:
    """Open the serial port `path` at `baud_rate`, locked if `exclusive` is true, or raise DeviceError."""
    hint = f"{CONNECTION_HINT}, that no other program has it open, and that this user is in the dialout group"
    with translate_errors(PORT_ERRORS, path, code="port_open_failed", expected="a serial port", hint=hint):
        return serial.Serial(
            path, baud_rate, timeout=INTER_BYTE_TIMEOUT_S, write_timeout=WRITE_TIMEOUT_S, exclusive=exclusive
        )


class SerialLink:
    """Owns a `port` from `open_port`. Each command ends in `terminator`, and `interval_s` follows it."""

    def __init__(self, port: serial.Serial, interval_s: float, terminator: str) -> None:
        self._port = port
        self._interval_s = interval_s
        self._terminator = terminator.encode("ascii")
        self._ready_s = 0.0

    def send_command(self, command: str) -> None:
        """Write `command` as soon as the interval after the previous one has passed."""
        time.sleep(max(0.0, self._ready_s - time.monotonic()))
        message = command.encode("ascii") + self._terminator
        with _translate_port_errors(f"to send {command}"):
            # A late reply to an earlier query would otherwise be read as the next reply.
            self._port.reset_input_buffer()
            self._port.write(message)
        self._ready_s = (
            time.monotonic() + len(message) * BITS_PER_BYTE / self._port.baudrate + self._interval_s
        )

    def send_query(self, query: str, reply_pattern: re.Pattern[bytes]) -> bytes:
        """Send `query`, and return the first group of `reply_pattern`, which the whole reply must match."""
        self.send_command(query)
        expected = f"a reply to {query}"
        with _translate_port_errors(expected):
            reply = self._read_reply()
        if match := reply_pattern.fullmatch(reply):
            return match[1]
        code, actual = ("supply_invalid_reply", repr(reply)) if reply else ("supply_silent", "silence")
        raise DeviceError("supply", code=code, expected=expected, actual=actual, hint=CONNECTION_HINT)

    def close(self) -> None:
        """Close the port, even if it has been unplugged."""
        with suppress(*PORT_ERRORS):
            self._port.close()

    def _read_reply(self) -> bytes:
        """Read the whole reply, not a fixed length: the first byte of any garbage is a valid status byte."""
        deadline_s = time.monotonic() + REPLY_TIMEOUT_S
        reply = b""
        while len(reply) < MAX_REPLY_BYTES:
            is_overdue = time.monotonic() > deadline_s
            byte = self._port.read(1)
            reply += byte
            # A status byte may equal the terminator, so the first byte never ends a reply.
            is_terminated = reply[1:].endswith(self._terminator)
            is_idle = bool(reply) and not byte
            is_complete = is_terminated if self._terminator else is_idle
            # After the deadline only buffered bytes are read, so continuous noise cannot block the caller.
            if is_complete or (is_overdue and not self._port.in_waiting):
                break
        return reply


def _translate_port_errors(expected: str) -> AbstractContextManager[None]:
    return translate_errors(
        PORT_ERRORS, "supply", code="port_io_failed", expected=expected, hint=CONNECTION_HINT
    )
