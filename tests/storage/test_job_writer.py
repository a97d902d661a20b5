"""The write-behind buffer of a job."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.ring.mapping import cell_map
from inspector.ring.mapping.cell_map import CellBounds, CellMap
from inspector.ring.readings import make_readings
from inspector.storage.job_store import read_job
from inspector.storage.job_writer import JobWriter

# Each position is (frame, x_mm, y_mm).
POSITIONS = st.tuples(st.integers(0, 1), st.floats(-3, 3), st.floats(29, 35)) | st.just((0, 1e6, -1e6))


@given(batches=st.lists(st.lists(POSITIONS, min_size=1, max_size=8), min_size=1, max_size=8))
def test_map_that_is_evicted_and_read_back_equals_one_held_in_memory(make_header, tmp_path_factory, batches):
    rng, reference_map = np.random.default_rng(0), CellMap()
    writer = JobWriter(tmp_path_factory.mktemp("jobs"), make_header(), [])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_map, "MAX_RESIDENT_CELL_COUNT", 2)
        for frames, x_mm, y_mm in (np.array(batch).T for batch in batches):
            poses = np.column_stack([x_mm, y_mm, 0 * x_mm])
            readings = make_readings(np.zeros(len(poses)), poses, np.zeros((len(poses), 24)), frames)
            readings["p"] = rng.random((len(poses), 13))
            reference_map.add_readings(readings)
            writer.add_to_map(readings)
            writer.save_pending()
    writer.close()
    cells = reference_map.pop_changes()
    with read_job(writer.job_directory) as store:
        for (frame, x_mm, y_mm), expected in zip(
            cells.keys.tolist(), cells.smoothed_probabilities, strict=True
        ):
            stored_cells = store.read_cells_within(CellBounds(frame, x_mm, x_mm + 1, y_mm, y_mm + 1))
            (actual,) = stored_cells.smoothed_probabilities
            assert actual == pytest.approx(expected, abs=1e-5)
