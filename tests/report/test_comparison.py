import numpy as np
import pytest

from inspector.messages import JobPlan
from inspector.report.comparison.growth import classify_growth
from inspector.report.comparison.registration import RigidTransform
from inspector.ring.mapping.coverage import TrackSegment
from inspector.storage.job_store import PendingWrites

OLD_POSITIONS_MM = [(40, 30), (110, 52), (175, 28), (240, 70), (80, 88), (200, 95)]
DATUM_ERROR = RigidTransform(2.5, (14, -9))
FUSED_FIELDS, CAMERA_ONLY_FIELDS = {"shape": "triangle"}, {"shape": "triangle", "side": None}


@pytest.fixture
def old_defects(make_defect):
    return [make_defect(defect_id, *position_mm) for defect_id, position_mm in enumerate(OLD_POSITIONS_MM, 1)]


def apply_datum_error(defects, **fields):
    """Return copies of `defects` at transformed positions, with 100 added to each id."""
    positions_mm = DATUM_ERROR(np.array([(defect.x_mm, defect.y_mm) for defect in defects])).tolist()
    return [
        defect.model_copy(update={"id": defect.id + 100, "x_mm": x_mm, "y_mm": y_mm} | fields)
        for defect, (x_mm, y_mm) in zip(defects, positions_mm, strict=True)
    ]


def get_change_kinds(report):
    return {defect.id: defect.change.kind for defect in report.defects}


def get_absence_kinds(report):
    return {absence.earlier.id: absence.kind for absence in report.comparison.absences}


def test_changes_are_classified_despite_a_datum_error(write_job, make_report, make_defect, old_defects):
    earlier_job = write_job(old_defects, max_y_mm=120, age_days=90)
    changed_defects = [
        make_defect(5, *OLD_POSITIONS_MM[4], 1.4),
        make_defect(7, 150, 75),
        make_defect(8, 150, 170),
    ]
    report = make_report(write_job(apply_datum_error(old_defects[:4] + changed_defects)), earlier_job)
    expected_kinds = {105: "grown", 107: "new", 108: "no_earlier_view"}
    assert get_change_kinds(report) == dict.fromkeys(range(101, 105), "unchanged") | expected_kinds
    assert get_absence_kinds(report) == {6: "not_found_again"}
    (alignment,) = report.comparison.alignments
    assert (alignment.method, alignment.pairs, alignment.residual_mm) == ("defects", 5, 0)
    assert (alignment.turn_deg, *alignment.shift_mm) == pytest.approx((2.5, 14, -9))
    expected_text = "1 grown, 1 new, 1 not inspected before, 4 unchanged, 1 not found again"
    assert expected_text in report.verdict.statements[-1]


def test_earlier_defect_outside_the_coverage_is_not_inspected_again(
    write_job, make_report, make_defect, old_defects
):
    earlier_job = write_job([*old_defects, make_defect(7, 150, 170)], age_days=90)
    report = make_report(write_job(apply_datum_error(old_defects), max_y_mm=120), earlier_job)
    assert get_absence_kinds(report) == {7: "not_inspected_again"}


def test_failed_function_check_invalidates_sizes_and_coverage(
    write_job, make_report, make_defect, make_check, old_defects
):
    failed_check = make_check("no slot found")
    current_defects = [*old_defects[1:], make_defect(7, 150, 150)]
    report = make_report(
        write_job(current_defects), write_job(old_defects, age_days=90, check_before=failed_check)
    )
    assert get_change_kinds(report) == dict.fromkeys(range(2, 7), "not_comparable") | {7: "no_earlier_view"}
    report = make_report(
        write_job(current_defects, check_before=failed_check), write_job(old_defects, age_days=90)
    )
    assert get_absence_kinds(report) == {1: "not_inspected_again"}


def test_too_few_defects_fall_back_to_the_datum_with_a_caution(
    write_job, make_report, make_defect, old_defects
):
    current_job = write_job([make_defect(1, 44, 33), make_defect(2, 150, 150)])
    report = make_report(current_job, write_job(old_defects[:1], age_days=90))
    assert get_change_kinds(report) == {1: "unchanged", 2: "new"}
    (alignment,) = report.comparison.alignments
    assert (alignment.method, alignment.residual_mm) == ("datum", 5)
    assert "same datum" in report.comparison.cautions[0]
    assert "See the cautions" in report.verdict.statements[-1]


