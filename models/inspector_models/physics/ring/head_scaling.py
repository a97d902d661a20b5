"""Head responses for another coil strength or ring radius, derived from solved ones without the solver.

A real head differs from its drawing mainly in these two parameters.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.physics.ring.response import (
    STOCK_DIR,
    HeadResponse,
    compute_lagrange_weights,
    load_stock_head,
)
from inspector_models.rig import RingRig

RADII_FILE = "head-radii.npz"
READING_FIELDS = ("coil_ut", "slope_ut", "ambient_flat", "ambient_up")


def scale_coil_strength(head: HeadResponse, strength: float) -> HeadResponse:
    """Return `head` with its ampere-turns multiplied by `strength`. This is exact: the problem is linear."""
    return replace(
        head,
        rig=head.rig.model_copy(update={"coil_ampere_turns": strength * head.rig.coil_ampere_turns}),
        coil_ut=strength * head.coil_ut,
        slope_ut=strength * head.slope_ut,
        drive=head.drive * np.array([strength, 1, 1], np.float32),
    )


def scale_ring_radius(rig: RingRig, radius_scale: float) -> RingRig:
    """Return `rig` with its sensor radius multiplied by `radius_scale`."""
    return rig.model_copy(update={"sensor_radius_mm": round(radius_scale * rig.sensor_radius_mm, 6)})


def interpolate_stock_head(radius_scale: float) -> HeadResponse:
    """Return the reference head with its ring radius multiplied by `radius_scale`, from the shipped table.

    The potentials in the plate do not depend on the sensors' positions. The rod's reaction keeps its radial
    profile, and changes only by a factor.
    """
    head = load_stock_head()
    with np.load(STOCK_DIR / RADII_FILE) as table:
        weights = compute_radius_weights(table["radius_scale"], radius_scale)
        arrays = {name: np.tensordot(weights, table[name], axes=1) for name in (*READING_FIELDS, "reaction")}
    arrays["reaction"] = (head.reaction * arrays["reaction"]).astype(np.float32)
    return replace(head, rig=scale_ring_radius(head.rig, radius_scale), **arrays)


def compute_radius_weights(solved_scales: Floats, radius_scale: float) -> Floats:
    """Return the weights that interpolate values at the radius scales `solved_scales` to `radius_scale`."""
    # The rod's field decays with the third and fourth powers of the radius: nearly a parabola in radius**-2.
    return compute_lagrange_weights(solved_scales**-2.0, np.asarray(radius_scale**-2.0))


def save_radius_table(stock_head: HeadResponse, scaled_heads: list[HeadResponse], directory: Path) -> None:
    """Write RADII_FILE to `directory`. `scaled_heads` differ from `stock_head` only in their ring radius."""
    heads = [stock_head, *scaled_heads]
    np.savez_compressed(
        directory / RADII_FILE,
        radius_scale=[head.rig.sensor_radius_mm / stock_head.rig.sensor_radius_mm for head in heads],
        reaction=[_fit_reaction_factors(stock_head, head) for head in heads],
        allow_pickle=False,
        **{name: [getattr(head, name) for head in heads] for name in READING_FIELDS},
    )


def _fit_reaction_factors(stock_head: HeadResponse, scaled_head: HeadResponse) -> Floats:
    """Return the least-squares ratio of the reactions, per mu_r, lift-off, azimuthal order and axis."""
    resampled = np.apply_along_axis(
        lambda row: np.interp(stock_head.radius_mm, scaled_head.radius_mm, row), 3, scaled_head.reaction
    )
    # A flaw responds to the potential's gradient, not to its value.
    stock_steps, scaled_steps = np.diff(stock_head.reaction.astype(float), axis=3), np.diff(resampled, axis=3)
    numerator, denominator = (
        np.sum(stock_steps * steps, axis=(2, 3), keepdims=True) for steps in (scaled_steps, stock_steps)
    )
    factors: Floats = np.divide(numerator, denominator, out=np.ones_like(denominator), where=denominator > 0)
    return factors
