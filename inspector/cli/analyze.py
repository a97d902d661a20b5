"""`analyze`, `replay` and `classify`: offline analysis of scans, recordings and images."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import Result, ResultPrinter, format_defect, format_sizes, track_progress
from inspector.cli.options import (
    JsonOption,
    ModelOption,
    RigConfigOption,
    RobotConfigOption,
    UmPerPxOption,
    get_jobs_directory,
)
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.analysis.scans import Analysis

app = typer.Typer()


@app.command("analyze")
def analyze_scans(
    sources: Annotated[list[str], typer.Argument(metavar="SCAN...")],
    as_json: JsonOption = False,
    cell_directory: Annotated[
        Path | None,
        typer.Option("--cells", metavar="DIR", help="Write each scan's map cells to a CSV file in DIR."),
    ] = None,
    model: ModelOption = None,
    config_path: RigConfigOption = None,
) -> None:
    """Find the defects in the ring's scan files or recordings."""
    from inspector.analysis.scan_files import analyze_scan_file, plan_cell_paths
    from inspector.config.loader import load_config
    from inspector.storage.calibrations import load_calibration
    from inspector.storage.quota import is_recording
    from inspector_models.bundle import Bundle

    config = load_config(config_path)
    cell_paths = plan_cell_paths(sources, cell_directory) if cell_directory else {}
    # A recording contains its own rig and calibration, so only scan files need those of the configuration.
    if scan_sources := {source for source in sources if not is_recording(Path(source))}:
        bundle = Bundle(model or config.service.ring_model, config.rig.ring)
        calibration = load_calibration(config).ring if config_path else None

    def analyze_source(source: str) -> Result:
        path, cell_path = Path(source), cell_paths.get(source)
        if source in scan_sources:
            analysis = analyze_scan_file(
                path, bundle, config.rig.ring, calibration, cell_path, track_progress
            )
        else:
            from inspector.analysis.replay import analyze_recording

            analysis = analyze_recording(path, model, cell_path, track_progress)
        return _serialize_analysis(analysis)

    printer = ResultPrinter(as_json, _format_analysis)
    for source in sources:
        printer.print_result(source, partial(analyze_source, source))
    printer.exit_on_errors()


def _serialize_analysis(analysis: Analysis) -> Result:
    return {
        "defects": [defect.model_dump() for defect in analysis.defects],
        "coverage": analysis.coverage.model_dump(),
        "warnings": analysis.warnings,
    }


def _format_analysis(result: Result) -> str:
    coverage = result["coverage"]
    gap_area_mm2 = sum(gap["area_mm2"] for gap in coverage["gaps"])
    min_depth_mm = coverage["slot_depth_mm"]
    sensitivity = f" for slots at least {min_depth_mm:g} mm deep" if min_depth_mm else ""
    lines = [
        f"{result['source']}: {len(result['defects'])} defect(s) in {coverage['inspected_mm2']:.0f} mm² "
        f"inspected{sensitivity}; {gap_area_mm2:.0f} mm² not inspected"
    ]
    lines += [f"  {format_defect(defect)}" for defect in result["defects"]]
    return "\n".join(lines + [f"  warning: {warning}" for warning in result["warnings"]])


