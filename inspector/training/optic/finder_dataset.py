"""The finder's examples: labelled crops, made by the same preprocessing and search as for a real frame.

A crop is labelled `slot` or `hole` if it is centred on that flaw, `aside` if it shows leakage whose shape
cannot be classified from this crop, `none` for sound steel, and `unknown` for an image of something else.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector.optic.matched_filter import HOLE_ZOOM, find_candidates
from inspector.optic.preprocessing import ContrastImage, CropPose
from inspector.training.optic.paper_dataset import UM_PER_PX, PaperImage
from inspector.training.optic.scenes import (
    PREPARATION,
    TRAINING_UM_PER_PX,
    Scene,
    Specimen,
    YokeSetting,
    build_contrast_image,
    convert_to_brightness,
    draw_pose,
    draw_scene,
    draw_training_pose,
    draw_training_scene,
)
from inspector_models.arrays import Floats
from inspector_models.flaw import Flaw
from inspector_models.physics.optic.artifacts import generate_smooth_noise
from inspector_models.tensor_layouts import FINDER_CLASSES, FINDER_CONDITION_COUNT

EXAMPLE_DTYPE = np.dtype(
    [
        ("crops", np.float16, PREPARATION.finder_px),
        ("conditions", np.float32, FINDER_CONDITION_COUNT),
        ("label", np.int64),
        ("target", np.float32, 4),  # in the layout of the network's estimate
    ]
)
FRAMES_PER_SCENE = 3
HOLE_SCENE_FACTOR = 4  # holes are rare among the specimens, and the hardest flaws to find
VISIBLE_LEAKAGE_MT = 0.15  # stronger leakage is visible on every film, so the search need not confirm it
# The maximum offset of a crop that counts as centred on the flaw: across_mm, along_mm, rotation_deg.
SLOT_TOLERANCE = np.array([0.6, 2.2, 16.0])
HOLE_TOLERANCE = np.array([0.6, 0.6, np.inf])
MIN_MISS_DISTANCE = 1.5  # in tolerances; crops between 1 and this are ambiguous, and are not trained on
PARALLEL_FIELD_REPEAT_COUNT = 8
FAR_SIDE_LIFTOFF_RANGE_MM = (0.9, 2.2)  # from the film down to the apparent source of the leakage

Example = tuple[Floats, list[float], int, list[float]]


def simulate_examples(
    specimen: Specimen, cache_directory: Path, scene_count: int, seed: list[int]
) -> NDArray[Any]:
    """Return crops from `scene_count` scenes of `specimen` (more for a hole).

    They also include sound steel, long cracks, and images that are not magneto-optic.
    """
    rng = np.random.default_rng(seed)
    response = specimen.load_response(cache_directory)
    is_hole = specimen.flaw.shape == "hole"
    examples: list[Example] = []
    for _ in range(scene_count * (HOLE_SCENE_FACTOR if is_hole else 1)):
        scene = draw_training_scene(specimen, response, rng)
        yoke_off = scene.render_yoke_off(None, rng)
        for _ in range(FRAMES_PER_SCENE):
            examples += _generate_flaw_examples(scene, yoke_off, rng)
        examples += _generate_sound_examples(scene, yoke_off, rng)
        if rng.random() < 0.15:
            examples += _generate_photograph_examples(scene.camera.shape_px, rng)
        if not is_hole and rng.random() < 0.1:
            crack = draw_scene(specimen, response, TRAINING_UM_PER_PX, 24 / specimen.flaw.length_mm, rng)
            examples += _generate_crack_examples(crack, rng)
    return np.array(examples, dtype=EXAMPLE_DTYPE)


def simulate_far_side_examples(
    specimen: Specimen, cache_directory: Path, scene_count: int, seed: list[int]
) -> NDArray[Any]:
    """Return `aside` crops from `scene_count` scenes that imitate `specimen` as a far-side slot.

    Such a slot leaks through a thin wall as if from a greater distance, which hides its shape.
    """
    rng = np.random.default_rng(seed)
    response = specimen.load_response(cache_directory)
    examples: list[Example] = []
    for _ in range(scene_count):
        scene = draw_training_scene(specimen, response, rng)
        scene.camera.rig = scene.camera.rig.model_copy(
            update={"film_liftoff_mm": rng.uniform(*FAR_SIDE_LIFTOFF_RANGE_MM)}
        )
        pose = draw_training_pose(rng)
        setting = (pose.angle_deg + rng.uniform(15, 165), rng.uniform(0.15, 0.5))
        if scene.camera.compute_leakage_mt(scene.place_flaw(pose), *setting).max() < VISIBLE_LEAKAGE_MT / 2:
            continue
        for image in _generate_contrast_images(
            scene.render_brightness(pose, *setting), scene.render_yoke_off(None, rng), setting, rng
        ):
            candidates = _find_candidates_on_slot(image, pose, scene.flaw.length_mm)
            examples += [_build_example(image, crop_pose, "aside") for crop_pose in [pose, *candidates[::2]]]
    return np.array(examples, dtype=EXAMPLE_DTYPE)


def build_paper_examples(paper_images: list[PaperImage], seed: list[int]) -> NDArray[Any]:
    """Return crops on and beside the flaw in each of `paper_images`."""
    rng = np.random.default_rng(seed)
    examples: list[Example] = []
    for paper_image in paper_images:
        image = build_contrast_image(convert_to_brightness(paper_image.read_pixels(), UM_PER_PX), None, None)
        pose = CropPose(*paper_image.flaw_pose)
        # A field parallel to a slot is the hardest case, but this camera is clean enough to show the slot.
        is_parallel = (
            paper_image.flaw.shape != "hole"
            and abs(pose.compute_offset_to(CropPose(0, 0, paper_image.direction_deg))[2]) < 8
        )
        for _ in range(PARALLEL_FIELD_REPEAT_COUNT if is_parallel else 1):
            examples += _generate_crops_near_flaw(image, paper_image.flaw, pose, is_parallel, rng)
    return np.array(examples, dtype=EXAMPLE_DTYPE)


def _generate_flaw_examples(scene: Scene, yoke_off: Floats, rng: np.random.Generator) -> Iterator[Example]:
    pose = draw_training_pose(rng)
    # A field parallel to a slot is the hardest case, so it is oversampled.
    direction_deg = pose.angle_deg + rng.normal(0, 12) if rng.random() < 0.2 else rng.uniform(0, 360)
    setting = (direction_deg, rng.uniform(0.1, 0.5))
    is_visible = (
        float(scene.camera.compute_leakage_mt(scene.place_flaw(pose), *setting).max()) > VISIBLE_LEAKAGE_MT
    )
    for image in _generate_contrast_images(scene.render_brightness(pose, *setting), yoke_off, setting, rng):
        yield from _generate_crops_near_flaw(image, scene.flaw, pose, is_visible, rng)


def _generate_crops_near_flaw(
    image: ContrastImage, flaw: Flaw, pose: CropPose, is_visible: bool, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield crops on and beside `flaw` at `pose`. Unless `is_visible`, the search must find it first."""
    is_hole = flaw.shape == "hole"
    label, zoom, tolerance = ("hole", HOLE_ZOOM, HOLE_TOLERANCE) if is_hole else ("slot", 1, SLOT_TOLERANCE)
    hits, misses = [], []
    if is_hole or not is_visible or rng.random() < 0.4:
        for candidate in find_candidates([image]):
            distance = np.max(np.abs(candidate.compute_offset_to(pose)) / tolerance)
            if candidate.zoom == zoom and distance <= 1:
                hits.append(candidate)
            elif candidate.zoom != zoom or distance > MIN_MISS_DISTANCE:
                misses.append(candidate)
    # Labelling an undetectable flaw would train the network to report flaws in featureless steel.
    if not (is_visible or hits):
        return
    aligned_pose = pose.apply_offset(*rng.normal(0, [0.07, 0.07 if is_hole else 0.25, 2]).tolist())
    if is_hole:
        aligned_pose = replace(
            aligned_pose, angle_deg=hits[0].angle_deg if hits else aligned_pose.angle_deg, zoom=zoom
        )
    for crop_pose in [*hits[:1], aligned_pose][: 2 if rng.random() < 0.5 else 1]:
        yield _build_example(
            image, crop_pose, label, [*crop_pose.compute_offset_to(pose), np.log(flaw.length_mm)]
        )
    if misses:
        miss = misses[rng.integers(len(misses))]
        is_in_crop = np.all(np.abs(miss.compute_offset_to(pose)[:2]) * miss.zoom < (3, 5))
        if is_hole and not (is_in_crop and (is_visible or miss.zoom == zoom)):
            yield _build_example(image, miss, "none")
        elif is_visible and (is_in_crop or _is_on_slot(miss, pose, flaw.length_mm)):
            yield _build_example(image, miss, "aside")


