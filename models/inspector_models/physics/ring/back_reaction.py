"""The rod's back-reaction on a flaw: the flaw's own field, reflected by the rod's end face.

It weakens the signal of a flaw that opens under the rod and is not narrow compared with the rod's gap. The
end face is modelled as an equipotential plane (a magnetic mirror) over the part of the flaw that it covers.
"""

from functools import lru_cache

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.physics.ring.response import DEPTH_LEVELS, FlawResponse

WAVENUMBERS_PER_MM = np.geomspace(0.05, 30, 24)
DIRECTION_COUNT = 96
MIN_OVERLAP = 1e-4


def compute_back_reaction(
    response: FlawResponse, rod_radius_mm: float, gap_mm: float, radius_mm: Floats, potential: Floats
) -> Floats:
    """Return the change (n, poles) in the pole strengths of `response`.

    The rod has `rod_radius_mm` and ends `gap_mm` above the plate. `radius_mm` (n, poles) is each pole's
    distance from the rod's axis, and `potential` (n, poles) is the incident potential at the pole.
    """
    pole_overlap = (1 + np.tanh((rod_radius_mm - radius_mm) / gap_mm)) / 2
    # The rod's field is strong only under its face, so the mean is weighted towards the covered poles.
    overlap = np.sum(pole_overlap**2, axis=1) / (np.sum(pole_overlap, axis=1) + MIN_OVERLAP)
    change = np.zeros_like(potential)
    row_mask = overlap > MIN_OVERLAP
    if row_mask.any():
        modes, gains = _compute_reflection_modes(response, rod_radius_mm, gap_mm)
        loop_gains = overlap[row_mask, None] * gains
        change[row_mask] = -(potential[row_mask] @ modes * loop_gains / (1 + loop_gains)) @ modes.T
    return change


@lru_cache(maxsize=64)
def _compute_reflection_modes(
    response: FlawResponse, rod_radius_mm: float, gap_mm: float
) -> tuple[Floats, Floats]:
    """Return the eigenvectors of the reflection, as columns of pole strengths, and their gains."""
    factor, couplings = _compute_plane_wave_couplings(response)
    k = WAVENUMBERS_PER_MM
    # The flux that a mirror draws from a plane wave of potential on the plate, in excess of open air's.
    admittance = k * (1 / np.tanh(k * gap_mm) - 1)
    # A wave much longer than the rod's diameter is not reflected: it shifts the whole rod's potential.
    high_pass = 1 - np.exp(-((k * rod_radius_mm) ** 2))
    spectrum = admittance * high_pass * k**2 * np.log(k[1] / k[0]) / (2 * np.pi)
    gains, eigenvectors = np.linalg.eigh(np.tensordot(spectrum, couplings, axes=1))
    return factor @ eigenvectors, gains


@lru_cache(maxsize=16)
def _compute_plane_wave_couplings(response: FlawResponse) -> tuple[Floats, Floats]:
    """Return F with F @ F.T = `response.matrix`, and the coupling of F's columns at each wavenumber."""
    eigenvalues, eigenvectors = np.linalg.eigh(response.matrix)
    eigenvalues = np.maximum(eigenvalues, 0)
    factor = eigenvectors * np.sqrt(eigenvalues)
    angles_rad = np.arange(DIRECTION_COUNT) * np.pi / DIRECTION_COUNT
    along_wave_mm = response.poles_mm @ [np.cos(angles_rad), np.sin(angles_rad)]
    wall_mm = response.plate_thickness_mm
    depth_mm = DEPTH_LEVELS[response.levels, None] * wall_mm
    couplings = []
    for k in WAVENUMBERS_PER_MM:
        # The potential of a unit wave of flux into the top face. Almost no flux leaves the far face.
        decay = (np.exp(-k * depth_mm) + np.exp(k * (depth_mm - 2 * wall_mm))) / -np.expm1(-2 * k * wall_mm)
        phases = k * along_wave_mm
        waves = factor.T @ (np.hstack([np.cos(phases), np.sin(phases)]) * decay / (response.mu_r * k))
        couplings.append(waves @ waves.T / DIRECTION_COUNT)
    return factor, np.array(couplings)
