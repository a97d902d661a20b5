"""Stored function checks. A check validates or invalidates the jobs since the previous check."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from inspector.atomic_io import write_text_atomically
from inspector.messages import FunctionCheck
from inspector.storage.job_header import JobHeader, compute_ring_digest
from inspector.storage.job_store import list_job_directories, read_job
from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, path_exists, read_record

LATEST_CHECK_FILE_NAME = "latest-check.json"  # in `jobs_dir`
CHECK_AFTER_FILE_NAME = "check-after.json"  # in a job's directory
CHECK_VALIDITY_PERIOD = timedelta(hours=24)


class _CheckFile(BaseModel):
    format_version: Literal[1] = 1
    check: FunctionCheck


def read_latest_check(jobs_dir: Path) -> FunctionCheck | None:
    """Return the last check that was stored in `jobs_dir`, if any."""
    return _read_check_file(jobs_dir / LATEST_CHECK_FILE_NAME)


def read_check_after(job_directory: Path) -> FunctionCheck | None:
    """Return the closing check of the job in `job_directory`, if it has one."""
    return _read_check_file(job_directory / CHECK_AFTER_FILE_NAME)


def save_check(jobs_dir: Path, check: FunctionCheck, last_job: str | None) -> list[str]:
    """Store `check` as the latest, and as the closing check of `last_job` and its unchecked predecessors.

    Return the ids of the jobs that it closes, newest first.
    """
    job_ids = list(_iterate_unchecked_jobs(jobs_dir, check, last_job))
    text = _CheckFile(check=check).model_dump_json(indent=1)
    # Oldest first, so that a retry after a failed write finds all remaining jobs.
    for job_id in reversed(job_ids):
        write_text_atomically(jobs_dir / job_id / CHECK_AFTER_FILE_NAME, text)
    write_text_atomically(jobs_dir / LATEST_CHECK_FILE_NAME, text)
    return job_ids


def is_recent(check: FunctionCheck, reference_time: datetime) -> bool:
    """Return whether `check` was made within the validity period before or after `reference_time`."""
    return abs(check.date - reference_time) <= CHECK_VALIDITY_PERIOD


def is_valid_for(check: FunctionCheck, header: JobHeader, reference_time: datetime) -> bool:
    """Return whether `check` applies to the job with `header` at `reference_time`.

    A failed check always applies. A passed one must be recent, with the job's rig, calibration and model.
    """
    has_same_digest = check.means in (
        "",
        compute_ring_digest(header.config, header.calibration, header.models),
    )
    return check.problem is not None or (has_same_digest and is_recent(check, reference_time))


def get_check_outcome(*checks: FunctionCheck | None) -> Literal["passed", "failed", "incomplete"]:
    """Return "failed" if any of `checks` failed, else "incomplete" if any is None, else "passed"."""
    if any(check and check.problem for check in checks):
        return "failed"
    return "passed" if all(checks) else "incomplete"


def _iterate_unchecked_jobs(jobs_dir: Path, check: FunctionCheck, last_job: str | None) -> Iterator[str]:
    job_id, visited_ids = last_job, set()
    while job_id and job_id not in visited_ids and not path_exists(jobs_dir / job_id / CHECK_AFTER_FILE_NAME):
        visited_ids.add(job_id)
        try:
            with read_job(jobs_dir / job_id) as store:
                header, end_time = store.read_header(), store.read_end_time()
        except InputError:  # the job was deleted, so continue with the preceding id
            existing_ids = [directory.name for directory in list_job_directories(jobs_dir)]
            job_id = max((other_id for other_id in existing_ids if other_id < job_id), default=None)
            continue
        may_be_resumed = job_id == last_job and not end_time
        if check.problem or (not may_be_resumed and is_valid_for(check, header, end_time or header.started)):
            yield job_id
        elif not may_be_resumed:
            return
        job_id = header.previous


def _read_check_file(path: Path) -> FunctionCheck | None:
    with convert_os_errors(path):
        return read_record(path, _CheckFile).check if path_exists(path) else None
