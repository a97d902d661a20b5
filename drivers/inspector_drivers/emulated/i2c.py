"""Emulates an I2C adapter with a TCA9548A multiplexer. The real smbus2 runs, and its ioctl calls end here."""

import ctypes
import errno
import fcntl
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import smbus2

from inspector_drivers.emulated.clock import TIMER_SLACK_NS
from inspector_drivers.emulated.faults import ActiveFaults

# From linux/i2c-dev.h and linux/i2c.h.
I2C_TIMEOUT, I2C_SLAVE, I2C_RDWR, I2C_SMBUS = 0x0702, 0x0703, 0x0707, 0x0720
SMBUS_BYTE, SMBUS_BYTE_DATA, SMBUS_I2C_BLOCK_DATA = 1, 2, 8
I2C_M_RD = 0x0001
MAX_MESSAGE_COUNT = 42
TIMEOUT_STEP_S = 0.01

CLOCKS_PER_BYTE = 9  # and one for each START and STOP


class I2cDevice(Protocol):
    """An emulated device at an I2C `address`."""

    address: int

    def is_acknowledging(self, t_ns: int) -> bool:
        """Return whether the device acknowledges its address at `t_ns`."""

    def write(self, data: bytes, t_ns: int) -> None:
        """Apply the bytes `data` that the host wrote at `t_ns`."""

    def read(self, length: int, t_ns: int) -> bytes:
        """Return the `length` bytes that the host reads at `t_ns`."""


class EmulatedMultiplexer:
    """A TCA9548A at `address` with one of `devices` on each channel, and the bus's `faults`."""

    def __init__(self, devices: Sequence[I2cDevice], faults: ActiveFaults, address: int = 0x70) -> None:
        self.devices = devices  # by channel
        self.address = address
        self._faults = faults
        self._control_byte = 0
        self._connected_devices: list[I2cDevice] = []

    def list_connected_devices(self) -> list[I2cDevice]:
        """Return the multiplexer itself and the devices on its connected channels."""
        return [self, *self._connected_devices]

    def is_acknowledging(self, t_ns: int) -> bool:
        """Return True unless the fault `mux_nack` is set. `t_ns` is unused."""
        return not self._faults.consume_occurrence("mux_nack")

    def write(self, data: bytes, t_ns: int) -> None:
        """Store the last byte of `data` as the control byte. `t_ns` is unused."""
        if data:
            self._control_byte = data[-1]

    def read(self, length: int, t_ns: int) -> bytes:
        """Return the control byte `length` times. `t_ns` is unused."""
        return bytes([self._control_byte]) * length

    def handle_stop(self) -> None:
        """Apply the control byte. The channels switch at a STOP, not at a repeated START."""
        devices = list(self.devices)
        if swapped := self._faults.get_value("swapped", default="1,5"):
            first, second = (int(number) - 1 for number in swapped.split(","))
            devices[first], devices[second] = devices[second], devices[first]
        self._connected_devices = [
            device for bit, device in enumerate(devices) if self._control_byte >> bit & 1
        ]


class Message(NamedTuple):
    """One part of a transfer to `address`: a write of `data`, or a read of `read_length` bytes."""

    address: int
    data: bytes = b""
    read_length: int = 0


class EmulatedAdapter:
    """An I2C controller with the multiplexer `mux` and the bus's `faults`. Transfers take their wire time.

    If `kernel_mux` is true, the kernel's driver has claimed the multiplexer.
    """

    def __init__(self, mux: EmulatedMultiplexer, faults: ActiveFaults, kernel_mux: bool) -> None:
        self.mux = mux
        self.kernel_mux = kernel_mux
        self.clock_hz = 400_000
        self.transfer_overhead_ns = 0  # a Raspberry Pi reportedly adds 50 to 100 µs
        self.timeout_s = 1.0
        self.nack_errno = errno.EREMOTEIO  # as on a Pi or a Jetson; the kernel's convention is ENXIO
        # Reject what a Pi 5 (several addresses in a transfer) or a Jetson (an empty message) rejects.
        self.portable_only = True
        self._faults = faults
        self._wire_ns = 0  # when the traffic so far ends on the wire
        self._kernel_channel: int | None = None

    def select_kernel_channel(self, channel: int) -> None:
        """Select `channel` as the kernel does: it caches the selection, and drops it if the write fails."""
        if channel != self._kernel_channel:
            self._kernel_channel = None
            self.transfer_messages(Message(self.mux.address, bytes([1 << channel])))
            self._kernel_channel = channel

    def transfer_messages(self, *messages: Message) -> bytes:
        """Send `messages` with repeated STARTs between them and one STOP. Returns the last one's reply."""
        self._check_supported(messages)
        self._wire_ns = max(self._wire_ns, time.monotonic_ns()) + self.transfer_overhead_ns
        self._faults.poll_changes()
        if self._faults.consume_occurrence("hung"):
            time.sleep(self.timeout_s)
            raise _make_os_error(errno.ETIMEDOUT)
        try:
            return [self._deliver_message(message) for message in messages][-1]
        finally:
            self._advance_clocks(1)
            self.mux.handle_stop()
            # A wait that is too short to sleep is carried over to the next transfer.
            remaining_ns = self._wire_ns - time.monotonic_ns()
            if remaining_ns > TIMER_SLACK_NS:
                time.sleep((remaining_ns - TIMER_SLACK_NS) / 1e9)

    def _check_supported(self, messages: Sequence[Message]) -> None:
        if len(messages) > MAX_MESSAGE_COUNT:
            raise _make_os_error(errno.EINVAL)
        if any(message.read_length for message in messages[:-1]):  # as on a Raspberry Pi
            raise _make_os_error(errno.EOPNOTSUPP)
        if self.portable_only:
            for message in messages:
                if message.address != messages[0].address:
                    raise _make_os_error(errno.EINVAL)
                if not message.data and not message.read_length:
                    raise _make_os_error(errno.EOPNOTSUPP)

    def _deliver_message(self, message: Message) -> bytes:
        self._advance_clocks(1 + CLOCKS_PER_BYTE)
        addressed_ns = self._wire_ns
        devices = [
            device
            for device in self.mux.list_connected_devices()
            if device.address == message.address and device.is_acknowledging(addressed_ns)
        ]
        if not devices:  # one device's acknowledgement masks the missing ones of all others
            raise _make_os_error(self.nack_errno)
        self._advance_clocks(CLOCKS_PER_BYTE * (len(message.data) + message.read_length))
        if not message.read_length:
            for device in devices:
                device.write(message.data, self._wire_ns)
            return b""
        # The line is open-drain: when several devices answer, any zero bit wins.
        bits = -1
        for device in devices:
            bits &= int.from_bytes(device.read(message.read_length, addressed_ns))
        return bits.to_bytes(message.read_length)

    def _advance_clocks(self, count: int) -> None:
        clock_hz = self.clock_hz // 4 if self._faults.get_value("slow") else self.clock_hz
        self._wire_ns += count * 1_000_000_000 // clock_hz


