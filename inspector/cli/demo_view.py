"""The demo's live map and final table. It imports Rich and the bench, so `demo` imports it late."""

import math
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from inspector.bench.demo import grade_match
from inspector.bench.witness import FlawMatch
from inspector.messages import Coverage

MARGIN_MM = 4
MAX_COLUMN_COUNT = 112
# The minimum defect probability, the character and the style of each shade.
SHADES = ((0.8, "█", "red"), (0.5, "▓", "dark_orange"), (0.2, "▒", "yellow"), (0.0, "·", "green"))
LEGEND = "[green]·[/] sound  [yellow]▒[/][dark_orange]▓[/][red]█[/] defect cells  O ring  blank: no reading"


class MapView:
    """A Rich renderable of a plate of `length_mm` by `width_mm`, built from the published messages."""

    def __init__(self, length_mm: float, width_mm: float) -> None:
        self._size_mm = (length_mm + 2 * MARGIN_MM, width_mm + 2 * MARGIN_MM)
        self._defect_probabilities: dict[tuple[int, int], float] = {}
        self._defects: dict[int, dict[str, Any]] = {}
        self._ring_position_mm = (0.0, 0.0)
        self._status_markup = "starting"

    def handle_message(self, topic: str, message: dict[str, Any]) -> None:
        """Update the view with a `message` that the service published on `topic`."""
        if topic == "map":
            cells_mm = zip(message["x_mm"], message["y_mm"], strict=True)
            self._defect_probabilities.update(zip(cells_mm, message["p_defect"], strict=True))
        elif topic == "cell" and message["x_mm"] is not None:
            self._ring_position_mm = (message["x_mm"], message["y_mm"])
        elif topic == "defect":
            self._defects[message["id"]] = message
        elif topic == "health":
            reasons = ", ".join(message["why_not"])
            state = (
                "[green]inspecting[/]" if message["inspecting"] else f"[yellow]not inspecting: {reasons}[/]"
            )
            self._status_markup = f"{state}   yoke {message['yoke']}"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        defects = [defect for defect in self._defects.values() if defect["status"] == "active"]
        yield Text.from_markup(self._status_markup)
        yield from self._render_map(min(options.max_width, MAX_COLUMN_COUNT), defects)
        yield Text.from_markup(LEGEND)
        for defect in defects:
            position = f"({defect['x_mm']:.1f}, {defect['y_mm']:.1f}) mm"
            yield Text(
                f"defect {defect['id']} at {position}, revision {defect['revision']}  {defect['shape'] or ''}"
            )

    def _render_map(self, column_count: int, defects: list[dict[str, Any]]) -> list[Text]:
        column_mm = self._size_mm[0] / column_count
        row_mm = 2 * column_mm  # A character is twice as tall as it is wide.

        def get_column_and_row(x_mm: float, y_mm: float) -> tuple[int, int]:
            return math.floor((x_mm + MARGIN_MM) / column_mm), math.floor((y_mm + MARGIN_MM) / row_mm)

        # The order is ascending, so that each character shows the highest probability among its cells.
        glyphs = {
            get_column_and_row(*cell_mm): next(
                (character, style) for minimum, character, style in SHADES if probability >= minimum
            )
            for cell_mm, probability in sorted(self._defect_probabilities.items(), key=lambda item: item[1])
        }
        for defect in defects:
            glyphs[get_column_and_row(defect["x_mm"], defect["y_mm"])] = (
                str(defect["id"] % 10),
                "bold reverse",
            )
        glyphs[get_column_and_row(*self._ring_position_mm)] = ("O", "bold cyan")
        return [
            Text.assemble(*(glyphs.get((column, row), " ") for column in range(column_count)))
            for row in reversed(range(math.ceil(self._size_mm[1] / row_mm)))
        ]


def build_comparison_table(matches: Sequence[FlawMatch], coverage: Coverage, has_finished: bool) -> Table:
    """Return a table of the planted and found defects in `matches`, with `coverage` as its caption.

    Unless the route `has_finished`, a missing result is shown as "not yet" instead of as a failure.
    """
    gap_area_mm2 = sum(gap.area_mm2 for gap in coverage.gaps)
    caption = f"{coverage.inspected_mm2:.0f} mm² inspected, {gap_area_mm2:.0f} mm² not inspected."
    table = Table(
        "", "x mm", "y mm", "angle", "depth mm", "side", "shape", "result",
        title="Planted and found defects (emulated)",
        caption=caption if has_finished else f"{caption} Stopped before the end of the route.",
        box=box.SIMPLE_HEAD,
    )  # fmt: skip
    for match in matches:
        grade = grade_match(match)
        if not has_finished and grade in ("missed", "no shape"):
            grade = "not yet"
        if planted := match.planted:
            flaw = planted.flaw
            numbers = _format_numbers(planted.x_mm, planted.y_mm, planted.angle_deg, flaw.depth_mm)
            table.add_row("planted", *numbers, flaw.side, flaw.shape)
        if defect := match.defect:
            numbers = _format_numbers(defect.x_mm, defect.y_mm, defect.angle_deg, defect.depth_mm)
            table.add_row(f"found {defect.id}", *numbers, defect.side or "-", defect.shape or "-", grade)
        else:
            table.add_row("not found", *["-"] * 6, grade)
        table.add_section()
    return table


def _format_numbers(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.1f}" for value in values]
