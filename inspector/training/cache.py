"""The on-disk cache of completed training steps, from which an interrupted run resumes."""

from collections.abc import Callable
from pathlib import Path

import joblib
from platformdirs import user_cache_path

from inspector import VERSION
from inspector.atomic_io import write_atomically
from inspector_models.validation import make_directory

DEFAULT_CACHE_DIRECTORY = user_cache_path("magnetic-inspector")


def create_run_directories(cache_directory: Path | None, *output_directories: Path) -> Path:
    """Create `output_directories` and `cache_directory` (None for the default), and return the latter.

    Call this before training, so that an unwritable path is reported immediately.
    """
    cache_directory = cache_directory or DEFAULT_CACHE_DIRECTORY
    for directory in (*output_directories, cache_directory):
        make_directory(directory)
    return cache_directory


def get_release_directory(cache_directory: Path) -> Path:
    """Return this release's subdirectory of `cache_directory`; others may solve or train differently.

    Entries are pickles, so they also depend on the import paths of their classes.
    """
    return cache_directory / VERSION


def get_entry_path(cache_directory: Path, key: object) -> Path:
    """Return the path in `cache_directory` of the entry for `key`, which can be any picklable object."""
    # joblib passes large arrays to its workers as memory maps, which must hash like ordinary arrays.
    return get_release_directory(cache_directory) / str(joblib.hash(key, coerce_mmap=True))


def load_or_compute[Result](
    cache_directory: Path, function: Callable[..., Result], *arguments: object, key: object = None
) -> Result:
    """Return `function(*arguments)`, computing it only if `cache_directory` has no entry for the call.

    An entry is identified by `function` and `arguments`, or by `function` and `key` if that is given.
    """
    path = get_entry_path(cache_directory, (function, arguments if key is None else key))
    if not path.exists():
        computed_result = function(*arguments)
        with write_atomically(path) as file:
            joblib.dump(computed_result, file)
    result: Result = joblib.load(path)
    return result
