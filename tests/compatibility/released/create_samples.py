"""Create the samples. It imports the internals of release 0.1.0, so it runs only with that release.

Usage: python create_samples.py SAMPLE_DIRECTORY, where SAMPLE_DIRECTORY holds only robot.toml.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import closing, redirect_stdout
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path

import msgpack
import zmq

import inspector.service.duty
import inspector.service.jobs
from inspector.bench.as_built import AS_CONFIGURED
from inspector.bench.bench import emulated_devices
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready
from inspector.calibration import Calibration
from inspector.client import Refused, ServiceSilent, Subscription, lines
from inspector.config import load_config
from inspector.files.calibrations import camera_settings, ring_settings
from inspector.files.job import cells_of, read_job
from inspector.files.jobs import summary
from inspector.messages import Area, FunctionCheck, json_schemas
from inspector.service import last_run
from inspector_models.bundle import bundle_folder
from inspector_models.flaw import STOCK_FLAWS, Planted

# At module level, so that it also applies in the service's spawned processes.
BOOT_ID = "00000000-0000-0000-0000-000000000000"
inspector.service.duty.boot_id = inspector.service.jobs.boot_id = lambda: BOOT_ID

FLAWS = [Planted(STOCK_FLAWS["rectangle"], 130, 2, 60), Planted(STOCK_FLAWS["triangle"], 160, -1, 100)]
SETTINGS = {
    "devices": {"camera": {"width_px": 170, "height_px": 170, "um_per_px": 70}},
    "page": {"token_file": "/var/lib/magnetic-inspector/page-token"},
}


def shorten(value, max_length):
    """Return `value` with lists cut to `max_length` items, and bytes as the hex of their first four."""
    if isinstance(value, bytes):
        return {"$bytes": value[:4].hex()}
    if isinstance(value, dict):
        return {key: shorten(item, max_length) for key, item in value.items()}
    if isinstance(value, list) and len(value) > 32:
        value = value[:max_length]
    return [shorten(item, max_length) for item in value] if isinstance(value, list) else value


class ControlTap:
    """Replaces the client's msgpack module, and retains each command and each reply."""

    def __init__(self):
        self.exchanges, self._pending = {}, {}

    def packb(self, command):
        name = "_".join(filter(None, (command["op"], command.get("what"), command.get("job"))))
        exchange = {"command": command, "reply": None}
        if not self.exchanges.get(name, exchange)["reply"]:
            self.exchanges[name] = exchange
        self._pending[threading.get_ident(), command.get("tag")] = exchange
        return msgpack.packb(command)

    def unpackb(self, body):
        message = msgpack.unpackb(body)
        if "tag" in message:
            self._pending[threading.get_ident(), message["tag"]]["reply"] = message
        return message


def build_calibration(config):
    now = datetime.now(UTC)
    flat_field = [[1 + (row - column) % 3 / 1000 for column in range(32)] for row in range(32)]
    return Calibration(
        ring={"date": now, "made_for": ring_settings(config), "coil_strength": 1.01, "radius_scale": 0.995},
        poses={"date": now, "delay_ms": 1.5},
        camera={"date": now, "made_for": camera_settings(config), "um_per_px": 70, "flat_field": flat_field},
    )


def build_check(found_depth_mm):
    return FunctionCheck(
        date=datetime.now(UTC),
        expected_depth_mm=1,
        tolerance_mm=0.2,
        found_depth_mm=found_depth_mm,
        problem=None,
    )


def run_job(bench):
    """Run one job. Return its id, one message of each topic, and one exchange for each command."""
    tap = lines.msgpack = ControlTap()
    service = bench.config.service
    subscriptions = [
        Subscription(service.publish, timeout_s=0.2),
        Subscription(service.pixels, timeout_s=0.2),
    ]
    with bench.connect() as client, Robot(bench, client) as robot:
        wait_until_ready(client)
        client.calibrate(build_calibration(bench.config))
        client.record_check(build_check(1.05))
        client.ensure_job("ignored")
        client.snapshot()
        area = Area(outline_mm=[(0, -4), (180, -4), (180, 12), (0, 12)])
        job = client.start_job(
            "sample", area, True, asset="tank 4", operator="Süd", datum="weld", notes="a\nb"
        )
        robot.move_to(180, 0, 50)
        assert robot.look_at(130, 2, 150).error is None
        assert len(client.end_job().defects) == 2
        client.record_check(build_check(0.95))
        for fetch in ("defects", "map", "coverage", "picture", "summary", "jobs"):
            getattr(client, f"fetch_{fetch}")()
        try:
            client.fetch_defects("absent")
        except Refused:
            client.about()
        client.coils_off()
    bench.close()
    topics = {}
    for subscription in subscriptions:
        try:
            for topic, message in subscription:
                if topic not in topics or (message["job"] == job and message.get("p_defect", 0) is not None):
                    topics[topic] = message
        except ServiceSilent:
            subscription.close()
    return job, topics, tap.exchanges


