"""Trains and exports the paper's networks as a model that the service can run.

The service's inputs differ from the paper's dataset: slots lie on every side of the head and at any angle,
and head motion has been projected out of the readings. The same architectures are therefore trained again, on
such cases. The paper's five angles are the first five of our eight classes; DCNN_ROT gains the other three.
"""

from pathlib import Path

import numpy as np

from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.training.export import write_bundle
from inspector.training.papers.ring.classifiers import (
    build_task_examples,
    predict_probabilities,
    train_published_classifiers,
)
from inspector.training.papers.ring.predictions import compute_accuracy_percent
from inspector.training.ring.detector import OUTPUT_NAMES, build_detector_manifest
from inspector.training.ring.paper_dataset import (
    CASE_DTYPE,
    NOISE_UT,
    SOUND_SCAN_COUNT,
    Cases,
    PaperPlate,
    combine_with_noise,
)
from inspector.training.ring.preparation import build_preparation
from inspector_models.bundle import Manifest
from inspector_models.coordinates import rotate_vectors
from inspector_models.networks.ring_paper import CascadeModel
from inspector_models.tensor_layouts import ANGLES_DEG, CHANNEL_COUNT

# A deep slot up to this far away must not be mistaken for a shallow slot within the ring.
MAX_DISTANCE_RADII = 2.5
EXPORT_CHECK_ROW_COUNT = 64


def export_model(
    plate: PaperPlate,
    position_count: int,
    epoch_count: int,
    cache_directory: Path,
    command: str,
    directory: Path,
) -> Manifest:
    """Train the cascade on `plate` for `epoch_count` epochs, and write it as a bundle in `directory`.

    `position_count` is passed to `simulate_preprocessed_cases`, and `command` is recorded in the manifest.
    """
    preparation = build_preparation(plate.head)
    training_cases = simulate_preprocessed_cases(plate, preparation, position_count, seed=5)
    examples = build_task_examples(training_cases, plate.baseline_ut)
    networks = train_published_classifiers("Training for the service", examples, epoch_count, cache_directory)

    test_cases = simulate_preprocessed_cases(plate, preparation, position_count, seed=6)
    scores = {}
    for task, test_examples in build_task_examples(test_cases, plate.baseline_ut).items():
        predictions = predict_probabilities(networks[task], test_examples.changes_ut).argmax(axis=1)
        scores[f"simulated_{task}_accuracy"] = round(
            compute_accuracy_percent(test_examples.labels, predictions) / 100, 4
        )
    trained_on = f"simulation only: {len(training_cases)} readings of the paper's slots, on the nominal rig"
    manifest = build_detector_manifest(plate.rig, preparation, command, trained_on, scores)
    check_cases = np.random.default_rng(7).choice(test_cases, EXPORT_CHECK_ROW_COUNT)
    inputs = {
        "clean_ut": (check_cases["field_ut"] - plate.baseline_ut)
        .reshape(-1, CHANNEL_COUNT)
        .astype(np.float32),
        "noise_ut": np.full((EXPORT_CHECK_ROW_COUNT, 1), NOISE_UT, dtype=np.float32),
    }
    model = CascadeModel(networks, plate.baseline_ut, plate.rig.sensor_radius_mm)
    write_bundle(model, inputs, OUTPUT_NAMES, manifest, directory)
    return manifest


def simulate_preprocessed_cases(
    plate: PaperPlate, preparation: Preparation, position_count: int, seed: int
) -> Cases:
    """Return cases with the field that the graph reconstructs: the baseline plus the preprocessed signal.

    Each slot of `plate`, at each of eight angles, is read from `position_count` positions that have it within
    the ring, and from as many that do not. `preparation` gives the directions that are projected out.
    """
    rng = np.random.default_rng(seed)
    radius_mm = plate.rig.sensor_radius_mm
    scans = [
        plate.scan_slot(_draw_positions(radius_mm, position_count, rng), depth_class, angle_deg)
        for depth_class, angle_deg in plate.list_slots(ANGLES_DEG)
    ]
    cases = combine_with_noise(scans + [plate.scan_sound_steel(scans[0])] * SOUND_SCAN_COUNT, rng)
    signal_ut = (cases["field_ut"] - plate.baseline_ut).reshape(-1, CHANNEL_COUNT)
    clean_ut = signal_ut @ BackgroundFitter(preparation, dead_sensor=0).projection
    cases["field_ut"] = plate.baseline_ut + clean_ut.reshape(cases["field_ut"].shape)
    return cases


def _draw_positions(radius_mm: float, count: int, rng: np.random.Generator) -> Cases:
    """Return `count` head positions within `radius_mm` of the slot, followed by `count` beyond it."""
    radii = np.concatenate([np.sqrt(rng.random(count)), rng.uniform(1, MAX_DISTANCE_RADII, count)])
    positions = np.zeros(len(radii), CASE_DTYPE)
    positions["head_mm"] = radii[:, None] * rotate_vectors([radius_mm, 0], rng.uniform(0, 360, len(radii)))
    return positions
