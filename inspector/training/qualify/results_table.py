"""Reads a results table: each defect's size, and either its hit or miss outcome or its signal.

Other programs write these tables, so columns are recognised by keywords in their names.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inspector.formats.number_parsing import (
    AMBIGUOUS_NUMBER_MESSAGE,
    find_ambiguous_numbers,
    has_decimal_comma,
    parse_number,
)
from inspector.formats.tables import Table, iterate_candidate_tables
from inspector_models.arrays import Bools, Floats
from inspector_models.errors import InputError

SIZE_KEYWORDS = {"size", "length", "depth", "inches"}
HIT_KEYWORDS = {"hit", "hits", "found", "detected"}
SIGNAL_KEYWORDS = {"response", "signal", "ahat", "amplitude"}
LABEL_KEYWORDS = {"id", "obs", "no", "number", "specimen", "note", "notes", "remarks", "comment", "comments"}
SUMMARY_LABELS = {"total", "totals", "sum", "mean", "average"}
OUTCOMES = {
    **dict.fromkeys(["1", "1.0", "1,0", "hit", "yes", "true"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "miss", "no", "false"], False),
}
MAX_MAGNITUDE = 1e12


@dataclass(frozen=True)
class ResultsTable:
    """The columns of a results table. At least one of `hits` and `signals` is set."""

    size_column: str
    other_size_columns: list[str]
    sizes: Floats
    hits: Bools | None
    signals: Floats | None


def read_results_table(path: Path, size_column: str | None = None) -> ResultsTable:
    """Read the table `path`. Sizes come from `size_column`, or else the first column named like a size."""
    table = _find_table(path, size_column)
    size_name = next(name for name in table.column_names if _is_size_column(name, size_column))
    other_names = [name for name in table.column_names if name and name != size_name]
    hit_names = [name for name in other_names if _split_words(name) & HIT_KEYWORDS]
    signal_names = [
        name for name in other_names if _split_words(name) & SIGNAL_KEYWORDS and name not in hit_names
    ]
    if not hit_names and not signal_names:
        signal_names = [
            name for name in other_names if not _split_words(name) & (LABEL_KEYWORDS | SIZE_KEYWORDS)
        ]
    if len(hit_names) > 1 or len(signal_names) > 1 or not (hit_names or signal_names):
        raise _build_line_error(
            table,
            table.header_line_number,
            "cannot identify the outcome column",
            expected="one column named hit or response",
            actual=other_names,
        )
    _reject_summary_rows(table)
    return ResultsTable(
        size_column=size_name,
        other_size_columns=[name for name in other_names if _is_size_column(name, None)],
        sizes=_parse_numbers(table, size_name, exclusive_min=0),
        hits=_parse_outcomes(table, hit_names[0]) if hit_names else None,
        signals=_parse_numbers(table, signal_names[0], exclusive_min=-MAX_MAGNITUDE)
        if signal_names
        else None,
    )


def _split_words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _is_size_column(name: str, size_column: str | None) -> bool:
    if size_column:
        return name.lower() == size_column.lower()
    words = _split_words(name)
    return bool(words & SIZE_KEYWORDS) and not words & (HIT_KEYWORDS | SIGNAL_KEYWORDS)


def _find_table(path: Path, size_column: str | None) -> Table:
    """The header is the first line that names a size column and is directly followed by numbers."""
    for table in iterate_candidate_tables(path):
        has_size = len(table.column_names) > 1 and any(
            _is_size_column(name, size_column) for name in table.column_names
        )
        if has_size and any(math.isfinite(parse_number(cell, "," in cell)) for cell in table.first_row):
            return table
    raise InputError(
        f"{path}: line 1: neither a scan nor a results table",
        code="invalid_table",
        expected=f"a column named {size_column or 'size, length or depth'}, followed by rows of numbers",
    )


def _reject_summary_rows(table: Table) -> None:
    for line_number, (label,) in table.iterate_complete_rows([0]):
        if label.lower().rstrip(":") in SUMMARY_LABELS:
            raise _build_line_error(
                table, line_number, f"a row named {label} is not a defect", hint="delete the row"
            )


def _read_column(table: Table, name: str) -> dict[int, str]:
    return {line_number: record[name] for line_number, record in table.iterate_records([name])}


def _parse_numbers(table: Table, name: str, exclusive_min: float) -> Floats:
    cells = _read_column(table, name)
    decimal_comma = has_decimal_comma(cells.values())
    ambiguous_cells = set(find_ambiguous_numbers(cells.values()))
    numbers = {line_number: parse_number(cell, decimal_comma) for line_number, cell in cells.items()}
    for line_number, number in numbers.items():
        cell = cells[line_number]
        if cell in ambiguous_cells:
            raise _build_line_error(table, line_number, f"{name} is {cell!r}, {AMBIGUOUS_NUMBER_MESSAGE}")
        if not exclusive_min < number < MAX_MAGNITUDE:
            raise _build_line_error(
                table,
                line_number,
                name,
                expected=f"a number between {exclusive_min:g} and {MAX_MAGNITUDE:g}",
                actual=repr(cell[:20]),
            )
    return np.array(list(numbers.values()))


def _parse_outcomes(table: Table, name: str) -> Bools:
    cells = _read_column(table, name)
    for line_number, cell in cells.items():
        if cell.lower() not in OUTCOMES:
            raise _build_line_error(
                table, line_number, name, expected="1 for a hit or 0 for a miss", actual=repr(cell[:20])
            )
    return np.array([OUTCOMES[cell.lower()] for cell in cells.values()])


def _build_line_error(
    table: Table,
    line_number: int,
    message: str,
    expected: object = None,
    actual: object = None,
    hint: str | None = None,
) -> InputError:
    return InputError(
        f"{table.path}: line {line_number}: {message}",
        code="invalid_table",
        expected=expected,
        actual=actual,
        hint=hint,
    )
