"""The machined slot that calibrations and function checks use. docs/reference-slot.svg is its drawing."""

from dataclasses import replace

from inspector_models.errors import InputError
from inspector_models.flaw import STOCK_FLAWS, Flaw

REFERENCE_SLOT = STOCK_FLAWS["rectangle"]  # Dimensioned for the reference rig's 2 mm wall.
DEFAULT_DEPTH_FRACTION = 0.5  # Of the wall thickness.
# The models are most accurate in these ranges. A shallower slot has a weak signal, and a deeper slot's signal
# depends strongly on the thickness of the remaining steel.
LENGTH_RANGE_MM = (4.0, 10.0)
WIDTH_RANGE_MM = (0.15, 0.6)
DEPTH_FRACTION_RANGE = (0.3, 0.7)


def build_reference_slot(
    wall_mm: float,
    length_mm: float | None = None,
    width_mm: float | None = None,
    depth_mm: float | None = None,
) -> Flaw:
    """Return the reference slot for a wall of thickness `wall_mm`.

    `length_mm`, `width_mm` and `depth_mm` are measured dimensions, which replace those of the drawing.
    """
    slot = replace(
        REFERENCE_SLOT,
        length_mm=REFERENCE_SLOT.length_mm if length_mm is None else length_mm,
        width_mm=REFERENCE_SLOT.width_mm if width_mm is None else width_mm,
        depth_mm=DEFAULT_DEPTH_FRACTION * wall_mm if depth_mm is None else depth_mm,
    )
    depth_range_mm = tuple(fraction * wall_mm for fraction in DEPTH_FRACTION_RANGE)
    for dimension, size_mm, (min_mm, max_mm) in (
        ("length", slot.length_mm, LENGTH_RANGE_MM),
        ("width", slot.width_mm, WIDTH_RANGE_MM),
        ("depth", slot.depth_mm, depth_range_mm),
    ):
        if not min_mm <= size_mm <= max_mm:
            raise InputError(
                f"the slot's {dimension} is out of range",
                code="invalid_option",
                expected=f"{min_mm:g} to {max_mm:g} mm",
                actual=f"{size_mm:g} mm",
            )
    return slot
