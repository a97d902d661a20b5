"""The results of a run beside the paper's: the schema of `results.json`, and the Markdown report."""

from pydantic import BaseModel

from inspector.optic.whole_image import preprocessing
from inspector.training.images.backbones import Backbone
from inspector.training.images.dataset import SHAPES_BY_LETTER
from inspector.training.images.scores import Scores, compute_scores, format_confusion_table
from inspector.training.markdown import format_bullets, format_table
from inspector.training.optic.paper_dataset import MAX_OFFSET_MM, MAX_ROTATION_DEG, UM_PER_PX
from inspector.training.papers.mondi.dataset import PaperDataset
from inspector.training.papers.mondi.models import PAPER_CONFIG, PAPER_SCHEDULE, CombinedModel, TrainingConfig
from inspector.training.papers.mondi.published import ENSEMBLE, NETWORKS, TABLE_3, TEST_IMAGE_COUNT, VOTE, Row
from inspector_models.arrays import Ints

COMBINATION_TITLES = {VOTE: "Majority vote", ENSEMBLE: "Ensemble"}
METHOD_TITLES = {
    "raw": "Raw cut",
    "clahe": "CLAHE",
    "extraction": "Extraction",
    "per-image": "Per-image threshold",
}
# Column headings, keyed by the field name that `Scores` and the published `Row` share.
PERCENT_COLUMNS = {
    "testing_percent": "Testing, %",
    "network_percent": "Network, %",
    "weighted_percent": "Weighted, %",
    "auc_percent": "AUC, %",
}


class Comparison(BaseModel):
    """One row of table 3: our scores and the paper's, for one model and one preprocessing method."""

    preparation: str
    model: str
    title: str
    epochs: int | None
    time_s: float  # to classify all the test images, excluding their preprocessing
    ours: Scores
    published: Row | None  # None for the per-image threshold, which the paper proposes but does not test


class Results(BaseModel):
    """The contents of `results.json`."""

    command: str
    pictures: str  # a description of the dataset
    counts: dict[str, int]  # the number of images in each subset
    hardware: str
    recipe: TrainingConfig
    method: list[str]
    rows: list[Comparison]
    exported: list[str]  # the models' directories, relative to the output directory
    differences: list[str]


def build_row_titles(backbones: list[Backbone], config: TrainingConfig) -> dict[str, str]:
    """Return the title of each model by its name: `backbones` as trained under `config`, and combinations."""
    titles = dict(COMBINATION_TITLES)
    for backbone in backbones:
        training_mode = "frozen" if config.frozen else "fine-tuned"
        training_mode = training_mode if backbone.is_pretrained else "trained from scratch"
        titles[backbone.name] = f"{backbone.architecture.title}, {training_mode}"
    return titles


def compare_with_paper(
    method: str, name: str, title: str, model: CombinedModel, test_labels: Ints
) -> Comparison:
    """Score `model` against `test_labels`, beside the paper's row for `method` and the model `name`."""
    return Comparison(
        preparation=method,
        model=name,
        title=title,
        epochs=None if name in COMBINATION_TITLES else model.members[0].epoch_count,
        time_s=sum(member.ms_per_image for member in model.members) * len(test_labels) / 1000,
        ours=compute_scores(test_labels, model.predict_probabilities("test")),
        published=TABLE_3.get(method, {}).get(name),
    )


def describe_method(backbones: list[Backbone], config: TrainingConfig) -> list[str]:
    """Return one line on how `config` trains each of `backbones`, and one on each way of combining them."""
    lines = []
    for backbone in backbones:
        schedule, side_px = config.get_schedule(backbone), config.compute_side_px(backbone)
        training_mode = "All layers are trained, with new random shifts in each epoch"
        if config.frozen and backbone.is_pretrained:
            training_mode = (
                "The convolutions are frozen and only a head is trained, with one fixed shift per image"
            )
        lines.append(
            f"{backbone.description}, with an input of {side_px} pixels. {training_mode}, for at most "
            f"{schedule.epochs} epochs at a {'peak' if schedule.annealed else 'constant'} learning rate of "
            f"{schedule.rate:g}, with an early-stopping patience of {schedule.patience}."
        )
    return [
        *lines,
        "The ensemble is a weighted sum of the networks' log-probabilities, with one weight per network, "
        "fitted to the validation images. The paper does not define its ensemble.",
        "In the majority vote each network has one vote, and the mean probability breaks a tie.",
    ]


