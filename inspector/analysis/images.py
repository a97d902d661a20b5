"""Classification of magneto-optic image files, and of CSV lists of one position's frames."""

from functools import partial
from pathlib import Path
from typing import Any

from inspector.config.devices import DEFAULT_UM_PER_PX
from inspector.config.schema import Config
from inspector.formats.images import ImageWriter, list_images, read_frames
from inspector.messages.calibration import CameraCalibration
from inspector.optic.classifier_factory import FrameClassifier
from inspector.optic.flat_field import apply_flat_field
from inspector.optic.occlusion import render_occlusion_map
from inspector_models.errors import InputError
from inspector_models.field_of_view import UM_PER_PX_RANGE
from inspector_models.validation import convert_os_errors, is_directory

RESULT_KEYS = (
    "shape",
    "probabilities",
    "length_mm",
    "depth_mm",
    "angle_deg",
    "directions_deg",
    "next_direction_deg",
)


def resolve_um_per_px(option_um_per_px: float | None, config: Config) -> float:
    """Return the pixel size `option_um_per_px` after a range check, or else that of `config`'s camera."""
    if option_um_per_px is None:
        return config.devices.camera.um_per_px if config.devices.camera else DEFAULT_UM_PER_PX
    min_um, max_um = UM_PER_PX_RANGE
    if not min_um <= option_um_per_px <= max_um:
        raise InputError(
            "--um-per-px is out of range",
            code="invalid_option",
            expected=f"{min_um} to {max_um}",
            actual=f"{option_um_per_px:g}",
        )
    return option_um_per_px


def expand_image_source(source: str) -> list[str]:
    """Return the paths of the images in `source` if it is a directory, or else `source` itself."""
    with convert_os_errors(Path(source)):
        if not is_directory(Path(source)):
            return [source]
    return [str(path) for path in list_images(Path(source))]


def classify_image_file(
    path: Path,
    classifier: FrameClassifier,
    um_per_px: float,
    calibration: CameraCalibration | None = None,
    explanation_writer: ImageWriter | None = None,
) -> dict[str, Any]:
    """Classify the image or frame list at `path`, after the flat-field correction in `calibration`.

    Return the `RESULT_KEYS`. With an `explanation_writer`, also save an occlusion map, and return its path as
    `explanation`.
    """
    raw_frames = read_frames(path)
    classify_frames = partial(classifier.classify, um_per_px=um_per_px)
    try:
        frames = apply_flat_field(raw_frames, calibration)
        classification = classify_frames(frames)
    except InputError as error:
        error.message = f"{path}: {error.message}"
        raise
    result = {key: getattr(classification, key) for key in RESULT_KEYS}
    if explanation_writer:
        occlusion_map = render_occlusion_map(classify_frames, frames, classification)
        result["explanation"] = str(explanation_writer.save_image(f"{path.stem}-explained", occlusion_map))
    return result
