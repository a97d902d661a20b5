"""The coil's logic on both protocols and on a custom driver, on the virtual clock."""

import math
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from inspector_drivers.errors import DeviceError, get_fault_records
from inspector_drivers.supplies.coil import Coil, CoilCancelledError, find_coil
from inspector_drivers.supplies.coil_identity import CoilSpec

COMMAND_PREFIXES = {
    "korad": SimpleNamespace(set_current="ISET1:", on="OUT1", off="OUT0", measure="IOUT1?"),
    "scpi": SimpleNamespace(set_current="CURR ", on="OUTP ON", off="OUTP OFF", measure="MEAS:CURR?"),
}


@pytest.fixture
def rig(make_supply, supply_kind):
    device, supply = make_supply(supply_kind)
    currents_a = []
    device.on_change = lambda t_ns, current_a: currents_a.append(current_a)
    coil = Coil(supply, CoilSpec(resistance_ohm=40))
    return SimpleNamespace(
        device=device, coil=coil, currents_a=currents_a, prefixes=COMMAND_PREFIXES[supply_kind]
    )


def test_current_is_adjusted_without_switching_off(rig):
    rig.coil.apply_current(0.056, 24)
    assert rig.coil.adjust_current(0.55).current_a == pytest.approx(0.55, abs=0.01)
    assert rig.currents_a == pytest.approx([0.056, 0.183, 0.367, 0.55])


def test_high_current_is_ramped_up_and_down(rig):
    assert rig.coil.apply_current(0.45, 24) == pytest.approx((0.45, 18, 20), rel=0.01)
    rig.coil.ramp_off()
    assert rig.currents_a == [0.225, 0.45, 0.225, 0]


def test_true_current_follows_the_coil_time_constant(rig):
    rig.coil.apply_current(0.25, 24)
    on_ns = rig.device.changed_ns
    assert rig.device.coil_current_a(on_ns - 1) == 0
    assert rig.device.coil_current_a(on_ns + 10_000_000) == pytest.approx(0.25 * (1 - 1 / math.e))


def test_coil_left_on_is_switched_off_by_the_first_command(make_supply, supply_kind):
    device, supply = make_supply(supply_kind)
    device.output_on = True
    Coil(supply)
    assert device.received[0].decode() == COMMAND_PREFIXES[supply_kind].off
    assert not device.output_on


@pytest.mark.parametrize("command", ["set_current", "on", "measure", "off"])
def test_dropped_command_is_resent(rig, faults, command):
    faults.set("yoke", "drops_commands", getattr(rig.prefixes, command), times=2)
    rig.coil.apply_current(0.2, 20)
    rig.coil.switch_off()
    assert rig.currents_a == [0.2, 0]


def test_limit_that_never_reads_back_applies_no_current(raises_fault, rig, faults):
    faults.set("yoke", "drops_commands", rig.prefixes.set_current)
    with raises_fault("supply_limit_mismatch", expected="0.1 A to read back", actual="^0.3 A"):
        rig.coil.apply_current(0.1, 20)
    assert rig.currents_a == []


@pytest.mark.parametrize("setting", [(-0.1, 20), (math.nan, 20), (math.inf, 20), (0.2, 0), (0.2, 32)])
def test_invalid_settings_apply_no_current(rig, setting):
    with pytest.raises(DeviceError, match=r"settings|range"):
        rig.coil.apply_current(*setting)
    assert rig.currents_a == []


@pytest.mark.parametrize("already_on", [False, True])
@pytest.mark.parametrize(
    ("fault", "value", "code", "patterns"),
    [
        ("open_coil", True, "coil_open", {"actual": "^0.000 A", "hint": "open coil"}),
        ("hot_coil", 90, "coil_overheated", {"expected": "at most 80 °C", "actual": "^9[01] °C"}),
        ("hot_coil", 400, "coil_voltage_limited", {"hint": "hot coil.*24 V"}),
        ("hot_coil", -150, "coil_shorted", {"expected": "^40 Ω"}),
    ],
)
def test_faulty_coil_is_reported_switched_off_and_usable_again(
    raises_fault, rig, faults, fault, value, code, patterns, already_on
):
    if already_on:
        rig.coil.apply_current(0.25, 24)
    with faults.injected("yoke", fault, value), raises_fault(code, **patterns):
        rig.coil.check_current() if already_on else rig.coil.apply_current(0.25, 24)
    assert not rig.device.output_on
    assert rig.coil.apply_current(0.25, 24).current_a == pytest.approx(0.25, abs=0.008)


def test_first_resistance_is_the_reference_if_none_is_configured(make_supply, faults):
    coil = Coil(make_supply("korad")[1])
    coil.apply_current(0.25, 24)
    faults.set("yoke", "hot_coil", 60)
    assert coil.check_current().temperature_c == pytest.approx(60, abs=1)


def test_low_current_gives_no_temperature(rig):
    assert rig.coil.apply_current(0.02, 24).temperature_c is None


