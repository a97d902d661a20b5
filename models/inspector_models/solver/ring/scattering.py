"""The 3D finite-element problem of a flaw in a given incident field, on an extruded 2D mesh.

The field is singular along a flaw's edges, and a slot can be 100 times as long as it is wide, which
tetrahedra resolve poorly. But a slot is its side view extruded across its width, and a hole is a disc
extruded into the plate. The axes are: along the flaw, to its left, and up from the plate's top face.

The basis functions are products of 2D elements and polynomials along the extrusion axis. In the eigenmodes
of the 2D mesh that axis separates. The infinite steel and air beyond the flaw's two ends are then treated
exactly, and only the two end planes remain to be solved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ngsolve as ng
import numpy as np
import scipy.linalg
import scipy.sparse
from netgen import meshing, occ
from numpy.polynomial import Legendre
from numpy.polynomial.legendre import leggauss

from inspector_models.arrays import Floats
from inspector_models.flaw import Flaw

# The mesh's extent, in flaw sizes. A flaw's field in the plate is that of a 2D dipole, so the truncation
# error is (size / extent) squared.
MESH_EXTENT_FACTOR = 10
EDGE_CELL_COUNT = 6  # along the flaw's length
EDGE_LAYER_COUNT = 3
EDGE_LAYER_RATIO = 0.25
MESH_GRADING = 0.9
PLANAR_ORDER = 2
AXIAL_ORDER = 12

# Maps points (n, 3) to the gradients (3, n, fields) of the incident potentials in sound steel.
GradientFunction = Callable[[Floats], Floats]


@dataclass(frozen=True)
class ExtrudedMesh:
    """A flaw as the region "flaw" of the 2D `mesh`, extruded along `axis` between `ends_mm`.

    Beyond each end, the mesh continues to infinity with the flaw filled in. It consists of `steel_mm` of
    sound plate followed by air or, if `steel_mm` is None, of the same regions as between the ends.
    """

    mesh: Any
    axis: int
    ends_mm: tuple[float, float]
    steel_mm: tuple[float, float] | None


def build_extruded_mesh(flaw: Flaw, wall_mm: float) -> ExtrudedMesh:
    """Mesh the surroundings of `flaw` in a plate of thickness `wall_mm`."""
    extent_mm = MESH_EXTENT_FACTOR * max(flaw.length_mm, 2 * wall_mm)
    cell_mm = flaw.length_mm / EDGE_CELL_COUNT

    def build_band(bottom_mm: float, top_mm: float, name: str) -> Any:
        corners = [(-extent_mm, bottom_mm), (extent_mm, bottom_mm), (extent_mm, top_mm), (-extent_mm, top_mm)]
        return _build_polygon(np.array(corners), name)

    if flaw.shape == "hole":
        disc = occ.WorkPlane().Circle(0, 0, flaw.width_mm / 2).Face()
        disc.name = "flaw"
        mesh = _build_planar_mesh(disc, [build_band(-extent_mm, extent_mm, "steel")], 2 * cell_mm)
        ligament_mm = wall_mm - flaw.depth_mm
        if flaw.side == "near":
            return ExtrudedMesh(mesh, axis=2, ends_mm=(-flaw.depth_mm, 0.0), steel_mm=(ligament_mm, 0.0))
        return ExtrudedMesh(mesh, axis=2, ends_mm=(-wall_mm, -ligament_mm), steel_mm=(0.0, ligament_mm))

    profile_mm = flaw.compute_profile_mm()
    side_view_mm = profile_mm * [1, -1] if flaw.side == "near" else profile_mm - [0, wall_mm]
    bands = [
        build_band(-extent_mm, -wall_mm, "air"),
        build_band(-wall_mm, 0, "steel"),
        build_band(0, extent_mm, "air"),
    ]
    side_view = _build_polygon(side_view_mm, "flaw")
    for vertex in side_view.vertices:
        # The interior vertices of an arc are too obtuse to need refinement for a singularity.
        if flaw.shape != "semioval" or np.isclose(abs(vertex.p.x), flaw.length_mm / 2):
            vertex.hpref = 1
    mesh = _build_planar_mesh(side_view, bands, cell_mm)
    return ExtrudedMesh(mesh, axis=1, ends_mm=(-flaw.width_mm / 2, flaw.width_mm / 2), steel_mm=None)


def _build_polygon(corners_mm: Floats, name: str) -> Any:
    next_mm = np.roll(corners_mm, -1, axis=0)
    is_counter_clockwise = np.sum(corners_mm[:, 0] * next_mm[:, 1] - corners_mm[:, 1] * next_mm[:, 0]) > 0
    first_corner, *other_corners = corners_mm if is_counter_clockwise else corners_mm[::-1]
    work_plane = occ.WorkPlane().MoveTo(*first_corner)
    for corner in other_corners:
        work_plane.LineTo(*corner)
    face = work_plane.Close().Face()
    face.name = name
    return face


def _build_planar_mesh(flaw_face: Any, surrounding_faces: list[Any], cell_mm: float) -> Any:
    """Return a triangle mesh with geometrically thinner layers of quadrilaterals along the flaw's outline."""
    flaw_face.edges.hpref = 1
    flaw_face.edges.maxh = cell_mm
    shape = occ.Glue([flaw_face, *(face - flaw_face for face in surrounding_faces)])
    # Netgen's default smoothing would move the small triangles near the flaw out into the air.
    settings = meshing.MeshingParameters(
        grading=MESH_GRADING, closeedgefac=0, curvaturesafety=1, optimize2d="sm"
    )
    mesh = ng.Mesh(occ.OCCGeometry(shape, dim=2).GenerateMesh(settings))
    mesh.RefineHP(EDGE_LAYER_COUNT, EDGE_LAYER_RATIO)
    mesh.Curve(2)
    return mesh


