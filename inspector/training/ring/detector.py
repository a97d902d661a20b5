"""Trains, scores and exports the detector: the network that classifies single readings."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from inspector.ring.preparation import Preparation
from inspector.training.export import write_bundle
from inspector.training.ring.flaw_dataset import FIELD_DEPTH_FRACTION_RANGE
from inspector.training.step_trainer import Batch, Examples, StepSchedule, convert_to_batch, train_by_steps
from inspector_models import tensor_layouts as layout
from inspector_models.bundle import Manifest
from inspector_models.networks.ring import RingNetwork, compute_offset_sigma_mm
from inspector_models.rig import RingRig

OUTPUT_NAMES = ["p", "estimate"]
BATCH_SIZE = 512
# Distances from the flaw, in ring radii.
MAX_VOTE_RADII = 1.12  # a reading with the flaw just outside the ring can also vote for its position
MAX_CLASS_RADII = 1.2  # the Moore update takes classes from neighbouring cells outside the ring
MAX_NEAR_RADII = 1.5  # more distant readings are numerous and easy to classify as sound
DISTANT_SAMPLING_FRACTION = 0.3
CALIBRATION_BIN_COUNT = 15


def train_detector(
    rig: RingRig, examples: Examples, step_count: int, uniform_angle_prior: bool, cache_directory: Path
) -> RingNetwork:
    """Return a detector for `rig`, trained on `examples` for `step_count` steps.

    Set `uniform_angle_prior` if all slot angles are equally likely.
    """
    torch.manual_seed(0)
    network = RingNetwork(rig.sensor_radius_mm, uniform_angle_prior)
    # Distant readings are subsampled and weighted up accordingly, which leaves the probabilities unbiased.
    is_distant = examples["distance_mm"] > MAX_NEAR_RADII * rig.sensor_radius_mm
    is_retained = ~is_distant | (np.random.default_rng(0).random(len(is_distant)) < DISTANT_SAMPLING_FRACTION)
    examples = examples[is_retained]
    examples["weight"][is_distant[is_retained]] /= DISTANT_SAMPLING_FRACTION
    compute_loss = partial(_compute_loss, rig, network)
    train_by_steps(
        "Training the detector",
        network,
        examples,
        compute_loss,
        StepSchedule(step_count, BATCH_SIZE),
        cache_directory,
    )
    return network


def calibrate_probabilities(rig: RingRig, network: RingNetwork, examples: Examples) -> None:
    """Rescale the angle and depth logits of `network` on `examples`, for uniformly distributed depths.

    Without this, the network is overconfident on new specimens, and biased towards the outliers that are
    overrepresented in its training set.
    """
    batch = convert_to_batch(examples[examples["distance_mm"] <= rig.sensor_radius_mm])
    angle_classes, depth_classes = _compute_classes(rig, batch)
    uniform_classes = _compute_depth_classes(
        rig, rig.plate_thickness_mm * torch.linspace(*FIELD_DEPTH_FRACTION_RANGE, 1000)
    )
    counts = [
        torch.bincount(classes, minlength=len(layout.DEPTH_FRACTIONS))
        for classes in (uniform_classes, depth_classes)
    ]
    weights = counts[0] / counts[1].clamp(min=1)
    with torch.no_grad():
        logits, _ = network.compute_logits(batch["clean_ut"], batch["noise_ut"])
    factors, bias = torch.ones(2, requires_grad=True), torch.zeros(len(weights), requires_grad=True)
    optimizer = torch.optim.Adam([factors, bias], lr=0.02)
    for _ in range(150):
        optimizer.zero_grad()
        loss = cross_entropy(factors[0] * logits[:, layout.P_ANGLE], angle_classes)
        loss += cross_entropy(factors[1] * logits[:, layout.P_DEPTH] + bias, depth_classes, weights)
        torch.autograd.backward(loss)
        optimizer.step()
    angle_factor, depth_factor = factors.tolist()
    network.rescale_logits(layout.P_ANGLE, angle_factor, torch.zeros(len(layout.ANGLES_DEG)))
    network.rescale_logits(layout.P_DEPTH, depth_factor, bias.detach())


def write_detector(
    network: RingNetwork,
    rig: RingRig,
    preparation: Preparation,
    held_out_examples: Examples,
    command: str,
    trained_on: str,
    directory: Path,
) -> Manifest:
    """Score `network` on `held_out_examples`, write it as a bundle in `directory`, and return its manifest.

    `rig`, `preparation`, the training `command` and the description `trained_on` go into the manifest.
    """
    inputs = {name: held_out_examples[name][:BATCH_SIZE].copy() for name in ("clean_ut", "noise_ut")}
    with torch.no_grad():
        batches = map(convert_to_batch, np.array_split(held_out_examples, len(held_out_examples) // 4096 + 1))
        probabilities = torch.cat([network(batch["clean_ut"], batch["noise_ut"])[0] for batch in batches])
    scores = compute_cell_scores(rig, probabilities, convert_to_batch(held_out_examples))
    manifest = build_detector_manifest(rig, preparation, command, trained_on, scores)
    write_bundle(network, inputs, OUTPUT_NAMES, manifest, directory)
    return manifest


def build_detector_manifest(
    rig: RingRig, preparation: Preparation, command: str, trained_on: str, scores: dict[str, float]
) -> Manifest:
    """Return a ring bundle's manifest, with the angle and depth class names that apply to `rig`."""
    return Manifest(
        instrument="ring",
        rig=rig.model_dump(),
        preparation=preparation.model_dump(),
        classes={
            "angle_deg": [f"{angle_deg:g}" for angle_deg in layout.ANGLES_DEG],
            "depth_mm": [f"{fraction * rig.plate_thickness_mm:g}" for fraction in layout.DEPTH_FRACTIONS],
        },
        training_command=command,
        trained_on=trained_on,
        scores=scores,
    )


