"""Looking up a job by id, id prefix, name or path."""

import shutil

import pytest

from inspector.messages import JobPlan
from inspector.storage.job_index import find_job, write_latest_job_id
from inspector.storage.job_store import JobStore
from inspector_models.errors import InputError


@pytest.fixture
def jobs_directory(tmp_path, make_header):
    """Four jobs. The clock was set back after the first, and the service opened the last automatically."""
    previous_id = None
    for job_id, name in (("2031-aa", "Floor"), ("2027-ab", "wall"), ("2027-ac", "wall"), ("2027-b", "")):
        header = make_header(job=job_id, plan=JobPlan(name=name), requested=bool(name), previous=previous_id)
        JobStore.open_for_writing(tmp_path / job_id, header).close()
        previous_id = job_id
    write_latest_job_id(tmp_path, previous_id)
    return tmp_path


@pytest.mark.parametrize(
    ("query", "expected_id"),
    [
        (None, "2027-ac"),
        ("2027-ab", "2027-ab"),
        ("2027-b", "2027-b"),
        ("203", "2031-aa"),
        ("floor", "2031-aa"),
    ],
)
def test_job_is_found_by_id_prefix_or_name_and_defaults_to_the_latest_requested(
    jobs_directory, query, expected_id
):
    assert find_job(query, jobs_directory) == jobs_directory / expected_id


def test_path_to_a_job_or_its_database_needs_no_jobs_directory(jobs_directory):
    for path in (jobs_directory / "2027-ab", jobs_directory / "2027-ab" / "job.sqlite"):
        assert find_job(str(path), jobs_directory / "absent") == jobs_directory / "2027-ab"


@pytest.mark.parametrize(
    ("query", "expected_pattern"),
    [
        ("wall", "matches 2 jobs.*2027-ac, 2027-ab"),
        ("2027", "matches 3"),
        ("roof", "nor the id or name"),
        ("", "empty"),
        ("x" * 300, "too long"),
    ],
)
def test_query_with_no_match_or_several_is_rejected(jobs_directory, query, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        find_job(query, jobs_directory)


def test_corrupt_latest_job_raises_instead_of_returning_an_older_one(jobs_directory):
    (jobs_directory / "2027-ac" / "job.sqlite").write_text("corrupt" * 100)
    with pytest.raises(InputError, match="2027-ac"):
        find_job(None, jobs_directory)
    assert find_job("floor", jobs_directory).name == "2031-aa"


def test_jobs_are_ordered_by_id_after_deletions(jobs_directory):
    for deleted_id, expected_id in (("2027-ac", "2031-aa"), ("2031-aa", "2027-ab")):
        shutil.rmtree(jobs_directory / deleted_id)
        assert find_job(None, jobs_directory).name == expected_id
    for deleted_id, expected_pattern in (
        ("2027-ab", "only automatic or replayed jobs"),
        ("2027-b", "no jobs"),
    ):
        shutil.rmtree(jobs_directory / deleted_id)
        with pytest.raises(InputError, match=expected_pattern):
            find_job(None, jobs_directory)
