"""The names of a job's recording files, and the quota on the total size of all recordings."""

import os
import shutil
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from inspector.atomic_io import write_text_atomically

REMOVAL_NOTE_FILE_NAME = "recording-removed.txt"
UNREQUESTED_MARKER_FILE_NAME = ".unrequested"  # marks a job that the service opened automatically
RECORDING_GLOB = "recording-[0-9]*[0-9].mcap"
RESERVED_FREE_BYTES = 200_000_000  # for the jobs' results, which have priority over recordings


class QuotaResult(NamedTuple):
    """The outcome of `enforce_quota`."""

    is_within_quota: bool
    removed_job_ids: list[str]  # jobs that lost all or part of their recording
    undeletable_job_ids: list[str]  # jobs whose recording was selected for removal, but could not be deleted


def is_recording(path: Path) -> bool:
    """Return whether `path` names a recording: a directory, or an .mcap file."""
    # Unlike pathlib, os.path returns False for a name that is too long.
    return os.path.isdir(path) or path.suffix.lower() == ".mcap"  # noqa: PTH112


def list_recording_files(job_directory: Path) -> list[Path]:
    """Return the recording files in `job_directory`, in the order in which they were written."""
    return sorted(filter(_get_file_number, job_directory.glob(RECORDING_GLOB)), key=_get_file_number)


def _get_file_number(path: Path) -> int:
    """Return the number in the name of `path`, or 0 if the recorder did not choose that name."""
    digits = path.stem.removeprefix("recording-")
    return int(digits) if digits.isdecimal() else 0


def get_next_recording_path(job_directory: Path) -> Path:
    """Return the path for a new recording file in `job_directory`."""
    last_number = max(map(_get_file_number, list_recording_files(job_directory)), default=0)
    return job_directory / f"recording-{last_number + 1:04}.mcap"


def measure_recording_bytes(job_directory: Path) -> int:
    """Return the total size of the recording files in `job_directory`."""
    return sum(path.stat().st_size for path in list_recording_files(job_directory))


def enforce_quota(
    jobs_dir: Path, quota_bytes: int, open_jobs: Collection[str], open_paths: Collection[Path]
) -> QuotaResult:
    """Delete recordings in `jobs_dir` until they fit `quota_bytes` and the disk has its reserve free.

    Automatic jobs lose theirs first, then the oldest jobs. Results are never deleted, nor the files in
    `open_paths`, nor the recordings of requested jobs among the ids in `open_jobs`.
    """
    recording_paths = list(filter(_get_file_number, jobs_dir.glob(f"*/{RECORDING_GLOB}")))
    used_bytes = sum(path.stat().st_size for path in recording_paths)
    excess_bytes = max(used_bytes - quota_bytes, RESERVED_FREE_BYTES - shutil.disk_usage(jobs_dir).free)
    groups = (
        _list_removable_groups(jobs_dir, recording_paths, open_jobs, open_paths) if excess_bytes > 0 else []
    )
    removed_ids, undeletable_ids = [], []
    for paths in groups:
        job_directory = paths[0].parent
        try:
            # Delete first, because a full disk has no space for the note.
            for path in paths:
                size_bytes = path.stat().st_size
                path.unlink()
                excess_bytes -= size_bytes
                removed_ids.append(job_directory.name)
            note = f"Removed on {datetime.now(UTC):%Y-%m-%d} to free disk space.\n"
            write_text_atomically(job_directory / REMOVAL_NOTE_FILE_NAME, note)
        except OSError:
            if job_directory.name not in removed_ids:
                undeletable_ids.append(job_directory.name)
        if excess_bytes <= 0:
            break
    return QuotaResult(excess_bytes <= 0, sorted(set(removed_ids)), sorted(set(undeletable_ids)))


def _list_removable_groups(
    jobs_dir: Path, recording_paths: list[Path], open_jobs: Collection[str], open_paths: Collection[Path]
) -> list[list[Path]]:
    """Return groups of files in the order of deletion. A requested job loses all of its files or none."""
    automatic_directories = {path.parent for path in jobs_dir.glob(f"*/{UNREQUESTED_MARKER_FILE_NAME}")}
    automatic_paths = [
        path
        for directory in sorted(automatic_directories)
        for path in list_recording_files(directory)
        if path not in open_paths
    ]
    requested_directories = sorted({path.parent for path in recording_paths} - automatic_directories)
    open_directories = {jobs_dir / job_id for job_id in open_jobs} - automatic_directories
    # The last requested job is protected until another needs the space, so that there is time to copy it.
    protected_directories = open_directories or set(requested_directories[-1:])
    return [[path] for path in automatic_paths] + [
        list_recording_files(directory)
        for directory in requested_directories
        if directory not in protected_directories
    ]
