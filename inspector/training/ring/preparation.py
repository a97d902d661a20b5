"""Derives the manifests' preprocessing and sizing parameters from a head's field over sound steel."""

from itertools import product

import numpy as np

from inspector.ring.preparation import Preparation, SizerPreparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.preprocessing.validation import SATURATED_UT
from inspector.training.ring.flaw_dataset import SolvedSpecimen
from inspector_models.arrays import Floats
from inspector_models.errors import InputError
from inspector_models.flaw import Planted
from inspector_models.physics.ring.conditions import EARTH_FIELD_UT, LIFTOFF_RANGE_MM, MU_R_FACTOR_RANGE
from inspector_models.physics.ring.crack import compute_planted_field_ut
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT

# The fraction of a nuisance signal that remains after its direction is projected out.
GAIN_LEAK_FRACTION = 0.004  # 2 % gain errors, spread over the channels
TILT_LEAK_FRACTION = 0.02  # larger, because the pattern of a tilt also changes with the lift-off
LIFTOFF_MARGIN_MM = 0.12
COIL_CURRENT_TOLERANCE = 0.1
LIFTOFFS_MM = np.linspace(
    LIFTOFF_RANGE_MM[0] - LIFTOFF_MARGIN_MM, LIFTOFF_RANGE_MM[1] + LIFTOFF_MARGIN_MM, 20
)
MEAN_LIFTOFF_MM = float(np.mean(LIFTOFF_RANGE_MM))
MIN_SIGNAL_TO_NOISE = 4.0  # determined from detection trials; see benchmarks/ring_field.py
RADIAL_CHANNEL, UPWARD_CHANNEL = 1, 2  # of the first sensor


def validate_head(head: HeadResponse) -> None:
    """Raise InputError if `head` would touch the steel within the lift-off range, or saturate its sensors."""
    if head.liftoff_range_mm[0] > LIFTOFFS_MM[0]:
        raise InputError(
            "rig.ring: rod_gap_mm and sensor_height_mm leave too little clearance for changes in lift-off",
            code="invalid_config",
            expected="more than 0.4 mm each",
            actual=f"{head.rig.rod_gap_mm:g} and {head.rig.sensor_height_mm:g} mm",
        )
    max_field_ut = np.abs(_compute_baseline_ut(head)).max() + EARTH_FIELD_UT
    if max_field_ut >= SATURATED_UT:
        raise InputError(
            "rig.ring: the coil's field would saturate the sensors",
            code="invalid_config",
            expected=f"less than {SATURATED_UT:.0f} µT",
            actual=f"{max_field_ut:.0f} µT",
            hint="lower coil_ampere_turns",
        )


def build_preparation(head: HeadResponse) -> Preparation:
    """Return the nuisance directions and the plausible field ranges of `head`, for preprocessing."""
    # Lift-off, current, permeability and a vertical ambient field all affect the eight sensors equally.
    directions = [np.tile(axis, SENSOR_COUNT) for axis in ([0.0, 1.0, 0.0], [0.0, 0.0, 1.0])]
    nominal_ut = _compute_baseline_ut(head)
    directions += [
        _compute_baseline_ut(head, ambient_ut=axis) - nominal_ut for axis in ((1, 0, 0), (0, 1, 0))
    ]
    directions += [_compute_baseline_ut(head, tilt_deg=axis) - nominal_ut for axis in ((0.1, 0), (0, 0.1))]
    extremes = product(
        MU_R_FACTOR_RANGE, LIFTOFFS_MM[[0, -1]], (1 - COIL_CURRENT_TOLERANCE, 1 + COIL_CURRENT_TOLERANCE)
    )
    extremes_ut = np.array(
        [
            _compute_baseline_ut(head, mu_r_factor, liftoff_mm, current_factor=current_factor)
            for mu_r_factor, liftoff_mm, current_factor in extremes
        ]
    )
    liftoff_curve_ut = np.array(
        [_compute_baseline_ut(head, liftoff_mm=liftoff_mm) for liftoff_mm in LIFTOFFS_MM[::-1]]
    )
    return Preparation(
        nuisances=[(direction / np.linalg.norm(direction)).round(6).tolist() for direction in directions],
        leaks=[GAIN_LEAK_FRACTION] * 4 + [TILT_LEAK_FRACTION] * 2,
        radial_range_ut=(
            round(extremes_ut[:, RADIAL_CHANNEL].min()),
            round(extremes_ut[:, RADIAL_CHANNEL].max()),
        ),
        least_upward_ut=round(extremes_ut[:, UPWARD_CHANNEL].min() - 2 * EARTH_FIELD_UT),
        lifting_upward_ut=liftoff_curve_ut[:, UPWARD_CHANNEL].round(2).tolist(),
        lifting_radial_ut=liftoff_curve_ut[:, RADIAL_CHANNEL].round(2).tolist(),
        steel_change_ut=round(
            abs(_compute_baseline_ut(head, mu_r_factor=1.4)[RADIAL_CHANNEL] - nominal_ut[RADIAL_CHANNEL]), 2
        ),
    )


