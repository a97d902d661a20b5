"""The first stage: turns readings into classified readings, windows around candidates, and track segments."""

from dataclasses import dataclass
from functools import partial

from inspector.config.schema import apply_ring_calibration
from inspector.messages.calibration import RingCalibration
from inspector.ring.calibrated_model import apply_calibration
from inspector.ring.detection.inference import classify_reading, classify_readings, indicates_defect
from inspector.ring.detection.windows import WindowCollector
from inspector.ring.mapping.coverage import TrackSegment, build_track_segments
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.preprocessor import Preprocessor
from inspector.ring.readings import Readings, Reason
from inspector_models.bundle import Bundle
from inspector_models.rig import RingRig


@dataclass(frozen=True)
class Detection:
    """The output of one call to a `Detector`."""

    readings: Readings  # those that this call finalized, which may have been added earlier
    windows: list[Readings]
    segments: list[TrackSegment]  # never ahead of their windows, so coverage cannot precede assessment


class Detector:
    """Processes a stream of readings from `rig` with the ring `bundle`, adapted to `calibration` if given.

    Without `classify_all`, only the readings that can affect defects and coverage get probabilities.
    """

    def __init__(
        self,
        bundle: Bundle,
        rig: RingRig,
        calibration: RingCalibration | None = None,
        classify_all: bool = True,
    ) -> None:
        self._classify_all = classify_all
        self._bundle = bundle = apply_calibration(bundle, calibration)
        self._preparation = bundle.parse_preparation(Preparation)
        self._preprocessor = Preprocessor(self._preparation, partial(indicates_defect, bundle))
        self._window_collector = WindowCollector(apply_ring_calibration(rig, calibration).sensor_radius_mm)

    @property
    def has_background(self) -> bool:
        """Whether a background has been fitted, so that readings can be classified."""
        return self._preprocessor.has_background

    @property
    def wiring_error(self) -> str | None:
        """A description of the most recently detected error in the sensors' wiring, if any."""
        return self._preprocessor.wiring_error

    @property
    def dead_sensor(self) -> int | None:
        """The number (1-8) of the sensor that is currently excluded, if any."""
        return self._preprocessor.dead_sensor or None

    def classify_provisionally(self, field_ut: list[float], heading_deg: float) -> list[float] | Reason:
        """Classify the 24 channels `field_ut` at `heading_deg` against the current background.

        Returns the class probabilities, or the reason why there are none. It changes no state.
        """
        result = self._preprocessor.clean_provisionally(field_ut)
        return result if isinstance(result, Reason) else classify_reading(self._bundle, *result, heading_deg)

    def process_readings(self, readings: Readings) -> Detection:
        """Add the next `readings`, which are not modified, and return what has become final."""
        return self._build_detection(self._preprocessor.process_readings(readings), is_last=False)

    def flush_readings(self) -> Detection:
        """Finalize everything that is buffered, at the end of a scan or when the sensors are lost."""
        return self._build_detection(self._preprocessor.flush_and_reset(), is_last=True)

    def _build_detection(self, readings: Readings, is_last: bool) -> Detection:
        classify_readings(self._bundle, readings, self._preparation.max_noise_ut, self._classify_all)
        windows, samples = self._window_collector.process_readings(readings, is_last)
        return Detection(readings, windows, build_track_segments(samples))
