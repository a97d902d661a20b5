"""Emulates a USB camera as OpenCV's V4L2 backend presents it, replacing cv2.VideoCapture."""

import time
from collections import deque
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector_drivers.emulated.faults import ActiveFaults, FaultInjector
from inspector_drivers.errors import DeviceError

DEFAULT_SIZE_PX = (640, 480)
FORMATS = [cv2.VideoWriter.fourcc(*name) for name in ("YUYV", "MJPG")]  # in OpenCV's order of preference
BUFFER_COUNT = 4
STALL_TIMEOUT_NS = 10_000_000_000
STALL_POLL_INTERVAL_S = 0.02
EXPOSURE_MODES = {"manual": 1, "automatic": 3}
EXPOSURE_STEP_NS = 100_000
DEFAULT_EXPOSURE_STEPS = 156
TRANSFER_FRACTION = 0.5  # of the frame period, from a frame's timestamp until its buffer is complete


class EmulatedCapture:
    """A camera of `width_px` by `height_px` at `fps` frames a second, with the `camera` faults in `faults`.

    `render(t_ns)` returns the grey scene in the middle of an exposure. Only `retrieve` calls it.
    """

    def __init__(
        self,
        render: Callable[[int], NDArray[np.uint8]],
        width_px: int,
        height_px: int,
        fps: float = 15,
        faults: FaultInjector | None = None,
    ) -> None:
        self.released = False
        self.has_manual_exposure = True
        self._faults = ActiveFaults(faults, "camera")
        self._was_unplugged = False
        if self._is_disconnected():  # construction emulates opening the device
            raise DeviceError(
                "camera",
                code="camera_open_failed",
                expected="a V4L2 camera",
                actual="none that opens",
                hint="check its cable",
            )

        self._render = render
        self._sizes_px = [(width_px, height_px), DEFAULT_SIZE_PX]
        self._period_ns = round(1e9 / fps)
        self._transfer_ns = round(TRANSFER_FRACTION * self._period_ns)
        self._requested_size_px: dict[int, float] = {}
        self._properties: dict[int, float] = {
            cv2.CAP_PROP_FOURCC: FORMATS[0],
            cv2.CAP_PROP_FRAME_WIDTH: DEFAULT_SIZE_PX[0],
            cv2.CAP_PROP_FRAME_HEIGHT: DEFAULT_SIZE_PX[1],
            cv2.CAP_PROP_FPS: fps,
            cv2.CAP_PROP_AUTO_EXPOSURE: EXPOSURE_MODES["automatic"],
            cv2.CAP_PROP_EXPOSURE: DEFAULT_EXPOSURE_STEPS,
        }
        # A frame is identified by its timestamp, which is the end of its exposure.
        self._filled_ns: deque[int] = deque()
        self._next_ns: int | None = None  # None until the stream starts
        self._grabbed_ns = 0
        self._image: NDArray[np.uint8] | None = None

    def get(self, property_id: int) -> float:
        """Return the value of `property_id`, or -1 if the camera has no such property."""
        if property_id == cv2.CAP_PROP_POS_MSEC:
            return self._grabbed_ns // 1000 / 1000  # the kernel's timestamps are whole microseconds
        return float(self._properties.get(property_id, -1))

    def set(self, property_id: int, value: float) -> bool:
        """Set `property_id` to the supported value nearest to `value`, and return whether it was accepted."""
        if property_id in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT):
            self._requested_size_px[property_id] = value
            if len(self._requested_size_px) == 2:
                self._select_nearest_size()
            return True
        is_manual = self._properties[cv2.CAP_PROP_AUTO_EXPOSURE] == EXPOSURE_MODES["manual"]
        if property_id == cv2.CAP_PROP_EXPOSURE and is_manual:
            self._properties[property_id] = min(max(round(value), 1), self._period_ns // EXPOSURE_STEP_NS)
            return True
        is_exposure_mode = (
            property_id == cv2.CAP_PROP_AUTO_EXPOSURE and round(value) in EXPOSURE_MODES.values()
        )
        if is_exposure_mode and self.has_manual_exposure:
            self._properties[property_id] = round(value)
            return True
        if property_id == cv2.CAP_PROP_FOURCC and value in FORMATS:
            self._properties[property_id] = value
            return True
        return property_id == cv2.CAP_PROP_FPS  # any request selects the camera's only rate

    def grab(self) -> bool:
        """Dequeue the oldest filled buffer, waiting for one if necessary. Returns False on a failure."""
        deadline_ns = time.monotonic_ns() + STALL_TIMEOUT_NS
        while not self._is_disconnected() and self._faults.get_value("stalled"):
            if time.monotonic_ns() > deadline_ns:
                return False
            time.sleep(STALL_POLL_INTERVAL_S)
        if self._is_disconnected():
            return False
        if self._faults.consume_occurrence("repeats_frame"):
            return True
        now_ns = time.monotonic_ns()
        if self._next_ns is None:
            self._next_ns = now_ns + self._period_ns
        # Frames since the last call filled the free buffers (the host holds one). Later frames were dropped.
        while self._next_ns + self._transfer_ns <= now_ns:
            if len(self._filled_ns) < BUFFER_COUNT - 1:
                self._filled_ns.append(self._next_ns)
            self._next_ns += self._period_ns
        if not self._filled_ns:
            time.sleep((self._next_ns + self._transfer_ns - now_ns) / 1e9)
            self._filled_ns.append(self._next_ns)
            self._next_ns += self._period_ns
        self._grabbed_ns = self._filled_ns.popleft()
        return True

    def retrieve(self) -> tuple[bool, NDArray[np.uint8] | None]:
        """Render the grabbed frame. Returns whether there is one, and its BGR image."""
        if not self._grabbed_ns or self._is_disconnected():
            return False, None
        if self._image is not None and self._faults.consume_occurrence("frozen_picture"):
            return True, self._image
        exposure_ns = round(self._properties[cv2.CAP_PROP_EXPOSURE] * EXPOSURE_STEP_NS)
        scene = self._render(self._grabbed_ns - exposure_ns // 2)
        size_px = int(self.get(cv2.CAP_PROP_FRAME_WIDTH)), int(self.get(cv2.CAP_PROP_FRAME_HEIGHT))
        image = cv2.cvtColor(cv2.resize(scene, size_px), cv2.COLOR_GRAY2BGR)
        self._image = np.asarray(image, dtype=np.uint8)
        return True, self._image

    def release(self) -> None:
        """Close the device, after which every grab fails."""
        self.released = True

    def _is_disconnected(self) -> bool:
        """A reconnected camera is a new device, so the old handle stays invalid."""
        self._faults.poll_changes()
        if self._faults.get_value("unplugged"):
            self._was_unplugged = True
        return self._was_unplugged or self.released

    def _select_nearest_size(self) -> None:
        """The kernel's driver selects the nearest supported size without reporting an error."""
        width_px = self._requested_size_px.pop(cv2.CAP_PROP_FRAME_WIDTH)
        height_px = self._requested_size_px.pop(cv2.CAP_PROP_FRAME_HEIGHT)
        nearest_size_px = min(
            self._sizes_px, key=lambda size: abs(size[0] - width_px) + abs(size[1] - height_px)
        )
        self._properties[cv2.CAP_PROP_FRAME_WIDTH], self._properties[cv2.CAP_PROP_FRAME_HEIGHT] = (
            nearest_size_px
        )
