import json
import os
import shutil
from functools import partial

import pytest

from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory, format_scan):
    """One scan over a slot and one of sound steel, each with its ground truth."""
    directory = tmp_path_factory.mktemp("plates")
    poses = build_serpentine_path(60, 10, pitch_mm=4)
    slot = Planted(STOCK_FLAWS["rectangle"], 30.4, 17.7, 45)
    (directory / "flawed.csv").write_text(format_scan(simulate_scan([slot], poses, seed=0)))
    (directory / "flawed.truth.csv").write_text("x_mm;y_mm;depth_mm\n30,4;17,7;1\n")
    (directory / "sound.csv").write_text(format_scan(simulate_scan([], poses, seed=1)))
    (directory / "sound.truth.json").write_text("[]")
    return directory


@pytest.fixture
def invoke_qualify(invoke_inspector):
    return partial(invoke_inspector, "qualify", "--jobs", 1)


@pytest.fixture
def documented_commands(read_documented_commands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans, signals, hits = read_documented_commands("docs/reference/qualify.md")
    return {"scans": scans, "signals": signals, "hits": hits}


def test_directory_of_scans_is_qualified(run_inspector, documented_commands, scan_directory, tmp_path):
    shutil.copytree(scan_directory, "plates")
    flawed, sound, summary = run_inspector(*documented_commands["scans"], "--json").lines
    assert (flawed["source"], flawed["known"], flawed["found"]) == ("plates/flawed.csv", 1, 1)
    assert (sound["source"], sound["known"], sound["false_calls"]) == ("plates/sound.csv", 0, 0)
    result = summary["qualification"]
    assert result == json.loads((tmp_path / "report/qualification.json").read_text("utf-8"))
    assert (result["origin"], result["model"], result["scan_count"]) == ("measured", "default", 2)
    assert result["inspected_mm2"] == pytest.approx(flawed["inspected_mm2"] + sound["inspected_mm2"])
    assert result["detection"]["hit_miss"]["a90_95"] is None
    assert "too few" in result["detection"]["hit_miss"]["reason"]


def test_wildcard_may_include_the_truth_files(invoke_qualify, scan_directory):
    text = invoke_qualify(*scan_directory.glob("flawed.*")).stdout
    assert "on 1 scan(s), not stated whether simulated or measured" in text
    assert "found: 1 of 1" in text


@pytest.mark.parametrize(
    ("removed_name", "expected_message"),
    [("flawed.truth.csv", "flawed.csv: no flawed.truth.json"), ("flawed.csv", "come without their scan")],
)
def test_subset_is_never_qualified(invoke_qualify, scan_directory, tmp_path, removed_name, expected_message):
    directory = shutil.copytree(scan_directory, tmp_path / "plates")
    (directory / removed_name).unlink()
    command_result = invoke_qualify(directory, "--out", tmp_path / "report", "--json", status=2)
    failure, sound = command_result.lines
    assert expected_message in failure["error"]
    assert sound["known"] == 0
    assert command_result.stderr.splitlines() == [
        f"error: {failure['error']}",
        "no qualification, because 1 input(s) cannot be used",
    ]
    assert not (tmp_path / "report").exists()


def test_each_invalid_source_gives_an_error_line(invoke_qualify, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "signals.csv").write_text("size,response\n1,2\n")
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    os.mkfifo(tmp_path / "pipe.csv")
    names = ["absent.csv", "empty", "signals.csv", "signals.csv", "loop.csv", "pipe.csv"]
    failures = invoke_qualify(*(tmp_path / name for name in names), "--json", status=2).lines
    messages = ["No such file", "no scans", "needs --threshold", "named twice", "symbolic links", "a pipe"]
    for failure, name, expected_message in zip(failures, names, messages, strict=True):
        assert failure["error"].startswith(f"{tmp_path / name}: ")
        assert expected_message in failure["error"]


def test_invalid_options_are_rejected_before_any_scan(invoke_qualify, scan_directory):
    for options, expected_message in (
        (("--out", scan_directory), "the output directory contains the scan"),
        (("--threshold", 10, "--floor", 50), "--floor <= --threshold <= --ceiling"),
    ):
        command_result = invoke_qualify(scan_directory, *options, status=2)
        assert expected_message in command_result.stderr
        assert command_result.stdout == ""


def test_handbook_tables_give_the_published_values(
    invoke_inspector, documented_commands, shared_directory, tmp_path
):
    for table_path in (shared_directory / "real-data/pod-mil-hdbk-1823a").glob("example*.csv"):
        (tmp_path / table_path.name).symlink_to(table_path)
    (signals,) = invoke_inspector(*documented_commands["signals"], "--json").lines
    (hits,) = invoke_inspector(*documented_commands["hits"], "--json").lines
    assert round(signals["detection"]["signal_response"]["a90_95"], 2) == 13.68
    assert round(hits["detection"]["hit_miss_linear"]["a90_95"], 4) == 0.1974
    assert json.loads((tmp_path / "report/example3_hitmiss.pod.json").read_text("utf-8")) == hits
    assert (tmp_path / "report/example1_ahat.pod.png").read_bytes().startswith(b"\x89PNG")
