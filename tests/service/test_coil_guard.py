"""The coil guard, with its I/O loop and the real coil driver, on a virtual clock and without processes."""

import math
from bisect import bisect_right
from collections import deque
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from inspector.config.devices import RingCoilDevice, YokeDevice
from inspector.errors import ServiceError
from inspector.service.coils.duty_cycle import DutyCycleLimiter
from inspector.service.coils.guard import TRANSITIONS, CoilGuard, GuardState
from inspector.service.coils.lease import CoilLease
from inspector.service.ipc.messages import CoilReport, Heartbeat, Lease, ResetSensors
from inspector.service.workers.coil_guard import CoilGuardLoop
from inspector_drivers.emulated.clock import use_virtual_clock
from inspector_drivers.errors import DeviceError
from inspector_drivers.supplies.coil import Coil

YOKE = YokeDevice(port="none")
RING_COIL = RingCoilDevice(port="none", current_a=0.2)
LEASE_S = 0.5  # as the manual states it, and deliberately not imported
EXCHANGE_S, FAILED_EXCHANGE_S = 0.02, 0.3
RESISTANCE_OHM = 40.0


class Exchange(NamedTuple):
    t_s: float
    command: str
    value: object = None


class ScriptedSupply:
    """Logs every exchange. Each of `faults` is (name, start_s, end_s): silent, open_coil or switched_on."""

    def __init__(self, clock, faults, is_on):
        self.clock, self.faults, self.is_on = clock, faults, is_on
        self.limits = {"A": 0.0, "V": 0.0}
        self.exchanges = []

    def has_fault(self, name):
        now_s = self.clock.monotonic()
        return any(fault == name and start_s <= now_s < end_s for fault, start_s, end_s in self.faults)

    def log_exchange(self, command, value=None):
        self.exchanges.append(Exchange(self.clock.monotonic(), command, value))
        is_silent = self.has_fault("silent")
        self.is_on |= self.has_fault("switched_on")
        self.clock.now_ns += round(1e9 * (FAILED_EXCHANGE_S if is_silent else EXCHANGE_S))
        if is_silent:
            raise DeviceError("no reply", code="test_silence")

    def identity(self):
        self.log_exchange("identity")
        return "scripted"

    def set_limit(self, unit, value):
        self.log_exchange(f"set_{unit}", value)
        self.limits[unit] = value

    def limit(self, unit):
        self.log_exchange("limit")
        return self.limits[unit]

    def measure(self, unit):
        self.log_exchange("measure")
        if self.is_on and self.has_fault("open_coil"):
            return 0.0 if unit == "A" else self.limits["V"]
        return self.is_on * self.limits["A"] * (1 if unit == "A" else RESISTANCE_OHM)

    def set_output(self, on):
        self.log_exchange("on" if on else "off")
        self.is_on = on

    def output_on(self):
        self.log_exchange("output_on")
        return self.is_on

    def close(self):
        pass


class ScriptedChannel:
    """Delivers each (t_s, message) of `schedule` at its time, and requests a stop at `stop_s`."""

    process_name = "yoke"

    def __init__(self, clock, schedule, stop_s):
        self.clock, self.schedule, self.stop_s = clock, deque(schedule), stop_s
        self.statuses = []

    def receive_pending(self, timeout_s):
        next_s = self.schedule[0][0] if self.schedule else math.inf
        self.clock.now_ns += math.ceil(1e9 * min(timeout_s, max(next_s - self.clock.monotonic(), 0)))
        messages = []
        while self.schedule and self.schedule[0][0] <= self.clock.monotonic():
            messages.append(self.schedule.popleft()[1])
        return messages

    def is_running(self):
        return self.clock.monotonic() < self.stop_s

    def send_status(self, status, _interval_ns):
        self.statuses.append((self.clock.monotonic(), status))


