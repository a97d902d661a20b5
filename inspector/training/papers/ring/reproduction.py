"""`inspector reproduce ring`: runs the paper's experiments, exports a model, and writes the report."""

from pathlib import Path

import numpy as np

from inspector.training.papers.ring.classifiers import (
    EPOCH_COUNT,
    build_task_examples,
    predict_probabilities,
    search_architectures,
    train_published_classifiers,
)
from inspector.training.papers.ring.export import export_model
from inspector.training.papers.ring.plots import write_plots
from inspector.training.papers.ring.predictions import Predictions, compute_cascade_percent, predict_classes
from inspector.training.papers.ring.published import TABLES
from inspector.training.papers.ring.reconstruction import compute_norm_changes_ut
from inspector.training.papers.ring.report import (
    Results,
    TrainingConfig,
    compare_with_paper,
    format_report,
    list_differences,
)
from inspector.training.ring.flaw_dataset import solve_paper_plate
from inspector.training.ring.paper_dataset import (
    Cases,
    PaperPlate,
    compute_task_mask,
    simulate_paper_dataset,
    simulate_unseen_scans,
    split_rows,
)
from inspector_models.networks.ring_paper import NormImageClassifier
from inspector_models.rig import load_reference_rig

FULL_CONFIG = TrainingConfig(epochs=EPOCH_COUNT, search_rivals=6, search_epochs=10, served_places=100)
QUICK_CONFIG = TrainingConfig(epochs=2, search_rivals=0, search_epochs=1, served_places=8)
REPORT_FILE, RESULTS_FILE, MODEL_DIRECTORY = "report.md", "results.json", "model"


def reproduce_paper(output_directory: Path, cache_directory: Path, quick: bool) -> Results:
    """Write the results, report, plots and model to `output_directory`. `quick` selects a smoke test."""
    config = QUICK_CONFIG if quick else FULL_CONFIG
    command = "inspector reproduce ring" + (" --quick" if quick else "")
    plate = solve_paper_plate(load_reference_rig().ring, cache_directory)
    cases, unseen_cases = simulate_paper_dataset(plate), simulate_unseen_scans(plate)

    # The paper splits the dataset separately for each task.
    rng = np.random.default_rng(8)
    training_examples, test_rows = {}, {}
    for task, examples in build_task_examples(cases, plate.baseline_ut).items():
        training_rows, held_out_rows = split_rows(examples.labels, rng)
        training_examples[task] = examples.select_rows(training_rows)
        test_rows[task] = np.flatnonzero(compute_task_mask(task, cases))[held_out_rows]
    networks = train_published_classifiers(
        "Training the published networks", training_examples, config.epochs, cache_directory
    )
    predictions, unseen_predictions = (
        _classify_cases(networks, plate, subset) for subset in (cases, unseen_cases)
    )
    plot_captions = write_plots(plate, unseen_cases, unseen_predictions, output_directory)

    manifest = export_model(
        plate,
        config.served_places,
        config.epochs,
        cache_directory,
        command,
        output_directory / MODEL_DIRECTORY,
    )
    search_scores = {
        task: search_architectures(
            task, examples, config.search_rivals, config.search_epochs, cache_directory
        )
        for task, examples in training_examples.items()
    }
    results = Results(
        command=command,
        recipe=config,
        cases=len(cases),
        defect_cases=int(cases["detect"].sum()),
        unseen_cases=len(unseen_cases),
        tables=[
            compare_with_paper(
                table, cases, predictions, test_rows[table.task], unseen_cases, unseen_predictions
            )
            for table in TABLES
        ],
        cascade_percent={
            "own": compute_cascade_percent(unseen_cases, unseen_predictions.single_cell),
            "updated": compute_cascade_percent(unseen_cases, unseen_predictions.updated),
        },
        search=search_scores,
        model_scores=manifest.scores,
        differences=list_differences(config),
    )
    (output_directory / RESULTS_FILE).write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (output_directory / REPORT_FILE).write_text(format_report(results, plot_captions), encoding="utf-8")
    return results


def _classify_cases(networks: dict[str, NormImageClassifier], plate: PaperPlate, cases: Cases) -> Predictions:
    changes_ut = compute_norm_changes_ut(cases["field_ut"], plate.baseline_ut)
    return predict_classes(
        cases, {task: predict_probabilities(network, changes_ut) for task, network in networks.items()}
    )
