"""The default ring model under field conditions, on simulated flaws that it was not trained on.

Usage: ring_field.py [--cache DIR] [--jobs N] [--slots N] [--first N] [STUDY ...]
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import numpy as np
import torch
from joblib import parallel_config

from inspector.ring.preparation import Preparation
from inspector.simulation.scans import ScanConditions
from inspector.training.cache import DEFAULT_CACHE_DIRECTORY
from inspector.training.qualify import format_qualification, qualify
from inspector.training.ring import flaw_dataset
from inspector.training.ring.detector import compute_cell_scores
from inspector.training.ring.trials import (
    ScanSettings,
    run_flaw_trials,
    run_sound_trials,
    simulate_field_examples,
)
from inspector.training.step_trainer import convert_to_batch
from inspector_models.bundle import Bundle, find_bundle_directory
from inspector_models.physics.ring.conditions import compute_mu_r_range
from inspector_models.physics.ring.response import load_stock_head

HEAD = load_stock_head()
RIG = HEAD.rig
MODEL = find_bundle_directory("ring", "default")
TRIAL_COUNT = 400
# Noise in µT, millimetres between readings, and dead sensors.
LIMITS = [(0.08, 1, 0), (0.17, 1.5, 0), (0.11, 3.5, 0), (0.17, 3.5, 0), (0.135, 1.5, 1)]
WIDE_TRACKS = ScanSettings(pitch_mm=8, length_radii=10)


def print_qualification(title, trials):
    """Print the qualification of `trials` under `title`."""
    qualification = qualify(trials, "simulated", MODEL.name, RIG.plate_thickness_mm)
    print(f"\n=== {title}\n{format_qualification(qualification)}")


def solve_slots(options):
    """Return the solved slots that `options` selects."""
    return flaw_dataset.solve_field_slots(RIG, options.slots, options.cache, options.first)


def study_raster(options):
    """Detection, sizing and false calls with tracks 1 mm apart."""
    trials = run_flaw_trials(
        HEAD, MODEL, solve_slots(options), TRIAL_COUNT // options.slots, ScanSettings(), seed=40
    )
    print_qualification("60 x 40 mm scans, tracks 1 mm apart", trials)
    print_qualification(
        "sound plate, tracks 1 mm apart", run_sound_trials(HEAD, MODEL, 3.0, ScanSettings(), seed=41)
    )


def study_wide_tracks(options):
    """Detection, sizing and false calls with tracks 8 mm apart."""
    trials = run_flaw_trials(
        HEAD, MODEL, solve_slots(options), TRIAL_COUNT // options.slots, WIDE_TRACKS, seed=42
    )
    print_qualification("100 x 40 mm scans, tracks 8 mm apart", trials)
    print_qualification(
        "sound plate, tracks 8 mm apart", run_sound_trials(HEAD, MODEL, 3.0, WIDE_TRACKS, seed=43)
    )


def study_calibration(options):
    """Scores and probability calibration of single readings."""
    bundle = Bundle("default", RIG)
    slots = solve_slots(options)
    examples = np.concatenate(
        [simulate_field_examples(HEAD, slot, [25, slot_index]) for slot_index, slot in enumerate(slots)]
    )
    blocks = np.array_split(examples, len(examples) // 1000)
    p = [
        bundle.run(["p"], {name: block[name].copy() for name in ("clean_ut", "noise_ut")})[0]
        for block in blocks
    ]
    print("\n=== single readings of 60 x 40 mm scans")
    for name, score in compute_cell_scores(
        RIG, torch.from_numpy(np.concatenate(p)), convert_to_batch(examples)
    ).items():
        print(f"  {name}: {score:.1%}")


def study_coverage(options):
    """Plants the promised slot under the widest tracks, at up to the most noise and speed allowed."""
    limit_ut = Bundle("default", RIG).parse_preparation(Preparation).max_noise_ut
    mu_r_values = np.geomspace(*compute_mu_r_range(RIG), 11)[1::2].round().tolist()
    specimens = [
        replace(flaw_dataset.make_guaranteed_slot(RIG, 0.25, side), mu_r=mu_r)
        for side in ("near", "far")
        for mu_r in mu_r_values
    ]
    slots = flaw_dataset.solve_specimens(RIG, specimens, options.cache)
    print(f"\n=== the promised slot, found where steel counts as inspected (noise limit {limit_ut} µT)")
    for noise_ut, step_mm, dead_sensor_count in LIMITS:
        scan_settings = replace(
            WIDE_TRACKS,
            step_mm=step_mm,
            conditions=ScanConditions(noise_ut),
            has_dead_sensor=bool(dead_sensor_count),
            length_radii=20,
        )
        trials = run_flaw_trials(HEAD, MODEL, slots, 20, scan_settings, seed=44)
        result = qualify(trials)
        sides = []
        for side in ("near", "far"):
            inspected_outcomes = [
                match.outcome == "found"
                for match in result.matches
                if match.known and match.known.side == side and not match.gap
            ]
            sides.append(f"{side} {sum(inspected_outcomes)}/{len(inspected_outcomes)}")
        setting = (
            f"{noise_ut:g} µT, a reading every {step_mm} mm{', one dead sensor' if dead_sensor_count else ''}"
        )
        area = f"{result.covered_share:.0%} covered, {result.false_calls.count} false"
        print(f"  {setting}: {', '.join(sides)}; {area}")


STUDIES = {
    "raster": study_raster,
    "wide": study_wide_tracks,
    "calibration": study_calibration,
    "coverage": study_coverage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--slots", type=int, default=200, help="how many different ones are solved")
    parser.add_argument(
        "--first", type=int, default=100, help="earlier slots were used to set the thresholds"
    )
    options = parser.parse_args()
    with parallel_config(n_jobs=options.jobs):
        for name in options.studies or STUDIES:
            STUDIES[name](options)
