"""Transport between the service's processes. Sending never blocks, so a frozen process stalls no other."""

import multiprocessing
import os
import pickle
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal, overload

import zmq

from inspector.service.ipc import messages
from inspector.service.ipc.messages import CoilReport, Faults, Heartbeat, Reading, Stop

type ZmqSocket = zmq.Socket[bytes]

# The process names, which are also the device names in `health`.
MAIN: Final = "main"
RING: Final = "ring"
YOKE: Final = "yoke"
RING_COIL: Final = "ring_coil"
CAMERA: Final = "camera"
ASSESSMENT: Final = "assess"
RECORDER: Final = "recorder"

LINGER_MS = 500  # ZeroMQ's default is to wait indefinitely for unsent messages
# Plain integers, because pyzmq's flag arithmetic costs more than the send itself.
SEND_MORE, NO_WAIT = int(zmq.SNDMORE), int(zmq.NOBLOCK)
MAX_QUEUE_LENGTH = 5000
HEARTBEAT_INTERVAL_NS = 250_000_000  # each heartbeat wakes four threads, the main cost of an idle process
DEVICE_RETRY_INTERVAL_S = 0.5
PROGRESS_TIMEOUT_S = 120.0  # for handling one message
READING_BUFFER_BYTES = 4_000_000  # the kernel grants less by default, which still holds seconds of readings
MAX_READING_BYTES = 4096


class IpcChannel[Incoming = Any]:
    """The sockets of the process `process_name`, which receives messages of the type `Incoming`.

    `socket_directory` must be private to the service's user, which makes unpickling safe. A channel belongs
    to one thread.
    """

    def __init__(self, socket_directory: Path, process_name: str) -> None:
        self.socket_directory = socket_directory
        self.process_name = process_name
        self._is_stop_requested = False
        self._context: zmq.Context[ZmqSocket] = zmq.Context()
        self._context.setsockopt(zmq.SNDHWM, MAX_QUEUE_LENGTH)
        self._context.setsockopt(zmq.RECONNECT_IVL, 20)
        self._send_sockets: dict[str, ZmqSocket] = {}
        self._last_statuses: dict[type, tuple[int, object]] = {}  # by type: when it was sent, and the message

    @cached_property
    def receive_socket(self) -> ZmqSocket:
        """The socket for incoming messages. It is bound on first use, since a fork must not inherit it."""
        receive_socket = self._context.socket(zmq.PULL)
        receive_socket.bind(f"ipc://{self.socket_directory / self.process_name}")
        return receive_socket

    @cached_property
    def _poller(self) -> zmq.Poller:
        poller = zmq.Poller()
        poller.register(self.receive_socket, zmq.POLLIN)
        return poller

    @overload
    def send_message(self, receiver: Literal["main"], message: messages.MainMessage) -> bool: ...
    @overload
    def send_message(self, receiver: Literal["ring"], message: messages.RingMessage) -> bool: ...
    @overload
    def send_message(self, receiver: Literal["camera"], message: messages.CameraMessage) -> bool: ...
    @overload
    def send_message(self, receiver: Literal["assess"], message: messages.AssessmentMessage) -> bool: ...
    @overload
    def send_message(self, receiver: Literal["recorder"], message: messages.RecorderMessage) -> bool: ...
    @overload
    def send_message(self, receiver: str, message: messages.GuardMessage | Stop) -> bool: ...
    def send_message(self, receiver: str, message: object) -> bool:
        """Send `message` to the process `receiver`. Return False if its queue was full, so it was dropped."""
        if receiver not in self._send_sockets:
            self._send_sockets[receiver] = self._context.socket(zmq.PUSH)
            self._send_sockets[receiver].connect(f"ipc://{self.socket_directory / receiver}")
        try:
            self._send_sockets[receiver].send(pickle.dumps(message), NO_WAIT)
        except zmq.Again:
            return False
        return True

    def receive_message(self) -> Incoming:
        """Block until a message arrives, and return it."""
        message: Incoming = pickle.loads(self.receive_socket.recv())
        return message

    def receive_pending(self, timeout_s: float = 0) -> list[Incoming]:
        """Return all queued messages, waiting up to `timeout_s` for the first. A `Stop` ends `is_running`."""
        pending = []
        timeout_ms = int(1000 * timeout_s)
        while self._poller.poll(timeout_ms):
            message = self.receive_message()
            if isinstance(message, Stop):
                self.request_stop()
            else:
                pending.append(message)
            timeout_ms = 0
        return pending

    def request_stop(self) -> None:
        """Make `is_running` return False. A signal handler may call this."""
        self._is_stop_requested = True

    def is_running(self) -> bool:
        """Return whether a worker should continue: it has not been stopped, and the main process is alive."""
        parent = multiprocessing.parent_process()
        return not self._is_stop_requested and (parent is None or parent.pid == os.getppid())

    def send_heartbeat(self, errors: Faults = (), warnings: Faults = ()) -> None:
        """Report `errors` and `warnings` to the main process. It may be called at any rate."""
        self.send_status(Heartbeat(self.process_name, errors, warnings), HEARTBEAT_INTERVAL_NS)

    def send_status(self, status: Heartbeat | CoilReport, interval_ns: int) -> None:
        """Send `status` to the main process at once if it has changed, and otherwise every `interval_ns`."""
        now_ns = time.monotonic_ns()
        last_sent_ns, last_status = self._last_statuses.get(type(status), (0, None))
        if status != last_status or now_ns - last_sent_ns >= interval_ns:
            self._last_statuses[type(status)] = (now_ns, status)
            self.send_message(MAIN, status)

    def wait_before_retry(self, errors: Faults) -> None:
        """Report a device's `errors` until the next attempt to open it. Messages for it are discarded."""
        deadline_s = time.monotonic() + DEVICE_RETRY_INTERVAL_S
        while self.is_running() and time.monotonic() < deadline_s:
            self.send_heartbeat(errors)
            self.receive_pending(timeout_s=0.1)

    def close(self) -> None:
        """Close all sockets, waiting up to `LINGER_MS` for unsent messages."""
        self._context.destroy(LINGER_MS)