def list_differences(dataset: PaperDataset, backbones: list[Backbone], config: TrainingConfig) -> list[str]:
    """Return the points on which a run differs from the paper, or decides something that it leaves open."""
    return [
        *_list_dataset_differences(dataset),
        *_list_preprocessing_differences(),
        *_list_training_differences(backbones, config),
        *_list_scoring_differences(),
    ]


def format_summary(results: Results) -> str:
    """Return a Markdown table of the test accuracies in `results`, by model and preprocessing method."""
    rows_by_method = _group_by_method(results)
    rows = [
        [model_rows[0].title, *(_format_percent(row, "testing_percent") for row in model_rows)]
        for model_rows in zip(*rows_by_method.values(), strict=True)
    ]
    return format_table(["Testing accuracy, % (the paper's)", *rows_by_method], rows)


def format_report(results: Results, map_captions: dict[str, str]) -> str:
    """Return the Markdown report of `results`. `map_captions` is keyed by the occlusion maps' file names."""
    counts = ", ".join(f"{count} for {subset_name}" for subset_name, count in results.counts.items())
    classes = ", ".join(f"{letter} {shape}" for letter, shape in SHAPES_BY_LETTER.items())
    blocks = [
        "# The MONDI paper, reproduced",
        f"Generated by `{results.command}`. The paper is Applied Sciences 12(15), 7613, 2022. Our figures "
        f"are from {results.pictures}: {counts}. The paper's figures, in brackets, are measured. As in the "
        "paper, the test images show the specimens that were trained on, so the scores do not predict the "
        "accuracy on new specimens.",
        format_summary(results),
        "## Method",
        format_bullets(results.method),
        "## Table 3",
        f"The classes are {classes}. Our times were measured on {results.hardware}; the paper's are for "
        f"{TEST_IMAGE_COUNT} images on its authors' computer.",
    ]
    rows_by_method = _group_by_method(results)
    header = [
        "Model",
        "Epochs",
        *PERCENT_COLUMNS.values(),
        *(f"F1 {letter}" for letter in SHAPES_BY_LETTER),
        "Time, s",
    ]
    for title, rows in rows_by_method.items():
        blocks += [f"### {title}", format_table(header, [_format_cells(row) for row in rows])]
    blocks += [
        "## Confusion matrices",
        "The entries are numbers of test images. The paper's text gives no confusion matrices, so only its "
        "F1 scores are shown beside ours.",
    ]
    for title, rows in rows_by_method.items():
        for row in rows:
            blocks += [
                f"### {title}: {row.title}",
                format_confusion_table(row.ours, list(SHAPES_BY_LETTER), _format_f1_cells(row)),
            ]
    blocks += [
        "## Occlusion maps",
        "Each map shows one test image of each class, A to E, with the predicted class. Hiding a red region "
        "lowers the probability of that class, and hiding a blue region raises it.",
        *(f"{caption}\n\n![{name}]({name})" for name, caption in map_captions.items()),
        "## Exported models",
        "Each can be used with `inspector classify --model`, or as the service's `optic_model`.",
        format_bullets(f"`{directory}`" for directory in results.exported),
        "## Where we differ",
        format_bullets(results.differences),
    ]
    return "\n\n".join(blocks) + "\n"


def _list_dataset_differences(dataset: PaperDataset) -> list[str]:
    if not dataset.is_simulated:
        return ["Images: the split is random and 60:20:20, as in the paper, but it is not the same draw."]
    return [
        "Images: ours are simulated with finite elements and the paper's equations 1 to 3, on the assumed "
        f"reference rig with one film and lamp, at {UM_PER_PX:g} µm per pixel. Each specimen is "
        f"repositioned, within {MAX_OFFSET_MM:g} mm and {MAX_ROTATION_DEG:g}°, for each yoke direction. "
        "Specimen C is 7 mm long, with a step from 1 to 3 mm deep halfway along.",
    ]


