"""Formats a qualification as text, and writes it to a directory as JSON, text, CSV and plots."""

import csv
import math
from pathlib import Path

from inspector.report.csv_export import escape_formulas
from inspector.training.qualify.matching import (
    Match,
    SizingAccuracy,
    compute_angle_error_deg,
    compute_depth_error_mm,
    compute_length_error_mm,
    compute_position_error_mm,
)
from inspector.training.qualify.plots import plot_depths, plot_detection
from inspector.training.qualify.pod_curve import (
    MM2_PER_M2,
    FalseCallRate,
    PodCurve,
    Proportion,
    format_curve_name,
)
from inspector.training.qualify.qualification import DetectionStatistics, Origin, Qualification
from inspector_models.validation import convert_os_errors

MAX_LISTED_WARNING_COUNT = 10
FIGURE_LEGEND = (
    "a50 and a90 are the sizes detected 50 % and 90 % of the time; a90/95 is the upper 95 % bound of a90"
)
MATCHES_FILE = "matches.csv"
DEFECT_COLUMNS = ["x_mm", "y_mm", "depth_mm", "angle_deg", "length_mm", "side"]
ERROR_FUNCTIONS = {
    "position_error_mm": compute_position_error_mm,
    "depth_error_mm": compute_depth_error_mm,
    "angle_error_deg": compute_angle_error_deg,
    "length_error_mm": compute_length_error_mm,
}
MATCH_COLUMNS = [
    *["source", "origin", "outcome", "gap"],
    *(f"true_{name}" for name in [*DEFECT_COLUMNS, "width_mm"]),
    *["id", "confidence", *DEFECT_COLUMNS, "depth_low_mm", "depth_high_mm"],
    *ERROR_FUNCTIONS,
]


def write_report(qualification: Qualification, output_directory: Path) -> None:
    """Write the five report files of `qualification` to `output_directory`, creating it if necessary."""
    title, detection = format_heading(qualification), qualification.detection
    with convert_os_errors(output_directory, use_failing_path=True):
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / "qualification.json").write_text(
            qualification.model_dump_json(indent=1) + "\n", "utf-8"
        )
        (output_directory / "qualification.txt").write_text(
            format_qualification(qualification) + "\n", "utf-8"
        )
        # The byte-order mark makes spreadsheet programs read the file as UTF-8.
        with (output_directory / MATCHES_FILE).open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, MATCH_COLUMNS)
            writer.writeheader()
            writer.writerows(_build_csv_row(match, qualification.origin) for match in qualification.matches)
        plot_detection(detection, detection.hit_miss, "depth (mm)", title).savefig(
            output_directory / "pod.png"
        )
        plot_depths(qualification.matches, title).savefig(output_directory / "depth.png")


def _build_csv_row(match: Match, origin: Origin | None) -> dict[str, object]:
    row: dict[str, object] = {
        "source": escape_formulas(match.source),
        "origin": origin or "not stated",
        "outcome": match.outcome,
        "gap": match.gap,
    }
    if match.known:
        row |= {f"true_{name}": value for name, value in match.known.model_dump().items()}
    if match.record:
        row |= match.record.model_dump(include={"id", "confidence", *DEFECT_COLUMNS})
        row["depth_low_mm"], row["depth_high_mm"] = match.record.depth_interval_mm or (None, None)
    if match.known:
        errors = {
            name: compute_error(match.known, match.record) for name, compute_error in ERROR_FUNCTIONS.items()
        }
        row |= {name: error for name, error in errors.items() if error != math.inf}
    return row


def format_qualification(qualification: Qualification) -> str:
    """Return the text report of `qualification`: detection, inspected area, sizing and warnings."""
    lines = [format_heading(qualification), "", "Detection against depth in mm"]
    lines += format_detection_lines(qualification.detection)
    for reason, count in sorted(qualification.missed_in_gaps.items()):
        lines.append(f"  {count} missed defect(s) lie in an area reported as not inspected ({reason})")
    lines += [
        "",
        "Area",
        f"  inspected: {qualification.inspected_mm2 / MM2_PER_M2:.4g} m², "
        f"{_format_percent(qualification.covered_share)} of the area scanned",
        f"  false calls: {_format_false_calls(qualification.false_calls)}",
    ]
    if qualification.detection.found.total:
        lines += [
            "",
            "Sizing (a missed defect or a missing value counts as wrong)",
            *_format_sizing_lines(qualification.sizing),
        ]
    if warnings := qualification.warnings:
        lines += ["", "Warnings", *(f"  {warning}" for warning in warnings[:MAX_LISTED_WARNING_COUNT])]
        if len(warnings) > MAX_LISTED_WARNING_COUNT:
            lines.append(f"  and {len(warnings) - MAX_LISTED_WARNING_COUNT} more, listed in the JSON output")
    return "\n".join(lines)


