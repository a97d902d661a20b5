"""Finite elements for the head over a sound plate, with one 2D problem per azimuthal order.

The mesh's x is the radius, and its y is the height above the plate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import ngsolve as ng
import numpy as np
from ngsolve.meshes import MakeStructured2DMesh

from inspector_models.arrays import Floats
from inspector_models.physics.ring.response import compute_clearance_mm
from inspector_models.rig import RingRig

ELEMENT_ORDER = 3
MU0_UT_MM_PER_A = 400 * np.pi
# Flux spreads along the plate for about mu_r times its thickness before it returns through the air. The mesh
# extends to this multiple of that distance.
MESH_EXTENT_FACTOR = 30


def build_indicator(coordinate: Any, low: float, high: float) -> Any:
    """Return a coefficient function that is 1 where `coordinate` is between `low` and `high`, else 0."""
    return ng.IfPos((coordinate - low) * (high - coordinate), 1, 0)


def build_graded_lines(breakpoints: Sequence[float], compute_spacing: Callable[[float], float]) -> Floats:
    """Return mesh line positions that include all `breakpoints`, about `compute_spacing(position)` apart."""
    ends = np.unique(np.round(breakpoints, 6))
    lines = [ends[0]]
    for end in ends[1:]:
        quarter_steps = [lines[-1]]
        while quarter_steps[-1] < end:
            quarter_steps.append(quarter_steps[-1] + compute_spacing(quarter_steps[-1]) / 4)
        cells = np.arange(len(quarter_steps)) / 4
        cell_count = np.interp(end, quarter_steps, cells)
        lines.extend(
            np.interp(np.linspace(0, cell_count, int(np.ceil(cell_count)) + 1)[1:], cells, quarter_steps)
        )
    return np.array(lines)


class CrossSection:
    """The meshed half plane through the axis of the head of `rig`, at the lift-off offset `liftoff_mm`."""

    def __init__(self, rig: RingRig, liftoff_mm: float) -> None:
        self.rig = rig
        self.gap_mm = rig.rod_gap_mm + liftoff_mm
        self.sensor_mm = (rig.sensor_radius_mm, rig.sensor_height_mm + liftoff_mm)
        self.coil_mm = (self.gap_mm + rig.coil_bottom_mm, self.gap_mm + rig.coil_top_mm)
        self.rod_top_mm = self.gap_mm + rig.rod_length_mm
        self.air_layer_mm = (compute_clearance_mm(rig) + liftoff_mm) / 2  # the whole head is above this layer
        self.in_plate = build_indicator(ng.y, -rig.plate_thickness_mm, 0)
        self.in_rod = build_indicator(ng.y, self.gap_mm, self.rod_top_mm) * build_indicator(
            ng.x, 0, rig.rod_diameter_mm / 2
        )
        self.mesh = self._build_mesh()

    def _build_mesh(self) -> Any:
        rig = self.rig
        rod_radius_mm, wall_mm = rig.rod_diameter_mm / 2, rig.plate_thickness_mm
        extent_mm = MESH_EXTENT_FACTOR * (rig.plate_mu_r * wall_mm + rig.rod_length_mm)
        corner_cell_mm = min(self.gap_mm, rod_radius_mm / 5) / 25  # the field is singular on the rod's rims
        sensor_cell_mm = (rig.sensor_radius_mm - rig.coil_outer_diameter_mm / 2) / 10

        def compute_radial_spacing_mm(r_mm: float) -> float:
            growth = 0.3 if r_mm < 10 * rig.sensor_radius_mm else 1.0
            near_sensor_mm = sensor_cell_mm + growth * abs(r_mm - rig.sensor_radius_mm)
            return min(corner_cell_mm + 0.6 * abs(r_mm - rod_radius_mm), near_sensor_mm)

        def compute_axial_spacing_mm(z_mm: float) -> float:
            near_bottom_mm = corner_cell_mm + 0.8 * abs(z_mm - self.gap_mm)
            near_top_mm = 2 * corner_cell_mm + 1.2 * abs(z_mm - self.rod_top_mm)
            near_sensor_mm = sensor_cell_mm + abs(z_mm - self.sensor_mm[1])
            near_plate_mm = self.gap_mm / 2 + (0.5 if -wall_mm <= z_mm <= 0 else 1.2) * abs(z_mm)
            return min(near_bottom_mm, near_top_mm, near_sensor_mm, near_plate_mm)

        coil_radii_mm = (rig.coil_inner_diameter_mm / 2, rig.coil_outer_diameter_mm / 2)
        radii_mm = build_graded_lines(
            [0, rod_radius_mm, *coil_radii_mm, extent_mm], compute_radial_spacing_mm
        )
        head_mm = (self.air_layer_mm, self.gap_mm, *self.coil_mm, self.rod_top_mm)
        heights_mm = build_graded_lines(
            [-extent_mm, -wall_mm, 0, *head_mm, extent_mm], compute_axial_spacing_mm
        )
        nx, ny = len(radii_mm) - 1, len(heights_mm) - 1
        return MakeStructured2DMesh(
            nx=nx, ny=ny, mapping=lambda x, y: (radii_mm[round(x * nx)], heights_mm[round(y * ny)])
        )


class AzimuthalHarmonic:
    """The problem on `section` for potentials that vary as the cosine or sine of `order` * azimuth."""

    def __init__(self, section: CrossSection, order: int) -> None:
        self.section = section
        dirichlet_edges = "right|top|bottom" + ("|left" if order else "")
        self.space = ng.H1(section.mesh, order=ELEMENT_ORDER, dirichlet=dirichlet_edges)
        trial, self.test = self.space.TnT()
        energy = (ng.grad(trial) * ng.grad(self.test) + order**2 * trial * self.test / ng.x**2) * ng.x
        self._air_matrix, self._plate_matrix, self._rod_matrix = (
            ng.BilinearForm(region * energy * ng.dx(bonus_intorder=2), symmetric=True).Assemble().mat
            for region in (1, section.in_plate, section.in_rod)
        )
        along_x = -order * self.test / section.rig.sensor_radius_mm
        along_y, along_z = ng.grad(self.test)[0], -ng.grad(self.test)[1]
        self.sensor_loads = [self._assemble_sensor_load(channel) for channel in (along_x, along_y, along_z)]

    def _assemble_sensor_load(self, channel: Any) -> Any:
        form = ng.LinearForm(self.space)
        form += channel(*self.section.sensor_mm)
        return form.Assemble().vec

    def assemble_load(self, density: Any) -> Any:
        """Return the load vector of the integrand `density`, which is linear in `self.test`."""
        return ng.LinearForm(density * ng.x * ng.dx(bonus_intorder=1)).Assemble().vec

    def build_solver(self, plate_mu_r: float, rod_mu_r: float) -> Callable[[Any], Any]:
        """Factorise the system for `plate_mu_r` and `rod_mu_r`. Return a function from load to potential."""
        matrix = self._air_matrix.CreateMatrix()
        excess = (plate_mu_r - 1) * self._plate_matrix.AsVector() + (
            rod_mu_r - 1
        ) * self._rod_matrix.AsVector()
        matrix.AsVector().data = self._air_matrix.AsVector() + excess
        inverse = matrix.Inverse(self.space.FreeDofs(), inverse="sparsecholesky")

        def solve_potential(load: Any) -> Any:
            potential = ng.GridFunction(self.space)
            potential.vec.data = inverse * load
            return potential

        return solve_potential

    def compute_reading(self, potential: Any) -> Floats:
        """Return the amplitudes of the field of `potential` along a sensor's x, y and z."""
        return np.array([ng.InnerProduct(load, potential.vec) for load in self.sensor_loads])