def _is_on_slot(candidate: CropPose, slot_pose: CropPose, length_mm: float) -> bool:
    across_mm, along_mm, _ = slot_pose.compute_offset_to(candidate)
    return abs(across_mm) < 1 and abs(along_mm) < length_mm / 2 + 0.5


def _find_candidates_on_slot(image: ContrastImage, slot_pose: CropPose, length_mm: float) -> list[CropPose]:
    return [
        candidate for candidate in find_candidates([image]) if _is_on_slot(candidate, slot_pose, length_mm)
    ]


def _generate_crack_examples(scene: Scene, rng: np.random.Generator) -> Iterator[Example]:
    """Yield crops of a slot that is much longer than the field of view, and so has no visible shape."""
    pose = draw_pose(3.0, rng)
    setting = (pose.angle_deg + rng.uniform(30, 150), rng.uniform(0.05, 0.25))
    for image in _generate_contrast_images(
        scene.render_brightness(pose, *setting), scene.render_yoke_off(None, rng), setting, rng
    ):
        for candidate in _find_candidates_on_slot(image, pose, scene.flaw.length_mm)[::3]:
            yield _build_example(image, candidate, "aside")


def _generate_sound_examples(scene: Scene, yoke_off: Floats, rng: np.random.Generator) -> Iterator[Example]:
    setting = (rng.uniform(0, 360), rng.uniform(0.15, 0.5))
    for image in _generate_contrast_images(scene.render_brightness(None, *setting), yoke_off, setting, rng):
        candidates = find_candidates([image])
        for index in rng.choice(len(candidates), 2 if image.is_normalized else 7, replace=False):
            yield _build_example(image, candidates[index], "none")


