"""The control socket: it receives commands and sends replies. Refusing invalid input is always cheap."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgpack
import zmq
from pydantic import ValidationError

from inspector.config.schema import KeysConfig
from inspector.messages import COMMAND_ADAPTER, Command, Reply
from inspector.service.ipc.messages import ReplyAddress
from inspector.service.network.publisher import bind_socket
from inspector_models.errors import format_validation_error

REPLY_QUEUE_LENGTH = 100
MAX_COMMAND_BYTES = 65_536
MAX_ENVELOPE_FRAME_COUNT = 4
MAX_ENVELOPE_FRAME_BYTES = 255
MAX_ERROR_LENGTH = 500
# Rate limits per connection. A request is any command that makes the service work: all but the exempt ones.
MAX_MESSAGES_PER_S, MAX_REQUESTS_PER_S = 2000, 20
EXEMPT_OPERATIONS = ("pose", "clock", "coil_off")


def pack_result(reply_address: ReplyAddress, result: dict[str, Any]) -> bytes:
    """Return the msgpack reply that carries `result` for the request from `reply_address`."""
    reply = Reply.model_construct(tag=reply_address.tag, error=None, retry=False, result=result)
    return msgpack.packb(vars(reply))


class ControlServer:
    """A ROUTER socket at `endpoint` that validates and rate-limits commands. `keys` restrict the clients.

    The rate limits apply to each whole second of `clock_s`.
    """

    def __init__(
        self, endpoint: str, keys: KeysConfig | None, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock_s = clock_s
        self.socket = bind_socket(zmq.ROUTER, endpoint, keys, REPLY_QUEUE_LENGTH)
        self.refused_count = 0
        self._counted_second = 0
        self._message_counts: Counter[bytes] = Counter()  # by peer, in `_counted_second`
        self._request_counts: Counter[bytes] = Counter()

    def receive_command(self) -> tuple[Command, ReplyAddress] | None:
        """Return the next command, or None if it was refused as malformed, too large or too frequent."""
        *envelope, body = self.socket.recv_multipart()
        if len(envelope) > MAX_ENVELOPE_FRAME_COUNT or any(
            len(frame) > MAX_ENVELOPE_FRAME_BYTES for frame in envelope
        ):
            self.send_refusal(ReplyAddress(envelope[:1], 0), "a command must be one ZeroMQ frame")
            return None
        untagged_address = ReplyAddress(envelope, 0)
        if self._increment_count(self._message_counts, envelope[0]) > MAX_MESSAGES_PER_S:
            error_message = f"more than {MAX_MESSAGES_PER_S} messages in a second"
            self.send_refusal(untagged_address, error_message, code="busy", retry=True)
            return None
        if len(body) > MAX_COMMAND_BYTES:
            error_message = f"a command may have {MAX_COMMAND_BYTES} bytes at most, got {len(body)}"
            self.send_refusal(untagged_address, error_message, code="limit_exceeded")
            return None
        try:
            fields = msgpack.unpackb(body, max_array_len=2000, max_map_len=20)
        except ValueError, TypeError:
            fields = None
        if not isinstance(fields, dict):
            self.send_refusal(untagged_address, "a command must be one msgpack map")
            return None
        tag = fields.get("tag")
        return self._validate_command(fields, ReplyAddress(envelope, tag if isinstance(tag, int) else 0))

    def send_result(self, reply_address: ReplyAddress, result: dict[str, Any]) -> None:
        """Reply to the request from `reply_address` with `result`."""
        self.send_packed_reply(reply_address, pack_result(reply_address, result))

    def send_refusal(
        self,
        reply_address: ReplyAddress,
        error_message: str,
        *,
        code: str = "invalid_request",
        retry: bool = False,
    ) -> None:
        """Refuse the request from `reply_address` with `error_message` and its stable `code`.

        `retry` tells the client that the same request may succeed shortly.
        """
        self.refused_count += 1
        refusal = Reply(
            tag=reply_address.tag, error=error_message[:MAX_ERROR_LENGTH], code=code, retry=retry, result=None
        )
        self.send_packed_reply(reply_address, msgpack.packb(vars(refusal)))

    def send_packed_reply(self, reply_address: ReplyAddress, packed_reply: bytes) -> None:
        """Send `packed_reply`, which is already serialised, to `reply_address`."""
        self.socket.send_multipart([*reply_address.envelope, packed_reply])

    def close(self) -> None:
        """Release the endpoint."""
        self.socket.close()

    def _validate_command(
        self, fields: dict[str, Any], reply_address: ReplyAddress
    ) -> tuple[Command, ReplyAddress] | None:
        is_request, peer = fields.get("op") not in EXEMPT_OPERATIONS, reply_address.envelope[0]
        if is_request and self._increment_count(self._request_counts, peer) > MAX_REQUESTS_PER_S:
            error_message = f"more than {MAX_REQUESTS_PER_S} requests in a second"
            self.send_refusal(reply_address, error_message, code="busy", retry=True)
            return None
        try:
            return COMMAND_ADAPTER.validate_python(fields), reply_address
        except ValidationError as error:
            self.send_refusal(reply_address, format_validation_error(error))
            return None

    def _increment_count(self, counts: Counter[bytes], peer: bytes) -> int:
        """Count one more message from `peer`, and return its count in the current second."""
        if (second := int(self._clock_s())) != self._counted_second:
            self._counted_second = second
            self._message_counts.clear()
            self._request_counts.clear()
        counts[peer] += 1
        return counts[peer]
