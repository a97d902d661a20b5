"""Finite-element solvers for the ring. The head over a sound plate and each flaw are solved separately."""

from pathlib import Path

from inspector_models.flaw import STOCK_FLAWS
from inspector_models.physics.ring.crack import split_flaw
from inspector_models.physics.ring.head_scaling import save_radius_table, scale_ring_radius
from inspector_models.physics.ring.response import HEAD_FILE, STOCK_DIR
from inspector_models.rig import load_reference_rig
from inspector_models.solver.ring.head import solve_head
from inspector_models.solver.ring.poles import solve_flaw
from inspector_models.validation import RADIUS_SCALE_RANGE

__all__ = ["solve_flaw", "solve_head", "write_stock_responses"]


def write_stock_responses(output_directory: Path = STOCK_DIR) -> None:
    """Solve the reference head, its radius table and every stock flaw into `output_directory`."""
    rig = load_reference_rig().ring
    output_directory.mkdir(parents=True, exist_ok=True)
    head = solve_head(rig)
    head.save(output_directory / HEAD_FILE)
    save_radius_table(
        head, [solve_head(scale_ring_radius(rig, scale)) for scale in RADIUS_SCALE_RANGE], output_directory
    )
    for name, flaw in STOCK_FLAWS.items():
        for suffix, part in split_flaw(flaw).items():
            solve_flaw(rig, part, rig.plate_mu_r).save(output_directory / f"{name}{suffix}.npz")