def _generate_photograph_examples(shape_px: tuple[int, int], rng: np.random.Generator) -> Iterator[Example]:
    """Yield crops of a synthetic surface: multi-scale grain, often streaked, sometimes with sharp patches."""
    row_count, column_count = shape_px
    stretch = 12 ** max(0, rng.uniform(-0.7, 1))
    grain_shape_px = (round(row_count / stretch), column_count)
    exponent = rng.uniform(-0.3, 0.7)
    grain = np.sum(
        [
            cell_px**exponent * generate_smooth_noise(grain_shape_px, cell_px, rng)
            for cell_px in (3, 6, 12, 25, 50)
        ],
        axis=0,
    )
    surface = cv2.resize(grain / grain.std(), (column_count, row_count)).astype(np.float32)
    if rng.random() < 0.4:
        surface += rng.normal(0, 4) * (
            generate_smooth_noise(shape_px, rng.uniform(15, 90), rng) > rng.uniform(0, 1.5)
        )
    pixels = np.clip(110 * np.exp(0.025 * 10 ** rng.random() * surface), 0, 255).astype(np.uint8)
    image = build_contrast_image(convert_to_brightness(pixels, TRAINING_UM_PER_PX), None, None)
    for candidate in find_candidates([image])[::2]:
        yield _build_example(image, candidate, "unknown")


def _generate_contrast_images(
    yoke_on: Floats, yoke_off: Floats, setting: YokeSetting, rng: np.random.Generator
) -> Iterator[ContrastImage]:
    """Yield `yoke_on` by itself, usually without its `setting`; then, half the time, normalized."""
    yield build_contrast_image(yoke_on, None, setting if rng.random() < 0.2 else None)
    if rng.random() < 0.5:
        yield build_contrast_image(yoke_on, yoke_off, setting if rng.random() < 0.9 else None)


def _build_example(
    image: ContrastImage, pose: CropPose, label: str, target: list[float] | None = None
) -> Example:
    return *image.build_finder_input(pose, PREPARATION), FINDER_CLASSES.index(label), target or [0.0] * 4
