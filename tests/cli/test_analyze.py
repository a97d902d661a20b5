import csv
import gzip
import json
import math

import pytest

from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path


@pytest.fixture(scope="module")
def scan_text(format_scan):
    planted = [Planted(STOCK_FLAWS["rectangle"], 30.4, 17.7, 45)]
    return format_scan(simulate_scan(planted, build_serpentine_path(60, 10, pitch_mm=4), seed=0))


@pytest.fixture
def scan_path(tmp_path, scan_text):
    (tmp_path / "scan.csv").write_text(scan_text)
    return tmp_path / "scan.csv"


@pytest.fixture(scope="module")
def analyze_content(invoke_inspector, tmp_path_factory):
    path = tmp_path_factory.mktemp("analyze") / "scan.csv"

    def write_and_analyze(content, status=0):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        command_result = invoke_inspector("analyze", path, "--json", status=status)
        (result,) = command_result.lines
        assert result.pop("source") == str(path)
        if status:
            assert command_result.stderr == f"error: {result['error']}\n"
            assert str(path) in result["error"]
        return result

    return write_and_analyze


@pytest.fixture(scope="module")
def clean_result(analyze_content, scan_text):
    result = analyze_content(scan_text)
    assert len(result["defects"]) == 1
    return result


def join_rows(rows):
    return "".join(",".join(cells) + "\n" for cells in rows)


@pytest.mark.parametrize("name", ["paper", "field"])
def test_reference_scan_gives_its_known_defect(invoke_inspector, shared_directory, name):
    path = shared_directory / f"reference/ring/example_{name}.csv"
    (result,) = invoke_inspector("analyze", path, "--json").lines
    (expected,) = json.loads(path.with_suffix(".truth.json").read_text())
    (defect,) = result["defects"]
    assert math.dist((defect["x_mm"], defect["y_mm"]), (expected["x_mm"], expected["y_mm"])) < 1
    assert defect["angle_deg"] == pytest.approx(expected["angle_deg"], abs=5)
    assert result["warnings"] == []


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper().encode("utf-16"),
        lambda text: "Tank 4, floor\n\n" + text.replace(",", ", ").replace("\n", "\n\n"),
        lambda text: join_rows([*line.split(",")[::-1], "note"] for line in text.splitlines()),
    ],
    ids=[
        "windows",
        "decimal commas",
        "tabs and upper case in UTF-16",
        "title and blank lines",
        "reordered and extra columns",
    ],
)
def test_csv_dialect_does_not_change_the_result(analyze_content, scan_text, clean_result, convert_text):
    assert analyze_content(convert_text(scan_text)) == clean_result


@pytest.mark.parametrize(
    ("corrupt_text", "expected_message"),
    [
        (lambda text: "", "the file is empty"),
        (lambda text: text.splitlines()[0], "no readings below the header"),
        (lambda text: text.replace("s8_z", "s9_z"), "line 1: no column named s8_z"),
        (lambda text: text.split("\n", 1)[1], "line 1: expected a header"),
        (lambda text: text.splitlines()[0] + "\n1,2,3\n", "line 2: the row is cut off"),
        (lambda text: gzip.compress(text.encode(), mtime=0), "not a text file"),
    ],
)
def test_invalid_file_gives_one_error_line(analyze_content, scan_text, corrupt_text, expected_message):
    assert expected_message in analyze_content(corrupt_text(scan_text), status=2)["error"]


@pytest.mark.parametrize(
    "corrupt_row",
    [
        lambda cells: [*cells[:9], "NaN", *cells[10:]],
        lambda cells: cells[:11],
        lambda cells: ["", *cells[1:]],
    ],
    ids=["NaN", "truncated", "no time"],
)
def test_invalid_row_loses_only_that_reading(analyze_content, scan_text, clean_result, corrupt_row):
    rows = [line.split(",") for line in scan_text.splitlines()]
    rows[280] = corrupt_row(rows[280])
    result = analyze_content(join_rows(rows))
    (warning,) = result["warnings"]
    assert warning.startswith("line 281: ")
    assert result["coverage"] == clean_result["coverage"]
    (defect,) = result["defects"]
    assert defect["x_mm"] == pytest.approx(clean_result["defects"][0]["x_mm"], abs=0.1)


