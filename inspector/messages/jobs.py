"""The records that describe a job and its results.

Clients reject unknown keys in `JobPlan` and `Area`, so these must never gain a field.
"""

from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from inspector.messages.fields import FrameNumber, Outline, PositionMm
from inspector.messages.published import LiveDefect
from inspector_models.validation import StrictModel


class Area(StrictModel):
    """The polygon that a job is intended to cover."""

    outline_mm: list[tuple[PositionMm, PositionMm]] = Field(min_length=3, max_length=1000)
    frame: FrameNumber = 0


class JobPlan(StrictModel):
    """The description that is given when a job is started."""

    name: str = Field(default="", max_length=200)
    area: Area | None = None
    asset: str = Field(default="", max_length=200)  # the tank, pipe or plate
    operator: str = Field(default="", max_length=200)
    datum: str = Field(default="", max_length=500)  # the origin and the directions of x and y
    notes: str = Field(default="", max_length=4000)


class Region(BaseModel):
    """The steel inside `outline_mm` and outside `holes_mm`."""

    frame: int
    area_mm2: float
    outline_mm: Outline
    holes_mm: list[Outline]


class Gap(Region):
    """A region that was not inspected, with the `reason`."""

    reason: str


class Coverage(BaseModel):
    """The steel that a job inspected, and the gaps that it left."""

    inspected_mm2: float
    slot_depth_mm: float | None  # inspected means that a 5 x 0.2 mm slot this deep is found 95 % of the time
    gaps: list[Gap]
    inspected: list[Region] = []


class JobResult(BaseModel):
    """The final defects and coverage of a job."""

    job: str
    defects: list[LiveDefect]
    coverage: Coverage
    saved: bool  # whether the whole job is on disk


class FunctionCheck(StrictModel):
    """The result of scanning the reference slot, which verifies that the ring detects and sizes it."""

    date: AwareDatetime
    expected_depth_mm: float
    tolerance_mm: float
    found_depth_mm: float | None
    problem: str | None = Field(min_length=1, max_length=1000)  # the cause of failure; null for a pass
    means: str = Field(default="", max_length=64)  # digest of rig, calibration and model; set by the service

    @model_validator(mode="after")
    def _require_depth_or_problem(self) -> Self:
        if self.problem is None and self.found_depth_mm is None:
            raise ValueError("problem is required when found_depth_mm is null")
        return self


class ModelCard(BaseModel):
    """The identity and the training data of a model."""

    name: str
    sha256: dict[str, str]  # of each ONNX graph, keyed by its subdirectory in the bundle
    trained_on: str

    @property
    def is_simulation_only(self) -> bool:
        """Whether the model was trained without any real measurement."""
        return self.trained_on.startswith("simulation only")


class JobSummary(BaseModel):
    """A job's plan, dates and state, without its results."""

    job: str
    plan: JobPlan
    requested: bool  # true if started with `start_job`; false for a job that the service opened automatically
    started: AwareDatetime
    ended: AwareDatetime | None  # null while it is open, or if the service died and did not resume it
    wall_mm: float
    defects: int  # the number of active defects
    function_check: Literal["passed", "failed", "incomplete"]  # passed: checked before and after
    recording_bytes: int
    recording_removed: bool  # to stay within the quota
