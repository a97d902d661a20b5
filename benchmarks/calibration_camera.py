"""What the camera's flat field and scale gain, on simulated specimens that the model was not trained on.

Usage: calibration_camera.py [--cache DIR] [--specimens N]
"""

import argparse
import os
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the inspector command sets it

import numpy as np

from inspector.config.devices import DEFAULT_UM_PER_PX
from inspector.messages.calibration import CameraCalibration
from inspector.optic.classifier_factory import open_classifier
from inspector.optic.flat_field import apply_flat_field
from inspector.optic.preprocessing import Frame
from inspector.setup.calibration.camera import SNAPSHOT_COUNT, measure_flat_field, measure_um_per_px
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.training.cache import DEFAULT_CACHE_DIRECTORY
from inspector.training.optic.scenes import draw_pose, draw_scene, draw_trial_specimen
from inspector_models.errors import InputError
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig()
CLASSIFIER = open_classifier("default", RIG.optic)
THIN_WALL_CLASSIFIER = open_classifier("default", RIG.optic, RIG.ring)
CAMERA_COUNT = 3  # for each specimen; each one's pixels are 10 % larger or smaller than configured


def calibrate_camera(camera, rng):
    """Return the calibration of the simulated `camera`, with the reference slot placed by `rng`."""
    slot = [(load_stock_response("rectangle"), *rng.uniform(-1.5, 1.5, 2), rng.uniform(70, 110))]
    look = [Frame(camera.render(slot, 0, current_a), None, current_a) for current_a in (0, 0.11, 0.22)]
    return CameraCalibration(
        date=datetime.now(UTC),
        made_for={"width_px": camera.shape_px[1], "height_px": camera.shape_px[0]},
        um_per_px=measure_um_per_px(THIN_WALL_CLASSIFIER, look, DEFAULT_UM_PER_PX, REFERENCE_SLOT),
        flat_field=measure_flat_field([camera.render([], 0, 0) for _ in range(SNAPSHOT_COUNT)]),
    )


def run_trial(scene, calibration, rng):
    """Yield whether shape and length are right for `scene`, with and without `calibration`."""
    camera, current_a = scene.camera, rng.uniform(0.2, 0.45)
    flaws = [scene.place_flaw(draw_pose(2.0, rng))]
    look = [Frame(camera.render(flaws, angle, current_a), angle, current_a) for angle in (0, 45, 90, 135)]
    look.append(Frame(camera.render(flaws, 0, 0), current_a=0))
    for kind, frames in (("one frame", [Frame(look[0].pixels)]), ("a look", look)):
        for correction, corrected_frames, um_per_px in (
            ("uncalibrated", frames, DEFAULT_UM_PER_PX),
            ("scale", frames, calibration.um_per_px),
            ("scale and flat field", apply_flat_field(frames, calibration), calibration.um_per_px),
        ):
            classification = CLASSIFIER.classify(corrected_frames, um_per_px)
            length_error = abs((classification.length_mm or 0) / scene.flaw.length_mm - 1)
            is_length_correct = np.nan if scene.flaw.shape == "hole" else length_error <= 0.05
            yield f"{kind}, {correction}", (classification.shape == scene.flaw.shape, is_length_correct)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    parser.add_argument("--specimens", type=int, default=100)
    options = parser.parse_args()
    outcomes, scale_errors = defaultdict(list), []
    for specimen_index in range(options.specimens):
        specimen = draw_trial_specimen(RIG.optic, specimen_index)
        response = specimen.load_response(options.cache)
        rng = np.random.default_rng([52, specimen_index])
        for _ in range(CAMERA_COUNT):
            scene = draw_scene(specimen, response, DEFAULT_UM_PER_PX * rng.choice([0.9, 1.1]), 1, rng)
            try:
                calibration = calibrate_camera(scene.camera, rng)
            except InputError as error:
                print(f"refused: {error}")
                continue
            scale_errors.append(calibration.um_per_px / scene.camera.um_per_px - 1)
            for name, is_correct in run_trial(scene, calibration, rng):
                outcomes[name].append(is_correct)
    print(
        f"{len(scale_errors)} cameras: the scale is off by {np.mean(scale_errors):+.1%} "
        f"± {np.std(scale_errors):.1%}, and {np.abs(scale_errors).max():.1%} at most"
    )
    for name, is_correct in outcomes.items():
        shape, length = np.nanmean(np.array(is_correct, float), axis=0)
        print(f"{name:35} shape right {shape:6.1%}; a slot's length within 5 % {length:6.1%}")
