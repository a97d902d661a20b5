"""Converts the three networks' probabilities to class predictions, and scores those.

The paper's Moore update averages each cell's probabilities over its 3 x 3 neighbourhood.
"""

from dataclasses import dataclass

import numpy as np

from inspector.ring.mapping.cell_map import CellMap
from inspector.ring.readings import make_readings
from inspector.training.ring.paper_dataset import Cases
from inspector_models import tensor_layouts as layout
from inspector_models.arrays import Floats, Ints

# The weight of a cell's own probabilities in the update, which decides cells where no neighbour votes.
TIE_BREAK_WEIGHT = 1e-4


@dataclass(frozen=True)
class Predictions:
    """The predicted class of every case for each task, before and after the Moore update."""

    single_cell: dict[str, Ints]
    updated: dict[str, Ints]


def apply_moore_update(cases: Cases, probabilities: Floats) -> Floats:
    """Return the (n, 13) `probabilities` after the service's update, with one map per scan in `cases`."""
    poses = np.column_stack([cases["cell"], np.zeros(len(cases))])
    readings = make_readings(
        np.zeros(len(cases)), poses, np.zeros((len(cases), layout.CHANNEL_COUNT)), cases["scan"]
    )
    readings["p"] = probabilities
    cell_map = CellMap()
    cell_map.add_readings(readings)
    cells = cell_map.pop_changes()
    rows_by_key = {tuple(key): row for row, key in enumerate(cells.keys.tolist())}
    keys = np.column_stack([cases["scan"], cases["cell"]]).tolist()
    return cells.smoothed_probabilities[[rows_by_key[tuple(key)] for key in keys]]


def predict_classes(cases: Cases, probabilities: dict[str, Floats]) -> Predictions:
    """Return the predictions for `cases`, given each task's `probabilities`.

    As in the paper's cascade, only cells in which a defect was detected vote on angle and depth.
    """
    is_detected = probabilities["detect"].argmax(axis=1) == 1
    votes = np.zeros((len(cases), layout.PROBABILITY_COUNT))
    votes[:, layout.P_DEFECT] = probabilities["detect"][:, 1]
    columns_by_task = {
        task: np.arange(layout.PROBABILITY_COUNT)[columns][: probabilities[task].shape[1]]
        for task, columns in (("angle", layout.P_ANGLE), ("depth", layout.P_DEPTH))
    }
    for task, columns in columns_by_task.items():
        votes[:, columns] = probabilities[task] * is_detected[:, None]
    means = apply_moore_update(cases, votes)
    updated_classes = {"detect": (means[:, layout.P_DEFECT] > 0.5).astype(int)}
    for task, columns in columns_by_task.items():
        updated_classes[task] = (means[:, columns] + TIE_BREAK_WEIGHT * probabilities[task]).argmax(axis=1)
    return Predictions(
        {task: values.argmax(axis=1) for task, values in probabilities.items()}, updated_classes
    )


def compute_confusion_percent(labels: Ints, predictions: Ints, class_count: int) -> Floats:
    """Return the confusion matrix of `predictions` against `labels`, with each row summing to 100."""
    counts = np.zeros((class_count, class_count))
    np.add.at(counts, (labels, predictions), 1)
    percent: Floats = 100 * counts / counts.sum(axis=1, keepdims=True)
    return percent


def compute_accuracy_percent(labels: Ints, predictions: Ints) -> float:
    """Return the accuracy of `predictions` as a mean over the classes in `labels`, as the paper does."""
    return 100 * float(
        np.mean([np.mean(predictions[labels == label] == label) for label in np.unique(labels)])
    )


def compute_f1_percent(confusion_percent: Floats) -> float:
    """Return the F1 score of detection from `confusion_percent`, with both classes weighted equally.

    This definition reproduces the paper's 85.88.
    """
    (_, false_positives), (false_negatives, true_positives) = confusion_percent
    return float(200 * true_positives / (2 * true_positives + false_positives + false_negatives))


def compute_cascade_percent(cases: Cases, predictions: dict[str, Ints]) -> float:
    """Return the percentage of the defects among `cases` whose `predictions` are correct for every task."""
    is_correct = np.all([classes == cases[task] for task, classes in predictions.items()], axis=0)
    return 100 * float(is_correct[cases["detect"] == 1].mean())
