"""Drives a coil through any supply.

Every setting is read back, a missing reply never counts as a confirmation, and any failure switches the coil
off.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from inspector_drivers.errors import DeviceError, DeviceErrorGroup, FaultRecord, get_fault_records, wrap_error
from inspector_drivers.supplies.coil_identity import (
    PROBE_CURRENT_A,
    CoilSpec,
    check_resistance,
    is_probe_required,
)
from inspector_drivers.supplies.protocol import METER_ERROR_A, SUPPLY_ERRORS, Supply, Unit, switch_off_supply

ATTEMPT_COUNT = 3
SETTING_TOLERANCE = {"A": 0.0006, "V": 0.006}  # a supply rounds to 1 mA and 10 mV
METER_ERROR_FRACTION = 0.01
SETTLING_POLL_COUNT = 5
SETTLING_POLL_INTERVAL_S = 0.05
VOLTAGE_LIMIT_FRACTION = 0.97  # from this fraction of its voltage limit on, a supply counts as at the limit
PROBE_VOLTAGE_V = 10.0  # drives the probe current through 200 Ω

REFERENCE_TEMPERATURE_C = 20.0
COPPER_COEFFICIENT_PER_K = 0.0039
SHORTED_RESISTANCE_FRACTION = 0.6  # no ambient temperature lowers copper's resistance this far

ContinuePredicate = Callable[[], bool]
DEFAULT_COIL_SPEC = CoilSpec()


class CoilCancelledError(DeviceError):
    """`should_continue` returned False. The supply has no fault, and is off."""


class CoilReading(NamedTuple):
    """The supply's measurement of an energised coil."""

    current_a: float
    voltage_v: float
    temperature_c: float | None  # from the resistance; None if the current is too small to measure that


def _always_continue() -> bool:
    return True


