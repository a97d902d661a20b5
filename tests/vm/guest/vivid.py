"""Our V4L2 driver on the kernel's test camera. Run as a script, it prints what the driver gets."""

import json
import time

from inspector_drivers.camera.protocol import MonitoredCamera
from inspector_drivers.camera.v4l2 import V4l2Camera, open_capture
from inspector_drivers.errors import DeviceError

SETTINGS = {"width_px": 320, "height_px": 180, "exposure_ms": 10, "frames_per_s": 5}


class Vivid(V4l2Camera):
    def __init__(self, path, **changes):
        super().__init__(open_capture(path), **SETTINGS | changes)

    def _set_exposure(self, exposure_ms):
        """vivid has no exposure control."""


def capture_error(open_camera):
    try:
        open_camera().close()
    except DeviceError as error:
        return str(error)


if __name__ == "__main__":
    path = "/dev/video1"  # the service holds the other
    result = {
        "exposure": capture_error(lambda: V4l2Camera(open_capture(path), **SETTINGS)),
        "size": capture_error(lambda: Vivid(path, width_px=676, height_px=676)),
    }
    camera = MonitoredCamera(Vivid(path))
    requested_ns = time.monotonic_ns()
    t_ns, pixels = camera.capture_frame_after(requested_ns)
    times_ns = [requested_ns, t_ns, time.monotonic_ns()]
    # Below the captions, in the middle of each of the eight colour bars.
    print(
        json.dumps(
            result | {"times_ns": times_ns, "shape": pixels.shape, "bars": pixels[-1, 20::40].tolist()}
        )
    )
