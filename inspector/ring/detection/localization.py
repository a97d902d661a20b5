"""Locates a defect by Hough voting.

Each hit votes for the defect's position, with a standard deviation. The votes of all samples around a real
defect agree. Those from noise, or from the edge of a larger defect's signal, do not.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from inspector.numerics.spatial_grid import GridKey, SpatialGrid
from inspector.ring.readings import Readings, concatenate_readings, copy_readings
from inspector_models import tensor_layouts as layouts
from inspector_models.arrays import Floats, Ints

# The minimum `Indication.support` and `Indication.support_fraction` of a new candidate.
MIN_SUPPORT, MIN_SUPPORT_FRACTION = 0.8, 0.025
# A vote agrees with a position within this tolerance, for pose and model error, plus this many sigmas.
VOTE_TOLERANCE_MM, VOTE_TOLERANCE_SIGMAS = 1.0, 2.5
MAX_SEED_SIGMA_RADII = 0.6  # a less precise vote may support a candidate, but not create one
MEAN_SHIFT_ITERATION_COUNT = 3
MAX_SAMPLES_PER_GRID_CELL = 4000  # ten passes over every millimetre
SENSING_RANGE_RADII = 1.4  # the samples within this distance of a defect are used to locate and size it
MIN_ALIGNMENT_VOTE_COUNT = 4
MAX_SAMPLE_NUMBER_STEP = 3  # within one pass; a larger step starts the next pass

SearchArea = tuple[int, Floats, float]  # frame, centre in mm and radius in mm


@dataclass(frozen=True)
class Indication:
    """The position on which a cluster of votes agrees. It is not yet a defect."""

    xy_mm: Floats
    support: float  # the sum of the defect probabilities of the agreeing votes
    support_fraction: float  # `support` per sample that agreed, or that had `xy_mm` inside the ring
    sample_count: int  # the samples that had `xy_mm` inside the ring
    nearest_mm: float  # the closest approach of the ring's centre
    confidence: float  # the highest defect probability of an agreeing vote
    angle_deg: float
    depth_fraction: float  # of the wall thickness; a rough estimate
    is_long: bool  # it is one point along a crack
    extent_mm: tuple[float, float]  # the signed range of a crack's votes from `xy_mm`, along `angle_deg`


class _GridCell:
    """The most recent samples in one cell of the grid, by pass, and their votes."""

    def __init__(self) -> None:
        self.passes: deque[Readings] = deque()
        self.votes = _build_vote_table(concatenate_readings([]))

    def add_pass(self, samples: Readings, votes: Floats) -> None:
        """Append `samples` and their `votes`, and evict the oldest passes over the cell's limit."""
        self.passes.append(samples)
        self.votes = np.concatenate([self.votes, votes], axis=1)
        while self.votes.shape[1] > MAX_SAMPLES_PER_GRID_CELL and len(self.passes) > 1:
            self.votes = self.votes[:, len(self.passes.popleft()) :]