def compute_scattering_matrix(
    extrusion: ExtrudedMesh, mu_r: float, compute_gradients: GradientFunction
) -> Floats:
    """Return S (fields, fields) for the flaw in `extrusion` and the fields of `compute_gradients`.

    S[i, j] is the flaw's signal in incident field j, at a sensor whose reciprocal field is i. By reciprocity,
    it is (`mu_r` - 1) times the integral over the flaw of grad(i) . grad(j + scattered).
    """
    # The quadrilaterals' interior basis functions would cost a third of the time and change nothing.
    space = ng.H1(extrusion.mesh, order=PLANAR_ORDER, orderinner=1)
    axial = _AxialBasis(extrusion.ends_mm)
    loads, gram_matrix = _assemble_loads(extrusion, space, axial, compute_gradients)

    flawed_modes = _PlanarModes(space, {"steel": mu_r})
    loads = (flawed_modes.shapes.T @ loads).swapaxes(0, 1)
    # Static condensation: eliminate, per mode, the polynomials that vanish at both ends.
    energy = axial.stiffness + flawed_modes.decay_per_mm[:, None, None] ** 2 * axial.mass
    inverse = np.linalg.inv(energy[:, 2:, 2:])
    interior = inverse @ loads[:, 2:]
    end_energy = energy[:, :2, :2] - energy[:, :2, 2:] @ inverse @ energy[:, 2:, :2]
    end_loads = np.concatenate((loads[:, :2] - energy[:, :2, 2:] @ interior).swapaxes(0, 1))

    system = np.block([[np.diag(end_energy[:, row, column]) for column in (0, 1)] for row in (0, 1)])
    system += scipy.linalg.block_diag(*_compute_end_admittances(extrusion, space, mu_r, flawed_modes))
    end_potentials = scipy.linalg.cho_solve(scipy.linalg.cho_factor(system, overwrite_a=True), end_loads)
    scattered = end_loads.T @ end_potentials + np.tensordot(loads[:, 2:], interior, axes=([0, 1], [0, 1]))
    matrix: Floats = (mu_r - 1) * (gram_matrix + (mu_r - 1) * scattered)
    return matrix


class _AxialBasis:
    """Polynomials between `ends_mm`. The first two are linear, and the others vanish at both ends."""

    def __init__(self, ends_mm: tuple[float, float]) -> None:
        polynomials = [Legendre([0.5, -0.5], ends_mm), Legendre([0.5, 0.5], ends_mm)]
        polynomials += [
            Legendre.basis(degree, ends_mm) - Legendre.basis(degree - 2, ends_mm)
            for degree in range(2, AXIAL_ORDER + 1)
        ]
        nodes, weights = leggauss(AXIAL_ORDER + 1)
        self.points_mm = np.interp(nodes, [-1, 1], ends_mm)
        self.weights_mm = weights * (ends_mm[1] - ends_mm[0]) / 2
        values = np.array([polynomial(self.points_mm) for polynomial in polynomials])
        derivatives = np.array([polynomial.deriv()(self.points_mm) for polynomial in polynomials])
        self.weighted_values = values * self.weights_mm
        self.weighted_derivatives = derivatives * self.weights_mm
        self.mass = self.weighted_values @ values.T
        self.stiffness = self.weighted_derivatives @ derivatives.T


