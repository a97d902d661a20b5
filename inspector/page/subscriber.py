"""Mirrors the service's latest job into a state store, but only while a browser is polling.

Existing defects and map cells are fetched once, and later ones arrive by subscription. The summary, the
coverage and the latest image are not published, so they are fetched periodically.
"""

import base64
import gzip
import math
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice

from inspector.client import Client, Refused, ServiceSilent, Subscription
from inspector.messages import Coverage, LiveDefect
from inspector.messages.published import get_severity_key
from inspector.messages.reasons import get_reason_text
from inspector.page.endpoints import STOP_CHECK_INTERVAL_S, Message, ServiceEndpoints, start_retry_thread
from inspector.page.health_monitor import HealthMonitor
from inspector.page.state_store import StateStore, encode_json
from inspector.page.tiles import TileEncoder

JOB_TOPICS = ("map", "defect", "image")
MESSAGE_POLL_INTERVAL_S = 0.05
MAX_MESSAGES_PER_BATCH = 500

# Fetching pauses when no browser has polled for this long.
IDLE_TIMEOUT_S = 3.0
MIN_COVERAGE_INTERVAL_S = 1.0
# Computing the coverage takes the service a time proportional to the size of the job. To limit that load,
# the interval before the next fetch is this multiple of the last fetch's duration.
COVERAGE_INTERVAL_FACTOR = 30


class IdleTimer:
    """Measures the time since a browser last polled.

    It is separate from ServiceSubscriber, because a reference cycle would keep the job in memory after the
    subscriber has stopped.
    """

    def __init__(self) -> None:
        self.record_request()

    def record_request(self) -> None:
        """Restart the timer, because a browser has polled."""
        self._last_request_s = time.monotonic()

    @property
    def idle_s(self) -> float:
        """The time since the last request."""
        return time.monotonic() - self._last_request_s

    def is_active(self) -> bool:
        """Return whether a browser has polled within IDLE_TIMEOUT_S."""
        return self.idle_s < IDLE_TIMEOUT_S


class ServiceSubscriber:
    """Starts all threads that get data from the service at `endpoints`. Set `stop_event` to end them."""

    def __init__(self, endpoints: ServiceEndpoints) -> None:
        self.stop_event = threading.Event()
        self.idle_timer = IdleTimer()
        self.health_monitor = HealthMonitor(endpoints, self.stop_event)
        self.job_subscriber = JobSubscriber(endpoints, self.idle_timer.is_active, self.stop_event)


class JobSubscriber:
    """Keeps the latest job of the service at `endpoints` in `store` until `stop_event` is set.

    It replaces `store` and reloads the job when a new job starts, or when a message may have been lost.
    `is_active` returns whether a browser is polling.
    """

    def __init__(
        self, endpoints: ServiceEndpoints, is_active: Callable[[], bool], stop_event: threading.Event
    ) -> None:
        self.store = StateStore()
        self.fetcher: JobFetcher | None = None
        self._endpoints = endpoints
        self._is_active = is_active
        self._stop_event = stop_event
        start_retry_thread(self._subscribe_and_mirror, stop_event, self._set_error)

    def _set_error(self, error_message: str) -> None:
        self.store.set_item("error", {"subject": "defects", "message": error_message}, "defects")

    def _subscribe_and_mirror(self) -> None:
        with closing(self._endpoints.open_subscription(*JOB_TOPICS, timeout_s=0)) as subscription:
            # A `health` message proves that the subscription is established. Fetching only after it
            # ensures that every update is either in a fetch or in a later message.
            while not self._stop_event.wait(MESSAGE_POLL_INTERVAL_S):
                for topic, message in _receive_pending(subscription):
                    if topic == "health":
                        self._mirror_job(message, subscription)
                        return

    def _mirror_job(self, health: Message, subscription: Subscription) -> None:
        self.store, self.fetcher = StateStore(), None
        fetcher_stop_event = threading.Event()
        try:
            with self._endpoints.connect_client() as client:
                job_id = health["job"] or client.fetch_summary().job
                self.store.set_item("job", job_id)
                self.fetcher = JobFetcher(job_id, self.store, self._is_active, fetcher_stop_event)
                cache = _JobCache(job_id, self.store, self.fetcher, health)
                cache.load_defects(client)  # first, because the service handles one fetch at a time
                self.fetcher.start_thread(self._endpoints)
                # Messages that arrive during the fetch of a map part are applied after it, so that the
                # newest value of each cell is the last one written.
                for _ in cache.load_map_parts(client):
                    if self._stop_event.is_set() or not cache.apply_pending_messages(subscription):
                        return
                while cache.apply_pending_messages(subscription) and not self._stop_event.is_set():
                    self._stop_event.wait(MESSAGE_POLL_INTERVAL_S)
        finally:
            fetcher_stop_event.set()


