"""The job life cycle in the main process: it opens and ends jobs, and routes their inputs and results."""

import logging
import time
from datetime import UTC, datetime
from pathlib import Path

from inspector import VERSION
from inspector.config.schema import Config
from inspector.messages import About, Defect, FunctionCheck, Image, JobPlan, StartJob
from inspector.messages.calibration import Calibration
from inspector.optic.look import Look, LookPose
from inspector.pipeline.detection import Detector
from inspector.pipeline.odometry import MapPose, Odometry, TrajectorySampler
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Reason
from inspector.service.coils.duty_cycle import read_boot_id
from inspector.service.device_health import build_device_health
from inspector.service.ipc import messages
from inspector.service.ipc.assessment_queue import AssessmentQueue
from inspector.service.ipc.channel import MAIN, IpcChannel
from inspector.service.ipc.messages import ReplyAddress
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.calibration_state import CalibrationState
from inspector.service.jobs.detection_stream import DetectionStream
from inspector.service.jobs.remanence_history import RemanenceHistory
from inspector.service.network.publisher import Publisher
from inspector.storage.job_header import JobHeader, generate_job_id
from inspector.storage.job_index import read_recovery_state
from inspector.storage.recording_codec import encode_pose
from inspector_drivers.errors import FaultRecord
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError

log = logging.getLogger(__name__)


