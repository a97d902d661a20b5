"""Emulates the ring: eight magnetometers behind a multiplexer, on a dedicated adapter."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from inspector_drivers.emulated.faults import ActiveFaults, FaultInjector
from inspector_drivers.emulated.hmc5883l import EmulatedHmc5883l, EmulatedQmc5883l, EmulatedQmc5883p
from inspector_drivers.emulated.i2c import EmulatedAdapter, EmulatedBus, EmulatedMultiplexer
from inspector_drivers.emulated.magnetometer import EmulatedMagnetometer
from inspector_drivers.emulated.mlx90393 import EmulatedMlx90393
from inspector_drivers.emulated.mmc5983ma import EmulatedMmc5983ma

SENSOR_COUNT = 8
DEFAULT_MAGNET_UT = 120.0
KERNEL_BUSES = tuple(f"emulated-channel-{channel}" for channel in range(SENSOR_COUNT))
CHIP_EMULATORS: dict[str, type[EmulatedMagnetometer]] = {
    "mmc5983ma": EmulatedMmc5983ma,
    "hmc5883l": EmulatedHmc5883l,
    "mlx90393": EmulatedMlx90393,
    "qmc5883l": EmulatedQmc5883l,
    "qmc5883p": EmulatedQmc5883p,
}


class EmulatedRing:
    """Eight chips of the type `chip`, whose errors are drawn from `seed`, with the faults in `faults`.

    `field_ut(channel, t_ns)` returns the true field in the chip's axes at that chip's sampling time. If
    `kernel_mux` is true, the kernel drives the multiplexer. Like real chips, these keep their state while
    buses are opened and closed.
    """

    def __init__(
        self,
        field_ut: Callable[[int, int], Sequence[float]],
        chip: str = "mmc5983ma",
        seed: int = 0,
        faults: FaultInjector | None = None,
        kernel_mux: bool = False,
    ) -> None:
        self._field_ut, self._faults = field_ut, ActiveFaults(faults, "ring")
        rng = np.random.default_rng(seed)
        self.chips = [
            CHIP_EMULATORS[chip](
                partial(self._compute_field_ut, channel), rng, ActiveFaults(faults, f"sensor{channel + 1}")
            )
            for channel in range(SENSOR_COUNT)
        ]
        bus_faults = ActiveFaults(faults, "bus")
        self.adapter = EmulatedAdapter(EmulatedMultiplexer(self.chips, bus_faults), bus_faults, kernel_mux)

    def open_bus(self, path: str) -> EmulatedBus:
        """Open `path`: a channel's bus if it is in KERNEL_BUSES with `kernel_mux`, else the adapter's."""
        if self.adapter.kernel_mux and path in KERNEL_BUSES:
            return EmulatedBus(self.adapter, KERNEL_BUSES.index(path))
        return EmulatedBus(self.adapter)

    def _compute_field_ut(self, channel: int, t_ns: int) -> Sequence[float]:
        """Add the `magnet` fault to the true field. Each chip has its x along the ring and its y inwards."""
        x_ut, y_ut, z_ut = self._field_ut(channel, t_ns)
        self._faults.poll_changes()
        magnet_ut = self._faults.get_value("magnet", default=DEFAULT_MAGNET_UT) or 0.0
        azimuth_rad = 2 * math.pi * channel / SENSOR_COUNT
        return x_ut - magnet_ut * math.sin(azimuth_rad), y_ut - magnet_ut * math.cos(azimuth_rad), z_ut
