import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.numerics.spatial_grid import SpatialGrid

# Multiples of a quarter are exact in floating point, and often lie on the edge of a cell.
coordinates = st.integers(-60, 60).map(lambda quarter_count: quarter_count / 4)
positions = st.tuples(st.integers(0, 1), coordinates, coordinates)
cell_sizes = st.sampled_from([0.75, 4, 20.3])


@given(cell_sizes, st.lists(positions), positions, st.integers(0, 9))
def test_a_query_finds_every_point_in_range_once_and_creates_no_cell(cell_size, points, query, radius):
    grid = SpatialGrid(cell_size, list)
    for index, point in enumerate(points):
        grid.cells[grid.compute_key(*point)].append(index)
    cell_count = len(grid.cells)
    keys = list(grid.iterate_keys_near(*query, radius))
    found = [index for key in keys for index in grid.cells.get(key, ())]

    def find_within(max_distance):
        return {
            index
            for index, (frame, x, y) in enumerate(points)
            if frame == query[0] and max(abs(x - query[1]), abs(y - query[2])) <= max_distance
        }

    assert find_within(radius) <= set(found) <= find_within(radius + cell_size)
    assert keys == sorted(set(keys))
    assert len(grid.cells) == cell_count


@given(cell_sizes, st.lists(positions))
def test_a_path_is_split_where_the_key_changes(cell_size, points):
    grid, path = SpatialGrid(cell_size, list), np.array(points).reshape(-1, 3)
    runs = grid.split_path(path[:, 0].astype(int), path[:, 1:])
    keys = [key for key, rows in runs for _ in points[rows]]
    assert keys == [grid.compute_key(*point) for point in points]
    assert all(keys[rows.start - 1] != key for key, rows in runs[1:])


@given(cell_sizes, positions)
def test_a_point_is_within_half_a_cell_of_its_cells_centre(cell_size, point):
    grid = SpatialGrid(cell_size, list)
    assert grid.compute_centre(grid.compute_key(*point)) == pytest.approx(point[1:], abs=cell_size / 2 + 1e-9)


def test_a_cell_includes_its_left_and_bottom_edges():
    grid = SpatialGrid(4, list)
    assert [grid.compute_key(7, x, -x) for x in (0, 0.1, 4)] == [(7, 0, 0), (7, 0, -1), (7, 1, -1)]
