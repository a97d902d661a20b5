"""Builds a `Report` from a job snapshot: ranks the defects, numbers the gaps and computes the coverage."""

import math
from datetime import UTC, datetime

import numpy as np
import shapely

from inspector import VERSION
from inspector.messages import Defect, JobPlan
from inspector.messages.published import get_severity_key
from inspector.report.comparison.growth import compare_jobs
from inspector.report.job_snapshot import JobSnapshot, build_polygon
from inspector.report.schema import Change, NumberedGap, RankedDefect, Report, ReportData
from inspector.report.verdict import build_verdict


def build_report(
    snapshot: JobSnapshot, plan: JobPlan, threshold_percent: float, earlier: JobSnapshot | None
) -> Report:
    """Return the report of `snapshot`, compared with the `earlier` job if there is one.

    `plan` is the job's plan with the user's corrections. A defect is reportable if it is unsized, or if its
    wall loss may reach `threshold_percent` of the wall thickness.
    """
    header, coverage = snapshot.header, snapshot.coverage
    comparison, changes = compare_jobs(snapshot, earlier, plan.asset) if earlier else (None, {})
    total_mm2, uninspected_mm2 = _compute_areas(snapshot)
    data = ReportData(
        job=header.job,
        plan=plan,
        recorded_plan=header.plan,
        started=header.started,
        ended=snapshot.ended,
        job_version=header.version,
        reported=datetime.now(UTC),
        report_version=VERSION,
        replay_of=header.replay_of,
        recording_removed=snapshot.recording_removed,
        wall_mm=snapshot.wall_mm,
        threshold_percent=threshold_percent,
        slot_depth_mm=header.slot_depth_mm,
        check_before=header.check_before,
        check_after=snapshot.check_after,
        models=header.models,
        calibration=header.calibration,
        frames=list(snapshot.defects_by_frame),
        inspected_mm2=coverage.inspected_mm2,
        inspected_percent=_compute_inspected_percent(total_mm2, uninspected_mm2),
        not_inspected_mm2=round(uninspected_mm2, 1),
        defects=_rank_defects(snapshot, threshold_percent, changes),
        gaps=_number_gaps(snapshot),
        inspected=coverage.inspected,
        comparison=comparison,
    )
    return Report(**vars(data), verdict=build_verdict(data))


def _rank_defects(
    snapshot: JobSnapshot, threshold_percent: float, changes: dict[int, Change]
) -> list[RankedDefect]:
    ranked_defects = [
        _add_wall_loss(defect, snapshot.wall_mm, threshold_percent, changes.get(defect.id))
        for defects in snapshot.defects_by_frame.values()
        for defect in defects
    ]
    ranked_defects.sort(key=lambda defect: (not defect.reportable, get_severity_key(defect)))
    for rank, defect in enumerate(ranked_defects, 1):
        defect.rank = rank
    return ranked_defects


def _add_wall_loss(
    defect: Defect, wall_mm: float, threshold_percent: float, change: Change | None
) -> RankedDefect:
    loss_percent, interval_percent = None, None
    if defect.depth_mm is not None:
        depths_mm = (defect.depth_mm, *(defect.depth_interval_mm or (defect.depth_mm, defect.depth_mm)))
        loss_percent, low_percent, high_percent = (
            round(100 * depth_mm / wall_mm, 1) for depth_mm in depths_mm
        )
        interval_percent = (low_percent, high_percent)
    return RankedDefect(
        **vars(defect),
        reportable=interval_percent is None or interval_percent[1] >= threshold_percent,
        wall_loss_percent=loss_percent,
        wall_loss_interval_percent=interval_percent,
        change=change,
    )


def _number_gaps(snapshot: JobSnapshot) -> list[NumberedGap]:
    gaps = sorted(snapshot.coverage.gaps, key=lambda gap: -gap.area_mm2)
    return [
        NumberedGap(**vars(gap), number=number, bounds_mm=shapely.LineString(gap.outline_mm).bounds)
        for number, gap in enumerate(gaps, 1)
    ]


def _compute_areas(snapshot: JobSnapshot) -> tuple[float, float]:
    """Return the area that the job had to cover, and the part of it that was not inspected, in mm²."""
    coverage, area = snapshot.coverage, snapshot.header.plan.area
    if not area:
        uninspected_mm2 = sum(gap.area_mm2 for gap in coverage.gaps)
        return coverage.inspected_mm2 + uninspected_mm2, uninspected_mm2
    # Steel inspected outside the planned area does not compensate for gaps inside it.
    planned = shapely.make_valid(shapely.Polygon(area.outline_mm))
    gaps = shapely.make_valid([build_polygon(gap) for gap in coverage.gaps if gap.frame == area.frame])
    return planned.area, round(float(np.sum(shapely.area(shapely.intersection(gaps, planned)))), 1)


def _compute_inspected_percent(total_mm2: float, uninspected_mm2: float) -> float:
    """Round down to 0.1 %, so that the result is 100 only if `uninspected_mm2` is 0."""
    return max(1000 - math.ceil(1000 * uninspected_mm2 / total_mm2), 0) / 10 if total_mm2 else 0
