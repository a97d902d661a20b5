"""The second stage: turns windows and looks into one record per physical defect, and assigns the ids."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from inspector.messages import Defect, Image
from inspector.optic.classifier import ShapeClassification
from inspector.optic.look import LookPose
from inspector.pipeline.candidates import MAX_SLOT_LENGTH_MM, Candidate, CandidateSet
from inspector.pipeline.defect_records import build_defect_record
from inspector.pipeline.fusion import SAME_LOOK_POSITION_MM, LookAggregator
from inspector.ring.readings import Readings
from inspector.ring.sizing.flaw_model import FlawKind
from inspector.ring.sizing.sizer import Sizer
from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors
from inspector_models.rig import Plate, RingRig
from inspector_models.tensor_layouts import MAX_POINT_LENGTH_MM

NEIGHBOUR_RANGE_RADII = 3.5  # within this distance, one defect's signal appears in another's samples
# Candidates are linked into one crack up to this distance, and this lateral offset from its line. The
# distance is a little over twice the spacing of candidates, or of the widest tracks.
MAX_LINK_DISTANCE_MM, MAX_LINK_OFFSET_MM = 18.0, 4.0
CRACK_SIZING_INTERVAL_MM = 25.0
LEAKAGE_RANGE_MM = 12.0  # leakage in an image can come from a defect this far away
MAX_HOLE_LENGTH_MM = 3.0  # the ring's estimate for the largest hole that the camera can classify


class Assessor:
    """Maintains the defect records of a job on `rig`. Without a `sizer` it accepts only looks.

    `previous_records` are those of a job that is being resumed. `plate` overrides the rig's wall thickness.
    """

    def __init__(
        self,
        rig: RingRig,
        sizer: Sizer | None,
        previous_records: Iterable[Defect] = (),
        plate: Plate | None = None,
    ) -> None:
        self._radius_mm = rig.sensor_radius_mm
        self._wall_mm = (plate or rig).plate_thickness_mm
        self._look_aggregator = LookAggregator()
        self._sizer = sizer
        self._candidates = CandidateSet(rig.sensor_radius_mm)
        self._pending_candidates: dict[int, Candidate] = {}  # by number; updated since the last revision
        self._records: dict[int, Defect] = {}  # by defect id
        self._members: dict[int, list[Candidate]] = {}  # by defect id
        for record in previous_records:
            self._restore_record(record)
        self._last_id = max(self._members, default=0)

    def get_active_defects(self) -> list[Defect]:
        """Return the latest revision of each record that is neither withdrawn nor merged."""
        return [record for record in self._records.values() if record.status == "active"]

    def add_window(self, window: Readings) -> None:
        """Add `window`, one pass of the ring. The records change at the next call to `revise_records`."""
        for candidate in self._candidates.add_window(window):
            self._pending_candidates[candidate.number] = candidate

    def revise_records(self) -> list[Defect]:
        """Size the candidates updated since the last call, and return the records that are new or changed."""
        pending = sorted(self._pending_candidates.values(), key=lambda candidate: candidate.number)
        self._pending_candidates = {}
        supported = [candidate for candidate in pending if candidate.is_supported]
        supported.sort(key=lambda candidate: candidate.support, reverse=True)
        for candidate in pending:
            candidate.size = None
        short_candidates = [candidate for candidate in supported if not candidate.is_long]
        strong_candidates = [candidate for candidate in short_candidates if candidate.is_strong]
        # Neighbours' signals overlap, so the strongest are sized first, and then again with the others'
        # signals subtracted. An apparent crack between two of them then has no signal left to explain.
        for candidate in strong_candidates:
            self._size_candidate(candidate)
        self._resize_overlapping(strong_candidates)
        for candidate in supported:
            if candidate.is_long:
                self._size_candidate(candidate)
        for candidate in short_candidates:
            if not candidate.is_strong and not self._is_near_crack(candidate):
                self._size_candidate(candidate)
        self._resize_overlapping(short_candidates)
        revised_records = self._update_records(pending)
        for candidate in self._candidates.evict_old_samples():
            candidate.previous_record = self._records.get(candidate.defect_id or 0)
        return revised_records

    def add_look(self, pose: LookPose, classification: ShapeClassification) -> tuple[Image, list[Defect]]:
        """Attach the `classification` of a look at `pose` to the defect that it shows.

        Returns the look's message and the records that are new or changed. A look without leakage withdraws
        no record, because the defect may be on the far side.
        """
        optic_result = self._look_aggregator.add_look(pose, classification)
        image = pose.build_image_message(
            shape=optic_result.shape,
            probabilities=optic_result.probabilities,
            directions_deg=optic_result.directions_deg,
            next_direction_deg=optic_result.next_direction_deg,
        )
        if optic_result.offset_mm is None:
            return image, []
        candidate = self._match_look(pose.frame, np.array(optic_result.offset_mm), optic_result)
        if optic_result.probabilities or not candidate.optic_result:
            candidate.optic_result = optic_result
        revised_records = self._update_records([candidate])
        return image.model_copy(update={"defect_id": candidate.defect_id}), revised_records

    def _match_look(self, frame: int, xy_mm: Floats, optic_result: ShapeClassification) -> Candidate:
        """Return the candidate, possibly a new one, for leakage at `xy_mm`."""
        nearby = self._candidates.find_candidates_near(frame, xy_mm[None], LEAKAGE_RANGE_MM)
        nearest = min(
            (candidate for candidate in nearby if candidate.is_confirmed),
            key=lambda candidate: math.dist(candidate.optic_position_mm or candidate.xy_mm.tolist(), xy_mm),
            default=None,
        )
        # Leakage without a shape has no centre either, so it belongs to any defect in range.
        if nearest and optic_result.probabilities is None:
            return nearest
        position_mm = nearest.optic_position_mm if nearest else None
        if nearest and position_mm and math.dist(position_mm, xy_mm) <= SAME_LOOK_POSITION_MM:
            return nearest
        # The ring merges close positions to allow for drift between passes, but the camera can resolve them.
        candidate = self._candidates.get_or_create_candidate(frame, xy_mm)
        is_slot = candidate.size and candidate.size.is_valid and candidate.size.length_mm > MAX_HOLE_LENGTH_MM
        if candidate.optic_position_mm or (optic_result.shape == "hole" and is_slot):
            candidate = self._candidates.create_candidate(frame, xy_mm)
            candidate.is_optic_only = True
        return candidate

    def _restore_record(self, record: Defect) -> None:
        """Represent an active `record` by one candidate, or a crack by a line of them."""
        self._records[record.id] = record
        self._members[record.id] = []
        if record.status != "active":
            return
        length_mm = record.length_mm or 0
        is_crack = length_mm > MAX_SLOT_LENGTH_MM
        candidate_count = math.ceil(length_mm / MAX_LINK_DISTANCE_MM) + 1 if is_crack else 1
        half_span_mm = (length_mm - MAX_POINT_LENGTH_MM) / 2 if is_crack else 0
        for along_mm in np.linspace(-half_span_mm, half_span_mm, candidate_count).tolist():
            xy_mm = rotate_vectors([along_mm, 0], record.angle_deg or 0) + np.array(
                [record.x_mm, record.y_mm]
            )
            candidate = self._candidates.create_candidate(record.frame, xy_mm)
            candidate.previous_record, candidate.defect_id = record, record.id
            self._members[record.id].append(candidate)

    def _size_candidate(self, candidate: Candidate) -> None:
        assert self._sizer and candidate.indication
        if candidate.is_long and self._is_crack_sized_nearby(candidate):
            return
        kinds: tuple[FlawKind, FlawKind] = ("crack", "slot") if candidate.is_long else ("slot", "pit")
        samples = self._candidates.votes.get_samples_near(candidate.frame, candidate.indication.xy_mm)
        neighbour_sizes = [other.size for other in self._find_overlapping(candidate) if other.size]
        candidate.size = self._sizer.estimate_size(samples, candidate.indication, kinds, neighbour_sizes)

    def _is_crack_sized_nearby(self, candidate: Candidate) -> bool:
        return any(
            other.size and other.size.is_significant
            for other in self._find_others_near(candidate, CRACK_SIZING_INTERVAL_MM)
            if other.is_supported and other.is_long and _is_collinear(candidate, other)
        )

    def _resize_overlapping(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            if candidate.size and candidate.size.is_significant and self._find_overlapping(candidate):
                self._size_candidate(candidate)

    def _is_near_crack(self, candidate: Candidate) -> bool:
        others = self._find_others_near(candidate, NEIGHBOUR_RANGE_RADII * self._radius_mm)
        return any(other.is_long and other.is_confirmed for other in others)

    def _find_overlapping(self, candidate: Candidate) -> list[Candidate]:
        """Return the other defects whose fitted signal reaches the candidate's samples; at most one crack."""
        others = [
            other
            for other in self._find_others_near(candidate, NEIGHBOUR_RANGE_RADII * self._radius_mm)
            if other.size and other.is_confirmed and not _is_collinear(candidate, other)
        ]
        cracks = [other for other in others if other.size and other.size.parameters.kind == "crack"]
        return [other for other in others if other not in cracks[1:]]

    def _find_others_near(self, candidate: Candidate, radius_mm: float) -> list[Candidate]:
        nearby = self._candidates.find_candidates_near(candidate.frame, candidate.xy_mm[None], radius_mm)
        return [other for other in nearby if other is not candidate]

    def _update_records(self, candidates: list[Candidate]) -> list[Defect]:
        """Regroup the changed `candidates` into defects, and return the records that are new or changed."""
        merged_records: list[Defect] = []
        for candidate in candidates:
            survivor = candidate
            while survivor.merged_into:
                survivor = survivor.merged_into
            if survivor is not candidate and candidate.defect_id:
                merged_records += self._merge_defects([survivor, candidate])
        defect_ids = {candidate.defect_id for candidate in candidates if candidate.defect_id}
        detached = [member for defect_id in sorted(defect_ids) for member in self._split_defect(defect_id)]
        candidates = candidates + detached
        for candidate in candidates:
            if candidate.is_confirmed:
                others = self._find_others_near(candidate, MAX_LINK_DISTANCE_MM)
                linked = [other for other in others if other.is_confirmed and _is_linked(candidate, other)]
                merged_records += self._merge_defects([candidate, *linked])
        defect_ids |= {candidate.defect_id for candidate in candidates if candidate.defect_id}
        surviving_ids = sorted(defect_id for defect_id in defect_ids if self._members[defect_id])
        rebuilt_records = [
            record for defect_id in surviving_ids for record in self._rebuild_record(defect_id)
        ]
        return rebuilt_records + merged_records

    def _split_defect(self, defect_id: int) -> list[Candidate]:
        """Detach all standalone members but the first: two collinear slots look like one crack at first."""
        members = self._members[defect_id]
        detached = [member for member in members if member.is_confirmed and member.is_standalone][1:]
        for candidate in detached:
            members.remove(candidate)
            candidate.defect_id = None
        return detached

    def _merge_defects(self, candidates: list[Candidate]) -> list[Defect]:
        """Give `candidates` their oldest id, or a new one. Returns the other ids' records, now merged."""
        defect_ids = sorted({candidate.defect_id for candidate in candidates if candidate.defect_id})
        surviving_id, *merged_ids = defect_ids or [self._allocate_id()]
        members = self._members.setdefault(surviving_id, [])
        members += [candidate for candidate in candidates if not candidate.defect_id]
        merged_records = []
        for defect_id in merged_ids:
            members += self._members[defect_id]
            self._members[defect_id] = []
            merged_records += self._apply_fields(defect_id, {"status": "merged", "merged_into": surviving_id})
        for member in members:
            member.defect_id = surviving_id
        return merged_records

    def _allocate_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _rebuild_record(self, defect_id: int) -> list[Defect]:
        confirmed = [member for member in self._members[defect_id] if member.is_confirmed]
        if not confirmed:
            return self._apply_fields(defect_id, {"status": "withdrawn"})
        return self._apply_fields(
            defect_id, build_defect_record(confirmed, self._wall_mm) | {"status": "active"}
        )

    def _apply_fields(self, defect_id: int, fields: dict[str, Any]) -> list[Defect]:
        """Return the next revision of a record with `fields` changed, or nothing if none is needed."""
        current = self._records.get(defect_id)
        if current is None and fields["status"] != "active":  # it was never published
            return []
        if current and all(getattr(current, name) == value for name, value in fields.items()):
            return []
        current_fields = current.model_dump() if current else {"id": defect_id, "revision": 0}
        self._records[defect_id] = Defect.model_validate(
            current_fields | fields | {"revision": current_fields["revision"] + 1}
        )
        return [self._records[defect_id]]


def _is_collinear(first: Candidate, second: Candidate) -> bool:
    """Return whether either candidate is part of a crack on whose line the other lies."""
    if first.is_standalone or second.is_standalone:
        return False
    return any(
        abs(rotate_vectors(other.xy_mm - crack.xy_mm, -crack.indication.angle_deg)[1]) <= MAX_LINK_OFFSET_MM
        for crack, other in ((first, second), (second, first))
        if crack.indication and crack.indication.is_long
    )


def _is_linked(first: Candidate, second: Candidate) -> bool:
    """Return whether both are parts of one crack, or of one feature that no flaw explains, such as a weld."""
    return _is_collinear(first, second) or not any(
        candidate.optic_result or candidate.previous_record or (candidate.size and candidate.size.is_valid)
        for candidate in (first, second)
    )
