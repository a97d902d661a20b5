"""Candidates: the positions that may have a defect, updated on every pass of the ring."""

import math
from dataclasses import dataclass

import numpy as np

from inspector.messages import Defect
from inspector.numerics.spatial_grid import SpatialGrid
from inspector.optic.classifier import ShapeClassification
from inspector.ring.detection.localization import (
    MIN_SUPPORT,
    MIN_SUPPORT_FRACTION,
    VOTE_TOLERANCE_MM,
    Indication,
    VoteAccumulator,
    find_seeds_mm,
)
from inspector.ring.readings import Readings
from inspector.ring.sizing.sizer import SizeEstimate
from inspector_models.arrays import Floats

# Candidates this close are one. It allows for odometry drift between passes, and is under half the distance
# at which the ring resolves two defects.
MERGE_DISTANCE_MM = 7.0
PASS_DISTANCE_RADII = 1.2  # a window updates the candidates within this distance of its samples
# Hysteresis: keeping support takes a lower fraction than gaining it, so that a record does not flicker.
MIN_RETAINED_SUPPORT_FRACTION = 0.015
# To gain support, the ring's centre must pass this close. At the ring's edge, a weak defect looks like the
# edge of a strong one's signal from further out.
MAX_APPROACH_RADII = 0.85
STRONG_SUPPORT_FRACTION = 0.3  # the edge of another defect's signal never reaches this
# A good fit leaves at most this fraction unexplained, and stays this close to its candidate.
MAX_GOOD_UNEXPLAINED_FRACTION, MAX_FIT_OFFSET_MM = 0.15, 5.0
RELOCATION_SUPPORT_RATIO = 1.3  # a candidate moves to a nearby seed with this many times its support
# A strong, isolated candidate with this many samples is updated only once they have grown by this fraction.
CONVERGED_SAMPLE_COUNT, UPDATE_SAMPLE_FRACTION = 100, 0.15
# Noise opens a window every few metres, whose samples would fill the memory over hours. They are evicted
# after this many further samples.
NOISE_RETENTION_SAMPLE_COUNT = 50_000
# This many older samples (about 8 MB) are retained around defects, for the next pass of a very long track.
DEFECT_RETENTION_SAMPLE_COUNT = 10_000
GRID_CELL_MM = 40.0
MAX_SLOT_LENGTH_MM = 18.0  # a longer defect is a crack


@dataclass(eq=False)
class Candidate:
    """The evidence at one position. A crack consists of several candidates, and other defects of one."""

    number: int  # in the order of creation
    frame: int
    xy_mm: Floats
    indication: Indication | None = None
    is_supported: bool = False  # by enough votes
    new_sample_count: int = 0  # samples over it since `indication` was computed
    size: SizeEstimate | None = None
    optic_result: ShapeClassification | None = None  # of all looks at it, in the plate's axes
    # Its record from samples that are no longer available, after an interruption or an eviction.
    previous_record: Defect | None = None
    is_optic_only: bool = False  # the camera has resolved it from a neighbour, which the ring cannot do
    defect_id: int | None = None
    merged_into: Candidate | None = None

    @property
    def support(self) -> float:
        """The sum of the defect probabilities of its votes; 0 without an indication."""
        return self.indication.support if self.indication else 0

    @property
    def optic_position_mm(self) -> tuple[float, float] | None:
        """The position at which the camera has classified its shape, if it has."""
        if self.optic_result and self.optic_result.probabilities:
            return self.optic_result.offset_mm
        record = self.previous_record
        return (record.x_mm, record.y_mm) if record and record.shape not in (None, "unknown") else None

    @property
    def is_long(self) -> bool:
        """Whether its votes indicate a point along a crack."""
        return self.indication is not None and self.indication.is_long

    @property
    def is_strong(self) -> bool:
        """Whether so many samples vote for it that it cannot be the edge of another defect's signal."""
        return self.indication is not None and self.indication.support_fraction >= STRONG_SUPPORT_FRACTION

    @property
    def has_converged(self) -> bool:
        """Whether it is strong, and has so many samples that the latest passes add little."""
        if self.indication is None or self.is_long or not self.is_strong:
            return False
        sample_count = self.indication.sample_count
        has_few_new_samples = self.new_sample_count < UPDATE_SAMPLE_FRACTION * sample_count
        return has_few_new_samples and sample_count >= CONVERGED_SAMPLE_COUNT

    @property
    def has_good_fit(self) -> bool:
        """Whether a flaw close to this position explains nearly all of its signal."""
        size = self.size
        if size is None or not size.is_valid or size.unexplained_fraction > MAX_GOOD_UNEXPLAINED_FRACTION:
            return False
        # A fit that moves further has found another defect, whose own votes are still to come.
        return bool(np.linalg.norm(size.xy_mm - self.xy_mm) <= MAX_FIT_OFFSET_MM)

    @property
    def is_standalone(self) -> bool:
        """Whether it is a complete defect, and not part of a longer one."""
        if self.previous_record and self.previous_record.length_mm:
            return self.previous_record.length_mm <= MAX_SLOT_LENGTH_MM
        return self.has_good_fit and not self.is_long

    @property
    def is_confirmed(self) -> bool:
        """Whether it belongs in a defect record.

        A look or a previous record suffices. So do strong votes or a good fit, unless a fit has been made
        and is insignificant.
        """
        if self.optic_result or self.previous_record:
            return True
        if not self.is_supported or (self.size and not self.size.is_significant):
            return False
        return self.is_strong or self.has_good_fit


