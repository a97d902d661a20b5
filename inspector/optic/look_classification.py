"""Classifies the encoded frames of a look, and renders its preview image."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector.messages.calibration import CameraCalibration
from inspector.optic.classifier import ShapeClassification
from inspector.optic.classifier_factory import FrameClassifier
from inspector.optic.flat_field import apply_flat_field
from inspector.optic.look import Look
from inspector.optic.preprocessing import Frame

PREVIEW_PX, PREVIEW_QUALITY = 340, 80
MIN_FULL_SCALE_CONTRAST = 0.05  # keeps the noise of sound steel from being stretched to look like a flaw


def classify_look(
    classifier: FrameClassifier, look: Look, um_per_px: float, calibration: CameraCalibration | None
) -> tuple[ShapeClassification, bytes]:
    """Return the result of `classifier` for `look`, and a JPEG preview.

    A `calibration` supplies the flat field, and its pixel size replaces `um_per_px`.
    """
    direction_deg = look.pose.direction_deg - look.pose.heading_deg
    frames = [Frame(decode_png(png), direction_deg, current_a) for current_a, png in look.frames]
    um_per_px = calibration.um_per_px if calibration else um_per_px
    classification = classifier.classify(apply_flat_field(frames, calibration), um_per_px)
    preview_frame = next(frame for frame in frames if frame.current_a == look.current_a)
    return classification, _render_preview(preview_frame, yoke_off=frames[0])


def decode_png(png: bytes) -> NDArray[Any]:
    """Return the pixels of `png`, a frame that the service encoded, at its original bit depth."""
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    assert pixels is not None
    return pixels


def _render_preview(energised: Frame, yoke_off: Frame) -> bytes:
    """Return the ratio of `energised` to `yoke_off`, which cancels the illumination and the dirt."""
    scale = min(PREVIEW_PX / max(energised.pixels.shape), 1)
    image, reference = (
        cv2.resize(frame.pixels.astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for frame in (energised, yoke_off)
    )
    contrast = (image + 1) / (reference + 1) - 1
    contrast -= np.median(contrast)
    full_scale = max(float(np.quantile(np.abs(contrast), 0.999)), MIN_FULL_SCALE_CONTRAST)
    gray = np.clip(128 + 127 * contrast / full_scale, 0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, PREVIEW_QUALITY])[1].tobytes()
