"""Near the noise limit, detection needs two neighbouring tracks. An isolated track then inspects nothing."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from inspector.numerics.run_length import find_runs
from inspector.ring.detection.windows import HISTORY_SAMPLE_COUNT
from inspector.ring.mapping.swaths import build_swath, extract_polygons, simplify_track
from inspector_models.arrays import Bools, Floats

# The noise limit depends on each sample's spacing, so `low_snr` fluctuates. A section counts as low-SNR if
# this fraction of its samples is, over the length of track on which one defect is detected.
LOW_SNR_FRACTION, DEFECT_SAMPLE_COUNT = 0.35, 20
HAIRLINE_GAP_MM = 0.5  # the width of the gaps that pose noise leaves between two swaths
BLOCKS_PER_HISTORY = 4  # tracks are grouped in blocks of samples, of which the sample history holds this many


class ClassifiedTrack(NamedTuple):
    """A run of n consecutive classified samples."""

    first_sample_number: int
    points_mm: Floats  # (n + 1, 2)
    is_low_snr: Bools  # (n,)


def exclude_isolated_tracks(
    inspected: BaseGeometry, tracks: list[ClassifiedTrack], target: BaseGeometry, half_width_mm: float
) -> tuple[BaseGeometry, BaseGeometry]:
    """Remove from `inspected` the low-SNR swaths of `tracks`, except between two neighbouring tracks.

    Swaths extend `half_width_mm` to either side. Returns the remaining area and the resulting gap. The margin
    beyond the outermost track is part of the gap only inside `target`, the area that the job is to cover.
    """
    lines_by_low_snr: dict[bool, list[Floats]] = {True: [], False: []}
    for track in tracks:
        is_low_snr = _smooth_low_snr_flags(track.is_low_snr)
        for run in find_runs(is_low_snr):
            lines_by_low_snr[bool(is_low_snr[run.start])].append(track.points_mm[run.start : run.stop + 1])
    if not lines_by_low_snr[True]:
        return inspected, shapely.Polygon()
    low_snr_swath, high_snr_swath = (
        build_swath(list(map(simplify_track, lines_by_low_snr[flag])), half_width_mm)
        for flag in (True, False)
    )
    interior = _compute_area_between_tracks(tracks, half_width_mm)
    low_snr_only = extract_polygons(low_snr_swath.intersection(inspected).difference(high_snr_swath))
    excluded = low_snr_only.difference(interior.buffer(3 * HAIRLINE_GAP_MM, 1))
    margin = interior.buffer(2 * (half_width_mm + HAIRLINE_GAP_MM), 1).difference(target)
    return extract_polygons(inspected.difference(excluded)), extract_polygons(excluded.difference(margin))


def _smooth_low_snr_flags(is_low_snr: Bools) -> Bools:
    cumulative_counts = np.concatenate([[0], np.cumsum(is_low_snr)])
    span = min(DEFECT_SAMPLE_COUNT, len(is_low_snr))
    starts = np.clip(np.arange(len(is_low_snr)) - span // 2, 0, len(is_low_snr) - span)
    smoothed: Bools = cumulative_counts[starts + span] - cumulative_counts[starts] >= LOW_SNR_FRACTION * span
    return smoothed


def _compute_area_between_tracks(tracks: list[ClassifiedTrack], half_width_mm: float) -> BaseGeometry:
    """Return the area that has a track on each side, with both in the sample history at the same time."""
    block_size = HISTORY_SAMPLE_COUNT // BLOCKS_PER_HISTORY
    lines_by_block = defaultdict(list)
    for first_sample_number, points_mm, is_low_snr in tracks:
        blocks = (first_sample_number + np.arange(len(is_low_snr))) // block_size
        for run in find_runs(blocks):
            # Start one point earlier, or a corner at the block boundary would leave a notch.
            line_mm = simplify_track(points_mm[max(run.start - 1, 0) : run.stop + 1])
            lines_by_block[int(blocks[run.start])].append(line_mm)
    swaths = {block: build_swath(lines_mm, half_width_mm) for block, lines_mm in lines_by_block.items()}
    unions = [
        shapely.union_all(
            [swaths.get(block) for block in range(first_block, first_block + BLOCKS_PER_HISTORY)]
        )
        for first_block in swaths
    ]
    dilated = shapely.buffer(unions, HAIRLINE_GAP_MM, quad_segs=1)
    return shapely.union_all(shapely.buffer(dilated, -half_width_mm - 2 * HAIRLINE_GAP_MM, quad_segs=1))
