"""How the client recovers the defects that it missed on the subscription."""

import pytest

from inspector.client.defect_stream import DefectStream


def make_record(job_id, defect_id, revision=1, saved=True, x_mm=0):
    fixed_fields = {"status": "active", "confidence": 1, "frame": 0, "y_mm": 0}
    return {
        "job": job_id,
        "id": defect_id,
        "revision": revision,
        "saved": saved,
        "x_mm": x_mm,
        **fixed_fields,
    }


def make_health_message(job_id, run_id="first"):
    return "health", {"run": run_id, "job": job_id, "defect_seq": 1}


def make_stream(records_by_job):
    def fetch_defects(job_id):
        job_ids = list(records_by_job)
        job_id = job_id or job_ids[-1]
        previous_job_id = [None, *job_ids][job_ids.index(job_id)]
        return {"job": job_id, "previous_job": previous_job_id, "defects": records_by_job[job_id]}

    return DefectStream(fetch_defects)


def test_client_that_missed_whole_jobs_gets_all_their_defects_and_none_from_earlier_jobs():
    records_by_job = {"old": [make_record("old", 1)], "a": [make_record("a", 1)]}

    def publish_messages():
        yield make_health_message("a")
        records_by_job.update(
            a=[make_record("a", 1, 2), make_record("a", 2)], b=[make_record("b", 1)], c=[make_record("c", 1)]
        )
        yield "defect", {"run": "first", "seq": 5, **records_by_job["c"][0]}

    defects = make_stream(records_by_job).iterate_defects(publish_messages())
    revisions = [(defect.job, defect.id, defect.revision) for defect in defects]
    assert revisions == [("a", 1, 1), ("a", 1, 2), ("a", 2, 1), ("b", 1, 1), ("c", 1, 1)]


@pytest.mark.parametrize(("is_job_stored", "expected_job_ids"), [(True, ["a", "b"]), (False, ["b"])])
def test_stream_resumes_at_the_job_that_was_open_before_a_silence(is_job_stored, expected_job_ids):
    records_by_job = {"older": [make_record("older", 1)], "old": [make_record("old", 1)], "a": []}
    stream = make_stream(records_by_job)
    assert list(stream.iterate_defects([make_health_message("a")])) == []
    records_by_job.update(a=[make_record("a", 1)], b=[make_record("b", 1)])
    if not is_job_stored:
        del records_by_job["a"]
    defects = stream.iterate_defects([make_health_message("b", "second")])
    assert [defect.job for defect in defects] == expected_job_ids


def test_id_of_an_unsaved_defect_does_not_hide_another_defect_after_a_crash():
    published_messages = [
        ("defect", {"run": "first", "seq": 1, **make_record("a", 1, 3, saved=False)}),
        ("defect", {"run": "second", "seq": 1, **make_record("a", 1, 1, x_mm=80)}),
    ]
    assert [defect.x_mm for defect in make_stream({"a": []}).iterate_defects(published_messages)] == [0, 80]
