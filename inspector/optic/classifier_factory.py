"""Opens any magneto-optic model by name, behind one interface."""

from collections.abc import Sequence
from typing import Protocol

from inspector.optic.classifier import ShapeClassification, ShapeClassifier
from inspector.optic.preprocessing import Frame
from inspector.optic.whole_image.classifier import (
    CustomClassifier,
    ScreenedClassifier,
    WholeImageNetwork,
    needs_screen,
)
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.rig import OpticRig, Plate
from inspector_models.validation import is_directory

SCREEN_DIRECTORY = "screen"


class FrameClassifier(Protocol):
    """The interface of every magneto-optic classifier."""

    def classify(self, frames: Sequence[Frame], um_per_px: float) -> ShapeClassification:
        """Classify `frames` of one camera position, with pixels of `um_per_px`."""


def open_classifier(name: str, rig: OpticRig, plate: Plate | None = None) -> FrameClassifier:
    """Load the shipped model or bundle directory `name` for `rig`. `plate` defaults to the rig's."""
    bundle = Bundle(name, rig)
    if bundle.manifest.preparation.get("kind") != "picture":
        return ShapeClassifier(bundle, plate)
    network = WholeImageNetwork(bundle)
    if not needs_screen(network.classes):
        return CustomClassifier(network)
    return ScreenedClassifier(network, ShapeClassifier(_load_screening_model(bundle, rig), plate))


def _load_screening_model(bundle: Bundle, rig: OpticRig) -> Bundle:
    """Load the model in the bundle's SCREEN_DIRECTORY, or else the default one, which must be for `rig`."""
    directory = bundle.directory / SCREEN_DIRECTORY
    try:
        return Bundle(str(directory.resolve()) if is_directory(directory) else "default", rig)
    except InputError as error:
        raise InputError(
            f"{bundle.directory} has no class for sound steel, so it needs a screening model in {directory}: "
            f"{error.message}",
            code=error.code,
            expected=error.expected,
            actual=error.actual,
            hint=error.hint,
        ) from error
