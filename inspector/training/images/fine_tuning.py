"""`inspector train FOLDER`: fine-tunes a network on a user's images, exports it, and reports its accuracy."""

import csv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from inspector.formats.images import read_frames
from inspector.optic.classifier_factory import open_classifier
from inspector.optic.whole_image.classifier import SOUND_CLASS, needs_screen
from inspector.optic.whole_image.exposure import ExposureLimits, GrayImage
from inspector.optic.whole_image.preprocessing import PreprocessingMethod, WholeImagePreparation
from inspector.report.csv_export import escape_formulas
from inspector.training.images.backbones import Backbone
from inspector.training.images.dataset import (
    ImageDataset,
    LabelledImage,
    Split,
    describe_split,
    is_unseen,
    split_images,
)
from inspector.training.images.epoch_trainer import EpochSchedule, run_inference, train_by_epochs
from inspector.training.images.examples import preprocess_split, shift_and_mirror_randomly
from inspector.training.images.export import Provenance, write_image_model
from inspector.training.images.scores import Scores, compute_scores, format_confusion_table
from inspector.training.markdown import format_bullets, format_table
from inspector.training.parallel import track_progress
from inspector_models.errors import InputError
from inspector_models.networks.whole_image import AsinhCompression, EnsembleNetwork, InputAdapter, MaxPoolHead
from inspector_models.rig import OpticRig

REPORT_FILE, SPLIT_FILE = "report.md", "split.csv"
INPUT_PX = 160
BATCH_SIZE = 16
DEFAULT_LEARNING_RATE = 1e-3
# These networks have no batch normalization, and the default rate would destroy their pretrained weights.
LEARNING_RATE_OVERRIDES = {"alexnet": 1e-4, "vgg16": 1e-4}
DEFAULT_EPOCH_COUNT = 20
SIGMA_PER_MEDIAN_DEVIATION = 1.4826  # for a normal distribution


@dataclass(frozen=True)
class FineTuningConfig:
    """The user's options for fine-tuning."""

    backbone: Backbone
    method: PreprocessingMethod
    epoch_count: int
    um_per_px: float


@dataclass(frozen=True)
class FineTuningResult:
    """The data split and the test results from which the report is written."""

    classes: list[str]
    split: Split
    scores: Scores
    is_correct: list[bool]  # for each test image
    epoch_count: int
    exported_model_summary: str  # the result of repeating the test through `classify`
    notes: list[str]


def fine_tune_model(
    dataset: ImageDataset,
    config: FineTuningConfig,
    provenance: Provenance,
    output_directory: Path,
    cache_directory: Path,
) -> FineTuningResult:
    """Train on four fifths of `dataset`, test on the rest, and write the model to `output_directory`."""
    backbone, classes = config.backbone, dataset.classes
    preparation = WholeImagePreparation(
        method=config.method, input_px=INPUT_PX, exposure=ExposureLimits.from_statistics(dataset.exposures)
    )
    split = split_images(dataset.images)
    subsets = preprocess_split(split, classes, preparation, config.um_per_px, cache_directory)
    network = _build_network(backbone, subsets["training"].inputs, len(classes))
    rate = LEARNING_RATE_OVERRIDES.get(backbone.name, DEFAULT_LEARNING_RATE)
    schedule = EpochSchedule(
        config.epoch_count, patience=config.epoch_count, rate=rate, annealed=True, batch_size=BATCH_SIZE
    )
    # There is no validation subset, because the loss of a small one is too noisy for selecting an epoch.
    train_by_epochs("Training", network, subsets, schedule, cache_directory, shift_and_mirror_randomly)

    test = subsets["test"]
    probabilities = (
        torch.from_numpy(run_inference(network, test.inputs, use_float32=True)).softmax(dim=1).numpy()
    )
    scores = compute_scores(test.labels, probabilities)
    manifest_scores = {"held_out_accuracy": round(scores.testing_percent / 100, 4)}
    write_image_model(
        EnsembleNetwork([network]),
        classes,
        preparation,
        test.inputs,
        provenance,
        manifest_scores,
        output_directory,
    )
    return FineTuningResult(
        classes=classes,
        split=split,
        scores=scores,
        is_correct=(probabilities.argmax(axis=1) == test.labels).tolist(),
        epoch_count=schedule.epochs,
        exported_model_summary=_evaluate_exported_model(
            split["test"], output_directory, provenance.rig, config.um_per_px
        ),
        notes=dataset.notes,
    )


