"""Aligns the odometry frames of an earlier job with those of the current job, and matches their defects."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from inspector.messages import Defect
from inspector.report.comparison.registration import MIN_INLIER_COUNT, RigidTransform, register_points
from inspector.report.job_snapshot import JobSnapshot, build_centerline
from inspector.report.schema import Alignment
from inspector_models.arrays import Floats

AlignmentMethod = Literal["defects", "datum"]

# Two records within this distance can be the same defect. A datum is set manually, so it is less accurate.
MATCH_RADIUS_MM: dict[AlignmentMethod, float] = {"defects": 5.0, "datum": 10.0}
# An aligned position is uncertain, so it counts as inspected only with this margin of inspected steel.
INSPECTED_MARGIN_MM: dict[AlignmentMethod, float] = {"defects": 1.0, "datum": 3.0}
PROBE_DIRECTIONS = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])


@dataclass(frozen=True)
class FrameAlignment:
    """The correspondence between one frame of the earlier job and one frame of the current job."""

    alignment: Alignment
    is_ambiguous: bool
    # These three hold the ids of current defects.
    matches: dict[int, Defect]  # the earlier record of the same defect; one to one
    nearest_earlier: dict[int, Defect]  # the nearest within the match radius, even if it is matched otherwise
    ids_inspected_before: set[int]  # the earlier job inspected the defect's position
    # These three hold the ids of earlier defects.
    ids_with_neighbor: set[int]  # a current defect lies within the match radius
    ids_inspected_again: set[int]  # the current job inspected the defect's position
    positions_mm: dict[int, list[float]]  # in the current job's frame

    @property
    def is_plausible(self) -> bool:
        """Whether at least half of the defects match where both jobs inspected, or there are too few."""
        expected_count = min(len(self.ids_inspected_before), len(self.ids_inspected_again))
        return expected_count < MIN_INLIER_COUNT or 2 * len(self.matches) >= expected_count


def align_frames(current: JobSnapshot, earlier: JobSnapshot) -> list[FrameAlignment]:
    """Return the plausible alignments between the frames of `earlier` and those of `current`.

    Every pair of frames is registered by its defects. If that fails for the two datum frames, they are
    assumed to coincide.
    """
    centers_mm = {frame: _get_centers(defects) for frame, defects in current.defects_by_frame.items()}
    alignments = []
    for earlier_frame, defects in earlier.defects_by_frame.items():
        earlier_mm = _get_centers(defects)
        for frame, current_mm in centers_mm.items():
            if result := register_points(earlier_mm, current_mm):
                frames = (frame, earlier_frame)
                alignments.append(
                    _match_defects(current, earlier, frames, result.transform, "defects", result.is_ambiguous)
                )
    alignments = [candidate for candidate in alignments if candidate.is_plausible]
    datum_frames = (current.datum_frame, earlier.datum_frame)
    if all((item.alignment.frame, item.alignment.earlier_frame) != datum_frames for item in alignments):
        fallback = _match_defects(
            current, earlier, datum_frames, RigidTransform(), "datum", is_ambiguous=False
        )
        alignments += [fallback] if fallback.is_plausible else []
    return alignments


def _match_defects(
    current: JobSnapshot,
    earlier: JobSnapshot,
    frames: tuple[int, int],
    transform: RigidTransform,
    method: AlignmentMethod,
    is_ambiguous: bool,
) -> FrameAlignment:
    """Match the defects of the (current, earlier) `frames` under `transform`, the closest pairs first."""
    frame, earlier_frame = frames
    current_defects = current.defects_by_frame.get(frame, [])
    earlier_defects = earlier.defects_by_frame.get(earlier_frame, [])
    current_mm, earlier_mm = _get_centers(current_defects), transform(_get_centers(earlier_defects))
    # The radius applies between centre lines, because the centre of a crack moves when one end grows.
    tree = shapely.STRtree(shapely.transform(_build_centerlines(earlier_defects), transform))
    current_indices, earlier_indices = tree.query(
        _build_centerlines(current_defects), "dwithin", MATCH_RADIUS_MM[method]
    )
    distances_mm = np.linalg.norm(current_mm[current_indices] - earlier_mm[earlier_indices], axis=1)
    matches: dict[int, Defect] = {}
    nearest_earlier: dict[int, Defect] = {}
    matched_earlier_ids, residuals_mm = set(), []
    for pair_index in np.argsort(distances_mm):
        current_id = current_defects[current_indices[pair_index]].id
        earlier_defect = earlier_defects[earlier_indices[pair_index]]
        nearest_earlier.setdefault(current_id, earlier_defect)
        if current_id not in matches and earlier_defect.id not in matched_earlier_ids:
            matches[current_id] = earlier_defect
            matched_earlier_ids.add(earlier_defect.id)
            residuals_mm.append(distances_mm[pair_index])
    alignment = Alignment(
        frame=frame,
        earlier_frame=earlier_frame,
        method=method,
        turn_deg=round(transform.rotation_deg, 4),
        shift_mm=(round(transform.translation_mm[0], 2), round(transform.translation_mm[1], 2)),
        pairs=len(matches),
        residual_mm=round(np.sqrt(np.mean(np.square(residuals_mm))), 2) if residuals_mm else None,
    )
    margin_mm = INSPECTED_MARGIN_MM[method]
    return FrameAlignment(
        alignment,
        is_ambiguous,
        matches,
        nearest_earlier,
        ids_inspected_before=_find_inspected_ids(
            earlier.inspected_by_frame[earlier_frame],
            current_defects,
            transform.apply_inverse(current_mm),
            margin_mm,
        ),
        ids_with_neighbor={earlier_defects[index].id for index in earlier_indices},
        ids_inspected_again=_find_inspected_ids(
            current.inspected_by_frame[frame], earlier_defects, earlier_mm, margin_mm
        ),
        positions_mm={
            defect.id: position_mm
            for defect, position_mm in zip(earlier_defects, earlier_mm.round(2).tolist(), strict=True)
        },
    )


def _find_inspected_ids(
    inspected: BaseGeometry, defects: list[Defect], positions_mm: Floats, margin_mm: float
) -> set[int]:
    """Return the ids of the `defects` whose `positions_mm` lie inside `inspected` by at least `margin_mm`."""
    shapely.prepare(inspected)
    probes_mm = positions_mm[:, None] + margin_mm * PROBE_DIRECTIONS
    is_inside = shapely.intersects_xy(inspected, probes_mm[..., 0], probes_mm[..., 1])
    return {defects[index].id for index in np.flatnonzero(np.all(is_inside, axis=1))}


def _get_centers(defects: list[Defect]) -> Floats:
    return np.array([(defect.x_mm, defect.y_mm) for defect in defects], dtype=float).reshape(-1, 2)


def _build_centerlines(defects: list[Defect]) -> NDArray[np.object_]:
    return np.array([build_centerline(defect) for defect in defects], dtype=object)
