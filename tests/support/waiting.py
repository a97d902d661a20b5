"""Waiting for a condition that another process or thread brings about."""

import time

POLL_PERIOD_S = 0.005


def wait_until_true(condition, timeout_s=15, must_succeed=True):
    """Poll `condition` until it is true. After `timeout_s`, fail if `must_succeed`, or else return."""
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            assert not must_succeed, f"the condition was not met within {timeout_s} s"
            return
        time.sleep(POLL_PERIOD_S)
