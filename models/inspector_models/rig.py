"""Geometry and magnetic properties of the two instruments, as used by the simulators and the models.

The field names are configuration keys and manifest keys, and their order is part of a function check's hash.
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from inspector_models.validation import StrictModel

REFERENCE_DIR = Path(__file__).parent / "reference"
SENSOR_COUNT = 8


class Plate(StrictModel):
    """The inspected steel: its wall thickness and relative permeability."""

    plate_thickness_mm: PositiveFloat
    plate_mu_r: float = Field(gt=1)


class RingRig(Plate):
    """A coil on a ferrite rod, upright over a plate, inside a ring of eight sensors."""

    rod_diameter_mm: PositiveFloat
    rod_length_mm: PositiveFloat
    rod_mu_r: float = Field(gt=1)
    rod_gap_mm: PositiveFloat
    coil_inner_diameter_mm: PositiveFloat
    coil_outer_diameter_mm: PositiveFloat
    coil_bottom_mm: float = Field(ge=0)
    coil_top_mm: PositiveFloat
    coil_ampere_turns: PositiveFloat
    sensor_radius_mm: PositiveFloat
    sensor_height_mm: PositiveFloat

    @model_validator(mode="after")
    def _require_no_overlap(self) -> Self:
        if not self.rod_diameter_mm <= self.coil_inner_diameter_mm < self.coil_outer_diameter_mm:
            raise ValueError(
                "expected rod_diameter_mm <= coil_inner_diameter_mm < coil_outer_diameter_mm, got "
                f"{self.rod_diameter_mm:g}, {self.coil_inner_diameter_mm:g}, {self.coil_outer_diameter_mm:g}"
            )
        if self.coil_bottom_mm >= self.coil_top_mm:
            raise ValueError(
                f"coil_top_mm must be above coil_bottom_mm ({self.coil_bottom_mm:g}), "
                f"got {self.coil_top_mm:g}"
            )
        if 2 * self.sensor_radius_mm <= self.coil_outer_diameter_mm:
            raise ValueError(
                f"sensor_radius_mm must lie outside the coil (radius {self.coil_outer_diameter_mm / 2:g}), "
                f"got {self.sensor_radius_mm:g}"
            )
        return self


class OpticRig(Plate):
    """A yoke that magnetises the plate in its plane, and a garnet film that shows the leakage field."""

    yoke_a_per_m_per_a: PositiveFloat
    film_saturation_mt: PositiveFloat
    film_liftoff_mm: PositiveFloat


class Rig(StrictModel):
    """The `[rig]` section of a configuration: one rig for each instrument."""

    ring: RingRig
    optic: OpticRig


@cache
def load_reference_rig() -> Rig:
    """Return the rig that the shipped models and responses were made for."""
    text = (REFERENCE_DIR / "rig.toml").read_text(encoding="utf-8")
    return Rig.model_validate(tomllib.loads(text)["rig"])
