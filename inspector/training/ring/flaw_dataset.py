"""The flaws that the ring's models are trained on, and their cached finite-element solutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from joblib import delayed

from inspector.training.cache import load_or_compute
from inspector.training.parallel import map_parallel
from inspector.training.ring import paper_dataset
from inspector_models.flaw import Flaw, FlawShape
from inspector_models.physics.ring.conditions import compute_mu_r_range
from inspector_models.physics.ring.crack import LINK_MM, AnyFlawResponse, assemble_response, split_flaw
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.rig import RingRig
from inspector_models.solver.ring import solve_flaw, solve_head
from inspector_models.tensor_layouts import DEPTH_FRACTIONS

SHAPES: tuple[FlawShape, ...] = ("rectangle", "semioval", "triangle", "combination")
SHAPE_PROBABILITIES = (0.7, 0.1, 0.1, 0.1)
FIELD_DEPTH_FRACTION_RANGE = (0.15, 1.0)  # of the wall thickness
THROUGH_WALL_PROBABILITY = 0.1
FAR_SIDE_PROBABILITY = 0.4


@dataclass(frozen=True)
class Specimen:
    """A flaw in steel of relative permeability `mu_r`."""

    flaw: Flaw
    mu_r: float


@dataclass(frozen=True)
class SolvedSpecimen:
    """A specimen with its finite-element solution, `response`."""

    flaw: Flaw
    mu_r: float
    response: AnyFlawResponse


def draw_slot(rig: RingRig, index: int) -> Specimen:
    """Return a random slot of any profile, 3 to 10 mm long, in the plate of `rig`. `index` is the seed."""
    rng = np.random.default_rng([1, index])
    mu_r = round(draw_mu_r(rig, rng))
    length_mm, width_mm = round(rng.uniform(3, 10), 2), round(rng.uniform(0.1, 0.5), 2)
    if rng.random() < THROUGH_WALL_PROBABILITY:
        return Specimen(Flaw("rectangle", length_mm, width_mm, rig.plate_thickness_mm), mu_r)
    flaw = Flaw(
        SHAPES[rng.choice(len(SHAPES), p=SHAPE_PROBABILITIES)],
        length_mm,
        width_mm,
        depth_mm=round(rng.uniform(0.15, 0.93) * rig.plate_thickness_mm, 2),
        side="far" if rng.random() < FAR_SIDE_PROBABILITY else "near",
        break_fraction=round(rng.uniform(0.3, 0.7), 2),
        elliptical=True,
    )
    return Specimen(flaw, mu_r)


def draw_outlier(rig: RingRig, index: int) -> Specimen:
    """Return a pit, a crack, or a slot at or beyond the limits of the typical sizes.

    `index` is the seed, and also cycles through those kinds.
    """
    rng = np.random.default_rng([4, index])
    slot = _draw_rectangle(rig, rng, depth_fraction_range=(0.15, 0.9))
    diameter_mm = round(rng.uniform(1, 6), 2)
    flaws = [
        replace(slot, shape="hole", length_mm=diameter_mm, width_mm=diameter_mm),
        replace(slot, length_mm=round(rng.uniform(10, LINK_MM), 2)),
        replace(slot, length_mm=10.0 * rng.integers(3, 13).item()),
        replace(slot, shape="hole", length_mm=diameter_mm, width_mm=diameter_mm),
        replace(_draw_rectangle(rig, rng, (0.88, 0.985)), width_mm=round(rng.uniform(0.08, 0.6), 2)),
        replace(_draw_rectangle(rig, rng, (0.08, 0.3)), length_mm=round(rng.uniform(2, 11), 2)),
        replace(slot, length_mm=round(rng.uniform(2, 4), 2), width_mm=round(rng.uniform(0.06, 0.7), 2)),
    ]
    return Specimen(flaws[index % len(flaws)], round(draw_mu_r(rig, rng)))


def draw_mu_r(rig: RingRig, rng: np.random.Generator) -> float:
    """Return a relative permeability, log-uniform over the range that the models of `rig` must cover."""
    return float(np.exp(rng.uniform(*np.log(compute_mu_r_range(rig)))))


def make_paper_slot(rig: RingRig, depth_fraction: float) -> Specimen:
    """Return the ring paper's slot in the nominal steel of `rig`, through `depth_fraction` of the wall."""
    return Specimen(paper_dataset.make_slot(rig, depth_fraction), rig.plate_mu_r)


