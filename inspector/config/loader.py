"""Reads and validates the configuration file, and resolves the paths in it."""

import os
import re
import tomllib
from collections.abc import Iterable
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from inspector.config.devices import Devices
from inspector.config.schema import Config, KeysConfig, ServiceConfig
from inspector_models.errors import InputError, format_validation_error
from inspector_models.rig import load_reference_rig
from inspector_models.validation import convert_os_errors, is_directory, read_file

CONFIG_LIMIT_MB = 0.1
SUPPLY_CONNECTION_KEYS = (
    "port",
    "driver",
    "options",
    "baud_rate",
    "command_interval_s",
    "terminator",
    "commands",
)
SERVICE_CONNECTION_KEYS = ("publish", "control", "keys", "jobs_dir")
TOML_SYNTAX_HINT = "write key = value, with decimal points, true or false, and text in straight quotes"


def load_config(path: Path | None, supplies_only: bool = False) -> Config:
    """Return the configuration in `path`, or the defaults for None. Omitted rig keys get reference values.

    With `supplies_only`, read only the keys needed to switch the coils off, so that an invalid value
    elsewhere cannot prevent that.
    """
    if path is None:
        return Config()
    settings = _select_shutdown_settings(_read_toml(path)) if supplies_only else _read_toml(path)
    try:
        config = Config.model_validate(merge_settings({"rig": load_reference_rig().model_dump()}, settings))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}", code="invalid_config") from error
    config_directory = path.resolve().parent
    with convert_os_errors(path):
        service = _resolve_service_paths(config.service, config_directory)
    devices = _resolve_plugin_paths(config.devices, config_directory)
    return config.model_copy(update={"service": service, "devices": devices})


def merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Nested tables are merged recursively."""
    merged = base | overrides
    for key in base.keys() & overrides.keys():
        if isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = merge_settings(base[key], overrides[key])
    return merged


def _read_toml(path: Path) -> dict[str, Any]:
    content = read_file(path, CONFIG_LIMIT_MB, allow_empty=True)
    try:
        text = TextIOWrapper(BytesIO(content), "utf-8-sig").read()
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: byte {error.start} is not UTF-8", code="invalid_config", hint="save the file as UTF-8"
        ) from error
    except tomllib.TOMLDecodeError as error:
        if not (match := re.search(r"at line (\d+)", str(error))):
            raise InputError(f"{path}: {error}", code="invalid_config") from error
        line = text.split("\n")[int(match[1]) - 1].partition("#")[0].strip()[:100]
        # ASCII escapes reveal look-alike characters, such as a no-break space or a curly quotation mark.
        raise InputError(
            f"{path}: {error}: {line!a}", code="invalid_config", hint=TOML_SYNTAX_HINT
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: a value has too many digits or brackets", code="invalid_config") from error


def _select_shutdown_settings(settings: dict[str, Any]) -> dict[str, Any]:
    def select_keys(table: object, keys: Iterable[str]) -> dict[str, Any]:
        return {key: table[key] for key in keys if key in table} if isinstance(table, dict) else {}

    supplies = select_keys(settings.get("devices"), ("yoke", "ring_coil"))
    devices = {name: select_keys(table, SUPPLY_CONNECTION_KEYS) for name, table in supplies.items()}
    if "ring_coil" in devices:  # the schema requires a ring and a current, which switching off does not use
        devices |= {"ring": {"bus": "unused"}, "ring_coil": devices["ring_coil"] | {"current_a": 0.001}}
    return {"devices": devices, "service": select_keys(settings.get("service"), SERVICE_CONNECTION_KEYS)}


def _resolve_service_paths(service: ServiceConfig, config_directory: Path) -> ServiceConfig:
    """Resolve paths against `config_directory`, so that the working directory has no effect."""

    def resolve_path(path: Path | str) -> Path:
        # Unlike pathlib, os.path leaves `~name` unchanged if there is no such user.
        return config_directory / os.path.expanduser(path)  # noqa: PTH111

    paths: dict[str, object] = {"jobs_dir": resolve_path(service.jobs_dir)}
    for key in ("ring_model", "optic_model"):
        model_directory = resolve_path(getattr(service, key))
        if key in service.model_fields_set and is_directory(model_directory):
            paths[key] = str(model_directory)
    if keys := service.keys:
        secret, *clients = map(resolve_path, (keys.secret, *keys.clients))
        paths["keys"] = KeysConfig(secret=secret, clients=tuple(clients))
    return service.model_copy(update=paths)


def _resolve_plugin_paths(devices: Devices, config_directory: Path) -> Devices:
    """Resolve each driver of the form `file.py:Class` against `config_directory`."""
    resolved = {
        name: device.model_copy(update={"driver": str(config_directory / device.driver)})
        for name, device in devices
        if ".py:" in getattr(device, "driver", "")
    }
    return devices.model_copy(update=resolved)
