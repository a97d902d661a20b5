"""The main process's side of the recording: every input of the two stages, in the order consumed."""

import time
from collections import Counter, defaultdict
from typing import Any

from inspector.optic.look import Look
from inspector.service.ipc.channel import RECORDER, IpcChannel
from inspector.service.ipc.messages import JobClosed, RecordingBatch, RecordingEntry
from inspector.storage.job_header import JobHeader
from inspector.storage.recording_codec import encode_look


class RecordingBuffer:
    """Collects each job's entries, and sends them to the recorder in batches over `channel`."""

    def __init__(self, channel: IpcChannel) -> None:
        self.dropped_count = 0
        self._channel = channel
        self._open_job_id: str | None = None
        # By job id: the open job, and any ended job whose last results are still to come.
        self._header_jsons: dict[str, str] = {}
        self._entries: dict[str, list[RecordingEntry]] = defaultdict(list)
        self._batch_counts: Counter[str] = Counter()
        self._has_readings_since_break = False

    def select_job(self, header: JobHeader | None) -> None:
        """Make the job of `header` the open one. With None, inputs are no longer recorded."""
        self._open_job_id = header.job if header else None
        if header:
            self._header_jsons[header.job] = header.model_dump_json()

    def add_entry(self, kind: str, t_ns: int, record: dict[str, Any], job_id: str | None = None) -> None:
        """Add a `record` of the schema `kind` to the job `job_id`, which defaults to the open job."""
        if (job_id := job_id or self._open_job_id) and job_id in self._header_jsons:
            self._entries[job_id].append((kind, t_ns, record))

    def add_readings(self, columns: dict[str, list[Any]]) -> None:
        """Add the serialised `columns` of readings that go into detection together."""
        if any(kind == "readings" for kind, _, _ in self._entries.get(self._open_job_id or "", ())):
            self.flush_batches()  # a replay passes all readings of one batch to detection together
        self._has_readings_since_break = True
        self.add_entry("readings", columns["times_ns"][-1], columns)

    def add_break(self, t_ns: int) -> None:
        """Record that detection was flushed at `t_ns`, and will learn the background again."""
        if self._has_readings_since_break:
            self._has_readings_since_break = False
            self.add_entry("break", t_ns, {})

    def add_look(self, look: Look) -> None:
        """Add the frames of `look`, followed by its pose and currents."""
        for _, png in look.frames:
            self.add_entry("frame", look.t_ns, {"png": png})
        self.add_entry("look", look.t_ns, encode_look(look))

    def flush_batches(self) -> None:
        """Send the buffered entries, as one batch per job."""
        for job_id, entries in self._entries.items():
            self._batch_counts[job_id] += 1
            batch = RecordingBatch(job_id, self._header_jsons[job_id], self._batch_counts[job_id], entries)
            if not self._channel.send_message(RECORDER, batch):
                self.dropped_count += 1
        self._entries.clear()

    def close_job(self, job_id: str) -> None:
        """Add the end marker of the job `job_id`, and make the recorder finish its file."""
        self.add_entry("end", time.monotonic_ns(), {}, job_id)
        self.flush_batches()
        if self._header_jsons.pop(job_id, None):
            del self._batch_counts[job_id]
            self._channel.send_message(RECORDER, JobClosed(job_id))
