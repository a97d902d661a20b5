"""Renders settings into the example configuration, so that the written file keeps the example's comments."""

import re
from importlib.resources import files
from typing import Any

import tomlkit

TABLE_START_PATTERN = re.compile(r"^(?=\[[\w.]+\])", re.MULTILINE)
HEXADECIMAL_KEYS = ("mux_address", "address")


def render_config_text(settings: dict[str, Any]) -> str:
    """Return the example robot.toml with the values of `settings`, and its other tables commented out."""
    template = (files(__package__) / "robot.toml").read_text(encoding="utf-8")
    preamble, *sections = TABLE_START_PATTERN.split(template)
    device_tables = {f"devices.{name}": table for name, table in settings.get("devices", {}).items()}
    other_tables = {
        name: table for name, table in settings.items() if isinstance(table, dict) and name != "devices"
    }
    tables = device_tables | other_tables
    filled_sections = [
        _fill_section(section, tables.pop(_get_table_name(section), None)) for section in sections
    ]
    added_sections = ["\n" + _fill_section(f"[{name}]\n", table) for name, table in tables.items()]
    return "".join([preamble, *filled_sections, *added_sections])


def _get_table_name(section: str) -> str:
    return section[1 : section.index("]")]


def _fill_section(section: str, settings: dict[str, Any] | None) -> str:
    if settings is None:
        return re.sub(r"^(?=[^#\n])", "# ", section, flags=re.MULTILINE)
    key_path = _get_table_name(section).split(".")
    for key in settings:
        section = re.sub(rf"^# ({key} = .*?)(?=  +#|$)", r"\1  ", section, count=1, flags=re.MULTILINE)
    # Comments after the first blank line belong to the next table, so new keys must precede that line.
    table_text, separator, trailing_text = section.partition("\n\n")
    document = tomlkit.parse(table_text.rstrip() + "\n")
    table: Any = document
    for name in key_path:
        table = table[name]
    for key, value in settings.items():
        table[key] = tomlkit.value(f"{value:#04x}") if key in HEXADECIMAL_KEYS else value
    filled_text = re.sub(" +$", "", tomlkit.dumps(document), flags=re.MULTILINE)
    return filled_text + separator[1:] + trailing_text
