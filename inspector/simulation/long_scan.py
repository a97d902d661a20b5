"""A simulated scan that is too long to hold in memory, generated one track at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from inspector.ring.readings import Readings, make_readings
from inspector.simulation.scans import ScanConditions, build_stock_plate
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import ScanEnvironment, SensorErrors, build_serpentine_path

FLAW_NAMES = ("rectangle", "far", "shallow", "pit", "triangle")
GRID_CELL_SIZE_MM = 80.0


@dataclass(frozen=True)
class LongScan:
    """A raster of `reading_count` readings over `flaw_count` scattered flaws, drawn from `seed`.

    Tracks are `length_mm` long and `pitch_mm` apart, and readings are `step_mm` apart. Iterating yields each
    track's readings.
    """

    reading_count: int
    flaw_count: int
    seed: int
    length_mm: float = 2000.0
    pitch_mm: float = 8.0
    step_mm: float = 1.0
    rate_hz: float = 100.0

    @property
    def track_count(self) -> int:
        """The number of tracks that hold `reading_count` readings."""
        return math.ceil(self.reading_count * self.step_mm / (self.length_mm + self.pitch_mm))

    def plant_flaws(self) -> list[Planted]:
        """Return the flaws, each in its own random grid cell so that their signals do not overlap."""
        rng = np.random.default_rng([self.seed, 1])
        width_mm = max(self.track_count - 2, 0) * self.pitch_mm
        column_count, row_count = (
            int(self.length_mm // GRID_CELL_SIZE_MM),
            max(int(width_mm // GRID_CELL_SIZE_MM), 1),
        )
        planted = []
        for cell_index in rng.choice(column_count * row_count, self.flaw_count, replace=False).tolist():
            row, column = divmod(cell_index, column_count)
            x_fraction, y_fraction = rng.uniform(0.3, 0.7, 2).tolist()
            x_mm, y_mm = (
                (column + x_fraction) * GRID_CELL_SIZE_MM,
                (row + y_fraction) * min(GRID_CELL_SIZE_MM, width_mm),
            )
            planted.append(
                Planted(
                    STOCK_FLAWS[FLAW_NAMES[cell_index % len(FLAW_NAMES)]], x_mm, y_mm, rng.uniform(0, 180)
                )
            )
        return planted

    def __iter__(self) -> Iterator[Readings]:
        rng = np.random.default_rng(self.seed)
        simulator, flaws = build_stock_plate(self.plant_flaws())
        environment, sensor_errors = ScanEnvironment.draw(rng), SensorErrors.draw(rng)
        # One track, and the step over to the next.
        first_track = build_serpentine_path(self.length_mm, 2, self.pitch_mm, self.step_mm)
        first_track = first_track[first_track[:, 1] < self.pitch_mm]
        yielded_count = 0
        for track_index in range(self.track_count + 1):
            poses = first_track[: self.reading_count - yielded_count] + np.array(
                [0, track_index * self.pitch_mm, 0]
            )
            if not len(poses):
                return
            if track_index % 2:
                poses[:, 0] = self.length_mm - poses[:, 0]
            t_s = (yielded_count + np.arange(len(poses))) / self.rate_hz
            nearby_flaws = [
                flaw
                for flaw in flaws
                if abs(flaw[1].y_mm - poses[0, 1]) < simulator.signal_radius_mm + self.pitch_mm
            ]
            field_ut = sensor_errors.measure_field_ut(
                environment.compute_field_ut(simulator, nearby_flaws, t_s, poses)
            )
            yield make_readings(
                (t_s * 1e9).astype(np.int64), poses, rng.normal(field_ut, ScanConditions().noise_ut)
            )
            yielded_count += len(poses)
