"""Trains the sizer: a fast surrogate for the solver, which sizing fits to the readings around a defect."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import delayed
from torch import Tensor

from inspector.training.cache import load_or_compute
from inspector.training.export import write_bundle
from inspector.training.parallel import map_parallel
from inspector.training.ring.flaw_dataset import SolvedSpecimen
from inspector.training.ring.preparation import build_sizer_preparation
from inspector.training.step_trainer import Examples, StepSchedule, convert_to_batch, train_by_steps
from inspector_models import tensor_layouts as layout
from inspector_models.arrays import Floats
from inspector_models.bundle import Manifest
from inspector_models.networks.sizer import SizerNetwork
from inspector_models.physics.ring.conditions import LIFTOFF_RANGE_MM
from inspector_models.physics.ring.crack import CrackResponse
from inspector_models.physics.ring.response import FlawResponse, HeadResponse
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import CHANNEL_COUNT, SIZER_SOURCE_COUNT

EXAMPLE_DTYPE = np.dtype(
    [
        ("pose", "f4", 3),
        ("flaw", "f4", layout.SIZER_COLUMN_COUNT),
        ("field_ut", "f4", (SIZER_SOURCE_COUNT, CHANNEL_COUNT)),
        ("typical_ut", "f4"),  # the root mean square of this flaw's signal near the head
    ]
)
LIFTOFFS_PER_FLAW = 8
POSES_PER_LIFTOFF = 110
NEAR_RADII, FAR_RADII = 1.4, 3.2  # far poses are needed to subtract a neighbouring flaw's signal
FAR_POSE_PROBABILITY = 0.2
LIFTOFF_MARGIN_MM = 0.08
SOURCE_WEIGHTS = torch.tensor([1.0, 0.3, 0.3, 0.3])  # the coil, then the three axes of the ambient field
BATCH_SIZE = 256


def train_sizer(
    head: HeadResponse,
    specimens: list[SolvedSpecimen],
    step_count: int,
    command: str,
    directory: Path,
    cache_directory: Path,
) -> None:
    """Train a sizer for `head` on `specimens` for `step_count` steps, and write its bundle to `directory`.

    `command` is recorded in the manifest.
    """
    examples = build_sizer_examples(head, specimens, cache_directory)
    torch.manual_seed(0)
    network = SizerNetwork(head.rig, typical_ut=float(np.median(examples["typical_ut"])))
    schedule = StepSchedule(step_count, BATCH_SIZE, peak_learning_rate=5e-3, weight_decay=0.02)
    train_by_steps(
        "Training the sizer", network, examples, partial(_compute_loss, network), schedule, cache_directory
    )

    flaw_count = len(examples) // (LIFTOFFS_PER_FLAW * POSES_PER_LIFTOFF)
    sample = examples[:: len(examples) // 4000 + 1]
    with torch.no_grad():
        median_error = float(_compute_relative_errors(network, sample)[:, 0].median())
    manifest = Manifest(
        instrument="ring",
        rig=head.rig.model_dump(),
        preparation=build_sizer_preparation(head).model_dump(),
        classes={},
        training_command=command,
        trained_on=f"simulation only: {len(examples)} poses over {flaw_count} flaws",
        scores={"simulated_median_relative_error_in_training": round(median_error, 4)},
    )
    inputs = {name: sample[name][:BATCH_SIZE].copy() for name in ("pose", "flaw")}
    write_bundle(network, inputs, ["field_ut"], manifest, directory)


def build_sizer_examples(
    head: HeadResponse, specimens: list[SolvedSpecimen], cache_directory: Path
) -> Examples:
    """Return the signals at `head` of the rectangles and holes among `specimens`, at random poses.

    Each solved part of a long crack counts as a separate flaw.
    """
    responses = [
        response
        for specimen in specimens
        if specimen.flaw.shape in ("rectangle", "hole")
        for response in (
            vars(specimen.response).values()
            if isinstance(specimen.response, CrackResponse)
            else [specimen.response]
        )
    ]
    jobs = [
        delayed(load_or_compute)(cache_directory, _simulate_examples, head, response, index)
        for index, response in enumerate(responses)
    ]
    return np.concatenate(map_parallel("Simulating signals", jobs))


def compute_error_scale_ut(examples: Examples) -> Floats:
    """Return the scale of the relative error of each of `examples`: the coil's signal there and nearby."""
    scale_ut: Floats = (
        np.sqrt(np.mean(examples["field_ut"][:, 0] ** 2, axis=1)) + 0.3 * examples["typical_ut"]
    )
    return scale_ut


