from datetime import UTC, datetime

import cv2
import numpy as np
import pytest

from inspector.config.loader import load_config
from inspector.messages.calibration import Calibration, CameraCalibration
from inspector.optic.classifier_factory import open_classifier
from inspector.optic.flat_field import apply_flat_field
from inspector.optic.look import Look, LookPose
from inspector.optic.look_classification import classify_look
from inspector.optic.preprocessing import Frame
from inspector.setup.calibration.camera import measure_flat_field, measure_um_per_px
from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
from inspector.storage.calibrations import save_calibration
from inspector_models.errors import InputError
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig()
TRUE_UM_PER_PX = 22.0


@pytest.fixture(scope="module")
def classifier():
    return open_classifier("default", RIG.optic, RIG.ring)


@pytest.fixture
def camera():
    return SimulatedCamera(RIG.optic, 2, um_per_px=TRUE_UM_PER_PX)


def render_look_frames(camera, flaw_name, x_mm=0.5):
    flaws = [(load_stock_response(flaw_name), x_mm, 0, 80)] if flaw_name else []
    return [Frame(camera.render(flaws, 0, current_a), None, current_a) for current_a in (0, 0.11, 0.22)]


def build_calibration(camera, um_per_px=TRUE_UM_PER_PX):
    flat_field = measure_flat_field([camera.render([], 0, 0) for _ in range(2)])
    made_for = {"width_px": 676, "height_px": 676}
    return CameraCalibration(
        date=datetime.now(UTC), made_for=made_for, um_per_px=um_per_px, flat_field=flat_field
    )


def test_scale_from_the_reference_slot_corrects_the_length_of_another_flaw(classifier, camera):
    um_per_px = measure_um_per_px(classifier, render_look_frames(camera, "rectangle"), 20, REFERENCE_SLOT)
    assert um_per_px == pytest.approx(TRUE_UM_PER_PX, rel=0.02)

    frames = [
        (frame.current_a, cv2.imencode(".png", frame.pixels)[1].tobytes())
        for frame in render_look_frames(camera, "triangle")
    ]
    look = Look(LookPose("look", 0, 0, 0, 0, 0), 0, 0.11, frames)
    assert classify_look(classifier, look, 20, None)[0].length_mm < 6.6
    classification, _ = classify_look(classifier, look, 20, build_calibration(camera, um_per_px))
    assert classification.length_mm == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize(
    ("flaw_name", "x_mm", "configured_um_per_px", "expected_message"),
    [
        (None, 0, 20, "no slot"),
        ("rectangle", 3.8, 22, "image's centre"),
        ("rectangle", 0, 15, "too far from the configured size"),
    ],
)
def test_unusable_look_gives_no_scale(
    classifier, camera, flaw_name, x_mm, configured_um_per_px, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        measure_um_per_px(
            classifier, render_look_frames(camera, flaw_name, x_mm), configured_um_per_px, REFERENCE_SLOT
        )


def test_flat_field_corrects_uneven_lighting(camera):
    def compute_unevenness(frame):
        cells = cv2.resize(frame.pixels.astype(float), (8, 8), interpolation=cv2.INTER_AREA)
        return cells.std() / cells.mean()

    frame = Frame(camera.render([], 0, 0))
    (corrected_frame,) = apply_flat_field([frame], build_calibration(camera))
    assert compute_unevenness(corrected_frame) < 0.2 * compute_unevenness(frame)


def test_flat_field_does_not_make_an_overexposed_frame_look_sound(classifier, camera):
    pixels = camera.render([], 0, 0.3)
    overexposed_frame = Frame(np.minimum(pixels, np.quantile(pixels, 0.4).astype(np.uint8)))
    assert (
        classifier.classify(
            apply_flat_field([overexposed_frame], build_calibration(camera)), TRUE_UM_PER_PX
        ).shape
        == "unknown"
    )


def test_black_shaded_or_wrongly_sized_images_are_rejected(camera):
    shaded_image = camera.render([], 0, 0)
    shaded_image[:60] //= 16
    for image, expected_message in (
        (np.zeros_like(shaded_image), "black"),
        (shaded_image, "shades the film"),
    ):
        with pytest.raises(InputError, match=expected_message):
            measure_flat_field([image])
    with pytest.raises(InputError, match="676 x 676"):
        apply_flat_field([Frame(shaded_image[:500])], build_calibration(camera))


def test_classify_uses_the_configured_camera_calibration(invoke_inspector, camera, tmp_path):
    config_path, image_path = tmp_path / "robot.toml", tmp_path / "slot.png"
    config_path.write_text(
        '[service]\njobs_dir = "jobs"\n[devices]\ncamera.path = "none"\nyoke.port = "none"\n'
    )
    save_calibration(load_config(config_path), Calibration(camera=build_calibration(camera)))
    cv2.imwrite(image_path, render_look_frames(camera, "rectangle")[-1].pixels)
    (result,) = invoke_inspector("classify", image_path, "--json", "--config", config_path).lines
    assert result["length_mm"] == pytest.approx(7, abs=0.3)
