"""Drives a standalone bench's robot from a shell. Unlike `Robot.move_to`, a move can stop at any moment."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from inspector.bench.plate import Plate
from inspector_drivers.ring.i2c import sleep_until

Point = tuple[float, float]
SEGMENT_DURATION_S = 0.25
SCHEDULING_LEAD_NS = 300_000_000  # the sensors are simulated ahead, and this process may be delayed


def get_target_position_mm(plate: Plate) -> Point:
    """Return where the robot on `plate` will be once its scheduled moves have ended."""
    x_mm, y_mm, _ = plate.pose.interpolate_at([2**62])[0].tolist()
    return x_mm, y_mm


def compute_route_length_mm(plate: Plate, route: Sequence[Point]) -> float:
    """Return the distance from the robot on `plate` through the points of `route`."""
    return sum(map(math.dist, [get_target_position_mm(plate), *route], route, strict=False))


def drive_route(plate: Plate, route: Sequence[Point], speed_mm_s: float) -> Iterator[float]:
    """Drive the robot on `plate` through `route` at `speed_mm_s`, in straight lines without turning.

    Yields the length in mm of each segment as it is scheduled.
    """
    due_ns = 0
    for end_mm in route:
        start_mm = get_target_position_mm(plate)
        leg_mm = math.dist(start_mm, end_mm)
        segment_count = math.ceil(leg_mm / speed_mm_s / SEGMENT_DURATION_S)
        for point_mm in np.linspace(start_mm, end_mm, segment_count + 1)[1:].tolist():
            start_ns = due_ns if due_ns > time.monotonic_ns() else time.monotonic_ns() + SCHEDULING_LEAD_NS
            due_ns = start_ns + round(1e9 * leg_mm / segment_count / speed_mm_s)
            plate.pose.ramp_to(start_ns, due_ns, (*point_mm, 0))
            yield leg_mm / segment_count
            sleep_until(due_ns - SCHEDULING_LEAD_NS)
    # By then the last poses have reached the service too.
    sleep_until(due_ns + SCHEDULING_LEAD_NS)


def plan_raster(corner_mm: Point, opposite_mm: Point, pitch_mm: float) -> list[Point]:
    """Return a route of alternating tracks along x, at most `pitch_mm` apart.

    It covers the rectangle from `corner_mm` to `opposite_mm`.
    """
    (left_mm, first_mm), (right_mm, last_mm) = corner_mm, opposite_mm
    track_count = math.ceil(abs(last_mm - first_mm) / pitch_mm) + 1
    route = []
    for track_index, y_mm in enumerate(np.linspace(first_mm, last_mm, track_count).tolist()):
        ends_mm = (right_mm, left_mm) if track_index % 2 else (left_mm, right_mm)
        route += [(x_mm, y_mm) for x_mm in ends_mm]
    return route
