"""Tables in the many dialects that people save, read through each user of the table reader."""

import csv
import io
import os
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.config.loader import load_config
from inspector.formats.ground_truth import KnownDefect, read_ground_truth
from inspector.formats.images import FRAME_LIST_COLUMNS, read_frames
from inspector.formats.number_parsing import parse_number
from inspector.formats.scans import SCAN_COLUMNS, ScanReader
from inspector.formats.tables import iterate_candidate_tables
from inspector.keys import load_public_key
from inspector.messages.calibration import Calibration
from inspector.training.qualify.results_table import read_results_table
from inspector_models.errors import InputError
from inspector_models.validation import read_record

TITLES = [
    "Tank 4",
    "Süd, floor; north, 20 °C",
    'Crack length, 5" pipe',
    "sep=;",
    "x_mm and y_mm: from the weld",
]
NOTES = ["", "ok", "weld, north; 2 m", "Bob's", 'a 5" pipe', "two\nlines", "Süd"]
TABLE_AND_IMAGE_READERS = {
    "scan.csv": lambda path: list(ScanReader(path)),
    "frames.csv": read_frames,
    "frame.png": read_frames,
    "results.csv": read_results_table,
    "plate.truth.csv": lambda path: read_ground_truth(path.with_name("plate.csv")),
    "plate.truth.json": lambda path: read_ground_truth(path.with_name("plate.csv")),
}
ALL_READERS = TABLE_AND_IMAGE_READERS | {
    "robot.toml": load_config,
    "service.key": load_public_key,
    "00001.json": lambda path: read_record(path, Calibration),
}


@dataclass
class Dialect:
    delimiter: str
    decimal_comma: bool
    encoding: str
    line_ending: str
    quoting: int
    has_upper_case_header: bool
    padding: str
    column_order_seed: int
    notes: list[str]
    trailing_delimiter_count: int
    titles: list[str]
    blank_line: str | None
    has_final_line_break: bool

    def write_table(self, path, header, rows):
        table = [[name.upper() if self.has_upper_case_header else name for name in header]]
        table += [[self._format_cell(value) for value in row] for row in rows]
        if self.notes:
            notes = ["note", *self.notes * len(rows)]
            table = [[*row, note] for row, note in zip(table, notes, strict=False)]
        order = np.random.default_rng(self.column_order_seed).permutation(len(table[0]))
        lines = [*self.titles, *(self._format_line([row[index] for index in order]) for row in table)]
        separator = "\n" if self.blank_line is None else f"\n{self.blank_line.replace(',', self.delimiter)}\n"
        text = separator.join(lines) + "\n" * self.has_final_line_break
        path.write_text(text, self.encoding, newline=self.line_ending)
        return path

    def _format_cell(self, value):
        return str(value).replace(".", ",") if self.decimal_comma and isinstance(value, float) else str(value)

    def _format_line(self, cells):
        line = io.StringIO()
        padded_cells = [f"{self.padding}{cell}{self.padding}" for cell in cells]
        csv.writer(line, delimiter=self.delimiter, quoting=self.quoting).writerow(padded_cells)
        return line.getvalue().removesuffix("\r\n") + self.delimiter * self.trailing_delimiter_count


DIALECTS = st.builds(
    Dialect,
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    padding=st.sampled_from(["", " "]),
    column_order_seed=st.integers(0, 20),
    notes=st.lists(st.sampled_from(NOTES), max_size=3),
    trailing_delimiter_count=st.integers(0, 2),
    titles=st.lists(st.sampled_from(TITLES), max_size=4),
    blank_line=st.sampled_from([None, "", " ", ",,"]),
)


def parametrize_dialects(test):
    return settings(max_examples=100)(given(dialect=DIALECTS, row_count=st.sampled_from([1, 2, 3, 12]))(test))


@pytest.fixture(scope="module")
def table_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    cv2.imwrite(str(directory / "frame, 1.png"), np.zeros((4, 4), np.uint8))
    return directory


@parametrize_dialects
def test_scan_is_read_in_any_dialect(table_directory, dialect, row_count):
    values = np.random.default_rng(row_count).normal(0, 400, (row_count, len(SCAN_COLUMNS))).round(3)
    reader = ScanReader(dialect.write_table(table_directory / "scan.csv", SCAN_COLUMNS, values.tolist()))
    readings = np.concatenate(list(reader))
    assert reader.warnings == []
    assert readings["t_ns"] / 1e9 == pytest.approx(values[:, 0] - values[0, 0])
    actual = np.column_stack([readings["xy_mm"], readings["heading_deg"], readings["field_ut"]])
    np.testing.assert_allclose(actual, values[:, 1:], rtol=1e-6)


@parametrize_dialects
def test_frame_list_is_read_in_any_dialect(table_directory, dialect, row_count):
    rows = [["frame, 1.png", 22.5 * index, 0.25] for index in range(row_count)]
    frames = read_frames(dialect.write_table(table_directory / "frames.csv", FRAME_LIST_COLUMNS, rows))
    assert [[frame.direction_deg, frame.current_a] for frame in frames] == [row[1:] for row in rows]