class JobFetcher:
    """Fetches the summary, coverage and latest image of the job `job_id` into `store`.

    It fetches only while `is_active` returns True, and ends when `stop_event` is set.
    """

    def __init__(
        self, job_id: str, store: StateStore, is_active: Callable[[], bool], stop_event: threading.Event
    ) -> None:
        self.coverage_gzip: bytes | None = None
        self.is_image_due = True
        self._job_id = job_id
        self._store = store
        self._is_active = is_active
        self._stop_event = stop_event
        self._coverage_due_s = 0.0
        self._coverage_duration_s = math.inf
        self._is_coverage_requested = False

    def start_thread(self, endpoints: ServiceEndpoints) -> None:
        """Start fetching from the service at `endpoints` in a background thread."""
        start_retry_thread(partial(self._fetch_until_stopped, endpoints), self._stop_event, self._set_error)

    def request_coverage(self) -> None:
        """Fetch the coverage once without waiting for its interval, as is needed when the job ends."""
        self._is_coverage_requested = True

    def _set_error(self, error_message: str | None) -> None:
        self._store.set_item("error", {"subject": "coverage", "message": error_message}, "coverage")

    def _fetch_until_stopped(self, endpoints: ServiceEndpoints) -> None:
        with endpoints.connect_client() as client:
            while not self._stop_event.is_set():
                if self._is_active():
                    self._fetch_due_items(client)
                self._stop_event.wait(STOP_CHECK_INTERVAL_S)

    def _fetch_due_items(self, client: Client) -> None:
        # The summary is fetched last, because it alone fails if the job could not be written to disk.
        if is_coverage_due := self._is_coverage_requested or time.monotonic() >= self._coverage_due_s:
            self._is_coverage_requested = False
            self._fetch_coverage(client)
        if self.is_image_due:
            self._fetch_image(client)
        if is_coverage_due:
            self._store.set_item("summary", client.fetch_summary(self._job_id))
            self._set_error(None)

    def _fetch_coverage(self, client: Client) -> None:
        start_s = time.monotonic()
        try:
            self.coverage_gzip = _compress_coverage(client.fetch_coverage(self._job_id))
        finally:
            # A job grows slowly, so a duration above twice the previous one has another cause, and is capped.
            self._coverage_duration_s = min(time.monotonic() - start_s, 2 * self._coverage_duration_s)
            interval_s = max(MIN_COVERAGE_INTERVAL_S, COVERAGE_INTERVAL_FACTOR * self._coverage_duration_s)
            self._coverage_due_s = time.monotonic() + interval_s
        self._store.set_item("coverage", {"at_s": start_s, "checksum": zlib.crc32(self.coverage_gzip)})

    def _fetch_image(self, client: Client) -> None:
        self.is_image_due = False  # cleared first, so that a look during the fetch sets it again
        try:
            reply = client.fetch_picture(self._job_id)
        except Exception:
            self.is_image_due = True
            raise
        if reply:
            look_result, jpeg = reply
            self._store.set_item(
                "look_image", {"result": look_result, "jpeg": base64.b64encode(jpeg).decode()}
            )


