"""Injects faults into emulators in this process or in any other.

    faults = FaultInjector(tmp_path / "faults")  # pass it to each emulator; it can be pickled
    faults.set("sensor3", "nack")
    faults.clear("sensor3")
    with faults.injected("yoke", "drops_commands", "OUT0", times=1):
        ...

Each change is appended to a small file as a line of JSON, so no test command uses a device's protocol.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SENSOR_FAULTS = {
    "nack": "it does not acknowledge",
    "stuck": "it ignores triggers",
    "saturated": "a strong field lies along its x; the value may be that field in µT",
    "brown_out": "it loses its settings once, each time this fault is set",
    "offset_shift": "its offset has moved by the value in µT, as if it had been replaced",
    "turned": "its board is rotated about z by 90°, or by the value",
    "noisy": "it has 1 µT more noise, or the value",
}
SUPPLY_FAULTS = {
    "drops_commands": "it ignores all commands, or those that start with the value",
    "garbage": "every reply is garbage, or the value; an empty one is silence",
    "unplugged": "its port disappears and its output keeps its state; it returns on a new terminal",
    "open_coil": "no current can flow",
    "hot_coil": "the coil is at 120 °C, or at the value",
}
# Keyed by device. sensor1 is the chip on the multiplexer's channel 0.
FAULT_DESCRIPTIONS = {
    **{f"sensor{number}": SENSOR_FAULTS for number in range(1, 9)},
    "ring": {"magnet": "a uniform field of 120 µT, or of the value, lies along the head's x"},
    "bus": {
        "hung": "SDA is held low",
        "mux_nack": "the multiplexer does not acknowledge",
        "slow": "its clock runs at a quarter of its rate",
        "swapped": "the leads of sensors 1 and 5 are swapped, or of the two in the value, such as 2,3",
    },
    "yoke": SUPPLY_FAULTS,
    "ring_coil": SUPPLY_FAULTS,
    "camera": {
        "stalled": "a grab blocks, for 10 s at most",
        "repeats_frame": "the last frame is repeated, with its old timestamp",
        "frozen_picture": "the last image is repeated, with new timestamps",
        "unplugged": "a grab fails at once, and so does opening; the old handle stays invalid",
    },
}
NUMERIC_FAULTS = ("saturated", "offset_shift", "turned", "noisy", "magnet", "hot_coil")


@dataclass
class _FaultState:
    value: Any
    remaining_count: float


class FaultInjector:
    """Sets and clears faults through the file at `path`. FAULT_DESCRIPTIONS lists the valid names."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.path.touch()

    def set(self, device: str, fault: str, value: float | str = True, times: int | None = None) -> None:
        """Give `device` the `fault`, with `value` as its parameter.

        The fault lasts until it is cleared, or until it has affected `times` transfers, commands or frames.
        """
        _check_names(device, fault)
        self._append_change({"device": device, "fault": fault, "value": value, "times": times})

    def clear(self, device: str | None = None, fault: str | None = None) -> None:
        """Clear `fault` on `device`; without `fault`, all of that device; without either, all faults."""
        if device or fault:
            _check_names(device, fault)
        self._append_change({"device": device, "fault": fault})

    @contextmanager
    def injected(
        self, device: str, fault: str, value: float | str = True, times: int | None = None
    ) -> Iterator[None]:
        """Set `fault` on `device` for the `with` block. `value` and `times` are as for `set`."""
        self.set(device, fault, value, times)
        try:
            yield
        finally:
            self.clear(device, fault)

    def _append_change(self, change: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(change) + "\n")


def parse_fault_value(device: str, fault: str, text: str) -> float | str:
    """Return the value that a user typed as `text` for `fault` on `device`, or raise ValueError."""
    _check_names(device, fault)
    if fault in ("drops_commands", "garbage") and text.isascii():
        return text
    if fault == "swapped" and re.fullmatch("[1-8],[1-8]", text):
        return text
    if fault in NUMERIC_FAULTS and re.fullmatch(r"-?\d{1,5}(\.\d+)?", text):
        return float(text)
    raise ValueError(f"{text!r} is not a valid value for {fault}: {FAULT_DESCRIPTIONS[device][fault]}")


class ActiveFaults:
    """The faults that the injector `faults` has set on `device`, as of the last `poll_changes`."""

    def __init__(self, faults: FaultInjector | None, device: str) -> None:
        _check_names(device, None)
        self._faults = faults
        self._device = device
        self._active: dict[str, _FaultState] = {}
        self._read_offset = 0

    def poll_changes(self) -> None:
        """Apply the lines that have been appended to the injector's file since the last call."""
        try:
            if self._faults is None or self._faults.path.stat().st_size == self._read_offset:
                return
            new_bytes = self._faults.path.read_bytes()[self._read_offset :]
        except FileNotFoundError:  # the test has ended, and its directory has been removed
            return
        *lines, _partial_line = new_bytes.split(b"\n")
        for line in lines:
            self._read_offset += len(line) + 1
            self._apply_change(json.loads(line))

    def get_value(self, fault: str, default: Any = True) -> Any:
        """Return the value of `fault`: None if it is not set, and `default` if it was set without a value."""
        if fault not in self._active:
            return None
        value = self._active[fault].value
        return default if value is True else value

    def consume_occurrence(self, fault: str, default: Any = True) -> Any:
        """Return `get_value(fault, default)`, and count one of the fault's `times`."""
        value = self.get_value(fault, default)
        if value is not None:
            self._active[fault].remaining_count -= 1
            if self._active[fault].remaining_count <= 0:
                del self._active[fault]
        return value

    def consume_fault(self, fault: str) -> bool:
        """Return whether `fault` is set, and clear it."""
        return self._active.pop(fault, None) is not None

    def _apply_change(self, change: dict[str, Any]) -> None:
        if change["device"] not in (None, self._device):
            return
        if "value" in change:
            self._active[change["fault"]] = _FaultState(change["value"], change["times"] or math.inf)
        elif change["fault"]:
            self._active.pop(change["fault"], None)
        else:
            self._active.clear()


def _check_names(device: str | None, fault: str | None) -> None:
    if device not in FAULT_DESCRIPTIONS:
        raise ValueError(f"the device must be one of {', '.join(FAULT_DESCRIPTIONS)}, got {device!r}")
    if fault is not None and fault not in FAULT_DESCRIPTIONS[device]:
        raise ValueError(
            f"a fault of {device} must be one of {', '.join(FAULT_DESCRIPTIONS[device])}, got {fault!r}"
        )
