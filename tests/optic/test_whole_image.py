"""Inference with whole-image models, using a rule-based fake in place of a trained network."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from inspector.optic.classifier import UNKNOWN_CLASSIFICATION, ShapeClassification
from inspector.optic.occlusion import GRID_SIZE, compute_occlusion_sensitivity
from inspector.optic.preprocessing import Frame
from inspector.optic.whole_image.classifier import CustomClassifier, ScreenedClassifier, WholeImageNetwork
from inspector.optic.whole_image.exposure import ExposureLimits, measure_exposure
from inspector.optic.whole_image.preprocessing import PREPROCESSING_METHODS, CenterCrop, WholeImagePreparation

UNCROPPED = WholeImagePreparation(input_px=64)
CROP = CenterCrop(side_px=100, um_per_px=20)


def make_sound_image(mean=120, shape=(160, 200)):
    return np.random.default_rng(0).normal(mean, 4, shape).clip(0, 255).astype(np.uint8)


def make_line_image(start=(100, 50), end=(100, 110), gray=230, shape=(160, 200)):
    return cv2.line(make_sound_image(shape=shape), start, end, (gray,), 9)


def make_fake_network(classes, preparation=UNCROPPED):
    """The network predicts its second class for a bright vertical line at the centre."""

    def run_graph(_, inputs):
        p = np.where(inputs["pictures"][:, 24:40, 31:33].min(axis=(1, 2)) > 180, 0.9, 0.01)
        return [np.column_stack([1 - p, p])]

    manifest = SimpleNamespace(classes={"shape": classes})
    return WholeImageNetwork(
        SimpleNamespace(run=run_graph, manifest=manifest, parse_preparation=lambda _: preparation)
    )


def make_fake_screen(classification):
    return SimpleNamespace(classify=lambda frames, um_per_px: classification)


@pytest.mark.parametrize("method", PREPROCESSING_METHODS)
@pytest.mark.parametrize("factor", [1, 4, 16, 257])
def test_preprocessing_is_independent_of_bit_depth(method, factor):
    preparation = WholeImagePreparation(method=method, cut=CROP, input_px=50)
    from_16_bit = preparation.preprocess_frame(make_line_image().astype(np.uint16) * factor, 20)
    assert np.abs(from_16_bit.astype(int) - preparation.preprocess_frame(make_line_image(), 20)).mean() < 3


def test_crop_is_centred_and_at_the_training_scale():
    preprocess_frame = WholeImagePreparation(cut=CROP, input_px=100).preprocess_frame
    image = make_line_image()
    center = image[30:130, 50:150]
    np.testing.assert_array_equal(preprocess_frame(image, 20), center)
    np.testing.assert_array_equal(preprocess_frame(image.repeat(2, 0).repeat(2, 1), 10), center)
    small_image = center[10:90, 10:90]
    np.testing.assert_array_equal(preprocess_frame(small_image, 20)[10:90, 10:90], small_image)


def test_only_the_per_image_threshold_extracts_a_low_contrast_flaw():
    white_fractions = {}
    for method in ("extraction", "per-image"):
        preparation = WholeImagePreparation(method=method, input_px=200)
        for gray in (135, 230):
            binary = preparation.preprocess_frame(
                make_line_image(end=(100, 150), gray=gray, shape=(200, 200)), 20
            )
            assert binary[20:180, 20:70].mean() < 0.05 * 255
            white_fractions[method, gray] = binary[60:140, 100].mean() / 255
    assert white_fractions == {
        ("extraction", 135): 0,
        ("extraction", 230): 1,
        ("per-image", 135): 1,
        ("per-image", 230): 1,
    }


@pytest.mark.parametrize("screening", [UNKNOWN_CLASSIFICATION, ShapeClassification("none", {"none": 1.0})])
def test_screening_results_none_and_unknown_are_final(screening):
    classifier = ScreenedClassifier(make_fake_network(["hole", "triangle"]), make_fake_screen(screening))
    assert classifier.classify([Frame(make_line_image())], 20) == screening


def test_network_classifies_the_flaw_after_alignment():
    preparation = WholeImagePreparation(cut=CROP.model_copy(update={"slot_angle_deg": 90}), input_px=64)
    screening = ShapeClassification("rectangle", {"rectangle": 0.8, "none": 0.2}, 1.4, 0.5, 45.0, (0.8, 0.4))
    frames = [
        Frame(make_line_image((115, 85), (165, 35)), 135, 0.3),
        Frame(make_sound_image(), None, 0),
        Frame(make_sound_image(0), 0, 0.3),
    ]
    network = make_fake_network(["hole", "triangle"], preparation)
    classification = ScreenedClassifier(network, make_fake_screen(screening)).classify(frames, 20)
    assert classification == replace(screening, shape="triangle", probabilities=classification.probabilities)
    assert classification.probabilities == pytest.approx(
        {"semioval": 0, "rectangle": 0, "combination": 0, "triangle": 0.72, "hole": 0.08, "none": 0.2}
    )


@pytest.fixture
def custom_classifier():
    limits = ExposureLimits.from_statistics([measure_exposure(make_sound_image(mean)) for mean in (90, 150)])
    preparation = UNCROPPED.model_copy(update={"exposure": limits})
    return CustomClassifier(make_fake_network(["none", "crack"], preparation))


def test_single_frame_with_a_crack_is_not_outvoted(custom_classifier):
    sound_frames = [Frame(make_sound_image(), direction_deg, 0.3) for direction_deg in (45, 90, 135)]
    assert custom_classifier.classify(sound_frames, 20).shape == "none"
    classification = custom_classifier.classify([*sound_frames, Frame(make_line_image(), 180, 0.3)], 20)
    assert (classification.shape, classification.directions_deg) == ("crack", (0, 45, 90, 135))


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(make_sound_image(0), id="black"),
        pytest.param(make_sound_image(25), id="nearly black"),
        pytest.param(make_sound_image(247), id="nearly white"),
        pytest.param(make_sound_image(300), id="white"),
        pytest.param(np.full((50, 50), 128, np.uint8), id="constant"),
        pytest.param(np.vstack([make_sound_image(), make_sound_image(300)]), id="half overexposed"),
        pytest.param(make_sound_image().astype(np.uint16) * 4, id="dark 16-bit"),
        pytest.param(make_sound_image()[:3], id="three rows"),
    ],
)
def test_unusable_frame_is_never_classified_as_sound(custom_classifier, pixels):
    assert custom_classifier.classify([Frame(pixels)], 20).shape == "unknown"
    frames = [Frame(make_sound_image(), 0, 0.3), Frame(pixels, 90, 0.3)]
    assert custom_classifier.classify(frames, 20).shape == "unknown"


def test_black_rows_are_accepted_if_the_training_images_have_them():
    pixels = make_sound_image()
    pixels[:60] = 0
    assert not ExposureLimits().accepts_frame(pixels)
    assert ExposureLimits.from_statistics([measure_exposure(pixels)]).accepts_frame(pixels)


def test_occlusion_locates_the_patch_that_decides_the_class():
    pixels = make_sound_image()
    pixels[25:35, 155:170] = 230

    def classify_frames(frames):
        p = float(max(frame.pixels.max() for frame in frames) > 200)
        return ShapeClassification("spot" if p else "none", {"spot": p, "none": 1 - p})

    frames = [Frame(pixels), Frame(pixels.copy())]
    expected = np.zeros((GRID_SIZE, GRID_SIZE))
    expected[1, 6] = 1
    actual = compute_occlusion_sensitivity(classify_frames, frames, classify_frames(frames))
    np.testing.assert_array_equal(actual, expected)
