"""Loads a user's own supply or camera class, as the configuration's `driver` key names it."""

import importlib
import runpy
import threading
from functools import cache
from typing import Any

from inspector_models.errors import InputError

_LOAD_LOCK = threading.Lock()  # runpy is not thread-safe, and supplies are switched off in parallel


@cache
def load_driver_class(driver: str) -> Any:
    """Return the class that `driver` names as `module:Class` or `file.py:Class`."""
    source, _, class_name = driver.rpartition(":")
    try:
        namespace = (
            runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        )
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(f"driver {driver}: {error}", code="invalid_driver") from error
    if class_name not in namespace:
        raise InputError(
            f"driver {driver}: {source} defines no {class_name}",
            code="invalid_driver",
            hint="check the class name after the colon",
        )
    return namespace[class_name]


def create_custom_driver(driver: str, path: str, options: dict[str, Any]) -> Any:
    """Instantiate the class that `driver` names, with the device's `path` and the keywords in `options`."""
    with _LOAD_LOCK:
        driver_class = load_driver_class(driver)
    try:
        return driver_class(path, **options)
    except TypeError as error:
        raise InputError(
            f"driver {driver} must take a path and the options {sorted(options)}: {error}",
            code="invalid_driver",
        ) from error
