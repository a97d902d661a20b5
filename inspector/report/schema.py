"""The report's data model. The JSON file is a serialized `Report`, and the HTML and CSV derive from it.

The field names and literals are a stored format, and must not change within a `format_version`.
"""

from typing import Literal

from pydantic import AwareDatetime, BaseModel

from inspector.messages import Defect, FunctionCheck, Gap, JobPlan, ModelCard, Region
from inspector.messages.calibration import Calibration
from inspector.storage.function_checks import get_check_outcome

# Each lists its values in descending order of importance.
ChangeKind = Literal["grown", "new", "no_earlier_view", "not_comparable", "shallower", "unchanged"]
AbsenceKind = Literal["not_found_again", "not_inspected_again", "joined"]
Outcome = Literal["not_valid", "nothing_inspected", "defects", "incomplete", "no_reportable_defects"]


class Change(BaseModel):
    """How a defect of this job differs from the earlier job."""

    kind: ChangeKind
    note: str = ""
    earlier: Defect | None = None  # in the earlier job's coordinates


class RankedDefect(Defect):
    """A defect with its severity rank and its depth as a percentage of the wall thickness."""

    rank: int = 0  # 1 is the most severe; 0 until the defects are sorted
    reportable: bool  # it is unsized, or the upper end of its interval reaches the threshold
    wall_loss_percent: float | None
    wall_loss_interval_percent: tuple[float, float] | None
    change: Change | None = None


class NumberedGap(Gap):
    """An area that was not inspected, with the number that labels it on the map."""

    number: int  # 1 is the largest
    bounds_mm: tuple[float, float, float, float]  # left, bottom, right, top


class Absence(BaseModel):
    """A defect of the earlier job that has no match in this job."""

    kind: AbsenceKind
    note: str  # states whether this job inspected the defect's position
    earlier: Defect
    frame: int | None = None  # with x_mm and y_mm, the defect's position in this job's coordinates
    x_mm: float | None = None
    y_mm: float | None = None


class Alignment(BaseModel):
    """Maps `earlier_frame` to `frame`: rotate by `turn_deg` about the origin, then add `shift_mm`."""

    frame: int
    earlier_frame: int
    method: Literal["defects", "datum"]
    turn_deg: float
    shift_mm: tuple[float, float]
    pairs: int  # the number of matched defects
    residual_mm: float | None  # the root mean square distance between matched defects


class Comparison(BaseModel):
    """The comparison with an earlier job, except for the `Change` that each defect holds."""

    earlier_job: str
    earlier_plan: JobPlan
    earlier_started: AwareDatetime
    alignments: list[Alignment]  # empty if the jobs do not appear to be of the same plate
    cautions: list[str]
    absences: list[Absence]


class Verdict(BaseModel):
    """The conclusion on the report's first page."""

    outcome: Outcome
    headline: str
    statements: list[str]  # what was found, and how much was not inspected
    cautions: list[str]  # limits on the reliability of the statements


class ReportData(BaseModel):
    """All fields of a report except the verdict, which is computed from them."""

    format_version: Literal[1] = 1
    job: str
    plan: JobPlan
    recorded_plan: JobPlan  # without the corrections from the `report` command's options
    started: AwareDatetime
    ended: AwareDatetime | None
    job_version: str  # the program version that ran the job
    reported: AwareDatetime
    report_version: str
    replay_of: str | None
    recording_removed: bool
    wall_mm: float
    threshold_percent: float
    slot_depth_mm: float | None
    check_before: FunctionCheck | None
    check_after: FunctionCheck | None
    models: dict[str, ModelCard]
    calibration: Calibration
    frames: list[int]
    inspected_mm2: float
    inspected_percent: float  # of the planned area or, without a plan, of the area that the track spans
    not_inspected_mm2: float  # within that same area; gaps can also lie outside it
    defects: list[RankedDefect]  # all active defects, by rank
    gaps: list[NumberedGap]
    inspected: list[Region]
    comparison: Comparison | None

    @property
    def reportable_defects(self) -> list[RankedDefect]:
        """The defects that are unsized or may reach `threshold_percent`, by rank."""
        return [defect for defect in self.defects if defect.reportable]

    @property
    def checks(self) -> dict[str, FunctionCheck | None]:
        """The two function checks, keyed by "before" and "after"."""
        return {"before": self.check_before, "after": self.check_after}

    @property
    def function_check(self) -> str:
        """The combined outcome of both function checks: "passed", "failed" or "incomplete"."""
        return get_check_outcome(self.check_before, self.check_after)

    @property
    def calibration_parts(self) -> dict[str, BaseModel | None]:
        """The parts of the calibration by name, except those of an instrument that the robot lacks."""
        unused_parts = {
            part for part, model in (("ring", "ring"), ("camera", "optic")) if model not in self.models
        }
        return {
            name: part for name, part in self.calibration if name not in {"format_version", *unused_parts}
        }


class Report(ReportData):
    """The complete report, as stored in the JSON file."""

    verdict: Verdict
