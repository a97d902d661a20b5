"""Spatial resampling, validation and the wiring check."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing.resampling import SpatialResampler
from inspector.ring.preprocessing.validation import (
    DEAD_SENSOR_FAILURE_COUNT,
    SENSOR_RECOVERY_COUNT,
    ReadingValidator,
    SensorFailureCounter,
)
from inspector.ring.preprocessing.wiring import find_misoriented_sensor
from inspector.ring.readings import Reason, make_readings
from inspector.simulation.scans import simulate_scan
from inspector_models.physics.ring.conditions import build_serpentine_path


@pytest.fixture
def validator(ring_bundle):
    return ReadingValidator(ring_bundle.parse_preparation(Preparation))


def simulate_track(length_mm):
    return simulate_scan([], build_serpentine_path(length_mm, 1, pitch_mm=1), seed=0)


def test_samples_follow_travel_and_rotation_and_carry_the_reason_for_a_gap():
    x_mm = [0, 0.5, 1, 1, 1, 2, 9, 10, 16, 17, 17, 30]
    readings = make_readings(np.arange(12) * 10**7, np.outer(x_mm, [1, 0, 0]), np.zeros((12, 24)))
    readings["heading_deg"][4:] = 6
    readings["reason"][7:9] = Reason.SATURATED
    readings["frame"][11] = 1
    SpatialResampler().mark_readings(readings)
    assert readings["sample_number"].tolist() == [2, 0, 3, 0, 4, 5, 6, 0, 7, 8, 0, 10]
    samples = readings[readings["sample_number"] > 0]
    assert samples["from_mm"][:, 0].tolist() == [0, 0, 1, 1, 2, 9, 16, 30]
    assert np.flatnonzero(readings["rotated"]).tolist() == [4]
    gap_reasons = [Reason.TOO_FAST, Reason.SATURATED, Reason.SATURATED]
    assert samples["path_reason"].tolist() == [0, 0, 0, 0, *gap_reasons, 0]


@given(st.lists(st.lists(st.integers(0, 2), max_size=8), max_size=8))
def test_failure_counts_continue_across_chunks(chunks):
    sensors = [sensor for chunk in chunks for sensor in chunk]
    expected = []
    for index, sensor in enumerate(sensors):
        expected.append(expected[-1] + 1 if index and sensor == sensors[index - 1] else 1)
    counter = SensorFailureCounter()
    assert [count for chunk in chunks for count in counter.count_failures(np.array(chunk, int))] == expected


def test_a_failing_sensor_is_excluded_and_later_recovers(validator):
    scan = simulate_track(500)
    scan["field_ut"][50:100, 7] = np.nan
    validator.mark_readings(scan)
    first_dead_row = 49 + DEAD_SENSOR_FAILURE_COUNT
    expected_dead_rows = list(range(first_dead_row, 99 + SENSOR_RECOVERY_COUNT))
    assert np.flatnonzero(scan["dead_sensor"] == 3).tolist() == expected_dead_rows
    assert np.flatnonzero(scan["reason"]).tolist() == list(range(50, first_dead_row))


def test_a_chunk_without_failures_resets_the_failure_count(validator):
    scan = simulate_track(29)
    scan["field_ut"][1:10, 7] = scan["field_ut"][20:29, 7] = np.nan
    for chunk in np.split(scan, 3):
        validator.mark_readings(chunk)
    assert not scan["dead_sensor"].any()


def test_readings_with_the_yoke_on_count_towards_neither_failure_nor_recovery(validator):
    scan = simulate_track(900)
    scan["field_ut"][50:100, 0] = scan["field_ut"][200:, 7] = np.nan
    scan["reason"][40:110] = scan["reason"][300:800] = Reason.YOKE_ON
    validator.mark_readings(scan)
    assert not scan["dead_sensor"][: 199 + DEAD_SENSOR_FAILURE_COUNT].any()
    assert (scan["dead_sensor"][199 + DEAD_SENSOR_FAILURE_COUNT :] == 3).all()


@pytest.mark.parametrize("invalid_ut", [np.nan, np.inf, -np.inf, 795, -795, 700])
def test_a_single_reading_gets_the_same_reason_as_in_a_batch(validator, invalid_ut):
    scan = simulate_track(5)
    scan["field_ut"][2, 1::3] = invalid_ut
    single_reasons = [validator.check_reading(field_ut) for field_ut in scan["field_ut"].tolist()]
    validator.mark_readings(scan)
    assert np.flatnonzero(single_reasons).tolist() == [2]
    assert scan["reason"].tolist() == single_reasons


def test_a_misoriented_sensor_is_identified_by_number():
    field_ut = simulate_track(5)["field_ut"]
    assert find_misoriented_sensor(field_ut) is None
    field_ut[:, [9, 10]] *= -1
    assert find_misoriented_sensor(field_ut) == 4
