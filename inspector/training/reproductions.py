"""Complete reproductions of the two papers, from the options of `inspector reproduce` to a printed summary.

Each function imports its own training code, which takes seconds to load.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from joblib import cpu_count, parallel_config

from inspector.analysis.images import resolve_um_per_px
from inspector.config.loader import load_config
from inspector.optic.whole_image.preprocessing import PREPROCESSING_METHODS, parse_preprocessing_method
from inspector.training.cache import create_run_directories
from inspector.training.runs import RunOptions
from inspector_models.errors import InputError


@dataclass(frozen=True)
class MondiOptions:
    """The options of the MONDI paper's reproduction. An empty list selects the default."""

    is_full: bool
    networks: list[str]
    weights: list[str]
    preprocessing_methods: list[str]
    exports: list[str]
    image_directory: Path | None  # None selects simulated images.
    um_per_px: float | None


def reproduce_ring_paper(run: RunOptions) -> None:
    """Reproduce the ring paper on simulated data, and write its report and model as `run` specifies."""
    from inspector.training.papers.ring import report, reproduction

    output_directory = run.output_directory
    model_directory = output_directory / reproduction.MODEL_DIRECTORY
    cache_directory = create_run_directories(run.cache_directory, output_directory, model_directory)
    # These networks are too small to use several threads efficiently, so each core gets its own process.
    torch.set_num_threads(1)
    with parallel_config(n_jobs=run.process_count or cpu_count()):
        results = reproduction.reproduce_paper(output_directory, cache_directory, run.is_quick)
    print(report.format_summary(results))
    report_path = output_directory / reproduction.REPORT_FILE
    print(f"All data is simulated. The report is {report_path}, and the model is in {model_directory}.")


def reproduce_mondi_paper(run: RunOptions, options: MondiOptions) -> None:
    """Reproduce the MONDI paper with `options`, and write its report and models as `run` specifies."""
    from inspector.training.images.backbones import list_scratch_notices, parse_backbones
    from inspector.training.papers.mondi import report, reproduction
    from inspector.training.papers.mondi.dataset import read_dataset, simulate_dataset
    from inspector.training.papers.mondi.models import select_training_config
    from inspector.training.papers.mondi.published import ENSEMBLE, NETWORKS

    if options.um_per_px is not None and not options.image_directory:
        raise InputError("--um-per-px requires --images", code="invalid_option")
    config = load_config(None)
    method_names = options.preprocessing_methods or PREPROCESSING_METHODS
    methods = list(dict.fromkeys(map(parse_preprocessing_method, method_names)))
    # The CLAHE ensemble is the paper's best model, so it is the default if this run trains it.
    default_export = f"{'clahe' if 'clahe' in methods else methods[0]}-{ENSEMBLE}"
    study = reproduction.Study(
        command=_format_mondi_command(run.is_quick, options),
        rig=config.rig.optic,
        training_config=select_training_config(options.is_full, run.is_quick),
        methods=methods,
        backbones=parse_backbones(options.networks or list(NETWORKS), options.weights),
        exports=[export.lower() for export in options.exports] or [default_export],
    )
    output_directory = run.output_directory
    cache_directory = create_run_directories(
        run.cache_directory, output_directory, output_directory / reproduction.MODELS_DIRECTORY
    )
    for backbone in study.backbones:
        backbone.validate_weights()
    for notice in list_scratch_notices(study.backbones):
        print(notice, file=sys.stderr)

    process_count = run.process_count or cpu_count()
    torch.set_num_threads(process_count)
    with parallel_config(n_jobs=process_count):
        if options.image_directory:
            dataset = read_dataset(options.image_directory, resolve_um_per_px(options.um_per_px, config))
        else:
            dataset = simulate_dataset(cache_directory, run.is_quick)
        results = reproduction.reproduce_paper(study, dataset, output_directory, cache_directory)
    print(report.format_summary(results))
    model_paths = ", ".join(str(output_directory / directory) for directory in results.exported)
    report_path = output_directory / reproduction.REPORT_FILE
    print(f"This run used {results.pictures}. The report is {report_path}. Exported: {model_paths}")


def _format_mondi_command(is_quick: bool, options: MondiOptions) -> str:
    """Return the command line for the report and the manifests, without this computer's paths."""
    words = ["inspector reproduce mondi"]
    words += [flag for flag, is_set in (("--full", options.is_full), ("--quick", is_quick)) if is_set]
    words += [f"--network {name}" for name in options.networks]
    for weights_option in options.weights:
        name, separator, source = weights_option.rpartition("=")
        words.append(f"--weights {name}{separator}{Path(source).name}")
    words += [f"--preparation {name}" for name in options.preprocessing_methods]
    if options.image_directory:
        words.append(f"--images {options.image_directory.resolve().name}")
    return " ".join(words)