def run_command(*arguments):
    from inspector.cli.main import app

    with redirect_stdout(StringIO()) as output:
        app([*arguments, "--json"], standalone_mode=False)
    return json.loads(output.getvalue())


def describe_job(job_directory):
    """Return all that the release reads from `job_directory`."""
    with read_job(job_directory) as store:
        rows = store.cell_rows_after((-1, 0, 0), 10**6)
        cells = cells_of(rows)
        return {
            "header": store.header().model_dump(mode="json"),
            "ended": store.ended().isoformat(),
            "defects": [defect.model_dump(mode="json") for defect in store.defects()],
            "coverage": store.coverage().model_dump(mode="json"),
            "images": [
                [image.model_dump(mode="json"), hashlib.sha256(jpeg).hexdigest()]
                for image, jpeg in store.pictures()
            ],
            "magnetised_positions": store.magnetised(),
            "trajectory_points": store.visits(),
            "track_segments": [
                [stroke.frame, stroke.first_stride, stroke.reason, stroke.points_mm.tolist(), stroke.faint]
                for stroke in store.strokes()
            ],
            "last_sample_index": store.last_stride(),
            "cell_count": len(rows),
            "cell_digests": [
                hashlib.sha256(json.dumps(column.tolist()).encode()).hexdigest()
                for column in (cells.keys, cells.own, cells.updated, cells.counts)
            ],
            "summary": summary(job_directory).model_dump(mode="json"),
        }


def write_json(path, value):
    """One line for each top-level key, which keeps the files small."""
    entries = (f"{json.dumps(key)}: {json.dumps(item, ensure_ascii=False)}" for key, item in value.items())
    path.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def create_samples(output_directory):
    # Relative paths keep this computer's directories out of the job's header.
    os.chdir(tempfile.mkdtemp())
    Path("bench").mkdir()
    with emulated_devices(Path("bench"), FLAWS, 0, True, True, SETTINGS, AS_CONFIGURED) as bench:
        bench.start_service()
        with closing(bench):
            job, topics, exchanges = run_job(bench)
    zmq.Context.instance().destroy()
    jobs = Path("bench/jobs")
    report = run_command("report", str(jobs / job), "--out", "report")
    replay = run_command("replay", str(jobs / job))
    assert replay["same_as_live"]

    names = [f"{job}/{name}" for name in ("job.sqlite", "recording-0001.mcap", "check-after.json")]
    names += ["calibrations/00001.json", "latest-check.json", "latest", ".yoke-duty", ".coils-held-off"]
    names.append(max(jobs.glob("*/.unrequested")).relative_to(jobs))
    for name in names:
        (output_directory / "jobs" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(jobs / name, output_directory / "jobs" / name)
    shutil.copyfile(f"report/report-{job}.json", output_directory / "report.json")
    shutil.copyfile(bundle_folder("ring", "default") / "manifest.json", output_directory / "manifest.json")
    config = load_config(output_directory / "robot.toml")
    os.environ["STATE_DIRECTORY"] = str(output_directory)
    last_run.remember(config)

    csv_files = {
        path.stem.rpartition("-")[2]: path.read_text("utf-8-sig") for path in Path("report").glob("*.csv")
    }
    write_json(output_directory / "expected-job.json", describe_job(jobs / job))
    write_json(
        output_directory / "expected-output.json", {"replay": replay, "report": report, "csv": csv_files}
    )
    write_json(output_directory / "topics.json", shorten(topics, 2))
    write_json(output_directory / "commands.json", shorten(exchanges, 2))
    write_json(output_directory / "schemas.json", json_schemas())


if __name__ == "__main__":
    create_samples(Path(sys.argv[1]).resolve())
