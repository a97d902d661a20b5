"""Binds the sockets that clients connect to, with optional CURVE authentication, and publishes records."""

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, Any

import msgpack
import zmq

from inspector.config.schema import KeysConfig
from inspector.errors import ServiceError
from inspector.keys import load_key_pair, load_public_key
from inspector.messages import WIRE_VERSION
from inspector.service.ipc.channel import LINGER_MS, SEND_MORE, ZmqSocket

if TYPE_CHECKING:
    from zmq.auth import Authenticator

MAX_FRAME_BYTES = 1_000_000  # ZeroMQ disconnects a peer that sends more, before buffering it
RECEIVE_QUEUE_LENGTH = 200  # per peer


def bind_socket(
    socket_type: int, endpoint: str, keys: KeysConfig | None, send_queue_length: int
) -> ZmqSocket:
    """Return a socket of `socket_type` bound to `endpoint`. With `keys`, it admits only listed clients."""
    socket: ZmqSocket = zmq.Context.instance().socket(socket_type)
    socket.linger = LINGER_MS
    socket.sndhwm = send_queue_length
    socket.rcvhwm = RECEIVE_QUEUE_LENGTH
    socket.maxmsgsize = MAX_FRAME_BYTES
    if keys:
        # CURVE alone encrypts, but admits anyone who knows the service's public key.
        _get_authenticator().configure_curve_callback("inspector", _KeyAllowlist(keys))
        socket.curve_publickey, socket.curve_secretkey = load_key_pair(keys.secret)
        socket.curve_server = True
        # Without a ZAP domain, ZeroMQ would admit every peer if the authenticator ever stopped.
        socket.zap_domain = b"inspector"
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        socket.close()
        raise ServiceError(
            f"cannot bind {endpoint}: {zmq.strerror(error.errno or 0)}",
            code="endpoint_unavailable",
            hint="stop the program that uses this endpoint, or set another under [service]",
        ) from error
    return socket


class _KeyAllowlist:
    def __init__(self, keys: KeysConfig) -> None:
        # The service's own key is included, because the commands on the robot connect with it.
        self._public_keys = {load_public_key(path) for path in (keys.secret, *keys.clients)}

    def callback(self, _domain: str, key: bytes) -> bool:
        """Return whether the peer with the public `key` is admitted. pyzmq requires this method name."""
        return key in self._public_keys


@cache
def _get_authenticator() -> Authenticator:
    """Return the process's authenticator. ZeroMQ allows only one."""
    from zmq.auth.thread import ThreadAuthenticator

    authenticator = ThreadAuthenticator(zmq.Context.instance())
    authenticator.start()
    return authenticator


class Publisher:
    """A PUB socket at `endpoint`, whose messages carry `run_id` and a sequence number per topic.

    A subscriber that is more than `queue_length` messages behind loses messages.
    """

    def __init__(
        self, endpoint: str, keys: KeysConfig | None, run_id: str, queue_length: int = 10_000
    ) -> None:
        self._socket = bind_socket(zmq.PUB, endpoint, keys, queue_length)
        self._pack = msgpack.Packer().pack
        self.run_id = run_id
        self.sent_counts: Counter[str] = Counter()

    def publish_record(self, topic: str, job_id: str | None, t_ns: int, record: dict[str, Any]) -> None:
        """Publish the fields of `record` on `topic`, in an envelope with `job_id` and `t_ns`."""
        seq = self.sent_counts[topic] = self.sent_counts[topic] + 1
        body = self._pack(
            {"v": WIRE_VERSION, "run": self.run_id, "job": job_id, "seq": seq, "t_ns": t_ns, **record}
        )
        self._socket.send(topic.encode(), SEND_MORE)
        self._socket.send(body)

    def close(self) -> None:
        """Release the endpoint."""
        self._socket.close()
