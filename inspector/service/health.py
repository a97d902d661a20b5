"""Decides whether the service is inspecting, and publishes `health` every second and on every change."""

import time
from collections.abc import Callable

from inspector.messages import CoilState, DeviceHealth, Health
from inspector.ring.preprocessing.resampling import MAX_SAMPLE_SPACING_MM, SAMPLE_SPACING_MM
from inspector.ring.readings import Reason
from inspector.service.coils.manager import HELD_OFF_MESSAGE, CoilManager
from inspector.service.device_health import WORKING_STATES, DeviceLog, build_device_health
from inspector.service.ipc.assessment_queue import MAX_LAG_NS
from inspector.service.ipc.channel import ASSESSMENT, RING, YOKE
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.manager import JobManager
from inspector.service.jobs.pose_receiver import PoseReceiver
from inspector.service.network.control_server import ControlServer
from inspector.service.network.publisher import Publisher
from inspector.service.supervisor import ChildProcess
from inspector_drivers.errors import FaultRecord

REPORT_PERIOD_NS = 1_000_000_000
MIN_WALL_STEP_NS = 500_000_000  # a clock that is only slewed needs a quarter of an hour for this
WALL_STEP_WARNING_DURATION_NS = 10_000_000_000
LAG_FAULT = FaultRecord(
    "assessment_lagging",
    f"the assessment is more than {MAX_LAG_NS / 1e9:g} s behind the readings",
    hint="stop the robot until it has caught up",
)


class HealthReporter:
    """Collects the state of the service's parts, publishes it, and adds it to the recording.

    `wall_clock_ns` is watched for steps.
    """

    def __init__(
        self,
        children: dict[str, ChildProcess],
        jobs: JobManager,
        coils: CoilManager,
        poses: PoseReceiver,
        control_server: ControlServer,
        publisher: Publisher,
        recording_buffer: RecordingBuffer,
        wall_clock_ns: Callable[[], int],
    ) -> None:
        self._children = children
        self._jobs = jobs
        self._coils = coils
        self._poses = poses
        self._control_server = control_server
        self._publisher = publisher
        self._recording_buffer = recording_buffer
        self._wall_clock_ns = wall_clock_ns
        self._device_log = DeviceLog()
        self._published_summary: object = None
        self._published_ns = 0
        self._reading_rate_hz = 0.0
        self._rate_measured_ns, self._measured_cell_count = time.monotonic_ns(), 0
        self._wall_offset_ns = wall_clock_ns() - time.monotonic_ns()
        self._wall_stepped_ns, self._wall_step_size_ns = -WALL_STEP_WARNING_DURATION_NS, 0

    def request_report(self) -> None:
        """Make the next `report_health` publish even without a change, because a client waits for it."""
        self._published_summary = None

    def report_health(self, now_ns: int) -> None:
        """Publish the health at `now_ns`, if it has changed or `REPORT_PERIOD_NS` has passed."""
        job_id = self._jobs.open_job_id
        devices, coil_states = self._collect_device_healths(now_ns), self._coils.get_states(now_ns)
        blocking_reasons = self._list_blocking_reasons(now_ns, devices, coil_states)
        self._measure_reading_rate(now_ns)
        self._device_log.log_changes(now_ns, devices)
        warnings = self._jobs.list_warnings() + ([HELD_OFF_MESSAGE] if self._coils.is_held_off else [])
        warnings += self._check_wall_clock(now_ns)

        device_summaries = [(device.state, device.detail) for device in devices.values()]
        summary = (job_id, blocking_reasons, warnings, coil_states, device_summaries)
        if summary == self._published_summary and now_ns - self._published_ns < REPORT_PERIOD_NS:
            return
        self._published_summary, self._published_ns = summary, now_ns
        record = Health(
            inspecting=not blocking_reasons,
            why_not=blocking_reasons,
            warnings=warnings,
            # Half of the tolerated excess spacing, so that one lost reading leaves no gap.
            max_speed_mm_s=round(self._reading_rate_hz * (MAX_SAMPLE_SPACING_MM - SAMPLE_SPACING_MM) / 2, 1),
            yoke=coil_states.get(YOKE) or "absent",
            coils=coil_states,
            devices=devices,
            drops={
                "poses": self._poses.dropped_count,
                "findings": self._jobs.assessment_queue.dropped_count,
                "recording": self._recording_buffer.dropped_count,
                "commands": self._control_server.refused_count,
            },
            defect_seq=self._publisher.sent_counts["defect"],
            wall_offset_ns=self._wall_offset_ns,
        ).model_dump()
        self._publisher.publish_record("health", job_id, now_ns, record)
        self._recording_buffer.add_entry("health", now_ns, record)

    def _collect_device_healths(self, now_ns: int) -> dict[str, DeviceHealth]:
        devices = {name: child.get_health(now_ns) for name, child in self._children.items()}
        if devices[ASSESSMENT].state == "ok" and self._jobs.assessment_queue.is_lagging(now_ns):
            devices[ASSESSMENT] = build_device_health("failed", devices[ASSESSMENT].age_s, (LAG_FAULT,))
        return devices | {"poses": self._poses.get_health(now_ns), "storage": self._jobs.storage_health}

    def _list_blocking_reasons(
        self, now_ns: int, devices: dict[str, DeviceHealth], coil_states: dict[str, CoilState]
    ) -> list[str]:
        """Return the reasons why the service is not inspecting, as `why_not` lists them."""
        reasons = [] if self._jobs.open_job_id else ["no_job"]
        for name in (RING, ASSESSMENT):
            state = devices[name].state if name in devices else "absent"
            if state not in WORKING_STATES:
                reasons.append(f"{name}_{state}")
        if coil_states.get(YOKE) in ("on", "unknown"):
            reasons.append(Reason.YOKE_ON.label)
        track_reason = (
            self._jobs.get_track_reason() if self._poses.has_recent_pose(now_ns) else Reason.NO_POSE
        )
        if track_reason and track_reason.label not in reasons:
            reasons.append(track_reason.label)
        return reasons

    def _measure_reading_rate(self, now_ns: int) -> None:
        if (elapsed_ns := now_ns - self._rate_measured_ns) >= REPORT_PERIOD_NS:
            cell_count = self._publisher.sent_counts["cell"]
            self._reading_rate_hz = (cell_count - self._measured_cell_count) * 1e9 / elapsed_ns
            self._rate_measured_ns, self._measured_cell_count = now_ns, cell_count

    def _check_wall_clock(self, now_ns: int) -> list[str]:
        """Return a warning after a step. A step affects only dates that are derived from `t_ns`."""
        previous_offset_ns, self._wall_offset_ns = (
            self._wall_offset_ns,
            self._wall_clock_ns() - time.monotonic_ns(),
        )
        if abs(step_size_ns := self._wall_offset_ns - previous_offset_ns) > MIN_WALL_STEP_NS:
            self._wall_stepped_ns, self._wall_step_size_ns = now_ns, step_size_ns
        if now_ns - self._wall_stepped_ns < WALL_STEP_WARNING_DURATION_NS:
            return [f"the wall clock stepped by {self._wall_step_size_ns / 1e9:+.0f} s"]
        return []