class JobManager:
    """Owns the open job. Tasks go to the assessment worker over `channel`, and results to `publisher`.

    A job is resumed or opened on construction, so that a controller which never starts one loses no data.
    """

    def __init__(
        self,
        config: Config,
        channel: IpcChannel,
        odometry: Odometry,
        publisher: Publisher,
        recording_buffer: RecordingBuffer,
    ) -> None:
        self._config = config
        self._odometry = odometry
        self._publisher = publisher
        self._recording_buffer = recording_buffer
        self._bundle = Bundle(config.service.ring_model, config.rig.ring) if config.devices.ring else None
        self.calibration_state = CalibrationState(config)
        yoke = config.devices.yoke
        self._remanence_history = RemanenceHistory(yoke.remanence_reach_mm) if yoke else None
        self.open_job_id: str | None = None
        self.detection_stream: DetectionStream | None = None
        self._trajectory_sampler: TrajectorySampler | None = None
        self.assessment_queue = AssessmentQueue(channel)
        self.storage_health = build_device_health("starting", None)
        self._open_first_job()

    @property
    def is_requested_job_open(self) -> bool:
        """Whether the open job was started by a client, as opposed to automatically."""
        return bool(self.open_job_id) and self._header.requested

    @property
    def latest_job_id(self) -> str:
        """The id of the open job, or of the last one if none is open."""
        return self._header.job

    def describe_service(self) -> About:
        """Return the version, configuration, calibration and models that are in use."""
        return About(
            version=VERSION,
            config=self._config.model_dump(mode="json"),
            calibration=self.calibration_state.calibration,
            models=self.calibration_state.model_cards,
        )

    def start_job(self, plan: JobPlan | None, reply_address: ReplyAddress | None) -> None:
        """End any open job, and open one with `plan`. Its id is sent to `reply_address`."""
        self.end_job(None, time.monotonic_ns())
        if isinstance(plan, StartJob) and plan.new_plate and self._remanence_history:
            self._remanence_history.clear_asset(plan.asset)
        self._open_job(self._build_header(plan, self._header.job), reply_address)

    def end_job(self, reply_address: ReplyAddress | None, now_ns: int) -> None:
        """End the job after the readings up to `now_ns`. Its result is sent to `reply_address`."""
        self.submit_detections(now_ns, flush=True)
        self.assessment_queue.submit_task(messages.CloseJob(reply_address))
        self._select_job(None)

    def apply_calibration(self, parts: Calibration) -> Path:
        """Store the calibration `parts`, use them from now on, and return the saved file's path."""
        path = self.calibration_state.update_calibration(parts)
        self._restart_job()
        return path

    def record_check(self, check: FunctionCheck, reply_address: ReplyAddress) -> None:
        """Store the function `check`. The ids of the jobs that it applies to are sent to `reply_address`."""
        check, last_job_id = self.calibration_state.register_check(check), self._header.job
        self._restart_job()
        self.assessment_queue.submit_task(messages.FunctionCheckRequest(check, last_job_id, reply_address))

    def add_remanence(self, pose: LookPose) -> None:
        """Record that the yoke has magnetised the steel at `pose`."""
        assert self._remanence_history
        position = (pose.frame, pose.x_mm, pose.y_mm)
        self._remanence_history.add_position(position)
        self.assessment_queue.submit_task(messages.RemanenceAdded(position))

    def add_look(self, look: Look) -> None:
        """Record the completed `look`, and submit it for assessment."""
        self._recording_buffer.add_look(look)
        self.assessment_queue.submit_task(look)

    def add_pose(self, t_ns: int, pose: MapPose) -> None:
        """Record the robot's `pose` at `t_ns`, and extend the ring's trajectory."""
        self._recording_buffer.add_entry("pose", t_ns, encode_pose(pose))
        if self._trajectory_sampler:
            self._trajectory_sampler.add_pose(pose)

    def flush_detection(self, until_ns: int) -> None:
        """Finish detection for the readings up to `until_ns`. The background is then learned again."""
        if self.detection_stream and (batch := self.detection_stream.flush_readings(until_ns)):
            self.assessment_queue.submit_task(batch)

    def submit_detections(self, now_ns: int, flush: bool) -> None:
        """Submit the trajectory and the detections up to `now_ns`. With `flush`, no reading is held back."""
        if self._trajectory_sampler and (points := self._trajectory_sampler.pop_points()):
            self.assessment_queue.submit_task(messages.TrajectoryUpdate(points))
        if self.detection_stream and (batch := self.detection_stream.process_pending(now_ns)):
            self.assessment_queue.submit_task(batch)
        if flush:
            self.flush_detection(now_ns)

    def get_track_reason(self) -> Reason:
        """Return why the ring's latest track does not count as inspected, or `Reason.OK` without a ring."""
        return self.detection_stream.track_reason if self.detection_stream else Reason.OK

    def list_warnings(self) -> list[str]:
        """Return the warnings for the technician about the calibration and the ring's sensors."""
        return self.calibration_state.warnings + (
            self.detection_stream.warnings if self.detection_stream else []
        )

    def handle_message(self, message: messages.AssessmentResult) -> None:
        """Publish or record a `message` from the assessment worker."""
        match message:
            case messages.ResultsSaved(job_id, t_ns, defects, image):
                for defect in defects:
                    self.publish_result("defect", job_id, t_ns, defect)
                if image:
                    self.publish_result("image", job_id, t_ns, image)
            case messages.MapUpdate(job_id, t_ns, cells):
                self._publisher.publish_record("map", job_id, t_ns, cells)
            case messages.JobClosed(job_id):
                self._recording_buffer.close_job(job_id)
            case messages.Acknowledgement(sequence_number):
                self.assessment_queue.acknowledge_tasks(sequence_number)
            case messages.StorageStatus(error_message):
                faults = (FaultRecord("storage_failed", error_message),) if error_message else ()
                self.storage_health = build_device_health("failed" if faults else "ok", None, faults)
            case _:
                messages.raise_unknown_message(message, MAIN)

    def publish_result(self, topic: str, job_id: str, t_ns: int, result: Defect | Image) -> None:
        """Publish `result` on `topic` with the time `t_ns`, and add it to the recording of `job_id`."""
        record = result.model_dump()
        self._publisher.publish_record(topic, job_id, t_ns, record)
        self._recording_buffer.add_entry(topic, t_ns, record, job_id)

    def _open_first_job(self) -> None:
        """Resume the job that the previous run left open, or open a new one."""
        recovered = None
        try:
            recovered = read_recovery_state(self._config.service.jobs_dir, self._build_header(None, None))
        except InputError as error:
            log.warning("the last job cannot be resumed: %s", error)
        if recovered and self._remanence_history:
            self._remanence_history.select_asset(recovered.header.plan.asset)
            for position in recovered.magnetised_positions:
                self._remanence_history.add_position(position)
        if recovered and recovered.is_resumed:
            log.info("resuming job %s", recovered.header.job)
            self._open_job(recovered.header, None)
        else:
            self._open_job(self._build_header(None, recovered.header.job if recovered else None), None)

    def _restart_job(self) -> None:
        """Replace any open job, because a job has one calibration and one preceding function check."""
        if self.open_job_id:
            self.start_job(None, None)
        else:
            self._select_job(None)

    def _build_header(self, plan: JobPlan | None, previous_job_id: str | None) -> JobHeader:
        now = datetime.now(UTC)
        header = JobHeader(
            job=generate_job_id(now),
            plan=JobPlan(**plan.model_dump(include=set(JobPlan.model_fields))) if plan else JobPlan(),
            started=now,
            requested=isinstance(plan, StartJob),
            previous=previous_job_id,
            boot_id=read_boot_id(),
            version=VERSION,
            config=self._config,
            calibration=self.calibration_state.calibration,
            models=self.calibration_state.model_cards,
            slot_depth_mm=self._bundle.parse_preparation(Preparation).slot_depth_mm if self._bundle else None,
            check_before=None,
        )
        header.check_before = self.calibration_state.find_valid_check(header, now)
        return header

    def _open_job(self, header: JobHeader, reply_address: ReplyAddress | None) -> None:
        log.info("job %s", self._config.service.jobs_dir / header.job)
        self._header = header
        magnetised_positions = []
        if self._remanence_history:
            self._remanence_history.select_asset(header.plan.asset)
            magnetised_positions = list(self._remanence_history.remanence_map.positions)
        self.assessment_queue.submit_task(messages.OpenJob(header, magnetised_positions, reply_address))
        self._select_job(header)

    def _select_job(self, header: JobHeader | None) -> None:
        """Start a new detection stream for the job of `header`, or for the time without a job."""
        self.open_job_id = header.job if header else None
        self._recording_buffer.select_job(header)
        if self._bundle and (ring := self._config.devices.ring):
            detector = Detector(self._bundle, self._config.rig.ring, self.calibration_state.calibration.ring)
            self._trajectory_sampler = TrajectorySampler(ring.offset_mm) if header else None
            self.detection_stream = DetectionStream(
                self.open_job_id,
                detector,
                self._odometry,
                self._remanence_history.remanence_map if self._remanence_history else None,
                ring.offset_mm,
                self._publisher,
                self._recording_buffer,
            )
