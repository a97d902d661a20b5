"""Fits the ring's parameters to a slot of known dimensions, which is the inverse of sizing.

The signal's width determines the ring's radius, and its sharpness the lift-off. Its amplitude determines the
ratio of coil strength to steel permeability, and the field on sound steel then separates those two.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from inspector.messages.calibration import COIL_STRENGTH_RANGE
from inspector.numerics.least_squares import LevenbergMarquardt
from inspector.ring.calibrated_model import CalibratedDetectorBundle, CalibratedSizerBundle
from inspector.ring.preparation import Preparation, SizerPreparation
from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.preprocessing.validation import SATURATED_UT
from inspector.ring.readings import Readings, concatenate_readings
from inspector.ring.sizing import flaw_model
from inspector.ring.sizing.fit_data import FitData
from inspector.ring.sizing.flaw_fit import (
    BACKGROUND_SIGMAS_UT,
    DIFFERENCE_STEPS,
    LOWER_BOUNDS,
    PRIOR_MEANS,
    PRIOR_SIGMAS,
    UPPER_BOUNDS,
)
from inspector.ring.sizing.flaw_model import BaselineField
from inspector.setup.calibration.reference_pass import ReferencePass, SlotCrossing, analyze_pass
from inspector_models.arrays import Floats
from inspector_models.bundle import SIZER_DIRECTORY, Bundle
from inspector_models.flaw import Flaw
from inspector_models.rig import SENSOR_COUNT, RingRig
from inspector_models.tensor_layouts import CHANNEL_COUNT, encode_depth_logit
from inspector_models.validation import RADIUS_SCALE_RANGE

# Layout of the parameter vector: the logarithms of coil strength and radius scale; permeability, lift-off and
# ambient field, as in the sizer's vector; then the slot's x, y and angle at each crossing.
HEAD, ENVIRONMENT, SLOT_POSES = slice(0, 2), slice(2, 7), slice(7, None)
LOG_STEEL, LIFTOFF_MM = 2, 3
# The corresponding slices of the sizer's parameter vector.
SIZER_ENVIRONMENT = slice(flaw_model.LOG_STEEL, None)
SIZER_POSE = slice(flaw_model.X_MM, flaw_model.ANGLE_RAD + 1)

# These cover the parameters that all crossings share: HEAD and ENVIRONMENT.
SHARED_PRIOR_MEANS = np.concatenate([np.zeros(2), PRIOR_MEANS[SIZER_ENVIRONMENT]])
SHARED_PRIOR_SIGMAS = np.concatenate([[0.2, 0.1], PRIOR_SIGMAS[SIZER_ENVIRONMENT]])
SHARED_DIFFERENCE_STEPS = np.concatenate([[0.005, 0.002], DIFFERENCE_STEPS[SIZER_ENVIRONMENT]])
# Slightly wider than a calibration allows, so that a ring outside that range is detected rather than clipped.
HEAD_BOUNDS = np.log([COIL_STRENGTH_RANGE, RADIUS_SCALE_RANGE]) + np.array([[-0.2, 0.1], [-0.02, 0.02]])
SHARED_BOUNDS = np.vstack([HEAD_BOUNDS, np.column_stack([LOWER_BOUNDS, UPPER_BOUNDS])[SIZER_ENVIRONMENT]])

INITIAL_GUESS_SIGMA_UT = 30.0  # Covers the steel and the Earth's field, which the initial guess ignores.
MAX_ITERATION_COUNT = 25
MIN_COST_REDUCTION = 0.02


@dataclass(frozen=True)
class SlotFit:
    """The ring and plate that best explain a reference pass. Factors and lift-off are relative to the rig."""

    coil_strength: float
    radius_scale: float
    steel_factor: float  # The factor on the rig's permeability.
    liftoff_mm: float
    noise_ut: float
    unexplained_fraction: float  # Of the signal.
    background_sigmas: float  # The largest residual of the field on sound steel, in standard deviations.
    crossings: list[SlotCrossing]
    slot_positions_mm: Floats  # The slot's x and y at each crossing.


def fit_slot(readings: Readings, bundle: Bundle, rig: RingRig, slot: Flaw) -> SlotFit:
    """Fit the ring to the `readings` of a pass over `slot`, with the uncalibrated model `bundle` of `rig`."""
    sizer = bundle.load_submodel(SIZER_DIRECTORY)
    values = _estimate_initial_values(readings, sizer)
    # The second iteration preprocesses the readings, and checks their noise, with the fitted ring.
    for is_initial_guess in (True, False):
        detector = CalibratedDetectorBundle(bundle, *_decode_head(values))
        reference_pass = analyze_pass(readings, detector, rig, is_initial_guess)
        problem = _SlotFitProblem(sizer, detector.parse_preparation(Preparation), slot, reference_pass)
        slot_poses = [
            [*crossing.indication.xy_mm, np.radians(crossing.indication.angle_deg)]
            for crossing in reference_pass.crossings
        ]
        values = np.concatenate([values[: SLOT_POSES.start], *slot_poses])
        steps = np.concatenate([SHARED_DIFFERENCE_STEPS, *[DIFFERENCE_STEPS[SIZER_POSE]] * len(slot_poses)])
        values = _minimize_residuals(problem.compute_residuals, values, steps)
        problem.fit_data.include_gain_errors(problem.predict_signal_ut(values))
        values = _minimize_residuals(problem.compute_residuals, values, steps)
    coil_strength, radius_scale = _decode_head(values)
    return SlotFit(
        coil_strength=coil_strength,
        radius_scale=radius_scale,
        steel_factor=float(np.exp(values[LOG_STEEL])),
        liftoff_mm=float(values[LIFTOFF_MM]),
        noise_ut=float(np.median(reference_pass.sound_samples["noise_ut"])),
        unexplained_fraction=problem.fit_data.compute_unexplained_fraction(problem.predict_signal_ut(values)),
        background_sigmas=float(np.abs(problem.compute_background_residuals(values)).max()),
        crossings=reference_pass.crossings,
        slot_positions_mm=values[SLOT_POSES].reshape(-1, 3)[:, :2],
    )


class _SlotFitProblem:
    """The residuals, in standard deviations, of one reference pass as a function of the parameter vector."""

    def __init__(
        self, sizer: Bundle, preparation: Preparation, slot: Flaw, reference_pass: ReferencePass
    ) -> None:
        self._sizer, self._crossings = sizer, reference_pass.crossings
        samples = concatenate_readings([crossing.samples for crossing in reference_pass.crossings])
        fitters = [BackgroundFitter(preparation, dead_sensor) for dead_sensor in range(SENSOR_COUNT + 1)]
        self.fit_data = FitData(
            samples, fitters, np.zeros((len(samples), CHANNEL_COUNT)), internal_only=False
        )
        self._slot_values = PRIOR_MEANS.copy()
        self._slot_values[[flaw_model.LOG_LENGTH, flaw_model.LOG_WIDTH]] = np.log(
            [slot.length_mm, slot.width_mm]
        )
        wall_mm = sizer.manifest.rig["plate_thickness_mm"]
        self._slot_values[flaw_model.DEPTH_LOGIT] = encode_depth_logit(slot.depth_mm / wall_mm)
        baseline_field = BaselineField(sizer.parse_preparation(SizerPreparation))
        self._measured_baseline_ut = baseline_field.measure_field_ut(reference_pass.sound_samples)

    def predict_signal_ut(self, values: Floats) -> Floats:
        """Return the slot's signal at the samples of all crossings, for the parameter vector `values`."""
        sizer, signals_ut = CalibratedSizerBundle(self._sizer, *_decode_head(values)), []
        for crossing, pose in zip(self._crossings, values[SLOT_POSES].reshape(-1, 3), strict=True):
            sizer_values = self._slot_values.copy()
            sizer_values[SIZER_POSE], sizer_values[SIZER_ENVIRONMENT] = pose, values[ENVIRONMENT]
            parameters = flaw_model.FlawParameters("slot", False, sizer_values)
            signals_ut.append(flaw_model.predict_signal_ut(sizer, parameters, crossing.samples))
        return np.concatenate(signals_ut)

    def compute_background_residuals(self, values: Floats) -> Floats:
        """Return the residuals of the field on sound steel, for the parameter vector `values`."""
        difference_ut = _predict_baseline_ut(self._sizer, values) - self._measured_baseline_ut
        residuals: Floats = difference_ut / BACKGROUND_SIGMAS_UT
        return residuals

    def compute_residuals(self, values: Floats) -> Floats:
        """Return the residuals of the signal, the background and the priors, for `values`."""
        signal_residuals = self.fit_data.compute_residuals(self.predict_signal_ut(values)[None])[0]
        return np.concatenate(
            [signal_residuals, self.compute_background_residuals(values), _compute_prior_residuals(values)]
        )


