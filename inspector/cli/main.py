"""The root of the command tree, and the conversion of errors to exit statuses."""

import os
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from inspector.cli import analyze, bench, calibrate, demo, job, page, report, service, setup, training
from inspector.cli.options import EXIT_FAILURE, EXIT_INVALID_INPUT
from inspector.errors import ServiceError
from inspector_models.errors import InputError

HELP_SECTIONS = {
    "With a robot": "init doctor benchmark run status calibrate check job page look coil-off report",
    "Without a robot": "demo bench analyze classify replay",
    "Models": "train qualify reproduce",
}
MAX_SHORT_HELP_LENGTH = 200  # In characters; long enough that no first sentence is truncated.


class _SectionedGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write the commands to `formatter` under `HELP_SECTIONS`, in the order in which they are used."""
        remaining = {
            name: command.get_short_help_str(MAX_SHORT_HELP_LENGTH) for name, command in self.commands.items()
        }
        width = max(map(len, remaining))
        for title, names in (HELP_SECTIONS | {"Other commands": " ".join(remaining)}).items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), remaining.pop(name)) for name in names.split() if name in remaining]
                )


app = typer.Typer(
    cls=_SectionedGroup,
    help="Magnetic inspection of steel, with a ring of magnetometers and a magneto-optic camera.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (service, setup, calibrate, job, page, report, analyze, training, bench, demo):
    app.add_typer(module.app)


@app.callback()
def _store_bench_directory(
    context: typer.Context,
    bench_directory: Annotated[
        Path | None,
        typer.Option(
            "--bench",
            metavar="DIR",
            resolve_path=True,
            help="Use the emulated devices of `bench start DIR`, and the robot.toml in that directory.",
        ),
    ] = None,
) -> None:
    context.obj = bench_directory


def main() -> None:
    """Run the command in `sys.argv`. An InputError or ServiceError is printed as one line."""
    # The matrices are small, so more threads would only compete with the service's other processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # If the terminal cannot encode ° or µ, escape them rather than lose the result.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, ServiceError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_FAILURE)
