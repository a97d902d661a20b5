"""Inference with whole-image networks, alone or after a screening model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector.optic.classifier import UNKNOWN_CLASSIFICATION, ShapeClassification, ShapeClassifier
from inspector.optic.preprocessing import Frame, select_energised_frames
from inspector.optic.whole_image.exposure import ExposureLimits
from inspector.optic.whole_image.preprocessing import WholeImagePreparation
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.tensor_layouts import SHAPES

INPUT_NAME, OUTPUT_NAME = "pictures", "p"
SOUND_CLASS = "none"


def needs_screen(classes: Sequence[str]) -> bool:
    """Return whether `classes` are all flaw shapes, so that the model would assign one to any image."""
    return set(classes) <= set(SHAPES)


class WholeImageNetwork:
    """The whole-image model in `bundle`, with its preprocessing and its class names."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.preparation = bundle.parse_preparation(WholeImagePreparation)
        self.classes = bundle.manifest.classes["shape"]

    def predict_probabilities(self, frames: Sequence[NDArray[Any]], um_per_px: float) -> Floats:
        """Return the probabilities (frames, classes) for the pixel arrays `frames` at `um_per_px`."""
        images = np.array(
            [self.preparation.preprocess_frame(pixels, um_per_px) for pixels in frames], np.float32
        )
        (p,) = self._bundle.run([OUTPUT_NAME], {INPUT_NAME: images})
        return p.astype(float)

    def label_probabilities(self, p: Floats) -> dict[str, float]:
        """Return the probabilities `p` keyed by class name."""
        return dict(zip(self.classes, p.tolist(), strict=True))


class ScreenedClassifier:
    """`screen` detects, locates and sizes a flaw. `network`, which has only shape classes, then names it."""

    def __init__(self, network: WholeImageNetwork, screen: ShapeClassifier) -> None:
        self._network = network
        self._screen = screen

    def classify(self, frames: Sequence[Frame], um_per_px: float) -> ShapeClassification:
        """Classify `frames` with pixels of `um_per_px`. The screen's "none" and "unknown" are final."""
        screening = self._screen.classify(frames, um_per_px)
        if screening.probabilities is None or screening.shape == SOUND_CLASS:
            return screening
        # The screen checks the exposure too, but does not report which frames it dropped.
        usable_images = [
            frame.pixels
            for frame in select_energised_frames(frames)
            if ExposureLimits().accepts_frame(frame.pixels)
        ]
        if not usable_images:
            return replace(UNKNOWN_CLASSIFICATION, offset_mm=screening.offset_mm)
        crop = self._network.preparation.cut
        if crop and crop.slot_angle_deg is not None:
            usable_images = [
                _align_flaw(pixels, um_per_px, screening, crop.slot_angle_deg) for pixels in usable_images
            ]
        p = self._network.predict_probabilities(usable_images, um_per_px).mean(axis=0)
        p_sound = screening.probabilities[SOUND_CLASS]
        probabilities = (
            dict.fromkeys(SHAPES, 0.0)
            | self._network.label_probabilities(p * (1 - p_sound))
            | {SOUND_CLASS: p_sound}
        )
        return replace(screening, shape=self._network.classes[p.argmax()], probabilities=probabilities)


class CustomClassifier:
    """Classifies into the user-defined classes of `network`. It gives no position or size."""

    def __init__(self, network: WholeImageNetwork) -> None:
        self._network = network

    def classify(self, frames: Sequence[Frame], um_per_px: float) -> ShapeClassification:
        """Classify `frames` with pixels of `um_per_px`. "none" needs all energised frames to be usable."""
        energised_frames = select_energised_frames(frames)
        usable_frames = [
            frame
            for frame in energised_frames
            if self._network.preparation.exposure.accepts_frame(frame.pixels)
        ]
        if not usable_frames:
            return UNKNOWN_CLASSIFICATION
        p = self._network.predict_probabilities([frame.pixels for frame in usable_frames], um_per_px)
        classes = np.array(self._network.classes)
        # A crack is visible only in the frames whose field crosses it, so the others must not outvote them.
        flaw_mask = classes[p.argmax(axis=1)] != SOUND_CLASS
        if not flaw_mask.any() and len(usable_frames) < len(energised_frames):
            return UNKNOWN_CLASSIFICATION
        mean_p = p[flaw_mask].mean(axis=0) if flaw_mask.any() else p.mean(axis=0)
        shape = str(classes[(mean_p * (classes != SOUND_CLASS)).argmax()]) if flaw_mask.any() else SOUND_CLASS
        classification = ShapeClassification(shape, self._network.label_probabilities(mean_p))
        return classification.add_tested_directions(
            frame.direction_deg for frame in usable_frames if frame.direction_deg is not None
        )


def _align_flaw(
    pixels: NDArray[Any], um_per_px: float, screening: ShapeClassification, slot_angle_deg: float
) -> NDArray[Any]:
    """Move the flaw of `screening` to the centre and rotate it to `slot_angle_deg`, as in training."""
    row_count, column_count = pixels.shape
    # Rows increase downwards, and the head's y upwards.
    offset_px = np.multiply(screening.offset_mm or (0, 0), (1, -1)) * 1000 / um_per_px
    flaw_px = np.array([column_count - 1, row_count - 1]) / 2 + offset_px
    rotation_deg = 0 if screening.angle_deg is None else slot_angle_deg - screening.angle_deg
    matrix = np.asarray(cv2.getRotationMatrix2D(flaw_px.tolist(), rotation_deg, 1))
    matrix[:, 2] -= offset_px
    # The area outside the frame is filled with the median, which represents sound steel.
    return cv2.warpAffine(pixels, matrix, (column_count, row_count), borderValue=(float(np.median(pixels)),))
