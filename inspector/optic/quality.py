"""Checks that a frame could show a crack: scale, exposure, focus and film saturation.

A frame that could not show a crack must never be reported as sound steel.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from inspector.optic.preprocessing import (
    FINE_UM_PER_PX,
    Frame,
    Preparation,
    blur_image,
    compute_brightness,
    compute_contrast,
    compute_median,
    resample_to_fine_scale,
)
from inspector_models.arrays import Floats, Ints

BLACK_LEVEL_COUNTS = 12
MAX_CLIPPED_FRACTION = 0.25
NARROW_BLUR_PX, WIDE_BLUR_PX = 30 / FINE_UM_PER_PX, 80 / FINE_UM_PER_PX
BLUR_RADIUS_PX = round(4 * WIDE_BLUR_PX)
STRIP_HEIGHT_PX = 68

DEFAULT_PREPARATION = Preparation()
MIN_SATURATED_CONTRAST = 0.04  # half of the weakest film's contrast at saturation
# The film is saturating if its peak contrast grows by less than this fraction of the ratio of the currents.
MIN_LINEAR_GROWTH = 0.8
# Noise does not grow with the current either, and alone gives a peak of about 13 times its median.
MIN_PEAK_TO_NOISE = 20.0
PEAK_FRACTION = 0.8  # pixels above this fraction of the maximum contrast form the peak
NOISE_BLUR_PX = 1.0


def has_usable_scale(pixels: Ints, um_per_px: float, preparation: Preparation) -> bool:
    """Return whether `pixels` at `um_per_px` are wide enough for a slot and fine enough for a hole.

    `preparation` holds the limits.
    """
    field_of_view_mm = min(pixels.shape) * um_per_px / 1000
    return field_of_view_mm >= preparation.least_view_mm and um_per_px <= preparation.greatest_um_per_px


def compute_clipped_fraction(pixels: Ints) -> float:
    """Return the fraction of `pixels` that is black or overexposed.

    Cameras clip at different levels, so the frame's own maximum counts as white.
    """
    clipped = (pixels >= math.ceil(0.99 * pixels.max())) | (pixels < BLACK_LEVEL_COUNTS)
    return float(np.count_nonzero(clipped) / clipped.size)


def is_exposed(pixels: Ints) -> bool:
    """Return whether at most MAX_CLIPPED_FRACTION of `pixels` is black or overexposed."""
    return compute_clipped_fraction(pixels[::4, ::4].copy()) <= MAX_CLIPPED_FRACTION


def compute_sharpness(fine_image: Floats) -> float:
    """Return the maximum contrast of details about 0.1 mm wide in `fine_image`, at FINE_UM_PER_PX.

    A film that is in focus always shows dust or its domains.
    """
    return max(_iterate_strip_sharpness(fine_image))


def is_sharp(fine_image: Floats, preparation: Preparation) -> bool:
    """Return whether the sharpness of `fine_image` is at least `preparation.least_sharpness`."""
    # In most frames the first strip passes, and the rest are not filtered.
    return any(sharpness >= preparation.least_sharpness for sharpness in _iterate_strip_sharpness(fine_image))


def _iterate_strip_sharpness(fine_image: Floats) -> Iterator[float]:
    mean_gray = cv2.mean(fine_image)[0]
    for top in range(0, len(fine_image), STRIP_HEIGHT_PX):
        margin_px = min(top, BLUR_RADIUS_PX)
        strip = fine_image[top - margin_px : top + STRIP_HEIGHT_PX + BLUR_RADIUS_PX]
        detail = blur_image(strip, NARROW_BLUR_PX) - blur_image(strip, WIDE_BLUR_PX)
        yield float(np.abs(detail[margin_px : margin_px + STRIP_HEIGHT_PX]).max()) / mean_gray


def compute_roughness(contrast: Floats) -> float:
    """Return the median amplitude of details about 0.5 mm wide in `contrast`.

    An image of a film is smooth nearly everywhere, unlike an ordinary photograph.
    """
    return compute_median(np.abs(contrast - blur_image(contrast, 5))[::2, ::2])


def is_film_saturated(yoke_off: Frame, lower: Frame, higher: Frame, um_per_px: float) -> bool:
    """Return whether the current of frame `higher` saturates the film.

    Films differ in contrast, so the test compares it with frame `lower`, at a smaller current. Both are
    divided by `yoke_off`, and all three have pixels of `um_per_px`.
    """
    assert lower.current_a and higher.current_a
    reference, *energised = (
        compute_brightness(resample_to_fine_scale(frame.pixels, um_per_px), DEFAULT_PREPARATION)
        for frame in (yoke_off, lower, higher)
    )
    weak, strong = (
        blur_image(compute_contrast(brightness, reference, DEFAULT_PREPARATION), NOISE_BLUR_PX)
        for brightness in energised
    )
    current_ratio = higher.current_a / lower.current_a
    # Away from the flaw the film is linear, so this difference is only noise.
    noise = compute_median(np.abs(strong - current_ratio * weak))
    peak_mask = np.abs(weak) >= PEAK_FRACTION * np.abs(weak).max()
    weak_peak, strong_peak = (float(np.abs(contrast[peak_mask]).mean()) for contrast in (weak, strong))
    if strong_peak < max(MIN_SATURATED_CONTRAST, MIN_PEAK_TO_NOISE * noise):
        return False
    return strong_peak < MIN_LINEAR_GROWTH * current_ratio * weak_peak
