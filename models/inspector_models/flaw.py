"""The true geometry of a simulated defect, shared by the simulators of both instruments."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from inspector_models.arrays import Floats

FlawShape = Literal["semioval", "rectangle", "combination", "triangle", "hole"]
ARC_SEGMENT_COUNT = 14


@dataclass(frozen=True)
class Flaw:
    """A slot of constant width, or a flat-bottomed hole whose length and width are its diameter.

    The field names are stored in flaw response files.
    """

    shape: FlawShape
    length_mm: float
    width_mm: float
    depth_mm: float  # maximum, from the face that it opens to; equal to the wall for a through flaw
    side: Literal["near", "far"] = "near"
    break_fraction: float = 0.5  # position along the length of a triangle's apex or a combination's step
    shallow_fraction: float = 1 / 3  # depth of a combination's shallow part, as a fraction of `depth_mm`
    elliptical: bool = False  # whether a semioval is half an ellipse rather than a circular segment

    def compute_profile_mm(self) -> Floats:
        """Return the vertices (along the length, depth) of a slot's side view, from end to end."""
        half_length_mm, depth_mm = self.length_mm / 2, self.depth_mm
        break_mm = -half_length_mm + self.break_fraction * self.length_mm
        if self.shape == "semioval":
            return self._compute_arc_mm()
        if self.shape == "triangle":
            bottom_mm = [(break_mm, depth_mm)]
        elif self.shape == "combination":
            shallow_mm = self.shallow_fraction * depth_mm
            bottom_mm = [
                (-half_length_mm, shallow_mm),
                (break_mm, shallow_mm),
                (break_mm, depth_mm),
                (half_length_mm, depth_mm),
            ]
        else:
            bottom_mm = [(-half_length_mm, depth_mm), (half_length_mm, depth_mm)]
        return np.array([(-half_length_mm, 0.0), *bottom_mm, (half_length_mm, 0.0)])

    def sample_depth_fractions(self, count: int) -> Floats:
        """Return a slot's depth, as a fraction of its maximum, at the midpoints of `count` equal steps."""
        along_mm = ((np.arange(count) + 0.5) / count - 0.5) * self.length_mm
        fractions: Floats = np.interp(along_mm, *self.compute_profile_mm().T) / self.depth_mm
        return fractions

    def _compute_arc_mm(self) -> Floats:
        half_length_mm, depth_mm = self.length_mm / 2, self.depth_mm
        sweep = np.linspace(-1, 1, ARC_SEGMENT_COUNT + 1)
        if self.elliptical:
            arc_mm = np.column_stack(
                [half_length_mm * np.sin(sweep * np.pi / 2), depth_mm * np.cos(sweep * np.pi / 2)]
            )
        else:
            radius_mm = (half_length_mm**2 + depth_mm**2) / (2 * depth_mm)
            angle_rad = sweep * np.arctan2(half_length_mm, radius_mm - depth_mm)
            arc_mm = np.column_stack(
                [radius_mm * np.sin(angle_rad), radius_mm * np.cos(angle_rad) - (radius_mm - depth_mm)]
            )
        arc_mm[[0, -1]] = [(-half_length_mm, 0.0), (half_length_mm, 0.0)]
        return arc_mm


@dataclass(frozen=True)
class Planted:
    """A `flaw` centred at `x_mm`, `y_mm` on the plate, with its length along `angle_deg`."""

    flaw: Flaw
    x_mm: float
    y_mm: float
    angle_deg: float


# The responses of these flaws ship with the package, so the demo and the tests need no solver.
STOCK_FLAWS = {
    "rectangle": Flaw("rectangle", 7.0, 0.5, 1.0),
    "triangle": Flaw("triangle", 7.0, 0.5, 1.7),
    "combination": Flaw("combination", 7.0, 0.5, 1.6),
    "far": Flaw("rectangle", 6.0, 0.3, 1.2, side="far"),
    "shallow": Flaw("rectangle", 5.0, 0.2, 0.5),
    "shallow-far": Flaw("rectangle", 5.0, 0.2, 0.5, side="far"),
    "pit": Flaw("hole", 3.0, 3.0, 1.0),
    "crack": Flaw("rectangle", 300.0, 0.2, 1.0),
}
