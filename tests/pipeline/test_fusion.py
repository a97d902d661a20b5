"""Defect records from the ring's windows and the camera's looks together."""

from copy import deepcopy

import numpy as np
import pytest

from inspector.messages import Defect
from inspector.optic.classifier import UNKNOWN_CLASSIFICATION, ShapeClassification
from inspector.optic.look import LookPose
from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import PipelineRunner
from inspector.ring.sizing.sizer import Sizer
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig().ring
WIDE_RASTER = build_serpentine_path(80, 6, 8)
PLANTED_TRIANGLE = Planted(STOCK_FLAWS["triangle"], 40, 20, 100)


def build_classification(flaw_name, angle_deg, offset_mm=(0, 0), probability=0.9):
    """Return a perfect camera's classification of a stock flaw."""
    flaw = STOCK_FLAWS[flaw_name]
    probabilities = dict.fromkeys(["rectangle", "triangle", "combination", "none"], (1 - probability) / 3)
    return ShapeClassification(
        flaw.shape,
        probabilities | {flaw.shape: probability},
        flaw.length_mm,
        flaw.depth_mm,
        offset_mm=offset_mm,
        depth_interval_mm=(0.8 * flaw.depth_mm, 1.25 * flaw.depth_mm),
        profile=tuple(flaw.sample_depth_fractions(12)),
    ).orient_profile(angle_deg)


TRIANGLE = build_classification("triangle", 10, offset_mm=(6.0, 0.0))
NO_LEAKAGE = ShapeClassification("none", {"none": 1.0})


@pytest.fixture(scope="module")
def sizer(ring_bundle):
    return Sizer(ring_bundle)


@pytest.fixture(scope="module")
def run_scan(ring_bundle):
    """Scans into an assessor, revising after every window as the service does, and returns the revisions."""

    def run(assessor, planted_flaws, poses, seed=0):
        runner = PipelineRunner(Detector(ring_bundle, RIG), assessor)
        return runner.collect_revisions([simulate_scan(planted_flaws, poses, seed)])

    return run


@pytest.fixture(scope="module")
def build_scanned_assessor(sizer, run_scan):
    """Returns a copy of an assessor that has scanned one flaw, and its revisions. Each scan runs once."""
    cache = {}

    def build(planted, track_count=6, pitch_mm=8):
        key = (planted, track_count, pitch_mm)
        if key not in cache:
            assessor = Assessor(RIG, sizer)
            cache[key] = (
                assessor,
                run_scan(assessor, [planted], build_serpentine_path(80, track_count, pitch_mm)),
            )
        return deepcopy(cache[key], {id(sizer): sizer})

    return build


@pytest.fixture
def triangle_scan(build_scanned_assessor):
    return build_scanned_assessor(PLANTED_TRIANGLE, track_count=11, pitch_mm=4)


def test_a_defect_is_published_once_and_then_revised(triangle_scan):
    _, revisions = triangle_scan
    assert len(revisions) > 1
    expected = [(1, index + 1) for index in range(len(revisions))]
    assert [(record.id, record.revision) for record in revisions] == expected


def test_a_shape_is_attached_to_the_record_at_the_position_of_its_leakage(triangle_scan):
    assessor, revisions = triangle_scan
    image, (record,) = assessor.add_look(LookPose("a", 0, 0, 40, 14, heading_deg=90), TRIANGLE)
    assert (image.defect_id, image.shape) == (1, "triangle")
    assert (record.id, record.revision, record.shape) == (1, revisions[-1].revision + 1, "triangle")


@pytest.mark.parametrize("classification", [UNKNOWN_CLASSIFICATION, NO_LEAKAGE])
def test_a_look_without_leakage_withdraws_no_record(triangle_scan, classification):
    assessor, revisions = triangle_scan
    image, revised_records = assessor.add_look(LookPose("a", 0, 0, 40, 20, 0), classification)
    assert (image.shape, revised_records) == (classification.shape, [])
    assert assessor.get_active_defects() == revisions[-1:]


