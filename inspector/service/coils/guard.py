"""The coil guard's state machine: a coil carries current only while an unexpired lease allows it.

`CoilGuard` does no I/O and reads only the clock that it is given. Each `GuardState` names one step on the
power supply. The I/O loop in `workers.coil_guard` repeats the following:

1. It passes in what has arrived, with `accept_lease` and `request_stop`.
2. It calls `select_step`, which makes the transitions that depend on the lease and on the time.
3. It performs that step. While current may flow, the driver calls `may_continue` before each exchange with
   the supply, and switches the output off if the answer is False.
4. It reports the outcome with `complete_step`, `cancel_step`, `fail_step` or `refuse_lease`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from inspector.service.ipc.messages import CoilReport, Faults, Heartbeat, Lease
from inspector_drivers.errors import format_faults

if TYPE_CHECKING:
    from inspector.messages import CoilState

# No lease is honoured for this long after a failure, so that a failing supply is not retried continuously.
BACKOFF_NS = 500_000_000


class GuardState(Enum):
    """The step that the I/O loop performs next."""

    OPENING = auto()  # open the supply, which switches its output off
    IDLE = auto()  # verify that the output is still off
    RESERVING_DUTY = auto()  # check the duty cycle limit, and record the switch-on
    ENERGISING = auto()  # switch the output on, and ramp up to `target_current_a`
    HOLDING = auto()  # measure the current and the coil's resistance
    ADJUSTING = auto()  # ramp to a new `target_current_a` under the same lease
    RAMPING_DOWN = auto()  # the lease was released: ramp down, then switch off
    CANCELLING = auto()  # the lease is no longer valid: switch off at once
    FAULTED = auto()  # a step failed while current could flow: switch off at once
    FAULT_BACKOFF = auto()  # wait, with the output read back as off
    CLOSING = auto()  # the supply is unusable: try once more to switch off, and close it
    REOPEN_BACKOFF = auto()  # wait, with the supply closed
    STOPPING = auto()  # switch off, and close the supply
    STOPPED = auto()  # final: the output was read back as off
    STOP_FAILED = auto()  # final: the output may still be on


class Transition(NamedTuple):
    """The states that follow a step."""

    on_success: GuardState
    on_failure: GuardState


TRANSITIONS = {
    GuardState.OPENING: Transition(GuardState.IDLE, GuardState.CLOSING),
    GuardState.IDLE: Transition(GuardState.IDLE, GuardState.CLOSING),
    GuardState.RESERVING_DUTY: Transition(GuardState.ENERGISING, GuardState.FAULTED),
    GuardState.ENERGISING: Transition(GuardState.HOLDING, GuardState.FAULTED),
    GuardState.HOLDING: Transition(GuardState.HOLDING, GuardState.FAULTED),
    GuardState.ADJUSTING: Transition(GuardState.HOLDING, GuardState.FAULTED),
    GuardState.RAMPING_DOWN: Transition(GuardState.IDLE, GuardState.FAULTED),
    GuardState.CANCELLING: Transition(GuardState.IDLE, GuardState.FAULTED),
    GuardState.FAULTED: Transition(GuardState.FAULT_BACKOFF, GuardState.CLOSING),
    GuardState.FAULT_BACKOFF: Transition(GuardState.FAULT_BACKOFF, GuardState.CLOSING),
    GuardState.CLOSING: Transition(GuardState.REOPEN_BACKOFF, GuardState.REOPEN_BACKOFF),
    GuardState.REOPEN_BACKOFF: Transition(GuardState.REOPEN_BACKOFF, GuardState.REOPEN_BACKOFF),
    GuardState.STOPPING: Transition(GuardState.STOPPED, GuardState.CLOSING),
}
OFF_STATES = frozenset({GuardState.IDLE, GuardState.RESERVING_DUTY, GuardState.FAULT_BACKOFF})
BACKOFF_STATES = frozenset({GuardState.FAULT_BACKOFF, GuardState.REOPEN_BACKOFF})
FINAL_STATES = frozenset({GuardState.STOPPED, GuardState.STOP_FAILED})


class CoilGuard:
    """Decides when the coil `name` may carry current.

    It refuses a lease above `max_current_a`, and ends one after `max_on_s`. `clock_ns` must be the clock of
    `Lease.expires_ns`.
    """

    def __init__(self, name: str, max_current_a: float, max_on_s: float, clock_ns: Callable[[], int]) -> None:
        self._name = name
        self._max_current_a = max_current_a
        self._max_on_s = max_on_s
        self._clock_ns = clock_ns
        self.state = GuardState.OPENING
        self.target_current_a = 0.0  # above zero from switching on until the output is read back as off
        self.is_stop_requested = False
        self._is_last_attempt = False
        self._lease = Lease(token=0, current_a=0, expires_ns=0)  # the latest that was received
        self._refusal: str | None = None  # why that lease's token is no longer honoured
        self._active_token = 0  # of the lease under which the output was last switched on
        self._deadline_ns = 0.0  # the end of the on-time limit, or of a backoff
        self._step_start_ns = self._read_back_ns = 0
        self._step_faults: Faults = ()  # of the latest step that failed
        self._exchange_faults: Faults = ()  # of the latest exchange, which the driver may retry
        self._coil_faults: Faults = ()  # what ended the last lease, such as an open coil
        self._supply_faults: Faults = ()  # why the supply is closed
        self._has_opened = False

    @property
    def coil_state(self) -> CoilState:
        """What has been read back from the supply. A supply that does not answer is never `off`."""
        if self._exchange_faults:
            return "unknown"
        if self.state in OFF_STATES:
            return "off"
        return "on" if self.state is GuardState.HOLDING else "unknown"

    @property
    def is_current_possible(self) -> bool:
        """False only while the output is known to be off and no lease requests a current."""
        return self.coil_state != "off" or bool(self._lease.current_a)

    def build_report(self) -> CoilReport:
        """Return the coil's state, for the main process."""
        return CoilReport(
            self._name,
            self._lease.token,
            self.coil_state,
            self.target_current_a,
            self._refusal,
            self._read_back_ns,
        )

    def build_heartbeat(self) -> Heartbeat | None:
        """Return the guard's health, or None until the first attempt to open the supply has ended."""
        if not (self._has_opened or self._supply_faults):
            return None
        return Heartbeat(self._name, self._supply_faults, self._exchange_faults or self._coil_faults)

    def accept_lease(self, lease: Lease) -> None:
        """Replace the latest lease. Renewing a token that was refused does not make it valid again."""
        if lease.token != self._lease.token:
            self._refusal = None
        self._lease = lease

    def request_stop(self) -> None:
        """Make the guard switch off and reach a final state."""
        self.is_stop_requested = True

    def record_exchange(self, faults: Faults) -> None:
        """Record the `faults` of the latest exchange with the supply, which are empty if it was answered."""
        self._exchange_faults = faults

    def select_step(self) -> GuardState:
        """Make the transitions that the lease, the time and a stop request call for, and return the state."""
        self._step_start_ns = self._clock_ns()
        if self.state in BACKOFF_STATES:
            self._update_backoff()
        match self.state:
            case GuardState.OPENING:
                # After a stop request, a supply that was not read back as off gets one more attempt.
                self._is_last_attempt = self.is_stop_requested
            case GuardState.IDLE if self.is_stop_requested:
                self.state = GuardState.STOPPING
            case GuardState.IDLE if self._lease.current_a > 0 and self._refusal is None:
                self._active_token = self._lease.token
                self._deadline_ns = self._step_start_ns + 1e9 * self._max_on_s
                if self._validate_lease():
                    self.state = GuardState.RESERVING_DUTY
            case GuardState.HOLDING if self._is_released():
                self.state = GuardState.RAMPING_DOWN
            case GuardState.HOLDING if not self._validate_lease():
                self.state = GuardState.CANCELLING
            case GuardState.HOLDING if self._lease.current_a != self.target_current_a:
                self.state, self.target_current_a = GuardState.ADJUSTING, self._lease.current_a
        return self.state

    def may_continue(self) -> bool:
        """Return whether the present step may make another exchange with the output on."""
        match self.state:
            case GuardState.ENERGISING | GuardState.ADJUSTING:
                return self._validate_lease()
            case GuardState.HOLDING:
                return self._validate_lease() or self._is_released()
            case GuardState.RAMPING_DOWN:
                return not self.is_stop_requested
            case _:
                return False

    def complete_step(self) -> None:
        """Record that the selected step succeeded."""
        match self.state:
            case GuardState.OPENING:
                self._has_opened, self._supply_faults = True, ()
            case GuardState.RESERVING_DUTY:
                self.target_current_a = self._lease.current_a
            case GuardState.ENERGISING:
                self._coil_faults = ()
            case GuardState.HOLDING:
                self._read_back_ns = self._step_start_ns
        self._enter_state(TRANSITIONS[self.state].on_success)

    def cancel_step(self) -> None:
        """Record that `may_continue` ended the step, and that the output was then read back as off."""
        self._enter_state(GuardState.IDLE)

    def refuse_lease(self, refusal: str) -> None:
        """End the step RESERVING_DUTY without switching on. `refusal` is reported to the main process."""
        self._refusal = refusal
        self._enter_state(GuardState.IDLE)

    def fail_step(self, faults: Faults) -> None:
        """Record that the selected step failed with `faults`."""
        self._step_faults = faults
        self._enter_state(TRANSITIONS[self.state].on_failure)

    def abandon_supply(self) -> None:
        """Record that the I/O loop has crashed, so that the coil's state is reported as unknown."""
        self._enter_state(GuardState.CLOSING)

    def _enter_state(self, state: GuardState) -> None:
        if state is self.state:
            return
        self.state = state
        if state in OFF_STATES:
            self.target_current_a = 0.0
        if state is GuardState.FAULTED:
            self._coil_faults = self._step_faults
            self._refusal = self._refusal or format_faults(self._step_faults)
        if state is GuardState.REOPEN_BACKOFF:
            self._supply_faults, self._exchange_faults = self._step_faults, ()
        if state in BACKOFF_STATES:
            self._deadline_ns = self._clock_ns() + BACKOFF_NS
            self._refuse_during_backoff()

    def _update_backoff(self) -> None:
        if not self.is_stop_requested and self._clock_ns() < self._deadline_ns:
            self._refuse_during_backoff()
        elif self.state is GuardState.FAULT_BACKOFF:
            self.state = GuardState.IDLE
        else:
            self.state = GuardState.STOP_FAILED if self._is_last_attempt else GuardState.OPENING

    def _refuse_during_backoff(self) -> None:
        self._refusal = format_faults(self._step_faults) if self._lease.current_a else None

    def _is_released(self) -> bool:
        """Return whether the main process has ended the lease normally, which leaves time to ramp down."""
        return self._lease.current_a == 0 and not self.is_stop_requested

    def _validate_lease(self) -> bool:
        """Return whether the active lease still allows current. A lease that breaks a limit stays refused."""
        if self._lease.token != self._active_token or self._refusal is not None:
            return False
        now_ns = self._clock_ns()
        if now_ns > self._lease.expires_ns:
            self._refusal = "the coil's lease expired, because the main process did not renew it in time"
        elif now_ns > self._deadline_ns:
            self._refusal = f"the yoke has reached its on-time limit, max_on_s = {self._max_on_s:g} s"
        elif self._lease.current_a > self._max_current_a:
            self._refusal = (
                f"the requested {self._lease.current_a:g} A is above the coil's limit "
                f"of {self._max_current_a:g} A"
            )
        return self._refusal is None and not self.is_stop_requested
