"""A scripted service on real ZeroMQ sockets, and the page server in a thread."""

import asyncio
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from inspector.config.schema import PageConfig
from inspector.messages import Coverage, Health, Image, JobPlan, JobSummary, LiveDefect, ReadClock
from inspector.page.endpoints import ServiceEndpoints
from inspector.page.listener import open_listener
from inspector.page.server import PageServer
from inspector.service.network.control_server import ControlServer
from inspector.service.network.publisher import Publisher

CELLS_PER_MAP_PART = 500
DEFAULT_HEALTH = Health(
    inspecting=True,
    why_not=[],
    warnings=[],
    max_speed_mm_s=150,
    yoke="off",
    coils={"yoke": "off", "ring_coil": "on"},
    devices={name: {"state": "ok", "age_s": 0.1, "detail": None} for name in ("ring", "yoke", "poses")},
    drops={},
    defect_seq=0,
    wall_offset_ns=0,
)


def make_rectangle(left, bottom, right, top, frame=0, **fields):
    """Return the fields of a rectangular `Region`, or of a `Gap` if `fields` has a `reason`."""
    outline_mm = [(left, bottom), (right, bottom), (right, top), (left, top)]
    area_mm2 = (right - left) * (top - bottom)
    return {"frame": frame, "area_mm2": area_mm2, "outline_mm": outline_mm, "holes_mm": [], **fields}


def make_map_columns(cells):
    """Return the columns of a `MapCells` from `cells`, which maps (frame, x_mm, y_mm) to p_defect."""
    keys = {name: [key[axis] for key in cells] for axis, name in enumerate(("frame", "x_mm", "y_mm"))}
    classes = {"p_angle": [[1 / 8] * 8] * len(cells), "p_depth": [[1 / 4] * 4] * len(cells)}
    return keys | classes | {"p_defect": list(cells.values())}