def test_a_defect_that_only_the_camera_detects_gets_a_record(triangle_scan):
    assessor, _ = triangle_scan
    _, (record,) = assessor.add_look(LookPose("a", 0, 0, 200, 14, heading_deg=90), TRIANGLE)
    assert (record.id, record.x_mm, record.y_mm, record.angle_deg) == (2, 200, 20, 100)


@pytest.mark.parametrize("flaw_name", ["shallow", "rectangle"])
def test_two_collinear_slots_end_as_two_records(sizer, run_scan, flaw_name):
    assessor = Assessor(RIG, sizer)
    planted_flaws = [Planted(STOCK_FLAWS[flaw_name], x_mm, 20.5, 0) for x_mm in (70, 85)]
    run_scan(assessor, planted_flaws, build_serpentine_path(150, 11, 4), seed=1)
    assert sorted(defect.x_mm for defect in assessor.get_active_defects()) == pytest.approx([70, 85], abs=0.5)


@pytest.mark.parametrize("flaw_name", ["rectangle", "triangle", "combination"])
@pytest.mark.parametrize(("angle_deg", "heading_deg"), [(70, 0), (250, 0), (70, 135)])
def test_the_profile_gives_the_maximum_depth_and_the_true_centre(
    build_scanned_assessor, flaw_name, angle_deg, heading_deg
):
    flaw = STOCK_FLAWS[flaw_name]
    assessor, _ = build_scanned_assessor(Planted(flaw, 40, 20, angle_deg))
    classification = build_classification(flaw_name, angle_deg - heading_deg)
    _, (record,) = assessor.add_look(LookPose("a", 0, 0, 40, 20, heading_deg), classification)
    assert record.depth_mm == pytest.approx(flaw.depth_mm, rel=0.13)
    assert record.depth_interval_mm[0] - 0.05 <= flaw.depth_mm <= record.depth_interval_mm[1] <= 2
    assert (record.x_mm, record.y_mm) == pytest.approx((40, 20), abs=0.4)


@pytest.mark.parametrize(
    "classification",
    [NO_LEAKAGE, ShapeClassification("unknown", offset_mm=(5, 6)), build_classification("triangle", 70)],
)
def test_a_look_does_not_change_a_far_side_defect(build_scanned_assessor, classification):
    assessor, revisions = build_scanned_assessor(Planted(STOCK_FLAWS["far"], 40, 20, 70))
    assessor.add_look(LookPose("a", 0, 0, 40, 20, 0), classification)
    assert assessor.get_active_defects() == revisions[-1:]


def test_leakage_without_a_shape_gets_a_record():
    classification = ShapeClassification("unknown", offset_mm=(1, 0))
    _, (record,) = Assessor(RIG, None).add_look(LookPose("a", 0, 0, 40, 20, 0), classification)
    assert (record.x_mm, record.shape, record.depth_mm) == (41, "unknown", None)


def test_an_empty_or_uncertain_look_does_not_override_a_confident_one():
    assessor = Assessor(RIG, None)
    confident = build_classification("triangle", 10, probability=0.99)
    uncertain = build_classification("rectangle", 10, (-1, 0), probability=0.6)
    assessor.add_look(LookPose("perpendicular", 100, 0, 40, 20, 0), confident)
    assessor.add_look(LookPose("oblique", 30, 0, 41, 20, 0), uncertain)
    image, _ = assessor.add_look(LookPose("parallel", 10, 0, 40, 20, 0), NO_LEAKAGE)
    assert (image.shape, image.directions_deg, image.next_direction_deg) == ("triangle", [10, 30, 100], None)
    assert [(defect.shape, defect.depth_mm) for defect in assessor.get_active_defects()] == [
        ("triangle", 1.7)
    ]
    other_image, _ = assessor.add_look(LookPose("other frame", 10, 1, 40, 20, 0), NO_LEAKAGE)
    assert (other_image.shape, other_image.directions_deg) == ("none", [10])


