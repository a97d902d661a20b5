"""The HTML report, with its plate map and its evidence images."""

import base64
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from pydantic import Field

from inspector.messages import Area, Image, JobPlan
from inspector.messages.calibration import Calibration, PoseCalibration
from inspector.messages.reasons import GAP_REASONS, get_reason_text
from inspector.report.evidence import collect_evidence
from inspector.report.html import render_html
from inspector.report.plate_map import build_sheets
from inspector.ring.mapping.cell_map import CellBatch
from inspector.ring.mapping.coverage import TrackSegment
from inspector.storage.job_store import PendingWrites, encode_cell_rows, read_job

MARKUP = '</title></style><script src="x">alert(1)</script>{{ 7 * 7 }} & µ'


class ParsedReport(HTMLParser):
    """The tags, links and text of a report's HTML."""

    def __init__(self, report, evidence=()):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(render_html(report, evidence, "stem").decode())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def read_evidence(make_report):
    def read_job_evidence(job_directory):
        with read_job(job_directory) as store:
            return collect_evidence(
                store, make_report(job_directory).reportable_defects, store.read_defects()
            )

    return read_job_evidence


def make_look(defect_id, jpeg):
    return Image(look_id="look", direction_deg=0, defect_id=defect_id), jpeg


def get_label_texts(*sheets):
    return {text for sheet in sheets for _, _, text in sheet.label_layout.labels}


def test_html_is_self_contained_and_escapes_user_text(
    write_job, make_report, read_evidence, make_defect, make_check
):
    plan = JobPlan(**{name: name + MARKUP for name in ("name", "asset", "operator", "datum", "notes")})
    defects = [make_defect(1, 50, 50, shape="shape" + MARKUP)]
    writes = PendingWrites(images=[make_look(1, b"picture")])
    job = write_job(defects, plan=plan, extra_writes=writes, check_after=make_check("problem" + MARKUP))
    document = ParsedReport(make_report(job, write_job(defects, plan=plan, age_days=9)), read_evidence(job))
    assert not document.tags & {"script", "link", "iframe", "object"}
    assert all(link.startswith(("#", "data:")) for link in document.links)
    assert "data:image/jpeg;base64," + base64.b64encode(b"picture").decode() in document.links
    for name in ("name", "asset", "operator", "datum", "notes", "shape", "problem"):
        assert name + MARKUP in document.text
    assert "NOT VALID: A FUNCTION CHECK FAILED" in document.text


def test_html_shows_model_hashes_calibration_and_sensitivity(write_job, make_report):
    poses = PoseCalibration(date="2027-02-03T04:05:00Z", delay_ms=37.5)
    report = make_report(write_job(calibration=Calibration(poses=poses)))
    text = ParsedReport(report).text
    assert "poses 2027-02-03 04:05 UTC delay_ms 37.5" in text
    assert "ring Not calibrated." in text
    assert "0.5 mm deep (25 % of the wall)" in text
    assert all(sha256 in text for sha256 in report.models["ring"].sha256.values())


def test_html_defines_the_terms_of_the_installed_instruments(write_job, make_report):
    report = make_report(write_job())
    card = report.models["ring"]
    ring_text, camera_text = (
        ParsedReport(report.model_copy(update={"models": {name: card}})).text for name in ("ring", "optic")
    )
    for definition in ("The ring is a", "A look is a", "the yoke (an electromagnet)"):
        assert (definition in ring_text) != (definition in camera_text)
    assert "The ring is a" in ring_text
    assert "A gap is an area that was not inspected" in ring_text


def test_calibration_fields_of_any_type_are_shown(write_job, make_report):
    class ExtendedCalibration(PoseCalibration):
        settings: dict = Field(default={"path": "/dev/video0", "gain": 1.23456})
        rows: list = Field(default=[[1.0] * 32] * 32)

    poses = ExtendedCalibration(date="2027-02-03T04:05:00Z", delay_ms=0)
    report = make_report(write_job()).model_copy(update={"calibration": Calibration(poses=poses)})
    assert (
        "settings path /dev/video0, gain 1.235 rows a table (see the JSON file)" in ParsedReport(report).text
    )


@pytest.mark.parametrize(
    "plan",
    [JobPlan(), *(JobPlan(area=Area(outline_mm=[(0, 0), (9, 9), (size, 0), (0, size)])) for size in (0, 9))],
)
def test_job_without_coverage_does_not_imply_sound_steel(write_job, make_report, plan):
    text = ParsedReport(make_report(write_job(max_y_mm=-1, plan=plan))).text
    assert "Nothing was inspected" in text
    assert "does not mean that the steel is sound" in text
    assert "None in the inspected steel" not in text


