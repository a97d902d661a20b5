"""Fits the background field of sound steel, including the effect of head motion, to recent samples.

Lift-off, tilt, coil current and the ambient field change the readings far more than a defect does, but only
along a few known directions in the 24 channels: the nuisances. Those are projected out. Gain and alignment
errors leak one or two per cent of each nuisance into the other directions. That leak is linear, so it is
estimated by ridge regression on the samples themselves, reweighted so that a defect has almost no weight.
The patterns of sources well outside the ring, such as motors, are excluded as well.
"""

from dataclasses import dataclass

import numpy as np

from inspector.ring.preparation import Preparation
from inspector_models.arrays import Floats
from inspector_models.coordinates import SENSOR_ANGLES_DEG
from inspector_models.tensor_layouts import CHANNEL_COUNT

NOISE_FLOOR_UT = 0.04  # at the sensors' quietest setting
MAX_FULL_WEIGHT_MISFIT = 1.5  # a sample with a greater misfit gets less weight in the regression
# The weight of external patterns in the lenient misfit. Tilt and wobble together leave a small residual that
# resembles a source outside the ring.
EXTERNAL_FIELD_WEIGHT = 0.4
INITIAL_ITERATION_COUNT = 10
# Noise is estimated from the lower quartile of the differences between samples, since the larger ones may
# contain a defect. For a chi-squared variable of about 18 degrees of freedom, this is quartile over mean.
LOWER_QUARTILE_RATIO = 0.76


@dataclass(frozen=True)
class BackgroundFit:
    """An affine map (`matrix`, `offset`) from a raw reading to its cleaned channels and its error terms."""

    matrix: Floats
    offset: Floats

    @property
    def noise_ut(self) -> float:
        """The standard deviation of the sensors' noise per channel, without the fit's uncertainty."""
        return float(self.offset[-1])

    def clean_field(self, field_ut: Floats) -> tuple[Floats, Floats]:
        """Return `field_ut` (n, 24) without the background, and its standard deviation (n, 1), both in µT.

        The standard deviation combines the sensors' noise with the fit's uncertainty, which grows when the
        head is in a state that the recent samples do not cover.
        """
        mapped_ut = (field_ut.dot(self.matrix) + self.offset).astype(np.float32)
        errors_ut = mapped_ut[:, CHANNEL_COUNT:]
        return mapped_ut[:, :CHANNEL_COUNT], np.sqrt(np.vecdot(errors_ut, errors_ut))[:, None]


