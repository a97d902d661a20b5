"""The magneto-optic solver against profiles from an independent solver, and against the shipped responses."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from inspector_models.flaw import STOCK_FLAWS, Flaw
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.rig import load_reference_rig
from inspector_models.solver.optic import solve_optic_response

FIELDS_A_PER_M = {"across": (600, 0), "along": (0, 600)}
SPECIMENS = {
    "A2": Flaw("semioval", 6.37, 0.5, 2),
    "B1": Flaw("rectangle", 7, 0.5, 1),
    "B3": Flaw("rectangle", 7, 0.5, 3),
    "C": Flaw("combination", 7, 0.5, 3),
    "D": Flaw("triangle", 7, 0.5, 3),
    "E2": Flaw("hole", 0.5, 0.5, 2),
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_profiles_match_the_reference_within_3_percent_of_each_peak(name, shared_directory):
    profiles = defaultdict(list)
    with (shared_directory / "reference/mo/reference_profiles.csv").open() as file:
        for row in csv.DictReader(file):
            if row["specimen"] == name:
                profiles[row["field"]].append([float(row[key]) for key in ("x_mm", "y_mm", "bz_mT")])
    assert set(profiles) == set(FIELDS_A_PER_M)

    response = solve_optic_response(SPECIMENS[name], load_reference_rig().optic).continue_upward(0.25)
    for field, rows in profiles.items():
        xy_mm, expected_mt = np.array(rows)[:, :2], np.array(rows)[:, 2]
        grid_mt = response.compute_bz_mt(np.array(FIELDS_A_PER_M[field]))
        actual_mt = map_coordinates(grid_mt, response.compute_grid_position(xy_mm).T[::-1])
        relative_error = np.abs(actual_mt - expected_mt).max() / np.abs(expected_mt).max()
        print(f"{name}, field {field}: {relative_error:.2%} of the peak")
        assert relative_error < 0.03


def test_shipped_response_matches_the_solver():
    rig = load_reference_rig()
    plate = {"plate_thickness_mm": rig.ring.plate_thickness_mm, "plate_mu_r": rig.ring.plate_mu_r}
    solved = solve_optic_response(
        STOCK_FLAWS["triangle"], rig.optic.model_copy(update=plate)
    ).continue_upward(0.25)
    shipped = load_stock_response("triangle").continue_upward(0.25).bz_ut_per_a_per_m
    assert np.abs(solved.bz_ut_per_a_per_m - shipped).max() < 0.01 * np.abs(shipped).max()
