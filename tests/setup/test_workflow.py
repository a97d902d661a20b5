"""A technician's workflow on the emulated bench, using only the commands."""

from functools import partial

import cv2
import pytest

from inspector.bench.standalone import load_running_plate

JOB_NAME = "Tank [red]3\x1b[2J"


@pytest.fixture
def invoke_on_bench(short_directory, run_in_background, invoke_inspector):
    with run_in_background("bench", "start", short_directory) as bench_process:
        assert any("ready" in line for line in bench_process.stdout)
        yield partial(invoke_inspector, "--bench", short_directory)
    assert bench_process.returncode == 0


def index_by_check(doctor_result):
    return {line["check"]: line for line in doctor_result.lines}


def test_workflow_from_a_miswired_robot_to_a_finished_job(
    short_directory, invoke_on_bench, invoke_inspector, run_inspector, run_in_background, wait_until
):
    invoke_on_bench("init")
    invoke_on_bench("init", status=2)
    invoke_inspector("bench", "fault", short_directory, "bus", "swapped", "2,3")
    faults = load_running_plate(short_directory).faults
    faults.set("ring", "magnet")
    faults.set("yoke", "open_coil")
    checks = index_by_check(invoke_on_bench("doctor", "--json", status=1))
    assert checks["sensors' places"]["advice"].endswith("channels = [0, 2, 1, 3, 4, 5, 6, 7]")
    assert "open coil" in checks["yoke current"]["advice"]
    assert [checks[name]["result"] for name in ("yoke supply", "ring's field", "picture")] == ["ok"] * 3
    invoke_inspector("bench", "mend", short_directory)
    (status,) = invoke_on_bench("status", "--json", status=1).lines
    assert (status["inspecting"], status["code"]) == (False, "service_not_running")

    with run_in_background("--bench", short_directory, "run"):
        wait_until((short_directory / "control").exists, timeout_s=60)
        faults.set("sensor5", "turned")
        checks = index_by_check(run_inspector("--bench", short_directory, "doctor", "--json", status=1))
        assert "sensor 5" in checks["sensors' orientation"]["found"]
        assert (checks["service"]["result"], checks["yoke current"]["result"]) == ("ok", "unknown")
        faults.clear()
        assert "service is running" in invoke_on_bench("init", short_directory / "copy.toml").stdout

        job_options = ("--area", "0,0 60,20", "--asset", "T3", "--json")
        (started_job,) = invoke_on_bench("job", "start", JOB_NAME, *job_options).lines
        assert "--end-open" in invoke_on_bench("job", "start", "another", status=1).stderr
        assert "at 0,6" in invoke_inspector("bench", "scan", short_directory, "0,0", "30,6").stdout
        invoke_inspector("bench", "aim", short_directory, "22.4,9.3", "--direction-deg", 160)
        image_path = short_directory / "look.jpg"
        look_options = ("--direction-deg", 160, "--json", "--save", image_path)
        (look,) = run_inspector("--bench", short_directory, "look", *look_options).lines
        assert look["shape"] == "rectangle"
        assert cv2.imread(str(image_path)).std() > 5

        assert "holds them off" in invoke_on_bench("coil-off").stdout
        status_text = invoke_on_bench("status").stdout
        assert "NOT INSPECTING" in status_text and "yoke off" in status_text and "\x1b" not in status_text
        assert "NOT inspected" in invoke_on_bench("job", "end").stdout
        invoke_on_bench("job", "end", status=1)

    (job,) = run_inspector("--bench", short_directory, "job", "list", "--json").lines
    assert (job["job"], job["plan"]["name"], job["plan"]["asset"]) == (started_job["job"], JOB_NAME, "T3")
    assert job["ended"] and job["defects"] >= 1


def test_bench_opens_only_its_own_devices(short_directory, invoke_on_bench, write_config):
    write_config(f'[devices.ring]\nbus = "{short_directory}/robot.toml"')
    checks = index_by_check(invoke_on_bench("doctor", "--json", status=1))
    assert "of the bench" in checks["ring"]["expected"]


def test_bench_does_not_modify_an_unrelated_directory(short_directory, invoke_inspector):
    user_file = short_directory / "emulated/user-file"
    user_file.parent.mkdir()
    user_file.touch()
    invoke_inspector("bench", "start", short_directory, status=2)
    assert user_file.exists()
    assert (
        "no bench is running" in invoke_inspector("bench", "drive", short_directory, "-5,0", status=1).stderr
    )
