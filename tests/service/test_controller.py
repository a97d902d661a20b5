"""What the author of a controller relies on. The tests share one bench, which has only a ring."""

import itertools
import shutil
import time
from contextlib import closing, suppress
from datetime import UTC, datetime

import msgpack
import numpy as np
import pytest
import zmq

from inspector.bench.bench import run_bench
from inspector.client import Client, Refused
from inspector.messages import Area, FunctionCheck
from inspector.messages.calibration import Calibration
from inspector.ring.readings import make_readings
from inspector.storage.job_store import read_job
from inspector.storage.job_writer import JobWriter
from inspector_models.flaw import STOCK_FLAWS, Planted

SLOT = Planted(STOCK_FLAWS["rectangle"], 150, 2.5, 60)


@pytest.fixture(scope="module")
def shared_bench(open_bench):
    with open_bench([SLOT], optic=False) as running_bench:
        yield running_bench


@pytest.fixture
def bench(shared_bench):
    return shared_bench.bench


@pytest.fixture
def client(shared_bench):
    """The bench's client. Afterwards, the open job is again one that no client has requested."""
    yield shared_bench.client
    shared_bench.client.end_job()
    shared_bench.client.ensure_job()


@pytest.fixture
def silenced_robot(shared_bench):
    """The bench's robot sends no poses, and the service has noticed that."""
    shared_bench.robot.reporting = False
    with closing(shared_bench.client.subscribe("health")) as subscription:
        next(health for _, health in subscription if health["devices"]["poses"]["state"] != "ok")
    yield shared_bench.robot
    shared_bench.robot.reporting = True


def make_check(problem=None):
    depths = {"expected_depth_mm": 1, "tolerance_mm": 0.2, "found_depth_mm": 0.4 if problem else 1}
    return FunctionCheck(date=datetime.now(UTC), problem=problem, **depths)


def make_pose_calibration(delay_ms):
    return Calibration.model_validate({"poses": {"date": datetime.now(UTC), "delay_ms": delay_ms}})


def assert_refused(code, function, *arguments):
    with pytest.raises(Refused) as refusal:
        function(*arguments)
    assert refusal.value.code == code


def test_job_from_start_to_end(shared_bench, bench, client, scan_until_found):
    job_id = client.start_job("floor", Area(outline_mm=[(0, -3), (200, -3), (200, 30), (0, 30)]))
    scan_until_found(client, shared_bench.robot, 200)

    # The defect was published before this client subscribed, so the client has to fetch it.
    defect = next(client.defects())
    assert (defect.x_mm, defect.y_mm) == pytest.approx((SLOT.x_mm, SLOT.y_mm), abs=1)
    cells = client.fetch_map()
    p_defect = dict(zip(cells.x_mm, cells.p_defect, strict=True))
    assert max(p_defect.get(x_mm, 0) for x_mm in range(145, 156)) > 0.9
    assert max(p_defect.get(x_mm, 0) for x_mm in range(20, 120)) < 0.5
    assert_refused("device_absent", client.look)

    result = client.end_job()
    assert (result.job, [final.id for final in result.defects]) == (job_id, [defect.id])
    assert sum(gap.area_mm2 for gap in result.coverage.gaps) > 200 * 25
    assert client.fetch_coverage() == result.coverage
    with read_job(bench.config.service.jobs_dir / job_id) as store:
        stored_revisions = [(stored.id, stored.revision) for stored in store.read_defects()]
    assert stored_revisions == [(final.id, final.revision) for final in result.defects]
    with closing(client.subscribe("health")) as subscription:
        assert "no_job" in next(itertools.islice(subscription, 1, None))[1]["why_not"]
    assert client.start_job() != job_id
    assert (client.fetch_defects(), client.fetch_defects(job_id)) == ([], result.defects)


def test_failed_check_marks_every_job_since_the_last_passed_check_and_those_that_follow(client):
    client.record_check(make_check())
    passed_job_id = client.start_job()
    assert_refused("job_open", client.record_check, make_check())
    client.end_job()
    assert client.fetch_summary(passed_job_id).function_check == "incomplete"
    client.record_check(make_check())
    unchecked_job_ids = [client.start_job(), client.start_job()]
    client.end_job()
    assert client.record_check(make_check("too shallow")) == unchecked_job_ids[::-1]
    job_ids = (passed_job_id, *unchecked_job_ids, client.start_job())
    outcomes = {summary.job: summary.function_check for summary in client.fetch_jobs()[0]}
    assert [outcomes[job_id] for job_id in job_ids] == ["passed", "failed", "failed", "failed"]


