"""Executes the commands that clients send to the control socket."""

import time
from dataclasses import dataclass
from typing import Any, assert_never

from inspector import messages
from inspector.service.coils.look_coordinator import LookCoordinator
from inspector.service.coils.manager import HELD_OFF_MESSAGE, CoilManager
from inspector.service.health import HealthReporter
from inspector.service.ipc.channel import CAMERA, IpcChannel
from inspector.service.ipc.messages import FetchRequest, ReplyAddress, TakeSnapshot
from inspector.service.jobs.manager import JobManager
from inspector.service.jobs.pose_receiver import PoseReceiver
from inspector.service.network.control_server import ControlServer
from inspector.service.supervisor import ChildProcess
from inspector_models.errors import InputError

type JobCommand = (
    messages.StartJob | messages.EnsureJob | messages.EndJob | messages.RecordCheck | messages.Calibrate
)

# Requests that wait for the assessment worker, which must stay free for detections.
MAX_PENDING_REQUEST_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class CommandHandler:
    """Applies commands to the service's parts. `looks` is None on a robot without a yoke."""

    run_id: str
    channel: IpcChannel
    children: dict[str, ChildProcess]
    control_server: ControlServer
    jobs: JobManager
    coils: CoilManager
    poses: PoseReceiver
    looks: LookCoordinator | None
    health: HealthReporter

    def handle_command(self, command: messages.Command, reply_address: ReplyAddress) -> None:
        """Execute `command`, and send its result or refusal to `reply_address`, unless a worker will."""
        try:
            result = self._execute_command(command, reply_address, time.monotonic_ns())
        except InputError as error:
            self.control_server.send_refusal(reply_address, str(error), code=error.code)
        else:
            if result is not None:
                self.control_server.send_result(reply_address, result)

    def _execute_command(
        self, command: messages.Command, reply_address: ReplyAddress, now_ns: int
    ) -> dict[str, Any] | None:
        """Return the result, or None if a worker sends it or the command has none."""
        match command:
            case messages.Pose():
                self._add_pose(command, now_ns)
            case messages.ReadClock():
                return {"t_ns": now_ns, "run": self.run_id}
            case messages.Describe():
                self.health.request_report()
                return self.jobs.describe_service().model_dump(mode="json")
            case messages.RequestLook():
                self._start_look(command, now_ns)
                return {"look_id": command.look_id}
            case messages.Snapshot():
                self._require_camera(now_ns)
                self.channel.send_message(CAMERA, TakeSnapshot(reply_address))
            case messages.CoilsOff():
                self._abort_look("the coils were switched off during the look")
                self.coils.set_held_off(True)
                self.health.request_report()
                return {}
            case _ if len(self.jobs.assessment_queue.pending_requests) >= MAX_PENDING_REQUEST_COUNT:
                error_message = f"{MAX_PENDING_REQUEST_COUNT} requests are already waiting for the assessment"
                self.control_server.send_refusal(reply_address, error_message, code="busy", retry=True)
            case messages.EnsureJob() if self.jobs.open_job_id:
                return {"job": self.jobs.open_job_id}
            case messages.Fetch():
                self.jobs.assessment_queue.submit_task(FetchRequest(command, reply_address))
            case _:
                return self._execute_job_command(command, reply_address)
        return None

    def _execute_job_command(self, command: JobCommand, reply_address: ReplyAddress) -> dict[str, Any] | None:
        """Execute a command that ends the open job, if there is one."""
        if isinstance(command, messages.Calibrate | messages.RecordCheck) and self.jobs.is_requested_job_open:
            raise InputError(f"the job {self.jobs.open_job_id} is open", code="job_open", hint="end it first")
        self._abort_look("the job ended during the look")
        match command:
            case messages.StartJob():
                self.coils.set_held_off(False)
                self.jobs.start_job(command, reply_address)
            case messages.EnsureJob():
                self.jobs.start_job(command, reply_address)
            case messages.EndJob():
                self.jobs.end_job(reply_address, time.monotonic_ns())
            case messages.RecordCheck():
                self.jobs.record_check(command.check, reply_address)
            case messages.Calibrate():
                return {"file": str(self.jobs.apply_calibration(command.calibration))}
            case _:
                assert_never(command)
        return None

    def _add_pose(self, pose: messages.Pose, now_ns: int) -> None:
        delay_ns = self.jobs.calibration_state.calibration.pose_delay_ns
        if accepted_pose := self.poses.add_pose(pose, now_ns, delay_ns):
            self.jobs.add_pose(*accepted_pose)
            if self.looks:
                self.looks.handle_pose(*accepted_pose)

    def _start_look(self, request: messages.RequestLook, now_ns: int) -> None:
        self._require_camera(now_ns)
        assert self.looks  # the configuration requires a yoke with a camera
        if not self.jobs.open_job_id:
            raise InputError("no job is open", code="no_job", hint="start a job first")
        if self.coils.is_held_off:
            raise InputError(HELD_OFF_MESSAGE, code="coils_held_off")
        self.looks.start_look(request, self.jobs.open_job_id, now_ns)

    def _require_camera(self, now_ns: int) -> None:
        if CAMERA not in self.children:
            raise InputError("this robot has no camera", code="device_absent")
        if error := self.children[CAMERA].find_blocking_error(now_ns):
            raise error

    def _abort_look(self, error_message: str) -> None:
        if self.looks:
            self.looks.abort_look(error_message)
