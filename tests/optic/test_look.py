import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.optic.look import LOOK_TIMEOUT_NS, LookSequence, LookState

EVENTS = {
    "pose": lambda look: look.handle_pose(0, 10, 20, 0),
    "translated pose": lambda look: look.handle_pose(0, 12, 20, 0),
    "frame": LookSequence.handle_frame,
    "current": LookSequence.handle_current_reached,
    "saturated frame": lambda look: look.handle_frame(is_last=True),
    "rotated pose": lambda look: look.handle_pose(0, 10, 20, 5),
    "timeout": lambda look: [look.check_timeout(t_ns) for t_ns in (0, LOOK_TIMEOUT_NS + 1)],
}
event_lists = st.lists(st.sampled_from(list(EVENTS)))


def run_events(*events):
    look = LookSequence("id", direction_deg=90, currents_a=[0.1, 0.2, 0.4], requested_ns=0)
    for event in events:
        EVENTS[event](look)
    return look


def test_current_rises_in_steps_after_the_yoke_off_frame():
    events = ["pose", "frame", *["current", "frame"] * 3]
    currents_a = [run_events(*events[:count]).current_a for count in range(9)]
    assert currents_a == [0, 0, 0.1, 0.1, 0.2, 0.2, 0.4, 0.4, 0.4]
    assert run_events(*events).state is LookState.CONFIRMING


def test_current_stops_rising_when_the_film_saturates():
    look = run_events("pose", "frame", "current", "frame", "current", "saturated frame")
    assert (look.state, look.current_a) == (LookState.CONFIRMING, 0.2)


def test_frame_before_the_current_is_reached_is_ignored():
    assert run_events("pose", "frame", "frame").state is LookState.ENERGISING


@pytest.mark.parametrize("event", ["translated pose", "rotated pose"])
def test_robot_motion_fails_the_look(event):
    image = run_events("pose", "frame", event).build_failure_message()
    assert (image.shape, image.error, image.x_mm) == ("unknown", "the robot moved during the look", 10)


@given(event_lists, event_lists)
def test_current_stays_zero_after_a_timeout(earlier_events, later_events):
    assert not run_events(*earlier_events, "timeout", *later_events).current_a


def test_late_pose_that_shows_motion_during_the_last_frame_fails_the_look():
    look = run_events("pose", "frame", "current", "saturated frame", "translated pose")
    assert look.state is LookState.FAILED
