"""Runs the ring's network on cleaned readings, and rotates its outputs into the plate's axes."""

import numpy as np

from inspector.ring.readings import Readings, Reason
from inspector_models.arrays import Floats, Ints
from inspector_models.bundle import Bundle
from inspector_models.coordinates import rotate_vectors
from inspector_models.tensor_layouts import (
    ANGLE_STEP_DEG,
    ANGLES_DEG,
    DOUBLED_ANGLE,
    OFFSET_MM,
    P_ANGLE,
    P_DEFECT,
    PROBABILITY_COUNT,
)

# A hit is a sample with at least this defect probability. It is low, since the fit to all samples decides.
HIT_PROBABILITY = 0.2
CERTAIN_PROBABILITY = 0.9
# A hit also needs this energy, in noise variances. Noise alone gives 18, so most samples from sound steel
# need no inference.
MIN_HIT_ENERGY = 22.0
FULL_NOISE_SPACING_MM = 1.5  # the full noise limit applies up to this sample spacing
DEAD_SENSOR_NOISE_FRACTION = 0.8  # of the noise limit, for a ring with a dead sensor
# The full limit assumes that the neighbouring tracks detect a defect too. An isolated track is allowed this
# fraction of it, and more with a closer sample spacing, down to the minimum.
ISOLATED_TRACK_NOISE_FRACTION, MIN_EFFECTIVE_SPACING_MM = 0.55, 1.0
INFERENCE_BATCH_SIZE = 512  # keeps the network's activations in the CPU cache


def _build_class_rotations() -> Floats:
    """Return, per whole degree of heading, the matrix that interpolates angle classes to the plate's axes."""
    identity = np.eye(len(ANGLES_DEG))
    rotations = np.tile(np.eye(PROBABILITY_COUNT, dtype=np.float32), (180, 1, 1))
    for heading_deg in range(180):
        shift, fraction = divmod(heading_deg / ANGLE_STEP_DEG, 1)
        lower, upper = np.roll(identity, int(shift), axis=1), np.roll(identity, int(shift) + 1, axis=1)
        rotations[heading_deg, P_ANGLE, P_ANGLE] = (1 - fraction) * lower + fraction * upper
    return rotations


CLASS_ROTATIONS = _build_class_rotations()


def classify_reading(bundle: Bundle, clean_ut: Floats, noise_ut: Floats, heading_deg: float) -> list[float]:
    """Return `bundle`'s class probabilities for one reading, `clean_ut` (1, 24) with `noise_ut` (1, 1).

    The angle classes are rotated by `heading_deg` into the plate's axes.
    """
    (probabilities,) = bundle.run(["p"], {"clean_ut": clean_ut, "noise_ut": noise_ut})
    rotated: list[float] = probabilities[0].dot(CLASS_ROTATIONS[round(heading_deg) % 180]).tolist()
    return rotated


def indicates_defect(bundle: Bundle, clean_ut: Floats, noise_ut: Floats) -> bool:
    """Return whether `bundle` gives `clean_ut` (1, 24) with `noise_ut` (1, 1) at least `HIT_PROBABILITY`."""
    return classify_reading(bundle, clean_ut, noise_ut, heading_deg=0)[P_DEFECT] >= HIT_PROBABILITY


def classify_readings(
    bundle: Bundle, readings: Readings, max_noise_ut: float, classify_all: bool = True
) -> None:
    """Set `hit` and `low_snr` in `readings`, and `path_reason` where the noise exceeds its limit.

    The limit is `max_noise_ut`, reduced for sparse samples or a dead sensor. `bundle` fills in `p` and
    `estimate`: for every valid reading if `classify_all`, or else only for those with enough energy to be
    hits. Defects and coverage depend on the hits alone.
    """
    is_valid, is_sample = readings["reason"] == Reason.OK, readings["sample_number"] > 0
    clean_ut, noise_ut = readings["clean_ut"], readings["noise_ut"]
    has_hit_energy = is_valid & is_sample & (np.vecdot(clean_ut, clean_ut) >= MIN_HIT_ENERGY * noise_ut**2)
    rows = (is_valid if classify_all else has_hit_energy).nonzero()[0]
    for start in range(0, len(rows), INFERENCE_BATCH_SIZE):
        _classify_rows(bundle, readings, rows[start : start + INFERENCE_BATCH_SIZE])
    p_defect = readings["p"][:, P_DEFECT]
    readings["hit"] = has_hit_energy & (p_defect >= HIT_PROBABILITY)

    limit_ut = max_noise_ut * np.where(readings["dead_sensor"], DEAD_SENSOR_NOISE_FRACTION, 1)
    # With a wider spacing, fewer samples lie on a defect, and averaging removes less of the noise.
    (x_mm, y_mm), (from_x_mm, from_y_mm) = readings["xy_mm"].T, readings["from_mm"].T
    spacing_mm = np.sqrt((x_mm - from_x_mm) ** 2 + (y_mm - from_y_mm) ** 2) * is_sample
    isolated_limit_ut = (
        ISOLATED_TRACK_NOISE_FRACTION
        * limit_ut
        / np.sqrt(np.maximum(spacing_mm, MIN_EFFECTIVE_SPACING_MM) / FULL_NOISE_SPACING_MM)
    )
    limit_ut /= np.sqrt(np.maximum(spacing_mm / FULL_NOISE_SPACING_MM, 1))
    # A large defect raises the `noise_ut` of its own readings, but has clearly been detected.
    is_certain = (p_defect >= CERTAIN_PROBABILITY) & (readings["hit"] | ~is_sample)
    is_noisy = (noise_ut > limit_ut) & ~is_certain
    readings["path_reason"][is_noisy & (readings["path_reason"] == Reason.OK)] = Reason.NOISY
    readings["low_snr"] = (noise_ut > isolated_limit_ut) & ~is_certain


def _classify_rows(bundle: Bundle, readings: Readings, rows: Ints) -> None:
    inputs = {"clean_ut": readings["clean_ut"][rows], "noise_ut": readings["noise_ut"][rows, None]}
    probabilities, estimate = bundle.run(["p", "estimate"], inputs)
    heading_deg = readings["heading_deg"][rows]
    estimate[:, OFFSET_MM] = rotate_vectors(estimate[:, OFFSET_MM], heading_deg)
    estimate[:, DOUBLED_ANGLE] = rotate_vectors(estimate[:, DOUBLED_ANGLE], 2 * heading_deg)
    rotations = CLASS_ROTATIONS[np.rint(heading_deg % 180).astype(int) % 180]
    readings["p"][rows] = (probabilities[:, None] @ rotations)[:, 0]
    readings["estimate"][rows] = estimate