def format_heading(qualification: Qualification) -> str:
    """Return the title of `qualification`, which names its model, its scan count and its origin."""
    model = f" of model {qualification.model}" if qualification.model else ""
    return (
        f"Qualification{model} on {qualification.scan_count} scan(s), {format_origin(qualification.origin)}"
    )


def format_origin(origin: Origin | None) -> str:
    """Return `origin`, or a phrase that says that none was given."""
    return origin or "not stated whether simulated or measured"


def format_detection_lines(detection: DetectionStatistics) -> list[str]:
    """Return indented lines with the counts, the curves and the cautions of `detection`."""
    if not detection.found.total:
        return ["  no known defects, so detection cannot be assessed"]
    lines = [f"  found: {_format_bounded_proportion(detection.found)}"]
    band = detection.above_largest_miss
    if band and band.found.total < detection.found.total:
        lines.append(
            f"  found above the largest miss (sizes of {band.smallest:.4g} or more): "
            f"{_format_bounded_proportion(band.found)}"
        )
    for curve in detection.curves:
        lines.append(f"  {format_curve_name(curve)}: {_format_curve_figures(curve)}")
        lines += [f"    caution: {caution}" for caution in curve.cautions]
    if any(curve.points for curve in detection.curves):
        lines.append(f"  {FIGURE_LEGEND}")
    return lines


def _format_curve_figures(curve: PodCurve) -> str:
    if not curve.points:
        return f"no curve ({curve.reason})"
    figures = {"a50": curve.a50, "a90": curve.a90, "a90/95": curve.a90_95}
    figures_text = ", ".join(f"{name} {size:.4g}" for name, size in figures.items() if size is not None)
    return "; ".join(text for text in (figures_text, curve.reason) if text)


def _format_false_calls(rate: FalseCallRate) -> str:
    if rate.per_m2 is None or rate.upper_95_per_m2 is None:
        return f"{rate.count}; no rate, because no area was inspected"
    bound = f"at most {rate.upper_95_per_m2:.2f} per m² with 95 % confidence"
    return f"{rate.count}, or {rate.per_m2:.2f} per m²; {bound}"


def _format_sizing_lines(sizing: SizingAccuracy) -> list[str]:
    scores = [
        ("depth within 0.1 mm", sizing.depth_within_0_1_mm, ""),
        ("depth within 0.2 mm", sizing.depth_within_0_2_mm, _format_p80(sizing.depth_error_p80_mm, " mm")),
        (
            "position within 0.3 mm",
            sizing.position_within_0_3_mm,
            _format_p80(sizing.position_error_p80_mm, " mm"),
        ),
        ("angle within 2°", sizing.angle_within_2_deg, _format_p80(sizing.angle_error_p80_deg, "°")),
        ("length within 0.5 mm", sizing.length_within_0_5_mm, _format_p80(sizing.length_error_p80_mm, " mm")),
        ("side correct", sizing.side_right, ""),
        ("depth interval contains the true depth", sizing.interval_holds, ""),
    ]
    if (width_mm := sizing.interval_median_width_mm) is not None:
        scores.append(
            (
                "  among records with an interval",
                sizing.given_interval_holds,
                f"; median width {width_mm:.3f} mm",
            )
        )
    return [
        f"  {name}: {_format_proportion(proportion)}{suffix}"
        if proportion.total
        else f"  {name}: not scored, because the ground truth has no such value"
        for name, proportion, suffix in scores
    ]


def _format_p80(error: float | None, unit: str) -> str:
    return "; over 20 % have no measured value" if error is None else f"; 80 % within {error:.3f}{unit}"


def _format_bounded_proportion(proportion: Proportion) -> str:
    bound = (
        f"at least {_format_percent(proportion.lower_95)}"
        if proportion.count
        else f"at most {_format_percent(proportion.upper_95)}"
    )
    return f"{_format_proportion(proportion)}; {bound} with 95 % confidence"


def _format_proportion(proportion: Proportion) -> str:
    return f"{proportion.count} of {proportion.total} ({_format_percent(proportion.share)})"


def _format_percent(fraction: float | None) -> str:
    return "none" if fraction is None else f"{100 * fraction:.1f} %"
