"""The manual's examples, commands and links must work."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import cv2
import pytest
import tomlkit
import typer

from inspector.bench.bench import run_bench
from inspector.bench.robot import Robot
from inspector.bench.witness import wait_until_ready
from inspector.cli.main import app
from inspector.config.devices import CameraDevice, RingCoilDevice, RingDevice, YokeDevice
from inspector.config.loader import load_config, merge_settings
from inspector.config.schema import KeysConfig, ServiceConfig
from inspector.ring.readings import Reason
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.physics.ring.conditions import build_serpentine_path
from inspector_models.rig import load_reference_rig

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE_CONFIG = ROOT / "inspector/setup/robot.toml"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONFIGURATION_PAGE = ROOT / "docs/reference/configuration.md"


def test_readme_controller_receives_a_defect(scan_until_found):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(code.splitlines()) <= 10
    with (
        run_bench([Planted(STOCK_FLAWS["rectangle"], 130, 2, 60)], optic=False) as bench,
        bench.connect() as client,
        Robot(bench, client) as robot,
    ):
        service = bench.config.service
        code = code.replace("Client()", f"Client({service.publish!r}, {service.control!r})")
        with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE, text=True) as controller:
            try:
                wait_until_ready(client)
                scan_until_found(client, robot, 180)
                assert re.match(r"defect 1 is active at \(1(29|30)\.", controller.stdout.readline())
            finally:
                controller.kill()


def test_the_example_configuration_shows_true_defaults_and_every_key_is_documented(tmp_path):
    text = re.sub(r"^# (\w+ = )", r"\1", EXAMPLE_CONFIG.read_text(), flags=re.MULTILINE)
    (tmp_path / "full.toml").write_text(text)
    (tmp_path / "plain.toml").write_text(EXAMPLE_CONFIG.read_text())
    assert (
        load_config(tmp_path / "full.toml").model_dump() == load_config(tmp_path / "plain.toml").model_dump()
    )
    documented = {
        *re.findall(r"^(\w+) = ", text, flags=re.MULTILINE),
        *re.findall(r"`(\w+)`", CONFIGURATION_PAGE.read_text()),
    }
    for section in (RingDevice, RingCoilDevice, YokeDevice, CameraDevice, ServiceConfig, KeysConfig):
        assert set(section.model_fields) <= documented


@pytest.mark.parametrize("reason", list(Reason)[1:], ids=lambda reason: reason.label)
def test_every_reason_for_a_gap_is_explained(reason):
    assert f"`{reason.label}`" in (ROOT / "docs/controller.md").read_text()


def test_every_link_has_a_target():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"


def test_every_command_that_the_manual_shows_has_those_options(read_documented_commands):
    documented_commands = [arguments for page in PAGES for arguments in read_documented_commands(page)]
    assert documented_commands
    for arguments in documented_commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            arguments = arguments[2:] if arguments[0] == "--bench" else arguments
            command, arguments = command.commands[arguments[0]], arguments[1:]
        command.make_context(
            "inspector", ["1" if argument == "N" else argument for argument in arguments]
        ).close()


@pytest.mark.parametrize(
    "block", re.findall(r"```toml\n(.*?)```", "".join(map(Path.read_text, PAGES)), re.DOTALL)
)
def test_every_setting_that_the_manual_shows_loads(block, tmp_path):
    devices = {"devices": {"yoke": {"port": "none"}}}
    (tmp_path / "robot.toml").write_text(tomlkit.dumps(merge_settings(devices, tomllib.loads(block))))
    assert load_config(tmp_path / "robot.toml").devices.yoke


def test_readme_file_commands_run(tmp_path, format_scan, command_path):
    slot = Planted(STOCK_FLAWS["rectangle"], 100, 2, 60)
    (tmp_path / "scan.csv").write_text(
        format_scan(simulate_scan([slot], build_serpentine_path(200, 1, 6), seed=0))
    )
    (tmp_path / "images").mkdir()
    image = SimulatedCamera(load_reference_rig().optic, 0).render(
        [(load_stock_response("rectangle"), 0, 0, 90)], 0, 0.3
    )
    cv2.imwrite(str(tmp_path / "images/1.png"), image)
    _, block = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    script = block.replace(".venv/bin/inspector", command_path)
    stdout = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert "1 defect(s)" in stdout and "rectangle" in stdout


def test_bench_example_passes(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
    (tmp_path / "test_example.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_example.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
