"""The report's plots: the field modes, the reconstructions, and the maps of predictions."""

from pathlib import Path

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from inspector.training.papers.ring.predictions import Predictions
from inspector.training.papers.ring.published import CLASS_NAMES, NETWORK_NAMES
from inspector.training.papers.ring.reconstruction import (
    FIELD_MODES,
    SIZE_PX,
    compute_norm_changes_ut,
    get_reconstruction_matrix,
)
from inspector.training.ring.paper_dataset import ANGLES_DEG, SLOT_LENGTH_MM, Cases, PaperPlate, make_raster
from inspector_models.arrays import Floats
from inspector_models.coordinates import SENSOR_ANGLES_DEG, rotate_vectors

DPI = 90
CLASS_COLORS = ["#d9d9d9", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"]
# Each is (depth class, angle_deg). The first is the slot in the paper's own map, its figure 12.
MAPPED_SLOTS = [(0, 90.0), (2, 45.0)]
HEAD_POSITION_RADII = (-0.5, 0.35)  # relative to the slot, for the reconstructions


def write_plots(
    plate: PaperPlate, unseen_cases: Cases, predictions: Predictions, directory: Path
) -> dict[str, str]:
    """Save the plots in `directory`, and return their captions by file name.

    The maps show the `predictions` for `unseen_cases`; the other plots are simulated from `plate`.
    """
    plots = {
        "field-modes.png": (
            _plot_field_modes(plate),
            "The five field modes at sensor 1, minus their values over sound steel, as the head moves around "
            "a through-wall slot (black). Without noise.",
        ),
        "reconstructions.png": (
            _plot_reconstructions(plate),
            "Reconstructions of every slot (red) from one head position. Dots are sensors. Without noise.",
        ),
        "maps.png": (
            _plot_maps(plate, unseen_cases, predictions),
            "The cascade's predictions on two unseen scans. Inside the arc, the slot is within the ring.",
        ),
    }
    for name, (figure, _) in plots.items():
        figure.savefig(directory / name, dpi=DPI)
    return {name: caption for name, (_, caption) in plots.items()}


def _plot_field_modes(plate: PaperPlate) -> Figure:
    steps_mm = np.linspace(-1.6, 1.6, 49) * plate.rig.sensor_radius_mm
    positions = make_raster(steps_mm, steps_mm)
    angles_deg = ANGLES_DEG[::2]
    figure = Figure((14, 7), layout="compressed")
    grid = figure.subplots(len(angles_deg), len(FIELD_MODES), sharex=True, sharey=True)
    for row, angle_deg in zip(grid, angles_deg, strict=True):
        field_ut = plate.scan_slot(positions, len(plate.depths_mm) - 1, angle_deg)["field_ut"][:, 0]
        for axes, (name, compute_mode) in zip(row, FIELD_MODES.items(), strict=True):
            change = (compute_mode(field_ut) - compute_mode(plate.baseline_ut[:1])).reshape(len(steps_mm), -1)
            peak = np.abs(change).max()
            figure.colorbar(axes.pcolormesh(steps_mm, steps_mm, change, cmap="RdBu_r", vmin=-peak, vmax=peak))
            axes.plot(*_compute_slot_ends_mm(angle_deg).T, color="black")
            axes.set_aspect("equal")
            axes.set_title(f"{name}, slot at {angle_deg:g}°", fontsize=10)
    figure.supxlabel("head x relative to the slot (mm)")
    figure.supylabel("head y relative to the slot (mm)")
    return figure


def _plot_reconstructions(plate: PaperPlate) -> Figure:
    radius_mm = plate.rig.sensor_radius_mm
    head_mm = radius_mm * np.array(HEAD_POSITION_RADII)
    position = make_raster(head_mm[:1], head_mm[1:])
    fields_ut = np.concatenate([plate.scan_slot(position, *slot)["field_ut"] for slot in plate.list_slots()])
    images_ut = compute_norm_changes_ut(fields_ut, plate.baseline_ut) @ get_reconstruction_matrix()
    figure = Figure((10, 8), layout="compressed")
    grid = figure.subplots(len(plate.depths_mm), len(ANGLES_DEG))
    extent_mm = (-radius_mm, radius_mm, -radius_mm, radius_mm)
    for axes, image_ut, (depth_class, angle_deg) in zip(
        grid.flat, images_ut, plate.list_slots(), strict=True
    ):
        mappable = axes.imshow(image_ut.reshape(SIZE_PX, SIZE_PX), "gray", extent=extent_mm)
        mappable.set_clim(images_ut.min(), images_ut.max())
        axes.plot(*(_compute_slot_ends_mm(angle_deg) - head_mm).T, color="red")
        axes.plot(*rotate_vectors([radius_mm, 0], SENSOR_ANGLES_DEG).T, ".", color="#0072b2")
        axes.set_title(f"{plate.depths_mm[depth_class]:g} mm deep, {angle_deg:g}°", fontsize=10)
        axes.set_axis_off()
    figure.colorbar(mappable, ax=grid, label="change of the norm (µT)", shrink=0.6)
    return figure


def _plot_maps(plate: PaperPlate, cases: Cases, predictions: Predictions) -> Figure:
    figure = Figure((13, 7.5), layout="compressed")
    grid = figure.subplots(2 * len(MAPPED_SLOTS), len(NETWORK_NAMES), sharex=True, sharey=True)
    stages = {"one cell": predictions.single_cell, "updated": predictions.updated}
    rows = [(slot, stage) for slot in MAPPED_SLOTS for stage in stages]
    for column, task in zip(grid.T, NETWORK_NAMES, strict=True):
        names = CLASS_NAMES[task] if task == "detect" else ["sound", *CLASS_NAMES[task]]
        colormap = ListedColormap(CLASS_COLORS[: len(names)])
        norm = BoundaryNorm(np.arange(len(names) + 1) - 0.5, len(names))
        for axes, ((depth_class, angle_deg), stage) in zip(column, rows, strict=True):
            is_in_scan = cases["scan"] == plate.list_slots().index((depth_class, angle_deg))
            detections = stages[stage]["detect"][is_in_scan]
            labels = detections if task == "detect" else detections * (1 + stages[stage][task][is_in_scan])
            x_mm, y_mm = (np.unique(values) for values in cases["head_mm"][is_in_scan].T)
            mappable = axes.pcolormesh(x_mm, y_mm, labels.reshape(len(y_mm), -1), cmap=colormap, norm=norm)
            axes.add_artist(Circle((0, 0), plate.rig.sensor_radius_mm, fill=False))
            axes.set_aspect("equal")
            axes.set_title(
                f"{plate.depths_mm[depth_class]:g} mm deep at {angle_deg:g}°, {stage}", fontsize=10
            )
        colorbar = figure.colorbar(mappable, ax=column, location="top", label=NETWORK_NAMES[task])
        colorbar.set_ticks(range(len(names)), labels=names)
        column[-1].set_xlabel("head x relative to the slot (mm)")
    figure.supylabel("head y relative to the slot (mm)", fontsize=10)
    return figure


def _compute_slot_ends_mm(angle_deg: float) -> Floats:
    return rotate_vectors([[-SLOT_LENGTH_MM / 2, 0], [SLOT_LENGTH_MM / 2, 0]], angle_deg)
