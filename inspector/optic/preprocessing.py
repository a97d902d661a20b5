"""Converts camera frames to the networks' input: contrast images, cropped and aligned with a flaw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from inspector_models.arrays import Bools, Floats, Ints
from inspector_models.coordinates import (
    compute_line_difference_deg,
    compute_mount_position_mm,
    convert_head_to_image_px,
    rotate_vectors,
)
from inspector_models.errors import InputError
from inspector_models.rig import Plate

FINE_UM_PER_PX = 40.0
CONTRAST_UM_PER_PX = 2 * FINE_UM_PER_PX
BACKGROUND_GRID_SIZE = 24  # samples per side
# Reference values that normalise the networks' condition inputs.
TYPICAL_CURRENT_A, TYPICAL_LENGTH_MM, THIN_WALL_MM, LOW_MU_R = 0.3, 6.0, 2.0, 200.0

# On images this small, OpenCV's threads save little time, and would take a core from the ring's readings.
cv2.setNumThreads(1)


@dataclass(frozen=True, eq=False)
class Frame:
    """One camera image, with the yoke's setting where that is known."""

    pixels: NDArray[Any]  # grayscale, 8 or 16 bits
    direction_deg: float | None = None  # of the yoke's field, in head axes
    current_a: float | None = None  # zero for a yoke-off frame


def select_energised_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Return the `frames` whose yoke current is nonzero or unknown. Raise InputError if there are none."""
    if not (energised_frames := [frame for frame in frames if frame.current_a != 0]):
        raise InputError(
            "no frame was taken with the yoke on",
            code="invalid_image",
            hint="include a frame whose current_a is not 0",
        )
    return energised_frames


class Preparation(BaseModel):
    """A model's preprocessing parameters, as stored in its manifest. The defaults are for new models."""

    maze_blur_um: float = 55.0  # sigma of the blur that averages out the film's domains
    background_degree: int = 4
    finder_px: tuple[int, int] = (64, 40)  # along the flaw, then across it
    finder_step_mm: tuple[float, float] = (0.18, 0.16)
    shaper_px: tuple[int, int] = (64, 48)
    shaper_lengths: float = 1.6  # length of the shaper's crop, in slot lengths
    shaper_across_step_mm: float = 0.15
    least_current_a: float = 0.1  # a weaker field cannot show that steel is sound
    # A higher current is passed to the networks as unknown: far outside their training range they miss slots.
    greatest_current_a: float = 1.0
    least_view_mm: float = 6.0
    greatest_um_per_px: float = 100.0
    least_sharpness: float = 0.03
    greatest_roughness: float = 0.03


@dataclass(frozen=True)
class CropPose:
    """A candidate flaw's position in head axes from the image centre, and the direction of its length."""

    x_mm: float
    y_mm: float
    angle_deg: float
    zoom: float = 1.0  # magnification of the crop, which is higher for a hole

    def apply_offset(self, across_mm: float, along_mm: float, rotation_deg: float) -> CropPose:
        """Return the pose moved by `across_mm` and `along_mm` in its own axes, and by `rotation_deg`."""
        return CropPose(*self.compute_point_mm(across_mm, along_mm), self.angle_deg + rotation_deg, self.zoom)

    def compute_point_mm(self, across_mm: float, along_mm: float) -> tuple[float, float]:
        """Convert the point `across_mm`, `along_mm` from the pose's axes to head axes."""
        return compute_mount_position_mm(self.x_mm, self.y_mm, self.angle_deg - 90, (across_mm, along_mm))

    def compute_offset_to(self, other: CropPose) -> tuple[float, float, float]:
        """Return the arguments of `apply_offset` that give `other`, with the rotation modulo 180 degrees."""
        offset_mm = [other.x_mm - self.x_mm, other.y_mm - self.y_mm]
        across_mm, along_mm = rotate_vectors(offset_mm, 90 - self.angle_deg).tolist()
        return across_mm, along_mm, compute_line_difference_deg(self.angle_deg, other.angle_deg)


@dataclass(frozen=True, eq=False)
class ContrastImage:
    """An energised frame as contrast: zero on sound steel, and positive where flux leaves the plate."""

    contrast: Floats
    is_normalized: bool  # whether it was divided by a yoke-off frame
    direction_deg: float | None
    current_a: float | None

    def build_finder_input(self, pose: CropPose, preparation: Preparation) -> tuple[Floats, list[float]]:
        """Return the finder's crop at `pose`, sized by `preparation`, and its conditions."""
        along_mm, across_mm = preparation.finder_step_mm
        crop = self._extract_crop(pose, preparation.finder_px, along_mm / pose.zoom, across_mm / pose.zoom)
        return crop, [*self._encode_conditions(pose, preparation), pose.zoom - 1]

    def build_shaper_input(
        self, pose: CropPose, length_mm: float, plate: Plate, preparation: Preparation
    ) -> tuple[Floats, list[float]]:
        """Return the shaper's crop and conditions for a slot of `length_mm` at `pose` in `plate`.

        The crop is scaled along the slot to span `preparation.shaper_lengths` slot lengths.
        """
        along_mm = preparation.shaper_lengths * length_mm / preparation.shaper_px[0]
        crop = self._extract_crop(pose, preparation.shaper_px, along_mm, preparation.shaper_across_step_mm)
        # A slot leaks more flux in a thin wall, and less in steel of low permeability.
        plate_conditions = [THIN_WALL_MM / plate.plate_thickness_mm, LOW_MU_R / plate.plate_mu_r]
        return crop, [
            *self._encode_conditions(pose, preparation),
            math.log(length_mm / TYPICAL_LENGTH_MM),
            *plate_conditions,
        ]

    def _extract_crop(
        self, pose: CropPose, size_px: tuple[int, int], along_step_mm: float, across_step_mm: float
    ) -> Floats:
        """The row index runs along `pose` and the column index across it. Outside the image, values are 0."""
        row_count, column_count = size_px
        left, top = -(column_count - 1) / 2, -(row_count - 1) / 2
        corners_px = ((left, top), (left + 1, top), (left, top + 1))
        corners_mm = np.array(
            [
                pose.compute_point_mm(column * across_step_mm, row * along_step_mm)
                for column, row in corners_px
            ]
        )
        height_px, width_px = self.contrast.shape
        origin, right, down = convert_head_to_image_px(corners_mm, (height_px, width_px), CONTRAST_UM_PER_PX)
        crop_to_image = np.array([right - origin, down - origin, origin]).T
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return _cast_float32(
            cv2.warpAffine(self.contrast, crop_to_image, (column_count, row_count), flags=flags)
        )

    def _encode_conditions(self, pose: CropPose, preparation: Preparation) -> list[float]:
        """Return `is_normalized`, whether the yoke's field is known, and its size across and along `pose`."""
        current_a = math.inf if self.current_a is None else abs(self.current_a)
        if self.direction_deg is None or current_a > preparation.greatest_current_a:
            return [self.is_normalized, 0, 0, 0]
        field, angle_rad = current_a / TYPICAL_CURRENT_A, math.radians(self.direction_deg - pose.angle_deg)
        return [self.is_normalized, 1, abs(field * math.sin(angle_rad)), abs(field * math.cos(angle_rad))]


