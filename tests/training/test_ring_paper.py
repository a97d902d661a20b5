"""The parts of the ring paper's reproduction that need neither torch nor the solver."""

import numpy as np
import pytest

from inspector.training.papers.ring.predictions import (
    compute_accuracy_percent,
    compute_confusion_percent,
    compute_f1_percent,
    predict_classes,
)
from inspector.training.papers.ring.published import TABLES
from inspector.training.papers.ring.reconstruction import (
    FIELD_MODES,
    SIZE_PX,
    back_project,
    build_grey_matrix,
    compute_norm_changes_ut,
    get_reconstruction_matrix,
)
from inspector.training.ring import paper_dataset
from inspector_models.coordinates import convert_image_to_head_mm
from inspector_models.physics.ring.response import load_stock_flaw, load_stock_head
from inspector_models.tensor_layouts import DEPTH_FRACTIONS


@pytest.fixture(scope="module")
def plate():
    """A plate with only the paper's shallowest slot, whose solution is shipped."""
    return paper_dataset.PaperPlate(load_stock_head(), [load_stock_flaw("shallow")])


@pytest.fixture(scope="module")
def cases(plate):
    return paper_dataset.simulate_paper_dataset(plate)


@pytest.mark.parametrize(
    ("field_ut", "expected"),
    [
        ((3, 4, 12), (13, 5, 12, 67.380, 36.870)),
        ((3, -4, -12), (13, 5, -12, -67.380, -36.870)),
        ((0, 0, 2), (2, 0, 2, 90, 0)),
    ],
)
def test_the_five_field_modes(field_ut, expected):
    values = [compute_mode(np.array([field_ut], dtype=float))[0] for compute_mode in FIELD_MODES.values()]
    assert values == pytest.approx(expected, abs=1e-3)


def test_the_dataset_covers_the_papers_area_slots_and_tracks(plate, cases):
    slots = [paper_dataset.make_slot(plate.rig, fraction) for fraction in DEPTH_FRACTIONS]
    assert [(slot.length_mm, slot.width_mm, slot.depth_mm) for slot in slots] == [
        (5, 0.2, depth_mm) for depth_mm in (0.5, 1, 1.5, 2)
    ]
    x_mm, y_mm = cases["head_mm"].T
    assert np.unique(x_mm).tolist() == list(range(-14, 15))
    assert np.unique(y_mm) == pytest.approx([0, 3.536, 7.071, 8.536, 10], abs=1e-3)
    has_slot = cases["depth"] != paper_dataset.NO_SLOT
    assert np.bincount(cases["angle"][has_slot]).tolist() == [29 * 5] * 5
    assert np.array_equal(cases["detect"], has_slot & (np.hypot(x_mm, y_mm) <= 10))


def test_sound_scans_contain_only_noise_and_the_slot_signal_exceeds_it(plate, cases):
    signal_ut = cases["field_ut"] - plate.baseline_ut
    assert signal_ut[cases["depth"] == paper_dataset.NO_SLOT].std() == pytest.approx(0.12, rel=0.03)
    assert 4 < np.abs(signal_ut).max() < 5.5


def test_unseen_scans_share_no_position_with_the_dataset(plate, cases):
    unseen_cases = paper_dataset.simulate_unseen_scans(plate)
    assert len(unseen_cases) == 5 * 29 * 10
    assert not set(map(tuple, unseen_cases["head_mm"])) & set(map(tuple, cases["head_mm"]))


def test_each_class_is_split_85_to_15():
    labels = np.repeat([0, 1], [200, 40])
    training_rows, held_out_rows = paper_dataset.split_rows(labels, np.random.default_rng(0))
    assert np.bincount(labels[held_out_rows]).tolist() == [30, 6]
    assert sorted([*training_rows, *held_out_rows]) == list(range(240))


def test_the_matrix_equals_the_back_projection_and_is_well_conditioned():
    values = np.random.default_rng(0).normal(size=8)
    assert values @ get_reconstruction_matrix() == pytest.approx(back_project(values).ravel())
    assert get_reconstruction_matrix().shape == (8, 43 * 43)
    assert np.linalg.cond(get_reconstruction_matrix()) < 2


def test_equal_norms_give_a_uniform_disc():
    image = back_project(np.full(8, 3.0))
    assert image[9:-9, 9:-9] == pytest.approx(3, rel=0.01)
    assert image[0, 0] == 0


@pytest.mark.parametrize("sensor", range(8))
def test_a_signal_at_one_sensor_peaks_at_that_sensors_position(sensor):
    row, column = divmod(get_reconstruction_matrix()[sensor].argmax(), SIZE_PX)
    x_px, y_px = convert_image_to_head_mm([column, row], (SIZE_PX, SIZE_PX), um_per_px=1000)
    assert abs(complex(x_px, y_px) - 21 * np.exp(1j * np.radians(45 * sensor))) < 4


def test_the_datasets_images_span_the_grey_scale(plate, cases):
    changes_ut = compute_norm_changes_ut(cases["field_ut"], plate.baseline_ut)
    assert np.ptp(changes_ut @ build_grey_matrix(changes_ut)) == pytest.approx(255)


def make_two_small_scans(plate):
    positions = paper_dataset.make_raster(np.arange(3.0), np.array([0, 3.5, 7.1]))
    return paper_dataset.combine_with_noise([plate.scan_sound_steel(positions)] * 2, np.random.default_rng(0))


def make_probabilities(p_defect, angle_classes, depth_classes):
    detection = np.column_stack([1 - p_defect, p_defect])
    return {"detect": detection, "angle": np.eye(5)[angle_classes], "depth": np.eye(4)[depth_classes]}


def test_the_update_corrects_an_isolated_error_across_tracks_but_not_across_scans(plate):
    p_defect, angle_classes, depth_classes = np.repeat([0.9, 0.1], 9), np.full(18, 4), np.full(18, 2)
    p_defect[3:6], angle_classes[4], depth_classes[1] = 0.2, 0, 3
    probabilities = make_probabilities(p_defect, angle_classes, depth_classes)
    predictions = predict_classes(make_two_small_scans(plate), probabilities)
    single_cell, updated = predictions.single_cell, predictions.updated
    assert (single_cell["detect"][4], single_cell["angle"][4], single_cell["depth"][1]) == (0, 0, 3)
    assert updated["detect"].tolist() == [1] * 9 + [0] * 9
    assert (updated["angle"][4], updated["depth"][1]) == (4, 2)


def test_only_cells_with_a_defect_vote_on_its_depth(plate):
    p_defect, depth_classes = np.full(18, 0.1), np.full(18, 1)
    p_defect[4], depth_classes[4] = 0.9, 3
    probabilities = make_probabilities(p_defect, np.zeros(18, dtype=int), depth_classes)
    predictions = predict_classes(make_two_small_scans(plate), probabilities)
    assert predictions.updated["depth"].tolist() == [3] * 9 + [1] * 9


def test_scores_weight_classes_equally():
    labels, predictions = np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 1])
    assert compute_confusion_percent(labels, predictions, 2).tolist() == [[75, 25], [0, 100]]
    assert compute_accuracy_percent(labels, predictions) == 87.5


def test_the_published_tables_agree_with_the_papers_totals():
    for table in TABLES:
        assert np.sum(table.percent, axis=1) == pytest.approx(100, abs=0.02)
    detection_percent = np.array(TABLES[0].percent)
    assert np.diag(detection_percent).mean() == pytest.approx(86.59, abs=0.01)
    assert compute_f1_percent(detection_percent) == pytest.approx(85.88, abs=0.01)
