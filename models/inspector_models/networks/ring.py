"""The ring detector: a circular convolution over the eight sensors.

Rotating a defect by 45 degrees about the head only renumbers the sensors. The same filters are therefore
applied with each sensor first, and the eight outputs are rotated back to head axes and averaged. The
convolutions are written as matrix products, which ONNX Runtime executes fastest for a single reading.
"""

import numpy as np
import torch
from torch import Tensor, nn

from inspector_models.coordinates import SENSOR_ANGLES_DEG, rotate_vectors
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import (
    ANGLE_STEP_DEG,
    ANGLES_DEG,
    CHANNEL_COUNT,
    DEPTH_FRACTIONS,
    DOUBLED_ANGLE,
    ESTIMATE_COUNT,
    OFFSET_MM,
    OFFSET_SIGMA,
    P_ANGLE,
    PROBABILITY_COUNT,
)

FILTER_COUNT = 64
POINTWISE_LAYER_COUNT = 3
KNEE_SIGMAS = 6.0  # keeps the normalisation from amplifying a noise-level pattern to unit length
MIN_OFFSET_SIGMA_MM = 0.02
OUTPUT_COUNT = PROBABILITY_COUNT + ESTIMATE_COUNT


def _build_output_rotations() -> Tensor:
    """Return, per sensor, the matrix that converts outputs computed with that sensor first to head axes."""
    matrices = np.tile(np.eye(OUTPUT_COUNT), (SENSOR_COUNT, 1, 1))
    for matrix, angle_deg in zip(matrices, SENSOR_ANGLES_DEG, strict=True):
        identity = np.eye(len(ANGLES_DEG))
        matrix[P_ANGLE, P_ANGLE] = np.roll(identity, round(angle_deg / ANGLE_STEP_DEG), axis=1)
        estimate_block = matrix[PROBABILITY_COUNT:, PROBABILITY_COUNT:]
        estimate_block[OFFSET_MM, OFFSET_MM] = rotate_vectors(np.eye(2), angle_deg)
        estimate_block[DOUBLED_ANGLE, DOUBLED_ANGLE] = rotate_vectors(np.eye(2), 2 * angle_deg)
    return torch.tensor(matrices / SENSOR_COUNT, dtype=torch.float32)


class RingNetwork(nn.Module):
    """The detector for a ring of `ring_radius_mm`. See `tensor_layouts` for its inputs and outputs.

    Unless `uniform_angle_prior` is set, it also learns a class prior, which may favour some angles.
    """

    turn_backs: Tensor  # the output rotations, with each output's scale

    def __init__(self, ring_radius_mm: float, uniform_angle_prior: bool = True) -> None:
        super().__init__()
        # The kernel spans the whole ring, plus the signal level and the noise level.
        self.around = nn.Linear(CHANNEL_COUNT + 2, FILTER_COUNT)
        self.pointwise = nn.ModuleList(
            nn.Linear(FILTER_COUNT, FILTER_COUNT) for _ in range(POINTWISE_LAYER_COUNT)
        )
        self.head = nn.Linear(FILTER_COUNT, OUTPUT_COUNT)
        # The other layers are rotation-equivariant, so only this prior can fit specimens with uneven angles.
        self.prior = nn.Parameter(torch.zeros(PROBABILITY_COUNT))
        self.prior_gain = 0.0 if uniform_angle_prior else 4.0
        # Logits and offsets reach about 10, which unscaled weights would take many steps to learn.
        output_scales = torch.full((OUTPUT_COUNT,), 4.0)
        output_scales[PROBABILITY_COUNT:][OFFSET_MM] = 2 * ring_radius_mm
        self.register_buffer("turn_backs", _build_output_rotations() * output_scales)

    def compute_logits(self, clean_ut: Tensor, noise_ut: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits (n, 13) and raw estimates (n, 6) for `clean_ut` and `noise_ut`.

        `compute_offset_sigma_mm` converts the raw OFFSET_SIGMA column to a positive value.
        """
        # Defect signals span a factor of 100, so the normalised pattern and its level are separate inputs.
        level_ut = torch.linalg.vector_norm(torch.cat([clean_ut, KNEE_SIGMAS * noise_ut], 1), dim=1)[:, None]
        inputs = torch.cat([clean_ut / level_ut, torch.log(torch.cat([level_ut, noise_ut], 1))], 1)
        hidden = torch.relu(
            torch.addmm(self.around.bias.repeat(SENSOR_COUNT), inputs, self._build_circulant_weights())
        )
        hidden = hidden.reshape(-1, FILTER_COUNT)
        for layer in self.pointwise:
            hidden = torch.relu(layer(hidden))
        weights = (self.head.weight.T @ self.turn_backs).reshape(-1, OUTPUT_COUNT)
        bias = self.head.bias @ self.turn_backs.sum(dim=0)
        bias = bias + torch.cat([self.prior_gain * self.prior, torch.zeros(ESTIMATE_COUNT)])
        outputs = torch.addmm(bias, hidden.reshape(-1, SENSOR_COUNT * FILTER_COUNT), weights)
        return outputs[:, :PROBABILITY_COUNT], outputs[:, PROBABILITY_COUNT:]

    def forward(self, clean_ut: Tensor, noise_ut: Tensor) -> tuple[Tensor, Tensor]:
        """Return `p` (n, 13) and `estimate` (n, 6) for `clean_ut` (n, 24) and `noise_ut` (n, 1)."""
        logits, estimate = self.compute_logits(clean_ut, noise_ut)
        defect, angle, depth = torch.split(logits, [1, len(ANGLES_DEG), len(DEPTH_FRACTIONS)], dim=1)
        p = torch.cat([torch.sigmoid(defect), torch.softmax(angle, 1), torch.softmax(depth, 1)], 1)
        return p, torch.cat([estimate[:, :OFFSET_SIGMA], compute_offset_sigma_mm(estimate)[:, None]], 1)

    def rescale_logits(self, columns: slice, factor: float, shift: Tensor) -> None:
        """Multiply the class logits in `columns` by `factor` and add `shift`, in place.

        Of the angle and depth logits, only the depths can be shifted without breaking rotational symmetry.
        """
        with torch.no_grad():
            self.turn_backs[..., columns] *= factor
            self.prior[columns] *= factor
            self.head.bias[columns] += shift / self.turn_backs.sum(dim=0).diag()[columns]

    def _build_circulant_weights(self) -> Tensor:
        weights = self.around.weight.T
        pattern, levels = weights[:CHANNEL_COUNT], weights[CHANNEL_COUNT:]
        # The pattern has unit length, so its weights are scaled up to contribute as much as the levels.
        kernels = [torch.cat([5 * pattern.roll(3 * sensor, 0), levels]) for sensor in range(SENSOR_COUNT)]
        return torch.cat(kernels, dim=1)


def compute_offset_sigma_mm(estimate: Tensor) -> Tensor:
    """Return the offset's standard deviation from a raw `estimate` of `RingNetwork.compute_logits`."""
    return nn.functional.softplus(estimate[:, OFFSET_SIGMA]) + MIN_OFFSET_SIGMA_MM
