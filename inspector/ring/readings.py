"""The structured array of readings that passes through the ring's stages. Each stage fills in its columns.

A reading is one simultaneous measurement by all sensors. A sample is a reading that the spatial resampler
has selected, about one per millimetre of travel; its `sample_number` is positive. Unprocessed readings are
published and recorded as plain columns.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inspector_models.arrays import Bools, Floats
from inspector_models.tensor_layouts import CHANNEL_COUNT, ESTIMATE_COUNT, PROBABILITY_COUNT


class Reason(IntEnum):
    """Why a reading, or a section of track, does not count as inspected. `OK` means that it does."""

    OK = 0
    NO_BACKGROUND = 1
    NO_POSE = 2
    YOKE_ON = 3
    BAD_READING = 4
    SATURATED = 5
    FROZEN = 6
    OUT_OF_RANGE = 7
    MISWIRED = 8
    REMANENCE = 9
    COIL_OFF = 10
    VIBRATION = 11
    # The readings are classified, but are too sparse or too noisy for the steel to count as inspected.
    TOO_FAST = 12
    NO_READINGS = 13
    NOISY = 14
    # The readings differ from the background. They count as inspected if a sized defect nearby explains that.
    DISTURBED = 15
    OTHER_STEEL = 16

    @property
    def label(self) -> str:
        """The name in lower case, as it appears in messages, recordings, job stores and reports."""
        return self.name.lower()


READING = np.dtype(
    [
        # As measured. `xy_mm` is the position of the ring's centre on the plate.
        ("t_ns", "i8"),
        ("frame", "i8"),
        ("xy_mm", "f8", 2),
        ("heading_deg", "f8"),
        ("field_ut", "f8", CHANNEL_COUNT),
        ("reason", "i8"),
        # Set by preprocessing/validation.py.
        ("dead_sensor", "i8"),  # the number (1-8) of the excluded sensor, or 0
        # Set by preprocessing/resampling.py.
        ("sample_number", "i8"),  # increasing and positive for samples; 0 for all other readings
        ("rotated", "?"),  # a sample that was selected because the heading changed
        ("dwell", "i8"),  # the number of readings since the last sample
        ("from_mm", "f8", 2),  # the position of the previous sample
        ("path_reason", "i8"),  # the `Reason` for the track from `from_mm` to `xy_mm`
        # Set by preprocessing/step_filter.py.
        ("stepped", "?"),  # the first reading after a step in the background
        ("steady_ut", "f8", CHANNEL_COUNT),  # `field_ut` minus all steps so far
        # Set by preprocessing/background_tracker.py.
        ("clean_ut", "f4", CHANNEL_COUNT),  # the field with the background removed
        ("noise_ut", "f4"),  # the standard deviation of each channel of `clean_ut`
        ("steel_ut", "f4"),  # the mean radial field that lift-off does not explain
        # Set by detection/inference.py, in the plate's axes.
        ("hit", "?"),  # a sample that indicates a defect
        ("low_snr", "?"),  # counts as inspected only together with the neighbouring tracks
        ("p", "f4", PROBABILITY_COUNT),
        ("estimate", "f4", ESTIMATE_COUNT),
    ],
    align=True,
)
Readings = NDArray[np.void]
_EMPTY_BYTE_ROWS = np.empty(0, (np.void, READING.itemsize))


def make_readings(
    t_ns: NDArray[Any], poses: NDArray[Any], field_ut: NDArray[Any], frame: ArrayLike = 0
) -> Readings:
    """Build readings from times `t_ns` (n,), ring `poses` (n, 3) and raw fields `field_ut` (n, 24).

    A pose is x_mm, y_mm and heading_deg in the coordinate `frame`. A non-finite pose gives `NO_POSE`.
    """
    readings = np.zeros(len(t_ns), READING)
    readings["t_ns"] = t_ns
    readings["frame"] = frame
    readings["xy_mm"] = poses[:, :2]
    readings["heading_deg"] = poses[:, 2]
    readings["field_ut"] = field_ut
    readings["reason"][~np.isfinite(poses).all(axis=1)] = Reason.NO_POSE
    return readings


def concatenate_readings(parts: list[Readings]) -> Readings:
    """Concatenate `parts`, which may be an empty list. A single non-empty part is returned without a copy."""
    parts = [part for part in parts if len(part)]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([_EMPTY_BYTE_ROWS, *map(view_as_bytes, parts)]).view(READING)


def view_as_bytes(readings: Readings) -> NDArray[np.void]:
    """Return a view of `readings` as opaque rows, which NumPy copies whole and not column by column."""
    return readings.view(_EMPTY_BYTE_ROWS.dtype)


def copy_readings(readings: Readings) -> Readings:
    """Return a copy of `readings`, faster than `readings.copy()`."""
    return view_as_bytes(readings).copy().view(READING)


def select_readings(readings: Readings, row_mask: Bools) -> Readings:
    """Return the rows where `row_mask` is True. If it is all True, return `readings` without a copy."""
    return readings if row_mask.all() else np.compress(row_mask, readings)


REASON_LABELS = [reason.label if reason else None for reason in Reason]
REASONS_BY_LABEL = {label: value for value, label in enumerate(REASON_LABELS)}


def serialize_readings(readings: Readings) -> dict[str, list[Any]]:
    """Return the measured columns of `readings` as the fields of a `RawReadings` message.

    Non-finite values, the frame of a reading without a pose, and `Reason.OK` become None.
    """
    x_values_mm, y_values_mm = _convert_to_nullable_list(readings["xy_mm"].T)
    frames = readings["frame"].tolist()
    return {
        "times_ns": readings["t_ns"].tolist(),
        "frame": [None if x_mm is None else frame for frame, x_mm in zip(frames, x_values_mm, strict=True)],
        "x_mm": x_values_mm,
        "y_mm": y_values_mm,
        "heading_deg": _convert_to_nullable_list(readings["heading_deg"]),
        "field_ut": _convert_to_nullable_list(readings["field_ut"]),
        "reason": [REASON_LABELS[reason] for reason in readings["reason"].tolist()],
    }


def deserialize_readings(columns: dict[str, Any]) -> Readings:
    """Build readings from `columns`, the fields of a `RawReadings` message. None becomes NaN."""
    poses = np.array([columns["x_mm"], columns["y_mm"], columns["heading_deg"]], dtype=float).T
    field_ut = np.array(columns["field_ut"], dtype=float)
    frames = [frame or 0 for frame in columns["frame"]]
    readings = make_readings(np.array(columns["times_ns"]), poses, field_ut, frames)
    readings["reason"] = [REASONS_BY_LABEL[label] for label in columns["reason"]]
    return readings


def _convert_to_nullable_list(values: Floats) -> list[Any]:
    is_finite = np.isfinite(values)
    items: list[Any] = (values if is_finite.all() else np.where(is_finite, values, np.array(None))).tolist()
    return items
