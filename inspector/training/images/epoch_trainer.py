"""Trains and runs image networks: epochs with early stopping, and resumable checkpoints.

The networks run on a GPU if there is one, and in bfloat16 where the hardware supports it.
"""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from inspector.atomic_io import write_atomically
from inspector.training.cache import get_entry_path
from inspector.training.images.examples import Examples, Subsets, sample_balanced_rows
from inspector.training.parallel import track_progress
from inspector.training.step_trainer import has_bfloat16

Augmentation = Callable[[NDArray[Any], np.random.Generator], NDArray[Any]]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
INFERENCE_BATCH_SIZE = 16
CHECKPOINT_INTERVAL_S = 30
WARM_UP_FRACTION = 0.1


@dataclass(frozen=True)
class EpochSchedule:
    """The hyperparameters of one training. The field names are keys in the MONDI `results.json`."""

    epochs: int  # the maximum number
    patience: int  # the number of epochs without a lower validation loss after which training stops
    rate: float  # the learning rate, or its peak if it is annealed
    annealed: bool  # whether the rate rises and then falls to zero, which a short run needs
    batch_size: int = 32

    def compute_learning_rate(self, epoch: float) -> float:
        """Return the learning rate at the fractional `epoch`."""
        if not self.annealed:
            return self.rate
        progress = epoch / self.epochs
        return self.rate * min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))

    def is_finished(self, losses: list[float]) -> bool:
        """Return whether training stops after the epochs that gave `losses`."""
        if not losses:
            return False
        epochs_since_best = len(losses) - 1 - int(np.argmin(losses))
        return len(losses) >= self.epochs or epochs_since_best >= self.patience


def describe_hardware() -> str:
    """Return the processor and the precision with which the networks run, for reports."""
    precision = "bfloat16" if has_bfloat16(DEVICE.type) else "float32"
    if DEVICE.type == "cuda":
        return f"{torch.cuda.get_device_name()}, {precision}"
    return f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} thread(s), {precision}"


def run_inference(
    network: nn.Module, inputs: NDArray[np.generic], use_float32: bool = False
) -> NDArray[np.float32]:
    """Return the outputs of `network` for any number of `inputs`, without gradients.

    `use_float32` disables bfloat16, so that the outputs match those of the exported graph.
    """
    _move_to_device(network.eval())
    batches = np.split(inputs, range(INFERENCE_BATCH_SIZE, len(inputs), INFERENCE_BATCH_SIZE))
    with torch.no_grad():
        return np.concatenate([_run_forward(network, batch, use_float32).cpu().numpy() for batch in batches])


def serialize_weights(network: nn.Module) -> list[bytes]:
    """Return the weights of `network` as a cache key, which does not depend on the code's class names."""
    return [value.cpu().numpy().tobytes() for value in network.state_dict().values()]


def train_by_epochs(
    description: str,
    network: nn.Module,
    subsets: Subsets,
    schedule: EpochSchedule,
    cache_directory: Path,
    augment: Augmentation | None = None,
) -> list[float]:
    """Train `network` in place on `subsets["training"]`, transformed by `augment`, and return the losses.

    If there is a "validation" subset, the losses are its own for each epoch, and `network` ends with the best
    epoch's weights. Otherwise they are the training losses, and it ends with the last epoch's weights.

    Checkpoints are saved in `cache_directory`. Each epoch is seeded with its index, so a resumed run gives
    the same weights as an uninterrupted one. `description` labels the progress bar.
    """
    training, validation = subsets["training"], subsets.get("validation")
    arrays = [
        array for subset in (training, validation) if subset for array in (subset.inputs, subset.labels)
    ]
    checkpoint_path = get_entry_path(
        cache_directory, (serialize_weights(network), arrays, astuple(schedule), augment is None)
    )
    if augment and validation:
        validation = Examples(augment(validation.inputs, np.random.default_rng(0)), validation.labels)

    _move_to_device(network)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    state: dict[str, Any] = (
        torch.load(checkpoint_path, DEVICE, weights_only=True) if checkpoint_path.exists() else {"losses": []}
    )
    if "latest" in state:
        network.load_state_dict(state.pop("latest"))
        optimizer.load_state_dict(state.pop("optimizer"))
    losses: list[float] = state["losses"]
    last_checkpoint_s = time.monotonic()
    epochs = range(0) if schedule.is_finished(losses) else range(len(losses), schedule.epochs)
    for epoch in track_progress(description, epochs, len(epochs)) if epochs else ():
        training_loss = _run_epoch(network, optimizer, training, schedule, epoch, augment)
        losses.append(_compute_loss(network, validation) if validation else training_loss)
        if not validation or np.argmin(losses) == epoch:
            state["best"] = copy.deepcopy(network.state_dict())
        if schedule.is_finished(losses):
            _save_checkpoint(state, checkpoint_path)
            break
        if time.monotonic() - last_checkpoint_s >= CHECKPOINT_INTERVAL_S:
            _save_checkpoint(
                state | {"latest": network.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint_path
            )
            last_checkpoint_s = time.monotonic()
    network.load_state_dict(state["best"])
    network.zero_grad()
    network.eval()
    return losses


def _run_epoch(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    training: Examples,
    schedule: EpochSchedule,
    epoch: int,
    augment: Augmentation | None,
) -> float:
    """Train for one epoch, and return the mean loss of its batches."""
    rng = np.random.default_rng([1, epoch])
    torch.manual_seed(epoch)
    network.train()
    rows = sample_balanced_rows(training.labels, rng)
    # The batches have nearly equal sizes: a last batch of one or two images would skew batch normalization.
    batches = np.array_split(rows, math.ceil(len(rows) / schedule.batch_size))
    losses = []
    for index, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = schedule.compute_learning_rate(epoch + (index + 0.5) / len(batches))
        inputs = augment(training.inputs[batch], rng) if augment else training.inputs[batch]
        labels = torch.from_numpy(training.labels[batch]).to(DEVICE)
        optimizer.zero_grad()
        loss = cross_entropy(_run_forward(network, inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return float(np.mean(losses))


def _compute_loss(network: nn.Module, examples: Examples) -> float:
    logits = torch.from_numpy(run_inference(network, examples.inputs))
    loss = float(cross_entropy(logits, torch.from_numpy(examples.labels)))
    return loss if math.isfinite(loss) else math.inf


def _move_to_device(network: nn.Module) -> None:
    network.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _run_forward(network: nn.Module, inputs: NDArray[np.generic], use_float32: bool = False) -> Tensor:
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=has_bfloat16(DEVICE.type) and not use_float32):
        outputs: Tensor = network(torch.from_numpy(inputs).to(DEVICE).float())
    return outputs.float()


def _save_checkpoint(state: dict[str, Any], path: Path) -> None:
    with write_atomically(path) as file:
        torch.save(state, file)
