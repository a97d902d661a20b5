"""Starts a worker process, tracks its heartbeats, and detects when it has died or hangs."""

import signal
import time
from multiprocessing import resource_tracker
from multiprocessing.context import ForkProcess, SpawnProcess
from typing import Any

from inspector.messages import DeviceHealth
from inspector.service.device_health import WORKING_STATES, build_device_health, format_detail
from inspector.service.ipc.channel import IpcChannel
from inspector.service.ipc.messages import Heartbeat, Stop
from inspector.service.workers.entry_point import STOP_SIGNALS, run_worker
from inspector_drivers.errors import FaultRecord
from inspector_models.errors import InputError

SILENCE_TIMEOUT_NS = 800_000_000  # without a heartbeat, before `health` says "silent"
HANG_TIMEOUT_NS = 3_000_000_000  # without a heartbeat, before the process is killed
STARTUP_TIMEOUT_NS = 60_000_000_000  # for the first heartbeat
MIN_RESTART_INTERVAL_NS = 1_000_000_000
STOP_TIMEOUT_S = 10.0
KILL_TIMEOUT_S = 0.05
SILENCE_FAULT = FaultRecord("process_silent", "its process has stopped sending heartbeats")


class ChildProcess:
    """The worker process `name`, which calls `target` with its own channel and `arguments`.

    `target` is a `module:function` in `workers`, given as text so that only the child imports it. With
    `use_fork`, the child shares all loaded modules, which saves it up to 20 MB.
    """

    def __init__(
        self, channel: IpcChannel, name: str, target: str, *arguments: Any, use_fork: bool = True
    ) -> None:
        self.name = name
        self._channel = channel
        self._worker_arguments = (channel.socket_directory, name, target, arguments)
        self._heartbeat = Heartbeat(name)
        self.heartbeat_ns: int | None = None  # of the latest heartbeat; None while the process is starting
        self._start_process(ForkProcess if use_fork else SpawnProcess)

    def record_heartbeat(self, heartbeat: Heartbeat) -> bool:
        """Store `heartbeat`, and return whether its faults differ from those of the previous one."""
        has_changed = heartbeat != self._heartbeat
        self.heartbeat_ns, self._heartbeat = time.monotonic_ns(), heartbeat
        return has_changed

    def get_health(self, now_ns: int) -> DeviceHealth:
        """Return the worker's entry in the `health` message at `now_ns`."""
        _, errors, warnings = self._heartbeat
        age_s = None if self.heartbeat_ns is None else round(max(now_ns - self.heartbeat_ns, 0) / 1e9, 2)
        if errors:
            return build_device_health("failed", age_s, errors)
        if age_s is None:
            return build_device_health("starting", age_s, warnings)
        if age_s > SILENCE_TIMEOUT_NS / 1e9:
            return build_device_health("silent", age_s, (SILENCE_FAULT,))
        return build_device_health("degraded" if warnings else "ok", age_s, warnings)

    def find_blocking_error(self, now_ns: int) -> InputError | None:
        """Return the error for a request that needs this worker, or None if it is working at `now_ns`."""
        health = self.get_health(now_ns)
        if health.state in WORKING_STATES:
            return None
        cause = format_detail(self.name, health) or health.state
        return InputError(f"{self.name}: {cause}", code="device_unavailable")

    def check_alive(self, now_ns: int, hang_timeout_ns: int = HANG_TIMEOUT_NS) -> bool:
        """Return whether the process is alive, after killing it if it was silent for `hang_timeout_ns`."""
        if self.heartbeat_ns is None:
            deadline_ns = self._started_ns + STARTUP_TIMEOUT_NS
        else:
            deadline_ns = self.heartbeat_ns + hang_timeout_ns
        if now_ns > deadline_ns:
            self._process.kill()
            self._process.join(KILL_TIMEOUT_S)
        if self._process.is_alive():
            return True
        fault = FaultRecord("process_exited", f"its process exited with status {self._process.exitcode}")
        self._heartbeat = Heartbeat(self.name, (fault,))
        return False

    def is_restart_allowed(self, now_ns: int) -> bool:
        """Return whether `MIN_RESTART_INTERVAL_NS` has passed between the last start and `now_ns`."""
        return now_ns - self._started_ns > MIN_RESTART_INTERVAL_NS

    def request_stop(self) -> None:
        """Tell the worker to exit, without waiting for it."""
        self._channel.send_message(self.name, Stop())

    def wait_for_exit(self) -> bool:
        """Wait up to `STOP_TIMEOUT_S`, then kill the process. Return whether it exited with status 0."""
        self._process.join(STOP_TIMEOUT_S)
        self._process.kill()
        self._process.join()
        return self._process.exitcode == 0

    def restart_process(self) -> None:
        """Start the worker again in a new interpreter. A fork would inherit the main process's sockets."""
        self._start_process(SpawnProcess)

    def _start_process(self, process_class: type[ForkProcess | SpawnProcess]) -> None:
        self._started_ns = time.monotonic_ns()
        self.heartbeat_ns = None
        self._process = process_class(target=run_worker, args=self._worker_arguments, name=self.name)
        # The stop signals stay blocked until the child ignores them. The resource tracker is started first,
        # because its own start would unblock them.
        resource_tracker.ensure_running()
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        self._process.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
