import json
from pathlib import Path

import cv2
import pytest

from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

FRAME_LIST = "file,direction_deg,current_a\non.png,120,0.25\nyoke off.png,0,0\n"


@pytest.fixture(scope="module")
def pixels_by_file_name():
    camera = SimulatedCamera(load_reference_rig().optic, seed=1)
    flaws = [(load_stock_response("combination"), 0, 0, 30)]
    return {"on.png": camera.render(flaws, 120, 0.25), "yoke off.png": camera.render(flaws, 120, 0)}


@pytest.fixture
def image_directory(tmp_path, pixels_by_file_name):
    for file_name, pixels in pixels_by_file_name.items():
        cv2.imwrite(str(tmp_path / file_name), pixels)
    return tmp_path


def test_reference_images_are_classified(invoke_inspector, shared_directory):
    directory = shared_directory / "reference/mo"
    expected_shapes = {
        entry["file"]: entry["shape"] for entry in json.loads((directory / "truth.json").read_text())
    }
    results = invoke_inspector("classify", directory, "--json").lines
    assert len(results) == 12
    assert sum(result["shape"] == expected_shapes[Path(result["source"]).name] for result in results) >= 9


@pytest.mark.parametrize(
    "frame_list", [FRAME_LIST, "\ufeffCurrent_A;File;Direction_deg\r\n0,25;on.png;120\r\n0;yoke off.png;\r\n"]
)
def test_frame_list_gives_one_result(invoke_inspector, image_directory, frame_list):
    (image_directory / "frames.csv").write_text(frame_list)
    (result,) = invoke_inspector("classify", image_directory / "frames.csv", "--json").lines
    assert list(result)[:6] == ["source", "shape", "probabilities", "length_mm", "depth_mm", "angle_deg"]
    assert (result["directions_deg"], result["next_direction_deg"]) == ([120], 30)
    assert (result["shape"], result["angle_deg"]) == ("combination", pytest.approx(30, abs=3))


def test_each_invalid_file_gives_one_error_line_and_the_rest_are_classified(run_inspector, image_directory):
    invalid_files = {
        "empty.png": (b"", "the file is empty"),
        "truncated.png": ((image_directory / "on.png").read_bytes()[:5000], "not an image, or a cut-off one"),
        "missing.csv": (b"file,direction_deg,current_a\nabsent.png,0,0.3\n", "line 2: "),
        "text.csv": (b"file,direction_deg,current_a\non.png,north,0.3\n", "line 2: direction_deg is 'north'"),
    }
    for name, (content, _) in invalid_files.items():
        (image_directory / name).write_bytes(content)
    paths = [image_directory / name for name in [*invalid_files, "on.png"]]
    command_result = run_inspector("classify", *paths, "--json", status=2)
    *failures, success = command_result.lines
    for failure, (name, (_, expected_message)) in zip(failures, invalid_files.items(), strict=True):
        assert f"{name}: {expected_message}" in failure["error"]
    assert command_result.stderr.splitlines() == [f"error: {failure['error']}" for failure in failures]
    assert success["angle_deg"] == pytest.approx(30, abs=3)


def test_overlong_file_name_gives_an_error_line(invoke_inspector):
    (failure,) = invoke_inspector("classify", "a" * 300, "--json", status=2).lines
    assert failure["error"].endswith("File name too long")


def test_each_input_gets_a_separate_explanation(invoke_inspector, image_directory):
    (image_directory / "on.csv").write_text(FRAME_LIST)
    paths = (image_directory / "on.png", image_directory / "on.csv")
    results = invoke_inspector("classify", *paths, "--explain", image_directory / "maps", "--json").lines
    assert [Path(result["explanation"]).name for result in results] == [
        "on-explained.png",
        "on-explained-2.png",
    ]
    for result in results:
        blue, _, red = cv2.split(cv2.imread(result["explanation"]).astype("int16"))
        peak_position_px = cv2.minMaxLoc(red - blue)[3]
        assert peak_position_px == pytest.approx((red.shape[1] / 2, red.shape[0] / 2), abs=150)


def test_directory_expands_to_its_images_except_hidden_files(invoke_inspector, image_directory):
    (image_directory / "._on.png").write_bytes(b"\0\5")
    results = invoke_inspector("classify", image_directory, "--json").lines
    assert [Path(result["source"]).name for result in results] == ["on.png", "yoke off.png"]
