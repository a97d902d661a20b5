"""Renders a report as one self-contained HTML file, with no script and no external resource."""

import base64
import textwrap
from collections import defaultdict
from datetime import datetime
from typing import Any

import jinja2
from pydantic import BaseModel

from inspector.messages.reasons import get_reason_text
from inspector.report import labels, plate_map
from inspector.report.comparison.frame_alignment import MATCH_RADIUS_MM
from inspector.report.evidence import PROBABILITY_COLOR_RAMP, DefectEvidence
from inspector.report.schema import NumberedGap, RankedDefect, Report

# Limits on the display of a calibration value. The JSON file has the complete value.
MAX_LIST_LENGTH, MAX_TEXT_LENGTH = 8, 200
MAX_TABLE_ROW_COUNT = 250  # a browser takes minutes to paginate a single very long table


def render_html(report: Report, evidence: list[DefectEvidence], file_stem: str) -> bytes:
    """Return `report` and its `evidence` as UTF-8 HTML. The report's file names start with `file_stem`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inspector.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_area": labels.format_area,
        "format_time": labels.format_time,
        "format_count": labels.format_count,
        "format_number": _format_number,
        "format_fields": _format_fields,
        "get_reason_text": get_reason_text,
        "get_depth_source": labels.get_depth_source,
        "get_instrument_name": labels.get_instrument_name,
        "encode_base64": lambda data: base64.b64encode(data).decode(),
    }
    gaps_by_reason: dict[str, list[NumberedGap]] = defaultdict(list)
    for gap in report.gaps:
        gaps_by_reason[gap.reason].append(gap)
    document = environment.get_template("report.html").render(
        report=report,
        file_stem=file_stem,
        sheets=plate_map.build_sheets(report),
        evidence=evidence,
        gaps_by_reason=gaps_by_reason,
        compared_defects=_sort_by_change(report),
        has_multiple_frames=len(report.frames) > 1,
        CHANGE_LABELS=labels.CHANGE_LABELS,
        MAP_WIDTH=plate_map.MAP_WIDTH,
        MARKER_RADII=plate_map.MARKER_RADII,
        MATCH_RADIUS_MM=MATCH_RADIUS_MM,
        MAX_LISTED_GAP_COUNT=plate_map.MAX_LISTED_GAP_COUNT,
        MAX_TABLE_ROW_COUNT=MAX_TABLE_ROW_COUNT,
        PROBABILITY_COLOR_RAMP=PROBABILITY_COLOR_RAMP,
    )
    return document.encode()


def _sort_by_change(report: Report) -> list[RankedDefect]:
    """Return the defects that have a `change`, ordered by its importance and then by rank."""
    return [
        defect
        for kind in labels.CHANGE_LABELS
        for defect in report.defects
        if defect.change and defect.change.kind == kind
    ]


def _format_number(value: float | None, decimal_count: int) -> str:
    return "–" if value is None else f"{value:z.{decimal_count}f}".replace("-", "−")


def _format_fields(calibration_part: BaseModel) -> list[tuple[str, str]]:
    """Return the name and formatted value of each field of `calibration_part` except its date."""
    return [(name, _format_value(value)) for name, value in calibration_part if name != "date"]


def _format_value(value: Any) -> str:
    match value:
        case None:
            return "none"
        case float():
            return f"{value:.4g}"
        case datetime():
            return labels.format_time(value)
        case BaseModel():
            return _format_value(dict(value))
        case dict():
            return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
        case list() | tuple() if len(value) <= MAX_LIST_LENGTH:
            return ", ".join(map(_format_value, value))
        case list() | tuple():
            return "a table (see the JSON file)"
        case _:
            return textwrap.shorten(str(value), MAX_TEXT_LENGTH)
