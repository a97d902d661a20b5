import numpy as np
import pytest

from inspector.messages import Area, JobPlan, ModelCard
from inspector.messages.reasons import GAP_REASONS
from inspector.ring.mapping.coverage import NOT_VISITED, TOO_SHORT, TrackSegment
from inspector.ring.readings import Reason
from inspector.storage.job_store import PendingWrites
from inspector.storage.quota import REMOVAL_NOTE_FILE_NAME


def test_complete_checked_job_without_defects_has_no_reportable_defects(write_job, make_report):
    report = make_report(write_job())
    assert (report.verdict.outcome, report.inspected_percent) == ("no_reportable_defects", 100)


@pytest.mark.parametrize(
    ("job_options", "expected_outcome", "expected_text"),
    [
        ({"max_y_mm": -1}, "nothing_inspected", "The condition of the steel is unknown"),
        ({"max_y_mm": -1, "plan": JobPlan()}, "nothing_inspected", "No steel was inspected"),
        ({"max_y_mm": 96}, "incomplete", "50.5 % of the planned area was inspected"),
        ({"has_ended": False}, "incomplete", "unfinished"),
        ({"check_after": None}, "incomplete", "of known depth) was made after the job"),
        ({"check_after": None, "check_before": None}, "incomplete", "before or after the job"),
        ({"slot_depth_mm": None}, "incomplete", "does not specify the smallest defect"),
        ({"replay_of": "other"}, "no_reportable_defects", "replaying a recording"),
        ({"plan": JobPlan()}, "no_reportable_defects", "No area was planned"),
    ],
)
def test_verdict_states_each_limitation(write_job, make_report, job_options, expected_outcome, expected_text):
    verdict = make_report(write_job(**job_options)).verdict
    assert verdict.outcome == expected_outcome
    assert expected_text in " ".join(verdict.statements + verdict.cautions)


@pytest.mark.parametrize(
    "job_options", [{"max_y_mm": 96}, {"has_ended": False}, {"check_after": None}, {"slot_depth_mm": None}]
)
def test_headline_with_defects_also_states_incompleteness(write_job, make_report, make_defect, job_options):
    verdict = make_report(write_job([make_defect(1, 50, 50)], **job_options)).verdict
    assert verdict.headline == "1 reportable defect; inspection incomplete"


def test_ring_depth_without_a_side_has_the_underestimate_caution(write_job, make_report, make_defect):
    report = make_report(write_job([make_defect(1, 50, 50, side=None)]))
    assert any("measured by the ring alone is too small" in caution for caution in report.verdict.cautions)


@pytest.mark.parametrize("check_name", ["check_before", "check_after"])
def test_failed_check_invalidates_the_job_but_defects_are_listed(
    write_job, make_report, make_defect, make_check, check_name
):
    verdict = make_report(
        write_job([make_defect(1, 50, 50)], **{check_name: make_check("too shallow")})
    ).verdict
    assert verdict.outcome == "not_valid"
    assert "FAILED" in verdict.cautions[0]
    assert "D1" in verdict.statements[0]


def test_simulation_calibration_and_recording_cautions_appear_when_they_apply(write_job, make_report):
    limited_job = write_job()
    (limited_job / REMOVAL_NOTE_FILE_NAME).touch()
    control_job = write_job(
        models={"ring": ModelCard(name="custom", sha256={}, trained_on="120 real specimens")}
    )
    limited_text, control_text = (
        " ".join(make_report(job).verdict.cautions) for job in (limited_job, control_job)
    )
    for expected_text in ("model of the ring was trained on simulated data only", "disk quota"):
        assert expected_text in limited_text
        assert expected_text not in control_text
    assert "Not calibrated: ring, poses." in limited_text


def test_defects_are_ranked_by_severity_and_reportable_by_upper_limit(write_job, make_report, make_defect):
    depths_mm = [0.29, None, 0.3, 1.5, 2]
    defects = [make_defect(number, 40 * number, 50, depth_mm) for number, depth_mm in enumerate(depths_mm, 1)]
    defects[4].side = "through"
    defects += [
        make_defect(6, 9, 9, status="withdrawn"),
        make_defect(7, 9, 9, status="merged", merged_into=4),
    ]
    report = make_report(write_job(defects))
    assert [(defect.id, defect.wall_loss_percent, defect.reportable) for defect in report.defects] == [
        (5, 100, True),
        (2, None, True),
        (4, 75, True),
        (3, 15, True),
        (1, 14.5, False),
    ]
    assert [defect.rank for defect in report.defects] == [1, 2, 3, 4, 5]
    assert report.verdict.headline == "4 reportable defects"
    assert "1 defect could not be sized" in report.verdict.statements[2]
    assert "1 defect measured below" in report.verdict.statements[3]


def test_track_outside_the_planned_area_does_not_affect_the_percentage(write_job, make_report):
    def make_square_plan(size_mm, left_mm):
        corners_mm = [(0, 0), (size_mm, 0), (size_mm, size_mm), (0, size_mm)]
        return JobPlan(area=Area(outline_mm=[(left_mm + x_mm, y_mm) for x_mm, y_mm in corners_mm]))

    overshoot = PendingWrites(
        track_segments=[TrackSegment(0, 900, "too_fast", np.array([(-30.0, 9), (0, 9)]))]
    )
    assert (
        make_report(write_job(plan=make_square_plan(100, 0), extra_writes=overshoot)).inspected_percent == 100
    )
    assert make_report(write_job(plan=make_square_plan(100, 250))).inspected_percent == 50
    assert make_report(write_job(plan=make_square_plan(100, 200.02))).inspected_percent == 99.9


def test_every_gap_reason_has_a_text():
    assert set(GAP_REASONS) == {reason.label for reason in Reason if reason} | {NOT_VISITED, TOO_SHORT}
