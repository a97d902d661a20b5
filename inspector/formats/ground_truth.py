"""Reads the known defects of a scan `X.csv` from `X.truth.json` or `X.truth.csv` in the same directory."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from inspector.formats.number_parsing import (
    AMBIGUOUS_NUMBER_MESSAGE,
    find_ambiguous_numbers,
    has_decimal_comma,
    parse_finite_number,
)
from inspector.formats.tables import TABLE_LIMIT_MB, open_table
from inspector.messages.fields import MAX_POSITION_MM, PositionMm
from inspector_models.errors import InputError, format_validation_error
from inspector_models.validation import convert_os_errors, path_exists, read_file

GROUND_TRUTH_SUFFIXES = (".truth.json", ".truth.csv")
REQUIRED_COLUMNS = ["x_mm", "y_mm", "depth_mm"]
OPTIONAL_COLUMNS = ["angle_deg", "length_mm", "width_mm", "side"]
LARGE_VALUE_COLUMNS = {"x_mm", "y_mm", "length_mm"}  # may exceed 1000, and so have a thousands separator
MISSING_VALUE_TEXTS = {"", "-", "na", "n/a", "null", "none", "unknown"}

SizeMm = Annotated[float, Field(gt=0, le=MAX_POSITION_MM)]


class KnownDefect(BaseModel):
    """A real defect, located by its centre. A property that was not measured is None."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    x_mm: PositionMm
    y_mm: PositionMm
    depth_mm: SizeMm
    angle_deg: float | None = None
    length_mm: SizeMm | None = None
    width_mm: SizeMm | None = None
    side: Literal["near", "far", "through"] | None = None

    @field_validator("side", mode="before")
    @classmethod
    def _normalise_side(cls, side: object) -> object:
        return (side.strip().lower() or None) if isinstance(side, str) else side


def get_ground_truth_paths(scan_path: Path) -> list[Path]:
    """Return the two paths, JSON and CSV, at which the ground truth of `scan_path` may be."""
    return [scan_path.parent / f"{scan_path.stem}{suffix}" for suffix in GROUND_TRUTH_SUFFIXES]


def read_ground_truth(scan_path: Path) -> list[KnownDefect]:
    """Return the known defects of `scan_path`. A missing file is an error, since [] means sound steel."""
    json_path, csv_path = get_ground_truth_paths(scan_path)
    with convert_os_errors(scan_path):
        has_json, has_csv = path_exists(json_path), path_exists(csv_path)
    if has_json and has_csv:
        raise InputError(
            f"{scan_path}: both {json_path.name} and {csv_path.name} list its defects",
            code="ambiguous_input",
            hint="keep one of them",
        )
    if has_json:
        return _read_json(json_path)
    if has_csv:
        return _read_csv(csv_path)
    raise InputError(
        f"{scan_path}: no {json_path.name} or {csv_path.name} in its directory",
        code="file_not_found",
        hint="for a plate without defects, write an empty list",
    )


def _read_json(path: Path) -> list[KnownDefect]:
    content = read_file(path, TABLE_LIMIT_MB)
    try:
        records = json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: line {error.lineno}: not JSON: {error.msg}", code="invalid_table"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON in UTF-8", code="invalid_table") from error
    if not isinstance(records, list):
        raise InputError(f"{path}: line 1", code="invalid_table", expected="a list of defects, in [ ]")
    return [_validate_defect(record, f"{path}: defect {number}") for number, record in enumerate(records, 1)]


def _read_csv(path: Path) -> list[KnownDefect]:
    table = open_table(path, REQUIRED_COLUMNS)
    columns = [*REQUIRED_COLUMNS, *filter(table.has_column, OPTIONAL_COLUMNS)]
    records = {
        line_number: _drop_missing_values(record) for line_number, record in table.iterate_records(columns)
    }
    texts = [text for record in records.values() for column, text in record.items() if column != "side"]
    decimal_comma, ambiguous_texts = has_decimal_comma(texts), set(find_ambiguous_numbers(texts))
    defects = []
    for line_number, record in records.items():
        values: dict[str, float | str] = dict(record)
        with table.add_error_context(line_number):
            for column, text in record.items():
                if column in LARGE_VALUE_COLUMNS and text in ambiguous_texts:
                    raise InputError(
                        f"{column} is {text!r}, {AMBIGUOUS_NUMBER_MESSAGE}", code="ambiguous_input"
                    )
                if column != "side":
                    values[column] = parse_finite_number(column, text, decimal_comma)
        defects.append(_validate_defect(values, f"{path}: line {line_number}"))
    return defects


def _drop_missing_values(record: dict[str, str]) -> dict[str, str]:
    return {
        column: text
        for column, text in record.items()
        if column in REQUIRED_COLUMNS or text.lower() not in MISSING_VALUE_TEXTS
    }


def _validate_defect(record: object, location: str) -> KnownDefect:
    try:
        return KnownDefect.model_validate(record, strict=True)
    except ValidationError as error:
        raise InputError(f"{location}: {format_validation_error(error)}", code="invalid_table") from error
