"""Geometry of swaths, the strips of steel along the ring's track, at a cost linear in the track's length."""

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from inspector_models.arrays import Floats

DEFAULT_TOLERANCE_MM = 0.05
POINTS_PER_PIECE = 512  # Shapely's run time is quadratic in the length of a winding line
SMOOTHING_POINT_COUNT = 17
# Smoothing moves a point by at most this multiple of the pose noise, and this distance, so corners survive.
MAX_SHIFT_SIGMAS, MAX_SHIFT_MM = 4.0, 0.8
SECOND_DIFFERENCE_PER_SIGMA = 2.9  # the median second difference of 2D white noise
FREE_SHIFT_FRACTION = 0.05  # of the averaged section's length; a shift this far along the track is ignored
# The tolerance of a smoothed track, as a fraction of the maximum shift: a little over the remaining noise.
SMOOTHED_TOLERANCE_FRACTION = 0.15


def simplify_track(points_mm: Floats, tolerance_mm: float = DEFAULT_TOLERANCE_MM) -> Floats:
    """Smooth the pose noise out of the track `points_mm` (n, 2), and simplify it to within `tolerance_mm`.

    A noisy track gets a wider tolerance.
    """
    if len(points_mm) > SMOOTHING_POINT_COUNT:
        points_mm, max_shift_mm = _smooth_track(points_mm)
        tolerance_mm = max(tolerance_mm, SMOOTHED_TOLERANCE_FRACTION * max_shift_mm)
    pieces = [shapely.LineString(piece) for piece in _split_line(points_mm, overlap_count=1)]
    first_piece, *other_pieces = map(
        shapely.get_coordinates, shapely.simplify(pieces, tolerance_mm, preserve_topology=False)
    )
    return np.concatenate([first_piece, *(piece[1:] for piece in other_pieces)])


def measure_length_mm(line_mm: Floats) -> float:
    """Return the length of the polyline `line_mm` (n, 2)."""
    return float(np.hypot(*(line_mm[1:] - line_mm[:-1]).T).sum())


def build_swath(lines_mm: list[Floats], half_width_mm: float) -> BaseGeometry:
    """Return the area within `half_width_mm` to either side of the polylines `lines_mm`."""
    pieces = [
        shapely.LineString(piece) for line_mm in lines_mm for piece in _split_line(line_mm, overlap_count=2)
    ]
    # The ends are flat, because the ring has not passed over a defect ahead of its last reading.
    swaths = shapely.buffer(pieces, half_width_mm, quad_segs=4, cap_style="flat")
    return shapely.union_all([shapely.Polygon(), *swaths])


def extract_polygons(region: BaseGeometry) -> BaseGeometry:
    """Return `region` as a multipolygon, without the lines and points that an overlay can leave."""
    return _build_multipolygon(_list_polygons(region))


class UncoveredRegion:
    """The part of `region` that has not yet been assigned to a gap.

    It can have thousands of polygons, so each extraction processes only the few that it intersects.
    """

    def __init__(self, region: BaseGeometry) -> None:
        self._polygons = _list_polygons(region)

    def extract_region(self, region: BaseGeometry) -> BaseGeometry:
        """Remove and return the part that lies within `region`."""
        region = extract_polygons(region)
        shapely.prepare(region)
        is_intersecting = shapely.intersects(region, self._polygons)
        is_contained = shapely.contains_properly(region, self._polygons)
        crossing = _build_multipolygon(self._polygons[is_intersecting & ~is_contained])
        inside = [self._polygons[is_contained], _list_polygons(crossing.intersection(region))]
        outside = [self._polygons[~is_intersecting], _list_polygons(crossing.difference(region))]
        self._polygons = np.concatenate(outside)
        return _build_multipolygon(np.concatenate(inside))

    def extract_without_slivers(self, region: BaseGeometry, min_width_mm: float) -> BaseGeometry:
        """Remove and return the part within `region`, except for strips narrower than `min_width_mm`."""
        is_wide = ~shapely.is_empty(shapely.buffer(self._polygons, -min_width_mm / 2, quad_segs=1))
        inside = extract_polygons(_build_multipolygon(self._polygons[is_wide]).intersection(region))
        opened = inside.buffer(-min_width_mm / 2, 1).buffer(min_width_mm, 1)
        return self.extract_region(opened.intersection(region))


def _build_multipolygon(polygons: NDArray[np.object_]) -> BaseGeometry:
    return shapely.MultiPolygon(polygons.tolist())


def _list_polygons(region: BaseGeometry) -> NDArray[np.object_]:
    parts = shapely.get_parts(shapely.get_parts(region))
    return parts[shapely.area(parts) > 0]


def _split_line(points_mm: Floats, overlap_count: int) -> list[Floats]:
    """Split `points_mm` into pieces, each of which shares `overlap_count` points with the next."""
    starts = range(0, max(len(points_mm) - overlap_count, 1), POINTS_PER_PIECE)
    return [points_mm[start : start + POINTS_PER_PIECE + overlap_count] for start in starts]


def _smooth_track(points_mm: Floats) -> tuple[Floats, float]:
    """Return the moving average of `points_mm`, and the limit in mm on how far it could shift a point."""
    positions_mm = points_mm @ [1, 1j]
    second_differences_mm = np.abs(np.diff(positions_mm, 2))
    median_rank = len(second_differences_mm) // 2
    sigma_mm = np.partition(second_differences_mm, median_rank)[median_rank] / SECOND_DIFFERENCE_PER_SIGMA
    max_shift_mm = min(MAX_SHIFT_SIGMAS * float(sigma_mm), MAX_SHIFT_MM)
    means_mm = np.convolve(positions_mm, np.full(SMOOTHING_POINT_COUNT, 1 / SMOOTHING_POINT_COUNT), "valid")
    interior_mm = positions_mm[SMOOTHING_POINT_COUNT // 2 :][: len(means_mm)]
    chords_mm = positions_mm[SMOOTHING_POINT_COUNT - 1 :] - positions_mm[: len(means_mm)]
    shifts_mm = (means_mm - interior_mm) * np.exp(-1j * np.angle(chords_mm))
    # Uneven spacing shifts a point along the track, which is harmless unless the track reverses there.
    along_mm = np.maximum(np.abs(shifts_mm.real) - FREE_SHIFT_FRACTION * np.abs(chords_mm), 0)
    np.copyto(interior_mm, means_mm, where=np.hypot(along_mm, shifts_mm.imag) <= max_shift_mm)
    return np.column_stack([positions_mm.real, positions_mm.imag]), max_shift_mm
