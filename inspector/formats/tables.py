"""The reader for all of the users' tables: scans, known defects, frame lists and results.

It finds the header and the delimiter, and yields the lines below in blocks. `number_parsing` passes whole
blocks to Arrow. The standard library splits only headers, rows of text, and rows that Arrow rejects.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from io import TextIOWrapper
from itertools import islice
from json import detect_encoding
from pathlib import Path
from typing import Any

from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, require_file

TABLE_LIMIT_MB = 10  # for a table that is loaded into memory
MAX_ROW_COUNT = 100_000  # for such a table
MAX_COLUMN_COUNT = 20_000  # more than a spreadsheet has
MAX_LINE_LENGTH = 1_000_000
MAX_HEADER_LINE_NUMBER = 50
MAX_CELL_LINE_COUNT = 50  # in a quoted cell
DELIMITERS = ",;\t|"
DELIMITER_SAMPLE_LENGTH = 2_000
BLOCK_CHARACTER_COUNT = 4_000_000
BLOCK_LINE_COUNT = 25_000
FORMAT_SAMPLE_ROW_COUNT = 100  # enough to distinguish fixed decimals from omitted trailing zeros
INCOMPLETE_ROW_MESSAGE = "the row is cut off or has too many values"
NUMBER_PATTERN = re.compile(r"[-+−]?\d+([.,]\d+)?([eE][-+]?\d+)?")

Row = tuple[int, list[str] | None]  # the line number, and the cells unless the row is incomplete


@dataclass(frozen=True)
class LineBlock:
    """Consecutive lines of a file."""

    first_line_number: int
    lines: list[str]
    fraction_read: float  # of the file
    is_unterminated: bool = False  # the file ends in the last line, without a line break
    is_truncated: bool = False  # that line also appears to be incomplete

    def split_lines(self, max_line_count: int) -> Iterator[LineBlock]:
        """Yield the same lines in blocks of at most `max_line_count`."""
        for start in range(0, len(self.lines), max_line_count):
            stop = start + max_line_count
            block = replace(
                self, first_line_number=self.first_line_number + start, lines=self.lines[start:stop]
            )
            yield (
                block
                if stop >= len(self.lines)
                else replace(block, is_unterminated=False, is_truncated=False)
            )


@dataclass(frozen=True)
class Table:
    """A file, with one of its lines interpreted as the header. Column lookups ignore case and punctuation."""

    path: Path
    delimiter: str
    header_line_number: int
    column_names: list[str]
    first_row: list[str]

    @cached_property
    def _normalised_names(self) -> list[str]:
        return [name and _normalise_name(name) for name in self.column_names]

    def has_column(self, column: str) -> bool:
        """Return whether the header names `column`."""
        return _normalise_name(column) in self._normalised_names

    def get_column_indices(self, columns: Sequence[str]) -> list[int]:
        """Return the index of each of `columns`. Raise `InputError` if one is missing or repeated."""
        names, line_number = self._normalised_names, self.header_line_number
        if missing := [column for column in columns if _normalise_name(column) not in names]:
            raise self.create_error(line_number, f"no column named {_format_names(missing)}")
        if repeated := [column for column in columns if names.count(_normalise_name(column)) > 1]:
            raise self.create_error(line_number, f"more than one column named {_format_names(repeated)}")
        return [names.index(_normalise_name(column)) for column in columns]

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells in `columns` by name. An incomplete row is an error."""
        for line_number, cells in self.iterate_complete_rows(self.get_column_indices(columns)):
            yield line_number, dict(zip(columns, cells, strict=True))

    def iterate_complete_rows(self, column_indices: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number, and its cells at `column_indices`. An incomplete row is an error."""
        rows = (row for block in self.iterate_blocks() for row in self.iterate_rows(block, column_indices))
        for row_count, (line_number, cells) in enumerate(rows, 1):
            if cells is None:
                raise self.create_error(line_number, INCOMPLETE_ROW_MESSAGE)
            if row_count > MAX_ROW_COUNT:
                raise self.create_error(
                    line_number, "too many rows", code="limit_exceeded", expected=f"at most {MAX_ROW_COUNT:,}"
                )
            yield line_number, cells

    def iterate_blocks(self) -> Iterator[LineBlock]:
        """Yield all lines below the header."""
        tail_length = 2 * FORMAT_SAMPLE_ROW_COUNT  # every other line may be blank
        last_lines: list[str] = []
        for block in _read_blocks(self.path):
            skipped_count = max(0, self.header_line_number + 1 - block.first_line_number)
            if lines := block.lines[skipped_count:]:
                last_lines = (last_lines + lines[-tail_length:])[-tail_length:]
                yield replace(
                    block,
                    first_line_number=block.first_line_number + skipped_count,
                    lines=lines,
                    is_truncated=block.is_unterminated and _is_last_row_truncated(last_lines, self.delimiter),
                )

    def count_columns(self, block: LineBlock) -> int:
        """Return the number of cells in the first row of `block`."""
        return next((len(cells) for _, cells in _split_rows(block.lines, self.delimiter)), 0)

    def iterate_rows(self, block: LineBlock, column_indices: Sequence[int]) -> Iterator[Row]:
        """Yield the cells at `column_indices` for each row of `block` that is not blank."""
        min_cell_count = max(column_indices) + 1
        truncated_index = len(block.lines) - 1 if block.is_truncated else None
        for line_index, cells in _split_rows(block.lines, self.delimiter):
            has_extra_values = bool("".join(cells[len(self.column_names) :]).strip())
            is_complete = (
                len(cells) >= min_cell_count and not has_extra_values and line_index != truncated_index
            )
            selected = [cells[index].strip() for index in column_indices] if is_complete else None
            yield block.first_line_number + line_index, selected

    def create_error(self, line_number: int, problem: str, **details: Any) -> InputError:
        """Return an error about `problem` at `line_number`. `details` are passed to `InputError`."""
        return _create_line_error(self.path, line_number, problem, **details)

    @contextmanager
    def add_error_context(self, line_number: int) -> Iterator[None]:
        """Prefix the path and `line_number` to any `InputError` raised inside, and keep its other fields."""
        try:
            yield
        except InputError as error:
            details = {name: getattr(error, name) for name in ("code", "expected", "actual", "hint")}
            raise self.create_error(line_number, error.message, **details) from error


def open_table(path: Path, columns: Sequence[str], limit_mb: int = TABLE_LIMIT_MB) -> Table:
    """Return the table in `path` whose header is the first line that names all of `columns`.

    A file larger than `limit_mb` is an error.
    """
    best_table, best_match_count = None, 0
    for table in iterate_candidate_tables(path, limit_mb):
        match_count = sum(map(table.has_column, columns))
        if match_count > best_match_count:
            best_table, best_match_count = table, match_count
        if match_count == len(columns):
            break
    if best_table is None:
        raise _create_line_error(
            path,
            1,
            f"expected a header with the columns {_format_names(columns)}",
            hint="separate them with commas, semicolons or tabs",
        )
    best_table.get_column_indices(columns)  # raises for missing or repeated columns
    return best_table


def iterate_candidate_tables(path: Path, limit_mb: int = TABLE_LIMIT_MB) -> Iterator[Table]:
    """Yield the file at `path` once for each line that could be its header, from the top.

    Only the column names distinguish a header from a title, so the caller chooses. A file larger than
    `limit_mb` is an error.
    """
    require_file(path, limit_mb)
    top_lines = next((block.lines for block in _read_blocks(path)), [])
    for line_index, line in enumerate(top_lines[:MAX_HEADER_LINE_NUMBER]):
        if "\0" in line:
            raise _create_line_error(path, line_index + 1, "not a text file", hint="save it as CSV")
        if not re.search("[A-Za-z]", line):  # a header contains letters
            continue
        lines = top_lines[line_index : line_index + MAX_HEADER_LINE_NUMBER]
        delimiter = _detect_delimiter(lines)
        header, *rows = (
            [cell.strip() for cell in cells] for _, cells in islice(_split_rows(lines, delimiter), 2)
        )
        if len(header) > MAX_COLUMN_COUNT:
            raise _create_line_error(
                path,
                line_index + 1,
                "too many columns",
                code="limit_exceeded",
                expected=f"at most {MAX_COLUMN_COUNT:,}",
                actual=f"{len(header):,}",
            )
        yield Table(path, delimiter, line_index + 1, header, rows[0] if rows else [])


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that best splits `lines` into a header and numeric rows of the same width."""
    sample = "\n".join(filter(str.strip, lines))[:DELIMITER_SAMPLE_LENGTH].split("\n")

    def score_delimiter(delimiter: str) -> tuple[float, int]:
        header, *rows = [cells for _, cells in _split_rows(sample, delimiter)] or [[]]
        width = max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)
        matching_count = sum(1 < width <= len(row) and not "".join(row[width:]).strip() for row in rows)
        values = [cell.strip() for row in rows for cell in row if cell.strip()]
        number_count = sum(bool(NUMBER_PATTERN.fullmatch(value)) for value in values)
        return matching_count / max(len(rows), 1) + number_count / max(len(values), 1), width

    # On a tie the comma loses, since it is also a decimal separator and is common in column names.
    return max(reversed(DELIMITERS), key=score_delimiter)