def test_large_map_is_fetched_completely_in_parts(bench, client, make_header, tmp_path):
    cell_count = 24_000
    poses = np.column_stack([*np.divmod(np.arange(cell_count), 600)[::-1], np.zeros(cell_count)])
    readings = make_readings(np.zeros(cell_count), poses, np.zeros((cell_count, 24)), np.zeros(cell_count))
    readings["p"] = np.random.default_rng(0).random((cell_count, 13))
    job_id = "20000101-000000-0000"
    with closing(JobWriter(tmp_path, make_header(job=job_id), [])) as writer:
        writer.add_to_map(readings)
        writer.save_pending()
    shutil.move(writer.job_directory, bench.config.service.jobs_dir)

    cells = client.fetch_map(job_id)
    first_part, second_part = client.fetch_map_parts(job_id, classes=False)
    assert first_part.p_defect + second_part.p_defect == cells.p_defect
    assert (second_part.p_angle, second_part.p_depth) == ([], [])
    assert len(set(zip(cells.x_mm, cells.y_mm, strict=True))) == len(cells.p_defect) == cell_count
    assert_refused("job_not_found", client.fetch_map, "20000101-000000-0001")


def test_malformed_command_is_refused(bench, send_raw_command):
    reply = send_raw_command(bench, b"\xc1 nonsense")
    assert (reply["code"], "one msgpack map" in reply["error"]) == ("invalid_request", True)
    assert (
        "x_mm" in send_raw_command(bench, {"op": "pose", "t_ns": 1, "x_mm": float("nan"), "y_mm": 0})["error"]
    )
    assert "65536 bytes at most" in send_raw_command(bench, b"x" * 100_000)["error"]
    assert send_raw_command(bench, {"op": "clock", "tag": 7})["tag"] == 7


def test_service_without_poses_reports_that_it_is_not_inspecting(client, silenced_robot):
    with closing(client.subscribe("cell")) as subscription:
        health = next(message for topic, message in subscription if topic == "health")
        cell = next(message for topic, message in subscription if topic == "cell")
    assert (cell["p_defect"], cell["reason"]) == (None, "no_pose")
    assert not health["inspecting"]
    assert "no_pose" in health["why_not"]
    assert [fault["code"] for fault in health["devices"]["poses"]["faults"]] == ["no_pose"]


def test_service_that_never_received_a_pose_reports_that_it_is_not_inspecting():
    with run_bench([], optic=False) as bench, bench.connect() as client:
        subscription = client.subscribe("cell")
        cell = next(message for topic, message in subscription if topic == "cell")
        health = next(message for topic, message in subscription if topic == "health")
    assert (cell["p_defect"], cell["reason"]) == (None, "no_pose")
    assert not health["inspecting"]
    assert "no_pose" in health["why_not"]


def test_poses_on_the_controllers_clock_are_joined_to_readings(bench, silenced_robot):
    def read_controller_clock_ns():
        return time.monotonic_ns() + 86_400 * 10**9

    service, errors_mm = bench.config.service, []
    with (
        Client(service.publish, service.control, read_controller_clock_ns, timeout_s=20) as client,
        closing(client.subscribe("cell")) as subscription,
    ):
        for topic, cell in subscription:
            now_ns = read_controller_clock_ns()
            client.send_pose(time.monotonic_ns() / 1e7 % 1e6, 0, t_ns=now_ns)  # 100 mm/s
            if topic == "cell" and cell["x_mm"] is not None:
                errors_mm.append(abs(cell["x_mm"] - cell["t_ns"] / 1e7 % 1e6))
            if len(errors_mm) == 50:
                break
    assert sorted(errors_mm)[25] < 0.5


def test_job_has_one_calibration(client):
    calibration = make_pose_calibration(delay_ms=30)
    previous_job_id = client.fetch_summary().job
    client.calibrate(calibration)
    assert client.fetch_summary().job != previous_job_id
    assert client.about().calibration == calibration
    client.calibrate(make_pose_calibration(delay_ms=0))
    client.start_job()
    assert_refused("job_open", client.calibrate, calibration)


def test_flood_of_commands_is_refused_and_the_readings_continue(bench, client):
    bodies = [
        b"\xc1",
        b"\x91" * 60_000,
        *(msgpack.packb({"op": op}) for op in ("start_job", "end_job", "look")),
        msgpack.packb({"op": "fetch", "what": "map", "job": "../.."}),
    ]
    jobs_dir, errors = bench.config.service.jobs_dir, set()
    initial_job_count = len(list(jobs_dir.glob("2*")))
    with (
        zmq.Context() as context,
        context.socket(zmq.DEALER) as flood_socket,
        closing(client.subscribe("cell")) as subscription,
    ):
        flood_socket.linger = 0
        flood_socket.connect(bench.config.service.control)
        next(subscription)
        deadline_s = time.monotonic() + 2
        while time.monotonic() < deadline_s:
            for body in bodies:
                with suppress(zmq.Again):
                    flood_socket.send(body, zmq.NOBLOCK)
            while flood_socket.poll(0):
                errors.add(msgpack.unpackb(flood_socket.recv())["error"])
        flood_end_ns = time.monotonic_ns()
        assert client.fetch_defects() == []
        sequence_numbers = []
        for topic, message in subscription:
            if topic == "cell":
                sequence_numbers.append(message["seq"])
            if message["t_ns"] > flood_end_ns:
                break
    assert "more than 20 requests in a second" in errors
    assert sequence_numbers == list(range(sequence_numbers[0], sequence_numbers[-1] + 1))
    assert len(sequence_numbers) > 10
    assert len(list(jobs_dir.glob("2*"))) - initial_job_count < 39
