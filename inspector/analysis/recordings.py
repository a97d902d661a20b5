"""Replays a recorded job through both stages, in the service's order of events, with any models."""

from collections.abc import Callable, Iterable

from inspector import VERSION
from inspector.optic.look import Look
from inspector.pipeline.assessment_stage import AssessmentStage
from inspector.pipeline.detection import Detector
from inspector.pipeline.odometry import MapPose, TrajectorySampler
from inspector.pipeline.runner import PipelineOutput, PipelineRunner
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Readings
from inspector.storage.job_header import JobHeader, build_model_cards, generate_job_id
from inspector.storage.job_writer import JobWriter
from inspector.storage.recording_reader import DetectionReset, RecordedEvent


class JobReplay:
    """A replay of the job in `recorded_header`, with its rig and calibration. `header` is the new job's.

    `ring_model` and `optic_model` replace the recorded models, unless they are None.
    """

    def __init__(self, recorded_header: JobHeader, ring_model: str | None, optic_model: str | None) -> None:
        models = {"ring_model": ring_model, "optic_model": optic_model}
        service_config = recorded_header.config.service.model_copy(
            update={key: name for key, name in models.items() if name}
        )
        config = recorded_header.config.model_copy(update={"service": service_config})
        self._stage = AssessmentStage(config)
        bundle = self._stage.ring_bundle
        self.header = recorded_header.model_copy(
            update={
                "job": generate_job_id(recorded_header.started),
                "replay_of": recorded_header.replay_of or recorded_header.job,
                "previous": None,
                "version": VERSION,
                "config": config,
                "models": build_model_cards(config),
                "slot_depth_mm": bundle.parse_preparation(Preparation).slot_depth_mm if bundle else None,
            }
        )
        self._trajectory = TrajectorySampler(config.devices.ring.offset_mm) if config.devices.ring else None

    def replay_events(
        self, events: Iterable[RecordedEvent], writer: JobWriter, on_readings: Callable[[Readings], object]
    ) -> None:
        """Process `events`, and add the results to `writer`. `on_readings` gets each classified batch."""
        runner = self._start_run(writer)
        for event in events:
            match event:
                case MapPose():
                    if self._trajectory:
                        self._trajectory.add_pose(event)
                case Look():
                    image, jpeg, defects = self._stage.add_look(event)
                    writer.pending_writes.images.append((image, jpeg))
                    writer.add_defects(defects)
                case DetectionReset(is_service_restart):
                    if runner:
                        self._store_output(runner.flush_readings(), writer, on_readings)
                    if is_service_restart:
                        runner = self._start_run(writer)
                case _ if runner:
                    self._store_output(runner.process_readings(event), writer, on_readings)

    def _start_run(self, writer: JobWriter) -> PipelineRunner | None:
        """Reset both stages, as a start of the service does. Returns None if the rig has no ring."""
        calibration, bundle = self.header.calibration, self._stage.ring_bundle
        self._stage.start_job(calibration, writer.get_defects())
        writer.restart_sample_numbering()
        if not bundle:
            return None
        detector = Detector(bundle, self.header.config.rig.ring, calibration.ring)
        return PipelineRunner(detector, self._stage.assessor)

    def _store_output(
        self, output: PipelineOutput, writer: JobWriter, on_readings: Callable[[Readings], object]
    ) -> None:
        writer.add_defects(output.revised_defects)
        writer.add_track_segments(output.detection.segments)
        if self._trajectory:
            writer.pending_writes.trajectory_points += self._trajectory.pop_points()
        on_readings(output.detection.readings)