def schedule_leases(requests):
    """Returns the leases that the main process sends for each (t_s, current_a) of `requests`."""
    schedule, now = [], SimpleNamespace(t_s=0)
    channel = SimpleNamespace(send_message=lambda _, lease: schedule.append((now.t_s, lease)))
    lease = CoilLease(channel, "yoke", clock_ns=lambda: round(1e9 * now.t_s))
    for now.t_s, current_a in requests:
        lease.request_current(current_a)
    return schedule


def repeat_request(current_a, start_s, end_s):
    return [(start_s + 0.1 * tick, current_a) for tick in range(round(10 * (end_s - start_s)) + 1)]


class Simulation:
    def __init__(self, jobs_dir, schedule, stop_s, faults=(), device=YOKE, is_on=False):
        with use_virtual_clock() as clock:
            clock.now_ns = 0
            self.supply = ScriptedSupply(clock, faults, is_on)
            self.channel = ScriptedChannel(clock, schedule, stop_s)
            loop = CoilGuardLoop(
                self.channel, device, jobs_dir, lambda wrap: Coil(wrap(self.supply)), clock.monotonic_ns
            )
            try:
                self.outcome = loop.run_steps()
            except ServiceError as error:
                self.outcome = error

    def list_times_s(self, command):
        return [exchange.t_s for exchange in self.supply.exchanges if exchange.command == command]

    def find_switch_off_s(self):
        (switch_on_s,) = self.list_times_s("on")
        return next(t_s for t_s in self.list_times_s("off") if t_s > switch_on_s)

    def list_statuses(self, status_type, start_s=0, end_s=math.inf):
        statuses = self.channel.statuses
        return [
            status for t_s, status in statuses if isinstance(status, status_type) and start_s <= t_s < end_s
        ]

    def get_report(self, t_s):
        return self.list_statuses(CoilReport, end_s=t_s)[-1]


@pytest.mark.parametrize("device", [YOKE, RING_COIL], ids=["yoke", "ring_coil"])
def test_output_is_switched_off_half_a_second_after_the_last_renewal(tmp_path, device):
    simulation = Simulation(tmp_path, schedule_leases(repeat_request(0.2, 1, 3)), stop_s=20, device=device)
    assert simulation.get_report(3.4)[2:5] == ("on", 0.2, None)
    assert 3 + LEASE_S <= simulation.find_switch_off_s() <= 3 + LEASE_S + EXCHANGE_S
    assert simulation.get_report(4).state == "off"
    assert "lease expired" in simulation.get_report(4).refusal


def test_renewing_an_expired_lease_does_not_switch_on_but_a_new_lease_does(tmp_path):
    requests = [(1, 0.2), *repeat_request(0.2, 3, 5), (5.1, 0), *repeat_request(0.2, 6, 7)]
    switch_on_times_s = Simulation(tmp_path, schedule_leases(requests), stop_s=8).list_times_s("on")
    assert switch_on_times_s == pytest.approx([1.1, 6.1], abs=0.1)


def test_lease_that_expired_in_the_queue_switches_nothing_on(tmp_path):
    simulation = Simulation(tmp_path, [(2, Lease(token=2, current_a=0.2, expires_ns=10**9))], stop_s=3)
    assert simulation.list_times_s("on") == []


def test_on_time_limit_applies_to_the_yoke_and_not_to_the_ring_coil(tmp_path):
    schedule = schedule_leases(repeat_request(0.2, 1, 12))
    yoke = Simulation(tmp_path, schedule, stop_s=12)
    assert yoke.find_switch_off_s() == pytest.approx(1 + YOKE.max_on_s, abs=2 * EXCHANGE_S)
    assert "max_on_s" in yoke.get_report(11).refusal
    assert Simulation(tmp_path, schedule, stop_s=12, device=RING_COIL).find_switch_off_s() >= 12


@pytest.mark.parametrize("earlier_requests", [[], repeat_request(0.2, 1, 1.9)], ids=["off", "on"])
def test_excessive_current_is_refused_and_never_set(tmp_path, earlier_requests):
    simulation = Simulation(tmp_path, schedule_leases(earlier_requests + repeat_request(0.5, 2, 4)), stop_s=4)
    assert all(value <= 0.2 for _, command, value in simulation.supply.exchanges if command == "set_A")
    assert simulation.get_report(2.5).state == "off"
    assert "limit of 0.45 A" in simulation.get_report(2.5).refusal


