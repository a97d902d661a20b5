"""Corrections for a ring whose radius differs from the one that a model was trained for.

Such a ring is nearly the whole rig scaled, and the remaining difference resembles a change of lift-off and
gain. The trained sizer therefore still applies if it is evaluated at a slightly different flaw and pose. That
mapping is the warp. Training fits it, and stores it in a table for a few radii.
"""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from inspector_models import tensor_layouts as layouts
from inspector_models.arrays import Floats
from inspector_models.errors import InputError
from inspector_models.physics.ring.head_scaling import compute_radius_weights
from inspector_models.rig import SENSOR_COUNT

RADII_FILE = "radii.npz"  # in a sizer's directory
# The columns of the warp parameters.
LOG_POSE_SCALE, LOG_SIZE_SCALE, LOG_AMBIENT_GAIN = range(3)
LOG_COIL_GAINS = slice(3, 6)  # of a sensor's x, y and z axes
FLAW_SHIFTS = slice(6, 9)  # added to the SHIFTED_COLUMNS of the sizer's flaw input
WARP_PARAMETER_COUNT = 9
SHIFTED_COLUMNS = slice(layouts.SIZER_DEPTH_LOGIT, layouts.SIZER_LIFTOFF_MM + 1)
# Gaussian zones around the ring's centre, in ring radii. Pure scaling is least accurate under the rod and
# under the sensors, because their sizes and heights do not scale with the radius.
ZONE_CENTRES_RADII, ZONE_WIDTHS_RADII = np.array([(0, 0.3), (0, 0.6), (0, 1.2), (1, 0.25)], np.float32).T
# The flaw columns whose products with the zone weights are features too.
INTERACTION_COLUMNS = (layouts.SIZER_IS_FAR, layouts.SIZER_LIFTOFF_MM, layouts.SIZER_LOG_LENGTH)

RadiusTable = dict[str, Floats]


def interpolate_radius_table(sizer_directory: Path, radius_scale: float) -> RadiusTable:
    """Return the table in `sizer_directory`, interpolated to `radius_scale` times the trained radius."""
    table = _load_radius_table(sizer_directory / RADII_FILE)
    weights = compute_radius_weights(table["radius_scale"], radius_scale)
    return {name: np.tensordot(weights, values, axes=1) for name, values in table.items()}


@lru_cache(maxsize=4)
def _load_radius_table(path: Path) -> RadiusTable:
    hint = "a calibration needs this file, and `inspector train ring` writes it"
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", code="file_access_failed", hint=hint) from error
    except (BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{path}: the file is damaged", code="corrupt_file", hint=hint) from error


def compute_warp_features(pose: Floats, flaw: Floats, ring_radius_mm: float) -> Floats:
    """Return the features in which the warp parameters are linear, for the sizer inputs `pose` and `flaw`.

    They are the flaw's columns and its proximity to the rod and to the sensors at `ring_radius_mm`.
    """
    distance_radii = np.hypot(pose[:, :1], pose[:, 1:2]) / ring_radius_mm
    zone_weights = np.exp(-(((distance_radii - ZONE_CENTRES_RADII) / ZONE_WIDTHS_RADII) ** 2))
    interactions = [zone_weights * flaw[:, column, None] for column in INTERACTION_COLUMNS]
    return np.hstack([np.ones_like(distance_radii), flaw, zone_weights, *interactions])


def predict_warped_field_ut(
    run_sizer: Callable[[Floats, Floats], Floats], pose: Floats, flaw: Floats, warp_parameters: Floats
) -> Floats:
    """Return `run_sizer(pose, flaw)` for another ring, given `warp_parameters` (n, WARP_PARAMETER_COUNT)."""
    pose, flaw = pose.copy(), flaw.copy()
    pose[:, :2] *= np.exp(warp_parameters[:, LOG_POSE_SCALE, None])
    flaw[:, : layouts.SIZER_LOG_WIDTH + 1] += warp_parameters[:, LOG_SIZE_SCALE, None]
    flaw[:, SHIFTED_COLUMNS] += warp_parameters[:, FLAW_SHIFTS]
    field_ut = run_sizer(pose, flaw)
    field_ut[:, 0] *= np.tile(np.exp(warp_parameters[:, LOG_COIL_GAINS]), SENSOR_COUNT)
    field_ut[:, 1:] *= np.exp(warp_parameters[:, LOG_AMBIENT_GAIN, None, None])
    return field_ut
