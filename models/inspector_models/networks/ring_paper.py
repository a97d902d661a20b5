"""The ring paper's three networks, and their cascade with the inputs and outputs of a ring detector."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from inspector_models.arrays import Floats
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import ANGLES_DEG, DOUBLED_ANGLE, ESTIMATE_COUNT, OFFSET_SIGMA, P_ANGLE

DETECTION_THRESHOLD = 0.5  # defect probability from which the cascade uses the angle and depth networks
# Local response normalisation. The paper gives only the window size; bias and alpha are AlexNet's.
NORM_WINDOW_SIZE, NORM_BIAS, NORM_ALPHA = 4, 2.0, 1e-4


@dataclass(frozen=True)
class ConvolutionStage:
    """A convolution and a ReLU, followed by 2 x 2 max pooling unless `pool_padding_px` is None."""

    kernel_px: int
    channel_count: int
    pool_padding_px: int | None
    normalised: bool = False  # across channels, before the pooling

    def compute_output_px(self, input_px: int) -> int:
        """Return the side of the stage's output for a square input of side `input_px`."""
        convolved_px = input_px - self.kernel_px + 1
        if self.pool_padding_px is None:
            return convolved_px
        return convolved_px // 2 + self.pool_padding_px

    def __str__(self) -> str:
        pooling = {None: "", 0: " MP", 1: " MP+1"}[self.pool_padding_px]
        return f"C{self.kernel_px}×{self.channel_count}{' N' if self.normalised else ''}{pooling}"


Architecture = tuple[ConvolutionStage, ...]
DCNN_DND: Architecture = (ConvolutionStage(6, 10, 0), ConvolutionStage(4, 10, 0), ConvolutionStage(4, 20, 0))
DCNN_ROT: Architecture = (ConvolutionStage(3, 30, 1, normalised=True),)
DCNN_DEP: Architecture = (ConvolutionStage(3, 10, None, normalised=True),)
PUBLISHED_ARCHITECTURES = {"detect": DCNN_DND, "angle": DCNN_ROT, "depth": DCNN_DEP}