class VoteAccumulator:
    """Indexes the samples and votes of all windows by position, for a ring of radius `ring_radius_mm`."""

    def __init__(self, ring_radius_mm: float) -> None:
        self._radius_mm = ring_radius_mm
        self._grid = SpatialGrid(2 * ring_radius_mm, _GridCell)
        # Both are ordered from the least recently visited cell to the most recently visited.
        self._last_sample_numbers: dict[GridKey, int] = {}
        self._retained_sample_counts: dict[GridKey, int] = {}  # of stale cells that are still needed

    def add_window(self, window: Readings) -> None:
        """Store the samples and votes of `window`, one pass of the ring."""
        votes = _build_vote_table(window)
        for key, rows in self._grid.split_path(window["frame"], window["xy_mm"]):
            self._grid.cells[key].add_pass(copy_readings(window[rows]), votes[:, rows])
            self._retained_sample_counts.pop(key, None)
            self._last_sample_numbers.pop(key, None)
            self._last_sample_numbers[key] = int(window["sample_number"][-1])

    def evict_stale_cells(
        self, min_sample_number: int, is_needed: Callable[[int, Floats, float], bool]
    ) -> None:
        """Evict the grid cells last visited before `min_sample_number`, except those that are needed.

        `is_needed` receives the `SearchArea` of the positions that depend on a cell's samples.
        """
        last_numbers = self._last_sample_numbers
        for key in list(takewhile(lambda key: last_numbers[key] < min_sample_number, last_numbers)):
            del last_numbers[key]
            if is_needed(*self._compute_dependent_area(key)):
                self._retained_sample_counts[key] = self._grid.cells[key].votes.shape[1]
            else:
                del self._grid.cells[key]

    def evict_retained_cells(self, max_sample_count: int) -> list[SearchArea]:
        """Evict the oldest stale but needed cells until at most `max_sample_count` samples remain in those.

        Returns the areas that depended on the evicted cells.
        """
        excess_count, areas = sum(self._retained_sample_counts.values()) - max_sample_count, []
        while excess_count > 0:
            key = next(iter(self._retained_sample_counts))
            excess_count -= self._retained_sample_counts.pop(key)
            del self._grid.cells[key]
            areas.append(self._compute_dependent_area(key))
        return areas

    def find_indication(self, frame: int, xy_mm: Floats) -> Indication | None:
        """Return the indication that mean shift reaches from `xy_mm` in `frame`; None if no vote agrees."""
        if not (cells := self._get_cells_near(frame, xy_mm)):
            return None
        votes = np.concatenate([cell.votes for cell in cells], axis=1)
        is_hit = votes[-1] > 0
        _, _, vote_x_mm, vote_y_mm, sigma_mm, cos, sin, long_logit, depth_fraction, p_defect = votes[
            :, is_hit
        ]
        votes_mm, position_mm, precisions = vote_x_mm + 1j * vote_y_mm, complex(*xy_mm), sigma_mm**-2
        tolerance_mm = VOTE_TOLERANCE_MM + VOTE_TOLERANCE_SIGMAS * sigma_mm
        for _ in range(MEAN_SHIFT_ITERATION_COUNT):
            is_inlier = np.abs(votes_mm - position_mm) <= tolerance_mm
            if not is_inlier.any():
                return None
            weights = precisions * is_inlier
            position_mm = complex(weights @ votes_mm / weights.sum())

        angle_rad = math.atan2(weights @ sin, weights @ cos) / 2 % math.pi
        is_long = bool(long_logit @ is_inlier > 0)
        distance_mm = np.sqrt((votes[0] - position_mm.real) ** 2 + (votes[1] - position_mm.imag) ** 2)
        is_inside_ring = distance_mm <= self._radius_mm
        start_mm = end_mm = 0.0
        if is_long:  # each sample votes for the nearest point of a crack
            offsets_mm = (votes_mm - position_mm) * np.exp(-1j * angle_rad)
            is_inlier |= (np.abs(offsets_mm.imag) <= VOTE_TOLERANCE_MM + sigma_mm) & is_inside_ring[is_hit]
            start_mm, end_mm = np.quantile(offsets_mm.real[is_inlier], (0.1, 0.9)).tolist()
        support, sample_count = float(p_defect @ is_inlier), np.count_nonzero(is_inside_ring)
        return Indication(
            xy_mm=np.array([position_mm.real, position_mm.imag]),
            support=support,
            support_fraction=support
            / int(sample_count + np.count_nonzero(is_inlier & ~is_inside_ring[is_hit])),
            sample_count=int(sample_count),
            nearest_mm=float(distance_mm.min()),
            confidence=float(p_defect[is_inlier].max()),
            angle_deg=math.degrees(angle_rad),
            depth_fraction=float(depth_fraction @ is_inlier / np.count_nonzero(is_inlier)),
            is_long=is_long,
            extent_mm=(start_mm, end_mm),
        )

    def get_samples_near(self, frame: int, xy_mm: Floats) -> Readings:
        """Return the samples within sensing range of `xy_mm` in `frame`, ordered by `sample_number`."""
        cells = self._get_cells_near(frame, xy_mm)
        samples = concatenate_readings([part for cell in cells for part in cell.passes])
        distance_mm = np.linalg.norm(samples["xy_mm"] - xy_mm, axis=1)
        rows = np.flatnonzero(distance_mm <= SENSING_RANGE_RADII * self._radius_mm)
        return samples.take(rows[np.argsort(samples["sample_number"][rows])])

    def _get_cells_near(self, frame: int, xy_mm: Floats) -> list[_GridCell]:
        x_mm, y_mm = xy_mm.tolist()
        keys = self._grid.iterate_keys_near(frame, x_mm, y_mm, SENSING_RANGE_RADII * self._radius_mm)
        return [self._grid.cells[key] for key in keys if key in self._grid.cells]

    def _compute_dependent_area(self, key: GridKey) -> SearchArea:
        radius_mm = SENSING_RANGE_RADII * self._radius_mm + self._grid.cell_size
        return key[0], self._grid.compute_centre(key), radius_mm


