"""Imperfect steel: remanence (residual magnetisation) and uneven permeability, as the ring reads them.

No measurement of these statistics is available, so all their sizes are assumptions. Hysteresis, eddy
currents, and the leakage that the plate's own remanence drives at a flaw are not modelled.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from inspector_models.arrays import Complexes, Floats
from inspector_models.coordinates import rotate_vectors
from inspector_models.physics.ring.permeability import compute_sensitivity
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT

WAVES_PER_OCTAVE = 48
REMANENCE_HEIGHT_MM = 1.5  # above the plate; the RMS of a remanence spectrum is stated there
POLE_DEPTH_MM = 4.0  # the steel under a magnet's pole face acts like a magnetic pole at this depth
YOKE_FOOT_OFFSET_MM = 15.0  # from the image's centre to each foot of the yoke
YOKE_POLE_UT_MM2_PER_A = 4000.0  # 60 µT at the sensors' height over a foot, after 0.45 A
WHEEL_WIDTH_MM = 10.0  # between the two pole faces of a magnet wheel
WHEEL_TRACK_PROBABILITY = 0.25  # in the drawn family
POSE_ERROR_WAVE_COUNT = 16
CHUNK_SIZE = 128  # poses per batch, which bounds the memory


@dataclass(frozen=True)
class Spectrum:
    """An isotropic random map of size `rms`, with wavelengths from `min_mm` to `max_mm`.

    Its variance per octave is proportional to the wavelength to the power `exponent`.
    """

    rms: float
    min_mm: float
    max_mm: float
    exponent: float

    def draw_waves(self, rng: np.random.Generator, height_mm: float = 0.0) -> tuple[Floats, Complexes]:
        """Draw wavevectors (n, 2) in rad/mm, and complex amplitudes (n,) at the plate's surface.

        A harmonic field with these amplitudes has the spectrum's `rms` at `height_mm` above the plate.
        """
        octave_count = np.log2(self.max_mm / self.min_mm)
        wave_count = max(round(octave_count * WAVES_PER_OCTAVE), WAVES_PER_OCTAVE)
        # One wave in each equal interval of the logarithm, so that no octave is left out by chance.
        octaves = octave_count * (np.arange(wave_count) + rng.random(wave_count)) / wave_count
        wavelengths_mm = self.min_mm * 2**octaves
        wavenumbers = 2 * np.pi / wavelengths_mm
        magnitudes = wavelengths_mm ** (self.exponent / 2)
        magnitudes *= self.rms / np.sqrt(np.sum((magnitudes * np.exp(-wavenumbers * height_mm)) ** 2) / 2)
        directions = rotate_vectors([1.0, 0.0], rng.uniform(0, 360, wave_count))
        return wavenumbers[:, None] * directions, magnitudes * np.exp(2j * np.pi * rng.random(wave_count))


@dataclass(frozen=True)
class WheelTracks:
    """The parallel tracks, `spacing_mm` apart, that magnet wheels have left on an earlier run.

    Each is two lines of opposite poles. `peak_ut` is the greatest normal field at REMANENCE_HEIGHT_MM.
    """

    peak_ut: float
    spacing_mm: float

    def draw_waves(self, rng: np.random.Generator) -> tuple[Floats, Complexes]:
        """Draw the tracks' direction and position from `rng`, and return their Fourier series as waves."""
        # Harmonics that have decayed by exp(-6) over the poles' depth are left out.
        harmonic_count = math.ceil(6 / POLE_DEPTH_MM * self.spacing_mm / (2 * np.pi))
        wavenumbers = 2 * np.pi / self.spacing_mm * np.arange(1, harmonic_count + 1)
        magnitudes = np.sin(wavenumbers * WHEEL_WIDTH_MM / 2) * np.exp(-wavenumbers * POLE_DEPTH_MM)
        sines = np.sin(np.outer(np.linspace(0, WHEEL_WIDTH_MM, 101), wavenumbers))
        magnitudes *= self.peak_ut / np.max(sines @ (magnitudes * np.exp(-wavenumbers * REMANENCE_HEIGHT_MM)))
        direction, offset_mm = (
            rotate_vectors([1.0, 0.0], rng.uniform(0, 360)),
            rng.uniform(0, self.spacing_mm),
        )
        return wavenumbers[:, None] * direction, -1j * magnitudes * np.exp(1j * wavenumbers * offset_mm)


