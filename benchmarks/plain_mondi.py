"""The MONDI paper's ensemble as one would first deploy it: CLAHE, then five whole networks in onnxruntime.

It is the baseline for speed. The weights are untrained, which costs the same and needs no download.
Run by itself, it prints the time for one frame.
"""

import timeit

import numpy as np
import torch

from inspector.optic.whole_image.classifier import INPUT_NAME, OUTPUT_NAME
from inspector.optic.whole_image.preprocessing import CenterCrop, WholeImagePreparation
from inspector.training.export import export_onnx
from inspector.training.images.backbones import NO_WEIGHTS, Backbone
from inspector.training.papers.mondi.published import CUT_PX, NETWORKS
from inspector_models.bundle import open_session
from inspector_models.networks.whole_image import EnsembleNetwork, InputAdapter
from inspector_models.tensor_layouts import SHAPES

UM_PER_PX = 20.0


def build_plain_ensemble():
    """Return a function from a 676 x 676 frame to the five shapes' probabilities, on one thread."""
    backbones = [Backbone(name, NO_WEIGHTS) for name in NETWORKS]
    sides_px = [backbone.architecture.side_px for backbone in backbones]
    members = [
        torch.nn.Sequential(InputAdapter(side_px, 128.0, 64.0), backbone.build_classifier(len(SHAPES)))
        for backbone, side_px in zip(backbones, sides_px, strict=True)
    ]
    input_px = max(sides_px)
    example = (torch.zeros(2, input_px, input_px),)
    session = open_session(export_onnx(EnsembleNetwork(members).eval(), example, [INPUT_NAME], [OUTPUT_NAME]))
    crop = CenterCrop(side_px=CUT_PX, um_per_px=UM_PER_PX)
    preparation = WholeImagePreparation(method="clahe", cut=crop, input_px=input_px)

    def predict_probabilities(pixels):
        image = preparation.preprocess_frame(pixels, UM_PER_PX).astype(np.float32)
        (p,) = session.run([OUTPUT_NAME], {INPUT_NAME: image[None]})
        return p[0]

    return predict_probabilities


if __name__ == "__main__":
    classify = build_plain_ensemble()
    frame = np.random.default_rng(0).integers(256, size=(CUT_PX, CUT_PX), dtype=np.uint8)
    times_s = timeit.repeat(lambda: classify(frame), number=1, repeat=10)
    print(f"{1000 * np.median(times_s):.0f} ms a frame (median of {len(times_s)}); p = {classify(frame)}")
