"""The shipped model on simulated frames that it was not trained on."""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.optic import quality
from inspector.optic.classifier import ShapeClassifier, choose_next_direction_deg
from inspector.optic.preprocessing import Frame, Preparation, blur_image
from inspector_models.bundle import Bundle
from inspector_models.errors import InputError
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig().optic
SLOT = ((load_stock_response("rectangle"), 0.5, -1.0, 30.0),)
NO_FLAWS = ()


@pytest.fixture(scope="module")
def classify_frames():
    # The stock responses were solved in the ring's plate.
    classifier = ShapeClassifier(Bundle("default", RIG), load_reference_rig().ring)
    return lambda *frames, um_per_px=20: classifier.classify(frames, um_per_px)


@cache
def capture_look(seed, flaws, direction_deg):
    camera = SimulatedCamera(RIG, seed)
    energised = capture_frame(camera, flaws, direction_deg, 0.25)
    return energised, Frame(camera.render(flaws, 0, 0), current_a=0)


def capture_frame(camera, flaws, direction_deg, current_a):
    return Frame(camera.render(flaws, direction_deg, current_a), direction_deg, current_a)


@pytest.mark.parametrize("shape", ["rectangle", "triangle", "combination"])
@pytest.mark.parametrize(("seed", "angle_deg"), [(0, 25), (1, 110), (2, 250)])
def test_classify_returns_shape_position_angle_and_length(classify_frames, shape, seed, angle_deg):
    flaws = ((load_stock_response(shape), 1.0, -0.6, angle_deg),)
    classification = classify_frames(*capture_look(seed, flaws, angle_deg + 90))
    assert classification.shape == shape
    assert sum(classification.probabilities.values()) == pytest.approx(1)
    assert classification.offset_mm == pytest.approx((1.0, -0.6), abs=0.5)
    assert classification.angle_deg == pytest.approx(angle_deg % 180, abs=3)
    assert classification.length_mm == pytest.approx(7, rel=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_sound_steel_under_a_dirty_film_is_none(classify_frames, seed):
    assert classify_frames(*capture_look(seed, NO_FLAWS, 40)).shape == "none"


@pytest.mark.parametrize(
    "corrupt_pixels",
    [
        np.zeros_like,
        lambda pixels: np.full_like(pixels, 128),
        lambda pixels: cv2.multiply(pixels, 6),
        lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 25),
        lambda pixels: pixels[:100, :100],
    ],
    ids=["black", "blank", "overexposed", "out of focus", "too small"],
)
def test_unusable_frame_is_unknown_and_never_none(classify_frames, corrupt_pixels):
    energised, _ = capture_look(3, NO_FLAWS, 0)
    classification = classify_frames(Frame(corrupt_pixels(energised.pixels)))
    assert (classification.shape, classification.probabilities) == ("unknown", None)


@pytest.mark.parametrize("row", [0, 67, 68, 200, 299])
def test_one_dust_particle_in_any_strip_makes_a_frame_sharp(row):
    image = np.full((300, 300), 100, np.float32)
    assert not quality.is_sharp(image, Preparation())
    image[row, 40] = 50
    expected_sharpness = np.abs(blur_image(image, 0.75) - blur_image(image, 2)).max() / image.mean()
    assert quality.compute_sharpness(image) == pytest.approx(expected_sharpness, rel=1e-4)
    assert quality.is_sharp(image, Preparation())


def test_classification_is_independent_of_bit_depth_and_pixel_size(classify_frames):
    frames = capture_look(4, SLOT, 120)
    converted_frames = [
        Frame(
            cv2.resize(frame.pixels.astype(np.uint16) * 257, (1014, 1014)),
            frame.direction_deg,
            frame.current_a,
        )
        for frame in frames
    ]
    original, converted = classify_frames(*frames), classify_frames(*converted_frames, um_per_px=20 / 1.5)
    assert original.shape == converted.shape == "rectangle"
    assert converted.length_mm == pytest.approx(original.length_mm, rel=0.03)


