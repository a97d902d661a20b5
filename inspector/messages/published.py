"""The records that the service publishes, by topic, and the order of defects by severity."""

from typing import Literal

from pydantic import BaseModel

from inspector.messages.fields import CoilState, Shape


class Envelope(BaseModel):
    """The fields that every published message has in addition to its topic's record."""

    v: Literal[1]
    run: str
    job: str | None
    seq: int
    t_ns: int


class Cell(BaseModel):
    """One classified reading. If it cannot be classified, the probabilities are null and `reason` is set."""

    frame: int | None
    x_mm: float | None
    y_mm: float | None
    p_defect: float | None
    p_angle: list[float] | None
    p_depth: list[float] | None
    reason: str | None
    read_ns: int


class MapCells(BaseModel):
    """Map cells after smoothing with their neighbours, as parallel arrays."""

    frame: list[int]
    x_mm: list[int]
    y_mm: list[int]
    p_defect: list[float]
    p_angle: list[list[float]]
    p_depth: list[list[float]]


class RawReadings(BaseModel):
    """Unprocessed readings with positions interpolated between two poses, as parallel arrays."""

    times_ns: list[int]
    frame: list[int | None]
    x_mm: list[float | None]  # of the ring's centre
    y_mm: list[float | None]
    heading_deg: list[float | None]
    field_ut: list[list[float | None]]  # s1_x, s1_y, s1_z, ... s8_z
    reason: list[str | None]  # why the reading is invalid, according to the poses, coils or driver


class Defect(BaseModel):
    """One physical defect. Its `id` is stable within the job, and the highest `revision` is valid."""

    id: int
    revision: int
    status: Literal["active", "withdrawn", "merged"]
    merged_into: int | None = None
    confidence: float
    frame: int
    x_mm: float
    y_mm: float
    angle_deg: float | None = None
    length_mm: float | None = None
    depth_mm: float | None = None
    depth_interval_mm: tuple[float, float] | None = None
    side: Literal["near", "far", "through"] | None = None
    shape: Shape | None = None


class LiveDefect(Defect):
    """A defect as the service sends it, with its job and its storage state."""

    job: str  # defect ids restart in each job
    saved: bool  # false while disk writes fail; the id and revision then do not survive a crash


class Image(BaseModel):
    """A look, combined with earlier looks at its position. A failed look has an `error`, and no shape."""

    look_id: str
    direction_deg: float
    frame: int | None = None
    x_mm: float | None = None
    y_mm: float | None = None
    shape: Shape = "unknown"
    probabilities: dict[str, float] | None = None
    current_a: float | None = None  # the highest tested current that did not saturate the film
    directions_deg: list[float] = []  # tested at this position, 0 to 180; a parallel crack does not show
    next_direction_deg: float | None = None  # the most informative; null if another look would add little
    defect_id: int | None = None
    error: str | None = None


class DeviceFault(BaseModel):
    """One fault of a device, as data. `code` is stable between releases; the texts may be reworded."""

    code: str
    message: str
    expected: str | None = None
    actual: str | None = None
    hint: str | None = None
    coil_may_be_on: bool = False
    sensor: int | None = None  # 1 to 8, if the fault concerns one sensor of the ring


class DeviceHealth(BaseModel):
    """The state of one device or process. `age_s` is the time since its last report."""

    state: Literal["starting", "ok", "degraded", "failed", "silent"]
    age_s: float | None
    detail: str | None
    faults: list[DeviceFault] = []  # the device errors that `detail` describes


class Health(BaseModel):
    """Whether the service is inspecting, the reasons if not, and the state of each device."""

    inspecting: bool
    why_not: list[str]
    warnings: list[str]  # for the technician
    max_speed_mm_s: float
    yoke: Literal["off", "on", "unknown", "absent"]
    coils: dict[str, CoilState]  # each coil that the service controls
    devices: dict[str, DeviceHealth]
    drops: dict[str, int]
    defect_seq: int  # of the latest `defect` message, so that a subscriber can detect a missed one
    wall_offset_ns: int


TOPICS: dict[str, type[BaseModel]] = {
    "cell": Cell,
    "readings": RawReadings,
    "map": MapCells,
    "defect": LiveDefect,
    "image": Image,
    "health": Health,
}


def get_severity_key(defect: Defect) -> tuple[bool, bool, float, float, int]:
    """Return a sort key that puts the most severe `defect` first.

    The order is: through-wall defects, unsized defects (which may have any depth), then by decreasing depth.
    """
    is_through_wall, is_sized = defect.side == "through", defect.depth_mm is not None
    _, max_depth_mm = defect.depth_interval_mm or (0, 0)
    return not is_through_wall, is_sized, -(defect.depth_mm or 0), -max_depth_mm, defect.id
