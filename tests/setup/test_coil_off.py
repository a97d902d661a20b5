"""`coil-off` works whatever the state of the service and of the configuration file."""

import socket
import threading

import pytest

from inspector.config.loader import load_config
from inspector.service.device_factories import DeviceFactories
from inspector.setup.coil_off import force_coils_off
from inspector.setup.service_connection import is_service_running
from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.errors import DeviceError
from inspector_drivers.supplies.serial_link import open_port

INSTALLED_CONFIG_TEMPLATE = """
[devices.ring]
bus = "absent-bus"
[devices.yoke]
port = "{}"
[service]
control = "ipc://control"
"""


@pytest.fixture
def supply():
    with EmulatedKorad() as supply:
        supply.output_on = True
        yield supply


@pytest.fixture
def config_path(supply, write_config):
    return write_config(f'[devices.yoke]\nport = "{supply.path}"')


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    """The environment in which the systemd unit runs the commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    return tmp_path


def test_hung_service_that_holds_the_port_is_bypassed(run_inspector, short_directory, config_path, supply):
    with socket.socket(socket.AF_UNIX) as hung_socket, open_port(supply.path):
        hung_socket.bind(str(short_directory / "control"))
        hung_socket.listen()
        assert is_service_running(load_config(config_path))
        result = run_inspector("coil-off", "--config", config_path)
        assert result.stdout == "yoke is off\n" and "did not confirm" in result.stderr
    assert not supply.output_on
    assert not is_service_running(load_config(config_path))  # The socket's file still exists.


def test_port_is_retried_until_an_exiting_guard_releases_it(config_path, supply):
    guard_port, open_errors = open_port(supply.path), []

    def open_contended_port(path, baud_rate):
        try:
            return open_port(path, baud_rate)
        except DeviceError as error:
            open_errors.append(error)
            if len(open_errors) == 3:
                guard_port.close()
            raise

    force_coils_off(load_config(config_path), DeviceFactories(open_serial=open_contended_port))
    assert len(open_errors) == 3
    assert not supply.output_on


def test_slow_supply_does_not_delay_the_other(supply, write_config):
    barrier = threading.Barrier(2, timeout=10)

    def open_ports_concurrently(path, baud_rate):
        barrier.wait()
        return open_port(path, baud_rate)

    with EmulatedKorad() as ring_supply:
        ring_supply.output_on = True
        ring_coil = f'ring_coil = {{port = "{ring_supply.path}", current_a = 0.2}}'
        config_path = write_config(f'[devices]\nring.bus = "none"\nyoke.port = "{supply.path}"\n{ring_coil}')
        force_coils_off(load_config(config_path), DeviceFactories(open_serial=open_ports_concurrently))
    assert not (supply.output_on or ring_supply.output_on)


def test_default_config_is_in_the_working_directory(invoke_inspector, config_path, supply, monkeypatch):
    monkeypatch.chdir(config_path.parent)
    jobs_directory = config_path.parent / "jobs"
    jobs_directory.mkdir()
    invoke_inspector("coil-off")
    assert not supply.output_on and not list(jobs_directory.iterdir())


@pytest.mark.parametrize(
    ("invalid_line", "is_switched_off"),
    [
        ("max_curent_a = 1", True),
        ("[page]\nprot = 1", True),
        ("max_duty = 7", True),
        ("max_duty = 0,3", False),
    ],
)
def test_invalid_config_never_leaves_a_coil_on_without_a_warning(
    invoke_inspector, write_config, supply, invalid_line, is_switched_off
):
    config_path = write_config(f'[devices.yoke]\nport = "{supply.path}"\n{invalid_line}')
    result = invoke_inspector("coil-off", config_path, status=2)
    assert ("yoke is off" in result.stdout) == (not supply.output_on) == is_switched_off
    assert "cut its power" in result.stderr


@pytest.mark.parametrize(
    "edited_text",
    ["[devices.yoke", INSTALLED_CONFIG_TEMPLATE.format("another-port")],
    ids=["corrupt", "changed"],
)
def test_supply_of_the_last_run_is_used_after_the_file_was_edited(
    run_inspector, invoke_inspector, supply, state_directory, edited_text
):
    config_path = state_directory / "robot.toml"
    # A jobs directory that is a file ends the run before a guard can switch the supply off.
    config_path.write_text(INSTALLED_CONFIG_TEMPLATE.format(supply.path) + 'jobs_dir = "robot.toml"')
    run_inspector("run", config_path, status=1)
    assert supply.output_on
    config_path.write_text(edited_text)
    assert invoke_inspector("coil-off", config_path).stdout == "yoke is off\n"
    assert not supply.output_on


def test_config_file_is_used_if_the_last_run_record_is_truncated(invoke_inspector, supply, state_directory):
    (state_directory / "robot.toml").write_text(INSTALLED_CONFIG_TEMPLATE.format(supply.path))
    (state_directory / ".last-run.json").write_text('{"format_version":1,"ri')
    invoke_inspector("coil-off", state_directory / "robot.toml")
    assert not supply.output_on
