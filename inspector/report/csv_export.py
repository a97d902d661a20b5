"""Renders a report as three CSV files: summary, defects and gaps. The columns are a stored format."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from inspector.messages.reasons import get_reason_text
from inspector.report.labels import get_depth_source
from inspector.report.schema import Absence, Change, NumberedGap, RankedDefect, Report

# Matches each position where a formula could start. That includes positions inside a value, because a
# spreadsheet that expects semicolons or tabs as the delimiter starts a new cell after them.
FORMULA_START_PATTERN = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])""")
DEFECT_COLUMNS = (
    *("rank", "id", "reportable", "frame", "x_mm", "y_mm"),
    *("wall_loss_percent", "wall_loss_low_percent", "wall_loss_high_percent"),
    *("depth_mm", "depth_low_mm", "depth_high_mm", "sized_by"),
    *("length_mm", "angle_deg", "side", "shape", "confidence"),
)
EARLIER_FIELDS = ("id", "depth_mm", "frame", "x_mm", "y_mm")
CHANGE_COLUMNS = ("change", "change_note", *(f"earlier_{name}" for name in EARLIER_FIELDS))
BOUNDS_COLUMNS = ("left_mm", "bottom_mm", "right_mm", "top_mm")
GAP_COLUMNS = ("number", "reason", "cause", "frame", "area_mm2", *BOUNDS_COLUMNS)

Row = dict[str, object]  # value by column name


def render_summary_csv(report: Report) -> bytes:
    """Return the verdict and the job details of `report` as (field, value) rows.

    Without this file, an empty defect table could be mistaken for sound steel.
    """
    verdict = report.verdict
    return _encode_csv(
        ("field", "value"),
        [
            ("job", report.job),
            ("verdict", verdict.headline),
            *(("statement", statement) for statement in verdict.statements),
            *(("caution", caution) for caution in verdict.cautions),
            *_build_comparison_rows(report),
            *report.plan.model_dump(exclude={"area"}).items(),
            ("function_check", report.function_check),
            *report.model_dump(
                mode="json",
                include={"started", "ended", "wall_mm", "threshold_percent", "slot_depth_mm"}
                | {"inspected_mm2", "inspected_percent", "not_inspected_mm2"},
            ).items(),
        ],
    )


def render_defects_csv(report: Report) -> bytes:
    """Return the defects of `report` by rank, followed by the earlier job's defects that have no match."""
    columns: tuple[str, ...] = DEFECT_COLUMNS
    rows = [_build_defect_row(defect) for defect in report.defects]
    if report.comparison:
        columns += CHANGE_COLUMNS
        rows += map(_build_absence_row, report.comparison.absences)
    return _encode_table(report.job, columns, rows)


def render_gaps_csv(report: Report) -> bytes:
    """Return the areas of `report` that were not inspected, the largest first."""
    return _encode_table(report.job, GAP_COLUMNS, map(_build_gap_row, report.gaps))


def escape_formulas(text: str) -> str:
    """Insert an apostrophe before each part of `text` that a spreadsheet could evaluate as a formula."""
    return FORMULA_START_PATTERN.sub("'", text)


def _build_comparison_rows(report: Report) -> list[tuple[str, str]]:
    if not (comparison := report.comparison):
        return []
    return [
        *(("caution", caution) for caution in comparison.cautions),
        ("earlier_job", comparison.earlier_job),
    ]


def _build_defect_row(defect: RankedDefect) -> Row:
    row = vars(defect) | {"sized_by": get_depth_source(defect)}
    row["depth_low_mm"], row["depth_high_mm"] = defect.depth_interval_mm or (None, None)
    interval_percent = defect.wall_loss_interval_percent or (None, None)
    row["wall_loss_low_percent"], row["wall_loss_high_percent"] = interval_percent
    return row | (_build_change_columns(defect.change) if defect.change else {})


def _build_absence_row(absence: Absence) -> Row:
    return {
        "frame": absence.frame,
        "x_mm": absence.x_mm,
        "y_mm": absence.y_mm,
        **_build_change_columns(absence),
    }


def _build_change_columns(change: Change | Absence) -> Row:
    row: Row = {"change": change.kind, "change_note": change.note}
    if change.earlier:
        row |= {f"earlier_{name}": getattr(change.earlier, name) for name in EARLIER_FIELDS}
    return row


def _build_gap_row(gap: NumberedGap) -> Row:
    bounds = dict(zip(BOUNDS_COLUMNS, gap.bounds_mm, strict=True))
    return vars(gap) | bounds | {"cause": get_reason_text(gap.reason).cause}


def _encode_table(job_id: str, columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    """Start each row with `job_id`, so that the tables of several jobs can be concatenated."""
    return _encode_csv(("job", *columns), ([job_id, *map(row.get, columns)] for row in rows))


def _encode_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows(
        [escape_formulas(value) if isinstance(value, str) else value for value in row] for row in rows
    )
    # Excel decodes a file as UTF-8 only if it starts with a byte-order mark.
    return buffer.getvalue().encode("utf-8-sig")
