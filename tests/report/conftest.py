import itertools
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from inspector.messages import Area, Defect, FunctionCheck, JobPlan
from inspector.report.builder import build_report
from inspector.report.job_snapshot import JobSnapshot
from inspector.ring.mapping.coverage import TrackSegment
from inspector.storage.function_checks import save_check
from inspector.storage.job_store import JobStore, PendingWrites, read_job

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
WIDTH_MM, HEIGHT_MM = 300, 198
PLANNED_AREA = Area(outline_mm=[(0, 0), (WIDTH_MM, 0), (WIDTH_MM, HEIGHT_MM), (0, HEIGHT_MM)])


@pytest.fixture(scope="session")
def make_defect():
    """Creates a near-side slot that the ring has sized, or an unsized defect if `depth_mm` is None."""

    def create_defect(defect_id, x_mm, y_mm, depth_mm=1.0, **fields):
        defaults = {"revision": 1, "status": "active", "confidence": 1, "frame": 0}
        if depth_mm:
            interval_mm = (round(depth_mm - 0.1, 2), round(depth_mm + 0.1, 2))
            defaults |= {"depth_interval_mm": interval_mm, "side": "near", "angle_deg": 30, "length_mm": 5}
        return Defect(id=defect_id, x_mm=x_mm, y_mm=y_mm, depth_mm=depth_mm, **defaults | fields)

    return create_defect


@pytest.fixture(scope="session")
def make_check():
    """Creates a function check, which has failed if `problem` is given."""

    def create_check(problem=None):
        return FunctionCheck(
            date=NOW, expected_depth_mm=1, tolerance_mm=0.15, found_depth_mm=1.02, problem=problem
        )

    return create_check


@pytest.fixture
def write_job(tmp_path, make_header, make_check):
    """Writes a job with tracks from y = 0 to `max_y_mm`, and returns its directory.

    By default the job has ended, has inspected its whole area, and has passed both function checks.
    """
    job_numbers, passed_check = itertools.count(1), make_check()

    def create_job(
        defects=(),
        max_y_mm=HEIGHT_MM,
        age_days=0,
        has_ended=True,
        check_after=passed_check,
        extra_writes=None,
        **header_fields,
    ):
        job_id, started = f"job-{next(job_numbers)}", NOW - timedelta(days=age_days)
        job_directory = tmp_path / "jobs" / job_id
        defaults = {"job": job_id, "started": started, "plan": JobPlan(area=PLANNED_AREA)}
        header = make_header(**defaults | {"check_before": passed_check} | header_fields)
        store = JobStore.open_for_writing(job_directory, header)
        tracks_mm = [np.array([(0.0, y_mm), (WIDTH_MM, y_mm)]) for y_mm in range(0, max_y_mm + 1, 6)]
        segments = [TrackSegment(0, 10 * index, "ok", track_mm) for index, track_mm in enumerate(tracks_mm)]
        store.save_writes(
            PendingWrites(list(defects), track_segments=segments, ended=started if has_ended else None)
        )
        store.save_writes(extra_writes or PendingWrites())
        store.close()
        if check_after:
            save_check(job_directory.parent, check_after.model_copy(update={"date": started}), job_id)
        return job_directory

    return create_job


@pytest.fixture(scope="session")
def make_report():
    """Builds the report of the job in `job_directory`, compared with that in `earlier_directory` if given."""

    def read_snapshot(job_directory):
        with read_job(job_directory) as store:
            return JobSnapshot.from_store(store, job_directory)

    def create_report(job_directory, earlier_directory=None, threshold_percent=20):
        current = read_snapshot(job_directory)
        earlier = earlier_directory and read_snapshot(earlier_directory)
        return build_report(current, current.header.plan, threshold_percent, earlier)

    return create_report
