"""Register bytes against the datasheets' figures: the drivers in isolation, then the emulators."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector_drivers.emulated.faults import ActiveFaults
from inspector_drivers.emulated.ring import CHIP_EMULATORS
from inspector_drivers.ring.chip import ChipError
from inspector_drivers.ring.chip_factory import create_chip

NS_PER_MS = 1_000_000
BLOCK_BYTES = {"mmc5983ma": 7, "hmc5883l": 9, "mlx90393": 7}


def decode_field_ut(chip, block):
    bus = SimpleNamespace(read_byte_data=lambda *_: 0x11, read_i2c_block_data=lambda *_: list(block))
    return create_chip(chip).fetch_field_ut(bus)


def make_ideal_chip(chip, field_ut=(0, 0, 0), offset_ut=0.0):
    field = field_ut if callable(field_ut) else lambda t_ns: field_ut
    chip = CHIP_EMULATORS[chip](field, np.random.default_rng(0), ActiveFaults(None, "sensor1"))
    chip.gain, chip.offset_ut = [1.0] * 3, [offset_ut] * 3
    return chip


def exchange_bytes(chip, request, reply_bytes=0, t_ms=0):
    chip.write(bytes(request), round(t_ms * NS_PER_MS))
    return chip.read(reply_bytes, round(t_ms * NS_PER_MS))


def unpack_words(data, signed=True):
    return np.frombuffer(data, ">i2" if signed else ">u2").tolist()


def measure_mmc5983ma_ut(chip, pulse=0, settling_ms=1):
    exchange_bytes(chip, [0x09, pulse], t_ms=-settling_ms)
    exchange_bytes(chip, [0x09, 0x01])
    return (np.array(unpack_words(exchange_bytes(chip, [0x00], 6, t_ms=8), signed=False)) - 32768) / 40.96


def measure_hmc5883l_counts(chip, t_ms):
    exchange_bytes(chip, [0x02, 0x01], t_ms=t_ms)
    return unpack_words(exchange_bytes(chip, [0x03], 6, t_ms + 6))


def make_mlx90393(field_ut, word_2, word_1=0, word_0=0x7C):
    chip = make_ideal_chip("mlx90393", field_ut)
    for word_index, word in enumerate((word_0, word_1, word_2)):
        exchange_bytes(chip, [0x60, word >> 8, word & 0xFF, word_index << 2])
    return chip


@pytest.mark.parametrize(
    ("chip", "block", "field_ut"),
    [
        # 16384 counts are a gauss, and the low bits of x, y and z are in the last byte.
        ("mmc5983ma", "9000 7000 8000 6c", (100.0061, -99.9878, 0.0183)),
        # 230 counts are a gauss, in the order x, z, y.
        ("hmc5883l", "10e003 00e6 01cc ff1a", (100, -100, 200)),
        # At resolution 1, a count is 0.3 µT along x and y, and 0.484 µT along z.
        ("mlx90393", "02 03e8 fc18 0064", (300, -300, 48.4)),
    ],
)
def test_bytes_decode_to_microtesla_as_in_the_datasheet(chip, block, field_ut):
    assert decode_field_ut(chip, bytes.fromhex(block)) == pytest.approx(field_ut, abs=1e-4)


@pytest.mark.parametrize(
    ("chip", "block", "code"),
    [
        ("mmc5983ma", "ffff 8000 8000 c0", "sensor_saturated"),
        ("hmc5883l", "10e003 0000 f000 0000", "sensor_saturated"),
        ("hmc5883l", "10e003 0000 0000 0800", "sensor_saturated"),
        ("hmc5883l", "102003 0001 0002 0003", "sensor_settings_lost"),
        ("mlx90393", "06 0001 0002 0003", "sensor_settings_lost"),
    ],
)
def test_invalid_bytes_raise_their_fault(chip, block, code):
    with pytest.raises(ChipError) as caught:
        decode_field_ut(chip, bytes.fromhex(block))
    assert caught.value.code == code


def test_only_the_mlx90393_error_bit_discards_a_sample():
    assert decode_field_ut("mlx90393", bytes.fromhex("12 0001 0002 0003")) is None
    assert decode_field_ut("mlx90393", bytes.fromhex("0a 0000 0000 0000")) == (0, 0, 0)


@given(st.sampled_from(list(BLOCK_BYTES)), st.binary(min_size=9, max_size=9))
def test_any_bytes_give_a_bounded_field_or_a_chip_error(chip, block):
    try:
        field_ut = decode_field_ut(chip, block[: BLOCK_BYTES[chip]])
    except ChipError:
        return
    assert field_ut is None or np.abs(field_ut).max() < 3.3 * create_chip(chip).spec.range_ut


@given(st.tuples(*[st.floats(-570, 570)] * 3))
def test_any_field_in_range_round_trips_through_the_mmc5983ma_registers(field_ut):
    chip = make_ideal_chip("mmc5983ma", field_ut)
    exchange_bytes(chip, [0x09, 0x01])
    assert decode_field_ut("mmc5983ma", exchange_bytes(chip, [0x00], 7, t_ms=8)) == pytest.approx(
        field_ut, abs=0.2
    )


def test_mmc5983ma_reset_inverts_the_field_but_not_the_offset():
    chip = make_ideal_chip("mmc5983ma", (100, 100, 100), offset_ut=20)
    assert measure_mmc5983ma_ut(chip, pulse=0x10) == pytest.approx([-80] * 3, abs=0.2)
    assert measure_mmc5983ma_ut(chip) == pytest.approx([-80] * 3, abs=0.2)
    assert measure_mmc5983ma_ut(chip, pulse=0x08) == pytest.approx([120] * 3, abs=0.2)
    assert measure_mmc5983ma_ut(chip, pulse=0x08, settling_ms=0.1)[0] < 119.5


def test_mmc5983ma_film_is_demagnetised_above_a_millitesla_until_set():
    fields_ut = iter([(0, 1100, 0), (400, 0, 0), (400, 0, 0)])
    chip = make_ideal_chip("mmc5983ma", lambda t_ns: next(fields_ut))
    measure_mmc5983ma_ut(chip)
    assert measure_mmc5983ma_ut(chip)[0] < 395
    assert measure_mmc5983ma_ut(chip, pulse=0x08)[0] == pytest.approx(400, abs=0.2)


@pytest.mark.parametrize(("bandwidth", "conversion_ms"), [(0, 8), (1, 4), (2, 2), (3, 0.5)])
def test_mmc5983ma_samples_in_the_middle_of_its_conversion_time(bandwidth, conversion_ms):
    sampled_ns = []
    chip = make_ideal_chip("mmc5983ma", lambda t_ns: sampled_ns.append(t_ns) or (0, 0, 0))
    exchange_bytes(chip, [0x0A, bandwidth])
    exchange_bytes(chip, [0x09, 0x01])
    assert [
        exchange_bytes(chip, [0x08], 1, conversion_ms * fraction)[0] & 1 for fraction in (0.99, 1, 5)
    ] == [0, 1, 1]
    assert sampled_ns == [conversion_ms * NS_PER_MS / 2]


def test_mmc5983ma_controls_are_write_only_and_it_does_not_acknowledge_during_a_restart():
    chip = make_ideal_chip("mmc5983ma")
    exchange_bytes(chip, [0x0A, 0x80])
    assert [chip.is_acknowledging(t_ms * NS_PER_MS) for t_ms in (9, 10)] == [False, True]
    assert exchange_bytes(chip, [0x09], 4) == b"\x61" * 4


def test_hmc5883l_passes_the_self_test_of_its_datasheet():
    chip = make_ideal_chip("hmc5883l", (50, 50, 50))
    assert exchange_bytes(chip, [0x0A], 3) == b"H43"
    for register, value in [(0x00, 0x71), (0x01, 0xA0), (0x02, 0x00)]:
        exchange_bytes(chip, [register, value])
    with_old_gain, with_gain_5 = (unpack_words(exchange_bytes(chip, [0x03], 6, t_ms)) for t_ms in (6, 73))
    assert min(with_old_gain) > 575
    assert with_gain_5 == pytest.approx([452, 421, 452], abs=3)


def test_hmc5883l_sends_x_z_y_marks_overflow_and_wraps_its_pointer():
    chip = make_ideal_chip("hmc5883l", (100, 200, -50))
    assert measure_hmc5883l_counts(chip, t_ms=0) == pytest.approx([1090, -545, -4096], abs=8)
    assert exchange_bytes(chip, [0x02], 1)[0] & 0x02
    block = exchange_bytes(chip, [0x03], 8)
    assert block[6:] == block[:2]


def test_hmc5883l_locks_its_data_after_a_partial_read():
    chip = make_ideal_chip("hmc5883l", lambda t_ns: (t_ns / NS_PER_MS, 0, 0))
    first_counts = measure_hmc5883l_counts(chip, t_ms=0)
    exchange_bytes(chip, [0x02, 0x01], t_ms=50)
    exchange_bytes(chip, [0x03], 2, t_ms=51)
    assert exchange_bytes(chip, [0x09], 1, t_ms=60)[0] & 0x02
    assert unpack_words(exchange_bytes(chip, [0x03], 6, t_ms=60)) == first_counts
    assert measure_hmc5883l_counts(chip, t_ms=70) != first_counts


def test_hmc5883l_measures_nothing_for_50_ms_after_power_up():
    chip = make_ideal_chip("hmc5883l", (100, 100, 100))
    chip.power_up(0)
    assert measure_hmc5883l_counts(chip, t_ms=40) == [0, 0, 0]
    assert all(measure_hmc5883l_counts(chip, t_ms=50))


@pytest.mark.parametrize(
    ("resolution", "word_1", "zero"),
    [(0, 0, 0), (1, 0, 0), (2, 0, 0x8000), (3, 0, 0x4000), (0, 0x400, 0x8000)],
)
def test_mlx90393_encoding_depends_on_the_resolution(resolution, word_1, zero):
    chip = make_mlx90393((1200, 2400, 1936), 0x1F | resolution * 0b010101 << 5, word_1)
    exchange_bytes(chip, [0x3F])
    reply = exchange_bytes(chip, [0x4F], 9, t_ms=210)
    temperature, *counts = unpack_words(reply[1:], signed=False)
    assert (reply[0], temperature) == (0x03, 46244)
    assert counts == pytest.approx([zero + (count >> resolution) for count in (8000, 16000, 8000)], abs=6)


def test_mlx90393_returns_each_sample_once_and_only_after_all_axes_convert():
    sampled_ns = []
    chip = make_mlx90393(lambda t_ns: sampled_ns.append(t_ns) or (0, 0, 0), word_2=2 << 2)
    assert exchange_bytes(chip, [0x3E], 1)[0] & 0x30 == 0x20
    assert [exchange_bytes(chip, [0x4E], 7, t_ms)[0] & 0x10 for t_ms in (2.0, 2.04, 3)] == [0x10, 0, 0x10]
    assert np.diff(sampled_ns).tolist() == [451_000] * 2


@pytest.mark.parametrize(
    "commands",
    [[[0x3E]], [[0x70]], [[0x1E], [0x50, 0x00]], [[0x60, 0, 0, 0x24 << 2]], [[0xF0], [0x50, 0x00]]],
    ids=["default filter", "no command", "in burst mode", "read-only word", "while resetting"],
)
def test_mlx90393_rejects_a_command_in_its_status(commands):
    chip = make_ideal_chip("mlx90393")
    errors = [exchange_bytes(chip, command, 1)[0] & 0x10 for command in commands]
    assert errors == [0] * (len(commands) - 1) + [0x10]
