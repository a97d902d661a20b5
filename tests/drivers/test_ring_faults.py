"""One faulty sensor stops no other, no frame holds a wrong value, and recovery is automatic."""

import errno
import multiprocessing

import numpy as np
import pytest

RECOVERY_FRAME_COUNT = 45


def list_faults(frame):
    return [(fault.sensor, fault.code) for fault in frame.faults]


def open_rig(make_ring_rig, chip="mmc5983ma", kernel_mux=False, **options):
    rig = make_ring_rig(chip, kernel_mux)
    rig.open_ring(**options).read_frame()
    return rig


@pytest.mark.parametrize(
    ("fault", "code"),
    [("nack", "sensor_silent"), ("stuck", "sensor_stuck"), ("saturated", "sensor_saturated")],
)
def test_faulty_sensor_is_reported_beside_seven_working_ones_until_it_recovers(
    make_ring_rig, faults, chip_kind, fault, code
):
    rig = open_rig(make_ring_rig, chip_kind)
    with faults.injected("sensor4", fault):
        frames = rig.read_frames(50)
    assert {tuple(list_faults(frame)) for frame in frames[20:]} == {((4, code),)}
    assert len({frame.faults for frame in frames[20:]}) == 1
    assert str(frames[-1].faults[0]).startswith("sensor 4 (channel 3): expected")
    frames += rig.read_frames(RECOVERY_FRAME_COUNT)
    assert all(map(rig.has_only_valid_values, frames))
    assert rig.is_correct(frames[-1])
    assert np.diff([frame.t_ns for frame in frames]).max() < 25e6
    assert not any(frame.changed_offsets for frame in frames)


@pytest.mark.parametrize("error_number", [errno.EREMOTEIO, errno.ENXIO, errno.EAGAIN, errno.EIO])
@pytest.mark.parametrize(
    "options", [{"broadcast": True}, {"kernel_mux": True}], ids=lambda options: next(iter(options))
)
def test_silent_sensor_is_detected_in_any_trigger_mode_and_with_any_errno(
    make_ring_rig, faults, options, error_number
):
    rig = open_rig(make_ring_rig, **options)
    rig.adapter.nack_errno = error_number
    faults.set("sensor1", "nack")
    assert [list_faults(frame) for frame in rig.read_frames(3)] == [[(1, "sensor_silent")]] * 3


def test_retrying_a_dead_sensor_does_not_slow_the_others(make_ring_rig, faults, clock):
    rig = open_rig(make_ring_rig)

    def measure_duration_ns():
        start_ns = clock.now_ns
        for _ in range(40):
            rig.ring.read_frame()
        return clock.now_ns - start_ns

    healthy_ns = measure_duration_ns()
    faults.set("sensor8", "nack")
    assert measure_duration_ns() < healthy_ns


@pytest.mark.parametrize("chip", ["mmc5983ma", "mlx90393"])
def test_one_missed_trigger_does_not_return_the_previous_sample(make_ring_rig, faults, chip):
    rig = open_rig(make_ring_rig, chip)
    rig.vibration_ut, rig.vibration_hz = 200, 1
    rig.read_frames(5)
    faults.set("sensor3", "stuck", times=1)
    assert all(map(rig.has_only_valid_values, rig.read_frames(5)))


def test_chance_repeats_of_a_low_resolution_chip_are_not_a_fault(make_ring_rig):
    rig = open_rig(make_ring_rig, "hmc5883l")
    assert not any(frame.faults for frame in rig.read_frames(150))


def test_settings_lost_in_a_brown_out_give_no_wrong_value(make_ring_rig, faults, chip_kind):
    rig = open_rig(make_ring_rig, chip_kind)
    faults.set("sensor8", "brown_out")
    frames = rig.read_frames(RECOVERY_FRAME_COUNT)
    assert [fault.sensor for fault in frames[0].faults] == [8]
    assert all(map(rig.has_only_valid_values, frames))
    assert rig.is_correct(frames[-1])


def test_bandwidth_lost_without_an_error_is_rewritten(make_ring_rig):
    rig = open_rig(make_ring_rig, bandwidth=0)
    rig.chips[2].bandwidth = 3  # faster than configured, so every conversion finishes in time
    assert not any(frame.faults for frame in rig.read_frames(36))
    assert rig.chips[2].bandwidth == 0


def test_gain_corrupted_by_bus_noise_gives_no_wrong_value(make_ring_rig):
    rig = open_rig(make_ring_rig, "hmc5883l")
    rig.chips[0].registers[1] = 0xC0
    frames = rig.read_frames(RECOVERY_FRAME_COUNT)
    assert list_faults(frames[0]) == [(1, "sensor_settings_lost")]
    assert all(map(rig.has_only_valid_values, frames))
    assert rig.is_correct(frames[-1])


def test_corrupted_mlx90393_word_is_detected_and_restored(make_ring_rig):
    rig = open_rig(make_ring_rig, "mlx90393")
    rig.chips[2].words[0] ^= 0x10
    frames = rig.read_frames(RECOVERY_FRAME_COUNT)
    assert [(3, "sensor_settings_lost")] in map(list_faults, frames)
    assert rig.is_correct(frames[-1])


@pytest.mark.parametrize("stray_ut", [(900, 0, 0), (0, -670, -300), (550, -500, 240)])
def test_field_above_the_axis_range_or_the_disturbing_field_is_saturation(make_ring_rig, stray_ut):
    rig = open_rig(make_ring_rig)
    rig.stray_ut[4] = stray_ut
    assert list_faults(rig.ring.read_frame()) == [(5, "sensor_saturated")]


