"""Reads and stores a robot's calibration and function checks, whether or not its service is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inspector.client import Client
from inspector.config.schema import Config
from inspector.messages import FunctionCheck
from inspector.messages.calibration import Calibration
from inspector.setup.service_connection import (
    connect_to_service,
    is_service_running,
    require_readable_jobs_directory,
)
from inspector.storage import function_checks
from inspector.storage.calibrations import load_calibration, save_calibration
from inspector.storage.job_header import build_model_cards, compute_ring_digest
from inspector.storage.job_index import read_latest_job_id
from inspector_models.validation import convert_os_errors


@dataclass(frozen=True)
class RobotRecords:
    """A robot's configuration and calibration: from the service if there is a `client`, else from files."""

    config: Config
    calibration: Calibration
    client: Client | None

    def save_calibration(self, new_parts: Calibration) -> str:
        """Merge `new_parts` into the calibration in use, and return the path of the stored file."""
        if self.client:
            return self.client.calibrate(new_parts)
        with convert_os_errors(self.config.service.jobs_dir):
            return str(save_calibration(self.config, self.calibration.merge_parts(new_parts)))

    def save_check(self, check: FunctionCheck) -> list[str]:
        """Store `check`, and return the ids of the jobs for which it is the closing check."""
        if self.client:
            return self.client.record_check(check)
        jobs_directory = self.config.service.jobs_dir
        digest = compute_ring_digest(self.config, self.calibration, build_model_cards(self.config))
        check = check.model_copy(update={"means": digest})
        with convert_os_errors(jobs_directory):
            return function_checks.save_check(jobs_directory, check, read_latest_job_id(jobs_directory))


@contextmanager
def open_robot_records(config: Config, requires_service: bool) -> Iterator[RobotRecords]:
    """Yield the records of the robot of `config`. If `requires_service`, a stopped service is an error."""
    if requires_service or is_service_running(config):
        with connect_to_service(config) as client:
            about = client.about()
            yield RobotRecords(Config.model_validate(about.config), about.calibration, client)
    else:
        require_readable_jobs_directory(config)
        yield RobotRecords(config, load_calibration(config), None)
