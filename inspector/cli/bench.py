"""`bench`: running an emulated robot, driving it, and injecting faults into its devices."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.formatting import format_table
from inspector.cli.parsing import parse_points_mm, require_finite_option
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.bench.plate import Plate
    from inspector.bench.teleoperation import Point
    from inspector_models.flaw import Planted

app = typer.Typer()
bench_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(bench_app, name="bench", help="Run and drive an emulated robot, for practice and testing.")

ALLOW_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
DEFAULT_SPEED_MM_S = 60.0
MAX_COORDINATE_MM = 5000
# The camera has a separate slot, because the ring cannot inspect steel that a look has magnetised.
REFERENCE_SLOT_POSITIONS_MM = {
    "the ring's reference slot": (100, 200),
    "the camera's reference slot": (100, 300),
}

BenchDirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", resolve_path=True)]
DeviceArgument = Annotated[str | None, typer.Argument(metavar="[DEVICE]")]
SpeedOption = Annotated[float, typer.Option("--speed-mm-s", min=1, max=1000, help="Driving speed.")]


class Steel(StrEnum):
    """The steel grades that the bench can emulate."""

    IDEAL = "ideal"
    AS_RECEIVED = "as-received"
    MAGNETISED = "magnetised"


class Chip(StrEnum):
    """The magnetometers that the bench can emulate."""

    MMC5983MA = "mmc5983ma"
    HMC5883L = "hmc5883l"
    MLX90393 = "mlx90393"


@bench_app.command("start")
def start_bench(
    bench_directory: BenchDirectoryArgument,
    chip: Annotated[Chip, typer.Option("--chip", help="The ring's magnetometer chip.")] = Chip.MMC5983MA,
    has_kernel_mux: Annotated[
        bool, typer.Option("--kernel-mux", help="Emulate a multiplexer that the kernel drives.")
    ] = False,
    has_ring_coil: Annotated[
        bool, typer.Option("--ring-coil", help="Drive the ring's coil from a second supply.")
    ] = False,
    has_camera: Annotated[
        bool, typer.Option("--camera/--no-camera", help="Include a camera and a yoke.")
    ] = True,
    seed: Annotated[
        int, typer.Option("--seed", min=0, help="Random seed for the chips' errors and the ambient field.")
    ] = 0,
    coil_strength: Annotated[
        float, typer.Option("--coil-strength", min=0, max=2, help="Coil strength, relative to the rig's.")
    ] = 1,
    radius_scale: Annotated[
        float, typer.Option("--radius-scale", min=0.87, max=1.15, help="Ring radius, relative to the rig's.")
    ] = 1,
    liftoff_mm: Annotated[
        float, typer.Option("--liftoff-mm", min=-0.25, max=1.3, help="Lift-off added to the rig's.")
    ] = 0,
    pose_lag_ms: Annotated[
        float, typer.Option("--pose-lag-ms", min=0, max=400, help="Delay of the poses' timestamps.")
    ] = 0,
    pixel_scale: Annotated[
        float,
        typer.Option("--pixel-scale", min=0.5, max=2, help="Pixel size, relative to the configured size."),
    ] = 1,
    steel: Annotated[
        Steel, typer.Option("--steel", help="The plate's remanence and permeability variation.")
    ] = Steel.IDEAL,
) -> None:
    """Run the emulated devices, plate and robot until Ctrl-C."""
    from inspector.bench import demo
    from inspector.bench.as_built import AsBuilt
    from inspector.bench.endpoints import build_service_settings
    from inspector.bench.standalone import BenchOptions, report_poses, run_standalone_bench
    from inspector.config.schema import Config
    from inspector.setup.calibration.reference_slot import REFERENCE_SLOT
    from inspector.setup.service_connection import is_service_running
    from inspector.setup.signals import catch_stop_signals
    from inspector_models.flaw import Planted
    from inspector_models.physics.ring.steel import STEEL_GRADES

    as_built = AsBuilt(coil_strength, radius_scale, liftoff_mm, pose_lag_ms, pixel_scale)
    grade = STEEL_GRADES.get(steel.value)
    options = BenchOptions(chip.value, has_kernel_mux, has_ring_coil, has_camera, seed, as_built, grade)
    flaw_labels = dict.fromkeys(demo.PLANTED, "") | {
        Planted(REFERENCE_SLOT, x_mm, y_mm, 90): label
        for label, (x_mm, y_mm) in REFERENCE_SLOT_POSITIONS_MM.items()
    }
    with (
        catch_stop_signals() as stop_event,
        run_standalone_bench(bench_directory, tuple(flaw_labels), options) as bench,
    ):
        # A service left from an earlier bench would keep reading that bench's plate.
        if is_service_running(Config.model_validate({"service": build_service_settings(bench_directory)})):
            raise ServiceError(
                f"a service is still running in {bench_directory}",
                code="service_running",
                hint="stop it first",
            )
        print(_format_start_message(bench_directory, flaw_labels, has_ring_coil), flush=True)
        report_poses(bench_directory, bench, stop_event)


def _format_start_message(bench_directory: Path, flaw_labels: dict[Planted, str], has_ring_coil: bool) -> str:
    from inspector.bench.standalone import RING_COIL_A, SUPPLY_FILE_NAMES

    rows = [
        [
            f"  {planted.x_mm:g},{planted.y_mm:g}",
            f"{planted.flaw.shape} {planted.flaw.depth_mm:g} mm deep",
            f"{planted.flaw.side} side",
            f"at {planted.angle_deg:g}°",
            label,
        ]
        for planted, label in flaw_labels.items()
    ]
    init_command = f"inspector --bench {shlex.quote(str(bench_directory))} init"
    if has_ring_coil:
        init_command += f" --ring-coil {SUPPLY_FILE_NAMES['ring_coil']} --ring-coil-a {RING_COIL_A:g}"
    return (
        f"The robot is at 0,0 on an emulated plate with these flaws:\n{format_table(rows)}\n"
        f"Continue in another shell with: {init_command}\n"
        "Give the same --bench to doctor, run and the other commands, or they will use real devices.\n"
        "The bench is ready. Ctrl-C stops it."
    )


@bench_app.command("drive", context_settings=ALLOW_NEGATIVE_NUMBERS)
def drive_robot(
    bench_directory: BenchDirectoryArgument,
    positions: Annotated[list[str], typer.Argument(metavar="X,Y...")],
    speed_mm_s: SpeedOption = DEFAULT_SPEED_MM_S,
) -> None:
    """Drive the ring to each position (in mm) in order."""
    from inspector.bench.standalone import load_running_plate

    route_mm = _parse_plate_points_mm(*positions)
    _drive_route(bench_directory, load_running_plate(bench_directory), route_mm, speed_mm_s)


@bench_app.command("scan", context_settings=ALLOW_NEGATIVE_NUMBERS)
def scan_rectangle(
    bench_directory: BenchDirectoryArgument,
    corners: Annotated[tuple[str, str], typer.Argument(metavar="X,Y X,Y")],
    pitch_mm: Annotated[
        float, typer.Option("--pitch-mm", min=0.5, max=1000, help="Distance between adjacent tracks.")
    ] = 6,
    speed_mm_s: SpeedOption = DEFAULT_SPEED_MM_S,
) -> None:
    """Drive parallel tracks over the rectangle between two corners (in mm)."""
    from inspector.bench.standalone import load_running_plate
    from inspector.bench.teleoperation import plan_raster

    corners_mm = _parse_plate_points_mm(*corners)
    if len(corners_mm) != 2:
        raise InputError("wrong number of corners", code="invalid_option", expected=2, actual=len(corners_mm))
    require_finite_option("--pitch-mm", pitch_mm)
    plate = load_running_plate(bench_directory)
    _drive_route(bench_directory, plate, plan_raster(corners_mm[0], corners_mm[1], pitch_mm), speed_mm_s)


@bench_app.command("aim", context_settings=ALLOW_NEGATIVE_NUMBERS)
def aim_camera(
    bench_directory: BenchDirectoryArgument,
    position: Annotated[str | None, typer.Argument(metavar="[X,Y]")] = None,
    direction_deg: Annotated[
        float | None, typer.Option("--direction-deg", help="Rotate the yoke's field to this direction.")
    ] = None,
    speed_mm_s: SpeedOption = DEFAULT_SPEED_MM_S,
) -> None:
    """Move the camera to a position (in mm), rotate the yoke, or both."""
    from inspector.bench.standalone import load_running_plate

    if not position and direction_deg is None:
        raise InputError("give a position as X,Y, or --direction-deg, or both", code="invalid_option")
    require_finite_option("--direction-deg", direction_deg or 0)
    plate = load_running_plate(bench_directory)
    if position:
        route_mm = [
            plate.compute_look_position_mm(*point_mm) for point_mm in _parse_plate_points_mm(position)
        ]
        _drive_route(bench_directory, plate, route_mm, speed_mm_s)
    if direction_deg is not None:
        plate.yoke_direction.step_to((direction_deg,))
        print(f"The yoke's field is at {direction_deg:g}°.")


def _parse_plate_points_mm(*texts: str) -> list[Point]:
    points_mm = parse_points_mm(*texts)
    for x_mm, y_mm in points_mm:
        if max(abs(x_mm), abs(y_mm)) > MAX_COORDINATE_MM:
            raise InputError(
                "the position is outside the plate",
                code="invalid_option",
                expected=f"coordinates within ±{MAX_COORDINATE_MM} mm",
                actual=f"{x_mm:g},{y_mm:g}",
            )
    return points_mm


def _drive_route(bench_directory: Path, plate: Plate, route_mm: list[Point], speed_mm_s: float) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from inspector.atomic_io import acquire_write_lock
    from inspector.bench import teleoperation
    from inspector.bench.standalone import ROOT_NAME

    require_finite_option("--speed-mm-s", speed_mm_s)
    progress = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    # The lock makes a second driving command wait until this one has finished.
    with acquire_write_lock(bench_directory / ROOT_NAME / ".driver", blocking=True), progress:
        task = progress.add_task("driving", total=teleoperation.compute_route_length_mm(plate, route_mm))
        for distance_mm in teleoperation.drive_route(plate, route_mm, speed_mm_s):
            progress.advance(task, distance_mm)
    print("The robot is at {:g},{:g}.".format(*teleoperation.get_target_position_mm(plate)))


@bench_app.command("fault", context_settings=ALLOW_NEGATIVE_NUMBERS)
def inject_fault(
    bench_directory: BenchDirectoryArgument,
    device: DeviceArgument = None,
    fault: Annotated[str | None, typer.Argument(metavar="[FAULT]")] = None,
    value: Annotated[str | None, typer.Argument(metavar="[VALUE]")] = None,
) -> None:
    """Inject a fault into a device. Without DEVICE and FAULT, list the available faults."""
    from inspector.bench.standalone import load_running_plate
    from inspector_drivers.emulated.faults import parse_fault_value

    if not (device and fault):
        print(_format_fault_list())
        return
    faults = load_running_plate(bench_directory).faults
    with _convert_value_errors():
        faults.set(device, fault, True if value is None else parse_fault_value(device, fault, value))
    mend_command = f"inspector bench mend {shlex.quote(str(bench_directory))}"
    print(f"{device} now has the fault {fault}. Clear it with: {mend_command}")


def _format_fault_list() -> str:
    from inspector_drivers.emulated.faults import FAULT_DESCRIPTIONS

    faults_by_device = {"sensor1..8": FAULT_DESCRIPTIONS["sensor1"]} | {
        device: faults for device, faults in FAULT_DESCRIPTIONS.items() if not device.startswith("sensor")
    }
    return format_table(
        [[device, *fault] for device, faults in faults_by_device.items() for fault in faults.items()]
    )


@bench_app.command("mend")
def clear_faults(bench_directory: BenchDirectoryArgument, device: DeviceArgument = None) -> None:
    """Clear the faults of one device, or of all devices."""
    from inspector.bench.standalone import load_running_plate

    faults = load_running_plate(bench_directory).faults
    with _convert_value_errors():
        faults.clear(device)
    print(f"Cleared the faults of {device or 'every device'}.")


@contextmanager
def _convert_value_errors() -> Iterator[None]:
    """Report an unknown device, fault or value as invalid input."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error), code="invalid_option") from error
