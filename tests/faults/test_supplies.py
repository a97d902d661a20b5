"""The coils' own faults and limits, through the running service."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inspector.bench.bench import run_bench
from inspector.bench.witness import Witness, unaccounted, wait_until_ready
from inspector.client import Refused
from inspector_models.flaw import STOCK_FLAWS, Planted

SLOT = Planted(STOCK_FLAWS["rectangle"], 130, 2, 60)
IDENTICAL_SUPPLIES = {
    "yoke": {"resistance_ohm": 40},
    "ring_coil": {"resistance_ohm": 12, "current_a": 0.2},
}


def is_yoke_off(health):
    return health.yoke == "off" and health.devices["yoke"].state in ("ok", "degraded")


@pytest.mark.parametrize(
    ("fault", "expected_text"), [("open_coil", "open coil"), ("hot_coil", "overheating")]
)
def test_broken_coil_fails_the_look_is_reported_and_recovers(start_bench, fault, expected_text):
    bench, client, _ = start_bench(ring=False, settings={"devices": {"yoke": {"resistance_ohm": 40}}})
    with Witness(client) as witness:
        with bench.faults.injected("yoke", fault):
            start_s = time.monotonic()
            image = client.look()
            assert (image.shape, expected_text in image.error) == ("unknown", True)
            witness.wait_for(lambda health: expected_text in (health.devices["yoke"].detail or ""), start_s)
            assert not bench.supplies["yoke"].output_on
        time.sleep(1)
        assert client.look().shape == "none"
        witness.wait_for(lambda health: health.devices["yoke"].state == "ok", time.monotonic())


@pytest.mark.parametrize("fault", [("unplugged",), ("drops_commands", "OUT0"), ("garbage",)], ids=str)
def test_supply_that_fails_while_on_is_not_reported_off_until_it_is(start_bench, wait_until, fault):
    bench, client, _ = start_bench()
    supply = bench.supplies["yoke"]
    with Witness(client) as witness, ThreadPoolExecutor(1) as executor:
        look = executor.submit(client.look)
        wait_until(lambda: supply.output_on)
        on_s = time.monotonic()
        with bench.faults.injected("yoke", *fault):
            look.result()
            time.sleep(1.5)
        witness.wait_for(is_yoke_off, time.monotonic())
    assert not supply.output_on
    while_on = [
        health for received_s, health in witness.received if on_s + 0.1 < received_s < supply.changed_ns / 1e9
    ]
    assert while_on or fault == ("garbage",)
    assert not any(health.inspecting or health.yoke == "off" for health in while_on)


def test_unresponsive_idle_supply_is_not_reported_off(start_bench):
    bench, client, _ = start_bench(ring=False)
    with Witness(client) as witness, bench.faults.injected("yoke", "drops_commands"):
        witness.wait_for(lambda health: health.devices["yoke"].state == "failed", time.monotonic())
    fault_reports = [health for _, health in witness.received if health.devices["yoke"].state != "ok"]
    assert {health.yoke for health in fault_reports} == {"unknown"}


def test_the_duty_limit_survives_a_crash(start_bench):
    limits = {"max_on_s": 8, "max_duty": 0.015, "duty_window_s": 600}
    bench, client, _ = start_bench(ring=False, settings={"devices": {"yoke": limits}})
    assert client.look().error is None
    assert "duty limit" in client.look().error
    os.kill(bench.service.pid, signal.SIGKILL)
    bench.service.join()
    bench.start_service()
    with bench.connect() as new_client:
        wait_until_ready(new_client)
        last_change_ns = bench.supplies["yoke"].changed_ns
        assert "duty limit" in new_client.look().error
    assert bench.supplies["yoke"].changed_ns == last_change_ns


def test_identical_supplies_that_swap_ports_get_the_correct_currents(start_bench, scan_until_found):
    bench, client, robot = start_bench([SLOT], settings={"devices": IDENTICAL_SUPPLIES})
    yoke, ring_coil = bench.supplies["yoke"], bench.supplies["ring_coil"]
    with Witness(client) as witness:
        swapped_s = time.monotonic()
        yoke.swap_names_with(ring_coil)
        witness.wait_for(lambda health: "coil_off" in health.why_not, swapped_s)
        is_healthy = lambda health: is_yoke_off(health) and health.why_not in ([], ["no_background"])  # noqa: E731
        witness.wait_for(is_healthy, time.monotonic())
    assert (yoke.coil_current_a(), ring_coil.coil_current_a()) == pytest.approx((0, 0.2), abs=0.002)
    assert b"ISET1:0.200" not in yoke.received
    scan_until_found(client, robot, 180)
    assert robot.look_at(SLOT.x_mm, SLOT.y_mm, 150).defect_id == 1
    assert ring_coil.coil_current_a() == pytest.approx(0.2, abs=0.002)
    bench.close()
    assert not (yoke.output_on or ring_coil.output_on)


def test_indistinguishable_supplies_are_never_energised():
    with (
        run_bench(settings={"devices": {"ring_coil": {"current_a": 0.2}}}) as bench,
        bench.connect() as client,
        Witness(client) as witness,
    ):
        witness.wait_for(
            lambda health: "could be either" in (health.devices["yoke"].detail or ""), time.monotonic()
        )
        with pytest.raises(Refused):
            client.look()
        assert [supply.changed_ns for supply in bench.supplies.values()] == [0, 0]


@pytest.mark.parametrize(
    "devices",
    [
        {"ring": {"chip": "hmc5883l"}, "yoke": {"driver": "scpi"}},
        {
            "ring": {
                "kernel_buses": [f"emulated-channel-{channel}" for channel in range(8)],
                "offset_mm": (10, 0),
            }
        },
    ],
    ids=["hmc5883l and scpi", "kernel buses and an offset"],
)
def test_other_devices_find_and_look_at_a_defect(start_bench, scan_until_found, devices):
    _, client, robot = start_bench([SLOT], settings={"devices": devices})
    scan_until_found(client, robot, 180)
    image = robot.look_at(SLOT.x_mm, SLOT.y_mm, 150)
    result = client.end_job()
    (defect,) = result.defects
    assert unaccounted([SLOT], result.defects, result.coverage) == []
    assert (image.defect_id, defect.side, defect.angle_deg) == (defect.id, "near", pytest.approx(60, abs=5))
    assert defect.depth_mm == pytest.approx(1, abs=0.25)


def test_chip_too_noisy_for_the_model_inspects_nothing(start_bench):
    _, client, robot = start_bench(optic=False, settings={"devices": {"ring": {"chip": "mlx90393"}}})
    robot.move_to(200, 0)
    result = client.end_job()
    assert (result.defects, result.coverage.inspected_mm2) == ([], 0)
    assert "noisy" in {gap.reason for gap in result.coverage.gaps}
