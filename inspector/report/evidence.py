"""Collects the images for each defect: the ring's probability map around it, and the camera's looks at it."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from inspector.messages import Defect
from inspector.report.schema import RankedDefect
from inspector.ring.mapping.cell_map import CellBounds
from inspector.storage.job_store import JobStore, StoredImage
from inspector_models.tensor_layouts import P_DEFECT

# The margin around a defect, in ring radii. The ring senses a defect from a distance of one radius.
CROP_MARGIN_RADII = 1.6
MAX_CROP_HALF_WIDTH_MM = 100
MIN_CROP_SIZE_PX = 200  # a viewer would blur the cells when it enlarges a smaller image
MAX_LOOK_COUNT = 2
# RGB for the probabilities 0, 0.5 and 1. The brightness falls monotonically, for greyscale printing.
PROBABILITY_COLOR_RAMP = ((255, 255, 255), (240, 150, 60), (110, 0, 20))


@dataclass
class DefectEvidence:
    """The images of one `defect`. `crop_png` shows the map within `crop_bounds`."""

    defect: RankedDefect
    crop_bounds: CellBounds
    crop_png: bytes | None  # a cell with no classified reading is transparent; None if all are
    looks: list[StoredImage] = field(default_factory=list)  # at most MAX_LOOK_COUNT, the latest first
    look_count: int = 0  # including the looks that are not in `looks`


def collect_evidence(
    store: JobStore, defects: list[RankedDefect], defect_records: list[Defect]
) -> list[DefectEvidence]:
    """Read the images of each of `defects` from `store`.

    `defect_records` are all of the job's records. A look at a merged record is assigned to the defect that
    the record was merged into.
    """
    ring_radius_mm = store.read_header().config.rig.ring.sensor_radius_mm
    evidence_by_id = {}
    for defect in defects:
        bounds = _compute_crop_bounds(defect, ring_radius_mm)
        evidence_by_id[defect.id] = DefectEvidence(defect, bounds, _render_crop(store, bounds))
    merge_targets = {record.id: record.merged_into for record in defect_records if record.status == "merged"}
    for look_result, jpeg in store.iterate_images():
        defect_id = _resolve_merges(look_result.defect_id, merge_targets)
        if defect_id in evidence_by_id and jpeg:
            evidence = evidence_by_id[defect_id]
            evidence.look_count += 1
            if len(evidence.looks) < MAX_LOOK_COUNT:
                evidence.looks.append((look_result, jpeg))
    return list(evidence_by_id.values())


def _resolve_merges(defect_id: int | None, merge_targets: dict[int, int | None]) -> int | None:
    """Return the id at the end of the chain of merges that starts at `defect_id`."""
    visited_ids = set()
    while defect_id in merge_targets and defect_id not in visited_ids:
        visited_ids.add(defect_id)
        defect_id = merge_targets[defect_id]
    return defect_id


def _compute_crop_bounds(defect: Defect, ring_radius_mm: float) -> CellBounds:
    half_mm = min(
        math.ceil((defect.length_mm or 0) / 2 + CROP_MARGIN_RADII * ring_radius_mm), MAX_CROP_HALF_WIDTH_MM
    )
    x_mm, y_mm = round(defect.x_mm), round(defect.y_mm)
    return CellBounds(defect.frame, x_mm - half_mm, x_mm + half_mm + 1, y_mm - half_mm, y_mm + half_mm + 1)


def _render_crop(store: JobStore, bounds: CellBounds) -> bytes | None:
    cells = store.read_cells_within(bounds)
    if not len(cells.keys):
        return None
    size_mm = bounds.right_mm - bounds.left_mm
    red, green, blue = (
        np.interp(cells.smoothed_probabilities[:, P_DEFECT], (0, 0.5, 1), channel)
        for channel in np.transpose(PROBABILITY_COLOR_RAMP)
    )
    pixels = np.zeros((size_mm, size_mm, 4), np.uint8)
    rows, columns = bounds.top_mm - 1 - cells.keys[:, 2], cells.keys[:, 1] - bounds.left_mm
    pixels[rows, columns] = np.column_stack([blue, green, red, np.full_like(red, 255)])
    scale = math.ceil(MIN_CROP_SIZE_PX / size_mm)
    scaled_pixels = pixels.repeat(scale, axis=0).repeat(scale, axis=1)
    return cv2.imencode(".png", scaled_pixels, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()
