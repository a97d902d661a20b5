"""The checks of `doctor` on simulated readings, and its handling of coils and of drivers' errors."""

import os
import signal
import string
import subprocess
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.atomic_io import acquire_write_lock
from inspector.config.devices import CameraDevice, RingDevice
from inspector.config.loader import load_config
from inspector.messages import FunctionCheck
from inspector.messages.calibration import Calibration, PoseCalibration
from inspector.optic.preprocessing import Preparation as OpticPreparation
from inspector.ring.preparation import Preparation
from inspector.service.device_factories import DeviceFactories
from inspector.setup.diagnostics import host_checks
from inspector.setup.diagnostics.device_checks import check_camera
from inspector.setup.diagnostics.results import COIL_ON_WARNING, RingObservation, describe_fault, merge_faults
from inspector.setup.diagnostics.ring_checks import (
    CLOCKWISE_ORDER,
    ORDER_CHECK,
    ORIENTATION_CHECK,
    check_ring,
    estimate_noise_ut,
)
from inspector.setup.diagnostics.runner import check_robot
from inspector.simulation.scans import simulate_scan
from inspector.storage.function_checks import save_check
from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_drivers.errors import FaultRecord
from inspector_drivers.ring.sensor_ring import SLOW_BUS_FAULT
from inspector_models.coordinates import convert_head_to_sensor, rotate_vectors

SEEDS, SENSORS = st.integers(0, 999), st.integers(0, 7)
TEXTS = st.text(string.printable)


@cache
def simulate_background_ut(seed):
    return simulate_scan([], np.zeros((200, 3)), seed, noise_ut=0.06)["field_ut"].reshape(-1, 8, 3)


def simulate_stationary_ut(seed, magnet_ut=0.0):
    return simulate_background_ut(seed) + convert_head_to_sensor(np.tile([magnet_ut, 0, 0], (8, 1)))


@pytest.fixture(scope="module")
def run_ring_checks(ring_bundle):
    def run_checks(field_ut, faults=()):
        observation = RingObservation(np.arange(len(field_ut)) / 100, field_ut, list(faults))
        lines = check_ring(RingDevice(bus="none"), observation, ring_bundle.parse_preparation(Preparation))
        return {line.check: line for line in lines}

    return run_checks


@given(SEEDS, st.sampled_from([0, 70]))
def test_fault_free_ring_passes(run_ring_checks, seed, magnet_ut):
    results = run_ring_checks(simulate_stationary_ut(seed, magnet_ut))
    assert results.pop(ORDER_CHECK).result in ("ok", "unknown")
    assert {line.result for line in results.values()} == {"ok"}


@given(SEEDS, st.permutations(range(8)), st.sampled_from([0, 70, 120]))
def test_no_wrong_order_passes_except_a_rotation_of_the_whole_ring(run_ring_checks, seed, order, magnet_ut):
    if any((after - before) % 8 != 1 for before, after in pairwise(order)):
        assert run_ring_checks(simulate_stationary_ut(seed, magnet_ut)[:, order])[ORDER_CHECK].result != "ok"


@pytest.mark.parametrize(
    "order", [[0, 1, 2, 3, 5, 4, 6, 7], [4, 1, 2, 3, 0, 5, 6, 7], [0, 3, 6, 1, 4, 7, 2, 5], CLOCKWISE_ORDER]
)
def test_with_a_magnet_the_advice_gives_the_channels_that_correct_the_order(run_ring_checks, order):
    field_ut = simulate_stationary_ut(1, magnet_ut=120)
    assert run_ring_checks(field_ut)[ORDER_CHECK].result == "ok"
    results = run_ring_checks(field_ut[:, order])
    assert (
        results[ORDER_CHECK].advice.endswith(f"channels = {order}")
        and results[ORIENTATION_CHECK].result == "ok"
    )


