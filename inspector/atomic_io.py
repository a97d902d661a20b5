"""File locks and atomic writes, so that neither a crash nor a second writer can corrupt a file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from inspector.errors import ServiceError

# Both are in `jobs_dir`.
SERVICE_LOCK_FILE_NAME = ".service"
COILS_HELD_OFF_FILE_NAME = ".coils-held-off"


@contextmanager
def acquire_write_lock(path: Path, blocking: bool) -> Iterator[None]:
    """Hold an exclusive lock on the file at `path`. The kernel releases it if the process dies.

    If another process holds the lock, wait if `blocking` is True, and otherwise raise `ServiceError`.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    except OSError as error:
        raise ServiceError(
            f"cannot write in {path.parent}: {error.strerror}", code="file_access_failed"
        ) from error
    with os.fdopen(descriptor, "rb") as file:
        os.register_at_fork(after_in_child=file.close)  # otherwise a hung child would retain the lock
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except BlockingIOError as error:
            raise ServiceError(f"another service is using {path.parent}", code="service_running") from error
        yield


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete and synced. On error it is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.new")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Replace the file at `path` with `text` in UTF-8, or leave it unchanged on error."""
    with write_atomically(path) as file:
        file.write(text.encode())