def compute_noise_limit_ut(head: HeadResponse, preparation: Preparation, slot: SolvedSpecimen) -> float:
    """Return the highest sensor noise at which `head` detects `slot`.

    The limit follows from the median signal over positions inside the ring, after the nuisance directions
    in `preparation` are projected out.
    """
    rng = np.random.default_rng(0)
    positions_mm = head.rig.sensor_radius_mm * np.sqrt(rng.random(500)) * np.exp(2j * np.pi * rng.random(500))
    poses = np.column_stack([positions_mm.real, positions_mm.imag, rng.uniform(0, 45, len(positions_mm))])
    simulator = RingSimulator(head, slot.mu_r, MEAN_LIFTOFF_MM)
    signal_ut = compute_planted_field_ut(
        simulator, slot.response, Planted(slot.flaw, 0, 0, 0), poses, np.zeros(3)
    )
    projected_ut = signal_ut.reshape(len(poses), -1) @ BackgroundFitter(preparation, dead_sensor=0).projection
    return round(float(np.median(np.linalg.norm(projected_ut, axis=1))) / MIN_SIGNAL_TO_NOISE, 3)


def build_sizer_preparation(head: HeadResponse) -> SizerPreparation:
    """Fit the baseline field of `head` as a polynomial in inverse permeability and lift-off, for sizing."""
    mu_r_factors = np.geomspace(*MU_R_FACTOR_RANGE, 5)
    states = np.array(list(product(mu_r_factors, LIFTOFFS_MM)))
    baseline_ut = np.array(
        [_compute_baseline_ut(head, *state)[[RADIAL_CHANNEL, UPWARD_CHANNEL]] for state in states]
    )
    degrees = (2, 6)
    terms = np.polynomial.polynomial.polyvander2d(1 / states[:, 0], states[:, 1], degrees)
    coefficients = np.linalg.lstsq(terms, baseline_ut)[0].reshape(degrees[0] + 1, degrees[1] + 1, 2)
    return SizerPreparation(
        sound_ut=coefficients.round(4).tolist(),
        ambient_gains=[
            _compute_baseline_ut(head, current_factor=0, ambient_ut=(x, y, z)).round(4).tolist()
            for x, y, z in np.eye(3)
        ],
    )


def _compute_baseline_ut(
    head: HeadResponse,
    mu_r_factor: float = 1,
    liftoff_mm: float = MEAN_LIFTOFF_MM,
    tilt_deg: tuple[float, float] = (0, 0),
    current_factor: float = 1,
    ambient_ut: tuple[float, float, float] = (0, 0, 0),
) -> Floats:
    """Return all channels over sound steel. The two factors are relative to the rig's nominal values."""
    state = (np.array([value], dtype=float) for value in (liftoff_mm, tilt_deg, current_factor, ambient_ut))
    return (
        RingSimulator(head, mu_r_factor * head.rig.plate_mu_r, liftoff_mm)
        .compute_background_ut(*state)
        .ravel()
    )
