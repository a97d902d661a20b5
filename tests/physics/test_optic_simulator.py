import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import Film, SimulatedCamera
from inspector_models.rig import load_reference_rig

RIG = load_reference_rig().optic
CAMERA = SimulatedCamera(RIG, seed=0, shape_px=(200, 200), um_per_px=60)
SLOT = load_stock_response("rectangle")


def test_upstream_side_of_a_slot_is_bright():
    vertical_slot = [(SLOT, 0, 0, 90)]
    ratio = CAMERA.render(vertical_slot, 0, 0.3) / CAMERA.render(vertical_slot, 0, 0)
    assert np.median(ratio[80:120, 90:97]) > 1.05 > 0.95 > np.median(ratio[80:120, 103:110])


@given(st.floats(0, 360), st.floats(0, 360))
def test_rotating_flaw_and_yoke_together_rotates_the_image_counter_clockwise(angle_deg, direction_deg):
    flaw = load_stock_response("combination")
    original = CAMERA.compute_leakage_mt((flaw, 1, 0, angle_deg), direction_deg, 0.3)
    rotated = CAMERA.compute_leakage_mt((flaw, 0, 1, angle_deg + 90), direction_deg + 90, 0.3)
    np.testing.assert_allclose(rotated, np.rot90(original), atol=0.02 * np.abs(original).max())


def test_field_along_a_slot_leaks_less_than_a_field_across_it():
    across, along = (
        CAMERA.compute_leakage_mt((SLOT, 0, 0, 90), direction_deg, 0.3) for direction_deg in (0, 90)
    )
    assert np.abs(along).sum() < 0.3 * np.abs(across).sum()


@given(st.integers(0, 1000))
def test_film_is_linear_in_a_weak_field_and_saturates_in_a_strong_field(seed):
    film = Film.draw(0.6, 20, np.random.default_rng(seed))
    assert film.compute_magnetisation(np.array([-30, 0.06, 30])) == pytest.approx([-1, 0.1, 1], abs=0.002)
