import pytest

from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import READINGS_PER_BATCH, PipelineRunner
from inspector.ring.sizing.sizer import Sizer
from inspector.simulation.scans import simulate_scan
from inspector_models.flaw import STOCK_FLAWS, Planted
from inspector_models.physics.ring.conditions import build_serpentine_path


@pytest.mark.parametrize("revise_each_window", [True, False])
def test_every_reading_is_output_once_and_deferred_records_come_with_the_flush(
    ring_bundle, revise_each_window
):
    scan = simulate_scan(
        [Planted(STOCK_FLAWS["rectangle"], 400, 4, 33)], build_serpentine_path(2200, 2, 8), 0
    )
    assessor = Assessor(ring_bundle.rig, Sizer(ring_bundle))
    runner = PipelineRunner(
        Detector(ring_bundle, ring_bundle.rig, classify_all=False), assessor, revise_each_window
    )
    *batches, flush = outputs = list(runner.process_scan([scan]))

    assert len(batches) == len(scan) // READINGS_PER_BATCH + 1 == 2
    assert [t_ns for output in outputs for t_ns in output.detection.readings["t_ns"]] == scan["t_ns"].tolist()
    revisions = [record for output in outputs for record in output.revised_defects]
    assert assessor.get_active_defects() == revisions[-1:] != []
    assert flush.revised_defects == ([] if revise_each_window else revisions)
