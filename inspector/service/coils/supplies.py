"""Opens a power supply's driver from its configuration. It imports little, so that `coil-off` starts fast."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from serial import Serial

from inspector.config.devices import Devices, SupplyDevice
from inspector.service.plugins import create_custom_driver
from inspector_drivers.supplies import korad, scpi
from inspector_drivers.supplies.coil import Coil, find_coil
from inspector_drivers.supplies.coil_identity import CoilSpec
from inspector_drivers.supplies.protocol import SUPPLY_ERRORS, Supply, switch_off_supply

type OpenSerial = Callable[[str, int], Serial]  # takes the port's path and the baud rate
type OpenSupply = Callable[[], Supply]
type WrapSupply = Callable[[Supply], Supply]


def get_command_interval_s(device: SupplyDevice) -> float:
    """Return the minimum time between commands to `device`: its own setting, or its driver's default."""
    if device.command_interval_s is not None:
        return device.command_interval_s
    return scpi.COMMAND_INTERVAL_S if device.driver == "scpi" else korad.COMMAND_INTERVAL_S


def open_supply(device: SupplyDevice, port: str, open_serial: OpenSerial) -> Supply:
    """Open the driver of `device` on `port`. The built-in drivers get their port from `open_serial`."""
    interval_s = get_command_interval_s(device)
    if device.driver == "korad":
        return korad.KoradSupply(open_serial(port, device.baud_rate), interval_s, device.terminator)
    if device.driver == "scpi":
        return scpi.ScpiSupply(open_serial(port, device.baud_rate), device.commands, interval_s)
    custom_supply: Supply = create_custom_driver(device.driver, port, device.options)
    return custom_supply


def list_supply_openers(devices: Devices, name: str, open_serial: OpenSerial) -> list[OpenSupply]:
    """Return openers for the supply `name` in `devices`: its own port, then any it may have swapped with."""
    device = devices.get_supplies()[name]
    candidates = (device, *_find_identical_supplies(devices, name).values())
    return [partial(open_supply, device, candidate.port, open_serial) for candidate in candidates]


def open_coil(
    devices: Devices, name: str, open_serial: OpenSerial, wrap_supply: WrapSupply = lambda supply: supply
) -> Coil:
    """Return the coil `name` in `devices`, switched off, on a supply that was identified as its own.

    `wrap_supply` is applied to each supply that is opened.
    """

    def open_wrapped_supply(opener: OpenSupply) -> Supply:
        return wrap_supply(opener())

    openers = [
        partial(open_wrapped_supply, opener) for opener in list_supply_openers(devices, name, open_serial)
    ]
    other_specs = [_build_coil_spec(*item) for item in _find_identical_supplies(devices, name).items()]
    return find_coil(openers, _build_coil_spec(name, devices.get_supplies()[name]), other_specs)


def switch_off_supplies(openers: Iterable[OpenSupply]) -> list[Exception | None]:
    """Switch off supplies that no guard holds. Return each one's error, or None if it was read back off."""
    with ThreadPoolExecutor() as pool:  # in parallel, so that an unresponsive supply keeps no other one on
        return list(pool.map(_try_switch_off, openers))


def _try_switch_off(opener: OpenSupply) -> Exception | None:
    try:
        with closing(opener()) as supply:
            switch_off_supply(supply)
    except SUPPLY_ERRORS as error:
        return error
    return None


def _build_coil_spec(name: str, device: SupplyDevice) -> CoilSpec:
    return CoilSpec(name, device.identity, device.resistance_ohm, device.max_temperature_c)


def _find_identical_supplies(devices: Devices, name: str) -> dict[str, SupplyDevice]:
    """Return the other supplies with the same driver as `name`, which could be mistaken for it."""
    supplies = devices.get_supplies()
    return {
        other_name: device
        for other_name, device in supplies.items()
        if other_name != name and device.driver == supplies[name].driver
    }
