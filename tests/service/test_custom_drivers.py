"""The example of a user's own driver classes, through `inspector run`."""

import shutil
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import cv2

from inspector.bench.witness import wait_until_ready
from inspector.client import Client
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

EXAMPLE_PATH = Path(__file__).resolve().parents[2] / "deploy/examples/own_devices.py"
CONFIG_TEMPLATE = """
devices.yoke = {{ port = "{port}", driver = "own_devices.py:LineSupply", options = {{ baud_rate = 9600 }} }}
devices.camera = {{ path = "{directory}/frame.bmp", driver = "own_devices.py:{camera_class}" }}
[service]
jobs_dir = "jobs"
publish = "ipc://{directory}/publish"
control = "ipc://{directory}/control"
pixels = "ipc://{directory}/pixels"
"""


def write_config(directory, port, camera_class="FileCamera"):
    shutil.copy(EXAMPLE_PATH, directory)
    config_path = directory / "robot.toml"
    config_path.write_text(CONFIG_TEMPLATE.format(port=port, directory=directory, camera_class=camera_class))
    return config_path


def test_custom_supply_and_camera_complete_a_look(command_path, tmp_path):
    camera, stop_event = SimulatedCamera(load_reference_rig().optic, seed=1), threading.Event()
    flaws = [(load_stock_response("rectangle"), 0, 0, 90)]

    def send_frames_and_poses():
        while not stop_event.wait(0.05):
            cv2.imwrite(str(tmp_path / "next.bmp"), camera.render(flaws, 0, supply.coil_current_a()))
            (tmp_path / "next.bmp").replace(tmp_path / "frame.bmp")
            client.send_pose(0, 0)

    with ExitStack() as stack:
        supply = stack.enter_context(EmulatedScpi())
        service = stack.enter_context(
            subprocess.Popen([command_path, "run", write_config(tmp_path, supply.path)])
        )
        stack.callback(service.terminate)
        client = stack.enter_context(
            Client(f"ipc://{tmp_path}/publish", f"ipc://{tmp_path}/control", timeout_s=30)
        )
        thread = threading.Thread(target=send_frames_and_poses)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop_event.set)
        wait_until_ready(client)
        assert client.look(0).shape == "rectangle"
    assert (service.returncode, supply.output_on) == (0, False)


def test_missing_driver_class_is_named_in_the_error(run_inspector, tmp_path):
    with EmulatedScpi() as supply:
        result = run_inspector("run", write_config(tmp_path, supply.path, camera_class="Misspelt"), status=2)
    assert "defines no Misspelt" in result.stderr
