"""The samples that a flaw is fitted to, and the covariance of their errors.

Near a large defect, the streaming background absorbs part of the signal. The fit therefore starts again from
the readings before background removal, and models the background, its drift and the leak of head motion as
errors that are correlated between samples.
"""

from collections.abc import Sequence

import numpy as np

from inspector.ring.preprocessing.background_model import BackgroundFitter
from inspector.ring.readings import Readings
from inspector_models.arrays import Floats
from inspector_models.tensor_layouts import CHANNEL_COUNT

# Relative standard deviations of each channel's gain, and of a gain common to all channels.
CHANNEL_GAIN_SIGMA, COMMON_GAIN_SIGMA = 0.012, 0.015
# The sizer network's relative error. It does not average out, so this applies to all samples together.
MODEL_ERROR_FRACTION = 0.02
ABSORBED_SIGNAL_FRACTION = 0.2  # of the signal, which the streaming background may have absorbed
# The background's drift: each term's amplitude relative to the noise, and its correlation length in samples.
DRIFT_TERMS = ((0.3, 30.0), (1.5, 3000.0))
NOISE_ENERGY_MARGIN = 1.6  # residual energy up to this multiple of the noise's does not count as unexplained


class FitData:
    """Whitens the differences between predicted signals and the n samples in `readings`.

    `fitters` are indexed by dead sensor (0-8). `neighbour_signal_ut` (n, 24), the signal of other defects, is
    subtracted first. `internal_only` ignores every pattern that a source outside the ring could produce.
    """

    def __init__(
        self,
        readings: Readings,
        fitters: Sequence[BackgroundFitter],
        neighbour_signal_ut: Floats,
        internal_only: bool,
    ) -> None:
        self.readings = readings
        dead_sensors = readings["dead_sensor"]
        projections = [
            fitter.internal_projection if internal_only else fitter.projection for fitter in fitters
        ]
        self._projections = np.array(projections, dtype=np.float32)[dead_sensors]
        self.degrees_of_freedom = float(np.trace(self._projections, axis1=1, axis2=2).sum())
        # Only samples with the same dead sensor share a background.
        is_same_group = dead_sensors[:, None] == dead_sensors
        group_mean_matrix = is_same_group / is_same_group.sum(axis=1, keepdims=True)
        centred_ut = readings["steady_ut"] - group_mean_matrix @ readings["steady_ut"]
        signal_ut = centred_ut - neighbour_signal_ut + group_mean_matrix @ readings["clean_ut"]
        self._data_ut = self._project_signals(signal_ut[None])[0]
        regressor_matrices = np.array([fitter.regressor_matrix for fitter in fitters])[dead_sensors]
        regressors = (centred_ut[:, None] @ regressor_matrices)[:, 0]

        noise_ut = float(np.quantile(readings["noise_ut"], 0.25))
        power = np.sum(self._data_ut**2, axis=1) * len(readings) / self.degrees_of_freedom
        offset_variance = noise_ut**2 + ABSORBED_SIGNAL_FRACTION**2 * power.mean()
        shared_covariance = regressors @ regressors.T + is_same_group * offset_variance
        sample_numbers = readings["sample_number"]
        lags = np.abs(np.subtract.outer(sample_numbers, sample_numbers))
        for amplitude, correlation_length in DRIFT_TERMS:
            shared_covariance += (amplitude * noise_ut) ** 2 * np.exp(-lags / correlation_length)
        variances = noise_ut**2 + len(readings) * MODEL_ERROR_FRACTION**2 * (power + power.mean() / 4)
        covariance_factor = np.linalg.cholesky(shared_covariance + np.diag(variances))
        self._whitening = np.linalg.inv(covariance_factor).astype(np.float32)
        self._independent_variances, self._noise_ut = variances, noise_ut
        self._gain_patterns: Floats = np.zeros((0, self._data_ut.size), np.float32)

    def include_gain_errors(self, signal_ut: Floats) -> None:
        """Add per-channel and common gain errors to the model, for a signal like `signal_ut` (n, 24)."""
        errors = np.vstack(
            [CHANNEL_GAIN_SIGMA * np.eye(CHANNEL_COUNT), np.full(CHANNEL_COUNT, COMMON_GAIN_SIGMA)]
        )
        effects = self._whiten_fields(self._project_signals(errors[:, None].astype(np.float32) * signal_ut))
        eigenvalues, eigenvectors = np.linalg.eigh(np.dot(effects, effects.T).astype(float))
        eigenvalues = np.maximum(eigenvalues, 1e-3)
        shrinkage = np.sqrt((1 - 1 / np.sqrt(1 + eigenvalues)) / eigenvalues)
        self._gain_patterns = (eigenvectors * shrinkage).T.astype(np.float32) @ effects

    def compute_residuals(self, signals_ut: Floats) -> Floats:
        """Return each of `signals_ut` (k, n, 24) minus the data, in standard deviations, as (k, n * 24)."""
        whitened = self._whiten_fields(self._project_signals(signals_ut) - self._data_ut)
        residuals: Floats = whitened - whitened @ self._gain_patterns.T @ self._gain_patterns
        return residuals

    def compute_null_residuals(self) -> Floats:
        """Return the residuals (n * 24,) of the hypothesis that there is no flaw."""
        residuals: Floats = self.compute_residuals(np.zeros((1, *self._data_ut.shape), np.float32))[0]
        return residuals

    def compute_unexplained_fraction(self, signal_ut: Floats) -> float:
        """Return the fraction of the data's amplitude left after `signal_ut`, noise and background."""
        residuals = self.compute_residuals(signal_ut[None]).reshape(self._data_ut.shape)
        residual_ut = self._independent_variances[:, None] * (self._whitening.T @ residuals)
        energy = np.sum(residual_ut**2) - NOISE_ENERGY_MARGIN * self.degrees_of_freedom * self._noise_ut**2
        return float(np.sqrt(max(energy, 0) / np.sum(self._data_ut**2)))

    def _whiten_fields(self, fields_ut: Floats) -> Floats:
        whitened: Floats = (self._whitening @ fields_ut.astype(np.float32)).reshape(len(fields_ut), -1)
        return whitened

    def _project_signals(self, signals_ut: Floats) -> Floats:
        """Return `signals_ut` (k, n, 24) with the directions of head motion projected out."""
        projected_ut: Floats = signals_ut.swapaxes(0, 1) @ self._projections
        return projected_ut.swapaxes(0, 1)
