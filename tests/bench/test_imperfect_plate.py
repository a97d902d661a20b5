"""A bench with a steel grade gives the emulated sensors that steel's field."""

import numpy as np

from inspector.bench.as_built import AS_CONFIGURED
from inspector.bench.bench import emulate_devices
from inspector.bench.ring_field import KNOT_PERIOD_NS, RingField
from inspector_models.physics.ring.steel import STEEL_GRADES


def sample_track_ut(directory, steel, start_ns=None):
    """Return the plate's start time, and the first sensor's field along 500 mm of track."""
    directory.mkdir()
    with emulate_devices(directory, [], 0, True, False, None, AS_CONFIGURED, steel) as bench:
        start_ns = start_ns or bench.plate.start_ns
        bench.plate.pose.ramp_to(start_ns, start_ns + 500 * KNOT_PERIOD_NS, (500, 0, 0))
        ring_field = RingField(bench.plate)
        return start_ns, np.array([ring_field(0, start_ns + step * KNOT_PERIOD_NS) for step in range(500)])


def test_as_received_plate_adds_tens_of_microtesla_that_vary_smoothly(tmp_path):
    start_ns, ideal_ut = sample_track_ut(tmp_path / "ideal", None)
    _, imperfect_ut = sample_track_ut(tmp_path / "imperfect", STEEL_GRADES["as-received"], start_ns)
    normal_ut = (imperfect_ut - ideal_ut)[:, 2]
    assert 10 < normal_ut.std() < 60
    assert 0.8 < np.diff(normal_ut).std() < 3  # µT/mm
