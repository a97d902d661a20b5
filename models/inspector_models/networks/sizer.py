"""The sizer's network. Like the physics, it is a product: each source excites modes that the sensors read."""

import numpy as np
import torch
from torch import Tensor, nn

from inspector_models.coordinates import SENSOR_ANGLES_DEG
from inspector_models.rig import SENSOR_COUNT, RingRig
from inspector_models.tensor_layouts import (
    CHANNEL_COUNT,
    SIZER_COLUMN_COUNT,
    SIZER_LOG_LENGTH,
    SIZER_SOURCE_COUNT,
)

MODE_COUNT = 8
HIDDEN_SIZE = 80
POSITION_FEATURE_COUNT = 12
# Typical value and spread of each column of `flaw`, so that the layers' inputs are near 0 and 1.
FLAW_OFFSETS = (1.8, -1.2, 0.0, 0.1, 0.15, 0.5, 0.0)
FLAW_SCALES = (0.7, 1.0, 2.0, 0.8, 0.5, 0.5, 1.0)


def _build_mlp(*widths: int) -> nn.Sequential:
    hidden = [layer for width in widths[1:] for layer in (nn.SiLU(), nn.LazyLinear(width))]
    return nn.Sequential(nn.LazyLinear(widths[0]), *hidden)


class SizerNetwork(nn.Module):
    """Predicts the field that a flaw adds to the readings of `rig`. `typical_ut` scales the output."""

    def __init__(self, rig: RingRig, typical_ut: float) -> None:
        super().__init__()
        self.rig, self.typical_ut = rig, typical_ut
        self.drive = _build_mlp(128, 128, 128, SIZER_SOURCE_COUNT * MODE_COUNT + HIDDEN_SIZE)
        self.place = nn.Linear(POSITION_FEATURE_COUNT + 2, HIDDEN_SIZE)  # embeds a sensor's position
        self.read = nn.Sequential(nn.SiLU(), _build_mlp(HIDDEN_SIZE, HIDDEN_SIZE, 3 * MODE_COUNT))
        self.strength = _build_mlp(32, SIZER_SOURCE_COUNT)
        self(torch.zeros(1, 3), torch.zeros(1, SIZER_COLUMN_COUNT))  # initialises the lazy layers

    def forward(self, pose: Tensor, flaw: Tensor) -> tuple[Tensor]:
        """Return `field_ut` (n, 4, 24) for `pose` (n, 3) and `flaw` (n, 7). See `tensor_layouts`."""
        rig = self.rig
        along_mm, left_mm, heading_rad = pose[:, 0:1], pose[:, 1:2], pose[:, 2:3]
        half_length_mm = flaw[:, SIZER_LOG_LENGTH, None].exp() / 2
        flaw_features = (flaw - torch.tensor(FLAW_OFFSETS)) / torch.tensor(FLAW_SCALES)
        rod_features, rod_proximity = _encode_position(
            along_mm, left_mm, half_length_mm, rig.rod_diameter_mm / 2
        )
        excitation = self.drive(torch.cat([rod_features[:, 0], flaw_features], dim=1))
        strengths = self.typical_ut * self.strength(flaw_features).exp() * rod_proximity
        modes = excitation[:, HIDDEN_SIZE:].reshape(-1, SIZER_SOURCE_COUNT, MODE_COUNT) * strengths[..., None]

        bearing_rad = heading_rad + torch.tensor(np.radians(SENSOR_ANGLES_DEG), dtype=torch.float32)
        cos, sin = bearing_rad.cos(), bearing_rad.sin()
        sensors_mm = (along_mm + rig.sensor_radius_mm * cos, left_mm + rig.sensor_radius_mm * sin)
        sensor_features, proximity = _encode_position(*sensors_mm, half_length_mm, 1.2 * rig.sensor_height_mm)
        hidden = self.place(torch.cat([sensor_features, cos[..., None], sin[..., None]], dim=2))
        mode_fields = self.read(hidden + excitation[:, None, :HIDDEN_SIZE]) * proximity[..., None]
        along, left, up = mode_fields.reshape(-1, SENSOR_COUNT, 3, MODE_COUNT).unbind(dim=2)
        cos, sin = cos[..., None], sin[..., None]
        in_sensor_axes = torch.stack([left * cos - along * sin, -along * cos - left * sin, up], dim=2)
        return (modes @ in_sensor_axes.reshape(-1, CHANNEL_COUNT, MODE_COUNT).transpose(1, 2),)


def _encode_position(
    along_mm: Tensor, left_mm: Tensor, half_length_mm: Tensor, softening_mm: float
) -> tuple[Tensor, Tensor]:
    """Return a point's features and mean proximity, relative to the slot's two ends and its centre.

    The features are the terms of a magnetic pole's field. `softening_mm` removes their singularities.
    """
    offsets_mm = torch.stack([along_mm - half_length_mm, along_mm, along_mm + half_length_mm], dim=2)
    lateral_mm = left_mm[..., None]
    inverse_distance = torch.rsqrt(offsets_mm * offsets_mm + lateral_mm * lateral_mm + softening_mm**2)
    inverse_lateral = torch.rsqrt(lateral_mm * lateral_mm + softening_mm**2)
    proximity = 2 * softening_mm * inverse_distance
    features = [offsets_mm * inverse_distance, lateral_mm * inverse_distance, proximity]
    features += [lateral_mm * inverse_lateral, softening_mm * inverse_lateral, torch.log(proximity[..., 1:2])]
    return torch.cat(features, dim=2), proximity.mean(dim=2)