def test_each_frame_has_a_sheet_with_only_its_gaps_and_defects(write_job, make_report, make_defect):
    writes = PendingWrites(track_segments=[TrackSegment(3, 900, "too_fast", np.array([(0.0, 0), (50, 0)]))])
    defects = [make_defect(1, 60, 30), make_defect(2, 240, 90, 0.2), make_defect(3, 9, 0, None, frame=3)]
    first, second = build_sheets(make_report(write_job(defects, max_y_mm=96, extra_writes=writes)))
    assert (first.frame, set(first.gap_path_by_reason)) == (0, {"not_visited"})
    assert (second.frame, set(second.gap_path_by_reason)) == (3, {"too_fast"})
    (shallow_x, shallow_y, shallow_symbol), (deep_x, deep_y, deep_symbol) = first.markers
    assert (shallow_symbol, deep_symbol, second.markers[0][2]) == ("below", "reportable", "unsized")
    expected_offset = first.viewport.units_per_mm * np.array([180, -60])
    assert (shallow_x - deep_x, shallow_y - deep_y) == pytest.approx(expected_offset, abs=0.2)
    for axis, value_mm, expected_coordinate in ((0, 60, deep_x), (1, 30, deep_y)):
        coordinates, values_mm = zip(*first.viewport.compute_ticks(axis), strict=True)
        assert np.interp(value_mm, values_mm, coordinates) == pytest.approx(expected_coordinate, abs=0.2)
    assert get_label_texts(first) == {"D1", "G1"}


def test_outlier_pose_adds_one_detail_sheet_at_a_legible_scale(write_job, make_report, make_defect):
    near_report, far_report = (
        make_report(
            write_job(
                [make_defect(1, 60, 30)],
                extra_writes=PendingWrites(trajectory_points=[(0, 0, 0), (0, x_mm, x_mm)]),
            )
        )
        for x_mm in (310, 1e6)
    )
    _, detail_sheet = build_sheets(far_report)
    assert detail_sheet.viewport.units_per_mm > 1.5
    assert len(render_html(far_report, [], "stem")) < len(render_html(near_report, [], "stem")) + 10_000


def test_every_defect_of_a_large_plate_is_labelled_on_a_detail_sheet(write_job, make_report, make_defect):
    positions_mm = [(x_mm, y_mm) for x_mm in range(0, 1001, 70) for y_mm in range(0, 901, 70)]
    defects = [make_defect(defect_id, *position_mm) for defect_id, position_mm in enumerate(positions_mm)]
    _, *detail_sheets = build_sheets(make_report(write_job(defects)))
    assert len(detail_sheets) == 4
    assert get_label_texts(*detail_sheets) == {f"D{defect.id}" for defect in defects}


@pytest.mark.parametrize("seed", range(6))
def test_random_track_is_drawn_with_every_gap_reason(write_job, make_report, make_defect, seed):
    rng, reasons = np.random.default_rng(seed), ["ok", *GAP_REASONS, "of a later release"]
    track_mm = rng.normal(0, 3.0**seed, (121, 2)).cumsum(axis=0)
    segments = [
        TrackSegment(0, 999 + start, rng.choice(reasons).item(), track_mm[start : start + 4])
        for start in range(0, 120, 3)
    ]
    defects = [make_defect(number, *track_mm[9 * number], None if number % 2 else 1) for number in range(9)]
    earlier_job, current_job = (
        write_job(defects, -1, age_days, plan=JobPlan(), extra_writes=PendingWrites(track_segments=segments))
        for age_days in (9, 0)
    )
    report = make_report(current_job, earlier_job)
    assert all(defect.change.earlier.id == defect.id for defect in report.defects)
    drawn_reasons = {reason for reason, path in build_sheets(report)[0].gap_path_by_reason.items() if path}
    assert drawn_reasons == {gap.reason for gap in report.gaps}
    text = ParsedReport(report).text
    assert all(get_reason_text(reason).cause in text for reason in drawn_reasons)


def test_evidence_shows_only_cells_with_readings_and_resolves_merges(write_job, read_evidence, make_defect):
    probabilities = np.repeat([[0.0], [1]], 13, axis=1)
    cells = CellBatch(np.array([(0, 50, 50), (0, 53, 55)]), probabilities, probabilities, np.ones(2, int))
    defects = [
        make_defect(1, 50, 50),
        make_defect(2, 0, 0, status="merged", merged_into=1),
        make_defect(4, 200, 50, 0.9),
        make_defect(3, 0, 0, status="merged", merged_into=2),
    ]
    looks = [make_look(3, b"merged"), make_look(None, b"none"), make_look(1, b"direct"), make_look(1, b"")]
    writes = PendingWrites(images=looks, cells=encode_cell_rows(cells))
    first, second = read_evidence(write_job(defects, extra_writes=writes))
    assert [jpeg for _, jpeg in first.looks] == [b"direct", b"merged"]
    assert (second.crop_png, second.looks) == (None, [])

    pixels = cv2.imdecode(np.frombuffer(first.crop_png, np.uint8), cv2.IMREAD_UNCHANGED)
    size_mm = first.crop_bounds.right_mm - first.crop_bounds.left_mm
    pixels = pixels[:: len(pixels) // size_mm, :: len(pixels) // size_mm]
    sound_index, defect_index = (size_mm // 2, size_mm // 2), (size_mm // 2 - 5, size_mm // 2 + 3)
    assert set(map(tuple, np.argwhere(pixels[..., 3]))) == {sound_index, defect_index}
    assert pixels[sound_index][:3].min() == 255
    assert pixels[defect_index][:3].max() < 128
