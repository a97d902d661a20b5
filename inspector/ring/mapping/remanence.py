"""Where the yoke has left the steel magnetised. That field would imitate a defect, or distort its size."""

import math

from inspector.numerics.spatial_grid import SpatialGrid

MagnetisedPosition = tuple[int, float, float]  # the frame, x_mm and y_mm of a look


class RemanenceMap:
    """The `positions` of all looks. Each affects a ring whose centre is closer than `radius_mm`."""

    def __init__(self, radius_mm: float) -> None:
        self._radius_mm = radius_mm
        self.positions: list[MagnetisedPosition] = []
        # Each position is stored in every grid cell that it can affect, so that a reading needs one lookup.
        self._grid = SpatialGrid[list[tuple[float, float]]](radius_mm, list)

    def add_position(self, position: MagnetisedPosition) -> None:
        """Record that the yoke was energised at `position`."""
        self.positions.append(position)
        for key in self._grid.iterate_keys_near(*position, self._radius_mm):
            self._grid.cells[key].append(position[1:])

    def is_affected(self, frame: int, x_mm: float, y_mm: float) -> bool:
        """Return whether remanence affects a ring centred at (`x_mm`, `y_mm`) in `frame`."""
        if not self.positions:
            return False
        nearby_mm = self._grid.cells.get(self._grid.compute_key(frame, x_mm, y_mm), ())
        return any(math.dist(look_mm, (x_mm, y_mm)) < self._radius_mm for look_mm in nearby_mm)
