"""Collects windows: the samples from one pass of the ring near a position that may have a defect.

Noise alone produces a hit every few hundred samples. A position therefore becomes a region of interest only
once the hits around it could make it a candidate. Its first window also includes the earlier passes.
"""

import math

import numpy as np

from inspector.numerics.run_length import find_runs
from inspector.numerics.spatial_grid import SpatialGrid
from inspector.ring.detection.localization import (
    MIN_SUPPORT,
    MIN_SUPPORT_FRACTION,
    SENSING_RANGE_RADII,
    compute_votes_mm,
)
from inspector.ring.readings import (
    READING,
    Readings,
    Reason,
    concatenate_readings,
    copy_readings,
    select_readings,
    view_as_bytes,
)
from inspector_models.arrays import Bools, Floats, Ints
from inspector_models.tensor_layouts import P_DEFECT

HISTORY_SAMPLE_COUNT = 8192  # about 8 m of track, which includes the neighbouring passes
LATTICE_PITCH_MM = 4.0  # regions of interest are centred on, and made of, the points of this lattice
LATTICE_POINTS_PER_GRID_CELL = 32  # along each side
MAX_WINDOW_SAMPLE_COUNT = 64  # so that a long defect is assessed in parts, before the ring reaches its end
STATIONARY_DWELL = 50  # readings; this closes the window, so that a robot stopped on a defect is told of it

LatticePoint = tuple[int, int, int]  # frame, column and row


class SampleHistory:
    """A circular buffer, `samples`, of the latest `HISTORY_SAMPLE_COUNT` samples."""

    def __init__(self) -> None:
        self.samples = np.zeros(HISTORY_SAMPLE_COUNT, READING)
        # Contiguous copies of the positions, for a fast search.
        self._x_mm, self._y_mm = np.full((2, HISTORY_SAMPLE_COUNT), np.inf)
        self._write_index = 0

    def add_samples(self, samples: Readings) -> None:
        """Copy `samples` over the oldest entries."""
        while len(samples):
            free_count = HISTORY_SAMPLE_COUNT - self._write_index
            part, samples = samples[:free_count], samples[free_count:]
            rows = slice(self._write_index, self._write_index + len(part))
            view_as_bytes(self.samples)[rows] = view_as_bytes(part)
            self._x_mm[rows], self._y_mm[rows] = part["xy_mm"].T
            self._write_index = rows.stop % HISTORY_SAMPLE_COUNT

    def find_rows_near(self, frame: int, x_mm: float, y_mm: float, radius_mm: float) -> tuple[Ints, Floats]:
        """Return the rows within `radius_mm` of (`x_mm`, `y_mm`) in `frame`, and their distances in mm."""
        rows = (np.abs(self._x_mm - x_mm) <= radius_mm).nonzero()[0]
        rows = rows[np.abs(self._y_mm[rows] - y_mm) <= radius_mm]
        distance_mm = np.hypot(self._x_mm[rows] - x_mm, self._y_mm[rows] - y_mm)
        is_near = (distance_mm <= radius_mm) & (self.samples["frame"][rows] == frame)
        return rows[is_near], distance_mm[is_near]


class RegionsOfInterest:
    """Square regions that extend at least `half_width_mm` from their centres. Their samples go into windows.

    Noise adds a region every few metres for hours, so only the centres are stored. `max_distance_mm` bounds
    the distance from a centre to a sample in its region.
    """

    def __init__(self, half_width_mm: float) -> None:
        self._half_width = math.ceil(half_width_mm / LATTICE_PITCH_MM)  # in lattice points
        self.max_distance_mm = math.sqrt(2) * (self._half_width + 1) * LATTICE_PITCH_MM
        # Each centre is stored in every grid cell that its region overlaps.
        self._centres = SpatialGrid[list[tuple[int, int]]](LATTICE_POINTS_PER_GRID_CELL, list)

    def has_centre(self, point: LatticePoint) -> bool:
        """Return whether a region is centred on `point`."""
        return point[1:] in self._centres.cells.get(self._centres.compute_key(*point), ())

    def add_region(self, centre: LatticePoint) -> None:
        """Add a region around `centre`."""
        for key in self._centres.iterate_keys_near(*centre, self._half_width):
            self._centres.cells[key].append(centre[1:])

    def contains_samples(self, samples: Readings) -> Bools:
        """Return whether each of `samples` lies in any region."""
        points = np.rint(samples["xy_mm"] / LATTICE_PITCH_MM).astype(int)
        is_inside = np.zeros(len(samples), bool)
        for key, run in self._centres.split_path(samples["frame"], points):
            if centres := self._centres.cells.get(key):
                columns, rows = np.array(centres).T[..., None]
                distances = np.maximum(np.abs(columns - points[run, 0]), np.abs(rows - points[run, 1]))
                is_inside[run] = distances.min(axis=0) <= self._half_width
        return is_inside


