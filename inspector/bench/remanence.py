"""The remanence that the yoke leaves in the emulated plate. The magnitudes are pessimistic assumptions."""

import math
from pathlib import Path

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.physics.ring.steel import YOKE_FOOT_OFFSET_MM, compute_look_remanence_ut

REMANENT_FRACTION = 0.04  # of the field between the yoke's feet


class RemanenceModel:
    """The remanent field of all looks so far.

    They are stored in the file `path`, which the service's processes read, as rows of x_mm, y_mm,
    direction_deg and current_a.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        path.write_bytes(b"")

    def add_look(self, x_mm: float, y_mm: float, direction_deg: float, current_a: float) -> None:
        """Record a look centred on (`x_mm`, `y_mm`), with `current_a` and a field along `direction_deg`."""
        with self._path.open("ab") as file:
            file.write(np.array([x_mm, y_mm, direction_deg, current_a]).tobytes())

    def has_looks(self) -> bool:
        """Return whether any look has been recorded."""
        return self._path.stat().st_size > 0

    def compute_equivalent_drive(self, x_mm: float, y_mm: float) -> tuple[float, float]:
        """Return the yoke's direction_deg and current_a that equal the remanence at (`x_mm`, `y_mm`)."""
        for *position_mm, direction_deg, current_a in self._read_looks()[::-1].tolist():
            if math.dist(position_mm, (x_mm, y_mm)) < YOKE_FOOT_OFFSET_MM:
                return direction_deg, REMANENT_FRACTION * current_a
        return 0.0, 0.0

    def compute_field_ut(self, points_mm: Floats) -> Floats:
        """Return the field of the steel under the yoke's feet at `points_mm` (..., 3), in plate axes."""
        return compute_look_remanence_ut(self._read_looks(), points_mm)

    def _read_looks(self) -> Floats:
        return np.fromfile(self._path).reshape(-1, 4)
