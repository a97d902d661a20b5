"""Tests that inject no fault, and so also run on real devices: pytest tests/drivers --robot CONFIG.toml

Keep the robot stationary. The yoke is energised for a few seconds.
"""

import numpy as np
import pytest

from inspector_drivers.supplies.coil import CoilCancelledError


def read_fields_ut(ring, count):
    return np.array([ring.read_frame().field_ut for _ in range(count)])


def test_every_sensor_answers_on_a_fast_bus(ring):
    frames = [ring.read_frame() for _ in range(20)]
    assert [str(fault) for frame in frames for fault in frame.faults] == []
    assert ring.slow_bus_fault is None


def test_frame_timestamps_increase_and_precede_the_last_byte(ring):
    frames = [ring.read_frame() for _ in range(20)]
    times_ns = [t_ns for frame in frames for t_ns in (frame.t_ns, frame.read_ns)]
    assert np.diff(times_ns).min() > 0


def test_stationary_ring_has_about_its_rated_noise(ring):
    noise_ut = np.diff(read_fields_ut(ring, 60), axis=0).std(axis=0) / np.sqrt(2)
    assert 0.2 * ring.chip_spec.noise_ut < noise_ut.min()
    assert noise_ut.max() < 3 * ring.chip_spec.noise_ut


def test_resetting_the_sensors_leaves_no_step(ring):
    before_ut = read_fields_ut(ring, 30).mean(axis=0)
    ring.reset_sensors()
    assert read_fields_ut(ring, 30).mean(axis=0) == pytest.approx(before_ut, abs=2 * ring.chip_spec.noise_ut)


def test_supply_opens_switched_off_and_has_an_identity(coil):
    assert not coil.is_on()
    assert len(coil.identity) > 5


def test_coil_reaches_and_holds_its_current_and_switches_off(coil, coil_setting):
    current_a, voltage_limit_v = coil_setting
    for reading in (coil.apply_current(current_a, voltage_limit_v), coil.check_current()):
        assert reading.current_a == pytest.approx(current_a, abs=0.01)
        assert 0 < reading.voltage_v < voltage_limit_v
    assert coil.is_on()
    coil.ramp_off()
    assert not coil.is_on()


def test_cancelled_coil_switches_off(coil, coil_setting):
    coil.apply_current(*coil_setting)
    with pytest.raises(CoilCancelledError):
        coil.check_current(should_continue=lambda: False)
    assert not coil.is_on()


def test_camera_streams_at_a_steady_rate(camera):
    periods_ns = np.diff([camera.grab() for _ in range(10)])
    assert 0 < np.median(periods_ns) < 250e6


def test_camera_returns_grey_images_captured_after_the_requested_time(camera):
    first = camera.capture_frame_after(camera.grab())
    second = camera.capture_frame_after(first.t_ns + 200_000_000)
    assert second.t_ns > first.t_ns + 200_000_000
    assert (second.pixels.ndim, second.pixels.dtype) == (2, np.uint8)