def compute_votes_mm(readings: Readings) -> Floats:
    """Return the defect position (n, 2) on the plate that each of the classified `readings` estimates."""
    votes_mm: Floats = readings["xy_mm"] + readings["estimate"][:, layouts.OFFSET_MM]
    return votes_mm


def find_seeds_mm(window: Readings, ring_radius_mm: float) -> Floats:
    """Return the votes (n, 2) in `window` that may create a candidate, most precise first.

    The limit on their standard deviation is proportional to `ring_radius_mm`.
    """
    sigma_mm = window["estimate"][:, layouts.OFFSET_SIGMA]
    rows = np.flatnonzero(window["hit"] & (sigma_mm <= MAX_SEED_SIGMA_RADII * ring_radius_mm))
    return compute_votes_mm(window)[rows[np.argsort(sigma_mm[rows], kind="stable")]]


def label_passes(samples: Readings) -> Ints:
    """Return the index of the pass that each of the ordered `samples` belongs to."""
    numbers = samples["sample_number"]
    return np.cumsum(np.diff(numbers, prepend=numbers[:1]) > MAX_SAMPLE_NUMBER_STEP)


def align_passes(samples: Readings, xy_mm: Floats, max_drift_mm: float) -> Readings:
    """Return a copy of `samples` with each pass shifted so that the mean of its votes is `xy_mm`.

    This undoes odometry drift between passes. Only votes within `max_drift_mm` of `xy_mm` count.
    """
    aligned = copy_readings(samples)
    pass_indices, votes_mm = label_passes(samples), compute_votes_mm(samples)
    is_inlier = samples["hit"] & (np.linalg.norm(votes_mm - xy_mm, axis=1) <= max_drift_mm)
    shift_mm: Floats = np.zeros(2)
    for pass_index in range(pass_indices[-1] + 1):
        row_mask = is_inlier & (pass_indices == pass_index)
        # A pass with too few votes is assumed to have drifted as far as the previous one.
        if np.count_nonzero(row_mask) >= MIN_ALIGNMENT_VOTE_COUNT:
            sigma_mm = samples["estimate"][row_mask, layouts.OFFSET_SIGMA]
            shift_mm = xy_mm - _compute_weighted_mean(votes_mm[row_mask], sigma_mm)
        aligned["xy_mm"][pass_indices == pass_index] += shift_mm
    return aligned


def _build_vote_table(samples: Readings) -> Floats:
    """Return one column per sample, with the rows in the order in which `find_indication` unpacks them."""
    probabilities, estimate = samples["p"], samples["estimate"]
    rows = [
        samples["xy_mm"].T,
        compute_votes_mm(samples).T,
        estimate[:, layouts.OFFSET_SIGMA],
        estimate[:, layouts.DOUBLED_ANGLE].T,
        estimate[:, layouts.LONG_LOGIT],
        probabilities[:, layouts.P_DEPTH] @ layouts.DEPTH_FRACTIONS,
        probabilities[:, layouts.P_DEFECT] * samples["hit"],
    ]
    return np.vstack(rows)


def _compute_weighted_mean(values: Floats, sigmas: Floats) -> Floats:
    weights = 1 / sigmas.astype(float) ** 2
    mean: Floats = weights @ values / weights.sum()
    return mean
