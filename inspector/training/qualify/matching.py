"""Compares a scan's defect records with its known defects: which are found, and how well they are sized.

In sizing, a miss or a missing value counts as wrong. Only values that the ground truth omits are not scored.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from inspector.analysis.scans import Analysis
from inspector.formats.ground_truth import KnownDefect
from inspector.messages import Defect
from inspector.numerics.matching import (
    DIFFERENCE_DECIMALS,
    build_flaw_geometry,
    find_gap_reason,
    match_defects,
)
from inspector.training.qualify.pod_curve import Proportion, estimate_proportion

DefectPair = tuple[KnownDefect, Defect | None]  # the record is None for a miss


@dataclass(frozen=True)
class Trial:
    """One scan: the defects `known` to be in the plate, and its `analysis`. `source` names it in reports."""

    known: list[KnownDefect]
    analysis: Analysis
    source: str = ""


class Match(BaseModel):
    """A known defect with its record (found), without one (missed), or a record alone (false call)."""

    source: str
    outcome: Literal["found", "missed", "false_call"]
    known: KnownDefect | None = None
    record: Defect | None = None
    gap: str | None = None  # the reason of the coverage gap that contains the known defect


class SizingAccuracy(BaseModel):
    """The proportions within each tolerance, and the 80th percentiles of the errors.

    A percentile is None if over 20 % of the defects have no measured value, or if none has a true value.
    """

    depth_within_0_1_mm: Proportion
    depth_within_0_2_mm: Proportion
    position_within_0_3_mm: Proportion
    angle_within_2_deg: Proportion
    length_within_0_5_mm: Proportion
    depth_error_p80_mm: float | None
    position_error_p80_mm: float | None
    angle_error_p80_deg: float | None
    length_error_p80_mm: float | None
    side_right: Proportion
    interval_holds: Proportion  # depth intervals that contain the true depth, of all known defects
    given_interval_holds: Proportion  # the same, of the records with an interval: this tests its calibration
    interval_median_width_mm: float | None


def match_trial(trial: Trial) -> list[Match]:
    """Return a match for each known defect of `trial` in order, followed by its false calls."""
    geometries = [
        build_flaw_geometry(known.x_mm, known.y_mm, known.length_mm, known.angle_deg) for known in trial.known
    ]
    records, false_calls = match_defects(geometries, trial.analysis.defects)
    matches = [
        Match(
            source=trial.source,
            outcome="missed" if record is None else "found",
            known=known,
            record=record,
            gap=find_gap_reason(geometry, trial.analysis.coverage.gaps),
        )
        for known, geometry, record in zip(trial.known, geometries, records, strict=True)
    ]
    return matches + [
        Match(source=trial.source, outcome="false_call", record=record) for record in false_calls
    ]


def evaluate_sizing(pairs: list[DefectPair], wall_mm: float | None = None) -> SizingAccuracy:
    """Score the sizes in `pairs`. The side "through" is also correct for a defect as deep as `wall_mm`."""
    depth_errors_mm = _drop_unscored([compute_depth_error_mm(*pair) for pair in pairs])
    position_errors_mm = _drop_unscored([compute_position_error_mm(*pair) for pair in pairs])
    angle_errors_deg = _drop_unscored([compute_angle_error_deg(*pair) for pair in pairs])
    length_errors_mm = _drop_unscored([compute_length_error_mm(*pair) for pair in pairs])
    intervals_mm = [
        (known.depth_mm, *record.depth_interval_mm)
        for known, record in pairs
        if record and record.depth_interval_mm
    ]
    contains_truth = [low_mm <= true_mm <= high_mm for true_mm, low_mm, high_mm in intervals_mm]
    widths_mm = [high_mm - low_mm for _, low_mm, high_mm in intervals_mm]
    return SizingAccuracy(
        depth_within_0_1_mm=_score_tolerance(depth_errors_mm, 0.1),
        depth_within_0_2_mm=_score_tolerance(depth_errors_mm, 0.2),
        position_within_0_3_mm=_score_tolerance(position_errors_mm, 0.3),
        angle_within_2_deg=_score_tolerance(angle_errors_deg, 2.0),
        length_within_0_5_mm=_score_tolerance(length_errors_mm, 0.5),
        depth_error_p80_mm=_compute_p80(depth_errors_mm),
        position_error_p80_mm=_compute_p80(position_errors_mm),
        angle_error_p80_deg=_compute_p80(angle_errors_deg),
        length_error_p80_mm=_compute_p80(length_errors_mm),
        side_right=estimate_proportion(
            _is_side_correct(known, record, wall_mm) for known, record in pairs if known.side
        ),
        interval_holds=estimate_proportion(contains_truth + [False] * (len(pairs) - len(contains_truth))),
        given_interval_holds=estimate_proportion(contains_truth),
        interval_median_width_mm=round(float(np.median(widths_mm)), DIFFERENCE_DECIMALS)
        if widths_mm
        else None,
    )


def compute_depth_error_mm(known: KnownDefect, record: Defect | None) -> float | None:
    """Return the absolute depth error of `record` against `known`, or infinity if it has no depth."""
    return _compute_absolute_error(known.depth_mm, record.depth_mm if record else None)


def compute_length_error_mm(known: KnownDefect, record: Defect | None) -> float | None:
    """Return the absolute length error: None if `known` has no length, else infinity if `record` has none."""
    return _compute_absolute_error(known.length_mm, record.length_mm if record else None)


def compute_position_error_mm(known: KnownDefect, record: Defect | None) -> float | None:
    """Return the distance between the centres of `known` and `record`, or infinity for a miss."""
    if record is None:
        return math.inf
    return round(math.dist((known.x_mm, known.y_mm), (record.x_mm, record.y_mm)), DIFFERENCE_DECIMALS)


def compute_angle_error_deg(known: KnownDefect, record: Defect | None) -> float | None:
    """Return the angle error, from 0 to 90.

    It is None if `known` is round or has no angle, and otherwise infinity if `record` has no angle.
    """
    is_round = known.length_mm is not None and known.length_mm == known.width_mm
    if known.angle_deg is None or is_round:
        return None
    if record is None or record.angle_deg is None:
        return math.inf
    return round(abs(math.remainder(record.angle_deg - known.angle_deg, 180)), DIFFERENCE_DECIMALS)


def _compute_absolute_error(true_value: float | None, measured_value: float | None) -> float | None:
    if true_value is None:
        return None
    return (
        math.inf if measured_value is None else round(abs(measured_value - true_value), DIFFERENCE_DECIMALS)
    )


def _is_side_correct(known: KnownDefect, record: Defect | None, wall_mm: float | None) -> bool:
    if record is None:
        return False
    is_through = wall_mm is not None and known.depth_mm >= wall_mm
    return record.side == known.side or (is_through and record.side == "through")


def _drop_unscored(errors: list[float | None]) -> list[float]:
    return [error for error in errors if error is not None]


def _score_tolerance(errors: list[float], tolerance: float) -> Proportion:
    return estimate_proportion(error <= tolerance for error in errors)


def _compute_p80(errors: list[float]) -> float | None:
    if not errors:
        return None
    error = float(np.quantile(errors, 0.8, method="inverted_cdf"))
    return error if math.isfinite(error) else None
