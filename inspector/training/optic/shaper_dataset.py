"""The shaper's examples: four frames of one slot, both as single frames and together as a look.

The trained finder positions every crop, as it does at inference. Crops positioned by the ground truth would
reveal the slot's ends, and faint ends are what distinguishes a triangle.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from inspector.optic.finder import Finder
from inspector.optic.preprocessing import ContrastImage, CropPose
from inspector.training.optic.paper_dataset import UM_PER_PX, PaperImage
from inspector.training.optic.scenes import (
    PREPARATION,
    Specimen,
    YokeSetting,
    build_contrast_image,
    convert_to_brightness,
    draw_training_pose,
    draw_training_scene,
)
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.flaw import Flaw
from inspector_models.rig import OpticRig, Plate, RingRig
from inspector_models.tensor_layouts import PROFILE_POINT_COUNT, SHAPER_CONDITION_COUNT, SLOT_SHAPES

FRAME_COUNT = 4
SINGLE, LOOK = 0, 1  # indices along the first axis of an example's crops, conditions and targets
EXAMPLE_DTYPE = np.dtype(
    [
        ("crops", np.float16, (2, FRAME_COUNT, *PREPARATION.shaper_px)),
        ("conditions", np.float32, (2, FRAME_COUNT, SHAPER_CONDITION_COUNT)),
        ("target", np.float32, (2, FRAME_COUNT, 5)),  # in the layout of the network's estimate
        ("label", np.int64),
        ("profile", np.float32, PROFILE_POINT_COUNT),
        ("dirt", np.float16, PREPARATION.shaper_px),  # what this camera adds to an unnormalized frame
    ]
)
SEARCH_ERROR_SIGMAS = (0.12, 0.5, 4.0)  # across_mm, along_mm, rotation_deg


class FinderReference(NamedTuple):
    """A picklable reference from which a worker process loads the trained finder.

    `graph_sha256` becomes part of the cache key, so that crops positioned by another finder are not reused.
    """

    directory: Path
    rig: RingRig | OpticRig
    graph_sha256: str

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        """Return a reference to the finder in `bundle`."""
        return cls(bundle.directory, bundle.rig, bundle.manifest.graph_sha256)

    def load_finder(self) -> Finder:
        """Open the bundle in `directory` for inference."""
        return Finder(Bundle(str(self.directory), self.rig))


def simulate_examples(
    specimen: Specimen,
    cache_directory: Path,
    scene_count: int,
    seed: list[int],
    finder_reference: FinderReference,
) -> NDArray[Any]:
    """Return one example for each of `scene_count` random scenes of `specimen`."""
    rng = np.random.default_rng(seed)
    finder = finder_reference.load_finder()
    response = specimen.load_response(cache_directory)
    examples = []
    for _ in range(scene_count):
        scene, pose = draw_training_scene(specimen, response, rng), draw_training_pose(rng)
        yoke_off = scene.render_yoke_off(pose, rng)
        frames = [(scene.render_brightness(pose, *setting), setting) for setting in _draw_settings(pose, rng)]
        single_images = [
            build_contrast_image(frame, None, setting if rng.random() < 0.2 else None)
            for frame, setting in frames
        ]
        has_settings = rng.random() < 0.93
        look_images = [
            build_contrast_image(frame, yoke_off, setting if has_settings else None)
            for frame, setting in frames
        ]
        # Users know the permeability of their steel only approximately.
        plate = specimen.rig.model_copy(
            update={"plate_mu_r": specimen.rig.plate_mu_r * rng.lognormal(0, 0.3)}
        )
        dirt, _ = build_contrast_image(yoke_off, None, None).build_shaper_input(
            draw_training_pose(rng), 6, plate, PREPARATION
        )
        examples.append(
            (*_crop_images(single_images, look_images, scene.flaw, pose, plate, finder, rng), dirt)
        )
    return np.array(examples, dtype=EXAMPLE_DTYPE)


def build_paper_examples(
    paper_images: list[PaperImage], seed: list[int], finder_reference: FinderReference
) -> NDArray[Any]:
    """Return examples from `paper_images`, which must all show one specimen.

    The paper has no yoke-off frames. Its frames at one field direction share a flaw pose, and form a look.
    """
    rng = np.random.default_rng(seed)
    finder = finder_reference.load_finder()
    examples = []
    for flaw_pose, group in groupby(
        sorted(paper_images, key=lambda image: image.flaw_pose), lambda image: image.flaw_pose
    ):
        images = [
            build_contrast_image(convert_to_brightness(image.read_pixels(), UM_PER_PX), None, None)
            for image in group
        ]
        for _ in range(4):
            sample = [images[index] for index in rng.integers(len(images), size=FRAME_COUNT)]
            fields = _crop_images(
                sample, sample, paper_images[0].flaw, CropPose(*flaw_pose), finder_reference.rig, finder, rng
            )
            examples.append((*fields, np.zeros(PREPARATION.shaper_px)))
    return np.array(examples, dtype=EXAMPLE_DTYPE)


def _draw_settings(pose: CropPose, rng: np.random.Generator) -> list[YokeSetting]:
    """Return four settings: directions 45° apart, or two of the service's looks, or independent ones."""
    selector = rng.random()
    if selector < 0.55:
        first_deg, current_a = rng.uniform(0, 360), rng.uniform(0.17, 0.48)
        return [(first_deg + 45 * step, current_a) for step in rng.permutation(FRAME_COUNT).tolist()]
    if selector < 0.75:
        directions_deg = (pose.angle_deg + rng.normal(90, 35), rng.uniform(0, 360))
        currents_a = (0.06 * 4 ** rng.random(), 0.06 * 4 ** rng.random())
        return [
            (direction_deg, factor * current_a)
            for direction_deg, current_a in zip(directions_deg, currents_a, strict=True)
            for factor in (1, 2)
        ]
    return [(rng.uniform(0, 360), rng.uniform(0.15, 0.5)) for _ in range(FRAME_COUNT)]


def _crop_images(
    single_images: Sequence[ContrastImage],
    look_images: Sequence[ContrastImage],
    flaw: Flaw,
    pose: CropPose,
    plate: Plate,
    finder: Finder,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats, int, Floats]:
    """Return an example's fields except `dirt`. `finder` starts from `pose` plus a random search error."""
    crops, conditions, targets = [], [], []
    for images in [*([image] for image in single_images), look_images]:
        candidate = pose.apply_offset(*rng.normal(0, SEARCH_ERROR_SIGMAS).tolist())
        detection = finder.refine_detection(images, finder.evaluate_poses(images, [candidate])[0])
        for image in images:
            crop, condition = image.build_shaper_input(
                detection.pose, detection.length_mm, plate, PREPARATION
            )
            crops.append(crop)
            conditions.append(condition)
            targets.append(
                [*detection.pose.compute_offset_to(pose), *np.log([flaw.length_mm, flaw.depth_mm])]
            )
    return (
        np.reshape(crops, EXAMPLE_DTYPE["crops"].shape),
        np.reshape(conditions, EXAMPLE_DTYPE["conditions"].shape),
        np.reshape(targets, EXAMPLE_DTYPE["target"].shape),
        SLOT_SHAPES.index(flaw.shape),
        flaw.sample_depth_fractions(PROFILE_POINT_COUNT),
    )
