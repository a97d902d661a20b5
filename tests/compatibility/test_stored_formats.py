"""Files that release 0.1.0 wrote are read in full, and are written the same way today."""

import csv
import hashlib
import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from mcap.reader import make_reader

from inspector.config.devices import YokeDevice
from inspector.config.loader import load_config
from inspector.messages import Defect
from inspector.messages.recorded import RECORDING_SCHEMAS
from inspector.optic.look import Look
from inspector.pipeline.odometry import MapPose
from inspector.report.schema import Report
from inspector.ring.preparation import Preparation
from inspector.ring.readings import serialize_readings
from inspector.service.coils.duty_cycle import DutyCycleLimiter
from inspector.service.coils.shutdown import load_last_config, save_last_config
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.storage import function_checks, quota
from inspector.storage.calibrations import load_calibration, save_calibration
from inspector.storage.job_header import build_model_cards, compute_ring_digest
from inspector.storage.job_index import find_job, read_job_summary
from inspector.storage.job_store import JobStore, PendingWrites, decode_cell_rows, encode_cell_rows, read_job
from inspector.storage.recording_codec import encode_pose
from inspector.storage.recording_reader import DetectionReset, RecordingReader
from inspector.storage.recording_writer import RecordingWriter
from inspector_models.bundle import read_manifest

BEFORE_FIRST_CELL = (-1, 0, 0)
INPUT_TOPICS = ("/reading", "/pose", "/frame", "/look")


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def read_header(job_directory):
    with read_job(job_directory) as store:
        return store.read_header()


def dump_database(path):
    """Return the format version, and each table's column definitions and rows, without the product's code."""
    with closing(sqlite3.connect(path)) as connection:
        tables = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return connection.execute("PRAGMA user_version").fetchone(), {
            table: (
                connection.execute(f"PRAGMA table_info({table})").fetchall(),
                connection.execute(f"SELECT * FROM {table}").fetchall(),
            )
            for table in tables
        }


def dump_recording(path):
    """Return the metadata, the schemas and the messages by topic, without the product's code."""
    schemas, messages = {}, {}
    with path.open("rb") as file:
        reader = make_reader(file)
        for schema, channel, message in reader.iter_messages(log_time_order=False):
            schemas[channel.topic] = (schema.name, json.loads(schema.data))
            messages.setdefault(channel.topic, []).append(json.loads(message.data))
        return {record.name: record.metadata for record in reader.iter_metadata()}, schemas, messages


def test_job_is_read_in_full(job_directory, read_sample, assert_extends):
    with read_job(job_directory) as store:
        rows = store.read_cell_rows_after(BEFORE_FIRST_CELL, 10**6)
        cells = decode_cell_rows(rows)
        columns = (cells.keys, cells.mean_probabilities, cells.smoothed_probabilities, cells.reading_counts)
        actual = {
            "header": store.read_header().model_dump(mode="json"),
            "ended": store.read_end_time().isoformat(),
            "defects": [defect.model_dump(mode="json") for defect in store.read_defects()],
            "coverage": store.compute_coverage().model_dump(mode="json"),
            "images": [
                [image.model_dump(mode="json"), compute_sha256(jpeg)]
                for image, jpeg in store.iterate_images()
            ],
            "magnetised_positions": store.read_magnetised_positions(),
            "trajectory_points": store.read_trajectory_points(),
            "track_segments": [
                [
                    segment.frame,
                    segment.first_sample_number,
                    segment.reason,
                    segment.points_mm,
                    segment.is_low_snr,
                ]
                for segment in store.read_track_segments()
            ],
            "last_sample_index": store.read_last_sample_index(),
            "cell_count": len(rows),
            "cell_digests": [compute_sha256(json.dumps(column.tolist()).encode()) for column in columns],
            "summary": read_job_summary(job_directory).model_dump(mode="json"),
        }
    assert_extends(actual, read_sample("expected-job.json"))