class HeartbeatThread:
    """Sends heartbeats for the owner of `channel`, which may spend seconds on one message.

    They stop if `report_progress` is not called for `PROGRESS_TIMEOUT_S`.
    """

    def __init__(self, channel: IpcChannel) -> None:
        self._socket_directory, self._process_name = channel.socket_directory, channel.process_name
        self.report_progress()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats)
        self._thread.start()

    def report_progress(self, errors: Faults = (), warnings: Faults = ()) -> None:
        """Restart the progress timeout, and set the `errors` and `warnings` of the next heartbeats."""
        self._progress_s = time.monotonic()
        self._heartbeat = Heartbeat(self._process_name, errors, warnings)

    def close(self) -> None:
        """Stop the heartbeats, and join the thread."""
        self._closed.set()
        self._thread.join()

    def _send_heartbeats(self) -> None:
        # A ZeroMQ socket belongs to one thread, so this thread has its own channel.
        with closing(IpcChannel(self._socket_directory, self._process_name)) as channel:
            while not self._closed.wait(HEARTBEAT_INTERVAL_NS / 1e9):
                if time.monotonic() - self._progress_s < PROGRESS_TIMEOUT_S:
                    channel.send_message(MAIN, self._heartbeat)


def open_reading_sockets() -> tuple[socket.socket, socket.socket]:
    """Return a socket pair for readings: the ring worker's end, then the main process's.

    An `IpcChannel` would pass each reading through two more threads, and waking those takes longer than
    classifying the reading.
    """
    send_socket, receive_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    send_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, READING_BUFFER_BYTES)
    return send_socket, receive_socket


def send_reading(send_socket: socket.socket, reading: Reading) -> bool:
    """Send `reading`. Return False if it was dropped, because the main process is behind or has exited."""
    try:
        send_socket.send(pickle.dumps(tuple(reading)), socket.MSG_DONTWAIT)
    except OSError:
        return False
    return True


def receive_readings(receive_socket: socket.socket) -> Iterator[Reading]:
    """Yield the readings that are queued on `receive_socket`, without blocking."""
    while True:
        try:
            yield Reading._make(pickle.loads(receive_socket.recv(MAX_READING_BYTES, socket.MSG_DONTWAIT)))
        except BlockingIOError:
            return
