"""The assessment worker: it locates, sizes, classifies and fuses defects, and alone writes the job store."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from typing import Any

from inspector.atomic_io import acquire_write_lock
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages import Defect, Fetch, Image
from inspector.optic.look import Look
from inspector.pipeline.assessment_stage import AssessmentStage
from inspector.service.ipc import messages
from inspector.service.ipc.channel import ASSESSMENT, MAIN, HeartbeatThread, IpcChannel
from inspector.service.network.control_server import pack_result
from inspector.service.network.publisher import Publisher
from inspector.storage.function_checks import save_check
from inspector.storage.job_index import write_latest_job_id
from inspector.storage.job_queries import WriterSnapshot, build_job_result, execute_query
from inspector.storage.job_writer import JobWriter
from inspector_models.errors import CodedError

PIXEL_QUEUE_LENGTH = 8  # frames are large, so a slow subscriber loses them early


def run_assessment_worker(
    channel: IpcChannel[messages.AssessmentMessage], config: Config, run_id: str
) -> None:
    """Pass the messages on `channel` to an `AssessmentWorker` for `config` and `run_id`, until stopped."""
    with ExitStack() as stack:
        # After a crash, the previous run's writer may still be finishing.
        stack.enter_context(acquire_write_lock(config.service.jobs_dir / ".writer", blocking=True))
        worker = stack.enter_context(closing(AssessmentWorker(channel, config, run_id)))
        heartbeat_thread = stack.enter_context(closing(HeartbeatThread(channel)))
        while channel.is_running():
            for message in channel.receive_pending(timeout_s=0.1):
                worker.handle_message(message)
                heartbeat_thread.report_progress()
            worker.save_pending()
            heartbeat_thread.report_progress()


class AssessmentWorker:
    """Runs the assessment stage of `config`, stores its results, and sends them back over `channel`.

    It publishes the frames of looks itself, as part of the run `run_id`.
    """

    def __init__(self, channel: IpcChannel, config: Config, run_id: str) -> None:
        self._channel = channel
        self._jobs_dir = config.service.jobs_dir
        # The last writer is the latest job's, even after that has ended. Earlier ones have unsaved data.
        self._writers: list[JobWriter] = []
        self._is_resumed = False
        self._marked_job_id: str | None = None  # the one that is recorded on disk as the latest
        self._reported_status: messages.StorageStatus | None = None
        self._stage = AssessmentStage(config)
        self._request_thread = _RequestThread(channel)
        self._unsaved_checks: list[messages.FunctionCheckRequest] = []  # used only by the request thread
        if config.devices.camera:
            service = config.service
            self._pixel_publisher = Publisher(service.pixels, service.keys, run_id, PIXEL_QUEUE_LENGTH)

    def handle_message(self, message: messages.AssessmentMessage) -> None:
        """Execute the tasks in `message`. Any that arrive before the first `Resume` are ignored."""
        match message:
            case messages.Resume(setup_tasks):
                self._is_resumed = True
                for setup_task in setup_tasks:
                    self._execute_task(setup_task)
            case messages.SequencedMessage(sequence_number, task):
                if self._is_resumed:
                    self._execute_task(task)
                    self.save_pending()
                    self._channel.send_message(MAIN, messages.Acknowledgement(sequence_number))
            case _:
                messages.raise_unknown_message(message, ASSESSMENT)

    def save_pending(self) -> None:
        """Write everything that is not on disk yet, and report any change of the storage status."""
        for writer in self._writers:
            if saved_defects := writer.save_pending():
                self._send_results(writer, time.monotonic_ns(), saved_defects)
        for writer in self._writers[:-1]:
            if not writer.write_error:
                writer.close()
                self._writers.remove(writer)
        status = messages.StorageStatus(self._find_write_error() or self._mark_latest_job())
        if status != self._reported_status:
            self._reported_status = status
            self._channel.send_message(MAIN, status)

    def close(self) -> None:
        """Finish the accepted requests and close the stores. Raise `ServiceError` if data is unsaved."""
        self._request_thread.close()
        for writer in self._writers:
            writer.close()
        if error_message := self._find_write_error():
            raise ServiceError(f"part of the job is lost: {error_message}", code="storage_failed")

    def _execute_task(self, task: messages.AssessmentTask) -> None:
        match task:
            case messages.OpenJob():
                self._open_job(task)
            case messages.TrajectoryUpdate(points):
                self._writers[-1].pending_writes.trajectory_points += points
            case messages.DetectionBatch():
                self._add_detections(task)
            case Look():
                self._add_look(task)
            case messages.RemanenceAdded(position):
                self._writers[-1].pending_writes.magnetised_positions.append(position)
            case messages.CloseJob(reply_address):
                self._close_job(reply_address)
            case messages.FetchRequest(request, reply_address):
                self._submit_query(request, reply_address)
            case messages.FunctionCheckRequest():
                self._request_thread.submit_request(task.reply_address, partial(self._save_checks, task))
            case _:
                messages.raise_unknown_message(task, ASSESSMENT)

    def _open_job(self, task: messages.OpenJob) -> None:
        writer = JobWriter(self._jobs_dir, task.header, task.magnetised_positions)
        self._writers.append(writer)
        defects = writer.get_defects()
        self._stage.start_job(task.header.calibration, defects)
        self.save_pending()
        # A resumed job's defects are sent again, since a crash may have come between saving and publishing.
        self._send_results(writer, time.monotonic_ns(), defects)
        if task.reply_address:
            packed_reply = pack_result(task.reply_address, {"job": task.header.job})
            self._channel.send_message(MAIN, messages.Response(task.reply_address, packed_reply))

    def _close_job(self, reply_address: messages.ReplyAddress | None) -> None:
        writer = self._writers[-1]
        writer.pending_writes.ended = datetime.now(UTC)
        self.save_pending()
        self._channel.send_message(MAIN, messages.JobClosed(writer.header.job))
        if reply_address:
            snapshot = WriterSnapshot.from_writer(writer, include_defects=True)
            self._request_thread.submit_request(
                reply_address, partial(build_job_result, self._jobs_dir, snapshot)
            )

    def _add_detections(self, batch: messages.DetectionBatch) -> None:
        writer = self._writers[-1]
        if len(batch.readings) and len((cells := writer.add_to_map(batch.readings)).keys):
            t_ns = int(batch.readings["t_ns"][-1])
            self._channel.send_message(
                MAIN, messages.MapUpdate(writer.header.job, t_ns, vars(cells.to_message()))
            )
        for window in batch.windows:
            self._save_results(self._stage.add_window(window), int(window["t_ns"][-1]))
        writer.add_track_segments(batch.segments)

    def _add_look(self, look: Look) -> None:
        writer = self._writers[-1]
        image, jpeg, defects = self._stage.add_look(look)
        writer.pending_writes.images.append((image, jpeg))
        self._save_results(defects, look.t_ns, image)
        for current_a, png in look.frames:
            record = {"look_id": image.look_id, "current_a": current_a, "png": png}
            self._pixel_publisher.publish_record("pixels", writer.header.job, look.t_ns, record)

    def _save_results(self, defects: list[Defect], t_ns: int, image: Image | None = None) -> None:
        """Save `defects`, then send them for publishing. If the disk fails, they are sent as unsaved."""
        writer = self._writers[-1]
        writer.add_defects(defects)
        latest_revisions = {defect.id: defect for defect in writer.save_pending() + defects}
        self._send_results(writer, t_ns, list(latest_revisions.values()), image)

    def _send_results(
        self, writer: JobWriter, t_ns: int, defects: list[Defect], image: Image | None = None
    ) -> None:
        results = messages.ResultsSaved(writer.header.job, t_ns, writer.to_live_defects(defects), image)
        self._channel.send_message(MAIN, results)

    def _submit_query(self, request: Fetch, reply_address: messages.ReplyAddress) -> None:
        job_id = request.job or self._writers[-1].header.job
        writer = next((writer for writer in self._writers if writer.header.job == job_id), None)
        snapshot = WriterSnapshot.from_writer(writer, request.what == "defects") if writer else None
        self._request_thread.submit_request(
            reply_address, partial(execute_query, self._jobs_dir, request, job_id, snapshot)
        )

    def _save_checks(self, request: messages.FunctionCheckRequest) -> dict[str, Any]:
        # A failed check that could not be written must mark its jobs before a later check can pass them.
        self._unsaved_checks.append(request)
        while self._unsaved_checks:
            oldest = self._unsaved_checks[0]
            job_ids = save_check(self._jobs_dir, oldest.check, oldest.last_job_id)
            del self._unsaved_checks[0]
        return {"jobs": job_ids}

    def _find_write_error(self) -> str | None:
        return next((writer.write_error for writer in self._writers if writer.write_error), None)

    def _mark_latest_job(self) -> str | None:
        """Record on disk which job is the latest. Return the error message if that fails."""
        if self._writers and self._marked_job_id != (job_id := self._writers[-1].header.job):
            try:
                write_latest_job_id(self._jobs_dir, job_id)
            except OSError as error:
                return f"cannot write to {self._jobs_dir}: {error.strerror}"
            self._marked_job_id = job_id
        return None


class _RequestThread:
    """Computes the replies to clients' requests beside the assessment, since one can take seconds."""

    def __init__(self, channel: IpcChannel) -> None:
        self._executor = ThreadPoolExecutor(1)
        # A ZeroMQ socket belongs to one thread, so this thread has its own channel.
        name = f"{channel.process_name}-requests"
        self._channel = self._executor.submit(
            lambda: IpcChannel[Any](channel.socket_directory, name)
        ).result()

    def submit_request(
        self, reply_address: messages.ReplyAddress, compute_result: Callable[[], dict[str, Any]]
    ) -> None:
        """Send the result of `compute_result`, or a refusal if it raises, to `reply_address`."""
        self._executor.submit(self._send_reply, reply_address, compute_result)

    def close(self) -> None:
        """Wait for the submitted requests, and stop the thread."""
        self._executor.submit(self._channel.close)
        self._executor.shutdown()

    def _send_reply(
        self, reply_address: messages.ReplyAddress, compute_result: Callable[[], dict[str, Any]]
    ) -> None:
        reply: messages.Response | messages.Refusal
        try:
            reply = messages.Response(reply_address, pack_result(reply_address, compute_result()))
        except (
            Exception
        ) as error:  # the executor would swallow it, and the client would wait until its timeout
            code = error.code if isinstance(error, CodedError) else "storage_failed"
            reply = messages.Refusal(reply_address, f"cannot access the job: {error}", code)
        self._channel.send_message(MAIN, reply)
