"""Computes the inspected area and the gaps in it, from the track of the ring's centre."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from inspector.messages import Area, Coverage, Defect, Gap, Outline, Region
from inspector.numerics.run_length import find_runs
from inspector.ring.mapping.swaths import UncoveredRegion, build_swath, measure_length_mm, simplify_track
from inspector.ring.mapping.track_overlap import ClassifiedTrack, exclude_isolated_tracks
from inspector.ring.readings import Readings, Reason
from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors

SWATH_HALF_WIDTH_RADII = 0.4  # to each side of the track
MIN_SEGMENT_LENGTH_MM = 8.0  # a shorter segment between two faults has too few samples to detect a defect
MIN_REGION_AREA_MM2 = 0.5  # anything smaller is a rounding artefact of the outlines
MIN_NO_READINGS_WIDTH_MM = 2.0  # poses and readings never trace exactly the same line
TRAJECTORY_TOLERANCE_MM = 0.3
# The reasons for a gap that are not members of `Reason`.
NOT_VISITED = "not_visited"
TOO_SHORT = "too_short"
ANOMALOUS_REASONS = (Reason.DISTURBED.label, Reason.OTHER_STEEL.label)
MAX_IGNORED_ANOMALY_SAMPLE_COUNT = 3  # so short an anomaly is noise, or the edge of a distant signal
SIGNAL_RANGE_RADII = 4.5  # how far from a defect its signal can make samples anomalous

TrajectoryPoint = tuple[int, float, float]  # the frame, x_mm and y_mm of the ring's centre


@dataclass(frozen=True)
class TrackSegment:
    """A run of n consecutive samples with the same `reason`, which is a `Reason.label`."""

    frame: int
    first_sample_number: int
    reason: str
    points_mm: Floats  # (n + 1, 2): the position before the first sample, then those of the samples
    is_low_snr: bool = False  # too noisy to count as inspected without neighbouring tracks


def build_track_segments(samples: Readings) -> list[TrackSegment]:
    """Split `samples` wherever the numbering skips, or `path_reason` or `low_snr` changes."""
    numbers, reasons, is_low_snr = samples["sample_number"], samples["path_reason"], samples["low_snr"]
    segments = []
    for run in find_runs(numbers - np.arange(len(numbers)), reasons, is_low_snr):
        row = run.start
        points_mm = np.concatenate([samples["from_mm"][row : row + 1], samples["xy_mm"][run]])
        frame, reason = int(samples["frame"][row]), Reason(reasons[row]).label
        segments.append(TrackSegment(frame, int(numbers[row]), reason, points_mm, bool(is_low_snr[row])))
    return segments


def compute_coverage(
    segments: Iterable[TrackSegment],
    defects: Iterable[Defect],
    ring_radius_mm: float,
    slot_depth_mm: float | None,
    area: Area | None = None,
    trajectory: Iterable[TrajectoryPoint] = (),
) -> Coverage:
    """Return the coverage of `segments`, for a ring of `ring_radius_mm` that detects `slot_depth_mm`.

    Anomalous track counts as inspected near the sized `defects`. The job is to cover `area`, or else the
    convex hull of its track. `trajectory` is the ring's path according to the poses alone; any part of it
    without a segment had no readings.
    """
    lines_by_frame: dict[int, dict[str, list[Floats]]] = defaultdict(lambda: defaultdict(list))
    signal_areas = _build_signal_areas(defects, SIGNAL_RANGE_RADII * ring_radius_mm)
    paths_by_frame, segments = _build_paths(trajectory), list(segments)
    has_low_snr = any(segment.is_low_snr for segment in segments)
    tracks_by_frame = _build_classified_tracks(segments) if has_low_snr else {}
    resolved_segments = (
        part for segment in _merge_segments(segments) for part in _resolve_anomalies(segment, signal_areas)
    )
    for segment in _merge_segments(resolved_segments):
        line_mm = simplify_track(segment.points_mm)
        is_short = segment.reason == Reason.OK.label and measure_length_mm(line_mm) < MIN_SEGMENT_LENGTH_MM
        lines_by_frame[segment.frame][TOO_SHORT if is_short else segment.reason].append(line_mm)

    half_width_mm = SWATH_HALF_WIDTH_RADII * ring_radius_mm
    inspected_mm2, inspected_regions, gaps = 0.0, [], []
    for frame in sorted({*lines_by_frame, *paths_by_frame, *([area.frame] if area else [])}):
        lines_by_reason, paths_mm = lines_by_frame[frame], paths_by_frame[frame]
        all_lines_mm = [line_mm for lines_mm in lines_by_reason.values() for line_mm in lines_mm]
        target = _compute_convex_hull(all_lines_mm)
        if area and area.frame == frame:
            target = shapely.make_valid(shapely.Polygon(area.outline_mm))
        inspected = build_swath(lines_by_reason.pop(Reason.OK.label, []), half_width_mm)
        envelope = _compute_convex_hull([*all_lines_mm, *paths_mm, shapely.get_coordinates(target)])
        uncovered = UncoveredRegion(envelope.buffer(2 * half_width_mm, 1).difference(inspected))
        if frame in tracks_by_frame:
            inspected, isolated = exclude_isolated_tracks(
                inspected, tracks_by_frame[frame], target, half_width_mm
            )
            gaps += _build_gaps(isolated, Reason.NOISY.label, frame)
        inspected_mm2 += inspected.area
        inspected_regions += _build_regions(inspected, frame)
        for reason, lines_mm in sorted(lines_by_reason.items()):
            gaps += _build_gaps(uncovered.extract_region(build_swath(lines_mm, half_width_mm)), reason, frame)
        if paths_mm:
            path_swath = build_swath(paths_mm, half_width_mm)
            unread = uncovered.extract_without_slivers(path_swath, MIN_NO_READINGS_WIDTH_MM)
            gaps += _build_gaps(unread, Reason.NO_READINGS.label, frame)
        gaps += _build_gaps(uncovered.extract_region(target), NOT_VISITED, frame)
    return Coverage(
        inspected_mm2=round(inspected_mm2, 1),
        slot_depth_mm=slot_depth_mm,
        gaps=gaps,
        inspected=inspected_regions,
    )


def _build_classified_tracks(segments: list[TrackSegment]) -> dict[int, list[ClassifiedTrack]]:
    """Return, by frame, the unbroken runs of `segments` that are either OK or anomalous."""
    ok_label = Reason.OK.label
    classified_segments = (
        replace(segment, reason=ok_label)
        for segment in segments
        if segment.reason in (ok_label, *ANOMALOUS_REASONS)
    )
    tracks_by_frame = defaultdict(list)
    for group in _group_segments(classified_segments):
        sample_counts = [len(segment.points_mm) - 1 for segment in group]
        is_low_snr = np.repeat([segment.is_low_snr for segment in group], sample_counts)
        track = ClassifiedTrack(group[0].first_sample_number, _concatenate_points_mm(group), is_low_snr)
        tracks_by_frame[group[0].frame].append(track)
    return tracks_by_frame


def _build_signal_areas(defects: Iterable[Defect], range_mm: float) -> dict[int, BaseGeometry]:
    """Return, by frame, the area within `range_mm` of the active `defects` that the ring has sized."""
    lines_by_frame = defaultdict(list)
    for defect in defects:
        if defect.status == "active" and defect.side and defect.length_mm:
            half_mm = rotate_vectors([defect.length_mm / 2, 0], defect.angle_deg or 0)
            lines_by_frame[defect.frame].append(np.add([-half_mm, half_mm], (defect.x_mm, defect.y_mm)))
    signal_areas = {
        frame: shapely.union_all(shapely.buffer(shapely.linestrings(lines_mm), range_mm, quad_segs=4))
        for frame, lines_mm in lines_by_frame.items()
    }
    shapely.prepare(list(signal_areas.values()))
    return signal_areas


def _resolve_anomalies(segment: TrackSegment, signal_areas: dict[int, BaseGeometry]) -> list[TrackSegment]:
    """Split an anomalous `segment`. Parts in `signal_areas`, and very short ones, count as inspected."""
    if segment.reason not in ANOMALOUS_REASONS:
        return [segment]
    signal_area = signal_areas.get(segment.frame, shapely.Polygon())
    is_explained = shapely.contains_xy(signal_area, segment.points_mm[1:])
    return [
        replace(
            segment,
            first_sample_number=segment.first_sample_number + run.start,
            reason=Reason.OK.label
            if is_explained[run.start] or run.stop - run.start <= MAX_IGNORED_ANOMALY_SAMPLE_COUNT
            else segment.reason,
            points_mm=segment.points_mm[run.start : run.stop + 1],
        )
        for run in find_runs(is_explained)
    ]


def _merge_segments(segments: Iterable[TrackSegment]) -> list[TrackSegment]:
    """Undo the splits that chunks and windows made in `segments`. The result has no `is_low_snr` flags."""
    return [
        TrackSegment(
            group[0].frame, group[0].first_sample_number, group[0].reason, _concatenate_points_mm(group)
        )
        for group in _group_segments(segments)
    ]


def _group_segments(segments: Iterable[TrackSegment]) -> list[list[TrackSegment]]:
    """Sort `segments` into groups that are consecutive and have the same reason."""
    groups: list[list[TrackSegment]] = []
    for segment in sorted(segments, key=lambda segment: segment.first_sample_number):
        previous = groups[-1][-1] if groups else None
        if (
            previous
            and previous.first_sample_number + len(previous.points_mm) - 1 == segment.first_sample_number
            and previous.reason == segment.reason
        ):
            groups[-1].append(segment)
        else:
            groups.append([segment])
    return groups


def _concatenate_points_mm(group: list[TrackSegment]) -> Floats:
    return np.concatenate([group[0].points_mm, *(segment.points_mm[1:] for segment in group[1:])])


def _build_paths(trajectory: Iterable[TrajectoryPoint]) -> dict[int, list[Floats]]:
    paths_by_frame = defaultdict(list)
    for frame, points in groupby(trajectory, lambda point: point[0]):
        if len(points_mm := [point[1:] for point in points]) > 1:
            paths_by_frame[frame].append(simplify_track(np.array(points_mm), TRAJECTORY_TOLERANCE_MM))
    return paths_by_frame


def _compute_convex_hull(lines_mm: list[Floats]) -> BaseGeometry:
    points_mm = np.concatenate([np.zeros((0, 2)), *lines_mm])
    return shapely.LineString(points_mm).convex_hull


def _build_gaps(geometry: BaseGeometry, reason: str, frame: int) -> list[Gap]:
    return [Gap(reason=reason, **vars(region)) for region in _build_regions(geometry, frame)]


def _build_regions(geometry: BaseGeometry, frame: int) -> list[Region]:
    return [
        Region(
            frame=frame,
            area_mm2=round(polygon.area, 1),
            outline_mm=_build_outline(polygon.exterior),
            holes_mm=[_build_outline(hole) for hole in polygon.interiors],
        )
        for polygon in shapely.get_parts(geometry)
        if polygon.area >= MIN_REGION_AREA_MM2
    ]


def _build_outline(boundary: shapely.LinearRing) -> Outline:
    x_mm, y_mm = shapely.get_coordinates(boundary)[:-1].round(2).T.tolist()
    return list(zip(x_mm, y_mm, strict=True))
