"""What is recorded, how it is replayed, and how the recorder handles crashes and the quota."""

import json
import os
import shutil
import signal
import time
from base64 import b64decode
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from inspector.bench.witness import unaccounted, wait_until_ready
from inspector.client import Subscription
from inspector.messages import JobResult
from inspector.messages.recorded import RECORDING_SCHEMAS
from inspector.ring.mapping.cell_map import CellBounds
from inspector.service.ipc.messages import JobClosed, RecordingBatch
from inspector.service.workers.recorder import Recorder
from inspector.storage.job_index import read_job_summary
from inspector.storage.job_store import read_job
from inspector.storage.quota import list_recording_files
from inspector.storage.recording_writer import RecordingWriter, is_recording_finished, repair_recording
from inspector_models.flaw import STOCK_FLAWS, Planted

SLOTS = [Planted(STOCK_FLAWS["triangle"], 130, 2, 60), Planted(STOCK_FLAWS["far"], 175, -1, 100)]
REQUESTED_HEADER, UNREQUESTED_HEADER = '{"requested": true}', '{"requested": false}'
POSE = {"frame": 0, "x_mm": 1.0, "y_mm": 2.0, "heading_deg": 0.0}


class RecordedJob(NamedTuple):
    directory: Path
    result: JobResult
    published_pngs: list[bytes]


def read_messages(path, topic=None):
    """Uses the standard MCAP reader, which rejects an unfinished file."""
    with path.open("rb") as file:
        messages = make_reader(file, validate_crcs=True).iter_messages(topic and [topic])
        return [(schema, channel.topic, json.loads(message.data)) for schema, channel, message in messages]


def open_recorder(jobs_dir, quota_bytes=10**9):
    return closing(Recorder(jobs_dir, quota_bytes, "run", RECORDING_SCHEMAS))


def make_pose_batch(job_id, t_ns=1):
    return RecordingBatch(job_id, REQUESTED_HEADER, 1, [("pose", t_ns, POSE)])


def make_frame_batch(job_id, header_json=REQUESTED_HEADER):
    return RecordingBatch(job_id, header_json, 1, [("frame", 1, {"png": os.urandom(20_000)})])


@pytest.fixture(scope="module")
def recorded_job(tmp_path_factory, open_bench, scan_until_found):
    """A job of the real service, with two defects and one look."""
    jobs_dir = tmp_path_factory.mktemp("jobs")
    with (
        open_bench(SLOTS, settings={"service": {"jobs_dir": jobs_dir}}) as (bench, client, robot),
        closing(Subscription(bench.config.service.pixels)) as pixel_subscription,
    ):
        job_id = client.start_job("floor", asset="tank 4")
        scan_until_found(client, robot, 205, count=2)
        assert robot.look_at(130, 2, 150).error is None
        published_pngs = [next(pixel_subscription)[1]["png"] for _ in range(2)]
        assert client.fetch_picture()[1].startswith(b"\xff\xd8")
        result = client.end_job()
    return RecordedJob(jobs_dir / job_id, result, published_pngs)


def test_recording_holds_inputs_results_and_settings_as_json_with_schemas(recorded_job):
    (path,) = list_recording_files(recorded_job.directory)
    messages = read_messages(path)
    assert {topic for _, topic, _ in messages} == {f"/{kind}" for kind in RECORDING_SCHEMAS}
    for schema, _, record in messages:
        assert schema.encoding == "jsonschema"
        assert set(record) - {"t_ns"} <= set(json.loads(schema.data)["properties"])
    frames = [b64decode(record["data"]) for _, topic, record in messages if topic == "/frame"]
    assert frames[:2] == recorded_job.published_pngs
    assert cv2.imdecode(np.frombuffer(frames[0], np.uint8), cv2.IMREAD_UNCHANGED).shape == (676, 676)
    last_revisions = {record["id"]: record["revision"] for _, topic, record in messages if topic == "/defect"}
    assert last_revisions == {defect.id: defect.revision for defect in recorded_job.result.defects}
    with path.open("rb") as file:
        header = json.loads(next(make_reader(file).iter_metadata()).metadata["header"])
    assert header["config"]["rig"]["ring"]["sensor_radius_mm"] == 10
    assert [len(digest) for digest in header["models"]["ring"]["sha256"].values()] == [64, 64]
    assert (header["plan"]["asset"], header["calibration"]["ring"]) == ("tank 4", None)


