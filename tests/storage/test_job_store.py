import sqlite3
from datetime import UTC, datetime

import numpy as np
import pytest

from inspector.atomic_io import acquire_write_lock
from inspector.bench.witness import find_gap_reason
from inspector.errors import ServiceError
from inspector.messages import Area, Defect, JobPlan
from inspector.ring.mapping.cell_map import CellBatch, CellBounds
from inspector.ring.mapping.coverage import TrackSegment
from inspector.storage.job_index import read_recovery_state, write_latest_job_id
from inspector.storage.job_store import JobStore, PendingWrites, encode_cell_rows, read_job
from inspector_models.errors import InputError

DEFECT = Defect(id=1, revision=1, status="active", confidence=0.9, frame=0, x_mm=5, y_mm=1)
SEGMENT = TrackSegment(0, 1, "ok", np.array([(0.0, 4), (50, 4)]))
AREA = Area(outline_mm=[(0, 0), (50, 0), (50, 20), (0, 20)])


@pytest.fixture
def create_job(make_header, tmp_path):
    def create_job(area=AREA, requested=True):
        header = make_header(plan=JobPlan(name="tank floor", area=area), requested=requested)
        store = JobStore.open_for_writing(tmp_path / "job", header)
        write_latest_job_id(tmp_path, "job")
        return store

    return create_job


def test_reader_sees_the_latest_records_while_the_job_runs(tmp_path, create_job):
    store, revised = create_job(), DEFECT.model_copy(update={"revision": 2, "shape": "hole"})
    for defect, probability in ((DEFECT, 0.25), (revised, 0.75)):
        cells = CellBatch(
            np.array([(0, -3, 4)]), np.zeros((1, 13)), np.full((1, 13), probability), np.array([1])
        )
        store.save_writes(PendingWrites([defect], cells=encode_cell_rows(cells)))
    store.save_writes(PendingWrites(track_segments=[SEGMENT]))

    with read_job(tmp_path / "job") as reader:
        assert reader.read_defects() == [revised]
        cells = reader.read_cells_within(CellBounds(0, -3, 0, 0, 5)).to_message()
        coverage = reader.compute_coverage()
    assert (cells.x_mm, cells.p_defect) == ([-3], [0.75])
    assert (coverage.inspected_mm2, coverage.slot_depth_mm) == (400, 0.5)
    assert [(gap.reason, gap.area_mm2) for gap in coverage.gaps] == [("not_visited", 600)]


def test_failed_save_is_rolled_back(create_job):
    store, invalid_cells = create_job(), {(0, 1): (b"", b"", 1)}
    with pytest.raises(sqlite3.Error):
        store.save_writes(PendingWrites([DEFECT], track_segments=[SEGMENT], cells=invalid_cells))
    assert (store.read_defects(), store.compute_coverage().inspected_mm2) == ([], 0)


def test_trajectory_without_readings_is_a_gap_even_without_an_area(create_job):
    store, trajectory = create_job(area=None), [(0, -30, 4), (0, 50.7, 4.2), (1, 0, 0), (1, 0, 20)]
    store.save_writes(PendingWrites(track_segments=[SEGMENT], trajectory_points=trajectory))
    coverage = store.compute_coverage()
    assert [(gap.reason, gap.frame) for gap in coverage.gaps] == [("no_readings", 0), ("no_readings", 1)]
    assert find_gap_reason(coverage, -15, 6) == "no_readings"


@pytest.mark.parametrize(
    ("has_ended", "requested", "boot_id", "expected_resumed"),
    [
        (False, False, "first", True),
        (False, True, "next", True),
        (False, False, "next", False),
        (True, True, "first", False),
    ],
)
def test_open_job_is_resumed_unless_automatic_and_rebooted(
    tmp_path, create_job, make_header, has_ended, requested, boot_id, expected_resumed
):
    create_job(requested=requested).save_writes(
        PendingWrites(magnetised_positions=[(0, 1.0, 2.0)], ended=datetime.now(UTC) if has_ended else None)
    )
    state = read_recovery_state(tmp_path, make_header(boot_id=boot_id))
    assert state.is_resumed == expected_resumed
    assert bool(state.magnetised_positions) == (expected_resumed or boot_id == "first")


def test_write_lock_rejects_a_second_service(tmp_path):
    with acquire_write_lock(tmp_path / "lock", blocking=False), pytest.raises(ServiceError) as raised:
        acquire_write_lock(tmp_path / "lock", blocking=False).__enter__()
    assert raised.value.code == "service_running"


def test_later_format_version_is_rejected(tmp_path, create_job):
    create_job()
    sqlite3.connect(tmp_path / "job/job.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(InputError) as raised, read_job(tmp_path / "job"):
        pass
    assert (raised.value.code, raised.value.expected, raised.value.actual) == ("unsupported_version", 1, 99)


def test_disturbed_track_is_a_gap_unless_the_ring_sized_a_defect_there(create_job):
    segment = TrackSegment(0, 1, "disturbed", np.column_stack([np.arange(30.0), np.full(30, 4)]))
    camera_defect = DEFECT.model_copy(update={"length_mm": 5, "depth_mm": 1, "depth_interval_mm": (0.8, 1.2)})
    ring_defect = camera_defect.model_copy(update={"side": "near"})
    header = create_job().read_header()
    assert find_gap_reason(header.compute_coverage([segment], [], [camera_defect]), 10, 4) == "disturbed"
    assert find_gap_reason(header.compute_coverage([segment], [], [ring_defect]), 10, 4) is None
