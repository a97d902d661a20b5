"""Camera calibration: the flat field from images with the yoke off, and the pixel size from a slot."""

import math
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from inspector.client import Client, ClientKeys, Subscription
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages.calibration import CameraCalibration
from inspector.optic import quality
from inspector.optic.classifier_factory import FrameClassifier
from inspector.optic.flat_field import estimate_flat_field
from inspector.optic.look_classification import decode_png
from inspector.optic.preprocessing import Frame
from inspector.setup.service_connection import resolve_local_endpoint, suspend_open_job
from inspector.storage.calibrations import get_camera_settings
from inspector_models.arrays import Ints
from inspector_models.errors import InputError
from inspector_models.flaw import Flaw
from inspector_models.tensor_layouts import SLOT_SHAPES

SNAPSHOT_COUNT = 6
FLAT_FIELD_RANGE = (0.1, 4.0)  # Relative to the mean brightness.
PIXEL_SCALE_RANGE = (0.7, 1.4)  # Relative to the configured pixel size.
SCALE_ITERATION_COUNT = 4
MAX_FINAL_LOG_CORRECTION = 0.02
MAX_CENTER_OFFSET_MM = 3.0
LOOK_FRAME_COUNT = 3
CALIBRATION_JOB_NAME = "the camera's reference slot"


def measure_camera_calibration(
    client: Client,
    keys: ClientKeys | None,
    config: Config,
    classifier: FrameClassifier,
    slot: Flaw,
    direction_deg: float,
) -> CameraCalibration:
    """Calibrate the camera over `slot`, with one look whose field is at `direction_deg` on the plate.

    `config` is the configuration of the service that `client` and `keys` connect to.
    """
    assert config.devices.camera
    pixels_endpoint = resolve_local_endpoint(config.service.pixels)
    with closing(Subscription(pixels_endpoint, "pixels", keys=keys)) as pixel_subscription:
        # The flat field comes first: a look leaves the slot magnetised, so it then shows with the yoke off.
        flat_field = measure_flat_field(capture_snapshots(client))
        frames = capture_look_frames(client, pixel_subscription, direction_deg)
    return CameraCalibration(
        date=datetime.now(UTC),
        made_for=get_camera_settings(config),
        um_per_px=measure_um_per_px(classifier, frames, config.devices.camera.um_per_px, slot),
        flat_field=flat_field,
    )


def measure_flat_field(images: Sequence[Ints]) -> list[list[float]]:
    """Return the grid of brightness, relative to its mean, of `images` taken with the yoke off."""
    if not all(map(quality.is_exposed, images)):
        raise InputError(
            "the image is black or overexposed",
            code="invalid_image",
            hint="check the lamp and devices.camera.exposure_ms",
        )
    flat_field = estimate_flat_field(images)
    min_brightness, max_brightness = FLAT_FIELD_RANGE
    if flat_field.min() < min_brightness or flat_field.max() > max_brightness:
        raise InputError(
            "the image's brightness is too uneven",
            code="invalid_image",
            expected=f"{min_brightness:.0%} to {max_brightness:.0%} of its mean",
            actual=f"{flat_field.min():.0%} to {flat_field.max():.0%}",
            hint="check that nothing shades the film, and that the lamp is aligned",
        )
    rows: list[list[float]] = np.round(flat_field, 3).tolist()
    return rows


def measure_um_per_px(
    classifier: FrameClassifier, frames: Sequence[Frame], configured_um_per_px: float, slot: Flaw
) -> float:
    """Return the pixel size at which `classifier` measures the true length of `slot` in `frames`.

    The model is most accurate at the true scale, so the estimate is iterated from `configured_um_per_px`.
    """
    um_per_px = configured_um_per_px
    min_scale, max_scale = PIXEL_SCALE_RANGE
    for _ in range(SCALE_ITERATION_COUNT):
        result = classifier.classify(frames, um_per_px)
        if result.shape not in SLOT_SHAPES or not result.length_mm or not result.offset_mm:
            raise InputError(
                "no slot was detected in the image",
                code="invalid_image",
                hint="centre the camera on the slot, with the yoke's field across it",
            )
        if (offset_mm := math.hypot(*result.offset_mm)) > MAX_CENTER_OFFSET_MM:
            raise InputError(
                "the slot is too far from the image's centre",
                code="invalid_image",
                expected=f"at most {MAX_CENTER_OFFSET_MM:g} mm",
                actual=f"{offset_mm:.1f} mm",
                hint="move the camera onto the slot",
            )
        correction = slot.length_mm / result.length_mm
        um_per_px *= correction
        if not min_scale <= um_per_px / configured_um_per_px <= max_scale:
            raise InputError(
                "the measured pixel size is too far from the configured size",
                code="rig_mismatch",
                expected=f"{min_scale:.0%} to {max_scale:.0%} of {configured_um_per_px:g} µm",
                actual=f"{um_per_px:.1f} µm",
                hint="check the slot's length and devices.camera.um_per_px",
            )
    if abs(math.log(correction)) > MAX_FINAL_LOG_CORRECTION:
        raise InputError(
            "the measurement of the slot's length did not converge",
            code="invalid_image",
            hint="check the focus, and that the yoke's field crosses the slot",
        )
    return round(um_per_px, 2)


def capture_snapshots(client: Client) -> list[Ints]:
    """Return `SNAPSHOT_COUNT` images, taken with the yoke off, from the service behind `client`."""
    return [decode_png(client.snapshot()) for _ in range(SNAPSHOT_COUNT)]


def capture_look_frames(
    client: Client, pixel_subscription: Subscription, direction_deg: float
) -> list[Frame]:
    """Take a look at `direction_deg` in a separate job, and return its frames from `pixel_subscription`.

    The frames have no field direction, because the direction in the image depends on the robot's heading.
    """
    with suspend_open_job(client):
        client.ensure_job(CALIBRATION_JOB_NAME)  # A look requires an open job.
        try:
            image = client.look(direction_deg)
        finally:
            client.end_job()
    if image.error:
        raise ServiceError(f"the look failed: {image.error}", code="look_failed")
    messages = (message for _, message in pixel_subscription if message["look_id"] == image.look_id)
    return [
        Frame(decode_png(message["png"]), None, message["current_a"])
        for message in islice(messages, LOOK_FRAME_COUNT)
    ]
