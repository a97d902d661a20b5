"""The messages between the service's processes, with one union type per receiver."""

from typing import TYPE_CHECKING, Any, NamedTuple, Never, NoReturn

from inspector.errors import ServiceError

# Every process imports this module, and none should have to load libraries that only another one needs.
if TYPE_CHECKING:
    from inspector.messages import CoilState, Fetch, FunctionCheck, Image, LiveDefect
    from inspector.optic.look import Look, LookPose
    from inspector.ring.mapping.coverage import TrackSegment, TrajectoryPoint
    from inspector.ring.mapping.remanence import MagnetisedPosition
    from inspector.ring.readings import Readings
    from inspector.storage.job_header import JobHeader
    from inspector_drivers.errors import FaultRecord

type Faults = tuple[FaultRecord, ...]
type RecordingEntry = tuple[str, int, Any]  # the kind of record, its t_ns and the record

# Every worker also accepts `Stop`, which its `IpcChannel` consumes.
type RingMessage = ResetSensors
type GuardMessage = Lease
type CameraMessage = CaptureFrame | TakeSnapshot
type RecorderMessage = RecordingBatch | JobClosed
type AssessmentMessage = Resume | SequencedMessage
type AssessmentTask = (
    OpenJob
    | CloseJob
    | TrajectoryUpdate
    | DetectionBatch
    | Look
    | RemanenceAdded
    | FetchRequest
    | FunctionCheckRequest
)
type AssessmentResult = ResultsSaved | MapUpdate | JobClosed | Acknowledgement | StorageStatus
type MainMessage = Heartbeat | FatalError | CoilReport | FrameCaptured | Response | Refusal | AssessmentResult


def raise_unknown_message(message: Never, receiver: str) -> NoReturn:
    """Raise a `ServiceError` for a `message` outside the union of the process `receiver`.

    Call it in the last case of a `match`: mypy then reports any member of the union that has no case.
    """
    raise ServiceError(
        f"the {receiver} process received a message of the unknown type {type(message).__name__}",
        code="unknown_message",
    )


class ReplyAddress(NamedTuple):
    """Identifies a request on the control socket: the peer's ZeroMQ `envelope` and the request's `tag`."""

    envelope: list[bytes]
    tag: int


class Stop(NamedTuple):
    """Tells a worker to exit."""


class Heartbeat(NamedTuple):
    """Shows that a worker is alive. It cannot work while it has `errors`, and works despite `warnings`."""

    process_name: str
    errors: Faults = ()
    warnings: Faults = ()


class FatalError(NamedTuple):
    """An error that restarting the worker would not clear. The main process raises it."""

    error: Exception


class Response(NamedTuple):
    """A worker's result for a request. The worker packs it, since a large one would delay the readings."""

    reply_address: ReplyAddress
    packed_reply: bytes


class Refusal(NamedTuple):
    """A worker's refusal of a request, with the error's text and stable code."""

    reply_address: ReplyAddress
    error_message: str
    code: str


class Reading(NamedTuple):
    """One frame of the ring's sensors. It travels over the reading socket, not over an `IpcChannel`."""

    t_ns: int  # when the field was measured
    read_ns: int  # when it had been read from the bus
    field_ut: list[float]  # 24 channels, in the sensors' axes
    reset_number: int  # of the last `ResetSensors` that was carried out before this reading
    has_vibration: bool  # more than aligning the sensors in time can remove
    has_new_offsets: bool  # the sensors were reinitialised, so the background model is invalid


class ResetSensors(NamedTuple):
    """Tells the ring worker to reset its sensors after the yoke's field, once per `reset_number`."""

    reset_number: int


class Lease(NamedTuple):
    """Permits `current_a` until `expires_ns`. A renewal keeps the `token`; an expired token stays invalid."""

    token: int
    current_a: float
    expires_ns: int


class CoilReport(NamedTuple):
    """What a coil's guard has read back from its supply."""

    coil_name: str
    token: int  # of the latest lease that the guard has received
    state: CoilState
    current_a: float  # the set current; `state` is "on" once that has settled and been read back
    refusal: str | None  # why that lease is no longer honoured
    read_back_ns: int = 0  # the current was measured to flow after this time


class CaptureFrame(NamedTuple):
    """Requests a frame exposed after `after_ns`. The last frame, or a saturated one, completes the look."""

    pose: LookPose
    after_ns: int
    current_a: float
    is_last: bool


class FrameCaptured(NamedTuple):
    """Confirms a `CaptureFrame`. `completed_look` is set if the look needs no further frame."""

    look_id: str
    completed_look: Look | None


class TakeSnapshot(NamedTuple):
    """Requests one camera frame for a client, with the yoke as it is."""

    reply_address: ReplyAddress


class Resume(NamedTuple):
    """The first message that an assessment worker obeys; earlier ones were meant for its predecessor.

    `setup_tasks` restore the latest job.
    """

    setup_tasks: list[AssessmentTask]


class SequencedMessage(NamedTuple):
    """A task for the assessment worker, which the main process retains until it is acknowledged."""

    sequence_number: int
    task: AssessmentTask
    sent_ns: int


class Acknowledgement(NamedTuple):
    """Confirms that every task up to `sequence_number` has been handled."""

    sequence_number: int


class OpenJob(NamedTuple):
    """Starts a job, or resumes it if it is on disk."""

    header: JobHeader
    magnetised_positions: list[MagnetisedPosition]  # also those from the looks of earlier jobs
    reply_address: ReplyAddress | None


class CloseJob(NamedTuple):
    """Ends the open job. Its result goes to `reply_address`, if there is one."""

    reply_address: ReplyAddress | None


class TrajectoryUpdate(NamedTuple):
    """Where the ring has been, whether or not it gave readings there."""

    points: list[TrajectoryPoint]


class DetectionBatch(NamedTuple):
    """The detection stage's output: classified readings, windows around candidates, and track segments."""

    readings: Readings
    windows: list[Readings]
    segments: list[TrackSegment]


class RemanenceAdded(NamedTuple):
    """Records that the yoke has magnetised the steel at `position`."""

    position: MagnetisedPosition


class FetchRequest(NamedTuple):
    """A client's query about a job."""

    request: Fetch
    reply_address: ReplyAddress


class FunctionCheckRequest(NamedTuple):
    """A function check to store. It applies to `last_job_id` and to the unchecked jobs before that."""

    check: FunctionCheck
    last_job_id: str
    reply_address: ReplyAddress


class ResultsSaved(NamedTuple):
    """Results that may be published: each defect is on disk, or is marked as unsaved."""

    job_id: str
    t_ns: int
    defects: list[LiveDefect]
    image: Image | None = None


class MapUpdate(NamedTuple):
    """Map cells that have changed, as the fields of a `map` message."""

    job_id: str
    t_ns: int
    cells: dict[str, Any]


class JobClosed(NamedTuple):
    """Nothing more will be published or recorded for the job."""

    job_id: str


class StorageStatus(NamedTuple):
    """Why the job store cannot be written, or None if it can."""

    error_message: str | None


class RecordingBatch(NamedTuple):
    """Entries for the recorder. Each batch holds its job's header, so a new recorder can start at any."""

    job_id: str
    header_json: str
    batch_number: int  # from 1 in each job and run, so that a reader can detect a missing batch
    entries: list[RecordingEntry]
