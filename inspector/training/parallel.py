"""Progress bars and parallel execution for long tasks."""

from collections.abc import Iterable
from typing import Any

import joblib
from rich.console import Console
from rich.progress import track


def track_progress[Item](description: str, items: Iterable[Item], item_count: int) -> Iterable[Item]:
    """Yield the `item_count` `items` while showing a progress bar labelled `description` on stderr."""
    return track(items, description, item_count, console=Console(stderr=True))


def map_parallel(description: str, jobs: list[Any]) -> list[Any]:
    """Run `jobs` (`joblib.delayed` calls) under a progress bar, and return their results in order.

    The enclosing `joblib.parallel_config` sets the number of processes.
    """
    return list(track_progress(description, joblib.Parallel(return_as="generator")(jobs), len(jobs)))
