"""Computes the statistics of a qualification from its trials. This module does no file access."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import BaseModel

from inspector.training.qualify.hit_miss import fit_hit_miss_curve
from inspector.training.qualify.matching import Match, SizingAccuracy, Trial, evaluate_sizing, match_trial
from inspector.training.qualify.pod_curve import (
    FalseCallRate,
    PodCurve,
    Proportion,
    estimate_false_call_rate,
    estimate_proportion,
)
from inspector.training.qualify.signal_response import fit_depth_response_curve
from inspector_models.arrays import Bools, Floats

Origin = Literal["simulated", "measured"]
MAX_BAND_COUNT = 8
DEFECTS_PER_BAND = 10


class SizeBand(BaseModel):
    """The proportion found among the defects with sizes from `smallest` to `largest`, inclusive."""

    smallest: float
    largest: float
    found: Proportion


class DetectionStatistics(BaseModel):
    """Detection against size: the fitted curves, and the counts, which are valid without a curve."""

    found: Proportion
    bands: list[SizeBand]
    above_largest_miss: SizeBand | None
    hit_miss: PodCurve  # logistic in the logarithm of the size
    hit_miss_linear: PodCurve  # logistic in the size
    signal_response: PodCurve | None

    @property
    def curves(self) -> list[PodCurve]:
        """The two hit/miss curves, and the signal-response curve if there is one."""
        return [curve for curve in (self.hit_miss, self.hit_miss_linear, self.signal_response) if curve]


class Qualification(BaseModel):
    """The contents of `qualification.json`: detection, false calls and sizing over a set of scans."""

    origin: Origin | None  # as stated by the caller
    model: str | None
    scan_count: int
    detection: DetectionStatistics  # its sizes are depths in mm
    missed_in_gaps: dict[str, int]  # by the gap's reason; these are included in the misses
    false_calls: FalseCallRate
    inspected_mm2: float
    covered_share: float | None  # the inspected area divided by the inspected area plus the gaps
    sizing: SizingAccuracy
    warnings: list[str]
    matches: list[Match]


def qualify(
    trials: Iterable[Trial],
    origin: Origin | None = None,
    model: str | None = None,
    wall_mm: float | None = None,
) -> Qualification:
    """Compute the qualification of `trials`. `origin` and `model` only label the result.

    With `wall_mm`, the side "through" is also correct for a known defect that is as deep as the wall.
    """
    named_trials = [
        replace(trial, source=trial.source or f"scan {number}") for number, trial in enumerate(trials, 1)
    ]
    matches = [match for trial in named_trials for match in match_trial(trial)]
    pairs = [(match.known, match.record) for match in matches if match.known]
    depths_mm = np.array([known.depth_mm for known, _ in pairs], dtype=float)
    measured_mm = np.array([record.depth_mm if record else None for _, record in pairs], dtype=float)
    hits = np.array([record is not None for _, record in pairs], dtype=bool)
    inspected_mm2 = sum(trial.analysis.coverage.inspected_mm2 for trial in named_trials)
    scanned_mm2 = inspected_mm2 + sum(
        gap.area_mm2 for trial in named_trials for gap in trial.analysis.coverage.gaps
    )
    warnings = [f"{trial.source}: {warning}" for trial in named_trials for warning in trial.analysis.warnings]
    if wall_mm is not None and (too_deep_count := int((depths_mm > wall_mm).sum())):
        warnings.insert(
            0, f"{too_deep_count} known defect(s) are deeper than the rig's wall of {wall_mm:g} mm"
        )
    return Qualification(
        origin=origin,
        model=model,
        scan_count=len(named_trials),
        detection=compute_detection_statistics(
            depths_mm, hits, fit_depth_response_curve(depths_mm, measured_mm, hits)
        ),
        missed_in_gaps=Counter(match.gap for match in matches if match.gap and match.outcome == "missed"),
        false_calls=estimate_false_call_rate(
            sum(match.outcome == "false_call" for match in matches), inspected_mm2
        ),
        inspected_mm2=round(inspected_mm2, 1),
        covered_share=inspected_mm2 / scanned_mm2 if scanned_mm2 else None,
        sizing=evaluate_sizing(pairs, wall_mm),
        warnings=warnings,
        matches=matches,
    )


def compute_detection_statistics(
    sizes: Floats, hits: Bools, signal_response: PodCurve | None = None
) -> DetectionStatistics:
    """Count and fit `hits` against `sizes`. `signal_response` is included in the result unchanged."""
    above_mask = sizes > sizes[~hits].max(initial=0)
    return DetectionStatistics(
        found=estimate_proportion(hits),
        bands=_split_into_bands(sizes, hits),
        above_largest_miss=_build_band(sizes[above_mask], hits[above_mask]) if above_mask.any() else None,
        hit_miss=fit_hit_miss_curve(sizes, hits, "log"),
        hit_miss_linear=fit_hit_miss_curve(sizes, hits, "linear"),
        signal_response=signal_response,
    )


def _split_into_bands(sizes: Floats, hits: Bools) -> list[SizeBand]:
    """The bands have about equal counts. Defects of equal size are always in the same band."""
    if not len(sizes):
        return []
    band_count = int(np.clip(len(sizes) // DEFECTS_PER_BAND, 1, MAX_BAND_COUNT))
    upper_edges = np.unique(np.quantile(sizes, np.linspace(0, 1, band_count + 1)[1:], method="inverted_cdf"))
    masks = [(sizes > low) & (sizes <= high) for low, high in pairwise([0, *upper_edges])]
    return [_build_band(sizes[mask], hits[mask]) for mask in masks]


def _build_band(sizes: Floats, hits: Bools) -> SizeBand:
    return SizeBand(smallest=float(sizes.min()), largest=float(sizes.max()), found=estimate_proportion(hits))
