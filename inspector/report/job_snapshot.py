"""A snapshot of one job's results, and the geometry of its regions and defects."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import shapely
from shapely.geometry.base import BaseGeometry

from inspector.messages import Coverage, Defect, FunctionCheck, Region
from inspector.storage.function_checks import get_check_outcome, read_check_after
from inspector.storage.job_header import JobHeader
from inspector.storage.job_store import JobStore
from inspector.storage.quota import REMOVAL_NOTE_FILE_NAME
from inspector_models.coordinates import rotate_vectors
from inspector_models.validation import path_exists


@dataclass(frozen=True)
class JobSnapshot:
    """A job's results at the time of reading. The job may still be running."""

    header: JobHeader
    ended: datetime | None
    defect_records: list[Defect]  # including the withdrawn and the merged
    coverage: Coverage
    check_after: FunctionCheck | None
    recording_removed: bool

    @classmethod
    def from_store(cls, store: JobStore, job_directory: Path) -> Self:
        """Read the job from its open `store`, and from the other files in `job_directory`."""
        header, records = store.read_header(), store.read_defects()
        coverage = header.compute_coverage(
            store.read_track_segments(), store.read_trajectory_points(), records
        )
        recording_removed = path_exists(job_directory / REMOVAL_NOTE_FILE_NAME)
        return cls(
            header,
            store.read_end_time(),
            records,
            coverage,
            read_check_after(job_directory),
            recording_removed,
        )

    @property
    def wall_mm(self) -> float:
        """The configured wall thickness."""
        return self.header.config.plate.plate_thickness_mm

    @property
    def has_failed_check(self) -> bool:
        """Whether the function check before or after the job failed."""
        return get_check_outcome(self.header.check_before, self.check_after) == "failed"

    @cached_property
    def defects_by_frame(self) -> dict[int, list[Defect]]:
        """The active defects. Every frame that has coverage or a defect is a key, in ascending order."""
        frames = {region.frame for region in (*self.coverage.inspected, *self.coverage.gaps)}
        active_defects = [defect for defect in self.defect_records if defect.status == "active"]
        defects_by_frame: dict[int, list[Defect]] = {
            frame: [] for frame in sorted(frames | {defect.frame for defect in active_defects})
        }
        for defect in active_defects:
            defects_by_frame[defect.frame].append(defect)
        return defects_by_frame

    @property
    def datum_frame(self) -> int:
        """The frame whose origin is the datum. A frame that follows an odometry reset has another origin."""
        area = self.header.plan.area
        return area.frame if area else min(self.defects_by_frame, default=0)

    @cached_property
    def inspected_by_frame(self) -> dict[int, BaseGeometry]:
        """The inspected steel of each frame. It is an empty polygon for any frame without coverage."""
        polygons_by_frame = defaultdict(list)
        for region in self.coverage.inspected:
            polygons_by_frame[region.frame].append(build_polygon(region))
        return defaultdict(
            shapely.Polygon,
            {frame: shapely.MultiPolygon(polygons) for frame, polygons in polygons_by_frame.items()},
        )


def build_polygon(region: Region) -> shapely.Polygon:
    """Return `region` as a polygon with holes, in mm."""
    return shapely.Polygon(region.outline_mm, region.holes_mm)


def build_centerline(defect: Defect) -> BaseGeometry:
    """Return the line between the ends of `defect` in mm, or its centre point if it is a pit or unsized."""
    center_mm = (defect.x_mm, defect.y_mm)
    if defect.angle_deg is None or not defect.length_mm:
        return shapely.Point(center_mm)
    half_length_mm = rotate_vectors([defect.length_mm / 2, 0], defect.angle_deg)
    return shapely.LineString([center_mm - half_length_mm, center_mm + half_length_mm])
