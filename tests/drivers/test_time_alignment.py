"""Time alignment of sensors that convert one after another, on a vibrating head."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector_drivers.emulated.i2c import I2C_SMBUS
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.time_alignment import Sample, align_samples

TEN_MICRON_LIFT_OFF_UT = 11  # the change in field from 10 µm of lift-off
SKEW_S = 0.00086  # from the first trigger to the last


def open_vibrating_rig(
    make_ring_rig, frequency_hz, amplitude_ut=TEN_MICRON_LIFT_OFF_UT, chip="mmc5983ma", **options
):
    rig = make_ring_rig(chip)
    rig.open_ring(**options)
    rig.vibration_ut, rig.vibration_hz = amplitude_ut, frequency_hz
    rig.read_frames(5)
    return rig


def compute_max_error_ut(rig, frames):
    return np.abs([rig.compute_error_ut(frame) for frame in frames]).max()


def delay_transfers(rig, draw_delays_s):
    """Emulate preemption of the process just before and just after transfers."""
    original_ioctl = rig.buses[0].ioctl

    def delayed_ioctl(request, argument):
        before_s, after_s = draw_delays_s() if request == I2C_SMBUS else (0, 0)
        rig.clock.now_ns += round(before_s * 1e9)
        original_ioctl(request, argument)
        rig.clock.now_ns += round(after_s * 1e9)

    rig.buses[0].ioctl = delayed_ioctl


@given(st.tuples(*[st.floats(-500, 500)] * 4), st.integers(0, 1_500_000), st.integers(7_000_000, 12_000_000))
def test_residual_equals_the_error_for_a_cubic_field(coefficients, skew_ns, period_ns):
    spec = create_chip("mlx90393", bandwidth=3).spec  # whose axes convert one after another

    def compute_field_ut(t_ns):
        return np.polyval(coefficients, t_ns / 1e7)

    samples = [
        Sample(t_ns, tuple(compute_field_ut(t_ns + delay_ns) for delay_ns in spec.sample_delays_ns))
        for t_ns in (0, period_ns, 2 * period_ns, 3 * period_ns + skew_ns)
    ]
    instant_ns = 3 * period_ns + spec.sample_delays_ns[0]
    aligned = align_samples(samples, instant_ns, spec.sample_delays_ns, period_ns)
    actual_error_ut = np.abs(np.subtract(aligned.field_ut, compute_field_ut(instant_ns))).max()
    assert aligned.residual_ut == pytest.approx(actual_error_ut, abs=1e-6)


@pytest.mark.parametrize("frequency_hz", [5, 10, 15])
def test_low_frequency_vibration_is_mostly_removed(make_ring_rig, frequency_hz):
    rig = open_vibrating_rig(make_ring_rig, frequency_hz)
    frames = rig.read_frames(60)
    last_sensor_ut = np.array([rig.compute_error_ut(frame)[7, 2] for frame in frames])
    unaligned_ut = (
        TEN_MICRON_LIFT_OFF_UT * 2 * np.pi * frequency_hz * SKEW_S / 2
    )  # RMS, as the order alternates
    assert last_sensor_ut.std() < np.hypot(0.07, unaligned_ut / 3) < unaligned_ut
    assert max(frame.misalignment_ut for frame in frames) < 0.35


@pytest.mark.parametrize("frequency_hz", [30, 50, 75, 130, 200])
def test_high_frequency_vibration_remains_and_is_reported(make_ring_rig, frequency_hz):
    rig = open_vibrating_rig(make_ring_rig, frequency_hz + 1)
    frames = rig.read_frames(60)
    assert compute_max_error_ut(rig, frames) > 1
    assert np.median([frame.misalignment_ut for frame in frames]) > 0.5


def test_broadcast_trigger_leaves_no_misalignment(make_ring_rig):
    rig = open_vibrating_rig(make_ring_rig, 75, broadcast=True)
    frames = rig.read_frames(30)
    assert np.ptp([rig.compute_error_ut(frame)[:, 2] for frame in frames], axis=1).max() < 0.5
    assert max(frame.misalignment_ut for frame in frames) == 0


def test_each_chip_type_is_aligned_to_one_instant(make_ring_rig, chip_kind):
    # Large enough that a timing error of 1 ms would exceed that chip's noise.
    amplitude_ut = {"mmc5983ma": 33, "hmc5883l": 150, "mlx90393": 1500}[chip_kind]
    rig = open_vibrating_rig(make_ring_rig, 5, amplitude_ut, chip_kind)
    assert all(map(rig.is_correct, rig.read_frames(40)))


def test_offsets_are_correct_on_a_vibrating_head(make_ring_rig):
    rig = make_ring_rig()
    rig.vibration_ut = 33
    assert rig.is_correct(rig.open_ring().read_frame())


def test_changing_field_is_correct_after_any_pause(make_ring_rig, clock):
    rig = open_vibrating_rig(make_ring_rig, 5, 33)
    for pause_s in np.geomspace(0.005, 5, 25):
        clock.sleep(pause_s)
        assert rig.is_correct(rig.ring.read_frame())


@pytest.mark.parametrize("broadcast", [False, True])
def test_preemption_during_a_frame_gives_no_wrong_value(make_ring_rig, broadcast):
    rig = open_vibrating_rig(make_ring_rig, 5, 33, broadcast=broadcast)
    rng = np.random.default_rng(1)
    delay_transfers(rig, lambda: rng.uniform(0, 0.005, 2) * (rng.random(2) < 0.01))
    frames = rig.read_frames(200)
    assert all(map(rig.has_only_valid_values, frames))
    assert np.mean([bool(frame.faults) for frame in frames]) < 0.02


def test_constant_preemption_gives_late_faults_instead_of_blocking(make_ring_rig):
    rig = open_vibrating_rig(make_ring_rig, 5)
    delay_transfers(rig, lambda: (0.003, 0))
    frame = rig.ring.read_frame()
    assert [fault.code for fault in frame.faults] == ["sensor_late"] * 8
    assert np.isnan(frame.field_ut).all()
