"""Solves a flaw once for all head positions, and reduces it to a few equivalent poles in sound steel.

The flaw is solved for a set of probe fields. Everything above the plate acts as a distribution of magnetic
charges, so a cloud of point charges spans the field of the rod and the sensors at any position and lift-off.
Three uniform fields complete the set.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from inspector_models.arrays import Floats, Ints
from inspector_models.flaw import Flaw
from inspector_models.physics.ring.response import DEPTH_LEVELS, FlawResponse
from inspector_models.rig import RingRig
from inspector_models.solver.ring.scattering import build_extruded_mesh, compute_scattering_matrix

LOG2_CHARGE_COUNT = 10
MIN_HEIGHT_CLEARANCES = 0.6
MAX_HEIGHT_RING_RADII = 2.0
LATERAL_SPREAD_HEIGHTS = 2.5
# Only an in-plane field reaches a flaw from a distance, so it is weighted like many charges. A uniform field
# normal to the plate can only be the ambient field, which the steel does not amplify.
UNIFORM_FIELD_WEIGHTS = (10.0, 10.0, 0.1)

MAX_BASIS_SIZE = 160
BASIS_TOLERANCE = 1e-5
LOG2_SAMPLE_COUNT = 9
MAX_POLE_COUNT = 112
POLE_TOLERANCE = 1e-4  # relative residual of the poles' fit to the probes' responses
SITE_MARGIN_WALLS = 0.05
# The approximate error of the head's tables, in mm times the field. It regularises the fit: poles that relied
# on smaller differences between their potentials would amplify this error.
TABLE_ERROR_MM = 1e-4


@dataclass(frozen=True)
class ProbeFields:
    """Fields that each consist of a charge, its image in the plate's far face, and a uniform field.

    Higher-order images are equivalent to higher charges, so they would not enlarge the span.
    """

    charges_mm: Floats  # (2, probes, 3)
    strengths: Floats  # (2, probes)
    uniform_fields: Floats  # (probes, 3)

    @classmethod
    def from_flaw(cls, rig: RingRig, flaw: Flaw, mu_r: float) -> Self:
        """Return probes that span the fields of `rig` at `flaw`, in steel of permeability `mu_r`."""
        # An unscrambled Sobol sequence fills the space uniformly and is deterministic.
        along, left, up = qmc.Sobol(3, scramble=False).random_base2(LOG2_CHARGE_COUNT).T
        min_height_mm = MIN_HEIGHT_CLEARANCES * min(rig.rod_gap_mm, rig.sensor_height_mm)
        height_mm = min_height_mm * (MAX_HEIGHT_RING_RADII * rig.sensor_radius_mm / min_height_mm) ** up
        spread_mm = LATERAL_SPREAD_HEIGHTS * height_mm
        along_mm = (2 * along - 1) * (flaw.length_mm / 2 + spread_mm)
        left_mm = (2 * left - 1) * (flaw.width_mm / 2 + spread_mm)
        heights_mm = (height_mm, -2 * rig.plate_thickness_mm - height_mm)
        charges_mm = np.array([np.column_stack([along_mm, left_mm, z_mm]) for z_mm in heights_mm])

        # A high charge gives a field of about 1 at the flaw. The lowest charges have less weight, because the
        # rod's rim is a smooth line of them and no sensor is that close.
        strength = height_mm**2 * height_mm / (height_mm + rig.sensor_height_mm)
        strengths = np.outer([1, (mu_r - 1) / (mu_r + 1)], strength)
        uniform_fields = np.zeros((len(strength), 3))
        uniform_fields[:3], strengths[:, :3] = np.diag(UNIFORM_FIELD_WEIGHTS), 0
        return cls(charges_mm, strengths, uniform_fields)

    def select_probes(self, indices: Ints) -> Self:
        """Return the probes at `indices`."""
        return type(self)(
            self.charges_mm[:, indices], self.strengths[:, indices], self.uniform_fields[indices]
        )

    def compute_potentials(self, points_mm: Floats) -> Floats:
        """Return the potentials (points, probes) at `points_mm` (points, 3)."""
        distances_mm = np.sqrt(np.sum(self._compute_offsets_mm(points_mm) ** 2, axis=0))
        potentials: Floats = np.sum(self.strengths / distances_mm, axis=1) + points_mm @ self.uniform_fields.T
        return potentials

    def compute_gradients(self, points_mm: Floats) -> Floats:
        """Return the potentials' gradients (3, points, probes) at `points_mm` (points, 3)."""
        offsets_mm = self._compute_offsets_mm(points_mm)
        distances_mm2 = np.sum(offsets_mm**2, axis=0)
        falloff = self.strengths / (distances_mm2 * np.sqrt(distances_mm2))
        gradients: Floats = self.uniform_fields.T[:, None] - np.sum(offsets_mm * falloff, axis=2)
        return gradients

    def _compute_offsets_mm(self, points_mm: Floats) -> Floats:
        """Return the vectors (3, points, 2, probes) from each charge to each of `points_mm`."""
        return points_mm.T[:, :, None, None] - np.moveaxis(self.charges_mm, -1, 0)[:, None]