class _PlanarModes:
    """Eigenmodes of the 2D mesh: potentials that keep their shape along the axis and decay exponentially."""

    def __init__(self, space: Any, mu_r_by_region: dict[str, float]) -> None:
        trial, test = space.TnT()
        mu_r = space.mesh.MaterialCF(mu_r_by_region, default=1)
        stiffness = _assemble_sparse(ng.BilinearForm(mu_r * ng.grad(trial) * ng.grad(test) * ng.dx))
        self.mass = _assemble_sparse(ng.BilinearForm(mu_r * trial * test * ng.dx))
        # One outer corner is grounded. Otherwise the constant mode would not decay.
        corner_index = max(space.mesh.vertices, key=lambda vertex: sum(vertex.point)).nr
        grounded = stiffness.toarray()
        grounded[corner_index, corner_index] *= 2
        eigenvalues, self.shapes = scipy.linalg.eigh(grounded, self.mass.toarray(), overwrite_a=True)
        self.decay_per_mm = np.sqrt(eigenvalues)


def _compute_end_admittances(
    extrusion: ExtrudedMesh, space: Any, mu_r: float, flawed_modes: _PlanarModes
) -> list[Floats]:
    """Return, for each end, the flux into the region beyond it per unit amplitude of each flawed mode."""
    sound_modes = _PlanarModes(space, {} if extrusion.steel_mm else {"steel": mu_r, "flaw": mu_r})
    change_of_basis = (sound_modes.mass @ sound_modes.shapes).T @ flawed_modes.shapes

    def project_admittance(admittance: Floats) -> Floats:
        scaled: Floats = change_of_basis * np.sqrt(admittance)[:, None]
        return np.asarray(scaled.T @ scaled)

    decay_per_mm = sound_modes.decay_per_mm
    if extrusion.steel_mm is None:
        return [project_admittance(decay_per_mm)] * 2
    # For each mode, a layer of steel backed by air acts like a terminated transmission line.
    layers = [np.tanh(decay_per_mm * steel_mm) for steel_mm in extrusion.steel_mm]
    return [project_admittance(mu_r * decay_per_mm * (1 + mu_r * layer) / (mu_r + layer)) for layer in layers]


def _assemble_loads(
    extrusion: ExtrudedMesh, space: Any, axial: _AxialBasis, compute_gradients: GradientFunction
) -> tuple[Floats, Floats]:
    """Integrate each field's gradient over the flaw, against the basis functions' and the fields' gradients.

    The results are (axial polynomials, 2D basis functions, fields) and (fields, fields).
    """
    quadrature = ng.comp.IntegrationRuleSpace(extrusion.mesh, order=PLANAR_ORDER, definedon="flaw")
    over_flaw = ng.dx("flaw", intrules=quadrature.GetIntegrationRules())
    sample, test = quadrature.TrialFunction(), space.TestFunction()
    values, *derivatives = (
        _assemble_sparse(ng.BilinearForm(sample * term * over_flaw)) for term in (test, *ng.grad(test))
    )
    area_mm2, *moments = (
        np.array(ng.LinearForm(factor * quadrature.TestFunction() * over_flaw).Assemble().vec)
        for factor in (1, ng.x, ng.y)
    )
    planar_points_mm = np.column_stack(moments) / area_mm2[:, None]

    planar_terms, axial_terms, gram_matrix = [], [], np.zeros(1)
    for position_mm, weight_mm in zip(axial.points_mm, axial.weights_mm, strict=True):
        gradient = compute_gradients(np.insert(planar_points_mm, extrusion.axis, position_mm, axis=1))
        along_mesh_x, along_mesh_y = np.delete(gradient, extrusion.axis, axis=0)
        planar_terms.append(derivatives[0] @ along_mesh_x + derivatives[1] @ along_mesh_y)
        axial_terms.append(values @ gradient[extrusion.axis])
        weighted = np.concatenate(gradient * np.sqrt(weight_mm * area_mm2)[:, None])
        gram_matrix = gram_matrix + weighted.T @ weighted
    loads = np.tensordot(axial.weighted_values, planar_terms, 1) + np.tensordot(
        axial.weighted_derivatives, axial_terms, 1
    )
    return loads, gram_matrix


def _assemble_sparse(form: Any) -> Any:
    matrix = form.Assemble().mat
    return scipy.sparse.csr_array(tuple(np.array(array) for array in matrix.CSR()), shape=matrix.shape)