def test_job_is_written_with_the_same_tables_and_rows(job_directory, tmp_path):
    released = dump_database(job_directory / "job.sqlite")
    _, defect_rows = released[1]["defects"]
    with read_job(job_directory) as store:
        writes = PendingWrites(
            defects=[Defect.model_validate_json(defect_json) for _, _, defect_json in defect_rows],
            images=list(store.iterate_images()),
            magnetised_positions=store.read_magnetised_positions(),
            trajectory_points=store.read_trajectory_points(),
            track_segments=store.read_track_segments(),
            cells=encode_cell_rows(decode_cell_rows(store.read_cell_rows_after(BEFORE_FIRST_CELL, 10**6))),
            ended=store.read_end_time(),
        )
    with closing(JobStore.open_for_writing(tmp_path / "copy", read_header(job_directory))) as store:
        store.save_writes(writes)
    assert all(rows for _, rows in released[1].values())
    assert dump_database(tmp_path / "copy/job.sqlite") == released


def test_recording_is_read_in_full_and_written_with_the_same_messages(job_directory, tmp_path):
    reader, batches = RecordingReader(job_directory), []
    buffer = RecordingBuffer(SimpleNamespace(send_message=lambda _, batch: batches.append(batch) or True))
    buffer.select_job(reader.header)
    released_metadata, _, released_messages = dump_recording(job_directory / "recording-0001.mcap")
    pose_times_ns = (message["t_ns"] for message in released_messages["/pose"])
    for event in reader:
        if isinstance(event, MapPose):
            buffer.add_entry("pose", next(pose_times_ns), encode_pose(event))
        elif isinstance(event, Look):
            buffer.add_look(event)
        elif not isinstance(event, DetectionReset):
            buffer.add_readings(serialize_readings(event))
    buffer.flush_batches()
    path, run_id = tmp_path / "copy.mcap", released_metadata["job"]["run"]
    with closing(RecordingWriter(path, batches[0].header_json, run_id, RECORDING_SCHEMAS)) as writer:
        for batch in batches:
            for entry in batch.entries:
                writer.write_entry(batch.batch_number, *entry)

    metadata, _, messages = dump_recording(path)
    for frame in messages["/frame"] + released_messages["/frame"]:
        assert frame.pop("timestamp").keys() == {"sec", "nsec"}  # wall-clock time, which differs
    assert metadata == released_metadata
    assert messages == {topic: released_messages[topic] for topic in INPUT_TOPICS}
    assert (reader.warnings, reader.has_ended) == ([], True)
    with read_job(job_directory) as store:
        assert list(reader.defects.values()) == store.read_defects()


def test_recording_schemas_keep_their_names_and_keys(job_directory, assert_extends):
    _, released_schemas, _ = dump_recording(job_directory / "recording-0001.mcap")
    assert len(released_schemas) == 9
    for topic, (name, released_schema) in released_schemas.items():
        schema = RECORDING_SCHEMAS[topic.removeprefix("/")]
        assert schema["title"] == name
        assert_extends(schema, released_schema)


def test_recording_replays_to_the_same_defects(job_directory, read_sample, invoke_inspector, assert_extends):
    (result,) = invoke_inspector("replay", job_directory, "--json").lines
    released = read_sample("expected-output.json")["replay"]
    assert (len(released["defects"]), released["same_as_live"]) == (2, True)
    assert_extends(result, released, ignored_keys={"source", "warnings"})
    assert len(result["warnings"]) == len(released["warnings"])


def test_report_of_the_job_has_the_same_data(
    job_directory, tmp_path, read_sample, invoke_inspector, assert_extends
):
    (result,) = invoke_inspector("report", job_directory, "--out", tmp_path, "--json").lines
    released = read_sample("expected-output.json")
    text_keys = {"headline", "statements", "cautions", "cause"}
    assert_extends(result, released["report"], ignored_keys={"source", "files", *text_keys})
    stem = f"report-{job_directory.name}"
    report = json.loads((tmp_path / f"{stem}.json").read_text())
    assert_extends(
        report, read_sample("report.json"), ignored_keys={"reported", "report_version", *text_keys}
    )
    for name, released_text in released["csv"].items():
        rows, released_rows = (
            list(csv.DictReader(text.splitlines(keepends=True)))
            for text in ((tmp_path / f"{stem}-{name}.csv").read_text("utf-8-sig"), released_text)
        )
        for row in released_rows:
            if row.get("field") in ("verdict", "statement", "caution"):
                del row["value"]
        assert_extends(rows, released_rows, ignored_keys=text_keys)


