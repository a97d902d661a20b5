import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.messages import JobPlan
from inspector.messages.reasons import GAP_REASONS
from inspector.report.csv_export import render_defects_csv, render_gaps_csv, render_summary_csv
from inspector.report.plate_map import build_sheets


def parse_rows(content, delimiter=","):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), delimiter=delimiter))


def parse_columns(content):
    column_names, *rows = parse_rows(content)
    return dict(zip(column_names, zip(*rows, strict=True), strict=True))


def test_csv_includes_every_defect_and_does_not_escape_numbers(write_job, make_report, make_defect):
    defects = [make_defect(1, -2.5, 50, 0.2), make_defect(2, 9, 9, None)]
    report = make_report(write_job(defects, plan=JobPlan(name='5 µm, "x"')))
    columns = parse_columns(render_defects_csv(report))
    assert (columns["x_mm"], columns["reportable"]) == (("9.0", "-2.5"), ("True", "False"))
    assert columns["wall_loss_high_percent"] == ("", "15.0")
    assert render_summary_csv(report).startswith(b"\xef\xbb\xbf")
    assert ["name", '5 µm, "x"'] in parse_rows(render_summary_csv(report))


def test_csv_and_map_include_unmatched_earlier_defects(write_job, make_report, make_defect):
    matched_defect = make_defect(1, 50, 50)
    earlier_defects = [matched_defect, make_defect(2, 150, 50, 0.8), make_defect(3, 150, 170, 1.6)]
    earlier_job = write_job(earlier_defects, age_days=90)
    report = make_report(write_job([matched_defect], max_y_mm=96), earlier_job)
    columns = parse_columns(render_defects_csv(report))
    assert (columns["id"], columns["earlier_id"]) == (("1", "", ""), ("1", "3", "2"))
    assert columns["y_mm"] == ("50.0", "170.0", "50.0")
    assert columns["earlier_depth_mm"] == ("1.0", "1.6", "0.8")
    assert columns["change"] == ("unchanged", "not_inspected_again", "not_found_again")
    assert "did not inspect its location" in columns["change_note"][1]
    assert "inspected its location, and found nothing" in columns["change_note"][2]
    summary_rows = parse_rows(render_summary_csv(report))
    assert all(["caution", caution] in summary_rows for caution in report.comparison.cautions)
    assert [symbol for _, _, symbol in build_sheets(report)[0].markers].count("absent") == 2
    (gap_row,) = parse_rows(render_gaps_csv(report))[1:]
    assert gap_row[1:4] == ["1", "not_visited", GAP_REASONS["not_visited"].cause]
    assert list(map(float, gap_row[-4:])) == pytest.approx([0, 100, 300, 198], abs=0.1)


def test_user_text_is_never_a_formula_with_any_delimiter(write_job, make_report):
    report = make_report(write_job())

    @settings(max_examples=300)
    @given(st.text('=+-@;,\t\r\n "a', max_size=6))
    def check_job_name(text):
        content = render_summary_csv(report.model_copy(update={"plan": JobPlan(name=text)}))
        cells = [cell for delimiter in ",;\t" for row in parse_rows(content, delimiter) for cell in row]
        assert not any(re.match(r"\s*[=+\-@]", cell) for cell in cells)
        assert dict(parse_rows(content))["name"].replace("'", "") == text

    check_job_name()
