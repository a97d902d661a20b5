"""Combines the camera's looks with each other, and with the ring's estimate of a defect."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inspector.optic.classifier import ShapeClassification
from inspector.optic.look import LookPose
from inspector_models.arrays import Floats
from inspector_models.coordinates import compute_line_difference_deg, rotate_vectors

SAME_LOOK_POSITION_MM = 3.0
MIN_SHAPE_PROBABILITY = 0.002  # so that no single look can rule out a shape
# Leakage without a known shape is reported from this probability up, and its exact value is not available.
LEAKAGE_CONFIDENCE = 0.5
PROFILE_ERROR_FRACTION = 0.13  # of the depth, at 80 % confidence
# The camera's slot is the ring's if their angles agree, and the ring's is not much longer.
MAX_ANGLE_DIFFERENCE_DEG, MAX_LENGTH_RATIO = 25.0, 1.3

_ClassifiedLook = tuple[LookPose, ShapeClassification]


class LookAggregator:
    """Combines the looks at each position. It uses the plate's axes, as the robot may move between looks."""

    def __init__(self) -> None:
        self._looks: list[_ClassifiedLook] = []

    def add_look(self, pose: LookPose, classification: ShapeClassification) -> ShapeClassification:
        """Add the `classification` of a look at `pose`, and return that of all looks there together.

        The result's angles and `offset_mm` are in the plate's axes.
        """
        new_look = (pose, _transform_to_plate(pose, classification))
        self._looks.append(new_look)
        looks = [look for look in self._looks if _is_same_position(look, new_look)]
        tested_directions_deg = [
            look_pose.direction_deg for look_pose, result in looks if result.probabilities
        ]
        combined = _combine_classifications([result for _, result in looks])
        combined = combined.add_tested_directions(tested_directions_deg)
        if tested_directions_deg:
            return combined
        # No look could be classified, so the same direction should be repeated.
        return replace(combined, next_direction_deg=pose.direction_deg % 180)


def build_optic_fields(optic_result: ShapeClassification, wall_mm: float) -> dict[str, Any]:
    """Return a defect record's fields from `optic_result` alone, with the depth limited to `wall_mm`."""
    assert optic_result.offset_mm
    probabilities = optic_result.probabilities
    fields: dict[str, Any] = {
        "x_mm": optic_result.offset_mm[0],
        "y_mm": optic_result.offset_mm[1],
        "shape": optic_result.shape,
        "confidence": 1 - probabilities.get("none", 0) if probabilities else LEAKAGE_CONFIDENCE,
        "angle_deg": optic_result.angle_deg,
        "length_mm": optic_result.length_mm,
    }
    if optic_result.depth_mm and optic_result.depth_interval_mm:
        fields |= _clip_depth(optic_result.depth_mm, np.array(optic_result.depth_interval_mm), wall_mm)
    return fields


def fuse_record_fields(
    ring_fields: dict[str, Any], optic_result: ShapeClassification, wall_mm: float
) -> dict[str, Any]:
    """Return a record's `ring_fields`, refined by `optic_result`, with the depth limited to `wall_mm`.

    The ring fits a rectangular profile to every slot, and finds the rectangle with the same side area. That
    area, divided by the camera's length and mean profile, gives the maximum depth.
    """
    # The leakage of a far-side defect is blurred, so the camera's classification says nothing of its shape.
    if optic_result.probabilities is None or ring_fields["side"] == "far":
        return ring_fields
    fields: dict[str, Any] = ring_fields | {"shape": optic_result.shape}
    if optic_result.shape == "rectangle" or fields["side"] == "through" or fields["angle_deg"] is None:
        return fields
    length_mm, angle_deg = optic_result.length_mm, optic_result.angle_deg
    if optic_result.profile is None or length_mm is None or angle_deg is None:
        return fields
    is_parallel = abs(compute_line_difference_deg(fields["angle_deg"], angle_deg)) <= MAX_ANGLE_DIFFERENCE_DEG
    if not is_parallel or fields["length_mm"] > MAX_LENGTH_RATIO * length_mm:
        return fields

    profile = np.array(optic_result.profile)
    depth_factor = max(1, fields["length_mm"] / (length_mm * profile.mean()))
    depth_mm = depth_factor * fields["depth_mm"]
    ring_margins_mm = depth_factor * np.array(fields["depth_interval_mm"]) - depth_mm
    margins_mm = np.hypot(ring_margins_mm, PROFILE_ERROR_FRACTION * depth_mm)
    # The ring's rectangle is centred on the deep part of the slot.
    along_mm = ((np.arange(len(profile)) + 0.5) / len(profile) - 0.5) * length_mm
    shift_x_mm, shift_y_mm = rotate_vectors(
        [np.average(along_mm, weights=profile**1.5), 0], angle_deg
    ).tolist()
    return fields | {
        "x_mm": fields["x_mm"] - shift_x_mm,
        "y_mm": fields["y_mm"] - shift_y_mm,
        "length_mm": length_mm,
        **_clip_depth(depth_mm, depth_mm + margins_mm * [-1, 1], wall_mm),
    }


