"""The detector's examples: scans under field conditions, preprocessed by the service's code and labelled."""

import math
from collections.abc import Sequence

import numpy as np

from inspector.formats.ground_truth import KnownDefect
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.background_model import compute_harmonic_patterns
from inspector.ring.preprocessing.preprocessor import Preprocessor
from inspector.ring.readings import Readings, Reason, concatenate_readings
from inspector.simulation.scans import ScanConditions, simulate_readings
from inspector.training.ring import paper_dataset
from inspector.training.ring.flaw_dataset import SolvedSpecimen
from inspector.training.ring.preparation import build_preparation
from inspector.training.step_trainer import Examples
from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import LIFTOFF_RANGE_MM, build_serpentine_path
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import CHANNEL_COUNT, MAX_POINT_LENGTH_MM

READINGS_PER_SCAN = 700
MIN_FLAW_SPACING_MM = 15.0
PAPER_CONDITIONS = ScanConditions(noise_ut=paper_dataset.NOISE_UT, environment_scale=0, sensor_error_scale=0)
MOTOR_PROBABILITY = 0.3  # per scan
DEAD_SENSOR_PROBABILITY = 0.15  # per scan

EXAMPLE_DTYPE = np.dtype(
    [
        ("clean_ut", "f4", CHANNEL_COUNT),
        ("noise_ut", "f4", 1),
        # The labels describe the nearest flaw, in the head's axes. Unknown values are NaN.
        ("distance_mm", "f4"),  # to its centre, or to the nearest point of a long flaw
        ("offset_mm", "f4", 2),
        ("angle_deg", "f4"),
        ("depth_mm", "f4"),
        ("length_mm", "f4"),
        ("weight", "f4"),
    ]
)


def simulate_examples(
    head: HeadResponse, specimen: SolvedSpecimen, scan_count: int, seed: list[int]
) -> Examples:
    """Return the examples of `scan_count` random scans by `head` over copies of `specimen`."""
    rng = np.random.default_rng(seed)
    preparation = build_preparation(head)
    examples = []
    for _ in range(scan_count):
        poses = _draw_route(rng, head.rig.sensor_radius_mm)
        planted_flaws = _plant_flaws(rng, specimen, poses, head.rig.sensor_radius_mm)
        readings = _simulate_field_readings(rng, head, specimen, planted_flaws, poses)
        examples.append(
            build_examples([readings], preparation, [make_known_defect(planted) for planted in planted_flaws])
        )
    return np.concatenate(examples)


def simulate_paper_examples(
    head: HeadResponse, slots: list[SolvedSpecimen], scan_count: int, seed: list[int]
) -> Examples:
    """Return the examples of `scan_count` scans under the ring paper's conditions.

    Each scan has one of `slots` at one of the paper's five angles, a level `head`, and only white noise.
    """
    rng = np.random.default_rng(seed)
    preparation, radius_mm = build_preparation(head), head.rig.sensor_radius_mm
    simulator = RingSimulator(head, head.rig.plate_mu_r, liftoff_mm=0.0)
    scan_examples = []
    for _ in range(scan_count):
        length_mm = radius_mm * rng.uniform(5, 9)
        poses = build_serpentine_path(
            length_mm, 20, rng.uniform(0.1, 0.4) * radius_mm, step_mm=rng.uniform(1, 1.3)
        )
        poses = poses[:READINGS_PER_SCAN]
        slot = slots[rng.integers(len(slots))]
        x_mm, y_mm = length_mm / 2 + rng.normal(0, 3), poses[-1, 1] * rng.uniform(0.2, 1)
        planted = Planted(slot.flaw, x_mm, y_mm, rng.choice(paper_dataset.ANGLES_DEG))
        readings = simulate_readings(simulator, [(slot.response, planted)], poses, PAPER_CONDITIONS, rng)
        scan_examples.append(build_examples([readings], preparation, [make_known_defect(planted)]))
    # The paper's cases lie close to the slot, with about as many inside the ring as outside it.
    examples = np.concatenate(scan_examples)
    return examples[(examples["distance_mm"] < 1.5 * radius_mm) | (rng.random(len(examples)) < 0.05)]


def make_known_defect(planted: Planted) -> KnownDefect:
    """Return the ground-truth record of the simulated flaw `planted`."""
    flaw = planted.flaw
    return KnownDefect(
        x_mm=planted.x_mm,
        y_mm=planted.y_mm,
        angle_deg=None if flaw.shape == "hole" else planted.angle_deg % 180,
        length_mm=flaw.length_mm,
        width_mm=flaw.width_mm,
        depth_mm=flaw.depth_mm,
        side=flaw.side,
    )


def build_examples(
    chunks: Sequence[Readings], preparation: Preparation, known_defects: Sequence[KnownDefect]
) -> Examples:
    """Preprocess the `chunks` of one scan, and label each valid reading by the nearest of `known_defects`."""
    preprocessor = Preprocessor(preparation, indicates_defect=None)
    readings = concatenate_readings(
        [*map(preprocessor.process_readings, chunks), preprocessor.flush_and_reset()]
    )
    readings = readings[readings["reason"] == Reason.OK]
    examples = np.zeros(len(readings), EXAMPLE_DTYPE)
    examples["clean_ut"], examples["noise_ut"] = readings["clean_ut"], readings["noise_ut"][:, None]
    examples["distance_mm"], examples["weight"] = np.inf, 1
    for defect in known_defects:
        length_mm = defect.length_mm or 0
        # A defect without an angle is treated as a point at its centre.
        direction = np.zeros(2) if defect.angle_deg is None else rotate_vectors([1, 0], defect.angle_deg)
        to_centre_mm = np.array([defect.x_mm, defect.y_mm]) - readings["xy_mm"]
        to_defect_mm = _compute_offset_to_segment_mm(
            to_centre_mm, direction, length_mm if length_mm > MAX_POINT_LENGTH_MM else 0
        )
        to_vote_target_mm = _compute_offset_to_segment_mm(
            to_centre_mm, direction, max(length_mm - MAX_POINT_LENGTH_MM, 0)
        )
        distance_mm = np.linalg.norm(to_defect_mm, axis=1)
        is_nearest = distance_mm < examples["distance_mm"]
        heading_deg = readings["heading_deg"][is_nearest]
        examples["distance_mm"][is_nearest] = distance_mm[is_nearest]
        examples["offset_mm"][is_nearest] = rotate_vectors(to_vote_target_mm[is_nearest], -heading_deg)
        examples["angle_deg"][is_nearest] = (
            np.nan if defect.angle_deg is None else (defect.angle_deg - heading_deg) % 180
        )
        examples["depth_mm"][is_nearest], examples["length_mm"][is_nearest] = defect.depth_mm, length_mm
    return examples


