"""The incremental map, compared with a direct implementation of the ring paper's equation 6."""

from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inspector.ring.mapping.cell_map import CellMap
from inspector.ring.readings import Reason, make_readings
from inspector_models.tensor_layouts import P_ANGLE, P_DEFECT, P_DEPTH

position_lists = st.lists(
    st.tuples(st.integers(0, 1), st.floats(-4, 4), st.floats(-3, 3)), min_size=1, max_size=80
)


def build_classified_readings(positions):
    """Return readings with random probabilities. Each position is frame, x_mm and y_mm."""
    rng = np.random.default_rng(0)
    positions, count = np.array(positions, dtype=float), len(positions)
    poses = np.column_stack([positions[:, 1:], np.zeros(count)])
    readings = make_readings(np.arange(count), poses, np.zeros((count, 24)), positions[:, 0])
    readings["p"][:, P_DEFECT] = rng.random(count)
    readings["p"][:, P_ANGLE] = rng.dirichlet(np.ones(8), count)
    readings["p"][:, P_DEPTH] = rng.dirichlet(np.ones(4), count)
    return readings


def apply_equation_6(readings):
    cells = defaultdict(list)
    for reading in readings:
        cells[(reading["frame"], *np.floor(reading["xy_mm"] + 0.5))].append(reading["p"])
    smoothed = {}
    for frame, x_mm, y_mm in cells:
        neighbours = [
            key for key in cells if key[0] == frame and max(abs(key[1] - x_mm), abs(key[2] - y_mm)) <= 1
        ]
        total = np.sum([np.mean(cells[key], axis=0) for key in neighbours], axis=0)
        defect_and_sound = np.array([total[P_DEFECT], len(neighbours) - total[P_DEFECT]])
        groups = [group / group.sum() for group in (defect_and_sound, total[P_ANGLE], total[P_DEPTH])]
        smoothed[frame, x_mm, y_mm] = np.concatenate([groups[0][:1], *groups[1:]])
    return smoothed


@given(position_lists, st.integers(1, 20))
def test_the_incremental_changes_add_up_to_the_full_update(positions, chunk_size):
    readings, cell_map, actual = build_classified_readings(positions), CellMap(), {}
    for start in range(0, len(readings), chunk_size):
        cell_map.add_readings(readings[start : start + chunk_size])
        changes = cell_map.pop_changes()
        actual.update(zip(map(tuple, changes.keys.tolist()), changes.smoothed_probabilities, strict=True))
    expected = apply_equation_6(readings)
    assert actual.keys() == expected.keys()
    for key, probabilities in expected.items():
        np.testing.assert_allclose(actual[key], probabilities, atol=1e-5)


def test_a_new_reading_changes_only_its_cell_and_the_neighbours():
    cell_map = CellMap()
    cell_map.add_readings(build_classified_readings([(0, x_mm, 0) for x_mm in range(10)] + [(0, -1e6, 1e6)]))
    assert len(cell_map.pop_changes().keys) == 11
    cell_map.add_readings(build_classified_readings([(0, 4, 1)]))
    assert sorted(cell_map.pop_changes().keys[:, 1:].tolist()) == [[3, 0], [4, 0], [4, 1], [5, 0]]


def test_an_invalid_reading_creates_no_cell():
    readings, cell_map = build_classified_readings([(0, 0, 0), (0, 1, 0)]), CellMap()
    readings["reason"][1] = Reason.SATURATED
    cell_map.add_readings(readings)
    assert cell_map.pop_changes().keys.tolist() == [[0, 0, 0]]
