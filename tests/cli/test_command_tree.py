"""Typer derives commands and flags from Python names, so a rename must not change the released interface."""

import re
import subprocess
import sys
from enum import EnumType
from pathlib import Path

import typer

from inspector.cli.main import app

RELEASED_TREE_PATH = Path(__file__).with_name("released_command_tree.txt")
HEAVY_MODULES = {"cv2", "numpy", "onnxruntime", "pydantic", "scipy", "shapely", "torch", "zmq"}


def describe_parameter(parameter, argument_index):
    annotation = parameter.type_descriptor.annotation
    is_argument = parameter.param_type_name == "argument"
    is_choice = isinstance(annotation, EnumType)
    attributes = {
        "type": "|".join(annotation) if is_choice else re.sub(r"<class '|'>|pathlib\.", "", repr(annotation)),
        "default": parameter.default,
        "required": parameter.required or None,
        "flag": getattr(parameter, "is_flag", False) or None,
        "min": parameter.min,
        "max": parameter.max,
        "resolve_path": parameter.type_descriptor.parameter_info.resolve_path or None,
    }
    name = f"<{argument_index}>" if is_argument else "/".join(parameter.opts + parameter.secondary_opts)
    return " ".join([name, *(f"{key}={value}" for key, value in attributes.items() if value is not None)])


def describe_command(command, command_line="inspector"):
    settings = "".join(f" {key}={value}" for key, value in command.context_settings.items())
    yield f"{command_line}:{settings}"
    argument_count = 0
    for parameter in command.params:
        argument_count += parameter.param_type_name == "argument"
        yield f"{command_line}: {describe_parameter(parameter, argument_count)}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(subcommand, f"{command_line} {name}")


def test_every_released_command_argument_flag_and_default_is_unchanged():
    released_lines = set(RELEASED_TREE_PATH.read_text().splitlines())
    assert released_lines - set(describe_command(typer.main.get_command(app))) == set()


def test_declaring_the_commands_imports_no_heavy_library():
    code = "import sys, inspector.cli.main; print(*sys.modules)"
    imported_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert imported_modules & HEAVY_MODULES == set()


def test_help_lists_the_workflow_in_order_and_truncates_nothing(run_inspector):
    text = run_inspector("--help").stdout
    indices = [text.index(f"\n  {name} ") for name in ("init", "doctor", "run", "job", "report", "train")]
    assert indices == sorted(indices)
    assert "..." not in text.partition("Options:")[2]
