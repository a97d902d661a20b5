"""A write-behind buffer for one job. While the disk fails, it keeps the data in memory and retries."""

import sqlite3
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from inspector.messages import Defect, LiveDefect
from inspector.ring.detection.windows import HISTORY_SAMPLE_COUNT
from inspector.ring.mapping.cell_map import CellBatch, CellBounds, PagedCellMap
from inspector.ring.mapping.coverage import TrackSegment
from inspector.ring.mapping.remanence import MagnetisedPosition
from inspector.ring.readings import Readings
from inspector.storage.job_header import JobHeader
from inspector.storage.job_store import JobStore, PendingWrites, decode_cell_rows, encode_cell_rows, read_job

RETRY_INTERVAL_S = 0.5


class JobWriter:
    """Collects the results of the job of `header`, and saves them in its directory under `jobs_dir`.

    A job that is already on disk is resumed. Those `magnetised_positions` that it lacks are added to it.
    """

    def __init__(
        self, jobs_dir: Path, header: JobHeader, magnetised_positions: list[MagnetisedPosition]
    ) -> None:
        self.header = header
        self.job_directory = jobs_dir / header.job
        self.write_error: str | None = None
        self._defects: dict[int, Defect] = {}  # the latest revision, by id
        self._last_sample_number = 0
        self._store: JobStore | None = None
        self._next_retry_s = 0.0
        self._map = PagedCellMap(self._read_stored_cells)
        stored_positions = set()
        if JobStore.has_job(self.job_directory):
            with read_job(self.job_directory) as store:
                self._defects = {defect.id: defect for defect in store.read_defects()}
                self._last_sample_number = store.read_last_sample_index()
                stored_positions = set(store.read_magnetised_positions())
        self.restart_sample_numbering()
        self.pending_writes = PendingWrites(
            magnetised_positions=[
                position for position in magnetised_positions if position not in stored_positions
            ]
        )

    def get_defects(self) -> list[Defect]:
        """Return the latest revision of each defect, whatever its status, in the order of their ids."""
        return [self._defects[defect_id] for defect_id in sorted(self._defects)]

    def add_defects(self, defects: list[Defect]) -> None:
        """Queue the revisions in `defects` for saving."""
        self._defects |= {defect.id: defect for defect in defects}
        self.pending_writes.defects += defects

    def restart_sample_numbering(self) -> None:
        """Prepare for a new run of the service, whose sample numbers start at 1 again.

        They are offset by a whole sample history, because the new run remembers none of the earlier track.
        """
        last_number = self._last_sample_number
        self._sample_number_offset = last_number + HISTORY_SAMPLE_COUNT if last_number else 0

    def add_track_segments(self, segments: list[TrackSegment]) -> None:
        """Queue `segments` for saving, with their sample numbers made unique within the job."""
        for segment in segments:
            first_number = self._sample_number_offset + segment.first_sample_number
            self._last_sample_number = max(self._last_sample_number, first_number + len(segment.points_mm))
            self.pending_writes.track_segments.append(replace(segment, first_sample_number=first_number))

    def add_to_map(self, readings: Readings) -> CellBatch:
        """Add the classified `readings` to the map, and return the cells that have changed."""
        cells = self._map.add_readings(readings, is_all_stored=not self.pending_writes.cells)
        self.pending_writes.cells |= encode_cell_rows(cells)
        return cells

    def save_pending(self) -> list[Defect]:
        """Write the pending data, and return the defects that have now reached the disk.

        A failure sets `write_error`, and the next attempt waits for `RETRY_INTERVAL_S`.
        """
        if time.monotonic() < self._next_retry_s or (self._store and self.pending_writes == PendingWrites()):
            return []
        try:
            self._store = self._store or JobStore.open_for_writing(self.job_directory, self.header)
            self._store.save_writes(self.pending_writes)
        except (OSError, sqlite3.Error) as error:
            self.write_error = f"cannot write to {self.job_directory}: {error}; is the disk full?"
            self._next_retry_s = time.monotonic() + RETRY_INTERVAL_S
            return []
        saved_writes, self.pending_writes, self.write_error = self.pending_writes, PendingWrites(), None
        return list({defect.id: defect for defect in saved_writes.defects}.values())

    def to_live_defects(self, defects: list[Defect]) -> list[LiveDefect]:
        """Return `defects` as they are published: with the job's id, and whether each revision is saved."""
        unsaved_revisions = {(defect.id, defect.revision) for defect in self.pending_writes.defects}
        return [
            LiveDefect(
                **vars(defect),
                job=self.header.job,
                saved=(defect.id, defect.revision) not in unsaved_revisions,
            )
            for defect in defects
        ]

    def close(self) -> None:
        """Close the store. Pending data is not saved."""
        if self._store:
            with suppress(sqlite3.Error):  # closing only merges the write-ahead log into the main file
                self._store.close()

    def _read_stored_cells(self, bounds: CellBounds) -> CellBatch:
        # If the disk fails, these cells start empty again. Defects and coverage do not depend on them.
        with suppress(sqlite3.Error):
            if self._store:
                return self._store.read_cells_within(bounds)
        return decode_cell_rows({})
