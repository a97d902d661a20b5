"""Encodes the map's cells as compressed square tiles. Only tiles that contain a reading exist."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from inspector.page.state_store import StateStore

TILE_SIZE_MM = 64
# A cell is one byte: 0 if it has no reading, otherwise 1 + p_defect quantized to this many steps. The coarse
# steps remove the noise on sound steel, so that those tiles compress to almost nothing.
PROBABILITY_STEP_COUNT = 15

TileKey = tuple[int, int, int]  # frame, column, row


class TileEncoder:
    """Maintains the `tile` items of `store`."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._compressed_tiles: dict[TileKey, bytes] = {}

    def update_cells(self, cells: Mapping[str, Sequence[Any]]) -> None:
        """Write `cells`, which has the columns of a `MapCells`, into their tiles."""
        updates: dict[TileKey, dict[int, int]] = defaultdict(dict)
        columns = (cells[name] for name in ("frame", "x_mm", "y_mm", "p_defect"))
        for frame, x_mm, y_mm, p_defect in zip(*columns, strict=True):
            index = y_mm % TILE_SIZE_MM * TILE_SIZE_MM + x_mm % TILE_SIZE_MM
            value = 1 + round(p_defect * PROBABILITY_STEP_COUNT)
            updates[frame, x_mm // TILE_SIZE_MM, y_mm // TILE_SIZE_MM][index] = value
        for key, values_by_index in updates.items():
            self._update_tile(key, values_by_index)

    def _update_tile(self, key: TileKey, values_by_index: dict[int, int]) -> None:
        tiles = self._compressed_tiles
        tile = bytearray(zlib.decompress(tiles[key]) if key in tiles else TILE_SIZE_MM**2)
        for index, value in values_by_index.items():
            tile[index] = value
        tiles[key] = zlib.compress(tile)
        frame, column, row = key
        cells = base64.b64encode(tiles[key]).decode()
        self._store.set_item("tile", {"frame": frame, "column": column, "row": row, "cells": cells}, key)
