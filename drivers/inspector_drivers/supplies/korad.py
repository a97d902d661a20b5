"""The driver of a bench supply that uses the Korad KAxxxxP protocol.

The protocol has no terminators, acknowledgements or error replies, and the supply silently drops a command
that comes too early. It has no watchdog either: the output keeps its state when the host crashes.
"""

import re

import serial

from inspector_drivers.supplies.protocol import Unit
from inspector_drivers.supplies.serial_link import SerialLink

COMMAND_INTERVAL_S = 0.08  # a Velleman PS3005D needs 0.53
STATUS_OUTPUT_ON = 0x40
COMMAND_PREFIXES = {"A": "I", "V": "V"}
NUMBER_FORMATS = {"A": "05.3f", "V": "05.2f"}

# The reply to ISET1? may have a sixth byte, left over from an earlier *IDN?. The two patterns differ, so a
# late reply in volts cannot be parsed as amperes.
NUMBER_REPLIES = {
    "A": re.compile(rb"(\d\.\d{3}).?\n?", re.DOTALL),
    "V": re.compile(rb"(\d\d\.\d\d).?\n?", re.DOTALL),
}
IDENTITY_REPLY = re.compile(rb"((?:KORAD|RND|TENMA|VELLEMAN)[ -~]*).?\n?", re.DOTALL)


class KoradSupply:
    """Implements `Supply` on a `port` from `open_port`, which it owns.

    `command_interval_s` is the minimum time between commands. The KA3005PS and some Tenma models need a
    newline as `terminator`.
    """

    def __init__(
        self, port: serial.Serial, command_interval_s: float = COMMAND_INTERVAL_S, terminator: str = ""
    ) -> None:
        self._link = SerialLink(port, command_interval_s, terminator)
        self._status_reply = re.compile(rb"(.)\n?" if terminator else rb"(.)", re.DOTALL)

    def identity(self) -> str:
        """Return the reply to *IDN?, which must begin with a known maker."""
        return self._link.send_query("*IDN?", IDENTITY_REPLY).decode("ascii")

    def set_limit(self, unit: Unit, value: float) -> None:
        """Send ISET1 or VSET1, as `unit` selects, with `value`."""
        self._link.send_command(f"{COMMAND_PREFIXES[unit]}SET1:{value:{NUMBER_FORMATS[unit]}}")

    def limit(self, unit: Unit) -> float:
        """Query the limit in `unit`, with ISET1? or VSET1?."""
        return float(self._link.send_query(f"{COMMAND_PREFIXES[unit]}SET1?", NUMBER_REPLIES[unit]))

    def measure(self, unit: Unit) -> float:
        """Query the measured output in `unit`, with IOUT1? or VOUT1?."""
        return float(self._link.send_query(f"{COMMAND_PREFIXES[unit]}OUT1?", NUMBER_REPLIES[unit]))

    def set_output(self, on: bool) -> None:
        """Enable the output if `on` is true, and otherwise disable it."""
        if on:
            # Over-current protection would trip at the same limit that regulates the coil's current.
            self._link.send_command("OCP0")
        self._link.send_command("OUT1" if on else "OUT0")

    def output_on(self) -> bool:
        """Return the output bit of the status byte."""
        return bool(self._link.send_query("STATUS?", self._status_reply)[0] & STATUS_OUTPUT_ON)

    def close(self) -> None:
        """Close the port. The output keeps its state."""
        self._link.close()
