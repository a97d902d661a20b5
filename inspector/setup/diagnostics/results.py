"""The records of `doctor`: what a probe observed of the devices, and the result of each check."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inspector.messages import DeviceHealth
from inspector_drivers.errors import FaultRecord, format_faults, get_fault_records
from inspector_models.arrays import Floats

# The ring is read for 2 s, or for longer if CPU load makes it lose readings.
MIN_OBSERVATION_S, MAX_OBSERVATION_S, TARGET_READING_COUNT = 2.0, 8.0, 100
COIL_ON_WARNING = "the coil may still be ON"

CheckStatus = Literal["ok", "warning", "unknown", "failed"]


class CheckResult(NamedTuple):
    """One line of the output of `doctor`. The field names are the keys of `--json`."""

    check: str
    result: CheckStatus  # "unknown" means that the check could not be made, which is not a pass
    expected: str
    found: str
    advice: str | None = None


class RingObservation(NamedTuple):
    """A few seconds of readings from a ring that opened."""

    t_s: Floats
    field_ut: Floats  # (n, 8, 3) in the sensors' axes; NaN where a sensor gave no value
    faults: list[FaultRecord]  # of single sensors and of the bus's speed, oldest first
    yoke_was_on: bool = False


class SupplyObservation(NamedTuple):
    """The state of a supply that answers and has been identified as its coil's."""

    identity: str | None  # None from a service, which does not publish it
    current_a: float | None = None  # as read back; None if no current was applied
    resistance_ohm: float | None = None
    coil_fault: FaultRecord | None = None


@dataclass
class Observations:
    """All that a probe observed. A device that gave no data has a FaultRecord instead."""

    ring: RingObservation | FaultRecord | None = None
    supplies: dict[str, SupplyObservation | FaultRecord] = field(default_factory=dict)
    image: NDArray[np.uint8] | FaultRecord | None = None
    processes: dict[str, DeviceHealth] = field(default_factory=dict)  # a service's other components
    warnings: list[str] = field(default_factory=list)  # from a service's health message


def is_observation_complete(elapsed_s: float, field_ut: Floats) -> bool:
    """Return whether to stop reading the ring after `elapsed_s`, given the readings `field_ut` (n, 8, 3)."""
    return elapsed_s >= MAX_OBSERVATION_S or (
        elapsed_s >= MIN_OBSERVATION_S and count_readings(field_ut) >= TARGET_READING_COUNT
    )


def count_readings(field_ut: Floats) -> int:
    """Return the largest number of finite readings that any one sensor has in `field_ut` (n, 8, 3)."""
    return int(np.isfinite(field_ut).all(axis=2).sum(axis=0).max())


def merge_faults(faults: Sequence[FaultRecord]) -> FaultRecord:
    """Return the first of `faults`, with `coil_may_be_on` set if it is set in any of them.

    If the first is only a message, the result's message holds the text of all.
    """
    first_fault = faults[0]
    if first_fault.expected is None or first_fault.actual is None:
        first_fault = FaultRecord(first_fault.code, format_faults(faults), sensor=first_fault.sensor)
    return first_fault._replace(coil_may_be_on=any(fault.coil_may_be_on for fault in faults))


def convert_error(error: Exception) -> FaultRecord:
    """Return the one fault that `doctor` reports for a device that raised `error`."""
    return merge_faults(get_fault_records(error))


def append_coil_warning(text: str, fault: FaultRecord) -> str:
    """Return `text`, followed by COIL_ON_WARNING if `fault.coil_may_be_on` is set."""
    return f"{text}; {COIL_ON_WARNING}" if fault.coil_may_be_on else text


def evaluate_check(
    check: str, passed: bool, expected: str, found: str, advice: str, failure_status: CheckStatus = "failed"
) -> CheckResult:
    """Return the result of `check` with the texts `expected` and `found`.

    It is "ok" if `passed` is true, and otherwise has `failure_status` and `advice`.
    """
    if passed:
        return CheckResult(check, "ok", expected, found)
    return CheckResult(check, failure_status, expected, found, advice)


def describe_fault(check: str, fault: FaultRecord, status: CheckStatus = "failed") -> CheckResult:
    """Return `fault` as the result of `check` with `status`. Only its fields are used, never its wording."""
    if fault.expected is None or fault.actual is None:
        expected, found, advice = "a working device", str(fault), "correct that, and run this again"
    else:
        expected, found, advice = fault.expected, fault.actual, fault.hint or "check its power and wiring"
    return CheckResult(check, status, expected, append_coil_warning(found, fault), advice)