@pytest.mark.parametrize("garbage", [True, "", "\x00", "0\n"], ids=["garbage", "silence", "0x00", "zero"])
def test_garbage_from_a_supply_that_stays_on_never_confirms_off(raises_fault, rig, faults, garbage):
    rig.coil.apply_current(0.25, 24)
    faults.set("yoke", "drops_commands", rig.prefixes.off)
    faults.set("yoke", "garbage", garbage, times=1 if garbage == "0\n" else None)
    with raises_fault("coil_off_unconfirmed"):
        rig.coil.switch_off()


def test_garbage_is_reported_within_a_second_and_the_supply_is_still_switched_off(
    raises_fault, rig, faults, clock
):
    rig.coil.apply_current(0.25, 24)
    faults.set("yoke", "garbage")
    start_ns = clock.now_ns
    with raises_fault("supply_invalid_reply", actual=r"^b'\\xfe"):
        rig.coil.is_on()
    assert clock.now_ns - start_ns < 1e9
    with pytest.raises(DeviceError):
        rig.coil.check_current()
    assert not rig.device.output_on


@pytest.mark.parametrize("supply_fault", [None, "silent", "drops one off"])
def test_coil_is_off_within_half_a_second_whenever_the_lease_expires(
    make_supply, faults, clock, supply_kind, supply_fault
):
    delays_s = []
    for lease_s in np.arange(0.5, 2, 0.037):
        faults.clear()
        device, supply = make_supply(supply_kind)
        coil = Coil(supply)
        expiry_ns = clock.now_ns + lease_s * 1e9

        def is_leased(expiry_ns=expiry_ns):
            if supply_fault == "silent" and clock.now_ns > expiry_ns - 0.3e9:
                faults.set("yoke", "garbage", "")
            return clock.now_ns < expiry_ns

        if supply_fault == "drops one off":
            faults.set("yoke", "drops_commands", COMMAND_PREFIXES[supply_kind].off, times=1)
        with suppress(DeviceError):
            coil.apply_current(0.45, 24, is_leased)
            while True:
                coil.check_current(is_leased)
        assert not device.output_on
        delays_s.append((device.changed_ns - expiry_ns) / 1e9)
    print(f"off {max(delays_s):.3f} s after the lease expired, at most")
    assert 0 < max(delays_s) < 0.4


def test_lease_that_expires_before_switching_on_applies_no_current(rig):
    answers = iter([True, True, False])
    with pytest.raises(CoilCancelledError):
        rig.coil.apply_current(0.25, 24, should_continue=lambda: next(answers))
    assert rig.currents_a == []


def test_close_switches_off(rig):
    rig.coil.apply_current(0.25, 24)
    rig.coil.close()
    assert not rig.device.output_on
    assert not rig.device.port.is_open


class CustomSupply:
    """A custom driver with a 40 Ω coil, whose meter raises each error in `failures` once."""

    def __init__(self):
        self.limits, self.on, self.failures = {"A": 0.0, "V": 0.0}, False, []

    def identity(self):
        return "own"

    def set_limit(self, unit, value):
        self.limits[unit] = value

    def limit(self, unit):
        return self.limits[unit]

    def measure(self, unit):
        if self.failures:
            raise self.failures.pop()
        return self.on * self.limits["A"] * {"A": 1, "V": 40}[unit]

    def set_output(self, on):
        self.on = on

    def output_on(self):
        return self.on

    def close(self):
        pass


def test_custom_supply_gets_retries_and_is_switched_off_after_an_unexpected_exception(clock):
    supply = CustomSupply()
    coil = Coil(supply)
    supply.failures = [TimeoutError()]
    assert coil.apply_current(0.25, 24) == (0.25, 10, 20)
    supply.failures = [ZeroDivisionError()]
    with pytest.raises(ZeroDivisionError):
        coil.check_current()
    assert not supply.on


@pytest.mark.parametrize("error", [DeviceError("no reply"), OSError("no reply")], ids=repr)
def test_plain_error_of_a_custom_supply_while_switching_off_sets_coil_may_be_on(raises_fault, clock, error):
    supply = CustomSupply()
    coil = Coil(supply)
    supply.failures = [error] * 10
    with raises_fault("coil_off_unconfirmed", message="no reply"):
        coil.switch_off()


def test_error_of_a_custom_supply_keeps_its_fields_and_gains_the_coil_name(raises_fault, clock):
    supply = CustomSupply()
    coil = Coil(supply)
    supply.failures = [DeviceError("meter", code="meter_busy", expected="a", actual="b", hint="c")] * 3
    with raises_fault("meter_busy", message="^yoke: meter$", expected="^a$", actual="^b$", hint="^c$"):
        coil.apply_current(0.25, 24)


def test_search_reports_every_port_and_a_coil_that_may_be_on_behind_any(clock):
    def open_absent_supply():
        raise DeviceError("no such port")

    stuck_supply = CustomSupply()
    stuck_supply.failures = [DeviceError("no reply")] * 10
    with pytest.raises(DeviceError, match=r"no such port \| .*no reply") as caught:
        find_coil([open_absent_supply, lambda: stuck_supply], CoilSpec(), [])
    assert caught.value.coil_may_be_on
    assert [fault.coil_may_be_on for fault in get_fault_records(caught.value)] == [False, True]
