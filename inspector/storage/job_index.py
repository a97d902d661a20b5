"""The directory of all jobs: listing them, finding one by name, and deciding whether to resume the last."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inspector.atomic_io import write_text_atomically
from inspector.messages import JobSummary
from inspector.ring.mapping.remanence import MagnetisedPosition
from inspector.storage.function_checks import get_check_outcome, read_check_after
from inspector.storage.job_header import JobHeader
from inspector.storage.job_store import JOB_FILE_NAME, list_job_directories, read_job
from inspector.storage.quota import REMOVAL_NOTE_FILE_NAME, measure_recording_bytes
from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, is_directory, is_file, path_exists

# Job ids contain the wall-clock time, which may step, so their order does not identify the latest job.
LATEST_JOB_FILE_NAME = "latest"
MAX_LISTED_JOB_COUNT = 5


def write_latest_job_id(jobs_dir: Path, job_id: str) -> None:
    """Record `job_id` as the latest job in `jobs_dir`."""
    write_text_atomically(jobs_dir / LATEST_JOB_FILE_NAME, job_id)


def read_latest_job_id(jobs_dir: Path) -> str | None:
    """Return the id of the latest job in `jobs_dir`, or None if none is recorded."""
    with convert_os_errors(jobs_dir / LATEST_JOB_FILE_NAME), suppress(FileNotFoundError):
        return (jobs_dir / LATEST_JOB_FILE_NAME).read_text(encoding="ascii", errors="replace").strip()
    return None


def read_job_summary(job_directory: Path) -> JobSummary:
    """Summarise the job in `job_directory`, including its function checks and the size of its recording."""
    with read_job(job_directory) as store:
        header = store.read_header()
        return JobSummary(
            job=header.job,
            plan=header.plan,
            requested=header.requested,
            started=header.started,
            ended=store.read_end_time(),
            wall_mm=header.config.plate.plate_thickness_mm,
            defects=sum(defect.status == "active" for defect in store.read_defects()),
            function_check=get_check_outcome(header.check_before, read_check_after(job_directory)),
            recording_bytes=measure_recording_bytes(job_directory),
            recording_removed=path_exists(job_directory / REMOVAL_NOTE_FILE_NAME),
        )


def read_job_summaries(jobs_dir: Path) -> tuple[list[JobSummary], list[str]]:
    """Return a summary of each readable job in `jobs_dir`, and an error message for each unreadable one."""
    summaries, error_messages = [], []
    for job_directory in list_job_directories(jobs_dir):
        try:
            summaries.append(read_job_summary(job_directory))
        except InputError as error:
            error_messages.append(str(error))
    return summaries, error_messages


@dataclass(frozen=True)
class RecoveryState:
    """The state that a starting service takes over from the latest job."""

    header: JobHeader
    magnetised_positions: list[MagnetisedPosition]
    is_resumed: bool


def read_recovery_state(jobs_dir: Path, new_header: JobHeader) -> RecoveryState | None:
    """Return the state of the latest job in `jobs_dir`. A new job would get `new_header`."""
    if not (job_id := read_latest_job_id(jobs_dir)):
        return None
    with read_job(jobs_dir / job_id) as store:
        header = store.read_header()
        is_same_boot = header.boot_id == new_header.boot_id
        has_same_setup = _get_measurement_setup(header) == _get_measurement_setup(new_header)
        # After a power cut the robot may be on another plate, which the old coverage must not apply to.
        # A controller that starts its own jobs signals a new plate by starting a new job.
        is_resumed = not store.read_end_time() and has_same_setup and (is_same_boot or header.requested)
        if is_resumed:  # these raise if the tables are corrupt, so that such a job is not resumed
            store.read_defects()
            store.read_last_sample_index()
        magnetised_positions = store.read_magnetised_positions() if is_resumed or is_same_boot else []
        return RecoveryState(header, magnetised_positions, is_resumed)


def _get_measurement_setup(header: JobHeader) -> object:
    """Return the settings that must not change within a job."""
    ring, camera = header.config.devices.ring, header.config.devices.camera
    mounting = (ring and ring.offset_mm, camera and (camera.offset_mm, camera.um_per_px))
    return header.config.rig, mounting, header.calibration, header.models


def find_job(name: str | None, jobs_dir: Path) -> Path:
    """Return a job's directory. `name` is its path, or the id, id prefix or name of a job in `jobs_dir`.

    If `name` is None, return the latest job that was started with `start_job`.
    """
    with convert_os_errors(jobs_dir, use_failing_path=True):
        if name is None:
            return _find_latest_requested_job(jobs_dir)
        return _find_job_by_path(name, jobs_dir) or _find_job_by_name(name, jobs_dir)


def _find_job_by_path(name: str, jobs_dir: Path) -> Path | None:
    if not name:
        raise InputError("the job's name is empty", code="invalid_option")
    if Path(name).name == JOB_FILE_NAME and is_file(Path(name)):
        return Path(name).parent
    return next((path for path in (Path(name), jobs_dir / name) if is_file(path / JOB_FILE_NAME)), None)


def _find_job_by_name(name: str, jobs_dir: Path) -> Path:
    if not is_directory(jobs_dir):
        raise InputError(
            f"{name!r} is not a job's directory, and there are no jobs in {jobs_dir}", code="job_not_found"
        )
    matches, error_messages = [], []
    for directory in _scan_job_directories(jobs_dir):
        try:
            if (
                directory.name.startswith(name)
                or _read_header(directory).plan.name.casefold() == name.casefold()
            ):
                matches.append(directory)
        except InputError as error:
            error_messages.append(str(error))
    if len(matches) > 1:
        latest_ids = ", ".join(directory.name for directory in reversed(matches[-MAX_LISTED_JOB_COUNT:]))
        raise InputError(
            f"{name!r} matches {len(matches)} jobs",
            code="ambiguous_input",
            hint=f"select one by its id. The latest are {latest_ids}",
        )
    if not matches:
        message = f"{name!r} is not a job's directory, nor the id or name of a job in {jobs_dir}"
        if error_messages:
            message += f"; {len(error_messages)} could not be read, such as {error_messages[0]}"
        raise InputError(message, code="job_not_found")
    return matches[0]


def _find_latest_requested_job(jobs_dir: Path) -> Path:
    """Raise on an unreadable job rather than skip it, or an older job would be taken for the latest."""
    directories = _scan_job_directories(jobs_dir) if is_directory(jobs_dir) else []
    unvisited = {directory.name: directory for directory in directories}
    if not unvisited:
        raise InputError(
            f"there are no jobs in {jobs_dir}",
            code="job_not_found",
            hint="give a job's directory, or --config",
        )
    newest_id = max(unvisited)
    job_id = read_latest_job_id(jobs_dir)
    while unvisited:
        # The wall clock may step, so ids give the order only where the chain of `previous` links is broken.
        directory = unvisited.pop(job_id if job_id and job_id in unvisited else max(unvisited))
        header = _read_header(directory)
        if header.requested and not header.replay_of:
            return directory
        job_id = header.previous
    raise InputError(
        f"{jobs_dir} has only automatic or replayed jobs",
        code="job_not_found",
        hint=f"select one by its id, such as {newest_id}",
    )


def _scan_job_directories(jobs_dir: Path) -> list[Path]:
    """Like `list_job_directories`, but raise on an unreadable directory, which a glob would skip."""
    return sorted(path for path in jobs_dir.iterdir() if is_file(path / JOB_FILE_NAME))


def _read_header(job_directory: Path) -> JobHeader:
    with read_job(job_directory) as store:
        return store.read_header()