@pytest.mark.parametrize("command", ["replay", "analyze"])
def test_recording_reproduces_the_live_defects_and_coverage(recorded_job, invoke_inspector, command):
    job_directory, result, _ = recorded_job
    live_defects = [
        defect.model_dump(mode="json", exclude={"job", "saved"})
        for defect in result.defects
        if defect.status == "active"
    ]
    for line in invoke_inspector(
        command, job_directory, *list_recording_files(job_directory), "--json"
    ).lines:
        assert line["defects"] == live_defects
        assert line["coverage"]["inspected_mm2"] == pytest.approx(result.coverage.inspected_mm2, abs=1)
        assert line.get("same_as_live", True)
        assert not any("recording" in warning for warning in line["warnings"])
    assert any(defect["shape"] for defect in live_defects)


def test_replay_with_another_model_is_saved_as_a_new_job(recorded_job, run_inspector, tmp_path):
    options = ("--model", "paper-slots", "--out", tmp_path, "--json")
    (line,) = run_inspector("replay", recorded_job.directory, *options).lines
    assert not line["same_models"]
    (new_job_directory,) = tmp_path.iterdir()
    with read_job(new_job_directory) as store:
        header = store.read_header()
        assert (header.replay_of, header.models["ring"].name) == (recorded_job.directory.name, "paper-slots")
        assert len(store.read_cells_within(CellBounds(0, 100, 150, -2, 3)).keys) > 20
        assert len(list(store.iterate_images())) == 1
    assert read_job_summary(new_job_directory).defects == len(line["defects"]) >= 1


