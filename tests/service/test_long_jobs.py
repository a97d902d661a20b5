"""A job that is larger than what the service holds in memory."""

import numpy as np

from inspector.bench.cpu_profile import CpuProfiler
from inspector.bench.witness import match_flaws
from inspector.config.schema import Config
from inspector.pipeline import candidates
from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.ring.mapping import cell_map
from inspector.ring.mapping.cell_map import CellBounds
from inspector.ring.sizing.sizer import Sizer
from inspector.simulation.long_scan import LongScan
from inspector.storage.job_store import read_job
from inspector_models.rig import load_reference_rig


def test_job_with_a_paged_map_finds_every_flaw_and_replays_identically(
    tmp_path, invoke_inspector, monkeypatch
):
    monkeypatch.setattr(cell_map, "MAX_RESIDENT_CELL_COUNT", 1000)
    scan = LongScan(reading_count=6000, flaw_count=3, seed=1, length_mm=600)
    with CpuProfiler(Config.model_validate({"devices": {"ring": {"bus": "none"}}}), tmp_path) as profiler:
        for readings in scan:
            profiler.process_readings(readings)
        profiler.end_job()
    with read_job(profiler.job_directory) as store:
        assert len(store.read_cells_within(CellBounds(0, -1000, 1000, -1000, 1000)).keys) > 5750
        matches = match_flaws(scan.plant_flaws(), store.read_defects())
    assert len(matches) == 3 and all(all(match) for match in matches)
    assert invoke_inspector("replay", profiler.job_directory, "--json").lines[0]["same_as_live"]


def test_samples_around_noise_are_evicted_and_those_around_a_defect_are_retained(ring_bundle, monkeypatch):
    monkeypatch.setattr(candidates, "NOISE_RETENTION_SAMPLE_COUNT", 5000)
    rig, scan = load_reference_rig().ring, LongScan(reading_count=60_000, flaw_count=2, seed=2)
    detector = Detector(ring_bundle, rig, classify_all=False)
    candidate_set = candidates.CandidateSet(rig.sensor_radius_mm)
    windows = [window for readings in scan for window in detector.process_readings(readings).windows]
    for window in windows:
        candidate_set.add_window(window)
    old_centres_mm = [
        window["xy_mm"].mean(axis=0) for window in windows if window["sample_number"][-1] < 40_000
    ]
    assert sum(not len(candidate_set.votes.get_samples_near(0, xy_mm)) for xy_mm in old_centres_mm) >= 3
    for flaw in scan.plant_flaws():
        assert len(candidate_set.votes.get_samples_near(0, np.array([flaw.x_mm, flaw.y_mm]))) > 40


def test_defect_whose_samples_were_evicted_survives_a_pass_along_its_edge(ring_bundle, monkeypatch):
    monkeypatch.setattr(candidates, "NOISE_RETENTION_SAMPLE_COUNT", 100)
    monkeypatch.setattr(candidates, "DEFECT_RETENTION_SAMPLE_COUNT", 0)
    rig = load_reference_rig().ring
    scan = LongScan(reading_count=12_000, flaw_count=2, seed=2, length_mm=400)
    detector, assessor = Detector(ring_bundle, rig), Assessor(rig, Sizer(ring_bundle))
    windows = [window for readings in scan for window in detector.process_readings(readings).windows]
    distant_window = windows[-1].copy()
    distant_window["sample_number"] += 1000
    distant_window["xy_mm"] += 5000
    distant_window["hit"] = False
    for window in (*windows, distant_window):
        assessor.add_window(window)
    assessor.revise_records()
    defects = assessor.get_active_defects()
    assert len(defects) == 2 and all(defect.depth_mm for defect in defects)

    # The votes of the evicted samples no longer support the defect, so only its record does.
    edge_window = distant_window.copy()
    edge_window["sample_number"] += 1000
    edge_window["xy_mm"] += np.array([defects[0].x_mm, defects[0].y_mm + 12]) - edge_window["xy_mm"].mean(
        axis=0
    )
    assessor.add_window(edge_window)
    assert assessor.revise_records() == [] and assessor.get_active_defects() == defects
