"""How often difficult scans give the right records, revised pass by pass as in the service. All simulated.

Usage: ring_scanning.py [TRIALS [FIRST_SEED]]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import sys

import numpy as np

from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import PipelineRunner
from inspector.ring.preprocessing.background_model import compute_harmonic_patterns
from inspector.ring.sizing.sizer import Sizer
from inspector.simulation.scans import simulate_scan
from inspector_models.bundle import Bundle
from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig().ring
BUNDLE = Bundle("default", RIG)
SLOTS = ["rectangle", "far", "shallow", "shallow-far"]


def draw_slot(rng, xy_mm):
    """Return a random stock slot within 4 mm of `xy_mm` on each axis."""
    return Planted(STOCK_FLAWS[rng.choice(SLOTS)], *np.add(xy_mm, rng.uniform(-4, 4, 2)), rng.uniform(0, 180))


def draw_raster(rng, length_mm=160, width_mm=48, turning=False):
    """Return the poses of a raster over `length_mm` by `width_mm`, with tracks 4 or 8 mm apart."""
    pitch_mm = rng.choice([4, 8])
    return build_serpentine_path(length_mm, width_mm // pitch_mm + 1, pitch_mm, turns_at_ends=turning)


def simulate_close_pair(rng, seed):
    """Two slots 15 mm apart."""
    first = draw_slot(rng, (80, 17))
    x_mm, y_mm = rotate_vectors([15, 0], rng.uniform(0, 180)) + np.array([first.x_mm, first.y_mm])
    planted = [first, Planted(draw_slot(rng, (0, 0)).flaw, x_mm, y_mm, rng.uniform(0, 180))]
    return planted, simulate_scan(planted, draw_raster(rng), seed)


def simulate_crack_along(rng, seed):
    """A long crack along the tracks."""
    planted = [Planted(STOCK_FLAWS["crack"], 190, rng.uniform(28, 36), rng.choice([0, rng.normal(0, 2)]))]
    return planted, simulate_scan(planted, draw_raster(rng, 380, 64), seed)


def simulate_crack_across(rng, seed):
    """A long crack across the tracks."""
    planted = [Planted(STOCK_FLAWS["crack"], rng.uniform(45, 55), 176, rng.normal(90, 4))]
    return planted, simulate_scan(planted, draw_raster(rng, 100, 352), seed)


def simulate_start_on_slot(rng, seed):
    """A scan that starts over a slot."""
    planted = [draw_slot(rng, (4, 4))]
    return planted, simulate_scan(planted, draw_raster(rng), seed)


def simulate_turns(rng, seed):
    """A robot that turns at the end of each track."""
    planted = [draw_slot(rng, (rng.choice([12, 80, 148]), 24))]
    return planted, simulate_scan(planted, draw_raster(rng, turning=True), seed)


def simulate_dead_sensor(rng, seed):
    """A sensor that fails early in the scan."""
    planted = [draw_slot(rng, (80, 24))]
    scan = simulate_scan(planted, draw_raster(rng), seed)
    scan["field_ut"][rng.integers(300) :, 3 * rng.integers(8)] = np.nan
    return planted, scan


def simulate_magnet_and_motor(rng, seed):
    """A magnet of about 80 µT and a motor of about 8 µT, both 60 mm away; the motor switches every 1-3 s."""
    planted = [draw_slot(rng, (80, 24))]
    scan = simulate_scan(planted, draw_raster(rng), seed)
    is_running = np.arange(len(scan)) // rng.integers(100, 300) % 2
    for strength_ut in (np.full(len(scan), 130), 13 * is_running):
        terms = [
            weight * rng.normal(size=2 * n + 3) @ compute_harmonic_patterns(n + 1)
            for n, weight in enumerate((1, 0.3, 0.06))
        ]
        scan["field_ut"] += np.outer(strength_ut, np.sum(terms, axis=0))
    return planted, scan


def simulate_second_pass(rng, seed):
    """0.2 mm of pose noise, 1 % of slip and 1 degree of drift a metre, there and back."""
    planted = [draw_slot(rng, (80, 24))]
    outbound = draw_raster(rng)
    scan = simulate_scan(planted, np.concatenate([outbound, outbound[::-1]]), seed)
    moves = np.diff(scan["xy_mm"], axis=0, prepend=0)
    drift_deg = rng.choice([-1, 1]) * np.cumsum(np.linalg.norm(moves, axis=1)) / 1000
    scan["xy_mm"] = np.cumsum(1.01 * rotate_vectors(moves, drift_deg), axis=0) + rng.normal(
        0, 0.2, moves.shape
    )
    scan["heading_deg"] += drift_deg
    return planted, scan


def analyze_incrementally(scan):
    """Return the active records at the end of `scan`, and how many ids were ever published."""
    assessor = Assessor(RIG, Sizer(BUNDLE))
    revisions = PipelineRunner(Detector(BUNDLE, RIG), assessor).collect_revisions([scan])
    return assessor.get_active_defects(), len({record.id for record in revisions})


def main(trial_count=12, first_seed=1000):
    """Run `trial_count` scans of each case, with seeds from `first_seed`."""
    print(f"Of {trial_count} scans each: the right records; with depths within 0.2 mm; with no other id ever")
    for case in CASES:
        counts = np.zeros(3, dtype=int)
        for seed in range(first_seed, first_seed + trial_count):
            planted, scan = case(np.random.default_rng(seed), seed)
            records, ids = analyze_incrementally(scan)
            near = [
                [
                    record
                    for record in records
                    if np.hypot(record.x_mm - planted_flaw.x_mm, record.y_mm - planted_flaw.y_mm) < 7
                ]
                for planted_flaw in planted
            ]
            is_correct = len(records) == len(planted) and all(
                len(nearby_records) == 1 for nearby_records in near
            )
            depths = (
                abs((nearby_records[0].depth_mm or 9) - planted_flaw.flaw.depth_mm)
                for nearby_records, planted_flaw in zip(near, planted, strict=True)
            )
            counts += (is_correct, is_correct and max(depths) <= 0.2, is_correct and ids == len(planted))
        print(
            f"  {case.__name__.removeprefix('simulate_'):20}", *(f"{count:4}" for count in counts), flush=True
        )


CASES = [
    simulate_close_pair,
    simulate_crack_along,
    simulate_crack_across,
    simulate_start_on_slot,
    simulate_turns,
    simulate_dead_sensor,
    simulate_magnet_and_motor,
    simulate_second_pass,
]

if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
