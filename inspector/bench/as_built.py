"""How the emulated robot differs from its configuration, for calibration to measure."""

import math
from dataclasses import asdict, dataclass

from inspector_models.errors import InputError
from inspector_models.physics.ring.head_scaling import interpolate_stock_head, scale_coil_strength
from inspector_models.physics.ring.response import HeadResponse, load_stock_head


@dataclass(frozen=True)
class AsBuilt:
    """The robot's true properties relative to the configured ones. The defaults mean no difference."""

    coil_strength: float = 1.0  # as a fraction of the rig's
    radius_scale: float = 1.0  # as a fraction of the rig's, from 0.87 to 1.15
    liftoff_mm: float = 0.0  # added to the rig's
    pose_lag_ms: float = 0.0  # how much later than the true time the controller stamps a pose
    pixel_scale: float = 1.0  # true µm per pixel, divided by the configured value

    def __post_init__(self) -> None:
        for field_name, value in asdict(self).items():
            if not math.isfinite(value):
                raise InputError(field_name, code="invalid_value", expected="a finite number", actual=value)

    def build_head(self) -> HeadResponse:
        """Return the response of the reference sensor head with this coil strength and ring radius."""
        head = load_stock_head() if self.radius_scale == 1 else interpolate_stock_head(self.radius_scale)
        return scale_coil_strength(head, self.coil_strength)


AS_CONFIGURED = AsBuilt()