def write_report(result: FineTuningResult, trained_on: str, directory: Path) -> str:
    """Write the split and the report of `result` to `directory`, and return the report's text.

    `trained_on` describes the data and the network.
    """
    with (directory / SPLIT_FILE).open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "class", "specimen", "part"])
        for subset_name, images in result.split.items():
            for image in images:
                writer.writerow(
                    map(escape_formulas, [str(image.path), image.label, image.specimen or "", subset_name])
                )
    text = _format_report(result, trained_on)
    (directory / REPORT_FILE).write_text(text, encoding="utf-8", errors="replace")
    return text


def _build_network(backbone: Backbone, images: GrayImage, class_count: int) -> nn.Module:
    # Standardizing by medians preserves the contrast of faint defects even if part of each image is black.
    sample = images[:, ::4, ::4]
    median = float(np.median(sample))
    sigma = max(1.0, SIGMA_PER_MEDIAN_DEVIATION * float(np.median(np.abs(sample - median))))
    body = nn.Sequential(InputAdapter(INPUT_PX, median, sigma), AsinhCompression(), backbone.build_trunk())
    channel_count = run_inference(body, images[:1]).shape[1]
    return body.append(MaxPoolHead(channel_count, class_count))


def _evaluate_exported_model(
    images: list[LabelledImage], model_directory: Path, rig: OpticRig, um_per_px: float
) -> str:
    """Classify `images` with the exported model, including the checks that `classify` applies before it."""
    try:
        classifier = open_classifier(str(model_directory.resolve()), rig)
    except InputError as error:
        return f"`classify` cannot use the model yet: {error}"
    counts: Counter[str] = Counter()
    for image in track_progress("Testing", images, len(images)):
        prediction = classifier.classify(read_frames(image.path), um_per_px).shape
        counts["correct" if prediction == image.label else prediction] += 1
    return (
        f"With `classify`, {counts['correct']} of {len(images)} are correct; "
        f"{counts['none']} are misclassified as `none`, and {counts['unknown']} as `unknown`."
    )


def _format_report(result: FineTuningResult, trained_on: str) -> str:
    f1_cells = [f"{value:.3f}" for value in result.scores.f1]
    blocks = [
        f"Trained on {trained_on}, for {result.epoch_count} epoch(s).",
        format_bullets([*_describe_accuracies(result), result.exported_model_summary]),
        format_table(["Class", "Training", "Held out", "Correct", "Split"], _format_class_rows(result)),
        format_confusion_table(result.scores, result.classes, f1_cells),
        format_bullets([*result.notes, _describe_service_behavior(result.classes)]),
    ]
    return "\n\n".join(blocks) + "\n"


def _describe_accuracies(result: FineTuningResult) -> list[str]:
    test_results = zip(result.split["test"], result.is_correct, strict=True)
    unseen_results = [is_correct for image, is_correct in test_results if is_unseen(image, result.split)]
    lines = [f"Held-out accuracy: {_format_accuracy(result.is_correct)}."]
    if 0 < len(unseen_results) < len(result.is_correct):
        lines.append(f"Accuracy on specimens absent from training: {_format_accuracy(unseen_results)}.")
    return lines


def _format_class_rows(result: FineTuningResult) -> list[list[str]]:
    rows = []
    for index, label in enumerate(result.classes):
        counts = [sum(image.label == label for image in images) for images in result.split.values()]
        correct_percent = 100 * result.scores.confusion[index][index] / counts[-1]
        rows.append(
            [label, *map(str, counts), f"{correct_percent:.1f} %", describe_split(label, result.split)]
        )
    return rows


def _format_accuracy(is_correct: list[bool]) -> str:
    return f"{100 * sum(is_correct) / len(is_correct):.1f} % ({sum(is_correct)} of {len(is_correct)})"


def _describe_service_behavior(classes: list[str]) -> str:
    if needs_screen(classes):
        return "The model has only flaw shapes as classes, so the default model decides `none` and `unknown`."
    if SOUND_CLASS in classes:
        return "The service treats `none` as sound steel, and every other class as a defect."
    return "The service treats every class as a defect. If one of them is sound steel, name it with --sound."
