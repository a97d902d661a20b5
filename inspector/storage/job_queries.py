"""Answers clients' queries about a job, from its store and from what its writer has not saved yet."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from inspector.messages import Coverage, Fetch, JobResult, LiveDefect
from inspector.storage.job_header import JobHeader
from inspector.storage.job_index import read_job_summaries, read_job_summary
from inspector.storage.job_store import JobStore, PendingWrites, decode_cell_rows, read_job
from inspector.storage.job_writer import JobWriter
from inspector_models.errors import InputError
from inspector_models.validation import is_directory

MAX_MAP_PART_CELL_COUNT = 20_000
KEY_BEFORE_ALL_CELLS = (-1, -math.inf, -math.inf)


@dataclass(frozen=True)
class WriterSnapshot:
    """What a `JobWriter` held when a query arrived, which the disk may lack. Another thread may read it."""

    header: JobHeader
    defects: list[LiveDefect]
    pending_writes: PendingWrites
    is_saved: bool = True

    @classmethod
    def from_writer(cls, writer: JobWriter, include_defects: bool) -> Self:
        """Copy the state of `writer`. `include_defects` is optional, since thousands delay the assessment."""
        pending_writes = PendingWrites(
            **{name: copy(value) for name, value in vars(writer.pending_writes).items()}
        )
        defects = writer.to_live_defects(writer.get_defects()) if include_defects else []
        return cls(writer.header, defects, pending_writes, is_saved=not writer.write_error)


def build_job_result(jobs_dir: Path, snapshot: WriterSnapshot) -> dict[str, Any]:
    """Return the fields of the `JobResult` for the job of `snapshot`, which is stored under `jobs_dir`."""
    job_id = snapshot.header.job
    with _open_job(jobs_dir, job_id, snapshot, include_defects=True) as (store, _):
        coverage = _compute_coverage(store, snapshot)
    return JobResult(
        job=job_id, defects=snapshot.defects, coverage=coverage, saved=snapshot.is_saved
    ).model_dump()


def execute_query(
    jobs_dir: Path, request: Fetch, job_id: str, snapshot: WriterSnapshot | None
) -> dict[str, Any]:
    """Return the result of `request` for the job `job_id` under `jobs_dir`.

    `snapshot` is that of the job's writer, or None if it has none.
    """
    if request.what == "jobs":
        summaries, problems = read_job_summaries(jobs_dir)
        return {"jobs": [summary.model_dump(mode="json") for summary in summaries], "problems": problems}
    if not snapshot and not is_directory(jobs_dir / job_id):
        raise InputError(
            f"no job has the id {job_id}", code="job_not_found", hint="`inspector job list` shows the ids"
        )
    with _open_job(jobs_dir, job_id, snapshot, include_defects=request.what == "defects") as (
        store,
        snapshot,
    ):
        job_ids = {"job": job_id, "previous_job": snapshot.header.previous}
        match request.what:
            case "defects":
                return job_ids | {"defects": [defect.model_dump() for defect in snapshot.defects]}
            case "map":
                after_key = request.after or KEY_BEFORE_ALL_CELLS
                return job_ids | _read_map_part(store, snapshot, after_key, request.classes)
            case "coverage":
                return job_ids | _compute_coverage(store, snapshot).model_dump()
            case "picture":
                return job_ids | _read_latest_image(store, snapshot)
            case "summary":
                return job_ids | read_job_summary(jobs_dir / job_id).model_dump(mode="json")


@contextmanager
def _open_job(
    jobs_dir: Path, job_id: str, snapshot: WriterSnapshot | None, include_defects: bool
) -> Iterator[tuple[JobStore | None, WriterSnapshot]]:
    """Yield the job's store, if it has one yet, and `snapshot`, or an equivalent read from the store."""
    if snapshot and not JobStore.has_job(jobs_dir / job_id):
        yield None, snapshot
        return
    with read_job(jobs_dir / job_id) as store:
        if not snapshot:
            defects = store.read_defects() if include_defects else []
            live_defects = [LiveDefect(**vars(defect), job=job_id, saved=True) for defect in defects]
            snapshot = WriterSnapshot(store.read_header(), live_defects, PendingWrites())
        yield store, snapshot


def _compute_coverage(store: JobStore | None, snapshot: WriterSnapshot) -> Coverage:
    # The pending writes may have been saved since the snapshot, so duplicates are removed.
    pending = snapshot.pending_writes
    segments = {
        segment.first_sample_number: segment
        for segment in (store.read_track_segments() if store else []) + pending.track_segments
    }
    points = store.read_trajectory_points() if store else []
    if pending.trajectory_points and pending.trajectory_points[-1] not in points:
        points += pending.trajectory_points
    # The defects are read together with the track, so that no track counts without the defects along it.
    defects = {defect.id: defect for defect in (store.read_defects() if store else []) + pending.defects}
    return snapshot.header.compute_coverage(list(segments.values()), points, list(defects.values()))


def _read_map_part(
    store: JobStore | None, snapshot: WriterSnapshot, after_key: tuple[float, ...], include_classes: bool
) -> dict[str, Any]:
    rows = store.read_cell_rows_after(after_key, MAX_MAP_PART_CELL_COUNT + 1) if store else {}
    rows |= {key: row for key, row in snapshot.pending_writes.cells.items() if key > after_key}
    keys = sorted(rows)[:MAX_MAP_PART_CELL_COUNT]
    continuation_key = keys[-1] if len(keys) < len(rows) else None
    cells = decode_cell_rows({key: rows[key] for key in keys})
    return vars(cells.to_message(include_classes)) | {"more": continuation_key}


def _read_latest_image(store: JobStore | None, snapshot: WriterSnapshot) -> dict[str, Any]:
    stored_image = next(store.iterate_images(), None) if store else None
    latest_image = snapshot.pending_writes.images[-1] if snapshot.pending_writes.images else stored_image
    if not latest_image:
        return {"image": None, "jpeg": None}
    image, jpeg = latest_image
    return {"image": image.model_dump(), "jpeg": jpeg}
