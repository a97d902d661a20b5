"""Runs each look: it leads the yoke's guard and the camera worker through the states of a `LookSequence`."""

import time

from inspector.config.devices import CameraDevice, YokeDevice
from inspector.messages import MIN_CURRENT_A, RequestLook
from inspector.optic.look import CURRENT_FRACTIONS, Look, LookSequence, LookState
from inspector.pipeline.odometry import MapPose
from inspector.service.coils.lease import CoilLease
from inspector.service.ipc.channel import ASSESSMENT, CAMERA, YOKE, IpcChannel
from inspector.service.ipc.messages import CaptureFrame, FrameCaptured
from inspector.service.jobs.manager import JobManager
from inspector.service.jobs.pose_receiver import PoseReceiver
from inspector.service.supervisor import ChildProcess
from inspector_models.errors import InputError


class LookCoordinator:
    """Runs one look at a time with `yoke` and `camera`, and passes its result to `jobs`.

    `lease` is the yoke's. A look needs recent `poses`, and working yoke, camera and assessment `children`.
    """

    def __init__(
        self,
        channel: IpcChannel,
        lease: CoilLease,
        yoke: YokeDevice,
        camera: CameraDevice | None,
        jobs: JobManager,
        poses: PoseReceiver,
        children: dict[str, ChildProcess],
    ) -> None:
        self._channel = channel
        self._lease = lease
        self._yoke = yoke
        self._camera = camera
        self._jobs = jobs
        self._poses = poses
        self._children = children
        self._sequence: LookSequence | None = None
        self._job_id = ""
        self._is_remanence_recorded = False  # for the present look
        self._completed_look: Look | None = None
        self._latest_pose_ns = 0
        self._used_look_ids: set[str] = set()

    def start_look(self, request: RequestLook, job_id: str, now_ns: int) -> None:
        """Start the look in `request` for the job `job_id` at `now_ns`, or raise `InputError`."""
        max_current_a = self._yoke.max_current_a
        if blocking_error := self._find_blocking_error(now_ns):
            raise blocking_error
        if request.look_id in self._used_look_ids:
            raise InputError(
                f"look_id {request.look_id!r} has already been used",
                code="invalid_request",
                hint="give each look a new look_id",
            )
        if now_ns > request.expires_ns:
            raise InputError(
                f"the look request expired {(now_ns - request.expires_ns) / 1e9:.3f} s before it was handled",
                code="request_expired",
            )
        if (request.current_a or 0) > max_current_a:
            raise InputError(
                "current_a is above the yoke's max_current_a",
                code="limit_exceeded",
                expected=f"at most {max_current_a:g} A",
                actual=f"{request.current_a:g} A",
            )
        if self._sequence:
            raise InputError(
                "another look is in progress", code="look_in_progress", hint="wait for its result"
            )
        self._used_look_ids.add(request.look_id)
        if request.current_a:
            currents_a = [request.current_a]
        else:
            # Supplies are set in whole milliamperes.
            steps_a = [int(1000 * fraction * max_current_a) / 1000 for fraction in CURRENT_FRACTIONS]
            currents_a = [current_a for current_a in steps_a if current_a >= MIN_CURRENT_A]
        self._sequence = LookSequence(request.look_id, request.direction_deg, currents_a, now_ns)
        self._job_id, self._is_remanence_recorded, self._completed_look = job_id, False, None

    def abort_look(self, error_message: str) -> None:
        """Fail any look in progress with `error_message`, and release the yoke's lease."""
        if self._sequence:
            self._sequence.mark_failed(error_message)
            self._renew_lease()

    def handle_pose(self, t_ns: int, pose: MapPose) -> None:
        """Use the robot's `pose` at `t_ns` to locate the look, or to check that the robot stands still."""
        sequence = self._sequence
        if not sequence or not self._camera or t_ns < sequence.requested_ns:
            return
        # The reference frame must have no field, so the previous look's current has to be off.
        if sequence.state is LookState.LOCATING and self._lease.get_state(time.monotonic_ns()) != "off":
            return
        is_first_pose = sequence.pose is None
        sequence.handle_pose(*pose.apply_offset(self._camera.offset_mm))
        if is_first_pose and sequence.state is LookState.REFERENCE:
            self._request_frame(sequence)
        elif sequence.state is LookState.FAILED:
            self._renew_lease()
        self._latest_pose_ns = t_ns
        self._confirm_look()

    def handle_coil_report(self) -> None:
        """Advance the look after the yoke's lease has received a report from its guard."""
        sequence = self._sequence
        if not sequence or not sequence.pose or not sequence.current_a:
            return
        if self._lease.refusal:
            self.abort_look(self._lease.refusal)
        elif self._lease.is_energised and not self._is_remanence_recorded:
            self._is_remanence_recorded = True
            self._jobs.add_remanence(sequence.pose)
        if sequence.state is LookState.ENERGISING and self._lease.get_state(time.monotonic_ns()) == "on":
            sequence.handle_current_reached()
            self._request_frame(sequence)
        self._confirm_look()

    def handle_frame(self, message: FrameCaptured) -> None:
        """Advance the look after the camera worker has captured a frame, as `message` reports."""
        if self._sequence and self._sequence.look_id == message.look_id:
            self._completed_look = message.completed_look
            self._sequence.handle_frame(is_last=message.completed_look is not None)
            self._renew_lease()

    def update_look(self, now_ns: int) -> None:
        """Renew the yoke's lease, and publish the failure of a look that cannot continue at `now_ns`."""
        sequence = self._sequence
        if sequence:
            if blocking_error := self._find_blocking_error(now_ns):
                sequence.mark_failed(str(blocking_error))
            sequence.check_timeout(now_ns)
        self._renew_lease()
        if sequence and sequence.state is LookState.FAILED:
            self._sequence = None
            self._jobs.publish_result("image", self._job_id, now_ns, sequence.build_failure_message())

    def _find_blocking_error(self, now_ns: int) -> InputError | None:
        for name in (YOKE, CAMERA, ASSESSMENT):
            if name in self._children and (error := self._children[name].find_blocking_error(now_ns)):
                return error
        if not self._poses.has_recent_pose(now_ns):
            return InputError(
                "the controller has sent no recent pose",
                code="no_pose",
                hint="send poses also while the robot stands still",
            )
        return None

    def _confirm_look(self) -> None:
        """Complete the look once a pose and a current measurement from after its last frame have arrived.

        A frame from a moving robot, or without a field, could invent a defect or hide one.
        """
        if not (self._sequence and self._sequence.state is LookState.CONFIRMING and self._completed_look):
            return
        if min(self._latest_pose_ns, self._lease.read_back_ns) > self._completed_look.t_ns:
            self._jobs.add_look(self._completed_look)
            self._sequence = self._completed_look = None
            self._renew_lease()

    def _renew_lease(self) -> None:
        self._lease.request_current(self._sequence.current_a if self._sequence else 0.0)

    def _request_frame(self, sequence: LookSequence) -> None:
        assert sequence.pose is not None
        self._channel.send_message(
            CAMERA,
            CaptureFrame(sequence.pose, time.monotonic_ns(), sequence.current_a, sequence.is_at_last_current),
        )
