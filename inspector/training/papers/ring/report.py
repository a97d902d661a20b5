"""The results of a run beside the paper's: the schema of `results.json`, and the Markdown report."""

import numpy as np
from pydantic import BaseModel

from inspector.training.markdown import format_bullets, format_table
from inspector.training.papers.ring.classifiers import (
    EPOCH_COUNT,
    MAX_STAGE_COUNT,
    MOMENTUM,
    CandidateScore,
    list_architectures,
)
from inspector.training.papers.ring.predictions import (
    Predictions,
    compute_accuracy_percent,
    compute_confusion_percent,
    compute_f1_percent,
)
from inspector.training.papers.ring.published import CLASS_NAMES, NETWORK_NAMES, Table
from inspector.training.ring.paper_dataset import NOISE_UT, SOUND_SCAN_COUNT, Cases, compute_task_mask
from inspector_models.arrays import Ints


class TrainingConfig(BaseModel):
    """The amount of training in one run, as stored in `results.json`."""

    epochs: int
    search_rivals: int  # the number of architectures that are compared with each published one
    search_epochs: int
    served_places: int  # the `position_count` of the exported model's training data


class Comparison(BaseModel):
    """One of the paper's tables beside ours. Accuracies are means over classes."""

    number: int
    task: str
    updated: bool
    classes: list[str]
    test_cases: int
    published_percent: list[list[float]]
    ours_percent: list[list[float]]
    published_accuracy_percent: float
    ours_accuracy_percent: float
    unseen_accuracy_percent: float


class Results(BaseModel):
    """The contents of `results.json`."""

    command: str
    recipe: TrainingConfig
    cases: int
    defect_cases: int
    unseen_cases: int
    tables: list[Comparison]
    cascade_percent: dict[str, float]  # of the unseen defect cells, those with all three predictions correct
    search: dict[str, list[CandidateScore]]
    model_scores: dict[str, float]
    differences: list[str]


def compare_with_paper(
    table: Table,
    cases: Cases,
    predictions: Predictions,
    test_rows: Ints,
    unseen_cases: Cases,
    unseen_predictions: Predictions,
) -> Comparison:
    """Score the task of the paper's `table` on the `test_rows` of `cases`, and on all of `unseen_cases`."""
    task, class_names = table.task, CLASS_NAMES[table.task]
    classes, unseen_classes = (
        (stages.updated if table.is_updated else stages.single_cell)[task]
        for stages in (predictions, unseen_predictions)
    )
    labels, unseen_mask = cases[task][test_rows], compute_task_mask(task, unseen_cases)
    return Comparison(
        number=table.number,
        task=task,
        updated=table.is_updated,
        classes=class_names,
        test_cases=len(test_rows),
        published_percent=table.percent,
        ours_percent=compute_confusion_percent(labels, classes[test_rows], len(class_names)).tolist(),
        published_accuracy_percent=np.diag(table.percent).mean(),
        ours_accuracy_percent=compute_accuracy_percent(labels, classes[test_rows]),
        unseen_accuracy_percent=compute_accuracy_percent(
            unseen_cases[task][unseen_mask], unseen_classes[unseen_mask]
        ),
    )


def list_differences(config: TrainingConfig) -> list[str]:
    """Return the points on which a run with `config` differs from the paper, or that it leaves open."""
    architecture_count = sum(len(list_architectures(count)) for count in range(1, MAX_STAGE_COUNT + 1))
    differences = [
        "Rig: the paper's text gives no dimensions or materials, so we use the assumed reference rig.",
        "Solver: each slot is solved once, and every head position follows by reciprocity. The paper solved "
        "each case in COMSOL and compared some with measurements; ours are not compared with measurements.",
        f"Noise: every channel has {NOISE_UT} µT of white noise. The paper mentions none.",
        f"Dataset: the paper's rule for the cross-track step gives five tracks, and {SOUND_SCAN_COUNT} scans "
        "of sound plate bring the total to its nearly 3,500 cases. A case is a defect if the slot's centre "
        "lies within the ring; the paper does not define this boundary.",
        "Reconstruction: the algorithm is ours. It is applied to the field norms minus those over sound "
        "steel, and scaled so that the dataset's extremes are 255 grey levels apart, without rounding.",
        f"Training: we interpret the decay factor as weight decay. The momentum of {MOMENTUM}, Glorot "
        "initialisation and the constants of the cross-channel normalisation are our choices.",
        f"Search: the published structure is compared with {config.search_rivals} drawn from the "
        f"{architecture_count:,} possible ones, for {config.search_epochs} epochs instead of {EPOCH_COUNT}, "
        "which favours structures that learn quickly. Pooling preserves the number of feature maps. The "
        "tables use the published structures regardless of the result.",
        "Update: a cell at the edge of the area averages the neighbours that exist. Angle and depth are "
        "averaged over the neighbours in which a defect was detected; if there are none, a cell keeps its "
        "own prediction.",
        "Exported model: it is trained separately, on preprocessed readings from all around the slot. Its "
        "DCNN_ROT has eight outputs: the paper's five angles, then 112.5°, 135° and 157.5°.",
    ]
    if config.epochs != EPOCH_COUNT:
        differences.insert(
            0, f"Epochs: {config.epochs} instead of {EPOCH_COUNT}, so the scores are not representative."
        )
    return differences


