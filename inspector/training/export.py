"""Exports a trained network as a model bundle, and verifies its ONNX graph against torch."""

import hashlib
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inspector_models.arrays import Floats
from inspector_models.bundle import (
    CHECK_FILE,
    GRAPH_FILE,
    MANIFEST_FILE,
    OUTPUT_TOLERANCE,
    Manifest,
    open_session,
)

CHECK_ROW_COUNT = 2  # rows of the inputs and outputs that a bundle stores, and verifies at each load


def write_bundle(
    network: torch.nn.Module,
    inputs: dict[str, Floats],
    output_names: list[str],
    manifest: Manifest,
    directory: Path,
    dynamic_axis_count: int = 1,
) -> Manifest:
    """Write `network` as a bundle in `directory`, and return `manifest` with the graph's hash added.

    `network` must take the example `inputs` in order, and return a tuple named by `output_names`. The first
    `dynamic_axis_count` axes of each input may have any length.
    """
    network.eval()
    tensors = tuple(torch.from_numpy(value) for value in inputs.values())
    with torch.no_grad():
        expected_outputs = [value.numpy() for value in network(*tensors)]
    graph = export_onnx(network, tensors, list(inputs), output_names, dynamic_axis_count)
    actual_outputs = open_session(graph).run(output_names, inputs)
    for name, actual, expected in zip(output_names, actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(
            actual,
            expected,
            atol=OUTPUT_TOLERANCE,
            rtol=OUTPUT_TOLERANCE,
            err_msg=f"the ONNX graph's output {name} differs from torch's",
        )

    directory.mkdir(parents=True, exist_ok=True)
    (directory / GRAPH_FILE).write_bytes(graph)
    examples = inputs | dict(zip(output_names, expected_outputs, strict=True))
    check_arrays: dict[str, Any] = {name: value[:CHECK_ROW_COUNT] for name, value in examples.items()}
    np.savez_compressed(directory / CHECK_FILE, **check_arrays)
    hashed_manifest = manifest.model_copy(update={"graph_sha256": hashlib.sha256(graph).hexdigest()})
    write_manifest(hashed_manifest, directory)
    return hashed_manifest


def write_manifest(manifest: Manifest, directory: Path) -> None:
    """Write or replace the `manifest` of the bundle in `directory`."""
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")


def export_onnx(
    network: torch.nn.Module,
    tensors: tuple[torch.Tensor, ...],
    input_names: list[str],
    output_names: list[str],
    dynamic_axis_count: int = 1,
) -> bytes:
    """Trace `network` on the example `tensors`, and return the serialized ONNX graph.

    The first `dynamic_axis_count` axes of each input may have any length.
    """
    dynamic_axes = dict.fromkeys(range(dynamic_axis_count), torch.export.Dim.DYNAMIC)
    # The exporter warns about a missing torchvision and about its own internals; neither affects the graph.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            tensors,
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=[dynamic_axes] * len(tensors),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records each node's source file, which would put local paths into the model.
    for element in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del element.metadata_props[:]
    return bytes(model.SerializeToString())
