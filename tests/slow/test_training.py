"""Runs each training command with --quick, and then uses the model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from inspector.simulation.scans import simulate_scan
from inspector.training.step_trainer import (
    CHECKPOINT_INTERVAL_STEPS,
    StepSchedule,
    convert_to_batch,
    train_by_steps,
)
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.rig import load_reference_rig

# The installed command hides deprecation warnings from libraries, so in-process calls do too.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

MANUAL_PATH = Path(__file__).resolve().parents[2] / "docs/training.md"
SLOT = {"x_mm": 40.2, "y_mm": 19.6, "angle_deg": 45, "length_mm": 7, "depth_mm": 1}


@pytest.fixture(scope="module")
def scan_path(tmp_path_factory, format_scan):
    directory = tmp_path_factory.mktemp("scan")
    planted = Planted(STOCK_FLAWS["rectangle"], SLOT["x_mm"], SLOT["y_mm"], SLOT["angle_deg"])
    readings = simulate_scan([planted], build_serpentine_path(80, 21, 2), seed=0)
    (directory / "scan.csv").write_text(format_scan(readings))
    (directory / "scan.truth.json").write_text(json.dumps([SLOT]))
    return directory / "scan.csv"


@pytest.fixture
def documented_commands(read_documented_commands, tmp_path, monkeypatch):
    """The manual's commands. The working directory holds the manual's configuration."""
    monkeypatch.chdir(tmp_path)
    (config_text,) = re.findall(r"```toml\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
    Path("robot.toml").write_text(config_text)
    ring_command, optic_command = read_documented_commands(MANUAL_PATH)
    return {"ring": ring_command, "optic": optic_command}


@pytest.fixture
def quick_options(training_cache):
    """With one job, nothing is imported again in a worker process."""
    return "--quick", "--cache", training_cache, "--jobs", 1


def read_manifest(model_directory):
    return json.loads((Path(model_directory) / "manifest.json").read_text())


def test_a_ring_model_trained_with_measured_scans_finds_a_slot(
    run_inspector, invoke_inspector, tmp_path, training_cache, scan_path
):
    """The one training that runs as the installed command, and with worker processes."""
    model_directory = tmp_path / "model"
    options = ("--quick", "--cache", training_cache, "--measured", scan_path, "--jobs", 2)
    run_inspector("train", "ring", "--out", model_directory, *options)
    assert "measured: " in read_manifest(model_directory)["trained_on"]
    assert any((model_directory / "qualification").glob("*.json"))
    (result,) = invoke_inspector("analyze", scan_path, "--json", "--model", model_directory).lines
    (defect,) = result["defects"]
    assert (defect["x_mm"], defect["y_mm"]) == pytest.approx((SLOT["x_mm"], SLOT["y_mm"]), abs=2)


def test_the_papers_slots_are_learned(invoke_inspector, tmp_path, quick_options):
    invoke_inspector("train", "ring", "--paper-slots", "--out", tmp_path, *quick_options)
    assert read_manifest(tmp_path)["scores"]["simulated_detect_accuracy"] > 0.8


def test_a_model_for_another_rig_is_accepted_only_for_that_rig(
    invoke_inspector, documented_commands, quick_options, scan_path
):
    invoke_inspector(*documented_commands["ring"], *quick_options)
    assert "another rig" in invoke_inspector("analyze", scan_path, "--model", "ring-model", status=2).stderr
    (result,) = invoke_inspector("analyze", scan_path, "--json", "--config", "robot.toml").lines
    assert result["warnings"]
    assert all(defect["depth_mm"] is None for defect in result["defects"])


def test_an_optic_model_learns_to_find_a_slot(invoke_inspector, documented_commands, quick_options):
    invoke_inspector(*documented_commands["optic"], *quick_options)
    assert "simulated_look_shape_right" in read_manifest("optic-model")["scores"]
    pixels = SimulatedCamera(load_reference_rig().optic, seed=0).render(
        [(load_stock_response("rectangle"), 0, 0, 40)], 130, 0.3
    )
    cv2.imwrite("slot.png", pixels)
    (result,) = invoke_inspector("classify", "slot.png", "--json", "--model", "optic-model").lines
    assert result["angle_deg"] == pytest.approx(40, abs=10)


def test_an_interrupted_training_resumes_and_ends_with_the_same_weights(tmp_path):
    examples = (
        np.random.default_rng(0)
        .normal(size=(50, 2))
        .astype("f4")
        .view([("x", "f4", 1), ("y", "f4", 1)])[:, 0]
    )

    def train_line(cache_directory, max_step_count=None):
        torch.manual_seed(0)
        network, step_count = torch.nn.Linear(1, 1), 0

        def compute_loss(batch_examples, _):
            nonlocal step_count
            if step_count == max_step_count:
                raise KeyboardInterrupt
            step_count += 1
            batch = convert_to_batch(batch_examples)
            return (network(batch["x"]) - batch["y"]).square().mean()

        schedule = StepSchedule(CHECKPOINT_INTERVAL_STEPS + 300, batch_size=4)
        train_by_steps("line", network, examples, compute_loss, schedule, cache_directory)
        return network.weight.item(), step_count

    expected_weight, _ = train_line(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_line(tmp_path / "interrupted", max_step_count=CHECKPOINT_INTERVAL_STEPS + 100)
    assert train_line(tmp_path / "interrupted") == (expected_weight, 300)


def test_torch_works_in_a_process_that_imported_the_solver_first():
    expression = "(torch.rand(2, 10, 5, 5).permute(0, 2, 3, 1) @ torch.rand(10, 10)).shape[-1]"
    code = f"import inspector_models.solver.ring, torch; torch.set_num_threads(2); print({expression})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "10\n"
