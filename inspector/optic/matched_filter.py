"""Proposes candidate flaws by matched filtering with three leakage patterns, for the finder to classify.

The patterns are a slot in a field across it, the two ends of a slot in a field along it, and a hole.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inspector.optic.preprocessing import (
    CONTRAST_UM_PER_PX,
    ContrastImage,
    CropPose,
    compute_median,
    resample_image,
)
from inspector_models.arrays import Floats
from inspector_models.coordinates import convert_image_to_head_mm, rotate_vectors

SEARCH_UM_PER_PX = 240.0
ANGLES_DEG = np.arange(0, 180, 15)
# Indices into the filter bank: a line for each angle, one pole, and two dipoles.
LINE_FILTERS, POLE_FILTER, DIPOLE_FILTERS = slice(len(ANGLES_DEG)), len(ANGLES_DEG), slice(-2, None)
PADDING_PX = 16  # keeps the circular convolution from wrapping one edge of the image onto the other
PEAK_SEPARATION_PX = 5
HOLE_ZOOM = 2.0
# Contrast is soft-limited at this multiple of its median, plus the offset.
LIMIT_MEDIAN_FACTOR, LIMIT_OFFSET = 3.0, 0.003
HALF_LENGTHS_MM = (2.2, 3.1, 4.0)
LINE_CANDIDATE_COUNT, END_CANDIDATE_COUNT, HOLE_CANDIDATE_COUNT = 2, 4, 3
# The offset (column, row) from a slot's centre to one end, for each angle and half length.
END_OFFSETS_PX = np.rint(
    rotate_vectors([(half_mm, 0) for half_mm in HALF_LENGTHS_MM], -ANGLES_DEG[:, None])
    * 1000
    / SEARCH_UM_PER_PX
).astype(int)
MAX_END_OFFSET_PX = int(np.abs(END_OFFSETS_PX).max())


def find_candidates(images: Sequence[ContrastImage]) -> list[CropPose]:
    """Return the poses of the best matches in `images` of one position. Their number is constant."""
    responses = np.array([_apply_filter_bank(image.contrast) for image in images])
    lines, poles, dipoles = (
        responses[:, LINE_FILTERS],
        responses[:, POLE_FILTER],
        responses[:, DIPOLE_FILTERS],
    )
    end_energy = reduce(np.add, map(_compute_end_energy, poles))
    poses = []
    for energy, count in (((lines**2).sum(axis=0), LINE_CANDIDATE_COUNT), (end_energy, END_CANDIDATE_COUNT)):
        for row, column, position_mm in _find_peaks(energy.max(axis=0), count):
            poses.append(CropPose(*position_mm, float(ANGLES_DEG[energy[:, row, column].argmax()])))
    # A hole's pattern rotates with the field. The dipoles at 0 and 90 degrees span all of its rotations.
    for row, column, position_mm in _find_peaks((dipoles**2).sum(axis=(0, 1)), HOLE_CANDIDATE_COUNT):
        at_0, at_90 = max(dipoles[:, :, row, column].tolist(), key=lambda pair: math.hypot(*pair))
        poses.append(CropPose(*position_mm, math.degrees(math.atan2(at_90, at_0)), HOLE_ZOOM))
    return poses


def _apply_filter_bank(contrast: Floats) -> Floats:
    # Dust has far more contrast than a weak flaw. Without a limit, every candidate would be dust.
    limit = LIMIT_MEDIAN_FACTOR * compute_median(np.abs(contrast[::3, ::3])) + LIMIT_OFFSET
    coarse = resample_image(np.tanh(contrast / limit), CONTRAST_UM_PER_PX, SEARCH_UM_PER_PX)
    row_count, column_count = coarse.shape
    padded_px = (
        cv2.getOptimalDFTSize(row_count + PADDING_PX),
        cv2.getOptimalDFTSize(column_count + PADDING_PX),
    )
    responses = np.fft.irfft2(np.fft.rfft2(coarse, padded_px) * _build_filter_spectra(padded_px), padded_px)
    return responses[:, :row_count, :column_count]


def _compute_end_energy(pole_response: Floats) -> Floats:
    """Return, per angle, the match to a bright pole and a dark pole at opposite ends of a slot.

    A field along a slot shows only these two poles. A dust particle gives a single one.
    """
    margin = MAX_END_OFFSET_PX
    padded = cv2.copyMakeBorder(pole_response, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    bright, dark = sliding_window_view(np.array([padded, -padded]), pole_response.shape, axis=(1, 2))
    right, down = END_OFFSETS_PX[..., 0], END_OFFSETS_PX[..., 1]
    ahead, behind = bright[margin + down, margin + right], dark[margin - down, margin - right]
    # The weaker end sets the score, so that one dark particle cannot compensate for a missing end.
    bright_ahead = np.minimum(ahead, behind).max(axis=1)
    dark_ahead = -np.maximum(ahead, behind, out=ahead).min(axis=1)
    energy: Floats = np.maximum(np.maximum(bright_ahead, dark_ahead), 0) ** 2
    return energy


@lru_cache(maxsize=4)
def _build_filter_spectra(shape_px: tuple[int, int]) -> NDArray[np.complex64]:
    rows, columns = (np.fft.fftfreq(size, 1 / size) for size in shape_px)
    xy_mm = np.stack(np.meshgrid(columns, -rows), axis=-1) * SEARCH_UM_PER_PX / 1000
    across_mm, along_mm = np.moveaxis(rotate_vectors(xy_mm, 90 - ANGLES_DEG[:, None, None]), -1, 0)

    def build_gaussian(across_sigma_mm: float, along_sigma_mm: float) -> Floats:
        height: Floats = np.exp(-((across_mm / across_sigma_mm) ** 2 + (along_mm / along_sigma_mm) ** 2) / 2)
        return height / (across_sigma_mm * along_sigma_mm)

    # A field across a slot gives a bright line beside a dark line.
    lines = across_mm * build_gaussian(0.4, 1.9)
    pole = build_gaussian(0.45, 0.45) - build_gaussian(1.3, 1.3)
    dipoles = across_mm * (build_gaussian(0.35, 0.35) - build_gaussian(0.7, 0.7) / 4)
    filters = np.concatenate([lines, pole[:1], dipoles[:: len(ANGLES_DEG) // 2]])
    return np.fft.rfft2(filters).astype(np.complex64)


def _find_peaks(energy: Floats, count: int) -> Iterator[tuple[int, int, tuple[float, float]]]:
    """Yield the row, column and position in mm of the `count` highest separate peaks. Overwrites `energy`."""
    row_count, column_count = energy.shape
    for _ in range(count):
        row, column = divmod(int(energy.argmax()), column_count)
        x_mm, y_mm = convert_image_to_head_mm(
            (column, row), (row_count, column_count), SEARCH_UM_PER_PX
        ).tolist()
        yield row, column, (x_mm, y_mm)
        cv2.circle(energy, (column, row), PEAK_SEPARATION_PX, (-1,), cv2.FILLED)