def _list_preprocessing_differences() -> list[str]:
    column_count, row_count = preprocessing.CLAHE_TILES
    return [
        f"CLAHE: {column_count} x {row_count} tiles, and a clip limit of 1 % of a tile. The paper gives "
        "neither.",
        f"Extraction: a blur of {preprocessing.MAZE_BLUR_PX:g} pixels removes the film's maze-like domain "
        "pattern. The darkest and the brightest third of the grey scale then become white. The paper's "
        "description allows other interpretations, and has no blur.",
        "Per-image threshold: the thresholds lie a third of the way from the image's median to its minimum "
        "and to its maximum. The paper only proposes such a threshold.",
        "Shifts: whole pixels of the preprocessed image. The border is replicated into the gap.",
    ]


def _list_training_differences(backbones: list[Backbone], config: TrainingConfig) -> list[str]:
    differences = [
        "Class balancing: each epoch samples the five classes equally. The paper only proposes this.",
        f"Optimiser: Adam, with batches of {PAPER_SCHEDULE.batch_size}, on images standardised by the "
        "training set's grey levels. The epoch with the lowest validation loss is used. The paper names no "
        "optimiser, and its pretrained weights are MATLAB's.",
    ]
    if titles := [backbone.architecture.title for backbone in backbones if not backbone.is_pretrained]:
        differences.append(
            f"Trained from scratch: {', '.join(titles)}. The paper's networks are all pretrained."
        )
    if config.frozen:
        differences.append(
            "Heads: each network's classifier is replaced by a 1 x 1 convolution and one linear layer. On a "
            "frozen network, the head reads the last feature maps and those at an eighth of the image size."
        )
    if config != PAPER_CONFIG:
        differences.append(
            f"Training settings: the paper trains all layers at full size, for up to {PAPER_SCHEDULE.epochs} "
            f"epochs at a learning rate of {PAPER_SCHEDULE.rate:g}. `--full` does the same."
        )
    if {backbone.name for backbone in backbones} != set(NETWORKS):
        differences.append("Combinations: the vote and the ensemble do not use the paper's five networks.")
    return differences


def _list_scoring_differences() -> list[str]:
    return [
        "Measures: network accuracy is the mean over classes of the one-versus-rest accuracy, which "
        "reproduces the paper's figures. Weighted accuracy weights that mean by class size. AUC is the "
        "unweighted mean over classes. The paper defines neither of the last two.",
        "Time: the time of one batch, scaled to all test images, without their preprocessing. For the vote "
        "and the ensemble, it is the sum over the networks.",
    ]


def _group_by_method(results: Results) -> dict[str, list[Comparison]]:
    groups: dict[str, list[Comparison]] = {}
    for row in results.rows:
        groups.setdefault(METHOD_TITLES[row.preparation], []).append(row)
    return groups


def _format_cells(row: Comparison) -> list[str]:
    published = row.published
    return [
        row.title,
        _format_pair(row.epochs, published.epochs if published else None, 0),
        *(_format_percent(row, field_name) for field_name in PERCENT_COLUMNS),
        *_format_f1_cells(row),
        _format_pair(row.time_s, published.time_s if published else None, 1),
    ]


def _format_percent(row: Comparison, field_name: str) -> str:
    return _format_pair(
        getattr(row.ours, field_name), getattr(row.published, field_name) if row.published else None, 2
    )


def _format_f1_cells(row: Comparison) -> list[str]:
    published_values = row.published.f1 if row.published else [None] * len(SHAPES_BY_LETTER)
    return [
        _format_pair(value, published_value, 3)
        for value, published_value in zip(row.ours.f1, published_values, strict=True)
    ]


def _format_pair(value: float | None, published_value: float | None, decimal_count: int) -> str:
    """Return `value`, followed by `published_value` in brackets if there is one."""
    if value is None:
        return "-"
    return f"{value:.{decimal_count}f}" + (
        "" if published_value is None else f" ({published_value:.{decimal_count}f})"
    )