class BackgroundFitter:
    """Fits backgrounds for the nuisances in `preparation`, without `dead_sensor` (1-8, or 0 for none).

    `projection` (24, 24) removes the nuisances, and `internal_projection` external fields as well.
    `regressor_matrix` (24, k) maps a reading to the scaled amplitudes of the k nuisances.
    """

    def __init__(self, preparation: Preparation, dead_sensor: int) -> None:
        self.dead_sensor = dead_sensor
        channel_mask = (np.arange(CHANNEL_COUNT) // 3 != dead_sensor - 1).astype(float)
        nuisances = np.array(preparation.nuisances) * channel_mask
        amplitude_matrix = np.linalg.pinv(nuisances)
        self.projection = np.diag(channel_mask) - amplitude_matrix @ nuisances
        self.internal_projection = internal = exclude_external_fields(self.projection)
        lenient_matrix = internal + EXTERNAL_FIELD_WEIGHT * (self.projection - internal)
        self._lenient_matrix = lenient_matrix.astype(np.float32)
        # Scaled so that each leak coefficient has a prior standard deviation of about 1.
        self.regressor_matrix = amplitude_matrix * preparation.leaks
        self._nuisance_count = len(nuisances)
        self._degrees_of_freedom = int(channel_mask.sum()) - self._nuisance_count

    def compute_misfit(self, clean_ut: Floats, noise_ut: Floats) -> Floats:
        """Return the mean square of each row of `clean_ut` (n, 24), in variances of `noise_ut` (n, 1).

        This misfit is about 1 on sound steel.
        """
        misfit: Floats = np.vecdot(clean_ut, clean_ut) / (self._degrees_of_freedom * noise_ut[:, 0] ** 2)
        return misfit

    def compute_lenient_misfit(self, clean_ut: Floats, noise_ut: Floats) -> Floats:
        """Return the misfit of `clean_ut` against `noise_ut`, with less weight on external patterns."""
        return self.compute_misfit(clean_ut @ self._lenient_matrix, noise_ut)

    def fit_background(
        self, field_ut: Floats, previous: BackgroundFit | None, iteration_count: int = INITIAL_ITERATION_COUNT
    ) -> BackgroundFit:
        """Fit the consecutive samples `field_ut` (n, 24), most of which must be on sound steel.

        It runs `iteration_count` reweighting iterations, starting from `previous` or else from medians.
        """
        fit = previous or self._build_initial_fit(field_ut)
        for _ in range(iteration_count):
            clean_ut, noise_ut = fit.clean_field(field_ut)
            misfits = self.compute_misfit(clean_ut, noise_ut)
            # Relative to the lower quartile, so that a fit that is wrong everywhere can still recover.
            limit = MAX_FULL_WEIGHT_MISFIT * max(1.0, _compute_lower_quartile(misfits))
            ratios = (limit / np.maximum(misfits, limit)).astype(float)
            fit = self._regress_leak(field_ut, ratios * ratios * ratios, self._estimate_noise_ut(clean_ut))
        return fit

    def _build_initial_fit(self, field_ut: Floats) -> BackgroundFit:
        projected_ut = field_ut @ self.projection
        return self._assemble_fit(
            mean_ut=np.median(projected_ut, axis=0),
            regressor_mean=np.median(field_ut @ self.regressor_matrix, axis=0),
            leak=np.zeros((self._nuisance_count, CHANNEL_COUNT)),
            covariance_factor=np.eye(self._nuisance_count),
            noise_ut=self._estimate_noise_ut(projected_ut),
        )

    def _regress_leak(self, field_ut: Floats, weights: Floats, noise_ut: float) -> BackgroundFit:
        mean_field_ut = weights @ field_ut / weights.sum()
        centred_ut = field_ut - mean_field_ut
        regressors = centred_ut @ self.regressor_matrix
        weighted_regressors = regressors.T * (weights / noise_ut**2)
        covariance = np.linalg.inv(weighted_regressors @ regressors + np.eye(self._nuisance_count))
        return self._assemble_fit(
            mean_ut=mean_field_ut @ self.projection,
            regressor_mean=mean_field_ut @ self.regressor_matrix,
            leak=covariance @ (weighted_regressors @ centred_ut) @ self.projection,
            covariance_factor=np.linalg.cholesky(covariance),
            noise_ut=noise_ut,
        )

    def _assemble_fit(
        self,
        mean_ut: Floats,
        regressor_mean: Floats,
        leak: Floats,
        covariance_factor: Floats,
        noise_ut: float,
    ) -> BackgroundFit:
        cleaning_matrix = self.projection - self.regressor_matrix @ leak
        blocks = [cleaning_matrix, self.regressor_matrix @ covariance_factor, np.zeros((CHANNEL_COUNT, 1))]
        offsets = [regressor_mean @ leak - mean_ut, -regressor_mean @ covariance_factor, np.array([noise_ut])]
        return BackgroundFit(np.concatenate(blocks, axis=1), np.concatenate(offsets))

    def _estimate_noise_ut(self, clean_ut: Floats) -> float:
        differences_ut = clean_ut[1:] - clean_ut[:-1]
        quartile = _compute_lower_quartile(np.vecdot(differences_ut, differences_ut))
        variance = quartile / (2 * self._degrees_of_freedom * LOWER_QUARTILE_RATIO)
        return max(float(np.sqrt(variance)), NOISE_FLOOR_UT)


def _compute_lower_quartile(values: Floats) -> float:
    rank = len(values) // 4
    return float(np.partition(values, rank)[rank])


MAX_HARMONIC_DEGREE = 3
MIN_SINGULAR_VALUE = 0.05  # a pattern that a projection reduces to less than this is already removed


def compute_harmonic_patterns(degree: int) -> Floats:
    """Return the fields of the harmonic potentials of `degree` as unit vectors (n, 24). Degree 1: uniform."""
    patterns = []
    for order in range(degree + 1):
        phases = np.exp(1j * order * np.radians(SENSOR_ANGLES_DEG))
        # In the ring's plane, a potential that is even in height has no upward field, and an odd one has
        # only an upward field.
        components = (0, 0, 1) if (degree - order) % 2 else (1j * order, -degree, 0)
        field = np.outer(phases, components).ravel()
        patterns += [field.real, field.imag] if order else [field.real]
    unit_patterns: Floats = patterns / np.linalg.norm(patterns, axis=1, keepdims=True)
    return unit_patterns


def exclude_external_fields(projection: Floats) -> Floats:
    """Return `projection` (24, 24), restricted so that it also removes the fields of external sources.

    Those are motors, magnets or a distant edge. Their field is smooth across the ring, so the first few terms
    of its harmonic expansion about the centre describe it. A defect inside the ring also produces patterns
    that no external source can.
    """
    degrees = range(1, MAX_HARMONIC_DEGREE + 1)
    patterns = np.concatenate([compute_harmonic_patterns(degree) for degree in degrees])
    _, singular_values, directions = np.linalg.svd(patterns @ projection, full_matrices=False)
    external_basis = directions[singular_values > MIN_SINGULAR_VALUE]
    internal_projection: Floats = projection - external_basis.T @ external_basis
    return internal_projection
