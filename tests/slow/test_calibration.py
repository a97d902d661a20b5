import numpy as np
import pytest

from inspector.analysis.scans import analyze_readings
from inspector.bench.as_built import AsBuilt
from inspector.config.schema import Config
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.setup.calibration.ring import compute_ring_calibration
from inspector.setup.calibration.slot_fit import fit_slot
from inspector.simulation.scans import ScanConditions, simulate_readings
from inspector.storage.calibrations import get_ring_settings
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.physics.ring.head_scaling import scale_ring_radius
from inspector_models.physics.ring.response import load_stock_flaw
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import load_reference_rig
from inspector_models.solver.ring import solve_head

RIG = load_reference_rig().ring


@pytest.fixture(scope="module")
def solved_head():
    """A head with a coil 10 % stronger and a ring 10 % larger. No shipped table was solved at that radius."""
    return solve_head(scale_ring_radius(RIG, 1.1).model_copy(update={"coil_ampere_turns": 110.0}))


def simulate_stock_scan(head, flaw_name, flaw_pose, poses, liftoff_mm, seed):
    flaws = [(load_stock_flaw(flaw_name), Planted(STOCK_FLAWS[flaw_name], *flaw_pose))]
    simulator = RingSimulator(head, RIG.plate_mu_r, liftoff_mm)
    return simulate_readings(simulator, flaws, poses, ScanConditions(), np.random.default_rng(seed))


def test_calibration_restores_the_depths_under_a_solved_head(solved_head, ring_bundle):
    readings = simulate_stock_scan(
        solved_head, "rectangle", (100, 1, 90), build_serpentine_path(200, 2, 0, 0.6), 0, seed=0
    )
    calibration = compute_ring_calibration(
        fit_slot(readings, ring_bundle, RIG, REFERENCE_SLOT), get_ring_settings(Config())
    )
    for seed, (flaw_name, liftoff_mm) in enumerate(
        [("far", 0.4), ("far", -0.1), ("shallow", 0.3), ("shallow", 0)]
    ):
        scan = simulate_stock_scan(
            solved_head,
            flaw_name,
            (50, 11, 40 * seed),
            build_serpentine_path(100, 7, 4),
            liftoff_mm,
            seed + 1,
        )
        assert not any(defect.depth_mm for defect in analyze_readings([scan], ring_bundle, RIG).defects)
        (defect,) = analyze_readings([scan], ring_bundle, RIG, None, calibration).defects
        assert defect.depth_mm == pytest.approx(STOCK_FLAWS[flaw_name].depth_mm, abs=0.1)


def test_interpolated_bench_head_agrees_with_the_solved_head(solved_head, ring_bundle):
    poses = np.random.default_rng(0).uniform(-12, 12, (200, 3))
    projection = BackgroundFitter(ring_bundle.parse_preparation(Preparation), dead_sensor=0).projection
    solved_ut, bench_ut = (
        RingSimulator(head, RIG.plate_mu_r, 0.1)
        .compute_flaw_field_ut(load_stock_flaw("rectangle"), 0, 0, 0, poses, np.zeros(3))
        .reshape(len(poses), -1)
        @ projection
        for head in (solved_head, AsBuilt(1.1, 1.1).build_head())
    )
    assert np.linalg.norm(bench_ut - solved_ut) < 0.01 * np.linalg.norm(solved_ut)
    assert AsBuilt(1.1, 1.1).build_head().coil_ut == pytest.approx(solved_head.coil_ut, abs=4)
