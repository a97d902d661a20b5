"""Trains the paper's models: each base network, their majority vote, and their ensemble."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from inspector.optic.whole_image.exposure import GrayImage
from inspector.training.cache import load_or_compute
from inspector.training.images.backbones import Backbone
from inspector.training.images.epoch_trainer import (
    INFERENCE_BATCH_SIZE,
    EpochSchedule,
    run_inference,
    serialize_weights,
    train_by_epochs,
)
from inspector.training.images.examples import Examples, Subsets, shift_randomly
from inspector.training.papers.mondi.published import ENSEMBLE, VOTE
from inspector.training.parallel import track_progress
from inspector_models.arrays import Floats, Ints
from inspector_models.networks.whole_image import (
    EnsembleNetwork,
    InputAdapter,
    MajorityVote,
    MultiScaleFeatures,
    WeightedLogPooling,
    build_spatial_head,
)
from inspector_models.tensor_layouts import SHAPES

MIN_SIDE_PX = 80  # a smaller input is reduced to nothing by the networks' strides
QUICK_EPOCH_COUNT = 2
QUICK_INPUT_SCALE = 0.3
SCORED_SUBSETS = ("validation", "test")
IMAGES_PER_CACHE_ENTRY = 512
# Keeps the ensemble's weights finite when its members classify every validation image correctly.
WEIGHT_PENALTY = 1e-3


@dataclass(frozen=True)
class TrainingConfig:
    """How the pretrained and the from-scratch networks are trained. The fields are keys in `results.json`.

    A `*_shrink` is the side of a network's input, as a fraction of the side that it was designed for.
    """

    frozen: bool  # whether pretrained convolutions stay fixed, and every network gets our small head
    input_px: int  # the side of the preprocessed image, which each network resizes
    pretrained: EpochSchedule
    pretrained_shrink: float
    scratch: EpochSchedule
    scratch_shrink: float

    def get_schedule(self, backbone: Backbone) -> EpochSchedule:
        """Return `pretrained` or `scratch`, whichever applies to `backbone`."""
        return self.pretrained if backbone.is_pretrained else self.scratch

    def compute_side_px(self, backbone: Backbone) -> int:
        """Return the side to which `backbone` resizes the preprocessed image."""
        scale = self.pretrained_shrink if backbone.is_pretrained else self.scratch_shrink
        return max(MIN_SIDE_PX, round(scale * backbone.architecture.side_px))


PAPER_SCHEDULE = EpochSchedule(epochs=150, patience=25, rate=3e-4, annealed=False)
PAPER_CONFIG = TrainingConfig(
    frozen=False,
    input_px=299,
    pretrained=PAPER_SCHEDULE,
    pretrained_shrink=1,
    scratch=PAPER_SCHEDULE,
    scratch_shrink=1,
)
# Sized for two CPU cores.
DEFAULT_CONFIG = TrainingConfig(
    frozen=True,
    input_px=224,
    pretrained=EpochSchedule(epochs=40, patience=25, rate=1e-3, annealed=True),
    pretrained_shrink=5 / 7,
    scratch=EpochSchedule(epochs=10, patience=10, rate=5e-4, annealed=True),
    scratch_shrink=1 / 2,
)


@dataclass(frozen=True)
class TrainedNetwork:
    """One network, trained on the images of one preprocessing method, with its predictions."""

    network: nn.Module  # maps preprocessed images to logits
    epoch_count: int
    log_probabilities: dict[str, Tensor]  # for each of SCORED_SUBSETS
    ms_per_image: float


@dataclass(frozen=True)
class CombinedModel:
    """One row of the paper's table 3: one or more `members`, and the module that combines their outputs."""

    members: list[TrainedNetwork]
    combiner: nn.Module

    def predict_probabilities(self, subset_name: str) -> Floats:
        """Return the class probabilities for the images of `subset_name`, one of SCORED_SUBSETS."""
        with torch.no_grad():
            probabilities: Floats = self.combiner(_stack_log_probabilities(self.members, subset_name)).numpy()
        return probabilities

    def build_network(self) -> EnsembleNetwork:
        """Return the members and the combiner as one exportable network."""
        return EnsembleNetwork([member.network for member in self.members], self.combiner)


def select_training_config(full: bool, quick: bool) -> TrainingConfig:
    """Return the paper's settings if `full`, or else the default ones, reduced to a smoke test if `quick`."""
    config = PAPER_CONFIG if full else DEFAULT_CONFIG
    if not quick:
        return config
    return replace(
        config,
        pretrained=replace(config.pretrained, epochs=QUICK_EPOCH_COUNT),
        pretrained_shrink=QUICK_INPUT_SCALE,
        scratch=replace(config.scratch, epochs=QUICK_EPOCH_COUNT),
        scratch_shrink=QUICK_INPUT_SCALE,
    )