def test_frames_that_are_not_one_look_are_rejected(classify_frames):
    energised, yoke_off = capture_look(5, SLOT, 120)
    with pytest.raises(InputError, match="yoke on") as raised:
        classify_frames(yoke_off)
    assert raised.value.code == "invalid_image"
    with pytest.raises(InputError) as raised:
        classify_frames(energised, Frame(yoke_off.pixels[:600], current_a=0))
    assert (raised.value.code, raised.value.actual) == ("invalid_image", "676 x 600 and 676 x 676 pixels")


def test_field_of_view_over_the_limit_is_rejected(classify_frames):
    with pytest.raises(InputError) as raised:
        classify_frames(Frame(np.zeros((100, 3000), np.uint8)), um_per_px=100)
    error = raised.value
    assert (error.code, error.expected, error.actual) == ("limit_exceeded", "at most 200 mm", "300 mm")


@pytest.mark.parametrize("seed", range(3))
def test_slot_is_found_at_a_current_far_above_the_training_range(classify_frames, seed):
    energised, yoke_off = capture_look(seed, SLOT, 120)
    assert classify_frames(Frame(energised.pixels, 120, 5.0), yoke_off).shape == "rectangle"


def test_sound_steel_lists_the_tested_direction_and_recommends_the_perpendicular(classify_frames):
    frames = capture_look(6, NO_FLAWS, 200)
    classification = classify_frames(*frames)
    assert classification.shape == "none"
    assert (classification.directions_deg, classification.next_direction_deg) == ((20,), 110)
    assert classify_frames(Frame(frames[0].pixels)).directions_deg == ()


@given(st.floats(0, 360), st.none() | st.floats(0, 180))
def test_recommended_directions_cross_any_crack_within_three_looks(first_deg, slot_angle_deg):
    tested_deg = [first_deg]
    while (next_deg := choose_next_direction_deg(tested_deg, slot_angle_deg)) is not None:
        tested_deg.append(next_deg)
        assert len(tested_deg) <= 3
    crossing_sines = np.abs(np.sin(np.radians(np.subtract.outer(np.arange(180), tested_deg)))).max(axis=1)
    assert crossing_sines.min() > 0.64


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("name", "scale"), [("far", 1), ("rectangle", 2.4)], ids=["far side", "long crack"])
def test_leakage_without_a_recognisable_shape_is_unknown_with_a_position(classify_frames, seed, name, scale):
    flaws = ((load_stock_response(name).scale_lengths(scale), 0.5, -1.0, 30.0),)
    classification = classify_frames(*capture_look(seed, flaws, 120))
    assert classification.shape == "unknown"
    assert classification.offset_mm is not None


@pytest.mark.parametrize("seed", range(6))
def test_saturation_is_detected_on_any_film_and_never_on_sound_steel(seed):
    camera = SimulatedCamera(RIG, seed)
    mt_per_a = camera.compute_leakage_mt(SLOT[0], 120, 1).max()

    def is_saturated(flaws, peak_mt):
        currents_a = (0, peak_mt / mt_per_a / 2, peak_mt / mt_per_a)
        frames = [capture_frame(camera, flaws, 120, current_a) for current_a in currents_a]
        return quality.is_film_saturated(*frames, 20)

    assert not is_saturated(SLOT, 0.25)
    assert is_saturated(SLOT, 1.2)
    assert not is_saturated(NO_FLAWS, 1.2)


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_not_detected_as_saturation(seed):
    camera = SimulatedCamera(RIG, seed)
    # A yoke-off frame does not depend on the flaws, so both cases share it.
    yoke_off = capture_frame(camera, NO_FLAWS, 30, 0)
    for flaws in (NO_FLAWS, SLOT):  # the field is along the slot, so the leakage is weak
        frames = [capture_frame(camera, flaws, 30, current_a) for current_a in (0.056, 0.112, 0.225)]
        assert not any(quality.is_film_saturated(yoke_off, *pair, 20) for pair in pairwise(frames))


def test_frame_below_the_minimum_current_cannot_show_sound_steel(classify_frames):
    camera = SimulatedCamera(RIG, 6)
    weak, strong = capture_frame(camera, NO_FLAWS, 0, 0.02), capture_frame(camera, NO_FLAWS, 90, 0.3)
    assert classify_frames(weak).shape == "unknown"
    assert classify_frames(weak, strong).directions_deg == (90,)
