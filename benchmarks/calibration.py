"""What calibration restores on a rig that differs from its file. Every head is solved by finite elements.

Usage: calibration.py [--cache DIR] [--slots N] [--first N] [STUDY ...]
"""

import argparse
import os
import time
import timeit
from functools import partial
from itertools import cycle, product
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import numpy as np

from inspector.analysis.scans import analyze_readings
from inspector.config.schema import Config, apply_ring_calibration
from inspector.pipeline.detection import Detector
from inspector.ring.calibrated_model import apply_calibration
from inspector.ring.preparation import Preparation
from inspector.setup.calibration.function_check import run_function_check
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.setup.calibration.ring import compute_ring_calibration
from inspector.setup.calibration.slot_fit import fit_slot
from inspector.simulation.scans import ScanConditions, simulate_readings
from inspector.storage.calibrations import get_ring_settings
from inspector.training.cache import DEFAULT_CACHE_DIRECTORY
from inspector.training.qualify import Trial, qualify
from inspector.training.ring import flaw_dataset
from inspector.training.ring.detector_dataset import make_known_defect
from inspector.training.ring.trials import ScanSettings, simulate_flaw_scan
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.physics.ring.head_scaling import scale_coil_strength, scale_ring_radius
from inspector_models.physics.ring.response import load_stock_head
from inspector_models.physics.ring.simulator import RingSimulator

RIG = load_stock_head().rig
BUNDLE = Bundle("default", RIG)
HEAD_VARIANTS = list(
    product((0.9, 1.1), (0.9, 1.1))
)  # coil and radius; the model's table was solved at neither
STEEL_MU_R_VALUES = (120, 160, 200, 280, 400)
CALIBRATION_COUNT = 10  # of each rig


def build_head(coil, radius, cache):
    """Return the solved head with `coil` strength and ring `radius` as fractions of the reference's."""
    return scale_coil_strength(
        load_stock_head()
        if radius == 1
        else flaw_dataset.load_head_response(scale_ring_radius(RIG, radius), cache),
        coil,
    )


def simulate_reference_passes(head, cache, seed, count):
    """Yield `count` passes of `head` over the reference slot, each with another steel, lift-off and ambient
    field.
    """
    plates = flaw_dataset.solve_specimens(
        RIG, [flaw_dataset.Specimen(REFERENCE_SLOT, float(mu_r)) for mu_r in STEEL_MU_R_VALUES], cache
    )
    for index in range(count):
        rng, plate = np.random.default_rng([seed, index]), plates[index % len(plates)]
        simulator = RingSimulator(head, plate.mu_r, rng.uniform(-0.1, 0.15))
        slot = Planted(REFERENCE_SLOT, 100, rng.uniform(-3, 3), rng.uniform(80, 100))
        yield simulate_readings(
            simulator, [(plate.response, slot)], build_serpentine_path(200, 2, 0, 0.5), ScanConditions(), rng
        )


def run_calibrations(head, cache, wheel_error=0.0):
    """Return calibrations of `head`, made with distances that are wrong by the fraction `wheel_error`."""
    calibrations = []
    for readings in simulate_reference_passes(head, cache, 50, CALIBRATION_COUNT):
        readings["xy_mm"] *= 1 + wheel_error
        try:
            fit = fit_slot(readings, BUNDLE, RIG, REFERENCE_SLOT)
            calibrations.append(compute_ring_calibration(fit, get_ring_settings(Config())))
        except InputError as error:
            print(f"  a calibration was refused: {error}")
    return calibrations


def match_slots(scans, calibrations):
    """Return the matches of the planted slots in `scans` and the false-call count, under `calibrations`."""
    trials = [
        Trial(
            [make_known_defect(planted)],
            analyze_readings([readings], BUNDLE, RIG, None, calibrations[index % len(calibrations)]),
            str(index),
        )
        for index, (readings, planted) in enumerate(scans)
    ]
    result = qualify(trials)
    return [match for match in result.matches if match.known], result.false_calls.count


def print_accuracy(title, scans, calibrations):
    """Print the depth accuracy on `scans` under `title`, taking `calibrations` in turn."""
    slots, false_calls = match_slots(scans, calibrations)
    # A slot that is neither found nor in steel called inspected lies in a listed gap.
    scored_matches = [match for match in slots if match.outcome == "found" or not match.gap]
    parts = []
    for side in ("near", "far", None):
        errors_mm = np.array(
            [
                abs(((match.record and match.record.depth_mm) or np.inf) - match.known.depth_mm)
                for match in scored_matches
                if side is None or (match.known.side == "far") == (side == "far")
            ]
        )
        fractions = [np.sum(errors_mm <= limit_mm + 1e-9) / max(len(errors_mm), 1) for limit_mm in (0.1, 0.2)]
        parts.append(f"{side or 'all'} {fractions[0]:6.1%} {fractions[1]:6.1%}")
    sized = [match for match in scored_matches if match.record and match.record.depth_mm]
    in_interval_count = sum(
        match.record.depth_interval_mm[0] <= match.known.depth_mm <= match.record.depth_interval_mm[1]
        for match in sized
    )
    print(
        f"{title:42} {'; '.join(parts)}; found {sum(match.outcome == 'found' for match in slots)}, "
        f"sized {len(sized)}, in the interval {in_interval_count}, "
        f"in gaps {len(slots) - len(scored_matches)}, false {false_calls}",
        flush=True,
    )


