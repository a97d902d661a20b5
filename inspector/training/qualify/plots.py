"""The plots of a qualification report."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inspector.training.qualify.matching import Match
from inspector.training.qualify.pod_curve import PodCurve, format_curve_name
from inspector.training.qualify.qualification import DetectionStatistics, SizeBand

TITLE_WIDTH_CHARACTERS = 70
# The label, marker and colour for each true side.
SIDE_STYLES = {
    "near": ("near side", "o", "tab:blue"),
    "far": ("far side", "s", "tab:orange"),
    "through": ("through", "D", "tab:green"),
    None: ("side unknown", "o", "tab:purple"),
}


def plot_detection(detection: DetectionStatistics, curve: PodCurve, size_label: str, title: str) -> Figure:
    """Plot `curve` and the size bands of `detection`, under `title`. `size_label` names the x axis."""
    figure, axes = _create_figure(title, height_in=5)
    if detection.bands:
        _draw_bands(axes, detection.bands)
        axes.set_xlim(0, 1.03 * detection.bands[-1].largest)
        if curve.points:
            _draw_curve(axes, curve, detection.bands[0].smallest, detection.bands[-1].largest)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    notes = [curve.reason if curve.points else f"no curve: {curve.reason}", *curve.cautions]
    lines = [textwrap.fill(note, TITLE_WIDTH_CHARACTERS + 20) for note in notes if note]
    axes.set_title("\n".join(lines), fontsize="small")
    axes.axhline(0.9, color="grey", linewidth=0.8)
    axes.set_ylim(-0.03, 1.03)
    axes.set_xlabel(size_label, parse_math=False)
    axes.set_ylabel("probability of detection")
    return figure


def _draw_bands(axes: Axes, bands: list[SizeBand]) -> None:
    fractions = np.array([band.found.share for band in bands])
    lower_errors = fractions - [band.found.lower_95 for band in bands]
    upper_errors = [band.found.upper_95 for band in bands] - fractions
    axes.errorbar(
        [(band.smallest + band.largest) / 2 for band in bands],
        fractions,
        xerr=[(band.largest - band.smallest) / 2 for band in bands],
        yerr=[lower_errors, upper_errors],
        fmt="o",
        color="dimgrey",
        markersize=4,
        elinewidth=0.7,
        label="fraction found, exact 95 % bounds",
    )


def _draw_curve(axes: Axes, curve: PodCurve, min_size: float, max_size: float) -> None:
    pods = [point.pod for point in curve.points]
    sizes = np.linspace(min_size, max_size, 400)
    fitted_pods = np.interp(sizes, [point.size for point in curve.points], pods, left=0)
    bounds = np.maximum.accumulate([point.size_95 for point in curve.points])
    axes.plot(sizes, fitted_pods, color="tab:blue", label=format_curve_name(curve))
    axes.plot(sizes, np.interp(sizes, bounds, pods, left=0), "--", color="tab:blue", label="lower 95 % bound")
    if curve.a90_95 is not None:
        axes.plot(curve.a90_95, 0.9, "D", color="tab:red", label=f"a90/95 = {curve.a90_95:.4g}")


def plot_depths(matches: list[Match], title: str) -> Figure:
    """Plot measured against true depth for `matches`, under `title`. Those without a depth are at zero."""
    figure, axes = _create_figure(title, height_in=7)
    for side, (label, marker, color) in SIDE_STYLES.items():
        _draw_depths(
            axes,
            [match for match in matches if match.known and match.known.side == side],
            label,
            marker,
            color,
        )

    missed_mm = [match.known.depth_mm for match in matches if match.known and not match.record]
    unsized_mm = [
        match.known.depth_mm
        for match in matches
        if match.known and match.record and match.record.depth_mm is None
    ]
    for depths_mm, label, marker, color in (
        (missed_mm, "missed", "x", "tab:red"),
        (unsized_mm, "found, no depth", "^", "dimgrey"),
    ):
        if depths_mm:
            label = f"{label} ({len(depths_mm)})"
            axes.plot(depths_mm, np.zeros(len(depths_mm)), marker, color=color, clip_on=False, label=label)

    max_mm = 1.05 * max(*axes.dataLim.max, 1.0) if axes.has_data() else 1.0
    range_mm = np.array([0, max_mm])
    axes.plot(range_mm, range_mm, color="black", linewidth=0.8)
    axes.fill_between(range_mm, range_mm - 0.1, range_mm + 0.1, color="0.9", zorder=0, label="within 0.1 mm")
    axes.set(xlim=(0, max_mm), ylim=(0, max_mm), xlabel="true depth (mm)")
    axes.set_ylabel("measured depth with its 80 % interval (mm)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_depths(axes: Axes, matches: list[Match], label: str, marker: str, color: str) -> None:
    pairs = [(match.known.depth_mm, match.record) for match in matches if match.known and match.record]
    depths_mm = [(depth_mm, record.depth_mm) for depth_mm, record in pairs if record.depth_mm is not None]
    intervals_mm = [
        (depth_mm, *record.depth_interval_mm) for depth_mm, record in pairs if record.depth_interval_mm
    ]
    if intervals_mm:
        true_mm, low_mm, high_mm = np.transpose(intervals_mm)
        axes.vlines(true_mm, low_mm, high_mm, color=color, linewidth=0.8, alpha=0.5)
    if depths_mm:
        true_mm, measured_mm = np.transpose(depths_mm)
        axes.plot(true_mm, measured_mm, marker, color=color, markersize=3, label=f"{label} ({len(true_mm)})")


def _create_figure(title: str, height_in: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, height_in), dpi=130, layout="constrained")
    figure.suptitle(textwrap.fill(title, TITLE_WIDTH_CHARACTERS), fontsize="medium", parse_math=False)
    axes = figure.add_subplot()
    axes.grid(alpha=0.3)
    return figure, axes
