"""Selects samples from the readings: about one per millimetre of travel.

The background, the evidence for a defect and the coverage all use samples, so a stationary head adds to none
of them.
"""

from itertools import count

import numpy as np

from inspector.numerics.run_length import compute_run_lengths
from inspector.ring.readings import Readings, Reason
from inspector_models.coordinates import compute_heading_difference_deg

# Just under the pitch of a 1 mm raster, and well over the pose noise of a stationary robot.
SAMPLE_SPACING_MM = 0.95
SAMPLE_ROTATION_DEG = 5.0  # moves a sensor about as far as SAMPLE_SPACING_MM
MAX_SAMPLE_SPACING_MM = 4.0  # a wider spacing leaves too few samples on a defect
# A spacing over the maximum is attributed to missing readings, not to speed, after an interval this long.
MAX_READING_INTERVAL_NS = 200_000_000

_SampleState = tuple[int | None, complex, float, int]  # frame, position in mm, heading_deg and reason


class SpatialResampler:
    """Marks the samples in a stream of readings. The result does not depend on how the stream is chunked."""

    def __init__(self) -> None:
        self._last_sample: _SampleState = (None, 0j, 0.0, Reason.OK)
        self._last_sample_number = 0
        self._dwell = 0
        self._last_reading = (0, 0)  # `t_ns` and `reason` of the previous chunk's last row

    def mark_readings(self, readings: Readings) -> None:
        """Set `sample_number`, `rotated`, `dwell`, `from_mm` and `path_reason` in non-empty `readings`."""
        _, start_mm, _, start_reason = self._last_sample
        rows, rotation_rows, gap_rows, new_frame_rows = self._select_samples(readings)
        reasons, xy_mm, sample_rows = readings["reason"], readings["xy_mm"], np.array(rows, dtype=int)
        increments = np.zeros(len(readings), dtype=int)
        increments[sample_rows] = 1
        is_sample = increments > 0
        readings["dwell"] = dwell = compute_run_lengths(~is_sample, self._dwell)
        readings["rotated"] = False
        readings["rotated"][rotation_rows] = True

        # The track between two samples is inspected only if both of them are valid.
        path_reasons, end_reasons = readings["path_reason"], reasons[sample_rows]
        path_reasons[:] = reasons
        start_reasons = np.concatenate([[start_reason], end_reasons])[:-1]
        path_reasons[sample_rows] = np.where(end_reasons, end_reasons, start_reasons)
        positions_mm = np.concatenate([[(start_mm.real, start_mm.imag)], xy_mm[sample_rows]])
        readings["from_mm"][sample_rows] = positions_mm[:-1]
        for row in gap_rows:
            path_reasons[row] = self._get_gap_reason(readings, row)
        for row in new_frame_rows:
            path_reasons[row], readings["from_mm"][row] = reasons[row], xy_mm[row]
            increments[row] = 2  # the skipped number keeps the tracks of the two frames apart
        sample_numbers = self._last_sample_number + increments.cumsum()
        readings["sample_number"] = sample_numbers * is_sample
        self._last_sample_number, self._dwell = int(sample_numbers[-1]), int(dwell[-1])
        self._last_reading = (int(readings["t_ns"][-1]), int(reasons[-1]))

    def _select_samples(self, readings: Readings) -> tuple[list[int], list[int], list[int], list[int]]:
        """Return the rows of all samples, then of those after a rotation, a gap, and a change of frame.

        Each sample depends on the previous one, so this loop cannot be vectorized and does nothing else.
        """
        rows, rotation_rows, gap_rows, new_frame_rows = [], [], [], []
        last_frame, last_mm, last_deg, last_reason = self._last_sample
        positions_mm = readings["xy_mm"].copy().view(complex).ravel().tolist()
        columns = (readings[name].tolist() for name in ("frame", "heading_deg", "reason"))
        for row, position_mm, frame, heading_deg, reason in zip(count(), positions_mm, *columns):
            if reason and reason == Reason.NO_POSE:
                continue
            distance_mm = abs(position_mm - last_mm)
            if frame != last_frame:
                new_frame_rows.append(row)
            elif reason:
                # Invalid readings cause no gap if a valid one follows within the maximum spacing.
                if distance_mm <= MAX_SAMPLE_SPACING_MM:
                    continue
            else:
                if (
                    heading_deg != last_deg
                    and abs(compute_heading_difference_deg(last_deg, heading_deg)) >= SAMPLE_ROTATION_DEG
                ):
                    rotation_rows.append(row)
                elif distance_mm < SAMPLE_SPACING_MM and not last_reason:
                    continue
                if distance_mm > MAX_SAMPLE_SPACING_MM:
                    gap_rows.append(row)
            rows.append(row)
            last_frame, last_mm, last_deg, last_reason = frame, position_mm, heading_deg, reason
        self._last_sample = (last_frame, last_mm, last_deg, last_reason)
        return rows, rotation_rows, gap_rows, new_frame_rows

    def _get_gap_reason(self, readings: Readings, row: int) -> int:
        """Return why the sample in `row` is more than `MAX_SAMPLE_SPACING_MM` from the previous one."""
        times_ns = readings["t_ns"]
        previous_ns, previous_reason = (
            (times_ns[row - 1], readings["reason"][row - 1]) if row else self._last_reading
        )
        is_late = times_ns[row] - previous_ns > MAX_READING_INTERVAL_NS
        return previous_reason or (Reason.NO_READINGS if is_late else Reason.TOO_FAST)
