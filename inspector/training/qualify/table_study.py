"""Detection statistics for a results table, which may come from any instrument."""

import math
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from inspector.training.qualify.plots import plot_detection
from inspector.training.qualify.qualification import DetectionStatistics, Origin, compute_detection_statistics
from inspector.training.qualify.report import format_detection_lines, format_origin
from inspector.training.qualify.results_table import read_results_table
from inspector.training.qualify.signal_response import CensoredSignals, fit_signal_response_curve
from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors


@dataclass(frozen=True)
class TableOptions:
    """How to read a results table. The three limits are in the unit of its signals."""

    size_column: str | None = None
    threshold: float | None = None  # a signal at or above it is a hit
    floor: float | None = None  # a signal at or below it is noise
    ceiling: float | None = None  # a signal at or above it is saturated

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.floor, self.threshold, self.ceiling) if limit is not None]
        if not all(map(math.isfinite, limits)) or limits != sorted(limits):
            raise InputError(
                "invalid signal limits",
                code="invalid_option",
                expected="finite numbers with --floor <= --threshold <= --ceiling",
                actual=", ".join(f"{limit:g}" for limit in limits),
            )


class TableStudy(BaseModel):
    """The contents of `NAME.pod.json`: the detection statistics of one table, and the options used."""

    source: str
    origin: Origin | None
    size_column: str
    threshold: float | None
    floor: float | None
    ceiling: float | None
    detection: DetectionStatistics  # its sizes are in the table's unit
    warnings: list[str]


def analyze_table(path: Path, options: TableOptions, origin: Origin | None = None) -> TableStudy:
    """Read the results table `path` with `options`, and compute its statistics. `origin` labels them."""
    table = read_results_table(path, options.size_column)
    hits, curve, warnings = table.hits, None, []
    if table.other_size_columns and not options.size_column:
        other_columns = ", ".join(table.other_size_columns)
        warnings.append(f"the size column is {table.size_column}; to use {other_columns}, give --size-column")
    if table.signals is not None and options.threshold is not None:
        signals = CensoredSignals.from_limits(table.signals, options.floor, options.ceiling)
        curve = fit_signal_response_curve(table.sizes, signals, options.threshold)
        hits = signals.reaches_threshold(options.threshold) if hits is None else hits
    elif table.signals is not None:
        warnings.append("the signal column is ignored, because no --threshold is given")
    if hits is None:
        raise InputError(
            f"{path}: a table of signals needs --threshold",
            code="invalid_option",
            hint="give the smallest signal that counts as a hit",
        )
    return TableStudy(
        source=str(path),
        origin=origin,
        size_column=table.size_column,
        threshold=options.threshold if curve else None,
        floor=options.floor if curve else None,
        ceiling=options.ceiling if curve else None,
        detection=compute_detection_statistics(table.sizes, hits, curve),
        warnings=warnings,
    )


def format_study(study: TableStudy) -> str:
    """Return the text report of `study`: its signal limits, detection statistics and warnings."""
    lines = [f"{study.source}: detection against {study.size_column}, {format_origin(study.origin)}"]
    if study.threshold is not None:
        limits = {"threshold": study.threshold, "floor": study.floor, "ceiling": study.ceiling}
        texts = [f"no {name}" if limit is None else f"{name} {limit:g}" for name, limit in limits.items()]
        lines.append(f"  signals: {', '.join(texts)}")
    lines += format_detection_lines(study.detection)
    return "\n".join(lines + [f"  warning: {warning}" for warning in study.warnings])


def write_study(study: TableStudy, output_directory: Path) -> None:
    """Write `study` to `output_directory` as `NAME.pod.json` and `NAME.pod.png`, named after its table."""
    path, detection = Path(study.source), study.detection
    title = f"{path.name}, {format_origin(study.origin)}"
    figure = plot_detection(
        detection, detection.signal_response or detection.hit_miss, study.size_column, title
    )
    with convert_os_errors(output_directory, use_failing_path=True):
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / f"{path.stem}.pod.json").write_text(
            study.model_dump_json(indent=1) + "\n", "utf-8"
        )
        figure.savefig(output_directory / f"{path.stem}.pod.png")
