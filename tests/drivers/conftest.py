"""`ring`, `coil` and `camera` are open devices: emulated ones, or with --robot those of a configuration."""

import re
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from inspector.config.loader import load_config
from inspector.service.coils.supplies import open_coil
from inspector.service.workers.camera import open_camera
from inspector.service.workers.ring import open_ring
from inspector_drivers.camera.protocol import MonitoredCamera
from inspector_drivers.camera.v4l2 import V4l2Camera, open_capture
from inspector_drivers.emulated.camera import EmulatedCapture
from inspector_drivers.emulated.clock import use_virtual_clock
from inspector_drivers.emulated.faults import FaultInjector
from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.ring import KERNEL_BUSES, EmulatedRing
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_drivers.errors import DeviceError
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.i2c import open_bus
from inspector_drivers.ring.multiplexer import RingWiring
from inspector_drivers.ring.sensor_ring import SensorRing
from inspector_drivers.supplies.coil import Coil
from inspector_drivers.supplies.korad import KoradSupply
from inspector_drivers.supplies.scpi import ScpiSupply
from inspector_drivers.supplies.serial_link import INTER_BYTE_TIMEOUT_S, open_port

SUPPLY_CLASSES = {"korad": (EmulatedKorad, KoradSupply), "scpi": (EmulatedScpi, ScpiSupply)}


def pytest_addoption(parser):
    parser.addoption(
        "--robot",
        type=Path,
        metavar="CONFIG.toml",
        help="use the real devices in this configuration; this energises the yoke",
    )


def pytest_generate_tests(metafunc):
    """Parametrize over every emulated chip and supply, or over the one kind that the real robot has."""
    kinds = {"chip_kind": ["mmc5983ma", "hmc5883l", "mlx90393"], "supply_kind": list(SUPPLY_CLASSES)}
    uses_real_robot = "get_real_device" in metafunc.fixturenames and metafunc.config.getoption("robot", None)
    for name in kinds.keys() & set(metafunc.fixturenames):
        metafunc.parametrize(name, ["real"] if uses_real_robot else kinds[name])


@pytest.fixture
def get_real_device(request):
    """Returns a device's section of the robot's configuration, or None without --robot."""

    def get_section(name):
        path = request.config.getoption("robot", None)
        if path is None:
            return None
        return getattr(load_config(path).devices, name) or pytest.skip(f"the robot has no {name}")

    return get_section


@pytest.fixture
def ring(request, get_real_device, chip_kind):
    if device := get_real_device("ring"):
        ring = open_ring(device, open_bus)
    else:
        ring = request.getfixturevalue("make_ring_rig")(chip_kind).open_ring()
    with closing(ring):
        yield ring


@pytest.fixture
def coil(request, get_real_device, supply_kind):
    if get_real_device("yoke"):
        coil = open_coil(load_config(request.config.getoption("robot")).devices, "yoke", open_port)
    else:
        coil = Coil(request.getfixturevalue("make_supply")(supply_kind)[1])
    with closing(coil):
        yield coil


@pytest.fixture
def coil_setting(get_real_device):
    """A current in A and a voltage limit in V that are safe for `coil`."""
    device = get_real_device("yoke")
    return (device.max_current_a / 2, device.voltage_limit_v) if device else (0.25, 24)


@pytest.fixture
def camera(request, get_real_device):
    if device := get_real_device("camera"):
        camera = open_camera(device, open_capture)
    else:
        camera = V4l2Camera(request.getfixturevalue("capture"), 80, 60, exposure_ms=20)
    with closing(MonitoredCamera(camera)) as monitored_camera:
        yield monitored_camera


@pytest.fixture(scope="session")
def raises_fault():
    """Like pytest.raises, for a DeviceError with `code`. Each keyword is a regex for that field."""

    @contextmanager
    def expect_error(code, **patterns):
        with pytest.raises(DeviceError) as caught:
            yield caught
        assert caught.value.code == code
        assert caught.value.coil_may_be_on == (code == "coil_off_unconfirmed")
        for field_name, pattern in patterns.items():
            assert re.search(pattern, getattr(caught.value, field_name)), caught.value

    return expect_error


@pytest.fixture
def clock():
    with use_virtual_clock() as clock:
        yield clock


@pytest.fixture
def faults(tmp_path):
    return FaultInjector(tmp_path / "faults")