def _read_blocks(path: Path) -> Iterator[LineBlock]:
    # Column names and numbers are ASCII, so a legacy code page only garbles titles and notes.
    with (
        convert_os_errors(path),
        path.open("rb") as binary_file,
        TextIOWrapper(binary_file, detect_encoding(binary_file.peek()), errors="replace") as text_file,
    ):
        size_bytes = max(path.stat().st_size, 1)
        first_line_number, partial_line, is_at_end = 1, "", False
        while not is_at_end:
            text = text_file.read(BLOCK_CHARACTER_COUNT)
            is_at_end = len(text) < BLOCK_CHARACTER_COUNT
            lines = text.split("\n")
            lines[0] = partial_line + lines[0]
            if len(longest_line := max(lines, key=len)) > MAX_LINE_LENGTH:
                raise _create_line_error(
                    path,
                    first_line_number + lines.index(longest_line),
                    "the line is too long",
                    code="limit_exceeded",
                    expected=f"at most {MAX_LINE_LENGTH:,} characters",
                )
            is_unterminated = is_at_end and bool(lines[-1].strip())
            partial_line = "" if is_unterminated else lines.pop()
            fraction_read = min(binary_file.tell() / size_bytes, 1.0)
            block = LineBlock(first_line_number, lines, fraction_read, is_unterminated)
            yield from block.split_lines(BLOCK_LINE_COUNT)
            first_line_number += len(lines)


