"""Each fault during a scan. One service takes them all in turn, which shows that it needs no restart."""

import pytest

from inspector.bench.bench import run_bench
from inspector.bench.robot import Robot
from inspector.bench.witness import unaccounted
from tests.support import fault_scenarios

# The emulated sensors run in real time, so scheduling delays can cause these with any fault or none.
TIMING_REASONS = {"too_fast", "bad_reading", "no_readings", "no_background", "noisy", "vibration"}


@pytest.fixture(scope="module")
def running_bench():
    with (
        run_bench(fault_scenarios.PLANTED) as bench,
        bench.connect(clock_ns=bench.plate.read_wall_clock_ns) as client,
        Robot(bench, client) as robot,
    ):
        yield bench, client, robot


@pytest.mark.parametrize("name", fault_scenarios.FAULT_SCENARIOS)
def test_fault_is_reported_hides_no_defect_and_service_recovers(running_bench, name):
    scenario = fault_scenarios.FAULT_SCENARIOS[name]
    outcome = fault_scenarios.run_fault_scenario(scenario, *running_bench)
    result = outcome.result
    assert unaccounted(fault_scenarios.PLANTED, result.defects, result.coverage) == []
    assert result.coverage.inspected_mm2 > 0
    assert result.saved
    assert outcome.log_line_count < 20
    if scenario.ring_continues:
        assert any(set(health.why_not) <= TIMING_REASONS for health in outcome.fault_reports)
