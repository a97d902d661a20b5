"""Switches the coils off after the service has ended, in case its guards could not.

Under systemd, the configuration that the service last ran with is stored for this purpose.
"""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.service.coils.duty_cycle import DUTY_FILE_NAME, DutyCycleLimiter
from inspector.service.coils.supplies import OpenSerial, open_supply, switch_off_supplies

RETRY_INTERVAL_S = 0.1


def switch_coils_off(config: Config, open_serial: OpenSerial, timeout_s: float) -> None:
    """Switch off every supply in `config`, retrying until each is read back as off.

    After `timeout_s`, raise a `ServiceError` with the code `coil_may_be_on`.
    """
    pending_openers = [
        partial(open_supply, device, device.port, open_serial)
        for device in config.devices.get_supplies().values()
    ]
    deadline_s = time.monotonic() + timeout_s
    while True:
        errors = switch_off_supplies(pending_openers)
        pending_openers = [opener for opener, error in zip(pending_openers, errors, strict=True) if error]
        if not pending_openers:
            break
        if time.monotonic() > deadline_s:
            causes = "; ".join(str(error) for error in errors if error)
            raise ServiceError(f"a coil may still be on, so cut its power: {causes}", code="coil_may_be_on")
        time.sleep(RETRY_INTERVAL_S)
    # Only an existing duty file is updated: the service could not write to one that was created under sudo.
    if config.devices.yoke and os.path.lexists(config.service.jobs_dir / DUTY_FILE_NAME):
        with suppress(OSError):
            DutyCycleLimiter(config.service.jobs_dir, config.devices.yoke).record_switch_off(time.monotonic())


def save_last_config(config: Config) -> None:
    """Store `config` in systemd's state directory, if there is one."""
    if path := _get_last_config_path():
        # A full disk leaves the file empty or truncated, and `coil-off` then reads the configuration file.
        with suppress(OSError):
            path.write_text(config.model_dump_json(), encoding="utf-8")


def load_last_config() -> Config | None:
    """Return the configuration that the service last ran with, or None if none is stored or it is corrupt.

    Only its supplies can have been left on. `coil-off` prefers it, because the configuration file may have
    been changed or broken since.
    """
    if path := _get_last_config_path():
        with suppress(OSError, ValidationError):
            return Config.model_validate_json(path.read_bytes())
    return None


def _get_last_config_path() -> Path | None:
    state_directory = os.environ.get("STATE_DIRECTORY")
    return Path(state_directory) / ".last-run.json" if state_directory else None
