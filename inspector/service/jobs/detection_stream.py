"""The ring's readings in the main process.

Each is classified twice: at once, at an extrapolated pose, for the `cell` topic; and again when it lies
between two poses, for the map, the defects and the coverage.
"""

from collections import deque

import numpy as np

from inspector.pipeline.detection import Detection, Detector
from inspector.pipeline.odometry import MAX_POSE_GAP_NS, MapPose, Odometry
from inspector.ring.mapping.coverage import ANOMALOUS_REASONS
from inspector.ring.mapping.remanence import RemanenceMap
from inspector.ring.readings import Readings, Reason, concatenate_readings, make_readings, serialize_readings
from inspector.service.ipc.messages import DetectionBatch, Reading
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.network.publisher import Publisher
from inspector_models.tensor_layouts import P_ANGLE, P_DEFECT, P_DEPTH

MAX_DEFECT_SAMPLE_COUNT = 90  # the longest run of anomalous spatial samples that one defect causes
UNKNOWN_POSE = MapPose(0, np.nan, np.nan, np.nan)
NO_PROBABILITIES = {"p_defect": None, "p_angle": None, "p_depth": None}


class DetectionStream:
    """Runs `detector` on the readings of the job `job_id`, which is None while no job is open.

    The ring is mounted at `offset_mm` from the pose in `odometry`. Readings within `remanence_map` do not
    count as inspected.
    """

    def __init__(
        self,
        job_id: str | None,
        detector: Detector,
        odometry: Odometry,
        remanence_map: RemanenceMap | None,
        offset_mm: tuple[float, float],
        publisher: Publisher,
        recording_buffer: RecordingBuffer,
    ) -> None:
        self._job_id = job_id
        self._detector = detector
        self._odometry = odometry
        self._remanence_map = remanence_map
        self._offset_mm = offset_mm
        self._publisher = publisher
        self._recording_buffer = recording_buffer
        self._pending_readings: deque[tuple[Reading, Reason]] = deque()
        self._track_reason = Reason.NO_READINGS
        self._anomalous_sample_count = 0  # consecutive

    @property
    def track_reason(self) -> Reason:
        """Why the latest part of the track does not count as inspected, or `Reason.OK`."""
        if self._track_reason is Reason.OK and not self._detector.has_background:
            return Reason.NO_BACKGROUND
        return self._track_reason

    @property
    def warnings(self) -> list[str]:
        """Texts for the technician about a dead sensor or a wiring error."""
        dead_sensor, wiring_error = self._detector.dead_sensor, self._detector.wiring_error
        warnings = [f"sensor {dead_sensor} is dead, and the ring works without it"] if dead_sensor else []
        return warnings + ([wiring_error] if wiring_error and not self._detector.has_background else [])

    def add_reading(self, reading: Reading, device_reason: Reason) -> None:
        """Queue `reading` for detection, and publish its provisional `cell` message.

        `device_reason` is why the coils or the driver invalidate it, or `Reason.OK`.
        """
        self._pending_readings.append((reading, device_reason))
        pose = self._estimate_pose(reading)
        outcome: list[float] | Reason
        if reason := self._get_reason(pose, device_reason):
            outcome = reason
        elif self._track_reason is Reason.FROZEN:  # a single reading cannot show that the values are frozen
            outcome = Reason.FROZEN
        else:
            outcome = self._detector.classify_provisionally(reading.field_ut, pose.heading_deg)

        frame, x_mm, y_mm = (None, None, None) if pose is UNKNOWN_POSE else pose[:3]
        cell: dict[str, object] = {"frame": frame, "x_mm": x_mm, "y_mm": y_mm, "read_ns": reading.read_ns}
        if isinstance(outcome, Reason):
            cell.update(NO_PROBABILITIES, reason=outcome.label)
        else:
            cell.update(
                p_defect=outcome[P_DEFECT], p_angle=outcome[P_ANGLE], p_depth=outcome[P_DEPTH], reason=None
            )
        self._publisher.publish_record("cell", self._job_id, reading.t_ns, cell)

    def process_pending(self, now_ns: int) -> DetectionBatch | None:
        """Run detection on the readings that lie between two poses, or have waited too long at `now_ns`."""
        ready_ns = max(self._odometry.latest_ns or 0, now_ns - 2 * MAX_POSE_GAP_NS)
        readings = self._pop_readings(ready_ns)
        if not len(readings):
            return None
        detection = self._detector.process_readings(readings)
        self._update_track_reason(detection.readings)
        return self._build_batch([detection])

    def flush_readings(self, until_ns: int) -> DetectionBatch | None:
        """Finish detection for all readings up to `until_ns`, because the job ends or the sensors restart."""
        detections = [
            self._detector.process_readings(self._pop_readings(until_ns)),
            self._detector.flush_readings(),
        ]
        self._track_reason = Reason.NO_READINGS
        self._recording_buffer.add_break(until_ns)
        return self._build_batch(detections)

    def _estimate_pose(self, reading: Reading) -> MapPose:
        pose = self._odometry.interpolate_pose(reading.t_ns)
        return pose.apply_offset(self._offset_mm) if pose else UNKNOWN_POSE

    def _get_reason(self, pose: MapPose, device_reason: Reason) -> Reason:
        if pose is UNKNOWN_POSE:
            return Reason.NO_POSE
        if not device_reason and self._remanence_map and self._remanence_map.is_affected(*pose[:3]):
            return Reason.REMANENCE
        return device_reason

    def _pop_readings(self, until_ns: int) -> Readings:
        """Return the queued readings up to `until_ns`, and publish and record them exactly as returned."""
        batch = []
        while self._pending_readings and self._pending_readings[0][0].t_ns <= until_ns:
            batch.append(self._pending_readings.popleft())
        if not batch:
            return concatenate_readings([])
        # The map accepts no extrapolated position.
        latest_pose_ns = self._odometry.latest_ns or 0
        poses = [
            self._estimate_pose(reading) if reading.t_ns <= latest_pose_ns else UNKNOWN_POSE
            for reading, _ in batch
        ]
        t_ns = np.array([reading.t_ns for reading, _ in batch])
        field_ut = np.array([reading.field_ut for reading, _ in batch])
        pose_rows = np.array(poses)
        readings = make_readings(t_ns, pose_rows[:, 1:], field_ut, pose_rows[:, 0])
        readings["reason"] = [
            self._get_reason(pose, device_reason)
            for pose, (_, device_reason) in zip(poses, batch, strict=True)
        ]
        columns = serialize_readings(readings)
        self._publisher.publish_record("readings", self._job_id, columns["times_ns"][-1], columns)
        self._recording_buffer.add_readings(columns)
        return readings

    def _build_batch(self, detections: list[Detection]) -> DetectionBatch | None:
        readings = concatenate_readings([detection.readings for detection in detections])
        windows = [window for detection in detections for window in detection.windows]
        segments = [segment for detection in detections for segment in detection.segments]
        if self._job_id and (len(readings) or windows or segments):
            return DetectionBatch(readings, windows, segments)
        return None

    def _update_track_reason(self, readings: Readings) -> None:
        """Take the reason of the last spatial sample. At a standstill, one valid reading is enough for OK."""
        reasons = [Reason(reason) for reason in readings["path_reason"].tolist()]
        sample_numbers = readings["sample_number"].tolist()
        sample_reasons = [reason for reason, number in zip(reasons, sample_numbers, strict=True) if number]
        for reason in sample_reasons:
            is_anomalous = reason.label in ANOMALOUS_REASONS
            self._anomalous_sample_count = self._anomalous_sample_count + 1 if is_anomalous else 0
        standstill_reason = Reason.OK if Reason.OK in reasons or not reasons else reasons[-1]
        track_reason = sample_reasons[-1] if sample_reasons else standstill_reason
        is_passing_defect = (
            track_reason.label in ANOMALOUS_REASONS
            and self._anomalous_sample_count <= MAX_DEFECT_SAMPLE_COUNT
        )
        self._track_reason = Reason.OK if is_passing_defect else track_reason
