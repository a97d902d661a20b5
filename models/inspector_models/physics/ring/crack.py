"""Cracks of any length, composed from two solved slots.

A crack is a chain of slots (links), each of which overlaps the next by half. The sum of the links counts
every overlap twice, so the overlaps are subtracted. This omits only the interaction of parts that are more
than one overlap apart, which is a few per cent unless the crack goes through the wall.
"""

from dataclasses import dataclass, replace

import numpy as np

from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import STOCK_FLAWS, Flaw, Planted
from inspector_models.physics.ring.response import FlawResponse, load_stock_flaw
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT

OVERLAP_MM = 10.0
LINK_MM = 2 * OVERLAP_MM
OFFSET_DECIMALS = 9  # of a millimetre, so that rounding errors do not make equal offsets differ


@dataclass(frozen=True)
class CrackResponse:
    """The responses of two slots with a crack's cross-section, of lengths LINK_MM and OVERLAP_MM."""

    link: FlawResponse
    overlap: FlawResponse


AnyFlawResponse = FlawResponse | CrackResponse


def split_flaw(flaw: Flaw) -> dict[str, Flaw]:
    """Return the parts to solve, by file name suffix: `flaw` itself, or a crack's link and overlap."""
    if flaw.length_mm <= LINK_MM:
        return {"": flaw}
    return {"-link": replace(flaw, length_mm=LINK_MM), "-overlap": replace(flaw, length_mm=OVERLAP_MM)}


def assemble_response(parts: list[FlawResponse]) -> AnyFlawResponse:
    """Return a flaw's response from its solved `parts`, in the order of `split_flaw`."""
    return CrackResponse(*parts) if len(parts) > 1 else parts[0]


def load_stock_response(name: str) -> AnyFlawResponse:
    """Return the shipped response of `STOCK_FLAWS[name]` in the reference rig's plate."""
    return assemble_response([load_stock_flaw(name + suffix) for suffix in split_flaw(STOCK_FLAWS[name])])


def build_slot_chain(length_mm: float) -> list[tuple[float, float, int]]:
    """Return the length in mm, centre position in mm and sign of each slot in a crack of `length_mm`.

    `length_mm` is rounded to a multiple of OVERLAP_MM. Positions are relative to the crack's centre.
    """
    link_count = max(1, round(length_mm / OVERLAP_MM) - 1)
    positions_mm = (np.arange(2 * link_count - 1) - (link_count - 1)) * OVERLAP_MM / 2
    return [
        (OVERLAP_MM, position_mm, -1) if index % 2 else (LINK_MM, position_mm, 1)
        for index, position_mm in enumerate(positions_mm.tolist())
    ]


def compute_planted_field_ut(
    simulator: RingSimulator, response: AnyFlawResponse, planted: Planted, poses: Floats, ambient_ut: Floats
) -> Floats:
    """Return the field (n, 8, 3) that `planted`, a slot, pit or crack with `response`, adds to the readings.

    `poses` and `ambient_ut` are passed to `simulator.compute_flaw_field_ut`.
    """
    if isinstance(response, FlawResponse):
        return simulator.compute_flaw_field_ut(
            response, planted.x_mm, planted.y_mm, planted.angle_deg, poses, ambient_ut
        )
    total_ut = np.zeros((len(poses), SENSOR_COUNT, 3))
    chain = build_slot_chain(planted.flaw.length_mm)
    for part, sign in ((response.link, 1), (response.overlap, -1)):
        along_mm = np.array([position_mm for _, position_mm, part_sign in chain if part_sign == sign])
        centres_mm = np.outer(along_mm, rotate_vectors([1, 0], planted.angle_deg))
        centres_mm += np.array([planted.x_mm, planted.y_mm])
        offsets_mm = poses[:, None, :2] - centres_mm
        rows, columns = np.nonzero(np.linalg.norm(offsets_mm, axis=-1) < simulator.signal_radius_mm)
        # A raster along or across the crack passes all parts alike, so each relative pose is simulated once.
        relative_poses = np.column_stack([offsets_mm[rows, columns].round(OFFSET_DECIMALS), poses[rows, 2]])
        unique_poses, indices = np.unique(relative_poses, axis=0, return_inverse=True)
        field_ut = simulator.compute_flaw_field_ut(part, 0, 0, planted.angle_deg, unique_poses, ambient_ut)
        np.add.at(total_ut, rows, sign * field_ut[indices])
    return total_ut