def test_current_is_adjusted_without_switching_and_ramped_down_on_release(tmp_path):
    requests = [*repeat_request(0.1, 1, 1.9), *repeat_request(0.45, 2, 3.9), (4, 0)]
    simulation = Simulation(tmp_path, schedule_leases(requests), stop_s=6)
    assert [simulation.get_report(t_s)[2:4] for t_s in (1.9, 2.1, 3.9, 5.9)] == [
        ("on", 0.1),
        ("unknown", 0.45),
        ("on", 0.45),
        ("off", 0),
    ]
    assert 3.8 < simulation.get_report(4).read_back_ns / 1e9 < 4
    ramp_a = [value for t_s, command, value in simulation.supply.exchanges if command == "set_A" and t_s > 4]
    assert ramp_a and all(higher_a > lower_a for higher_a, lower_a in pairwise([0.45, *ramp_a]))
    assert simulation.find_switch_off_s() > simulation.list_times_s("set_A")[-1]


def test_duty_limit_refuses_the_next_lease(tmp_path):
    device = YokeDevice(port="none", max_on_s=4, max_duty=0.125, duty_window_s=40)
    requests = [*repeat_request(0.2, 1, 3), (3.1, 0), *repeat_request(0.2, 5, 6)]
    simulation = Simulation(tmp_path, schedule_leases(requests), stop_s=6, device=device)
    assert len(simulation.list_times_s("on")) == 1
    assert "duty limit" in simulation.get_report(6).refusal
    assert DutyCycleLimiter(tmp_path, device).compute_cooldown_s(6) == 37


def test_yoke_stays_off_if_its_on_time_cannot_be_recorded(tmp_path):
    simulation = Simulation(tmp_path / "absent", schedule_leases(repeat_request(0.2, 1, 2)), stop_s=2)
    assert simulation.list_times_s("on") == []
    assert "cannot be recorded" in simulation.get_report(2).refusal


def test_open_coil_ends_the_lease_and_stays_a_warning_until_current_flows_again(tmp_path):
    requests = [*repeat_request(0.2, 1, 4), (4.1, 0), *repeat_request(0.2, 5, 6)]
    simulation = Simulation(tmp_path, schedule_leases(requests), stop_s=6, faults=[("open_coil", 2, 3)])
    (fault,) = simulation.list_statuses(Heartbeat, end_s=5)[-1].warnings
    assert fault.expected == "0.200 A"
    assert simulation.get_report(4)[2:5] == ("off", 0, str(fault))
    assert simulation.get_report(6).state == "on"
    assert simulation.list_statuses(Heartbeat, end_s=6)[-1] == Heartbeat("yoke")


def test_silent_supply_is_never_reported_off_and_is_switched_off_once_it_answers(tmp_path):
    schedule = schedule_leases(repeat_request(0.2, 1, 14))
    simulation = Simulation(tmp_path, schedule, stop_s=14, faults=[("silent", 2, 10)])
    assert {report.state for report in simulation.list_statuses(CoilReport, 2.35, 10)} == {"unknown"}
    assert any(fault.coil_may_be_on for fault in simulation.list_statuses(Heartbeat, end_s=10)[-1].errors)
    assert simulation.get_report(12).state == "off"
    assert len(simulation.list_times_s("on")) == 1


def test_output_that_is_on_without_a_lease_is_switched_off(tmp_path):
    simulation = Simulation(tmp_path, [], stop_s=3, faults=[("switched_on", 1, 1.1)], is_on=True)
    assert simulation.supply.exchanges[0].command == "off"
    assert any(1 < t_s < 1.2 for t_s in simulation.list_times_s("off"))
    codes = {fault.code for heartbeat in simulation.list_statuses(Heartbeat) for fault in heartbeat.errors}
    assert codes == {"supply_on_without_lease"}