class CrossChannelNorm(nn.Module):
    """torch's LocalResponseNorm for `channel_count` channels, as a matrix product (twice as fast)."""

    window: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        lag = torch.arange(channel_count)[:, None] - torch.arange(channel_count)
        window_mask = (lag >= -(NORM_WINDOW_SIZE // 2)) & (lag < NORM_WINDOW_SIZE / 2)
        self.register_buffer("window", window_mask * NORM_ALPHA / NORM_WINDOW_SIZE)

    def forward(self, features: Tensor) -> Tensor:
        """Normalise `features` (batch, channels, rows, columns) across neighbouring channels."""
        pixels = features.permute(0, 2, 3, 1)
        inverse_root = torch.rsqrt(NORM_BIAS + (pixels * pixels) @ self.window)
        # Square roots give the power of -3/4 much faster than a general power does.
        return (pixels * inverse_root * inverse_root.sqrt()).permute(0, 3, 1, 2)


class NormImageClassifier(nn.Module):
    """A CNN of `architecture` with `class_count` outputs, applied to an image of the eight field norms.

    `to_image` (8, pixels) maps the changes of the norms to a flattened square image.
    """

    to_image: Tensor

    def __init__(self, to_image: Floats, architecture: Architecture, class_count: int) -> None:
        super().__init__()
        self.register_buffer("to_image", torch.tensor(to_image, dtype=torch.float32))
        self.size_px = math.isqrt(to_image.shape[1])
        self.stages = nn.Sequential()
        channel_count, size_px = 1, self.size_px
        for stage in architecture:
            self.stages.extend(_build_layers(stage, channel_count))
            channel_count, size_px = stage.channel_count, stage.compute_output_px(size_px)
        self.connected = nn.Linear(channel_count * size_px**2, class_count)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, changes_ut: Tensor) -> Tensor:
        """Return the class logits for `changes_ut` (n, 8), the change of each sensor's field norm."""
        # The memory layout is channels-last throughout, in which pooling is fastest on a CPU.
        image = (changes_ut @ self.to_image).reshape(-1, self.size_px, self.size_px, 1)
        features = self.stages(image.permute(0, 3, 1, 2))
        logits: Tensor = self.connected(features.permute(0, 2, 3, 1).flatten(1))
        return logits


def _build_layers(stage: ConvolutionStage, input_channels: int) -> list[nn.Module]:
    convolution = nn.Conv2d(input_channels, stage.channel_count, stage.kernel_px)
    pooling = [] if stage.pool_padding_px is None else [nn.MaxPool2d(2, padding=stage.pool_padding_px)]
    if stage.normalised:
        return [convolution, nn.ReLU(), CrossChannelNorm(stage.channel_count), *pooling]
    # A ReLU commutes with max pooling, and has a quarter of the elements to process after it.
    return [convolution, *pooling, nn.ReLU()]


def combine_cascade_outputs(detect: Tensor, angle: Tensor, depth: Tensor) -> Tensor:
    """Return `p` from the probabilities of the `detect`, `angle` and `depth` networks.

    Below DETECTION_THRESHOLD, the angle and depth probabilities are uniform.
    """
    p_defect = detect[:, 1:]
    conditional = [torch.where(p_defect >= DETECTION_THRESHOLD, p, 1 / p.shape[1]) for p in (angle, depth)]
    return torch.cat([p_defect, *conditional], dim=1)


class CascadeModel(nn.Module):
    """The paper's method as a ring detector, from `networks` keyed like PUBLISHED_ARCHITECTURES.

    `sound_ut` (8, 3) is the field over sound steel. The method detects a defect within `ring_radius_mm` but
    does not locate it, so the estimated offset is always zero.
    """

    sound_ut: Tensor
    fixed_estimate: Tensor
    angle_estimates: Tensor

    def __init__(
        self, networks: dict[str, NormImageClassifier], sound_ut: Floats, ring_radius_mm: float
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks[task] for task in PUBLISHED_ARCHITECTURES)
        fixed = np.zeros(ESTIMATE_COUNT)
        # A point uniformly distributed in a disc has a standard deviation of half the radius on each axis.
        fixed[OFFSET_SIGMA] = ring_radius_mm / 2
        doubled_rad = np.radians(2 * np.array(ANGLES_DEG))
        by_angle = np.zeros((len(ANGLES_DEG), ESTIMATE_COUNT))
        by_angle[:, DOUBLED_ANGLE] = np.column_stack([np.cos(doubled_rad), np.sin(doubled_rad)])
        for name, value in (("sound_ut", sound_ut), ("fixed_estimate", fixed), ("angle_estimates", by_angle)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def forward(self, clean_ut: Tensor, noise_ut: Tensor) -> tuple[Tensor, Tensor]:
        """Return `p` and `estimate` for `clean_ut` (n, 24). The paper's method does not use `noise_ut`."""
        changes_ut = self._compute_norm_changes_ut(clean_ut.reshape(-1, SENSOR_COUNT, 3))
        p = combine_cascade_outputs(*(torch.softmax(network(changes_ut), dim=1) for network in self.networks))
        return p, self.fixed_estimate + p[:, P_ANGLE] @ self.angle_estimates

    def _compute_norm_changes_ut(self, clean_ut: Tensor) -> Tensor:
        field_ut = self.sound_ut + clean_ut
        # A difference of squares avoids the float32 cancellation in subtracting two norms of about 460 µT.
        squares_change = (clean_ut * (field_ut + self.sound_ut)).sum(dim=2)
        norm_sums_ut = field_ut.square().sum(dim=2).sqrt() + self.sound_ut.square().sum(dim=1).sqrt()
        return squares_change / norm_sums_ut
