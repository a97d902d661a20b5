"""A job's `job.sqlite`: its header, defects, looks, map and track. It has one writer at a time.

The table and column names are format version 1. They are independent of the Python names, and this module
is the only place that maps between the two.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Self
from urllib.parse import quote

import numpy as np
from pydantic import ValidationError

from inspector.messages import Coverage, Defect, Image
from inspector.ring.mapping.cell_map import CellBatch, CellBounds
from inspector.ring.mapping.coverage import TrackSegment, TrajectoryPoint
from inspector.ring.mapping.remanence import MagnetisedPosition
from inspector.storage.job_header import JobHeader
from inspector_models.errors import InputError
from inspector_models.tensor_layouts import PROBABILITY_COUNT
from inspector_models.validation import path_exists

FORMAT_VERSION = 1
JOB_FILE_NAME = "job.sqlite"
SCHEMA = f"""
BEGIN;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS job (header_json TEXT, ended TEXT);
CREATE TABLE IF NOT EXISTS defects (id INTEGER, revision INTEGER, json TEXT, PRIMARY KEY (id, revision));
CREATE TABLE IF NOT EXISTS images (json TEXT, preview_jpeg BLOB);
-- The positions at which a look magnetised the steel.
CREATE TABLE IF NOT EXISTS magnetised (frame INTEGER, x_mm REAL, y_mm REAL);
-- The ring's trajectory, from the poses alone.
CREATE TABLE IF NOT EXISTS visits (frame INTEGER, x_mm REAL, y_mm REAL);
-- Map cells. `own` is the mean over the cell's readings, and `updated` is smoothed with its neighbours.
-- Each holds 13 little-endian float32 probabilities, in the order of a cell file's columns.
CREATE TABLE IF NOT EXISTS cells (
    frame INTEGER, x_mm INTEGER, y_mm INTEGER, own BLOB, updated BLOB, readings INTEGER,
    PRIMARY KEY (frame, x_mm, y_mm)
) WITHOUT ROWID;
-- Track segments. `first_stride` numbers the first spatial sample, and `faint` marks a low signal-to-noise
-- ratio. `points_mm` holds alternating x and y as little-endian float64.
CREATE TABLE IF NOT EXISTS strokes (
    frame INTEGER, first_stride INTEGER, reason TEXT, points_mm BLOB, faint INTEGER
);
"""
POINT_SIZE_BYTES = 16

# (frame, x_mm, y_mm) -> (mean probabilities, smoothed probabilities, reading count)
CellRows = dict[tuple[int, ...], tuple[bytes, bytes, int]]
StoredImage = tuple[Image, bytes]  # a look, and its JPEG preview


@dataclass
class PendingWrites:
    """The records to be saved in one transaction."""

    defects: list[Defect] = field(default_factory=list)
    images: list[StoredImage] = field(default_factory=list)
    magnetised_positions: list[MagnetisedPosition] = field(default_factory=list)
    trajectory_points: list[TrajectoryPoint] = field(default_factory=list)
    track_segments: list[TrackSegment] = field(default_factory=list)
    cells: CellRows = field(default_factory=dict)
    ended: datetime | None = None


def encode_cell_rows(cells: CellBatch) -> CellRows:
    """Convert `cells` to rows of the table `cells`."""
    columns = (
        cells.keys.tolist(),
        cells.mean_probabilities.astype("<f4"),
        cells.smoothed_probabilities.astype("<f4"),
        cells.reading_counts.tolist(),
    )
    return {
        tuple(key): (mean.tobytes(), smoothed.tobytes(), reading_count)
        for key, mean, smoothed, reading_count in zip(*columns, strict=True)
    }


def decode_cell_rows(rows: CellRows) -> CellBatch:
    """Convert `rows` of the table `cells` to arrays, in the same order."""
    probabilities = np.frombuffer(b"".join(mean + smoothed for mean, smoothed, _ in rows.values()), "<f4")
    mean, smoothed = probabilities.reshape(-1, 2, PROBABILITY_COUNT).swapaxes(0, 1)
    reading_counts = np.array([reading_count for _, _, reading_count in rows.values()], dtype=np.int64)
    return CellBatch(np.array(list(rows), dtype=np.int64).reshape(-1, 3), mean, smoothed, reading_counts)


def list_job_directories(jobs_dir: Path) -> list[Path]:
    """Return the directories in `jobs_dir` that contain a job, sorted by job id."""
    return sorted(path.parent for path in jobs_dir.glob(f"*/{JOB_FILE_NAME}"))


@contextmanager
def read_job(job_directory: Path) -> Iterator[JobStore]:
    """Yield a read-only, consistent snapshot of the job in `job_directory`, which may still be running."""
    path = job_directory.resolve() / JOB_FILE_NAME
    try:
        with closing(sqlite3.connect(_build_read_only_uri(path), uri=True)) as connection:
            connection.execute("BEGIN")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version != FORMAT_VERSION:
                raise InputError(
                    f"{path}: unsupported format version",
                    code="unsupported_version",
                    expected=FORMAT_VERSION,
                    actual=version,
                )
            yield JobStore(connection)
    except (sqlite3.Error, ValidationError) as error:
        raise InputError(f"{path}: {error}", code="corrupt_file") from error


def _build_read_only_uri(path: Path) -> str:
    # Do not test by opening the file: closing it would release the POSIX locks of a writer in this process.
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: the file does not exist or is not readable", code="file_access_failed")
    # SQLite creates the -wal and -shm files even to read. Without a -wal file, there is no writer.
    has_wal, has_shm = (path_exists(path.with_name(f"{JOB_FILE_NAME}-{suffix}")) for suffix in ("wal", "shm"))
    is_read_only = not os.access(path.parent, os.W_OK)
    if is_read_only and has_wal and not has_shm:
        raise InputError(
            f"{path}: the job was not closed, and its directory is read-only",
            code="file_access_failed",
            hint="copy the job's directory to a writable location",
        )
    return f"file:{quote(bytes(path))}?mode=ro&immutable={int(is_read_only and not has_wal)}"


class JobStore:
    """An open `job.sqlite`. Obtain one from `read_job` or `open_for_writing`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @classmethod
    def open_for_writing(cls, job_directory: Path, header: JobHeader) -> Self:
        """Open the job in `job_directory`. If it does not exist, create it with `header`."""
        job_directory.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(job_directory / JOB_FILE_NAME)
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(SCHEMA)
            with connection:
                connection.execute(
                    "INSERT INTO job SELECT ?, NULL WHERE NOT EXISTS (SELECT * FROM job)",
                    (header.model_dump_json(),),
                )
        except sqlite3.Error:
            connection.close()
            raise
        return cls(connection)

    @staticmethod
    def has_job(job_directory: Path) -> bool:
        """Return whether `job_directory` has a job. A failing disk can leave an empty database file."""
        if not path_exists(job_directory / JOB_FILE_NAME):
            return False
        with closing(sqlite3.connect(job_directory / JOB_FILE_NAME)) as connection:
            return bool(connection.execute("PRAGMA user_version").fetchone()[0])

    def close(self) -> None:
        """Close the database. The last connection to close merges the write-ahead log into it."""
        self._connection.close()

    def save_writes(self, writes: PendingWrites) -> None:
        """Save `writes` in one transaction, so that no track is stored without the defects found on it."""
        rows_by_statement = {
            "REPLACE INTO defects VALUES (?, ?, ?)": [
                (defect.id, defect.revision, defect.model_dump_json()) for defect in writes.defects
            ],
            "INSERT INTO images VALUES (?, ?)": [
                (image.model_dump_json(), jpeg) for image, jpeg in writes.images
            ],
            "INSERT INTO magnetised VALUES (?, ?, ?)": writes.magnetised_positions,
            "INSERT INTO visits VALUES (?, ?, ?)": writes.trajectory_points,
            "INSERT INTO strokes VALUES (?, ?, ?, ?, ?)": [
                _encode_track_segment(segment) for segment in writes.track_segments
            ],
            "REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)": [
                (*key, *row) for key, row in writes.cells.items()
            ],
        }
        # Track that is lost in a power cut only counts as not inspected, so it does not need a full sync.
        needs_sync = writes.defects or writes.images or writes.magnetised_positions or writes.ended
        self._connection.execute(f"PRAGMA synchronous = {'FULL' if needs_sync else 'NORMAL'}")
        with self._connection:
            for statement, rows in rows_by_statement.items():
                self._connection.executemany(statement, rows)  # type: ignore[arg-type]
            if writes.ended:
                self._connection.execute(
                    "UPDATE job SET ended = coalesce(ended, ?)", (writes.ended.isoformat(),)
                )

    def read_header(self) -> JobHeader:
        """Return the header that the job was created with."""
        (header_json,) = self._connection.execute("SELECT header_json FROM job").fetchone()
        return JobHeader.model_validate_json(header_json)

    def read_end_time(self) -> datetime | None:
        """Return the time at which the job ended, or None if it was never ended."""
        (end_time,) = self._connection.execute("SELECT ended FROM job").fetchone()
        return datetime.fromisoformat(end_time) if end_time else None

    def read_defects(self) -> list[Defect]:
        """Return the latest revision of each defect, whatever its status, sorted by id."""
        rows = self._connection.execute("SELECT json, max(revision) FROM defects GROUP BY id ORDER BY id")
        return [Defect.model_validate_json(defect_json) for defect_json, _ in rows]

    def compute_coverage(self) -> Coverage:
        """Return the coverage of the stored track and defects."""
        return self.read_header().compute_coverage(
            self.read_track_segments(), self.read_trajectory_points(), self.read_defects()
        )

    def iterate_images(self) -> Iterator[StoredImage]:
        """Yield each look with its preview, newest first."""
        query = "SELECT json, preview_jpeg FROM images ORDER BY rowid DESC"
        for image_json, jpeg in self._connection.execute(query):
            yield Image.model_validate_json(image_json), jpeg

    def read_magnetised_positions(self) -> list[MagnetisedPosition]:
        """Return (frame, x_mm, y_mm) for each position that a look has magnetised."""
        return self._connection.execute("SELECT frame, x_mm, y_mm FROM magnetised").fetchall()

    def read_trajectory_points(self) -> list[TrajectoryPoint]:
        """Return the ring's trajectory as (frame, x_mm, y_mm), in the order travelled."""
        return self._connection.execute("SELECT frame, x_mm, y_mm FROM visits ORDER BY rowid").fetchall()

    def read_cells_within(self, bounds: CellBounds) -> CellBatch:
        """Return the stored map cells inside `bounds`."""
        # One query for each x, so that the index skips the cells above and below `bounds`.
        query = "SELECT * FROM cells WHERE frame = ? AND x_mm = ? AND y_mm >= ? AND y_mm < ?"
        rows = (
            row
            for x_mm in range(bounds.left_mm, bounds.right_mm)
            for row in self._connection.execute(query, (bounds.frame, x_mm, bounds.bottom_mm, bounds.top_mm))
        )
        return decode_cell_rows(_index_cell_rows(rows))

    def read_cell_rows_after(self, key: tuple[float, ...], max_row_count: int) -> CellRows:
        """Return up to `max_row_count` cells after `key`, which is (frame, x_mm, y_mm), in key order."""
        query = "SELECT * FROM cells WHERE (frame, x_mm, y_mm) > (?, ?, ?) ORDER BY 1, 2, 3 LIMIT ?"
        return _index_cell_rows(self._connection.execute(query, (*key, max_row_count)))

    def read_track_segments(self) -> list[TrackSegment]:
        """Return all stored track segments, inspected or not."""
        query = "SELECT frame, first_stride, reason, points_mm, faint FROM strokes"
        return [_decode_track_segment(*row) for row in self._connection.execute(query)]

    def read_last_sample_index(self) -> int:
        """Return an upper bound of the stored spatial samples' numbers, or 0 if there is no track."""
        query = f"SELECT max(first_stride + length(points_mm) / {POINT_SIZE_BYTES}) FROM strokes"
        return self._connection.execute(query).fetchone()[0] or 0


def _encode_track_segment(segment: TrackSegment) -> tuple[int, int, str, bytes, bool]:
    points = segment.points_mm.astype("<f8").tobytes()
    return segment.frame, segment.first_sample_number, segment.reason, points, segment.is_low_snr


def _decode_track_segment(
    frame: int, first_sample_number: int, reason: str, points: bytes, is_low_snr: int
) -> TrackSegment:
    points_mm = np.frombuffer(points, "<f8").reshape(-1, 2)
    return TrackSegment(frame, first_sample_number, reason, points_mm, bool(is_low_snr))


def _index_cell_rows(rows: Iterable[tuple[int, int, int, bytes, bytes, int]]) -> CellRows:
    return {row[:3]: row[3:] for row in rows}
