"""Matches reported defects against ground truth, for the qualification and for the emulated bench."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from inspector.messages import Defect, Gap

MATCH_RADIUS_MM = 3.0
LONG_CRACK_MM = 10.0
DIFFERENCE_DECIMALS = 6  # differences are rounded, so that a floating-point error cannot exceed a limit


def build_flaw_geometry(
    x_mm: float, y_mm: float, length_mm: float | None = None, angle_deg: float | None = None
) -> BaseGeometry:
    """Return the geometry from which the match radius of a true flaw is measured.

    It is the centre `x_mm`, `y_mm`, or the line along `angle_deg` if `length_mm` exceeds LONG_CRACK_MM.
    """
    if length_mm is None or length_mm <= LONG_CRACK_MM or angle_deg is None:
        return shapely.Point(x_mm, y_mm)
    angle_rad = math.radians(angle_deg)
    center_mm = np.array([x_mm, y_mm])
    half_mm = length_mm / 2 * np.array([math.cos(angle_rad), math.sin(angle_rad)])
    return shapely.LineString([center_mm - half_mm, center_mm + half_mm])


def match_defects(
    flaw_geometries: Sequence[BaseGeometry], defects: Iterable[Defect]
) -> tuple[list[Defect | None], list[Defect]]:
    """Pair the active `defects` one to one with the true flaws at `flaw_geometries`.

    The pairing has as many pairs within MATCH_RADIUS_MM as possible, and then the least total distance.
    Return each flaw's defect (None for a miss), and the active defects that match no flaw (the false calls).
    """
    active_defects = [defect for defect in defects if defect.status == "active"]
    assignment = _assign_defects(flaw_geometries, active_defects)
    matched_indices = set(assignment.values())
    return (
        [
            active_defects[assignment[index]] if index in assignment else None
            for index in range(len(flaw_geometries))
        ],
        [defect for index, defect in enumerate(active_defects) if index not in matched_indices],
    )


def find_gap_reason(flaw_geometry: BaseGeometry, gaps: Iterable[Gap]) -> str | None:
    """Return the reason of the first of `gaps` that `flaw_geometry` intersects, or None if there is none."""
    for gap in gaps:
        if shapely.make_valid(shapely.Polygon(gap.outline_mm, gap.holes_mm)).intersects(flaw_geometry):
            return gap.reason
    return None


def _assign_defects(flaw_geometries: Sequence[BaseGeometry], defects: Sequence[Defect]) -> dict[int, int]:
    """Return the defect's index for the index of each flaw that has one."""
    if not flaw_geometries or not defects:
        return {}
    points = [shapely.Point(defect.x_mm, defect.y_mm) for defect in defects]
    distances_mm = np.array([shapely.distance(geometry, points) for geometry in flaw_geometries])
    is_near = distances_mm.round(DIFFERENCE_DECIMALS) <= MATCH_RADIUS_MM
    rows, columns = np.nonzero(is_near)
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        # Only competing pairs need the solver, whose import takes 0.3 s or more.
        from scipy.optimize import linear_sum_assignment

        # This cost exceeds the total of any valid pairs, so the number of pairs has priority over distance.
        unmatched_cost_mm = MATCH_RADIUS_MM * (len(flaw_geometries) + 1)
        rows, columns = linear_sum_assignment(np.where(is_near, distances_mm, unmatched_cost_mm))
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if is_near[row, column]}
