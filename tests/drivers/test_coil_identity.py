"""Two supplies of one model must never be mistaken for each other."""

import pytest

from inspector_drivers.supplies.coil import Coil
from inspector_drivers.supplies.coil_identity import CoilSpec, WrongSupplyError

MODEL_IDENTITY = b"KORAD KA3005P V5.8"


@pytest.fixture
def open_yoke(make_supply):
    """Opens a supply as the yoke's, and records each current that flows in `currents_a`."""

    def open_yoke(yoke, other, identity=MODEL_IDENTITY, resistance_ohm=40):
        device, supply = make_supply("korad")
        device.identity, device.resistance_ohm = identity, resistance_ohm
        device.on_change = lambda t_ns, current_a: open_yoke.currents_a.append(current_a)
        return Coil(supply, CoilSpec("yoke", **yoke), [CoilSpec("ring coil", **other)])

    open_yoke.currents_a = []
    return open_yoke


def test_serial_numbers_distinguish_identical_supplies_without_any_current(raises_fault, open_yoke):
    specs = {"identity": "SN:001"}, {"identity": "SN:002"}
    assert open_yoke(*specs, MODEL_IDENTITY + b" SN:001").identity.endswith("SN:001")
    with raises_fault("supply_wrong_identity", expected="'SN:001'", actual="SN:002'"):
        open_yoke(*specs, MODEL_IDENTITY + b" SN:002")
    assert open_yoke.currents_a == []


@pytest.mark.parametrize(
    ("yoke", "other"),
    [
        ({}, {}),
        ({"identity": "KA3005P"}, {}),
        ({"identity": "KA3005P"}, {"identity": "KORAD"}),
        ({"resistance_ohm": 40}, {}),
        ({"resistance_ohm": 40}, {"resistance_ohm": 30}),
    ],
)
def test_ambiguous_supply_applies_no_current(raises_fault, open_yoke, yoke, other):
    with raises_fault("supply_ambiguous") as caught:
        open_yoke(yoke, other)
    assert caught.type is WrongSupplyError
    assert open_yoke.currents_a == []


@pytest.mark.parametrize("temperature_c", [-20, 100])
def test_resistances_distinguish_identical_supplies_at_the_probe_current_cold_or_hot(
    raises_fault, open_yoke, faults, temperature_c
):
    specs = {"resistance_ohm": 40}, {"resistance_ohm": 21}
    faults.set("yoke", "hot_coil", temperature_c)
    open_yoke(*specs, resistance_ohm=40)
    with raises_fault("coil_wrong_resistance", expected="30 to 56 Ω"):
        open_yoke(*specs, resistance_ohm=21)
    assert open_yoke.currents_a == [0.05, 0] * 2