def make_guaranteed_slot(
    rig: RingRig, depth_fraction: float, side: Literal["near", "far"] = "far"
) -> Specimen:
    """Return the slot that must be detected wherever steel counts as inspected.

    It opens to `side` of the plate, and reaches through `depth_fraction` of the wall.
    """
    return Specimen(replace(paper_dataset.make_slot(rig, depth_fraction), side=side), rig.plate_mu_r)


def load_head_response(rig: RingRig, cache_directory: Path) -> HeadResponse:
    """Return the solution for the head of `rig` over sound steel, solving it unless it is cached."""
    return load_or_compute(cache_directory, solve_head, rig)


def solve_specimens(
    rig: RingRig, specimens: Sequence[Specimen], cache_directory: Path
) -> list[SolvedSpecimen]:
    """Return the solutions of `specimens` in order, solving in parallel those that are not cached."""
    return map_parallel(
        "Solving flaws", [delayed(_solve_specimen)(rig, specimen, cache_directory) for specimen in specimens]
    )


def solve_field_slots(
    rig: RingRig, slot_count: int, cache_directory: Path, first_index: int = 0
) -> list[SolvedSpecimen]:
    """Draw and solve `slot_count` rectangular slots of the documented field conditions.

    Their seeds start at `first_index`. They are for calibrating probabilities and for qualification; no
    network is trained on them.
    """
    return solve_specimens(
        rig, [_draw_field_slot(rig, first_index + index) for index in range(slot_count)], cache_directory
    )


def solve_paper_plate(rig: RingRig, cache_directory: Path) -> paper_dataset.PaperPlate:
    """Solve the head of `rig` and the paper's four slots, from which all of the paper's cases follow."""
    slots = [paper_dataset.make_slot(rig, depth_fraction) for depth_fraction in DEPTH_FRACTIONS]
    jobs = [
        delayed(load_or_compute)(cache_directory, solve_flaw, rig, slot, rig.plate_mu_r) for slot in slots
    ]
    return paper_dataset.PaperPlate(
        load_head_response(rig, cache_directory), map_parallel("Solving the slots", jobs)
    )


def _draw_field_slot(rig: RingRig, index: int) -> Specimen:
    rng = np.random.default_rng([5, index])
    return Specimen(_draw_rectangle(rig, rng, FIELD_DEPTH_FRACTION_RANGE), round(draw_mu_r(rig, rng)))


def _draw_rectangle(
    rig: RingRig, rng: np.random.Generator, depth_fraction_range: tuple[float, float]
) -> Flaw:
    depth_fraction = rng.uniform(*depth_fraction_range)
    # A thinner remaining ligament could be neither machined nor distinguished from a through-wall slot.
    is_through = depth_fraction > 0.985
    return Flaw(
        "rectangle",
        length_mm=round(rng.uniform(3, 10), 2),
        width_mm=round(rng.uniform(0.1, 0.5), 2),
        depth_mm=rig.plate_thickness_mm if is_through else round(depth_fraction * rig.plate_thickness_mm, 2),
        side="far" if rng.random() < 0.5 and not is_through else "near",
    )


def _solve_specimen(rig: RingRig, specimen: Specimen, cache_directory: Path) -> SolvedSpecimen:
    part_responses = [
        load_or_compute(cache_directory, solve_flaw, rig, part, specimen.mu_r)
        for part in split_flaw(specimen.flaw).values()
    ]
    return SolvedSpecimen(specimen.flaw, specimen.mu_r, assemble_response(part_responses))