def test_replay_rejects_other_files_and_warns_about_a_truncated_recording(
    recorded_job, invoke_inspector, tmp_path
):
    content = list_recording_files(recorded_job.directory)[0].read_bytes()
    (tmp_path / "truncated.mcap").write_bytes(content[: len(content) // 20])
    (tmp_path / "text.mcap").write_text("t_s,x_mm\n" * 9)
    paths = [tmp_path / "truncated.mcap", tmp_path / "text.mcap", tmp_path / "none.mcap", tmp_path]
    truncated_line, *error_lines = invoke_inspector("replay", *paths, "--json", status=2).lines
    assert "unfinished or damaged" in truncated_line["warnings"][0]
    for line, cause in zip(
        error_lines, ["not a recording", "No such file", "holds no recording"], strict=True
    ):
        assert cause in line["error"]


def test_crash_loses_at_most_a_second_of_the_recording_and_the_next_start_repairs_it(
    start_bench, scan_until_found, wait_until, invoke_inspector
):
    bench, client, robot = start_bench(SLOTS[:1], optic=False)
    job_directory = bench.config.service.jobs_dir / client.start_job()
    scan_until_found(client, robot, 170)
    # All processes are frozen first, so that the recorder cannot react to the death of the others.
    os.killpg(bench.service.pid, signal.SIGSTOP)
    killed_ns = time.monotonic_ns()
    os.killpg(bench.service.pid, signal.SIGKILL)
    bench.service.join()
    (first_path,) = list_recording_files(job_directory)
    assert not is_recording_finished(first_path)

    bench.start_service()
    wait_until(lambda: is_recording_finished(first_path), 60)
    assert killed_ns - read_messages(first_path, "/reading")[-1][2]["t_ns"] < 1e9
    wait_until_ready(client)
    result = client.end_job()
    wait_until(
        lambda: len(paths := list_recording_files(job_directory)) == 2 and is_recording_finished(paths[1])
    )
    (line,) = invoke_inspector("replay", job_directory, "--json").lines
    # The replay also has the readings that awaited their window at the crash, so its sizing may differ.
    (replayed_defect,), (live_defect,) = line["defects"], line["live_defects"]
    assert replayed_defect["id"] == live_defect["id"]
    assert replayed_defect["x_mm"] == pytest.approx(live_defect["x_mm"], abs=2)
    assert "restarted" in line["warnings"][0]
    assert unaccounted(SLOTS[:1], result.defects, result.coverage) == []


@pytest.fixture(scope="module")
def unfinished_recording(tmp_path_factory):
    """Its path, its content, and its size in bytes after each message."""
    path = tmp_path_factory.mktemp("unfinished") / "recording.mcap"
    writer, synced_sizes = RecordingWriter(path, "{}", "run", RECORDING_SCHEMAS), []
    for t_ns in range(20):
        writer.write_entry(1, "pose", t_ns, POSE)
        writer.sync_to_disk()
        synced_sizes.append(path.stat().st_size)
    content = path.read_bytes()
    writer.close()
    return path, content, synced_sizes


@given(fraction=st.floats(0, 1), tail=st.sampled_from([b"", bytes(4096), b"\xff" * 300]))
def test_repair_of_a_file_truncated_anywhere_keeps_every_synced_message(unfinished_recording, fraction, tail):
    path, content, synced_sizes = unfinished_recording
    size = int(fraction * len(content))
    path.write_bytes(content[:size] + tail)
    repair_recording(path)
    times_ns = [record["t_ns"] for _, _, record in read_messages(path)]
    assert times_ns == list(range(len(times_ns)))
    assert len(times_ns) >= sum(synced_size <= size for synced_size in synced_sizes)


def test_quota_removes_the_oldest_recording_with_a_warning_and_keeps_its_defects(
    recorded_job, tmp_path, invoke_inspector
):
    directories = [shutil.copytree(recorded_job.directory, tmp_path / name) for name in ("1-old", "2-newer")]
    recording_bytes = read_job_summary(directories[0]).recording_bytes
    with open_recorder(tmp_path, int(1.5 * recording_bytes)) as recorder:
        recorder.handle_message(make_pose_batch("3-open"), now_s=0)
        recorder.run_maintenance(now_s=0)
        (warning,) = recorder.list_warnings(now_s=1)
        assert (warning.code, "1-old" in warning.message, recorder.error) == ("recording_removed", True, None)
    old_summary, newer_summary = map(read_job_summary, directories)
    assert (old_summary.recording_removed, old_summary.recording_bytes) == (True, 0)
    assert old_summary.defects == newer_summary.defects == 2
    assert newer_summary.recording_bytes == recording_bytes
    assert "the quota has removed" in invoke_inspector("replay", directories[0], status=2).stderr


def test_recording_stops_when_one_job_fills_the_quota_and_resumes_with_the_next_job(tmp_path):
    with open_recorder(tmp_path, 10_000) as recorder:
        recorder.handle_message(make_frame_batch("1"), now_s=0)
        recorder.run_maintenance(now_s=0)
        assert recorder.error.code == "recording_quota_reached"
        assert "recordings_quota_mb" in recorder.error.message
        assert len(read_messages(*list_recording_files(tmp_path / "1"))) == 1
        recorder.handle_message(JobClosed("1"), now_s=1)
        recorder.run_maintenance(now_s=10)
        assert list_recording_files(tmp_path / "1")
        recorder.handle_message(make_pose_batch("2"), now_s=11)
        assert recorder.error is None
    assert len(read_messages(*list_recording_files(tmp_path / "2"))) == 1


def test_long_job_is_split_into_several_files(tmp_path):
    with open_recorder(tmp_path) as recorder:
        for minute in range(70):
            recorder.handle_message(make_pose_batch("job", t_ns=minute), now_s=60 * minute)
    assert [len(read_messages(path)) for path in list_recording_files(tmp_path / "job")] == [31, 31, 8]


def test_quota_removes_the_recording_of_an_idle_service_before_that_of_a_requested_job(tmp_path):
    jobs = [("1", REQUESTED_HEADER), ("2", REQUESTED_HEADER)] + [("3", UNREQUESTED_HEADER)] * 20
    with open_recorder(tmp_path, 100_000) as recorder:
        for hour, (job_id, header_json) in enumerate(jobs):
            recorder.handle_message(make_frame_batch(job_id, header_json), 3600 * hour)
            recorder.handle_message(
                JobClosed(job_id if header_json == REQUESTED_HEADER else "none"), 3600 * hour
            )
            recorder.run_maintenance(3600 * hour)
        assert recorder.error is None
    assert [len(list_recording_files(tmp_path / job_id)) for job_id in "123"] == [1, 1, 2]


@pytest.mark.parametrize(("lost_index", "expected_warning"), [(1, "lacks part"), (2, "stops before")])
def test_replay_warns_about_a_lost_batch(
    make_header, tmp_path, invoke_inspector, lost_index, expected_warning
):
    entries = [("pose", 1, POSE), ("pose", 2, POSE), ("end", 3, {})]
    header_json = make_header().model_dump_json()
    batches = [RecordingBatch("job", header_json, number, [entry]) for number, entry in enumerate(entries, 1)]
    del batches[lost_index]
    with open_recorder(tmp_path) as recorder:
        for batch in batches:
            recorder.handle_message(batch, now_s=0)
    assert expected_warning in invoke_inspector("replay", tmp_path / "job", "--json").lines[0]["warnings"][0]
