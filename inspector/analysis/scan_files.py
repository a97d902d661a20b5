"""Analysis of one input of `inspector analyze`, with an optional CSV file of its map cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os.path import realpath
from pathlib import Path
from typing import Protocol

from inspector.analysis.scans import Analysis, analyze_readings
from inspector.formats.scans import ScanReader, write_cells
from inspector.messages.calibration import RingCalibration
from inspector.ring.mapping.cell_map import CellMap
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.rig import RingRig


class ProgressTracker(Protocol):
    """Wraps an iteration over a file to display its progress."""

    def __call__[Item](
        self, items: Iterable[Item], title: str, get_fraction: Callable[[], float]
    ) -> Iterable[Item]:
        """Return `items` unchanged. `get_fraction` gives the completed fraction of the task `title`."""


def plan_cell_paths(sources: Sequence[str], cell_directory: Path) -> dict[str, Path]:
    """Return the cell file in `cell_directory` for each of `sources`.

    Raise InputError if a cell file would overwrite an input, or another input's cell file.
    """
    cell_paths = {source: cell_directory / f"{Path(source).stem}.csv" for source in sources}
    reserved_paths = {realpath(source): f"the scan {source}" for source in cell_paths}
    for source, path in cell_paths.items():
        if conflict := reserved_paths.get(realpath(path)):
            raise InputError(
                f"{source}: its cells would be written to {path}, which is {conflict}", code="file_exists"
            )
        reserved_paths[realpath(path)] = f"also the cell file of {source}"
    return cell_paths


def analyze_scan_file(
    path: Path,
    bundle: Bundle,
    rig: RingRig,
    calibration: RingCalibration | None = None,
    cell_path: Path | None = None,
    track_progress: ProgressTracker | None = None,
) -> Analysis:
    """Analyse the scan file at `path` with the model `bundle` of `rig`, and include the reader's warnings.

    If `cell_path` is given, write the map's cells to it.
    """
    reader = ScanReader(path)
    cell_map = CellMap() if cell_path else None
    chunks = track_progress(reader, path.name, lambda: reader.fraction_read) if track_progress else reader
    analysis = analyze_readings(chunks, bundle, rig, cell_map, calibration)
    if cell_path and cell_map:
        write_cells(cell_path, cell_map.pop_changes(), rig.plate_thickness_mm)
    return replace(analysis, warnings=reader.warnings + analysis.warnings)
