"""`train`, `qualify` and `reproduce`: the commands that need the `train` extra."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from inspector.cli.formatting import Result, ResultPrinter, print_notice
from inspector.cli.options import ModelOption, RigConfigOption, UmPerPxOption
from inspector.errors import ServiceError
from inspector_models.errors import InputError

app = typer.Typer()

NETWORK_NAMES = "alexnet, googlenet, vgg16, resnet50, inception_v3"
PREPROCESSING_NAMES = "raw, clahe, extraction, per-image"

CacheOption = Annotated[
    Path | None,
    typer.Option(
        "--cache", metavar="DIR", help="Stores finished steps, so that an interrupted run can resume."
    ),
]
ProcessCountOption = Annotated[
    int | None, typer.Option("--jobs", min=1, help="The number of processes. Default: one per core.")
]
QuickOption = Annotated[
    bool, typer.Option("--quick", help="Run a smoke test, whose results must not be used.")
]


class Paper(StrEnum):
    """The papers that `reproduce` implements."""

    RING = "ring"
    MONDI = "mondi"


class DataOrigin(StrEnum):
    """The values of `qualify --origin`."""

    SIMULATED = "simulated"
    MEASURED = "measured"


@contextmanager
def _require_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        # Not an InputError: the exit status for a missing dependency is 1.
        raise ServiceError(
            f"{error.name} is missing",
            code="missing_dependency",
            hint='in the project\'s directory, run: pip install ".[train]"',
        ) from error


def _reject_options(applies_to: str, **options: object) -> None:
    """Raise InputError if any of `options`, which are named after their flags, was given."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} is only for {applies_to}", code="invalid_option")


@app.command("train")
def train_model(
    source: Annotated[
        str,
        typer.Argument(
            metavar="ring|optic|DIR",
            help="An instrument to simulate, or a directory with one subdirectory of images per class.",
        ),
    ],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for the model.")
    ],
    config_path: RigConfigOption = None,
    cache_directory: CacheOption = None,
    process_count: ProcessCountOption = None,
    is_quick: QuickOption = False,
    use_paper_slots: Annotated[
        bool, typer.Option("--paper-slots", help="Ring: train on the slots of the ring paper.")
    ] = False,
    measured_sources: Annotated[
        list[str] | None,
        typer.Option(
            "--measured", metavar="SCANS", help="Ring: add a scan with known defects, or a directory of them."
        ),
    ] = None,
    network: Annotated[
        str | None, typer.Option("--network", help=f"Images: resnet18 (the default), {NETWORK_NAMES}.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option("--weights", help="Images: the pretrained weights' name, a file, or none.")
    ] = None,
    preprocessing: Annotated[
        str | None, typer.Option("--preparation", help=f"Images: the preprocessing: {PREPROCESSING_NAMES}.")
    ] = None,
    sound_class: Annotated[
        str | None, typer.Option("--sound", help="Images: the class that means defect-free steel.")
    ] = None,
    epoch_count: Annotated[
        int | None, typer.Option("--epochs", min=1, help="Images: the epoch count.")
    ] = None,
    um_per_px: UmPerPxOption = None,
) -> None:
    """Train and export a model, from simulation or from your own images. Needs the train extra."""
    is_instrument = source in ("ring", "optic")
    if source != "ring":
        _reject_options("the ring", paper_slots=use_paper_slots, measured=measured_sources)
    if is_instrument:
        _reject_options(
            "a directory of images",
            network=network,
            weights=weights,
            preparation=preprocessing,
            sound=sound_class,
            epochs=epoch_count,
            um_per_px=um_per_px,
        )
    with _require_train_extra():
        from inspector.training import runs

        run = runs.RunOptions(output_directory, cache_directory, process_count, is_quick)
        if is_instrument:
            runs.train_instrument_model(source, run, config_path, use_paper_slots, measured_sources or [])
        else:
            options = runs.ImageTrainingOptions(
                network, weights, preprocessing, sound_class, epoch_count, um_per_px
            )
            runs.train_image_model(Path(source), run, config_path, options)