@dataclass(frozen=True)
class SteelGrade:
    """The statistics of a plate, and of the errors that come with scanning it."""

    remanence_ut: Spectrum  # the normal component, REMANENCE_HEIGHT_MM above the plate
    permeability: Spectrum  # δµ/µ, uniform through the wall
    offset_drift_ut_per_min: float  # RMS per sensor axis
    pose_error_mm: float  # RMS per axis
    pose_error_length_mm: float = 50.0  # the travel over which the pose error changes
    wheel_tracks: WheelTracks | None = None

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        """Draw a grade from `rng`, in a family that is much wider than the named grades."""

        def draw_log_uniform(low: float, high: float) -> float:
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        def draw_spectrum(rms: float, min_exponent: float, max_exponent: float) -> Spectrum:
            limits_mm = draw_log_uniform(3, 30), draw_log_uniform(100, 2000)
            return Spectrum(rms, *limits_mm, rng.uniform(min_exponent, max_exponent))

        return cls(
            remanence_ut=draw_spectrum(draw_log_uniform(0.3, 300), 0, 2),
            permeability=draw_spectrum(draw_log_uniform(0.001, 0.15), -0.5, 1.5),
            offset_drift_ut_per_min=draw_log_uniform(0.05, 10),
            pose_error_mm=draw_log_uniform(0.01, 0.5),
            pose_error_length_mm=draw_log_uniform(15, 300),
            wheel_tracks=WheelTracks(draw_log_uniform(10, 300), draw_log_uniform(40, 400))
            if rng.random() < WHEEL_TRACK_PROBABILITY
            else None,
        )


STEEL_GRADES = {
    "as-received": SteelGrade(Spectrum(30, 6, 600, 1), Spectrum(0.03, 10, 300, 0), 0.5, 0.1),
    "magnetised": SteelGrade(Spectrum(100, 6, 600, 1), Spectrum(0.03, 10, 300, 0), 3, 0.1),
}


