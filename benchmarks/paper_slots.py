"""Cell by cell on the ring paper's own task: its slots and angles, 0.12 µT of noise, and its 29 x 10 mm.

Usage: paper_slots.py [--cache DIR] [MODEL]
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from inspector.pipeline.detection import Detector
from inspector.ring.mapping.cell_map import CellMap
from inspector.simulation.scans import simulate_readings
from inspector.training.cache import DEFAULT_CACHE_DIRECTORY
from inspector.training.papers.ring.predictions import compute_accuracy_percent
from inspector.training.ring import flaw_dataset
from inspector.training.ring.detector_dataset import PAPER_CONDITIONS
from inspector.training.ring.paper_dataset import ANGLES_DEG
from inspector_models import tensor_layouts as out
from inspector_models.bundle import Bundle
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.physics.ring.response import load_stock_head
from inspector_models.physics.ring.simulator import RingSimulator

REPEAT_COUNT = 5
GOALS = {"own": (94, 87, 89), "updated": (97.3, 99, 97)}
HEAD = load_stock_head()
RIG = HEAD.rig


def scan_cells(bundle, slot, angle_deg, rng):
    """Return the cells of a 60 x 40 mm raster over `slot` at `angle_deg`, and their offsets in mm from it."""
    planted = Planted(slot.flaw, *rng.uniform((28, 18), (32, 22)), angle_deg)
    simulator = RingSimulator(HEAD, RIG.plate_mu_r, 0.0)
    readings = simulate_readings(
        simulator, [(slot.response, planted)], build_serpentine_path(60, 41, 1), PAPER_CONDITIONS, rng
    )
    detector, cell_map = Detector(bundle, RIG), CellMap()
    cell_map.add_readings(detector.process_readings(readings).readings)
    cell_map.add_readings(detector.flush_readings().readings)
    cells = cell_map.pop_changes()
    return cells, cells.keys[:, 1:] - (planted.x_mm, planted.y_mm)


def main(model, cache):
    """Print the scores of `model` beside the goals, with solved slots from `cache`."""
    bundle, rng = Bundle(model, RIG), np.random.default_rng(30)
    slots = flaw_dataset.solve_specimens(
        RIG,
        [flaw_dataset.make_paper_slot(RIG, depth_fraction) for depth_fraction in out.DEPTH_FRACTIONS],
        cache,
    )
    truths, probabilities = [], {name: [] for name in GOALS}
    for _, depth, angle in product(range(REPEAT_COUNT), range(len(slots)), range(len(ANGLES_DEG))):
        cells, offsets_mm = scan_cells(bundle, slots[depth], ANGLES_DEG[angle], rng)
        scored = (np.abs(offsets_mm) <= (14.5, 10.5)).all(axis=1)
        inside = np.linalg.norm(offsets_mm[scored], axis=1) <= RIG.sensor_radius_mm
        truths += [(is_inside, angle, depth) for is_inside in inside]
        for name in GOALS:
            probabilities[name].append(getattr(cells, name)[scored])
    inside, angle, depth = np.array(truths).T
    print(f"{model}, {len(inside)} simulated cells; means over classes in %, with the goal")
    for name, goals in GOALS.items():
        p = np.concatenate(probabilities[name])
        scores = (
            compute_accuracy_percent(inside, p[:, out.P_DEFECT] >= 0.5),
            compute_accuracy_percent(angle[inside > 0], p[inside > 0, out.P_ANGLE].argmax(axis=1)),
            compute_accuracy_percent(depth[inside > 0], p[inside > 0, out.P_DEPTH].argmax(axis=1)),
        )
        tasks = zip(("detect", "angle", "depth"), scores, goals, strict=True)
        print(f"  {name:8}", "   ".join(f"{task} {score:.1f} ({goal})" for task, score, goal in tasks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="paper-slots")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    main(**vars(parser.parse_args()))
