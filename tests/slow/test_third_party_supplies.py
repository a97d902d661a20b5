"""Unmodified third-party supply drivers control the emulators, and read the same as this project's."""

import time
from contextlib import closing

import pytest
from koradctl.psu import PowerSupply
from pymeasure.adapters import SerialAdapter
from pymeasure.instruments.keithley import Keithley2260B
from serial import Serial
from tenma.tenmaDcLib import Tenma72_2540

from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_drivers.supplies.korad import COMMAND_INTERVAL_S, KoradSupply
from inspector_drivers.supplies.scpi import ScpiSupply
from inspector_drivers.supplies.serial_link import open_port

# The limits in A and V that each test sets, the resulting A and V in 40 Ω, and the output state.
EXPECTED_VALUES = [0.35, 24, 0.35, 14, True]


def wait_until_settled(device):
    """Wait until the coil's current is within 0.1 mA of its limit, and a Korad accepts the next command."""
    deadline_s = time.monotonic() + 15
    while abs(device.coil_current_a() - EXPECTED_VALUES[0]) > 1e-4:
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
    time.sleep(COMMAND_INTERVAL_S)


def read_with_project_driver(driver, device):
    wait_until_settled(device)
    with closing(driver(open_port(device.path))) as supply:
        values = (
            supply.limit("A"),
            supply.limit("V"),
            supply.measure("A"),
            supply.measure("V"),
            supply.output_on(),
        )
    return list(values)


def test_koradctl_agrees_with_the_korad_driver():
    with EmulatedKorad() as device, Serial(device.path, timeout=0.3) as port:
        # koradctl sends at exactly the minimum interval, and cannot parse the stray byte.
        device.busy_s, device.adds_stray_byte = 0, False
        supply = PowerSupply(port)
        assert supply.get_identity() == "KORAD KA3005P V4.2"
        supply.set_current_setpoint(0.35)
        supply.set_voltage_setpoint(24)
        supply.set_output_state(True)
        readings = [
            supply.get_current_setpoint(),
            supply.get_voltage_setpoint(),
            supply.get_output_current(),
            supply.get_output_voltage(),
        ]
        third_party_values = [*(reading.value for reading in readings), supply.get_output_state()]
        assert third_party_values == read_with_project_driver(KoradSupply, device) == EXPECTED_VALUES


def test_tenma_serial_agrees_with_the_korad_driver():
    with EmulatedKorad() as device:
        device.identity = b"TENMA 72-2540 V2.1"
        supply = Tenma72_2540(device.path)
        assert supply.getVersion() == "TENMA 72-2540 V2.1"
        supply.setCurrent(1, 350)
        supply.setVoltage(1, 24_000)
        supply.ON()
        third_party_values = [
            supply.readCurrent(1),
            supply.readVoltage(1),
            supply.runningCurrent(1),
            supply.runningVoltage(1),
        ]
        status = supply.getStatus()
        supply.close()
        assert status["ch1Mode"] == "C.C"
        assert (
            [*third_party_values, status["outEnabled"]]
            == read_with_project_driver(KoradSupply, device)
            == EXPECTED_VALUES
        )


def test_pymeasure_agrees_with_the_scpi_driver():
    with EmulatedScpi() as device, Serial(device.path, timeout=5) as port:
        supply = Keithley2260B(SerialAdapter(port, write_termination="\n", read_termination="\n"))
        assert supply.id == "EMULATED,PS-3005,SN0001,1.0"
        supply.current_limit = 0.35
        supply.voltage_setpoint = 24
        supply.output_enabled = True
        wait_until_settled(device)
        third_party_values = [
            supply.current_limit,
            supply.voltage_setpoint,
            supply.current,
            supply.voltage,
            supply.output_enabled,
        ]
        supply.current_limit = 9
        assert [error[0] for error in supply.check_errors()] == [-222]
        assert third_party_values == pytest.approx(EXPECTED_VALUES, abs=0.001)
        assert third_party_values == pytest.approx(read_with_project_driver(ScpiSupply, device), abs=0.001)
