"""Exports a whole-image classifier as a bundle that `inspector classify` and the service can load."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from inspector.optic.whole_image.classifier import INPUT_NAME, OUTPUT_NAME
from inspector.optic.whole_image.exposure import GrayImage
from inspector.optic.whole_image.preprocessing import WholeImagePreparation
from inspector.training.export import CHECK_ROW_COUNT, write_bundle
from inspector_models.bundle import Manifest
from inspector_models.networks.whole_image import EnsembleNetwork
from inspector_models.rig import OpticRig


@dataclass(frozen=True)
class Provenance:
    """The manifest's record of a model's origin: its rig, its training command and its data."""

    rig: OpticRig
    command: str
    trained_on: str


def write_image_model(
    network: EnsembleNetwork,
    classes: Sequence[str],
    preparation: WholeImagePreparation,
    check_images: GrayImage,
    provenance: Provenance,
    scores: dict[str, float],
    directory: Path,
) -> None:
    """Write `network` as a bundle in `directory`, verifying it on the preprocessed `check_images`.

    `classes`, `preparation`, `provenance` and `scores` go into the manifest.
    """
    manifest = Manifest(
        instrument="optic",
        rig=provenance.rig.model_dump(),
        preparation=preparation.model_dump(),
        classes={"shape": list(classes)},
        training_command=provenance.command,
        trained_on=provenance.trained_on,
        scores=scores,
    )
    network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    write_bundle(
        network,
        {INPUT_NAME: check_images[:CHECK_ROW_COUNT].astype(np.float32)},
        [OUTPUT_NAME],
        manifest,
        directory,
    )
