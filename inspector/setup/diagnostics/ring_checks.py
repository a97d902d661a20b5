"""Checks of the ring: its bus, each sensor's noise, the coil's field, and how the sensors are mounted.

A mounting check passes only if the fault that it looks for, injected into the same readings, is detected.
"""

import warnings
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from inspector.config.devices import RingDevice
from inspector.ring.preparation import Preparation
from inspector.ring.preprocessing import wiring
from inspector.ring.preprocessing.validation import interpolate_dead_sensor
from inspector.setup.diagnostics.results import (
    CheckResult,
    RingObservation,
    count_readings,
    describe_fault,
    evaluate_check,
)
from inspector_drivers.errors import FaultRecord
from inspector_drivers.ring.chip import ChipSpec
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.sensor_ring import SLOW_BUS_FAULT
from inspector_models.arrays import Floats
from inspector_models.coordinates import convert_head_to_sensor
from inspector_models.rig import SENSOR_COUNT

# The names of checks, which `--json` prints.
FIELD_CHECK, ORIENTATION_CHECK, ORDER_CHECK = "ring's field", "sensors' orientation", "sensors' places"
EXPECTED_ORIENTATION = "x along the ring, y inwards and z up"
EXPECTED_ORDER = "1 to 8 counter-clockwise"

MIN_READING_COUNT = 20
MIN_RATE_FRACTION = 0.8
FAULTY_NOISE_FACTOR = 2.5  # times the datasheet's noise
# The median absolute second difference of white noise, in sigmas. A second difference has 6 times the
# variance, and half of all values lie within 0.6745 sigma.
MEDIAN_DIFFERENCE_PER_SIGMA = 0.6745 * 6**0.5

MAX_MISORIENTED_COUNT = 3
HALF_TURN_SIGNS = ((1, -1, -1), (-1, 1, -1), (-1, -1, 1))  # for a rotation by 180° about x, y and z
# The readings cannot show which sensor is the first, so every order keeps it fixed.
CANDIDATE_ORDERS = [[0, *others] for others in permutations(range(1, SENSOR_COUNT))]
CLOCKWISE_ORDER = [-sensor % SENSOR_COUNT for sensor in range(SENSOR_COUNT)]


def check_ring(
    device: RingDevice, observation: RingObservation | FaultRecord, preparation: Preparation | None
) -> Iterator[CheckResult]:
    """Check the `observation` of the ring `device`.

    `preparation` holds the ring model's limits. If it is None, the checks that need them are "unknown".
    """
    if isinstance(observation, FaultRecord):
        yield describe_fault("ring", observation)
        for check in ("bus speed", "sensors", FIELD_CHECK, ORIENTATION_CHECK, ORDER_CHECK):
            yield CheckResult(check, "unknown", "readings", "none", "repair the ring first")
        return
    # A service that publishes its faults only as text does not say which sensor or bus they concern.
    if other_faults := [
        fault for fault in observation.faults if not fault.sensor and fault.code != SLOW_BUS_FAULT.code
    ]:
        yield describe_fault("ring", other_faults[-1])
    yield _check_bus_speed(observation)
    yield _check_reading_rate(device, observation)
    chip_spec = create_chip(device.chip, device.bandwidth, device.address).spec
    noises_ut = estimate_noise_ut(observation.field_ut)
    unread_sensors = []
    for number, noise_ut in enumerate(noises_ut.tolist(), start=1):
        if faults := [fault for fault in observation.faults if fault.sensor == number]:
            yield describe_fault(f"sensor {number}", faults[-1])
        elif np.isnan(noise_ut):
            unread_sensors.append(str(number))
        else:
            yield _check_noise(f"sensor {number}", chip_spec, noise_ut, preparation)
    if unread_sensors:
        advice = "check that no magnet or yoke saturates them, and the load on the bus and the CPU"
        yield CheckResult(
            "sensors", "failed", "steady readings", f"too few from {', '.join(unread_sensors)}", advice
        )
    baseline_ut = _compute_nan_median(observation.field_ut, axis=0)
    field_result = _check_field(baseline_ut, observation.yoke_was_on, preparation)
    yield field_result
    yield from _check_mounting(baseline_ut, device.channels, is_field_valid=field_result.result == "ok")


