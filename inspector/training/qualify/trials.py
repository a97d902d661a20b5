"""Runs the ring's analysis on scan files with known defects, in parallel processes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from joblib import Parallel, cpu_count, delayed

from inspector.analysis.scan_files import analyze_scan_file
from inspector.formats.ground_truth import read_ground_truth
from inspector.training.qualify import Trial
from inspector.training.qualify.matching import match_trial
from inspector.training.qualify.sources import Source
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.rig import RingRig


def run_trials(
    scans: list[Source], model: str, rig: RingRig, process_count: int | None
) -> Iterator[Trial | InputError]:
    """Return the trial, or the error, of each of `scans` in order, analysed with `model` for `rig`.

    `process_count` defaults to one process per core.
    """
    if not scans:
        return iter([])
    Bundle(model, rig)  # An unusable model raises once here, rather than failing every scan.
    parallel = Parallel(n_jobs=min(process_count or cpu_count(), len(scans)), return_as="generator")
    outcomes: Iterator[Trial | InputError] = parallel(delayed(_run_trial)(scan, model, rig) for scan in scans)
    return outcomes


def summarize_trial(trial: Trial) -> dict[str, Any]:
    """Return the counts, the inspected area and the warnings of `trial`, with the keys of `--json`."""
    outcome_counts = Counter(match.outcome for match in match_trial(trial))
    return {
        "known": len(trial.known),
        "found": outcome_counts["found"],
        "false_calls": outcome_counts["false_call"],
        "inspected_mm2": trial.analysis.coverage.inspected_mm2,
        "warnings": trial.analysis.warnings,
    }


def _run_trial(source: Source, model: str, rig: RingRig) -> Trial | InputError:
    """Return an error instead of raising it, because an exception would cancel the other scans."""
    if source.error_message:
        return InputError(f"{source.path}: {source.error_message}", code="invalid_dataset")
    try:
        known_flaws = read_ground_truth(source.path)
        analysis = analyze_scan_file(source.path, Bundle(model, rig), rig)
    except InputError as error:
        return error
    return Trial(known_flaws, analysis, str(source.path))
