"""The limits on the coils that survive a restart: the yoke's duty cycle, and the hold after `coil-off`."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.atomic_io import COILS_HELD_OFF_FILE_NAME
from inspector.config.devices import YokeDevice
from inspector.service.coils import duty_cycle
from inspector.service.coils.duty_cycle import DUTY_FILE_NAME, DutyCycleLimiter
from inspector_drivers.emulated.korad import EmulatedKorad

YOKE = YokeDevice(port="none", max_on_s=4, max_duty=0.25, duty_window_s=40)


@given(st.lists(st.tuples(st.floats(0, 6), st.floats(0.1, 4), st.booleans()), min_size=5, max_size=40))
def test_no_window_exceeds_the_duty_cycle_despite_restarts(tmp_path_factory, looks):
    jobs_dir = tmp_path_factory.mktemp("duty")
    limiter, now_s, spans_s = DutyCycleLimiter(jobs_dir, YOKE), 100.0, []
    for pause_s, on_s, is_restarted in looks:
        now_s += pause_s + limiter.compute_cooldown_s(now_s + pause_s)
        limiter.record_switch_on(now_s)
        spans_s.append((now_s, now_s := now_s + on_s))
        limiter = DutyCycleLimiter(jobs_dir, YOKE) if is_restarted else limiter
        limiter.record_switch_off(now_s)
    for _, end_s in spans_s:
        assert np.ptp(np.clip(spans_s, end_s - 40, end_s), axis=1).sum() <= 10.2
    assert all(later[0] - earlier[1] <= 46 for earlier, later in pairwise(spans_s))


@pytest.mark.parametrize(("stored_state", "expected_cooldown_s"), [("off", 24), ("on", 34), ("corrupt", 34)])
def test_reboot_does_not_count_as_cooling(tmp_path, monkeypatch, stored_state, expected_cooldown_s):
    limiter = DutyCycleLimiter(tmp_path, YOKE)
    limiter.record_switch_on(5000)
    if stored_state == "off":
        limiter.record_switch_off(5009)
    elif stored_state == "corrupt":
        (tmp_path / DUTY_FILE_NAME).write_bytes(b"\0" * 50)
    monkeypatch.setattr(duty_cycle, "read_boot_id", lambda: "another")
    limiter = DutyCycleLimiter(tmp_path, YOKE)
    limiter.record_switch_off(10)
    assert limiter.compute_cooldown_s(10) == expected_cooldown_s


def test_coils_that_are_held_off_stay_off_through_a_crash_until_a_job_starts(start_bench, wait_until):
    bench, client, _ = start_bench(optic=False, settings={"devices": {"ring_coil": {"current_a": 0.5}}})
    supply = bench.supplies["ring_coil"]
    wait_until(lambda: supply.output_on)
    client.coils_off()
    wait_until(lambda: not supply.output_on)
    bench.service.kill()
    bench.service.join()
    bench.start_service()
    bench.connect().close()
    with closing(client.subscribe("health")) as subscription:
        states = (health["coils"]["ring_coil"] for _, health in subscription)
        known_states = (state for state in states if state != "unknown")
        assert [next(known_states) for _ in range(2)] == ["off", "off"]
    client.start_job()
    wait_until(lambda: supply.output_on)


@pytest.mark.parametrize(("is_run_by_systemd", "is_held_off"), [(False, True), (True, False)])
def test_coil_off_holds_the_ring_coil_off_for_the_next_start_unless_systemd_runs_it(
    invoke_inspector, tmp_path, monkeypatch, is_run_by_systemd, is_held_off
):
    if is_run_by_systemd:
        monkeypatch.setenv("SERVICE_RESULT", "signal")
    with EmulatedKorad() as supply:
        (tmp_path / "robot.toml").write_text(
            f'service = {{jobs_dir = ".", control = "ipc://{tmp_path}/c"}}\n'
            f'devices = {{ring.bus = "none", ring_coil = {{port = "{supply.path}", current_a = 0.2}}}}'
        )
        invoke_inspector("coil-off", tmp_path / "robot.toml")
    assert (tmp_path / COILS_HELD_OFF_FILE_NAME).exists() == is_held_off
