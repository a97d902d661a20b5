"""Complete training runs, from the options of `inspector train` to an exported model and a printed summary.

Each function imports its own training code, which takes seconds to load.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from joblib import cpu_count, parallel_config

from inspector.analysis.images import resolve_um_per_px
from inspector.config.loader import load_config
from inspector.optic.whole_image.preprocessing import parse_preprocessing_method
from inspector.training.cache import create_run_directories
from inspector.training.qualify import format_qualification
from inspector.training.qualify.sources import resolve_sources
from inspector_models.errors import InputError

DEFAULT_NETWORK = "resnet18"


@dataclass(frozen=True)
class RunOptions:
    """The options that every training run and reproduction takes."""

    output_directory: Path
    cache_directory: Path | None  # None selects the user's cache.
    process_count: int | None  # None selects one process per core.
    is_quick: bool


@dataclass(frozen=True)
class ImageTrainingOptions:
    """The options for training on a directory of images. None selects the default."""

    network: str | None
    weights: str | None
    preprocessing: str | None
    sound_class: str | None
    epoch_count: int | None
    um_per_px: float | None


def train_instrument_model(
    instrument: str,
    run: RunOptions,
    config_path: Path | None,
    use_paper_slots: bool,
    measured_sources: list[str],
) -> None:
    """Train the model of `instrument` ("ring" or "optic") by simulating the rig in `config_path`.

    For the ring, `use_paper_slots` selects the ring paper's task, and `measured_sources` adds measured scans.
    """
    from inspector.training.optic.train import train_optic
    from inspector.training.ring.train import qualify_by_simulation, train_paper_slots, train_ring

    rig = load_config(config_path).rig
    if use_paper_slots and measured_sources:
        raise InputError("--paper-slots cannot be combined with --measured", code="invalid_option")
    scan_paths = _resolve_scan_paths(measured_sources)
    output_directory = run.output_directory
    cache_directory = create_run_directories(run.cache_directory, output_directory)
    flags = {
        f"--config {config_path.name}" if config_path else "": config_path,
        "--paper-slots": use_paper_slots,
        "--measured SCANS": measured_sources,
        "--quick": run.is_quick,
    }
    command = " ".join(["inspector train", instrument, *(flag for flag, value in flags.items() if value)])
    process_count = run.process_count or cpu_count()
    torch.set_num_threads(process_count)
    with parallel_config(n_jobs=process_count):
        if instrument == "optic":
            manifest = train_optic(rig.optic, output_directory, cache_directory, run.is_quick, command)
        elif use_paper_slots:
            manifest = train_paper_slots(rig.ring, output_directory, cache_directory, run.is_quick, command)
        else:
            manifest = train_ring(
                rig.ring, output_directory, cache_directory, run.is_quick, command, scan_paths
            )
        print(f"{output_directory}: trained on {manifest.trained_on}")
        for name, score in manifest.scores.items():
            print(f"  {name}: {score:g}")
        if instrument == "ring" and not use_paper_slots:
            qualification = qualify_by_simulation(rig.ring, output_directory, cache_directory, run.is_quick)
            print(format_qualification(qualification))


def _resolve_scan_paths(sources: list[str]) -> list[Path]:

    files = resolve_sources(sources)
    for file in files:
        if file.error_message or file.is_table:
            raise InputError(f"{file.path}: {file.error_message or 'not a scan'}", code="invalid_dataset")
    return [file.path for file in files]


def train_image_model(
    image_directory: Path, run: RunOptions, config_path: Path | None, options: ImageTrainingOptions
) -> None:
    """Fine-tune a classifier on `image_directory`, which has one subdirectory of images per class."""
    from inspector.training.images.backbones import list_scratch_notices, parse_backbones
    from inspector.training.images.dataset import read_image_dataset
    from inspector.training.images.export import Provenance
    from inspector.training.images.fine_tuning import (
        DEFAULT_EPOCH_COUNT,
        REPORT_FILE,
        FineTuningConfig,
        fine_tune_model,
        write_report,
    )

    config = load_config(config_path)
    weights = [options.weights] if options.weights else []
    (backbone,) = parse_backbones([options.network or DEFAULT_NETWORK], weights)
    fine_tuning_config = FineTuningConfig(
        backbone,
        parse_preprocessing_method(options.preprocessing or "raw"),
        options.epoch_count or (1 if run.is_quick else DEFAULT_EPOCH_COUNT),
        resolve_um_per_px(options.um_per_px, config),
    )
    dataset = read_image_dataset(image_directory, options.sound_class)
    output_directory = run.output_directory
    cache_directory = create_run_directories(run.cache_directory, output_directory)
    for notice in list_scratch_notices([backbone]):
        print(notice, file=sys.stderr)

    name = image_directory.resolve().name
    command = (
        f"inspector train {name} --network {backbone.name} --weights {Path(backbone.weights).name} "
        f"--preparation {fine_tuning_config.method} --epochs {fine_tuning_config.epoch_count}"
    ) + (f" --sound {options.sound_class}" if options.sound_class else "")
    trained_on = f"the directory {name} ({len(dataset.images)} images), with {backbone.description}"
    torch.set_num_threads(run.process_count or cpu_count())
    provenance = Provenance(config.rig.optic, command, trained_on)
    result = fine_tune_model(dataset, fine_tuning_config, provenance, output_directory, cache_directory)
    print(write_report(result, trained_on, output_directory))
    print(f"The model is in {output_directory}, and this report is {output_directory / REPORT_FILE}.")
