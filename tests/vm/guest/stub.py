"""Fills i2c-stub's registers as a multiplexer and an MMC5983MA, and prints what our drivers get."""

import json

from smbus2 import SMBus

from inspector_drivers.errors import DeviceError
from inspector_drivers.ring.i2c import set_bus_timeout
from inspector_drivers.ring.mmc5983ma import Mmc5983ma
from inspector_drivers.ring.multiplexer import Tca9548a

# Not by open_bus, which refuses a bus that the service holds.
bus = SMBus("/dev/i2c-0")
set_bus_timeout(bus)
# 131072 counts are no field and 16384 more are 100 µT: +100, -200 and +50 µT, and then "measurement done".
bus.write_i2c_block_data(0x30, 0x00, [0x90, 0x00, 0x60, 0x00, 0x88, 0x00, 0x00, 0x00, 0x01])
bus.write_byte_data(0x30, 0x2F, 0x30)
result = {"field_ut": Mmc5983ma(bandwidth=1).fetch_field_ut(bus)}
try:
    Tca9548a(bus, 0x71).select_channels(0)
except DeviceError as error:
    result["absent"] = str(error)
# The stub takes a selection for a register's number, so it reads back only if that register holds it.
bus.write_byte_data(0x70, 0x01, 0x01)
print(json.dumps(result))