class _JobCache:
    """Applies one job's fetched data and published messages to `store`, and detects lost messages."""

    def __init__(self, job_id: str, store: StateStore, fetcher: JobFetcher, health: Message) -> None:
        self._job_id = job_id
        self._store = store
        self._fetcher = fetcher
        self._tile_encoder = TileEncoder(store)
        self._run_id = health["run"]
        self._seq_by_topic = {"health": health["seq"], "defect": health["defect_seq"]}
        self._is_job_open = health["job"] == job_id
        self._revision_by_defect_id: dict[int, int] = {}

    def load_defects(self, client: Client) -> None:
        """Fetch the job's summary and its existing defects with `client`."""
        # The browser needs the summary's wall thickness to show a depth as a wall loss. If the job is not
        # on disk, the service refuses the summary, and JobFetcher reports that error.
        with suppress(Refused):
            self._store.set_item("summary", client.fetch_summary(self._job_id))
        for defect in client.fetch_defects(self._job_id):
            self._add_defect(defect)
        self._store.set_item("synced_at_s", time.monotonic())

    def load_map_parts(self, client: Client) -> Iterator[None]:
        """Fetch the job's existing map with `client`, yielding after each part."""
        for part in client.fetch_map_parts(self._job_id, classes=False):
            self._tile_encoder.update_cells(vars(part))
            yield
        self._store.set_item("loaded", True)

    def apply_pending_messages(self, subscription: Subscription) -> bool:
        """Apply the messages queued in `subscription`, and return whether the cache is still valid.

        It becomes invalid when a message is lost, another job starts, or the service restarts.
        """
        return all(self._apply_message(topic, message) for topic, message in _receive_pending(subscription))

    def _apply_message(self, topic: str, message: Message) -> bool:
        if not self._advance_sequence(topic, message):
            return False
        if topic == "health":
            return self._apply_health(message)
        if message["job"] != self._job_id:  # a job's last messages can arrive after the next job starts
            return True
        if topic == "map":
            self._tile_encoder.update_cells(message)
        elif topic == "defect":
            self._add_defect(LiveDefect.model_validate(message))
        else:
            self._store.set_item("look", {"result": message, "at_s": time.monotonic()})
            self._fetcher.is_image_due = True
        return True

    def _advance_sequence(self, topic: str, message: Message) -> bool:
        """Record the sequence number of `message`, and return whether it follows the previous one."""
        previous_seq, self._seq_by_topic[topic] = self._seq_by_topic.get(topic), message["seq"]
        return message["run"] == self._run_id and previous_seq in (None, message["seq"] - 1)

    def _apply_health(self, health: Message) -> bool:
        if health["job"] not in (None, self._job_id) or health["defect_seq"] != self._seq_by_topic["defect"]:
            return False
        if self._is_job_open and not health["job"]:
            self._is_job_open = False
            self._fetcher.request_coverage()
        self._store.set_item("synced_at_s", time.monotonic())
        return True

    def _add_defect(self, defect: LiveDefect) -> None:
        if defect.revision >= self._revision_by_defect_id.get(defect.id, defect.revision):
            self._revision_by_defect_id[defect.id] = defect.revision
            self._store.set_item(
                "defect", vars(defect) | {"severity_key": get_severity_key(defect)}, defect.id
            )


def _receive_pending(subscription: Subscription) -> Iterator[tuple[str, Message]]:
    """Yield the (topic, message) pairs that are already queued in `subscription`."""
    with suppress(ServiceSilent):
        yield from islice(subscription, MAX_MESSAGES_PER_BATCH)


def _compress_coverage(coverage: Coverage) -> bytes:
    gaps = [vars(gap) | {"name": get_reason_text(gap.reason).name} for gap in coverage.gaps]
    # With a fixed mtime, equal coverage has an equal checksum.
    return gzip.compress(encode_json(vars(coverage) | {"gaps": gaps}), compresslevel=1, mtime=0)
