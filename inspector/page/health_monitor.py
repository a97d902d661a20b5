"""Subscribes to the service's health and raw readings. It sends no request, so no slow reply can delay it."""

import math
import threading
import time
from contextlib import closing, suppress

from inspector.client import ServiceSilent
from inspector.messages.reasons import get_reason_text
from inspector.page.endpoints import Message, ServiceEndpoints, start_retry_thread
from inspector.page.state_store import StateStore

TRACE_MESSAGE_COUNT = 100  # 10 s of `readings` messages
MAX_POINTS_PER_MESSAGE = 6
MAX_CLOCK_DRIFT_S = 0.001  # between two computers, from one `health` message to the next


class ServiceClock:
    """Converts the service's timestamps to this process's clock, so that an age includes queueing delay."""

    def __init__(self) -> None:
        self._run_id = ""
        self._offset_s = math.inf  # local minus service time, from the message with the lowest latency

    def update_offset(self, topic: str, message: Message, now_s: float) -> None:
        """Refine the clock offset with a `message` on `topic` that arrived at the local time `now_s`."""
        if message["run"] != self._run_id:
            self._run_id, self._offset_s = message["run"], math.inf
        drift_s = MAX_CLOCK_DRIFT_S if topic == "health" else 0
        self._offset_s = min(self._offset_s + drift_s, now_s - message["t_ns"] / 1e9)

    def convert_timestamp(self, t_ns: int) -> float:
        """Return the service's timestamp `t_ns` in seconds on the local monotonic clock."""
        return round(t_ns / 1e9 + self._offset_s, 3)


class HealthMonitor:
    """Keeps the health, sensor traces and head pose from `endpoints` in `store` until `stop_event` is set."""

    def __init__(self, endpoints: ServiceEndpoints, stop_event: threading.Event) -> None:
        self.store = StateStore()
        self._endpoints = endpoints
        self._stop_event = stop_event
        self._clock = ServiceClock()
        start_retry_thread(self._receive_messages, stop_event, self._set_error)

    def _set_error(self, error_message: str | None) -> None:
        self.store.set_item("error", error_message)

    def _receive_messages(self) -> None:
        with closing(self._endpoints.open_subscription("readings")) as subscription:
            while not self._stop_event.is_set():
                with suppress(ServiceSilent):
                    self._handle_message(*next(subscription))

    def _handle_message(self, topic: str, message: Message) -> None:
        self._clock.update_offset(topic, message, time.monotonic())
        if topic == "health":
            self._set_health(message)
        else:
            self._add_readings(message)
        self._set_error(None)

    def _set_health(self, health: Message) -> None:
        why_not = [get_reason_text(reason).name for reason in health["why_not"]]
        at_s = self._clock.convert_timestamp(health["t_ns"])
        self.store.set_item("health", health | {"why_not": why_not, "at_s": at_s})

    def _add_readings(self, readings: Message) -> None:
        times_s = [self._clock.convert_timestamp(t_ns) for t_ns in readings["times_ns"]]
        step = math.ceil(len(times_s) / MAX_POINTS_PER_MESSAGE)
        field_ut = [[value and round(value, 2) for value in row] for row in readings["field_ut"][::step]]
        trace = {"at_s": times_s[-1], "times_s": times_s[::step], "field_ut": field_ut}
        self.store.set_item("trace", trace, readings["seq"] % TRACE_MESSAGE_COUNT)
        if rows_with_pose := [row for row, frame in enumerate(readings["frame"]) if frame is not None]:
            last_row = rows_with_pose[-1]
            head = {name: readings[name][last_row] for name in ("frame", "x_mm", "y_mm", "heading_deg")}
            self.store.set_item("head", head | {"at_s": times_s[last_row]})
