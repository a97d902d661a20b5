"""Which samples go into windows for assessment, and what that costs in memory and in fits."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import PipelineRunner
from inspector.ring.detection.windows import LATTICE_PITCH_MM, RegionsOfInterest
from inspector.ring.readings import make_readings
from inspector.ring.sizing.sizer import Sizer
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path

# Around the corner at which four grid cells meet.
lattice_points = st.lists(st.tuples(st.integers(0, 1), st.integers(-8, 8), st.integers(24, 40)), min_size=1)


@given(centres=lattice_points, points=lattice_points)
def test_a_sample_is_in_a_region_exactly_if_a_centre_is_in_range(centres, points):
    regions = RegionsOfInterest(half_width_mm=3 * LATTICE_PITCH_MM)
    for centre in centres:
        regions.add_region(centre)
    frames, columns, rows = np.array(points).T
    poses = np.column_stack([columns, rows, 0 * rows]) * LATTICE_PITCH_MM
    samples = make_readings(0 * rows, poses, np.zeros((len(rows), 24)), frames)
    expected = [
        any(
            centre[0] == frame and max(abs(centre[1] - column), abs(centre[2] - row)) <= 3
            for centre in centres
        )
        for frame, column, row in points
    ]
    assert regions.contains_samples(samples).tolist() == expected
    assert [regions.has_centre(point) for point in points] == [point in centres for point in points]


@pytest.mark.parametrize("pitch_mm", [1, 8])
def test_every_sample_near_a_weak_defect_is_in_exactly_one_window(ring_bundle, pitch_mm):
    planted = Planted(STOCK_FLAWS["shallow-far"], 150.3, 27.6, 70)
    poses = build_serpentine_path(300, 48 // pitch_mm + 1, pitch_mm)
    scan, detector = (
        simulate_scan([planted], poses, seed=0, noise_ut=0.15),
        Detector(ring_bundle, ring_bundle.rig),
    )
    windows = detector.process_readings(scan).windows + detector.flush_readings().windows
    window_times_ns = np.concatenate([window["t_ns"] for window in windows]).tolist()
    is_near = np.linalg.norm(scan["xy_mm"] - (planted.x_mm, planted.y_mm), axis=1) <= 12
    assert len(set(window_times_ns)) == len(window_times_ns)
    assert set(scan["t_ns"][is_near].tolist()) <= set(window_times_ns)


@pytest.mark.parametrize("pitch_mm", [1, 8])
def test_sound_steel_produces_few_windows_and_little_memory_growth(ring_bundle, pitch_mm):
    scan = simulate_scan([], build_serpentine_path(1000, 60, pitch_mm), seed=1)
    detector = Detector(ring_bundle, ring_bundle.rig, classify_all=False)
    window_sample_count, allocated_bytes = 0, []
    tracemalloc.start()
    for chunk in np.array_split(scan, 30):
        window_sample_count += sum(map(len, detector.process_readings(chunk).windows))
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert window_sample_count < 0.03 * len(scan)
    assert min(allocated_bytes[-5:]) - min(allocated_bytes[5:10]) < 5 * len(scan)


def test_many_passes_over_one_defect_need_far_fewer_fits_than_windows(ring_bundle, monkeypatch):
    outbound_poses = build_serpentine_path(60, 21, pitch_mm=2)
    planted = Planted(STOCK_FLAWS["rectangle"], 30.3, 20.6, 33)
    scan = simulate_scan([planted], np.concatenate([outbound_poses, outbound_poses[::-1]] * 4), seed=2)
    calls, estimate_size = [], Sizer.estimate_size
    monkeypatch.setattr(
        Sizer, "estimate_size", lambda *arguments: calls.append(1) or estimate_size(*arguments)
    )
    assessor = Assessor(ring_bundle.rig, Sizer(ring_bundle))
    runner = PipelineRunner(Detector(ring_bundle, ring_bundle.rig, classify_all=False), assessor)
    window_count = sum(len(output.detection.windows) for output in runner.process_scan([scan]))
    (defect,) = assessor.get_active_defects()
    assert defect.depth_mm == pytest.approx(planted.flaw.depth_mm, abs=0.1)
    assert len(calls) < window_count / 3
