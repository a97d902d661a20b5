"""Solves the head over a sound plate, on a grid of permeabilities and lift-offs."""

from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from threadpoolctl import threadpool_limits

from inspector_models.arrays import Floats
from inspector_models.physics.ring.response import (
    DEPTH_LEVELS,
    HeadResponse,
    compute_clearance_mm,
    transform_liftoff,
    transform_permeability,
)
from inspector_models.rig import RingRig
from inspector_models.solver.ring.axisymmetric import (
    AzimuthalHarmonic,
    CrossSection,
    assemble_ambient_loads,
    assemble_coil_load,
    assemble_slope_load,
)

SOLVED_MU_R_FACTORS = (0.4, 3.0)  # times the rig's permeability
MIN_CLEARANCE_FRACTION = 0.2  # of the rig's clearance
MAX_LIFTOFF_MM = 1.5
MU_R_NODE_COUNT = 4
LIFTOFF_NODE_COUNT = 7
AZIMUTHAL_ORDER_COUNT = 3  # each is weaker than the previous one by about rod radius / ring radius
RADIUS_COUNT = 128
TABLE_EXTENT_RING_RADII = 9
IMAGE_PAIR_COUNT = 300


def solve_head(rig: RingRig) -> HeadResponse:
    """Solve the flaw-free fields of `rig`, at the sensors and in the plate. Uses one thread."""
    mu_r_range = rig.plate_mu_r * np.array(SOLVED_MU_R_FACTORS)
    liftoff_range_mm = np.array([(MIN_CLEARANCE_FRACTION - 1) * compute_clearance_mm(rig), MAX_LIFTOFF_MM])
    mu_r = _compute_chebyshev_nodes(transform_permeability(mu_r_range), MU_R_NODE_COUNT) ** -4
    liftoff_nodes = _compute_chebyshev_nodes(transform_liftoff(rig, liftoff_range_mm), LIFTOFF_NODE_COUNT)
    liftoff_mm = np.exp(liftoff_nodes) - compute_clearance_mm(rig)
    radius_mm = _compute_table_radii_mm(rig)

    by_liftoff = []
    with threadpool_limits(1):
        for offset_mm in liftoff_mm:
            section = CrossSection(rig, float(offset_mm))
            harmonics = [AzimuthalHarmonic(section, order) for order in range(AZIMUTHAL_ORDER_COUNT)]
            by_liftoff.append([_solve_node(harmonics, float(node_mu_r), radius_mm) for node_mu_r in mu_r])
    arrays = {
        name: np.array([[node[name] for node in by_mu_r] for by_mu_r in by_liftoff]).swapaxes(0, 1)
        for name in by_liftoff[0][0]
    }
    return HeadResponse(rig, mu_r_range, liftoff_range_mm, mu_r, liftoff_mm, radius_mm, **arrays)


def _compute_chebyshev_nodes(interval: Floats, count: int) -> Floats:
    """Polynomial interpolation through these nodes is accurate over the whole `interval`."""
    return np.interp(chebpts1(count), [-1, 1], interval)


def _compute_table_radii_mm(rig: RingRig) -> Floats:
    """The spacing is smallest under the rod's rim, and grows in proportion to the distance from it."""
    rim_mm = rig.rod_diameter_mm / 2
    interval_mm = np.array([0, TABLE_EXTENT_RING_RADII * rig.sensor_radius_mm])
    first, last = np.arcsinh((interval_mm - rim_mm) / rig.rod_gap_mm)
    radius_mm: Floats = np.maximum(
        rim_mm + rig.rod_gap_mm * np.sinh(np.linspace(first, last, RADIUS_COUNT)), 0
    )
    return radius_mm


def _solve_node(harmonics: list[AzimuthalHarmonic], mu_r: float, radius_mm: Floats) -> dict[str, Floats]:
    """Return the arrays of a HeadResponse for `mu_r`, at the lift-off of `harmonics`."""
    order_0, order_1 = harmonics[:2]
    section, rig = order_0.section, order_0.section.rig
    r_mm, z_mm = np.meshgrid(radius_mm, -DEPTH_LEVELS * rig.plate_thickness_mm)
    points = section.mesh(r_mm.ravel(), z_mm.ravel())

    def sample_plate(potential: Any) -> Floats:
        return np.reshape(potential(points), r_mm.shape)

    solvers = [harmonic.build_solver(mu_r, rig.rod_mu_r) for harmonic in harmonics]
    up_load, flat_load = assemble_ambient_loads(order_0, order_1)
    coil, up, flat = solvers[0](assemble_coil_load(order_0)), solvers[0](up_load), solvers[1](flat_load)
    slope = solvers[1](assemble_slope_load(order_1, coil, mu_r))
    # The ambient flux density along z is continuous through an infinite plate.
    drive = [sample_plate(coil), sample_plate(flat), sample_plate(up) - z_mm / mu_r]

    # The mesh cannot resolve a point dipole, but that error cancels between solutions with and without a rod.
    reaction = []
    for order, (harmonic, solve_with_rod) in enumerate(zip(harmonics, solvers, strict=True)):
        solve_without_rod = harmonic.build_solver(mu_r, 1.0)
        differences = [
            sample_plate(solve_with_rod(load)) - sample_plate(solve_without_rod(load))
            for load in harmonic.sensor_loads
        ]
        reaction.append(np.stack(differences, axis=-1) / (np.pi if order else 2 * np.pi))

    inward_signs = np.array([1, -1, -1])  # a sensor's y axis points towards the head's axis
    return {
        "coil_ut": order_0.compute_reading(coil),
        "slope_ut": order_1.compute_reading(slope) * inward_signs,
        "ambient_flat": order_1.compute_reading(flat) * inward_signs + [1, 1, 0],
        "ambient_up": order_0.compute_reading(up) + np.array([0, 0, 1]),
        "drive": np.stack(drive, axis=-1).astype(np.float32),
        "dipole": _compute_dipole_potentials(section, mu_r, r_mm, z_mm).astype(np.float32),
        "reaction": np.stack(reaction, axis=-2).astype(np.float32),
    }


def _compute_dipole_potentials(section: CrossSection, mu_r: float, r_mm: Floats, z_mm: Floats) -> Floats:
    """Return the potentials of horizontal and vertical unit dipoles at a sensor, by the method of images."""
    reflections = np.arange(2 * IMAGE_PAIR_COUNT)
    side = (-1) ** reflections  # the images alternate between above and below the plate
    image_z_mm = side * (
        section.sensor_mm[1] + (reflections + reflections % 2) * section.rig.plate_thickness_mm
    )
    strength = ((mu_r - 1) / (mu_r + 1)) ** reflections / (2 * np.pi * (mu_r + 1))
    z_offset_mm = image_z_mm - z_mm[..., None]
    falloff = strength / (r_mm[..., None] ** 2 + z_offset_mm**2) ** 1.5
    return np.stack([-falloff.sum(axis=-1), (falloff * side * z_offset_mm).sum(axis=-1)], axis=-1)