def _estimate_initial_values(readings: Readings, sizer: Bundle) -> Floats:
    """Fit the median field alone, so that a ring that differs greatly from its rig can detect the slot."""
    fields_ut = readings["field_ut"].reshape(-1, 3)
    unsaturated_fields_ut = fields_ut[(np.abs(fields_ut) < SATURATED_UT).all(axis=1)]
    if not len(unsaturated_fields_ut):
        return SHARED_PRIOR_MEANS
    radial_and_upward_ut = np.median(unsaturated_fields_ut[:, 1:], axis=0)

    def compute_residuals(values: Floats) -> Floats:
        residuals = (_predict_baseline_ut(sizer, values)[2:] - radial_and_upward_ut) / INITIAL_GUESS_SIGMA_UT
        return np.concatenate([residuals, _compute_prior_residuals(values)])

    return _minimize_residuals(compute_residuals, SHARED_PRIOR_MEANS, SHARED_DIFFERENCE_STEPS)


def _decode_head(values: Floats) -> list[float]:
    """Return the coil strength and the radius scale."""
    factors: list[float] = np.exp(values[HEAD]).tolist()
    return factors


def _predict_baseline_ut(sizer: Bundle, values: Floats) -> Floats:
    sizer_values = PRIOR_MEANS.copy()
    sizer_values[SIZER_ENVIRONMENT] = values[ENVIRONMENT]
    preparation = CalibratedSizerBundle(sizer, *_decode_head(values)).parse_preparation(SizerPreparation)
    baseline_ut: Floats = BaselineField(preparation).predict_field_ut(sizer_values[None])[0]
    return baseline_ut


def _compute_prior_residuals(values: Floats) -> Floats:
    residuals: Floats = (values[: len(SHARED_PRIOR_MEANS)] - SHARED_PRIOR_MEANS) / SHARED_PRIOR_SIGMAS
    return residuals


def _minimize_residuals(
    compute_residuals: Callable[[Floats], Floats], initial_values: Floats, difference_steps: Floats
) -> Floats:
    """Keep the shared parameters within the range that the models cover. The slot's poses are unbounded."""
    lower_bounds, upper_bounds = np.full((2, len(initial_values)), [[-np.inf], [np.inf]])
    lower_bounds[: len(SHARED_BOUNDS)], upper_bounds[: len(SHARED_BOUNDS)] = SHARED_BOUNDS.T
    solver = LevenbergMarquardt(lower_bounds, upper_bounds, difference_steps)
    return solver.minimize_residuals(
        compute_residuals, initial_values, MIN_COST_REDUCTION, MAX_ITERATION_COUNT
    )
