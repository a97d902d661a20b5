"""Collects the readings of a reference pass: from the service while the user drives, or from a scan file."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from inspector.client import Subscription
from inspector.errors import ServiceError
from inspector.formats.scans import ScanReader
from inspector.ring.readings import Readings, Reason, concatenate_readings, deserialize_readings
from inspector.setup.calibration.reference_pass import ODOMETRY_RESET_MESSAGE, InvalidPassError
from inspector_models.errors import InputError

# Distances from the start of the pass, in ring radii.
REQUESTED_LEG_RADII = 20.0  # The user is asked to drive this far.
MIN_LEG_RADII = 15.0  # The outward leg is accepted from this distance.
MAX_RETURN_RADII = 2.0  # The return leg ends within this distance.
POSED_READING_TIMEOUT_S = 5.0
MAX_FILE_READING_COUNT = 200_000


def read_pass_file(path: Path) -> tuple[Readings, list[str]]:
    """Return all readings in the scan file at `path`, and the reader's warnings."""
    reader, chunks = ScanReader(path), []
    for chunk in reader:
        chunks.append(chunk)
        if sum(map(len, chunks)) > MAX_FILE_READING_COUNT:
            raise InputError(
                f"{path}: too many readings for a reference pass",
                code="limit_exceeded",
                expected=f"at most {MAX_FILE_READING_COUNT:,}",
            )
    return concatenate_readings(chunks), reader.warnings


class PassCollector:
    """Yields the readings from `subscription` until the ring has driven out and returned to its start.

    Iteration raises InvalidPassError if the pass is not complete after `timeout_s`.
    """

    def __init__(self, subscription: Subscription, ring_radius_mm: float, timeout_s: float) -> None:
        self._subscription = subscription
        self._ring_radius_mm = ring_radius_mm
        self._timeout_s = timeout_s
        self._start: tuple[int, list[float]] | None = None  # The odometry frame and the position in mm.
        self._max_distance_mm = self._distance_mm = 0.0

    @property
    def completed_fraction(self) -> float:
        """The fraction of the outward and return distance that the ring has driven."""
        return (2 * self._max_distance_mm - self._distance_mm) / (
            2 * max(self._max_distance_mm, REQUESTED_LEG_RADII * self._ring_radius_mm)
        )

    def __iter__(self) -> Iterator[Readings]:
        start_time_s = last_pose_time_s = time.monotonic()
        not_inspecting_reasons: list[str] = []
        for topic, message in self._subscription:
            if topic == "readings":
                readings = deserialize_readings(message)
                posed_readings = readings[readings["reason"] != Reason.NO_POSE]
                if len(posed_readings):
                    last_pose_time_s = time.monotonic()
                    self._update_distances(posed_readings)
                yield readings
            else:
                not_inspecting_reasons = message["why_not"]
            if self._has_outward_leg and self._distance_mm <= MAX_RETURN_RADII * self._ring_radius_mm:
                return
            if time.monotonic() - last_pose_time_s > POSED_READING_TIMEOUT_S:
                raise ServiceError(
                    f"no reading with a pose arrived for {POSED_READING_TIMEOUT_S:g} s "
                    f"({', '.join(not_inspecting_reasons)})",
                    code="no_pose",
                    hint="run `inspector doctor`",
                )
            if time.monotonic() - start_time_s > self._timeout_s:
                raise InvalidPassError(
                    f"the pass timed out after {self._timeout_s:g} s: {self._describe_progress()}"
                )

    @property
    def _has_outward_leg(self) -> bool:
        return self._max_distance_mm >= MIN_LEG_RADII * self._ring_radius_mm

    def _update_distances(self, readings: Readings) -> None:
        self._start = self._start or (int(readings["frame"][0]), readings["xy_mm"][0].tolist())
        frame, start_mm = self._start
        if np.any(readings["frame"] != frame):
            raise InvalidPassError(ODOMETRY_RESET_MESSAGE)
        self._distance_mm = math.dist(start_mm, readings["xy_mm"][-1])
        self._max_distance_mm = max(self._max_distance_mm, self._distance_mm)

    def _describe_progress(self) -> str:
        if self._has_outward_leg:
            return f"the ring is still {self._distance_mm:.0f} mm from its start"
        leg_mm = REQUESTED_LEG_RADII * self._ring_radius_mm
        return f"the ring moved {self._max_distance_mm:.0f} mm of the required {leg_mm:.0f} mm"