@pytest.mark.parametrize("removed_character_count", [3, 5, 6, 40])
def test_truncated_file_loses_its_last_reading(analyze_content, scan_text, removed_character_count):
    result = analyze_content(scan_text[:-removed_character_count])
    assert len(result["defects"]) == 1
    (warning,) = result["warnings"]
    assert warning.startswith(f"line {len(scan_text.splitlines())}: ")


def test_missing_final_newline_is_accepted(analyze_content, scan_text, clean_result):
    assert analyze_content(scan_text.rstrip()) == clean_result


def test_invalid_file_does_not_stop_the_others(invoke_inspector, tmp_path, scan_path):
    failure, success = invoke_inspector(
        "analyze", tmp_path / "absent.csv", scan_path, "--json", status=2
    ).lines
    assert "absent.csv: No such file" in failure["error"]
    assert failure["code"] == "file_not_found"
    assert len(success["defects"]) == 1


def test_cell_file_holds_each_cell_before_and_after_the_map_update(invoke_inspector, tmp_path, scan_path):
    invoke_inspector("analyze", scan_path, "--cells", tmp_path / "cells")
    rows = list(csv.DictReader((tmp_path / "cells/scan.csv").read_text().splitlines()))
    cells = {(row["x_mm"], row["y_mm"]): row for row in rows}
    assert len(cells) == len(scan_path.read_text().splitlines()) - 1
    angle_columns = [f"p_angle_{angle}" for angle in (0, 22.5, 45, 67.5, 90, 112.5, 135, 157.5)]
    columns = ["p_defect", *angle_columns, "p_depth_0.5", "p_depth_1", "p_depth_1.5", "p_depth_2"]
    assert list(rows[0]) == ["x_mm", "y_mm", *columns, *(f"map_{column}" for column in columns)]
    assert float(cells["27", "20"]["map_p_defect"]) > 0.9 > 0.1 > float(cells["5", "20"]["map_p_defect"])
    assert max(angle_columns, key=lambda column: float(cells["27", "20"][f"map_{column}"])) == "p_angle_45"


def test_cell_file_never_overwrites_the_scan(invoke_inspector, tmp_path, scan_path, scan_text):
    assert "which is the scan" in invoke_inspector("analyze", scan_path, "--cells", tmp_path, status=2).stderr
    assert scan_path.read_text() == scan_text


def test_sensor_with_empty_columns_is_treated_as_dead(analyze_content, scan_text):
    header, *rows = (line.split(",") for line in scan_text.splitlines())
    result = analyze_content(join_rows([header, *([*cells[:10], "", "", "", *cells[13:]] for cells in rows)]))
    assert [defect["depth_mm"] for defect in result["defects"]] == [pytest.approx(1, abs=0.15)]
    assert any(warning.startswith("sensor 3 was dead") for warning in result["warnings"])
    assert not any("more rows" in warning for warning in result["warnings"])


@pytest.mark.parametrize("value", ["inf", "-1e308", "1e30"])
@pytest.mark.parametrize("column_index", [0, 1, 3, 12])
def test_extreme_value_changes_no_defect(analyze_content, scan_text, column_index, value):
    rows = [line.split(",") for line in scan_text.splitlines()]
    rows[280][column_index] = value
    result = analyze_content(join_rows(rows))
    assert [defect["depth_mm"] for defect in result["defects"]] == [pytest.approx(1, abs=0.1)]


def test_result_is_printed_on_an_ascii_terminal(run_inspector, scan_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "1 defect(s)" in run_inspector("analyze", scan_path).stdout


def test_paper_slots_model_is_selected_by_name(invoke_inspector, scan_path):
    (result,) = invoke_inspector("analyze", scan_path, "--json", "--model", "paper-slots").lines
    assert [defect["depth_mm"] for defect in result["defects"]] == [pytest.approx(1, abs=0.1)]