def resample_image(image: Floats, from_um_per_px: float, to_um_per_px: float) -> Floats:
    """Resample `image` from pixels of `from_um_per_px` to `to_um_per_px`, rounding its size."""
    row_count, column_count = (max(1, round(size * from_um_per_px / to_um_per_px)) for size in image.shape)
    interpolation = cv2.INTER_AREA if to_um_per_px > from_um_per_px else cv2.INTER_CUBIC
    return _cast_float32(cv2.resize(image, (column_count, row_count), interpolation=interpolation))


def blur_image(image: Floats, sigma_px: float) -> Floats:
    """Return `image` convolved with a Gaussian of standard deviation `sigma_px`."""
    return _cast_float32(cv2.GaussianBlur(image, (0, 0), sigma_px))


def compute_median(values: Floats) -> float:
    """Return the upper median of `values`. On small arrays, `np.median` spends most of its time on checks."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def resample_to_fine_scale(pixels: Ints, um_per_px: float) -> Floats:
    """Resample the frame `pixels` from `um_per_px` to FINE_UM_PER_PX, which the later steps assume."""
    return resample_image(pixels.astype(np.float32), um_per_px, FINE_UM_PER_PX)


def compute_brightness(fine_image: Floats, preparation: Preparation) -> Floats:
    """Return `fine_image` at CONTRAST_UM_PER_PX, blurred by `preparation.maze_blur_um`.

    The blur averages out the film's maze of domains, whose local mean measures the field.
    """
    smooth = blur_image(fine_image, preparation.maze_blur_um / FINE_UM_PER_PX)
    # Adding one count keeps later divisions finite under opaque dust.
    return np.maximum(resample_image(smooth, FINE_UM_PER_PX, CONTRAST_UM_PER_PX), 0) + 1


def compute_contrast(energised: Floats, yoke_off: Floats | None, preparation: Preparation) -> Floats:
    """Return the contrast of the brightness image `energised`.

    Dividing by the brightness image `yoke_off`, if given, removes the illumination and the dirt. A
    polynomial surface of `preparation.background_degree` removes the remaining background.
    """
    image = energised if yoke_off is None else energised / yoke_off
    # A median filter removes dust and scratches but preserves the steep edge along a slot.
    image = _cast_float32(cv2.medianBlur(image, 5))
    return np.clip(image / _fit_background(image, preparation.background_degree) - 1, -1, 1.5)


def _fit_background(image: Floats, degree: int) -> Floats:
    """Fit a surface to the logarithm of `image`, by reweighted least squares that discounts outliers."""
    size = (BACKGROUND_GRID_SIZE, BACKGROUND_GRID_SIZE)
    samples = np.log(cv2.resize(image, size, interpolation=cv2.INTER_AREA)).ravel()
    term_mask, design = _build_design_matrix(degree)
    weights = np.ones(len(samples))
    coefficients = np.zeros(term_mask.shape, dtype=np.float32)
    for _ in range(4):
        weighted = design.T * weights
        coefficients[term_mask] = np.linalg.solve(weighted @ design, weighted @ samples)
        residuals = np.abs(samples - design @ coefficients[term_mask])
        weights = 1 / (1 + (residuals / (2 * compute_median(residuals) + 1e-4)) ** 2)
    row_basis, column_basis = (_build_legendre_basis(count, degree) for count in image.shape)
    surface: Floats = np.exp(row_basis @ coefficients @ column_basis.T)
    return surface


@lru_cache(maxsize=4)
def _build_design_matrix(degree: int) -> tuple[Bools, Floats]:
    """Return the mask of row-by-column polynomial products up to `degree`, and their sampled values."""
    basis = _build_legendre_basis(BACKGROUND_GRID_SIZE, degree)
    term_mask = np.add.outer(np.arange(degree + 1), np.arange(degree + 1)) <= degree
    return term_mask, np.kron(basis, basis)[:, term_mask.ravel()].astype(float)


@lru_cache(maxsize=16)
def _build_legendre_basis(pixel_count: int, degree: int) -> Floats:
    centers = (2 * np.arange(pixel_count) + 1) / pixel_count - 1
    return np.polynomial.legendre.legvander(centers, degree).astype(np.float32)


def _cast_float32(image: cv2.typing.MatLike) -> Floats:
    return np.asarray(image, dtype=np.float32)
