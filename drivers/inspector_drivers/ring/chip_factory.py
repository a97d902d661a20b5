"""Creates the driver of the magnetometer that a configuration names."""

from typing import Literal, get_args

from inspector_drivers.ring.chip import Chip
from inspector_drivers.ring.hmc5883l import Hmc5883l
from inspector_drivers.ring.mlx90393 import DEFAULT_ADDRESS, Mlx90393
from inspector_drivers.ring.mmc5983ma import Mmc5983ma

ChipName = Literal["mmc5983ma", "hmc5883l", "mlx90393"]
BANDWIDTHS = (0, 1, 2, 3)


def create_chip(name: ChipName, bandwidth: int = 1, address: int | None = None) -> Chip:
    """Return the driver for the chip `name`, or raise ValueError for an invalid setting.

    `bandwidth` runs from 0 (slow, low noise) to 3 (fast, noisy); the HMC5883L ignores it. `address` is the
    I2C address, which only the MLX90393 can change.
    """
    if bandwidth not in BANDWIDTHS:
        raise ValueError(f"bandwidth must be one of {BANDWIDTHS}, got {bandwidth}")
    if name == "mlx90393":
        return Mlx90393(bandwidth, address or DEFAULT_ADDRESS)
    if address is not None:
        raise ValueError(f"address can be set only for the mlx90393, not for the {name}")
    if name == "mmc5983ma":
        return Mmc5983ma(bandwidth)
    if name == "hmc5883l":
        return Hmc5883l()
    raise ValueError(f"chip must be one of {get_args(ChipName)}, got {name!r}")
