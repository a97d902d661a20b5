"""A V4L2 camera through OpenCV, with a fixed size and exposure, grey pixels, and capture timestamps."""

import math
import os
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector_drivers.camera.protocol import CONNECTION_HINT
from inspector_drivers.errors import DeviceError, translate_errors

MANUAL_EXPOSURE = 1  # V4L2's value; the widely copied 0.25 is rounded to 0
EXPOSURE_UNIT_MS = 0.1
EXPOSURE_TOLERANCE_FRACTION = 0.05  # image sensors round the exposure to whole rows
# How long a stalled camera stays blocked, during which it cannot be reopened. OpenCV's default is 10 s, and
# a USB camera can need over 1 s for its first frame.
SELECT_TIMEOUT_S = 2
FRAME_RATE_TOLERANCE_FRACTION = 0.01  # 30 may read back as 29.97
PIXEL_FORMATS = ("GREY", "YUYV", "MJPG")  # MJPG is lossy
SIZES_PX = ((640, 480), (676, 676), (1024, 768), (1280, 720), (1280, 960), (1920, 1080), (8192, 8192))


class VideoMode(NamedTuple):
    """A pixel format, as a FourCC code, and an image size."""

    pixel_format: str
    width_px: int
    height_px: int

    def __str__(self) -> str:
        return f"{self.width_px}x{self.height_px} {self.pixel_format!r}"


class Capture(Protocol):
    """The part of cv2.VideoCapture that the driver uses."""

    def set(self, property_id: int, value: float, /) -> bool:
        """Request `value` for `property_id`. The camera may choose another value and still return True."""

    def get(self, property_id: int, /) -> float:
        """Return the value of `property_id` that is in effect."""

    def grab(self) -> bool:
        """Dequeue the next buffer, and return whether there was one."""

    def retrieve(self) -> tuple[bool, Any]:
        """Decode the grabbed buffer. Returns whether that succeeded, and the BGR image."""

    def release(self) -> None:
        """Close the device."""


def open_capture(path: str) -> Capture:
    """Open the V4L2 device node `path`, or raise DeviceError."""
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(SELECT_TIMEOUT_S))
    code, expected = "camera_open_failed", "a V4L2 camera"
    hint = "check the path, that no other program has it open, and that this user is in the video group"
    with translate_errors((cv2.error,), path, code=code, expected=expected, hint=hint):
        capture = cv2.VideoCapture(path, cv2.CAP_V4L2)
    if not capture.isOpened():
        raise DeviceError(path, code=code, expected=expected, actual="none that opens", hint=hint)
    return capture


def list_video_modes(capture: Capture) -> list[VideoMode]:
    """Return the modes of `capture` that are nearest to common ones, and release `capture`.

    OpenCV cannot list a camera's modes, so each of PIXEL_FORMATS and SIZES_PX is requested.
    """
    with ExitStack() as cleanup, _translate_opencv_errors("its video modes"):
        cleanup.callback(capture.release)
        modes = [
            _request_mode(capture, VideoMode(name, *size)) for name in PIXEL_FORMATS for size in SIZES_PX
        ]
    return sorted({mode for mode in modes if mode.pixel_format in PIXEL_FORMATS and mode.width_px > 0})


def _request_mode(capture: Capture, requested_mode: VideoMode) -> VideoMode:
    """Return the mode that the camera chose. The format is set first, since it decides which sizes exist."""
    capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(requested_mode.pixel_format.encode("ascii"), "little"))
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, requested_mode.width_px)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, requested_mode.height_px)
    fourcc = max(0, int(capture.get(cv2.CAP_PROP_FOURCC)))
    return VideoMode(
        fourcc.to_bytes(4, "little").decode("ascii", "replace"),
        int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
        int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
    )


