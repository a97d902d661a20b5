"""A spatial hash grid: square cells on an unbounded plane, each stored only once it is used."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inspector.numerics.run_length import find_runs
from inspector_models.arrays import Floats, Ints

# Coordinate frame, column and row. Positions in different frames are unrelated, so they share no cell.
GridKey = tuple[int, int, int]


class SpatialGrid[Cell]:
    """Maps positions to square cells of side `cell_size`. All lengths are in the unit of `cell_size`.

    Indexing `cells` with a missing key stores the result of `create_cell()` there; `cells.get` does not.
    """

    def __init__(self, cell_size: float, create_cell: Callable[[], Cell]) -> None:
        self.cell_size = cell_size
        self.cells: dict[GridKey, Cell] = defaultdict(create_cell)

    def compute_key(self, frame: int, x: float, y: float) -> GridKey:
        """Return the key of the cell that contains (`x`, `y`). A cell includes its left and bottom edges."""
        return frame, int(x // self.cell_size), int(y // self.cell_size)

    def compute_centre(self, key: GridKey) -> Floats:
        """Return the x and y of the centre of the cell `key`."""
        centre: Floats = (np.array(key[1:]) + 0.5) * self.cell_size
        return centre

    def iterate_keys_in_box(
        self, frame: int, min_xy: Sequence[float], max_xy: Sequence[float]
    ) -> Iterator[GridKey]:
        """Yield, in sorted order, the keys of all cells that overlap the box from `min_xy` to `max_xy`."""
        _, left, bottom = self.compute_key(frame, *min_xy)
        _, right, top = self.compute_key(frame, *max_xy)
        return product([frame], range(left, right + 1), range(bottom, top + 1))

    def iterate_keys_near(self, frame: int, x: float, y: float, radius: float) -> Iterator[GridKey]:
        """Yield the keys of all cells that are within `radius` of (`x`, `y`) along both axes."""
        return self.iterate_keys_in_box(frame, (x - radius, y - radius), (x + radius, y + radius))

    def split_path(self, frames: Ints, points: NDArray[Any]) -> list[tuple[GridKey, slice]]:
        """Split the path `points` (n, 2) in `frames` (n,) into row ranges that each lie in one cell.

        Returns each range with its cell's key, so that a caller needs one lookup per range, not per point.
        """
        columns, rows = (points // self.cell_size).astype(int, copy=False).T
        runs = find_runs(frames, columns, rows)
        starts = np.array([run.start for run in runs], dtype=int)
        keys = zip(frames[starts].tolist(), columns[starts].tolist(), rows[starts].tolist(), strict=True)
        return list(zip(keys, runs, strict=True))
