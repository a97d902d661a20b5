"""Flat-field correction: the illumination is measured with the yoke off, and divided out of later frames."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from inspector.messages.calibration import FLAT_FIELD_CELLS, CameraCalibration
from inspector.optic import quality
from inspector.optic.preprocessing import Frame
from inspector_models.arrays import Floats, Ints
from inspector_models.errors import InputError

SAMPLES_PER_CELL_SIDE = 5


def estimate_flat_field(images: Sequence[Ints]) -> Floats:
    """Return the relative illumination, of mean 1, of the yoke-off `images` on a coarse square grid."""
    side = FLAT_FIELD_CELLS * SAMPLES_PER_CELL_SIDE
    samples = cv2.resize(np.mean(images, axis=0), (side, side), interpolation=cv2.INTER_AREA)
    # The median excludes dust, which may have moved by the time the calibration is used.
    cells = np.median(samples.reshape((FLAT_FIELD_CELLS, SAMPLES_PER_CELL_SIDE) * 2), axis=(1, 3))
    flat_field: Floats = cells / cells.mean()
    return flat_field


def apply_flat_field(frames: Sequence[Frame], calibration: CameraCalibration | None) -> Sequence[Frame]:
    """Return `frames` divided by the flat field in `calibration`, or unchanged if that is None."""
    if calibration is None:
        return frames
    size_px = calibration.size_px
    for frame in frames:
        if (frame_size_px := frame.pixels.shape[::-1]) != size_px:
            raise InputError(
                "the frame size differs from the camera's calibration",
                code="invalid_image",
                expected=f"{size_px[0]} x {size_px[1]} pixels",
                actual=" x ".join(map(str, frame_size_px)),
                hint="for images from another camera, give --um-per-px",
            )
    flat_field = cv2.resize(
        np.array(calibration.flat_field, np.float32), size_px, interpolation=cv2.INTER_LINEAR
    )
    # A badly exposed frame is left unchanged, because the correction would hide its clipping.
    return [
        _divide_frame(frame, flat_field) if quality.is_exposed(frame.pixels) else frame for frame in frames
    ]


def _divide_frame(frame: Frame, flat_field: cv2.typing.MatLike) -> Frame:
    dtype = frame.pixels.dtype
    return replace(
        frame, pixels=np.minimum(np.rint(frame.pixels / flat_field), np.iinfo(dtype).max).astype(dtype)
    )