def compute_cell_scores(rig: RingRig, probabilities: Tensor, examples: Batch) -> dict[str, float]:
    """Score the detector's `probabilities` for single readings against the labels in `examples`.

    Returns each task's accuracy (a mean over classes) and its expected calibration error.
    """
    is_inside = examples["distance_mm"] <= rig.sensor_radius_mm
    has_angle = is_inside & examples["angle_deg"].isfinite()
    angle_classes, depth_classes = _compute_classes(rig, examples)
    tasks = {
        "detect": (
            is_inside.long(),
            torch.stack([1 - probabilities[:, layout.P_DEFECT], probabilities[:, layout.P_DEFECT]], dim=1),
        ),
        "angle": (angle_classes[has_angle], probabilities[has_angle, layout.P_ANGLE]),
        "depth": (depth_classes[is_inside], probabilities[is_inside, layout.P_DEPTH]),
    }
    scores = {}
    for task, (labels, class_probabilities) in tasks.items():
        confidences, predictions = class_probabilities.max(dim=1)
        recalls = [(predictions[labels == label] == label).float().mean() for label in torch.unique(labels)]
        scores[f"simulated_{task}_accuracy"] = round(float(np.mean(recalls)), 4)
        bins = (confidences * CALIBRATION_BIN_COUNT).long().clamp(max=CALIBRATION_BIN_COUNT - 1)
        bin_errors = torch.bincount(bins, confidences - (predictions == labels).float())
        scores[f"simulated_{task}_calibration_error"] = round(float(bin_errors.abs().sum() / len(labels)), 4)
    return scores


def _compute_classes(rig: RingRig, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the angle class and the depth class of each example in `batch`."""
    angle_classes = torch.round(batch["angle_deg"].nan_to_num() / layout.ANGLE_STEP_DEG).long() % len(
        layout.ANGLES_DEG
    )
    return angle_classes, _compute_depth_classes(rig, batch["depth_mm"])


def _compute_depth_classes(rig: RingRig, depth_mm: Tensor) -> Tensor:
    class_depths_mm = rig.plate_thickness_mm * torch.tensor(layout.DEPTH_FRACTIONS)
    return (depth_mm[:, None] - class_depths_mm).abs().argmin(dim=1)


def _compute_loss(rig: RingRig, network: RingNetwork, examples: Examples, _: np.random.Generator) -> Tensor:
    batch = convert_to_batch(examples)
    logits, estimate = network.compute_logits(batch["clean_ut"], batch["noise_ut"])
    radii = batch["distance_mm"] / rig.sensor_radius_mm
    is_inside, has_angle = (radii <= 1).float(), batch["angle_deg"].isfinite()
    angle_classes, depth_classes = _compute_classes(rig, batch)
    detection_loss = binary_cross_entropy_with_logits(logits[:, layout.P_DEFECT], is_inside, batch["weight"])
    class_loss = has_angle * cross_entropy(logits[:, layout.P_ANGLE], angle_classes, reduction="none")
    class_loss += cross_entropy(logits[:, layout.P_DEPTH], depth_classes, reduction="none")

    # A Laplace likelihood gives each vote its own uncertainty, and is robust to outliers.
    sigma_mm = compute_offset_sigma_mm(estimate)
    error_mm = (estimate[:, layout.OFFSET_MM] - batch["offset_mm"]).abs().mean(dim=1)
    vote_loss = 2 * (np.sqrt(2) * error_mm / sigma_mm + sigma_mm.log())
    doubled_angle_rad = torch.deg2rad(2 * batch["angle_deg"].nan_to_num())
    direction = torch.stack([doubled_angle_rad.cos(), doubled_angle_rad.sin()], dim=1)
    vote_loss += has_angle * (estimate[:, layout.DOUBLED_ANGLE] - direction).square().sum(dim=1)
    is_long = (batch["length_mm"] > layout.LONG_DEFECT_MM).float()
    vote_loss += 2 * binary_cross_entropy_with_logits(
        estimate[:, layout.LONG_LOGIT], is_long, reduction="none"
    )
    attribute_loss = (radii <= MAX_CLASS_RADII) * class_loss + (radii <= MAX_VOTE_RADII) * vote_loss / 2
    return torch.add(3 * detection_loss, attribute_loss.mean())
