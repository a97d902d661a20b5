"""Markdown formatting for the generated reports."""

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table with the column titles in `header` and the cells in `rows`."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_bullets(lines: Iterable[str]) -> str:
    """Return a Markdown list with one item for each of `lines`."""
    return "\n".join(f"- {line}" for line in lines)
