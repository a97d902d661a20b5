"""Integration with systemd: readiness, the watchdog and the state directory. Elsewhere it does nothing."""

import os
import socket
from contextlib import suppress


def notify_systemd(state: str) -> None:
    """Send `state`, such as "READY=1", to the socket that NOTIFY_SOCKET names, if that is set."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address[0] == "@":  # in the abstract namespace
        address = "\0" + address[1:]
    # systemd acts on a missing notification, so a failure to send needs no handling here.
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.sendto(state.encode(), socket.MSG_DONTWAIT, address)


class Watchdog:
    """Tells systemd when the service is ready, and resets its watchdog while acquisition advances."""

    def __init__(self) -> None:
        self._is_ready = False
        self._acquisition_ns: int | None = None

    def report_progress(self, heartbeats_ns: list[int | None], acquisition_ns: int | None) -> None:
        """Report readiness once no worker's entry in `heartbeats_ns` is None.

        From then on, reset the watchdog whenever `acquisition_ns` has changed.
        """
        if not self._is_ready and None not in heartbeats_ns:
            self._is_ready = True
            notify_systemd("READY=1")
        if self._is_ready and acquisition_ns not in (None, self._acquisition_ns):
            self._acquisition_ns = acquisition_ns
            notify_systemd("WATCHDOG=1")
