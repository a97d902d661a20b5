"""The interface of a camera's driver, and a monitor that detects stalls and repeated frames in any camera."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from inspector_drivers.errors import DeviceError, translate_errors

STALL_TIMEOUT_S = 0.6
FIRST_FRAME_TIMEOUT_S = 3.0  # a USB camera starts its stream only at the first request
CONNECTION_HINT = "check the camera's cable and power"


class Camera(Protocol):
    """What a custom camera driver implements. Its methods may block, and raise DeviceError or OSError."""

    exposure_lead_ns: int  # the maximum time from the start of a frame's exposure to its timestamp

    def grab(self) -> int:
        """Wait for the next frame, and return its capture time by `time.monotonic_ns`."""

    def retrieve(self) -> NDArray[np.uint8]:
        """Return the last grabbed frame as rows of grey pixels, at a fixed exposure."""

    def close(self) -> None:
        """Release the device."""


class CameraFrame(NamedTuple):
    """A grey image with its capture time by the monotonic clock."""

    t_ns: int
    pixels: NDArray[np.uint8]


class MonitoredCamera:
    """Owns `camera`, and raises DeviceError if it repeats a frame or blocks for over `stall_timeout_s`.

    After a DeviceError, close this object and reopen the camera. A stalled camera blocks its caller for
    seconds, so all calls to it run in a worker thread that can be abandoned.
    """

    def __init__(self, camera: Camera, stall_timeout_s: float = STALL_TIMEOUT_S) -> None:
        self._camera = camera
        self._stall_timeout_s = stall_timeout_s
        self._previous_ns = 0
        self._previous_pixels: NDArray[np.uint8] | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_worker, name="camera", daemon=True)
        self._thread.start()

    def grab(self) -> int:
        """Return the next frame's capture time in monotonic nanoseconds.

        Call this continuously, because full buffers keep the oldest frames.
        """
        t_ns = self._call_with_timeout(self._camera.grab)
        if t_ns == self._previous_ns:
            raise DeviceError(
                "camera",
                code="camera_repeated_frame",
                expected="a new frame",
                actual="the last one repeated",
                hint=CONNECTION_HINT,
            )
        # A driver that corrects its timestamps by the camera's clock may run slightly ahead.
        if not self._previous_ns < t_ns <= time.monotonic_ns() + self._camera.exposure_lead_ns:
            raise DeviceError(
                "camera",
                code="camera_invalid_timestamp",
                expected=f"a capture time between {self._previous_ns / 1e9:.3f} s and now",
                actual=f"{t_ns / 1e9:.3f} s",
                hint=f"{CONNECTION_HINT}, and that its driver uses the monotonic clock",
            )
        self._previous_ns = t_ns
        return t_ns

    def capture_frame_after(self, t_ns: int) -> CameraFrame:
        """Return the first frame not yet grabbed whose exposure certainly began after `t_ns`."""
        captured_ns = self.grab()
        while captured_ns - self._camera.exposure_lead_ns <= t_ns:
            captured_ns = self.grab()
        # The pixels are copied, because a camera may reuse its buffer.
        pixels = np.array(self._call_with_timeout(self._camera.retrieve))
        # Noise makes any two live images differ. A frozen image would show sound steel at every look.
        if self._previous_pixels is not None and np.array_equal(pixels, self._previous_pixels):
            raise DeviceError(
                "camera",
                code="camera_frozen_image",
                expected="a new image",
                actual="the last one repeated",
                hint="check the lamp, and the camera's cable and power",
            )
        self._previous_pixels = pixels
        return CameraFrame(captured_ns, pixels)

    def close(self) -> None:
        """Close the camera as soon as any blocked call returns. Closing it during a call could crash."""
        self._calls.put(None)
        self._thread.join(self._stall_timeout_s / 10)

    def _call_with_timeout[Result](self, method: Callable[[], Result]) -> Result:
        timeout_s = (
            self._stall_timeout_s if self._previous_ns else max(self._stall_timeout_s, FIRST_FRAME_TIMEOUT_S)
        )
        future: Future[Result] = Future()
        self._calls.put((method, future))
        if not wait([future], timeout_s).done:
            raise DeviceError(
                "camera",
                code="camera_stalled",
                expected=f"a frame within {timeout_s:g} s",
                actual="a stalled camera",
                hint=CONNECTION_HINT,
            )
        with translate_errors(
            (OSError,), "camera", code="camera_io_failed", expected="a frame", hint=CONNECTION_HINT
        ):
            return future.result()

    def _run_worker(self) -> None:
        while call := self._calls.get():
            method, future = call
            try:
                future.set_result(method())
            except Exception as error:  # it is raised again in the caller's thread
                future.set_exception(error)
        self._camera.close()
