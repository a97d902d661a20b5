"""Unmodified third-party sensor and multiplexer drivers read the same from the emulators as this project's.

The two adapters below expose smbus2 under the method names that those drivers' platforms use.
"""

from contextlib import closing

import adafruit_mlx90393
import numpy as np
import pytest
from adafruit_tca9548a import TCA9548A
from qwiic_mmc5983ma import QwiicMMC5983MA
from qwiic_tca9548a import QwiicTCA9548A
from smbus2 import i2c_msg

from inspector_drivers.emulated.ring import EmulatedRing
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.multiplexer import RingWiring
from inspector_drivers.ring.sensor_ring import SensorRing


class QwiicBus:
    def __init__(self, bus):
        self._bus = bus
        self.writeByte, self.writeCommand = bus.write_byte_data, bus.write_byte
        self.readBlock = bus.read_i2c_block_data

    def isDeviceConnected(self, address):
        self._bus.read_byte(address)
        return True

    def readByte(self, address, register=None):
        return (
            self._bus.read_byte(address) if register is None else self._bus.read_byte_data(address, register)
        )


class CircuitPythonBus:
    def __init__(self, bus):
        self._bus = bus

    def try_lock(self):
        return True

    def unlock(self):
        pass

    def writeto(self, address, buffer, start=0, end=None):
        self._bus.i2c_rdwr(i2c_msg.write(address, buffer[start:end]))

    def readfrom_into(self, address, buffer, start=0, end=None):
        self._read_into(address, buffer, slice(start, end))

    def writeto_then_readfrom(
        self, address, request, buffer, out_start=0, out_end=None, in_start=0, in_end=None
    ):
        self._read_into(
            address, buffer, slice(in_start, in_end), i2c_msg.write(address, request[out_start:out_end])
        )

    def _read_into(self, address, buffer, byte_range, *preceding_messages):
        reply = i2c_msg.read(address, len(buffer[byte_range]))
        self._bus.i2c_rdwr(*preceding_messages, reply)
        buffer[byte_range] = bytes(reply)


def compute_field_ut(channel, t_ns):
    return 40.0 + 30 * channel, -200.0, 460.0


def read_with_project_driver_ut(emulated, chip):
    with closing(
        SensorRing(RingWiring("emulated"), create_chip(chip, bandwidth=0), emulated.open_bus)
    ) as ring:
        return np.nanmean([ring.read_frame().field_ut for _ in range(20)], axis=0)


def test_sparkfun_reads_each_mmc5983ma_through_its_own_multiplexer_driver():
    emulated = EmulatedRing(compute_field_ut, "mmc5983ma")
    third_party_ut = []
    with emulated.open_bus("emulated") as bus:
        mux = QwiicTCA9548A(i2c_driver=QwiicBus(bus))
        for channel in range(8):
            mux.disable_all()
            mux.enable_channels(channel)
            sensor = QwiicMMC5983MA(i2c_driver=QwiicBus(bus))
            assert sensor.begin()
            third_party_ut.append(100 * np.array(sensor.get_measurement_xyz_gauss()))
        mux.enable_channels([0, 2])
        assert bus.read_byte(0x70) == 0b1000_0101
    assert third_party_ut == pytest.approx(read_with_project_driver_ut(emulated, "mmc5983ma"), abs=0.25)
    assert third_party_ut[7] == pytest.approx(compute_field_ut(7, 0), rel=0.021)


@pytest.mark.parametrize(
    ("settings", "count_ut"),
    [
        ({}, 0.25),
        ({"resolution": 1, "temperature_compensation": True}, 0.5),
        ({"resolution": 2}, 1),
        ({"resolution": 3}, 2),
        ({"gain": adafruit_mlx90393.GAIN_2_5X}, 0.6),
    ],
)
def test_adafruit_reads_an_mlx90393_through_its_own_multiplexer_driver(settings, count_ut):
    emulated = EmulatedRing(compute_field_ut, "mlx90393")
    emulated.adapter.portable_only = False  # it probes with an empty write
    with emulated.open_bus("emulated") as bus:
        sensor = adafruit_mlx90393.MLX90393(TCA9548A(CircuitPythonBus(bus))[5], **settings)
        third_party_ut = sensor.magnetic
        assert sensor.temperature == pytest.approx(25, abs=0.1)
    assert third_party_ut == pytest.approx(
        read_with_project_driver_ut(emulated, "mlx90393")[5], abs=1.5 + count_ut
    )