def format_summary(results: Results) -> str:
    """Return a Markdown table of the six accuracies in `results` beside the paper's."""
    rows = [
        [
            f"{table.number}",
            _format_title(table),
            f"{table.published_accuracy_percent:.1f}",
            f"{table.ours_accuracy_percent:.1f}",
            f"{table.unseen_accuracy_percent:.1f}",
        ]
        for table in results.tables
    ]
    return format_table(["Table", "Accuracy, %", "Paper", "Ours, test cases", "Ours, unseen scans"], rows)


def format_report(results: Results, plot_captions: dict[str, str]) -> str:
    """Return the Markdown report of `results`. `plot_captions` is keyed by the plots' file names."""
    scores = ", ".join(f"`{name}` {score:g}" for name, score in results.model_scores.items())
    blocks = [
        "# The ring paper, reproduced",
        f"Generated by `{results.command}`. The paper is G. Psuj, Sensors 18(1), 292, 2018. All our figures "
        f"are simulated. The dataset has {results.cases} cases, of which {results.defect_cases} are defects. "
        "A case is the reading at one head position, or cell. The update averages each cell's class "
        "probabilities over its 3 × 3 neighbourhood.",
        format_summary(results),
        "Accuracies are means over classes. The test cases are 15 % of the dataset, so most of their "
        f"neighbours in the update are training cases. The unseen scans are {results.unseen_cases} cases of "
        "the same slots, on a 1 mm raster offset from the dataset's grid, with new noise. Detection, angle "
        f"and depth are all correct in {results.cascade_percent['own']:.1f} % of their defect cells, and in "
        f"{results.cascade_percent['updated']:.1f} % after the update.",
        "## Tables 2 to 7",
        "Rows are true classes and columns are predicted classes, in per cent. The paper's figures are in "
        "brackets.",
        *(block for table in results.tables for block in _format_confusion_blocks(table)),
        "## Structure search",
        "The figures are validation accuracies over five rounds. C3×30 is a 3 × 3 convolution with 30 "
        "feature maps, N is cross-channel normalisation, MP is 2 × 2 max-pooling, and +1 is its padding.",
        *(_format_search_table(task, candidates) for task, candidates in results.search.items()),
        "## Plots",
        *(f"{caption}\n\n![{name}]({name})" for name, caption in plot_captions.items()),
        "## The exported model",
        f"Use `model/` with `inspector analyze --model`. Its scores on new preprocessed readings: {scores}.",
        "## Where we differ",
        format_bullets(results.differences),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_title(table: Comparison) -> str:
    return f"{NETWORK_NAMES[table.task]}, {'after the update' if table.updated else 'one cell'}"


def _format_confusion_blocks(table: Comparison) -> list[str]:
    rows = []
    for name, our_row, published_row in zip(
        table.classes, table.ours_percent, table.published_percent, strict=True
    ):
        pairs = zip(our_row, published_row, strict=True)
        rows.append([name, *(f"{value:.1f} ({published_value:.1f})" for value, published_value in pairs)])
    note = f"{table.test_cases} test cases."
    if table.task == "detect":
        our_f1, published_f1 = (
            compute_f1_percent(np.array(matrix)) for matrix in (table.ours_percent, table.published_percent)
        )
        note += f" F1 is {our_f1:.1f} ({published_f1:.1f})."
    return [
        f"### Table {table.number}: {_format_title(table)}",
        format_table(["", *table.classes], rows),
        note,
    ]


def _format_search_table(task: str, candidates: list[CandidateScore]) -> str:
    rows = [
        [
            candidate.structure + (" (published)" if candidate.published else ""),
            f"{candidate.mean_percent:.1f}",
            f"{min(candidate.rounds_percent):.1f} to {max(candidate.rounds_percent):.1f}",
        ]
        for candidate in candidates
    ]
    return format_table([NETWORK_NAMES[task], "Mean, %", "Range"], rows)
