import numpy as np
import pytest

from inspector.bench.as_built import AS_CONFIGURED
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import build_serpentine_path


@pytest.fixture(scope="session")
def simulate_pass():
    """Simulates driving across a slot and back. The default `step_mm` corresponds to 60 mm/s."""

    def simulate_readings(
        as_built=AS_CONFIGURED, flaw=REFERENCE_SLOT, offset_mm=1, leg_mm=200, step_mm=0.6, noise_ut=0.08
    ):
        poses = build_serpentine_path(leg_mm, 2, 0, step_mm)
        planted = [Planted(flaw, leg_mm / 2, offset_mm, 90)]
        readings = simulate_scan(planted, poses, 3, noise_ut, as_built.build_head(), as_built.liftoff_mm)
        t_ms = readings["t_ns"] / 1e6
        readings["xy_mm"][:, 0] = np.interp(t_ms - as_built.pose_lag_ms, t_ms, poses[:, 0])
        return readings

    return simulate_readings
