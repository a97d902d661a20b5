"""Terminal output that several commands share: tables, defects, per-input results and progress bars."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import typer

from inspector.cli.options import EXIT_INVALID_INPUT
from inspector_models.errors import CodedError, InputError

if TYPE_CHECKING:
    from inspector.messages import JobSummary

# A result in the form that --json prints.
Result = dict[str, Any]
SIZE_FORMATS = {"angle_deg": "angle {:.0f}°", "length_mm": "length {:.1f} mm", "depth_mm": "depth {:.2f} mm"}


def escape_text(text: str) -> str:
    """Return `text` with line breaks and terminal control characters replaced by escape sequences."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_notice(text: str) -> None:
    """Print `text`, escaped, to standard error, so that standard output holds only results."""
    print(escape_text(text), file=sys.stderr, flush=True)


def format_local_time(time: datetime) -> str:
    """Return `time` in the local time zone, to the minute."""
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def format_table(rows: list[list[str]]) -> str:
    """Return `rows` in aligned columns. No cell is wrapped or truncated, so grep finds whole rows."""
    escaped_rows = [[escape_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in escaped_rows)


def format_job_title(summary: JobSummary) -> str:
    """Return the id of the job in `summary`, with its name or a note that it is automatic."""
    if not summary.requested:
        return f"{summary.job} (opened automatically)"
    return f"{summary.job} {summary.plan.name!r}"


def format_sizes(record: Result) -> str:
    """Return the angle, length and depth that `record` has, each preceded by a comma."""
    return "".join(
        f", {template.format(record[key])}"
        for key, template in SIZE_FORMATS.items()
        if record[key] is not None
    )


def format_defect(defect: Result) -> str:
    """Return one line with the position, sizes, side and shape of `defect`."""
    position = f"x {defect['x_mm']:.1f} mm, y {defect['y_mm']:.1f} mm"
    if defect["frame"]:
        position += f" in frame {defect['frame']}"
    side = "NOT sized" if defect["depth_mm"] is None else f"side {defect['side'] or 'unknown'}"
    shape = f", shape {escape_text(defect['shape'])}" if defect["shape"] else ""
    return f"defect {defect['id']}: {position}{format_sizes(defect)}, {side}{shape}"


def serialize_error(error: CodedError) -> Result:
    """Return the keys with which --json reports `error`: its text, and its stable code."""
    return {"error": str(error), "code": error.code}


class ResultPrinter:
    """Prints one result per input, in order. An unusable input does not stop the others.

    Results are JSON lines if `as_json` is true, and otherwise the text from `format_result`.
    """

    def __init__(self, as_json: bool, format_result: Callable[[Result], str]) -> None:
        self._as_json = as_json
        self._format_result = format_result
        self._has_errors = False

    def print_result(self, source: str, compute_result: Callable[[], Result]) -> None:
        """Print the result of `compute_result` for the input `source`, or the InputError that it raises."""
        try:
            result = {"source": source, **compute_result()}
        except InputError as error:
            self.print_error(source, error)
        else:
            print(json.dumps(result) if self._as_json else self._format_result(result), flush=True)

    def print_error(self, source: str, error: InputError) -> None:
        """Print `error` for the input `source` to standard error, and also as a JSON line if requested."""
        self._has_errors = True
        print(f"error: {error}", file=sys.stderr)
        if self._as_json:
            print(json.dumps({"source": source, **serialize_error(error)}), flush=True)

    def exit_on_errors(self) -> None:
        """Exit with `EXIT_INVALID_INPUT` if any input was unusable."""
        if self._has_errors:
            raise typer.Exit(EXIT_INVALID_INPUT)


def track_progress[Item](
    items: Iterable[Item], title: str, get_fraction: Callable[[], float]
) -> Iterator[Item]:
    """Yield `items`. On a terminal, show a progress bar named `title` that follows `get_fraction`."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(title), total=1)
        for item in items:
            progress.update(task, completed=get_fraction())
            yield item