@pytest.mark.parametrize(
    ("silent_until_s", "expected_outcome"),
    [(0, GuardState.STOPPED), (5.5, GuardState.STOPPED), (99, GuardState.STOP_FAILED)],
)
def test_stop_succeeds_only_with_the_output_read_back_as_off(tmp_path, silent_until_s, expected_outcome):
    schedule = schedule_leases(repeat_request(0.2, 1, 9))
    simulation = Simulation(tmp_path, schedule, stop_s=2, faults=[("silent", 2, silent_until_s)])
    assert simulation.find_switch_off_s() <= 2 + FAILED_EXCHANGE_S
    assert simulation.outcome is expected_outcome
    assert simulation.supply.is_on == (expected_outcome is GuardState.STOP_FAILED)


def test_unknown_message_is_an_error_and_switches_the_output_off(tmp_path):
    schedule = [*schedule_leases(repeat_request(0.2, 1, 2)), (2.1, ResetSensors(1))]
    simulation = Simulation(tmp_path, schedule, stop_s=9)
    assert simulation.outcome.code == "unknown_message"
    assert simulation.find_switch_off_s() <= 2.1 + EXCHANGE_S
    assert simulation.get_report(9).state == "unknown"


def test_every_state_is_final_or_has_transitions():
    assert set(GuardState) - set(TRANSITIONS) == {GuardState.STOPPED, GuardState.STOP_FAILED}
    assert CoilGuard("yoke", 0.45, 8, lambda: 0).coil_state == "unknown"


# Each step is a pause, then a current that is renewed for a duration.
LEASE_STEPS = st.lists(
    st.tuples(st.floats(0, 1.5), st.sampled_from([0, 0.1, 0.2, 0.45, 0.6]), st.floats(0, 1.5)),
    min_size=1,
    max_size=8,
)
FAULT_STEPS = st.lists(
    st.tuples(st.sampled_from(["silent", "open_coil", "switched_on"]), st.floats(0, 10), st.floats(0, 2)),
    max_size=4,
)


@seed(13)
@settings(max_examples=150)
@example(lease_steps=[(1, 0.2, 1)], fault_steps=[], stop_delay_s=5)
@given(lease_steps=LEASE_STEPS, fault_steps=FAULT_STEPS, stop_delay_s=st.floats(-2, 5))
def test_output_is_commanded_off_once_the_lease_has_expired_whatever_the_events(
    tmp_path_factory, lease_steps, fault_steps, stop_delay_s
):
    requests, end_s = [], 0
    for pause_s, current_a, duration_s in lease_steps:
        requests += repeat_request(current_a, end_s + pause_s, end_s + pause_s + duration_s)
        end_s = requests[-1][0]
    faults = [(name, start_s, start_s + duration_s) for name, start_s, duration_s in fault_steps]
    jobs_dir = tmp_path_factory.mktemp("jobs")
    simulation = Simulation(jobs_dir, schedule_leases(requests), end_s + stop_delay_s, faults)

    request_times_s = [t_s for t_s, _ in requests]
    on_since_s = previous_s = None
    for t_s, command, value in simulation.supply.exchanges:
        if on_since_s is not None:  # the guard never pauses with the output on
            assert t_s - previous_s <= FAILED_EXCHANGE_S + 1e-6
        previous_s = t_s
        if command == "off":
            on_since_s = None
        elif command == "on" or on_since_s is not None:
            on_since_s = t_s if on_since_s is None else on_since_s
            received = requests[: bisect_right(request_times_s, t_s)]
            releases_s = [sent_s for sent_s, current_a in received if not current_a and sent_s > on_since_s]
            if releases_s:  # a released lease leaves time to ramp down
                assert command != "on" and t_s - releases_s[0] < 3
            else:
                sent_s, current_a = received[-1]
                assert t_s <= sent_s + LEASE_S + 1e-6 and 0 < current_a <= YOKE.max_current_a
        assert command != "set_A" or value <= YOKE.max_current_a
    assert on_since_s is None
