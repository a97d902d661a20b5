"""The calibration, the models and the latest function check, which every new job's header records."""

import logging
from datetime import datetime
from pathlib import Path

from inspector.config.schema import Config
from inspector.messages import FunctionCheck
from inspector.messages.calibration import Calibration
from inspector.storage import function_checks
from inspector.storage.calibrations import list_stale_calibrations, load_calibration, save_calibration
from inspector.storage.job_header import JobHeader, build_model_cards, compute_ring_digest
from inspector_models.errors import InputError

log = logging.getLogger(__name__)


class CalibrationState:
    """Loads the calibration and the latest function check from the jobs directory of `config`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.model_cards = build_model_cards(config)
        self.calibration = load_calibration(config)
        self.warnings = list_stale_calibrations(config)
        self._latest_check: FunctionCheck | None = None
        try:
            self._latest_check = function_checks.read_latest_check(config.service.jobs_dir)
        except InputError as error:
            log.warning("the latest function check is ignored: %s", error)

    def update_calibration(self, parts: Calibration) -> Path:
        """Replace the parts of the calibration that are set in `parts`, and return the saved file's path."""
        calibration = self.calibration.merge_parts(parts)
        try:
            path = save_calibration(self._config, calibration)
        except OSError as error:
            raise InputError(f"cannot store the calibration: {error}", code="storage_failed") from error
        self.calibration, self.warnings = calibration, list_stale_calibrations(self._config)
        return path

    def register_check(self, check: FunctionCheck) -> FunctionCheck:
        """Make `check` the latest one, and return it with the digest of the rig, calibration and model."""
        digest = compute_ring_digest(self._config, self.calibration, self.model_cards)
        self._latest_check = check.model_copy(update={"means": digest})
        return self._latest_check

    def find_valid_check(self, header: JobHeader, now: datetime) -> FunctionCheck | None:
        """Return the latest function check if it is valid for the job of `header` at `now`."""
        check = self._latest_check
        return check if check and function_checks.is_valid_for(check, header, now) else None