def solve_flaw(rig: RingRig, flaw: Flaw, mu_r: float) -> FlawResponse:
    """Solve `flaw` in the plate of `rig` with permeability `mu_r`, for any pose and lift-off.

    Uses one thread. Raises ValueError if the flaw does not fit in the plate.
    """
    wall_mm = rig.plate_thickness_mm
    _require_valid_flaw(flaw, wall_mm, mu_r)
    with threadpool_limits(1):
        probes = ProbeFields.from_flaw(rig, flaw, mu_r)
        basis_indices, coefficients = _select_basis(
            probes.compute_gradients(_sample_points_mm(flaw, wall_mm))
        )
        scattering = compute_scattering_matrix(
            build_extruded_mesh(flaw, wall_mm), mu_r, probes.select_probes(basis_indices).compute_gradients
        )

        # In these coordinates, the signal between two probes is the dot product of their columns.
        eigenvalues, eigenvectors = np.linalg.eigh(scattering)
        eigenvalues = np.maximum(eigenvalues, 0)
        responses = (eigenvectors * np.sqrt(eigenvalues)).T @ coefficients
        sites_mm, levels = _build_candidate_sites(flaw, wall_mm)
        potentials = probes.compute_potentials(np.column_stack([sites_mm, -DEPTH_LEVELS[levels] * wall_mm]))
        site_indices, weights = _fit_poles(potentials, responses)
    return FlawResponse(
        flaw, mu_r, wall_mm, sites_mm[site_indices], levels[site_indices], weights.T @ weights
    )


def _require_valid_flaw(flaw: Flaw, wall_mm: float, mu_r: float) -> None:
    if not (flaw.length_mm > 0 and flaw.width_mm > 0 and 0 < flaw.depth_mm <= wall_mm):
        raise ValueError(
            f"the flaw must have a positive length and width, and a depth within the {wall_mm:g} mm wall, "
            f"got {flaw}"
        )
    if not mu_r > 1:
        raise ValueError(f"mu_r must be greater than 1, got {mu_r:g}")


def _sample_points_mm(flaw: Flaw, wall_mm: float) -> Floats:
    """Return points in the flaw's bounding box, densest at the top, where the field is strongest."""
    along, left, down = qmc.Sobol(3, scramble=False).random_base2(LOG2_SAMPLE_COUNT).T
    depth_mm = flaw.depth_mm * down**2
    z_mm = -depth_mm if flaw.side == "near" else flaw.depth_mm - depth_mm - wall_mm
    return np.column_stack([(along - 0.5) * flaw.length_mm, (left - 0.5) * flaw.width_mm, z_mm])


def _select_basis(gradients: Floats) -> tuple[Ints, Floats]:
    """Return the indices of a basis of probes, by pivoted QR, and every probe's coefficients in it."""
    triangle, pivots = scipy.linalg.qr(np.concatenate(gradients), mode="r", pivoting=True)
    pivot_norms = np.abs(np.diag(triangle))
    rank = min(MAX_BASIS_SIZE, int(np.sum(pivot_norms > BASIS_TOLERANCE * pivot_norms[0])))
    coefficients = scipy.linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank])
    return pivots[:rank], coefficients[:, np.argsort(pivots)]


def _build_candidate_sites(flaw: Flaw, wall_mm: float) -> tuple[Floats, Ints]:
    """Return the positions and depth levels of a grid slightly larger than `flaw`, with the centre first."""
    half_sizes_mm = np.array([flaw.length_mm, flaw.width_mm]) / 2 + SITE_MARGIN_WALLS * wall_mm
    counts = (13, 13) if flaw.shape == "hole" else (51, 3)
    lines_mm = [np.linspace(-half, half, count) for half, count in zip(half_sizes_mm, counts, strict=True)]
    grid_mm = np.column_stack([axis.ravel() for axis in np.meshgrid(*lines_mm)])
    grid_mm = grid_mm[np.argsort(np.linalg.norm(grid_mm, axis=1))]
    return np.tile(grid_mm, (len(DEPTH_LEVELS), 1)), np.repeat(np.arange(len(DEPTH_LEVELS)), len(grid_mm))


def _fit_poles(potentials: Floats, responses: Floats) -> tuple[Ints, Floats]:
    """Return the indices of the sites whose `potentials` best fit `responses`, and the fitted weights.

    The selection is greedy: each step adds the site that reduces the residual most.
    """
    # Only potential differences matter, so the first site is the reference.
    differences = potentials - potentials[0]
    regularization = TABLE_ERROR_MM**2 * potentials.shape[1]
    site_residuals, response_residuals = differences.copy(), responses.copy()
    correlations = site_residuals @ response_residuals.T
    selected: list[int] = []
    while len(selected) < MAX_POLE_COUNT - 1:
        squared_norms = np.einsum("ij,ij->i", site_residuals, site_residuals) + regularization
        scores = np.einsum("ij,ij->i", correlations, correlations) / squared_norms
        scores[selected] = 0
        selected.append(int(np.argmax(scores)))
        direction = site_residuals[selected[-1]] / np.linalg.norm(site_residuals[selected[-1]])
        site_projections, response_projections = site_residuals @ direction, response_residuals @ direction
        site_residuals -= np.outer(site_projections, direction)
        response_residuals -= np.outer(response_projections, direction)
        correlations -= np.outer(site_projections, response_projections)
        if np.linalg.norm(response_residuals) < POLE_TOLERANCE * np.linalg.norm(responses):
            break
    design = differences[selected]
    weights = np.linalg.solve(
        design @ design.T + regularization * np.eye(len(design)), design @ responses.T
    ).T
    return np.array([0, *selected]), np.column_stack([-weights.sum(axis=1), weights])
