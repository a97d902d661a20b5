"""The camera worker: it keeps the capture queue drained, and captures the frames of a look."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import cv2
from numpy.typing import NDArray

from inspector.config.devices import CameraDevice
from inspector.optic.look import Look
from inspector.optic.preprocessing import Frame
from inspector.optic.quality import is_film_saturated
from inspector.service.ipc import messages
from inspector.service.ipc.channel import CAMERA, MAIN, IpcChannel
from inspector.service.network.control_server import pack_result
from inspector.service.plugins import create_custom_driver
from inspector_drivers.camera import v4l2
from inspector_drivers.camera.protocol import Camera, MonitoredCamera
from inspector_drivers.errors import DeviceError, get_fault_records

type OpenCapture = Callable[[str], v4l2.Capture]


def open_camera(device: CameraDevice, open_capture: OpenCapture) -> Camera:
    """Open the driver of `device`. The V4L2 driver gets its capture object from `open_capture`."""
    if device.driver != "v4l2":
        custom_camera: Camera = create_custom_driver(device.driver, device.path, device.options)
        return custom_camera
    size_px = (device.width_px, device.height_px)
    capture = open_capture(device.path)
    return v4l2.V4l2Camera(capture, *size_px, device.exposure_ms, device.pixel_format, device.frames_per_s)


def run_camera_worker(
    channel: IpcChannel[messages.CameraMessage], device: CameraDevice, open_capture: OpenCapture
) -> None:
    """Serve the requests on `channel` with `device` until stopped, reopening it after each failure."""
    while channel.is_running():
        try:
            with closing(MonitoredCamera(open_camera(device, open_capture))) as camera:
                _serve_requests(channel, camera, device.um_per_px)
        except (DeviceError, OSError) as error:
            channel.wait_before_retry(get_fault_records(error))


def _serve_requests(
    channel: IpcChannel[messages.CameraMessage], camera: MonitoredCamera, um_per_px: float
) -> None:
    # A camera that repeats one frame fails only at the second grab, so no heartbeat follows the first.
    camera.grab()
    look_frames: list[Frame] = []
    while channel.is_running():
        # The kernel's queue keeps the oldest frames, so it is drained even when no frame is requested.
        camera.grab()
        channel.send_heartbeat()
        for message in channel.receive_pending():
            match message:
                case messages.CaptureFrame():
                    previous_frames = look_frames if message.current_a else []
                    look_frames = _capture_frame(channel, camera, message, previous_frames, um_per_px)
                case messages.TakeSnapshot(reply_address):
                    _take_snapshot(channel, camera, reply_address)
                case _:
                    messages.raise_unknown_message(message, CAMERA)


def _take_snapshot(
    channel: IpcChannel, camera: MonitoredCamera, reply_address: messages.ReplyAddress
) -> None:
    try:
        captured = camera.capture_frame_after(time.monotonic_ns())
    except DeviceError as error:
        # A custom driver's `error.code` may be an int, which the main process would fail to serialise.
        channel.send_message(MAIN, messages.Refusal(reply_address, str(error), str(error.code)))
        raise
    packed_reply = pack_result(reply_address, {"png": _encode_png(captured.pixels)})
    channel.send_message(MAIN, messages.Response(reply_address, packed_reply))


def _capture_frame(
    channel: IpcChannel,
    camera: MonitoredCamera,
    request: messages.CaptureFrame,
    previous_frames: list[Frame],
    um_per_px: float,
) -> list[Frame]:
    """Return the look's frames so far. The first is the reference frame, which has the yoke off."""
    if request.current_a and not previous_frames:  # the camera was reopened during the look, which has failed
        return []
    captured, pose = camera.capture_frame_after(request.after_ns), request.pose
    frames = [
        *previous_frames,
        Frame(captured.pixels, pose.direction_deg - pose.heading_deg, request.current_a),
    ]
    reference_frame, *energised_frames = frames
    is_saturated = len(energised_frames) > 1 and is_film_saturated(
        reference_frame, energised_frames[-2], energised_frames[-1], um_per_px
    )
    look = None
    if energised_frames and (is_saturated or request.is_last):
        selected_current_a = energised_frames[-2 if is_saturated else -1].current_a or 0
        # A saturated frame is retained beside the selected one, because its flanks indicate the depth.
        encoded_frames = [
            (frame.current_a or 0.0, _encode_png(frame.pixels))
            for frame in (reference_frame, *energised_frames[-2:])
        ]
        look = Look(pose, captured.t_ns, selected_current_a, encoded_frames)
    channel.send_message(MAIN, messages.FrameCaptured(pose.look_id, look))
    return frames


def _encode_png(pixels: NDArray[Any]) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()
