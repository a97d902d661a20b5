"""A fault-free ring's values and timing, and the rejection of a wrong set-up."""

import re

import numpy as np
import pytest
import smbus2

from inspector_drivers.emulated.ring import KERNEL_BUSES
from inspector_drivers.errors import get_fault_records
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.i2c import open_bus
from inspector_models.coordinates import build_chip_to_sensor_matrix


@pytest.mark.parametrize("kernel_mux", [False, True])
@pytest.mark.parametrize("bandwidth", [0, 3])
def test_readings_are_microtesla_with_the_rated_noise(make_ring_rig, chip_kind, bandwidth, kernel_mux):
    rig = make_ring_rig(chip_kind, kernel_mux)
    noise_ut = rig.open_ring(bandwidth).chip_spec.noise_ut
    errors_ut = np.array([rig.compute_error_ut(frame) for frame in rig.read_frames(40)])
    assert np.abs(errors_ut.mean(axis=0)).max() < 3 * noise_ut
    assert errors_ut.std(axis=0).mean(axis=0).max() == pytest.approx(noise_ut, rel=0.25)


def test_default_axes_are_right_handed_with_z_up(chip_kind):
    spec = create_chip(chip_kind).spec
    to_sensor = build_chip_to_sensor_matrix(spec.default_axes)
    # Only the MMC5983MA's datasheet draws z into the board.
    upward_field = [0, 0, -1] if chip_kind == "mmc5983ma" else [0, 0, 1]
    assert (upward_field @ to_sensor).tolist() == [0, 0, 1]
    assert np.linalg.det(to_sensor) == (1 if spec.right_handed else -1)


@pytest.mark.parametrize("kernel_mux", [False, True])
def test_rows_follow_the_order_of_the_channels(make_ring_rig, kernel_mux):
    rig = make_ring_rig(kernel_mux=kernel_mux)
    assert (
        np.abs(rig.compute_error_ut(rig.open_ring(channels=(5, 0, 2)).read_frame(), channels=(5, 0, 2))).max()
        < 0.4
    )


def test_frame_is_timestamped_during_its_conversion_and_at_its_last_byte(make_ring_rig, clock):
    ring = make_ring_rig().open_ring()
    ring.read_frame()
    clock.sleep(0.002)
    start_ns = clock.now_ns
    frame = ring.read_frame()
    assert 2e6 < frame.t_ns - start_ns < 2.5e6
    assert frame.read_ns == clock.now_ns


@pytest.mark.parametrize("timing_factor", [0.9, 1.1])
@pytest.mark.parametrize("reset_in_reply", [False, True])
def test_mlx90393_works_under_each_interpretation_of_its_datasheet(
    make_ring_rig, timing_factor, reset_in_reply
):
    rig = make_ring_rig("mlx90393")
    for chip in rig.chips:
        chip.timing_factor, chip.reset_shows_in_own_reply = timing_factor, reset_in_reply
        chip.write(b"\x1e", 0)  # an earlier program left it in burst mode
    assert rig.is_correct(rig.open_ring(bandwidth=0).read_frame())
    assert {(chip.words[0] >> 9, chip.store_count) for chip in rig.chips} == {(0x15, 0)}


@pytest.mark.parametrize(
    ("chip", "option", "value"),
    [
        ("mmc5983ma", "write_only_reads_as", 0xFF),
        ("mmc5983ma", "writing_status_clears_done", False),
        ("hmc5883l", "reading_clears_ready", True),
    ],
)
def test_drivers_do_not_depend_on_unspecified_behaviour(make_ring_rig, chip, option, value):
    rig = make_ring_rig(chip)
    for emulator in rig.chips:
        setattr(emulator, option, value)
    rig.open_ring()
    assert all(map(rig.is_correct, rig.read_frames(5)))


def test_mlx90393_can_have_another_address(make_ring_rig):
    rig = make_ring_rig("mlx90393")
    for chip in rig.chips:
        chip.address = 0x18
    assert rig.is_correct(rig.open_ring(address=0x18).read_frame())


