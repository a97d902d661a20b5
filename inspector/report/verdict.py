"""Writes the headline, statements and cautions of the report's first page.

No text here may describe steel as sound: a defect can be smaller than the sensitivity, or lie in a gap.
"""

from collections import Counter

from inspector.report.labels import (
    CHANGE_LABELS,
    format_area,
    format_count,
    get_depth_source,
    get_instrument_name,
)
from inspector.report.schema import Comparison, Outcome, RankedDefect, ReportData, Verdict


def build_verdict(data: ReportData) -> Verdict:
    """Summarize the defects, the coverage and the comparison in `data`, and list the cautions that apply."""
    outcome, headline = _classify_outcome(data)
    statements = [*_describe_defects(data), _describe_coverage(data)]
    if data.comparison:
        statements.append(_describe_changes(data.defects, data.comparison))
    return Verdict(outcome=outcome, headline=headline, statements=statements, cautions=_list_cautions(data))


def _classify_outcome(data: ReportData) -> tuple[Outcome, str]:
    """Return the outcome with its headline."""
    if data.function_check == "failed":
        return "not_valid", "Not valid: a function check failed"
    incomplete_reason = _find_incomplete_reason(data)
    if data.reportable_defects:
        suffix = "; inspection incomplete" if incomplete_reason else ""
        return "defects", format_count(len(data.reportable_defects), "reportable defect") + suffix
    if not data.inspected_mm2:
        return "nothing_inspected", "Nothing was inspected"
    if incomplete_reason:
        return "incomplete", f"Incomplete: {incomplete_reason}"
    return "no_reportable_defects", "No reportable defect in the inspected steel"


def _find_incomplete_reason(data: ReportData) -> str | None:
    """Return the first reason why the inspection is incomplete, or None if it is complete."""
    conditions = {
        "some steel was not inspected": data.inspected_percent < 100,
        "the job was not finished": not data.ended,
        "a function check is missing": data.function_check == "incomplete",
        "the smallest detectable defect is not known": data.slot_depth_mm is None,
    }
    return next((reason for reason, applies in conditions.items() if applies), None)


def _describe_defects(data: ReportData) -> list[str]:
    sized_defects = [defect for defect in data.reportable_defects if defect.wall_loss_interval_percent]
    threshold = f"the reporting threshold of {data.threshold_percent:g} % wall loss"
    statements = []
    if through_count := sum(defect.side == "through" for defect in sized_defects):
        statements.append(f"The wall is fully penetrated at {format_count(through_count, 'location')}.")
    if sized_defects:
        count_text = format_count(len(sized_defects), "defect")
        statements.append(f"{count_text} may reach {threshold}. {_describe_deepest(sized_defects[0])}")
    if unsized_count := len(data.reportable_defects) - len(sized_defects):
        statements.append(
            f"{format_count(unsized_count, 'defect')} could not be sized, and may be of any depth."
        )
    if below_count := len(data.defects) - len(data.reportable_defects):
        statements.append(f"{format_count(below_count, 'defect')} measured below {threshold}.")
    if statements:
        return statements
    if data.inspected_mm2:
        return ["No defect was found in the inspected steel. The condition of any other steel is unknown."]
    return ["The condition of the steel is unknown."]


def _describe_deepest(defect: RankedDefect) -> str:
    assert defect.wall_loss_interval_percent
    low_percent, high_percent = defect.wall_loss_interval_percent
    return (
        f"The deepest, D{defect.id}, has a wall loss of {defect.wall_loss_percent:.0f} % "
        f"(likely range {low_percent:.0f}–{high_percent:.0f} %)."
    )


def _describe_coverage(data: ReportData) -> str:
    if not data.inspected_mm2:
        return "No steel was inspected."
    area_name = "the planned area" if data.plan.area else "the area spanned by the robot's track"
    statement = f"{data.inspected_percent:g} % of {area_name} was inspected."
    if data.not_inspected_mm2:
        statement += f" The other {format_area(data.not_inspected_mm2)} were NOT inspected."
    return statement


def _describe_changes(defects: list[RankedDefect], comparison: Comparison) -> str:
    if not comparison.alignments:
        return "No comparison was made: the earlier job does not appear to be of the same plate."
    counts = Counter[str](defect.change.kind for defect in defects if defect.change)
    counts.update(absence.kind for absence in comparison.absences)
    parts = [f"{counts[kind]:,} {label}" for kind, label in CHANGE_LABELS.items() if kind in counts]
    suffix = " See the cautions in the comparison section." if comparison.cautions else ""
    return f"Defects compared with the earlier job: {', '.join(parts) or 'none in either job'}.{suffix}"


def _list_cautions(data: ReportData) -> list[str]:
    cautions = []
    for timing, check in data.checks.items():
        if check and check.problem:
            cautions.append(
                f"The function check {timing} the job FAILED. Defects may have been missed or sized wrongly "
                "anywhere in this job, so the job must be repeated."
            )
    if missing_timings := [timing for timing, check in data.checks.items() if not check]:
        cautions.append(
            "No function check (a test on a reference slot of known depth) was made "
            f"{' or '.join(missing_timings)} the job."
        )
    if simulated_names := [name for name, card in data.models.items() if card.is_simulation_only]:
        instruments = " and the ".join(map(get_instrument_name, simulated_names))
        subject = (
            f"model of the {instruments} was"
            if len(simulated_names) == 1
            else f"models of the {instruments} were"
        )
        cautions.append(
            f"The detection {subject} trained on simulated data only. "
            "Sizes, their ranges and the probability of detection are not validated on real steel."
        )
    if uncalibrated_names := [name for name, part in data.calibration_parts.items() if part is None]:
        cautions.append(f"Not calibrated: {', '.join(uncalibrated_names)}.")
    conditions = {
        "A depth measured by the ring alone is too small if the defect has a sloping bottom (by about 25 % "
        "for a triangular profile).": any(
            get_depth_source(defect) == "ring" for defect in data.reportable_defects
        ),
        "The job is unfinished: it is still running, or it was interrupted.": not data.ended,
        "These results come from replaying a recording, not from a live inspection.": data.replay_of,
        "The detection model does not specify the smallest defect that it detects.": data.slot_depth_mm
        is None,
        "No area was planned, so steel beyond the robot's track is not listed, although it was not "
        "inspected.": not data.plan.area,
        "The robot's odometry was reset during the job. Each reset starts a new coordinate frame with its "
        "own origin, and the frames may overlap.": len(data.frames) > 1,
        "The recording of the raw data was deleted to stay within the disk quota.": data.recording_removed,
    }
    return cautions + [caution for caution, applies in conditions.items() if applies]
