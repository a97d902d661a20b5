"""Validation of users' settings and paths. Every failure is reported as an InputError."""

import stat
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from inspector_models.errors import InputError, format_validation_error

RADIUS_SCALE_RANGE = (0.87, 1.15)  # ring radii, relative to the rig's, that a model can be calibrated for

MAX_RECORD_SIZE_MB = 1
FILE_TYPE_NAMES = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
# `stat` raises ValueError for a name that no file can have, such as one with a null character.
ABSENT_PATH_ERRORS = (FileNotFoundError, NotADirectoryError, ValueError)


class StrictModel(BaseModel):
    """Base class for settings that users write. It is frozen, and rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def build_file_error(context: str, error: OSError) -> InputError:
    """Return the InputError for `error`. `context`, usually the path, starts its message."""
    is_absent = isinstance(error, FileNotFoundError)
    return InputError(
        f"{context}: {error.strerror}", code="file_not_found" if is_absent else "file_access_failed"
    )


@contextmanager
def convert_os_errors(path: Path, use_failing_path: bool = False) -> Iterator[None]:
    """Convert an OSError raised in the block to an InputError that names `path`.

    For a block that accesses many files, `use_failing_path` names the file that failed instead.
    """
    try:
        yield
    except OSError as error:
        reported_path = error.filename if use_failing_path and error.filename else path
        raise build_file_error(str(reported_path), error) from error
    except UnicodeEncodeError as error:
        raise InputError(
            f"{path}: the locale cannot encode this name",
            code="file_access_failed",
            hint="use a UTF-8 locale",
        ) from error


def path_exists(path: Path) -> bool:
    """Return whether `path` exists. Unlike pathlib, raise OSError if it is inaccessible."""
    return _read_file_type(path) is not None


def is_file(path: Path) -> bool:
    """Return whether `path` is a regular file. Unlike pathlib, raise OSError if it is inaccessible."""
    return _read_file_type(path) == stat.S_IFREG


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory. Unlike pathlib, raise OSError if it is inaccessible."""
    return _read_file_type(path) == stat.S_IFDIR


def _read_file_type(path: Path) -> int | None:
    try:
        return stat.S_IFMT(path.stat().st_mode)
    except ABSENT_PATH_ERRORS:
        return None


def make_directory(directory: Path) -> None:
    """Create `directory` and its parents if they do not exist."""
    with convert_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)


def require_file(path: Path, max_size_mb: float, allow_empty: bool = False) -> None:
    """Require `path` to be a regular file of at most `max_size_mb`, and not empty unless `allow_empty`.

    Call this before opening the file: reading a pipe can block forever, and a device may never end.
    """
    with convert_os_errors(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        file_type = FILE_TYPE_NAMES.get(stat.S_IFMT(status.st_mode), "a device")
        raise InputError(
            f"{path}: wrong file type", code="file_access_failed", expected="a regular file", actual=file_type
        )
    if status.st_size > max_size_mb * 1e6:
        raise InputError(
            f"{path}: the file is too large",
            code="limit_exceeded",
            expected=f"at most {max_size_mb:,g} MB",
            actual=f"{status.st_size / 1e6:,g} MB",
        )
    if not (status.st_size or allow_empty):
        raise InputError(f"{path}: the file is empty", code="insufficient_data")


def read_file(path: Path, max_size_mb: float, allow_empty: bool = False) -> bytes:
    """Return the contents of `path`, after `require_file` with `max_size_mb` and `allow_empty`."""
    require_file(path, max_size_mb, allow_empty)
    with convert_os_errors(path):
        return path.read_bytes()


def read_record[Record: BaseModel](path: Path, record_type: type[Record]) -> Record:
    """Parse the JSON file `path` as `record_type`. An editor may have added a byte-order mark to it."""
    try:
        return record_type.model_validate_json(read_file(path, MAX_RECORD_SIZE_MB).removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}", code="corrupt_file") from error
