"""`report`: writing a job's report."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from inspector.cli.options import JsonOption, RobotConfigOption, get_jobs_directory
from inspector.cli.parsing import apply_options
from inspector_models.errors import InputError

app = typer.Typer()

OVERRIDE_HELP = "Replaces the value that the job recorded."


@app.command("report")
def report_job(
    context: typer.Context,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]")] = None,
    config_path: RobotConfigOption = None,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for the report's files.")
    ] = Path(),
    earlier_job: Annotated[
        str | None,
        typer.Option("--earlier", metavar="JOB", help="Compare with this earlier job on the same plate."),
    ] = None,
    threshold_percent: Annotated[
        float,
        typer.Option(
            "--threshold",
            metavar="PERCENT",
            help="List the defects whose depth may reach this percentage of the wall thickness.",
        ),
    ] = 20,
    max_evidence_count: Annotated[
        int,
        typer.Option(
            "--pictures",
            min=0,
            metavar="N",
            help="Show the evidence for the N deepest defects, and for N defects without a size.",
        ),
    ] = 200,
    asset: Annotated[str | None, typer.Option("--asset", metavar="TEXT", help=OVERRIDE_HELP)] = None,
    operator: Annotated[str | None, typer.Option("--operator", metavar="TEXT", help=OVERRIDE_HELP)] = None,
    datum: Annotated[str | None, typer.Option("--datum", metavar="TEXT", help=OVERRIDE_HELP)] = None,
    notes: Annotated[str | None, typer.Option("--notes", metavar="TEXT", help=OVERRIDE_HELP)] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace this job's existing report.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a job's report: an HTML page to print and sign, with CSV and JSON files.

    JOB is a job's directory, its id, a prefix of its id, or its name. The default is the latest job that was
    started by a user or a controller.
    """
    from rich.console import Console

    from inspector.report.writer import ReportOptions, write_report_files
    from inspector.storage.job_index import find_job

    jobs_directory = get_jobs_directory(context, config_path)
    if not 0 <= threshold_percent <= 100:
        raise InputError(
            "--threshold is out of range",
            code="invalid_option",
            expected="0 to 100 (% of the wall thickness)",
            actual=f"{threshold_percent:g}",
        )
    options = ReportOptions(
        job_directory=find_job(job, jobs_directory),
        earlier_job_directory=None if earlier_job is None else find_job(earlier_job, jobs_directory),
        output_directory=output_directory,
        threshold_percent=threshold_percent,
        max_evidence_count=max_evidence_count,
        overwrite=overwrite,
    )
    amend_plan = partial(apply_options, asset=asset, operator=operator, datum=datum, notes=notes)
    with Console(stderr=True).status("Reading the job") as status:
        report, paths = write_report_files(options, amend_plan, status.update)
    verdict = report.verdict
    if as_json:
        source, files = str(options.job_directory), [str(path) for path in paths]
        print(json.dumps({"source": source, "job": report.job, **verdict.model_dump(), "files": files}))
    else:
        print(verdict.headline, *(f"  {line}" for line in verdict.statements + verdict.cautions), sep="\n")
        print(f"Wrote {paths[0]}, with CSV and JSON files in the same directory.")
