"""Device discovery and selection, under a system root that lists emulated devices."""

import tomllib
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.config.schema import Config
from inspector.service.device_factories import DeviceFactories
from inspector.setup.config_template import render_config_text
from inspector.setup.device_selection import DeviceHints, select_devices
from inspector.setup.discovery import discover_devices, plan_discovery
from inspector_drivers import enumeration
from inspector_drivers.emulated.camera import EmulatedCapture
from inspector_drivers.emulated.faults import FaultInjector
from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.ring import KERNEL_BUSES, EmulatedRing
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_models.errors import InputError

CAMERA_PATH = "dev/v4l/by-id/usb-camera-video-index0"


class KoradWithTerminator(EmulatedKorad):
    identity, terminator = b"TENMA 72-2535 V2.1 SN:7", b"\n"


class FakeSystem:
    def __init__(self, root, exit_stack):
        self.root = root
        self.faults = FaultInjector(root / "faults")
        self.ring = None
        self._exit_stack = exit_stack

    def add_file(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def add_symlink(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def add_ring(self, chip="mmc5983ma", kernel_mux=False):
        self.ring = EmulatedRing(lambda *_: (0, 0, 0), chip, faults=self.faults, kernel_mux=kernel_mux)
        self.add_file("dev/i2c-1")

    def add_supply(self, name, supply_class=EmulatedKorad):
        supply = self._exit_stack.enter_context(supply_class())
        self.add_symlink(f"dev/serial/by-id/{name}", supply.path)
        return supply

    def configure_devices(self, skip_names=(), **hints):
        def open_bus(path):
            bus_number = int(path.rpartition("-")[2])
            return self.ring.open_bus(KERNEL_BUSES[bus_number - 9] if bus_number > 1 else path)

        def open_capture(_path):
            return EmulatedCapture(lambda _: np.zeros((2, 2), np.uint8), 1280, 720)

        factories = DeviceFactories(open_bus, open_capture=open_capture, system_root=self.root)
        discovered = discover_devices(plan_discovery(self.root, skip_names), factories, print)
        devices, notes = select_devices(discovered, DeviceHints(**hints))
        config_text = render_config_text({"devices": devices})
        return Config.model_validate(tomllib.loads(config_text)).devices, " ".join(notes)


@pytest.fixture
def system(tmp_path):
    with ExitStack() as exit_stack:
        yield FakeSystem(tmp_path, exit_stack)


@pytest.mark.parametrize("chip", ["mmc5983ma", "hmc5883l", "mlx90393"])
def test_each_chip_is_found_and_a_dead_channel_is_reported(system, chip):
    system.add_ring(chip)
    system.ring.adapter.mux.address = 0x73
    system.faults.set("sensor1", "nack")
    devices, notes = system.configure_devices()
    assert (devices.ring.chip, devices.ring.mux_address, devices.camera) == (chip, 0x73, None)
    assert "Channel 0 has no" in notes and "No camera" in notes
    assert system.ring.adapter.mux.read(1, 0) == b"\0"


def test_kernel_buses_are_listed_in_channel_order(system):
    system.add_ring(kernel_mux=True)
    for channel in range(8):
        system.add_file(f"dev/i2c-{9 + channel}")
        system.add_file(f"sys/class/i2c-dev/i2c-{9 + channel}/name", f"i2c-1-mux (chan_id {channel})\n")
    devices, _ = system.configure_devices()
    assert devices.ring.kernel_buses == tuple(f"{system.root}/dev/i2c-{number}" for number in range(9, 17))


def test_clone_chip_and_hung_bus_are_reported(system, capsys):
    system.add_ring("qmc5883l")
    devices, notes = system.configure_devices()
    assert devices.ring is None and "QMC5883L is sold as" in notes
    system.faults.set("bus", "hung")
    system.ring.adapter.timeout_s = 0.01
    _, notes = system.configure_devices()
    assert "No ring" in notes and "SDA low" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("supply_class", "driver", "terminator"),
    [(EmulatedKorad, "korad", ""), (KoradWithTerminator, "korad", "\n"), (EmulatedScpi, "scpi", "")],
)
def test_supply_receives_only_the_identity_query(system, supply_class, driver, terminator):
    supply = system.add_supply("supply", supply_class)
    system.add_file(CAMERA_PATH)
    devices, _ = system.configure_devices()
    assert (devices.yoke.driver, devices.yoke.terminator) == (driver, terminator)
    assert set(supply.received) == {b"*IDN?"}
    assert (devices.camera.width_px, devices.camera.pixel_format) == (1280, "YUYV")


def test_skipped_and_busy_ports_receive_nothing(system):
    skipped_device, busy_device = system.add_supply("usb-Motors"), system.add_supply("usb-Other")
    system.add_file("proc/77/comm", "controller\n")
    system.add_symlink("proc/77/fd/3", (system.root / "dev/serial/by-id/usb-Other").resolve())
    system.configure_devices(skip_names=["motors"])
    assert not skipped_device.received and not busy_device.received
    with pytest.raises(InputError, match="matches no device"):
        system.configure_devices(skip_names=["motros"])


def test_yoke_supply_is_never_guessed_among_two(system):
    system.add_ring()
    system.add_supply("first")
    system.add_supply("second", KoradWithTerminator)
    system.add_file(CAMERA_PATH)
    with pytest.raises(InputError, match="--yoke") as caught:
        system.configure_devices()
    assert caught.value.code == "ambiguous_input"
    devices, _ = system.configure_devices(ring_coil="tenma", ring_coil_a=0.2)
    assert devices.yoke.port.endswith("first") and "SN:7" in devices.ring_coil.identity


def test_identical_supplies_without_serial_numbers_are_named_by_usb_path(system):
    for number in "01":
        system.add_file(f"dev/ttyACM{number}")
        system.add_symlink(f"dev/serial/by-path/usb-0:{number}", f"../../ttyACM{number}")
    system.add_symlink("dev/serial/by-id/usb-Nuvoton", "../../ttyACM1")
    assert [path.name for path in enumeration.list_serial_ports(system.root)] == ["usb-0:0", "usb-0:1"]


@given(st.text(min_size=1), st.booleans())
def test_template_round_trips_any_name_and_keeps_its_comments(name, has_yoke):
    devices = {"ring": {"bus": name, "address": 13}} | ({"yoke": {"port": name}} if has_yoke else {})
    config_text = render_config_text({"devices": devices})
    assert tomllib.loads(config_text)["devices"] == devices
    assert "# at 400 kHz" in config_text and "# max_on_s" in config_text
