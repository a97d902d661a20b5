"""Finding and connecting to the service from the same computer."""

import socket
import threading
from contextlib import closing

import pytest

from inspector.config.loader import load_config
from inspector.errors import ServiceError
from inspector.keys import create_key_files
from inspector.service.network.control_server import ControlServer
from inspector.setup.service_connection import connect_to_service, resolve_local_endpoint


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "lo", "127.0.0.1"])
def test_wildcard_and_interface_endpoints_resolve_to_loopback(host):
    assert resolve_local_endpoint(f"tcp://{host}:7") == "tcp://127.0.0.1:7"


def test_service_with_keys_accepts_its_own_key_pair(short_directory, write_config):
    create_key_files(short_directory, "service")
    create_key_files(short_directory, "other")
    config = load_config(write_config('keys = {secret = "service.key_secret", clients = ["other.key"]}'))
    with pytest.raises(ServiceError, match="inspector run") as caught:
        connect_to_service(config)
    assert caught.value.code == "service_not_running"

    def answer_until_coil_off():
        while server.socket.poll(10_000):
            command, reply_address = server.receive_command()
            server.send_result(reply_address, {"t_ns": 0, "run": "first"})
            if command.op == "coil_off":
                return

    with closing(ControlServer(config.service.control, config.service.keys)) as server:
        thread = threading.Thread(target=answer_until_coil_off)
        thread.start()
        with connect_to_service(config) as client:
            client.coils_off()
        thread.join()


def test_second_service_is_rejected_before_it_opens_a_device(invoke_inspector, short_directory, write_config):
    config_path = write_config('[devices.ring]\nbus = "absent"')
    with socket.socket(socket.AF_UNIX) as first_service_socket:
        first_service_socket.bind(str(short_directory / "control"))
        first_service_socket.listen()
        assert "another service is running" in invoke_inspector("run", config_path, status=1).stderr
    assert not (short_directory / "jobs").exists()


def test_look_validates_its_output_file_before_connecting(invoke_inspector, short_directory, write_config):
    config_path, image_path = (
        write_config('[devices.yoke]\nport = "absent"'),
        short_directory / "existing.jpg",
    )
    image_path.write_text("user data")
    assert (
        "exists" in invoke_inspector("look", "--config", config_path, "--save", image_path, status=2).stderr
    )
