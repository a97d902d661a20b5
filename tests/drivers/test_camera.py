import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

from inspector_drivers.camera.protocol import MonitoredCamera
from inspector_drivers.camera.v4l2 import V4l2Camera, open_capture
from inspector_drivers.emulated.camera import EmulatedCapture
from inspector_drivers.errors import DeviceError

SETTINGS = {"width_px": 80, "height_px": 60, "exposure_ms": 20}
PERIOD_NS = 50_000_000


@pytest.fixture
def monitored_camera(capture):
    """Nothing blocks on the virtual clock, so the stall timeout, which is in real time, is disabled."""
    with closing(MonitoredCamera(V4l2Camera(capture, **SETTINGS), stall_timeout_s=60)) as monitored_camera:
        monitored_camera.grab()
        yield monitored_camera


def test_grabbing_keeps_the_frame_rate_and_renders_nothing(monitored_camera, rendered_frames):
    assert np.diff([monitored_camera.grab() for _ in range(5)]) == pytest.approx(PERIOD_NS, abs=1000)
    assert rendered_frames == []


def test_pause_leaves_the_oldest_frames_buffered_with_their_capture_times(monitored_camera, clock):
    clock.sleep(2)
    ages_s = [(clock.now_ns - monitored_camera.grab()) / 1e9 for _ in range(4)]
    assert [age_s > 1 for age_s in ages_s] == [True, True, True, False]


@pytest.mark.parametrize("pause_s", [0, 0.01, 0.02, 0.03, 0.04, 2])
def test_capture_skips_frames_whose_exposure_began_earlier(monitored_camera, clock, rendered_frames, pause_s):
    clock.sleep(pause_s)
    requested_ns = clock.now_ns
    frame = monitored_camera.capture_frame_after(requested_ns)
    ((middle_ns, scene),) = rendered_frames
    assert requested_ns < middle_ns - 10_000_000 <= requested_ns + 2 * PERIOD_NS
    assert frame.t_ns == pytest.approx(middle_ns + 10_000_000, abs=1000)
    assert np.array_equal(frame.pixels, scene)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("stalled", "camera_no_frame"),
        ("unplugged", "camera_no_frame"),
        ("repeats_frame", "camera_repeated_frame"),
        ("frozen_picture", "camera_frozen_image"),
    ],
)
def test_camera_without_new_images_raises_its_fault(raises_fault, monitored_camera, faults, fault, code):
    monitored_camera.capture_frame_after(0)
    faults.set("camera", fault)
    with raises_fault(code):
        monitored_camera.capture_frame_after(0)


def test_reconnected_camera_must_be_reopened(raises_fault, monitored_camera, faults):
    with faults.injected("camera", "unplugged"):
        for action in (monitored_camera.grab, lambda: EmulatedCapture(None, 80, 60, faults=faults)):
            with pytest.raises(DeviceError):
                action()
    with raises_fault("camera_no_frame"):
        monitored_camera.grab()
    assert V4l2Camera(EmulatedCapture(None, 80, 60, faults=faults), **SETTINGS).grab() > 0


class CustomCamera:
    """A custom driver that returns one frame, and then blocks until `unblocked` is set."""

    exposure_lead_ns = 0

    def __init__(self):
        self.timestamps_ns, self.unblocked, self.closed = [1], threading.Event(), threading.Event()

    def grab(self):
        if not self.timestamps_ns:
            self.unblocked.wait()
            raise OSError("cable")
        return self.timestamps_ns.pop()

    def close(self):
        self.closed.set()


def test_stall_is_reported_while_the_camera_blocks_and_it_is_closed_afterwards(raises_fault):
    custom_camera = CustomCamera()
    monitored_camera = MonitoredCamera(custom_camera)
    monitored_camera.grab()
    with raises_fault("camera_stalled", expected=r"within 0\.6 s"):
        monitored_camera.grab()
    monitored_camera.close()
    assert not custom_camera.closed.is_set()
    custom_camera.unblocked.set()
    assert custom_camera.closed.wait(60)


def test_os_error_of_a_custom_camera_becomes_a_device_error(raises_fault):
    custom_camera = CustomCamera()
    custom_camera.timestamps_ns.clear()
    custom_camera.unblocked.set()
    with (
        closing(MonitoredCamera(custom_camera)) as monitored_camera,
        raises_fault("camera_io_failed", actual="'cable'"),
    ):
        monitored_camera.grab()


def test_wall_clock_timestamps_are_rejected(raises_fault, capture, monitored_camera):
    capture.get = lambda property_id: 1.7e12
    with raises_fault("camera_invalid_timestamp", hint="monotonic clock"):
        monitored_camera.grab()


@pytest.mark.parametrize(
    ("result", "actual"), [((False, None), "none"), ((True, np.zeros((480, 640, 3), np.uint8)), "640")]
)
def test_missing_or_wrongly_sized_image_raises(raises_fault, capture, monitored_camera, result, actual):
    capture.retrieve = lambda: result
    with raises_fault("camera_invalid_image", actual=actual):
        monitored_camera.capture_frame_after(0)


def test_opencv_error_becomes_a_one_line_device_error(capture, monitored_camera):
    capture.grab = lambda: cv2.cvtColor(np.zeros((2, 2), np.uint8), cv2.COLOR_BGR2GRAY)
    with pytest.raises(DeviceError, match=r"\Acamera: [^\n]*\Z"):
        monitored_camera.grab()


def test_pixel_format_and_frame_rate_are_set(capture):
    V4l2Camera(capture, **SETTINGS, pixel_format="MJPG", frames_per_s=20)
    assert capture.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"MJPG")


@pytest.mark.parametrize(
    ("change", "expected", "actual"),
    [
        ({"width_px": 1920, "height_px": 1080}, "1920x1080 'YUYV'", "640x480"),
        ({"pixel_format": "GREY"}, "80x60 'GREY'", "80x60 'YUYV'"),
        ({"frames_per_s": 60}, "60 frames/s", "^20$"),
        ({"exposure_ms": 200}, "200 ms", "^50 ms"),
    ],
)
def test_setting_that_does_not_read_back_is_rejected(raises_fault, capture, change, expected, actual):
    with raises_fault("camera_setting_rejected", expected=expected, actual=actual):
        V4l2Camera(capture, **SETTINGS | change)
    assert capture.released


def test_camera_without_manual_exposure_is_rejected(raises_fault, capture):
    capture.has_manual_exposure = False
    with raises_fault("camera_setting_rejected", expected="manual exposure"):
        V4l2Camera(capture, **SETTINGS)


def test_emulator_stays_at_640x480_until_width_and_height_are_set(capture):
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, 80)
    capture.grab()
    assert capture.retrieve()[1].shape == (480, 640, 3)


def test_opening_an_absent_camera_raises(raises_fault, tmp_path):
    with raises_fault("camera_open_failed", message="absent$", expected="a V4L2 camera"):
        open_capture(str(tmp_path / "absent"))
