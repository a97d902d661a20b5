"""Vibration, overload and remanence, from register bytes to the coverage, on the emulators' virtual clock."""

import numpy as np
import pytest

from inspector.bench.plate import Plate
from inspector.bench.witness import find_gap_reason
from inspector.config.devices import Devices, RingDevice
from inspector.ring.readings import Reason, make_readings
from inspector.service.workers.ring import has_vibration, open_ring
from inspector_drivers.emulated.clock import use_virtual_clock
from inspector_models.coordinates import build_chip_to_sensor_matrix
from inspector_models.flaw import STOCK_FLAWS, Planted

SLOT = Planted(STOCK_FLAWS["combination"], 130, 1, 80)
TRACK_MM, SPEED_MM_S = 340, 140
VIBRATION_RANGE_MM = (200, 280)


def scan_track(plate_directory, frequency_hz=0, overloaded_frames=range(0), look=None):
    devices = Devices(ring=RingDevice(bus="emulated"))
    with use_virtual_clock() as clock:
        plate = Plate.create(plate_directory, (SLOT,), devices, seed=0)
        ring = open_ring(devices.ring, plate.open_bus)
        plate.ring.chips[0].clips = False
        if look:
            plate.remanence.add_look(*look)
        start_ns = clock.now_ns
        plate.pose.ramp_to(start_ns, start_ns + int(TRACK_MM * 1e9 / SPEED_MM_S), (TRACK_MM, 0, 0))
        for x_mm, amplitude_mm in zip(VIBRATION_RANGE_MM, (0.01, 0), strict=True):
            t_ns = start_ns + int(1e9 * x_mm / SPEED_MM_S)
            plate.vibration.ramp_to(t_ns, t_ns + 1, (amplitude_mm, frequency_hz))
        frames = []
        for index in range(int(100 * TRACK_MM / SPEED_MM_S)):
            clock.now_ns = max(clock.now_ns, start_ns + index * 10_000_000)
            if overloaded_frames and index == overloaded_frames.start:
                plate.faults.set("sensor1", "saturated")
            if overloaded_frames and index == overloaded_frames.stop:
                plate.faults.clear("sensor1", "saturated")
            frames.append(ring.read_frame())
        ring.close()
    t_ns = [frame.t_ns for frame in frames]
    chip_to_sensor = build_chip_to_sensor_matrix(ring.chip_spec.default_axes)
    field_ut = (np.array([frame.field_ut for frame in frames]) @ chip_to_sensor).reshape(len(frames), -1)
    readings = make_readings(np.array(t_ns), plate.pose.interpolate_at(t_ns), field_ut)
    readings["reason"][[has_vibration(frame, ring.chip_spec) for frame in frames]] = Reason.VIBRATION
    return readings


@pytest.mark.parametrize(
    ("frequency_hz", "is_gap"), [(8, False), (31, True), (60, True), (101, True), (170, True)]
)
def test_vibration_is_removed_or_becomes_a_gap_and_a_fast_pass_over_a_defect_is_not_vibration(
    tmp_path, analyze_chunks, frequency_hz, is_gap
):
    analysis = analyze_chunks(scan_track(tmp_path, frequency_hz))
    assert [round(defect.x_mm) for defect in analysis.defects] == [130]
    assert find_gap_reason(analysis.coverage, 130, 0) is None
    assert (find_gap_reason(analysis.coverage, 250, 0) is not None) == is_gap


@pytest.mark.parametrize("frame_count", [3, 12, 50])
def test_overload_that_reads_as_a_plausible_field_causes_no_false_defect(
    tmp_path, analyze_chunks, frame_count
):
    analysis = analyze_chunks(scan_track(tmp_path, overloaded_frames=range(160, 160 + frame_count)))
    assert [round(defect.x_mm) for defect in analysis.defects] == [130]


@pytest.mark.parametrize("direction_deg", [0, 45, 90])
def test_remanence_disturbs_the_ring_but_causes_no_false_defect_from_the_default_radius_on(
    tmp_path, analyze_chunks, direction_deg
):
    near_analysis, distant_analysis = (
        analyze_chunks(scan_track(tmp_path, look=(250, y_mm, direction_deg, 0.45))) for y_mm in (18, 50)
    )
    assert len(near_analysis.defects) > 1 or near_analysis.coverage.gaps
    assert len(distant_analysis.defects) == 1
