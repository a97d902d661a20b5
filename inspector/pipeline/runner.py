"""Runs the two stages in one process. The service runs the same two stages in separate processes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from inspector.messages import Defect
from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detection, Detector
from inspector.ring.readings import Readings

READINGS_PER_BATCH = 4096  # keeps the readings in the CPU cache


class PipelineOutput(NamedTuple):
    """What both stages produced from one batch of readings."""

    detection: Detection
    revised_defects: list[Defect]  # the records that are new or changed, in the order of their revisions


class PipelineRunner:
    """Passes readings to `detector`, and its windows to `assessor`.

    With `revise_each_window`, the records are revised after every window, as in the service. Otherwise they
    are revised only on a flush, which sizes each defect once and is much faster.
    """

    def __init__(self, detector: Detector, assessor: Assessor, revise_each_window: bool = True) -> None:
        self._detector, self._assessor = detector, assessor
        self._revise_each_window = revise_each_window

    def process_readings(self, readings: Readings) -> PipelineOutput:
        """Process the next `readings` as one batch."""
        return self._assess_detection(self._detector.process_readings(readings))

    def flush_readings(self) -> PipelineOutput:
        """Finalize all buffered readings and records, at the end of a scan or at an interruption."""
        detection, revised_defects = self._assess_detection(self._detector.flush_readings())
        if not self._revise_each_window:
            revised_defects += self._assessor.revise_records()
        return PipelineOutput(detection, revised_defects)

    def process_scan(self, chunks: Iterable[Readings]) -> Iterator[PipelineOutput]:
        """Process all `chunks` of a scan in batches, and then flush. Nothing runs until this is iterated."""
        for chunk in chunks:
            for start in range(0, len(chunk), READINGS_PER_BATCH):
                yield self.process_readings(chunk[start : start + READINGS_PER_BATCH])
        yield self.flush_readings()

    def collect_revisions(self, chunks: Iterable[Readings]) -> list[Defect]:
        """Process all `chunks` of a scan, and return every revision of every record, oldest first."""
        return [defect for output in self.process_scan(chunks) for defect in output.revised_defects]

    def _assess_detection(self, detection: Detection) -> PipelineOutput:
        revised_defects = []
        for window in detection.windows:
            self._assessor.add_window(window)
            if self._revise_each_window:
                revised_defects += self._assessor.revise_records()
        return PipelineOutput(detection, revised_defects)
