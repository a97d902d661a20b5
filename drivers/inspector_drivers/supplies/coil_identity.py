"""Distinguishes the yoke's supply from the ring coil's when both are the same model.

A port's name does not identify a supply. Identical supplies without a serial number share one by-id name,
and a by-path name belongs to the USB socket, so swapped plugs lead it to the wrong supply. Two things do
identify one: a serial number in the reply to *IDN?, and the resistance of the coil on its terminals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from inspector_drivers.errors import DeviceError

# Safe for any coil, and enough for a meter with 1 mA resolution to give the resistance to a few per cent.
PROBE_CURRENT_A = 0.05
# Relative to the resistance at 20 °C: from a coil at -20 °C to one at 100 °C, including the meter's error.
RESISTANCE_RATIO_RANGE = (0.75, 1.4)
MIN_DISTINCT_RESISTANCE_RATIO = RESISTANCE_RATIO_RANGE[1] / RESISTANCE_RATIO_RANGE[0]


class WrongSupplyError(DeviceError):
    """The supply answers, but it cannot be identified as this coil's."""


@dataclass(frozen=True)
class CoilSpec:
    """How to recognise a coil's supply, and the limits within which the coil is driven."""

    name: str = "yoke"
    identity: str | None = None  # a substring of its supply's reply to *IDN?, preferably the serial number
    resistance_ohm: float | None = None  # at 20 °C, including the leads
    max_temperature_c: float = 80.0
    ramp_step_a: float = 0.25


def is_probe_required(spec: CoilSpec, others: Sequence[CoilSpec], identity: str) -> bool:
    """Return whether the resistance must be measured to tell the coil `spec` from the coils in `others`.

    `identity` is the supply's reply to *IDN?. Raises WrongSupplyError if that does not match `spec`, or if
    the resistance cannot decide either.
    """
    if spec.identity and spec.identity not in identity:
        raise WrongSupplyError(
            spec.name,
            code="supply_wrong_identity",
            expected=f"a supply with {spec.identity!r} in its identity",
            actual=repr(identity),
            hint="check which supply is on which port",
        )
    ambiguous_specs = [other for other in others if not other.identity or other.identity in identity]
    for other in ambiguous_specs:
        if not _has_distinct_resistance(spec, other):
            raise WrongSupplyError(
                spec.name,
                code="supply_ambiguous",
                expected=f"a supply that is distinguishable from that of the {other.name}",
                actual=f"{identity!r}, which could be either",
                hint="check that the configuration gives each supply's serial number, or coil resistances "
                f"that differ by a factor of {MIN_DISTINCT_RESISTANCE_RATIO:.1f}",
            )
    return bool(ambiguous_specs)


def check_resistance(spec: CoilSpec, measured_ohm: float) -> None:
    """Raise WrongSupplyError unless the coil `spec` can have `measured_ohm` between -20 and 100 °C."""
    min_ohm, max_ohm = _compute_resistance_range_ohm(spec)
    if not min_ohm <= measured_ohm <= max_ohm:
        raise WrongSupplyError(
            spec.name,
            code="coil_wrong_resistance",
            expected=f"a coil of {min_ohm:.3g} to {max_ohm:.3g} Ω",
            actual=f"{measured_ohm:.3g} Ω",
            hint="check which supply is on which port, and which coil is on its terminals",
        )


def _has_distinct_resistance(spec: CoilSpec, other: CoilSpec) -> bool:
    lower_range, higher_range = sorted(
        [_compute_resistance_range_ohm(spec), _compute_resistance_range_ohm(other)]
    )
    return lower_range[1] < higher_range[0]


def _compute_resistance_range_ohm(spec: CoilSpec) -> tuple[float, float]:
    if spec.resistance_ohm is None:
        return 0.0, float("inf")
    return RESISTANCE_RATIO_RANGE[0] * spec.resistance_ohm, RESISTANCE_RATIO_RANGE[1] * spec.resistance_ohm
