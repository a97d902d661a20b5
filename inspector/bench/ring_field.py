"""The true field at each chip of the emulated ring, at the time of each conversion."""

import math
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from inspector.simulation.scans import build_stock_plate
from inspector_models.arrays import Floats
from inspector_models.coordinates import convert_head_to_sensor, rotate_vectors
from inspector_models.physics.ring.conditions import ScanEnvironment
from inspector_models.physics.ring.crack import compute_planted_field_ut
from inspector_models.physics.ring.steel import ImperfectSteel
from inspector_models.rig import SENSOR_COUNT, load_reference_rig

if TYPE_CHECKING:
    from inspector.bench.plate import Plate

KNOT_PERIOD_NS = 8_000_000  # the simulator runs at this interval; conversions are interpolated
KNOT_COUNT = 7
YOKE_STRAY_UT_PER_A = 5000.0  # enough to disturb the sensors, as a real yoke may
UT_PER_A_PER_M = 0.4 * math.pi
SLOPE_STEP_MM = 0.02


class RingField:
    """Simulates the field over `plate` a few knots ahead, and interpolates between the knots."""

    def __init__(self, plate: Plate) -> None:
        assert plate.devices.ring
        self._plate = plate
        self._offset_mm = plate.devices.ring.offset_mm
        # The chips lie face up, and the MMC5983MA's z then points into the plate.
        self._axis_signs = (1, 1, -1 if plate.devices.ring.chip == "mmc5983ma" else 1)
        self._simulator, self._flaws = build_stock_plate(
            plate.planted, plate.built.build_head(), plate.built.liftoff_mm
        )
        self._flaws_mm = np.reshape(
            [(planted_flaw.x_mm, planted_flaw.y_mm) for planted_flaw in plate.planted], (-1, 2)
        )
        self._signal_radii_mm = [
            1.5 * self._simulator.signal_radius_mm + planted_flaw.flaw.length_mm
            for planted_flaw in plate.planted
        ]
        rng = np.random.default_rng(plate.seed)
        self._environment = ScanEnvironment.draw(rng)
        self._steel = ImperfectSteel(plate.steel, self._simulator, rng) if plate.steel else None
        self._stray_ut_per_a = convert_head_to_sensor(
            np.tile([YOKE_STRAY_UT_PER_A, 0.0, 0.0], (SENSOR_COUNT, 1))
        )
        self._coil_ut, lifted_ut = self._simulator.compute_background_ut(
            plate.built.liftoff_mm + np.array([0, SLOPE_STEP_MM]),
            np.zeros((2, 2)),
            np.ones(2),
            np.zeros((2, 3)),
        )
        self._slope_ut_per_mm = (lifted_ut - self._coil_ut) / SLOPE_STEP_MM * self._axis_signs
        self._first_knot = -KNOT_COUNT
        self._knots_ut: Floats = np.empty(0)
        self._vibration = (0.0, 0.0)

    def __call__(self, sensor: int, t_ns: int) -> list[float]:
        """Return the field in µT at the chip with index `sensor`, in its axes, at monotonic time `t_ns`."""
        knot, offset_ns = divmod(t_ns, KNOT_PERIOD_NS)
        if not 0 <= knot - self._first_knot < len(self._knots_ut) - 1:
            self._simulate_knots(knot)
        before_ut, after_ut = self._knots_ut[knot - self._first_knot :][:2, sensor]
        field_ut = before_ut + (after_ut - before_ut) * offset_ns / KNOT_PERIOD_NS
        amplitude_mm, frequency_hz = self._vibration
        if amplitude_mm:
            lift_mm = amplitude_mm * math.sin(2 * math.pi * frequency_hz * t_ns / 1e9)
            field_ut += lift_mm * self._slope_ut_per_mm[sensor]
        values_ut: list[float] = field_ut.tolist()
        return values_ut

    def _simulate_knots(self, knot: int) -> None:
        plate, t_ns = self._plate, [(knot + step) * KNOT_PERIOD_NS for step in range(KNOT_COUNT)]
        poses = plate.pose.interpolate_at(t_ns)
        poses[:, :2] += rotate_vectors(self._offset_mm, poses[:, 2])
        field_ut = self._environment.compute_field_ut(self._simulator, [], np.array(t_ns) / 1e9, poses)
        is_near = np.hypot(*(self._flaws_mm - poses[0, :2]).T) < self._signal_radii_mm
        for response, planted_flaw in compress(self._flaws, is_near):
            field_ut += compute_planted_field_ut(
                self._simulator,
                response,
                planted_flaw,
                poses,
                self._compute_drive_ut(planted_flaw.x_mm, planted_flaw.y_mm),
            )
        current_factors = plate.ring_coil.interpolate_at(t_ns)
        field_ut += (current_factors[:, :, None] - 1) * self._coil_ut
        field_ut += plate.yoke.interpolate_at(t_ns)[:, :, None] * self._stray_ut_per_a
        if plate.remanence.has_looks():
            field_ut += self._simulator.compute_external_field_ut(plate.remanence.compute_field_ut, poses)
        if self._steel:
            field_ut += self._steel.compute_field_ut(poses, current_factors[:, 0])
        if plate.scan_errors:
            field_ut += plate.scan_errors.compute_drift_ut((np.array(t_ns) - plate.start_ns) / 1e9)
        self._first_knot, self._knots_ut = knot, field_ut * self._axis_signs
        self._vibration = tuple(plate.vibration.interpolate_at(t_ns[:1])[0].tolist())

    def _compute_drive_ut(self, x_mm: float, y_mm: float) -> Floats:
        """Remanence makes a flaw leak as an ambient field along the plate would."""
        direction_deg, current_a = self._plate.remanence.compute_equivalent_drive(x_mm, y_mm)
        along_ut = UT_PER_A_PER_M * load_reference_rig().optic.yoke_a_per_m_per_a * current_a
        drive_ut: Floats = self._environment.ambient_ut + np.array(
            [*rotate_vectors([along_ut, 0], direction_deg), 0]
        )
        return drive_ut