class V4l2Camera:
    """Implements `Camera` on `capture`, which it owns.

    `width_px`, `height_px`, `exposure_ms`, `pixel_format` and `frames_per_s` must each read back, or it
    releases `capture` and raises DeviceError. If `frames_per_s` is None, the camera keeps its default rate.
    """

    def __init__(
        self,
        capture: Capture,
        width_px: int,
        height_px: int,
        exposure_ms: float,
        pixel_format: str = "YUYV",
        frames_per_s: float | None = None,
    ) -> None:
        self._capture = capture
        self._shape_px = (height_px, width_px)
        with ExitStack() as cleanup, _translate_opencv_errors("its settings"):
            cleanup.callback(self.close)
            self._set_mode(VideoMode(pixel_format, width_px, height_px))
            frames_per_s = self._set_frame_rate(frames_per_s)
            self._set_exposure(exposure_ms)
            cleanup.pop_all()
        # A USB camera's frame is timestamped when its transfer starts. That is after its exposure, and up to
        # one frame period later still if the camera buffers it.
        self.exposure_lead_ns = round(exposure_ms * 1e6 + 1e9 / frames_per_s)

    def grab(self) -> int:
        """Dequeue the next buffer without decoding it, and return the kernel's timestamp in nanoseconds."""
        with _translate_opencv_errors("a frame"):
            if not self._capture.grab():
                raise DeviceError(
                    "camera",
                    code="camera_no_frame",
                    expected="a frame",
                    actual="a stalled or disconnected camera",
                    hint=CONNECTION_HINT,
                )
            return round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)

    def retrieve(self) -> NDArray[np.uint8]:
        """Return the last grabbed frame as rows of grey pixels."""
        with _translate_opencv_errors("an image"):
            is_decoded, image = self._capture.retrieve()
            # OpenCV returns three colour channels even for a grey camera.
            expected_shape = (*self._shape_px, 3)
            if not is_decoded or image.shape != expected_shape:
                raise DeviceError(
                    "camera",
                    code="camera_invalid_image",
                    expected=f"an image of shape {expected_shape}",
                    actual=str(image.shape) if is_decoded else "none",
                    hint=CONNECTION_HINT,
                )
            return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), dtype=np.uint8)

    def close(self) -> None:
        """Release the capture, even if the camera has been unplugged."""
        with suppress(cv2.error):
            self._capture.release()

    def _set_mode(self, requested_mode: VideoMode) -> None:
        if (actual_mode := _request_mode(self._capture, requested_mode)) != requested_mode:
            raise _make_setting_error(str(requested_mode), str(actual_mode))

    def _set_frame_rate(self, frames_per_s: float | None) -> float:
        """Call this after the size, which decides the rates, and before the exposure, which it limits."""
        if frames_per_s:
            self._capture.set(cv2.CAP_PROP_FPS, frames_per_s)
        actual_rate = self._capture.get(cv2.CAP_PROP_FPS)
        if not actual_rate > 0:
            raise _make_setting_error("a frame rate", f"{actual_rate:g}")
        if frames_per_s and not math.isclose(
            actual_rate, frames_per_s, rel_tol=FRAME_RATE_TOLERANCE_FRACTION
        ):
            raise _make_setting_error(f"{frames_per_s:g} frames/s", f"{actual_rate:g}")
        return actual_rate

    def _set_exposure(self, exposure_ms: float) -> None:
        """Frames with the yoke on are divided by one with it off, so the exposure must be constant."""
        self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE)
        actual_mode = self._capture.get(cv2.CAP_PROP_AUTO_EXPOSURE)
        if actual_mode != MANUAL_EXPOSURE:
            raise _make_setting_error("manual exposure", f"mode {actual_mode:g}")
        self._capture.set(cv2.CAP_PROP_EXPOSURE, round(exposure_ms / EXPOSURE_UNIT_MS))
        actual_ms = self._capture.get(cv2.CAP_PROP_EXPOSURE) * EXPOSURE_UNIT_MS
        if not math.isclose(
            actual_ms, exposure_ms, rel_tol=EXPOSURE_TOLERANCE_FRACTION, abs_tol=EXPOSURE_UNIT_MS
        ):
            raise _make_setting_error(f"an exposure of {exposure_ms:g} ms", f"{actual_ms:g} ms")


def _translate_opencv_errors(expected: str) -> AbstractContextManager[None]:
    return translate_errors(
        (cv2.error,), "camera", code="camera_io_failed", expected=expected, hint=CONNECTION_HINT
    )


def _make_setting_error(expected: str, actual: str) -> DeviceError:
    return DeviceError(
        "camera",
        code="camera_setting_rejected",
        expected=expected,
        actual=actual,
        hint="check what it supports with v4l2-ctl --list-formats-ext --list-ctrls",
    )
