"""Builds a configuration's settings from the discovered devices, with notes on what remains to do."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from inspector.config.devices import CameraDevice
from inspector.config.loader import merge_settings
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.service.device_health import format_detail
from inspector.setup.discovery import DiscoveredDevices, DiscoveredRing, matches_device_name
from inspector.setup.service_connection import connect_to_service, fetch_latest_health
from inspector_drivers.camera.v4l2 import VideoMode
from inspector_drivers.ring.chip_factory import ChipName
from inspector_drivers.supplies.coil_identity import MIN_DISTINCT_RESISTANCE_RATIO
from inspector_models.errors import InputError, format_validation_error

Table = dict[str, Any]
DEFAULT_IMAGE_SIDE_PX = CameraDevice.model_fields["width_px"].default
SLOW_SUPPLY_MODEL, SLOW_COMMAND_INTERVAL_S = "PS3005D", 0.53

NO_RING_NOTE = (
    "No ring was found. Check that I2C is enabled (dtparam=i2c_arm=on), that this user is in the i2c group, "
    "and the power and wiring of the multiplexer and the sensors."
)
NO_YOKE_NOTE = (
    "No supply was found for the yoke. Check that it is switched on and set to 9600 baud, that its USB cable "
    "is connected, and that this user is in the dialout group."
)
NO_CAMERA_NOTE = (
    "No camera was found. Check that it is a USB camera, that its cable is connected, and that this user is "
    "in the video group."
)


class DeviceHints(NamedTuple):
    """What probing cannot determine: each device's role, by part of its name, and the ring coil's current."""

    yoke: str | None = None
    ring_coil: str | None = None
    ring_coil_a: float | None = None
    camera: str | None = None


def fetch_service_settings(config: Config) -> tuple[Table, list[str]]:
    """Return the non-default settings of the running service of `config`, and notes for the user."""
    with connect_to_service(config) as client:
        service_config = Config.model_validate(client.about().config)
        _, health = fetch_latest_health(client)
    notes = ["The service is running, so these are its settings. Stop it to search for devices."]
    notes += [
        f"{name} is {device.state}: {format_detail(name, device)}"
        for name, device in health.devices.items()
        if device.detail
    ]
    return service_config.model_dump(mode="json", exclude_defaults=True), notes


def build_discovered_settings(
    discovered: DiscoveredDevices, hints: DeviceHints, default_settings: Table
) -> tuple[Table, list[str]]:
    """Return valid settings for the `discovered` devices, merged with `default_settings`, and user notes.

    Raise ServiceError if neither a ring nor a camera can be configured.
    """
    devices, notes = select_devices(discovered, hints)
    if not devices.keys() & {"ring", "camera"}:
        raise ServiceError(f"no configuration was written. {' '.join(notes)}", code="device_absent")
    device_defaults = {
        name: table for name, table in default_settings.get("devices", {}).items() if name in devices
    }
    settings = default_settings | {"devices": merge_settings(devices, device_defaults)}
    try:
        Config.model_validate(settings)
    except ValidationError as error:
        raise InputError(
            f"no configuration was written: {format_validation_error(error)}", code="invalid_config"
        ) from error
    return settings, notes


def select_devices(discovered: DiscoveredDevices, hints: DeviceHints) -> tuple[dict[str, Table], list[str]]:
    """Assign the `discovered` devices to roles, using `hints`. Return `[devices]` tables and user notes."""
    notes: list[str] = []
    devices = {"ring": _select_ring(discovered.rings, notes), **_select_supplies(discovered, hints, notes)}
    camera_path = _select_device_path("camera", hints.camera, dict.fromkeys(discovered.cameras, ""))
    if camera_path and "yoke" in devices:
        mode = min(discovered.cameras[camera_path], key=_get_mode_sort_key)
        devices["camera"] = {"path": str(camera_path), **mode._asdict()}
        notes.append("Measure where the camera and the ring are mounted, and enter each one's offset_mm.")
    elif camera_path:
        notes.append(f"The camera was not configured, because it needs the yoke. {NO_YOKE_NOTE}")
    else:
        notes += [NO_CAMERA_NOTE] if discovered.supplies else [NO_CAMERA_NOTE, NO_YOKE_NOTE]
    return {name: table for name, table in devices.items() if table}, notes


def _select_ring(rings: list[DiscoveredRing], notes: list[str]) -> Table:
    """Select the ring with the most supported chips of one type, and append its problems to `notes`."""
    chip_counts = Counter(
        (ring_index, chip)
        for ring_index, ring in enumerate(rings)
        for chip in ring.chips
        if chip and chip.name in get_args(ChipName)
    )
    clone_names = {chip.name for ring in rings for chip in ring.chips if chip} - set(get_args(ChipName))
    notes += [f"The {name} is sold as an HMC5883L, but is not supported. Replace it." for name in clone_names]
    if not chip_counts:
        notes.append(NO_RING_NOTE)
        return {}
    (((ring_index, chip), _),) = chip_counts.most_common(1)
    ring = rings[ring_index]
    for channel, channel_chip in enumerate(ring.chips):
        if channel_chip != chip:
            notes.append(f"Channel {channel} has no {chip.name.upper()}. Check its board, power and wiring.")
    table: Table = {"bus": str(ring.bus.path), "chip": chip.name}
    if chip.name == "mlx90393":
        table["address"] = chip.address
    if ring.mux_address:
        return table | {"mux_address": ring.mux_address}
    return table | {"kernel_buses": list(map(str, ring.bus.kernel_buses))}


def _select_supplies(discovered: DiscoveredDevices, hints: DeviceHints, notes: list[str]) -> dict[str, Table]:
    """Never guess between supplies: a wrong guess would drive one coil with the other coil's current."""
    unassigned = {path: supply.identity for path, supply in discovered.supplies.items()}
    tables = {}
    if hints.ring_coil and (path := _select_device_path("ring-coil", hints.ring_coil, unassigned)):
        tables["ring_coil"] = _build_supply_table(discovered, path) | {"current_a": hints.ring_coil_a}
        del unassigned[path]
    if (hints.yoke or discovered.cameras) and (path := _select_device_path("yoke", hints.yoke, unassigned)):
        tables["yoke"] = _build_supply_table(discovered, path)
        del unassigned[path]
        if not hints.yoke:
            notes.append(f"{path.name} is assumed to drive the yoke. If it does not, see --ring-coil.")
    notes += [
        f"{path.name} was not configured. If it drives a coil, see --ring-coil and --yoke."
        for path in unassigned
    ]
    if len(tables) == 2 and tables["yoke"]["driver"] == tables["ring_coil"]["driver"]:
        _add_supply_identities(discovered, list(tables.values()), notes)
    return tables