@pytest.mark.parametrize("wraps", [False, True])
def test_mlx90393_beyond_its_count_range_is_saturated(make_ring_rig, faults, wraps):
    rig = open_rig(make_ring_rig, "mlx90393")
    rig.chips[0].wraps = wraps
    faults.set("sensor1", "saturated", 12_000)
    assert list_faults(rig.ring.read_frame()) == [(1, "sensor_saturated")]


def test_undetected_overload_leaves_no_lasting_error(make_ring_rig, faults):
    rig = open_rig(make_ring_rig)
    rig.chips[0].clips = False
    with faults.injected("sensor1", "saturated"):
        assert not rig.has_only_valid_values(rig.read_frames(10)[-1])
    assert rig.is_correct(rig.read_frames(RECOVERY_FRAME_COUNT)[-1])


def test_film_demagnetised_between_frames_recovers_without_a_reset(make_ring_rig):
    rig = open_rig(make_ring_rig)
    for chip in rig.chips:
        chip.magnetisation = 0.95
    frames = rig.read_frames(38)
    assert not rig.is_correct(frames[0])
    assert rig.is_correct(frames[-1])


def test_reset_restores_all_sensors_after_the_yoke_without_a_step(make_ring_rig, clock):
    rig = open_rig(make_ring_rig)
    rig.vibration_ut = 33

    def measure_mean_error_ut():
        return np.mean([rig.compute_error_ut(frame) for frame in rig.read_frames(100)[4:]], axis=0)

    before_ut = measure_mean_error_ut()
    rig.stray_ut[:] = 1500
    assert len(rig.read_frames(15)[-1].faults) == 8
    rig.stray_ut[:] = 0
    start_ns = clock.now_ns
    rig.ring.reset_sensors()
    assert rig.is_correct(rig.ring.read_frame())
    assert clock.now_ns - start_ns < 150e6
    assert np.abs(measure_mean_error_ut() - before_ut).max() < 0.03


def test_changed_offset_is_reported_once_on_recovery(make_ring_rig, faults):
    rig = open_rig(make_ring_rig)
    faults.set("sensor6", "nack", times=1)
    faults.set("sensor6", "offset_shift", 7)
    frames = rig.read_frames(RECOVERY_FRAME_COUNT + 15)
    (reporting_frame,) = (frame for frame in frames if frame.changed_offsets)
    assert reporting_frame.changed_offsets == (6,)
    assert reporting_frame is next(frame for frame in frames if not frame.faults)
    assert all(map(rig.has_only_valid_values, frames))


@pytest.mark.parametrize("frequency_hz", [5, 12, 37, 61])
def test_recovery_on_a_vibrating_head_keeps_the_offset(make_ring_rig, faults, frequency_hz):
    rig = open_rig(make_ring_rig)
    rig.vibration_ut, rig.vibration_hz = 11, frequency_hz
    for sensor in range(1, 9):
        faults.set(f"sensor{sensor}", "nack", times=sensor % 3 + 1)
    frames = rig.read_frames(RECOVERY_FRAME_COUNT + 35)
    rig.vibration_ut = 0
    assert rig.is_correct(rig.read_frames(5)[-1])
    assert not any(frame.changed_offsets for frame in frames)


@pytest.mark.parametrize("kernel_mux", [False, True])
def test_hung_bus_is_reported_quickly_and_the_ring_recovers_after_a_power_cycle(
    raises_fault, make_ring_rig, faults, clock, chip_kind, kernel_mux
):
    rig = open_rig(make_ring_rig, chip_kind, kernel_mux)
    with faults.injected("bus", "hung"):
        for _ in range(2):
            start_ns = clock.now_ns
            with raises_fault("bus_hung", hint="SDA"):
                rig.ring.read_frame()
            assert clock.now_ns - start_ns < 0.2e9
    for chip in rig.chips:
        chip.power_up(clock.now_ns)
    frames = rig.read_frames(RECOVERY_FRAME_COUNT)
    assert all(map(rig.has_only_valid_values, frames))
    assert rig.is_correct(frames[-1])


def test_multiplexer_selection_is_retried_once(raises_fault, make_ring_rig, faults):
    rig = open_rig(make_ring_rig)
    faults.set("bus", "mux_nack", times=1)
    assert rig.is_correct(rig.ring.read_frame())
    faults.set("bus", "mux_nack")
    with raises_fault("multiplexer_silent", hint="address pins"):
        rig.ring.read_frame()


def test_another_process_can_set_a_fault(make_ring_rig, faults):
    rig = open_rig(make_ring_rig)
    process = multiprocessing.get_context("spawn").Process(target=faults.set, args=("sensor2", "nack"))
    process.start()
    process.join()
    assert list_faults(rig.ring.read_frame()) == [(2, "sensor_silent")]


def test_clearing_one_fault_leaves_the_others(make_ring_rig, faults):
    rig = open_rig(make_ring_rig)
    for device, fault in [
        ("sensor1", "nack"),
        ("sensor1", "saturated"),
        ("sensor2", "nack"),
        ("sensor3", "nack"),
    ]:
        faults.set(device, fault)
    faults.clear("sensor1", "nack")
    faults.clear("sensor2")
    assert list_faults(rig.ring.read_frame()) == [(1, "sensor_saturated"), (3, "sensor_silent")]


@pytest.mark.parametrize(("device", "fault"), [("sensor0", "nack"), ("camera", "nack")])
def test_misspelt_fault_is_rejected(faults, device, fault):
    with pytest.raises(ValueError, match="must be one of"):
        faults.set(device, fault)
