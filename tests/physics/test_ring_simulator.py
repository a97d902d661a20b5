"""The ring's simulator on the shipped responses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import STOCK_FLAWS
from inspector_models.physics.ring.response import load_stock_flaw, load_stock_head
from inspector_models.physics.ring.simulator import RingSimulator

SIMULATOR = RingSimulator(load_stock_head(), 200.0, 0.0)
EARTH_UT = np.array([20.0, -25.0, 38.0])
NO_AMBIENT = np.zeros(3)

flaw_names = st.sampled_from(sorted(STOCK_FLAWS.keys() - {"crack"}))
positions_mm = st.tuples(st.floats(-15, 15), st.floats(-15, 15))
angles_deg = st.floats(-360, 360)
fields_ut = st.tuples(*[st.floats(-60, 60)] * 3).map(np.array)


def simulate_flaw_ut(name, position_mm, angle_deg, pose=(0, 0, 0), ambient_ut=NO_AMBIENT, current_factor=1.0):
    poses = np.array([pose], dtype=float)
    return SIMULATOR.compute_flaw_field_ut(
        load_stock_flaw(name), *position_mm, angle_deg, poses, ambient_ut, current_factor
    )[0]


def simulate_background_ut(
    liftoff_mm=0.0, tilt_deg=(0, 0), current_factor=1.0, ambient_ut=NO_AMBIENT, simulator=SIMULATOR
):
    conditions = (
        np.array([value], dtype=float) for value in (liftoff_mm, tilt_deg, current_factor, ambient_ut)
    )
    return simulator.compute_background_ut(*conditions)[0]


def rotate_about_z(vector, angle_deg):
    return np.append(rotate_vectors(vector[:2], angle_deg), vector[2])


def test_background_matches_the_reference(shared_directory):
    table = np.loadtxt(shared_directory / "reference/ring/background.csv", delimiter=",", skiprows=1)
    simulators = {mu_r: RingSimulator(load_stock_head(), mu_r, 0.0) for mu_r in set(table[:, 0])}
    actual_ut = np.array([simulate_background_ut(row[1], simulator=simulators[row[0]]) for row in table])
    error_ut = np.abs(actual_ut - table[:, None, 4:]).max()
    print(f"error {error_ut:.2f} µT")
    assert error_ut < 0.5


def test_shallow_slot_matches_the_reference(shared_directory):
    path = shared_directory / "reference/ring/reference_lines.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=[0, *range(8, 34)])
    rows = table[table[:, 0] == 1]
    actual_ut = [simulate_flaw_ut("shallow", (0, 0), 90, pose=(*row[1:3], 0)).ravel() for row in rows]
    assert np.abs(actual_ut - rows[:, 3:]).max() < 0.02 * np.abs(rows[:, 3:]).max()


@given(flaw_names, positions_mm, angles_deg, fields_ut)
def test_rotating_the_flaw_by_45_degrees_renumbers_the_sensors(name, position_mm, angle_deg, ambient_ut):
    original_ut = simulate_flaw_ut(name, position_mm, angle_deg, ambient_ut=ambient_ut)
    rotated_ut = simulate_flaw_ut(
        name, rotate_vectors(position_mm, 45), angle_deg + 45, ambient_ut=rotate_about_z(ambient_ut, 45)
    )
    np.testing.assert_allclose(rotated_ut, np.roll(original_ut, 1, axis=0), atol=1e-4)


@given(flaw_names, positions_mm, angles_deg, positions_mm, angles_deg, fields_ut)
def test_readings_are_invariant_under_a_rigid_transform(
    name, position_mm, angle_deg, shift_mm, heading_deg, ambient_ut
):
    transformed_ut = simulate_flaw_ut(
        name,
        rotate_vectors(position_mm, heading_deg) + shift_mm,
        angle_deg + heading_deg,
        (*shift_mm, heading_deg),
        rotate_about_z(ambient_ut, heading_deg),
    )
    np.testing.assert_allclose(
        transformed_ut, simulate_flaw_ut(name, position_mm, angle_deg, ambient_ut=ambient_ut), atol=1e-4
    )


@given(flaw_names, positions_mm, angles_deg)
def test_mirrored_flaw_gives_mirrored_readings(name, position_mm, angle_deg):
    x_mm, y_mm = position_mm
    mirrored_ut = simulate_flaw_ut(name, (x_mm, -y_mm), -angle_deg)[-np.arange(8)] * [-1, 1, 1]
    original_ut = simulate_flaw_ut(name, position_mm, angle_deg)
    # The poles are not placed symmetrically, so this also tests how well they represent the flaw.
    np.testing.assert_allclose(mirrored_ut, original_ut, atol=0.02 + 0.01 * np.abs(original_ut).max())


@given(flaw_names, positions_mm, st.floats(-2, 2), fields_ut)
def test_coil_and_ambient_fields_superpose(name, position_mm, current_factor, ambient_ut):
    sum_ut = current_factor * simulate_flaw_ut(name, position_mm, 30) + simulate_flaw_ut(
        name, position_mm, 30, ambient_ut=ambient_ut, current_factor=0
    )
    np.testing.assert_allclose(
        simulate_flaw_ut(name, position_mm, 30, ambient_ut=ambient_ut, current_factor=current_factor),
        sum_ut,
        atol=1e-4,
    )


def test_batch_equals_individual_poses():
    poses = np.random.default_rng(0).uniform([-70, -12, 0], [70, 12, 360], (150, 3))
    batch_ut = SIMULATOR.compute_flaw_field_ut(load_stock_flaw("triangle"), 1, 2, 30, poses, EARTH_UT)
    individual_ut = [simulate_flaw_ut("triangle", (1, 2), 30, pose, EARTH_UT) for pose in poses]
    np.testing.assert_allclose(batch_ut, individual_ut, atol=1e-4)


def test_angle_points_to_the_deep_end_of_a_stepped_slot():
    # The slot lies across the first sensor's radius, with each end in turn under that sensor.
    deep_end_ut, shallow_end_ut = (
        np.abs(simulate_flaw_ut("combination", (10, y_mm), 90)).max() for y_mm in (-2, 2)
    )
    assert deep_end_ut > 1.5 * shallow_end_ut


def test_signal_tapers_continuously_to_zero():
    poses = np.outer(np.arange(35, 70, 0.1), [1, 0, 0])
    field_ut = SIMULATOR.compute_flaw_field_ut(
        load_stock_flaw("combination"), 0, 0, 90, poses, np.array([50.0, 0, 0])
    )
    assert np.abs(field_ut[0]).max() > 0.01
    assert np.abs(np.diff(field_ut, axis=0)).max() < 0.02 * np.abs(field_ut).max()
    assert not field_ut[poses[:, 0] >= SIMULATOR.signal_radius_mm].any()


@given(st.floats(-0.35, 0.7), st.floats(-1, 1), st.floats(-1, 1), fields_ut)
def test_rotating_tilt_and_ambient_by_45_degrees_renumbers_the_sensors(
    liftoff_mm, about_x_deg, about_y_deg, ambient_ut
):
    original_ut = simulate_background_ut(liftoff_mm, (about_x_deg, about_y_deg), ambient_ut=ambient_ut)
    rotated_ut = simulate_background_ut(
        liftoff_mm, rotate_vectors((about_x_deg, about_y_deg), 45), ambient_ut=rotate_about_z(ambient_ut, 45)
    )
    np.testing.assert_allclose(rotated_ut, np.roll(original_ut, 1, axis=0), atol=1e-9)


def test_rod_concentrates_the_ambient_field_less_than_an_infinite_rod():
    rig = load_stock_head().rig
    infinite_rod_gain = (rig.rod_diameter_mm / 2 / rig.sensor_radius_mm) ** 2
    field_ut = simulate_background_ut(current_factor=0, ambient_ut=(1, 0, 0))
    assert 1 < -field_ut[0, 1] < 1 + infinite_rod_gain  # upstream, where y points against the field
    assert 1 - infinite_rod_gain < -field_ut[2, 0] < 1  # at the side, where x points against it


@pytest.mark.parametrize("liftoff_mm", [-0.45, 3.0, np.nan])
def test_liftoff_outside_the_solved_range_is_rejected(liftoff_mm):
    with pytest.raises(ValueError, match=r"liftoff_mm is .* solved from -0\.4 to 1\.5"):
        simulate_background_ut(liftoff_mm)


def test_permeability_outside_the_solved_range_is_rejected():
    with pytest.raises(ValueError, match="mu_r is 50, but the head was solved from 80 to 600"):
        RingSimulator(load_stock_head(), 50.0, 0.0)


@pytest.mark.parametrize("changed_fields", [{"mu_r": 300.0}, {"plate_thickness_mm": 4.0}])
def test_flaw_solved_for_another_plate_is_rejected(changed_fields):
    with pytest.raises(ValueError, match="this plate is 2 mm of mu_r 200"):
        SIMULATOR.compute_flaw_field_ut(
            replace(load_stock_flaw("far"), **changed_fields), 0, 0, 0, np.zeros((1, 3)), NO_AMBIENT
        )
