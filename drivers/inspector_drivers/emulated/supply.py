"""The base class of the emulated bench supplies: the output stage and the coil, without a protocol.

A thread of the creating process serves the supply. It therefore outlives any host process and, like a real
supply, stays on.
"""

import math
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

from inspector_drivers.emulated.faults import ActiveFaults, FaultInjector
from inspector_drivers.emulated.pseudo_terminal import PseudoTerminal

COIL_TIME_CONSTANT_S = 0.01  # L/R, for 0.4 H
ROOM_TEMPERATURE_C = 20.0
DEFAULT_HOT_TEMPERATURE_C = 120.0
COPPER_RESISTANCE_DOUBLING_K = 255.0
MAX_SETTINGS = {"current": 5.1, "voltage": 31.0}
CHARACTERS_PER_S = 960  # 9600 baud, 8N1
GARBAGE = "\xfe\x00?\x7f1.\xa5"
METER_DECIMALS = 6
POLL_INTERVAL_S = 0.02
CHANGE_HISTORY_LENGTH = 64


class _CurrentChange(NamedTuple):
    t_ns: int
    initial_a: float
    target_a: float


class EmulatedSupply(ABC):
    """A supply with a coil of `resistance_ohm` at room temperature, and the `faults` set for `name`.

    As a context manager, it serves a pseudo-terminal at `path`. `on_change(t_ns, current_a)` is called with
    each new target current of the coil.
    """

    identity: bytes

    def __init__(
        self,
        on_change: Callable[[int, float], None] | None = None,
        faults: FaultInjector | None = None,
        name: str = "yoke",
        resistance_ohm: float = 40.0,
    ) -> None:
        self.on_change = on_change
        self.resistance_ohm = resistance_ohm  # at room temperature
        self.output_on = False
        self.settings = {"current": 0.3, "voltage": 20.0}  # as its last user left them
        self.received: deque[bytes] = deque(maxlen=1000)  # the commands that it executed
        self.path = ""
        self._faults = ActiveFaults(faults, name)
        self._is_tripped = False  # a protection holds the output at zero while it is programmed on
        self._changes = deque([_CurrentChange(0, 0.0, 0.0)], maxlen=CHANGE_HISTORY_LENGTH)
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        self._link_directory = tempfile.TemporaryDirectory(prefix="serial-by-id-")
        self.path = str(Path(self._link_directory.name) / "usb-supply")
        self._start_server()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_server()
        self._link_directory.cleanup()

    def swap_names_with(self, other: EmulatedSupply) -> None:
        """Unplug this supply and `other`, and reconnect each under the other's path."""
        for supply in (self, other):
            supply._stop_server()
        self.path, other.path = other.path, self.path
        for supply in (self, other):
            supply._start_server()

    def coil_current_a(self, t_ns: int | None = None) -> float:
        """Return the true current at the recent monotonic time `t_ns`, or now."""
        if t_ns is None:
            t_ns = time.monotonic_ns()
        for change in reversed(self._changes.copy()):
            if change.t_ns <= t_ns:
                remaining_fraction = math.exp((change.t_ns - t_ns) / 1e9 / COIL_TIME_CONSTANT_S)
                return change.target_a + (change.initial_a - change.target_a) * remaining_fraction
        return self._changes[0].initial_a

    @property
    def changed_ns(self) -> int:
        """The monotonic time at which the coil's target current last changed, or 0 if it never has."""
        return self._changes[-1].t_ns

    def receive(self, data: bytes) -> bytes:
        """Execute the host's bytes `data`, and return the reply. Empty `data` only updates the state."""
        self._faults.poll_changes()
        self._regulate_current()
        replies = b""
        for command in self._parse_commands(data):
            dropped_prefix = self._faults.get_value("drops_commands", default="")
            if dropped_prefix is not None and command.startswith(dropped_prefix.encode()):
                self._faults.consume_occurrence("drops_commands")
                continue
            self.received.append(command)
            reply = self._execute_command(command)
            self._regulate_current()
            if reply and (garbage := self._faults.consume_occurrence("garbage", default=GARBAGE)) is not None:
                reply = garbage.encode("latin-1")
            replies += reply
        return replies

    @abstractmethod
    def _parse_commands(self, data: bytes) -> Iterable[bytes]: ...

    @abstractmethod
    def _execute_command(self, command: bytes) -> bytes: ...

    @abstractmethod
    def _apply_protection(self) -> None:
        """Switch off or trip, if one of the model's protections requires it."""

    def _apply_setting(self, quantity: str, value: float) -> bool:
        is_in_range = 0 <= value <= MAX_SETTINGS[quantity]
        if is_in_range:
            self.settings[quantity] = value
        return is_in_range

    def _measure_output(self, quantity: str) -> float:
        """Once the output is off, the coil's decaying current flows through the diode, not the meter."""
        if not self.output_on or self._is_tripped:
            return 0.0
        if quantity == "current":
            return round(self.coil_current_a(), METER_DECIMALS)
        if self._is_voltage_limited():
            return self.settings["voltage"]
        return self.settings["current"] * self._compute_load_ohm()

    def _compute_load_ohm(self) -> float:
        if self._faults.get_value("open_coil"):
            return math.inf
        temperature_c: float = (
            self._faults.get_value("hot_coil", default=DEFAULT_HOT_TEMPERATURE_C) or ROOM_TEMPERATURE_C
        )
        return self.resistance_ohm * (1 + (temperature_c - ROOM_TEMPERATURE_C) / COPPER_RESISTANCE_DOUBLING_K)

    def _is_voltage_limited(self) -> bool:
        return self.settings["voltage"] / self._compute_load_ohm() < self.settings["current"]

    def _regulate_current(self) -> None:
        self._apply_protection()
        target_a = 0.0
        if self.output_on and not self._is_tripped:
            target_a = min(self.settings["current"], self.settings["voltage"] / self._compute_load_ohm())
        if target_a != self._changes[-1].target_a:
            t_ns = time.monotonic_ns()
            self._changes.append(_CurrentChange(t_ns, self.coil_current_a(t_ns), target_a))
            if self.on_change is not None:
                self.on_change(t_ns, target_a)

    def _start_server(self) -> None:
        terminal = PseudoTerminal(Path(self.path))
        terminal.plug()
        self._stop_event.clear()
        self._thread = threading.Thread(
            target=self._serve_terminal, args=[terminal], name="supply", daemon=True
        )
        self._thread.start()

    def _stop_server(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def _serve_terminal(self, terminal: PseudoTerminal) -> None:
        while not self._stop_event.is_set():
            data = terminal.read(POLL_INTERVAL_S)
            self._faults.poll_changes()
            if self._faults.get_value("unplugged"):
                terminal.unplug()
                data = b""
            else:
                terminal.plug()
            if reply := self.receive(data):
                time.sleep((len(data) + len(reply)) / CHARACTERS_PER_S)
                terminal.write(reply)
        terminal.close()
