"""Bit depth conversion, and checks that a frame is exposed and sized like a model's training images."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from inspector.optic.quality import compute_clipped_fraction

GrayImage = NDArray[np.uint8]
WHITE_LEVEL = 255
CAMERA_BIT_DEPTHS = (8, 10, 12, 16)
CLIPPED_MARGIN = 0.25
BLANK_CLIPPED_FRACTION = 0.9  # an image with a larger black or overexposed fraction is blank


def infer_bit_depth(pixels: NDArray[Any]) -> int:
    """Return the smallest camera bit depth that holds `pixels`. A 16-bit file does not record it."""
    max_value = pixels.max()
    return next((bits for bits in CAMERA_BIT_DEPTHS if max_value < 2**bits), CAMERA_BIT_DEPTHS[-1])


def convert_to_8_bit(pixels: NDArray[Any]) -> GrayImage:
    """Scale `pixels` from their inferred bit depth to 8 bits."""
    return np.asarray(
        cv2.convertScaleAbs(pixels, alpha=WHITE_LEVEL / (2 ** infer_bit_depth(pixels) - 1)), np.uint8
    )


class ExposureStatistics(NamedTuple):
    """The properties of one image that ExposureLimits constrains."""

    clipped_fraction: float
    mean_gray: float  # from 0 to 255
    bit_depth: int | None  # inferred for a 16-bit image; None for an 8-bit one
    side_px: int  # of the shorter side


def measure_exposure(pixels: NDArray[Any]) -> ExposureStatistics:
    """Return the exposure statistics of the 8-bit or 16-bit image `pixels`."""
    gray = convert_to_8_bit(pixels)
    bit_depth = None if pixels.dtype == np.uint8 else infer_bit_depth(pixels)
    return ExposureStatistics(
        compute_clipped_fraction(gray), float(gray.mean()), bit_depth, min(pixels.shape)
    )


class ExposureLimits(BaseModel):
    """The limits within which a model can classify a frame, as stored in its manifest."""

    greatest_clipped_share: float = CLIPPED_MARGIN
    least_grey: float = 0
    greatest_grey: float = WHITE_LEVEL
    # Without this limit, the noise in a black 16-bit frame would pass as a well-exposed image of fewer bits.
    least_bits: int = CAMERA_BIT_DEPTHS[0]
    least_side_px: int = 0

    @classmethod
    def from_statistics(cls, statistics: Sequence[ExposureStatistics]) -> Self:
        """Return limits with a margin around the `statistics` of the training images.

        They depend on the data, because some instruments always leave part of the image black.
        """
        typical_fraction = float(np.percentile([image.clipped_fraction for image in statistics], 99))
        mean_grays = [image.mean_gray for image in statistics]
        return cls(
            greatest_clipped_share=round(min(typical_fraction + CLIPPED_MARGIN, BLANK_CLIPPED_FRACTION), 2),
            least_grey=round(min(mean_grays) / 2, 1),
            greatest_grey=round((max(mean_grays) + WHITE_LEVEL) / 2, 1),
            least_bits=min(
                (image.bit_depth for image in statistics if image.bit_depth), default=CAMERA_BIT_DEPTHS[-1]
            ),
            least_side_px=min(image.side_px for image in statistics) // 4,
        )

    def accepts_frame(self, pixels: NDArray[Any]) -> bool:
        """Return whether the image `pixels` is within every limit."""
        statistics = measure_exposure(pixels)
        return (
            statistics.clipped_fraction <= self.greatest_clipped_share
            and self.least_grey <= statistics.mean_gray <= self.greatest_grey
            and (statistics.bit_depth is None or statistics.bit_depth >= self.least_bits)
            and statistics.side_px >= self.least_side_px
        )
