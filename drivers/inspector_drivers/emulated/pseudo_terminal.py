"""Emulates a USB serial device with a pseudo-terminal."""

import os
import select
import tty
from contextlib import suppress
from pathlib import Path


class PseudoTerminal:
    """A pseudo-terminal with the symbolic `link` as its persistent name, like those in /dev/serial/by-id."""

    def __init__(self, link: Path) -> None:
        self.link = link
        self.is_plugged = False
        self._open_terminal()

    def plug(self) -> None:
        """Create `link`, unless the device is already plugged in."""
        if not self.is_plugged:
            self.link.symlink_to(os.ttyname(self._host_fd))
            self.is_plugged = True

    def unplug(self) -> None:
        """Remove `link` and replace the terminal. The new one is opened first, so it has another number."""
        if self.is_plugged:
            self.is_plugged = False
            self.link.unlink(missing_ok=True)
            old_fds = (self._device_fd, self._host_fd)
            self._open_terminal()
            for fd in old_fds:
                os.close(fd)

    def close(self) -> None:
        """Remove `link`, and close both ends of the terminal."""
        self.unplug()
        os.close(self._device_fd)
        os.close(self._host_fd)

    def read(self, timeout_s: float) -> bytes:
        """Return the bytes from the host, or no bytes after `timeout_s`."""
        readable, _, _ = select.select([self._device_fd], [], [], timeout_s)
        return os.read(self._device_fd, 4096) if readable else b""

    def write(self, data: bytes) -> None:
        """Send `data` to the host, or drop it if the host's buffer is full."""
        with suppress(BlockingIOError):  # a serial line does not wait for a host that never reads
            os.write(self._device_fd, data)

    def _open_terminal(self) -> None:
        # Holding the host's end open too keeps the terminal valid while hosts open and close it.
        self._device_fd, self._host_fd = os.openpty()
        tty.setraw(self._host_fd)
        os.set_blocking(self._device_fd, False)
