"""Reading and splitting a user's directory of labelled images."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from inspector.training.images.dataset import (
    LabelledImage,
    describe_split,
    is_unseen,
    parse_class_labels,
    parse_specimen_name,
    read_image_dataset,
    split_images,
)
from inspector_models.errors import InputError

SHAPES = ["semioval", "rectangle", "combination", "triangle", "hole"]


@pytest.fixture
def directory(tmp_path):
    rng = np.random.default_rng(0)
    for label in ("clean", "crack"):
        (tmp_path / label).mkdir()
        for index in range(6):
            pixels = rng.integers(60, 200, (20 + index, 24), dtype=np.uint8)
            cv2.imwrite(str(tmp_path / label / f"{index}.png"), pixels)
    return tmp_path


@pytest.mark.parametrize(
    ("names", "expected_labels"),
    [
        (["A", "b", "Class C", "D", "E"], SHAPES),
        (["A1", "A2", "B1", "C", "D", "E3"], ["semioval", *SHAPES]),
        (["A (semi-oval)", "Rectangular", "combination_shape", "Triangles", "E_holes"], SHAPES),
        (["A", "B"], ["A", "B"]),
        (["None", "pinhole", "crazing"], ["none", "pinhole", "crazing"]),
    ],
)
def test_directory_names_become_class_labels(names, expected_labels):
    assert list(parse_class_labels([Path("data", name) for name in names], None).values()) == expected_labels


@pytest.mark.parametrize(
    ("path", "label", "expected_specimen"),
    [
        ("crack/plate 7/day 2/x.png", "crack", "plate 7"),
        ("A/A2_005deg.png", "semioval", "A2"),
        ("C/c-17.png", "combination", "C"),
        ("B3/17.png", "rectangle", "B3"),
        ("D/17.png", "triangle", "D"),
        ("A/A_17.png", "semioval", None),
        ("A/A123.png", "semioval", None),
        ("crack/A1_17.png", "crack", None),
    ],
)
def test_specimens_are_named_by_subdirectory_or_part_number(path, label, expected_specimen):
    assert parse_specimen_name(Path(path), Path(Path(path).parts[0]), label) == expected_specimen


def test_system_files_are_ignored_and_other_files_are_reported(directory):
    for name in (".DS_Store", "crack/Thumbs.db", "crack/._0.png", "__MACOSX/crack/0.png", "crack/notes.txt"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"\0\5")
    dataset = read_image_dataset(directory, sound_class="Clean")
    assert (dataset.classes, len(dataset.images)) == (["crack", "none"], 12)
    assert dataset.notes == [
        "clean is read as `none`.",
        "Excluded (not an image in a class directory): crack/notes.txt.",
    ]


def test_duplicate_conflicting_and_blank_images_are_excluded(directory):
    pixels_16_bit = cv2.imread(str(directory / "crack/0.png"), cv2.IMREAD_GRAYSCALE).astype(np.uint16) * 257
    cv2.imwrite(str(directory / "crack/duplicate.tif"), pixels_16_bit)
    shutil.copy(directory / "crack/1.png", directory / "clean/conflict.png")
    cv2.imwrite(str(directory / "clean/black.png"), np.zeros((20, 20), np.uint8))
    dataset = read_image_dataset(directory)
    assert len(dataset.images) == 11
    assert sorted(dataset.notes) == [
        "Excluded (a duplicate of another image): crack/duplicate.tif.",
        "Excluded (black, overexposed or blank): clean/black.png.",
        "Excluded (the same image in two classes): clean/conflict.png, crack/1.png.",
    ]


@pytest.mark.parametrize(
    ("corrupt_dataset", "expected_code", "expected_pattern"),
    [
        (lambda root: shutil.rmtree(root / "clean"), "insufficient_data", "crack is the only class"),
        (lambda root: (root / "crack/3.png").write_bytes(b"junk"), "invalid_image", "3.png: not an image"),
        (
            lambda root: [(root / f"crack/{index}.png").unlink() for index in (0, 1)],
            "insufficient_data",
            "crack: too few .* at least 5, got 4",
        ),
        (lambda root: (root / "clean").rename(root / "Unknown"), "invalid_dataset", "rename or remove it"),
        (
            lambda root: [(root / "clean").rename(root / "test"), (root / "crack").rename(root / "train")],
            "invalid_dataset",
            "not classes",
        ),
        (
            lambda root: [shutil.rmtree(root / name) for name in ("clean", "crack")],
            "invalid_dataset",
            "no subdirectory contains images",
        ),
        (shutil.rmtree, "file_not_found", "No such file"),
    ],
)
def test_an_invalid_dataset_is_rejected_with_its_cause(
    directory, corrupt_dataset, expected_code, expected_pattern
):
    corrupt_dataset(directory)
    with pytest.raises(InputError, match=expected_pattern) as raised:
        read_image_dataset(directory)
    assert raised.value.code == expected_code


def test_the_sound_class_must_exist(directory):
    with pytest.raises(InputError) as raised:
        read_image_dataset(directory, sound_class="good")
    error = raised.value
    assert (error.code, error.expected, error.actual) == ("invalid_option", "one of clean, crack", "'good'")


def make_images(label, specimens, images_per_specimen):
    return [
        LabelledImage(Path(label, f"{specimen}-{index}"), label, specimen)
        for specimen in specimens
        for index in range(images_per_specimen)
    ]


def test_specimens_are_not_divided_unless_a_class_has_only_one():
    images = [
        *make_images("many", "pqrstuvwxy", 4),
        *make_images("three", ["A1", "A2", "A3"], 20),
        *make_images("one", ["C"], 20),
        *make_images("unnamed", [None], 50),
    ]
    split = split_images(images)
    assert sorted(str(image.path) for subset in split.values() for image in subset) == sorted(
        str(image.path) for image in images
    )

    def count_images(label):
        return [sum(image.label == label for image in subset) for subset in split.values()]

    assert [count_images(label) for label in ("many", "three", "one", "unnamed")] == [
        [32, 8],
        [40, 20],
        [16, 4],
        [40, 10],
    ]
    assert all(is_unseen(image, split) == (image.label in ("many", "three")) for image in split["test"])
    assert describe_split("three", split).startswith("by specimen: A")
    assert "only specimen, C" in describe_split("one", split)


def test_a_specimen_with_most_of_the_images_stays_in_the_training_set():
    split = split_images(make_images("crack", ["large"], 50) + make_images("crack", ["small"], 2))
    assert {image.specimen for image in split["test"]} == {"small"}