class RingRig:
    """An emulated ring with a different field at each sensor, and an optional common vibration."""

    def __init__(self, clock, faults, chip, kernel_mux):
        self.clock, self.chip, self.kernel_mux = clock, chip, kernel_mux
        self.vibration_ut, self.vibration_hz = 0.0, 5.0
        self.stray_ut = np.zeros((8, 3))
        self.emulated = EmulatedRing(self.compute_field_ut, chip, faults=faults, kernel_mux=kernel_mux)
        self.chips, self.adapter = self.emulated.chips, self.emulated.adapter
        self.buses = []

    def compute_field_ut(self, channel, t_ns):
        vibration_ut = self.vibration_ut * np.sin(2 * np.pi * self.vibration_hz * t_ns / 1e9)
        return self.stray_ut[channel] + [30.0 * channel, -200.0, 460.0 + vibration_ut]

    def open_bus(self, path="emulated"):
        self.buses.append(self.emulated.open_bus(path))
        return self.buses[-1]

    def open_ring(self, bandwidth=1, chip=None, address=None, **wiring):
        wiring.setdefault("kernel_buses", KERNEL_BUSES if self.kernel_mux else ())
        self.ring = SensorRing(
            RingWiring("emulated", **wiring),
            create_chip(chip or self.chip, bandwidth, address),
            self.open_bus,
        )
        return self.ring

    def read_frames(self, count):
        """Read `count` frames at 100 Hz."""
        frames = []
        for _ in range(count):
            due_ns = self.clock.now_ns + 10_000_000
            frames.append(self.ring.read_frame())
            self.clock.now_ns = max(self.clock.now_ns, due_ns)
        return frames

    def compute_error_ut(self, frame, channels=range(8)):
        """The difference from an ideal driver, which cannot know the gains or a Hall chip's offset either."""
        expected_ut = np.array(
            [self.compute_field_ut(channel, frame.t_ns) * self.chips[channel].gain for channel in channels]
        )
        if self.chip == "mlx90393":
            expected_ut += [self.chips[channel].offset_ut for channel in channels]
        return frame.field_ut - expected_ut

    def has_only_valid_values(self, frame):
        """Whether every value in `frame` is within the noise, and every missing value has a fault."""
        missing_sensors = np.flatnonzero(np.isnan(frame.field_ut).any(axis=1)) + 1
        is_explained = missing_sensors.tolist() == [fault.sensor for fault in frame.faults]
        return (
            is_explained
            and not (np.abs(self.compute_error_ut(frame)) > 7 * self.ring.chip_spec.noise_ut).any()
        )

    def is_correct(self, frame):
        return not frame.faults and self.has_only_valid_values(frame)


@pytest.fixture
def make_ring_rig(clock, faults):
    rigs = []

    def make_rig(chip="mmc5983ma", kernel_mux=False):
        rigs.append(RingRig(clock, faults, chip, kernel_mux))
        return rigs[-1]

    yield make_rig
    for rig in rigs:
        for bus in rig.buses:
            bus.close()


class VirtualPort:
    """A serial port on the virtual clock, connected directly to an emulated supply."""

    baudrate = 9600

    def __init__(self, device, clock):
        self.device, self.clock, self.receive_buffer, self.is_open = device, clock, b"", True

    @property
    def in_waiting(self):
        return len(self.receive_buffer)

    def write(self, data):
        self.receive_buffer += self.device.receive(data)

    def read(self, size):
        data, self.receive_buffer = self.receive_buffer[:size], self.receive_buffer[size:]
        self.clock.sleep(len(data) * 10 / self.baudrate if data else INTER_BYTE_TIMEOUT_S)
        return data

    def reset_input_buffer(self):
        self.receive_buffer = b""

    def close(self):
        self.is_open = False


@pytest.fixture
def make_supply(clock, faults):
    """Creates an emulated supply and its driver on the virtual clock. The emulator's `port` joins them."""

    def connect_supply(kind, **options):
        emulator, driver = SUPPLY_CLASSES[kind]
        device = emulator(faults=faults)
        device.port = VirtualPort(device, clock)
        return device, driver(device.port, **options)

    return connect_supply


@pytest.fixture
def rendered_frames():
    """The time and the image of each frame that `capture` has rendered."""
    return []


@pytest.fixture
def capture(clock, faults, rendered_frames):
    rng = np.random.default_rng(0)

    def render_scene(t_ns):
        rendered_frames.append((t_ns, rng.integers(0, 256, (60, 80), dtype=np.uint8)))
        return rendered_frames[-1][1]

    return EmulatedCapture(render_scene, 80, 60, fps=20, faults=faults)
