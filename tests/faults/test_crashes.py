"""What survives a crash of the service or a full disk."""

import os
import signal

from inspector.bench.witness import wait_until_ready
from inspector.storage.job_store import read_job
from inspector_models.flaw import STOCK_FLAWS, Planted
from tests.support.crash_recovery import run_crash_recovery

SLOTS = [Planted(STOCK_FLAWS["rectangle"], x_mm, 2, 60) for x_mm in (130, 260)]


def test_kills_at_random_moments_lose_nothing():
    recovery = run_crash_recovery(kill_count=8, seed=0)
    assert recovery.is_same_job
    assert recovery.result.defects
    assert (
        recovery.lost_defects,
        recovery.undelivered_defects,
        recovery.unaccounted,
        recovery.lost_cell_count,
    ) == ([], [], [], 0)


def test_defect_rescanned_after_crash_keeps_its_id(start_bench, scan_until_found):
    bench, client, robot = start_bench(SLOTS, optic=False)
    (first,) = scan_until_found(client, robot, 180)
    os.kill(bench.service.pid, signal.SIGKILL)
    bench.service.join()
    bench.start_service()
    bench.connect().close()
    wait_until_ready(client)
    scan_until_found(client, robot, 340, count=2)
    robot.move_to(80, 4)
    assert [(defect.id, round(defect.x_mm, -1)) for defect in client.end_job().defects] == [
        (first.id, 130),
        (2, 260),
    ]


def test_defect_is_published_unsaved_on_full_disk_and_saved_later(start_bench, scan_until_found):
    bench, client, robot = start_bench(SLOTS, optic=False)
    job, defects = client.start_job(), client.defects()
    with bench.full_disk():
        scan_until_found(client, robot, 180)
        assert not next(defects).saved
        assert not client.end_job().saved
        with read_job(bench.config.service.jobs_dir / job) as store:
            assert store.read_defects() == []
        client.start_job()
    saved = next(defect for defect in defects if defect.saved)
    with read_job(bench.config.service.jobs_dir / job) as store:
        assert [defect.id for defect in store.read_defects()] == [saved.id]
        assert store.read_end_time()
    assert client.fetch_coverage(job).inspected_mm2 > 600
