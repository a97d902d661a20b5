"""Reads a user's directory of labelled images, and splits it into training and test sets.

Each subdirectory is a class. A specimen is one physical piece; its images are correlated, so the split keeps
them together where it can.
"""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inspector.formats.images import is_image, read_pixels
from inspector.optic.classifier import UNKNOWN_CLASSIFICATION
from inspector.optic.whole_image.classifier import SOUND_CLASS
from inspector.optic.whole_image.exposure import (
    BLANK_CLIPPED_FRACTION,
    ExposureStatistics,
    convert_to_8_bit,
    measure_exposure,
)
from inspector.training.parallel import track_progress
from inspector_models.errors import InputError
from inspector_models.tensor_layouts import SHAPES
from inspector_models.validation import convert_os_errors, is_directory

TEST_FRACTION = 0.2
MIN_IMAGES_PER_CLASS = 5
SYSTEM_FILE_NAMES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}

SHAPES_BY_LETTER: dict[str, str] = dict(zip("ABCDE", SHAPES, strict=True))  # the MONDI paper's classes
SHAPE_PATTERNS = {
    "semioval": r"(semi|half)(oval|ellipse|elliptic|elliptical)",
    "rectangle": r"rect(angle|angular)?",
    "combination": r"combi(nation|ned)?",
    "triangle": r"triang(le|ular)",
    "hole": r"hole",
}
PART_NUMBER_PATTERN = r"([A-E])[1-9]?"  # the paper's letter or part number, such as C or A1
# Directories with these names divide a dataset by something other than class.
NON_CLASS_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing", "images", "masks"}


@dataclass(frozen=True)
class LabelledImage:
    """An image file with its class, and with its specimen's name if that is known."""

    path: Path
    label: str
    specimen: str | None = None


Split = dict[str, list[LabelledImage]]  # the keys are "training", "test" and optionally "validation"


@dataclass(frozen=True)
class ImageDataset:
    """The usable images of a directory, with the exposure statistics of each."""

    images: list[LabelledImage]
    exposures: list[ExposureStatistics]
    notes: list[str]  # for the report: the classes that were renamed and the files that were excluded

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({image.label for image in self.images})


def read_image_dataset(directory: Path, sound_class: str | None = None) -> ImageDataset:
    """Read and validate the images under `directory`. `sound_class` names the subdirectory of sound steel."""
    paths = _list_files(directory)
    image_paths = [path for path in paths if is_image(path) and path.parent != directory]
    class_directory_by_path = {path: directory / path.relative_to(directory).parts[0] for path in image_paths}
    class_directories = sorted(set(class_directory_by_path.values()))
    if not class_directories:
        raise InputError(
            f"{directory}: no subdirectory contains images",
            code="invalid_dataset",
            hint="put the images of each class into a separate subdirectory",
        )
    labels = parse_class_labels(class_directories, sound_class)
    if len(set(labels.values())) < 2:
        raise InputError(
            f"{directory}: {class_directories[0].name} is the only class",
            code="insufficient_data",
            expected="at least 2 classes",
            actual=1,
        )

    notes = [
        f"{class_directory.name} is read as `{label}`."
        for class_directory, label in labels.items()
        if class_directory.name != label
    ]
    notes += _describe_exclusion(
        "not an image in a class directory", sorted(set(paths) - set(image_paths)), directory
    )
    images = [
        LabelledImage(
            path, labels[class_directory], parse_specimen_name(path, class_directory, labels[class_directory])
        )
        for path, class_directory in class_directory_by_path.items()
    ]
    dataset = _exclude_unusable_images(images, notes, directory)
    image_counts = Counter(image.label for image in dataset.images)
    for class_directory, label in labels.items():
        if image_counts[label] < MIN_IMAGES_PER_CLASS:
            raise InputError(
                f"{class_directory}: too few distinct, non-blank images",
                code="insufficient_data",
                expected=f"at least {MIN_IMAGES_PER_CLASS}",
                actual=image_counts[label],
            )
    return dataset


