"""Limits the yoke's duty cycle. Its on-times are stored on disk, so that a restart does not reset them."""

import math
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from inspector.config.devices import YokeDevice

DUTY_FILE_NAME = ".yoke-duty"
# The file always has this size and is overwritten in place, which also works on a full disk.
DUTY_FILE_BYTES = 8192
MAX_SPAN_COUNT = 200


def read_boot_id() -> str:
    """Return the kernel's boot id. Times on CLOCK_MONOTONIC are comparable only under the same id."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class _DutyRecord(BaseModel):
    """The stored format of the duty file."""

    format_version: Literal[1] = 1
    boot_id: str
    spans_s: list[tuple[float, float]] = []  # the start and end of each on-time, on CLOCK_MONOTONIC
    on_since_s: float | None = None  # set until the yoke is read back as off


class DutyCycleLimiter:
    """Keeps the yoke `device` within its `max_duty`, with a file in `jobs_dir`. Times are monotonic."""

    def __init__(self, jobs_dir: Path, device: YokeDevice) -> None:
        self._path = jobs_dir / DUTY_FILE_NAME
        self._window_s = device.duty_window_s
        # A look starts only if an on-time of `max_on_s` would still fit into the window.
        self._max_used_s = device.max_duty * device.duty_window_s - device.max_on_s
        self._record = self._load_record()

    def compute_cooldown_s(self, now_s: float) -> int:
        """Return the whole seconds from `now_s` until the yoke may be switched on again."""
        return next(
            cooldown_s
            for cooldown_s in range(math.ceil(self._window_s) + 1)
            if self._compute_used_s(now_s + cooldown_s) <= self._max_used_s
        )

    def record_switch_on(self, now_s: float) -> None:
        """Start an on-time at `now_s`. If this raises `OSError`, the yoke must stay off."""
        self._record.on_since_s = now_s
        self._save_record()

    def record_switch_off(self, now_s: float) -> None:
        """End any open on-time at `now_s`, when the yoke was read back as off."""
        record = self._record
        if record.on_since_s is None and self._path.exists():
            return
        spans_s = [span for span in record.spans_s if span[1] > now_s - self._window_s]
        if record.on_since_s is not None:
            spans_s.append((round(record.on_since_s, 2), round(now_s, 2)))
        if len(spans_s) > MAX_SPAN_COUNT:
            spans_s[:2] = [(spans_s[0][0], spans_s[1][1])]
        record.spans_s, record.on_since_s = spans_s, None
        self._save_record()

    def _compute_used_s(self, now_s: float) -> float:
        window_start_s = now_s - self._window_s
        return sum(max(0, end_s - max(start_s, window_start_s)) for start_s, end_s in self._record.spans_s)

    def _load_record(self) -> _DutyRecord:
        boot_id = read_boot_id()
        worst_case_record = _DutyRecord(boot_id=boot_id, on_since_s=-self._window_s)
        try:
            record = _DutyRecord.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return _DutyRecord(boot_id=boot_id)
        except OSError, ValidationError:
            return worst_case_record
        if record.boot_id == boot_id:
            return record
        # A supply stays on while its host is down. The downtime is unknown, so it counts as no cooling.
        if record.on_since_s is not None:
            return worst_case_record
        last_end_s = max((end_s for _, end_s in record.spans_s), default=0)
        spans_s = [(start_s - last_end_s, end_s - last_end_s) for start_s, end_s in record.spans_s]
        return _DutyRecord(boot_id=boot_id, spans_s=spans_s)

    def _save_record(self) -> None:
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o644), "wb") as file:
            file.write(self._record.model_dump_json().encode().ljust(DUTY_FILE_BYTES))
