"""Custom drivers for a supply and a camera. Copy this file beside your configuration, and name the classes:

    [devices.yoke]
    port = "/dev/serial/by-id/your-supply"
    driver = "own_devices.py:LineSupply"
    options = { baud_rate = 9600 }

    [devices.camera]
    path = "/run/frames/latest.png"
    driver = "own_devices.py:FileCamera"

Each class receives the port or path, and then the options as keyword arguments. The service does the
read-back, the retries and the switching off. A DeviceError needs only a message. With `expected`, `actual`
and `hint` as well, `inspector doctor` shows those separately.
"""

import time
from pathlib import Path

import cv2
import serial

from inspector_drivers.errors import DeviceError

QUANTITIES = {"A": "CURR", "V": "VOLT"}


class LineSupply:
    """A supply on the serial `port` at `baud_rate`, with one command to a line.

    Each method makes one attempt, within 0.3 s. On a failure it raises DeviceError or OSError, and never
    returns a cached or guessed value.
    """

    def __init__(self, port, baud_rate=9600):
        self._port = serial.Serial(port, baud_rate, timeout=0.2, write_timeout=0.2, exclusive=True)

    def identity(self):
        """Return the maker, the model, and the serial number where there is one."""
        return self._send_query("*IDN?")

    def set_limit(self, unit, value):
        """Set the current limit (`unit` "A") or the voltage limit (`unit` "V") to `value`."""
        self._send_command(f"{QUANTITIES[unit]} {value:.3f}")

    def limit(self, unit):
        """Query the limit in `unit`."""
        return self._query_number(f"{QUANTITIES[unit]}?")

    def measure(self, unit):
        """Query the measured output in `unit`."""
        return self._query_number(f"MEAS:{QUANTITIES[unit]}?")

    def set_output(self, on):
        """Enable the output if `on` is true, and otherwise disable it."""
        self._send_command("OUTP ON" if on else "OUTP OFF")

    def output_on(self):
        """Query whether the output is enabled."""
        return self._query_number("OUTP?") != 0

    def close(self):
        """Release the port."""
        self._port.close()

    def _send_command(self, command):
        self._port.read(self._port.in_waiting)  # discard a late reply to an earlier query
        self._port.write(f"{command}\n".encode())

    def _send_query(self, query):
        self._send_command(query)
        reply = self._port.readline().decode("latin-1")
        if not reply.endswith("\n"):
            raise DeviceError(
                "supply",
                code="supply_invalid_reply",
                expected=f"a reply to {query}",
                actual=repr(reply),
                hint="check the supply's power and its cable",
            )
        return reply.strip()

    def _query_number(self, query):
        try:
            return float(self._send_query(query))
        except ValueError as error:
            raise DeviceError(f"supply: the reply to {query} is not a number: {error}") from error


class FileCamera:
    """A camera whose program replaces the image file `path` with each frame, four times a second or more."""

    # The maximum time from the start of a frame's exposure to the timestamp that `grab` returns.
    exposure_lead_ns = 300_000_000

    def __init__(self, path):
        self._path = Path(path)
        self._last_modified_ns = self._path.stat().st_mtime_ns

    def grab(self):
        """Wait for the next frame, and return its timestamp by `time.monotonic_ns`."""
        while (modified_ns := self._path.stat().st_mtime_ns) == self._last_modified_ns:
            time.sleep(0.005)
        self._last_modified_ns = modified_ns
        return time.monotonic_ns()

    def retrieve(self):
        """Return the last grabbed frame as rows of grey pixels."""
        pixels = cv2.imread(str(self._path), cv2.IMREAD_GRAYSCALE)
        if pixels is None:
            raise DeviceError(f"camera: {self._path} is not a readable image")
        return pixels

    def close(self):
        """Do nothing, since this camera holds no resource."""
        pass