def parse_class_labels(directories: list[Path], sound_class: str | None) -> dict[Path, str]:
    """Return the class label of each of the sibling `directories`. Several can have the same label.

    The directory named `sound_class` gets the label of sound steel.
    """
    parent, names = directories[0].parent, [directory.name for directory in directories]
    if {name.lower() for name in names} <= NON_CLASS_NAMES:
        raise InputError(
            f"{parent}: {' and '.join(names)} are not classes",
            code="invalid_dataset",
            hint="pass the directory whose subdirectories are the classes",
        )
    sound_name = Path(sound_class).name.lower() if sound_class else None
    if sound_name and sound_name not in (name.lower() for name in names):
        raise InputError(
            f"--sound: no such class in {parent}",
            code="invalid_option",
            expected=f"one of {', '.join(names)}",
            actual=repr(sound_class),
        )
    # Any two classes could be named A and B, so letters denote shapes only if all five are present.
    has_all_letters = {_parse_letter(name) for name in names} >= set(SHAPES_BY_LETTER)
    labels = {}
    for directory in directories:
        if directory.name.lower() in (SOUND_CLASS, sound_name):
            labels[directory] = SOUND_CLASS
        elif directory.name.lower() == UNKNOWN_CLASSIFICATION.shape:
            raise InputError(
                f"{directory}: the class name `unknown` is reserved for unusable images",
                code="invalid_dataset",
                hint="rename or remove it",
            )
        elif has_all_letters and (letter := _parse_letter(directory.name)):
            labels[directory] = SHAPES_BY_LETTER[letter]
        else:
            labels[directory] = _parse_shape(directory.name) or directory.name
    return labels


def parse_specimen_name(path: Path, class_directory: Path, label: str) -> str | None:
    """Return the specimen that the image at `path` shows, or None if nothing names it.

    The name is that of the image's subdirectory in `class_directory`. Without one, it is the paper's part
    number for `label` at the start of the name of the file or of `class_directory`.
    """
    *subdirectories, _ = path.relative_to(class_directory).parts
    if subdirectories:
        return subdirectories[0]
    for name in (path.name, class_directory.name):
        match = re.match(rf"{PART_NUMBER_PATTERN}(?![A-Z0-9])", name.upper())
        # A letter without a digit is a part number only for C and D, which have one specimen each.
        if match and SHAPES_BY_LETTER[match[1]] == label and (match[0] != match[1] or match[0] in "CD"):
            return match[0]
    return None


def split_images(images: list[LabelledImage]) -> Split:
    """Split `images` into a training set and a test set that holds about a fifth of each class."""
    test_images, training_images = hold_out_images(images, TEST_FRACTION)
    return {"training": training_images, "test": test_images}


