"""Stored calibrations: numbered files that are never overwritten. The highest number is in effect."""

from pathlib import Path

from inspector.atomic_io import write_text_atomically
from inspector.config.schema import Config
from inspector.messages.calibration import Calibration, CalibrationSettings, describe_setting_changes
from inspector_models.errors import InputError
from inspector_models.validation import read_record

CALIBRATION_DIRECTORY_NAME = "calibrations"


def load_calibration(config: Config) -> Calibration:
    """Return the latest stored calibration, without the parts made for other settings than `config`'s."""
    stored = _read_latest_calibration(config)
    return stored.model_copy(update=dict.fromkeys(_find_stale_parts(config, stored)))


def find_stale_calibrations(config: Config) -> list[InputError]:
    """Return, without raising, an error for each stored part made for other settings than `config`'s."""
    return [
        InputError(
            f"the {part}'s calibration is not used, since {changes}",
            code="calibration_stale",
            hint=f"run `inspector calibrate {part}`",
        )
        for part, changes in _find_stale_parts(config, _read_latest_calibration(config)).items()
    ]


def list_stale_calibrations(config: Config) -> list[str]:
    """Return a warning for each stored part made for other settings than `config`'s."""
    return [str(error) for error in find_stale_calibrations(config)]


def save_calibration(config: Config, calibration: Calibration) -> Path:
    """Store `calibration` in a new file, and return its path. It must have been made for `config`."""
    for part, changes in _find_stale_parts(config, calibration).items():
        raise InputError(
            f"the {part}'s calibration was made for other settings: {changes}", code="calibration_stale"
        )
    # Files are numbered rather than dated, because the wall clock may step.
    number = max((int(path.stem) for path in _list_calibration_files(config)), default=0) + 1
    path = config.service.jobs_dir / CALIBRATION_DIRECTORY_NAME / f"{number:05}.json"
    write_text_atomically(path, calibration.model_dump_json(indent=1))
    return path


def get_ring_settings(config: Config) -> CalibrationSettings:
    """Return the settings in `config` that a ring calibration depends on."""
    ring, coil = config.devices.ring, config.devices.ring_coil
    return config.rig.ring.model_dump() | {
        "chip": ring.chip if ring else "none",
        "current_a": coil.current_a if coil else "none",
    }


def get_camera_settings(config: Config) -> CalibrationSettings:
    """Return the settings in `config` that a camera calibration depends on."""
    camera = config.devices.camera
    return camera.model_dump(include={"width_px", "height_px"}) if camera else {"width_px": "none"}


def _find_stale_parts(config: Config, calibration: Calibration) -> dict[str, str]:
    """Return a description of the changed settings for each stale part, keyed by the part's name."""
    parts = {
        "ring": (calibration.ring, get_ring_settings(config)),
        "camera": (calibration.camera, get_camera_settings(config)),
    }
    changes = {
        name: describe_setting_changes(part.made_for, settings)
        for name, (part, settings) in parts.items()
        if part
    }
    return {name: text for name, text in changes.items() if text}


def _read_latest_calibration(config: Config) -> Calibration:
    paths = _list_calibration_files(config)
    return read_record(paths[-1], Calibration) if paths else Calibration()


def _list_calibration_files(config: Config) -> list[Path]:
    return sorted((config.service.jobs_dir / CALIBRATION_DIRECTORY_NAME).glob("[0-9]" * 5 + ".json"))
