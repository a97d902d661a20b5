"""Connections from the page to the service, and the retry thread that each of them runs in."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import zmq

from inspector.client import Client, ClientKeys, Subscription
from inspector.errors import ServiceError
from inspector_models.errors import InputError

STOP_CHECK_INTERVAL_S = 0.25  # how long a thread blocks before it checks its stop event
RETRY_INTERVAL_S = 1.0

Message = dict[str, Any]  # a published message, decoded but not validated

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServiceEndpoints:
    """The `publish` and `control` endpoints of a service, with the `keys` if it requires them."""

    publish: str
    control: str
    keys: ClientKeys | None = None

    def validate_endpoints(self) -> None:
        """Raise InputError if an endpoint or a key is malformed. The service need not be running."""
        for endpoint in (self.publish, self.control):
            try:
                Subscription(endpoint, keys=self.keys).close()
            except zmq.ZMQError as error:
                raise InputError(
                    "invalid endpoint",
                    code="invalid_option",
                    expected="tcp://ADDRESS:PORT or ipc://PATH",
                    actual=endpoint,
                ) from error

    def connect_client(self) -> Client:
        """Return a new client of the service. The caller must close it."""
        return Client(self.publish, self.control, keys=self.keys)

    def open_subscription(self, *topics: str, timeout_s: float = STOP_CHECK_INTERVAL_S) -> Subscription:
        """Subscribe to `topics` and `health`. A read raises ServiceSilent after `timeout_s` without data."""
        return Subscription(self.publish, *topics, timeout_s=timeout_s, keys=self.keys)


def start_retry_thread(
    target: Callable[[], None], stop_event: threading.Event, on_error: Callable[[str], None]
) -> None:
    """Call `target` repeatedly in a daemon thread until `stop_event` is set.

    If `target` raises, the thread passes the error message to `on_error`, waits, and calls it again.
    """

    def run_with_retries() -> None:
        last_logged_error = ""
        while not stop_event.is_set():
            try:
                target()
            except Exception as error:  # if the thread ended, the page would show stale data with no warning
                on_error(str(error))
                if not isinstance(error, ServiceError) and repr(error) != last_logged_error:
                    last_logged_error = repr(error)
                    log.error("the page failed to get data from the service: %s", last_logged_error)
                stop_event.wait(RETRY_INTERVAL_S)

    threading.Thread(target=run_with_retries, daemon=True).start()
