"""The emulated adapter and multiplexer, under the real smbus2."""

import errno

import pytest
from smbus2 import i2c_msg

from inspector_drivers.emulated.ring import KERNEL_BUSES

MUX, CHIP, IDENTITY = 0x70, 0x30, 0x2F


@pytest.fixture
def rig(make_ring_rig):
    """The position of the one zero bit in each chip's identity is its channel."""
    rig = make_ring_rig()
    for channel, chip in enumerate(rig.chips):
        chip.product_id = 0xFF ^ (1 << channel)
    return rig


def test_multiplexer_keeps_the_last_byte_and_switches_only_at_stop(rig):
    rig.adapter.portable_only = False
    bus = rig.open_bus()
    bus.write_byte(MUX, 0x01)
    reply = i2c_msg.read(CHIP, 1)
    bus.i2c_rdwr(i2c_msg.write(MUX, [0x04, 0x02]), i2c_msg.write(CHIP, [IDENTITY]), reply)
    assert list(reply) == [0xFE]
    assert bus.read_byte_data(CHIP, IDENTITY) == 0xFD


def test_several_chips_reply_with_a_bitwise_and_that_masks_a_dead_one(rig, faults):
    bus = rig.open_bus()
    bus.write_byte(MUX, 0x07)
    faults.set("sensor2", "nack")
    assert bus.read_byte_data(CHIP, IDENTITY) == 0xFA


@pytest.mark.parametrize(
    ("messages", "error_number"),
    [
        ([i2c_msg.write(CHIP, [0])], errno.EREMOTEIO),
        ([i2c_msg.write(MUX, [0])] * 43, errno.EINVAL),
        ([i2c_msg.read(MUX, 1), i2c_msg.write(MUX, [0])], errno.EOPNOTSUPP),
        ([i2c_msg.write(MUX, [1]), i2c_msg.read(CHIP, 1)], errno.EINVAL),
        ([i2c_msg.write(MUX, [])], errno.EOPNOTSUPP),
    ],
    ids=["no channel after power-up", "too many", "read before write", "two addresses", "empty"],
)
def test_adapter_rejects_what_any_real_adapter_rejects(rig, messages, error_number):
    with pytest.raises(OSError) as caught:
        rig.open_bus().i2c_rdwr(*messages)
    assert caught.value.errno == error_number


def test_combined_transfer_bypasses_the_kernel_and_invalidates_its_cached_channel(rig):
    rig.adapter.kernel_mux = True
    parent_bus, first_channel_bus = rig.open_bus(), rig.open_bus(KERNEL_BUSES[0])
    assert first_channel_bus.read_byte_data(CHIP, IDENTITY) == 0xFE
    with pytest.raises(OSError, match="busy"):
        parent_bus.write_byte(MUX, 0x02)
    parent_bus.i2c_rdwr(i2c_msg.write(MUX, [0x02]))
    assert first_channel_bus.read_byte_data(CHIP, IDENTITY) == 0xFD


def test_hung_transfer_takes_a_second_by_default(rig, faults, clock):
    faults.set("bus", "hung")
    start_ns = clock.now_ns
    with pytest.raises(TimeoutError):
        rig.open_bus().write_byte(MUX, 0)
    assert clock.now_ns - start_ns == pytest.approx(1e9, rel=0.01)


def test_transfers_take_their_wire_time(rig, clock):
    bus = rig.open_bus()
    start_ns = clock.now_ns
    for channel in range(8):
        bus.write_byte(MUX, 1 << channel)
        bus.read_byte_data(CHIP, 0x08)
        bus.read_i2c_block_data(CHIP, 0x00, 7)
    clock_count = 8 * (20 + 39 + 93)
    assert clock.now_ns - start_ns == pytest.approx(clock_count / 400_000 * 1e9, rel=0.01)
