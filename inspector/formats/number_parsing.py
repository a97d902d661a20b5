"""Parses the numbers in a table's cells: individually, or a block at a time with Arrow."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from inspector.formats.tables import INCOMPLETE_ROW_MESSAGE, LineBlock, Table
from inspector_models.arrays import Floats, Ints
from inspector_models.errors import InputError

SWAP_COMMA_AND_POINT = str.maketrans(",.", ".,")
# A space or an apostrophe always separates thousands. A comma does so only if a decimal point follows.
GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}((['\s]\d{3})+(\.\d+)?|(,\d{3})+\.\d+)")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
AMBIGUOUS_NUMBER_MESSAGE = (
    "which is ambiguous; remove the separator if it groups thousands, or else append a 0"
)
SEPARATOR_SAMPLE_LINE_COUNT = 200
FALLBACK_LINE_COUNT = 400  # one malformed row sends this many lines through the slow parser


class NumberRows(NamedTuple):
    """The rows of a block that are not blank."""

    line_numbers: Ints
    values: Floats  # NaN for a cell that is not a number, and for every cell of an incomplete row


def has_decimal_comma(texts: Iterable[str]) -> bool:
    """Return whether more of `texts` contain a comma than a point."""
    return sum(("," in text) - ("." in text) for text in texts) > 0


def parse_number(text: str, decimal_comma: bool) -> float:
    """Return the value of `text`, or NaN if it is invalid. `decimal_comma` selects the decimal separator.

    A number with only the other separator is invalid, since it could be misread by a factor of 1000.
    """
    text = text.translate(SWAP_COMMA_AND_POINT) if decimal_comma else text
    try:
        return float(text)
    except ValueError:
        if text.startswith("−"):
            return parse_number(text.replace("−", "-"), False)
        return float(re.sub(r"[,'\s]", "", text)) if GROUPED_NUMBER_PATTERN.fullmatch(text) else math.nan


def parse_finite_number(column: str, text: str, decimal_comma: bool) -> float:
    """Like `parse_number`, but raise an `InputError` that names `column` unless the value is finite."""
    value = parse_number(text, decimal_comma)
    if not math.isfinite(value):
        raise _create_number_error(column, text, decimal_comma)
    return value


def _create_number_error(column: str, text: str, decimal_comma: bool) -> InputError:
    has_other_separator = ("." if decimal_comma else ",") in text
    hint = "use one kind of decimal separator, and no thousands separators" if has_other_separator else None
    return InputError(f"{column} is {text[:20]!r}, not a number", code="invalid_table", hint=hint)


def find_ambiguous_numbers(texts: Collection[str]) -> list[str]:
    """Return the `texts` whose separator may group thousands: among integers, 1,375 may mean 1375."""
    with_separator = [text for text in texts if "," in text or "." in text]
    has_integers = len(with_separator) < len(texts)
    return (
        with_separator
        if has_integers and all(map(AMBIGUOUS_NUMBER_PATTERN.fullmatch, with_separator))
        else []
    )


class NumberReader:
    """Reads the numeric `columns` of a long `table`, one block at a time."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self._table = table
        self._columns = columns
        self._column_indices = table.get_column_indices(columns)
        self._decimal_comma: bool | None = None  # detected from the first block that has a complete row

    def parse_block(self, block: LineBlock) -> NumberRows:
        """Return the values in `block`, with one column for each of the reader's columns."""
        if self._decimal_comma is None:
            self._decimal_comma = self._detect_decimal_comma(block)
        if rows := self._parse_with_arrow(block):
            return rows
        parts = [
            self._parse_with_arrow(part) or self._parse_row_by_row(part)
            for part in block.split_lines(FALLBACK_LINE_COUNT)
        ]
        return NumberRows(*map(np.concatenate, zip(*parts, strict=True)))

    def describe_invalid_cell(self, block: LineBlock, line_number: int, column_index: int) -> str:
        """Explain why `block` has no finite value at `line_number`, in the reader's `column_index`."""
        lines = block.lines[line_number - block.first_line_number :]
        remainder = replace(block, first_line_number=line_number, lines=lines)
        _, cells = next(self._table.iterate_rows(remainder, self._column_indices))
        if not cells:
            return INCOMPLETE_ROW_MESSAGE
        return str(
            _create_number_error(self._columns[column_index], cells[column_index], bool(self._decimal_comma))
        )

    def _detect_decimal_comma(self, block: LineBlock) -> bool | None:
        lines = list(filter(str.strip, block.lines))
        sample = replace(
            block, lines=lines[:: len(lines) // SEPARATOR_SAMPLE_LINE_COUNT + 1], is_truncated=False
        )
        rows = self._table.iterate_rows(sample, self._column_indices)
        texts = [text for _, cells in rows for text in cells or []]
        return has_decimal_comma(texts) if texts else None

    def _parse_with_arrow(self, block: LineBlock) -> NumberRows | None:
        """Ten times as fast as row by row. Return None unless each line is a complete row of numbers."""
        import pyarrow as pa
        from pyarrow import csv

        if block.is_truncated:
            return None
        column_count = max(self._table.count_columns(block), max(self._column_indices) + 1)
        number_types = {str(index): pa.float64() for index in self._column_indices}
        # Trailing delimiters create cells beyond the header, which must be empty.
        trailing_types = {
            str(index): pa.null() for index in range(len(self._table.column_names), column_count)
        }
        # Arrow owns this copy, so its threads never need the interpreter, which may be exiting.
        content = pa.BufferOutputStream()
        content.write("\n".join(block.lines).encode())
        try:
            parsed = csv.read_csv(
                content.getvalue(),
                csv.ReadOptions(
                    use_threads=False, column_names=[str(index) for index in range(column_count)]
                ),
                csv.ParseOptions(delimiter=self._table.delimiter),
                csv.ConvertOptions(
                    column_types=number_types | trailing_types,
                    include_columns=[*number_types, *trailing_types],
                    decimal_point="," if self._decimal_comma else ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        line_indices = np.arange(len(block.lines))
        if parsed.num_rows < len(block.lines):  # Arrow skips empty lines
            line_indices = line_indices[list(map(bool, block.lines))]
        if not 0 < len(line_indices) == parsed.num_rows:
            return None
        batches = parsed.select(list(number_types)).to_batches()
        values = np.concatenate([np.asarray(batch.to_tensor(null_to_nan=True)) for batch in batches])
        # A row with an empty first value may consist of delimiters only, and must then be skipped.
        if np.isnan(values[:, 0]).any():
            return None
        return NumberRows(block.first_line_number + line_indices, values)

    def _parse_row_by_row(self, block: LineBlock) -> NumberRows:
        rows = list(self._table.iterate_rows(block, self._column_indices))
        values = np.full((len(rows), len(self._column_indices)), np.nan)
        for row_index, (_, cells) in enumerate(rows):
            if cells:
                values[row_index] = [parse_number(text, bool(self._decimal_comma)) for text in cells]
        return NumberRows(np.array([line_number for line_number, _ in rows], int), values)
