"""Which jobs a function check applies to."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from inspector.messages import FunctionCheck
from inspector.storage.function_checks import save_check
from inspector.storage.job_header import compute_ring_digest
from inspector.storage.job_index import read_job_summary
from inspector.storage.job_store import JobStore, PendingWrites


def make_check(problem=None):
    depths = {"expected_depth_mm": 1, "tolerance_mm": 0.2, "found_depth_mm": 0.4 if problem else 1}
    return FunctionCheck(date=datetime.now(UTC), problem=problem, **depths)


def write_job(jobs_dir, header, ended):
    with closing(JobStore.open_for_writing(jobs_dir / header.job, header)) as store:
        store.save_writes(PendingWrites(ended=ended))


@pytest.mark.parametrize(("problem", "expected_job_ids"), [(None, []), ("too shallow", ["job"])])
def test_only_a_failed_check_applies_to_a_job_from_last_week(
    tmp_path, make_header, problem, expected_job_ids
):
    write_job(tmp_path, make_header(), ended=datetime.now(UTC) - timedelta(days=7))
    assert save_check(tmp_path, make_check(problem), "job") == expected_job_ids
    assert read_job_summary(tmp_path / "job").function_check == ("failed" if problem else "incomplete")


def test_check_after_a_change_of_model_does_not_apply_to_the_previous_job(tmp_path, make_header):
    header = make_header()
    write_job(tmp_path, header, ended=datetime.now(UTC))
    changed_models = {"ring": header.models["ring"].model_copy(update={"sha256": {".": "0"}})}
    for models, expected_job_ids in ((changed_models, []), (header.models, ["job"])):
        digest = compute_ring_digest(header.config, header.calibration, models)
        assert (
            save_check(tmp_path, make_check().model_copy(update={"means": digest}), "job") == expected_job_ids
        )


def test_failed_check_continues_past_a_deleted_job_and_a_passed_check_skips_a_resumable_job(
    tmp_path, make_header
):
    write_job(tmp_path, make_header(job="1", previous=None), ended=datetime.now(UTC))
    write_job(tmp_path, make_header(job="3", previous="2"), ended=None)
    assert save_check(tmp_path, make_check(), "3") == ["1"]
    (tmp_path / "1/check-after.json").unlink()
    assert save_check(tmp_path, make_check("too shallow"), "3") == ["3", "1"]
