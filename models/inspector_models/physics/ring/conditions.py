"""Field conditions of a simulated ring scan: head motion, ambient field, sensor errors and the path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import Planted
from inspector_models.physics.ring.crack import AnyFlawResponse, compute_planted_field_ut
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT, RingRig

MU_R_FACTOR_RANGE = (0.6, 2.0)  # times the rig's permeability: 120 to 400 for the reference rig
LIFTOFF_RANGE_MM = (-0.2, 0.5)
EARTH_FIELD_UT = 50.0
SINUSOID_COUNT = 3


def compute_mu_r_range(rig: RingRig) -> tuple[float, float]:
    """Return the minimum and maximum relative permeability that models for `rig` are trained on."""
    min_factor, max_factor = MU_R_FACTOR_RANGE
    return min_factor * rig.plate_mu_r, max_factor * rig.plate_mu_r


@dataclass(frozen=True)
class RandomOscillation:
    """A smooth zero-mean random signal. It is a sum of sinusoids, so it can be evaluated at any time."""

    amplitude: float
    frequency_hz: Floats
    phase_rad: Floats

    @classmethod
    def draw(cls, rng: np.random.Generator, rms: float, low_hz: float, high_hz: float) -> Self:
        """Draw from `rng` a signal of the given `rms`, with frequencies from `low_hz` to `high_hz`."""
        frequency_hz = rng.uniform(low_hz, high_hz, SINUSOID_COUNT)
        return cls(rms * np.sqrt(2 / SINUSOID_COUNT), frequency_hz, rng.uniform(0, 2 * np.pi, SINUSOID_COUNT))

    def evaluate_at(self, t_s: Floats) -> Floats:
        """Return the signal at the times `t_s` (n,)."""
        sinusoids = np.sin(2 * np.pi * t_s[:, None] * self.frequency_hz + self.phase_rad)
        values: Floats = self.amplitude * sinusoids.sum(axis=1)
        return values


@dataclass(frozen=True)
class ScanEnvironment:
    """The head's lift-off and tilt variation, the coil current's drift and the ambient field."""

    wobble_mm: RandomOscillation  # variation of the lift-off
    tilt_deg: tuple[RandomOscillation, RandomOscillation]
    current_drift: RandomOscillation
    ambient_ut: Floats  # in plate axes

    @classmethod
    def draw(cls, rng: np.random.Generator, severity: float = 1.0) -> Self:
        """Draw an environment from `rng`, with every disturbance multiplied by `severity`.

        Severity 1 is 0.03 mm of lift-off variation, 0.05 degrees of tilt and 0.3 % of current drift (all
        RMS), and the Earth's field in a random direction.
        """
        direction = rng.normal(size=3)
        return cls(
            wobble_mm=RandomOscillation.draw(rng, 0.03 * severity, 0.3, 3),
            tilt_deg=(
                RandomOscillation.draw(rng, 0.05 * severity, 0.2, 3),
                RandomOscillation.draw(rng, 0.05 * severity, 0.2, 3),
            ),
            current_drift=RandomOscillation.draw(rng, 0.003 * severity, 0.005, 0.05),
            ambient_ut=EARTH_FIELD_UT * severity * direction / np.linalg.norm(direction),
        )

    def compute_field_ut(
        self,
        simulator: RingSimulator,
        flaws: Sequence[tuple[AnyFlawResponse, Planted]],
        t_s: Floats,
        poses: Floats,
    ) -> Floats:
        """Return the true field (n, 8, 3) at the sensors of `simulator`, over a plate with `flaws`.

        `t_s` (n,) holds the times of `poses` (n, 3: x_mm, y_mm, heading_deg).
        """
        in_plane_ut = rotate_vectors(self.ambient_ut[:2], -poses[:, 2])
        field_ut = simulator.compute_background_ut(
            simulator.liftoff_mm + self.wobble_mm.evaluate_at(t_s),
            np.column_stack([tilt_deg.evaluate_at(t_s) for tilt_deg in self.tilt_deg]),
            1 + self.current_drift.evaluate_at(t_s),
            np.column_stack([in_plane_ut, np.full(len(t_s), self.ambient_ut[2])]),
        )
        for response, planted in flaws:
            field_ut += compute_planted_field_ut(simulator, response, planted, poses, self.ambient_ut)
        return field_ut


@dataclass(frozen=True)
class SensorErrors:
    """The gain, alignment and offset errors of the eight sensors."""

    matrix: Floats  # (8, 3, 3): gains and misalignment
    offset_ut: Floats

    @classmethod
    def draw(cls, rng: np.random.Generator, severity: float = 1.0) -> Self:
        """Draw errors from `rng`, within `severity` times 2 % of gain, 0.5 degrees and 10 µT of offset."""
        limits = np.where(np.eye(3), 0.02, np.radians(0.5)) * severity
        matrix = np.eye(3) + limits * rng.uniform(-1, 1, (SENSOR_COUNT, 3, 3))
        return cls(matrix, 10 * severity * rng.uniform(-1, 1, (SENSOR_COUNT, 3)))

    def measure_field_ut(self, field_ut: Floats) -> Floats:
        """Return the 24 channels (n, 24), without noise, that the sensors report for `field_ut` (n, 8, 3)."""
        measured_ut: Floats = np.einsum("sij,nsj->nsi", self.matrix, field_ut) + self.offset_ut
        return measured_ut.reshape(len(field_ut), -1)


def build_serpentine_path(
    length_mm: float, track_count: int, pitch_mm: float, step_mm: float = 1.0, turns_at_ends: bool = False
) -> Floats:
    """Return poses (n, 3), `step_mm` apart, of a back-and-forth scan along x that starts at the origin.

    It has `track_count` tracks of `length_mm`, `pitch_mm` apart. The heading stays 0 unless `turns_at_ends`,
    which rotates the head by 180 degrees between tracks.
    """
    waypoints = []
    for track_index in range(track_count):
        ends_mm = (length_mm, 0.0) if track_index % 2 else (0.0, length_mm)
        waypoints += [
            (x_mm, track_index * pitch_mm, 180.0 * turns_at_ends * (track_index % 2)) for x_mm in ends_mm
        ]
    route = np.array(waypoints)
    # A rotation of 10 degrees takes as long as 1 mm of travel.
    segments_mm = np.linalg.norm(np.diff(route, axis=0) * [1, 1, 0.1], axis=1)
    cumulative_mm = np.concatenate([[0], np.cumsum(segments_mm)])
    travel_mm = np.arange(0, cumulative_mm[-1] + step_mm / 2, step_mm)
    return np.column_stack([np.interp(travel_mm, cumulative_mm, column) for column in route.T])
