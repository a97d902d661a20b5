"""The second stage with the models that a configuration names. The service and a replay both use it.

It is separate from `assessment` so that analysing a scan does not import the camera's classifiers.
"""

from collections.abc import Iterable

from inspector.config.schema import Config, apply_ring_calibration
from inspector.messages import Defect, Image
from inspector.messages.calibration import Calibration
from inspector.optic.classifier_factory import open_classifier
from inspector.optic.look import Look
from inspector.optic.look_classification import classify_look
from inspector.pipeline.assessment import Assessor
from inspector.ring.readings import Readings
from inspector.ring.sizing.sizer import Sizer
from inspector_models.bundle import Bundle


class AssessmentStage:
    """Loads the models for the devices in `config` once, and creates a new `assessor` for each job."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.ring_bundle = Bundle(config.service.ring_model, config.rig.ring) if config.devices.ring else None
        if camera := config.devices.camera:
            self._classifier = open_classifier(config.service.optic_model, config.rig.optic, config.plate)
            self._um_per_px = camera.um_per_px

    def start_job(self, calibration: Calibration, previous_records: Iterable[Defect]) -> None:
        """Start a job with `calibration`, or resume an interrupted one from its `previous_records`."""
        sizer = Sizer(self.ring_bundle, calibration.ring) if self.ring_bundle else None
        rig = apply_ring_calibration(self._config.rig.ring, calibration.ring)
        self.assessor = Assessor(rig, sizer, previous_records, self._config.plate)
        self._calibration = calibration

    def add_window(self, window: Readings) -> list[Defect]:
        """Assess `window`, one pass of the ring, and return the records that are new or changed."""
        self.assessor.add_window(window)
        return self.assessor.revise_records()

    def add_look(self, look: Look) -> tuple[Image, bytes, list[Defect]]:
        """Classify `look`. Returns its message, its JPEG preview, and the records that are new or changed."""
        classification, jpeg = classify_look(
            self._classifier, look, self._um_per_px, self._calibration.camera
        )
        image, defects = self.assessor.add_look(look.pose, classification)
        image.current_a = look.current_a
        return image, jpeg, defects