@given(SEEDS, SENSORS, st.sampled_from([90, 180, 270]))
def test_rotated_sensor_is_identified_and_not_reported_as_noisy(run_ring_checks, seed, sensor, angle_deg):
    field_ut = simulate_stationary_ut(seed)
    field_ut[:, sensor, :2] = rotate_vectors(field_ut[:, sensor, :2], angle_deg)
    results = run_ring_checks(field_ut)
    assert f"sensor {sensor + 1} " in results[ORIENTATION_CHECK].found
    assert (results[ORDER_CHECK].result, results[f"sensor {sensor + 1}"].result) == ("unknown", "ok")


@given(SEEDS, SENSORS)
def test_noise_is_measured_despite_head_vibration(run_ring_checks, seed, sensor):
    field_ut = simulate_stationary_ut(seed)
    field_ut[:, sensor] += np.random.default_rng(seed).normal(0, 0.5, (200, 3))
    estimated_ut = estimate_noise_ut(field_ut)
    assert estimated_ut[sensor] == pytest.approx(0.5, rel=0.35)
    assert np.delete(estimated_ut, sensor) == pytest.approx(0.06, rel=0.4)
    assert run_ring_checks(field_ut)[f"sensor {sensor + 1}"].result == "failed"


@pytest.mark.parametrize("factor", [0, -1, np.nan], ids=["dead coil", "reversed coil", "no readings"])
def test_mounting_is_unknown_without_the_coil_field(run_ring_checks, factor):
    results = run_ring_checks(factor * simulate_stationary_ut(0, magnet_ut=90))
    assert "failed" in {line.result for line in results.values()}
    assert results[ORDER_CHECK].result == results[ORIENTATION_CHECK].result == "unknown"


@pytest.mark.parametrize(("grey_level", "advice"), [(0, "lamp"), (100, "focus")])
def test_black_or_blurred_image_fails(grey_level, advice):
    pixels = (grey_level + np.linspace(0, 10 + grey_level, 676) * np.ones((676, 1))).astype(np.uint8)
    *_, image_result = check_camera(CameraDevice(path="none"), None, pixels, OpticPreparation())
    assert image_result.result == "failed" and advice in image_result.advice


@pytest.mark.parametrize(
    ("free_mb", "rate_hz", "hours", "result"),
    [(80, 100, 0.5, "failed"), (810, 100, 5, "warning"), (1620, 100, 10, "ok"), (1620, 250, 4, "warning")],
)
def test_disk_space_is_reported_in_hours_of_recording(
    write_config, monkeypatch, free_mb, rate_hz, hours, result
):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1e6 * free_mb))
    disk_result = host_checks.check_disk(
        load_config(write_config(f'[devices.ring]\nbus = "none"\nrate_hz = {rate_hz}'))
    )
    assert disk_result.result == result and f"space for {hours:.1f} h" in disk_result.found


@pytest.mark.parametrize(("age_days", "result"), [(3, "ok"), (60, "warning"), (-9, "warning")])
def test_calibration_must_be_recent(write_config, age_days, result):
    now, config = datetime.now(UTC), load_config(write_config('[devices.ring]\nbus = "none"'))
    poses = PoseCalibration(date=now - timedelta(age_days), delay_ms=0)
    results = host_checks.check_calibration(config, Calibration(poses=poses), now)
    assert [line.result for line in results] == ["warning", result]


@pytest.mark.parametrize(
    ("age_h", "problem", "result"), [(1, None, "ok"), (30, None, "warning"), (30, "missed", "failed")]
)
def test_latest_function_check_is_evaluated(write_config, tmp_path, age_h, problem, result):
    config = load_config(write_config(f'[devices.ring]\nbus = "{tmp_path}/bus"'))
    sizes = {"expected_depth_mm": 1, "tolerance_mm": 0.2, "found_depth_mm": None if problem else 1}
    check = FunctionCheck(date=datetime.now(UTC) - timedelta(hours=age_h), problem=problem, **sizes)
    save_check(config.service.jobs_dir, check, None)
    assert ("function check", result) in [line[:2] for line in check_robot(config, DeviceFactories())]


