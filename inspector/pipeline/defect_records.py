"""Builds the fields of a defect's record from its candidates. A crack has many; other defects have one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inspector.messages import Defect
from inspector.pipeline.candidates import Candidate
from inspector.pipeline.fusion import build_optic_fields, fuse_record_fields
from inspector.ring.sizing.sizer import DOUBTFUL_UNEXPLAINED_FRACTION, SizeEstimate
from inspector_models.coordinates import rotate_vectors
from inspector_models.tensor_layouts import MAX_POINT_LENGTH_MM

UNSIZED_FIELDS: dict[str, Any] = dict.fromkeys(
    ["angle_deg", "length_mm", "depth_mm", "depth_interval_mm", "side"]
)
MIN_VALID_FIT_FRACTION = 0.5  # of a crack's significant fits; those at its ends fit less well
DECIMAL_COUNTS = {"x_mm": 2, "y_mm": 2, "confidence": 2, "angle_deg": 1, "length_mm": 1, "depth_mm": 2}


def build_defect_record(members: Sequence[Candidate], wall_mm: float) -> dict[str, Any]:
    """Return the `Defect` fields, except id, revision and status, for the confirmed candidates `members`.

    Depths from the camera are limited to the wall thickness `wall_mm`.
    """
    x_mm, y_mm = np.mean([member.xy_mm for member in members], axis=0)
    fields = {
        "frame": members[0].frame,
        "x_mm": x_mm,
        "y_mm": y_mm,
        "shape": None,
        "confidence": 0,
        **UNSIZED_FIELDS,
    }
    if indications := [member.indication for member in members if member.indication and member.is_supported]:
        fields["confidence"] = max(indication.confidence for indication in indications)
        fields |= _build_ring_fields(
            [member for member in members if member.is_supported or member.previous_record]
        )
    for member in members:
        if member.previous_record:
            fields = _merge_previous_record(member.previous_record, fields)
    optic_results = [member.optic_result for member in members if member.optic_result]
    if optic_results:
        optic_result = max(
            optic_results, key=lambda result: (result.probabilities or {}).get(result.shape, 0)
        )
        # The ring sizes from many samples, so the camera's dimensions are used only if the ring has none.
        if fields["depth_mm"] is None:
            optic_fields = build_optic_fields(optic_result, wall_mm)
            fields |= optic_fields | {"confidence": max(fields["confidence"], optic_fields["confidence"])}
        elif fields["shape"] is None:
            fields = fuse_record_fields(fields, optic_result, wall_mm)
        elif optic_result.probabilities:  # the previous record already has the fused depth
            fields["shape"] = optic_result.shape
    return _round_fields(fields)


def _merge_previous_record(previous_record: Defect, fields: dict[str, Any]) -> dict[str, Any]:
    """Keep the greater confidence, depth and length: a later pass may see only the edge of the defect."""
    previous_fields = previous_record.model_dump(include=set(fields))
    if fields["depth_mm"] is None:
        return previous_fields
    retained_names = ["confidence"] if previous_record.confidence > fields["confidence"] else []
    if previous_record.shape != "unknown":
        retained_names.append("shape")
    if (previous_record.depth_mm or 0) >= fields["depth_mm"]:
        retained_names += ["depth_mm", "depth_interval_mm", "side"]
    if (previous_record.length_mm or 0) >= fields["length_mm"]:
        retained_names += ["x_mm", "y_mm", "angle_deg", "length_mm"]
    return fields | {name: previous_fields[name] for name in retained_names}


def _build_ring_fields(members: list[Candidate]) -> dict[str, Any]:
    sizes = [member.size for member in members if member.size and member.size.is_significant]
    valid_sizes = [size for size in sizes if size.is_valid]
    if not valid_sizes or len(valid_sizes) < MIN_VALID_FIT_FRACTION * len(sizes):
        return {}
    crack_sizes = [size for size in valid_sizes if size.parameters.kind == "crack"]
    good_crack_sizes = [
        size for size in crack_sizes if size.unexplained_fraction <= DOUBTFUL_UNEXPLAINED_FRACTION
    ]
    if crack_sizes := good_crack_sizes or crack_sizes:
        deepest = max(crack_sizes, key=lambda size: size.depth_mm)
        return _build_depth_fields(deepest) | _fit_crack_line(members, crack_sizes[0])
    size = max(valid_sizes, key=lambda size: size.significance)
    x_mm, y_mm = size.xy_mm
    return _build_depth_fields(size) | {
        "x_mm": x_mm,
        "y_mm": y_mm,
        "angle_deg": size.angle_deg,
        "length_mm": size.length_mm,
    }


def _build_depth_fields(size: SizeEstimate) -> dict[str, Any]:
    return {"depth_mm": size.depth_mm, "depth_interval_mm": size.depth_interval_mm, "side": size.side}


def _fit_crack_line(members: list[Candidate], size: SizeEstimate) -> dict[str, Any]:
    """Fit a straight line to the votes of `members`. A short crack takes its direction from `size`."""
    indications = [member.indication for member in members if member.indication]
    points_mm = np.concatenate(
        [
            indication.xy_mm + np.outer(indication.extent_mm, rotate_vectors([1, 0], indication.angle_deg))
            for indication in indications
        ]
        + [member.xy_mm[None] for member in members if member.previous_record]
    )
    centroid_mm = points_mm.mean(axis=0)
    direction = rotate_vectors([1, 0], size.angle_deg or 0)
    if np.ptp(points_mm @ direction) > 3 * MAX_POINT_LENGTH_MM:
        direction = np.linalg.svd(points_mm - centroid_mm, full_matrices=False)[2][0]
    along_mm = (points_mm - centroid_mm) @ direction
    x_mm, y_mm = centroid_mm + direction * (along_mm.max() + along_mm.min()) / 2
    return {
        "x_mm": x_mm,
        "y_mm": y_mm,
        "angle_deg": np.degrees(np.arctan2(direction[1], direction[0])),
        "length_mm": np.ptp(along_mm) + MAX_POINT_LENGTH_MM,
    }


def _round_fields(fields: dict[str, Any]) -> dict[str, Any]:
    fields |= {
        name: round(float(fields[name]), decimal_count)
        for name, decimal_count in DECIMAL_COUNTS.items()
        if fields[name] is not None
    }
    if fields["angle_deg"] is not None:
        fields["angle_deg"] = round(fields["angle_deg"] % 180, 1)
    if interval_mm := fields["depth_interval_mm"]:
        fields["depth_interval_mm"] = tuple(round(float(bound_mm), 2) for bound_mm in interval_mm)
    return fields