def test_different_plate_is_not_compared(write_job, make_report, make_defect, old_defects):
    unrelated_defects = [make_defect(number, 31 * number, 190 - number**2) for number in range(4, 9)]
    report = make_report(write_job(unrelated_defects), write_job(old_defects, age_days=90))
    assert not report.comparison.alignments
    assert not get_absence_kinds(report)
    assert not any(defect.change for defect in report.defects)
    assert "does not appear to be of the same plate" in report.verdict.statements[-1]


@pytest.mark.parametrize("seed", range(5))
def test_mirrored_plate_is_not_aligned(write_job, make_report, make_defect, seed):
    """The defects near the mirror axis do match, and more often than by chance."""
    original_mm = np.random.default_rng(seed).uniform(0, (300, 198), (30, 2))
    earlier_defects, current_defects = (
        [make_defect(defect_id, *position_mm) for defect_id, position_mm in enumerate(positions_mm, 1)]
        for positions_mm in (original_mm, (0, 198) + original_mm * (1, -1))
    )
    report = make_report(write_job(current_defects), write_job(earlier_defects, age_days=90))
    assert not report.comparison.alignments


def test_empty_jobs_can_be_compared(write_job, make_report):
    empty_job_options = {"max_y_mm": -1, "plan": JobPlan()}
    report = make_report(write_job(**empty_job_options), write_job(age_days=90, **empty_job_options))
    assert report.verdict.outcome == "nothing_inspected"
    assert get_absence_kinds(report) == {}


def test_frame_after_an_odometry_reset_is_compared_only_if_registered(
    write_job, make_report, make_defect, old_defects
):
    segments = [TrackSegment(frame, 900 * frame, "ok", np.array([(0.0, 0), (50, 0)])) for frame in (1, 2)]
    defects = [*apply_datum_error(old_defects, frame=1), make_defect(9, *OLD_POSITIONS_MM[0], frame=2)]
    current_job = write_job(defects, max_y_mm=6, extra_writes=PendingWrites(track_segments=segments))
    report = make_report(current_job, write_job(old_defects, age_days=90))
    assert get_change_kinds(report) == dict.fromkeys(range(101, 107), "unchanged") | {9: "not_comparable"}


def test_crack_that_grew_over_its_neighbor_still_matches(write_job, make_report, make_defect, old_defects):
    earlier_defects = [
        *old_defects,
        make_defect(7, 100, 150, angle_deg=0, length_mm=20),
        make_defect(8, 145, 150),
    ]
    current_defects = [
        *old_defects,
        make_defect(7, 120, 150, angle_deg=0, length_mm=60),
        make_defect(8, 43, 33),
    ]
    report = make_report(write_job(current_defects), write_job(earlier_defects, age_days=90))
    change_kinds = get_change_kinds(report)
    assert (change_kinds[7], change_kinds[8]) == ("grown", "not_comparable")
    assert get_absence_kinds(report) == {8: "joined"}


@pytest.mark.parametrize(
    ("earlier_fields", "current_fields", "expected_kind"),
    [
        ({}, {"depth_mm": 1.2}, "unchanged"),
        ({}, {"depth_mm": 1.21}, "grown"),
        ({}, {"depth_mm": 0.7}, "shallower"),
        ({}, {"length_mm": 12}, "grown"),
        ({}, {"depth_mm": 1.6, **FUSED_FIELDS}, "not_comparable"),
        ({}, {"depth_mm": 1.6, **CAMERA_ONLY_FIELDS}, "not_comparable"),
        ({}, {"depth_mm": 1.6, "shape": "rectangle"}, "grown"),
        ({}, {"depth_mm": 2, "side": "through"}, "grown"),
        ({"depth_mm": 1.95}, {"depth_mm": 2, "side": "through"}, "grown"),
        (FUSED_FIELDS, {}, "not_comparable"),
        (FUSED_FIELDS, {"depth_mm": 0.6}, "not_comparable"),
        (FUSED_FIELDS, {"depth_mm": 1.6}, "grown"),
        (FUSED_FIELDS, {"depth_mm": 1.6, **FUSED_FIELDS}, "grown"),
        (FUSED_FIELDS, FUSED_FIELDS, "unchanged"),
        ({"side": None}, {"depth_mm": 1.6, **FUSED_FIELDS}, "not_comparable"),
        ({}, {"side": None}, "unchanged"),
        ({}, {"side": "far"}, "not_comparable"),
        ({}, {"depth_mm": None}, "not_comparable"),
    ],
)
def test_growth_requires_disjoint_intervals_of_comparable_depths(
    make_defect, earlier_fields, current_fields, expected_kind
):
    earlier, current = make_defect(1, 0, 0, **earlier_fields), make_defect(1, 0, 0, **current_fields)
    assert classify_growth(earlier, current).kind == expected_kind
