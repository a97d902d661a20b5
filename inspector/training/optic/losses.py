"""The loss functions of the finder and the shaper, with physically valid data augmentation."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import l1_loss, nll_loss

from inspector.optic.finder import HOLE, SLOT
from inspector.training.optic.shaper_dataset import FRAME_COUNT, LOOK, SINGLE
from inspector.training.step_trainer import Examples, convert_to_batch, enable_mixed_precision
from inspector_models.networks.optic import FinderNetwork, ShaperNetwork
from inspector_models.tensor_layouts import OPTIC_POSE_OFFSET

ESTIMATE_WEIGHTS = torch.tensor([0.04, 0.04, 0.04, 0.04, 0.2])  # relative to the classification loss
PROFILE_WEIGHT = 3.0
EXAMPLES_PER_LOOK = 4  # one example in four is also classified as a look, which is the much easier task
DIRT_SWAP_PROBABILITY = 0.35


def compute_finder_loss(network: FinderNetwork, examples: Examples, rng: np.random.Generator) -> Tensor:
    """Augment `examples` in place, and return the classification and regression loss of `network`."""
    _mirror_randomly(examples, rng)
    batch = convert_to_batch(examples)
    labels = batch["label"]
    with enable_mixed_precision():
        log_p, estimate, spreads = network(_scale_contrast(batch["crops"], rng), batch["conditions"])
    is_slot = labels == SLOT
    is_flaw = is_slot | (labels == HOLE)
    target_mask = torch.stack([is_flaw, is_flaw, is_slot, is_flaw], dim=1)  # a hole has no angle
    return nll_loss(log_p, labels) + _compute_laplace_loss(estimate, spreads, batch["target"], target_mask)


def compute_shaper_loss(network: ShaperNetwork, examples: Examples, rng: np.random.Generator) -> Tensor:
    """Augment `examples` in place, and return the shape, size and profile loss of `network`."""
    is_reversed = _mirror_randomly(examples, rng)
    examples["profile"][is_reversed] = examples["profile"][is_reversed, ::-1]
    example_count, look_count = len(examples), len(examples) // EXAMPLES_PER_LOOK
    frames_per_look = int(rng.choice([1, 2, FRAME_COUNT], p=[0.2, 0.3, 0.5]))
    batch = convert_to_batch(examples)
    crops, conditions, targets = (batch[name] for name in ("crops", "conditions", "target"))

    # A normalized frame plus another camera's dirt is equivalent to a new single frame.
    is_swapped = torch.from_numpy(rng.random(example_count) < DIRT_SWAP_PROBABILITY) & (
        conditions[:, LOOK, 0, 0] == 1
    )
    dirt = batch["dirt"].roll(1, dims=0)[is_swapped, None]
    crops[is_swapped, SINGLE] = crops[is_swapped, LOOK] + dirt
    conditions[is_swapped, SINGLE, :, 4] = conditions[is_swapped, LOOK, :, 4]
    targets[is_swapped, SINGLE] = targets[is_swapped, LOOK]

    def select_frames(values: Tensor) -> Tensor:
        """Return two single frames of each example, followed by the frames of the looks."""
        return torch.cat(
            [
                values[:, SINGLE, single_indices].flatten(0, 1),
                values[:look_count, LOOK, :frames_per_look].flatten(0, 1),
            ]
        )

    single_indices = torch.from_numpy(rng.permutation(FRAME_COUNT)[:2])
    with enable_mixed_precision():
        features = network.encode_views(select_frames(_scale_contrast(crops, rng)), select_frames(conditions))
        single_outputs = network.predict_shape(features[: 2 * example_count, None])
        look_outputs = network.predict_shape(
            features[2 * example_count :].reshape(look_count, frames_per_look, -1)
        )
    log_p, estimate, spreads, profile = (
        torch.cat(pair) for pair in zip(single_outputs, look_outputs, strict=True)
    )
    rows = torch.cat([torch.arange(example_count).repeat_interleave(2), torch.arange(look_count)])
    row_targets = torch.cat([targets[:, SINGLE, single_indices].flatten(0, 1), targets[:look_count, LOOK, 0]])
    return (
        nll_loss(log_p, batch["label"][rows])
        + _compute_laplace_loss(estimate, spreads, row_targets, torch.ones_like(row_targets))
        + PROFILE_WEIGHT * l1_loss(profile, batch["profile"][rows])
    )


def _compute_laplace_loss(estimate: Tensor, spreads: Tensor, targets: Tensor, target_mask: Tensor) -> Tensor:
    """Return a Laplace negative log-likelihood, which trains `spreads` and is robust to unreadable crops."""
    losses = (estimate - targets).abs() / spreads + spreads.log()
    return (losses * target_mask * ESTIMATE_WEIGHTS[: targets.shape[1]]).sum(dim=1).mean()


def _mirror_randomly(examples: Examples, rng: np.random.Generator) -> np.typing.NDArray[np.bool]:
    """Mirror `examples` in place about each axis, and return which were reversed along the flaw.

    Mirroring negates the target's offset along that axis, and its rotation.
    """
    for axis, signs in ((-1, (-1, 1, -1)), (-2, (1, -1, -1))):
        is_mirrored = rng.random(len(examples)) < 0.5
        crops = examples["crops"][is_mirrored]
        examples["crops"][is_mirrored] = np.flip(crops, axis)
        examples["target"][is_mirrored, ..., OPTIC_POSE_OFFSET] *= signs
    return is_mirrored


def _scale_contrast(crops: Tensor, rng: np.random.Generator) -> Tensor:
    """Multiply each example's `crops` by a random gain, which imitates a film of different contrast."""
    gains = rng.lognormal(0, 0.12, (len(crops), *[1] * (crops.dim() - 1))).astype(np.float32)
    return crops * torch.from_numpy(gains)
