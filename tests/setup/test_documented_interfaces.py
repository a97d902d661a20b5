"""The documentation for controller authors and test engineers agrees with the code."""

import inspect
import json
import re
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from inspector.bench.bench import Bench, run_bench
from inspector.bench.endpoints import find_free_endpoint
from inspector.client import Client, ClientKeys
from inspector.config.loader import load_config
from inspector.messages import TOPICS, Command
from inspector.service.network.control_server import ControlServer
from inspector_drivers.emulated.faults import FAULT_DESCRIPTIONS
from inspector_drivers.emulated.korad import EmulatedKorad

PROJECT_ROOT = Path(__file__).resolve().parents[2]


def read_section(page, title):
    return (PROJECT_ROOT / "docs" / page).read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]


def find_quoted_names(text):
    return set(re.findall(r"`(\w+)`", text))


def read_code_rows(page, title):
    """Return the cells of the section's table rows that start with code."""
    lines = read_section(page, title).splitlines()
    return [line.strip("| ").split("|") for line in lines if line.startswith("| `")]


def get_parameter_names(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_client_methods_are_listed_with_their_parameters():
    calls = re.findall(r"`(\w+)\((.*?)\)`", read_section("controller.md", "The Python client"))
    assert {name for name, _ in calls} == {"Client", *(name for name in vars(Client) if name[0] != "_")}
    for name, arguments in calls:
        method = Client if name == "Client" else getattr(Client, name)
        assert re.findall(r"\w+", arguments) == get_parameter_names(method)


@pytest.mark.parametrize("command", get_args(Command), ids=lambda command: command.__name__)
def test_each_command_is_listed_with_its_keys(command):
    op = command.model_fields["op"].default
    rows = read_code_rows("controller.md", "The control socket")
    (row,) = (row for row in rows if op in find_quoted_names(row[0]))
    assert command.model_fields.keys() - {"op", "tag"} <= find_quoted_names(row[1])


def test_each_topic_field_in_the_schema_is_documented(run_inspector):
    schemas = json.loads(run_inspector("schema").stdout)
    text_by_topic = {row[0].strip("` "): row[2] for row in read_code_rows("controller.md", "Topics")}
    assert text_by_topic.keys() == TOPICS.keys()
    text_by_topic["defect"] = read_section("controller.md", "Defects")
    text_by_topic["image"] = read_section("controller.md", "Looks")
    for topic, text in text_by_topic.items():
        assert schemas[topic]["properties"].keys() <= find_quoted_names(text), topic


def test_every_fault_is_listed(invoke_inspector, short_directory):
    rows = read_code_rows("testing.md", "Faults")
    faults = {fault for device_faults in FAULT_DESCRIPTIONS.values() for fault in device_faults}
    assert {fault for row in rows for fault in find_quoted_names(row[1])} == faults
    assert faults <= set(invoke_inspector("bench", "fault", short_directory).stdout.split())


def test_documented_bench_methods_and_make_targets_exist():
    page = (PROJECT_ROOT / "docs/testing.md").read_text()
    method_names = re.findall(r"\bbench\.(?!bench\.)(\w+)\(", page)
    assert method_names and all(hasattr(Bench, name) for name in method_names)
    assert re.search(r"`start_bench\((.*?)\)`", page)[1].split(", ") == get_parameter_names(run_bench)
    targets = re.findall(r"^([\w-]+):", (PROJECT_ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([\w-]+)`", page)) <= set(targets)


def test_bench_options_select_the_devices(short_directory, run_in_background, run_inspector):
    options = ("--chip", "mlx90393", "--kernel-mux", "--ring-coil", "--no-camera", "--seed", 3)
    with run_in_background("bench", "start", short_directory, *options) as bench_process:
        init_line = next(line for line in bench_process.stdout if " init " in line)
        run_inspector(*init_line.partition(": inspector ")[2].split())
    devices = load_config(short_directory / "robot.toml").devices
    assert (devices.ring.chip, len(devices.ring.kernel_buses)) == ("mlx90393", 8)
    assert devices.ring_coil and not devices.camera


def test_driver_tests_run_on_the_configured_devices(write_config):
    ((test_directory, option),) = re.findall(
        r"pytest (\S+) (\S+) robot.toml", read_section("testing.md", "On a real robot")
    )
    test_id = f"{test_directory}/test_any_robot.py::test_supply_opens_switched_off_and_has_an_identity"
    with EmulatedKorad() as supply:
        config_path = write_config(f'[devices.yoke]\nport = "{supply.path}"')
        command = [sys.executable, "-m", "pytest", test_id, option, config_path]
        subprocess.run(command, cwd=PROJECT_ROOT, check=True)
    assert b"*IDN?" in supply.received


def test_documented_key_setup_authenticates_the_controller(short_directory, command_path, monkeypatch):
    text = read_section("reference/configuration.md", "Other computers")
    script, settings = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)
    monkeypatch.chdir(short_directory)
    subprocess.run(["bash", "-ec", script.replace("inspector ", f"{command_path} ")], check=True)
    Path("robot.toml").write_text(re.sub(r"tcp://\*:\d+", lambda _: find_free_endpoint(), settings))
    service = load_config(short_directory / "robot.toml").service
    keys = ClientKeys(*re.search(r'ClientKeys\("(.*?)", "(.*?)"\)', text).groups())
    stop_event = threading.Event()

    def answer_clock_requests():
        while not stop_event.is_set():
            if server.socket.poll(20):
                server.send_result(server.receive_command()[1], {"t_ns": 0, "run": "first"})

    with closing(ControlServer(service.control, service.keys)) as server:
        thread = threading.Thread(target=answer_clock_requests)
        thread.start()
        try:
            Client(service.publish, service.control, keys=keys).close()  # It raises unless it gets a reply.
        finally:
            stop_event.set()
            thread.join()
