"""The magneto-optic CNNs. Their input crops are aligned with the flaw, so they need no global pooling."""

import torch
from torch import Tensor, nn

from inspector_models.tensor_layouts import (
    FINDER_CLASSES,
    FINDER_CONDITION_COUNT,
    PROFILE_POINT_COUNT,
    SHAPER_CONDITION_COUNT,
    SLOT_SHAPES,
)

LOW_CONTRAST = 0.01
# Typical value and spread of each column of `estimate`, so that the layers' outputs are near 0 and 1.
ESTIMATE_OFFSETS = (0.0, 0.0, 0.0, 1.8, 0.5)
ESTIMATE_SCALES = (0.2, 0.5, 5.0, 0.5, 0.5)

Size = int | tuple[int, int]


def _build_convolution(
    input_channels: int, output_channels: int, size: Size = 3, stride: Size = 1, padding: Size = 1
) -> nn.Module:
    convolution = nn.Conv2d(input_channels, output_channels, size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True))


def _build_dense_layer(input_size: int, output_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(input_size, output_size, bias=False), nn.BatchNorm1d(output_size)
    )


def _normalize_polarity(crops: Tensor) -> tuple[Tensor, Tensor]:
    """Return `crops` signed so that the left half is brighter, and their RMS contrast.

    Reversing the yoke's field swaps the bright and dark sides.
    """
    left, right = crops.chunk(2, dim=2)
    sign = torch.where((left - right).sum(dim=(1, 2), keepdim=True) < 0, -1.0, 1.0)
    return sign * crops, (crops.square().mean(dim=(1, 2), keepdim=True) + 1e-6).sqrt()


def _compress_contrast(crops: Tensor) -> Tensor:
    """Amplify the weak field beside a flaw, which still shows its shape when the peak saturates the film."""
    return crops.sign() * torch.log(1 + crops.abs() / LOW_CONTRAST)


def _stack_channels(*planes: Tensor) -> Tensor:
    return torch.stack(planes, dim=3).permute(0, 3, 1, 2)


def _append_level(conditions: Tensor, level: Tensor) -> Tensor:
    return torch.cat([conditions, torch.log(level[:, 0] / LOW_CONTRAST)], dim=1)


def _decode_estimate(values: Tensor, spreads: Tensor) -> tuple[Tensor, Tensor]:
    """Convert raw `values` and `spreads` to the location and scale of a Laplace distribution per column."""
    column_count = values.shape[1]
    offsets = torch.tensor(ESTIMATE_OFFSETS[:column_count])
    scales = torch.tensor(ESTIMATE_SCALES[:column_count])
    return offsets + scales * values, scales * (0.02 + nn.functional.softplus(spreads))


