"""The configuration's `[devices]` tables: which devices the robot has, and how they are wired."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from inspector_drivers.ring.chip_factory import ChipName, create_chip
from inspector_drivers.ring.multiplexer import RingWiring
from inspector_drivers.supplies.scpi import STANDARD_COMMANDS, ScpiCommands
from inspector_models.field_of_view import MAX_IMAGE_MEGAPIXELS, UM_PER_PX_RANGE, require_field_of_view
from inspector_models.rig import SENSOR_COUNT
from inspector_models.validation import StrictModel

NO_INSTRUMENT_MESSAGE = "devices: name [devices.ring], [devices.camera] or both"
DEFAULT_UM_PER_PX = 20.0
MAX_CURRENT_A = 5
MAX_OFFSET_MM = 10_000  # the largest distance between parts of the robot
PLUGIN_CLASS_PATTERN = r"[\w.]+:\w+|.+\.py:\w+"  # module:Class or file.py:Class

DevicePath = Annotated[str, Field(min_length=1)]
OffsetMm = Annotated[float, Field(ge=-MAX_OFFSET_MM, le=MAX_OFFSET_MM)]
ChipAxis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]


class RingDevice(StrictModel):
    """`[devices.ring]`: eight magnetometers behind an I2C multiplexer."""

    bus: DevicePath
    chip: ChipName = "mmc5983ma"
    address: int | None = Field(default=None, ge=0x0C, le=0x1B)  # the I2C address of an MLX90393
    mux_address: int = Field(default=0x70, ge=0x70, le=0x77)
    kernel_buses: tuple[str, ...] = ()  # the buses of channels 0 to 7, if the kernel drives the multiplexer
    channels: tuple[int, ...] = tuple(range(SENSOR_COUNT))  # the mux channel of sensor 1, 2, ...
    axes: tuple[ChipAxis, ChipAxis, ChipAxis] | None = None  # the chip axis along sensor x, y, z
    bandwidth: Literal[0, 1, 2, 3] = 1
    broadcast: bool = False
    rate_hz: float = Field(default=100, ge=20, le=300)
    offset_mm: tuple[OffsetMm, OffsetMm] = (0, 0)  # the ring's centre in the robot's axes

    def build_wiring(self) -> RingWiring:
        """Return the bus and multiplexer settings in the form that the ring driver takes."""
        return RingWiring(self.bus, self.mux_address, self.channels, self.kernel_buses, self.broadcast)

    @model_validator(mode="after")
    def _validate_wiring_and_axes(self) -> Self:
        if sorted(self.channels) != list(range(SENSOR_COUNT)):
            raise ValueError(f"channels must contain each of 0 to 7 once, got {list(self.channels)}")
        chip_spec = create_chip(self.chip, self.bandwidth, self.address).spec
        if self.build_wiring().broadcast and not chip_spec.supports_broadcast:
            raise ValueError(f"broadcast is impossible with the {chip_spec.name}")
        if self.axes and sorted(axis[1] for axis in self.axes) != ["x", "y", "z"]:
            raise ValueError(f"axes must contain each of x, y and z once, got {list(self.axes)}")
        if self.axes and _is_reflection(self.axes) == chip_spec.right_handed:
            handedness = "right" if chip_spec.right_handed else "left"
            raise ValueError(
                f"no mounting of the {handedness}-handed {chip_spec.name} gives these axes; check their signs"
            )
        return self


def _is_reflection(axes: tuple[str, str, str]) -> bool:
    """Return whether the signed permutation `axes` reverses handedness."""
    is_odd_permutation = "".join(axis[1] for axis in axes) not in "xyzxy"
    return is_odd_permutation != (sum(axis[0] == "-" for axis in axes) % 2 == 1)


class SupplyDevice(StrictModel):
    """The keys common to the power supplies of both coils."""

    port: DevicePath
    driver: Annotated[str, Field(pattern=f"^(korad|scpi|{PLUGIN_CLASS_PATTERN})$")] = "korad"
    options: dict[str, Any] = Field(default_factory=dict)  # keyword arguments for a custom driver class
    baud_rate: int = Field(default=9600, gt=0, le=4_000_000)
    command_interval_s: float | None = Field(default=None, ge=0, le=0.6)
    terminator: Literal["", "\n"] = ""  # appended to each Korad command
    commands: ScpiCommands = STANDARD_COMMANDS
    identity: str | None = Field(default=None, min_length=1)  # a substring of the reply to *IDN?
    resistance_ohm: PositiveFloat | None = None  # the coil's resistance at 20 °C
    max_temperature_c: float = Field(default=80, gt=30, le=180)
    voltage_limit_v: float = Field(default=24, gt=0, le=30)


class YokeDevice(SupplyDevice):
    """`[devices.yoke]`: the supply and the limits of the electromagnet that the camera needs."""

    max_current_a: float = Field(default=0.45, ge=0.05, le=MAX_CURRENT_A)
    max_on_s: float = Field(default=8, ge=2, le=60)
    max_duty: float = Field(default=0.3, gt=0, le=1)
    duty_window_s: float = Field(default=180, ge=10, le=3600)
    # The ring does not inspect while its centre is within this distance of a look's centre.
    remanence_reach_mm: float = Field(default=50, gt=0, le=MAX_OFFSET_MM)

    @model_validator(mode="after")
    def _require_duty_for_one_look(self) -> Self:
        if self.max_on_s > self.max_duty * self.duty_window_s:
            raise ValueError(
                f"max_duty * duty_window_s ({self.max_duty * self.duty_window_s:g} s) is less than "
                f"max_on_s ({self.max_on_s:g} s), so no look could start"
            )
        return self


class RingCoilDevice(SupplyDevice):
    """`[devices.ring_coil]`: the supply of the ring's coil, if the service controls it."""

    current_a: float = Field(ge=0.001, le=MAX_CURRENT_A)