def estimate_noise_ut(field_ut: Floats) -> Floats:
    """Return the RMS noise of each sensor's worst axis in `field_ut` (n, 8, 3), or NaN for too few readings.

    The head's vibration is far larger than the noise, but it is smooth and common to all sensors. It is
    removed by taking second differences and subtracting their common mode.
    """
    differences_ut = np.diff(field_ut, 2, axis=0)
    common_ut = _compute_nan_median(differences_ut, axis=1)
    noises_ut = np.full(SENSOR_COUNT, np.nan)
    for sensor in range(SENSOR_COUNT):
        is_finite = np.isfinite(differences_ut[:, sensor]).all(axis=1)
        if is_finite.sum() >= MIN_READING_COUNT:
            sensor_ut = differences_ut[is_finite, sensor]
            # The common mode is fitted, because a rotated sensor has the vibration on other axes.
            residual_ut = (
                sensor_ut - common_ut[is_finite] @ np.linalg.lstsq(common_ut[is_finite], sensor_ut)[0]
            )
            noises_ut[sensor] = np.median(np.abs(residual_ut), axis=0).max() / MEDIAN_DIFFERENCE_PER_SIGMA
    return noises_ut


def _compute_nan_median(values: Floats, axis: int) -> Floats:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for slices that are all NaN
        median: Floats = np.nanmedian(values, axis=axis)
    return median


def _check_bus_speed(observation: RingObservation) -> CheckResult:
    if slow_bus_faults := [fault for fault in observation.faults if fault.code == SLOW_BUS_FAULT.code]:
        return describe_fault("bus speed", slow_bus_faults[0], "warning")
    # The service reports a slow bus only while no sensor has a fault.
    if observation.faults:
        return CheckResult("bus speed", "unknown", "400 kHz", "a faulty sensor", "repair the sensors first")
    return CheckResult("bus speed", "ok", "400 kHz", "transfers faster than 100 kHz allows")


def _check_reading_rate(device: RingDevice, observation: RingObservation) -> CheckResult:
    rate_hz = max(count_readings(observation.field_ut) - 1, 0) / max(float(np.ptp(observation.t_s)), 1e-3)
    return evaluate_check(
        "reading rate",
        rate_hz >= MIN_RATE_FRACTION * device.rate_hz,
        f"{device.rate_hz:g} a second",
        f"{rate_hz:.0f} a second",
        "drive more slowly, or check the bus speed, `bandwidth`, and the CPU load of other programs",
        failure_status="warning",
    )


def _check_noise(
    check: str, chip_spec: ChipSpec, noise_ut: float, preparation: Preparation | None
) -> CheckResult:
    faulty_ut = FAULTY_NOISE_FACTOR * chip_spec.noise_ut
    limit_ut = preparation.max_noise_ut if preparation else faulty_ut
    expected = f"an {chip_spec.name} with at most {limit_ut:.2f} µT of noise"
    found = f"an {chip_spec.name} with {noise_ut:.2f} µT"
    if noise_ut > max(limit_ut, faulty_ut):
        advice = "check that the robot is stationary, and the sensor's supply and shielding; then replace it"
        return CheckResult(check, "failed", expected, found, advice)
    advice = "little steel will count as inspected; lower `bandwidth`, or fit chips with less noise"
    return evaluate_check(check, noise_ut <= limit_ut, expected, found, advice, failure_status="warning")


def _check_field(baseline_ut: Floats, yoke_was_on: bool, preparation: Preparation | None) -> CheckResult:
    _, radial_ut, upward_ut = _compute_nan_median(baseline_ut, axis=0).tolist()
    if yoke_was_on:
        return CheckResult(FIELD_CHECK, "unknown", "the yoke off", "it on", "run this again after the look")
    if np.isnan(radial_ut):
        return CheckResult(FIELD_CHECK, "unknown", "readings", "none", "repair the sensors first")
    found = f"{-radial_ut:.0f} µT outwards and {upward_ut:.0f} µT upwards"
    if not preparation:
        return CheckResult(
            FIELD_CHECK, "unknown", "a field in the model's range", found, "correct the model first"
        )
    min_radial_ut, max_radial_ut = preparation.radial_range_ut
    return evaluate_check(
        FIELD_CHECK,
        min_radial_ut <= radial_ut <= max_radial_ut and upward_ut >= preparation.least_upward_ut,
        f"{-max_radial_ut:.0f} to {-min_radial_ut:.0f} µT outwards "
        f"and over {preparation.least_upward_ut:.0f} µT upwards",
        found,
        "check that the head stands on steel, the current and polarity of the ring's coil, and `axes`",
    )


