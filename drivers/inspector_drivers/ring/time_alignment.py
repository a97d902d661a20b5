"""Interpolates sensors that were triggered one after another to a common instant.

A vibrating head changes the field by up to 1000 µT/s, so a millisecond between two triggers causes an error
larger than a shallow defect's signal. Each sensor's value at the common instant comes from a parabola
through its last three samples. The term that a fourth sample would add estimates the remaining error.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from inspector_drivers.ring.chip import Vector

REQUIRED_SAMPLE_COUNT = 4
# A parabola's error is jerk / 6 times the product of the time distances to its samples. For a vibration of
# 33 µT at 5 Hz, this limit keeps the error under 0.1 µT.
MAX_DISTANCE_PRODUCT_NS3 = 600e18
# At 1000 µT/s, a trigger that is this much later than its timestamp causes an error of 0.15 µT.
MAX_TRIGGER_UNCERTAINTY_NS = 150_000
TRIGGER_HISTORY_LENGTH = 64
MAX_BASELINE_DURATION_NS = 1_000_000  # even a bus at 40 kHz sends a trigger faster


class Sample(NamedTuple):
    """One sensor's reading, stamped with the monotonic time of its trigger."""

    t_ns: int
    field_ut: Vector


class AlignedField(NamedTuple):
    """One sensor's field at the common instant, with the estimated error on its worst axis."""

    field_ut: Vector
    residual_ut: float


def interpolate_field(samples: Sequence[Sample], t_ns: int) -> Vector:
    """Evaluate the Lagrange polynomial through all `samples` at `t_ns`, in µT."""
    field_ut = [0.0, 0.0, 0.0]
    for sample in samples:
        weight = 1.0
        for other_sample in samples:
            if other_sample is not sample:
                weight *= (t_ns - other_sample.t_ns) / (sample.t_ns - other_sample.t_ns)
        for axis in range(3):
            field_ut[axis] += weight * sample.field_ut[axis]
    return tuple(field_ut)


def align_samples(
    samples: Sequence[Sample], t_ns: int, delays_ns: Sequence[int], round_ns: float
) -> AlignedField | None:
    """Return one sensor's field at `t_ns`, or None if its latest `samples` are too few or too far from it.

    `delays_ns` holds each axis's delay from the trigger to its sampling instant, and `round_ns` is the time
    that reading all sensors once takes. The code uses Newton's divided differences on plain floats, because
    it runs for every sensor in every frame while the bus is idle.
    """
    if len(samples) < REQUIRED_SAMPLE_COUNT:
        return None
    (t3, field3_ut), (t2, field2_ut), (t1, field1_ut), (t0, field0_ut) = samples  # 0 is the newest
    # A slow chip or bus cannot give samples that are closer together than one round.
    max_product_ns3 = max(MAX_DISTANCE_PRODUCT_NS3, round_ns**3)
    field_ut = []
    residual_ut = 0.0
    for axis, delay_ns in enumerate(delays_ns):
        t = t_ns - delay_ns  # a trigger at this time would have sampled this axis at t_ns
        product_ns3 = (t - t0) * (t - t1) * (t - t2)
        if t > t0 or abs(product_ns3) > max_product_ns3:
            return None
        slope01 = (field0_ut[axis] - field1_ut[axis]) / (t0 - t1)
        slope12 = (field1_ut[axis] - field2_ut[axis]) / (t1 - t2)
        slope23 = (field2_ut[axis] - field3_ut[axis]) / (t2 - t3)
        curvature012 = (slope01 - slope12) / (t0 - t2)
        curvature123 = (slope12 - slope23) / (t1 - t3)
        field_ut.append(field0_ut[axis] + (t - t0) * (slope01 + (t - t1) * curvature012))
        residual_ut = max(residual_ut, abs(product_ns3 * (curvature012 - curvature123) / (t0 - t3)))
    return AlignedField(tuple(field_ut), residual_ut)


class TriggerTimer:
    """Estimates when a trigger reached its chip, from the clock before and after the call that sent it.

    `baseline_duration_ns` is how long that call takes when the process is not preempted.
    """

    def __init__(self) -> None:
        self._durations_ns: deque[int] = deque(maxlen=TRIGGER_HISTORY_LENGTH)
        self.baseline_duration_ns = MAX_BASELINE_DURATION_NS

    def estimate_trigger_ns(self, before_ns: int, after_ns: int) -> int | None:
        """Return the time of a trigger whose call ran from `before_ns` to `after_ns`.

        Returns None if the call was slow, since the process may have been preempted on either side of the
        write.
        """
        self._durations_ns.append(after_ns - before_ns)
        # The fastest recent call was not preempted, whatever the bus's clock rate is.
        self.baseline_duration_ns = min(min(self._durations_ns), MAX_BASELINE_DURATION_NS)
        if after_ns - before_ns > self.baseline_duration_ns + MAX_TRIGGER_UNCERTAINTY_NS:
            return None
        return before_ns + self.baseline_duration_ns
