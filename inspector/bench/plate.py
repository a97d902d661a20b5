"""The emulated plate with its flaws, which gives each emulated device its true field or image."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from smbus2 import SMBus

from inspector.bench.as_built import AS_CONFIGURED, AsBuilt
from inspector.bench.remanence import RemanenceModel
from inspector.bench.ring_field import RingField
from inspector.bench.time_series import SharedTimeSeries
from inspector.config.devices import Devices
from inspector.simulation.scans import STOCK_NAMES
from inspector_drivers.camera.v4l2 import Capture
from inspector_drivers.emulated.camera import EmulatedCapture
from inspector_drivers.emulated.faults import FaultInjector
from inspector_drivers.emulated.ring import EmulatedRing
from inspector_models.coordinates import compute_mount_position_mm, rotate_vectors
from inspector_models.errors import InputError
from inspector_models.flaw import Planted
from inspector_models.physics.optic import response as optic_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.physics.ring.steel import ScanErrors, SteelGrade
from inspector_models.rig import load_reference_rig

MAX_VIEW_OFFSET_MM = 25.0


@dataclass(frozen=True)
class Plate:
    """The bench's physical state, shared between processes through files.

    Its `open_*` methods replace the real device factories, and run in the service's processes.
    """

    planted: tuple[Planted, ...]
    devices: Devices
    seed: int
    built: AsBuilt
    faults: FaultInjector
    pose: SharedTimeSeries  # the robot's true x_mm, y_mm and heading_deg
    yoke: SharedTimeSeries  # the yoke's current_a
    yoke_direction: SharedTimeSeries  # direction_deg of the yoke's field, in plate axes
    ring_coil: SharedTimeSeries  # the coil's current, as a fraction of the rig's
    vibration: SharedTimeSeries  # of the ring's lift-off: amplitude_mm and frequency_hz
    wall_clock_error: SharedTimeSeries  # in seconds
    camera_open_count: SharedTimeSeries
    remanence: RemanenceModel
    steel: SteelGrade | None
    scan_errors: ScanErrors | None
    start_ns: int  # the monotonic time from which the sensors' offsets drift

    @classmethod
    def create(
        cls,
        bench_directory: Path,
        planted: tuple[Planted, ...],
        devices: Devices,
        seed: int,
        built: AsBuilt = AS_CONFIGURED,
        steel: SteelGrade | None = None,
    ) -> Self:
        """Create the state files in `bench_directory`, for a plate with the flaws `planted`.

        `devices` is the robot's configuration, `built` its deviation from that, and `seed` determines the
        noise. `steel` is the plate's grade, or None for ideal steel.
        """
        return cls(
            planted,
            devices,
            seed,
            built,
            FaultInjector(bench_directory / "faults"),
            pose=SharedTimeSeries(bench_directory / "pose", (0, 0, 0)),
            yoke=SharedTimeSeries(bench_directory / "yoke", (0,)),
            yoke_direction=SharedTimeSeries(bench_directory / "direction", (0,)),
            ring_coil=SharedTimeSeries(bench_directory / "ring-coil", (0 if devices.ring_coil else 1,)),
            vibration=SharedTimeSeries(bench_directory / "vibration", (0, 0)),
            wall_clock_error=SharedTimeSeries(bench_directory / "wall-clock", (0,)),
            camera_open_count=SharedTimeSeries(bench_directory / "camera-openings", (0,)),
            remanence=RemanenceModel(bench_directory / "remanence"),
            steel=steel,
            scan_errors=ScanErrors(steel, np.random.default_rng([seed, 1])) if steel else None,
            start_ns=time.monotonic_ns(),
        )

    def get_camera_pose(self, t_ns: int) -> tuple[float, float, float]:
        """Return x_mm and y_mm of the image centre, and heading_deg, at monotonic time `t_ns`."""
        assert self.devices.camera
        x_mm, y_mm, heading_deg = self.pose.interpolate_at([t_ns])[0].tolist()
        return *compute_mount_position_mm(x_mm, y_mm, heading_deg, self.devices.camera.offset_mm), heading_deg

    def compute_look_position_mm(self, x_mm: float, y_mm: float) -> tuple[float, float]:
        """Return the robot position that centres the image on (`x_mm`, `y_mm`) at the present heading."""
        if not self.devices.camera:
            raise InputError("this bench has no camera", code="device_absent")
        ahead_mm, left_mm = self.devices.camera.offset_mm
        *_, heading_deg = self.get_camera_pose(time.monotonic_ns())
        return compute_mount_position_mm(x_mm, y_mm, heading_deg, (-ahead_mm, -left_mm))

    def read_wall_clock_ns(self) -> int:
        """Return the wall clock's time, with the injected error."""
        return time.time_ns() + int(1e9 * self.wall_clock_error.interpolate_at([time.monotonic_ns()]).item())

    def open_bus(self, path: str) -> SMBus:
        """Open the emulated I2C bus `path`."""
        return self.ring.open_bus(path)

    def open_capture(self, _path: str) -> Capture:
        """Open the emulated camera. There is only one, so `_path` is ignored."""
        device = self.devices.camera
        assert device
        size_px = (device.height_px, device.width_px)
        camera = SimulatedCamera(
            load_reference_rig().optic, self.seed, size_px, self.built.pixel_scale * device.um_per_px
        )
        # The noise differs at each opening, but is the same in every run with this seed.
        open_count = int(self.camera_open_count.interpolate_at([time.monotonic_ns()]).item()) + 1
        self.camera_open_count.step_to((open_count,))
        camera.reseed_noise([self.seed, open_count])
        return EmulatedCapture(
            lambda t_ns: self._render_image(camera, t_ns),
            device.width_px,
            device.height_px,
            faults=self.faults,
        )

    @cached_property
    def ring(self) -> EmulatedRing:
        """The emulated sensors, created in the process that first uses them."""
        device = self.devices.ring
        assert device
        return EmulatedRing(RingField(self), device.chip, self.seed, self.faults, bool(device.kernel_buses))

    def _render_image(self, camera: SimulatedCamera, t_ns: int) -> np.typing.NDArray[np.uint8]:
        *centre_mm, heading_deg = self.get_camera_pose(t_ns)
        visible_flaws = []
        for planted_flaw in self.planted:
            right_mm, up_mm = rotate_vectors(
                np.subtract((planted_flaw.x_mm, planted_flaw.y_mm), centre_mm), -heading_deg
            ).tolist()
            if (
                max(abs(right_mm), abs(up_mm)) < MAX_VIEW_OFFSET_MM
                and STOCK_NAMES[planted_flaw.flaw] in optic_response.STOCK_NAMES
            ):
                response = optic_response.load_stock_response(STOCK_NAMES[planted_flaw.flaw])
                visible_flaws.append((response, right_mm, up_mm, planted_flaw.angle_deg - heading_deg))
        direction_deg, current_a = (
            self.yoke_direction.interpolate_at([t_ns]).item(),
            self.yoke.interpolate_at([t_ns]).item(),
        )
        if not current_a:
            direction_deg, current_a = self.remanence.compute_equivalent_drive(*centre_mm)
        return camera.render(visible_flaws, direction_deg - heading_deg, current_a)
