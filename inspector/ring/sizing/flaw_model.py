"""The parameters of a flaw and its environment, and the signal that the sizer network predicts for them.

The baseline, the mean field on sound steel, constrains permeability, lift-off and the ambient field in a fit.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from inspector.ring.preparation import SizerPreparation
from inspector.ring.readings import Readings
from inspector_models import tensor_layouts as layouts
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.coordinates import rotate_vectors
from inspector_models.physics.ring.crack import LINK_MM, build_slot_chain
from inspector_models.rig import SENSOR_COUNT
from inspector_models.tensor_layouts import SIZER_AMBIENT_UT

FlawKind = Literal["slot", "pit", "crack"]

# Indices into the parameter vector. LOG_LENGTH to LIFTOFF_MM are in the order of the sizer's input.
# LOG_SCALE stretches the poses, as wheel slip or another ring radius would. LOG_STEEL is for permeability.
X_MM, Y_MM, ANGLE_RAD, LOG_SCALE, LOG_LENGTH, LOG_WIDTH, DEPTH_LOGIT, LOG_STEEL, LIFTOFF_MM = range(9)
SIZER_INPUTS = slice(LOG_LENGTH, LIFTOFF_MM + 1)
AMBIENT = slice(9, 12)  # the ambient field in the plate's axes, in units of SIZER_AMBIENT_UT
PARAMETER_COUNT = 12
CRACK_LENGTH_MM = 2 * LINK_MM  # the ring cannot distinguish a longer crack from this one
INFERENCE_BATCH_SIZE = 128  # keeps the network's activations in the CPU cache


@dataclass(frozen=True)
class FlawParameters:
    """A hypothetical flaw: its `kind`, its side of the wall, and `values` (PARAMETER_COUNT,)."""

    kind: FlawKind
    is_far_side: bool
    values: Floats


def predict_source_fields_ut(
    sizer: Bundle, kind: FlawKind, is_far_side: bool, values: Floats, readings: Readings
) -> Floats:
    """Return the signal (k, n, 4, 24) that `sizer` predicts at the poses of the n `readings`.

    It is for k flaws of one `kind` and side (`is_far_side`) with `values` (k, PARAMETER_COUNT), and for four
    sources: the coil, and a unit ambient field along each of the flaw's axes.
    """
    offsets_mm = readings["xy_mm"] @ [1, 1j] - (values[:, X_MM] + 1j * values[:, Y_MM])[:, None]
    positions_mm = offsets_mm * np.exp(values[:, LOG_SCALE] - 1j * values[:, ANGLE_RAD])[:, None]
    heading_rad = np.radians(readings["heading_deg"]) - values[:, ANGLE_RAD, None]
    pose = np.stack([positions_mm.real, positions_mm.imag, heading_rad], axis=2).astype(np.float32)
    flaw = np.empty((*positions_mm.shape, layouts.SIZER_COLUMN_COUNT), np.float32)
    flaw[..., : layouts.SIZER_IS_FAR] = values[:, None, SIZER_INPUTS]
    flaw[..., layouts.SIZER_IS_FAR], flaw[..., layouts.SIZER_IS_PIT] = is_far_side, kind == "pit"
    if kind == "pit":
        flaw[..., layouts.SIZER_LOG_WIDTH] = flaw[..., layouts.SIZER_LOG_LENGTH]
    if kind != "crack":
        return _run_sizer(sizer, pose, flaw)
    total_ut = np.zeros((*positions_mm.shape, layouts.SIZER_SOURCE_COUNT, layouts.CHANNEL_COUNT), np.float32)
    for length_mm, along_mm, sign in build_slot_chain(CRACK_LENGTH_MM):
        pose[..., 0], flaw[..., layouts.SIZER_LOG_LENGTH] = along_mm, np.log(length_mm)
        total_ut += sign * _run_sizer(sizer, pose, flaw)
    return total_ut


def combine_source_fields_ut(source_fields_ut: Floats, values: Floats) -> Floats:
    """Sum `source_fields_ut` (k, n, 4, 24) to signals (k, n, 24), with the ambient fields in `values`."""
    ambient_x, ambient_y, ambient_z = values[:, AMBIENT].T
    in_plane = (ambient_x + 1j * ambient_y) * np.exp(-1j * values[:, ANGLE_RAD])
    strengths = np.column_stack([np.ones(len(values)), in_plane.real, in_plane.imag, ambient_z])
    signals_ut: Floats = strengths.astype(np.float32)[:, None, None] @ source_fields_ut
    return signals_ut[:, :, 0]


def predict_signal_ut(sizer: Bundle, parameters: FlawParameters, readings: Readings) -> Floats:
    """Return the signal (n, 24) that `sizer` predicts for `parameters` at the poses of the n `readings`."""
    values = parameters.values[None]
    fields_ut = predict_source_fields_ut(sizer, parameters.kind, parameters.is_far_side, values, readings)
    signal_ut: Floats = combine_source_fields_ut(fields_ut, values)[0]
    return signal_ut


def _run_sizer(sizer: Bundle, pose: Floats, flaw: Floats) -> Floats:
    poses, flaws = pose.reshape(-1, pose.shape[-1]), flaw.reshape(-1, flaw.shape[-1])
    starts = range(0, len(poses), INFERENCE_BATCH_SIZE)
    batches = [slice(start, start + INFERENCE_BATCH_SIZE) for start in starts]
    fields_ut = [sizer.run(["field_ut"], {"pose": poses[rows], "flaw": flaws[rows]})[0] for rows in batches]
    shape = (*pose.shape[:-1], layouts.SIZER_SOURCE_COUNT, layouts.CHANNEL_COUNT)
    return np.concatenate(fields_ut).reshape(shape)


class BaselineField:
    """Measures and predicts four components of the field on sound steel, for the rig in `preparation`.

    They are the ambient field along the plate's x and y, and the mean radial and upward fields, in µT. In
    a fit, they constrain permeability, lift-off and the ambient field.
    """

    def __init__(self, preparation: SizerPreparation) -> None:
        self._coefficients_ut = np.array(preparation.sound_ut)
        self._ambient_gains = np.array(preparation.ambient_gains)

    def measure_field_ut(self, readings: Readings) -> Floats:
        """Return the components (4,), averaged over `readings`."""
        in_head_axes_ut = readings["field_ut"] @ np.linalg.pinv(self._ambient_gains[:2])
        in_plane_ut = rotate_vectors(in_head_axes_ut, readings["heading_deg"])
        radial_upward_ut = readings["field_ut"].reshape(-1, SENSOR_COUNT, 3)[..., 1:].mean(axis=1)
        mean_ut: Floats = np.column_stack([in_plane_ut, radial_upward_ut]).mean(axis=0)
        return mean_ut

    def predict_field_ut(self, values: Floats) -> Floats:
        """Return the components (k, 4) for each parameter vector in `values` (k, PARAMETER_COUNT)."""
        permeability_ratio = np.exp(-values[:, LOG_STEEL])
        liftoff_mm = values[:, LIFTOFF_MM]
        ambient_ut = SIZER_AMBIENT_UT * values[:, AMBIENT]
        coil_ut = np.polynomial.polynomial.polyval2d(permeability_ratio, liftoff_mm, self._coefficients_ut).T
        return np.hstack([ambient_ut[:, :2], coil_ut + ambient_ut[:, 2:] * self._ambient_gains[2, 1:3]])
