import pytest

from inspector.page.health_monitor import ServiceClock


def test_queueing_delay_counts_towards_the_age_of_a_message():
    clock = ServiceClock()
    clock.update_offset("health", {"run": "a", "t_ns": 5 * 10**9}, now_s=105)
    clock.update_offset("health", {"run": "a", "t_ns": 6 * 10**9}, now_s=130)
    assert clock.convert_timestamp(6 * 10**9) == pytest.approx(106, abs=0.01)
    clock.update_offset("health", {"run": "rebooted", "t_ns": 10**9}, now_s=200)
    assert clock.convert_timestamp(10**9) == 200


@pytest.mark.parametrize("drift", [-2e-4, 2e-4])
def test_offset_tracks_clock_drift_over_eight_hours(drift):
    clock = ServiceClock()
    for time_s in range(8 * 3600):
        clock.update_offset("health", {"run": "a", "t_ns": time_s * 10**9}, now_s=time_s * (1 + drift))
    assert clock.convert_timestamp(time_s * 10**9) == pytest.approx(time_s * (1 + drift), abs=0.01)