def _compute_offset_to_segment_mm(to_centre_mm: Floats, direction: Floats, length_mm: float) -> Floats:
    """Return the vectors to the nearest points of a segment, given the vectors to its centre."""
    along_mm = np.clip(to_centre_mm @ direction, -length_mm / 2, length_mm / 2)
    to_nearest_mm: Floats = to_centre_mm - along_mm[:, None] * direction
    return to_nearest_mm


def _draw_route(rng: np.random.Generator, radius_mm: float) -> Floats:
    length_mm = rng.uniform(5, 16) * radius_mm
    pitch_mm = rng.choice([0.1, 0.2, 0.4, 0.8]) * radius_mm * rng.uniform(1, 1.3)
    poses = build_serpentine_path(
        length_mm, 30, pitch_mm, step_mm=rng.uniform(1, 2), turns_at_ends=rng.random() < 0.25
    )
    poses[:, 2] += rng.uniform(0, 360)
    return poses[:READINGS_PER_SCAN]


def _plant_flaws(
    rng: np.random.Generator, specimen: SolvedSpecimen, poses: Floats, radius_mm: float
) -> list[Planted]:
    min_mm, max_mm = poses[:, :2].min(axis=0) - radius_mm / 2, poses[:, :2].max(axis=0) + radius_mm / 2
    length_mm = max(specimen.flaw.length_mm, MAX_POINT_LENGTH_MM)
    # The background fit requires most of the scan to be sound steel, which limits the density of flaws.
    area_per_flaw_mm2 = 4 * radius_mm * (3 * radius_mm + length_mm)
    max_flaw_count = max(1, round(np.prod(max_mm - min_mm) / area_per_flaw_mm2 * rng.uniform(0.15, 0.9)))
    planted_flaws: list[Planted] = []
    for x_mm, y_mm in rng.uniform(min_mm, max_mm, (max_flaw_count, 2)).tolist():
        spacing_mm = MIN_FLAW_SPACING_MM + length_mm - MAX_POINT_LENGTH_MM
        if all(math.dist((x_mm, y_mm), (other.x_mm, other.y_mm)) > spacing_mm for other in planted_flaws):
            planted_flaws.append(Planted(specimen.flaw, x_mm, y_mm, rng.uniform(0, 360)))
    return planted_flaws


def _simulate_field_readings(
    rng: np.random.Generator,
    head: HeadResponse,
    specimen: SolvedSpecimen,
    planted_flaws: list[Planted],
    poses: Floats,
) -> Readings:
    simulator = RingSimulator(head, specimen.mu_r, rng.uniform(*LIFTOFF_RANGE_MM))
    conditions = ScanConditions(
        noise_ut=0,
        environment_scale=float(np.clip(rng.uniform(-0.1, 1.7), 0, 1.3)),
        sensor_error_scale=max(rng.uniform(-0.2, 2.0), 0),
        rate_hz=rng.uniform(30, 150),
    )
    readings = simulate_readings(
        simulator, [(specimen.response, planted) for planted in planted_flaws], poses, conditions, rng
    )
    field_ut = readings["field_ut"]
    # Real sensors differ in their noise levels, have heavier tails than a Gaussian, and drift.
    noise_ut = np.exp(rng.uniform(np.log(0.04), np.log(0.25))) * rng.uniform(0.85, 1.15, CHANNEL_COUNT)
    field_ut += noise_ut * rng.standard_t(rng.uniform(10, 60), field_ut.shape)
    field_ut += np.cumsum(rng.normal(0, rng.uniform(0, 0.003), field_ut.shape), axis=0)
    if rng.random() < 0.2:  # a baseline step too small for the step filter to remove
        field_ut[rng.integers(len(poses)) :] += rng.uniform(0, 2) * rng.normal(0, noise_ut)
    for _ in range(rng.integers(1, 5) if rng.random() < MOTOR_PROBABILITY else 0):
        field_ut += _draw_motor_field_ut(rng, len(poses))
    if rng.random() < DEAD_SENSOR_PROBABILITY:
        field_ut[:, 3 * rng.integers(SENSOR_COUNT)] = np.nan
    return readings


def _draw_motor_field_ut(rng: np.random.Generator, reading_count: int) -> Floats:
    """Return the field of a motor that ramps up over a few readings. A nearer motor's is less uniform."""
    strength_ut, proximity = 2 * 20 ** rng.random(), rng.uniform(0.1, 0.5)
    terms = [
        proximity**order * rng.normal(size=2 * order + 3) @ compute_harmonic_patterns(order + 1)
        for order in range(3)
    ]
    ramp = np.clip((np.arange(reading_count) - rng.integers(reading_count)) / rng.integers(1, 8), 0, 1)
    return np.outer(ramp, strength_ut * np.sum(terms, axis=0))
