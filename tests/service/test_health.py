"""How the service reports its health to clients, to the log and to systemd."""

import logging
import socket
from types import SimpleNamespace

import pytest

from inspector.messages import DeviceFault, DeviceHealth
from inspector.service.device_health import DeviceLog, build_device_health
from inspector.service.ipc.messages import Heartbeat
from inspector.service.supervisor import ChildProcess
from inspector.service.systemd import Watchdog
from inspector_drivers.errors import DeviceError, get_fault_records


def test_device_error_reaches_health_as_data_and_as_text():
    fields = {
        "code": "stuck_on",
        "expected": "off",
        "actual": "on",
        "hint": "unplug it",
        "coil_may_be_on": True,
    }
    error = DeviceError("yoke", **fields)
    health = build_device_health("failed", 0.1, get_fault_records(error))
    assert (health.faults, health.detail) == ([DeviceFault(message="yoke", **fields)], str(error))


@pytest.mark.parametrize(
    ("device_name", "driver_prefix", "expected_cause"),
    [
        ("camera", "camera", "expected a reply, got none"),
        ("yoke", "yoke", "expected a reply, got none"),
        ("ring_coil", "ring_coil", "expected a reply, got none"),
        ("ring", "ring", "expected a reply, got none"),
        ("camera", "/dev/video0", "/dev/video0: expected a reply, got none"),
    ],
)
def test_refusal_and_log_name_the_device_once(
    tmp_path, monkeypatch, caplog, device_name, driver_prefix, expected_cause
):
    monkeypatch.setattr(ChildProcess, "_start_process", lambda *_: None)
    child = ChildProcess(SimpleNamespace(socket_directory=tmp_path), device_name, "unused")
    error = DeviceError(driver_prefix, expected="a reply", actual="none")
    child.record_heartbeat(Heartbeat(device_name, get_fault_records(error)))
    assert str(child.find_blocking_error(0)) == f"{device_name}: {expected_cause}"
    with caplog.at_level(logging.WARNING):
        DeviceLog().log_changes(0, {device_name: child.get_health(0)})
    assert caplog.messages == [f"{device_name}: failed: {expected_cause}"]


def test_systemd_is_notified_of_readiness_and_then_only_when_acquisition_advances(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd_socket:
        systemd_socket.bind(str(tmp_path / "notify"))
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        watchdog = Watchdog()
        for heartbeats_ns in ([1, None], [2, 2], [2, 3], [2, 4], [5, 5]):
            watchdog.report_progress(heartbeats_ns, acquisition_ns=heartbeats_ns[0])
        assert [systemd_socket.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        with pytest.raises(BlockingIOError):
            systemd_socket.recv(99, socket.MSG_DONTWAIT)


def test_intermittent_fault_logs_a_few_lines_and_the_final_state(caplog):
    device_log = DeviceLog()
    with caplog.at_level(logging.WARNING):
        for tick in range(599):
            health = DeviceHealth(state="failed", age_s=0, detail=f"attempt {tick}")
            device_log.log_changes(tick * 10**8, {"ring": health})
        device_log.log_changes(61 * 10**9, {"ring": DeviceHealth(state="ok", age_s=0, detail=None)})
    assert len(caplog.messages) == 5
    assert caplog.messages[-1] == "ring: ok"
