"""An emulated robot and its controller, which uses the service through the ordinary client."""

import math
import threading
import time
from typing import Self

import numpy as np

from inspector.bench.bench import Bench
from inspector.client import Client
from inspector.messages import Image

POSE_PERIOD_S = 0.05
POSE_DELAY_S = 0.05
SPEED_MM_S = 60.0
MOVE_LEAD_NS = 100_000_000  # the sensors are simulated ahead of time, so moves are scheduled early


class RobotHaltedError(Exception):
    """A move was abandoned because `Robot.halt_event` was set."""


class Robot:
    """Moves over the plate of `bench`.

    Inside a `with` block it sends its pose through `client` 20 times a second, 50 ms late.
    """

    def __init__(self, bench: Bench, client: Client) -> None:
        self._plate = bench.plate
        self._client = client
        self.halt_event = threading.Event()
        # Set these to inject pose faults.
        self.reporting = True
        self.pose_delay_s = POSE_DELAY_S
        self.pose_error_mm = (0.0, 0.0)
        self._stop_event = threading.Event()
        self._pose_thread = threading.Thread(target=self._report_poses)

    def __enter__(self) -> Self:
        self._pose_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._pose_thread.join()

    def get_pose(self) -> tuple[float, float, float]:
        """Return the true x_mm, y_mm and heading_deg now."""
        x_mm, y_mm, heading_deg = self._plate.pose.interpolate_at([time.monotonic_ns()])[0].tolist()
        return x_mm, y_mm, heading_deg

    def move_to(self, x_mm: float, y_mm: float, speed_mm_s: float = SPEED_MM_S) -> None:
        """Drive straight to (`x_mm`, `y_mm`) at `speed_mm_s` without turning, and return on arrival."""
        *start_mm, heading_deg = self.get_pose()
        start_ns = time.monotonic_ns() + MOVE_LEAD_NS
        end_ns = start_ns + int(1e9 * math.dist(start_mm, (x_mm, y_mm)) / speed_mm_s)
        self._plate.pose.ramp_to(start_ns, end_ns, (x_mm, y_mm, heading_deg))
        if self.halt_event.wait((end_ns - time.monotonic_ns()) / 1e9):
            raise RobotHaltedError

    def look_at(self, x_mm: float, y_mm: float, direction_deg: float) -> Image:
        """Centre the camera on (`x_mm`, `y_mm`), turn the yoke to `direction_deg`, and request a look."""
        self.move_to(*self._plate.compute_look_position_mm(x_mm, y_mm))
        self._plate.yoke_direction.step_to((direction_deg,))
        return self._client.look(direction_deg)

    def _report_poses(self) -> None:
        due_s, travel_mm, position_mm = time.monotonic(), 0.0, self.get_pose()[:2]
        while not self._stop_event.wait(due_s - time.monotonic()):
            due_s = max(due_s + POSE_PERIOD_S, time.monotonic())
            delay_ns = int(1e9 * self.pose_delay_s)
            true_ns, stamp_ns = time.monotonic_ns() - delay_ns, self._client.clock_ns() - delay_ns
            true_ns -= int(1e6 * self._plate.built.pose_lag_ms)
            pose = self._plate.pose.interpolate_at([true_ns])[0]
            travel_mm += math.dist(pose[:2], position_mm)
            position_mm = pose[:2].tolist()
            pose[:2] += self.pose_error_mm
            if self._plate.scan_errors:
                pose[:2] += self._plate.scan_errors.compute_pose_error_mm(np.array([travel_mm]))[0]
            x_mm, y_mm, heading_deg = pose.tolist()
            if self.reporting:
                self._client.send_pose(x_mm, y_mm, heading_deg, stamp_ns)
