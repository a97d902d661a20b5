"""Input adapters, classification heads and ensembles for the image backbones of torchvision and timm."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

COMPRESSION_KNEE = 2.0  # in standard deviations
HEAD_CHANNEL_COUNT = 48
HEAD_DROPOUT = 0.3
MAX_EARLY_STRIDE = 12  # between 8 and 16, with a margin for the pixels that unpadded layers remove


class InputAdapter(nn.Module):
    """Standardises grayscale images by `gray_mean` and `gray_std`, and resizes them to `side_px`."""

    grey: Tensor

    def __init__(self, side_px: int, gray_mean: float, gray_std: float) -> None:
        super().__init__()
        self.side_px = side_px
        self.register_buffer("grey", torch.tensor([gray_mean, gray_std]))

    def forward(self, images: Tensor) -> Tensor:
        """Convert square `images` (batch, rows, columns), with values 0 to 255, to three equal channels."""
        standardized = (images[:, None] - self.grey[0]) / self.grey[1]
        resized: Tensor = functional.interpolate(standardized, (self.side_px, self.side_px), mode="bilinear")
        return resized.repeat(1, 3, 1, 1)


class AsinhCompression(nn.Module):
    """Limits the influence of outliers, such as dead rows and glare."""

    def forward(self, values: Tensor) -> Tensor:
        """Leave `values` well below COMPRESSION_KNEE unchanged, and compress larger ones logarithmically."""
        return COMPRESSION_KNEE * torch.asinh(values / COMPRESSION_KNEE)


class MultiScaleFeatures(nn.Module):
    """Combines the last feature maps of `trunk` with those at a stride of about 8.

    The last layers of a network trained on photographs retain little of a flaw's low-contrast outline.
    """

    def __init__(self, trunk: nn.Sequential) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for block in trunk:
            self.layers.extend(block if isinstance(block, nn.Sequential) else [block])

    def forward(self, images: Tensor) -> Tensor:
        """Return the early maps of `images`, pooled to the size of the last maps, followed by the last."""
        early = late = images
        for layer in self.layers:
            late = layer(late)
            if late.shape[2] * MAX_EARLY_STRIDE >= images.shape[2]:
                early = late
        stride = early.shape[2] // late.shape[2]
        window = early.shape[2] - stride * (late.shape[2] - 1)
        return torch.cat([functional.avg_pool2d(early, window, stride), late], dim=1)


def build_spatial_head(features_shape: Sequence[int], class_count: int) -> nn.Sequential:
    """Return a head from features of `features_shape` (channels, rows, columns) to `class_count` logits.

    Unlike global average pooling, it preserves where along a flaw the leakage is strong.
    """
    channel_count, row_count, column_count = features_shape
    return nn.Sequential(
        nn.Conv2d(channel_count, HEAD_CHANNEL_COUNT, 1, bias=False),
        nn.BatchNorm2d(HEAD_CHANNEL_COUNT),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(HEAD_DROPOUT),
        nn.Linear(HEAD_CHANNEL_COUNT * row_count * column_count, class_count),
    )


class MaxPoolHead(nn.Linear):
    """A linear head after global max pooling. Average pooling would dilute a small defect."""

    def forward(self, input: Tensor) -> Tensor:
        """Return logits from the maximum of each feature map in `input` (batch, channels, rows, columns)."""
        return super().forward(input.amax(dim=(2, 3)))


class WeightedLogPooling(nn.Module):
    """Combines `member_count` networks by a learned weighted sum of their log probabilities."""

    def __init__(self, member_count: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(torch.full((member_count, 1), 1 / member_count).log())

    def compute_logits(self, log_p: Tensor) -> Tensor:
        """Return the weighted sum of `log_p` (image, member, class) over the members."""
        return (log_p * self.log_weights.exp()).sum(dim=1)

    def forward(self, log_p: Tensor) -> Tensor:
        """Return the class probabilities for `log_p` (image, member, class)."""
        return self.compute_logits(log_p).softmax(dim=1)


class MajorityVote(nn.Module):
    """Combines networks by voting. Their mean probabilities count as one extra vote, which breaks ties."""

    def forward(self, log_p: Tensor) -> Tensor:
        """Return each class's fraction of the votes, from `log_p` (image, member, class)."""
        _, member_count, class_count = log_p.shape
        votes = log_p.argmax(dim=2, keepdim=True) == torch.arange(class_count, device=log_p.device)
        return (votes.float().sum(dim=1) + log_p.exp().mean(dim=1)) / (member_count + 1)


class EnsembleNetwork(nn.Module):
    """The exported model: `members` combined by `rule`, which defaults to equal-weight log pooling."""

    def __init__(self, members: Sequence[nn.Module], rule: nn.Module | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.rule = rule or WeightedLogPooling(len(members))

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Return the class probabilities of `images`. With one member, they are that member's."""
        logits = torch.stack([member(images) for member in self.members], dim=1)
        return (self.rule(logits.log_softmax(dim=2)),)
