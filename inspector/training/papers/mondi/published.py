"""The paper's table 3. Its confusion matrices appear only as figures, so they are not included."""

from typing import NamedTuple

NETWORKS = ("alexnet", "googlenet", "vgg16", "resnet50", "inception_v3")
VOTE, ENSEMBLE = "vote", "ensemble"
CUT_PX = 676  # the side of the paper's centre crop
TEST_IMAGE_COUNT = 949


class Row(NamedTuple):
    """One model's published results. The percentages are named as in `Scores`."""

    epochs: int | None
    testing_percent: float
    network_percent: float
    weighted_percent: float
    auc_percent: float
    f1: tuple[float, ...]  # of classes A to E
    time_s: float | None  # to classify all the test images


TABLE_3 = {
    "raw": {
        "alexnet": Row(73, 93.05, 97.22, 97.53, 97.88, (0.960, 0.934, 0.796, 0.824, 0.981), 2.570),
        "googlenet": Row(102, 93.57, 97.43, 97.39, 98.12, (0.952, 0.939, 0.891, 0.816, 0.965), 2.565),
        "vgg16": Row(150, 96.42, 98.57, 98.70, 98.70, (0.975, 0.972, 0.901, 0.901, 0.987), 2.570),
        "resnet50": Row(100, 90.94, 96.38, 97.44, 97.20, (0.967, 0.947, 0.688, 0.635, 0.990), 2.566),
        "inception_v3": Row(150, 93.99, 97.60, 98.49, 98.41, (0.977, 0.983, 0.758, 0.701, 0.998), 2.574),
        "vote": Row(None, 94.94, 97.98, 98.43, 98.84, (0.979, 0.970, 0.824, 0.819, 0.985), None),
        "ensemble": Row(None, 95.68, 98.27, 98.70, 98.84, (0.979, 0.976, 0.837, 0.849, 0.992), 2.608),
    },
    "clahe": {
        "alexnet": Row(109, 97.68, 99.07, 99.43, 99.32, (0.989, 0.996, 0.900, 0.889, 1), 2.567),
        "googlenet": Row(133, 97.89, 99.16, 99.43, 99.06, (0.985, 0.996, 0.907, 0.916, 1), 2.565),
        "vgg16": Row(84, 95.47, 98.19, 98.26, 94.98, (0.947, 0.963, 0.904, 0.880, 0.996), 2.554),
        "resnet50": Row(116, 96.31, 98.52, 98.74, 98.60, (0.979, 0.970, 0.914, 0.846, 0.992), 2.563),
        "inception_v3": Row(105, 97.37, 98.95, 99.16, 98.31, (0.981, 0.985, 0.908, 0.912, 0.998), 2.563),
        "vote": Row(None, 98.10, 99.24, 99.41, 98.89, (0.986, 0.989, 0.931, 0.935, 1), None),
        "ensemble": Row(None, 98.21, 99.28, 99.48, 99.08, (0.988, 0.990, 0.937, 0.929, 1), 2.598),
    },
    "extraction": {
        "alexnet": Row(105, 91.78, 96.71, 96.74, 96.11, (0.909, 0.928, 0.810, 0.802, 0.990), 2.567),
        "googlenet": Row(96, 93.05, 97.22, 97.41, 95.41, (0.933, 0.938, 0.840, 0.815, 0.994), 2.561),
        "vgg16": Row(76, 91.36, 96.54, 96.71, 95.65, (0.910, 0.922, 0.797, 0.771, 0.996), 2.560),
        "resnet50": Row(67, 87.46, 94.98, 95.25, 94.47, (0.876, 0.886, 0.680, 0.663, 0.994), 2.567),
        "inception_v3": Row(133, 92.94, 97.18, 97.57, 96.09, (0.936, 0.963, 0.822, 0.740, 0.986), 2.564),
        "vote": Row(None, 93.15, 97.26, 97.34, 96.38, (0.919, 0.945, 0.854, 0.811, 0.996), None),
        "ensemble": Row(None, 94.20, 97.68, 97.82, 96.91, (0.934, 0.958, 0.869, 0.828, 0.996), 2.603),
    },
}
