"""Lays out the plate map: an overview sheet for each frame, plus detail sheets if the frame is large.

Names that end in `_mm` are plate coordinates, with +y up. All other lengths are in SVG user units, with +y
down.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from inspector.messages import Region
from inspector.report.job_snapshot import build_centerline, build_polygon
from inspector.report.schema import RankedDefect, Report
from inspector_models.arrays import Floats

MAP_WIDTH, MAX_MAP_HEIGHT, MIN_MAP_HEIGHT = 640, 640, 140
MAP_PADDING = 18
MIN_SPAN_MM = 60.0
MIN_TICK_SPACING = 55

LABEL_HEIGHT, CHARACTER_WIDTH = 13, 8  # including the halo around the characters
OCCUPANCY_CELL_SIZE = 2
# The (right, down) directions from a point to its label, in order of preference.
LABEL_DIRECTIONS = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1))
MIN_INNER_LABEL_AREA = 330  # a smaller gap has its label beside it instead of inside it
MAX_LISTED_GAP_COUNT = 100  # only the largest gaps have a label on the map and a row in the HTML

MAX_DETAIL_SPAN_MM = 800
MIN_DETAIL_MAGNIFICATION = 1.5  # relative to the overview; a detail sheet with less is omitted
MAX_DETAIL_SHEET_COUNT = 60
MAX_LARGE_MARKER_COUNT = 150  # with more defects, an overview that has detail sheets uses small markers
MARKER_RADII = {"large": 4.5, "small": 1.6}

Bounds = tuple[float, float, float, float]  # left, bottom, right, top
Marker = tuple[float, float, str]  # x, y, and the name of a symbol in symbols.html
DetailBox = tuple[int, list[float]]  # a detail sheet's number, and its [left, top, right, bottom]


@dataclass(frozen=True)
class Viewport:
    """The part of the plate that one sheet shows, and its conversion to SVG coordinates."""

    left_mm: float
    top_mm: float
    units_per_mm: float
    height: int

    @classmethod
    def from_bounds(cls, bounds_mm: Bounds) -> Self:
        """Return the viewport that is centred on `bounds_mm` and contains it, with equal x and y scales."""
        left_mm, bottom_mm, right_mm, top_mm = bounds_mm
        width_mm, height_mm = max(right_mm - left_mm, MIN_SPAN_MM), max(top_mm - bottom_mm, 1)
        units_per_mm = min(
            (MAP_WIDTH - 2 * MAP_PADDING) / width_mm, (MAX_MAP_HEIGHT - 2 * MAP_PADDING) / height_mm
        )
        height = max(round(height_mm * units_per_mm) + 2 * MAP_PADDING, MIN_MAP_HEIGHT)
        return cls(
            (left_mm + right_mm - MAP_WIDTH / units_per_mm) / 2,
            (bottom_mm + top_mm + height / units_per_mm) / 2,
            units_per_mm,
            height,
        )

    @property
    def bounds_mm(self) -> Bounds:
        """The visible rectangle of the plate, including the padding."""
        bottom_mm = self.top_mm - self.height / self.units_per_mm
        return self.left_mm, bottom_mm, self.left_mm + MAP_WIDTH / self.units_per_mm, self.top_mm

    @property
    def tick_step_mm(self) -> int:
        """The distance between ticks: 1, 2 or 5 times a power of ten."""
        min_step_mm = max(MIN_TICK_SPACING / self.units_per_mm, 1)
        power: int = 10 ** math.floor(math.log10(min_step_mm))
        return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step_mm)

    def compute_ticks(self, axis: int) -> list[tuple[float, int]]:
        """Return the SVG coordinate and the value in mm of each tick on `axis` (0 for x, 1 for y)."""
        min_mm, max_mm = self.bounds_mm[axis::2]
        step_mm = self.tick_step_mm
        values_mm = range(math.ceil(min_mm / step_mm) * step_mm, math.ceil(max_mm), step_mm)
        return [(self.project_points((value_mm, value_mm))[axis], value_mm) for value_mm in values_mm]

    def project_points(self, points_mm: ArrayLike) -> Floats:
        """Convert `points_mm`, of shape (..., 2), to SVG coordinates rounded to 0.1."""
        offsets_mm = np.asarray(points_mm, dtype=float) - (self.left_mm, self.top_mm)
        points: Floats = np.round(offsets_mm * (self.units_per_mm, -self.units_per_mm), 1)
        return points

    def format_polygon_path(self, polygons: Sequence[BaseGeometry]) -> str:
        """Return the SVG path data of the outlines and holes of `polygons`."""
        rings = shapely.get_rings(shapely.get_parts(polygons))
        return "".join(self.format_line_path(ring) + "Z" for ring in rings)

    def format_line_path(self, line: BaseGeometry) -> str:
        """Return the SVG path data of `line`, without consecutive duplicate points."""
        points = self.project_points(shapely.get_coordinates(line)).tolist()
        return "M" + " ".join(f"{x:g} {y:g}" for (x, y), _ in groupby(points))


class LabelLayout:
    """Places labels greedily within `viewport`. A label that has no free position is omitted."""

    def __init__(self, viewport: Viewport) -> None:
        self.labels: list[tuple[float, float, str]] = []  # centre x, centre y, text
        self.leader_path = ""  # SVG path data of the lines from points to their labels
        shape = (viewport.height // OCCUPANCY_CELL_SIZE, MAP_WIDTH // OCCUPANCY_CELL_SIZE)
        self._occupancy = np.zeros(shape, dtype=bool)

    def reserve_area(self, x: float, y: float, radius: float) -> None:
        """Keep labels out of the square that extends `radius` from (`x`, `y`) in each direction."""
        self._get_cells(x, y, radius, radius)[:] = True

    def add_label(self, text: str, x: float, y: float, offset: float) -> None:
        """Place `text` at the distance `offset` from (`x`, `y`), or centred on it if `offset` is 0."""
        half_width, half_height = CHARACTER_WIDTH * len(text) / 2, LABEL_HEIGHT / 2
        row_count, column_count = self._occupancy.shape
        for right, down in LABEL_DIRECTIONS if offset else ((0, 0),):
            label_x, label_y = x + right * (offset + half_width), y + down * (offset + half_height)
            is_inside = (
                half_width < label_x < column_count * OCCUPANCY_CELL_SIZE - half_width
                and half_height < label_y < row_count * OCCUPANCY_CELL_SIZE - half_height
            )
            if is_inside and not (cells := self._get_cells(label_x, label_y, half_width, half_height)).any():
                cells[:] = True
                self.labels.append((round(label_x, 1), round(label_y, 1), text))
                self.leader_path += f"M{x:g} {y:g}l{right * offset:g} {down * offset:g}"
                return

    def _get_cells(self, x: float, y: float, half_width: float, half_height: float) -> NDArray[np.bool_]:
        left, right, top, bottom = (
            max(round(edge / OCCUPANCY_CELL_SIZE), 0)
            for edge in (x - half_width, x + half_width, y - half_height, y + half_height)
        )
        return self._occupancy[top:bottom, left:right]


@dataclass(frozen=True)
class Sheet:
    """One map, as map.html draws it. Each `_path` field holds SVG path data."""

    frame: int
    number: int | None  # None for the overview
    viewport: Viewport
    inspected_path: str
    planned_path: str
    gap_path_by_reason: dict[str, str]
    centerline_path: str
    markers: list[Marker]  # in drawing order
    marker_size: str  # a key of MARKER_RADII
    label_layout: LabelLayout
    detail_boxes: list[DetailBox]  # empty except on an overview


def build_sheets(report: Report) -> list[Sheet]:
    """Return the overview of each frame of `report`, each followed by its detail sheets."""
    return [sheet for frame in report.frames for sheet in _SheetBuilder(report, frame).build_frame_sheets()]


class _SheetBuilder:
    """Indexes the geometry of one `frame` of `report`, and builds that frame's sheets."""

    def __init__(self, report: Report, frame: int) -> None:
        self._frame = frame
        self._defects = [defect for defect in report.defects if defect.frame == frame]
        self._gaps = [gap for gap in report.gaps if gap.frame == frame]
        absences = report.comparison.absences if report.comparison else []
        self._absences = [
            absence for absence in absences if absence.frame == frame and absence.kind != "joined"
        ]
        area = report.plan.area
        self._planned_polygons = [shapely.Polygon(area.outline_mm)] if area and area.frame == frame else []
        self._centerline_tree = shapely.STRtree([build_centerline(defect) for defect in self._defects])
        self._center_tree = shapely.STRtree(
            [shapely.Point(defect.x_mm, defect.y_mm) for defect in self._defects]
        )
        self._gap_tree = _build_region_tree(self._gaps)
        self._inspected_tree = _build_region_tree(
            [region for region in report.inspected if region.frame == frame]
        )

    def build_frame_sheets(self) -> list[Sheet]:
        """Return the frame's overview, followed by its detail sheets in reading order."""
        trees = (self._centerline_tree, self._gap_tree, self._inspected_tree)
        geometries = [*self._planned_polygons, *(geometry for tree in trees for geometry in tree.geometries)]
        overview = Viewport.from_bounds(_compute_bounds(geometries))
        details = [
            viewport
            for viewport in self._choose_detail_viewports()
            if viewport.units_per_mm >= MIN_DETAIL_MAGNIFICATION * overview.units_per_mm
        ]
        detail_boxes = [
            (
                number,
                overview.project_points(np.reshape(detail.bounds_mm, (2, 2))).ravel()[[0, 3, 2, 1]].tolist(),
            )
            for number, detail in enumerate(details, 1)
        ]
        return [
            self._build_sheet(None, overview, detail_boxes),
            *(self._build_sheet(number, detail, []) for number, detail in enumerate(details, 1)),
        ]

    def _choose_detail_viewports(self) -> list[Viewport]:
        """Return a viewport for each tile that has a reportable defect, so that empty areas add no sheets.

        Without reportable defects, use the tile that contains the largest inspected region.
        """
        points_mm = [(defect.x_mm, defect.y_mm) for defect in self._defects if defect.reportable]
        if not points_mm and len(self._inspected_tree):
            largest_region = max(self._inspected_tree.geometries, key=lambda region: region.area)
            points_mm = [largest_region.representative_point().coords[0]]
        if not points_mm:
            return []
        geometries = [*self._inspected_tree.geometries, *self._centerline_tree.geometries]
        viewports = []
        for bounds_mm in _select_tiles(_compute_bounds(geometries), np.array(points_mm)):
            tile_geometries = [
                *_clip_geometries(self._inspected_tree, bounds_mm).values(),
                *_clip_geometries(self._center_tree, bounds_mm).values(),
            ]
            viewports.append(Viewport.from_bounds(_compute_bounds(tile_geometries)))
        return viewports

    def _build_sheet(self, number: int | None, viewport: Viewport, detail_boxes: list[DetailBox]) -> Sheet:
        defect_indices = _query_indices(self._centerline_tree, viewport.bounds_mm)
        defects = [self._defects[index] for index in defect_indices]
        marker_size = "small" if detail_boxes and len(defects) > MAX_LARGE_MARKER_COUNT else "large"
        marker_radius = MARKER_RADII[marker_size]
        gap_polygons = _clip_geometries(self._gap_tree, viewport.bounds_mm)
        label_layout = self._lay_out_labels(viewport, defects, gap_polygons, marker_size)
        polygons_by_reason = defaultdict(list)
        for index, polygon in gap_polygons.items():
            polygons_by_reason[self._gaps[index].reason].append(polygon)
        visible_centerlines = [
            line
            for line in self._centerline_tree.geometries[defect_indices]
            if line.length * viewport.units_per_mm > 2 * marker_radius
        ]
        return Sheet(
            self._frame,
            number,
            viewport,
            inspected_path=viewport.format_polygon_path(
                list(_clip_geometries(self._inspected_tree, viewport.bounds_mm).values())
            ),
            planned_path=viewport.format_polygon_path(self._planned_polygons),
            gap_path_by_reason={
                reason: viewport.format_polygon_path(polygons)
                for reason, polygons in polygons_by_reason.items()
            },
            centerline_path="".join(map(viewport.format_line_path, visible_centerlines)),
            markers=self._build_markers(viewport, defects)[::-1],  # the most severe defect is drawn on top
            marker_size=marker_size,
            label_layout=label_layout,
            detail_boxes=detail_boxes,
        )

    def _build_markers(self, viewport: Viewport, defects: list[RankedDefect]) -> list[Marker]:
        markers = []
        for defect in defects:
            x, y = viewport.project_points((defect.x_mm, defect.y_mm)).tolist()
            markers += [(x, y, symbol) for symbol in _get_symbols(defect)]
        for absence in self._absences:
            x, y = viewport.project_points(np.array((absence.x_mm, absence.y_mm))).tolist()
            if 0 <= x <= MAP_WIDTH and 0 <= y <= viewport.height:
                markers.append((x, y, "absent"))
        return markers

    def _lay_out_labels(
        self,
        viewport: Viewport,
        defects: list[RankedDefect],
        gap_polygons: dict[int, BaseGeometry],
        marker_size: str,
    ) -> LabelLayout:
        """Label the reportable `defects` and the largest gaps, without covering a marker or a small gap."""
        layout, radius = LabelLayout(viewport), MARKER_RADII[marker_size]
        defect_points = [viewport.project_points((defect.x_mm, defect.y_mm)).tolist() for defect in defects]
        gap_points = {
            index: viewport.project_points(polygon.representative_point().coords[0]).tolist()
            for index, polygon in gap_polygons.items()
        }
        small_gap_indices = {
            index
            for index, polygon in gap_polygons.items()
            if polygon.area * viewport.units_per_mm**2 < MIN_INNER_LABEL_AREA
        }
        for x, y in (*defect_points, *(gap_points[index] for index in small_gap_indices)):
            layout.reserve_area(x, y, radius)
        for defect, (x, y) in zip(defects, defect_points, strict=True):
            if defect.reportable and marker_size == "large":
                layout.add_label(f"D{defect.id}", x, y, offset=radius + 3)
        for index, (x, y) in gap_points.items():
            if self._gaps[index].number <= MAX_LISTED_GAP_COUNT:
                offset = radius + 6 if index in small_gap_indices else 0
                layout.add_label(f"G{self._gaps[index].number}", x, y, offset)
        return layout