def _simulate_examples(head: HeadResponse, response: FlawResponse, seed: int) -> Examples:
    rng = np.random.default_rng([6, seed])
    rig, flaw = head.rig, response.flaw
    examples = np.zeros((LIFTOFFS_PER_FLAW, POSES_PER_LIFTOFF), EXAMPLE_DTYPE)
    min_mm, max_mm = np.add(LIFTOFF_RANGE_MM, (-LIFTOFF_MARGIN_MM, LIFTOFF_MARGIN_MM))
    strata = (np.arange(LIFTOFFS_PER_FLAW) + rng.random(LIFTOFFS_PER_FLAW)) / LIFTOFFS_PER_FLAW
    for group, liftoff_mm in zip(examples, min_mm + strata * (max_mm - min_mm), strict=True):
        max_distance_mm = rig.sensor_radius_mm * np.where(
            rng.random(POSES_PER_LIFTOFF) < FAR_POSE_PROBABILITY, FAR_RADII, NEAR_RADII
        )
        positions_mm = (
            max_distance_mm
            * rng.random(POSES_PER_LIFTOFF) ** 0.6
            * np.exp(2j * np.pi * rng.random(POSES_PER_LIFTOFF))
        )
        positions_mm += flaw.length_mm * rng.uniform(-0.3, 0.3, POSES_PER_LIFTOFF)
        poses = np.column_stack([positions_mm.real, positions_mm.imag, rng.uniform(0, 45, POSES_PER_LIFTOFF)])
        simulator = RingSimulator(head, response.mu_r, liftoff_mm)
        for source_index, (current, *ambient) in enumerate(np.eye(SIZER_SOURCE_COUNT)):
            field_ut = simulator.compute_flaw_field_ut(
                response, 0, 0, 0, poses, layout.SIZER_AMBIENT_UT * np.array(ambient), current
            )
            group["field_ut"][:, source_index] = field_ut.reshape(-1, CHANNEL_COUNT)
        group["pose"] = poses * [1, 1, np.pi / 180]
        group["typical_ut"] = np.sqrt(np.mean(group["field_ut"][:, 0] ** 2))
        group["flaw"][:, layout.SIZER_LIFTOFF_MM] = liftoff_mm
    columns = examples["flaw"].T
    columns[[layout.SIZER_LOG_LENGTH, layout.SIZER_LOG_WIDTH]] = np.log([flaw.length_mm, flaw.width_mm])[
        :, None, None
    ]
    columns[layout.SIZER_DEPTH_LOGIT] = layout.encode_depth_logit(flaw.depth_mm / rig.plate_thickness_mm)
    columns[layout.SIZER_LOG_MU_R] = np.log(response.mu_r / rig.plate_mu_r)
    # A through-wall flaw opens to both faces, so either side is a valid label.
    is_through = flaw.depth_mm == rig.plate_thickness_mm
    columns[layout.SIZER_IS_FAR] = rng.random(examples.T.shape) < 0.5 if is_through else flaw.side == "far"
    columns[layout.SIZER_IS_PIT] = flaw.shape == "hole"
    return examples.ravel()


def _mirror_randomly(examples: Examples, rng: np.random.Generator) -> Examples:
    """Mirror `examples` in place. Rectangles and holes are symmetric about both of their axes."""
    sensors = np.arange(SENSOR_COUNT)
    for axis, sensor_order in ((0, SENSOR_COUNT // 2 - sensors), (1, -sensors)):
        is_mirrored = rng.random(len(examples)) < 0.5
        examples["pose"][is_mirrored] *= [-1, 1, -1] if axis == 0 else [1, -1, -1]
        field_ut = examples["field_ut"][is_mirrored].reshape(-1, SIZER_SOURCE_COUNT, SENSOR_COUNT, 3)[
            :, :, sensor_order
        ]
        field_ut[..., 0] *= -1  # counter-clockwise becomes clockwise
        field_ut[:, 1 + axis] *= -1
        examples["field_ut"][is_mirrored] = field_ut.reshape(-1, SIZER_SOURCE_COUNT, CHANNEL_COUNT)
    return examples


def _compute_relative_errors(network: SizerNetwork, examples: Examples) -> Tensor:
    """Return the relative root-mean-square error of `network` for each example and source."""
    batch = convert_to_batch(examples)
    (field_ut,) = network(batch["pose"], batch["flaw"])
    errors_ut: Tensor = (field_ut - batch["field_ut"]).square().mean(dim=2).sqrt()
    return errors_ut / torch.from_numpy(compute_error_scale_ut(examples))[:, None]


def _compute_loss(network: SizerNetwork, examples: Examples, rng: np.random.Generator) -> Tensor:
    return (_compute_relative_errors(network, _mirror_randomly(examples, rng)) @ SOURCE_WEIGHTS).mean()
