"""Finite-element solver for a flaw in a wide plate that a yoke magnetises uniformly in its plane.

The field is H = H_yoke - grad(u), and only the flaw's potential u is solved for. The missing steel is its
source: div(mu grad(u)) = div((mu - mu_plate) H_yoke). Every flaw is symmetric in x, so only half is meshed.
"""

from pathlib import Path
from typing import Any

import ngsolve
import numpy as np
from netgen import occ

from inspector_models.arrays import Floats
from inspector_models.flaw import STOCK_FLAWS, Flaw
from inspector_models.physics.optic.response import (
    STOCK_DIR,
    STOCK_NAMES,
    OpticResponse,
    apply_spectral_filter,
    compute_wavenumbers,
)
from inspector_models.rig import OpticRig, load_reference_rig

MU_0_UT_PER_A_PER_M = 0.4 * np.pi
BOUNDARY_DISTANCE_MM = 50.0  # to the outer boundary, where the flaw's potential is set to zero
ELEMENT_ORDER = 3
MESH_GRADING = 0.5
STEP_MM = 0.0625
HEIGHT_MM = 0.1  # the minimum height at which a grid of STEP_MM resolves the field
OUTPUT_GRID_SIZE = 320
SAMPLED_GRID_SIZE = 512  # larger than the output, so that the Fourier transform's wrap-around is cropped off


def solve_optic_response(flaw: Flaw, rig: OpticRig) -> OpticResponse:
    """Solve `flaw` in the plate of `rig`, once with the field across the flaw and once along it."""
    mesh = _build_half_mesh(flaw, rig.plate_thickness_mm)
    axis_mm = (np.arange(SAMPLED_GRID_SIZE) - (SAMPLED_GRID_SIZE - 1) / 2) * STEP_MM
    x_mm, y_mm = np.meshgrid(axis_mm[axis_mm > 0], axis_mm)
    surface_points = mesh(x_mm.ravel(), y_mm.ravel(), np.zeros(x_mm.size))
    grids = []
    # The potential is odd in x for a field across the flaw, and even for a field along it.
    for axis, dirichlet_faces, parity in ((0, "far|mirror", -1), (1, "far", 1)):
        half = _solve_potential(mesh, rig.plate_mu_r, axis, dirichlet_faces)(surface_points).reshape(
            x_mm.shape
        )
        grids.append(_compute_bz_above_surface(np.hstack([parity * half[:, ::-1], half])))
    return OpticResponse(np.stack(grids), STEP_MM, HEIGHT_MM)


def write_stock_responses(output_directory: Path = STOCK_DIR) -> None:
    """Solve the stock flaws into `output_directory`, in the ring's plate, which the demo uses for both."""
    rig = load_reference_rig()
    plate = {"plate_thickness_mm": rig.ring.plate_thickness_mm, "plate_mu_r": rig.ring.plate_mu_r}
    for name in STOCK_NAMES:
        response = solve_optic_response(STOCK_FLAWS[name], rig.optic.model_copy(update=plate))
        response.save(output_directory / f"{name}.npz")


def build_flaw_solid(flaw: Flaw, plate_thickness_mm: float) -> Any:
    """Return the volume of `flaw`, with x across it and y along it.

    The plate extends from z = -`plate_thickness_mm` to z = 0.
    """
    opening_z_mm, inward = (0.0, -1.0) if flaw.side == "near" else (-plate_thickness_mm, 1.0)
    if flaw.shape == "hole":
        return occ.Cylinder(
            occ.Pnt(0, 0, opening_z_mm), occ.Dir(0, 0, inward), r=flaw.width_mm / 2, h=flaw.depth_mm
        )
    corners = [
        occ.Pnt(-flaw.width_mm / 2, along_mm, opening_z_mm + inward * depth_mm)
        for along_mm, depth_mm in flaw.compute_profile_mm()
    ]
    edges = [occ.Segment(start, end) for start, end in zip(corners, corners[1:] + corners[:1], strict=True)]
    return occ.Face(occ.Wire(edges)).Extrude(occ.Vec(flaw.width_mm, 0, 0))


def _build_half_mesh(flaw: Flaw, thickness_mm: float) -> Any:
    def build_layer(bottom_mm: float, top_mm: float) -> Any:
        return occ.Box(
            occ.Pnt(0, -BOUNDARY_DISTANCE_MM, bottom_mm),
            occ.Pnt(BOUNDARY_DISTANCE_MM, BOUNDARY_DISTANCE_MM, top_mm),
        )

    plate = build_layer(-thickness_mm, 0)
    void = build_flaw_solid(flaw, thickness_mm) * plate
    steel = plate - void
    void.mat("flaw")
    steel.mat("steel")
    void.faces.maxh = min(0.6, flaw.length_mm / 3)
    # The field is singular along the edges of the flaw's opening, directly under the film.
    void.edges[occ.Z > -1e-6].maxh = min(0.15, flaw.length_mm / 8)
    domain = occ.Glue(
        [
            steel,
            void,
            build_layer(0, BOUNDARY_DISTANCE_MM),
            build_layer(-thickness_mm - BOUNDARY_DISTANCE_MM, -thickness_mm),
        ]
    )
    for face in domain.faces:
        x_mm, y_mm, z_mm = face.center
        if x_mm < 1e-6:
            face.name = "mirror"
        elif max(x_mm, abs(y_mm), abs(z_mm)) > BOUNDARY_DISTANCE_MM - 1e-6:
            face.name = "far"
    mesh = ngsolve.Mesh(
        occ.OCCGeometry(domain).GenerateMesh(maxh=BOUNDARY_DISTANCE_MM / 2, grading=MESH_GRADING)
    )
    mesh.Curve(ELEMENT_ORDER)
    return mesh


def _solve_potential(mesh: Any, mu_r: float, axis: int, dirichlet_faces: str) -> Any:
    """Return u in mm A/m for a yoke field of 1 A/m along `axis`, with u = 0 on `dirichlet_faces`."""
    space = ngsolve.H1(mesh, order=ELEMENT_ORDER, dirichlet=dirichlet_faces)
    trial, test = space.TnT()
    mu = mesh.MaterialCF({"steel": mu_r}, default=1)
    energy = mu * ngsolve.grad(trial) * ngsolve.grad(test) * ngsolve.dx
    stiffness = ngsolve.BilinearForm(energy, symmetric=True).Assemble()
    source = ngsolve.LinearForm((1 - mu_r) * ngsolve.grad(test)[axis] * ngsolve.dx("flaw")).Assemble()
    potential = ngsolve.GridFunction(space)
    potential.vec.data = stiffness.mat.Inverse(space.FreeDofs(), inverse="sparsecholesky") * source.vec
    return potential


def _compute_bz_above_surface(surface_potential: Floats) -> Floats:
    """Return Bz at HEIGHT_MM by upward continuation, which is exact and smoother than the mesh's gradient."""
    margin = (SAMPLED_GRID_SIZE - OUTPUT_GRID_SIZE) // 2
    edge_distance = np.minimum(np.arange(SAMPLED_GRID_SIZE), np.arange(SAMPLED_GRID_SIZE)[::-1])
    taper = np.sin(np.pi / 2 * np.minimum(1, 2 * edge_distance / margin)) ** 2
    wavenumbers_per_mm = compute_wavenumbers(SAMPLED_GRID_SIZE) / STEP_MM
    hz = apply_spectral_filter(
        surface_potential * np.outer(taper, taper),
        wavenumbers_per_mm * np.exp(-wavenumbers_per_mm * HEIGHT_MM),
    )
    return MU_0_UT_PER_A_PER_M * hz[margin:-margin, margin:-margin]
