"""`inspector reproduce ring --quick`, and the paper's networks."""

import json
from contextlib import chdir

import numpy as np
import pytest
import torch

from inspector.ring.preparation import Preparation
from inspector.simulation.scans import simulate_scan
from inspector.training.papers.ring.classifiers import draw_alternatives, list_architectures
from inspector.training.papers.ring.export import simulate_preprocessed_cases
from inspector.training.papers.ring.reconstruction import get_reconstruction_matrix
from inspector.training.ring.paper_dataset import PaperPlate
from inspector_models import tensor_layouts as layout
from inspector_models.bundle import Bundle
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.networks.ring_paper import (
    PUBLISHED_ARCHITECTURES,
    CrossChannelNorm,
    NormImageClassifier,
)
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.physics.ring.response import load_stock_flaw, load_stock_head
from inspector_models.rig import load_reference_rig

# The installed command hides deprecation warnings from libraries, so in-process calls do too.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def documented_commands(read_documented_commands):
    reproduce_command, analyze_command = read_documented_commands("docs/reference/ring-paper.md")
    return {"reproduce": reproduce_command, "analyze": analyze_command}


@pytest.fixture(scope="module")
def output_directory(invoke_inspector, documented_commands, training_cache, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ring")
    with chdir(directory):
        invoke_inspector(*documented_commands["reproduce"], "--quick", "--cache", training_cache, "--jobs", 1)
    return directory / "paper"


@pytest.fixture(scope="module")
def bundle(output_directory):
    return Bundle(str(output_directory / "model"), load_reference_rig().ring)


def test_the_report_compares_six_tables_with_the_papers(output_directory):
    results = json.loads((output_directory / "results.json").read_text(encoding="utf-8"))
    report = (output_directory / "report.md").read_text(encoding="utf-8")
    assert results["cases"] == 3480
    assert [table["number"] for table in results["tables"]] == [2, 3, 4, 5, 6, 7]
    for table in results["tables"]:
        assert np.sum(table["ours_percent"], axis=1) == pytest.approx(100)
        assert f"{table['ours_percent'][0][0]:.1f} ({table['published_percent'][0][0]:.1f})" in report
    assert results["tables"][0]["unseen_accuracy_percent"] > 70
    assert [len(candidates[0]["rounds_percent"]) for candidates in results["search"].values()] == [5, 5, 5]
    assert "the scores are not representative" in report
    for name in ("field-modes.png", "reconstructions.png", "maps.png"):
        assert f"]({name})" in report
        assert (output_directory / name).read_bytes().startswith(b"\x89PNG")


def test_the_exported_cascade_has_the_detectors_interface(bundle):
    plate = PaperPlate(load_stock_head(), [load_stock_flaw("triangle")])
    preparation = Preparation(**bundle.manifest.preparation)
    cases = simulate_preprocessed_cases(plate, preparation, position_count=8, seed=0)
    clean_ut = (cases["field_ut"] - plate.baseline_ut).reshape(-1, layout.CHANNEL_COUNT).astype(np.float32)
    probabilities, estimate = bundle.run(
        ["p", "estimate"], {"clean_ut": clean_ut, "noise_ut": clean_ut[:, :1] * 0 + 0.12}
    )
    assert (probabilities.shape[1], estimate.shape[1]) == (layout.PROBABILITY_COUNT, layout.ESTIMATE_COUNT)
    is_detected = probabilities[:, layout.P_DEFECT] >= 0.5
    assert 0 < is_detected.sum() < len(is_detected)
    for columns in (layout.P_ANGLE, layout.P_DEPTH):
        assert probabilities[:, columns].sum(axis=1) == pytest.approx(1, abs=1e-5)
        assert np.array_equal(np.ptp(probabilities[:, columns], axis=1) > 0, is_detected)
    direction = probabilities[:, layout.P_ANGLE] @ np.exp(2j * np.radians(layout.ANGLES_DEG))
    assert estimate[:, layout.DOUBLED_ANGLE] @ [1, 1j] == pytest.approx(direction, abs=1e-5)
    assert not estimate[:, layout.OFFSET_MM].any()
    assert estimate[:, layout.OFFSET_SIGMA] == pytest.approx(5)


def test_the_model_is_trained_on_signals_without_nuisance_components(bundle):
    plate = PaperPlate(load_stock_head(), [load_stock_flaw("shallow")])
    preparation = Preparation(**bundle.manifest.preparation)
    cases = simulate_preprocessed_cases(plate, preparation, position_count=8, seed=0)
    signal_ut = (cases["field_ut"] - plate.baseline_ut).reshape(-1, layout.CHANNEL_COUNT)
    assert np.abs(signal_ut).max() > 1
    assert signal_ut @ np.transpose(preparation.nuisances) == pytest.approx(0, abs=1e-6)


def test_analyze_runs_the_model(invoke_inspector, documented_commands, output_directory, format_scan):
    slot = Planted(STOCK_FLAWS["rectangle"], 40, 20, 45)
    readings = simulate_scan([slot], build_serpentine_path(80, 21, 2), seed=0)
    (output_directory.parent / "scan.csv").write_text(format_scan(readings))
    with chdir(output_directory.parent):
        invoke_inspector(*documented_commands["analyze"])
    cells = np.genfromtxt(output_directory.parent / "cells/scan.csv", delimiter=",", names=True)
    distance_mm = np.hypot(cells["x_mm"] - slot.x_mm, cells["y_mm"] - slot.y_mm)
    assert cells["p_defect"][distance_mm < 10].mean() > cells["p_defect"][distance_mm > 15].mean()


def test_an_unwritable_directory_is_rejected_before_training(run_inspector, tmp_path):
    (tmp_path / "file").touch()
    options = ("--out", tmp_path / "file" / "out", "--cache", tmp_path)
    assert "Not a directory" in run_inspector("reproduce", "ring", *options, status=2).stderr


@pytest.mark.parametrize(
    ("task", "class_count", "expected_shapes"),
    [
        ("detect", 2, [(10, 1, 6, 6), (10, 10, 4, 4), (20, 10, 4, 4), (2, 20 * 2 * 2)]),
        ("angle", 5, [(30, 1, 3, 3), (5, 30 * 21 * 21)]),
        ("depth", 4, [(10, 1, 3, 3), (4, 10 * 41 * 41)]),
    ],
)
def test_the_layers_have_the_published_shapes(task, class_count, expected_shapes):
    network = NormImageClassifier(get_reconstruction_matrix(), PUBLISHED_ARCHITECTURES[task], class_count)
    assert [weight.shape for weight in network.parameters() if weight.ndim > 1] == expected_shapes


def test_cross_channel_normalization_equals_torchs():
    maps = 100 * torch.rand(2, 10, 5, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(CrossChannelNorm(10)(maps), torch.nn.LocalResponseNorm(4, k=2.0)(maps))


def test_the_search_space_contains_the_published_detector_and_its_architectures_run():
    assert PUBLISHED_ARCHITECTURES["detect"] in list_architectures(3)
    alternatives = draw_alternatives(30)
    assert len(set(alternatives)) == 30
    assert {len(architecture) for architecture in alternatives} == {1, 2, 3}
    for architecture in alternatives:
        network = NormImageClassifier(get_reconstruction_matrix(), architecture, 5)
        assert network(torch.ones(2, 8)).shape == (2, 5)
