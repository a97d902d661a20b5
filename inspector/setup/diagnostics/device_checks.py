"""Checks of the supplies with their coils, and of the camera."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from inspector.config.devices import CameraDevice, RingDevice, SupplyDevice, YokeDevice
from inspector.optic import quality
from inspector.optic.preprocessing import Preparation, resample_to_fine_scale
from inspector.setup.diagnostics.results import CheckResult, SupplyObservation, describe_fault, evaluate_check
from inspector_drivers.errors import FaultRecord
from inspector_drivers.supplies.coil import VOLTAGE_LIMIT_FRACTION

UNTESTED_COIL_ADVICE = {
    "yoke": "to test it, run `inspector look`, or run this again with the service stopped",
    "ring_coil": "if `coil-off` holds it off, start a job",
}


def check_supply(
    name: str, device: SupplyDevice, observation: SupplyObservation | FaultRecord
) -> Iterator[CheckResult]:
    """Check the `observation` of the supply `name` and of its coil against the settings in `device`."""
    supply_check, coil_check = f"{name} supply", f"{name} current"
    if isinstance(observation, FaultRecord):
        yield describe_fault(supply_check, observation)
        yield CheckResult(coil_check, "unknown", "a measured current", "none", "repair the supply first")
        return
    expected = f"a {device.driver} supply" + (f" named {device.identity!r}" if device.identity else "")
    found = (
        f"{observation.identity}, read back as off" if observation.identity else "that it answers the service"
    )
    yield CheckResult(supply_check, "ok", expected, found)
    if observation.coil_fault:
        yield describe_fault(coil_check, observation.coil_fault)
    elif observation.current_a is None:
        yield CheckResult(
            coil_check,
            "unknown",
            "a measured current",
            "that the service is not driving it",
            UNTESTED_COIL_ADVICE[name],
        )
    elif observation.resistance_ohm is None:
        yield CheckResult(coil_check, "ok", "the configured current", f"{observation.current_a:.3f} A")
    else:
        max_current_a = device.max_current_a if isinstance(device, YokeDevice) else observation.current_a
        required_v = max_current_a * observation.resistance_ohm
        yield evaluate_check(
            coil_check,
            required_v < VOLTAGE_LIMIT_FRACTION * device.voltage_limit_v,
            f"a coil that carries {max_current_a:g} A within {device.voltage_limit_v:g} V",
            f"{observation.current_a:.3f} A through {observation.resistance_ohm:.1f} Ω, "
            f"so it needs {required_v:.1f} V",
            "check the leads, let the coil cool, or raise voltage_limit_v",
        )
        yield evaluate_check(
            f"{name} heat",
            device.resistance_ohm is not None,
            "a configured resistance_ohm, to detect an overheating coil",
            f"{device.resistance_ohm:g} Ω" if device.resistance_ohm else "none",
            f"if the coil is at room temperature, set resistance_ohm = {observation.resistance_ohm:.1f}",
            failure_status="warning",
        )


def check_camera(
    device: CameraDevice,
    ring: RingDevice | None,
    image: NDArray[np.uint8] | FaultRecord,
    preparation: Preparation,
) -> Iterator[CheckResult]:
    """Check the offset of the camera `device` from `ring`, and its `image` against `preparation`."""
    if ring:
        yield evaluate_check(
            "camera's place",
            device.offset_mm != ring.offset_mm,
            "an offset_mm different from the ring's",
            "{:g},{:g} mm".format(*device.offset_mm),
            "measure both from the robot's origin, or looks will be mapped to the wrong position",
            failure_status="warning",
        )
    if isinstance(image, FaultRecord):
        yield describe_fault("camera", image)
        yield CheckResult(
            "picture", "unknown", "the film, lit and in focus", "none", "repair the camera first"
        )
        return
    height_px, width_px = image.shape
    yield evaluate_check(
        "camera",
        quality.has_usable_scale(image, device.um_per_px, preparation),
        f"a field of view of {preparation.least_view_mm:g} mm or more, "
        f"at up to {preparation.greatest_um_per_px:g} µm a pixel",
        f"{width_px}x{height_px} pixels of {device.um_per_px:g} µm",
        "check um_per_px, the image size and the lens",
    )
    yield _check_image_quality(image, device.um_per_px, preparation)


def _check_image_quality(
    pixels: NDArray[np.uint8], um_per_px: float, preparation: Preparation
) -> CheckResult:
    expected = f"the film lit, with a sharpness of {preparation.least_sharpness:g} or more"
    grey_level = f"grey level {np.median(pixels):.0f}"
    if not quality.is_exposed(pixels):
        found = f"much of the image underexposed or overexposed, at {grey_level}"
        return CheckResult(
            "picture", "failed", expected, found, "check the lamp, the lens cap and exposure_ms"
        )
    if not quality.has_usable_scale(pixels, um_per_px, preparation):
        return CheckResult("picture", "unknown", expected, grey_level, "correct the field of view first")
    sharpness = quality.compute_sharpness(resample_to_fine_scale(pixels, um_per_px))
    found = f"{grey_level} and a sharpness of {sharpness:.3f}"
    return evaluate_check(
        "picture", sharpness >= preparation.least_sharpness, expected, found, "focus on the film"
    )
