"""Simulated scans of the ring. Scans of the stock flaws use stored responses, and need no solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from inspector.ring.readings import Readings, make_readings
from inspector_models.arrays import Floats
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import ScanEnvironment, SensorErrors
from inspector_models.physics.ring.crack import AnyFlawResponse, load_stock_response
from inspector_models.physics.ring.response import HeadResponse, load_stock_head
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.physics.ring.steel import (
    ImperfectSteel,
    ScanErrors,
    SteelGrade,
    compute_look_remanence_ut,
)

STOCK_NAMES = {flaw: name for name, flaw in STOCK_FLAWS.items()}
PlantedResponses = Sequence[tuple[AnyFlawResponse, Planted]]


@dataclass(frozen=True)
class ScanConditions:
    """The disturbances of a scan. The defaults are the field conditions of docs/figures.md."""

    noise_ut: float = 0.08
    environment_scale: float = 1.0  # scales wobble, tilt, drift and the ambient field
    sensor_error_scale: float = 1.0  # scales gains, axes and offsets
    rate_hz: float = 100.0
    steel: SteelGrade | None = None  # None is uniform steel without remanence, and exact poses
    earlier_looks: tuple[tuple[float, float, float, float], ...] = ()  # x_mm, y_mm, direction_deg, current_a


def simulate_readings(
    simulator: RingSimulator,
    flaws: PlantedResponses,
    poses: Floats,
    conditions: ScanConditions,
    rng: np.random.Generator,
) -> Readings:
    """Return one reading of `simulator` over `flaws` at each of `poses` (n, 3).

    A pose is x_mm, y_mm and heading_deg. `rng` draws the disturbances within `conditions`.
    """
    t_s = np.arange(len(poses)) / conditions.rate_hz
    field_ut = ScanEnvironment.draw(rng, conditions.environment_scale).compute_field_ut(
        simulator, flaws, t_s, poses
    )
    sensor_errors = SensorErrors.draw(rng, conditions.sensor_error_scale)
    if conditions.earlier_looks:
        compute_remanence_ut = partial(compute_look_remanence_ut, np.array(conditions.earlier_looks))
        field_ut += simulator.compute_external_field_ut(compute_remanence_ut, poses)
    if conditions.steel:
        field_ut += ImperfectSteel(conditions.steel, simulator, rng).compute_field_ut(poses)
        scan_errors = ScanErrors(conditions.steel, rng)
        field_ut += scan_errors.compute_drift_ut(t_s)
        steps_mm = np.linalg.norm(np.diff(poses[:, :2], axis=0, prepend=poses[:1, :2]), axis=1)
        poses = poses + np.pad(scan_errors.compute_pose_error_mm(np.cumsum(steps_mm)), ((0, 0), (0, 1)))
    measured_ut = sensor_errors.measure_field_ut(field_ut)
    return make_readings((t_s * 1e9).astype(np.int64), poses, rng.normal(measured_ut, conditions.noise_ut))


def build_stock_plate(
    planted: Sequence[Planted], head: HeadResponse | None = None, liftoff_mm: float = 0.0
) -> tuple[RingSimulator, PlantedResponses]:
    """Return a simulator for `head`, and the responses of the stock flaws `planted`.

    `head` defaults to the reference head, and `liftoff_mm` is added to its rig's lift-off.
    """
    head = head or load_stock_head()
    flaws = [(load_stock_response(STOCK_NAMES[planted_flaw.flaw]), planted_flaw) for planted_flaw in planted]
    return RingSimulator(head, head.rig.plate_mu_r, liftoff_mm), flaws


def simulate_scan(
    planted: Sequence[Planted],
    poses: Floats,
    seed: int,
    noise_ut: float = 0.08,
    head: HeadResponse | None = None,
    liftoff_mm: float = 0.0,
    steel: SteelGrade | None = None,
) -> Readings:
    """Return readings at `poses` over the stock flaws `planted`, with `noise_ut` per axis.

    `seed` draws the field conditions, and a plate of the grade `steel` if one is given. See
    `build_stock_plate` for `head` and `liftoff_mm`.
    """
    return simulate_readings(
        *build_stock_plate(planted, head, liftoff_mm),
        poses,
        ScanConditions(noise_ut, steel=steel),
        np.random.default_rng(seed),
    )