@app.command("qualify")
def qualify_ring(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="A scan with known defects, a directory of them, or a table of results."
        ),
    ],
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write the report and plots to DIR.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    model: ModelOption = None,
    config_path: RigConfigOption = None,
    origin: Annotated[
        DataOrigin | None, typer.Option("--origin", help="State in the report how the data was obtained.")
    ] = None,
    size_column: Annotated[
        str | None, typer.Option("--size-column", help="Tables: the column that holds the defect's size.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option("--threshold", help="Tables: the response that counts as a detection.")
    ] = None,
    floor: Annotated[
        float | None, typer.Option("--floor", help="Tables: the smallest measurable response.")
    ] = None,
    ceiling: Annotated[
        float | None,
        typer.Option("--ceiling", help="Tables: the response at which the instrument saturates."),
    ] = None,
    process_count: ProcessCountOption = None,
) -> None:
    """Measure the ring's detection, false calls and sizing on known defects. Needs the train extra."""
    with _require_train_extra():
        from inspector.config.loader import load_config
        from inspector.training.qualify import Origin, format_qualification, qualify, write_report
        from inspector.training.qualify.sources import require_safe_output_directory, resolve_sources
        from inspector.training.qualify.table_study import TableOptions, analyze_table, write_study
        from inspector.training.qualify.trials import run_trials, summarize_trial

    config = load_config(config_path)
    model, rig = model or config.service.ring_model, config.rig.ring
    origins: dict[DataOrigin | None, Origin] = {
        DataOrigin.SIMULATED: "simulated",
        DataOrigin.MEASURED: "measured",
    }
    stated_origin = origins.get(origin)
    table_options = TableOptions(size_column, threshold, floor, ceiling)
    files = resolve_sources(sources)
    if output_directory:
        require_safe_output_directory(files, output_directory)

    def study_table(path: Path) -> Result:
        study = analyze_table(path, table_options, stated_origin)
        if output_directory:
            write_study(study, output_directory)
        return study.model_dump(mode="json")

    scans = [file for file in files if not file.is_table]
    outcomes = run_trials(scans, model, rig, process_count)
    printer = ResultPrinter(as_json, _format_source_result)
    trials = []
    for file in files:
        if file.is_table:
            printer.print_result(str(file.path), partial(study_table, file.path))
        elif isinstance(outcome := next(outcomes), InputError):
            printer.print_error(str(file.path), outcome)
        else:
            trials.append(outcome)
            printer.print_result(str(file.path), partial(summarize_trial, outcome))

    # A qualification of only the usable scans could overstate the performance.
    if 0 < len(trials) < len(scans):
        print_notice(f"no qualification, because {len(scans) - len(trials)} input(s) cannot be used")
    elif trials:
        qualification = qualify(trials, stated_origin, model, rig.plate_thickness_mm)
        record = {"qualification": qualification.model_dump(mode="json")}
        print(json.dumps(record) if as_json else f"\n{format_qualification(qualification)}", flush=True)
        if output_directory:
            write_report(qualification, output_directory)
    printer.exit_on_errors()


def _format_source_result(result: Result) -> str:
    from inspector.training.qualify.table_study import TableStudy, format_study

    if "detection" in result:
        return format_study(TableStudy.model_validate(result))
    return (
        f"{result['source']}: found {result['found']} of {result['known']}, "
        f"{result['false_calls']} false call(s) in {result['inspected_mm2']:.0f} mm² inspected"
    )


@app.command("reproduce")
def reproduce_paper(
    paper: Paper,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for the tables, images and models.")
    ],
    cache_directory: CacheOption = None,
    process_count: ProcessCountOption = None,
    is_quick: QuickOption = False,
    is_full: Annotated[
        bool, typer.Option("--full", help="MONDI: use the paper's training settings, which need a GPU.")
    ] = False,
    networks: Annotated[
        list[str] | None, typer.Option("--network", help=f"MONDI: train only these of {NETWORK_NAMES}.")
    ] = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(
            "--weights",
            metavar="NETWORK=SOURCE",
            help="MONDI: the pretrained weights' name, a file, or none.",
        ),
    ] = None,
    preprocessing_methods: Annotated[
        list[str] | None,
        typer.Option("--preparation", help=f"MONDI: use only these of {PREPROCESSING_NAMES}."),
    ] = None,
    exports: Annotated[
        list[str] | None,
        typer.Option("--export", help="MONDI: a model to export, such as clahe-ensemble or raw-vgg16."),
    ] = None,
    image_directory: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", help="MONDI: use these images instead of simulated ones."),
    ] = None,
    um_per_px: UmPerPxOption = None,
) -> None:
    """Run a paper's method, and compare its results with the published ones. Needs the train extra."""
    if paper is Paper.RING:
        _reject_options(
            "mondi",
            full=is_full,
            network=networks,
            weights=weights,
            preparation=preprocessing_methods,
            export=exports,
            images=image_directory,
            um_per_px=um_per_px,
        )
    with _require_train_extra():
        from inspector.training.reproductions import MondiOptions, reproduce_mondi_paper, reproduce_ring_paper
        from inspector.training.runs import RunOptions

        run = RunOptions(output_directory, cache_directory, process_count, is_quick)
        if paper is Paper.RING:
            reproduce_ring_paper(run)
        else:
            options = MondiOptions(
                is_full=is_full,
                networks=networks or [],
                weights=weights or [],
                preprocessing_methods=preprocessing_methods or [],
                exports=exports or [],
                image_directory=image_directory,
                um_per_px=um_per_px,
            )
            reproduce_mondi_paper(run, options)
    if is_quick:
        print("A quick run only shows that each step works; its scores are not meaningful.")
