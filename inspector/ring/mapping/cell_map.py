"""The map of class probabilities in 1 mm cells, updated incrementally as readings arrive.

Each cell is smoothed over its Moore neighbourhood, the 3 x 3 cells around it, by equation 6 of the ring
paper. Only visited cells are stored, so the map can grow in any direction, and distance costs no memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inspector.messages import MapCells
from inspector.numerics.spatial_grid import GridKey, SpatialGrid
from inspector.ring.readings import Readings, Reason
from inspector_models.arrays import Floats, Ints
from inspector_models.tensor_layouts import P_ANGLE, P_DEFECT, P_DEPTH, PROBABILITY_COUNT

# Offsets in frame, x and y, ordered so that the opposite of offset k is offset 8 - k.
MOORE_OFFSETS = np.array([(0, dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)])
OPPOSITE_OFFSET_INDICES = np.arange(len(MOORE_OFFSETS))[::-1]
UNVISITED_ROW = 0  # a sentinel row that represents every unvisited cell, and stays zero
TILE_MM = 32
SMOOTHING_BATCH_SIZE = 512  # cells; keeps their neighbours in the CPU cache
PAGING_MARGIN_MM = 3  # a reading changes its cell's neighbours, whose smoothing needs their own neighbours
MAX_RESIDENT_CELL_COUNT = 10_000


class CellBounds(NamedTuple):
    """A rectangle of cells in `frame`. It includes `left_mm` and `bottom_mm`, but not the other two edges."""

    frame: int
    left_mm: int
    right_mm: int
    bottom_mm: int
    top_mm: int


@dataclass(frozen=True)
class CellBatch:
    """A set of n map cells, as parallel arrays."""

    keys: Ints  # (n, 3): frame, x_mm, y_mm
    mean_probabilities: Floats  # (n, 13): the mean over each cell's readings
    smoothed_probabilities: Floats  # (n, 13): after smoothing over the Moore neighbourhood
    reading_counts: Ints  # (n,)

    def to_message(self, include_classes: bool = True) -> MapCells:
        """Return the smoothed probabilities; those of angle and depth only if `include_classes`."""
        frame, x_mm, y_mm = self.keys.T.tolist()
        probabilities = self.smoothed_probabilities
        return MapCells.model_construct(
            frame=frame,
            x_mm=x_mm,
            y_mm=y_mm,
            p_defect=probabilities[:, P_DEFECT].tolist(),
            p_angle=probabilities[:, P_ANGLE].tolist() if include_classes else [],
            p_depth=probabilities[:, P_DEPTH].tolist() if include_classes else [],
        )


class _RowIndex:
    """Maps cells to table rows. Slots are allocated by tile, so a section of track needs one hash lookup."""

    def __init__(self) -> None:
        self._tile_numbers = SpatialGrid(TILE_MM, count().__next__)
        self.rows_by_slot = np.zeros(0, dtype=np.int32)

    def allocate_slots(self, keys: Ints) -> Ints:
        """Return the index into `rows_by_slot` of each of `keys` (n, 3), adding tiles as needed."""
        runs = self._tile_numbers.split_path(keys[:, 0], keys[:, 1:])
        tile_numbers = np.array([self._tile_numbers.cells[tile] for tile, _ in runs], dtype=int)
        self.rows_by_slot = _ensure_capacity(self.rows_by_slot, len(self._tile_numbers.cells) * TILE_MM**2)
        first_slots = np.repeat(tile_numbers * TILE_MM**2, [run.stop - run.start for _, run in runs])
        slots: Ints = first_slots + keys[:, 1] % TILE_MM * TILE_MM + keys[:, 2] % TILE_MM
        return slots


class CellMap:
    """A map that is held entirely in memory. `cell_count` is the number of visited cells."""

    def __init__(self) -> None:
        self.cell_count = 0
        self._index = _RowIndex()
        self._keys = np.zeros((1, 3), dtype=np.int64)
        self._sums = np.zeros((1, PROBABILITY_COUNT))
        self._counts = np.zeros(1)
        self._neighbours = np.zeros((1, len(MOORE_OFFSETS)), dtype=np.int32)
        self._is_dirty = np.zeros(1, dtype=bool)

    def add_readings(self, readings: Readings) -> None:
        """Average the probabilities of the valid, classified `readings` into their nearest cells."""
        is_valid = readings["reason"] == Reason.OK
        centres_mm = np.floor(readings["xy_mm"][is_valid] + 0.5).astype(np.int64)
        rows = self._get_or_create_rows(np.column_stack([readings["frame"][is_valid], centres_mm]))
        np.add.at(self._sums, rows, readings["p"][is_valid].astype(float))
        np.add.at(self._counts, rows, 1.0)
        self._is_dirty[rows] = True

    def restore_cells(self, cells: CellBatch) -> None:
        """Load stored `cells`, which must not be in this map yet. They do not count as changes."""
        rows = self._get_or_create_rows(cells.keys)
        self._sums[rows] = cells.mean_probabilities * cells.reading_counts[:, None]
        self._counts[rows] = cells.reading_counts

    def pop_changes(self) -> CellBatch:
        """Return the cells whose smoothed probabilities have changed since the last call."""
        self._is_dirty[self._neighbours[self._is_dirty]] = True
        self._is_dirty[UNVISITED_ROW] = False
        rows = np.flatnonzero(self._is_dirty)
        self._is_dirty[rows] = False
        smoothed = np.empty((len(rows), PROBABILITY_COUNT))
        for start in range(0, len(rows), SMOOTHING_BATCH_SIZE):
            batch = slice(start, start + SMOOTHING_BATCH_SIZE)
            neighbours = self._neighbours[rows[batch]].T
            # Each group of classes sums to 1 in every cell, so equation 6 is the mean over visited cells.
            visited_counts = np.count_nonzero(neighbours, axis=0)[:, None]
            smoothed[batch] = self._compute_means(neighbours).sum(axis=0) / visited_counts
        reading_counts = self._counts[rows].astype(np.int64)
        return CellBatch(self._keys[rows], self._compute_means(rows), smoothed, reading_counts)

    def _compute_means(self, rows: Ints) -> Floats:
        return self._sums.take(rows, axis=0) / np.maximum(self._counts[rows], 1)[..., None]

    def _get_or_create_rows(self, keys: Ints) -> Ints:
        slots = self._index.allocate_slots(keys)
        first_indices = np.sort(np.unique(slots, return_index=True)[1])
        new_indices = first_indices[self._index.rows_by_slot[slots[first_indices]] == UNVISITED_ROW]
        if len(new_indices):
            self._create_rows(keys[new_indices], slots[new_indices])
        rows: Ints = self._index.rows_by_slot[slots]
        return rows

    def _create_rows(self, keys: Ints, slots: Ints) -> None:
        rows = self.cell_count + 1 + np.arange(len(keys))
        self.cell_count += len(keys)
        tables = self._keys, self._sums, self._counts, self._neighbours, self._is_dirty
        self._keys, self._sums, self._counts, self._neighbours, self._is_dirty = (
            _ensure_capacity(table, self.cell_count + 1) for table in tables
        )
        self._keys[rows], self._index.rows_by_slot[slots] = keys, rows
        neighbour_slots = self._index.allocate_slots((MOORE_OFFSETS[:, None] + keys).reshape(-1, 3))
        neighbours = self._index.rows_by_slot[neighbour_slots].reshape(len(MOORE_OFFSETS), -1).T
        self._neighbours[rows] = neighbours
        self._neighbours[neighbours, OPPOSITE_OFFSET_INDICES] = rows[:, None]
        self._neighbours[UNVISITED_ROW] = UNVISITED_ROW


class PagedCellMap:
    """A map too large for memory. It pages in the tiles near the recent track with `load_cells`."""

    def __init__(self, load_cells: Callable[[CellBounds], CellBatch]) -> None:
        self._load_cells = load_cells
        self._resident_map = CellMap()
        self._resident_tiles = SpatialGrid(TILE_MM, bool)

    def add_readings(self, readings: Readings, is_all_stored: bool) -> CellBatch:
        """Add `readings`, and return the cells that they change.

        Resident cells are evicted only if `is_all_stored`: `load_cells` reflects every earlier change.
        """
        if is_all_stored and self._resident_map.cell_count > MAX_RESIDENT_CELL_COUNT:
            self._resident_map = CellMap()
            self._resident_tiles.cells.clear()
        for tile in self._find_missing_tiles(readings):
            frame, column, row = tile
            left_mm, bottom_mm = column * TILE_MM, row * TILE_MM
            bounds = CellBounds(frame, left_mm, left_mm + TILE_MM, bottom_mm, bottom_mm + TILE_MM)
            self._resident_map.restore_cells(self._load_cells(bounds))
            self._resident_tiles.cells[tile] = True
        self._resident_map.add_readings(readings)
        return self._resident_map.pop_changes()

    def _find_missing_tiles(self, readings: Readings) -> set[GridKey]:
        is_valid = readings["reason"] == Reason.OK
        positions = zip(
            readings["frame"][is_valid].tolist(), readings["xy_mm"][is_valid].tolist(), strict=True
        )
        return {
            tile
            for frame, (x_mm, y_mm) in positions
            for tile in self._resident_tiles.iterate_keys_near(frame, x_mm, y_mm, PAGING_MARGIN_MM)
            if tile not in self._resident_tiles.cells
        }


def _ensure_capacity(table: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `table`, or a zero-padded copy at least twice as long if it has fewer than `row_count` rows."""
    if row_count <= len(table):
        return table
    larger_table = np.zeros((max(row_count, 2 * len(table)), *table.shape[1:]), table.dtype)
    larger_table[: len(table)] = table
    return larger_table
