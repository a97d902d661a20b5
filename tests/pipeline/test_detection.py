"""The detection stage as a whole: invariance to chunking, and the tracking of background and noise."""

import numpy as np
import pytest

from inspector.pipeline.detection import Detector
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.readings import Reason, concatenate_readings
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path

SLOT = Planted(STOCK_FLAWS["rectangle"], 601.3, 10.6, 33)
EXACT_COLUMNS = [
    "reason",
    "dead_sensor",
    "sample_number",
    "rotated",
    "dwell",
    "from_mm",
    "path_reason",
    "stepped",
    "hit",
]


def simulate_disturbed_scan(seed):
    """A slot, rotations, a stop, a motor, invalid readings, a dead sensor and an odometry reset."""
    poses = build_serpentine_path(900, 4, pitch_mm=7, step_mm=0.7 + seed % 2 * 0.4, turns_at_ends=True)
    scan = simulate_scan([SLOT], np.insert(poses, 700, np.tile(poses[700], (80, 1)), axis=0), seed)
    rng = np.random.default_rng(seed)
    scan["field_ut"][rng.integers(500, 1000) :] += rng.normal(0, 1, 24)
    scan["field_ut"][rng.integers(len(scan), size=10)] = np.nan
    scan["field_ut"][-900:-500, 4] = np.nan
    scan["reason"][rng.integers(len(scan)) :][:20] = Reason.NO_POSE
    scan["frame"][-300:] = 1
    return scan


def run_detection(bundle, chunks):
    """Return the readings ordered by time, and the sample numbers of each window."""
    detector = Detector(bundle, bundle.rig)
    detections = [*map(detector.process_readings, chunks), detector.flush_readings()]
    readings = concatenate_readings([detection.readings for detection in detections])
    windows = [window["sample_number"].tolist() for detection in detections for window in detection.windows]
    return readings[np.argsort(readings["t_ns"])], windows


# An even seed gives 0.7 mm between readings, and an odd one 1.1 mm.
@pytest.mark.parametrize(("seed", "chunk_sizes"), [(0, (3, 10, 97, 1000)), (1, (3, 97)), (57, (10, 1000))])
def test_chunking_changes_no_reading_and_no_window(ring_bundle, seed, chunk_sizes):
    scan = simulate_disturbed_scan(seed)
    original_bytes = scan.tobytes()
    expected, expected_windows = run_detection(ring_bundle, [scan])
    for chunk_size in chunk_sizes:
        readings, windows = run_detection(
            ring_bundle, np.split(scan, range(chunk_size, len(scan), chunk_size))
        )
        assert expected_windows and windows == expected_windows
        for name in EXACT_COLUMNS:
            np.testing.assert_array_equal(readings[name], expected[name], err_msg=f"{name}, {chunk_size=}")
        for name in ("steady_ut", "clean_ut", "noise_ut", "p"):
            np.testing.assert_allclose(
                readings[name], expected[name], atol=1e-3, err_msg=f"{name}, {chunk_size=}"
            )
    assert scan.tobytes() == original_bytes


@pytest.mark.parametrize("seed", range(3))
def test_classifying_all_readings_changes_neither_hits_nor_coverage(ring_bundle, seed):
    scan = simulate_disturbed_scan(seed)
    scan["field_ut"] += np.random.default_rng(seed).normal(0, 0.08 * seed, (len(scan), 24))
    complete, selective = (
        Detector(ring_bundle, ring_bundle.rig, classify_all=classify_all).process_readings(scan)
        for classify_all in (True, False)
    )
    is_valid, is_sample = complete.readings["reason"] == Reason.OK, complete.readings["sample_number"] > 0
    assert complete.readings["p"][is_valid].any(axis=1).all()
    assert selective.readings["p"][is_valid].any(axis=1).mean() < 0.6
    for name in ("hit", "path_reason"):
        np.testing.assert_array_equal(selective.readings[name][is_sample], complete.readings[name][is_sample])
    assert [len(window) for window in selective.windows] == [len(window) for window in complete.windows]


def test_the_background_is_refitted_rarely_when_stationary_and_often_during_rotation(
    ring_bundle, monkeypatch
):
    calls, fit_background = [], BackgroundFitter.fit_background
    monkeypatch.setattr(
        BackgroundFitter, "fit_background", lambda *arguments: calls.append(1) or fit_background(*arguments)
    )
    poses = build_serpentine_path(4000, 1, pitch_mm=1)
    poses[3900:, 2] = 6 * np.arange(101)
    scan, detector = simulate_scan([], poses, seed=0), Detector(ring_bundle, ring_bundle.rig)
    detector.process_readings(scan[:3900])
    stationary_call_count = len(calls)
    detector.process_readings(scan[3900:])
    assert 12 <= stationary_call_count < 40
    assert len(calls) - stationary_call_count > 20


@pytest.mark.parametrize("first_noisy_row", [1000, 1100, 1200])
def test_noise_just_over_the_limit_becomes_a_gap_within_260_samples(ring_bundle, first_noisy_row):
    scan = simulate_scan([], build_serpentine_path(2000, 1, pitch_mm=1), seed=1, noise_ut=0.16)
    noisy_ut = scan["field_ut"][first_noisy_row:]
    noisy_ut += np.random.default_rng(0).normal(0, 0.14, noisy_ut.shape)
    readings = Detector(ring_bundle, ring_bundle.rig).process_readings(scan).readings
    is_noisy = readings["path_reason"] == Reason.NOISY
    assert not is_noisy[:first_noisy_row].any()
    assert is_noisy[first_noisy_row + 260 :].mean() > 0.98