class Coil:
    """The coil `spec` on `supply`, which this object owns and closes.

    Construction succeeds only once the supply is read back as off and is distinguished from the supplies of
    the coils in `others`. A method's `should_continue` is called before each exchange with the supply. If it
    returns False, the coil is switched off at once and CoilCancelledError is raised.
    """

    def __init__(
        self, supply: Supply, spec: CoilSpec = DEFAULT_COIL_SPEC, others: Sequence[CoilSpec] = ()
    ) -> None:
        self._supply = supply
        self._spec = spec
        self._should_continue: ContinuePredicate = _always_continue
        self._current_a = 0.0
        self._voltage_limit_v = 0.0
        self._reference_ohm = spec.resistance_ohm
        with ExitStack() as cleanup:
            cleanup.callback(supply.close)
            # A host that crashed may have left the coil energised.
            self.switch_off()
            self.identity = self._retry_exchange(supply.identity)
            if is_probe_required(spec, others, self.identity):
                check_resistance(spec, self._probe_resistance_ohm())
            cleanup.pop_all()

    def apply_current(
        self, current_a: float, voltage_limit_v: float, should_continue: ContinuePredicate = _always_continue
    ) -> CoilReading:
        """Ramp up to `current_a` within `voltage_limit_v`, and return once the meter shows that current."""
        with self._switch_off_on_failure(should_continue):
            return self._evaluate_reading(*self._ramp_up(current_a, voltage_limit_v))

    def adjust_current(
        self, current_a: float, should_continue: ContinuePredicate = _always_continue
    ) -> CoilReading:
        """Ramp from the present current to `current_a`, without switching off."""
        with self._switch_off_on_failure(should_continue):
            self._require_positive_settings(current_a, self._voltage_limit_v)
            for step_a in [
                step_a for step_a in self._compute_ramp_a(current_a)[:-1] if step_a > self._current_a
            ]:
                self._set_limit("A", step_a)
            self._set_limit("A", current_a)
            self._current_a = current_a
            return self._evaluate_reading(*self._wait_for_current())

    def check_current(self, should_continue: ContinuePredicate = _always_continue) -> CoilReading:
        """Verify the current and the temperature, unless `should_continue` cancels.

        Call this continuously while the coil is on. It also resets the supply's watchdog.
        """
        with self._switch_off_on_failure(should_continue):
            return self._evaluate_reading(*self._wait_for_current())

    def ramp_off(self, should_continue: ContinuePredicate = _always_continue) -> None:
        """Lower the current in steps, unless `should_continue` cancels, and then switch off.

        The supply and the flyback diode then do not have to absorb all of the coil's stored energy.
        """
        with self._switch_off_on_failure(should_continue):
            for step_a in reversed(self._compute_ramp_a(self._current_a)[:-1]):
                self._set_limit("A", step_a)
        self.switch_off()

    def switch_off(self) -> None:
        """Switch off without a ramp. A DeviceError from this has `coil_may_be_on` set."""
        switch_off_supply(self._supply)
        self._current_a = 0.0

    def is_on(self) -> bool:
        """Query whether the supply's output is enabled."""
        return self._retry_exchange(self._supply.output_on)

    def close(self) -> None:
        """Try to switch off, and close the supply. Call `switch_off` first to learn of a failure."""
        with suppress(DeviceError):
            self.switch_off()
        self._supply.close()

    @contextmanager
    def _switch_off_on_failure(self, should_continue: ContinuePredicate) -> Iterator[None]:
        self._should_continue = should_continue
        try:
            yield
        except BaseException:
            self.switch_off()
            raise
        finally:
            self._should_continue = _always_continue

    def _probe_resistance_ohm(self) -> float:
        with self._switch_off_on_failure(_always_continue):
            current_a, voltage_v = self._ramp_up(PROBE_CURRENT_A, PROBE_VOLTAGE_V)
        self.switch_off()
        return voltage_v / current_a

    def _require_positive_settings(self, current_a: float, voltage_limit_v: float) -> None:
        if not (0 < current_a < math.inf and 0 < voltage_limit_v < math.inf):
            raise DeviceError(
                self._spec.name,
                code="coil_invalid_setting",
                expected="a current and a voltage above zero",
                actual=f"{current_a} A, {voltage_limit_v} V",
                hint="check its settings",
            )

    def _ramp_up(self, current_a: float, voltage_limit_v: float) -> tuple[float, float]:
        self._require_positive_settings(current_a, voltage_limit_v)
        first_step_a, *later_steps_a = self._compute_ramp_a(current_a)
        self._set_limit("V", voltage_limit_v)
        self._set_limit("A", first_step_a)
        self._enable_output()
        for step_a in later_steps_a:
            self._set_limit("A", step_a)
        self._current_a, self._voltage_limit_v = current_a, voltage_limit_v
        return self._wait_for_current()

    def _compute_ramp_a(self, current_a: float) -> list[float]:
        step_count = math.ceil(current_a / self._spec.ramp_step_a)
        return [round(current_a * step / step_count, 3) for step in range(1, step_count + 1)]

    def _set_limit(self, unit: Unit, value: float) -> None:
        """The limit is always queried, because a cached value would be wrong after a power cycle."""
        for remaining_send_count in reversed(range(ATTEMPT_COUNT + 1)):
            actual_value = self._retry_exchange(lambda: self._supply.limit(unit))
            if abs(actual_value - value) <= SETTING_TOLERANCE[unit]:
                return
            if remaining_send_count:
                self._retry_exchange(lambda: self._supply.set_limit(unit, value))
        raise DeviceError(
            self._spec.name,
            code="supply_limit_mismatch",
            expected=f"a limit of {value:g} {unit} to read back",
            actual=f"{actual_value:g} {unit}",
            hint="check the model's range, and whether it needs a longer command_interval_s",
        )

    def _enable_output(self) -> None:
        for _ in range(ATTEMPT_COUNT):
            self._retry_exchange(lambda: self._supply.set_output(True))
            if self.is_on():
                return
        raise DeviceError(
            self._spec.name,
            code="supply_output_off",
            expected="the output on",
            actual="the output off",
            hint="check the supply's OVP and OCP protection",
        )

    def _wait_for_current(self) -> tuple[float, float]:
        """Return the measured amperes and volts once the current equals the setpoint."""
        threshold_v = VOLTAGE_LIMIT_FRACTION * self._voltage_limit_v
        for _ in range(SETTLING_POLL_COUNT):
            measured_a = self._measure_output("A")
            if self._is_at_setpoint(measured_a):
                measured_v = self._measure_output("V")
                # A coil that was disconnected between the two queries would be reported as merely hot.
                if measured_v < threshold_v or self._is_at_setpoint(self._measure_output("A")):
                    return measured_a, measured_v
            time.sleep(SETTLING_POLL_INTERVAL_S)
        # The current setting is only a limit. A supply that cannot reach it stays at its voltage limit.
        if self._measure_output("V") < threshold_v:
            code, hint = "supply_tripped", "check whether the supply's protection or watchdog has tripped"
        elif measured_a <= METER_ERROR_A:
            code, hint = "coil_open", "check for an open coil or a loose lead"
        else:
            code = "coil_voltage_limited"
            hint = f"check for a hot coil: the supply is at its limit of {self._voltage_limit_v:g} V"
        raise DeviceError(
            self._spec.name,
            code=code,
            expected=f"{self._current_a:.3f} A",
            actual=f"{measured_a:.3f} A",
            hint=hint,
        )

    def _is_at_setpoint(self, measured_a: float) -> bool:
        return abs(measured_a - self._current_a) <= METER_ERROR_A + METER_ERROR_FRACTION * self._current_a

    def _evaluate_reading(self, current_a: float, voltage_v: float) -> CoilReading:
        if current_a < PROBE_CURRENT_A:
            return CoilReading(current_a, voltage_v, None)
        measured_ohm = voltage_v / current_a
        # Without a configured resistance, the coil is assumed to be at 20 °C when it is first measured.
        self._reference_ohm = self._reference_ohm or measured_ohm
        if measured_ohm <= SHORTED_RESISTANCE_FRACTION * self._reference_ohm:
            raise DeviceError(
                self._spec.name,
                code="coil_shorted",
                expected=f"{self._reference_ohm:.3g} Ω",
                actual=f"{measured_ohm:.3g} Ω",
                hint="check for a shorted coil or lead",
            )
        temperature_c = (
            REFERENCE_TEMPERATURE_C + (measured_ohm / self._reference_ohm - 1) / COPPER_COEFFICIENT_PER_K
        )
        if not temperature_c <= self._spec.max_temperature_c:
            raise DeviceError(
                self._spec.name,
                code="coil_overheated",
                expected=f"at most {self._spec.max_temperature_c:g} °C",
                actual=f"{temperature_c:.0f} °C by its resistance of {measured_ohm:.3g} Ω",
                hint="check for an overheating coil or a corroded lead, and let it cool",
            )
        return CoilReading(current_a, voltage_v, temperature_c)

    def _measure_output(self, unit: Unit) -> float:
        return self._retry_exchange(lambda: self._supply.measure(unit))

    def _retry_exchange[Reply](self, exchange: Callable[[], Reply]) -> Reply:
        for _ in range(ATTEMPT_COUNT):
            if not self._should_continue():
                raise CoilCancelledError(
                    f"{self._spec.name}: its current was cancelled", code="coil_cancelled"
                )
            try:
                return exchange()
            except SUPPLY_ERRORS as error:
                last_error = error
        raise wrap_error(last_error, self._spec.name) from last_error


def find_coil(openers: Sequence[Callable[[], Supply]], spec: CoilSpec, others: Sequence[CoilSpec]) -> Coil:
    """Return the coil `spec` on the first supply from `openers` that is distinguished from those of `others`.

    Several ports are tried because identical supplies may swap names when they are reconnected. Each supply
    that is tried is switched off. One that another Coil holds is locked, and so is not affected. If none
    matches, this raises a DeviceErrorGroup with the fault of each.
    """
    faults: list[FaultRecord] = []
    for open_supply in openers:
        try:
            return Coil(open_supply(), spec, others)
        except SUPPLY_ERRORS as error:
            faults += get_fault_records(error)
    raise DeviceErrorGroup(faults)
