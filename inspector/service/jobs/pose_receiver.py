"""Converts the controller's poses to the service's clock, and reports their health."""

from inspector.messages import DeviceHealth, Pose
from inspector.pipeline.odometry import MAX_POSE_GAP_NS, MapPose, Odometry
from inspector.service.device_health import build_device_health
from inspector_drivers.errors import FaultRecord

MAX_FUTURE_NS = 100_000_000  # more than the error of a client's clock offset
FAULT_HOLD_NS = 1_500_000_000  # long enough for a brief fault to reach every subscriber

CLOCK_HINT = "check the controller's clock and its offset"
FUTURE_FAULT = FaultRecord("pose_in_future", "poses have timestamps in the future", hint=CLOCK_HINT)
ORDER_FAULT = FaultRecord("pose_out_of_order", "poses arrive out of order", hint=CLOCK_HINT)
JUMP_FAULT = FaultRecord("pose_jumped", "the pose jumped without a change of its frame number")
LATE_FAULT = FaultRecord("pose_late", f"poses arrive more than {MAX_POSE_GAP_NS / 1e9:g} s late")
NO_POSE_FAULT = FaultRecord("no_pose", "the controller sends no poses")


class PoseReceiver:
    """Adds valid poses to `odometry`, and counts the others in `dropped_count`."""

    def __init__(self) -> None:
        self.odometry = Odometry()
        self.dropped_count = 0
        self._fault: FaultRecord | None = None
        self._fault_ns = 0

    def add_pose(self, pose: Pose, now_ns: int, delay_ns: int) -> tuple[int, MapPose] | None:
        """Return the time of `pose` on the service's clock and its position, or None if it is dropped.

        `now_ns` is the time of arrival, and `delay_ns` is the calibrated lateness of the timestamps.
        """
        t_ns = pose.t_ns + pose.clock_offset_ns - delay_ns
        map_pose = MapPose(pose.frame, pose.x_mm, pose.y_mm, pose.heading_deg % 360)
        # One pose from the future would make every later one appear out of order.
        is_in_future = t_ns > now_ns + MAX_FUTURE_NS
        if is_in_future or not self.odometry.add_pose(t_ns, map_pose):
            self.dropped_count += 1
            self._fault, self._fault_ns = FUTURE_FAULT if is_in_future else ORDER_FAULT, now_ns
            return None
        if self.odometry.has_jumped:
            self._fault, self._fault_ns = JUMP_FAULT, now_ns
        elif now_ns - t_ns > MAX_POSE_GAP_NS:
            self._fault, self._fault_ns = LATE_FAULT, now_ns
        return t_ns, map_pose

    def has_recent_pose(self, now_ns: int) -> bool:
        """Return whether the latest pose is at most `MAX_POSE_GAP_NS` old at `now_ns`."""
        return now_ns - (self.odometry.latest_ns or 0) <= MAX_POSE_GAP_NS

    def get_health(self, now_ns: int) -> DeviceHealth:
        """Return the entry `poses` of the `health` message at `now_ns`."""
        latest_ns = self.odometry.latest_ns
        age_s = None if latest_ns is None else round(max(now_ns - latest_ns, 0) / 1e9, 2)
        faults = (self._fault,) if self._fault and now_ns - self._fault_ns < FAULT_HOLD_NS else ()
        if self.has_recent_pose(now_ns):
            return build_device_health("degraded" if faults else "ok", age_s, faults)
        return build_device_health("failed" if faults else "silent", age_s, faults or (NO_POSE_FAULT,))
