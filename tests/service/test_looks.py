"""Looks through the running service: the current, the directions, fusion with the ring, and remanence."""

from pathlib import Path

import psutil
import pytest

from inspector.bench.witness import find_gap_reason, wait_until_ready
from inspector.storage.job_store import read_job
from inspector_models.flaw import STOCK_FLAWS, Planted

TRIANGLE = Planted(STOCK_FLAWS["triangle"], 130, 1, 20)
CLEAR_FILM_SEED = 2  # seed 0 draws the weakest film, on which one look in ten misclassifies a triangle


def test_looks_at_one_position_are_combined_and_suggest_the_missing_direction(start_bench):
    slot = Planted(STOCK_FLAWS["triangle"], -41, 1, 20)
    _, client, robot = start_bench([slot], seed=CLEAR_FILM_SEED, ring=False)
    parallel_look = robot.look_at(-40, 0, 20)
    assert (parallel_look.directions_deg, parallel_look.current_a) == ([20], 0.45)
    assert parallel_look.next_direction_deg == pytest.approx(110, abs=10)
    transverse_look = robot.look_at(-40, 0, parallel_look.next_direction_deg)
    assert (len(transverse_look.directions_deg), transverse_look.next_direction_deg) == (2, None)
    assert transverse_look.current_a < 0.3
    (defect,) = client.fetch_defects()
    assert (defect.id, defect.shape) == (transverse_look.defect_id, "triangle")
    assert (defect.x_mm, defect.y_mm) == pytest.approx((slot.x_mm, slot.y_mm), abs=0.6)

    sound_look = robot.look_at(-90, 0, 20)
    assert (sound_look.shape, sound_look.directions_deg, sound_look.next_direction_deg) == ("none", [20], 110)


@pytest.fixture(scope="module")
def shared_bench(open_bench):
    """A bench with every device. The first test that uses it needs a plate without remanence."""
    with open_bench([TRIANGLE], seed=CLEAR_FILM_SEED) as running_bench:
        yield running_bench


def test_shape_corrects_the_depth_of_a_triangle_and_remanence_changes_no_defect(
    shared_bench, scan_until_found
):
    _, client, robot = shared_bench
    (ring_defect,) = scan_until_found(client, robot, 180)
    assert robot.look_at(ring_defect.x_mm, ring_defect.y_mm, 110).error is None
    (fused_defect,) = client.fetch_defects()
    assert (fused_defect.id, fused_defect.shape) == (1, "triangle")
    assert ring_defect.depth_mm < 1.5 <= fused_defect.depth_mm <= 2.0  # the true depth is 1.7 mm

    # The track crosses one of the yoke's feet, and then passes just outside remanence_reach_mm.
    for x_mm, y_mm in ((200, 0), (200, 14), (60, 14), (60, 52), (200, 52)):
        robot.move_to(x_mm, y_mm, 100)
    result = client.end_job()
    assert result.defects == [fused_defect]
    assert find_gap_reason(result.coverage, 130, 14) == "remanence"


def test_remanence_persists_across_jobs_on_one_asset_and_not_on_another(shared_bench):
    bench, client, _ = shared_bench

    def starts_with_remanence(asset, **options):
        with read_job(bench.config.service.jobs_dir / client.start_job(asset=asset, **options)) as store:
            return bool(store.read_magnetised_positions())

    client.start_job(new_plate=True)
    assert not starts_with_remanence("tank 4")
    wait_until_ready(client)
    client.look(current_a=0.2)
    assets = ("tank 4", "", "tank 5", "tank 4")
    assert [starts_with_remanence(asset) for asset in assets] == [True, True, False, True]
    assert not starts_with_remanence("tank 4", new_plate=True)


def test_service_opens_no_network_connection_even_after_a_look(shared_bench):
    bench, client, _ = shared_bench
    client.start_job()
    client.look()
    pids = [bench.service.pid, *(bench.pid_of(name) for name in ("ring", "camera", "yoke", "assess"))]
    open_files = {
        str(fd.readlink()) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()
    }
    tables = [Path(f"/proc/net/{protocol}") for protocol in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    assert any(name.startswith("socket:") for name in open_files)
    assert not open_files & {f"socket:[{row.split()[9]}]" for row in rows}


def test_no_worker_holds_the_services_sockets_and_the_guard_has_its_own_command_line(shared_bench):
    bench = shared_bench.bench
    endpoints = (bench.config.service.publish, bench.config.service.control)
    socket_paths = {endpoint.removeprefix("ipc://") for endpoint in endpoints}

    def find_open_paths(pid):
        return socket_paths & {connection.laddr for connection in psutil.Process(pid).net_connections("unix")}

    assert find_open_paths(bench.service.pid) == socket_paths
    for name in ("ring", "camera", "assess", "recorder", "yoke"):
        assert not find_open_paths(bench.pid_of(name))
    assert psutil.Process(bench.pid_of("yoke")).cmdline() != psutil.Process(bench.service.pid).cmdline()
