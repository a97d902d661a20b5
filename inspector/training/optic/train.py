"""`inspector train optic`: solves and renders specimens, then trains, exports and scores both networks."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import delayed

from inspector.training.cache import load_or_compute
from inspector.training.export import write_bundle, write_manifest
from inspector.training.optic import finder_dataset, shaper_dataset
from inspector.training.optic.evaluation import compute_scores, run_paper_trials, run_trials
from inspector.training.optic.losses import compute_finder_loss, compute_shaper_loss
from inspector.training.optic.paper_dataset import (
    SPECIMENS,
    PaperImage,
    render_paper_images,
    split_paper_images,
)
from inspector.training.optic.scenes import PREPARATION, Specimen, draw_specimen, draw_trial_specimen
from inspector.training.optic.shaper_dataset import FinderReference
from inspector.training.parallel import map_parallel
from inspector.training.step_trainer import Examples, StepSchedule, train_by_steps
from inspector_models.bundle import FINDER_DIRECTORY, Bundle, Manifest
from inspector_models.networks.optic import FinderNetwork, ShaperNetwork
from inspector_models.rig import OpticRig, load_reference_rig
from inspector_models.tensor_layouts import FINDER_CLASSES, SLOT_SHAPES

EXPORT_CHECK_EXAMPLE_COUNT = 8


@dataclass(frozen=True)
class TrainingConfig:
    """The dataset sizes and the training lengths of one run. Scenes and trials are counted per specimen."""

    specimen_count: int
    finder_scene_count: int
    finder_step_count: int
    shaper_scene_count: int
    shaper_step_count: int
    trial_specimen_count: int
    trial_count: int


FULL_CONFIG = TrainingConfig(540, 20, 22_000, 80, 50_000, 100, 10)
QUICK_CONFIG = TrainingConfig(5, 20, 250, 10, 100, 2, 3)


def train_optic(
    rig: OpticRig, output_directory: Path, cache_directory: Path, quick: bool, command: str
) -> Manifest:
    """Train a finder and a shaper for `rig`, write them to `output_directory`, and return the manifest.

    `quick` selects a smoke test, and `command` is recorded in the manifests.
    """
    config = QUICK_CONFIG if quick else FULL_CONFIG
    specimens = [draw_specimen(rig, index) for index in range(config.specimen_count)]
    trial_specimens = [draw_trial_specimen(rig, index) for index in range(config.trial_specimen_count)]
    map_parallel(
        "Solving specimens",
        [delayed(_cache_response)(specimen, cache_directory) for specimen in specimens + trial_specimens],
    )
    # The paper's images are valid only for the reference rig.
    uses_paper_images = rig == load_reference_rig().optic and not quick
    paper_split = split_paper_images(render_paper_images(cache_directory, False) if uses_paper_images else [])
    paper_groups = [
        images
        for name in SPECIMENS
        if (images := [image for image in paper_split["training"] if image.specimen == name])
    ]
    manifest = Manifest(
        instrument="optic",
        rig=rig.model_dump(),
        preparation=PREPARATION.model_dump(),
        classes={},
        training_command=command,
        trained_on=f"simulation only: {len(specimens)} specimens, and {len(paper_split['training'])} images "
        "of the MONDI paper's specimens",
        scores={},
    )
    finder_directory = output_directory / FINDER_DIRECTORY
    _train_finder(specimens, paper_groups, config, manifest, finder_directory, cache_directory)
    finder_reference = FinderReference.from_bundle(Bundle(str(finder_directory.resolve()), rig))
    manifest = _train_shaper(
        specimens, paper_groups, config, finder_reference, manifest, output_directory, cache_directory
    )

    # The scores are measured on the exported graph, so they are added to its manifest afterwards.
    jobs = [
        delayed(run_trials)(specimen, cache_directory, config.trial_count, [2, index], rig, output_directory)
        for index, specimen in enumerate(trial_specimens)
    ]
    jobs.append(delayed(run_paper_trials)(paper_split["test"], rig, output_directory))
    manifest.scores = compute_scores(chain.from_iterable(map_parallel("Scoring", jobs)))
    write_manifest(manifest, output_directory)
    return manifest


def _cache_response(specimen: Specimen, cache_directory: Path) -> None:
    """Solve `specimen` without returning its response: all the responses would take 0.5 GB of memory."""
    specimen.load_response(cache_directory)


def _train_finder(
    specimens: list[Specimen],
    paper_groups: list[list[PaperImage]],
    config: TrainingConfig,
    manifest: Manifest,
    output_directory: Path,
    cache_directory: Path,
) -> None:
    # Each specimen has its own seed, so the results do not depend on the number of workers.
    tasks = [
        partial(
            finder_dataset.simulate_examples, specimen, cache_directory, config.finder_scene_count, [7, index]
        )
        for index, specimen in enumerate(specimens)
    ]
    tasks += [
        partial(
            finder_dataset.simulate_far_side_examples,
            specimen,
            cache_directory,
            config.finder_scene_count // 4,
            [6, index],
        )
        for index, specimen in enumerate(specimens)
        if specimen.flaw.shape != "hole"
    ]
    tasks += [
        partial(finder_dataset.build_paper_examples, images, [8, index])
        for index, images in enumerate(paper_groups)
    ]
    examples = _render_examples("Rendering for the finder", tasks, cache_directory)
    torch.manual_seed(0)
    network = FinderNetwork(PREPARATION.finder_px)
    schedule = StepSchedule(config.finder_step_count, batch_size=128, weight_decay=0.05)
    train_by_steps(
        "Training the finder",
        network,
        examples,
        partial(compute_finder_loss, network),
        schedule,
        cache_directory,
    )
    finder_manifest = manifest.model_copy(update={"classes": {"finding": list(FINDER_CLASSES)}})
    write_bundle(
        network,
        _select_check_inputs(examples, np.s_[:]),
        ["log_p", "estimate", "spreads"],
        finder_manifest,
        output_directory,
    )


def _train_shaper(
    specimens: list[Specimen],
    paper_groups: list[list[PaperImage]],
    config: TrainingConfig,
    finder_reference: FinderReference,
    manifest: Manifest,
    output_directory: Path,
    cache_directory: Path,
) -> Manifest:
    """Train and export the shaper, and return its manifest as written."""
    slots = [specimen for specimen in specimens if specimen.flaw.shape != "hole"]
    tasks = [
        partial(
            shaper_dataset.simulate_examples,
            slot,
            cache_directory,
            config.shaper_scene_count,
            [4, index],
            finder_reference,
        )
        for index, slot in enumerate(slots)
    ]
    paper_slot_groups = [images for images in paper_groups if images[0].flaw.shape != "hole"]
    tasks += [
        partial(shaper_dataset.build_paper_examples, images, [5, index], finder_reference)
        for index, images in enumerate(paper_slot_groups)
    ]
    examples = _render_examples("Rendering for the shaper", tasks, cache_directory)
    torch.manual_seed(0)
    network = ShaperNetwork(PREPARATION.shaper_px)
    schedule = StepSchedule(
        config.shaper_step_count, batch_size=48, peak_learning_rate=3e-3, weight_decay=0.05
    )
    train_by_steps(
        "Training the shaper",
        network,
        examples,
        partial(compute_shaper_loss, network),
        schedule,
        cache_directory,
    )
    shaper_manifest = manifest.model_copy(update={"classes": {"shape": list(SLOT_SHAPES)}})
    return write_bundle(
        network,
        _select_check_inputs(examples, np.s_[:, shaper_dataset.LOOK]),
        ["log_p", "estimate", "spreads", "profile"],
        shaper_manifest,
        output_directory,
        dynamic_axis_count=2,
    )


def _render_examples(description: str, tasks: list[partial[Examples]], cache_directory: Path) -> Examples:
    return np.concatenate(
        map_parallel(description, [delayed(load_or_compute)(cache_directory, task) for task in tasks])
    )


def _select_check_inputs(examples: Examples, index: Any) -> dict[str, Any]:
    """Return the network inputs of the first `examples`, sliced by `index`, for verifying the export."""
    return {
        name: examples[name][:EXPORT_CHECK_EXAMPLE_COUNT][index].astype(np.float32)
        for name in ("crops", "conditions")
    }
