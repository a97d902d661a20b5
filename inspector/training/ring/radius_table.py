"""Builds the table with which a calibration adapts a trained model to a ring of a different radius."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inspector.ring import radius_correction
from inspector.ring.preparation import Preparation
from inspector.training.ring.flaw_dataset import (
    SolvedSpecimen,
    load_head_response,
    make_guaranteed_slot,
    solve_specimens,
)
from inspector.training.ring.preparation import (
    build_preparation,
    build_sizer_preparation,
    compute_noise_limit_ut,
)
from inspector.training.ring.sizer import SOURCE_WEIGHTS, build_sizer_examples, compute_error_scale_ut
from inspector.training.step_trainer import Examples
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.physics.ring.head_scaling import scale_ring_radius
from inspector_models.physics.ring.response import HeadResponse
from inspector_models.validation import RADIUS_SCALE_RANGE

# Approximate sample sizes for each radius. The warp has only about 200 parameters.
FLAW_COUNT, EXAMPLE_COUNT = 60, 12_000
ITERATION_COUNT, FINITE_DIFFERENCE_STEP, RIDGE_PENALTY = 4, 0.005, 1e-5


def write_radius_table(
    head: HeadResponse,
    specimens: list[SolvedSpecimen],
    preparation: Preparation,
    sizer_directory: Path,
    cache_directory: Path,
) -> None:
    """Write the table into `sizer_directory`, which holds a sizer trained for `head` on `specimens`.

    It has one row for each end of RADIUS_SCALE_RANGE, and one for the nominal radius. `preparation` is the
    detector's, and supplies the guaranteed slot and its noise limit.
    """
    rig, sizer = head.rig, Bundle(str(sizer_directory), head.rig)
    assert preparation.slot_depth_mm
    (slot,) = solve_specimens(
        rig, [make_guaranteed_slot(rig, preparation.slot_depth_mm / rig.plate_thickness_mm)], cache_directory
    )
    rows: list[dict[str, Any]] = []
    for scale in RADIUS_SCALE_RANGE:
        scaled_head = load_head_response(scale_ring_radius(rig, scale), cache_directory)
        examples = build_sizer_examples(
            scaled_head, specimens[:: max(len(specimens) // FLAW_COUNT, 1)], cache_directory
        )
        warp = _fit_warp(sizer, examples[:: max(len(examples) // EXAMPLE_COUNT, 1)], scale)
        gain = (
            compute_noise_limit_ut(scaled_head, build_preparation(scaled_head), slot)
            / preparation.max_noise_ut
        )
        rows.append(
            _build_baseline_columns(scaled_head) | {"radius_scale": scale, "signal_gain": gain, "warp": warp}
        )
    rows.append(
        _build_baseline_columns(head) | {"radius_scale": 1, "signal_gain": 1, "warp": np.zeros_like(warp)}
    )
    table: dict[str, Any] = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    np.savez_compressed(sizer_directory / radius_correction.RADII_FILE, **table)


def _build_baseline_columns(head: HeadResponse) -> dict[str, Any]:
    """Return the preprocessing and sizing parameters that depend on the field of `head` over sound steel."""
    columns = build_preparation(head).model_dump(exclude={"leaks", "slot_depth_mm", "max_noise_ut"})
    return columns | build_sizer_preparation(head).model_dump()


def _fit_warp(sizer: Bundle, examples: Examples, scale: float) -> Floats:
    """Fit the warp under which `sizer` reproduces `examples` of a ring with `scale` times the radius.

    The method is Gauss-Newton, starting from a uniform scaling of the whole rig.
    """
    pose, flaw, expected_ut = (examples[name].copy() for name in ("pose", "flaw", "field_ut"))
    features = radius_correction.compute_warp_features(
        pose, flaw, scale * sizer.manifest.rig["sensor_radius_mm"]
    )
    weights = SOURCE_WEIGHTS.numpy()[:, None] / compute_error_scale_ut(examples)[:, None, None]

    def compute_residuals(parameters: Floats) -> Floats:
        field_ut = radius_correction.predict_warped_field_ut(
            partial(_run_sizer, sizer), pose, flaw, parameters.astype(np.float32)
        )
        weighted_residuals: Floats = (field_ut - expected_ut) * weights.astype(float)
        return weighted_residuals.reshape(len(examples), -1)

    steps = FINITE_DIFFERENCE_STEP * np.eye(radius_correction.WARP_PARAMETER_COUNT)
    warp = np.zeros((features.shape[1], radius_correction.WARP_PARAMETER_COUNT))
    warp[0, [radius_correction.LOG_POSE_SCALE, radius_correction.LOG_SIZE_SCALE]] = -np.log(scale)
    for _ in range(ITERATION_COUNT):
        parameters = features @ warp
        residuals = compute_residuals(parameters)
        differences = [compute_residuals(parameters + step) - residuals for step in steps]
        jacobian = np.stack(differences, 1) / FINITE_DIFFERENCE_STEP
        gram_matrices = jacobian @ jacobian.transpose(0, 2, 1)
        hessian = np.einsum("nf,ng,ncd->fcgd", features, features, gram_matrices, optimize=True)
        hessian = hessian.reshape(warp.size, -1) + RIDGE_PENALTY * len(examples) * np.eye(warp.size)
        negative_gradient = -features.T @ (jacobian @ residuals[..., None])[..., 0]
        warp += np.linalg.solve(hessian, negative_gradient.ravel()).reshape(warp.shape)
    return warp


def _run_sizer(sizer: Bundle, pose: Floats, flaw: Floats) -> Floats:
    return sizer.run(["field_ut"], {"pose": pose, "flaw": flaw})[0]