@parametrize_dialects
def test_ground_truth_is_read_in_any_dialect(table_directory, dialect, row_count):
    records = [
        {"x_mm": 1250.5 + index, "y_mm": -index, "depth_mm": 0.5, "side": "far"} for index in range(row_count)
    ]
    dialect.write_table(
        table_directory / "plate.truth.csv", records[0], [record.values() for record in records]
    )
    assert read_ground_truth(table_directory / "plate.csv") == [KnownDefect(**record) for record in records]


@parametrize_dialects
def test_results_table_is_read_in_any_dialect(table_directory, dialect, row_count):
    rows = [[index + 0.25, index % 2] for index in range(row_count)]
    table = read_results_table(
        dialect.write_table(table_directory / "results.csv", ["size, mm", "hit"], rows)
    )
    assert np.column_stack([table.sizes, table.hits]).tolist() == rows


@pytest.mark.parametrize(
    ("text", "expected_delimiter"),
    [
        ("size, mm;hit\n0,25;yes\n", ";"),
        ("size,hit,note; remarks\n1,1,weld; north\n", ","),
        ("size,\thit\n1,\t1\n", ","),
        ("size (a|b)\thit\n1,5\t1\n", "\t"),
        ("x_mm,y_mm,depth_mm\n", ","),
    ],
)
def test_delimiter_is_detected_among_other_punctuation(tmp_path, text, expected_delimiter):
    (tmp_path / "table.csv").write_text(text)
    assert next(iterate_candidate_tables(tmp_path / "table.csv")).delimiter == expected_delimiter


@pytest.mark.parametrize(
    ("text", "decimal_comma", "expected_number"),
    [
        ("1.250", True, None),
        ("1,250", False, None),
        ("1 250", False, 1250),
        ("12 50", False, None),
        ("12.50,5", True, None),
        ("1.250,5", True, 1250.5),
        ("−1,250.5", False, -1250.5),
        ("1\u00a0250,5", True, 1250.5),
        ("1,5E-03", True, 0.0015),
    ],
)
def test_thousands_separator_is_accepted_only_if_unambiguous(text, decimal_comma, expected_number):
    assert parse_number(text, decimal_comma) == pytest.approx(expected_number or np.nan, nan_ok=True)


@pytest.mark.parametrize("file_name", ["a*.csv", "a[1]?.csv", 'it\'s "a".csv', "http:a.csv", "-a.csv.gz"])
def test_file_name_is_not_interpreted_as_a_pattern_or_url(tmp_path, file_name):
    (tmp_path / "a1x.csv").write_text("size,hit\n2,0\n")
    (tmp_path / file_name).write_text("size,hit\n1,1\n")
    assert read_results_table(tmp_path / file_name).sizes.tolist() == [1]


def create_huge_sparse_file(path):
    path.write_text("x")
    os.truncate(path, 21 * 10**9)


@pytest.mark.parametrize("file_name", ALL_READERS)
@pytest.mark.parametrize(
    ("create_file", "expected_code", "expected_actual"),
    [
        (os.mkfifo, "file_access_failed", "a pipe"),
        (os.mkdir, "file_access_failed", "a directory"),
        (lambda path: path.symlink_to(os.devnull), "file_access_failed", "a device"),
        (create_huge_sparse_file, "limit_exceeded", "21,000 MB"),
    ],
)
def test_special_or_oversized_file_is_rejected_unread(
    tmp_path, file_name, create_file, expected_code, expected_actual
):
    create_file(tmp_path / file_name)
    with pytest.raises(InputError, match=f"{file_name}: ") as raised:
        ALL_READERS[file_name](tmp_path / file_name)
    assert (raised.value.code, raised.value.actual) == (expected_code, expected_actual)
    if (tmp_path / file_name).is_file():
        (tmp_path / file_name).unlink()


@pytest.mark.parametrize("file_name", [name for name in TABLE_AND_IMAGE_READERS if name.endswith(".csv")])
def test_overlong_line_is_rejected(tmp_path, file_name):
    (tmp_path / file_name).write_text("title\n" + "1," * 3_000_000)
    with pytest.raises(
        InputError, match="line 2: the line is too long: expected at most 1,000,000 characters"
    ):
        TABLE_AND_IMAGE_READERS[file_name](tmp_path / file_name)


@given(
    content=st.binary() | st.text('x_my,;\t"\n\r\0 1.').map(str.encode),
    file_name=st.sampled_from(list(TABLE_AND_IMAGE_READERS)),
)
def test_random_content_raises_an_error_that_names_the_file(tmp_path_factory, content, file_name):
    path = tmp_path_factory.mktemp("random") / file_name
    path.write_bytes(content)
    with pytest.raises(InputError, match=file_name):
        TABLE_AND_IMAGE_READERS[file_name](path)


def test_table_limits_its_columns_and_rows(tmp_path):
    (tmp_path / "wide.csv").write_text("a," * 20_001 + "\n")
    with pytest.raises(InputError, match="line 1: too many columns: expected at most 20,000"):
        read_results_table(tmp_path / "wide.csv")
    (tmp_path / "long.csv").write_text("size,hit\n" + "1,1\n" * 100_001)
    with pytest.raises(InputError, match="line 100002: too many rows: expected at most 100,000"):
        read_results_table(tmp_path / "long.csv")
