"""A job's header: everything that is fixed when the job starts."""

import hashlib
import uuid
from datetime import datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from inspector.config.schema import Config, apply_ring_calibration
from inspector.messages import Coverage, Defect, FunctionCheck, JobPlan, ModelCard
from inspector.messages.calibration import Calibration
from inspector.ring.mapping.coverage import TrackSegment, TrajectoryPoint, compute_coverage
from inspector_models.bundle import (
    SUBMODEL_DIRECTORIES,
    Instrument,
    find_bundle_directory,
    find_submodel_directory,
    read_manifest,
)


class JobHeader(BaseModel):
    """The schema of the header, which is stored as JSON in `job.sqlite` and in each recording file.

    Its field names are part of format version 1. It nests only configuration and wire records, whose names
    are public too.
    """

    job: str
    plan: JobPlan
    started: AwareDatetime
    requested: bool  # started with `start_job`, rather than opened automatically
    previous: str | None  # the id of the preceding job
    boot_id: str
    version: str  # of the program
    config: Config
    calibration: Calibration
    models: dict[str, ModelCard]  # by instrument
    slot_depth_mm: float | None
    check_before: FunctionCheck | None
    replay_of: str | None = None  # the id of the job whose recording produced this one

    def compute_coverage(
        self, segments: list[TrackSegment], trajectory: list[TrajectoryPoint], defects: list[Defect]
    ) -> Coverage:
        """Return the coverage of `segments`, `trajectory` and `defects`, with this job's ring and area."""
        radius_mm = apply_ring_calibration(self.config.rig.ring, self.calibration.ring).sensor_radius_mm
        return compute_coverage(segments, defects, radius_mm, self.slot_depth_mm, self.plan.area, trajectory)


def compute_ring_digest(config: Config, calibration: Calibration, models: dict[str, ModelCard]) -> str:
    """Return the SHA-256 of the ring's rig in `config`, its `calibration` and its card in `models`.

    These determine the sizes that the ring reports. Function checks store the digest, so the names and the
    order of these records' fields are part of the stored format.
    """
    parts = (config.rig.ring, calibration.ring, models.get("ring"))
    return hashlib.sha256("".join(part.model_dump_json() for part in parts if part).encode()).hexdigest()


def build_model_cards(config: Config) -> dict[str, ModelCard]:
    """Return the model card of each instrument in `config`, keyed by "ring" or "optic"."""
    cards = {}
    if config.devices.ring:
        cards["ring"] = _build_model_card("ring", config.service.ring_model)
    if config.devices.camera:
        cards["optic"] = _build_model_card("optic", config.service.optic_model)
    return cards


def _build_model_card(instrument: Instrument, model_name: str) -> ModelCard:
    bundle_directory = find_bundle_directory(instrument, model_name)
    submodel = SUBMODEL_DIRECTORIES[instrument]
    manifest = read_manifest(bundle_directory)
    hashes = {
        ".": manifest.graph_sha256,
        submodel: read_manifest(find_submodel_directory(instrument, bundle_directory, submodel)).graph_sha256,
    }
    return ModelCard(name=Path(model_name).name, sha256=hashes, trained_on=manifest.trained_on)


def generate_job_id(start_time: datetime) -> str:
    """Return a new id made of `start_time`, which must be in UTC, and a random suffix."""
    return f"{start_time:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:6]}"
