"""A client's connections to the service's sockets, and the errors that they raise."""

import threading
import time
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import msgpack
import zmq

from inspector import messages
from inspector.errors import ServiceError
from inspector.keys import load_key_pair, load_public_key
from inspector.messages.fields import PUBLISH_ENDPOINT

PING_INTERVAL_S = 0.5
RepliesByTag = dict[int, messages.Reply]


class ClientKeys(NamedTuple):
    """The key files for connecting to a service that has keys."""

    service: Path  # the service's .key file
    secret: Path  # this client's .key_secret file


class _ClientError(ServiceError):
    default_code: ClassVar[str]

    def __init__(self, message: str, **details: Any) -> None:
        details["code"] = details.get("code") or self.default_code
        super().__init__(message, **details)


class Refused(_ClientError):
    """The service rejected the request. `code` identifies the cause, and the message explains it."""

    default_code = "refused"  # release 0.1.0 of the service sends no code


class Busy(Refused):
    """The service rejected the request, but the same request may succeed shortly."""

    default_code = "busy"


class ServiceSilent(_ClientError):
    """Nothing arrived from the service in time. This never means that there are no defects."""

    default_code = "service_silent"


class Restarted(ServiceSilent):
    """The service restarted before it replied. The request may or may not have been executed."""

    default_code = "service_restarted"


class Subscription:
    """An iterator over published messages, as (topic, map). Use each instance from one thread only."""

    def __init__(
        self,
        endpoint: str = PUBLISH_ENDPOINT,
        *topics: str,
        timeout_s: float = 5.0,
        keys: ClientKeys | None = None,
    ) -> None:
        """Subscribe at `endpoint` to `topics` and `health`, or to all topics if none is given.

        Iteration raises `ServiceSilent` after `timeout_s` without a message.
        """
        self._endpoint, self._timeout_s = endpoint, timeout_s
        self._socket = _connect_socket(zmq.SUB, endpoint, keys)
        # `health` is published every second, so its absence reveals a dead service.
        for topic in (*topics, "health") if topics else ("",):
            self._socket.subscribe(topic)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[str, dict[str, Any]]:
        if not self._socket.poll(int(1000 * self._timeout_s)):
            raise ServiceSilent(f"no message from {self._endpoint} for {self._timeout_s:g} s")
        topic, body = self._socket.recv_multipart()
        return topic.decode(), msgpack.unpackb(body)

    def close(self) -> None:
        """Close the socket, and discard unread messages."""
        self._socket.close()


class ControlConnection:
    """A thread-safe connection to the control socket. It carries one request at a time."""

    def __init__(self, endpoint: str, keys: ClientKeys | None) -> None:
        self._endpoint = endpoint
        self._socket = _connect_socket(zmq.DEALER, endpoint, keys)
        self._lock = threading.Lock()
        self._last_tag = 0

    def send_pose(self, pose: messages.Pose) -> None:
        """Send `pose` without waiting for a reply. It is dropped if the service is not connected."""
        with self._lock:
            if self._socket.poll(0, zmq.POLLOUT):
                self._socket.send(msgpack.packb(pose.model_dump()))

    def send_request(
        self, request: messages.Request, timeout_s: float, extended_timeout_s: float = 0
    ) -> dict[str, Any]:
        """Send `request`, and return the result of its reply.

        Wait up to `timeout_s`. If `extended_timeout_s` is given, wait up to that long, provided that the same
        run of the service keeps answering pings within `timeout_s`.
        """
        with self._lock:
            run_id = self._request_run_id(timeout_s, {}) if extended_timeout_s else None
            deadline_s = time.monotonic() + extended_timeout_s
            tag = self._send_tagged(request, timeout_s)
            poll_timeout_s = min(timeout_s, PING_INTERVAL_S) if extended_timeout_s else timeout_s
            replies: RepliesByTag = {}
            while not self._wait_for_reply(tag, poll_timeout_s, replies):
                if time.monotonic() > deadline_s:
                    raise self._create_timeout_error(extended_timeout_s or timeout_s)
                if self._request_run_id(timeout_s, replies) != run_id:
                    raise Restarted("the service restarted before it replied")
            return _get_result(replies[tag])

    def close(self) -> None:
        """Close the socket, once any request in progress has finished."""
        with self._lock:
            self._socket.close()

    def _request_run_id(self, timeout_s: float, replies: RepliesByTag) -> str:
        """Return the service's run id. A ping sent just as a service dies is lost, so pings are repeated."""
        deadline_s = time.monotonic() + timeout_s
        tags: list[int] = []
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            tags.append(self._send_tagged(messages.ReadClock(), remaining_s))
            self._wait_for_reply(tags[-1], min(remaining_s, PING_INTERVAL_S), replies)
            if answered_tags := [tag for tag in tags if tag in replies]:
                return str(_get_result(replies[answered_tags[-1]])["run"])
        raise self._create_timeout_error(timeout_s)

    def _send_tagged(self, request: messages.Request, timeout_s: float) -> int:
        if not self._socket.poll(int(1000 * timeout_s), zmq.POLLOUT):
            raise self._create_timeout_error(timeout_s)
        self._last_tag += 1
        self._socket.send(msgpack.packb(request.model_dump(mode="json") | {"tag": self._last_tag}))
        return self._last_tag

    def _wait_for_reply(self, tag: int, timeout_s: float, replies: RepliesByTag) -> bool:
        """Return whether the reply for `tag` arrived. Every reply received is added to `replies`."""
        deadline_s = time.monotonic() + timeout_s
        while tag not in replies and self._socket.poll(max(int(1000 * (deadline_s - time.monotonic())), 0)):
            reply = messages.Reply.model_validate(msgpack.unpackb(self._socket.recv()))
            replies[reply.tag] = reply
        return tag in replies

    def _create_timeout_error(self, timeout_s: float) -> ServiceSilent:
        is_local = self._endpoint.startswith("ipc")
        hint = None if is_local else "a service with keys ignores clients that it does not list"
        return ServiceSilent(f"no reply from {self._endpoint} in {timeout_s:g} s", hint=hint)


def _get_result(reply: messages.Reply) -> dict[str, Any]:
    if reply.result is None:
        raise (Busy if reply.retry else Refused)(reply.error or "", code=reply.code)
    return reply.result


def _connect_socket(socket_type: int, endpoint: str, keys: ClientKeys | None) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(socket_type)
    socket.linger = 0
    # A command must never be queued for a service that may start an hour later. A subscription must be
    # queued, or it would not be sent until the socket is first read.
    socket.immediate = socket_type == zmq.DEALER
    # Without keepalive, TCP would retain the connection for many minutes after the peer loses power.
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 1, 1
    if keys:
        socket.curve_serverkey = load_public_key(Path(keys.service))
        socket.curve_publickey, socket.curve_secretkey = load_key_pair(Path(keys.secret))
    socket.connect(endpoint)
    return socket
