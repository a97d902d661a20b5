"""Training whole-image networks: the training loop, the backbones, and `inspector train FOLDER`."""

import csv
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from inspector.training.images import epoch_trainer
from inspector.training.images.backbones import Backbone, parse_backbones
from inspector.training.images.epoch_trainer import EpochSchedule, serialize_weights, train_by_epochs
from inspector.training.images.examples import Examples, sample_balanced_rows, shift_randomly
from inspector_models.errors import InputError

# The installed command hides deprecation warnings from libraries, so in-process calls do too.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SCHEDULE = EpochSchedule(epochs=6, patience=6, rate=0.02, annealed=True, batch_size=8)


def make_linear_problem(validation_sign=1):
    torch.manual_seed(0)
    inputs = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    labels = (inputs[:, 0] > 0).astype(int)
    subsets = {"training": Examples(inputs, labels), "validation": Examples(validation_sign * inputs, labels)}
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 2)), subsets


def test_an_interrupted_training_resumes_and_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(epoch_trainer, "CHECKPOINT_INTERVAL_S", 0)

    def train_network(cache_name, max_call_count):
        remaining_calls = iter(range(max_call_count))

        def count_call(inputs, rng):
            next(remaining_calls)
            return inputs

        network, subsets = make_linear_problem()
        train_by_epochs("linear", network, subsets, SCHEDULE, tmp_path / cache_name, count_call)
        return serialize_weights(network)

    expected_weights = train_network("uninterrupted", 1000)
    with pytest.raises(StopIteration):
        train_network("interrupted", 25)
    # 25 calls are too few to restart from the first epoch, and 1 call is too few for any epoch.
    assert train_network("interrupted", 25) == expected_weights
    assert train_network("interrupted", 1) == expected_weights


def test_early_stopping_restores_the_best_epoch(tmp_path):
    schedule = replace(SCHEDULE, epochs=150, patience=3, annealed=False)
    network, subsets = make_linear_problem(validation_sign=-1)
    assert len(train_by_epochs("linear", network, subsets, schedule, tmp_path)) == 4
    one_epoch_network, _ = make_linear_problem()
    train_by_epochs("linear", one_epoch_network, subsets, replace(schedule, epochs=1), tmp_path)
    assert serialize_weights(network) == serialize_weights(one_epoch_network)


def test_classes_are_balanced_and_shifts_reach_three_per_cent():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [90, 10])
    rows = sample_balanced_rows(labels, rng)
    assert np.bincount(labels[rows]).tolist() == [50, 50]
    assert set(range(90, 100)) <= set(rows)
    images = np.zeros((200, 100, 100), np.uint8)
    images[:, 50, 50] = 255
    _, y_px, x_px = np.nonzero(shift_randomly(images, rng))
    assert set(y_px) == set(x_px) == set(range(47, 54))


def test_googlenet_weights_load_from_a_file_or_by_name(tmp_path, monkeypatch):
    network = torchvision.models.googlenet(init_weights=False)
    # torchvision checks this directory before it downloads anything.
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.url
    path = tmp_path / "hub/checkpoints" / url.rpartition("/")[2]
    path.parent.mkdir(parents=True)
    torch.save(network.state_dict(), path)
    expected_weights = serialize_weights(network.inception5b)
    for source in (str(path), "IMAGENET1K_V1"):
        (backbone,) = parse_backbones(["GoogLeNet"], [f"googlenet={source}"])
        assert serialize_weights(backbone.build_classifier(5).inception5b) == expected_weights
    for name in ("alexnet", "resnet18"):
        with pytest.raises(InputError, match=f"{name}'s weights") as raised:
            Backbone(name, str(path)).validate_weights()
        assert raised.value.code == "invalid_model"


def classify_test_images(invoke_inspector, model_directory):
    with (model_directory / "split.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["part"] == "test"]
    paths = [row["file"] for row in rows]
    results = invoke_inspector("classify", *paths, "--model", model_directory, "--json").lines
    return rows, [result["shape"] for result in results]


def test_a_directory_becomes_a_model_that_classify_loads(
    invoke_inspector, read_documented_commands, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    train_command, classify_command = read_documented_commands("docs/reference/own-images.md")
    rng = np.random.default_rng(0)
    for label, plate, index in np.ndindex(2, 3, 8):
        pixels = rng.normal(120, 5, (60 + index, 80)).astype(np.uint8)
        if label:
            cv2.circle(pixels, rng.integers(15, 45, 2).tolist(), 9, (40,), cv2.FILLED)
        path = tmp_path / "images" / ("clean", "rüst")[label] / f"=plate {plate}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels.astype(np.uint16) * 257 if index % 2 else pixels)
    model_directory = tmp_path / "my-model"
    options = ("--network", "alexnet", "--epochs", 10, "--jobs", 1, "--cache", tmp_path)
    process = invoke_inspector(*train_command, *options)
    assert "AlexNet is trained from scratch" in process.stderr
    assert "100.0 % (16 of 16)" in process.stdout
    assert process.stdout.count("by specimen: =plate") == 2
    rows, predictions = classify_test_images(invoke_inspector, model_directory)
    assert predictions == [row["class"] for row in rows] == ["none"] * 8 + ["rüst"] * 8
    assert all(row["specimen"].startswith("'=plate") for row in rows), "a formula is not escaped"

    shutil.copy(rows[-1]["file"], "new.png")
    assert "rüst" in invoke_inspector(*classify_command).stdout
    assert cv2.imread("why/new-explained.png") is not None

    cv2.imwrite(str(tmp_path / "black.png"), rng.integers(0, 4, (60, 80), np.uint16) * 257)
    (result,) = invoke_inspector("classify", "black.png", "--model", model_directory, "--json").lines
    assert result["shape"] == "unknown"


def test_a_pretrained_network_learns_real_photographs(invoke_inspector, shared_directory, tmp_path):
    try:
        Backbone("resnet18", "a1_in1k").validate_weights()
    except InputError:
        pytest.skip("ResNet18's pretrained weights cannot be downloaded")
    # After 3 epochs the training has not converged, and the accuracy depends on the processor's arithmetic.
    model_directory, options = tmp_path / "model", ("--epochs", 6, "--jobs", 1, "--cache", tmp_path)
    invoke_inspector("train", shared_directory / "real-data/neu-steel", "--out", model_directory, *options)
    rows, predictions = classify_test_images(invoke_inspector, model_directory)
    accuracy = np.mean(
        [prediction == row["class"] for prediction, row in zip(predictions, rows, strict=True)]
    )
    assert (len(rows), accuracy >= 0.95) == (120, True)
    manifest = json.loads((model_directory / "manifest.json").read_text())
    assert manifest["scores"]["held_out_accuracy"] == pytest.approx(accuracy, abs=1e-3)