def test_report_json_is_read_in_full(sample_directory):
    text = (sample_directory / "report.json").read_text()
    assert json.loads(Report.model_validate_json(text).model_dump_json()) == json.loads(text)


def test_calibration_is_read_in_full_and_written_identically(job_directory, read_sample):
    config, jobs_dir = read_header(job_directory).config, job_directory.parent
    config = config.model_copy(update={"service": config.service.model_copy(update={"jobs_dir": jobs_dir})})
    calibration = load_calibration(config)
    assert calibration.model_dump(mode="json") == read_sample("jobs/calibrations/00001.json")
    path = save_calibration(config, calibration)
    assert path == jobs_dir / "calibrations/00002.json"
    assert path.read_text() == path.with_name("00001.json").read_text()


def test_function_check_digest_still_matches(job_directory):
    header, check = read_header(job_directory), function_checks.read_check_after(job_directory)
    digest = compute_ring_digest(header.config, header.calibration, build_model_cards(header.config))
    assert check.means == header.check_before.means == digest
    assert function_checks.is_valid_for(check, header, header.started)


def test_function_check_is_read_in_full_and_written_identically(job_directory):
    jobs_dir = job_directory.parent
    check = function_checks.read_latest_check(jobs_dir)
    paths = (jobs_dir / "latest-check.json", job_directory / "check-after.json")
    released_texts = [path.read_text() for path in paths]
    for path in paths:
        path.unlink()
    assert function_checks.save_check(jobs_dir, check, job_directory.name) == [job_directory.name]
    assert [path.read_text() for path in paths] == released_texts


def test_configuration_and_last_run_are_read_in_full(sample_directory, tmp_path, monkeypatch):
    config = load_config(sample_directory / "robot.toml")
    monkeypatch.setenv("STATE_DIRECTORY", str(sample_directory))
    assert load_last_config() == config
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    save_last_config(config)
    assert (tmp_path / ".last-run.json").read_text() == (sample_directory / ".last-run.json").read_text()


def test_duty_file_is_read_and_written_with_the_same_keys(sample_directory, read_sample):
    released = read_sample("jobs/.yoke-duty")
    ((start_s, end_s),) = released["spans_s"]
    # This duty allows 1 s of earlier on-time in the window. After a reboot, the stored span ends at time 0.
    limiter = DutyCycleLimiter(sample_directory / "jobs", YokeDevice(port="unused", max_duty=0.05))
    assert limiter.compute_cooldown_s(0) == 179
    limiter.record_switch_on(10)
    limiter.record_switch_off(12)
    content = (sample_directory / "jobs/.yoke-duty").read_bytes()
    record = json.loads(content)
    assert len(content) == 8192
    assert record == released | {"boot_id": record["boot_id"], "spans_s": [[start_s - end_s, 0], [10, 12]]}


def test_markers_identify_the_latest_job_and_automatic_jobs(job_directory):
    jobs_dir = job_directory.parent
    assert find_job(None, jobs_dir) == find_job("sample", jobs_dir) == job_directory
    (marker_path,) = jobs_dir.glob("*/.unrequested")
    # Without the marker, the newest job's recording would be protected, and the sample's would be deleted.
    automatic_directory = marker_path.parent.rename(jobs_dir / "9999")
    (automatic_directory / "recording-0001.mcap").write_bytes(bytes(10))
    result = quota.enforce_quota(jobs_dir, quota.measure_recording_bytes(job_directory), [], [])
    assert result.removed_job_ids == [automatic_directory.name]


def test_model_manifest_is_read_in_full(sample_directory, read_sample):
    manifest, released = read_manifest(sample_directory), read_sample("manifest.json")
    assert manifest.model_dump(mode="json") == released
    preparation = Preparation.model_validate(manifest.preparation).model_dump(mode="json")
    assert preparation == released["preparation"]
