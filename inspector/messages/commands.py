"""The commands that the control socket accepts, and its replies."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from inspector.messages.calibration import Calibration
from inspector.messages.fields import MIN_CURRENT_A, FrameNumber, JobId, Nanoseconds, PositionMm
from inspector.messages.jobs import FunctionCheck, JobPlan, ModelCard
from inspector_models.validation import StrictModel

Fetchable = Literal["defects", "map", "coverage", "picture", "summary", "jobs"]
CellKey = tuple[FrameNumber, PositionMm, PositionMm]


class Pose(StrictModel):
    """The robot's position and heading at `t_ns` on the controller's clock. It gets no reply."""

    op: Literal["pose"] = "pose"
    t_ns: Nanoseconds
    clock_offset_ns: Nanoseconds = 0  # the service's clock minus the controller's
    frame: FrameNumber = 0
    x_mm: PositionMm
    y_mm: PositionMm
    heading_deg: float = 0


class Request(StrictModel):
    """A command that gets a reply."""

    tag: int = 0  # echoed in the reply


class ReadClock(Request):
    """Requests the service's monotonic time and its run id."""

    op: Literal["clock"] = "clock"


class Describe(Request):
    """Requests an `About` record."""

    op: Literal["about"] = "about"


class StartJob(Request, JobPlan):
    """Ends the open job, starts a new one, and releases coils that are held off."""

    op: Literal["start_job"] = "start_job"
    new_plate: bool = False  # no earlier look has magnetised this steel


class EnsureJob(Request, JobPlan):
    """Opens an automatic job unless a job is open. Coils that are held off stay off."""

    op: Literal["ensure_job"] = "ensure_job"


class EndJob(Request):
    """Ends the open job, and requests its `JobResult`."""

    op: Literal["end_job"] = "end_job"


class RequestLook(Request):
    """Starts a look: an inspection with the camera and the yoke. The result is published on `image`."""

    op: Literal["look"] = "look"
    look_id: str = Field(min_length=1, max_length=100)
    expires_ns: Nanoseconds  # on the service's clock; a request that arrives later is refused
    direction_deg: float = 0  # of the yoke's field, on the plate
    current_a: float | None = Field(default=None, ge=MIN_CURRENT_A)  # null: the service chooses


class Snapshot(Request):
    """Requests one camera frame, as `png`. No coil is energised."""

    op: Literal["snapshot"] = "snapshot"


class CoilsOff(Request):
    """Aborts any look, and holds every coil off until the next `start_job`."""

    op: Literal["coil_off"] = "coil_off"


class Calibrate(Request):
    """Replaces the parts of the present calibration with those in `calibration`."""

    op: Literal["calibrate"] = "calibrate"
    calibration: Calibration


class RecordCheck(Request):
    """Stores the result of a function check."""

    op: Literal["function_check"] = "function_check"
    check: FunctionCheck


class Fetch(Request):
    """Requests stored results of a job, or the list of jobs."""

    op: Literal["fetch"] = "fetch"
    what: Fetchable
    job: JobId | None = None  # null: the latest job
    after: CellKey | None = None  # for the map, which is sent in parts: the previous part's `more`
    classes: bool = True  # for the map: false leaves p_angle and p_depth empty


class About(BaseModel):
    """The service's version, and the settings that it runs with."""

    version: str
    config: dict[str, Any]
    calibration: Calibration
    models: dict[str, ModelCard]  # by instrument


class Reply(BaseModel):
    """The reply to a request. A refusal has `error` and `code`, and a null `result`."""

    tag: int
    error: str | None  # for people; the wording may change
    code: str | None = None  # a stable identifier of the cause
    retry: bool = False  # the same request may succeed shortly
    result: dict[str, Any] | None


Command = (
    Pose
    | ReadClock
    | Describe
    | StartJob
    | EnsureJob
    | EndJob
    | RequestLook
    | Snapshot
    | CoilsOff
    | Calibrate
    | RecordCheck
    | Fetch
)
COMMAND_ADAPTER: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="op")])
