"""A time series that one process writes and others read, through a memory-mapped file."""

import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from inspector_models.arrays import Floats

SLOT_COUNT = 64
READ_SLOT_COUNT = 16  # the rest is a margin, so that no reader sees a slot being overwritten


class SharedTimeSeries:
    """A piecewise linear vector over monotonic time, stored in `path` and starting at `initial_values`.

    Only the latest points are retained. A point may lie in the future, as for a scheduled move.
    """

    def __init__(self, path: Path, initial_values: Sequence[float]) -> None:
        self._path, self._width = path, 1 + len(initial_values)
        # Row 0 counts the points.
        np.zeros((1 + SLOT_COUNT, self._width)).tofile(path)
        self.append_point(0, initial_values)

    def __getstate__(self) -> dict[str, object]:
        return {"_path": self._path, "_width": self._width}

    @cached_property
    def _table(self) -> Floats:
        return np.asarray(np.memmap(self._path, float, "r+", shape=(1 + SLOT_COUNT, self._width)))

    def append_point(self, t_ns: int, values: Sequence[float]) -> None:
        """Add the point `values` at `t_ns`."""
        point_count = int(self._table[0, 0])
        self._table[1 + point_count % SLOT_COUNT] = [t_ns, *values]
        self._table[0, 0] = point_count + 1

    def ramp_to(self, start_ns: int, end_ns: int, values: Sequence[float]) -> None:
        """Hold the last values until `start_ns`, then change linearly to `values` at `end_ns`."""
        last_ns, *last_values = self._get_recent_points()[-1].tolist()
        self.append_point(max(start_ns, int(last_ns)), last_values)
        self.append_point(max(end_ns, int(last_ns)), values)

    def step_to(self, values: Sequence[float]) -> None:
        """Change to `values` now."""
        now_ns = time.monotonic_ns()
        self.ramp_to(now_ns, now_ns + 1, values)

    def interpolate_at(self, t_ns: Sequence[int]) -> Floats:
        """Return one row of values for each time in `t_ns`."""
        times_ns, *columns = self._get_recent_points().T
        return np.column_stack([np.interp(t_ns, times_ns, column) for column in columns])

    def _get_recent_points(self) -> Floats:
        point_count = int(self._table[0, 0])
        return self._table[1 + np.arange(max(point_count - READ_SLOT_COUNT, 0), point_count) % SLOT_COUNT]
