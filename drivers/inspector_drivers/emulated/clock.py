"""A virtual clock for the drivers and their emulators, so that timing does not depend on CPU load."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

TIMER_SLACK_NS = 50_000  # Linux ends a sleep about this much late


class VirtualClock:
    """Replaces the `time` module. Only `sleep` advances `now_ns`; computation takes no time."""

    def __init__(self) -> None:
        self.now_ns = 1_000_000_000

    def monotonic_ns(self) -> int:
        """Return the virtual time in nanoseconds."""
        return self.now_ns

    def monotonic(self) -> float:
        """Return the virtual time in seconds."""
        return self.now_ns / 1e9

    def sleep(self, seconds: float) -> None:
        """Advance the clock by `seconds` plus TIMER_SLACK_NS, without waiting."""
        self.now_ns += round(seconds * 1e9) + TIMER_SLACK_NS


@contextmanager
def use_virtual_clock() -> Iterator[VirtualClock]:
    """Run this package's modules on a new VirtualClock, which is yielded.

    It applies only in this process, and only to modules that have already been imported.
    """
    clock = VirtualClock()
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            is_driver_module = name.startswith("inspector_drivers.") and name != __name__
            if is_driver_module and getattr(module, "time", None) is time:
                patches.enter_context(patch.object(module, "time", clock))
        yield clock
