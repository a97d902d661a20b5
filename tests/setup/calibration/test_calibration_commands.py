import subprocess
from datetime import UTC, datetime

import pytest

from inspector.bench.as_built import AsBuilt
from inspector.config.loader import load_config
from inspector.messages.calibration import Calibration, PoseCalibration
from inspector.ring.readings import concatenate_readings, serialize_readings
from inspector.setup.calibration.pass_collector import PassCollector
from inspector.setup.calibration.reference_pass import InvalidPassError
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.storage.calibrations import load_calibration, save_calibration
from inspector.storage.function_checks import read_latest_check
from inspector_models.flaw import Planted

MAX_PASS_COUNT = 4
# At a steady 60 mm/s, "too fast" can only mean that missing readings left the samples too far apart.
LOST_DATA_CAUSES = ("were lost", "too fast")


@pytest.fixture
def config_path(write_config):
    """The configuration of a robot whose service is stopped."""
    return write_config('[devices.ring]\nbus = "none"\n')


@pytest.fixture
def write_pass_file(tmp_path, simulate_pass, format_scan):
    def write_file(**pass_options):
        (tmp_path / "pass.csv").write_text(format_scan(simulate_pass(**pass_options)))
        return tmp_path / "pass.csv"

    return write_file


def test_calibration_from_a_scan_file_applies_until_the_chip_changes(
    invoke_inspector, run_inspector, config_path, write_pass_file
):
    config, options = load_config(config_path), ("--config", config_path)
    scan_path = write_pass_file(as_built=AsBuilt(0.9, 1.1))
    save_calibration(config, Calibration(poses=PoseCalibration(date=datetime.now(UTC), delay_ms=12)))
    assert "FAILED" in run_inspector("check", scan_path, *options, status=1).stdout
    assert read_latest_check(config.service.jobs_dir) is None

    (calibration,) = invoke_inspector("calibrate", "ring", scan_path, "--json", *options).lines
    assert calibration["ring"]["radius_scale"] == pytest.approx(1.1, abs=0.01)
    assert load_calibration(config).poses.delay_ms == 12
    (check,) = invoke_inspector("check", scan_path, "--record", "--json", *options).lines
    assert check["passed"]
    assert read_latest_check(config.service.jobs_dir).found_depth_mm == check["found_depth_mm"]

    config_path.write_text(config_path.read_text() + 'chip = "hmc5883l"\n')
    show_result = invoke_inspector("calibrate", "show", "--json", *options)
    assert show_result.lines[0]["ring"] is None
    assert "chip was mmc5983ma and is hmc5883l" in show_result.stderr


def test_invalid_input_stores_nothing(invoke_inspector, config_path, write_pass_file):
    arguments = (write_pass_file(offset_mm=30), "--config", config_path)
    assert "missed the slot" in invoke_inspector("calibrate", "ring", *arguments, status=2).stderr
    assert "missed the slot" in invoke_inspector("check", *arguments, "--record", status=2).stderr
    stderr = invoke_inspector("check", *arguments, "--slot-depth-mm", "nan", status=2).stderr
    assert "depth is out of range: expected 0.6 to 1.4 mm, got nan mm" in stderr
    assert not (config_path.parent / "jobs").exists()


def build_messages(readings):
    return [
        ("readings", serialize_readings(readings[start : start + 5])) for start in range(0, len(readings), 5)
    ]


def test_collection_ends_when_the_ring_returns_or_on_timeout(simulate_pass):
    readings = simulate_pass()
    two_passes = build_messages(concatenate_readings([readings, readings]))
    collected = concatenate_readings(list(PassCollector(two_passes, 10, timeout_s=60)))
    assert collected["xy_mm"][:, 0].max() > 199
    assert 15 < collected["xy_mm"][-1, 0] <= 20
    with pytest.raises(InvalidPassError, match="the ring moved 2 mm of the required 200 mm"):
        list(PassCollector(build_messages(readings), 10, timeout_s=0))


def write_bench_config(bench, directory):
    service, path = bench.config.service, directory / "robot.toml"
    path.write_text(f'[service]\ncontrol = "{service.control}"\npublish = "{service.publish}"')
    return path


def test_pose_delay_is_calibrated_through_the_service(start_bench, invoke_inspector, command_path, tmp_path):
    planted = [Planted(REFERENCE_SLOT, 80, 1, 90)]
    settings = {"devices": {"ring": {"broadcast": True}}}
    bench, client, robot = start_bench(planted, optic=False, settings=settings, built=AsBuilt(pose_lag_ms=80))
    options = ("--config", write_bench_config(bench, tmp_path))

    client.start_job("plate")
    assert "is open" in invoke_inspector("calibrate", "poses", *options, status=1).stderr
    client.end_job()
    client.ensure_job()

    # As the manual instructs, a pass rejected for lost data is repeated. Any other error fails at once.
    for _ in range(MAX_PASS_COUNT):
        command = [command_path, "calibrate", "poses", "--limit-s", "30", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert "drive 200 mm" in process.stderr.readline()
            robot.move_to(170, 0)
            robot.move_to(0, 0)
            stderr = process.stderr.read()
        if not any(cause in stderr for cause in LOST_DATA_CAUSES):
            break
    assert process.returncode == 0, stderr
    assert client.about().calibration.poses.delay_ms == pytest.approx(80, abs=10)
    assert not any(job.defects for job in client.fetch_jobs()[0])
    assert not client.fetch_summary().ended  # A controller that never starts a job relies on this.


def test_camera_is_calibrated_after_a_job_unless_the_coils_are_held_off(
    start_bench, invoke_inspector, tmp_path
):
    planted = [Planted(REFERENCE_SLOT, -40, 0, 90)]
    bench, client, _ = start_bench(planted, ring=False, built=AsBuilt(pixel_scale=1.1))
    options = ("--config", write_bench_config(bench, tmp_path))
    client.end_job()
    (calibration,) = invoke_inspector("calibrate", "camera", "--json", *options).lines
    assert calibration["camera"]["um_per_px"] == pytest.approx(22, rel=0.03)
    calibration_job = client.fetch_summary()
    assert calibration_job.ended and not calibration_job.requested  # Otherwise `report` would select it.

    client.coils_off()
    assert "held off" in invoke_inspector("calibrate", "camera", *options, status=1).stderr
    assert client.about().calibration.camera.um_per_px == calibration["camera"]["um_per_px"]
