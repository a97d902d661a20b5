"""The options and exit statuses that several commands share, and the lookup of the robot's configuration."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.config.schema import Config
    from inspector.service.device_factories import DeviceFactories

EXIT_FAILURE, EXIT_INVALID_INPUT = 1, 2
LOCAL_CONFIG_PATH = Path("robot.toml")
INSTALLED_CONFIG_PATH = Path("/etc/magnetic-inspector/robot.toml")
INSTALLED_STATE_DIRECTORY = "/var/lib/magnetic-inspector"

JsonOption = Annotated[bool, typer.Option("--json", help="Print each result as one line of JSON.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="A shipped model's name, or a model directory.")
]
UmPerPxOption = Annotated[
    float | None, typer.Option("--um-per-px", help="Pixel size in µm. Default: the configured size, or 20.")
]
RigConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Configuration file. Default: use the reference rigs."),
]
RobotConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help=f"Configuration file. Default: ./{LOCAL_CONFIG_PATH}, or else {INSTALLED_CONFIG_PATH}.",
    ),
]
RobotConfigArgument = Annotated[
    Path | None, typer.Argument(metavar="[CONFIG.toml]", help="The same as --config.")
]


def get_bench_directory(context: typer.Context) -> Path | None:
    """Return the directory of `inspector --bench DIR` in `context`, or None for a real robot."""
    bench_directory: Path | None = context.obj
    return bench_directory


def find_config_path(context: typer.Context, *given_paths: Path | None) -> Path:
    """Return the configuration file in `given_paths`, or else the first default file that exists.

    `given_paths` are the values of a command's RobotConfigOption and RobotConfigArgument.
    """
    distinct_paths = {path for path in given_paths if path}
    if len(distinct_paths) > 1:
        raise InputError(
            "the argument and --config name different configuration files",
            code="ambiguous_input",
            hint="give only one",
        )
    if distinct_paths:
        return distinct_paths.pop()
    bench_directory = get_bench_directory(context)
    default_paths = (
        [bench_directory / LOCAL_CONFIG_PATH]
        if bench_directory
        else [LOCAL_CONFIG_PATH, INSTALLED_CONFIG_PATH]
    )
    for path in default_paths:
        if os.path.lexists(path):
            return path
    raise InputError(
        f"there is no configuration file at {' or '.join(map(str, default_paths))}",
        code="file_not_found",
        hint="create one with `inspector init`, or name one with --config",
    )


def load_robot_config(
    context: typer.Context, *given_paths: Path | None, supplies_only: bool = False
) -> Config:
    """Load the file that `find_config_path` selects. With `supplies_only`, read only its power supplies."""
    from inspector.config.loader import load_config

    path = find_config_path(context, *given_paths)
    if path.resolve() == INSTALLED_CONFIG_PATH.resolve():
        # systemd sets this for the installed service. A shell needs it to find the same jobs and calibration.
        os.environ.setdefault("STATE_DIRECTORY", INSTALLED_STATE_DIRECTORY)
    return load_config(path, supplies_only)


def load_optional_robot_config(context: typer.Context, *given_paths: Path | None) -> Config | None:
    """Like `load_robot_config`, but return None if `given_paths` is empty and no default file exists."""
    if not any(given_paths):
        try:
            find_config_path(context)
        except InputError:
            return None
    return load_robot_config(context, *given_paths)


def get_jobs_directory(context: typer.Context, config_path: Path | None) -> Path:
    """Return the jobs directory of `config_path` or the default file. Without a file, return the default."""
    from inspector.config.schema import Config

    return (load_optional_robot_config(context, config_path) or Config()).service.jobs_dir


def build_device_factories(context: typer.Context) -> DeviceFactories:
    """Return factories for the bench's emulated devices if `context` has --bench, or else for real ones."""
    if bench_directory := get_bench_directory(context):
        from inspector.bench.standalone import build_bench_factories

        return build_bench_factories(bench_directory)
    from inspector.service.device_factories import DeviceFactories

    return DeviceFactories()
