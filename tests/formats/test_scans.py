"""Long scans, which are read in blocks, and their cell files."""

import csv
import threading
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.formats import tables
from inspector.formats.scans import SCAN_COLUMNS, ScanReader, write_cells
from inspector.ring.mapping.cell_map import CellBatch
from inspector.ring.preprocessing.validation import DEAD_SENSOR_FAILURE_COUNT
from inspector_models.errors import InputError

VALUES = np.random.default_rng(0).normal(0, 400, (1000, len(SCAN_COLUMNS))).round(3)
CELLS = CellBatch(
    np.array([[0, -3, 20], [0, 10**6, 0]]), np.full((2, 13), 2 / 3), np.full((2, 13), 1e-6), np.ones(2)
)
CORRUPTIONS_BY_WARNING = {
    "s1_x is 'NaN', not a number": lambda cells: [*cells[:4], "NaN", *cells[5:]],
    "s1_x is '', not a number": lambda cells: [*cells[:4], "", *cells[5:]],
    "s1_x is 'error', not a number": lambda cells: [*cells[:4], "error", *cells[5:]],
    "t_s is 'inf', not a number": lambda cells: ["inf", *cells[1:]],
    "the row is cut off": lambda cells: [*cells[:4], '"12'],
    "the row is cut off or has too many values": lambda cells: cells + cells,
}


@cache
def format_rows(decimal_separator="."):
    return tuple(
        tuple(f"{value:.3f}".replace(".", decimal_separator) for value in row) for row in VALUES.tolist()
    )


def read_scan(directory, rows, delimiter=",", block_size=tables.BLOCK_CHARACTER_COUNT, line_ending="\n"):
    (directory / "scan.csv").write_text(line_ending.join(map(delimiter.join, [SCAN_COLUMNS, *rows])) + "\n")
    reader = ScanReader(directory / "scan.csv")
    with patch.object(tables, "BLOCK_CHARACTER_COUNT", block_size):
        return np.concatenate(list(reader))["field_ut"], reader.warnings


@given(
    expected_warnings=st.dictionaries(
        st.integers(0, len(VALUES) - 1), st.sampled_from(list(CORRUPTIONS_BY_WARNING)), max_size=4
    ),
    block_size=st.integers(5_000, 300_000),
    line_spacing=st.sampled_from([1, 2]),
)
def test_only_invalid_rows_are_skipped_and_reported_at_any_block_size(
    tmp_path_factory, expected_warnings, block_size, line_spacing
):
    rows = list(format_rows())
    for index, warning in expected_warnings.items():
        rows[index] = CORRUPTIONS_BY_WARNING[warning](rows[index])
    field_ut, warnings = read_scan(
        tmp_path_factory.mktemp("scan"), rows, ",", block_size, "\n" * line_spacing
    )
    is_valid = np.isfinite(field_ut).all(axis=1)
    assert np.flatnonzero(~is_valid).tolist() == sorted(expected_warnings)
    assert np.allclose(field_ut[is_valid], VALUES[is_valid, 4:])
    for warning, (index, expected) in zip(warnings, sorted(expected_warnings.items()), strict=True):
        assert warning.startswith(f"line {1 + (index + 1) * line_spacing}: {expected}")


@pytest.mark.parametrize("text", ["", "NaN", "#N/A", "error"])
def test_row_warnings_stop_once_a_sensor_counts_as_dead(tmp_path, text):
    rows = [[*cells[:-3], *[text] * 3] for cells in format_rows()[:100]]
    field_ut, warnings = read_scan(tmp_path, rows, block_size=1_000)
    assert np.allclose(field_ut[:, :-3], VALUES[:100, 4:-3])
    assert np.isnan(field_ut[:, -3:]).all()
    assert len(warnings) == DEAD_SENSOR_FAILURE_COUNT - 1


def test_thousands_point_among_decimal_commas_is_never_misread(tmp_path):
    rows = list(map(list, format_rows(",")))
    rows[10][4], rows[900][4] = "1.250,5", "1.250"
    field_ut, (warning,) = read_scan(tmp_path, rows, ";")
    assert field_ut[[10, 900], 0] == pytest.approx([1250.5, np.nan], nan_ok=True)
    assert warning.startswith("line 902: s1_x is '1.250', not a number; use one kind of decimal separator")


def test_progress_reaches_one_and_an_abandoned_reader_stops_its_thread(tmp_path, monkeypatch):
    read_scan(tmp_path, format_rows())
    monkeypatch.setattr(tables, "BLOCK_CHARACTER_COUNT", 20_000)
    reader = ScanReader(tmp_path / "scan.csv")
    row_counts, fractions = np.transpose([(len(chunk), reader.fraction_read) for chunk in reader])
    assert len(fractions) > 10
    assert fractions == pytest.approx(np.cumsum(row_counts) / len(VALUES), abs=0.05)
    assert reader.fraction_read == 1

    initial_threads = set(threading.enumerate())
    for _ in ScanReader(tmp_path / "scan.csv"):
        break
    assert set(threading.enumerate()) <= initial_threads


def test_cell_file_uses_fixed_point_decimals(tmp_path):
    write_cells(tmp_path / "cells.csv", CELLS, wall_mm=2)
    _, first_row, second_row = csv.reader((tmp_path / "cells.csv").read_text().splitlines())
    assert first_row == ["-3", "20", *["0.666667"] * 13, *["0.000001"] * 13]
    assert second_row[:2] == ["1000000", "0"]


def test_interrupted_write_preserves_the_previous_cell_file(tmp_path):
    (tmp_path / "cells.csv").write_text("previous")
    with patch("pyarrow.csv.write_csv", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        write_cells(tmp_path / "cells.csv", CELLS, wall_mm=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_write_error_names_the_cell_file(tmp_path):
    (tmp_path / "cells.csv").mkdir()
    with pytest.raises(InputError, match=r"cells\.csv: Is a directory"):
        write_cells(tmp_path / "cells.csv", CELLS, wall_mm=2)
