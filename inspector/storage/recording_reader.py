"""Reads a job's recording as the sequence of inputs that the service consumed."""

import json
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcap.records import Channel, McapRecord, Message, Metadata
from pydantic import ValidationError

from inspector.messages import Defect
from inspector.optic.look import Look
from inspector.pipeline.odometry import MapPose
from inspector.ring.readings import Readings
from inspector.storage.job_header import JobHeader
from inspector.storage.quota import REMOVAL_NOTE_FILE_NAME, list_recording_files
from inspector.storage.recording_codec import Record, decode_look, decode_pose, decode_readings
from inspector.storage.recording_writer import FORMAT_VERSION, McapRecordReader
from inspector_models.errors import InputError, format_validation_error
from inspector_models.validation import convert_os_errors, is_directory, path_exists, require_file

PROGRESS_INTERVAL_RECORDS = 5000
RECORDING_LIMIT_MB = 20_000  # the service starts a new file every half hour, at about 50 MB


class DetectionReset(NamedTuple):
    """An event at which detection flushes its buffers and learns the background again."""

    is_service_restart: bool


RecordedEvent = Readings | MapPose | Look | DetectionReset


class RecordingReader:
    """Yields a recording's events. The attributes other than `header` are updated during iteration."""

    def __init__(self, path: Path) -> None:
        """Open the recording at `path`, which is a job's directory or one of its .mcap files."""
        is_whole_job = is_directory(path)
        if not is_whole_job:
            require_file(path, RECORDING_LIMIT_MB)
        self._paths = list_recording_files(path) if is_whole_job else [path]
        if not self._paths:
            is_removed = path_exists(path / REMOVAL_NOTE_FILE_NAME)
            problem = "the quota has removed this job's" if is_removed else "the directory holds no"
            raise InputError(f"{path}: {problem} recording", code="file_not_found")
        self.warnings: list[str] = []
        if not is_whole_job and len(list_recording_files(path.parent)) > 1:
            self.warnings.append(f"the job has several recording files; give {path.parent} to read them all")
        self.header = self._read_first_header()
        self.defects: dict[int, Defect] = {}  # the last published revision, by id
        self.duration_s = 0.0  # the recorded time that the messages read so far span
        self.fraction_read = 0.0
        self.has_ended = False  # whether the job's `/end` message was read
        self._run_id: str | None = None
        self._batch_number = 0
        self._buffered_readings: list[Record] = []
        self._buffered_pngs: list[bytes] = []

    def __iter__(self) -> Iterator[RecordedEvent]:
        for path in self._paths:
            try:
                for kind, record in self._iterate_messages(path):
                    yield from self._decode_message(kind, record)
                yield from self._flush_readings()
            except InputError:
                raise
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path}: a message is malformed: {error!r}", code="corrupt_file") from error
        if not self.has_ended:
            self.warnings.append(
                "the recording stops before the job's end, so part of the scan may be missing"
            )
        yield DetectionReset(is_service_restart=False)

    def _decode_message(self, kind: str, record: Record) -> Iterator[RecordedEvent]:
        match kind:
            case "reading":
                self._buffered_readings.append(record)
            case "batch":  # with other batch sizes, rounding could change the last digit of a result
                yield from self._flush_readings()
            case "pose":
                yield decode_pose(record)
            case "frame":
                self._buffered_pngs.append(b64decode(record["data"]))
            case "look":
                yield from self._flush_readings()
                pngs, self._buffered_pngs = self._buffered_pngs, []
                yield decode_look(record, pngs)
            case "break" | "restart":
                yield from self._flush_readings()
                yield DetectionReset(is_service_restart=kind == "restart")
            case "end":
                self.has_ended = True
            case "defect":
                self.defects[record["id"]] = Defect.model_validate(record)

    def _flush_readings(self) -> Iterator[Readings]:
        if records := self._buffered_readings:
            self._buffered_readings = []
            yield decode_readings(records)

    def _iterate_messages(self, path: Path) -> Iterator[tuple[str, Record]]:
        """Yield (kind, record). The kinds "batch" and "restart" are synthesised at those boundaries."""
        kinds_by_channel: dict[int, str] = {}
        previous_duration_s, first_ns = self.duration_s, None
        for record in self._iterate_mcap_records(path):
            if isinstance(record, Message):
                if record.sequence > self._batch_number + 1:
                    self.warnings.append(f"{path.name} lacks part of the job, at {self.duration_s:.0f} s")
                if record.sequence != self._batch_number:
                    self._batch_number = record.sequence
                    yield "batch", {}
                first_ns = first_ns or record.log_time
                self.duration_s = max(
                    self.duration_s, previous_duration_s + (record.log_time - first_ns) / 1e9
                )
                yield kinds_by_channel[record.channel_id], json.loads(record.data)
            elif isinstance(record, Channel):
                kinds_by_channel[record.id] = record.topic.removeprefix("/")
            elif isinstance(record, Metadata) and record.name == "job":
                if (job_id := _parse_header(path, record).job) != self.header.job:
                    raise InputError(
                        f"{path}: the file belongs to another job than {self._paths[0].name}",
                        code="corrupt_file",
                        expected=self.header.job,
                        actual=job_id,
                    )
                if self._run_id not in (None, record.metadata["run"]):
                    self.warnings.append(
                        "the service was restarted during the job, so the results may differ there"
                    )
                    self._batch_number = 0
                    yield "restart", {}
                self._run_id = record.metadata["run"]

    def _iterate_mcap_records(self, path: Path) -> Iterator[McapRecord]:
        with convert_os_errors(path), path.open("rb") as file:
            reader, size_bytes, file_index = (
                McapRecordReader(file),
                path.stat().st_size,
                self._paths.index(path),
            )
            for record_index, record in enumerate(reader):
                if not record_index % PROGRESS_INTERVAL_RECORDS:
                    self.fraction_read = (file_index + file.tell() / size_bytes) / len(self._paths)
                yield record
        if not reader.is_complete:
            self.warnings.append(f"{path.name} is unfinished or damaged; only its intact part was read")

    def _read_first_header(self) -> JobHeader:
        initial_warnings = list(self.warnings)
        for path in self._paths:
            for record in self._iterate_mcap_records(path):
                if isinstance(record, Metadata) and record.name == "job":
                    self.warnings = initial_warnings  # iteration reports damaged files again
                    return _parse_header(path, record)
                if isinstance(record, Message):
                    break
        raise InputError(f"{self._paths[0]}: not a recording of this service, or empty", code="corrupt_file")


def _parse_header(path: Path, record: Metadata) -> JobHeader:
    if (version := record.metadata.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{path}: unsupported format version",
            code="unsupported_version",
            expected=FORMAT_VERSION,
            actual=version or "none",
        )
    try:
        return JobHeader.model_validate_json(record.metadata.get("header", ""))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}", code="corrupt_file") from error
