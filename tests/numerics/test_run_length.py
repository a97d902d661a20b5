import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inspector.numerics.run_length import compute_run_lengths, find_runs


@given(st.lists(st.booleans(), max_size=30), st.integers(0, 5))
def test_run_lengths_match_a_counting_loop(flags, initial_length):
    expected = [initial_length]
    for flag in flags:
        expected.append(expected[-1] + 1 if flag else 0)
    assert compute_run_lengths(np.array(flags, dtype=bool), initial_length).tolist() == expected[1:]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1)), max_size=30))
def test_runs_partition_the_rows_into_maximal_constant_ranges(rows):
    runs = find_runs(*np.array(rows, dtype=int).reshape(-1, 2).T)
    assert [index for run in runs for index in range(run.start, run.stop)] == list(range(len(rows)))
    assert [len(set(rows[run])) for run in runs] == [1] * len(runs)
    assert all(rows[run.start] != rows[run.start - 1] for run in runs[1:])
