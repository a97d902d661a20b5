"""The client and the documented examples of release 0.1.0, against the present service."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

from inspector.client import Refused, Subscription
from inspector_models.flaw import STOCK_FLAWS, Planted

RELEASED_COMMIT = "c4aacd7"
PNG_MAGIC, JPEG_MAGIC = "89504e47", "ffd8"


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    command = ["git", "archive", RELEASED_COMMIT, "--", "*.py", "*.toml", "*.md"]
    try:
        archive = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, check=True
        ).stdout
    except FileNotFoundError, subprocess.CalledProcessError:
        pytest.skip(f"git cannot provide the released commit {RELEASED_COMMIT}")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(directory)
    return directory


def read_python_example(path):
    (code,) = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    return code


@contextmanager
def run_python(*arguments, **options):
    with subprocess.Popen(
        [sys.executable, "-u", *arguments], stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_released_client(released_directory, service):
    """Yield a function that evaluates an expression in the released client's process."""
    search_path = os.pathsep.join(str(released_directory / name) for name in ("", "drivers", "models"))
    script = Path(__file__).with_name("released") / "serve_client.py"
    environment = os.environ | {"PYTHONPATH": search_path}
    with run_python(
        script, service.publish, service.control, stdin=subprocess.PIPE, env=environment
    ) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        assert evaluate("inspector.__file__").startswith(str(released_directory))
        yield evaluate
        process.stdin.close()
        assert process.wait() == 0  # after `Client.close`


def run_readme_example(released_directory, service):
    """The example connects to the default endpoints, so the defaults are changed rather than its text."""
    preamble = (
        "from inspector.client import Client\n"
        f"Client.__init__.__defaults__ = {service.publish!r}, {service.control!r}, "
        "*Client.__init__.__defaults__[2:]\n"
    )
    return run_python("-c", preamble + read_python_example(released_directory / "README.md"))


def test_every_released_client_method_works_after_an_upgrade(
    released_directory, sample_directory, read_sample, start_bench, scan_until_found
):
    """One scenario, because each step needs the state before it and a bench takes seconds to start."""
    released_job, released_topics = read_sample("expected-job.json"), read_sample("topics.json")
    header = released_job["header"]
    settings = {
        "devices": {"camera": header["config"]["devices"]["camera"]},
        "service": {"jobs_dir": str(sample_directory / "jobs")},
    }
    bench, client, robot = start_bench([Planted(STOCK_FLAWS["rectangle"], 130, 2, 90)], settings=settings)
    service = bench.config.service
    with ExitStack() as stack:
        readme_process = stack.enter_context(run_readme_example(released_directory, service))
        pixels = stack.enter_context(closing(Subscription(service.pixels, timeout_s=15)))
        evaluate = stack.enter_context(run_released_client(released_directory, service))

        # The state that the release left on disk.
        assert evaluate("client.about()")["calibration"] == header["calibration"]
        assert evaluate(f"client.fetch_summary({header['job']!r})") == released_job["summary"]
        assert "held off" in evaluate("client.look()")["refused"]
        with pytest.raises(Refused) as refusal:
            client.look()
        assert refusal.value.code == "coils_held_off"

        calibration = {"poses": {"date": datetime.now(UTC).isoformat(), "delay_ms": 1}}
        assert evaluate(f"client.calibrate(Calibration(**{calibration}))").endswith("00002.json")
        automatic_job_id = evaluate("client.ensure_job('ignored')")
        assert evaluate("client.snapshot()").startswith(PNG_MAGIC)
        plan = header["plan"]
        job_id = evaluate(f"client.start_job(new_plate=True, **{plan} | {{'area': Area(**{plan['area']})}})")
        assert evaluate("client.fetch_picture()") is None

        evaluate("(subscription := client.subscribe()) and next(subscription)")
        scan_until_found(client, robot, 170)
        robot.move_to(170, 2)  # the camera is 40 mm behind the ring
        image = evaluate("client.look(0, 0.3)")
        assert (image["error"], image["current_a"]) == (None, 0.3)
        assert re.match(r"defect 1 is active at \(1(29|30)\.", readme_process.stdout.readline())
        defect = evaluate("next(client.defects())")
        assert (defect["job"], defect["id"], defect["x_mm"]) == (job_id, 1, pytest.approx(130, abs=1))
        published = evaluate(f"collect_topics(subscription, {list(released_topics.keys() - {'pixels'})})")
        published["pixels"] = next(pixels)[1]
        for topic, released_message in released_topics.items():
            assert published[topic].keys() >= released_message.keys(), topic

        result = evaluate("client.end_job()")
        assert (result["job"], result["saved"]) == (job_id, True)
        assert evaluate("client.fetch_defects()") == result["defects"] != []
        assert evaluate("client.fetch_coverage()") == result["coverage"]
        cells = evaluate("client.fetch_map()")
        assert max(cells["p_defect"]) > 0.5
        assert evaluate("list(client.fetch_map_parts(classes=False))") == [
            cells | {"p_angle": [], "p_depth": []}
        ]
        stored_image, jpeg = evaluate(f"client.fetch_picture({job_id!r})")
        assert (stored_image, jpeg[:4]) == (image, JPEG_MAGIC)
        check = header["check_before"] | {"date": datetime.now(UTC).isoformat()}
        assert evaluate(f"client.record_check(FunctionCheck(**{check}))")[:2] == [job_id, automatic_job_id]
        summaries, problems = evaluate("client.fetch_jobs()")
        assert ({summary["job"]: summary["plan"] for summary in summaries}[job_id], problems) == (plan, [])

        robot.reporting = False
        cell = evaluate("send_poses_until_applied(client, 500, 20, 0, 7)")
        assert (cell["x_mm"], cell["y_mm"]) == pytest.approx((500, 20))
        assert evaluate("client.coils_off()") is None
        assert (service.jobs_dir / ".coils-held-off").exists()

        # After a downgrade, the release must read what was written today.
        bench.close()
        stored, recorded, coverage, warnings = evaluate(f"read_job_files({str(service.jobs_dir / job_id)!r})")
        assert [defect | {"job": job_id, "saved": True} for defect in stored] == result["defects"]
        assert (recorded, coverage, warnings) == (stored, result["coverage"], [])


def test_released_manuals_bench_test_passes_unchanged(released_directory, start_bench):
    names = {}
    exec(read_python_example(released_directory / "docs/testing.md"), names)
    assert names["pytest_plugins"] == ["inspector.bench.fixtures"]
    names["test_a_hung_bus_hides_no_defect"](start_bench)
