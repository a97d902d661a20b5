"""The main process's side of one coil: it renews the lease, and trusts only what the guard has read back."""

import time
from collections.abc import Callable

from inspector.messages import CoilState
from inspector.service.ipc.channel import IpcChannel
from inspector.service.ipc.messages import CoilReport, Lease

LEASE_DURATION_NS = 500_000_000  # renewed at every tick of the event loop, so a few renewals may be missed
MAX_REPORT_AGE_NS = 1_000_000_000


class CoilLease:
    """Sends leases over `channel` to the guard of the coil `coil_name`. They expire on `clock_ns`."""

    def __init__(
        self, channel: IpcChannel, coil_name: str, clock_ns: Callable[[], int] = time.monotonic_ns
    ) -> None:
        self._channel = channel
        self._coil_name = coil_name
        self._clock_ns = clock_ns
        self._lease = Lease(token=1, current_a=0.0, expires_ns=0)
        self._reported_ns = 0
        self.clear_report()

    @property
    def refusal(self) -> str | None:
        """Why the guard does not honour the present lease, or None."""
        is_relevant = self._lease.current_a and self._report.token == self._lease.token
        return self._report.refusal if is_relevant else None

    @property
    def is_energised(self) -> bool:
        """Whether the guard last reported that current flows, or is about to."""
        return self._report.current_a > 0

    @property
    def read_back_ns(self) -> int:
        """The latest time after which the guard has measured the set current."""
        return self._report.read_back_ns

    def clear_report(self) -> None:
        """Discard the last report, because the guard that sent it has died."""
        self._report = CoilReport(self._coil_name, 0, "unknown", 0.0, None)

    def get_state(self, now_ns: int) -> CoilState:
        """Return the coil's state at `now_ns`: `unknown`, unless a recent report covers the latest lease."""
        report, lease = self._report, self._lease
        if report.token != lease.token or now_ns - self._reported_ns > MAX_REPORT_AGE_NS:
            return "unknown"
        if report.state == "on" and now_ns > lease.expires_ns:  # this process has stalled
            return "unknown"
        return report.state if report.current_a == lease.current_a else "unknown"

    def handle_report(self, report: CoilReport) -> None:
        """Store the guard's latest `report`."""
        self._report, self._reported_ns = report, self._clock_ns()

    def request_current(self, current_a: float) -> None:
        """Send or renew a lease for `current_a`, where 0 means off. Only switching changes the token."""
        is_switching = bool(current_a) != bool(self._lease.current_a)
        token = self._lease.token + 1 if is_switching else self._lease.token
        self._lease = Lease(token, current_a, self._clock_ns() + LEASE_DURATION_NS)
        self._channel.send_message(self._coil_name, self._lease)

    def maintain_current(self, current_a: float) -> None:
        """Request `current_a` for a coil that should always be on: a refused lease gets a new token."""
        if self.refusal:
            self._lease = self._lease._replace(token=self._lease.token + 1)
        self.request_current(current_a)