class FakeService:
    """Publishes `health` every `health_interval_s`, and answers fetches from data that the test sets."""

    def __init__(self, socket_directory, health_interval_s):
        self.endpoints = ServiceEndpoints(
            f"ipc://{socket_directory}/publish", f"ipc://{socket_directory}/control"
        )
        self.health = DEFAULT_HEALTH.model_dump()
        self.is_frozen = False
        self.is_dropping_messages = False  # a dropped message still takes a sequence number
        self.request_counts = Counter()  # by kind: the `what` of a fetch, or else the `op`
        self.refused_kinds = set()
        self.before_reply = lambda kind: None
        self._health_interval_s = health_interval_s
        self._lock = threading.RLock()
        self._stop_event = threading.Event()
        self._publisher = Publisher(self.endpoints.publish, None, "first")
        self._control_server = ControlServer(self.endpoints.control, None)
        self.start_job()
        self._thread = threading.Thread(target=self._serve_requests)
        self._thread.start()

    def close(self):
        self._stop_event.set()
        self._thread.join()
        self._publisher.close()
        self._control_server.close()

    @property
    def health_count(self):
        return self._publisher.sent_counts["health"]

    def start_job(self, **plan_fields):
        with self._lock:
            self.job_id, self.is_job_open, self.plan = uuid.uuid4().hex, True, JobPlan(**plan_fields)
            self.cells, self.defects, self.latest_image = {}, {}, {"image": None, "jpeg": None}
            self.set_coverage()

    def simulate_restart(self):
        with self._lock:
            self._publisher.run_id = uuid.uuid4().hex
            self._publisher.sent_counts.clear()

    def set_coverage(self, inspected=(), gaps=()):
        area_mm2 = sum(region["area_mm2"] for region in inspected)
        self.coverage = Coverage(inspected_mm2=area_mm2, slot_depth_mm=0.5, gaps=gaps, inspected=inspected)

    def add_cells(self, cells):
        with self._lock:
            self.cells |= cells
            self.publish_record("map", make_map_columns(cells))

    def add_defect(self, defect_id, **fields):
        """Publish a new defect, or the next revision of an existing one."""
        with self._lock:
            defaults = {"id": defect_id, "job": self.job_id, "revision": 0, "status": "active", "saved": True}
            defaults |= {"confidence": 1, "frame": 0, "x_mm": 10 * defect_id, "y_mm": 0}
            previous = self.defects.get(defect_id, defaults)
            defect = LiveDefect(**previous | fields | {"revision": previous["revision"] + 1})
            self.defects[defect_id] = defect.model_dump()
            self.publish_record("defect", self.defects[defect_id])

    def publish_look(self, jpeg=None, **fields):
        result = Image(look_id=uuid.uuid4().hex, direction_deg=0, **fields).model_dump()
        if jpeg:
            self.latest_image = {"image": result, "jpeg": jpeg}
        self.publish_record("image", result)

    def publish_reading(self, x_mm, y_mm, frame=0, field_ut=(400.0,) * 24):
        pose = {"frame": [frame], "x_mm": [x_mm], "y_mm": [y_mm], "heading_deg": [0]}
        reading = {"times_ns": [time.monotonic_ns()], "field_ut": [field_ut], "reason": [None]}
        self.publish_record("readings", pose | reading)

    def publish_record(self, topic, record):
        with self._lock:
            if self.is_dropping_messages:
                self._publisher.sent_counts[topic] += 1
            else:
                job_id = self.job_id if self.is_job_open else None
                self._publisher.publish_record(topic, job_id, time.monotonic_ns(), record)

    def _serve_requests(self):
        health_due_s = 0
        while not self._stop_event.is_set():
            if self.is_frozen:
                self._stop_event.wait(0.01)
                continue
            with self._lock:
                if time.monotonic() > health_due_s and not self.is_dropping_messages:
                    health_due_s = time.monotonic() + self._health_interval_s
                    defect_seq = self._publisher.sent_counts["defect"]
                    self.publish_record("health", self.health | {"defect_seq": defect_seq})
            if self._control_server.socket.poll(10) and (request := self._control_server.receive_command()):
                self._handle_command(*request)

    def _handle_command(self, command, reply_address):
        kind = getattr(command, "what", command.op)
        self.request_counts[kind] += 1
        if kind in self.refused_kinds:
            return self._control_server.send_refusal(reply_address, f"the {kind} cannot be read")
        with self._lock:
            if isinstance(command, ReadClock):
                result = {"t_ns": time.monotonic_ns(), "run": self._publisher.run_id}
            else:
                result = {"job": self.job_id, "previous_job": None} | self._build_fetch_result(command)
        self.before_reply(kind)
        return self._control_server.send_result(reply_address, result)

    def _build_fetch_result(self, fetch):
        if fetch.what == "map":
            keys = sorted(key for key in self.cells if not fetch.after or key > fetch.after)
            cursor = keys[CELLS_PER_MAP_PART - 1] if len(keys) > CELLS_PER_MAP_PART else None
            return make_map_columns({key: self.cells[key] for key in keys[:CELLS_PER_MAP_PART]}) | {
                "more": cursor
            }
        now = datetime.now(UTC)
        summary = JobSummary(
            job=self.job_id,
            plan=self.plan,
            requested=True,
            started=now.replace(minute=0, second=0, microsecond=0),
            ended=None if self.is_job_open else now,
            wall_mm=2,
            defects=len(self.defects),
            function_check="passed",
            recording_bytes=0,
            recording_removed=False,
        )
        return {
            "summary": summary.model_dump(mode="json"),
            "defects": {"defects": list(self.defects.values())},
            "coverage": self.coverage.model_dump(),
            "picture": self.latest_image,
        }[fetch.what]


@contextmanager
def serve_page_in_thread(endpoints, token=None, port=0, **server_options):
    """Run a PageServer for the service at `endpoints`, and yield its URL."""
    loop, stop_event = asyncio.new_event_loop(), asyncio.Event()
    with closing(loop), closing(open_listener(PageConfig(port=port))) as listener:
        server = PageServer(endpoints, token, **server_options)
        coroutine = server.serve_requests(listener.server_socket, stop_event)
        thread = threading.Thread(target=loop.run_until_complete, args=(coroutine,))
        thread.start()
        try:
            yield listener.url
        finally:
            loop.call_soon_threadsafe(stop_event.set)
            thread.join()