def _split_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of the first line and the cells of each row in `lines` that is not blank."""
    line_index = 0
    while line_index < len(lines):
        cells, line_count = _split_row(lines, line_index, delimiter) if lines[line_index] else ([], 1)
        if "".join(cells).strip():
            yield line_index, cells
        line_index += line_count


def _split_row(lines: list[str], line_index: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the row that starts at `line_index`, and the number of lines that it spans.

    A quoted cell may span several lines. An unclosed quote, as in a truncated row, ends with its line.
    """
    stop = min(line_index + MAX_CELL_LINE_COUNT, len(lines))
    following_lines = (lines[index] + "\n" for index in range(line_index, stop))
    reader = csv.reader(following_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return next(reader), reader.line_num
    if len(lines[line_index]) > csv.field_size_limit():
        return [lines[line_index]], 1
    return next(csv.reader([lines[line_index]], delimiter=delimiter, skipinitialspace=True)), 1


def _is_last_row_truncated(lines: list[str], delimiter: str) -> bool:
    """Return whether the last row has fewer cells than the previous one, or fewer decimals than all."""
    rows = [cells for _, cells in _split_rows(lines, delimiter)]
    if len(rows) < 2:
        return False
    if len(rows[-1]) < len(rows[-2]):
        return True
    *other_lengths, last_length = (len(cells[-1].strip().lstrip("+-0123456789")) for cells in rows)
    return len(rows) >= FORMAT_SAMPLE_ROW_COUNT and last_length < min(other_lengths) == max(other_lengths)


def _create_line_error(path: Path, line_number: int, problem: str, **details: Any) -> InputError:
    return InputError(
        f"{path}: line {line_number}: {problem}", code=details.pop("code", "invalid_table"), **details
    )


def _normalise_name(name: str) -> str:
    """Map variants such as "X (mm)" and "# x_mm" to "x_mm"."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:7], "...", names[-1]])
