"""Writes and repairs recording files: MCAP with JSON messages and their schemas, which Foxglove can plot.

Messages are in the order in which the service consumed them, which differs slightly from their time order.
A message's `sequence` is the number of the batch that it arrived in, so a skipped number reveals a loss.
The metadata record `job` holds the format version, the service's run id and the job's header.
"""

import json
import os
import struct
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from mcap.exceptions import McapError
from mcap.records import Channel, McapRecord, Message, Metadata, Schema
from mcap.stream_reader import CRCValidationError, StreamReader
from mcap.writer import MCAP0_MAGIC, Writer
from zstandard import ZstdError

from inspector.atomic_io import write_atomically

FORMAT_VERSION = "1"
MAX_RECORD_BYTES = 200_000_000  # a larger length field is corruption, as after a power cut
CORRUPTION_ERRORS = (
    McapError,
    CRCValidationError,
    ZstdError,
    struct.error,
    UnicodeDecodeError,
    OverflowError,
    MemoryError,
)

RecordingSchemas = dict[str, dict[str, Any]]  # JSON Schemas by message kind


class RecordingWriter:
    """One recording file that is open for writing."""

    def __init__(self, path: Path, header_json: str, run_id: str, schemas: RecordingSchemas) -> None:
        """Create the file at `path`, which must not exist, with `header_json` and `run_id` as its metadata.

        `schemas` must have an entry for each kind of message that will be written.
        """
        self._schemas = schemas
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("xb")
        self._writer = Writer(self._file)
        # Constant for the file, so that a step of the wall clock does not reorder its messages.
        self._wall_offset_ns = time.time_ns() - time.monotonic_ns()
        self._channel_ids: dict[str, int] = {}
        self._writer.start(library="magnetic-inspector")
        self._writer.add_metadata(
            "job", {"format_version": FORMAT_VERSION, "run": run_id, "header": header_json}
        )

    def write_entry(self, batch_number: int, kind: str, t_ns: int, record: dict[str, Any]) -> None:
        """Write `record` under the topic `/<kind>`, at the monotonic time `t_ns`, in batch `batch_number`.

        A record of kind "readings" holds columns, and becomes one `/reading` message for each row.
        """
        if kind == "readings":
            columns = {name: column for name, column in record.items() if name != "times_ns"}
            for reading_ns, *values in zip(record["times_ns"], *columns.values(), strict=True):
                self._write_message(
                    batch_number, "reading", reading_ns, dict(zip(columns, values, strict=True))
                )
        elif kind == "frame":
            seconds, nanoseconds = divmod(t_ns + self._wall_offset_ns, 10**9)
            image = {
                "timestamp": {"sec": seconds, "nsec": nanoseconds},
                "frame_id": "camera",
                "format": "png",
                "data": b64encode(record["png"]).decode(),
            }
            self._write_message(batch_number, kind, t_ns, image)
        else:
            self._write_message(batch_number, kind, t_ns, record)

    def sync_to_disk(self) -> None:
        """Make the messages written so far survive a crash or a power cut."""
        self._writer.flush()  # type: ignore[no-untyped-call]
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Write the file's index and footer, and sync it to disk."""
        with self._file:
            self._writer.finish()  # type: ignore[no-untyped-call]
            self._file.flush()
            os.fsync(self._file.fileno())

    def close_after_failure(self) -> bool:
        """Close the file without finishing it, and delete it if it is empty. Return whether it remains."""
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            if not self.path.stat().st_size:
                self.path.unlink()
                return False
        return True

    def _write_message(self, batch_number: int, kind: str, t_ns: int, record: dict[str, Any]) -> None:
        if kind not in self._channel_ids:
            schema = self._schemas[kind]
            schema_id = self._writer.register_schema(
                schema["title"], "jsonschema", json.dumps(schema).encode()
            )
            self._channel_ids[kind] = self._writer.register_channel(f"/{kind}", "json", schema_id)
        wall_ns = max(t_ns + self._wall_offset_ns, 0)
        text = json.dumps({"t_ns": t_ns, **_remove_nulls(record)}, separators=(",", ":"))
        self._writer.add_message(self._channel_ids[kind], wall_ns, text.encode(), wall_ns, batch_number)


def _remove_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _remove_nulls(value) if isinstance(value, dict) else value
        for name, value in record.items()
        if value is not None
    }


def is_recording_finished(path: Path) -> bool:
    """Return whether the file at `path` ends with MCAP's closing magic bytes."""
    with path.open("rb") as file:
        if file.seek(0, os.SEEK_END) < 2 * len(MCAP0_MAGIC):
            return False
        file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
        return file.read() == MCAP0_MAGIC


class McapRecordReader:
    """Yields a file's records up to the first corrupt one. Afterwards, `is_complete` is True if none was."""

    def __init__(self, file: BinaryIO) -> None:
        self._reader = StreamReader(file, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES)
        self.is_complete = False

    def __iter__(self) -> Iterator[McapRecord]:
        try:
            yield from self._reader.records
            self.is_complete = True
        except CORRUPTION_ERRORS:
            return


def repair_recording(path: Path) -> None:
    """Rewrite the truncated file at `path` with the index and footer that other programs require."""
    with path.open("rb") as source, write_atomically(path) as destination:
        writer = Writer(destination)
        writer.start(library="magnetic-inspector")
        # Each maps an id in `source` to the id in `destination`.
        schema_ids: dict[int, int] = {}
        channel_ids: dict[int, int] = {}
        for record in McapRecordReader(source):
            match record:
                case Message() if record.channel_id in channel_ids:
                    writer.add_message(
                        channel_ids[record.channel_id],
                        record.log_time,
                        record.data,
                        record.publish_time,
                        record.sequence,
                    )
                case Metadata():
                    writer.add_metadata(record.name, record.metadata)
                case Schema() if record.id not in schema_ids:
                    schema_ids[record.id] = writer.register_schema(record.name, record.encoding, record.data)
                case Channel() if record.id not in channel_ids and record.schema_id in schema_ids:
                    encoding, schema_id = record.message_encoding, schema_ids[record.schema_id]
                    channel_ids[record.id] = writer.register_channel(record.topic, encoding, schema_id)
        writer.finish()  # type: ignore[no-untyped-call]
