"""`inspector page`, and the page process that `inspector run` starts."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from inspector.bench.endpoints import find_free_endpoint
from inspector.client import Client, ClientKeys
from inspector.keys import create_key_files
from tests.page.page_client import PageClient, send_request

STARTUP_TIMEOUT_S = 40


@pytest.fixture
def start_command(command_path, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    with ExitStack() as stack:

        def start_process(*arguments):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([command_path, *map(str, arguments)], **pipes))
            stack.callback(process.terminate)
            return process

        yield start_process


def write_config(directory, page_settings, service_settings=None):
    service_settings = service_settings or "\n".join(
        f'{name} = "ipc://{directory}/{name}"' for name in ("publish", "control")
    )
    path = directory / "robot.toml"
    path.write_text(
        f'[devices.ring]\nbus = "absent-bus"\n[service]\n{service_settings}\n[page]\n{page_settings}'
    )
    return path


def connect_client(directory):
    return Client(f"ipc://{directory}/publish", f"ipc://{directory}/control", timeout_s=STARTUP_TIMEOUT_S)


def read_url(process):
    return re.search(r"http://\S+", process.stdout.readline())[0]


def list_page_processes(process):
    return [child for child in psutil.Process(process.pid).children() if child.name() == "page"]


def is_port_closed(url):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", urlsplit(url).port)):
        return False
    return True


def test_non_loopback_host_requires_a_persistent_token_that_is_never_printed(
    start_command, service, tmp_path
):
    endpoint_options = ("--publish", service.endpoints.publish, "--control", service.endpoints.control)
    tokens = set()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        process = start_command("page", *endpoint_options, "--host", "0.0.0.0", "--port", 0)
        startup_message = process.stdout.readline()
        assert str(tmp_path / "page-token") in startup_message
        tokens.add(token := (tmp_path / "page-token").read_text().strip())
        url = "http://127.0.0.1" + re.search(r":\d+/", startup_message)[0]
        assert send_request(url, "changes").status == 401
        assert send_request(url, "changes", Authorization=f"Bearer {token}").status == 200
        process.send_signal(stop_signal)
        assert (process.communicate(), process.returncode) == (("", ""), 0)
        assert token not in startup_message
    assert len(tokens) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--port 70000", "--port"),
        ("--host a/b", "--host"),
        ("--publish nowhere", "tcp://ADDRESS:PORT or ipc://PATH"),
        ("--service-key absent.key", "together"),
        ("--service-key absent.key --client-key absent.key_secret", "absent.key"),
    ],
)
def test_invalid_option_gives_a_one_line_error(invoke_inspector, tmp_path, arguments, expected_text):
    endpoint_options = ("--publish", f"ipc://{tmp_path}/publish", "--control", f"ipc://{tmp_path}/control")
    (line,) = invoke_inspector("page", *endpoint_options, *arguments.split(), status=2).stderr.splitlines()
    assert expected_text in line


def test_port_in_use_delays_the_page_but_not_the_service(start_command, invoke_inspector, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        config_path = write_config(tmp_path, f"port = {occupying_socket.getsockname()[1]}")
        assert "already in use" in invoke_inspector("page", config_path, status=1).stderr
        service_process = start_command("run", config_path)
        next(line for line in service_process.stderr if "already in use" in line and "without" in line)
        with connect_client(tmp_path) as client:
            assert client.fetch_defects() == []
    url = read_url(service_process)
    PageClient(url).wait_for_item("health")
    service_process.terminate()
    assert service_process.wait() == 0
    assert is_port_closed(url)


def test_page_process_uses_keys_is_restarted_and_exits_with_the_service(start_command, tmp_path, wait_until):
    key_paths = {name: create_key_files(tmp_path, name) for name in ("service", "laptop")}
    publish, control = find_free_endpoint(), find_free_endpoint()
    key_settings = 'keys = {secret = "service.key_secret", clients = ["laptop.key"]}'
    service_settings = f'publish = "{publish}"\ncontrol = "{control}"\n{key_settings}'
    service_process = start_command("run", write_config(tmp_path, "port = 0", service_settings))
    laptop_keys = ClientKeys(key_paths["service"][0], key_paths["laptop"][1])
    options = ("--service-key", laptop_keys.service, "--client-key", laptop_keys.secret, "--port", 0)
    standalone_process = start_command("page", "--publish", publish, "--control", control, *options)
    url = read_url(service_process)
    for page_url in (read_url(standalone_process), url):
        PageClient(page_url).wait_for_item("loaded")
    (page_process,) = list_page_processes(service_process)
    page_process.kill()
    wait_until(lambda: list_page_processes(service_process) not in ([], [page_process]))
    PageClient(url).wait_for_item("loaded")
    service_process.kill()
    wait_until(lambda: is_port_closed(url))


def test_page_can_be_disabled(start_command, tmp_path):
    service_process = start_command("run", write_config(tmp_path, "enabled = false"))
    connect_client(tmp_path).close()
    service_process.terminate()
    assert service_process.communicate()[0] == ""


@pytest.mark.parametrize(
    ("module", "forbidden_modules"),
    [("page.__main__", {"numpy", "cv2", "shapely", "onnxruntime", "rich"}), ("cli.page", {"aiohttp"})],
)
def test_page_process_and_its_parent_import_no_unneeded_library(module, forbidden_modules):
    code = f"import sys, inspector.{module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not forbidden_modules & set(loaded_modules)
