import pytest

from inspector.pipeline.odometry import MapPose, Odometry

NS_PER_MS = 1_000_000


def build_odometry(*timed_poses):
    """Each pose is t_ms, frame, x_mm, y_mm and heading_deg."""
    odometry = Odometry()
    for t_ms, *pose in timed_poses:
        assert odometry.add_pose(t_ms * NS_PER_MS, MapPose(*pose))
    return odometry


def test_interpolation_takes_the_shorter_rotation():
    pose = build_odometry((0, 0, 0, 0, 350), (50, 0, 5, -10, 10)).interpolate_pose(40 * NS_PER_MS)
    assert (pose.x_mm, pose.y_mm, pose.heading_deg % 360) == pytest.approx((4, -8, 6))


def test_extrapolation_is_limited_to_the_maximum_pose_gap():
    odometry = build_odometry((0, 0, 0, 0, 0), (50, 0, 5, 0, 0))
    assert odometry.interpolate_pose(120 * NS_PER_MS).x_mm == pytest.approx(12)
    assert odometry.interpolate_pose(600 * NS_PER_MS) is None


@pytest.mark.parametrize("second_pose", [(50, 1, 5, 0, 0), (900, 0, 5, 0, 0)], ids=["new frame", "long gap"])
def test_there_is_no_pose_across_a_discontinuity(second_pose):
    assert build_odometry((0, 0, 0, 0, 0), second_pose).interpolate_pose(25 * NS_PER_MS) is None


def test_there_is_no_pose_before_the_first():
    assert build_odometry((5000, 0, 0, 0, 0), (5050, 0, 5, 0, 0)).interpolate_pose(4900 * NS_PER_MS) is None


def test_an_out_of_order_pose_is_ignored():
    odometry = build_odometry((0, 0, 0, 0, 0), (50, 0, 5, 0, 0))
    assert not odometry.add_pose(20 * NS_PER_MS, MapPose(0, 99, 0, 0))
    assert odometry.interpolate_pose(20 * NS_PER_MS).x_mm == pytest.approx(2)


def test_an_instruments_offset_rotates_with_the_robot():
    assert MapPose(0, 10, 20, 90).apply_offset((5, 1))[1:3] == pytest.approx((9, 25))


def test_there_is_no_pose_during_a_jump():
    steady_poses = [(50 * index, 0, 3 * index, 0, 0) for index in range(6)]
    odometry = build_odometry(*steady_poses, (300, 0, 58, 0, 0), (350, 0, 21, 0, 0), (400, 0, 24, 0, 0))
    poses = [odometry.interpolate_pose(t_ms * NS_PER_MS) for t_ms in (225, 275, 325, 375)]
    assert [pose is None for pose in poses] == [False, True, True, False]


def test_a_constant_high_speed_is_not_a_jump():
    odometry = build_odometry(*[(50 * index, 0, 15 * index, 0, 0) for index in range(8)])
    assert odometry.interpolate_pose(325 * NS_PER_MS).x_mm == pytest.approx(97.5)