class WindowCollector:
    """Cuts a stream of classified readings into windows, for a ring of radius `ring_radius_mm`.

    A pass without hits through a region of interest is a window too, since it can withdraw a candidate.
    """

    def __init__(self, ring_radius_mm: float) -> None:
        self._radius_mm = ring_radius_mm
        self._regions = RegionsOfInterest(ring_radius_mm)
        self._history = SampleHistory()
        # The open window's own samples, and those from the history that it will include.
        self._open_samples = self._backfill_samples = concatenate_readings([])
        self._closed_windows: list[Readings] = []
        self._released_samples: list[Readings] = []

    def process_readings(self, readings: Readings, is_last: bool) -> tuple[list[Readings], Readings]:
        """Add `readings`. Returns the windows that they close, and the samples no longer in an open window.

        `is_last` closes the open window as well.
        """
        is_event = (readings["sample_number"] > 0) | (readings["dwell"] == STATIONARY_DWELL)
        events = select_readings(readings, is_event)
        is_usable = (events["sample_number"] > 0) & (events["reason"] == Reason.OK)
        stored_count = routed_count = 0  # the leading events that are in the history, and that are routed
        for row in events["hit"].nonzero()[0].tolist():
            rows = slice(stored_count, row + 1)
            self._history.add_samples(select_readings(events[rows], is_usable[rows]))
            stored_count = row + 1
            frame, vote_mm = int(events["frame"][row]), compute_votes_mm(events[row : row + 1])[0]
            centre = (frame, round(vote_mm[0] / LATTICE_PITCH_MM), round(vote_mm[1] / LATTICE_PITCH_MM))
            if not self._regions.has_centre(centre) and self._has_potential_support(frame, vote_mm):
                self._route_events(events[routed_count:row], is_usable[routed_count:row])
                self._extend_window(events[row : row + 1])
                routed_count = row + 1
                self._add_region(centre)
        self._history.add_samples(select_readings(events[stored_count:], is_usable[stored_count:]))
        self._route_events(events[routed_count:], is_usable[routed_count:])
        if is_last:
            self._close_window()
        windows, samples = self._closed_windows, self._released_samples
        self._closed_windows, self._released_samples = [], []
        return windows, concatenate_readings(samples)

    def _has_potential_support(self, frame: int, xy_mm: Floats) -> bool:
        """Return whether `xy_mm` would become a candidate if every hit in sensing range voted for it."""
        range_mm = SENSING_RANGE_RADII * self._radius_mm
        rows, distance_mm = self._history.find_rows_near(frame, xy_mm[0], xy_mm[1], range_mm)
        samples = self._history.samples
        hit_rows = rows[samples["hit"][rows]]
        support = samples["p"][hit_rows, P_DEFECT].sum(dtype=float)
        inside_count = np.count_nonzero(distance_mm <= self._radius_mm)
        return bool(support >= max(MIN_SUPPORT, MIN_SUPPORT_FRACTION * inside_count))

    def _add_region(self, centre: LatticePoint) -> None:
        """Add a region, and backfill the open window with the earlier samples that only it contains."""
        frame, column, row = centre
        x_mm, y_mm = column * LATTICE_PITCH_MM, row * LATTICE_PITCH_MM
        rows, _ = self._history.find_rows_near(frame, x_mm, y_mm, self._regions.max_distance_mm)
        samples = self._history.samples.take(rows)
        is_earlier = samples["sample_number"] < self._open_samples["sample_number"][-1]
        is_backfill = ~self._regions.contains_samples(samples) & is_earlier
        self._regions.add_region(centre)
        is_backfill &= self._regions.contains_samples(samples)
        backfill = select_readings(samples, is_backfill)
        self._backfill_samples = concatenate_readings([self._backfill_samples, backfill])

    def _route_events(self, events: Readings, is_usable: Bools) -> None:
        """Add the usable `events` in a region to the open window. Any other event closes that window."""
        is_inside = is_usable.copy()
        is_inside[is_usable] = self._regions.contains_samples(select_readings(events, is_usable))
        for run in find_runs(is_inside):
            if is_inside[run.start]:
                self._extend_window(events[run])
            else:
                self._close_window()
                self._released_samples.append(select_readings(events[run], events["sample_number"][run] > 0))

    def _extend_window(self, samples: Readings) -> None:
        samples = concatenate_readings([self._open_samples, samples])
        is_jump = np.linalg.norm(np.diff(samples["xy_mm"], axis=0), axis=1) > self._radius_mm
        for run in find_runs(samples["frame"], np.concatenate([[0], is_jump.cumsum()])):
            for start in range(run.start, run.stop, MAX_WINDOW_SAMPLE_COUNT):
                if start:
                    self._close_window()
                stop = min(start + MAX_WINDOW_SAMPLE_COUNT, run.stop)
                self._open_samples = copy_readings(samples[start:stop])

    def _close_window(self) -> None:
        if len(self._open_samples):
            window = concatenate_readings([self._backfill_samples, self._open_samples])
            self._closed_windows.append(window.take(window["sample_number"].argsort()))
            self._released_samples.append(self._open_samples)
            self._open_samples = self._backfill_samples = concatenate_readings([])
