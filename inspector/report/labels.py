"""Labels and number formats that the report's HTML, CSV and verdict share."""

from datetime import UTC, datetime

from inspector.messages import Defect
from inspector.report.schema import AbsenceKind, ChangeKind

# In the order in which the report lists the changes.
CHANGE_LABELS: dict[ChangeKind | AbsenceKind, str] = {
    "grown": "grown",
    "new": "new",
    "no_earlier_view": "not inspected before",
    "not_comparable": "not comparable",
    "shallower": "measured shallower",
    "unchanged": "unchanged",
    "not_found_again": "not found again",
    "not_inspected_again": "not inspected this time",
    "joined": "now part of another defect",
}


def get_depth_source(defect: Defect) -> str:
    """Return the instruments that measured the depth of `defect`. The CSV stores this as `sized_by`."""
    if defect.depth_mm is None:
        return "not sized"
    if defect.shape is None:
        return "ring"  # even without a side, which the ring omits when it cannot determine it
    return "camera" if defect.side is None else "ring and camera"


def get_instrument_name(model_name: str) -> str:
    """Return the instrument that the model `model_name`, a key of a job's `models`, belongs to."""
    return "camera" if model_name == "optic" else model_name


def format_area(area_mm2: float) -> str:
    """Format `area_mm2` in mm², or in m² from 1 m², with a no-break space before the unit."""
    if area_mm2 >= 1e6:
        return f"{area_mm2 / 1e6:,.2f}\u00a0m²"
    return f"{area_mm2:,.{1 if 0 < area_mm2 < 10 else 0}f}\u00a0mm²"


def format_time(time: datetime) -> str:
    """Format `time` in UTC, to the minute."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
