"""The service's processing of given readings, in one process and without devices, timed by stage.

It uses the readings' own timestamps, so it can run as fast as the computer allows.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from inspector.config.schema import Config, ServiceConfig
from inspector.messages.recorded import RECORDING_SCHEMAS
from inspector.pipeline.odometry import MapPose, Odometry
from inspector.ring.readings import Readings, Reason
from inspector.service.event_loop import TICK_PERIOD_NS
from inspector.service.ipc import messages
from inspector.service.ipc.channel import ASSESSMENT, MAIN, RECORDER, IpcChannel
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.manager import JobManager
from inspector.service.network.publisher import Publisher
from inspector.service.workers.assessment import AssessmentWorker
from inspector.service.workers.recorder import Recorder

POSE_PERIOD_NS = 50_000_000
MESSAGE_WAIT_S = 0.01
RUN_ID = "profile"
CELL_STAGE, DETECTION_STAGE = "cells", "detection"
ASSESSMENT_STAGE, RECORDING_STAGE = "assessment", "recording"


class CpuProfiler:
    """Runs one job in `jobs_dir`, and sums the CPU time of each stage in `cpu_s`.

    It takes the rig, the ring and the models from `config`, and opens sockets of its own.
    """

    def __init__(self, config: Config, jobs_dir: Path) -> None:
        self.cpu_s: dict[str, float] = defaultdict(float)
        self._stack = stack = ExitStack()
        socket_directory = Path(stack.enter_context(TemporaryDirectory(prefix="cpu-profile-")))
        self.endpoint = f"ipc://{socket_directory}/publish"
        service = ServiceConfig(
            publish=self.endpoint, jobs_dir=jobs_dir, ring_model=config.service.ring_model
        )
        assert config.devices.ring
        ring = config.devices.ring.model_copy(update={"offset_mm": (0, 0)})
        config = Config.model_validate({"rig": config.rig, "devices": {"ring": ring}, "service": service})
        self._channels = {
            name: stack.enter_context(closing(IpcChannel(socket_directory, name)))
            for name in (MAIN, ASSESSMENT, RECORDER)
        }
        self.publisher = stack.enter_context(closing(Publisher(self.endpoint, None, RUN_ID)))
        self._assessment_worker = stack.enter_context(
            closing(AssessmentWorker(self._channels[ASSESSMENT], config, RUN_ID))
        )
        self._recorder = stack.enter_context(
            closing(Recorder(jobs_dir, service.recordings_quota_bytes, RUN_ID, RECORDING_SCHEMAS))
        )
        self._odometry, self._recording_buffer = Odometry(), RecordingBuffer(self._channels[MAIN])
        self._job_manager = JobManager(
            config, self._channels[MAIN], self._odometry, self.publisher, self._recording_buffer
        )
        self.job_directory = jobs_dir / str(self._job_manager.open_job_id)
        self._start_ns = time.monotonic_ns()
        self._next_pose_ns = self._next_tick_ns = self._now_ns = 0
        self._is_job_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def process_readings(self, readings: Readings, in_real_time: bool = False) -> None:
        """Process `readings`, whose times count from the profiler's start.

        With `in_real_time` it waits for each reading's time. That costs more CPU time, as the caches go cold.
        """
        field_names = ("t_ns", "xy_mm", "heading_deg", "field_ut")
        for t_ns, xy_mm, heading_deg, field_ut in zip(
            *(readings[name].tolist() for name in field_names), strict=True
        ):
            self._now_ns = t_ns = t_ns + self._start_ns
            if in_real_time:
                time.sleep(max(t_ns - time.monotonic_ns(), 0) / 1e9)
            if t_ns >= self._next_pose_ns:
                self._next_pose_ns, pose = t_ns + POSE_PERIOD_NS, MapPose(0, xy_mm[0], xy_mm[1], heading_deg)
                with self._time_stage(DETECTION_STAGE):
                    self._odometry.add_pose(t_ns, pose)
                    self._job_manager.add_pose(t_ns, pose)
            assert self._job_manager.detection_stream
            reading = messages.Reading(t_ns, t_ns, field_ut, 0, False, False)
            with self._time_stage(CELL_STAGE):
                self._job_manager.detection_stream.add_reading(reading, Reason.OK)
            if t_ns >= self._next_tick_ns:
                self._next_tick_ns = t_ns + TICK_PERIOD_NS
                self._run_tick()

    def end_job(self) -> None:
        """End the job, and return once it is completely on disk."""
        self._job_manager.end_job(None, self._now_ns)
        while not self._is_job_closed:
            self._deliver_messages(MESSAGE_WAIT_S)
        self._deliver_messages(MESSAGE_WAIT_S)

    def _run_tick(self) -> None:
        with self._time_stage(DETECTION_STAGE):
            self._job_manager.submit_detections(self._now_ns, flush=False)
            self._recording_buffer.flush_batches()
        self._deliver_messages()

    def _deliver_messages(self, wait_s: float = 0) -> None:
        with self._time_stage(ASSESSMENT_STAGE):
            for message in self._channels[ASSESSMENT].receive_pending(wait_s):
                self._assessment_worker.handle_message(message)
        with self._time_stage(DETECTION_STAGE):
            for message in self._channels[MAIN].receive_pending(wait_s):
                self._job_manager.handle_message(message)
                self._is_job_closed |= isinstance(message, messages.JobClosed)
        with self._time_stage(RECORDING_STAGE):
            for message in self._channels[RECORDER].receive_pending(wait_s):
                self._recorder.handle_message(message, self._now_ns / 1e9)
            self._recorder.run_maintenance(self._now_ns / 1e9)

    @contextmanager
    def _time_stage(self, stage: str) -> Iterator[None]:
        # The whole process's time, so that ZeroMQ's own threads count.
        start_s = time.process_time()
        yield
        self.cpu_s[stage] += time.process_time() - start_s
