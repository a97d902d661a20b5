"""The state machine of a look: a series of frames at one position and field direction, at rising currents.

It does no input or output. The caller reports events, and reads the state and the requested current.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from inspector.messages import Image
from inspector_models.coordinates import compute_heading_difference_deg

MAX_DRIFT_MM, MAX_ROTATION_DEG = 0.7, 3.0  # above the pose noise of a stationary robot
LOOK_TIMEOUT_NS = 8_000_000_000  # per state and current
# Fractions of the maximum current. A deep slot saturates the film at 1/4, and a small hole needs all of it.
CURRENT_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)


@dataclass(frozen=True)
class LookPose:
    """The image centre, the camera's heading and the yoke's field direction, in plate axes.

    The field names are the keys of a recording's `/look` records.
    """

    look_id: str
    direction_deg: float
    frame: int  # the coordinate frame of the position
    x_mm: float
    y_mm: float
    heading_deg: float

    def build_image_message(self, **result_fields: Any) -> Image:
        """Return the `image` message for this pose, with `result_fields` as its other fields."""
        position: dict[str, Any] = {
            "frame": self.frame,
            "x_mm": round(self.x_mm, 2),
            "y_mm": round(self.y_mm, 2),
        }
        return Image(look_id=self.look_id, direction_deg=self.direction_deg, **position, **result_fields)


class Look(NamedTuple):
    """The frames of a completed look, before classification."""

    pose: LookPose
    t_ns: int
    current_a: float  # the highest that did not saturate the film
    frames: list[tuple[float, bytes]]  # current in A and PNG of each frame; the first has the yoke off


class LookState(Enum):
    """What a look is waiting for."""

    LOCATING = auto()  # a pose from after the request, since poses arrive late
    REFERENCE = auto()  # the yoke-off frame, which records the illumination and the dirt
    ENERGISING = auto()  # the yoke to reach the requested current
    EXPOSING = auto()  # a frame at that current
    CONFIRMING = auto()  # evidence that the robot was stationary, and the current on, after the last frame
    FAILED = auto()


class LookSequence:
    """Takes a frame at each of `currents_a` in turn, until one saturates the film.

    `look_id` identifies the look, `direction_deg` is the field's direction in plate axes, and
    `requested_ns` is the time of the request.
    """

    def __init__(
        self, look_id: str, direction_deg: float, currents_a: Sequence[float], requested_ns: int
    ) -> None:
        self.look_id = look_id
        self.direction_deg = direction_deg
        self.requested_ns = requested_ns
        self.state = LookState.LOCATING
        self.pose: LookPose | None = None
        self.error: str | None = None
        self._remaining_currents_a = list(currents_a)
        # The state and the number of remaining currents when they last changed, and the time of that change.
        self._last_progress = (self.state, len(currents_a), requested_ns)

    @property
    def current_a(self) -> float:
        """The current that the yoke should carry now."""
        energised_states = (LookState.ENERGISING, LookState.EXPOSING, LookState.CONFIRMING)
        return self._remaining_currents_a[0] if self.state in energised_states else 0.0

    @property
    def is_at_last_current(self) -> bool:
        """Whether no higher current remains."""
        return len(self._remaining_currents_a) == 1

    def handle_pose(self, frame: int, x_mm: float, y_mm: float, heading_deg: float) -> None:
        """Handle a camera pose from after the request: `x_mm`, `y_mm` and `heading_deg` in `frame`.

        The first pose becomes the look's. The look fails if a later one differs from it.
        """
        pose = self.pose
        if pose is None:
            self.pose = LookPose(self.look_id, self.direction_deg, frame, x_mm, y_mm, heading_deg)
            self._advance_state(LookState.LOCATING, LookState.REFERENCE)
            return
        drift_mm = math.dist((x_mm, y_mm), (pose.x_mm, pose.y_mm))
        rotation_deg = abs(compute_heading_difference_deg(pose.heading_deg, heading_deg))
        if frame != pose.frame or drift_mm > MAX_DRIFT_MM or rotation_deg > MAX_ROTATION_DEG:
            self.mark_failed("the robot moved during the look")

    def handle_frame(self, is_last: bool = False) -> None:
        """Handle a captured frame. `is_last` skips the higher currents, because the film has saturated."""
        self._advance_state(LookState.REFERENCE, LookState.ENERGISING)
        if is_last or self.is_at_last_current:
            self._advance_state(LookState.EXPOSING, LookState.CONFIRMING)
        elif self.state is LookState.EXPOSING:
            self._remaining_currents_a.pop(0)
            self.state = LookState.ENERGISING

    def handle_current_reached(self) -> None:
        """Handle the yoke's report that it carries `current_a`."""
        self._advance_state(LookState.ENERGISING, LookState.EXPOSING)

    def check_timeout(self, now_ns: int) -> None:
        """Fail the look if, at `now_ns`, it has made no progress for LOOK_TIMEOUT_NS. Call it regularly."""
        *progress, progress_ns = self._last_progress
        if progress != [self.state, len(self._remaining_currents_a)]:
            self._last_progress = (self.state, len(self._remaining_currents_a), now_ns)
        elif now_ns - progress_ns > LOOK_TIMEOUT_NS:
            self.mark_failed(f"the look timed out at the step {self.state.name.lower()}")

    def mark_failed(self, error: str) -> None:
        """Fail the look with the message `error`, unless it has already failed."""
        if self.state is not LookState.FAILED:
            self.state, self.error = LookState.FAILED, error

    def build_failure_message(self) -> Image:
        """Return the `image` message of a failed look, with its position if that is known."""
        if self.pose:
            return self.pose.build_image_message(error=self.error)
        return Image(look_id=self.look_id, direction_deg=self.direction_deg, error=self.error)

    def _advance_state(self, from_state: LookState, to_state: LookState) -> None:
        if self.state is from_state:
            self.state = to_state