class CandidateSet:
    """All candidates of a job, and the `votes` behind them, for a ring of radius `ring_radius_mm`."""

    def __init__(self, ring_radius_mm: float) -> None:
        self._radius_mm = ring_radius_mm
        self.votes = VoteAccumulator(ring_radius_mm)
        self._grid = SpatialGrid[list[Candidate]](GRID_CELL_MM, list)
        self._created_count = 0

    def add_window(self, window: Readings) -> list[Candidate]:
        """Add the votes of `window`, one pass of the ring, and return the candidates that it updates."""
        self.votes.add_window(window)
        min_sample_number = int(window["sample_number"][-1]) - NOISE_RETENTION_SAMPLE_COUNT
        self.votes.evict_stale_cells(min_sample_number, self._has_possible_defect)
        frame = int(window["frame"][0])
        seeds_mm = find_seeds_mm(window, self._radius_mm)
        seeds_by_candidate = {}
        while len(seeds_mm):
            candidate = self.get_or_create_candidate(frame, seeds_mm[0])
            seeds_by_candidate[candidate] = seeds_mm[0]
            seeds_mm = seeds_mm[np.linalg.norm(seeds_mm - candidate.xy_mm, axis=1) > MERGE_DISTANCE_MM]
        nearby = self.find_candidates_near(frame, window["xy_mm"], PASS_DISTANCE_RADII * self._radius_mm)
        supported = [candidate for candidate in nearby if candidate.is_supported]
        updated = []
        for candidate in nearby:
            seed_mm = seeds_by_candidate.get(candidate)
            if seed_mm is not None and math.dist(seed_mm, candidate.xy_mm) <= VOTE_TOLERANCE_MM:
                seed_mm = None
            distance_mm = np.linalg.norm(window["xy_mm"] - candidate.xy_mm, axis=1)
            candidate.new_sample_count += int(np.count_nonzero(distance_mm <= self._radius_mm))
            is_up_to_date = supported == [candidate] and candidate.has_converged
            if not (candidate.merged_into or candidate.is_optic_only or is_up_to_date):
                updated += self._update_candidate(candidate, seed_mm)
        return updated

    def evict_old_samples(self) -> list[Candidate]:
        """Evict the oldest samples around defects, and return the confirmed candidates that lose some.

        Every candidate must have been sized first.
        """
        return [
            candidate
            for frame, xy_mm, radius_mm in self.votes.evict_retained_cells(DEFECT_RETENTION_SAMPLE_COUNT)
            for candidate in self.find_candidates_near(frame, xy_mm[None], radius_mm)
            if candidate.is_confirmed
        ]

    def get_or_create_candidate(self, frame: int, xy_mm: Floats) -> Candidate:
        """Return the nearest candidate within `MERGE_DISTANCE_MM` of `xy_mm` in `frame`, or a new one."""
        return self._find_nearest(frame, xy_mm) or self.create_candidate(frame, xy_mm)

    def create_candidate(self, frame: int, xy_mm: Floats) -> Candidate:
        """Add and return a candidate without evidence at `xy_mm` in `frame`."""
        candidate = Candidate(self._created_count, frame, xy_mm)
        self._created_count += 1
        self._get_grid_cell(candidate).append(candidate)
        return candidate

    def find_candidates_near(self, frame: int, points_mm: Floats, radius_mm: float) -> list[Candidate]:
        """Return the candidates in `frame` that are within `radius_mm` of any of `points_mm` (n, 2)."""
        min_xy_mm, max_xy_mm = points_mm.min(axis=0) - radius_mm, points_mm.max(axis=0) + radius_mm
        return [
            candidate
            for key in self._grid.iterate_keys_in_box(frame, min_xy_mm.tolist(), max_xy_mm.tolist())
            for candidate in self._grid.cells.get(key, ())
            if np.linalg.norm(points_mm - candidate.xy_mm, axis=1).min() <= radius_mm
        ]

    def _has_possible_defect(self, frame: int, xy_mm: Floats, radius_mm: float) -> bool:
        return any(
            candidate.is_confirmed
            or candidate.defect_id
            or (candidate.is_supported and candidate.size is None)
            for candidate in self.find_candidates_near(frame, xy_mm[None], radius_mm)
        )

    def _update_candidate(self, candidate: Candidate, seed_mm: Floats | None) -> list[Candidate]:
        """Recompute the indication of `candidate`. Returns it, and any candidates involved in a merge."""
        self._get_grid_cell(candidate).remove(candidate)
        indication = self.votes.find_indication(candidate.frame, candidate.xy_mm)
        # A candidate created by the edge of a defect's signal must not mask the defect itself beside it.
        if seed_mm is not None:
            at_seed = self.votes.find_indication(candidate.frame, seed_mm)
            if at_seed and (
                indication is None or at_seed.support > RELOCATION_SUPPORT_RATIO * indication.support
            ):
                indication, candidate.is_supported = at_seed, False
        candidate.indication, candidate.new_sample_count = indication, 0
        # Votes are uniform along a crack. A candidate that followed them would leave a section without any.
        if indication and not (indication.is_long and candidate.is_supported):
            candidate.xy_mm = indication.xy_mm
        candidate.is_supported = indication is not None and self._has_enough_support(
            indication, was_supported=candidate.is_supported
        )
        duplicate = self._find_nearest(candidate.frame, candidate.xy_mm)
        self._get_grid_cell(candidate).append(candidate)
        return [candidate, *self._merge_candidates(candidate, duplicate)] if duplicate else [candidate]

    def _has_enough_support(self, indication: Indication, was_supported: bool) -> bool:
        if was_supported:
            return (
                indication.support_fraction >= MIN_RETAINED_SUPPORT_FRACTION
                and indication.nearest_mm <= self._radius_mm
            )
        return (
            indication.nearest_mm <= MAX_APPROACH_RADII * self._radius_mm
            and indication.support >= MIN_SUPPORT
            and indication.support_fraction >= MIN_SUPPORT_FRACTION
        )

    def _merge_candidates(self, *duplicates: Candidate) -> list[Candidate]:
        """Merge the less supported of two `duplicates` into the other. Returns both, the survivor last."""
        merged, survivor = sorted(
            duplicates, key=lambda candidate: (candidate.is_supported, candidate.support)
        )
        self._get_grid_cell(merged).remove(merged)
        survivor.optic_result = survivor.optic_result or merged.optic_result
        survivor.previous_record = survivor.previous_record or merged.previous_record
        merged.merged_into, merged.is_supported = survivor, False
        merged.optic_result = merged.previous_record = None
        return [merged, survivor]

    def _get_grid_cell(self, candidate: Candidate) -> list[Candidate]:
        return self._grid.cells[self._grid.compute_key(candidate.frame, *candidate.xy_mm.tolist())]

    def _find_nearest(self, frame: int, xy_mm: Floats) -> Candidate | None:
        nearby = self.find_candidates_near(frame, xy_mm[None], MERGE_DISTANCE_MM)
        mergeable = [candidate for candidate in nearby if not candidate.is_optic_only]
        return min(mergeable, key=lambda candidate: math.dist(candidate.xy_mm, xy_mm), default=None)
