"""Converts labelled images to network inputs: preprocessing, augmentation and class balancing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from joblib import delayed
from numpy.typing import NDArray

from inspector.formats.images import read_pixels
from inspector.optic.whole_image.exposure import GrayImage
from inspector.optic.whole_image.preprocessing import WholeImagePreparation
from inspector.training.cache import load_or_compute
from inspector.training.images.dataset import Split
from inspector.training.parallel import map_parallel
from inspector_models.arrays import Ints

MAX_SHIFT_FRACTION = 0.03  # of the image's side


@dataclass(frozen=True)
class Examples:
    """Network inputs with their class indices."""

    inputs: NDArray[Any]  # preprocessed images, or a frozen network's features of them
    labels: Ints


Subsets = dict[str, Examples]  # with the keys of a Split


def preprocess_split(
    split: Split,
    classes: Sequence[str],
    preparation: WholeImagePreparation,
    um_per_px: float,
    cache_directory: Path,
) -> Subsets:
    """Apply `preparation` to the images in `split`, and convert their labels to indices into `classes`."""
    subsets = {}
    for name, images in split.items():
        inputs = _load_inputs([image.path for image in images], preparation, um_per_px, cache_directory)
        subsets[name] = Examples(inputs, np.array([classes.index(image.label) for image in images]))
    return subsets


def shift_randomly(images: GrayImage, rng: np.random.Generator) -> GrayImage:
    """Return the square `images`, each shifted by up to 3 % along each axis, with replicated borders."""
    side_px = images.shape[1]
    shifts_px = rng.uniform(-MAX_SHIFT_FRACTION, MAX_SHIFT_FRACTION, (len(images), 2)) * side_px
    shifted_images = np.empty_like(images)
    for index, shift_px in enumerate(np.round(shifts_px)):
        matrix = np.column_stack([np.eye(2), shift_px])
        shifted_images[index] = cv2.warpAffine(
            images[index], matrix, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE
        )
    return shifted_images


def shift_and_mirror_randomly(images: GrayImage, rng: np.random.Generator) -> GrayImage:
    """Like `shift_randomly`, but also mirror each of `images` about each axis with probability 0.5."""
    augmented_images = shift_randomly(images, rng)
    for axis in (1, 2):
        is_mirrored = rng.random(len(augmented_images)) < 0.5
        augmented_images[is_mirrored] = np.flip(augmented_images[is_mirrored], axis)
    return augmented_images


def sample_balanced_rows(labels: Ints, rng: np.random.Generator) -> Ints:
    """Return about `len(labels)` row indices in random order, with the same number for each class."""
    classes = np.unique(labels)
    rows_per_class = -(-len(labels) // len(classes))
    # Repeating a permutation, unlike sampling with replacement, includes every image of a small class.
    rows = [np.resize(rng.permutation(np.flatnonzero(labels == label)), rows_per_class) for label in classes]
    return rng.permutation(np.concatenate(rows))


def _load_inputs(
    paths: list[Path], preparation: WholeImagePreparation, um_per_px: float, cache_directory: Path
) -> GrayImage:
    file_versions = [f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths]
    side_px = preparation.cut.side_px * preparation.cut.um_per_px / um_per_px if preparation.cut else None
    key = (file_versions, preparation.method, side_px, preparation.input_px)
    return load_or_compute(cache_directory, _preprocess_files, paths, preparation, um_per_px, key=key)


def _preprocess_files(paths: list[Path], preparation: WholeImagePreparation, um_per_px: float) -> GrayImage:
    jobs = [delayed(_preprocess_file)(path, preparation, um_per_px) for path in paths]
    return np.stack(map_parallel(f"Preparing images ({preparation.method})", jobs))


def _preprocess_file(path: Path, preparation: WholeImagePreparation, um_per_px: float) -> GrayImage:
    return preparation.preprocess_frame(read_pixels(path), um_per_px)
