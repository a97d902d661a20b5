"""`Client`: the interface between a robot's controller and the service."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Self

from inspector import messages
from inspector.client.connection import (
    Busy,
    ClientKeys,
    ControlConnection,
    Restarted,
    ServiceSilent,
    Subscription,
)
from inspector.client.defect_stream import DefectStream
from inspector.messages import (
    About,
    Area,
    Coverage,
    FunctionCheck,
    Image,
    JobResult,
    JobSummary,
    LiveDefect,
    MapCells,
)
from inspector.messages.calibration import Calibration
from inspector.messages.fields import CONTROL_ENDPOINT, PUBLISH_ENDPOINT

CLOCK_SAMPLE_COUNT = 5
CLOCK_SYNC_INTERVAL_S = 10.0  # two quartz clocks drift apart by about 0.5 ms in this time
CLOCK_SYNC_RETRY_INTERVAL_S = 0.5
# Synchronising delays the poses, so its timeout is only a few round trips. The assumed round trip
# doubles after each timeout, up to the maximum.
CLOCK_SYNC_TIMEOUT_ROUND_TRIPS = 3
MIN_ROUND_TRIP_S, MAX_ROUND_TRIP_S = 0.007, 0.1
CLOCK_STEP_THRESHOLD_NS = 5_000_000
LONG_REQUEST_TIMEOUT_S = 60.0  # for a look, and for results computed over a whole job
BUSY_RETRY_INTERVAL_S = 0.2


class Client:
    """A thread-safe connection to the service.

    A method raises `Refused` if the service rejects its request, and `ServiceSilent` if no reply arrives.
    """

    def __init__(
        self,
        publish: str = PUBLISH_ENDPOINT,
        control: str = CONTROL_ENDPOINT,
        clock_ns: Callable[[], int] = time.monotonic_ns,
        timeout_s: float = 5.0,
        keys: ClientKeys | None = None,
    ) -> None:
        """Connect to the service's `publish` and `control` endpoints, with `keys` if it requires them.

        `clock_ns` is the clock that timestamps the poses. The service counts as silent after `timeout_s`.
        """
        self.clock_ns = clock_ns
        self._publish_endpoint, self._timeout_s, self._keys = publish, timeout_s, keys
        self._request_connection = ControlConnection(control, keys)
        # A separate connection, so that poses never wait behind a large reply.
        self._priority_connection = ControlConnection(control, keys)
        self._defect_stream = DefectStream(partial(self._fetch_result, "defects"))
        self._clock_offset_ns = 0  # the service's clock minus `clock_ns`
        self._local_offset_ns = 0  # `clock_ns` minus this computer's monotonic clock
        self._next_sync_s = self._round_trip_s = 0.0
        try:
            self._synchronise_clock(timeout_s)
        except ServiceSilent:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the control connections. The service and its open job keep running."""
        self._request_connection.close()
        self._priority_connection.close()

    def send_pose(
        self, x_mm: float, y_mm: float, heading_deg: float = 0, t_ns: int | None = None, frame: int = 0
    ) -> None:
        """Report the robot's pose in the coordinate system `frame`, at `t_ns` on `clock_ns` (default: now).

        Send at least 10 poses a second, also while the robot stands still.
        """
        t_ns = self.clock_ns() if t_ns is None else t_ns
        if time.monotonic() > self._next_sync_s:
            self._next_sync_s = time.monotonic() + CLOCK_SYNC_RETRY_INTERVAL_S
            try:
                self._synchronise_clock(CLOCK_SYNC_TIMEOUT_ROUND_TRIPS * self._round_trip_s)
            except ServiceSilent:  # the previous estimate remains valid, and `defects` reports the silence
                self._round_trip_s = max(self._round_trip_s, min(2 * self._round_trip_s, MAX_ROUND_TRIP_S))
        # A wall clock may step at any moment, which would assign readings to the wrong positions.
        local_offset_ns = self._measure_local_offset_ns()
        if abs(local_offset_ns - self._local_offset_ns) > CLOCK_STEP_THRESHOLD_NS:
            self._clock_offset_ns -= local_offset_ns - self._local_offset_ns
            self._local_offset_ns = local_offset_ns
        pose = messages.Pose(
            t_ns=t_ns,
            clock_offset_ns=self._clock_offset_ns,
            frame=frame,
            x_mm=x_mm,
            y_mm=y_mm,
            heading_deg=heading_deg,
        )
        self._priority_connection.send_pose(pose)

    def start_job(
        self, name: str = "", area: Area | None = None, new_plate: bool = False, **details: str
    ) -> str:
        """End the open job, start one called `name` that is to cover `area`, and return its id.

        `new_plate` declares that no earlier look has magnetised this steel. `details` are the other fields of
        `JobPlan`: `asset`, `operator`, `datum` and `notes`.
        """
        request = messages.StartJob.model_validate(
            {"name": name, "area": area, "new_plate": new_plate, **details}
        )
        return str(self._request_with_retry(request)["job"])

    def ensure_job(self, name: str = "") -> str:
        """Return the open job's id. If none is open, the service opens an automatic job called `name`."""
        return str(self._request_with_retry(messages.EnsureJob(name=name))["job"])

    def end_job(self) -> JobResult:
        """End the open job, and return its defects and coverage."""
        return JobResult.model_validate(self._request_with_retry(messages.EndJob()))

    def look(self, direction_deg: float = 0, current_a: float | None = None) -> Image:
        """Inspect the steel under the camera, with the yoke's field along `direction_deg` on the plate.

        If `current_a` is None, the service chooses it. The robot must stand still and keep sending poses.
        """
        with closing(self.subscribe("image")) as subscription:
            next(subscription)  # messages published before the subscription is active are lost
            clock = self._request_connection.send_request(messages.ReadClock(), self._timeout_s)
            request = messages.RequestLook(
                look_id=uuid.uuid4().hex,
                expires_ns=clock["t_ns"] + int(self._timeout_s * 1e9),
                direction_deg=direction_deg,
                current_a=current_a,
            )
            self._request_connection.send_request(request, self._timeout_s)
            deadline_s = time.monotonic() + LONG_REQUEST_TIMEOUT_S
            for topic, message in subscription:
                if topic == "image" and message["look_id"] == request.look_id:
                    return Image.model_validate(message)
                if message["run"] != clock["run"] and message["t_ns"] > clock["t_ns"]:
                    raise Restarted("the service restarted during the look")
                if time.monotonic() > deadline_s:
                    break
        raise ServiceSilent(f"the look's result did not arrive within {LONG_REQUEST_TIMEOUT_S:g} s")

    def defects(self) -> Iterator[LiveDefect]:
        """Yield each defect and each revision, from the open job on, without end. Missed ones are fetched."""
        with closing(self.subscribe("defect")) as subscription:
            yield from self._defect_stream.iterate_defects(subscription)

    def subscribe(self, *topics: str) -> Subscription:
        """Subscribe to `topics` and `health`, or to all topics if none is given."""
        return Subscription(self._publish_endpoint, *topics, timeout_s=self._timeout_s, keys=self._keys)

    def fetch_defects(self, job: str | None = None) -> list[LiveDefect]:
        """Return the latest revision of each defect of `job` (default: the latest job)."""
        return [LiveDefect.model_validate(fields) for fields in self._fetch_result("defects", job)["defects"]]

    def fetch_map(self, job: str | None = None) -> MapCells:
        """Return all map cells of `job` (default: the latest job)."""
        parts = list(self.fetch_map_parts(job))
        columns = {
            name: [value for part in parts for value in getattr(part, name)] for name in vars(parts[0])
        }
        return MapCells.model_construct(None, **columns)

    def fetch_map_parts(self, job: str | None = None, classes: bool = True) -> Iterator[MapCells]:
        """Yield the map of `job` in parts. If `classes` is False, `p_angle` and `p_depth` are empty."""
        part = self._fetch_result("map", job, classes=classes)
        yield MapCells.model_validate(part)
        while part["more"]:
            part = self._fetch_result("map", part["job"], after=part["more"], classes=classes)
            yield MapCells.model_validate(part)

    def fetch_coverage(self, job: str | None = None) -> Coverage:
        """Return the inspected regions and the gaps of `job` (default: the latest job)."""
        return Coverage.model_validate(self._fetch_result("coverage", job))

    def fetch_picture(self, job: str | None = None) -> tuple[Image, bytes] | None:
        """Return the latest look of `job` with its JPEG preview, or None if the job has no look."""
        result = self._fetch_result("picture", job)
        return (Image.model_validate(result["image"]), result["jpeg"]) if result["image"] else None

    def fetch_summary(self, job: str | None = None) -> JobSummary:
        """Return the plan, dates and function check outcome of `job` (default: the latest job)."""
        return JobSummary.model_validate(self._fetch_result("summary", job))

    def fetch_jobs(self) -> tuple[list[JobSummary], list[str]]:
        """Return a summary of each readable job, and an error message for each unreadable one."""
        result = self._fetch_result("jobs", None)
        return [JobSummary.model_validate(fields) for fields in result["jobs"]], result["problems"]

    def about(self) -> About:
        """Return the service's version, and the configuration, calibration and models in use."""
        result = self._request_connection.send_request(messages.Describe(), self._timeout_s)
        return About.model_validate(result)

    def snapshot(self) -> bytes:
        """Return the camera's next frame as PNG. No coil is energised."""
        return bytes(self._request_connection.send_request(messages.Snapshot(), self._timeout_s)["png"])

    def coils_off(self) -> None:
        """Hold every coil off until a job is started. `coils` in `health` confirms when each is off."""
        self._priority_connection.send_request(messages.CoilsOff(), self._timeout_s)

    def calibrate(self, calibration: Calibration) -> str:
        """Replace the parts in use with those in `calibration`. Return the path of the stored result."""
        return str(self._request_with_retry(messages.Calibrate(calibration=calibration))["file"])

    def record_check(self, check: FunctionCheck) -> list[str]:
        """Store `check` as the initial check of later jobs. Return the ids of the jobs that it closes."""
        return list(self._request_with_retry(messages.RecordCheck(check=check))["jobs"])

    def _fetch_result(self, what: messages.Fetchable, job: str | None, **options: Any) -> dict[str, Any]:
        # A fetch changes nothing, so it is safe to repeat after a restart.
        return self._request_with_retry(messages.Fetch(what=what, job=job, **options), (Busy, Restarted))

    def _request_with_retry(
        self, request: messages.Request, retryable_errors: tuple[type[Exception], ...] = (Busy,)
    ) -> dict[str, Any]:
        deadline_s = time.monotonic() + LONG_REQUEST_TIMEOUT_S
        while True:
            try:
                return self._request_connection.send_request(request, self._timeout_s, LONG_REQUEST_TIMEOUT_S)
            except retryable_errors:
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(BUSY_RETRY_INTERVAL_S)

    def _measure_local_offset_ns(self) -> int:
        """Return `clock_ns` minus this computer's monotonic clock."""
        # Preemption between the two clock reads can only decrease the difference, so take the maximum.
        return max(self.clock_ns() - time.monotonic_ns() for _ in range(2))

    def _synchronise_clock(self, timeout_s: float) -> None:
        """Estimate the clock offset from the fastest of several round trips, to within half of that trip."""
        samples = []
        for _ in range(CLOCK_SAMPLE_COUNT):
            sent_ns = time.monotonic_ns()
            service_ns: int = self._priority_connection.send_request(messages.ReadClock(), timeout_s)["t_ns"]
            round_trip_ns = time.monotonic_ns() - sent_ns
            samples.append((round_trip_ns, service_ns - sent_ns - round_trip_ns // 2))
        round_trip_ns, monotonic_offset_ns = min(samples)
        self._local_offset_ns = self._measure_local_offset_ns()
        self._clock_offset_ns = monotonic_offset_ns - self._local_offset_ns
        self._round_trip_s = max(round_trip_ns / 1e9, MIN_ROUND_TRIP_S)
        self._next_sync_s = time.monotonic() + CLOCK_SYNC_INTERVAL_S