def test_a_direction_whose_image_could_not_be_classified_counts_as_untested():
    assessor = Assessor(RIG, None)
    assessor.add_look(LookPose("a", 10, 0, 40, 20, 0), NO_LEAKAGE)
    image, _ = assessor.add_look(LookPose("b", 100, 0, 40, 20, 0), UNKNOWN_CLASSIFICATION)
    assert (image.shape, image.directions_deg, image.next_direction_deg) == ("unknown", [10], 100)


def test_after_an_interruption_ids_continue_and_a_partial_pass_does_not_reduce_a_depth(
    sizer, run_scan, triangle_scan
):
    previous_record = triangle_scan[1][-1]
    withdrawn = Defect(id=5, revision=2, status="withdrawn", confidence=0.6, frame=0, x_mm=0, y_mm=90)
    assessor = Assessor(RIG, sizer, [previous_record, withdrawn])
    planted_flaws = [PLANTED_TRIANGLE, Planted(STOCK_FLAWS["rectangle"], 150, 29, 0)]
    run_scan(assessor, planted_flaws, np.add(build_serpentine_path(200, 2, 4), (0, 28, 0)))
    restored_record, new_record = assessor.get_active_defects()
    assert (restored_record.id, new_record.id) == (1, 6)
    assert restored_record.depth_mm >= previous_record.depth_mm


def test_a_crack_scanned_on_both_sides_of_an_interruption_is_one_record(sizer, run_scan):
    planted_flaws = [Planted(STOCK_FLAWS["crack"], 50, 150, 90)]
    poses = np.add(build_serpentine_path(100, 16, 6), (0, 60, 0))
    first_assessor = Assessor(RIG, sizer)
    run_scan(first_assessor, planted_flaws, poses[: len(poses) // 2])
    resumed_assessor = Assessor(RIG, sizer, first_assessor.get_active_defects())
    run_scan(resumed_assessor, planted_flaws, poses[len(poses) // 2 :])
    (record,) = resumed_assessor.get_active_defects()
    assert record.id == first_assessor.get_active_defects()[0].id
    assert record.length_mm > 85


@pytest.mark.parametrize("has_slot_look", [True, False])
def test_a_hole_beside_a_slot_gets_a_separate_record(triangle_scan, run_scan, has_slot_look):
    assessor, _ = triangle_scan
    if has_slot_look:
        assessor.add_look(LookPose("slot", 0, 0, 40, 20, 0), build_classification("triangle", 100))
    (expected_slot,) = assessor.get_active_defects()
    classification = ShapeClassification("hole", {"hole": 0.9, "none": 0.1}, 0.5)
    for look_id in ("hole", "repeat"):
        assessor.add_look(LookPose(look_id, 0, 0, 46, 20, 0), classification)
    slot, hole = assessor.get_active_defects()
    assert (slot, hole.shape, hole.x_mm) == (expected_slot, "hole", 46)
    run_scan(assessor, [PLANTED_TRIANGLE], WIDE_RASTER)
    assert [defect.id for defect in assessor.get_active_defects()] == [1, 2]


def test_a_record_with_a_shape_can_still_grow_after_an_interruption(sizer, run_scan):
    previous_record = Defect(
        id=1,
        revision=1,
        status="active",
        confidence=0.9,
        frame=0,
        x_mm=40,
        y_mm=20,
        angle_deg=90,
        length_mm=5,
        depth_mm=0.4,
        depth_interval_mm=(0.3, 0.5),
        shape="triangle",
    )
    assessor = Assessor(RIG, sizer, [previous_record])
    run_scan(assessor, [Planted(STOCK_FLAWS["rectangle"], 40, 20, 90)], WIDE_RASTER)
    assessor.add_look(LookPose("a", 0, 0, 40, 20, 0), build_classification("rectangle", 90))
    (record,) = assessor.get_active_defects()
    assert (record.id, record.shape, record.depth_mm) == (1, "rectangle", pytest.approx(1, abs=0.1))