@app.command("replay")
def replay_jobs(
    context: typer.Context,
    sources: Annotated[
        list[str], typer.Argument(metavar="JOB...", help="A job's id, name or directory, or an MCAP file.")
    ],
    as_json: JsonOption = False,
    ring_model: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="The ring's model. Default: the job's.")
    ] = None,
    optic_model: Annotated[
        str | None,
        typer.Option("--optic-model", metavar="NAME", help="The camera's model. Default: the job's."),
    ] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Save each result as a new job in DIR.")
    ] = None,
    config_path: RobotConfigOption = None,
) -> None:
    """Analyse a recorded job again, with its original models or with newer ones."""
    from inspector.analysis.replay import replay_job
    from inspector.storage.job_index import find_job
    from inspector.storage.quota import is_recording

    jobs_directory = get_jobs_directory(context, config_path)

    def replay_source(source: str) -> Result:
        path = Path(source) if is_recording(Path(source)) else find_job(source, jobs_directory)
        replay = replay_job(path, ring_model, optic_model, output_directory, track_progress)
        return _serialize_analysis(replay.analysis) | {
            "job": replay.job_id,
            "recorded_s": round(replay.duration_s, 1),
            "same_models": replay.has_same_models,
            "same_as_live": replay.analysis.defects == replay.live_defects,
            "live_defects": [defect.model_dump() for defect in replay.live_defects],
            "new_job": str(replay.new_job_directory) if replay.new_job_directory else None,
        }

    printer = ResultPrinter(as_json, _format_replay)
    for source in sources:
        printer.print_result(source, partial(replay_source, source))
    printer.exit_on_errors()


def _format_replay(result: Result) -> str:
    models = "the same models" if result["same_models"] else "different models"
    outcome = (
        "the same defects"
        if result["same_as_live"]
        else f"different results ({len(result['live_defects'])} defect(s))"
    )
    lines = [_format_analysis(result), f"  the live run, with {models}, had {outcome}"]
    return "\n".join(lines + ([f"  saved as the job {result['new_job']}"] if result["new_job"] else []))


@app.command("classify")
def classify_images(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="An image, a directory of images, or a CSV list of the frames taken at one position.",
        ),
    ],
    as_json: JsonOption = False,
    um_per_px: UmPerPxOption = None,
    model: ModelOption = None,
    config_path: RigConfigOption = None,
    explanation_directory: Annotated[
        Path | None,
        typer.Option(
            "--explain", metavar="DIR", help="Save images to DIR that highlight what each result depends on."
        ),
    ] = None,
) -> None:
    """Classify the defect's shape in magneto-optic images."""
    from inspector.analysis.images import classify_image_file, expand_image_source, resolve_um_per_px
    from inspector.config.loader import load_config
    from inspector.formats.images import ImageWriter
    from inspector.optic.classifier_factory import open_classifier
    from inspector.storage.calibrations import load_calibration

    config = load_config(config_path)
    # Images with an explicit pixel size are from another camera, so the calibration does not apply.
    calibration = load_calibration(config).camera if config_path and um_per_px is None else None
    classify_file = partial(
        classify_image_file,
        um_per_px=calibration.um_per_px if calibration else resolve_um_per_px(um_per_px, config),
        classifier=open_classifier(model or config.service.optic_model, config.rig.optic),
        calibration=calibration,
        explanation_writer=ImageWriter(explanation_directory) if explanation_directory else None,
    )
    printer = ResultPrinter(as_json, _format_classification)
    for source in sources:
        try:
            file_names = expand_image_source(source)
        except InputError as error:
            printer.print_error(source, error)
            continue
        for file_name in file_names:
            printer.print_result(file_name, partial(classify_file, Path(file_name)))
    printer.exit_on_errors()


def _format_classification(result: Result) -> str:
    shape, probabilities = result["shape"], result["probabilities"]
    confidence = f"{probabilities[shape]:.0%}" if probabilities else "cannot be classified"
    directions = _format_tested_directions(result) if shape == "none" else ""
    explanation = f"; see {result['explanation']}" if "explanation" in result else ""
    return f"{result['source']}: {shape} ({confidence}){format_sizes(result)}{directions}{explanation}"


def _format_tested_directions(result: Result) -> str:
    if not result["directions_deg"]:
        return "; a crack parallel to the field would not be visible"
    directions = ", ".join(f"{direction_deg:g}°" for direction_deg in result["directions_deg"])
    next_direction_deg = result["next_direction_deg"]
    advice = "" if next_direction_deg is None else f", so also test at {next_direction_deg:g}°"
    return f"; tested with the field at {directions}{advice}"