def hold_out_images(
    images: list[LabelledImage], fraction: float
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return about `fraction` of each class of `images`, and the remaining images.

    Specimens are held out whole in each class that has two or more.
    """
    held_out_images, remaining_images = [], []
    for label in sorted({image.label for image in images}):
        rng = np.random.default_rng(list(label.encode(errors="replace")))
        groups = _group_by_specimen([image for image in images if image.label == label])
        groups = [groups[index] for index in rng.permutation(len(groups))]
        selected_images = _select_groups(groups, fraction)
        selected_set = set(selected_images)
        held_out_images += selected_images
        remaining_images += [image for group in groups for image in group if image not in selected_set]
    return held_out_images, remaining_images


def is_unseen(image: LabelledImage, split: Split) -> bool:
    """Return whether `image` shows a named specimen that the training set of `split` does not."""
    return image.specimen is not None and not any(
        (other.label, other.specimen) == (image.label, image.specimen) for other in split["training"]
    )


def describe_split(label: str, split: Split) -> str:
    """Return the report's description of how `split` divides the class `label`."""
    test_images = [image for image in split["test"] if image.label == label]
    specimens = sorted({image.specimen for image in test_images if image.specimen})
    if not specimens:
        return "at random: no specimen is named"
    if any(is_unseen(image, split) for image in test_images):
        return f"by specimen: {', '.join(specimens)} held out"
    return f"at random within its only specimen, {specimens[0]}, so the accuracy is optimistic"


def _list_files(directory: Path) -> list[Path]:
    """Return the files under `directory`, recursively, except hidden files and operating-system metadata."""
    with convert_os_errors(directory):
        entries = sorted(directory.iterdir())
    paths = []
    for entry in entries:
        if not (entry.name.startswith(".") or entry.name.lower() in SYSTEM_FILE_NAMES):
            paths += _list_files(entry) if is_directory(entry) else [entry]
    return paths


def _exclude_unusable_images(images: list[LabelledImage], notes: list[str], directory: Path) -> ImageDataset:
    """Exclude blank `images`, and duplicates, which could end up in both the training and the test set."""
    images_by_digest: dict[bytes, list[LabelledImage]] = defaultdict(list)
    exposures = {}
    for image in track_progress("Reading images", images, len(images)):
        pixels = read_pixels(image.path)
        images_by_digest[hashlib.sha256(convert_to_8_bit(pixels).tobytes()).digest()].append(image)
        exposures[image] = measure_exposure(pixels)

    usable_images = []
    excluded_by_reason: dict[str, list[LabelledImage]] = defaultdict(list)
    for first, *duplicates in images_by_digest.values():
        if exposures[first].clipped_fraction > BLANK_CLIPPED_FRACTION:
            excluded_by_reason["black, overexposed or blank"] += [first, *duplicates]
        elif any(duplicate.label != first.label for duplicate in duplicates):
            excluded_by_reason["the same image in two classes"] += [first, *duplicates]
        else:
            usable_images.append(first)
            excluded_by_reason["a duplicate of another image"] += duplicates
    for reason, excluded_images in excluded_by_reason.items():
        notes = notes + _describe_exclusion(reason, [image.path for image in excluded_images], directory)
    return ImageDataset(usable_images, [exposures[image] for image in usable_images], notes)


def _describe_exclusion(reason: str, paths: list[Path], directory: Path) -> list[str]:
    """Return a note that names the first few `paths` relative to `directory`, or no note for no paths."""
    if not paths:
        return []
    names = ", ".join(str(path.relative_to(directory)) for path in paths[:3])
    suffix = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    return [f"Excluded ({reason}): {names}{suffix}."]


def _parse_letter(name: str) -> str | None:
    match = re.fullmatch(rf"(?:CLASS[\W_]*)?{PART_NUMBER_PATTERN}", name.strip().upper())
    return match[1] if match else None


def _parse_shape(name: str) -> str | None:
    """Return the shape that `name` spells, optionally beside the paper's letter, as in `A (semi-oval)`."""
    normalized_name = re.sub(r"[\W_]", "", name.lower())
    for shape, pattern in SHAPE_PATTERNS.items():
        if re.fullmatch(rf"([a-e][1-9]?)?{pattern}(shape|defect)?s?[a-e]?", normalized_name):
            return shape
    return None


def _group_by_specimen(images: list[LabelledImage]) -> list[list[LabelledImage]]:
    """Group `images` by specimen. An image is its own group if it has no specimen, or if all share one."""
    groups = defaultdict(list)
    for image in images:
        groups[image.specimen or image.path].append(image)
    return list(groups.values()) if len(groups) > 1 else [[image] for image in images]


def _select_groups(groups: list[list[LabelledImage]], fraction: float) -> list[LabelledImage]:
    """Return the images of whole `groups`, at least one, that add up to about `fraction` of the total."""
    target_count = fraction * sum(len(group) for group in groups)
    selected_images: list[LabelledImage] = []
    for group in groups:
        if len(selected_images) + len(group) / 2 <= target_count:
            selected_images += group
    return selected_images or min(groups, key=len)
