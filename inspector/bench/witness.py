"""Records the service's health as a subscriber, and compares a job's results with the planted flaws."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple, Self

from inspector.client import Client, ServiceSilent
from inspector.errors import ServiceError
from inspector.messages import Coverage, Defect, Health
from inspector.numerics import matching
from inspector_models.flaw import Planted

POLL_PERIOD_S = 0.01
MAX_STARTUP_MESSAGE_COUNT = 60


def wait_until_ready(client: Client) -> None:
    """Wait until the service behind `client` has working devices, and lacks only the background."""
    with closing(client.subscribe("health")) as subscription:
        for _, health in islice(subscription, MAX_STARTUP_MESSAGE_COUNT):
            are_devices_working = all(
                device["state"] in ("ok", "degraded") for device in health["devices"].values()
            )
            if are_devices_working and set(health["why_not"]) <= {
                "no_background",
                "ring_absent",
                "remanence",
            }:
                return
    raise ServiceError(f"the service is not ready: {', '.join(health['why_not'])}", code="service_not_ready")


class Witness:
    """Inside a `with` block, records each `health` message from `client` with its monotonic arrival time."""

    def __init__(self, client: Client) -> None:
        self.received: list[tuple[float, Health]] = []
        self._client = client
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._receive_health)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def wait_for(self, condition: Callable[[Health], object], since_s: float, timeout_s: float = 30) -> float:
        """Wait for a message after `since_s` that satisfies `condition`, and return its delay in seconds.

        `since_s` is on `time.monotonic`. Raises TimeoutError `timeout_s` after it.
        """
        while time.monotonic() < since_s + timeout_s:
            for received_s, health in self.received:
                if received_s > since_s and condition(health):
                    return received_s - since_s
            time.sleep(POLL_PERIOD_S)
        raise TimeoutError(f"the last health was {self.received[-1][1] if self.received else None}")

    def _receive_health(self) -> None:
        with closing(self._client.subscribe("health")) as subscription:
            while not self._stop_event.is_set():
                with suppress(ServiceSilent):
                    message = next(subscription)[1]
                    self.received.append((time.monotonic(), Health.model_validate(message)))


class FlawMatch(NamedTuple):
    """A planted flaw and its defect record. A miss has no `defect`, and a false call no `planted`."""

    planted: Planted | None
    defect: Defect | None


def match_flaws(planted: Sequence[Planted], defects: Sequence[Defect]) -> list[FlawMatch]:
    """Return each of `planted` with its record in `defects`, then the active records that match none."""
    geometries = [matching.build_flaw_geometry(flaw.x_mm, flaw.y_mm) for flaw in planted]
    matched, unmatched = matching.match_defects(geometries, defects)
    false_calls = [FlawMatch(None, defect) for defect in unmatched]
    return [*map(FlawMatch, planted, matched, strict=True), *false_calls]


def find_gap_reason(coverage: Coverage, x_mm: float, y_mm: float) -> str | None:
    """Return why (`x_mm`, `y_mm`) was not inspected, or None if it lies in no gap of `coverage`."""
    return matching.find_gap_reason(matching.build_flaw_geometry(x_mm, y_mm), coverage.gaps)


def unaccounted(planted: Sequence[Planted], defects: Sequence[Defect], coverage: Coverage) -> list[FlawMatch]:
    """Return the false calls in `defects`, and the `planted` flaws that are neither reported nor in a gap of
    `coverage`.
    """
    return [
        match
        for match in match_flaws(planted, defects)
        if not match.planted
        or not (match.defect or find_gap_reason(coverage, match.planted.x_mm, match.planted.y_mm))
    ]
