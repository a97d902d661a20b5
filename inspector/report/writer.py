"""Writes a job's report: either all of its files, or none."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from inspector.atomic_io import write_atomically
from inspector.messages import JobPlan
from inspector.report import csv_export
from inspector.report.builder import build_report
from inspector.report.comparison.growth import require_comparable_jobs
from inspector.report.evidence import collect_evidence
from inspector.report.html import render_html
from inspector.report.job_snapshot import JobSnapshot
from inspector.report.schema import RankedDefect, Report
from inspector.storage.job_store import read_job
from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, make_directory, path_exists

FILE_SUFFIXES = (".html", ".json", "-summary.csv", "-defects.csv", "-gaps.csv")


@dataclass(frozen=True)
class ReportOptions:
    """What to report, and where to write it."""

    job_directory: Path
    earlier_job_directory: Path | None  # A job on the same plate to compare with.
    output_directory: Path
    threshold_percent: float  # Of the wall thickness.
    max_evidence_count: int  # Applies to sized and to unsized defects separately.
    overwrite: bool


def write_report_files(
    options: ReportOptions, amend_plan: Callable[[JobPlan], JobPlan], report_progress: Callable[[str], None]
) -> tuple[Report, list[Path]]:
    """Write the report that `options` describe. Return it and its files, in the order of `FILE_SUFFIXES`.

    `amend_plan` applies the user's corrections to the job's plan. `report_progress` receives step names.
    """
    with read_job(options.job_directory) as store:
        header = store.read_header()
        plan = amend_plan(header.plan)
        stem = "report-" + re.sub(r"[^0-9A-Za-z-]", "_", header.job)
        paths = [options.output_directory / (stem + suffix) for suffix in FILE_SUFFIXES]
        _require_no_existing_files(paths, options.overwrite)
        earlier_snapshot = None
        if options.earlier_job_directory:
            with read_job(options.earlier_job_directory) as earlier_store:
                require_comparable_jobs(header, earlier_store.read_header())
                earlier_snapshot = JobSnapshot.from_store(earlier_store, options.earlier_job_directory)
        make_directory(options.output_directory)
        snapshot = JobSnapshot.from_store(store, options.job_directory)
        report_progress("Ranking and comparing the defects")
        report = build_report(snapshot, plan, options.threshold_percent, earlier_snapshot)
        report_progress("Collecting the evidence")
        evidence_defects = _select_evidence_defects(report, options.max_evidence_count)
        evidence = collect_evidence(store, evidence_defects, snapshot.defect_records)
    report_progress("Drawing the maps")
    contents = (
        render_html(report, evidence, stem),
        report.model_dump_json().encode(),
        csv_export.render_summary_csv(report),
        csv_export.render_defects_csv(report),
        csv_export.render_gaps_csv(report),
    )
    with convert_os_errors(options.output_directory), ExitStack() as stack:
        for path, content in zip(paths, contents, strict=True):
            file = stack.enter_context(write_atomically(path))
            file.write(content)
            file.flush()  # A full disk must raise here, before any file is renamed to its final path.
    return report, paths


def _require_no_existing_files(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        with convert_os_errors(path):
            if path_exists(path) and not overwrite:
                raise InputError(
                    f"{path} exists, and may have been signed",
                    code="file_exists",
                    hint="use another --out, or --overwrite",
                )


def _select_evidence_defects(report: Report, max_count: int) -> list[RankedDefect]:
    sized_defects = [defect for defect in report.reportable_defects if defect.depth_mm is not None]
    unsized_defects = [defect for defect in report.reportable_defects if defect.depth_mm is None]
    return sized_defects[:max_count] + unsized_defects[:max_count]
