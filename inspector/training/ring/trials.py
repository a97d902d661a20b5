"""Runs a ring model on scans simulated under field conditions, through the same code as users' scans."""

import math
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from joblib import delayed

from inspector.analysis.scans import analyze_readings
from inspector.ring.readings import Readings
from inspector.simulation.scans import ScanConditions, simulate_readings
from inspector.training.parallel import map_parallel
from inspector.training.qualify import Trial
from inspector.training.ring.detector_dataset import build_examples, make_known_defect
from inspector.training.ring.flaw_dataset import SolvedSpecimen, draw_mu_r
from inspector.training.ring.preparation import build_preparation
from inspector.training.step_trainer import Examples
from inspector_models.bundle import Bundle
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import LIFTOFF_RANGE_MM, build_serpentine_path
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT, RingRig

# The length and width of a scan, in ring radii.
FLAW_SCAN_RADII = (6, 4)  # the smallest supported scan: 60 x 40 mm on the reference rig
SOUND_SCAN_RADII = (50, 20)


@dataclass(frozen=True)
class ScanSettings:
    """The path and the conditions of a simulated serpentine scan."""

    pitch_mm: float = 1.0  # between tracks
    step_mm: float = 1.0  # between readings
    conditions: ScanConditions = field(default_factory=ScanConditions)
    has_dead_sensor: bool = False
    length_radii: float = FLAW_SCAN_RADII[0]  # of a scan with a flaw, in ring radii


def run_flaw_trials(
    head: HeadResponse,
    model_directory: Path,
    specimens: list[SolvedSpecimen],
    scans_per_specimen: int,
    settings: ScanSettings,
    seed: int,
) -> list[Trial]:
    """Analyze `scans_per_specimen` scans of each of `specimens` with the model in `model_directory`."""
    jobs = [
        delayed(_run_flaw_trial)(head, model_directory, specimen, settings, [seed, index, repetition])
        for index, specimen in enumerate(specimens)
        for repetition in range(scans_per_specimen)
    ]
    return map_parallel("Scanning flaws", jobs)


def run_sound_trials(
    head: HeadResponse, model_directory: Path, area_m2: float, settings: ScanSettings, seed: int
) -> list[Trial]:
    """Analyze scans of at least `area_m2` of sound plate with the model in `model_directory`."""
    length_mm, width_mm = (radii * head.rig.sensor_radius_mm for radii in SOUND_SCAN_RADII)
    plate_count = 1e6 * area_m2 / (length_mm * width_mm)
    size_mm = [length_mm, width_mm * min(plate_count, 1)]
    jobs = [
        delayed(_run_sound_trial)(head, model_directory, size_mm, settings, [seed, index])
        for index in range(math.ceil(plate_count))
    ]
    return map_parallel("Scanning sound plate", jobs)


def simulate_flaw_scan(
    head: HeadResponse, specimen: SolvedSpecimen, settings: ScanSettings, seed: list[int]
) -> tuple[Readings, Planted]:
    """Return a scan with `specimen` at a random angle near its centre, and the flaw's true pose."""
    rng = np.random.default_rng(seed)
    radius_mm = head.rig.sensor_radius_mm
    size_mm = radius_mm * np.array([settings.length_radii, FLAW_SCAN_RADII[1]])
    x_mm, y_mm = (size_mm / 2 + radius_mm * rng.uniform(-0.5, 0.5, 2)).tolist()
    planted = Planted(specimen.flaw, x_mm, y_mm, rng.uniform(0, 180))
    simulator = RingSimulator(head, specimen.mu_r, rng.uniform(*LIFTOFF_RANGE_MM))
    return _simulate_scan(simulator, specimen, [planted], size_mm.tolist(), settings, rng), planted


def simulate_field_examples(head: HeadResponse, specimen: SolvedSpecimen, seed: list[int]) -> Examples:
    """Return the labelled readings of one scan of `specimen`, in the detector's example format."""
    readings, planted = simulate_flaw_scan(
        head, specimen, ScanSettings(pitch_mm=0.2 * head.rig.sensor_radius_mm), seed
    )
    return build_examples([readings], build_preparation(head), [make_known_defect(planted)])


def _run_flaw_trial(
    head: HeadResponse,
    model_directory: Path,
    specimen: SolvedSpecimen,
    settings: ScanSettings,
    seed: list[int],
) -> Trial:
    readings, planted = simulate_flaw_scan(head, specimen, settings, seed)
    return Trial(
        [make_known_defect(planted)],
        analyze_readings([readings], _load_bundle(model_directory, head.rig), head.rig),
        str(seed),
    )


def _run_sound_trial(
    head: HeadResponse, model_directory: Path, size_mm: list[float], settings: ScanSettings, seed: list[int]
) -> Trial:
    rng = np.random.default_rng(seed)
    simulator = RingSimulator(head, draw_mu_r(head.rig, rng), rng.uniform(*LIFTOFF_RANGE_MM))
    readings = _simulate_scan(simulator, None, [], size_mm, settings, rng)
    return Trial(
        [], analyze_readings([readings], _load_bundle(model_directory, head.rig), head.rig), str(seed)
    )


def _simulate_scan(
    simulator: RingSimulator,
    specimen: SolvedSpecimen | None,
    planted_flaws: list[Planted],
    size_mm: list[float],
    settings: ScanSettings,
    rng: np.random.Generator,
) -> Readings:
    length_mm, width_mm = size_mm
    poses = build_serpentine_path(
        length_mm, round(width_mm / settings.pitch_mm) + 1, settings.pitch_mm, settings.step_mm
    )
    flaws = [(specimen.response, planted) for planted in planted_flaws if specimen]
    readings = simulate_readings(simulator, flaws, poses, settings.conditions, rng)
    if settings.has_dead_sensor:
        readings["field_ut"][:, 3 * rng.integers(SENSOR_COUNT)] = np.nan
    return readings


@cache
def _load_bundle(model_directory: Path, rig: RingRig) -> Bundle:
    return Bundle(str(model_directory), rig)
