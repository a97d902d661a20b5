"""`doctor` warns of a coil that may be on, whatever the error's text, directly and through a service."""

import subprocess

import pytest

from inspector.config.loader import load_config
from inspector.service.device_factories import DeviceFactories
from inspector.setup.diagnostics.device_probe import ProbeInterruptedError
from inspector.setup.diagnostics.runner import check_robot
from inspector.setup.service_connection import is_service_running
from inspector_drivers.errors import DeviceError

# A custom driver is the way to run code in the service's coil guard, which is a separate interpreter.
CUSTOM_DRIVERS = '''
import signal

from inspector_drivers.errors import DeviceError


class StuckOnSupply:
    """Raises a plain DeviceError when it is switched off while it is on."""

    def __init__(self, port, is_on, interrupts=False):
        self.is_on, self.interrupts, self.limits = is_on, interrupts, {"A": 0.0, "V": 0.0}

    def identity(self):
        return "custom"

    def set_limit(self, unit, value):
        self.limits[unit] = value

    def limit(self, unit):
        return self.limits[unit]

    def measure(self, unit):
        return self.is_on * self.limits["A"] * {"A": 1, "V": 40}[unit]

    def set_output(self, on):
        if self.is_on and not on:
            raise DeviceError("relay welded")
        self.is_on = on
        if on and self.interrupts:
            signal.raise_signal(signal.SIGINT)

    def output_on(self):
        return self.is_on

    def close(self):
        pass


class RewordingSupply(StuckOnSupply):
    """Also replaces every text of every DeviceError in its process."""

    def __init__(self, port, **options):
        super().__init__(port, **options)
        original_init = DeviceError.__init__

        def init_reworded(error, message, **fields):
            original_init(error, "M", **fields | {"expected": "E", "actual": "A", "hint": "H"})

        DeviceError.__init__ = init_reworded
'''
# What `doctor` must report as found, by driver class.
EXPECTED_FOUND = {
    "StuckOnSupply": "relay welded; the coil may still be ON",
    "RewordingSupply": "A; the coil may still be ON",
}


@pytest.fixture
def write_supply_config(write_config, tmp_path, monkeypatch):
    """Writes a configuration with an absent ring. Each keyword gives a supply its driver class."""
    monkeypatch.setattr(DeviceError, "__init__", DeviceError.__init__)  # restores it after RewordingSupply
    (tmp_path / "custom.py").write_text(CUSTOM_DRIVERS)

    def write_sections(options, **driver_classes):
        text = f'[page]\nenabled = false\n[devices.ring]\nbus = "{tmp_path}/absent"\n'
        for name, driver_class in driver_classes.items():
            text += f'[devices.{name}]\nport = "{name}"\ndriver = "{tmp_path}/custom.py:{driver_class}"\n'
            text += f"options = {{ {options} }}\n" + ("current_a = 0.1\n" if name == "ring_coil" else "")
        return write_config(text)

    return write_sections


def run_checks(config_path):
    return {result.check: result for result in check_robot(load_config(config_path), DeviceFactories())}


@pytest.mark.parametrize("is_on", ["true", "false"], ids=["left on", "on after the test current"])
@pytest.mark.parametrize("driver_class", EXPECTED_FOUND)
def test_direct_probe_warns(write_supply_config, driver_class, is_on):
    results = run_checks(write_supply_config(f"is_on = {is_on}", yoke=driver_class))
    assert "service" not in results
    assert results["yoke supply"].result == "failed"
    assert results["yoke supply"].found.endswith(EXPECTED_FOUND[driver_class])


@pytest.mark.parametrize("driver_class", EXPECTED_FOUND)
def test_interrupted_direct_probe_warns(write_supply_config, driver_class):
    with pytest.raises(ProbeInterruptedError, match=r"^interrupted; .*the coil may still be ON$"):
        run_checks(write_supply_config("is_on = false, interrupts = true", yoke=driver_class))


def test_probe_through_a_service_warns(write_supply_config, command_path, wait_until):
    # Each supply has its own guard process, so the rewording does not affect the other supply.
    driver_classes = {"yoke": "StuckOnSupply", "ring_coil": "RewordingSupply"}
    config_path = write_supply_config("is_on = true", **driver_classes)
    with subprocess.Popen([command_path, "run", config_path]) as service:
        try:
            wait_until(lambda: is_service_running(load_config(config_path)), timeout_s=60)
            results = run_checks(config_path)
        finally:
            service.terminate()
    assert results["service"].result in ("ok", "warning")
    for name, driver_class in driver_classes.items():
        assert results[f"{name} supply"].result == "failed"
        assert results[f"{name} supply"].found.endswith(EXPECTED_FOUND[driver_class])
    assert (results["ring"].result, results["ring"].expected) == ("failed", "an I2C bus")
