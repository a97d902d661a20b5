"""Behaviour that is specific to the Korad protocol or to SCPI, on the virtual clock."""

import math
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inspector_drivers.errors import DeviceError
from inspector_drivers.supplies.coil import Coil
from inspector_drivers.supplies.scpi import ScpiCommands

CONFIGURATION_DOC = Path(__file__).resolve().parents[2] / "docs/reference/configuration.md"


def test_korad_transcript_for_a_look_respects_the_command_interval(make_supply):
    device, supply = make_supply("korad")
    device.busy_s = 0.08
    Coil(supply).apply_current(0.25, 20)
    assert b" ".join(device.received) == (
        b"OUT0 STATUS? IOUT1? *IDN? VSET1? ISET1? ISET1:0.250 ISET1? OCP0 OUT1 STATUS? IOUT1? VOUT1?"
    )


def test_slow_korad_drops_commands_until_the_interval_is_long_enough(raises_fault, make_supply):
    def apply_current(**options):
        device, supply = make_supply("korad", **options)
        device.busy_s = 0.53
        return Coil(supply).apply_current(0.25, 20)

    with raises_fault("coil_off_unconfirmed", actual="silence"):
        apply_current()
    assert apply_current(command_interval_s=0.53).current_a == 0.25


@pytest.mark.parametrize(
    ("reply", "identity"),
    [
        (b"KORADKA3005PV2.0", "KORADKA3005PV2.0"),
        (b"RND 320-KA3005P V5.5\x00", "RND 320-KA3005P V5.5"),
        (b"TENMA 72-2540 V2.1\xbc", "TENMA 72-2540 V2.1"),
        (b"KORAD KA3005P V5.8 SN:03379314\x01", "KORAD KA3005P V5.8 SN:03379314"),
    ],
)
def test_korad_identities_and_their_stray_byte_are_parsed(make_supply, clock, reply, identity):
    device, supply = make_supply("korad")
    device.identity = reply
    assert supply.identity() == identity
    assert (supply.limit("A"), supply.limit("V")) == (0.3, 20)
    clock.sleep(0.08)
    assert device.receive(b"ISET1?") == b"0.300" + reply[5:6]


@pytest.mark.parametrize("terminator", ["", "\n"])
@pytest.mark.parametrize("other_bits", [0x00, 0x0A, 0xB0])
def test_korad_status_can_be_any_byte_with_or_without_a_terminator(make_supply, terminator, other_bits):
    device, supply = make_supply("korad", terminator=terminator)
    device.terminator, device.other_status_bits = terminator.encode(), other_bits
    coil = Coil(supply)
    assert not coil.is_on()
    coil.apply_current(0.25, 20)
    assert coil.is_on()


def test_status_byte_that_is_a_newline_does_not_end_the_reply(raises_fault, make_supply, faults):
    device, supply = make_supply("korad", terminator="\n")
    device.terminator = b"\n"
    faults.set("yoke", "garbage", "\nrest\n")
    with raises_fault("supply_invalid_reply", actual="rest"):
        supply.output_on()


def test_enabled_over_current_protection_does_not_trip_the_coil(make_supply, faults):
    device, supply = make_supply("korad")
    device.over_current_protection = True
    faults.set("yoke", "drops_commands", "OCP0", times=1)
    Coil(supply).apply_current(0.25, 20)
    assert device.received.count(b"OUT1") == 2
    assert device.output_on


def test_other_instrument_is_rejected_and_its_port_closed(raises_fault, make_supply):
    device, supply = make_supply("korad")
    device.identity = b"ACME,METER,1"
    with raises_fault("supply_invalid_reply", actual="ACME"):
        Coil(supply)
    assert not device.port.is_open


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(max_size=300) | st.from_regex(rb"[-+.0-9eEnaNif]{1,7}\n?", fullmatch=True))
def test_any_reply_gives_a_finite_number_or_a_one_line_error(make_supply, supply_kind, reply):
    device, supply = make_supply(supply_kind)
    device.receive = lambda data: reply
    try:
        assert math.isfinite(supply.measure("A"))
    except DeviceError as error:
        assert "\n" not in str(error)


def test_rejected_scpi_command_is_reported_with_its_error(raises_fault, make_supply):
    device, supply = make_supply("scpi", commands=ScpiCommands(set_current="ISET {}"))
    with raises_fault("supply_command_rejected", expected=r"ISET 0\.250", actual="-113"):
        Coil(supply).apply_current(0.25, 20)
    assert not device.output_on


def test_errors_queued_by_an_earlier_program_are_cleared(make_supply):
    device, supply = make_supply("scpi")
    device.receive(b"NONSENSE\n" * 3)
    Coil(supply)
    supply.set_limit("A", 0.1)
    assert device.settings["current"] == 0.1


def test_reading_an_endless_error_queue_terminates(raises_fault, make_supply, faults):
    faults.set("yoke", "garbage", '-350,"Queue overflow"\n')
    with raises_fault("supply_command_rejected", actual="-350"):
        make_supply("scpi")[1].set_limit("A", 0.1)


def test_dialect_with_a_prefix_and_a_remote_mode_that_a_restart_loses(make_supply):
    commands = ScpiCommands(
        setup=("SYST:REM",), set_current=":SOUR:CURR {}", current_limit=":source:current?"
    )
    device, supply = make_supply("scpi", commands=commands)
    device.remote = False
    coil = Coil(supply)
    assert coil.apply_current(0.25, 20).current_a == pytest.approx(0.25, abs=0.005)
    device.remote = False
    coil.switch_off()
    assert not device.output_on


def test_rejected_setup_command_is_reported(raises_fault, make_supply):
    with raises_fault("supply_command_rejected", expected="INST:NSEL 2"):
        Coil(make_supply("scpi", commands=ScpiCommands(setup=("INST:NSEL 2",)))[1])


@pytest.fixture
def watchdog_commands():
    """The example in the configuration reference."""
    (block,) = re.findall(
        r"```toml\n(\[devices.yoke.commands\].*?)```", CONFIGURATION_DOC.read_text(), re.DOTALL
    )
    return ScpiCommands(**tomllib.loads(block)["devices"]["yoke"]["commands"])


def test_supply_watchdog_cuts_the_current_when_the_host_stops_sending(
    raises_fault, make_supply, clock, watchdog_commands
):
    device, supply = make_supply("scpi", commands=watchdog_commands)
    coil = Coil(supply)
    coil.apply_current(0.25, 20)
    for _ in range(3):
        clock.sleep(0.8)
        coil.check_current()
    clock.sleep(1.01)
    device.receive(b"")
    assert device.coil_current_a(clock.now_ns + 100_000_000) < 0.001
    assert coil.is_on()  # as programmed
    with raises_fault("supply_tripped", hint="watchdog"):
        coil.check_current()
    assert coil.apply_current(0.25, 20).current_a == pytest.approx(0.25, abs=0.005)


def test_watchdog_that_cannot_be_armed_applies_no_current(raises_fault, make_supply, watchdog_commands):
    device, supply = make_supply("scpi", commands=watchdog_commands)
    device.has_watchdog = False
    with raises_fault("supply_command_rejected", expected="WDOG"):
        Coil(supply).apply_current(0.25, 20)
    assert device.changed_ns == 0
