import csv
import json
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.analysis.scans import Analysis
from inspector.formats.ground_truth import KnownDefect
from inspector.messages import Coverage, Defect, Gap
from inspector.training.qualify import Qualification, Trial, format_qualification, qualify, write_report
from inspector.training.qualify.matching import match_trial

positions_mm = st.lists(st.tuples(st.floats(0, 12), st.floats(0, 12)), max_size=6)


def make_known(x_mm=0, y_mm=0, depth_mm=1, **sizes):
    return KnownDefect(x_mm=x_mm, y_mm=y_mm, depth_mm=depth_mm, **sizes)


def make_record(x_mm=0, y_mm=0, status="active", **sizes):
    return Defect(id=1, revision=1, status=status, confidence=1, frame=0, x_mm=x_mm, y_mm=y_mm, **sizes)


def make_trial(defects, records, inspected_mm2=1000, gaps=(), source=""):
    return Trial(
        defects,
        Analysis(records, Coverage(inspected_mm2=inspected_mm2, slot_depth_mm=0.5, gaps=list(gaps)), []),
        source,
    )


def compute_outcomes(defects, records):
    return [match.outcome for match in match_trial(make_trial(defects, records))]


def simulate_threshold_detector(count=300):
    """Return trials of a detector with 0.1 mm of depth scatter and a threshold of 0.5 mm."""
    rng = np.random.default_rng(0)
    trials = []
    for true_mm in rng.uniform(0.1, 2, count):
        depth_mm = rng.normal(true_mm, 0.1)
        record = make_record(depth_mm=depth_mm, depth_interval_mm=(depth_mm - 0.128, depth_mm + 0.128))
        trials.append(make_trial([make_known(depth_mm=true_mm)], [record] if depth_mm >= 0.5 else []))
    return trials


def test_matches_are_within_3_mm_and_one_to_one():
    assert compute_outcomes([make_known(1.4)], [make_record(4.4)]) == ["found"]
    assert compute_outcomes([make_known()], [make_record(3.01)]) == ["missed", "false_call"]
    assert compute_outcomes([make_known(), make_known(2)], [make_record(1.5)]) == ["missed", "found"]
    assert compute_outcomes([make_known()], [make_record(1), make_record(2)]) == ["found", "false_call"]
    assert compute_outcomes(
        [make_known()], [make_record(status="withdrawn"), make_record(9, status="merged")]
    ) == ["missed"]


def test_matching_maximises_the_pair_count_before_minimising_distance():
    assert compute_outcomes([make_known(), make_known(3.5)], [make_record(1), make_record(-2.5)]) == [
        "found",
        "found",
    ]


def test_long_crack_matches_anywhere_along_its_line():
    crack = make_known(length_mm=300, angle_deg=90)
    assert compute_outcomes([crack], [make_record(2, 140)]) == ["found"]
    assert compute_outcomes([crack], [make_record(0, 154), make_record(140, 0)]) == [
        "missed",
        "false_call",
        "false_call",
    ]
    assert compute_outcomes([make_known(length_mm=10, angle_deg=90)], [make_record(0, 4)]) == [
        "missed",
        "false_call",
    ]


@given(positions_mm, positions_mm)
def test_each_defect_and_record_appears_in_exactly_one_match(true_mm, reported_mm):
    defects, records = [make_known(*xy) for xy in true_mm], [make_record(*xy) for xy in reported_mm]
    matches = match_trial(make_trial(defects, records))
    assert [match.known for match in matches if match.known] == defects
    assert sorted((match.record.x_mm, match.record.y_mm) for match in matches if match.record) == sorted(
        reported_mm
    )
    assert sorted(compute_outcomes(defects[::-1], records[::-1])) == sorted(
        match.outcome for match in matches
    )
    for match in matches:
        if match.outcome == "found":
            assert (
                math.hypot(match.known.x_mm - match.record.x_mm, match.known.y_mm - match.record.y_mm) < 3.001
            )


def test_miss_in_a_gap_counts_as_a_miss():
    outline_mm, hole_mm = [(0, 0), (50, 0), (50, 50), (0, 50)], [(20, 20), (30, 20), (30, 30), (20, 30)]
    gap = Gap(reason="weld", frame=0, area_mm2=2400, outline_mm=outline_mm, holes_mm=[hole_mm])
    result = qualify(
        [
            make_trial(
                [make_known(5, 5), make_known(25, 25), make_known(80, 5)], [make_record(80, 5)], 7200, [gap]
            )
        ]
    )
    assert (result.detection.found.count, result.detection.found.total) == (1, 3)
    assert result.missed_in_gaps == {"weld": 1}
    assert result.covered_share == 0.75
    assert "1 missed defect(s) lie in an area reported as not inspected (weld)" in format_qualification(
        result
    )


