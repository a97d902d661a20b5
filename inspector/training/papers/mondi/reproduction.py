"""`inspector reproduce mondi`: trains each network with each preprocessing method, and writes the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from inspector.formats.images import ImageWriter, read_frames
from inspector.optic.classifier import ShapeClassification
from inspector.optic.occlusion import render_occlusion_map
from inspector.optic.preprocessing import Frame
from inspector.optic.whole_image.preprocessing import PreprocessingMethod, WholeImagePreparation
from inspector.training.images.backbones import Backbone
from inspector.training.images.epoch_trainer import describe_hardware, run_inference
from inspector.training.images.examples import preprocess_split
from inspector.training.images.export import Provenance, write_image_model
from inspector.training.papers.mondi.dataset import PaperDataset
from inspector.training.papers.mondi.models import TrainingConfig, combine_models, train_base_model
from inspector.training.papers.mondi.published import ENSEMBLE, VOTE
from inspector.training.papers.mondi.report import (
    METHOD_TITLES,
    Comparison,
    Results,
    build_row_titles,
    compare_with_paper,
    describe_method,
    format_report,
    list_differences,
)
from inspector_models.errors import InputError
from inspector_models.rig import OpticRig
from inspector_models.tensor_layouts import SHAPES

REPORT_FILE, RESULTS_FILE, MODELS_DIRECTORY = "report.md", "results.json", "models"


@dataclass(frozen=True)
class Study:
    """What a run trains and exports. Construction raises InputError if an export would not be trained."""

    command: str
    rig: OpticRig
    training_config: TrainingConfig
    methods: list[PreprocessingMethod]
    backbones: list[Backbone]
    exports: list[str]  # each is METHOD-MODEL, such as "clahe-ensemble"

    def __post_init__(self) -> None:
        model_names = [*(backbone.name for backbone in self.backbones), VOTE, ENSEMBLE]
        for export in self.exports:
            method, _, model_name = export.rpartition("-")
            if method not in self.methods or model_name not in model_names:
                raise InputError(
                    "--export: this run trains no such model",
                    code="invalid_option",
                    expected=f"one of {', '.join(self.methods)}, a hyphen, "
                    f"and one of {', '.join(model_names)}",
                    actual=repr(export),
                )


def reproduce_paper(
    study: Study, dataset: PaperDataset, output_directory: Path, cache_directory: Path
) -> Results:
    """Run `study` on `dataset`, and write the results, report, maps and models to `output_directory`."""
    rows, map_captions = [], {}
    for method in study.methods:
        method_rows, file_name, caption = _run_method(
            method, study, dataset, output_directory, cache_directory
        )
        rows += method_rows
        map_captions[file_name] = caption
    results = Results(
        command=study.command,
        pictures=dataset.description,
        counts={name: len(images) for name, images in dataset.split.items()},
        hardware=describe_hardware(),
        recipe=study.training_config,
        method=describe_method(study.backbones, study.training_config) + dataset.notes,
        rows=rows,
        exported=[f"{MODELS_DIRECTORY}/{export}" for export in study.exports],
        differences=list_differences(dataset, study.backbones, study.training_config),
    )
    (output_directory / RESULTS_FILE).write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (output_directory / REPORT_FILE).write_text(format_report(results, map_captions), encoding="utf-8")
    return results


def _run_method(
    method: PreprocessingMethod,
    study: Study,
    dataset: PaperDataset,
    output_directory: Path,
    cache_directory: Path,
) -> tuple[list[Comparison], str, str]:
    """Return the table rows for `method`, and the file name and caption of its occlusion maps."""
    preparation = dataset.build_preparation(method, study.training_config.input_px)
    subsets = preprocess_split(dataset.split, SHAPES, preparation, dataset.um_per_px, cache_directory)
    base_models = {
        backbone.name: train_base_model(
            f"{METHOD_TITLES[method]}, {backbone.architecture.title}",
            backbone,
            subsets,
            study.training_config,
            cache_directory,
        )
        for backbone in study.backbones
    }
    validation, test = subsets["validation"], subsets["test"]
    models = combine_models(base_models, validation.labels)
    titles = build_row_titles(study.backbones, study.training_config)
    rows = [
        compare_with_paper(method, name, titles[name], model, test.labels) for name, model in models.items()
    ]

    for row in rows:
        if (export := f"{method}-{row.model}") in study.exports:
            provenance = Provenance(study.rig, study.command, f"{dataset.description}: {row.title}")
            origin = "simulated" if dataset.is_simulated else "measured"
            scores = {f"{origin}_seen_specimens_accuracy": round(row.ours.testing_percent / 100, 4)}
            network, directory = (
                models[row.model].build_network(),
                output_directory / MODELS_DIRECTORY / export,
            )
            write_image_model(network, SHAPES, preparation, test.inputs, provenance, scores, directory)

    best_name = max(
        base_models,
        key=lambda name: np.mean(
            models[name].predict_probabilities("validation").argmax(axis=1) == validation.labels
        ),
    )
    image = _render_occlusion_row(base_models[best_name].network, preparation, dataset)
    path = ImageWriter(output_directory).save_image(f"occlusion-{method}", image)
    return (
        rows,
        path.name,
        f"{METHOD_TITLES[method]}, for the network with the best validation accuracy: {titles[best_name]}.",
    )


def _render_occlusion_row(
    network: nn.Module, preparation: WholeImagePreparation, dataset: PaperDataset
) -> NDArray[np.uint8]:
    """Return one row of the paper's figure 12: the map of each class's first preprocessed test image."""

    def classify_frames(frames: Sequence[Frame]) -> ShapeClassification:
        logits = run_inference(network, frames[0].pixels[None])[0]
        probabilities = torch.from_numpy(logits).softmax(dim=0)
        return ShapeClassification(
            SHAPES[int(probabilities.argmax())], dict(zip(SHAPES, probabilities.tolist(), strict=True))
        )

    maps = []
    for shape in SHAPES:
        path = next(image.path for image in dataset.split["test"] if image.label == shape)
        frames = [Frame(preparation.preprocess_frame(read_frames(path)[0].pixels, dataset.um_per_px))]
        maps.append(render_occlusion_map(classify_frames, frames, classify_frames(frames)))
    return np.hstack(maps)