def simulate_scans(head, slots, scan_settings):
    """Return one scan of each of `slots` by `head`, with `scan_settings`."""
    return [simulate_flaw_scan(head, slot, scan_settings, [51, index]) for index, slot in enumerate(slots)]


def solve_slots(options):
    """Return the solved slots that `options` selects."""
    return flaw_dataset.solve_field_slots(RIG, options.slots, options.cache, options.first)


def study_depth(options):
    """Depth within 0.1 mm and 0.2 mm, on 60 x 40 mm scans with tracks 2 mm apart. A null counts as wrong."""
    slots = solve_slots(options)
    for coil, radius in [(1, 1), *HEAD_VARIANTS]:
        head = build_head(coil, radius, options.cache)
        scans, calibrations = (
            simulate_scans(head, slots, ScanSettings(pitch_mm=2)),
            run_calibrations(head, options.cache),
        )
        print_accuracy(f"coil {coil:.0%}, radius {radius:.0%}, uncalibrated", scans, [None])
        print_accuracy(f"coil {coil:.0%}, radius {radius:.0%}, calibrated", scans, calibrations)
        coil_error = max(abs(calibration.coil_strength / coil - 1) for calibration in calibrations)
        radius_error = max(abs(calibration.radius_scale / radius - 1) for calibration in calibrations)
        print(f"    calibration error: coil up to {coil_error:.1%}, radius {radius_error:.1%}")


def study_slip(options):
    """The same, after calibrations during which the wheels counted 1 % too much or too little."""
    head = build_head(0.9, 1.1, options.cache)
    scans = simulate_scans(head, solve_slots(options), ScanSettings(pitch_mm=2))
    for error in (-0.01, 0.01):
        print_accuracy(
            f"coil 90%, radius 110%, wheels {error:+.0%}", scans, run_calibrations(head, options.cache, error)
        )


def study_coverage(options):
    """Detection of the promised far-side slot, under the widest tracks, at 90 % of the noise limit."""
    specimens = [
        flaw_dataset.Specimen(flaw_dataset.make_guaranteed_slot(RIG, 0.25).flaw, float(mu_r))
        for mu_r in STEEL_MU_R_VALUES
    ]
    slots = flaw_dataset.solve_specimens(RIG, specimens, options.cache) * 20
    for coil, radius in [(1, 1), *HEAD_VARIANTS]:
        head = build_head(coil, radius, options.cache)
        calibration = None if coil == 1 else run_calibrations(head, options.cache)[0]
        limit_ut = apply_calibration(BUNDLE, calibration).parse_preparation(Preparation).max_noise_ut
        pitch_mm = 0.8 * apply_ring_calibration(RIG, calibration).sensor_radius_mm
        scan_settings = ScanSettings(pitch_mm, 1.5, ScanConditions(0.9 * limit_ut), length_radii=20)
        inspected_matches = [
            match
            for match in match_slots(simulate_scans(head, slots, scan_settings), [calibration])[0]
            if not match.gap
        ]
        found_count = sum(match.outcome == "found" for match in inspected_matches)
        print(
            f"coil {coil:.0%}, radius {radius:.0%}: limit {limit_ut:.3f} µT; "
            f"{found_count} of {len(inspected_matches)} found"
        )


def study_function_check(options):
    """How often the function check fails a calibrated ring (coil 90 %, radius 110 %) as its coil fades."""
    calibrations = run_calibrations(build_head(0.9, 1.1, options.cache), options.cache)
    for coil_fraction, count in ((1, 100), (0.9, 30), (0.85, 30), (0.8, 30)):
        passes = simulate_reference_passes(
            build_head(0.9 * coil_fraction, 1.1, options.cache), options.cache, 53, count
        )
        checks = [
            run_function_check(readings, BUNDLE, RIG, calibration, REFERENCE_SLOT)
            for readings, calibration in zip(passes, cycle(calibrations))
        ]
        print(
            f"coil at {coil_fraction:.0%}: {sum(bool(result.problem) for result in checks)} of {count} fail"
        )


def study_live_reading(options):
    """The CPU time of one live reading."""
    head = build_head(1, 1, options.cache)
    (readings,) = simulate_reference_passes(head, options.cache, 54, 1)
    field_ut = readings["field_ut"][-1].tolist()
    for title, calibration in (
        ("uncalibrated", None),
        ("calibrated", run_calibrations(head, options.cache)[0]),
    ):
        detector = Detector(BUNDLE, RIG, calibration)
        detector.process_readings(readings)
        timer = timeit.Timer(partial(detector.classify_provisionally, field_ut, 0), timer=time.process_time)
        print(f"{title}: {1000 * min(timer.repeat(30, 1000)):.1f} µs")


STUDIES = {
    "depth": study_depth,
    "slip": study_slip,
    "coverage": study_coverage,
    "check": study_function_check,
    "live": study_live_reading,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    parser.add_argument("--slots", type=int, default=200)
    parser.add_argument(
        "--first", type=int, default=100, help="earlier slots were used to develop the method"
    )
    options = parser.parse_args()
    for name in options.studies or STUDIES:
        print(f"\n=== {STUDIES[name].__doc__}")
        STUDIES[name](options)