class ImperfectSteel:
    """One plate of `grade`, drawn from `rng`, under the head of `simulator`."""

    def __init__(self, grade: SteelGrade, simulator: RingSimulator, rng: np.random.Generator) -> None:
        self._simulator = simulator
        waves = [grade.remanence_ut.draw_waves(rng, REMANENCE_HEIGHT_MM)]
        if grade.wheel_tracks:
            waves.append(grade.wheel_tracks.draw_waves(rng))
        self._remanence_wavevectors, amplitudes_ut = map(np.concatenate, zip(*waves, strict=True))
        self._remanence_wavenumbers = np.linalg.norm(self._remanence_wavevectors, axis=1)
        # The gradient of exp(i k·r - |k| z), scaled to a normal component of 1.
        directions = -1j * self._remanence_wavevectors / self._remanence_wavenumbers[:, None]
        self._remanence_ut = amplitudes_ut[:, None] * np.column_stack([directions, np.ones(len(directions))])
        self._permeability_wavevectors, self._permeability_amplitudes = grade.permeability.draw_waves(rng)
        self._sensitivity = compute_sensitivity(simulator)
        self._get_wave_responses = lru_cache(maxsize=4)(self._compute_wave_responses)

    def compute_remanence_ut(self, points_mm: Floats) -> Floats:
        """Return the remanent field (..., 3) at `points_mm` (..., 3) above the plate, in plate axes."""
        phases = points_mm[..., :2] @ self._remanence_wavevectors.T
        waves = np.exp(1j * phases - points_mm[..., 2:] * self._remanence_wavenumbers)
        field_ut: Floats = (waves @ self._remanence_ut).real
        return field_ut

    def compute_field_ut(self, poses: Floats, current_factor: Floats | float = 1.0) -> Floats:
        """Return what the plate adds (n, 8, 3) to the readings at `poses` (n, 3), in sensor axes.

        `current_factor` multiplies the rig's coil current, as one number or one per pose. The part from the
        permeability follows it, and the remanence does not.
        """
        field_ut = np.empty((len(poses), SENSOR_COUNT, 3))
        factors = np.broadcast_to(current_factor, len(poses))[:, None, None]
        for start in range(0, len(poses), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            field_ut[rows] = self._simulator.compute_external_field_ut(self.compute_remanence_ut, poses[rows])
            field_ut[rows] += factors[rows] * self._compute_permeability_field_ut(poses[rows])
        return field_ut

    def _compute_permeability_field_ut(self, poses: Floats) -> Floats:
        waves = np.exp(1j * poses[:, :2] @ self._permeability_wavevectors.T)
        field_ut = np.empty((len(poses), SENSOR_COUNT, 3))
        for heading_deg in np.unique(poses[:, 2]).tolist():
            rows = poses[:, 2] == heading_deg
            field_ut[rows] = np.tensordot(waves[rows], self._get_wave_responses(heading_deg), 1).real
        return field_ut

    def _compute_wave_responses(self, heading_deg: float) -> Complexes:
        responses = self._sensitivity.compute_wave_response(self._permeability_wavevectors, heading_deg)
        return self._permeability_amplitudes[:, None, None] * responses


class ScanErrors:
    """The sensors' offset drift and the pose error of one scan on a plate of `grade`, drawn from `rng`."""

    def __init__(self, grade: SteelGrade, rng: np.random.Generator) -> None:
        self._drift_ut_per_s = rng.normal(0, grade.offset_drift_ut_per_min / 60, (SENSOR_COUNT, 3))
        # Normally distributed wavenumbers give a Gaussian autocorrelation of that length.
        self._wavenumbers = rng.normal(0, 1 / grade.pose_error_length_mm, (2, POSE_ERROR_WAVE_COUNT))
        self._phases_rad = rng.uniform(0, 2 * np.pi, self._wavenumbers.shape)
        self._amplitude_mm = grade.pose_error_mm * math.sqrt(2 / POSE_ERROR_WAVE_COUNT)

    def compute_drift_ut(self, t_s: Floats) -> Floats:
        """Return the offsets' change (n, 8, 3) at the times `t_s` (n,) since the scan's start."""
        return t_s[:, None, None] * self._drift_ut_per_s

    def compute_pose_error_mm(self, travel_mm: Floats) -> Floats:
        """Return the reported position less the true one (n, 2), after the distances `travel_mm` (n,)."""
        sinusoids = np.sin(travel_mm[:, None, None] * self._wavenumbers + self._phases_rad)
        error_mm: Floats = self._amplitude_mm * sinusoids.sum(axis=-1)
        return error_mm


def compute_look_remanence_ut(looks: Floats, points_mm: Floats) -> Floats:
    """Return the field that the yoke's feet have left at `points_mm` (..., 3), in plate axes.

    `looks` has a row of x_mm, y_mm, direction_deg and current_a for each look.
    """
    field_ut = np.zeros(points_mm.shape)
    for x_mm, y_mm, direction_deg, current_a in looks.tolist():
        for sign in (1, -1):
            foot_mm = rotate_vectors([sign * YOKE_FOOT_OFFSET_MM, 0], direction_deg) + np.array([x_mm, y_mm])
            offset_mm = points_mm - [*foot_mm, -POLE_DEPTH_MM]
            distance_mm = np.linalg.norm(offset_mm, axis=-1, keepdims=True)
            field_ut += sign * YOKE_POLE_UT_MM2_PER_A * current_a * offset_mm / distance_mm**3
    return field_ut