@pytest.mark.parametrize(
    ("clone", "actual"), [("qmc5883l", "QMC5883L at 0x0d"), ("qmc5883p", "QMC5883P at 0x2c")]
)
def test_clone_is_identified(raises_fault, make_ring_rig, clone, actual):
    rig = make_ring_rig(clone)
    with raises_fault("sensor_wrong_chip", actual=actual) as caught:
        rig.open_ring(chip="hmc5883l")
    assert [fault.sensor for fault in get_fault_records(caught.value)] == list(range(1, 9))
    assert re.search(f"sensor 1 .*{actual}.*sensor 8", str(caught.value))
    assert rig.buses[0].fd is None


def test_foreign_chip_at_an_mlx90393_address_is_reported(raises_fault, make_ring_rig):
    with raises_fault("sensor_wrong_chip", expected=" 0$", actual="0x0000", hint="check the marking"):
        make_ring_rig("qmc5883l").open_ring(chip="mlx90393", address=0x0D)


def test_missing_and_foreign_sensors_are_reported_and_the_others_start(make_ring_rig, faults):
    rig = make_ring_rig()
    faults.set("sensor2", "nack")
    rig.chips[4].product_id = 0x10
    frame = rig.open_ring().read_frame()
    assert [(fault.sensor, fault.code) for fault in frame.faults] == [
        (2, "sensor_silent"),
        (5, "sensor_wrong_chip"),
    ]
    assert frame.faults[1].actual == "id 0x10"
    assert rig.has_only_valid_values(frame)
    faults.clear()
    rig.chips[4].product_id = 0x30
    assert rig.is_correct(rig.read_frames(40)[-1])


def test_direct_control_is_rejected_when_the_kernel_has_the_multiplexer(raises_fault, make_ring_rig):
    with raises_fault("multiplexer_claimed", hint="kernel overlay"):
        make_ring_rig(kernel_mux=True).open_ring(kernel_buses=())


def test_slow_host_still_gets_100_frames_a_second_and_no_warning(make_ring_rig, chip_kind):
    rig = make_ring_rig(chip_kind)
    rig.adapter.transfer_overhead_ns = 50_000
    rig.open_ring(bandwidth=2).read_frame()
    frames = rig.read_frames(30)
    assert all(map(rig.is_correct, frames))
    assert np.diff([frame.t_ns for frame in frames]).mean() == pytest.approx(10e6, rel=0.05)
    assert rig.ring.slow_bus_fault is None


@pytest.mark.parametrize("broadcast", [False, True])
def test_slow_bus_works_and_is_reported(make_ring_rig, broadcast):
    rig = make_ring_rig()
    rig.adapter.clock_hz = 100_000
    assert rig.is_correct(rig.open_ring(broadcast=broadcast).read_frame())
    assert rig.ring.slow_bus_fault.code == "bus_slow"
    assert "400 kHz" in rig.ring.slow_bus_fault.hint


@pytest.mark.parametrize(
    ("settings", "keyword"),
    [
        ({"channels": ()}, "channels"),
        ({"channels": (1, 1)}, "channels"),
        ({"channels": (8,)}, "channels"),
        ({"bandwidth": 4}, "bandwidth"),
        ({"address": 0x31}, "address"),
        ({"chip": "qmc5883l"}, "chip"),
        ({"kernel_buses": KERNEL_BUSES[:7]}, "kernel_buses"),
        ({"kernel_buses": KERNEL_BUSES, "broadcast": True}, "broadcast"),
        ({"chip": "mlx90393", "broadcast": True}, "broadcast"),
    ],
)
def test_invalid_settings_are_rejected(make_ring_rig, settings, keyword):
    with pytest.raises(ValueError, match=keyword):
        make_ring_rig().open_ring(**settings)


def test_opening_a_path_that_is_not_a_bus_raises(raises_fault, tmp_path):
    (tmp_path / "plain-file").touch()
    for name in ("absent", "plain-file"):
        with raises_fault("bus_open_failed", message=f"{name}$", expected="an I2C bus"):
            open_bus(str(tmp_path / name))


def test_bus_is_locked_under_all_of_its_names(raises_fault, tmp_path, monkeypatch):
    monkeypatch.setattr(smbus2.smbus2, "ioctl", lambda *_: 0)  # a plain file is then accepted as an adapter
    (tmp_path / "i2c-1").touch()
    (tmp_path / "alias").symlink_to("i2c-1")
    with open_bus(str(tmp_path / "i2c-1")), raises_fault("bus_in_use"):
        open_bus(str(tmp_path / "alias"))
    open_bus(str(tmp_path / "alias")).close()
