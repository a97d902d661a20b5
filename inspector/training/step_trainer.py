"""The training loop of the shipped networks: a fixed number of steps, with resumable checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inspector.atomic_io import write_atomically
from inspector.training.cache import get_entry_path
from inspector.training.parallel import track_progress

Batch = dict[str, Tensor]
Examples = NDArray[np.void]  # a structured array with one example per row
CHECKPOINT_INTERVAL_STEPS = 2000


@dataclass(frozen=True)
class StepSchedule:
    """The hyperparameters of AdamW with a one-cycle learning rate."""

    step_count: int
    batch_size: int
    peak_learning_rate: float = 4e-3
    weight_decay: float = 0.01


def has_bfloat16(device_type: str) -> bool:
    """Return whether `device_type` has native bfloat16. Emulated bfloat16 is much slower than float32."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def enable_mixed_precision() -> torch.autocast:
    """Return a context in which the CPU computes in bfloat16, if it supports that natively."""
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu"))


def convert_to_batch(examples: Examples) -> Batch:
    """Return a copy of each field of `examples` as a tensor, keyed by the field's name."""
    return {name: torch.from_numpy(examples[name].copy()) for name in examples.dtype.names or ()}


def train_by_steps(
    description: str,
    network: nn.Module,
    examples: Examples,
    compute_loss: Callable[[Examples, np.random.Generator], Tensor],
    schedule: StepSchedule,
    cache_directory: Path,
) -> None:
    """Train `network` in place, minimising `compute_loss` on random batches of `examples`.

    Checkpoints are saved in `cache_directory`. Each step is seeded with its index, so a resumed run gives the
    same weights as an uninterrupted one. `description` labels the progress bar.
    """
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=schedule.weight_decay, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, schedule.peak_learning_rate, schedule.step_count, pct_start=0.05
    )
    initial_weights = [value.numpy() for value in network.state_dict().values()]
    checkpoint_path = get_entry_path(cache_directory, (description, initial_weights, examples, schedule))
    components: tuple[Any, ...] = (network, optimizer, scheduler)
    if checkpoint_path.exists():
        for component, state in zip(components, torch.load(checkpoint_path, weights_only=True), strict=True):
            component.load_state_dict(state)

    steps = range(scheduler.last_epoch, schedule.step_count)
    for step in track_progress(description, steps, len(steps)):
        rng = np.random.default_rng(step)
        optimizer.zero_grad()
        torch.autograd.backward(
            compute_loss(examples.take(rng.integers(len(examples), size=schedule.batch_size)), rng)
        )
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        if (step + 1) % CHECKPOINT_INTERVAL_STEPS == 0:
            with write_atomically(checkpoint_path) as file:
                torch.save([component.state_dict() for component in components], file)
    network.eval()