def _check_mounting(
    baseline_ut: Floats, channels: tuple[int, ...], is_field_valid: bool
) -> Iterator[CheckResult]:
    """`baseline_ut` (8, 3) is each sensor's median reading, which is NaN for a dead sensor."""
    is_dead = np.isnan(baseline_ut).any(axis=1)
    if is_dead.sum() > 1 or not is_field_valid:
        for check, expected in ((ORIENTATION_CHECK, EXPECTED_ORIENTATION), (ORDER_CHECK, EXPECTED_ORDER)):
            yield CheckResult(
                check, "unknown", expected, "no valid field", "correct the sensors and the field first"
            )
        return
    if is_dead.any():
        baseline_ut = interpolate_dead_sensor(baseline_ut.reshape(1, -1), int(is_dead.argmax()) + 1).reshape(
            SENSOR_COUNT, 3
        )
    order = wiring.find_better_order(baseline_ut, wiring.PAIR_SWAP_ORDERS) or wiring.find_better_order(
        baseline_ut, CANDIDATE_ORDERS
    )
    orientation_problems = _find_orientation_problems(baseline_ut[order] if order else baseline_ut)
    yield _check_orientation(baseline_ut, orientation_problems, bool(is_dead.any()))
    if order:
        yield _describe_wrong_order(order, channels)
    elif orientation_problems or is_dead.any():
        yield CheckResult(ORDER_CHECK, "unknown", EXPECTED_ORDER, "a faulty sensor", "correct that first")
    else:
        yield _check_order_is_observable(baseline_ut)


def _describe_wiring_problem(baseline_ut: Floats) -> str | None:
    return wiring.find_wiring_error(baseline_ut.reshape(1, -1))


def _find_orientation_problems(baseline_ut: Floats) -> list[str]:
    """Each pass finds only the worst sensor, which is then replaced by the median to find the next."""
    problems: list[str] = []
    while len(problems) < MAX_MISORIENTED_COUNT and (problem := _describe_wiring_problem(baseline_ut)):
        problems.append(problem)
        if not (sensor_number := wiring.find_misoriented_sensor(baseline_ut.reshape(1, -1))):
            break
        baseline_ut = baseline_ut.copy()
        baseline_ut[sensor_number - 1] = np.median(baseline_ut, axis=0)
    return list(dict.fromkeys(problems))


def _check_orientation(baseline_ut: Floats, problems: list[str], has_dead_sensor: bool) -> CheckResult:
    if problems:
        advice = "mount each board like the others; if all are mounted alike, set `axes`"
        return CheckResult(ORIENTATION_CHECK, "failed", EXPECTED_ORIENTATION, "; ".join(problems), advice)
    if has_dead_sensor:
        return CheckResult(
            ORIENTATION_CHECK, "unknown", EXPECTED_ORIENTATION, "7 sensors oriented so", "repair the eighth"
        )
    rows = np.arange(SENSOR_COUNT)[:, None]
    injected_faults_ut = [
        np.where(rows == row, baseline_ut * signs, baseline_ut) for row in rows for signs in HALF_TURN_SIGNS
    ]
    if all(map(_describe_wiring_problem, injected_faults_ut)):
        return CheckResult(
            ORIENTATION_CHECK,
            "ok",
            EXPECTED_ORIENTATION,
            "all alike, with no field circulating around the ring",
        )
    found = "no rotated sensor, but the upward field is too weak to detect one that is upside down"
    advice = "check visually that all boards face the same way"
    return CheckResult(ORIENTATION_CHECK, "unknown", EXPECTED_ORIENTATION, found, advice)


def _describe_wrong_order(order: wiring.SensorOrder, channels: tuple[int, ...]) -> CheckResult:
    swapped_sensors = map(str, wiring.list_misplaced_sensors(order))
    found = "them clockwise" if order == CLOCKWISE_ORDER else f"sensors {', '.join(swapped_sensors)} swapped"
    advice = f"reconnect the leads, or set channels = {[channels[sensor] for sensor in order]}"
    return CheckResult(ORDER_CHECK, "failed", EXPECTED_ORDER, found, advice)


def _check_order_is_observable(baseline_ut: Floats) -> CheckResult:
    """The coil's field is the same at every position, so only a field along the plate reveals the order."""
    in_plane_patterns = convert_head_to_sensor(np.repeat(np.eye(3)[:2, None], SENSOR_COUNT, axis=1))
    ambient_ut = np.linalg.norm((in_plane_patterns * baseline_ut).sum(axis=(1, 2))) / SENSOR_COUNT
    is_observable = all(
        wiring.find_better_order(baseline_ut[order], wiring.PAIR_SWAP_ORDERS) == order
        for order in wiring.PAIR_SWAP_ORDERS
    )
    found = "that order, from" if is_observable else "that the order cannot be determined from"
    return evaluate_check(
        ORDER_CHECK,
        is_observable,
        EXPECTED_ORDER,
        f"{found} a field of {ambient_ut:.0f} µT along the plate",
        "trace the leads, or add about 120 µT along the plate with a strong magnet at some distance",
        failure_status="unknown",
    )