def assemble_coil_load(order_0: AzimuthalHarmonic) -> Any:
    """Return the coil's load on `order_0`: the H field of an infinite solenoid, cut off at both ends."""
    section, rig = order_0.section, order_0.section.rig
    inner_mm, outer_mm = rig.coil_inner_diameter_mm / 2, rig.coil_outer_diameter_mm / 2
    enclosing_fraction = ng.IfPos(ng.x - inner_mm, (outer_mm - ng.x) / (outer_mm - inner_mm), 1)
    in_coil = build_indicator(ng.x, 0, outer_mm) * build_indicator(ng.y, *section.coil_mm)
    bore_ut = MU0_UT_MM_PER_A * rig.coil_ampere_turns / (rig.coil_top_mm - rig.coil_bottom_mm)
    mu_r = 1 + (rig.rod_mu_r - 1) * section.in_rod
    return order_0.assemble_load(-bore_ut * enclosing_fraction * in_coil * mu_r * ng.grad(order_0.test)[1])


def assemble_ambient_loads(order_0: AzimuthalHarmonic, order_1: AzimuthalHarmonic) -> tuple[Any, Any]:
    """Return the loads of the rod's magnetisation: on `order_0` by 1 µT along z, on `order_1` along x."""
    susceptibility = (order_0.section.rig.rod_mu_r - 1) * order_0.section.in_rod
    along_z = order_0.assemble_load(susceptibility * ng.grad(order_0.test)[1])
    along_x = order_1.assemble_load(susceptibility * (ng.grad(order_1.test)[0] + order_1.test / ng.x))
    return along_z, along_x


def assemble_slope_load(order_1: AzimuthalHarmonic, coil_potential: Any, plate_mu_r: float) -> Any:
    """Return the load on `order_1` of a unit slope of the plate, as a perturbation of `coil_potential`.

    The plate, of permeability `plate_mu_r`, is displaced upwards by x, which deforms the air layer above it.
    """
    section = order_1.section
    in_layer = build_indicator(ng.y, 0, section.air_layer_mm)
    displaced_fraction = ng.IfPos(ng.y, in_layer * (1 - ng.y / section.air_layer_mm), 1)
    strain = -ng.x * in_layer / section.air_layer_mm
    coil_r, coil_z = ng.grad(coil_potential)
    test_r, test_z = ng.grad(order_1.test)[0], ng.grad(order_1.test)[1]
    shear_term = displaced_fraction * (coil_z * (test_r + order_1.test / ng.x) + coil_r * test_z)
    strain_term = strain * (coil_z * test_z - coil_r * test_r)
    return order_1.assemble_load((1 + (plate_mu_r - 1) * section.in_plate) * (shear_term + strain_term))
