"""Reading jobs without write permission, as in an archive or when the service's user owns them."""

import os
import shutil
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from inspector.messages import Defect
from inspector.storage.function_checks import read_check_after
from inspector.storage.job_index import find_job
from inspector.storage.job_store import JobStore, PendingWrites, read_job
from inspector_models.errors import InputError

NOBODY_UID = 65534
DEFECT = Defect(id=1, revision=1, status="active", confidence=1, frame=0, x_mm=5, y_mm=5, depth_mm=1)


@pytest.fixture
def job_directory():
    """Not under tmp_path, which only its owner can access."""
    with tempfile.TemporaryDirectory() as jobs_directory:
        Path(jobs_directory).chmod(0o755)
        yield Path(jobs_directory) / "job"


@contextmanager
def restrict_access(path, mode):
    """Set the `mode` of `path` temporarily. Root ignores modes, so it switches to the user `nobody`."""
    original_mode, uid = path.stat().st_mode, os.getuid()
    path.chmod(mode)
    os.setresuid(uid or NOBODY_UID, uid or NOBODY_UID, uid)
    try:
        yield
    finally:
        os.setresuid(uid, uid, uid)
        path.chmod(original_mode)


@pytest.mark.parametrize("is_running", [False, True])
def test_job_is_read_completely_from_a_read_only_directory(job_directory, make_header, is_running):
    store = JobStore.open_for_writing(job_directory, make_header())
    store.save_writes(PendingWrites([DEFECT]))
    if not is_running:
        store.close()
    with restrict_access(job_directory, 0o555), read_job(find_job(None, job_directory.parent)) as reader:
        assert reader.read_defects() == [DEFECT]
    store.close()


def test_read_only_copy_with_an_unreadable_write_ahead_log_is_rejected(job_directory, make_header):
    copy_directory = job_directory.with_name("copy")
    with closing(JobStore.open_for_writing(job_directory, make_header())):
        shutil.copytree(job_directory, copy_directory, ignore=shutil.ignore_patterns("*-shm"))
    expected_error = pytest.raises(InputError, match="copy the job's directory")
    with restrict_access(copy_directory, 0o555), expected_error, read_job(copy_directory):
        pass


@pytest.mark.parametrize("query", [None, "job"])
@pytest.mark.parametrize("unreadable_path", ["..", ".", "job.sqlite"])
def test_unreadable_job_raises_a_permission_error(job_directory, make_header, unreadable_path, query):
    JobStore.open_for_writing(job_directory, make_header()).close()
    expected_error = pytest.raises(InputError, match=r"Permission denied|not readable")
    path = (job_directory / unreadable_path).resolve()
    with restrict_access(path, 0), expected_error, read_job(find_job(query, job_directory.parent)):
        pass


def test_unreadable_function_check_raises_instead_of_returning_none(job_directory):
    job_directory.mkdir()
    assert read_check_after(job_directory) is None
    with restrict_access(job_directory, 0), pytest.raises(InputError, match="Permission denied"):
        read_check_after(job_directory)
