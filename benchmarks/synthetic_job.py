"""A job of any size, written straight to the store.

Tracks are 8 mm apart and jitter, with a cell per mm. A m² has 500 defects, 50 looks and about 50 faults.
"""

from contextlib import closing
from itertools import pairwise

import cv2
import numpy as np

from inspector.messages import Area, Defect, Image
from inspector.ring.mapping.cell_map import CellBatch
from inspector.ring.mapping.coverage import TrackSegment
from inspector.storage.job_store import JobStore, PendingWrites, encode_cell_rows
from inspector_models.coordinates import rotate_vectors
from inspector_models.tensor_layouts import P_DEFECT, PROBABILITY_COUNT

LENGTH_MM, TRACK_MM = 4000, 8
DEFECTS_PER_M2, FAULTS_PER_M2, DEFECTS_PER_LOOK = 500, 50, 10
JITTER_MM, FAULT_MM, TRAJECTORY_STEP_MM = 0.03, 20, 10
SLOT_SPACING_MM, SIGNAL_MM, POSITION_ERROR_MM = 20, 10, 0.4


def compute_width_mm(area_m2):
    """Return the width of a plate of `area_m2`."""
    return round(1e6 * area_m2 / LENGTH_MM)


def build_area(area_m2):
    """Return the job's area for a plate of `area_m2`."""
    top_mm = compute_width_mm(area_m2)
    return Area(outline_mm=[(0, 0), (LENGTH_MM, 0), (LENGTH_MM, top_mm), (0, top_mm)])


def write_job(job_directory, header, area_m2, seed=0, rotation_deg=0, cell_pitch_mm=TRACK_MM):
    """Write a job of `area_m2` with `header` into `job_directory`, and return its cell count.

    Every `seed` gives the same defects with other position errors, rotated by `rotation_deg`. Rows of cells
    are `cell_pitch_mm` apart.
    """
    rng = np.random.default_rng(seed)
    defects = list(_generate_defects(area_m2, rotation_deg, rng))
    positions_mm = np.array([(defect.x_mm, defect.y_mm) for defect in defects])
    jpeg = cv2.imencode(".jpg", rng.normal(128, 10, (340, 340)).astype(np.uint8))[1].tobytes()
    looks = [
        Image(look_id="look", direction_deg=0, defect_id=defect.id) for defect in defects[::DEFECTS_PER_LOOK]
    ]
    ys_mm = np.arange(0, compute_width_mm(area_m2), cell_pitch_mm)
    with closing(JobStore.open_for_writing(job_directory, header)) as store:
        store.save_writes(PendingWrites(defects, [(look, jpeg) for look in looks]))
        for y_mm in range(0, compute_width_mm(area_m2), TRACK_MM):
            store.save_writes(_build_track(y_mm, rng))
        for x_mm in range(LENGTH_MM):
            store.save_writes(_build_cells(x_mm, ys_mm, positions_mm, rng))
    return LENGTH_MM * len(ys_mm)


def _generate_defects(area_m2, rotation_deg, rng):
    plate_rng, count = np.random.default_rng(0), DEFECTS_PER_M2 * area_m2
    column_count, row_count = LENGTH_MM // SLOT_SPACING_MM, compute_width_mm(area_m2) // SLOT_SPACING_MM
    slots = np.column_stack(
        np.divmod(plate_rng.choice(column_count * row_count, count, replace=False), row_count)
    )
    positions_mm = SLOT_SPACING_MM * (slots + plate_rng.uniform(0.2, 0.8, (count, 2)))
    positions_mm = rotate_vectors(positions_mm, rotation_deg) + rng.normal(0, POSITION_ERROR_MM, (count, 2))
    depths_mm = plate_rng.uniform(0.4, 1.8, count).round(2).tolist()
    for defect_id, ((x_mm, y_mm), depth_mm) in enumerate(
        zip(positions_mm.round(2), depths_mm, strict=True), 1
    ):
        sizes = {"depth_mm": depth_mm, "depth_interval_mm": (depth_mm - 0.1, depth_mm + 0.1), "side": "near"}
        position = {"frame": 0, "x_mm": x_mm, "y_mm": y_mm, "angle_deg": defect_id % 180, "length_mm": 6}
        yield Defect(id=defect_id, revision=1, status="active", confidence=1, **position, **sizes)


def _build_track(y_mm, rng):
    points_mm = np.column_stack([np.arange(LENGTH_MM + 1), np.full(LENGTH_MM + 1, y_mm)])
    points_mm = points_mm + rng.normal(0, JITTER_MM, points_mm.shape)
    fault_count = rng.poisson(FAULTS_PER_M2 * LENGTH_MM * TRACK_MM / 1e6)
    starts = 2 * FAULT_MM * np.unique(rng.integers(1, LENGTH_MM // (2 * FAULT_MM), fault_count))
    cuts = sorted([0, *starts.tolist(), *(starts + FAULT_MM).tolist(), LENGTH_MM])
    segments = [
        TrackSegment(
            0, y_mm * LENGTH_MM + start, "too_fast" if segment_index % 2 else "ok", points_mm[start : end + 1]
        )
        for segment_index, (start, end) in enumerate(pairwise(cuts))
    ]
    direction = -1 if y_mm // TRACK_MM % 2 else 1
    trajectory_points = [
        (0, *position_mm) for position_mm in points_mm[:: direction * TRAJECTORY_STEP_MM].tolist()
    ]
    return PendingWrites(track_segments=segments, trajectory_points=trajectory_points)


def _build_cells(x_mm, ys_mm, positions_mm, rng):
    near_mm = positions_mm[np.abs(positions_mm[:, 0] - x_mm) < SIGNAL_MM]
    distances_mm = np.hypot(near_mm[:, :1] - x_mm, near_mm[:, 1:] - ys_mm)
    p = rng.uniform(0, 0.04, (len(ys_mm), PROBABILITY_COUNT))
    p[(distances_mm < SIGNAL_MM).any(axis=0), P_DEFECT] += 0.95
    keys = np.column_stack([np.zeros_like(ys_mm), np.full_like(ys_mm, x_mm), ys_mm])
    return PendingWrites(cells=encode_cell_rows(CellBatch(keys, p, p, np.ones_like(ys_mm))))
