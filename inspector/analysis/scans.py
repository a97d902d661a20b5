"""Analyses a whole scan: its defects, its coverage, and warnings about what was not inspected."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from inspector.config.schema import apply_ring_calibration
from inspector.messages import Coverage, Defect
from inspector.messages.calibration import RingCalibration
from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import PipelineRunner
from inspector.ring.mapping.cell_map import CellMap
from inspector.ring.mapping.coverage import NOT_VISITED, compute_coverage
from inspector.ring.preparation import Preparation
from inspector.ring.readings import Readings, Reason
from inspector.ring.sizing.sizer import Sizer
from inspector_models.arrays import Ints
from inspector_models.bundle import Bundle
from inspector_models.rig import RingRig

REASON_EXPLANATIONS = {
    Reason.NO_BACKGROUND: "the scan is too small to fit the background, or its poses are not in mm",
    Reason.SATURATED: "a sensor is at the end of its range, or the fields are not in µT",
    Reason.FROZEN: "a sensor repeats the same values",
    Reason.OUT_OF_RANGE: (
        "the coil's field is out of range for this rig; possible causes are a lifted head, a failed coil, "
        "other units, rotated sensors or a different geometry"
    ),
}
UNEXPLAINED_SIGNAL_CAUSES = (
    "the cause may be an edge, a weld or a cluster of defects, or the sensors' order or geometry may differ "
    "from the rig's"
)


@dataclass(frozen=True)
class Analysis:
    """The result of a scan or a recording: its active `defects`, its `coverage`, and `warnings` for users."""

    defects: list[Defect]
    coverage: Coverage
    warnings: list[str]


def analyze_readings(
    chunks: Iterable[Readings],
    bundle: Bundle,
    rig: RingRig,
    cell_map: CellMap | None = None,
    calibration: RingCalibration | None = None,
) -> Analysis:
    """Analyse the consecutive `chunks` of a scan by `rig`, with the ring `bundle` and any `calibration`.

    If `cell_map` is given, every reading is classified and added to it.
    """
    detector = Detector(bundle, rig, calibration, classify_all=cell_map is not None)
    rig = apply_ring_calibration(rig, calibration)
    assessor = Assessor(rig, Sizer(bundle, calibration))
    slot_depth_mm = bundle.parse_preparation(Preparation).slot_depth_mm
    segments = []
    reason_counts: Counter[int] = Counter()
    dead_sensor_counts: Counter[int] = Counter()
    # The service revises after every window so that the controller learns early. Only the final records
    # matter here.
    for detection, _ in PipelineRunner(detector, assessor, revise_each_window=False).process_scan(chunks):
        segments += detection.segments
        reason_counts.update(_count_values(detection.readings["reason"]))
        dead_sensor_counts.update(_count_values(detection.readings["dead_sensor"]))
        if cell_map:
            cell_map.add_readings(detection.readings)
    defects = assessor.get_active_defects()
    coverage = compute_coverage(segments, defects, rig.sensor_radius_mm, slot_depth_mm)
    warnings = _list_reading_warnings(reason_counts, dead_sensor_counts, detector.wiring_error)
    return Analysis(defects, coverage, warnings + list_result_warnings(defects, coverage))


def list_result_warnings(defects: list[Defect], coverage: Coverage) -> list[str]:
    """Return a warning for each of `defects` without a size, and for each kind of fault in `coverage`."""
    warnings = [
        f"defect {defect.id} is not sized, since no slot, pit or crack fits it: {UNEXPLAINED_SIGNAL_CAUSES}"
        for defect in defects
        if defect.depth_mm is None
    ]
    for reason in sorted({gap.reason for gap in coverage.gaps} - {NOT_VISITED}):
        cause = f": {UNEXPLAINED_SIGNAL_CAUSES}" if reason == Reason.DISTURBED.label else ""
        area_mm2 = sum(gap.area_mm2 for gap in coverage.gaps if gap.reason == reason)
        warnings.append(f"{area_mm2:.0f} mm² along the track were not inspected ({reason}){cause}")
    if not coverage.inspected_mm2:
        warnings.append("nothing was inspected")
    return warnings


def _list_reading_warnings(
    reason_counts: Counter[int], dead_sensor_counts: Counter[int], wiring_error: str | None
) -> list[str]:
    reading_count = reason_counts.total()
    warnings = [
        f"{reason_counts[reason]} of {reading_count} readings were rejected ({reason.label}): {explanation}"
        for reason, explanation in (REASON_EXPLANATIONS | {Reason.MISWIRED: wiring_error}).items()
        if reason_counts[reason]
    ]
    return warnings + [
        f"sensor {sensor} was dead for {count} of {reading_count} readings, which were classified without it"
        for sensor, count in sorted(dead_sensor_counts.items())
        if sensor
    ]


def _count_values(values: Ints) -> dict[int, int]:
    return {value: count for value, count in enumerate(np.bincount(values).tolist()) if count}