class FinderNetwork(nn.Module):
    """Classifies a crop of `crop_px` (rows, columns), and estimates the flaw's pose and length."""

    HIDDEN_SIZE, ESTIMATE_COUNT = 128, 4

    def __init__(self, crop_px: tuple[int, int]) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _build_convolution(2, 16, size=5, stride=2, padding=2),
            _build_convolution(16, 32, stride=2),
            _build_convolution(32, 32),
            _build_convolution(32, 48, stride=2),
            _build_convolution(48, 16),
            _build_dense_layer(16 * (crop_px[0] // 8) * (crop_px[1] // 8), self.HIDDEN_SIZE),
        )
        self.conditions = nn.Linear(FINDER_CONDITION_COUNT + 1, self.HIDDEN_SIZE)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(self.HIDDEN_SIZE, self.HIDDEN_SIZE), nn.SiLU())
        self.head = nn.Linear(self.HIDDEN_SIZE, len(FINDER_CLASSES) + 2 * self.ESTIMATE_COUNT)

    def forward(self, crops: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log probabilities of FINDER_CLASSES, the estimate and its spreads.

        `crops` is (batch, rows, columns) and `conditions` is (batch, FINDER_CONDITION_COUNT).
        """
        crops, level = _normalize_polarity(crops)
        # Films differ fivefold in contrast. The first channel is independent of it.
        features = self.features(_stack_channels(crops / (2 * level), _compress_contrast(crops)))
        outputs = self.head(self.hidden(features + self.conditions(_append_level(conditions, level)))).float()
        logits, values, spreads = outputs.split(
            [len(FINDER_CLASSES), self.ESTIMATE_COUNT, self.ESTIMATE_COUNT], dim=1
        )
        return logits.log_softmax(dim=1), *_decode_estimate(values, spreads)


class ShaperNetwork(nn.Module):
    """Classifies and sizes a slot from one aligned crop of `crop_px` (rows, columns) per frame."""

    HIDDEN_SIZE, ESTIMATE_COUNT = 160, 5

    def __init__(self, crop_px: tuple[int, int]) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _build_convolution(4, 16, size=5, stride=2, padding=2),
            _build_convolution(16, 32, stride=(1, 2)),
            _build_convolution(32, 48, stride=(2, 1)),
            _build_convolution(48, 48),
            _build_convolution(48, 64, size=(3, crop_px[1] // 8), padding=(1, 0)),
            _build_convolution(64, 48, size=(5, 1), padding=(2, 0)),
            _build_dense_layer(48 * (crop_px[0] // 4), self.HIDDEN_SIZE),
        )
        self.conditions = nn.Linear(SHAPER_CONDITION_COUNT + 1, self.HIDDEN_SIZE)
        self.view = nn.Sequential(nn.SiLU(), nn.Linear(self.HIDDEN_SIZE, self.HIDDEN_SIZE), nn.SiLU())
        self.weight = nn.Linear(self.HIDDEN_SIZE, 1)
        self.head = nn.Sequential(
            nn.Linear(2 * self.HIDDEN_SIZE, self.HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(self.HIDDEN_SIZE, len(SLOT_SHAPES) + 2 * self.ESTIMATE_COUNT + PROFILE_POINT_COUNT),
        )

    def forward(self, crops: Tensor, conditions: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of `predict_shape`, for any number of views (crops of different frames).

        `crops` is (batch, views, rows, columns) and `conditions` is (batch, views, SHAPER_CONDITION_COUNT).
        """
        embeddings = self.encode_views(crops.flatten(0, 1), conditions.flatten(0, 1))
        return self.predict_shape(embeddings.reshape(crops.shape[0], crops.shape[1], self.HIDDEN_SIZE))

    def encode_views(self, crops: Tensor, conditions: Tensor) -> Tensor:
        """Return one embedding for each of `crops` (n, rows, columns) and its row of `conditions`."""
        crops, level = _normalize_polarity(crops)
        # Mirror one half onto the other. Leakage is odd about the slot for a field across it and even for a
        # field along it, while dirt appears in one half only.
        left, right = crops.chunk(2, dim=2)
        right = right.flip(2)
        odd, even = (left - right) / (4 * level), (left + right) / (2 * level)
        features = self.features(
            _stack_channels(odd, even, _compress_contrast(left), _compress_contrast(right))
        )
        embeddings: Tensor = self.view(features + self.conditions(_append_level(conditions, level)))
        return embeddings

    def predict_shape(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        """Return the log probabilities of SLOT_SHAPES, the estimate, its spreads and the depth profile.

        `embeddings` is (batch, views, HIDDEN_SIZE), from `encode_views`.
        """
        weighted_mean = (self.weight(embeddings).softmax(dim=1) * embeddings).sum(dim=1)
        outputs = self.head(torch.cat([weighted_mean, embeddings.amax(dim=1)], dim=1)).float()
        sizes = [len(SLOT_SHAPES), self.ESTIMATE_COUNT, self.ESTIMATE_COUNT, PROFILE_POINT_COUNT]
        logits, values, spreads, profile = outputs.split(sizes, dim=1)
        return logits.log_softmax(dim=1), *_decode_estimate(values, spreads), profile.sigmoid()
