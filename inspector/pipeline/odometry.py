"""Interpolates the controller's poses to times on the service's clock, and samples the ring's path.

The path comes from the poses alone, so any part of it without readings is a gap in the coverage.
"""

import math
from bisect import bisect_left
from collections import deque
from statistics import median
from typing import NamedTuple

from inspector.ring.mapping.coverage import TrajectoryPoint
from inspector.ring.preprocessing.resampling import SAMPLE_SPACING_MM
from inspector_models.coordinates import compute_heading_difference_deg, compute_mount_position_mm

MAX_POSE_GAP_NS = 500_000_000  # during a longer interval without poses, the robot could have been anywhere
RETAINED_POSE_COUNT = 2000
# A pose is a jump if it is further than this from the previous one, at a speed that exceeds the recent
# median by more than this. No crawler accelerates that fast.
MIN_JUMP_MM, MAX_SPEED_INCREASE_MM_S = 5.0, 150.0
SENSOR_TRAVEL_MM_PER_DEG = 0.2  # how far a rotation moves the sensors


class MapPose(NamedTuple):
    """A position and heading in a coordinate `frame`. The field names are keys in recordings."""

    frame: int
    x_mm: float
    y_mm: float
    heading_deg: float

    def apply_offset(self, offset_mm: tuple[float, float]) -> MapPose:
        """Return the pose of an instrument that is mounted at `offset_mm`, in the robot's axes."""
        frame, x_mm, y_mm, heading_deg = self
        return MapPose(frame, *compute_mount_position_mm(x_mm, y_mm, heading_deg, offset_mm), heading_deg)


class Odometry:
    """A buffer of at least the latest `RETAINED_POSE_COUNT` poses, ordered by time."""

    def __init__(self) -> None:
        self._times_ns: list[int] = []
        self._poses: list[MapPose] = []
        self._jump_flags: list[bool] = []  # for the interval that ends at each pose
        self._speeds_mm_s: deque[float] = deque(maxlen=5)

    @property
    def latest_ns(self) -> int | None:
        """The time of the latest pose, or None before the first."""
        return self._times_ns[-1] if self._times_ns else None

    @property
    def has_jumped(self) -> bool:
        """Whether the latest pose is further from the previous one than the robot can have travelled."""
        return self._jump_flags[-1]

    def add_pose(self, t_ns: int, pose: MapPose) -> bool:
        """Append `pose`, measured at `t_ns`. Ignores it and returns False unless it is the newest."""
        if self._times_ns and t_ns <= self._times_ns[-1]:
            return False
        self._jump_flags.append(bool(self._poses) and self._detect_jump(t_ns, pose))
        self._times_ns.append(t_ns)
        self._poses.append(pose)
        if len(self._poses) > 2 * RETAINED_POSE_COUNT:
            oldest = slice(RETAINED_POSE_COUNT)
            del self._times_ns[oldest], self._poses[oldest], self._jump_flags[oldest]
        return True

    def interpolate_pose(self, t_ns: int) -> MapPose | None:
        """Return the pose at `t_ns`, interpolated or extrapolated by at most `MAX_POSE_GAP_NS`.

        Returns None before the first pose, and across a jump, a change of frame or a longer gap.
        """
        end_index = min(bisect_left(self._times_ns, t_ns), len(self._times_ns) - 1)
        if end_index < 1:  # fewer than two poses, or `t_ns` is not after the first
            return None
        start_ns, end_ns = self._times_ns[end_index - 1], self._times_ns[end_index]
        start, end = self._poses[end_index - 1], self._poses[end_index]
        if start.frame != end.frame or self._jump_flags[end_index]:
            return None
        if max(end_ns - start_ns, t_ns - end_ns) > MAX_POSE_GAP_NS:
            return None
        fraction = (t_ns - start_ns) / (end_ns - start_ns)
        return MapPose(
            end.frame,
            start.x_mm + fraction * (end.x_mm - start.x_mm),
            start.y_mm + fraction * (end.y_mm - start.y_mm),
            start.heading_deg + fraction * compute_heading_difference_deg(start.heading_deg, end.heading_deg),
        )

    def _detect_jump(self, t_ns: int, pose: MapPose) -> bool:
        previous = self._poses[-1]
        if previous.frame != pose.frame:
            return False
        rotation_deg = abs(compute_heading_difference_deg(previous.heading_deg, pose.heading_deg))
        travel_mm = math.dist(previous[1:3], pose[1:3]) + rotation_deg * SENSOR_TRAVEL_MM_PER_DEG
        speed_mm_s = travel_mm * 1e9 / (t_ns - self._times_ns[-1])
        baseline_speed_mm_s = median(self._speeds_mm_s or [speed_mm_s])
        self._speeds_mm_s.append(speed_mm_s)
        return travel_mm > MIN_JUMP_MM and speed_mm_s > baseline_speed_mm_s + MAX_SPEED_INCREASE_MM_S


class TrajectorySampler:
    """Samples the path of a ring that is mounted at `offset_mm` on the robot, about once per millimetre.

    It uses the poses alone. Any part of this trajectory without readings is a gap in the coverage.
    """

    def __init__(self, offset_mm: tuple[float, float]) -> None:
        self._offset_mm = offset_mm
        self._last_point: TrajectoryPoint | None = None
        self._pending_points: list[TrajectoryPoint] = []

    def add_pose(self, pose: MapPose) -> None:
        """Add a point for the robot's `pose`, if the ring has moved far enough or the frame has changed."""
        frame, x_mm, y_mm, _ = pose.apply_offset(self._offset_mm)
        previous = self._last_point
        if not previous or previous[0] != frame or math.dist(previous[1:], (x_mm, y_mm)) >= SAMPLE_SPACING_MM:
            self._last_point = (frame, x_mm, y_mm)
            self._pending_points.append(self._last_point)

    def pop_points(self) -> list[TrajectoryPoint]:
        """Return the points added since the last call."""
        points, self._pending_points = self._pending_points, []
        return points
