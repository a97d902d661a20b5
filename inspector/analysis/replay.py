"""Replays a job's recording into memory or into a new job, and compares the result with the live run."""

import shutil
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from inspector.analysis.recordings import JobReplay
from inspector.analysis.scan_files import ProgressTracker
from inspector.analysis.scans import Analysis, list_result_warnings
from inspector.errors import ServiceError
from inspector.formats.scans import write_cells
from inspector.messages import Coverage, Defect
from inspector.ring.mapping.cell_map import CellMap
from inspector.ring.readings import Readings
from inspector.storage.function_checks import CHECK_AFTER_FILE_NAME
from inspector.storage.job_store import JOB_FILE_NAME, read_job
from inspector.storage.job_writer import JobWriter
from inspector.storage.recording_reader import RecordingReader
from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, is_directory, make_directory, path_exists


@dataclass(frozen=True)
class ReplayResult:
    """The analysis of a replayed job, with the live run's active defects for comparison."""

    analysis: Analysis
    job_id: str
    duration_s: float
    has_same_models: bool
    live_defects: list[Defect]
    new_job_directory: Path | None


def analyze_recording(
    path: Path, ring_model: str | None, cell_path: Path | None, track_progress: ProgressTracker
) -> Analysis:
    """Analyse the recording at `path` with its own rig and calibration, and with `ring_model` if given.

    If `cell_path` is given, write the map's cells to it.
    """
    reader = RecordingReader(path)
    cell_map = CellMap() if cell_path else None
    replay = JobReplay(reader.header, ring_model, None)
    analysis = _build_analysis(reader, *_replay_in_memory(reader, replay, cell_map, track_progress))
    if cell_path and cell_map:
        cells = cell_map.pop_changes()
        if (frame_count := len(set(cells.keys[:, 0].tolist()))) > 1:
            raise InputError(
                f"{path}: its odometry was reset, and a cell file holds only one odometry frame",
                code="invalid_option",
                expected="1 frame",
                actual=frame_count,
                hint="omit --cells",
            )
        write_cells(cell_path, cells, reader.header.config.plate.plate_thickness_mm)
    return analysis


def replay_job(
    path: Path,
    ring_model: str | None,
    optic_model: str | None,
    output_directory: Path | None,
    track_progress: ProgressTracker,
) -> ReplayResult:
    """Replay the job directory or recording file at `path`.

    `ring_model` and `optic_model` replace the job's models. If `output_directory` is given, the result is
    saved there as a new job.
    """
    reader = RecordingReader(path)
    replay = JobReplay(reader.header, ring_model, optic_model)
    job_directory = path if is_directory(path) else path.parent
    if output_directory:
        defects, coverage = _replay_to_job(reader, replay, job_directory, output_directory, track_progress)
    else:
        defects, coverage = _replay_in_memory(reader, replay, None, track_progress)
    live_hashes, replay_hashes = (
        {name: card.sha256 for name, card in header.models.items()}
        for header in (reader.header, replay.header)
    )
    return ReplayResult(
        analysis=_build_analysis(reader, defects, coverage),
        job_id=reader.header.job,
        duration_s=reader.duration_s,
        has_same_models=live_hashes == replay_hashes,
        live_defects=_select_active_defects(_read_live_defects(reader, job_directory)),
        new_job_directory=output_directory / replay.header.job if output_directory else None,
    )


def _read_live_defects(reader: RecordingReader, job_directory: Path) -> Iterable[Defect]:
    """Prefer the job's store, which has every defect even if the recording has lost some."""
    if path_exists(job_directory / JOB_FILE_NAME):
        with read_job(job_directory) as store:
            if store.read_header().job == reader.header.job:
                return store.read_defects()
    return reader.defects.values()


def _replay_in_memory(
    reader: RecordingReader, replay: JobReplay, cell_map: CellMap | None, track_progress: ProgressTracker
) -> tuple[list[Defect], Coverage]:
    # This writer only buffers, because `save_pending` is never called.
    writer = JobWriter(replay.header.config.service.jobs_dir, replay.header, [])
    events = track_progress(reader, reader.header.job, lambda: reader.fraction_read)
    replay.replay_events(events, writer, cell_map.add_readings if cell_map else lambda _: None)
    defects, pending = writer.get_defects(), writer.pending_writes
    return defects, replay.header.compute_coverage(pending.track_segments, pending.trajectory_points, defects)


def _replay_to_job(
    reader: RecordingReader,
    replay: JobReplay,
    job_directory: Path,
    output_directory: Path,
    track_progress: ProgressTracker,
) -> tuple[list[Defect], Coverage]:
    """Write to a temporary directory and rename it, so that the new job appears only when it is complete."""
    make_directory(output_directory)
    with (
        convert_os_errors(output_directory),
        TemporaryDirectory(prefix=".replay-", dir=output_directory) as temporary_directory,
    ):
        with closing(JobWriter(Path(temporary_directory), replay.header, [])) as writer:

            def save_results(classified_readings: Readings | None = None) -> None:
                if classified_readings is not None:
                    writer.add_to_map(classified_readings)
                writer.save_pending()
                if writer.write_error:
                    raise ServiceError(writer.write_error, code="storage_failed")

            events = track_progress(reader, reader.header.job, lambda: reader.fraction_read)
            replay.replay_events(events, writer, save_results)
            if reader.has_ended:
                writer.pending_writes.ended = replay.header.started + timedelta(seconds=reader.duration_s)
            save_results()
        if path_exists(job_directory / CHECK_AFTER_FILE_NAME):
            shutil.copy(job_directory / CHECK_AFTER_FILE_NAME, writer.job_directory)
        with read_job(writer.job_directory.rename(output_directory / replay.header.job)) as store:
            return store.read_defects(), store.compute_coverage()


def _build_analysis(reader: RecordingReader, defects: list[Defect], coverage: Coverage) -> Analysis:
    active_defects = _select_active_defects(defects)
    return Analysis(
        active_defects, coverage, reader.warnings + list_result_warnings(active_defects, coverage)
    )


def _select_active_defects(defects: Iterable[Defect]) -> list[Defect]:
    return sorted((defect for defect in defects if defect.status == "active"), key=lambda defect: defect.id)
