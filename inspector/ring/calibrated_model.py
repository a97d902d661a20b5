"""Adapts trained models to a calibrated ring. The readings stay as measured; the expected values change."""

import math
from typing import Any

import numpy as np

from inspector.messages.calibration import RingCalibration, describe_setting_changes
from inspector.ring.preparation import Preparation
from inspector.ring.radius_correction import (
    compute_warp_features,
    interpolate_radius_table,
    predict_warped_field_ut,
)
from inspector_models.arrays import Floats
from inspector_models.bundle import SIZER_DIRECTORY, Bundle, find_submodel_directory
from inspector_models.errors import InputError
from inspector_models.tensor_layouts import OFFSET_MM, OFFSET_SIGMA

# The fields of `Preparation` that are proportional to the coil's strength.
COIL_PROPORTIONAL_FIELDS = ("radial_range_ut", "lifting_upward_ut", "lifting_radial_ut", "steel_change_ut")
COIL_SAFETY_FACTOR = 0.95  # the true coil strength may be as low as this fraction of the calibrated one


def apply_calibration(bundle: Bundle, calibration: RingCalibration | None) -> Bundle:
    """Return the ring `bundle` adapted to `calibration`, or unchanged if that is None.

    Raises `InputError` if `calibration` was made for a rig other than the bundle's.
    """
    if calibration is None:
        return bundle
    if changes := describe_setting_changes(calibration.made_for, {**bundle.manifest.rig}):
        raise InputError(
            f"the ring's calibration was made for another rig: {changes}",
            code="rig_mismatch",
            hint="run `inspector calibrate ring` again",
        )
    return CalibratedDetectorBundle(bundle, calibration.coil_strength, calibration.radius_scale)


class _BundleProxy(Bundle):
    """Shares the loaded model of `trained_bundle`, with `overrides` applied to its preparation."""

    def __init__(self, trained_bundle: Bundle, overrides: dict[str, Any]) -> None:
        vars(self).update(vars(trained_bundle))
        self._trained_bundle = trained_bundle
        plain_overrides = {name: np.asarray(value).tolist() for name, value in overrides.items()}
        preparation = trained_bundle.manifest.preparation | plain_overrides
        self.manifest = trained_bundle.manifest.model_copy(update={"preparation": preparation})


class CalibratedDetectorBundle(_BundleProxy):
    """The detector `trained_bundle`, for a ring with `coil_strength` and `radius_scale` times its rig's."""

    def __init__(self, trained_bundle: Bundle, coil_strength: float, radius_scale: float) -> None:
        sizer_directory = find_submodel_directory("ring", trained_bundle.directory, SIZER_DIRECTORY)
        table = interpolate_radius_table(sizer_directory, radius_scale)
        signal_gain = coil_strength * float(table["signal_gain"])
        overrides: dict[str, Any] = {name: coil_strength * table[name] for name in COIL_PROPORTIONAL_FIELDS}
        overrides["nuisances"] = table["nuisances"]
        # This limit is the coil's field under a lifted head, minus a fixed margin for the Earth's field.
        lifted_upward_ut = table["lifting_upward_ut"][0]
        overrides["least_upward_ut"] = table["least_upward_ut"] + (coil_strength - 1) * lifted_upward_ut
        # Coverage must still guarantee the same slot depth. A weaker signal tolerates less noise, and a
        # smaller ring takes fewer readings on the slot to average.
        noise_factor = COIL_SAFETY_FACTOR * signal_gain * math.sqrt(min(radius_scale, 1))
        overrides["max_noise_ut"] = noise_factor * trained_bundle.parse_preparation(Preparation).max_noise_ut
        super().__init__(trained_bundle, overrides)
        self._coil_strength, self._radius_scale = coil_strength, radius_scale
        self._input_scale = np.array(1 / signal_gain, np.float32)

    def run(self, outputs: list[str], inputs: dict[str, Floats]) -> list[Floats]:
        """Return the named `outputs`. `inputs` are scaled to the trained ring, and offsets scaled back."""
        clean_ut, noise_ut = inputs["clean_ut"] * self._input_scale, inputs["noise_ut"] * self._input_scale
        results = self._trained_bundle.run(outputs, {"clean_ut": clean_ut, "noise_ut": noise_ut})
        if "estimate" in outputs:
            estimate = results[outputs.index("estimate")]
            estimate[:, OFFSET_MM] *= self._radius_scale
            estimate[:, OFFSET_SIGMA] *= self._radius_scale
        return results

    def load_submodel(self, name: str) -> Bundle:
        """Load the sizer from the subdirectory `name`, with the same calibration."""
        sizer_bundle = self._trained_bundle.load_submodel(name)
        return CalibratedSizerBundle(sizer_bundle, self._coil_strength, self._radius_scale)


class CalibratedSizerBundle(_BundleProxy):
    """The sizer `trained_bundle`, for a ring with `coil_strength` and `radius_scale` times its rig's."""

    def __init__(self, trained_bundle: Bundle, coil_strength: float, radius_scale: float) -> None:
        table = interpolate_radius_table(trained_bundle.directory, radius_scale)
        overrides = {"sound_ut": coil_strength * table["sound_ut"], "ambient_gains": table["ambient_gains"]}
        super().__init__(trained_bundle, overrides)
        self._coil_strength = coil_strength
        self._radius_mm = radius_scale * trained_bundle.manifest.rig["sensor_radius_mm"]
        self._warp_weights = table["warp"].astype(np.float32)

    def run(self, outputs: list[str], inputs: dict[str, Floats]) -> list[Floats]:
        """Return the sizer's field in µT, its only entry in `outputs`, for the pose and flaw in `inputs`."""

        def run_sizer(pose: Floats, flaw: Floats) -> Floats:
            return self._trained_bundle.run(outputs, {"pose": pose, "flaw": flaw})[0]

        pose, flaw = inputs["pose"], inputs["flaw"]
        warp_parameters = compute_warp_features(pose, flaw, self._radius_mm) @ self._warp_weights
        field_ut = predict_warped_field_ut(run_sizer, pose, flaw, warp_parameters)
        field_ut[:, 0] *= self._coil_strength
        return [field_ut]
