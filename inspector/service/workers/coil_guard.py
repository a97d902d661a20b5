"""A coil's guard process: the I/O loop around the state machine in `coils.guard`.

Only this process opens the supply, and it outlives the main process for as long as switching off takes.
"""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from inspector.config.devices import Devices, RingCoilDevice, YokeDevice
from inspector.service.coils import supplies
from inspector.service.coils.duty_cycle import DutyCycleLimiter
from inspector.service.coils.guard import BACKOFF_STATES, FINAL_STATES, OFF_STATES, CoilGuard, GuardState
from inspector.service.ipc.channel import HEARTBEAT_INTERVAL_NS, IpcChannel
from inspector.service.ipc.messages import Faults, GuardMessage, Lease, raise_unknown_message
from inspector_drivers.errors import DeviceError, get_fault_records
from inspector_drivers.supplies.coil import Coil, CoilCancelledError
from inspector_drivers.supplies.protocol import SUPPLY_ERRORS, Supply

IDLE_POLL_INTERVAL_S = 0.05  # between queries to a supply that is off
# While current may flow, the main process takes over the supply after a short silence.
ENERGISED_REPORT_INTERVAL_NS = 100_000_000


def run_coil_guard(
    channel: IpcChannel[GuardMessage], devices: Devices, jobs_dir: Path, open_serial: supplies.OpenSerial
) -> None:
    """Guard the coil in `devices` that has the process name of `channel`, until told to stop.

    The yoke's on-times are stored in `jobs_dir`. The exit status is 1 if the coil was not read back as off.
    """
    # Ctrl-Z freezes a terminal's whole process group, so this process leaves that group.
    os.setsid()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: channel.request_stop())
    device = devices.get_supplies()[channel.process_name]
    assert isinstance(device, YokeDevice | RingCoilDevice)
    open_coil = partial(supplies.open_coil, devices, channel.process_name, open_serial)
    if (
        CoilGuardLoop(channel, device, jobs_dir, open_coil, time.monotonic_ns).run_steps()
        is not GuardState.STOPPED
    ):
        raise SystemExit(1)


