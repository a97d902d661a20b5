"""Converts a frame to the input of a whole-image network. Training and inference share this code."""

from typing import Any, Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt

from inspector.optic.whole_image.exposure import WHITE_LEVEL, ExposureLimits, GrayImage, convert_to_8_bit
from inspector_models.errors import InputError

PreprocessingMethod = Literal["raw", "clahe", "extraction", "per-image"]
PREPROCESSING_METHODS: tuple[PreprocessingMethod, ...] = get_args(PreprocessingMethod)
CLAHE_TILES = (8, 8)
CLAHE_CLIP_LIMIT = 2.56  # in mean counts per gray level, which makes it 1 % of a tile's pixels
MAZE_BLUR_PX = 3.0
THRESHOLD_FRACTION = 1 / 3


class CenterCrop(BaseModel):
    """The square at the centre of a frame that a model was trained on."""

    side_px: PositiveInt
    um_per_px: PositiveFloat
    slot_angle_deg: float | None = None  # set if every training flaw was centred, with slots at this angle


class WholeImagePreparation(BaseModel):
    """A whole-image model's preprocessing parameters, as stored in its manifest."""

    kind: Literal["picture"] = "picture"
    method: PreprocessingMethod = "raw"
    cut: CenterCrop | None = None  # None uses the whole frame, at any size and scale
    input_px: PositiveInt
    exposure: ExposureLimits = ExposureLimits()

    def preprocess_frame(self, pixels: NDArray[Any], um_per_px: float) -> GrayImage:
        """Convert the frame `pixels`, at `um_per_px`, to an 8-bit square of side `input_px`."""
        image = convert_to_8_bit(pixels)
        if self.cut:
            image = _crop_center(image, um_per_px, self.cut)
        if self.method != "raw":
            image = _cast_uint8(cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_TILES).apply(image))
        if self.method in ("extraction", "per-image"):
            image = _threshold_image(image, per_image=self.method == "per-image")
        return _resize_image(image, self.input_px, self.input_px)


def parse_preprocessing_method(text: str) -> PreprocessingMethod:
    """Return the method that the `--preparation` value `text` names, ignoring case."""
    for method in PREPROCESSING_METHODS:
        if method == text.lower():
            return method
    raise InputError(
        "--preparation names an unknown method",
        code="invalid_option",
        expected=f"one of {', '.join(PREPROCESSING_METHODS)}",
        actual=repr(text),
    )


def _crop_center(image: GrayImage, um_per_px: float, crop: CenterCrop) -> GrayImage:
    row_count, column_count = (max(1, round(size * um_per_px / crop.um_per_px)) for size in image.shape)
    image = _resize_image(image, row_count, column_count)
    # If the frame is smaller than the crop, getRectSubPix replicates its border.
    left, top = (column_count - crop.side_px) // 2, (row_count - crop.side_px) // 2
    center_px = (left + (crop.side_px - 1) / 2, top + (crop.side_px - 1) / 2)
    return _cast_uint8(cv2.getRectSubPix(image, (crop.side_px, crop.side_px), center_px))


def _threshold_image(equalized: GrayImage, per_image: bool) -> GrayImage:
    """Return black between two thresholds and white outside them. `per_image` adapts the thresholds."""
    # Without the blur, the thresholds would select the film's domains instead of the field.
    smooth = _cast_uint8(cv2.GaussianBlur(equalized, (0, 0), MAZE_BLUR_PX))
    if per_image:
        background = float(np.median(smooth))
        low = background - THRESHOLD_FRACTION * (background - float(smooth.min()))
        high = background + THRESHOLD_FRACTION * (float(smooth.max()) - background)
    else:
        low, high = THRESHOLD_FRACTION * WHITE_LEVEL, (1 - THRESHOLD_FRACTION) * WHITE_LEVEL
    return _cast_uint8(((smooth < low) | (smooth > high)) * np.uint8(WHITE_LEVEL))


def _resize_image(image: GrayImage, row_count: int, column_count: int) -> GrayImage:
    interpolation = cv2.INTER_AREA if row_count * column_count < image.size else cv2.INTER_LINEAR
    return _cast_uint8(cv2.resize(image, (column_count, row_count), interpolation=interpolation))


def _cast_uint8(image: cv2.typing.MatLike) -> GrayImage:
    return np.asarray(image, dtype=np.uint8)
