"""The health of one device: how it is built from faults, and how its changes are logged."""

import logging
from collections import Counter
from typing import Literal

from inspector.messages import DeviceFault, DeviceHealth
from inspector.service.ipc.messages import Faults
from inspector_drivers.errors import format_faults

type DeviceState = Literal["starting", "ok", "degraded", "failed", "silent"]

WORKING_STATES = ("ok", "degraded")
MAX_LOG_LINE_COUNT = 4  # per device and period
LOG_PERIOD_NS = 60_000_000_000

log = logging.getLogger(__name__)


def build_device_health(state: DeviceState, age_s: float | None, faults: Faults = ()) -> DeviceHealth:
    """Return a device's entry in `health`, with `faults` as data and as text. `age_s` is that of its news."""
    return DeviceHealth(
        state=state,
        age_s=age_s,
        detail=format_faults(faults) if faults else None,
        faults=[DeviceFault(**fault._asdict()) for fault in faults],
    )


def format_detail(device_name: str, health: DeviceHealth) -> str:
    """Return `health.detail` without a leading `device_name`, for a caller that adds that name itself."""
    return (health.detail or "").removeprefix(f"{device_name}: ")


class DeviceLog:
    """Logs each change of a device's health, but only a few lines a minute for an intermittent fault."""

    def __init__(self) -> None:
        self._logged_texts: dict[str, str] = {}  # by device name
        self._line_counts: Counter[str] = Counter()
        self._period_index = 0

    def log_changes(self, now_ns: int, devices: dict[str, DeviceHealth]) -> None:
        """Log those of `devices` whose health at `now_ns` differs from what was last logged."""
        if now_ns // LOG_PERIOD_NS != self._period_index:
            self._period_index = now_ns // LOG_PERIOD_NS
            self._line_counts.clear()
        for name, health in devices.items():
            text = f"{health.state}: {format_detail(name, health)}" if health.detail else health.state
            if (
                health.state == "starting"
                or text == self._logged_texts.get(name, "ok")
                or self._line_counts[name] >= MAX_LOG_LINE_COUNT
            ):
                continue
            self._logged_texts[name] = text
            self._line_counts[name] += 1
            is_last_line = self._line_counts[name] == MAX_LOG_LINE_COUNT
            suffix = " (further changes are not logged for up to a minute)" if is_last_line else ""
            log.warning("%s: %s%s", name, text, suffix)