def _build_supply_table(discovered: DiscoveredDevices, path: Path) -> Table:
    supply = discovered.supplies[path]
    table: Table = {"port": str(path), "driver": supply.driver}
    if supply.terminator:
        table["terminator"] = supply.terminator
    if SLOW_SUPPLY_MODEL in supply.identity:
        table["command_interval_s"] = SLOW_COMMAND_INTERVAL_S
    return table


def _add_supply_identities(discovered: DiscoveredDevices, tables: list[Table], notes: list[str]) -> None:
    """Add each supply's identity to its table, or append to `notes` if the two cannot be distinguished."""
    first_identity, second_identity = (discovered.supplies[Path(table["port"])].identity for table in tables)
    if first_identity in second_identity or second_identity in first_identity:
        notes.append(
            "The two supplies report the same identity, so they stay off until you enter each coil's "
            f"resistance_ohm. The resistances must differ by a factor of {MIN_DISTINCT_RESISTANCE_RATIO:.1f}."
        )
    else:
        tables[0]["identity"], tables[1]["identity"] = first_identity, second_identity


def _select_device_path(option_name: str, name_hint: str | None, identities: dict[Path, str]) -> Path | None:
    """Return the only path in `identities` that matches `name_hint`. Without a hint, every path matches."""
    matching_paths = [
        path
        for path, identity in identities.items()
        if not name_hint
        or matches_device_name(name_hint, path)
        or name_hint.casefold() in identity.casefold()
    ]
    if len(matching_paths) > 1:
        raise InputError(
            f"the {option_name} could be any of {', '.join(path.name for path in matching_paths)}",
            code="ambiguous_input",
            hint=f"select one with --{option_name} NAME",
        )
    if name_hint and not matching_paths:
        raise InputError(
            f"--{option_name} {name_hint!r} matches no unassigned device that responded",
            code="invalid_option",
        )
    return matching_paths[0] if matching_paths else None


def _get_mode_sort_key(mode: VideoMode) -> tuple[int, bool, int]:
    """Prefer enough pixels for the film, then a lossless format, then the fewest pixels (the fastest)."""
    missing_px = max(DEFAULT_IMAGE_SIDE_PX - min(mode.width_px, mode.height_px), 0)
    return missing_px, mode.pixel_format == "MJPG", mode.width_px * mode.height_px