class CoilGuardLoop:
    """Performs the steps that a `CoilGuard` selects for `device`, and reports its state over `channel`.

    `open_coil` opens the supply, and must pass it through the given wrapper. `clock_ns` is monotonic.
    """

    def __init__(
        self,
        channel: IpcChannel[GuardMessage],
        device: YokeDevice | RingCoilDevice,
        jobs_dir: Path,
        open_coil: Callable[[supplies.WrapSupply], Coil],
        clock_ns: Callable[[], int],
    ) -> None:
        self._channel = channel
        self._voltage_limit_v = device.voltage_limit_v
        self._open_coil = open_coil
        self._clock_ns = clock_ns
        self._coil: Coil | None = None
        self._duty_limiter: DutyCycleLimiter | None = None
        if isinstance(device, YokeDevice):
            self._guard = CoilGuard(channel.process_name, device.max_current_a, device.max_on_s, clock_ns)
            self._duty_limiter = DutyCycleLimiter(jobs_dir, device)
        else:
            self._guard = CoilGuard(channel.process_name, device.current_a, math.inf, clock_ns)

    def run_steps(self) -> GuardState:
        """Run until the guard reaches a final state, and return that state."""
        guard = self._guard
        try:
            while True:
                is_waiting = guard.state is GuardState.IDLE or guard.state in BACKOFF_STATES
                self._poll_channel(IDLE_POLL_INTERVAL_S if is_waiting and not guard.is_stop_requested else 0)
                if (step := guard.select_step()) in FINAL_STATES:
                    return step
                try:
                    self._perform_step(step)
                except CoilCancelledError:
                    guard.cancel_step()
                except DeviceError as error:
                    guard.fail_step(get_fault_records(error))
                if guard.state in OFF_STATES and step not in (GuardState.IDLE, GuardState.FAULT_BACKOFF):
                    self._record_switch_off()
        except BaseException:
            guard.abandon_supply()
            self._close_coil()  # closing switches the output off
            raise

    def _perform_step(self, step: GuardState) -> None:
        guard, coil = self._guard, self._coil
        match step:
            case GuardState.OPENING:
                self._coil = self._open_coil(self._observe_supply)
            case GuardState.RESERVING_DUTY:
                if refusal := self._reserve_duty():
                    return guard.refuse_lease(refusal)
            case GuardState.CLOSING:
                self._close_coil()
            case GuardState.FAULT_BACKOFF | GuardState.REOPEN_BACKOFF:
                pass
            case _:
                assert coil
                self._drive_coil(coil, step)
        return guard.complete_step()

    def _drive_coil(self, coil: Coil, step: GuardState) -> None:
        match step:
            case GuardState.IDLE:
                if coil.is_on():
                    raise DeviceError(
                        f"{self._channel.process_name}: the supply's output was on without a lease",
                        code="supply_on_without_lease",
                        hint="check whether a person or another program switched it on",
                    )
            case GuardState.ENERGISING:
                coil.apply_current(self._guard.target_current_a, self._voltage_limit_v, self._may_continue)
            case GuardState.HOLDING:
                coil.check_current(self._may_continue)
            case GuardState.ADJUSTING:
                coil.adjust_current(self._guard.target_current_a, self._may_continue)
            case GuardState.RAMPING_DOWN:
                coil.ramp_off(self._may_continue)
            case _:  # CANCELLING, FAULTED and STOPPING
                coil.switch_off()
                if step is GuardState.STOPPING:
                    self._close_coil()

    def _close_coil(self) -> None:
        coil, self._coil = self._coil, None
        if coil:
            coil.close()

    def _reserve_duty(self) -> str | None:
        """Record the switch-on and return None, or return why the duty cycle limit forbids it."""
        if not self._duty_limiter:
            return None
        if cooldown_s := self._duty_limiter.compute_cooldown_s(self._clock_ns() / 1e9):
            return f"the yoke has reached its duty limit (max_duty), and must cool for {cooldown_s} s"
        try:
            self._duty_limiter.record_switch_on(self._clock_ns() / 1e9)
        except OSError as error:
            return f"the yoke's on-time cannot be recorded: {error.strerror}"
        return None

    def _record_switch_off(self) -> None:
        if self._duty_limiter:
            with suppress(OSError):  # the file then still says that the yoke is on, which is the safe error
                self._duty_limiter.record_switch_off(self._clock_ns() / 1e9)

    def _may_continue(self) -> bool:
        self._poll_channel(0)
        return self._guard.may_continue()

    def _poll_channel(self, timeout_s: float) -> None:
        self._send_status()
        for message in self._channel.receive_pending(timeout_s):
            if not isinstance(message, Lease):
                raise_unknown_message(message, self._channel.process_name)
            self._guard.accept_lease(message)
        if not self._channel.is_running():
            self._guard.request_stop()

    def _send_status(self) -> None:
        interval_ns = (
            ENERGISED_REPORT_INTERVAL_NS if self._guard.is_current_possible else HEARTBEAT_INTERVAL_NS
        )
        self._channel.send_status(self._guard.build_report(), interval_ns)
        if heartbeat := self._guard.build_heartbeat():
            self._channel.send_status(heartbeat, interval_ns)

    def _observe_supply(self, supply: Supply) -> Supply:
        return cast(Supply, _ObservedSupply(supply, self._report_exchange))

    def _report_exchange(self, faults: Faults) -> None:
        self._guard.record_exchange(faults)
        self._send_status()


class _ObservedSupply:
    """A supply that reports each exchange, so that `health` shows a fault before the driver's retries end."""

    def __init__(self, supply: Supply, report_exchange: Callable[[Faults], None]) -> None:
        self._supply = supply
        self._report_exchange = report_exchange
        self._faults: Faults = ()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call_method, getattr(self._supply, name))

    def _call_method(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            reply = method(*arguments)
            if reply is not None:  # a command without a reply does not show that the supply works again
                self._faults = ()
            return reply
        except SUPPLY_ERRORS as error:
            self._faults = get_fault_records(error)
            raise
        finally:
            self._report_exchange(self._faults)
