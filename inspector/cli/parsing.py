"""Parsing and validation of option values."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from inspector_models.errors import InputError, format_validation_error

if TYPE_CHECKING:
    from pydantic import BaseModel

    from inspector.messages import JobPlan


def parse_points_mm(*texts: str) -> list[tuple[float, float]]:
    """Return the points in `texts`, each of which holds X,Y pairs in mm, separated by spaces."""
    points_mm = []
    for pair in " ".join(texts).split():
        try:
            x_mm, y_mm = map(float, pair.split(","))
        except ValueError:
            x_mm = y_mm = math.nan
        if not math.isfinite(x_mm + y_mm):
            raise InputError(
                "invalid position",
                code="invalid_option",
                expected="X,Y in mm, as 120,-7.5",
                actual=repr(pair),
            )
        points_mm.append((x_mm, y_mm))
    return points_mm


def parse_job_plan(area: str | None, frame: int, **details: str) -> JobPlan:
    """Return a plan with the text fields `details`, to cover the `area` of --area in odometry `frame`."""
    from pydantic import ValidationError

    from inspector.messages import JobPlan

    try:
        region = None if area is None else {"outline_mm": _parse_outline_mm(area), "frame": frame}
        return JobPlan.model_validate({**details, "area": region})
    except ValidationError as error:
        raise InputError(format_validation_error(error), code="invalid_option") from error


def _parse_outline_mm(area: str) -> list[tuple[float, float]]:
    from shapely import Polygon

    points_mm = parse_points_mm(area)
    if len(points_mm) == 2:
        (left_mm, bottom_mm), (right_mm, top_mm) = points_mm
        points_mm = [(left_mm, bottom_mm), (right_mm, bottom_mm), (right_mm, top_mm), (left_mm, top_mm)]
    if len(points_mm) < 3 or not Polygon(points_mm).is_valid:
        raise InputError(
            "invalid --area",
            code="invalid_option",
            expected="two opposite corners, or an outline that does not cross itself",
            actual=repr(area),
        )
    return points_mm


def apply_options[Record: BaseModel](record: Record, **options: object) -> Record:
    """Return a validated copy of `record`, in which each of `options` that is not None replaces its field."""
    from pydantic import ValidationError

    overrides = {name: value for name, value in options.items() if value is not None}
    try:
        return record.model_validate(vars(record) | overrides)
    except ValidationError as error:
        raise InputError(f"--{format_validation_error(error)}", code="invalid_option") from error


def require_finite_option(flag: str, value: float) -> None:
    """Raise InputError if the `value` of the option `flag` is NaN or infinite, which Typer accepts."""
    if not math.isfinite(value):
        raise InputError(f"invalid {flag}", code="invalid_option", expected="a finite number", actual=value)


def require_writable_path(path: Path, overwrite: bool, exists_hint: str) -> None:
    """Raise InputError unless a file can be created at `path`. Call it before the work that fills the file.

    An existing file is an error with `exists_hint`, unless `overwrite` is true.
    """
    from inspector_models.validation import convert_os_errors, is_directory, is_file, path_exists

    with convert_os_errors(path):
        if path_exists(path) and not is_file(path):
            raise InputError(f"{path} is not a regular file", code="file_access_failed")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} already exists", code="file_exists", hint=exists_hint)
        if not (is_directory(path.parent) and os.access(path.parent, os.W_OK)):
            raise InputError(
                f"{path.parent} is not a directory that this user may write to", code="file_access_failed"
            )
