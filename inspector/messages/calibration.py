"""Calibration records: the measured differences between one robot and its configuration.

Clients reject unknown keys in these records, so none of them may gain a field.
"""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, PositiveFloat, model_validator

from inspector_models.field_of_view import require_field_of_view
from inspector_models.validation import RADIUS_SCALE_RANGE, StrictModel

# Outside this range the robot is a different rig, which needs its own model.
COIL_STRENGTH_RANGE = (0.7, 1.3)
MAX_DELAY_MS = 400
FLAT_FIELD_CELLS = 32  # along each axis

CalibrationSettings = dict[str, int | float | str]
Brightness = Annotated[float, Field(ge=0.05, le=20)]
FlatRow = Annotated[list[Brightness], Field(min_length=FLAT_FIELD_CELLS, max_length=FLAT_FIELD_CELLS)]
FlatField = Annotated[list[FlatRow], Field(min_length=FLAT_FIELD_CELLS, max_length=FLAT_FIELD_CELLS)]


class RingCalibration(StrictModel):
    """The ring's coil strength and sensor radius, as ratios to the configured values."""

    date: AwareDatetime
    made_for: CalibrationSettings  # the calibration is valid only while the configuration has these values
    coil_strength: float = Field(ge=COIL_STRENGTH_RANGE[0], le=COIL_STRENGTH_RANGE[1])
    radius_scale: float = Field(ge=RADIUS_SCALE_RANGE[0], le=RADIUS_SCALE_RANGE[1])


class PoseCalibration(StrictModel):
    """The delay from the robot reaching a position to the timestamp of that pose."""

    date: AwareDatetime
    delay_ms: float = Field(ge=-MAX_DELAY_MS, le=MAX_DELAY_MS)


class CameraCalibration(StrictModel):
    """The camera's measured scale and illumination."""

    date: AwareDatetime
    made_for: CalibrationSettings
    um_per_px: PositiveFloat
    flat_field: FlatField  # brightness with the yoke off, divided by its mean, row by row

    @property
    def size_px(self) -> tuple[int, int]:
        """The image width and height that the calibration was made for."""
        return int(self.made_for.get("width_px", 0)), int(self.made_for.get("height_px", 0))

    @model_validator(mode="after")
    def _validate_field_of_view(self) -> Self:
        require_field_of_view(self.size_px, self.um_per_px)
        return self


class Calibration(StrictModel):
    """A robot's calibration. Each part is measured separately, and is null until then."""

    format_version: Literal[1] = 1
    ring: RingCalibration | None = None
    poses: PoseCalibration | None = None
    camera: CameraCalibration | None = None

    def merge_parts(self, parts: Self) -> Self:
        """Return a copy in which each part that `parts` has replaces this calibration's."""
        return self.model_copy(update={name: part for name, part in parts if part})

    @property
    def pose_delay_ns(self) -> int:
        """The calibrated pose delay, or 0 if it was not measured."""
        return round(1e6 * self.poses.delay_ms) if self.poses else 0


def describe_setting_changes(made_for: CalibrationSettings, present: CalibrationSettings) -> str:
    """List the settings in `present` that differ from `made_for`. Return "" if none does."""
    return ", ".join(
        f"{key} was {made_for.get(key, 'not set')} and is {value}"
        for key, value in present.items()
        if made_for.get(key) != value
    )
