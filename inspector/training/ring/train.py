"""`inspector train ring`: solves flaws, simulates scans, and trains the detector and the sizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import delayed

from inspector.formats.ground_truth import read_ground_truth
from inspector.formats.scans import ScanReader
from inspector.ring.preparation import Preparation
from inspector.training.cache import load_or_compute
from inspector.training.parallel import map_parallel
from inspector.training.qualify import Qualification, qualify, write_report
from inspector.training.ring import flaw_dataset
from inspector.training.ring.detector import calibrate_probabilities, train_detector, write_detector
from inspector.training.ring.detector_dataset import (
    build_examples,
    simulate_examples,
    simulate_paper_examples,
)
from inspector.training.ring.preparation import build_preparation, compute_noise_limit_ut, validate_head
from inspector.training.ring.radius_table import write_radius_table
from inspector.training.ring.sizer import train_sizer
from inspector.training.ring.trials import (
    ScanSettings,
    run_flaw_trials,
    run_sound_trials,
    simulate_field_examples,
)
from inspector.training.step_trainer import Examples
from inspector_models.bundle import SIZER_DIRECTORY, Manifest
from inspector_models.errors import InputError
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.rig import RingRig
from inspector_models.tensor_layouts import DEPTH_FRACTIONS

QUALIFICATION_DIRECTORY = "qualification"
HOLD_OUT_INTERVAL = 8  # every eighth group of examples is held out
PAPER_STEP_FACTOR = 3  # the paper's task has only four slots, so longer training cannot overfit
# The guaranteed slot is the first of these fractions of the wall whose noise limit reaches the minimum,
# which is the sensors' typical noise plus a margin.
GUARANTEED_DEPTH_FRACTIONS = (0.25, 0.375, 0.5, 0.625, 0.75)
MIN_NOISE_LIMIT_UT = 0.095
# Measured examples are repeated, up to the maximum, until they reach this fraction of the simulated ones.
MEASURED_FRACTION = 0.2
MAX_REPEAT_COUNT = 50


@dataclass(frozen=True)
class TrainingConfig:
    """The dataset sizes and the training lengths of one run."""

    slot_count: int
    outlier_count: int
    scans_per_specimen: int
    detector_step_count: int
    sizer_step_count: int
    field_slot_count: int


FULL_CONFIG = TrainingConfig(
    slot_count=200,
    outlier_count=112,
    scans_per_specimen=14,
    detector_step_count=60_000,
    sizer_step_count=30_000,
    field_slot_count=100,
)
QUICK_CONFIG = TrainingConfig(
    slot_count=3,
    outlier_count=1,
    scans_per_specimen=12,
    detector_step_count=1000,
    sizer_step_count=500,
    field_slot_count=2,
)


def train_ring(
    rig: RingRig,
    output_directory: Path,
    cache_directory: Path,
    quick: bool,
    command: str,
    measured_paths: Sequence[Path] = (),
) -> Manifest:
    """Train a detector and a sizer for `rig`, write them to `output_directory`, and return the manifest.

    `quick` selects a smoke test, and `command` is recorded in the manifests. `measured_paths` are scans with
    ground truth, which are added to the detector's training data.
    """
    config = QUICK_CONFIG if quick else FULL_CONFIG
    head = flaw_dataset.load_head_response(rig, cache_directory)
    preparation = _build_detector_preparation(head, cache_directory)
    measured_groups = [_read_measured_examples(path, preparation) for path in measured_paths]
    specimens = [flaw_dataset.draw_slot(rig, index) for index in range(config.slot_count)]
    specimens += [flaw_dataset.draw_outlier(rig, index) for index in range(config.outlier_count)]
    solved_specimens = flaw_dataset.solve_specimens(rig, specimens, cache_directory)
    sizer_directory = output_directory / SIZER_DIRECTORY
    train_sizer(head, solved_specimens, config.sizer_step_count, command, sizer_directory, cache_directory)
    write_radius_table(head, solved_specimens, preparation, sizer_directory, cache_directory)

    jobs = [
        delayed(load_or_compute)(
            cache_directory, simulate_examples, head, specimen, config.scans_per_specimen, [2, index]
        )
        for index, specimen in enumerate(solved_specimens)
    ]
    training_groups, held_out_examples = _hold_out_groups(map_parallel("Simulating scans", jobs))
    examples = np.concatenate(training_groups)
    trained_on = f"simulation only: {len(examples)} readings of {len(training_groups)} specimens"
    if measured_groups:
        measured_count = sum(map(len, measured_groups))
        repeat_count = int(np.clip(MEASURED_FRACTION * len(examples) / measured_count, 1, MAX_REPEAT_COUNT))
        examples = np.concatenate([examples, *measured_groups * repeat_count])
        trained_on = (
            f"{trained_on.replace(' only', '')}; "
            f"measured: {measured_count} readings of {len(measured_groups)} scans"
        )
    network = train_detector(
        rig, examples, config.detector_step_count, uniform_angle_prior=True, cache_directory=cache_directory
    )
    slots = flaw_dataset.solve_field_slots(rig, config.field_slot_count, cache_directory)
    jobs = [delayed(simulate_field_examples)(head, slot, [10, index]) for index, slot in enumerate(slots)]
    calibrate_probabilities(rig, network, np.concatenate(map_parallel("Calibrating", jobs)))
    return write_detector(network, rig, preparation, held_out_examples, command, trained_on, output_directory)


def train_paper_slots(
    rig: RingRig, output_directory: Path, cache_directory: Path, quick: bool, command: str
) -> Manifest:
    """Like `train_ring`, but train only the detector, on the ring paper's slots, angles and noise."""
    config = QUICK_CONFIG if quick else FULL_CONFIG
    head = flaw_dataset.load_head_response(rig, cache_directory)
    preparation = _build_detector_preparation(head, cache_directory)
    slots = flaw_dataset.solve_specimens(
        rig, [flaw_dataset.make_paper_slot(rig, fraction) for fraction in DEPTH_FRACTIONS], cache_directory
    )
    jobs = [
        delayed(load_or_compute)(
            cache_directory, simulate_paper_examples, head, slots, 2 * config.scans_per_specimen, [7, index]
        )
        for index in range(1 + config.slot_count // 2)
    ]
    training_groups, held_out_examples = _hold_out_groups(map_parallel("Simulating scans", jobs))
    examples = np.concatenate(training_groups)
    network = train_detector(
        rig,
        examples,
        PAPER_STEP_FACTOR * config.detector_step_count,
        uniform_angle_prior=False,
        cache_directory=cache_directory,
    )
    trained_on = f"simulation only: {len(examples)} readings of the paper's {len(slots)} slots"
    return write_detector(network, rig, preparation, held_out_examples, command, trained_on, output_directory)


def qualify_by_simulation(
    rig: RingRig, model_directory: Path, cache_directory: Path, quick: bool
) -> Qualification:
    """Qualify the model in `model_directory` on sound plate and on slots that it was not trained on.

    The report is written to a subdirectory of `model_directory`. `quick` selects a smoke test.
    """
    config = QUICK_CONFIG if quick else FULL_CONFIG
    head = flaw_dataset.load_head_response(rig, cache_directory)
    settings = ScanSettings(pitch_mm=0.2 * rig.sensor_radius_mm)
    slots = flaw_dataset.solve_field_slots(rig, config.field_slot_count, cache_directory)
    trials = run_flaw_trials(head, model_directory, slots, 1, settings, seed=8)
    trials += run_sound_trials(head, model_directory, 0.005 * config.field_slot_count, settings, seed=9)
    qualification = qualify(trials, "simulated", model_directory.name, rig.plate_thickness_mm)
    write_report(qualification, model_directory / QUALIFICATION_DIRECTORY)
    return qualification


def _hold_out_groups(groups: list[Examples]) -> tuple[list[Examples], Examples]:
    """Return the training groups and the held-out examples. Groups stay whole: their rows are correlated."""
    training_groups = [group for index, group in enumerate(groups) if index % HOLD_OUT_INTERVAL]
    return training_groups, np.concatenate(groups[::HOLD_OUT_INTERVAL])


def _build_detector_preparation(head: HeadResponse, cache_directory: Path) -> Preparation:
    """Return the preparation for `head`, with the shallowest detectable slot and its noise limit."""
    validate_head(head)
    preparation = build_preparation(head)
    for depth_fraction in GUARANTEED_DEPTH_FRACTIONS:
        (slot,) = flaw_dataset.solve_specimens(
            head.rig, [flaw_dataset.make_guaranteed_slot(head.rig, depth_fraction)], cache_directory
        )
        noise_limit_ut = compute_noise_limit_ut(head, preparation, slot)
        if noise_limit_ut >= MIN_NOISE_LIMIT_UT:
            return preparation.model_copy(
                update={"slot_depth_mm": slot.flaw.depth_mm, "max_noise_ut": noise_limit_ut}
            )
    raise InputError(
        f"rig.ring: even a far-side slot {slot.flaw.depth_mm:g} mm deep would not be detectable above the "
        "sensor noise",
        code="invalid_config",
        expected=f"a noise limit of at least {MIN_NOISE_LIMIT_UT:g} µT",
        actual=f"{noise_limit_ut:g} µT",
        hint="raise coil_ampere_turns, or use a smaller ring",
    )


def _read_measured_examples(path: Path, preparation: Preparation) -> Examples:
    examples = build_examples(list(ScanReader(path)), preparation, read_ground_truth(path))
    if not len(examples):
        raise InputError(
            f"{path}: none of its readings is valid for this rig",
            code="insufficient_data",
            hint="run `inspector analyze` on it to see the reasons",
        )
    return examples