def test_false_call_rate_uses_the_inspected_area():
    rate = qualify([make_trial([], [make_record()], 1.5e6), make_trial([], [], 0.5e6)]).false_calls
    assert (rate.count, rate.per_m2) == (1, 0.5)
    assert rate.upper_95_per_m2 == pytest.approx(4.744 / 2, abs=1e-3)
    assert qualify([make_trial([], [make_record()], 0)]).false_calls.upper_95_per_m2 is None


def test_missing_value_or_missed_defect_counts_as_wrong():
    slot = make_known(angle_deg=179.5, length_mm=5, side="far")
    accurate = make_record(
        0.3, depth_mm=1.1, depth_interval_mm=(0.9, 1.2), angle_deg=1, length_mm=5.5, side="far"
    )
    inaccurate = make_record(
        1, depth_mm=1.15, depth_interval_mm=(1.1, 1.2), angle_deg=90, length_mm=7, side="near"
    )
    sizing = qualify(
        [make_trial([slot], records) for records in ([accurate], [inaccurate], [make_record(0.4)], [])]
    ).sizing
    fractions = {
        name: score["share"] for name, score in sizing.model_dump().items() if isinstance(score, dict)
    }
    assert fractions.pop("depth_within_0_2_mm") == fractions.pop("given_interval_holds") == 0.5
    assert set(fractions.values()) == {0.25}
    assert sizing.depth_error_p80_mm is None
    assert sizing.interval_median_width_mm == 0.2


def test_80th_percentile_ranks_a_miss_last():
    trials = [
        make_trial([make_known()], [make_record(depth_mm=depth_mm)]) for depth_mm in (1.0, 0.9, 1.2, 1.3)
    ]
    assert qualify([*trials, make_trial([make_known()], [])]).sizing.depth_error_p80_mm == 0.3


def test_values_absent_from_the_ground_truth_are_not_scored():
    pit = make_known(50, length_mm=3, width_mm=3, angle_deg=0)
    sizing = qualify([make_trial([make_known(), pit], [])]).sizing
    assert (sizing.angle_within_2_deg.total, sizing.length_within_0_5_mm.total) == (0, 1)
    assert sizing.side_right.share is None


def test_side_through_is_correct_for_a_defect_as_deep_as_the_wall():
    trials = [
        make_trial([make_known(depth_mm=depth, side="near")], [make_record(side="through")])
        for depth in (1.9, 2, 500)
    ]
    result = qualify(trials, wall_mm=2)
    assert result.sizing.side_right.count == 2
    assert result.warnings == ["1 known defect(s) are deeper than the rig's wall of 2 mm"]


def test_both_analyses_recover_a_known_detector():
    result = qualify(simulate_threshold_detector())
    for curve in result.detection.curves:
        assert [curve.a50, curve.a90] == pytest.approx([0.5, 0.628], abs=0.06)
    assert result.sizing.given_interval_holds.share == pytest.approx(0.8, abs=0.06)


def test_signal_response_is_withheld_after_a_deep_miss():
    curve = qualify(
        [*simulate_threshold_detector(), make_trial([make_known(depth_mm=1.5)], [])]
    ).detection.signal_response
    assert curve.a90_95 is None
    assert "miss at 1.5 mm" in curve.reason


@pytest.mark.parametrize(
    ("count", "origin", "expected_origin"), [(80, "measured", "measured"), (0, None, "not stated")]
)
def test_write_report_writes_json_text_csv_and_plots(tmp_path, count, origin, expected_origin):
    result = qualify(
        [*simulate_threshold_detector(count), make_trial([], [make_record(-4)], source="=1+1.csv")], origin
    )
    write_report(result, tmp_path / "report")
    files = {path.name: path for path in (tmp_path / "report").iterdir()}
    assert Qualification.model_validate_json(files["qualification.json"].read_bytes()) == result
    assert json.loads(json.dumps(result.model_dump(), allow_nan=False))["origin"] == origin
    assert expected_origin in files["qualification.txt"].read_text("utf-8").splitlines()[0]
    *rows, last_row = csv.DictReader(files["matches.csv"].read_text("utf-8-sig").splitlines())
    assert len(rows) == count
    assert [last_row[name] for name in ("source", "origin", "outcome", "x_mm")] == [
        "'=1+1.csv",
        expected_origin,
        "false_call",
        "-4.0",
    ]
    for name in ("pod.png", "depth.png"):
        colored_pixel_count = (np.ptp(cv2.imread(str(files[name])), axis=2) > 100).sum()
        assert (colored_pixel_count > 500) == bool(count)


def test_qualification_imports_neither_ngsolve_nor_torch():
    code = "import sys, inspector.training.qualify.trials; print({'torch', 'ngsolve'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
