"""Occlusion sensitivity: which parts of an image a classification depends on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inspector.optic.classifier import ShapeClassification
from inspector.optic.preprocessing import Frame, select_energised_frames
from inspector.optic.whole_image.exposure import convert_to_8_bit
from inspector_models.arrays import Floats

GRID_SIZE = 8  # patches per side
OUTPUT_PX = 512
CAPTION_PX = 26
MIN_FULL_SCALE = 0.02  # keeps rounding errors from being coloured
MAX_OPACITY = 0.6
RED_BGR, BLUE_BGR = (0, 0, 255), (255, 80, 0)

ClassifyFunction = Callable[[Sequence[Frame]], ShapeClassification]


def render_occlusion_map(
    classify: ClassifyFunction, frames: Sequence[Frame], classification: ShapeClassification
) -> NDArray[np.uint8]:
    """Return a BGR image that explains `classification`, the result of `classify` for `frames`.

    It is red where occluding a patch lowers the class's probability, and blue where that raises it.
    """
    sensitivity = compute_occlusion_sensitivity(classify, frames, classification)
    pixels = max(select_energised_frames(frames), key=lambda frame: float(frame.pixels.std())).pixels
    full_scale = max(MIN_FULL_SCALE, float(np.abs(sensitivity).max()))
    image = _overlay_heat_map(convert_to_8_bit(pixels), sensitivity / full_scale)
    return _add_caption(
        image, f"{classification.shape}: full red = probability drop of {100 * full_scale:.0f} %"
    )


def compute_occlusion_sensitivity(
    classify: ClassifyFunction, frames: Sequence[Frame], classification: ShapeClassification
) -> Floats:
    """Return, per patch, how far occluding it in all `frames` lowers the probability of `classification`.

    `classify` is called once for each of the GRID_SIZE x GRID_SIZE patches.
    """
    backgrounds = [_estimate_background(frame) for frame in frames]
    sensitivity = np.zeros((GRID_SIZE, GRID_SIZE))
    baseline_p = _get_probability(classification, classification.shape)
    for row, column in np.ndindex(sensitivity.shape):
        occluded_frames = [
            _occlude_patch(frame, background, row, column)
            for frame, background in zip(frames, backgrounds, strict=True)
        ]
        sensitivity[row, column] = baseline_p - _get_probability(
            classify(occluded_frames), classification.shape
        )
    return sensitivity


def _get_probability(classification: ShapeClassification, shape: str) -> float:
    if classification.probabilities is None:
        return float(classification.shape == shape)
    return classification.probabilities.get(shape, 0.0)


def _estimate_background(frame: Frame) -> Floats:
    """Return the local median. Under uneven illumination, a constant fill would create spurious features."""
    coarse = cv2.resize(
        frame.pixels.astype(np.float32), (2 * GRID_SIZE, 2 * GRID_SIZE), interpolation=cv2.INTER_AREA
    )
    windows = sliding_window_view(np.pad(coarse, GRID_SIZE // 2, mode="edge"), (GRID_SIZE + 1, GRID_SIZE + 1))
    return np.asarray(cv2.resize(np.median(windows, axis=(2, 3)), frame.pixels.shape[::-1]), np.float32)


def _occlude_patch(frame: Frame, background: Floats, row: int, column: int) -> Frame:
    height_px, width_px = frame.pixels.shape
    mask = np.outer(_build_patch_mask(height_px, row), _build_patch_mask(width_px, column))
    pixels = frame.pixels + mask * (background - frame.pixels)
    return replace(frame, pixels=np.rint(pixels).astype(frame.pixels.dtype))


def _build_patch_mask(size_px: int, patch_index: int) -> Floats:
    """The mask is 1 on the patch and falls to 0 over half a patch. A hard edge would resemble a crack."""
    distance_patches = np.abs(
        (np.arange(size_px, dtype=np.float32) + 0.5) * GRID_SIZE / size_px - (patch_index + 0.5)
    )
    mask: Floats = np.clip(2 * (1 - distance_patches), 0, 1)
    return mask


def _overlay_heat_map(gray: NDArray[np.uint8], values: Floats) -> NDArray[np.uint8]:
    height_px, width_px = (max(1, round(size * OUTPUT_PX / max(gray.shape))) for size in gray.shape)
    resized = cv2.resize(gray, (width_px, height_px), interpolation=cv2.INTER_AREA)[..., None]
    heat_map = np.asarray(cv2.resize(values, (width_px, height_px), interpolation=cv2.INTER_LINEAR))[
        ..., None
    ]
    opacity = MAX_OPACITY * np.abs(heat_map)
    return np.asarray((1 - opacity) * resized + opacity * np.where(heat_map > 0, RED_BGR, BLUE_BGR), np.uint8)


def _add_caption(image: NDArray[np.uint8], text: str) -> NDArray[np.uint8]:
    height_px, width_px, _ = image.shape
    canvas = np.full((CAPTION_PX + height_px, OUTPUT_PX, 3), 255, np.uint8)
    canvas[CAPTION_PX:, :width_px] = image
    cv2.putText(canvas, text, (4, CAPTION_PX - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas
