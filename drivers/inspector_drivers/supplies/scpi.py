"""The driver of a bench supply that uses SCPI on a serial line."""

import re
from dataclasses import dataclass

import serial

from inspector_drivers.errors import DeviceError
from inspector_drivers.supplies.protocol import Unit
from inspector_drivers.supplies.serial_link import SerialLink

COMMAND_INTERVAL_S = 0.02
MAX_QUEUED_ERROR_COUNT = 20

NUMBER_REPLY = re.compile(rb" *([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?) *\r?\n")
SWITCH_REPLY = re.compile(rb" *(0|1|OFF|ON) *\r?\n", re.IGNORECASE)
IDENTITY_REPLY = re.compile(rb"([ -~]+,[ -~]+)\r?\n")
ERROR_REPLY = re.compile(rb" *([+-]?\d+(?:,[ -~]*)?)\r?\n")


@dataclass(frozen=True)
class ScpiCommands:
    """The commands of a SCPI dialect, each of which the configuration can replace. A number replaces {}."""

    setup: tuple[str, ...] = ()  # such as SYST:REM or INST:NSEL 1
    set_current: str = "CURR {}"
    set_voltage: str = "VOLT {}"
    current_limit: str = "CURR?"
    voltage_limit: str = "VOLT?"
    measure_current: str = "MEAS:CURR?"
    measure_voltage: str = "MEAS:VOLT?"
    output_on: str = "OUTP ON"
    output_off: str = "OUTP OFF"
    output_state: str = "OUTP?"
    next_error: str = "SYST:ERR?"  # empty for a supply without an error queue
    # Sent each time before the output is enabled, so these commands can also clear a tripped watchdog. Any
    # traffic resets the watchdog's timer.
    arm_watchdog: tuple[str, ...] = ()


STANDARD_COMMANDS = ScpiCommands()


class ScpiSupply:
    """Implements `Supply` on a `port` from `open_port`, which it owns.

    `commands` is the supply's dialect, and `command_interval_s` the minimum time between commands.
    """

    def __init__(
        self,
        port: serial.Serial,
        commands: ScpiCommands = STANDARD_COMMANDS,
        command_interval_s: float = COMMAND_INTERVAL_S,
    ) -> None:
        self._link = SerialLink(port, command_interval_s, terminator="\n")
        self._commands = commands

    def identity(self) -> str:
        """Send the setup commands, and return the reply to *IDN?.

        The setup may select one of several outputs, so a supply that rejects it is not the configured one.
        """
        for command in self._commands.setup:
            self._send_checked_command(command)
        return self._link.send_query("*IDN?", IDENTITY_REPLY).decode("ascii")

    def set_limit(self, unit: Unit, value: float) -> None:
        """Set the limit in `unit` to `value`, and raise DeviceError if the supply queues an error."""
        command = self._commands.set_current if unit == "A" else self._commands.set_voltage
        self._send_checked_command(command.replace("{}", f"{value:.3f}"))

    def limit(self, unit: Unit) -> float:
        """Query the current or voltage limit, as `unit` selects."""
        query = self._commands.current_limit if unit == "A" else self._commands.voltage_limit
        return float(self._link.send_query(query, NUMBER_REPLY))

    def measure(self, unit: Unit) -> float:
        """Query the measured current or voltage, as `unit` selects."""
        query = self._commands.measure_current if unit == "A" else self._commands.measure_voltage
        return float(self._link.send_query(query, NUMBER_REPLY))

    def set_output(self, on: bool) -> None:
        """Arm the watchdog and enable the output if `on` is true, and otherwise disable the output."""
        if on:
            for command in (*self._commands.arm_watchdog, self._commands.output_on):
                self._send_checked_command(command)
        else:
            # Every connection starts by switching off. The setup is sent each time, because a supply that
            # has restarted is back in local mode and would ignore the command.
            for command in (*self._commands.setup, self._commands.output_off, "*CLS"):
                self._link.send_command(command)

    def output_on(self) -> bool:
        """Query whether the output is programmed on. It stays so when a protection has tripped."""
        return self._link.send_query(self._commands.output_state, SWITCH_REPLY).upper() in (b"1", b"ON")

    def close(self) -> None:
        """Close the port. The output keeps its state."""
        self._link.close()

    def _send_checked_command(self, command: str) -> None:
        self._link.send_command(command)
        if errors := self._read_error_queue():
            raise DeviceError(
                "supply",
                code="supply_command_rejected",
                expected=f"it to accept {command}",
                actual=f"the error {errors[-1]}",
                hint="check the configured commands and the model's range against its manual",
            )

    def _read_error_queue(self) -> list[str]:
        errors: list[str] = []
        while self._commands.next_error and len(errors) < MAX_QUEUED_ERROR_COUNT:
            error = self._link.send_query(self._commands.next_error, ERROR_REPLY).decode("ascii")
            if int(error.partition(",")[0]) == 0:
                break
            errors.append(error)
        return errors