def _get_symbols(defect: RankedDefect) -> list[str]:
    kind = "unsized" if defect.depth_mm is None else "reportable" if defect.reportable else "below"
    return [kind, defect.change.kind] if defect.change and defect.change.kind in ("new", "grown") else [kind]


def _select_tiles(bounds_mm: Bounds, points_mm: Floats) -> list[Bounds]:
    """Divide `bounds_mm` into equal tiles, and return those with any of `points_mm`, in reading order.

    If there are more than MAX_DETAIL_SHEET_COUNT, the tiles of the first points are kept.
    """
    origin_mm = np.subtract(bounds_mm[:2], 1)
    span_mm = np.add(bounds_mm[2:], 1) - origin_mm
    tile_size_mm = span_mm / np.ceil(span_mm / MAX_DETAIL_SPAN_MM)
    occupied_tiles = dict.fromkeys(map(tuple, ((points_mm - origin_mm) // tile_size_mm).tolist()))
    sorted_tiles = sorted(list(occupied_tiles)[:MAX_DETAIL_SHEET_COUNT], key=lambda tile: (-tile[1], tile[0]))
    corners_mm = origin_mm + tile_size_mm * sorted_tiles
    return list(map(tuple, np.hstack([corners_mm - 1, corners_mm + tile_size_mm + 1]).tolist()))


def _build_region_tree(regions: Sequence[Region]) -> shapely.STRtree:
    # Rounded coordinates can make an outline intersect itself.
    return shapely.STRtree([shapely.make_valid(build_polygon(region)) for region in regions])


def _compute_bounds(geometries: list[BaseGeometry]) -> Bounds:
    left, bottom, right, top = shapely.total_bounds(geometries).tolist()
    return left, bottom, right, top


def _query_indices(tree: shapely.STRtree, bounds_mm: Bounds) -> list[int]:
    return sorted(tree.query(shapely.box(*bounds_mm)).tolist())


def _clip_geometries(tree: shapely.STRtree, bounds_mm: Bounds) -> dict[int, BaseGeometry]:
    """Return the non-empty intersections of `bounds_mm` with the geometries of `tree`, by their index."""
    window = shapely.box(*bounds_mm)
    parts = {index: window.intersection(tree.geometries[index]) for index in _query_indices(tree, bounds_mm)}
    return {index: part for index, part in parts.items() if not part.is_empty}