def _transform_to_plate(pose: LookPose, result: ShapeClassification) -> ShapeClassification:
    if result.shape == "none" or not (result.probabilities or result.offset_mm):
        return result
    dx_mm, dy_mm = rotate_vectors(result.offset_mm or (0, 0), pose.heading_deg).tolist()
    result = replace(result, offset_mm=(pose.x_mm + dx_mm, pose.y_mm + dy_mm))
    return result if result.angle_deg is None else result.orient_profile(result.angle_deg + pose.heading_deg)


def _is_same_position(first: _ClassifiedLook, second: _ClassifiedLook) -> bool:
    """Compare the positions of the leakage if both looks show some, or else those of the camera."""
    (first_pose, first_result), (second_pose, second_result) = first, second
    if first_result.offset_mm and second_result.offset_mm:
        distance_mm = math.dist(first_result.offset_mm, second_result.offset_mm)
    else:
        distance_mm = math.dist((first_pose.x_mm, first_pose.y_mm), (second_pose.x_mm, second_pose.y_mm))
    return first_pose.frame == second_pose.frame and distance_mm <= SAME_LOOK_POSITION_MM


def _combine_classifications(results: Sequence[ShapeClassification]) -> ShapeClassification:
    """Multiply the probabilities of the `results` that show leakage.

    A look without leakage never overrides one with leakage: its field may have been parallel to the crack.
    """
    with_leakage = [result for result in results if result.offset_mm]
    distributions = [result.probabilities for result in with_leakage if result.probabilities]
    if not distributions:
        return (with_leakage or results)[-1]
    shapes = list(distributions[0])
    clipped = [
        [max(distribution[shape], MIN_SHAPE_PROBABILITY) for shape in shapes]
        for distribution in distributions
    ]
    products = np.exp(np.log(clipped).sum(axis=0))
    probabilities = distributions[0]
    if len(distributions) > 1:
        probabilities = dict(zip(shapes, (products / products.sum()).tolist(), strict=True))
    best_shape = max((shape for shape in shapes if shape != "none"), key=probabilities.__getitem__)
    # The dimensions come from the look with the narrowest depth interval among those with that shape.
    best_result = min(
        with_leakage,
        key=lambda result: (
            result.shape != best_shape,
            not result.probabilities,
            _compute_interval_ratio(result),
        ),
    )
    return replace(best_result, shape=best_shape, probabilities=probabilities)


def _compute_interval_ratio(result: ShapeClassification) -> float:
    lower_mm, upper_mm = result.depth_interval_mm or (1, math.inf)
    return upper_mm / lower_mm


def _clip_depth(depth_mm: float, interval_mm: Floats, wall_mm: float) -> dict[str, Any]:
    return {
        "depth_mm": min(depth_mm, wall_mm),
        "depth_interval_mm": np.clip(interval_mm, 0, wall_mm).tolist(),
    }
