"""Scores an exported model on whole simulated images, through the same code as users' frames."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from inspector.optic.classifier import ShapeClassification, ShapeClassifier
from inspector.optic.preprocessing import CropPose, Frame
from inspector.training.optic.paper_dataset import UM_PER_PX, PaperImage
from inspector.training.optic.scenes import Specimen, draw_pose, draw_scene
from inspector_models.bundle import Bundle
from inspector_models.flaw import Flaw
from inspector_models.physics.optic.simulator import PositionedResponse, SimulatedCamera
from inspector_models.rig import OpticRig

LOOK_DIRECTIONS_DEG = (0, 45, 90, 135)

Outcome = tuple[str, bool]  # a criterion's name, and whether one trial met it


def run_trials(
    specimen: Specimen,
    cache_directory: Path,
    trial_count: int,
    seed: list[int],
    rig: OpticRig,
    model_directory: Path,
) -> list[Outcome]:
    """Test the model in `model_directory` in `trial_count` trials.

    Each trial has a new random camera, which images `specimen` and then sound steel.
    """
    rng = np.random.default_rng(seed)
    classifier = ShapeClassifier(Bundle(str(model_directory.resolve()), rig))
    response = specimen.load_response(cache_directory)
    outcomes: list[Outcome] = []
    for _ in range(trial_count):
        scene = draw_scene(specimen, response, UM_PER_PX, 1, rng)
        pose, current_a = draw_pose(2.0, rng), rng.uniform(0.2, 0.45)
        for kind, frames in _render_frame_and_look(scene.camera, [scene.place_flaw(pose)], current_a):
            result = classifier.classify(frames, UM_PER_PX)
            outcomes += [
                (f"{kind}_{name}", is_met) for name, is_met in _check_criteria(result, scene.flaw, pose)
            ]
        for kind, frames in _render_frame_and_look(scene.camera, [], current_a):
            outcomes.append((f"{kind}_sound_is_none", classifier.classify(frames, UM_PER_PX).shape == "none"))
    return outcomes


def run_paper_trials(images: list[PaperImage], rig: OpticRig, model_directory: Path) -> list[Outcome]:
    """Return whether the model in `model_directory` classifies each of the paper's `images` correctly."""
    classifier = ShapeClassifier(Bundle(str(model_directory.resolve()), rig))
    shapes = [classifier.classify([Frame(image.read_pixels())], UM_PER_PX).shape for image in images]
    return [
        ("paper_split_shape_right", shape == image.flaw.shape)
        for shape, image in zip(shapes, images, strict=True)
    ]


def compute_scores(outcomes: Iterable[Outcome]) -> dict[str, float]:
    """Return the manifest's scores: for each criterion in `outcomes`, the fraction of trials that met it."""
    results = defaultdict(list)
    for name, is_met in outcomes:
        results[name].append(is_met)
    return {f"simulated_{name}": round(float(np.mean(results[name])), 4) for name in sorted(results)}


def _render_frame_and_look(
    camera: SimulatedCamera, flaws: list[PositionedResponse], current_a: float
) -> Iterator[tuple[str, list[Frame]]]:
    """Yield one frame without its yoke setting, then a look of four directions and a yoke-off frame."""
    frames = [
        Frame(camera.render(flaws, direction_deg, current_a), direction_deg, current_a)
        for direction_deg in LOOK_DIRECTIONS_DEG
    ]
    yield "frame", [Frame(frames[0].pixels)]
    yield "look", [*frames, Frame(camera.render(flaws, 0, 0), current_a=0)]


def _check_criteria(result: ShapeClassification, flaw: Flaw, pose: CropPose) -> Iterator[Outcome]:
    yield "shape_right", result.shape == flaw.shape
    yield "flaw_called_none", result.shape == "none"
    if flaw.shape != "hole":
        yield "depth_within_20_percent", abs((result.depth_mm or 0) / flaw.depth_mm - 1) <= 0.2
        yield "length_within_10_percent", abs((result.length_mm or 0) / flaw.length_mm - 1) <= 0.1
        min_depth_mm, max_depth_mm = result.depth_interval_mm or (0, 0)
        yield "depth_in_interval", min_depth_mm <= flaw.depth_mm <= max_depth_mm
        angle_error_deg = (
            90 if result.angle_deg is None else pose.compute_offset_to(CropPose(0, 0, result.angle_deg))[2]
        )
        yield "angle_within_5_deg", abs(angle_error_deg) <= 5
