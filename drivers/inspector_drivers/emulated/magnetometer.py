"""The base class of the emulated magnetometers: the true field, each part's errors, and the faults.

These emulators read no clock. The bus passes them the time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from inspector_drivers.emulated.faults import ActiveFaults

MAX_GAIN_ERROR = 0.02
DEFAULT_SATURATING_UT = 6000.0
DEFAULT_ROTATION_DEG = 90.0
DEFAULT_EXTRA_NOISE_UT = 1.0


class EmulatedMagnetometer(ABC):
    """One chip, whose gain, offset and noise are drawn from `rng`, with the sensor's `faults`.

    `field_ut(t_ns)` returns the true field in the chip's axes. It is called once a conversion has finished.
    """

    address: int
    max_offset_ut = 0.0

    def __init__(
        self, field_ut: Callable[[int], Sequence[float]], rng: np.random.Generator, faults: ActiveFaults
    ) -> None:
        self.gain: list[float] = (1 + rng.uniform(-MAX_GAIN_ERROR, MAX_GAIN_ERROR, 3)).tolist()
        self.offset_ut: list[float] = rng.uniform(-self.max_offset_ut, self.max_offset_ut, 3).tolist()
        self._true_field_ut = field_ut
        self._rng = rng
        self._faults = faults
        self._unresponsive_until_ns = 0
        self.power_up(-(10**9))

    @abstractmethod
    def power_up(self, t_ns: int) -> None:
        """Reset the chip at `t_ns`, at power-up or after a brown-out. The settings are lost."""

    @abstractmethod
    def write(self, data: bytes, t_ns: int) -> None:
        """Apply the bytes `data` that the host wrote at `t_ns`."""

    @abstractmethod
    def read(self, length: int, t_ns: int) -> bytes:
        """Return the `length` bytes that the host reads at `t_ns`."""

    def is_acknowledging(self, t_ns: int) -> bool:
        """Apply any new faults, and return whether the chip acknowledges its address at `t_ns`."""
        self._faults.poll_changes()
        if self._faults.consume_fault("brown_out"):
            self.power_up(t_ns)
        return not self._faults.consume_occurrence("nack") and t_ns >= self._unresponsive_until_ns

    def _sample_field_ut(self, t_ns: int) -> list[float]:
        x_ut, y_ut, z_ut = self._true_field_ut(t_ns)
        if rotation_deg := self._faults.get_value("turned", default=DEFAULT_ROTATION_DEG):
            cos, sin = math.cos(math.radians(rotation_deg)), math.sin(math.radians(rotation_deg))
            x_ut, y_ut = cos * x_ut + sin * y_ut, cos * y_ut - sin * x_ut
        stray_ut = self._faults.consume_occurrence("saturated", default=DEFAULT_SATURATING_UT) or 0.0
        return [float(x_ut) + stray_ut, float(y_ut), float(z_ut)]

    def _add_sensor_errors_ut(self, field_ut: Sequence[float], noise_ut: Sequence[float]) -> list[float]:
        shift_ut = self._faults.get_value("offset_shift") or 0.0
        if extra_noise_ut := self._faults.get_value("noisy", default=DEFAULT_EXTRA_NOISE_UT):
            noise_ut = [math.hypot(axis_noise_ut, extra_noise_ut) for axis_noise_ut in noise_ut]
        draws = self._rng.standard_normal(3).tolist()
        return [
            self.gain[axis] * field_ut[axis] + self.offset_ut[axis] + shift_ut + noise_ut[axis] * draws[axis]
            for axis in range(3)
        ]