def train_base_model(
    description: str, backbone: Backbone, subsets: Subsets, config: TrainingConfig, cache_directory: Path
) -> TrainedNetwork:
    """Train `backbone` on `subsets` as `config` specifies. `description` labels the progress bars."""
    schedule, side_px = config.get_schedule(backbone), config.compute_side_px(backbone)
    body = nn.Sequential(_build_input_adapter(subsets["training"], side_px))
    if config.frozen:
        body.append(
            MultiScaleFeatures(backbone.build_trunk()) if backbone.is_pretrained else backbone.build_trunk()
        )
        feature_shape = run_inference(body, subsets["test"].inputs[:1]).shape[1:]
        torch.manual_seed(0)
        head: nn.Module = build_spatial_head(feature_shape, len(SHAPES))
    else:
        head = backbone.build_classifier(len(SHAPES))
    network = nn.Sequential(body, head)

    if config.frozen and backbone.is_pretrained:
        trained_module, input_subsets = (
            head,
            _extract_subset_features(description, body, side_px, subsets, cache_directory),
        )
        losses = train_by_epochs(
            f"{description}: training the head", head, input_subsets, schedule, cache_directory
        )
    else:
        trained_module, input_subsets = network, subsets
        losses = train_by_epochs(
            f"{description}: training", network, subsets, schedule, cache_directory, shift_randomly
        )
    logits = {
        name: torch.from_numpy(run_inference(trained_module, input_subsets[name].inputs))
        for name in SCORED_SUBSETS
    }
    log_probabilities = {name: values.log_softmax(dim=1) for name, values in logits.items()}
    ms_per_image = _measure_ms_per_image(network, subsets["test"].inputs[:INFERENCE_BATCH_SIZE])
    return TrainedNetwork(network.cpu(), len(losses), log_probabilities, ms_per_image)


def combine_models(
    base_models: dict[str, TrainedNetwork], validation_labels: Ints
) -> dict[str, CombinedModel]:
    """Return each of `base_models` alone, their vote, and their ensemble fitted to `validation_labels`."""
    models = {name: CombinedModel([member], WeightedLogPooling(1)) for name, member in base_models.items()}
    members = list(base_models.values())
    models[VOTE] = CombinedModel(members, MajorityVote())
    # The ensemble is fitted to the validation images, because every member is nearly perfect on its own
    # training images.
    models[ENSEMBLE] = CombinedModel(
        members, fit_ensemble(_stack_log_probabilities(members, "validation"), validation_labels)
    )
    return models


def fit_ensemble(log_probabilities: Tensor, labels: Ints) -> WeightedLogPooling:
    """Fit one weight per member to `labels`. `log_probabilities` has the shape (images, members, classes)."""
    ensemble = WeightedLogPooling(member_count=log_probabilities.shape[1])
    optimizer = torch.optim.LBFGS(ensemble.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        penalty = WEIGHT_PENALTY * ensemble.log_weights.exp().square().sum()
        loss = cross_entropy(ensemble.compute_logits(log_probabilities), torch.from_numpy(labels)) + penalty
        torch.autograd.backward(loss)
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    return ensemble


def _build_input_adapter(training: Examples, side_px: int) -> InputAdapter:
    """Standardize by the `training` images' grey levels: a film has far less contrast than a photograph."""
    sample = training.inputs[:, ::8, ::8]
    return InputAdapter(side_px, round(float(sample.mean()), 1), max(1.0, round(float(sample.std()), 1)))


def _extract_subset_features(
    description: str, body: nn.Module, side_px: int, subsets: Subsets, cache_directory: Path
) -> Subsets:
    """Return the frozen `body`'s features. Each image passes through it once, so it gets one fixed shift."""
    rng = np.random.default_rng(0)
    body_key = (serialize_weights(body), side_px, run_inference(body, subsets["test"].inputs[:1]).shape)
    feature_subsets = {}
    for name, examples in subsets.items():
        images = examples.inputs if name == "test" else shift_randomly(examples.inputs, rng)
        chunks = np.split(images, range(IMAGES_PER_CACHE_ENTRY, len(images), IMAGES_PER_CACHE_ENTRY))
        features = [
            load_or_compute(cache_directory, _extract_features, body, chunk, key=(body_key, chunk))
            for chunk in track_progress(f"{description}: {name} features", chunks, len(chunks))
        ]
        feature_subsets[name] = Examples(np.concatenate(features), examples.labels)
    return feature_subsets


def _extract_features(body: nn.Module, images: GrayImage) -> NDArray[np.float16]:
    return run_inference(body, images).astype(np.float16)


def _measure_ms_per_image(network: nn.Module, images: GrayImage) -> float:
    """Return the best of three timings, which excludes warm-up and most of the load from other processes."""
    durations_s = []
    for _ in range(3):
        start_s = time.perf_counter()
        run_inference(network, images)
        durations_s.append(time.perf_counter() - start_s)
    return 1000 * min(durations_s) / len(images)


def _stack_log_probabilities(members: list[TrainedNetwork], subset_name: str) -> Tensor:
    return torch.stack([member.log_probabilities[subset_name] for member in members], dim=1)