class EmulatedBus(smbus2.SMBus):
    """An open /dev/i2c-N: the bus of `adapter`, or the kernel overlay's bus for `channel`."""

    def __init__(self, adapter: EmulatedAdapter, channel: int | None = None) -> None:
        self._adapter = adapter
        self._channel = channel
        self._slave_address = 0
        super().__init__()
        self.fd = os.open(os.devnull, os.O_RDWR)
        _buses_by_fd[self.fd] = self
        smbus2.smbus2.ioctl = _dispatch_ioctl  # type: ignore[attr-defined]

    def close(self) -> None:
        """Unregister the file descriptor, and close it."""
        if self.fd is not None:
            del _buses_by_fd[self.fd]
        super().close()

    def ioctl(self, request: int, argument: Any) -> None:
        """Handle the i2c-dev `request` with its `argument` as the kernel would."""
        if request == I2C_SLAVE:
            if self._adapter.kernel_mux and argument == self._adapter.mux.address:
                raise _make_os_error(errno.EBUSY)
            self._slave_address = argument
        elif request == I2C_SMBUS:
            self._handle_smbus_call(argument)
        elif request == I2C_RDWR:
            self._handle_combined_transfer(argument.msgs[: argument.nmsgs])
        elif request != I2C_TIMEOUT:
            raise _make_os_error(errno.ENOTTY)
        elif self._channel is None:  # a channel's bus accepts a timeout, but uses its parent's
            self._adapter.timeout_s = argument * TIMEOUT_STEP_S

    def _handle_smbus_call(self, call: Any) -> None:
        address = self._slave_address
        data = call.data.contents
        command = Message(address, bytes([call.command]))
        is_read, size = call.read_write, call.size
        if size == SMBUS_BYTE and is_read:
            data.byte = self._transfer_messages(Message(address, read_length=1))[0]
        elif size == SMBUS_BYTE:
            self._transfer_messages(command)
        elif size == SMBUS_BYTE_DATA and is_read:
            data.byte = self._transfer_messages(command, Message(address, read_length=1))[0]
        elif size == SMBUS_BYTE_DATA:
            self._transfer_messages(Message(address, bytes([call.command, data.byte])))
        elif size == SMBUS_I2C_BLOCK_DATA and is_read:
            length = data.block[0]
            data.block[1 : 1 + length] = self._transfer_messages(
                command, Message(address, read_length=length)
            )
        else:
            raise _make_os_error(errno.EOPNOTSUPP)

    def _handle_combined_transfer(self, parts: Sequence[Any]) -> None:
        messages = [
            Message(part.addr, read_length=part.len)
            if part.flags & I2C_M_RD
            else Message(part.addr, bytes(part))
            for part in parts
        ]
        reply = self._transfer_messages(*messages)
        ctypes.memmove(parts[-1].buf, reply, len(reply))

    def _transfer_messages(self, *messages: Message) -> bytes:
        if self._channel is not None:
            self._adapter.select_kernel_channel(self._channel)
        return self._adapter.transfer_messages(*messages)


_buses_by_fd: dict[int, EmulatedBus] = {}


def _dispatch_ioctl(fd: int, request: int, argument: Any) -> None:
    """Replaces smbus2's ioctl in the whole process. Calls on real buses still reach the kernel."""
    if fd in _buses_by_fd:
        _buses_by_fd[fd].ioctl(request, argument)
    else:
        fcntl.ioctl(fd, request, argument)


def _make_os_error(error_number: int) -> OSError:
    return OSError(error_number, os.strerror(error_number))
