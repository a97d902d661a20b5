"""Scores a classifier's probabilities with the MONDI paper's measures."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from sklearn import metrics

from inspector.training.markdown import format_table
from inspector_models.arrays import Floats, Ints


class Scores(BaseModel):
    """A classifier's test results, as stored in the MONDI `results.json`."""

    testing_percent: float  # the accuracy over all images
    network_percent: float  # the mean over classes of the one-versus-rest accuracy
    weighted_percent: float  # the same mean, weighted by each class's number of images
    auc_percent: float  # the mean over classes of the area under the one-versus-rest ROC curve
    f1: list[float]  # for each class
    confusion: list[list[int]]  # rows are true classes, and columns are predicted classes


def compute_scores(labels: Ints, probabilities: Floats) -> Scores:
    """Score `probabilities`, of shape (images, classes), against the true class indices in `labels`."""
    predictions, classes = probabilities.argmax(axis=1), np.arange(probabilities.shape[1])
    is_class = labels[:, None] == classes
    accuracies = np.mean(is_class == (predictions[:, None] == classes), axis=0)
    return Scores(
        testing_percent=100 * metrics.accuracy_score(labels, predictions),
        network_percent=100 * accuracies.mean(),
        weighted_percent=100 * np.average(accuracies, weights=is_class.sum(axis=0)),
        auc_percent=100 * metrics.roc_auc_score(is_class, probabilities),
        f1=metrics.f1_score(labels, predictions, labels=classes, average=None).tolist(),
        confusion=metrics.confusion_matrix(labels, predictions, labels=classes).tolist(),
    )


def format_confusion_table(scores: Scores, classes: Sequence[str], f1_cells: Sequence[str]) -> str:
    """Return the confusion matrix in `scores` as Markdown, with `f1_cells` as an extra column."""
    rows = zip(classes, scores.confusion, f1_cells, strict=True)
    body = [[name, *map(str, counts), f1_cell] for name, counts, f1_cell in rows]
    return format_table(["True class, predicted as", *classes, "F1"], body)
