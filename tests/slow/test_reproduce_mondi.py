"""`inspector reproduce mondi --quick`, and the paper's scores and model combinations."""

import json
from contextlib import chdir

import cv2
import numpy as np
import pytest
import torch
import torchvision

from inspector.optic.classifier_factory import open_classifier
from inspector.optic.preprocessing import Frame
from inspector.training.images.backbones import Backbone
from inspector.training.images.epoch_trainer import serialize_weights
from inspector.training.images.examples import Examples
from inspector.training.images.scores import compute_scores
from inspector.training.papers.mondi.models import fit_ensemble, select_training_config, train_base_model
from inspector.training.papers.mondi.published import NETWORKS, TABLE_3
from inspector_models.networks.whole_image import MajorityVote
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig
from inspector_models.tensor_layouts import SHAPES

# The installed command hides deprecation warnings from libraries, so in-process calls do too.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_network_accuracy_matches_the_papers_definition():
    published = TABLE_3["clahe"]["ensemble"]
    labels = np.arange(949) % 5
    predictions = np.where(np.arange(949) < 17, (labels + 1) % 5, labels)
    scores = compute_scores(labels, np.eye(5)[predictions])
    assert scores.testing_percent == pytest.approx(published.testing_percent, abs=0.005)
    assert scores.network_percent == pytest.approx(published.network_percent, abs=0.005)
    assert scores.confusion[0][:2] == [186, 4]


def test_the_vote_follows_the_majority_and_breaks_ties_by_probability():
    weak_first, strong_second, weak_third = [0.4, 0.3, 0.3], [0.001, 0.998, 0.001], [0.3, 0.3, 0.4]
    log_probabilities = torch.tensor(
        [[weak_first, weak_first, strong_second], [weak_first, weak_third, strong_second]]
    ).log()
    assert MajorityVote()(log_probabilities).argmax(dim=1).tolist() == [0, 1]


def test_the_ensemble_follows_its_only_accurate_member():
    torch.manual_seed(0)
    labels = np.arange(200) % 5
    logits = 6 * torch.randn(200, 3, 5)
    logits[:, 1] = torch.eye(5)[labels]
    log_probabilities = logits.log_softmax(dim=2)
    ensemble = fit_ensemble(log_probabilities, labels)
    assert ensemble(log_probabilities).argmax(dim=1).tolist() == labels.tolist()


@pytest.mark.parametrize("name", NETWORKS)
def test_the_full_config_trains_all_layers(name, tmp_path):
    config = select_training_config(full=True, quick=True)
    images = np.random.default_rng(0).integers(
        256, size=(5, config.input_px, config.input_px), dtype=np.uint8
    )
    subsets = dict.fromkeys(("training", "validation", "test"), Examples(images, np.arange(5)))
    backbone = Backbone(name, "none")
    trained = train_base_model(name, backbone, subsets, config, tmp_path)
    assert trained.log_probabilities["test"].exp().sum(dim=1).tolist() == pytest.approx([1] * 5)
    initial_weights = serialize_weights(backbone.build_classifier(5))
    final_weights = serialize_weights(trained.network[1])
    assert initial_weights[0] != final_weights[0]
    assert initial_weights[-1] != final_weights[-1]


@pytest.fixture(scope="module")
def documented_commands(read_documented_commands):
    reproduce_command, classify_command = read_documented_commands("docs/reference/mondi-paper.md")
    return {"reproduce": reproduce_command, "classify": classify_command}


@pytest.fixture(scope="module")
def reproduction(invoke_inspector, documented_commands, tmp_path_factory):
    """The output directory and the result of a run on drawn images, which avoids solving the specimens."""
    directory = tmp_path_factory.mktemp("mondi")
    rng = np.random.default_rng(0)
    for class_index, letter in enumerate("ABCDE"):
        (directory / "images" / letter).mkdir(parents=True)
        for index in range(5):
            pixels = rng.normal(120, 5, (700, 700)).astype(np.uint8)
            cv2.line(pixels, (350, 300 - 40 * class_index), (350, 400), (220,), 30)
            cv2.imwrite(str(directory / "images" / letter / f"{index}.bmp"), pixels)
    torch.save(torchvision.models.googlenet(init_weights=False).state_dict(), directory / "googlenet.pth")
    with chdir(directory):
        process = invoke_inspector(
            *(*documented_commands["reproduce"], "--quick", "--cache", "cache", "--jobs", 1),
            *("--images", directory / "images", "--preparation", "clahe", "--preparation", "per-image"),
            *("--network", "alexnet", "--network", "googlenet"),
            *("--weights", f"googlenet={directory}/googlenet.pth"),
            *("--export", "clahe-ensemble", "--export", "per-image-vote"),
        )
    return directory / "paper", process


def test_the_report_compares_our_scores_with_the_papers(reproduction):
    directory, process = reproduction
    assert "AlexNet is trained from scratch" in process.stderr
    rows = json.loads((directory / "results.json").read_text())["rows"]
    titles = ["AlexNet, trained from scratch", "GoogLeNet, frozen", "Majority vote", "Ensemble"]
    assert [row["title"] for row in rows] == titles * 2
    assert [row["published"] is None for row in rows] == [False] * 4 + [True] * 4
    report = (directory / "report.md").read_text()
    assert f"{rows[3]['ours']['testing_percent']:.2f} (98.21)" in report
    assert str(directory.parent) not in report
    assert cv2.imread(str(directory / "occlusion-clahe.png")).shape[1] == 5 * 512


@pytest.mark.parametrize("model_name", ["clahe-ensemble", "per-image-vote"])
def test_an_exported_model_classifies_only_flaws_that_the_default_model_finds(reproduction, model_name):
    directory, _ = reproduction
    rig = load_reference_rig().optic
    classifier = open_classifier(str(directory / "models" / model_name), rig)
    camera = SimulatedCamera(rig, seed=1)
    frames = [Frame(camera.render([(load_stock_response("rectangle"), 1, 0, 30)], 120, 0.25))]
    result = classifier.classify(frames, 20)
    default_result = open_classifier("default", rig).classify(frames, 20)
    assert result.shape in SHAPES
    assert result.probabilities != default_result.probabilities
    assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert (result.offset_mm, result.length_mm) == (default_result.offset_mm, default_result.length_mm)
    assert classifier.classify([Frame(camera.render([], 120, 0.25))], 20).shape == "none"
    assert classifier.classify([Frame(np.zeros((676, 676), np.uint8))], 20).shape == "unknown"


def test_classify_explains_the_exported_ensemble(invoke_inspector, documented_commands, reproduction):
    directory, _ = reproduction
    camera = SimulatedCamera(load_reference_rig().optic, seed=1)
    with chdir(directory.parent):
        cv2.imwrite("image.png", camera.render([(load_stock_response("rectangle"), 1, 0, 30)], 120, 0.25))
        stdout = invoke_inspector(*documented_commands["classify"]).stdout
        assert any(shape in stdout for shape in SHAPES)
        assert cv2.imread("why/image-explained.png") is not None
