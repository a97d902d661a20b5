"""A flaw's leakage field above the plate, which gives its image for any yoke setting and film lift-off."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from inspector_models.arrays import Floats
from inspector_models.rig import REFERENCE_DIR

STOCK_DIR = REFERENCE_DIR / "responses" / "optic"
STOCK_NAMES = ("rectangle", "triangle", "combination", "far")


@dataclass(frozen=True, eq=False)
class OpticResponse:
    """Bz on a square grid centred on the flaw, with rows along it (+y) and columns across it (+x)."""

    bz_ut_per_a_per_m: Floats  # (2, rows, columns): for the yoke's field along +x, then along +y
    step_mm: float
    height_mm: float

    def continue_upward(self, height_mm: float) -> Self:
        """Return the field at `height_mm` above the plate, which must not be below the present height.

        In air, each spatial Fourier component decays as exp(-wavenumber * height).
        """
        rise_mm = height_mm - self.height_mm
        if rise_mm < 0:
            raise ValueError(f"height_mm must be at least {self.height_mm:g}, got {height_mm:g}")
        decay = np.exp(-compute_wavenumbers(self.bz_ut_per_a_per_m.shape[-1]) * rise_mm / self.step_mm)
        grids = [apply_spectral_filter(bz, decay) for bz in self.bz_ut_per_a_per_m]
        return type(self)(np.stack(grids), self.step_mm, height_mm)

    def scale_lengths(self, factor: float) -> Self:
        """Return the response with every length multiplied by `factor`. Magnetostatics is scale-invariant."""
        return type(self)(self.bz_ut_per_a_per_m, self.step_mm * factor, self.height_mm * factor)

    def compute_bz_mt(self, field_a_per_m: Floats) -> Floats:
        """Return Bz on the grid for the yoke's field `field_a_per_m` (across, along the flaw)."""
        across, along = self.bz_ut_per_a_per_m
        bz_mt: Floats = across * float(field_a_per_m[0] / 1000) + along * float(field_a_per_m[1] / 1000)
        return bz_mt

    def compute_grid_position(self, xy_mm: Floats) -> Floats:
        """Convert the points `xy_mm` (..., 2) in the flaw's axes to fractional (column, row) indices."""
        position: Floats = xy_mm / self.step_mm + (self.bz_ut_per_a_per_m.shape[-1] - 1) / 2
        return position

    def save(self, path: Path) -> None:
        """Write the response to the .npz file `path` atomically, in half precision."""
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".partial.npz")
        bz = self.bz_ut_per_a_per_m.astype(np.float16)
        np.savez_compressed(
            temporary_path, bz_ut_per_a_per_m=bz, step_mm=self.step_mm, height_mm=self.height_mm
        )
        temporary_path.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a response from the .npz file `path`."""
        with np.load(path) as arrays:
            bz = arrays["bz_ut_per_a_per_m"].astype(np.float32)
            return cls(bz, float(arrays["step_mm"]), float(arrays["height_mm"]))


@cache
def load_stock_response(name: str) -> OpticResponse:
    """Return the shipped response of `name`, one of STOCK_NAMES, in the plate of the reference ring."""
    return OpticResponse.load(STOCK_DIR / f"{name}.npz")


@cache
def compute_wavenumbers(size: int) -> Floats:
    """Return the wavenumber, in radians per step, of each Fourier component of a `size` x `size` grid."""
    axis_wavenumbers = 2 * np.pi * np.fft.fftfreq(size)
    magnitude: Floats = np.hypot(axis_wavenumbers[:, None], axis_wavenumbers).astype(np.float32)
    return magnitude


def apply_spectral_filter(grid: Floats, gains: Floats) -> Floats:
    """Multiply each Fourier component of the square, periodic `grid` by its element of `gains`."""
    spectrum = cv2.dft(grid.astype(np.float32), flags=cv2.DFT_COMPLEX_OUTPUT) * gains[..., None]
    filtered = cv2.idft(spectrum, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    return np.asarray(filtered, dtype=np.float32)
