"""The recorder worker: it writes each job's MCAP files, repairs truncated ones, and enforces the quota."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from inspector.atomic_io import acquire_write_lock
from inspector.service.ipc.channel import RECORDER, HeartbeatThread, IpcChannel
from inspector.service.ipc.messages import (
    Faults,
    JobClosed,
    RecorderMessage,
    RecordingBatch,
    raise_unknown_message,
)
from inspector.storage import quota
from inspector.storage.recording_writer import (
    RecordingSchemas,
    RecordingWriter,
    is_recording_finished,
    repair_recording,
)
from inspector_drivers.errors import FaultRecord
from inspector_models.validation import path_exists

# A reading waits up to about 0.2 s for its pose and for the next batch, so a crash loses less than a second.
SYNC_INTERVAL_S = 0.5
MAX_FILE_DURATION_S = (
    1800.0  # the writer holds a file's index in memory, and a repair rewrites the whole file
)
QUOTA_INTERVAL_S = 5.0
RETRY_INTERVAL_S = 1.0
REMOVAL_WARNING_DURATION_S = 600.0
QUOTA_FAULT = FaultRecord(
    "recording_quota_reached",
    "recording has stopped, because recordings_quota_mb is reached or the disk is nearly full",
)


def run_recorder(
    channel: IpcChannel[RecorderMessage],
    jobs_dir: Path,
    quota_bytes: int,
    run_id: str,
    schemas: RecordingSchemas,
) -> None:
    """Pass the messages on `channel` to a `Recorder`, which takes the other arguments, until stopped."""
    # After a crash, the previous run's recorder may still be finishing.
    with (
        acquire_write_lock(jobs_dir / ".recorder", blocking=True),
        closing(HeartbeatThread(channel)) as heartbeat_thread,
        closing(Recorder(jobs_dir, quota_bytes, run_id, schemas)) as recorder,
    ):
        is_running = True
        while is_running:
            is_running = channel.is_running()  # one more pass writes what was sent before the stop
            for message in channel.receive_pending(timeout_s=0.1):
                recorder.handle_message(message, time.monotonic())
            recorder.run_maintenance(time.monotonic())
            warnings = recorder.list_warnings(time.monotonic())
            # `health` shows errors instead of warnings, but an error must not hide a removed recording.
            heartbeat_thread.report_progress((recorder.error, *warnings) if recorder.error else (), warnings)


class _OpenRecording(NamedTuple):
    writer: RecordingWriter
    started_s: float


class Recorder:
    """Writes the recordings of the run `run_id` under `jobs_dir`, within `quota_bytes` for all jobs.

    `schemas` describe the kinds of entry. Each `now_s` is on the monotonic clock.
    """

    def __init__(self, jobs_dir: Path, quota_bytes: int, run_id: str, schemas: RecordingSchemas) -> None:
        self._jobs_dir = jobs_dir
        self._quota_bytes = quota_bytes
        self._run_id = run_id
        self._schemas = schemas
        self._open_recordings: dict[str, _OpenRecording] = {}  # by job id
        self._active_job_ids: set[str] = set()  # not closed yet, even if nothing can be written for them
        self._next_sync_s = self._next_quota_check_s = self._next_retry_s = 0.0
        self._disk_fault: FaultRecord | None = None
        self._is_over_quota = False
        self._removal_times_s: dict[str, float] = {}  # by job id
        self._undeletable_job_ids: list[str] = []
        self._truncated_paths = [
            path for path in jobs_dir.glob(f"*/{quota.RECORDING_GLOB}") if _is_repair_needed(path)
        ]
        self._repair_executor = ThreadPoolExecutor(1)
        self._repair_future: Future[None] | None = None

    @property
    def error(self) -> FaultRecord | None:
        """Why nothing is being recorded, or None."""
        return QUOTA_FAULT if self._is_over_quota else self._disk_fault

    def list_warnings(self, now_s: float) -> Faults:
        """Return warnings about recordings that were removed shortly before `now_s`, or cannot be."""
        self._removal_times_s = {
            job_id: removed_s
            for job_id, removed_s in self._removal_times_s.items()
            if now_s - removed_s < REMOVAL_WARNING_DURATION_S
        }
        warnings = []
        if job_ids := ", ".join(self._removal_times_s):
            message = f"the recordings of {job_ids} were removed to free space; their results are kept"
            warnings.append(FaultRecord("recording_removed", message))
        if job_ids := ", ".join(self._undeletable_job_ids):
            warnings.append(FaultRecord("file_access_failed", f"cannot remove the recordings of {job_ids}"))
        return tuple(warnings)

    def handle_message(self, message: RecorderMessage, now_s: float) -> None:
        """Write the batch in `message`, or finish a job's file. A disk failure sets `error`."""
        try:
            match message:
                case RecordingBatch():
                    if message.job_id not in self._active_job_ids:
                        self._register_job(message, now_s)
                    if now_s >= self._next_retry_s and not self._is_over_quota:
                        self._write_batch(message, now_s)
                case JobClosed(job_id):
                    self._active_job_ids.discard(job_id)
                    self._finish_recording(job_id)
                case _:
                    raise_unknown_message(message, RECORDER)
        except OSError as error:
            self._handle_disk_error(error, now_s)

    def run_maintenance(self, now_s: float) -> None:
        """Sync the open files, enforce the quota and start repairs, each if it is due at `now_s`."""
        try:
            if now_s >= self._next_sync_s and self._open_recordings:
                self._next_sync_s = now_s + SYNC_INTERVAL_S
                for recording in self._open_recordings.values():
                    recording.writer.sync_to_disk()
                self._disk_fault = None
            if now_s >= self._next_quota_check_s and self._active_job_ids and not self._is_repairing():
                self._next_quota_check_s = now_s + QUOTA_INTERVAL_S
                self._enforce_quota(now_s)
                if self._truncated_paths and not self._disk_fault:
                    self._repair_future = self._repair_executor.submit(self._repair_recordings)
        except OSError as error:
            self._handle_disk_error(error, now_s)

    def close(self) -> None:
        """Finish the open files, and wait for any repair."""
        for job_id in list(self._open_recordings):
            with suppress(OSError):  # the file is repaired at the next start
                self._finish_recording(job_id)
        self._repair_executor.shutdown()

    def _register_job(self, batch: RecordingBatch, now_s: float) -> None:
        self._active_job_ids.add(batch.job_id)
        if not json.loads(batch.header_json)["requested"]:
            (self._jobs_dir / batch.job_id).mkdir(parents=True, exist_ok=True)
            (self._jobs_dir / batch.job_id / quota.UNREQUESTED_MARKER_FILE_NAME).touch()
        if self._is_over_quota and not self._is_repairing():  # the previous job's recording is now removable
            self._enforce_quota(now_s)

    def _write_batch(self, batch: RecordingBatch, now_s: float) -> None:
        recording = self._open_recordings.get(batch.job_id)
        if recording is None or now_s - recording.started_s > MAX_FILE_DURATION_S:
            self._finish_recording(batch.job_id)
            path = quota.get_next_recording_path(self._jobs_dir / batch.job_id)
            writer = RecordingWriter(path, batch.header_json, self._run_id, self._schemas)
            recording = self._open_recordings[batch.job_id] = _OpenRecording(writer, now_s)
        for entry in batch.entries:
            recording.writer.write_entry(batch.batch_number, *entry)

    def _finish_recording(self, job_id: str) -> None:
        if job_id in self._open_recordings:
            self._open_recordings[job_id].writer.close()
            del self._open_recordings[job_id]

    def _is_repairing(self) -> bool:
        """The quota waits while this is True, because a repair would restore a file that it had removed."""
        return self._repair_future is not None and not self._repair_future.done()

    def _enforce_quota(self, now_s: float) -> None:
        open_paths = [recording.writer.path for recording in self._open_recordings.values()]
        result = quota.enforce_quota(self._jobs_dir, self._quota_bytes, self._active_job_ids, open_paths)
        self._undeletable_job_ids = result.undeletable_job_ids
        self._removal_times_s |= dict.fromkeys(result.removed_job_ids, now_s)
        self._is_over_quota = not result.is_within_quota
        if self._is_over_quota:
            for job_id in list(self._open_recordings):
                self._finish_recording(job_id)

    def _repair_recordings(self) -> None:
        for path in list(self._truncated_paths):
            with suppress(OSError):  # the disk is still full, so the path stays listed
                if path_exists(path):
                    repair_recording(path)
                self._truncated_paths.remove(path)

    def _handle_disk_error(self, error: OSError, now_s: float) -> None:
        """Abandon the open files, since a writer cannot continue after a failed write. New ones follow."""
        message = f"cannot record in {self._jobs_dir}: {error.strerror}; is the disk full?"
        self._disk_fault = FaultRecord("storage_failed", message)
        self._next_retry_s = now_s + RETRY_INTERVAL_S
        for recording in self._open_recordings.values():
            if recording.writer.close_after_failure():
                self._truncated_paths.append(recording.writer.path)
        self._open_recordings.clear()


def _is_repair_needed(path: Path) -> bool:
    try:
        return not is_recording_finished(path)
    except OSError:  # a file that cannot be read cannot be repaired either
        return False
