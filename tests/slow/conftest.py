import joblib
import pytest

from inspector.atomic_io import write_atomically
from inspector.training.cache import get_entry_path
from inspector_models.physics.ring.response import load_stock_head
from inspector_models.rig import load_reference_rig

# This loads torch before NGSolve, which must happen before any test imports NGSolve itself.
from inspector_models.solver.ring import solve_head


@pytest.fixture(scope="session")
def training_cache(tmp_path_factory):
    """A cache that already holds the shipped solution of the reference head, which is slow to solve.

    The solver's tests compare that solution with a new one.
    """
    directory = tmp_path_factory.mktemp("cache")
    with write_atomically(get_entry_path(directory, (solve_head, (load_reference_rig().ring,)))) as file:
        joblib.dump(load_stock_head(), file)
    return directory