def test_checks_continue_after_each_fault(invoke_inspector, write_config, tmp_path):
    devices = f'[devices.ring]\nbus = "{tmp_path}/bus"\n[devices.yoke]\nport = "{tmp_path}/port"\n'
    lines = invoke_inspector(
        "doctor", write_config(devices + "[rig.ring]\nrod_gap_mm = 1"), "--json", status=1
    ).lines
    failed = [line for line in lines if line["result"] == "failed"]
    assert {line["check"] for line in failed} == {"permissions", "yoke supply", "ring model", "ring"}
    assert all(line["advice"] for line in failed) and lines[-1]["check"] == "disk"
    (line,) = invoke_inspector("doctor", write_config("colour = 1"), "--json", status=2).lines
    assert "colour: unknown key" in line["found"]


def test_no_device_is_opened_while_a_service_is_starting(write_config):
    with EmulatedKorad() as supply:
        config = load_config(write_config(f'[devices.yoke]\nport = "{supply.path}"'))
        with acquire_write_lock(config.service.jobs_dir / ".service", blocking=False):
            assert ("service", "failed") in [line[:2] for line in check_robot(config, DeviceFactories())]
        assert not supply.received


def test_ring_faults_are_attributed_by_their_fields_and_not_by_their_text(run_ring_checks):
    sensor_fault = FaultRecord("sensor_stuck", "sensor 1 (channel 0)", "E", "A", "H", sensor=4)
    results = run_ring_checks(
        simulate_stationary_ut(0), [sensor_fault, SLOW_BUS_FAULT._replace(message="sensor 2 ")]
    )
    assert results["sensor 4"][1:] == ("failed", "E", "A", "H")
    assert [results[check].result for check in ("sensor 1", "sensor 2", "bus speed")] == [
        "ok",
        "ok",
        "warning",
    ]


def test_ring_fault_that_is_only_text_fails_the_ring(run_ring_checks):
    results = run_ring_checks(simulate_stationary_ut(0), [FaultRecord("device_fault", "sensor 3 is silent")])
    assert (results["ring"].result, results["ring"].found) == ("failed", "sensor 3 is silent")


@given(TEXTS, st.none() | TEXTS, st.none() | TEXTS, st.none() | TEXTS)
def test_coil_warning_survives_any_text(message, expected, actual, hint):
    fault = FaultRecord("any_code", message, expected, actual, hint, coil_may_be_on=True)
    for faults in ([fault], [FaultRecord("port_open_failed", "yoke", "a port", "none"), fault]):
        assert describe_fault("yoke supply", merge_faults(faults)).found.endswith(COIL_ON_WARNING)


def test_coil_warning_is_not_inferred_from_text():
    fault = FaultRecord("supply_silent", "the coil may still be energised", "a reply", "silence")
    assert describe_fault("yoke supply", fault).found == "silence"


@pytest.fixture
def yoke_supply(write_config):
    """An emulated supply, with a configuration that names it at `config_path`. It must be off afterwards."""
    with EmulatedScpi() as supply:
        supply.config_path = write_config(f'[devices.yoke]\nport = "{supply.path}"\ndriver = "scpi"')
        yield supply
        assert not supply.output_on and supply.settings["current"] == 0.05


def test_coil_is_off_after_the_command_is_interrupted(yoke_supply, command_path):
    command = [command_path, "doctor", yoke_supply.config_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as doctor:
        # The signal is sent when the current starts, and again when it ends.
        yoke_supply.on_change = lambda *_: doctor.send_signal(signal.SIGINT)
        assert (doctor.stderr.read(), doctor.wait()) == ("error: interrupted\n", 1)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGTSTP])
def test_coil_is_off_after_any_other_stop_signal(yoke_supply, invoke_inspector, signal_number):
    # If `doctor` does not catch the signal, this fails the test instead of ending or suspending pytest.
    previous_handler = signal.signal(signal_number, lambda *_: pytest.fail("the signal was not caught"))
    try:
        yoke_supply.on_change = lambda *_: os.kill(os.getpid(), signal_number)
        assert invoke_inspector("doctor", yoke_supply.config_path, status=1).stderr == "error: interrupted\n"
    finally:
        signal.signal(signal_number, previous_handler)