class CameraDevice(StrictModel):
    """`[devices.camera]`: the magneto-optic camera."""

    path: DevicePath
    driver: Annotated[str, Field(pattern=f"^(v4l2|{PLUGIN_CLASS_PATTERN})$")] = "v4l2"
    options: dict[str, Any] = Field(default_factory=dict)
    width_px: PositiveInt = 676
    height_px: PositiveInt = 676
    pixel_format: str = Field(default="YUYV", min_length=4, max_length=4)
    frames_per_s: float | None = Field(default=None, ge=4, le=1000)
    exposure_ms: float = Field(default=10, gt=0, le=10_000)
    um_per_px: float = Field(default=DEFAULT_UM_PER_PX, ge=UM_PER_PX_RANGE[0], le=UM_PER_PX_RANGE[1])
    offset_mm: tuple[OffsetMm, OffsetMm] = (0, 0)  # the image's centre in the robot's axes

    @model_validator(mode="after")
    def _validate_image_size(self) -> Self:
        if self.width_px * self.height_px > MAX_IMAGE_MEGAPIXELS * 1e6:
            raise ValueError(
                f"width_px * height_px ({self.width_px} x {self.height_px}) exceeds "
                f"the limit of {MAX_IMAGE_MEGAPIXELS} megapixels"
            )
        require_field_of_view((self.width_px, self.height_px), self.um_per_px)
        return self


class Devices(StrictModel):
    """`[devices]`. A device that the robot lacks is None."""

    ring: RingDevice | None = None
    ring_coil: RingCoilDevice | None = None
    yoke: YokeDevice | None = None
    camera: CameraDevice | None = None

    @property
    def has_instrument(self) -> bool:
        """Whether the robot has a ring, a camera or both."""
        return bool(self.ring or self.camera)

    def get_supplies(self) -> dict[str, SupplyDevice]:
        """Return the configured supplies, keyed by the name of their table."""
        supplies = {"yoke": self.yoke, "ring_coil": self.ring_coil}
        return {name: device for name, device in supplies.items() if device}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.camera and not self.yoke:
            raise ValueError("a camera needs [devices.yoke]")
        if self.ring_coil and not self.ring:
            raise ValueError("a ring_coil needs [devices.ring]")
        if self.yoke and self.ring_coil and self.yoke.port == self.ring_coil.port:
            raise ValueError(
                f"the yoke and the ring_coil need different ports, got {self.yoke.port} for both"
            )
        return self
