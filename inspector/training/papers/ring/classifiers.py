"""The paper's training of its three classifiers, and its search over network architectures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from joblib import delayed
from pydantic import BaseModel
from torch.nn.functional import cross_entropy

from inspector.training.cache import load_or_compute
from inspector.training.papers.ring.predictions import compute_accuracy_percent
from inspector.training.papers.ring.published import NETWORK_NAMES
from inspector.training.papers.ring.reconstruction import SIZE_PX, build_grey_matrix, compute_norm_changes_ut
from inspector.training.parallel import map_parallel
from inspector.training.ring.paper_dataset import Cases, compute_task_mask, split_rows
from inspector_models.arrays import Floats, Ints
from inspector_models.networks.ring_paper import (
    PUBLISHED_ARCHITECTURES,
    Architecture,
    ConvolutionStage,
    NormImageClassifier,
)

# The paper's mini-batch gradient descent.
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 5e-4
BATCH_SIZE = 50
EPOCH_COUNT = 100
MOMENTUM = 0.9  # not published

# The paper's search space.
ROUND_COUNT = 5
MAX_STAGE_COUNT = 3
STAGES = [
    ConvolutionStage(kernel_px, map_count, padding_px)
    for kernel_px in (3, 4, 6)
    for map_count in (10, 20, 30, 60)
    for padding_px in (0, 1)
]


@dataclass(frozen=True)
class TaskExamples:
    """One task's network inputs and labels, with the matrix that reconstructs the inputs into images."""

    changes_ut: Floats  # (n, 8)
    labels: Ints
    class_count: int
    grey_matrix: Floats

    def select_rows(self, rows: Ints) -> TaskExamples:
        """Return the examples at the indices `rows`."""
        return TaskExamples(self.changes_ut[rows], self.labels[rows], self.class_count, self.grey_matrix)


class CandidateScore(BaseModel):
    """The validation accuracies of one architecture in the search, as stored in `results.json`."""

    structure: str
    published: bool
    rounds_percent: list[float]
    mean_percent: float


def build_task_examples(cases: Cases, baseline_ut: Floats) -> dict[str, TaskExamples]:
    """Return each task's examples from `cases`, relative to the field over sound steel, `baseline_ut`."""
    changes_ut = compute_norm_changes_ut(cases["field_ut"], baseline_ut)
    grey_matrix = build_grey_matrix(changes_ut)
    examples = {}
    for task in PUBLISHED_ARCHITECTURES:
        mask = compute_task_mask(task, cases)
        examples[task] = TaskExamples(
            changes_ut[mask], cases[task][mask], int(cases[task].max()) + 1, grey_matrix
        )
    return examples


def train_classifier(
    architecture: Architecture, examples: TaskExamples, epoch_count: int
) -> NormImageClassifier:
    """Return a network of `architecture`, trained on `examples` for `epoch_count` epochs."""
    # One thread makes the weights independent of the number of trainings that run in parallel.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = NormImageClassifier(examples.grey_matrix, architecture, examples.class_count)
    optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY)
    changes_ut, labels = torch.tensor(examples.changes_ut).float(), torch.tensor(examples.labels)
    # The paper shuffles only once, before training.
    batches = torch.split(torch.randperm(len(labels)), BATCH_SIZE)
    for _ in range(epoch_count):
        for rows in batches:
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(network(changes_ut[rows]), labels[rows]))
            optimizer.step()
    optimizer.zero_grad()
    return network.eval()


def train_published_classifiers(
    description: str, examples: dict[str, TaskExamples], epoch_count: int, cache_directory: Path
) -> dict[str, NormImageClassifier]:
    """Train the paper's network for each task on that task's `examples`, for `epoch_count` epochs."""
    jobs = [
        delayed(load_or_compute)(
            cache_directory, train_classifier, PUBLISHED_ARCHITECTURES[task], examples[task], epoch_count
        )
        for task in PUBLISHED_ARCHITECTURES
    ]
    return dict(zip(PUBLISHED_ARCHITECTURES, map_parallel(description, jobs), strict=True))


def predict_probabilities(network: NormImageClassifier, changes_ut: Floats) -> Floats:
    """Return the class probabilities of `network` for the (n, 8) norm changes `changes_ut`."""
    with torch.no_grad():
        batches = torch.split(torch.tensor(changes_ut).float(), BATCH_SIZE)
        return np.concatenate([torch.softmax(network(batch), dim=1).numpy() for batch in batches])


def list_architectures(stage_count: int) -> list[Architecture]:
    """Return every architecture of `stage_count` stages in which each stage's input exceeds its kernel."""
    candidates: list[tuple[Architecture, int]] = [((), SIZE_PX)]
    for _ in range(stage_count):
        candidates = [
            ((*architecture, stage), stage.compute_output_px(size_px))
            for architecture, size_px in candidates
            for stage in STAGES
            if size_px > stage.kernel_px
        ]
    return [architecture for architecture, _ in candidates]


def draw_alternatives(count: int) -> list[Architecture]:
    """Return a fixed random sample of `count` architectures, cycling through one, two and three stages."""
    rng = np.random.default_rng(3)
    pools = [list_architectures(stage_count) for stage_count in range(1, MAX_STAGE_COUNT + 1)]
    alternatives = []
    for index in range(count):
        pool = pools[index % MAX_STAGE_COUNT]
        alternatives.append(pool.pop(rng.integers(len(pool))))
    return alternatives


def search_architectures(
    task: str, examples: TaskExamples, alternative_count: int, epoch_count: int, cache_directory: Path
) -> list[CandidateScore]:
    """Score the published architecture for `task` and `alternative_count` others, best first.

    Each is trained for `epoch_count` epochs in each of five rounds. `examples` must exclude the test cases.
    """
    candidates = list(dict.fromkeys([PUBLISHED_ARCHITECTURES[task], *draw_alternatives(alternative_count)]))
    jobs = [
        delayed(load_or_compute)(
            cache_directory, _validate_architecture, architecture, examples, epoch_count, round_index
        )
        for architecture in candidates
        for round_index in range(ROUND_COUNT)
    ]
    accuracies = np.reshape(map_parallel(f"Searching for {NETWORK_NAMES[task]}", jobs), (-1, ROUND_COUNT))
    scores = [
        CandidateScore(
            structure=", ".join(map(str, architecture)),
            published=architecture == PUBLISHED_ARCHITECTURES[task],
            rounds_percent=rounds_percent.tolist(),
            mean_percent=rounds_percent.mean(),
        )
        for architecture, rounds_percent in zip(candidates, accuracies, strict=True)
    ]
    return sorted(scores, key=lambda score: -score.mean_percent)


def _validate_architecture(
    architecture: Architecture, examples: TaskExamples, epoch_count: int, round_index: int
) -> float:
    """Return the accuracy in per cent on a random 15 % of `examples`, which only `round_index` selects."""
    training_rows, validation_rows = split_rows(examples.labels, np.random.default_rng([4, round_index]))
    network = train_classifier(architecture, examples.select_rows(training_rows), epoch_count)
    predictions = predict_probabilities(network, examples.changes_ut[validation_rows]).argmax(axis=1)
    return compute_accuracy_percent(examples.labels[validation_rows], predictions)
