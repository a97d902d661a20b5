"""Reads the ring's scan files, and writes cell files."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from inspector.atomic_io import write_atomically
from inspector.formats.number_parsing import NumberReader
from inspector.formats.tables import LineBlock, open_table
from inspector.messages import MAX_POSITION_MM
from inspector.ring.mapping.cell_map import CellBatch
from inspector.ring.preprocessing.validation import DEAD_SENSOR_FAILURE_COUNT, SensorFailureCounter
from inspector.ring.readings import Readings, make_readings
from inspector_models.arrays import Bools, Floats, Ints
from inspector_models.errors import InputError
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import ANGLES_DEG, DEPTH_FRACTIONS
from inspector_models.validation import convert_os_errors

FIELD_COLUMNS = [f"s{sensor}_{axis}" for sensor in range(1, SENSOR_COUNT + 1) for axis in "xyz"]
SCAN_COLUMNS = ["t_s", "x_mm", "y_mm", "heading_deg", *FIELD_COLUMNS]
REQUIRED_COLUMNS = [name for name in SCAN_COLUMNS if name != "heading_deg"]
POSE_SLICE = slice(1, -len(FIELD_COLUMNS))
FIELD_SLICE = slice(-len(FIELD_COLUMNS), None)
SCAN_LIMIT_MB = 20_000  # 100 million readings
MAX_LISTED_ROW_COUNT = 10
CELL_DECIMAL_COUNT = 6


class ScanReader:
    """Yields the readings in the scan file at `path`, in chunks.

    An invalid row yields a reading with NaN values, so that it counts as not inspected, and adds a warning.
    """

    def __init__(self, path: Path) -> None:
        self.fraction_read = 0.0  # of the file, up to the end of the latest chunk
        self._path = path
        self._row_problems: list[str] = []  # for the first few invalid rows
        self._invalid_row_count = 0
        self._failure_counter = SensorFailureCounter()

    @property
    def warnings(self) -> list[str]:
        """A message for each of the first invalid rows read so far, then the count of the others."""
        warnings = [f"{problem}; that reading is skipped" for problem in self._row_problems]
        if unlisted_count := self._invalid_row_count - len(self._row_problems):
            warnings.append(f"{unlisted_count} more invalid rows are skipped")
        return warnings

    def __iter__(self) -> Iterator[Readings]:
        chunks = self._read_chunks()
        # Arrow releases the GIL, so another core parses the next chunk while the caller processes this one.
        with ThreadPoolExecutor(1) as executor:
            next_chunk = executor.submit(next, chunks, None)
            while chunk := next_chunk.result():
                next_chunk = executor.submit(next, chunks, None)
                readings, self.fraction_read = chunk
                yield readings
        self.fraction_read = 1.0

    def _read_chunks(self) -> Iterator[tuple[Readings, float]]:
        table = open_table(self._path, REQUIRED_COLUMNS, SCAN_LIMIT_MB)
        reader = NumberReader(table, SCAN_COLUMNS if table.has_column("heading_deg") else REQUIRED_COLUMNS)
        row_count, start_s = 0, math.nan
        for block in table.iterate_blocks():
            line_numbers, values = reader.parse_block(block)
            if not len(values):
                continue
            invalid_rows = self._find_invalid_rows(values)
            self._invalid_row_count += len(invalid_rows)
            for row in invalid_rows[: MAX_LISTED_ROW_COUNT - len(self._row_problems)].tolist():
                self._row_problems.append(_describe_row(reader, block, int(line_numbers[row]), values[row]))
            row_count += len(values)
            if math.isnan(start_s):
                start_s = next(filter(math.isfinite, values[:, 0].tolist()), math.nan)
            yield _convert_to_readings(values, start_s), block.fraction_read
        if row_count == 0:
            raise InputError(f"{self._path}: no readings below the header", code="insufficient_data")
        if row_count == self._invalid_row_count:
            raise InputError(
                f"{self._path}: {self._row_problems[0]}, and every other row is invalid too",
                code="invalid_table",
            )

    def _find_invalid_rows(self, values: Floats) -> Ints:
        """Return the indices of the rows to warn about. The analysis reports a dead sensor itself, once."""
        is_invalid = ~np.isfinite(values)
        rows = np.flatnonzero(is_invalid.any(axis=1))
        by_sensor = is_invalid[rows, FIELD_SLICE].reshape(-1, SENSOR_COUNT, 3)
        has_sensor_failed: Bools = np.logical_or.reduce(by_sensor, axis=2)
        has_valid_pose = ~is_invalid[rows, : FIELD_SLICE.start].any(axis=1)
        is_single_failure = (has_sensor_failed.sum(axis=1) == 1) & has_valid_pose
        failed_sensors = np.zeros(len(values), int)  # 1 to 8 where only that sensor is invalid, otherwise 0
        failed_sensors[rows[is_single_failure]] = has_sensor_failed[is_single_failure].argmax(axis=1) + 1
        failure_counts = self._failure_counter.count_failures(failed_sensors)
        has_dead_sensor = (failure_counts >= DEAD_SENSOR_FAILURE_COUNT) & (failed_sensors > 0)
        return np.union1d(rows[~has_dead_sensor[rows]], np.flatnonzero(_is_pose_out_of_range(values)))


def _is_pose_out_of_range(values: Floats) -> Bools:
    is_out_of_range: Bools = np.any(np.abs(values[:, POSE_SLICE]) > MAX_POSITION_MM, axis=1)
    return is_out_of_range


def _describe_row(reader: NumberReader, block: LineBlock, line_number: int, row_values: Floats) -> str:
    if invalid_columns := np.flatnonzero(~np.isfinite(row_values)).tolist():
        return f"line {line_number}: {reader.describe_invalid_cell(block, line_number, invalid_columns[0])}"
    return f"line {line_number}: x_mm, y_mm or heading_deg is beyond ±{MAX_POSITION_MM:g}"


def _convert_to_readings(values: Floats, start_s: float) -> Readings:
    values[np.isinf(values)] = np.nan
    # If a row's time or pose is invalid, its field values are not trusted either.
    values[np.isnan(values[:, : FIELD_SLICE.start]).any(axis=1), FIELD_SLICE] = np.nan
    poses = np.zeros((len(values), 3))
    poses[:, : values[:, POSE_SLICE].shape[1]] = values[:, POSE_SLICE]
    poses[_is_pose_out_of_range(values), 0] = np.nan
    with np.errstate(over="ignore"):
        t_ns = np.clip(np.nan_to_num(values[:, 0] - start_s), -1e9, 1e9) * 1e9
    return make_readings(t_ns.astype(np.int64), poses, values[:, FIELD_SLICE])


def write_cells(path: Path, cells: CellBatch, wall_mm: float) -> None:
    """Write `cells` atomically to the CSV file at `path`. `wall_mm` sets the depths in the column names."""
    import pyarrow as pa
    from pyarrow import csv

    probability_names = [
        "p_defect",
        *(f"p_angle_{angle_deg:g}" for angle_deg in ANGLES_DEG),
        *(f"p_depth_{fraction * wall_mm:g}" for fraction in DEPTH_FRACTIONS),
    ]
    header = ["x_mm", "y_mm", *probability_names, *(f"map_{name}" for name in probability_names)]

    def build_decimal_column(values: Floats | Ints, decimal_count: int) -> pa.Array:
        scaled = np.rint(values * 10**decimal_count).astype(np.int64)
        return pa.Array.from_buffers(
            pa.decimal64(18, decimal_count), len(scaled), [None, pa.py_buffer(scaled)]
        )

    position_columns = [build_decimal_column(values, 0) for values in cells.keys.T[1:]]
    probability_columns = [
        build_decimal_column(values, CELL_DECIMAL_COUNT)
        for values in (*cells.mean_probabilities.T, *cells.smoothed_probabilities.T)
    ]
    with convert_os_errors(path), write_atomically(path) as file:
        file.write(f"{','.join(header)}\n".encode())
        table = pa.Table.from_arrays(position_columns + probability_columns, header)
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))
