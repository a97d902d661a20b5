"""The paper's confusion matrices, in per cent. Rows are true classes; columns are predicted classes."""

from dataclasses import dataclass

NETWORK_NAMES = {"detect": "DCNN_DND", "angle": "DCNN_ROT", "depth": "DCNN_DEP"}
CLASS_NAMES = {
    "detect": ["sound", "defect"],
    "angle": ["0°", "22.5°", "45°", "67.5°", "90°"],
    "depth": ["0.5 mm", "1 mm", "1.5 mm", "2 mm"],
}


@dataclass(frozen=True)
class Table:
    """The confusion matrix `percent` of one task, which is table `number` in the paper."""

    number: int
    task: str
    is_updated: bool  # whether the Moore update has been applied
    percent: list[list[float]]


TABLES = [
    Table(2, "detect", False, [[91.57, 8.43], [18.40, 81.60]]),
    Table(
        3,
        "angle",
        False,
        [
            [74.36, 7.69, 10.26, 2.56, 5.13],
            [12.82, 79.49, 7.69, 0, 0],
            [5.13, 12.82, 58.97, 5.13, 17.95],
            [0, 0, 2.56, 71.80, 25.64],
            [0, 2.56, 0, 20.51, 76.93],
        ],
    ),
    Table(
        4,
        "depth",
        False,
        [
            [82.61, 10.87, 6.52, 0],
            [21.74, 54.35, 19.56, 4.35],
            [2.17, 19.57, 67.39, 10.87],
            [6.52, 6.53, 13.04, 73.91],
        ],
    ),
    Table(5, "detect", True, [[95.12, 4.88], [5.99, 94.01]]),
    Table(
        6,
        "angle",
        True,
        [
            [100, 0, 0, 0, 0],
            [0, 100, 0, 0, 0],
            [0, 0, 92.31, 5.13, 2.56],
            [0, 0, 2.56, 97.44, 0],
            [0, 0, 0, 0, 100],
        ],
    ),
    Table(
        7,
        "depth",
        True,
        [
            [95.65, 2.18, 2.17, 0],
            [2.17, 93.48, 4.35, 0],
            [0, 6.52, 93.48, 0],
            [6.52, 0, 4.35, 89.13],
        ],
    ),
]
