"""The schema of the configuration file. Field names are its keys, and are stored in every job."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, model_validator

from inspector.config.devices import Devices
from inspector.messages.calibration import RingCalibration
from inspector.messages.fields import CONTROL_ENDPOINT, PIXELS_ENDPOINT, PUBLISH_ENDPOINT
from inspector_models.rig import Plate, Rig, RingRig, load_reference_rig
from inspector_models.validation import StrictModel

DEFAULT_MODEL = "default"
MAX_PORT = 65_535
LOCAL_ENDPOINT_PATTERN = r"ipc://.+|tcp://127(\.\d{1,3}){3}:\d+"


def _get_default_jobs_dir() -> Path:
    # systemd sets STATE_DIRECTORY to the only directory that the shipped unit may write in.
    return Path(os.environ.get("STATE_DIRECTORY") or user_data_path("magnetic-inspector")) / "jobs"


def _validate_endpoint(endpoint: str) -> str:
    if not re.fullmatch(r"ipc://.+|tcp://[^\s/]+:\d{1,5}", endpoint):
        raise ValueError(f"{endpoint!r} is neither tcp://ADDRESS:PORT nor ipc://PATH")
    if endpoint.startswith("tcp") and int(endpoint.rpartition(":")[2]) > MAX_PORT:
        raise ValueError(f"{endpoint!r} has a port over {MAX_PORT}")
    return endpoint


Endpoint = Annotated[str, AfterValidator(_validate_endpoint)]


class KeysConfig(StrictModel):
    """`[service.keys]`: the key files, created by `inspector keys`."""

    secret: Path  # the service's .key_secret file
    clients: tuple[Path, ...] = Field(min_length=1)  # the .key file of each client that may connect


class ServiceConfig(StrictModel):
    """`[service]`: the socket endpoints, the storage and the models."""

    publish: Endpoint = PUBLISH_ENDPOINT
    control: Endpoint = CONTROL_ENDPOINT
    pixels: Endpoint = PIXELS_ENDPOINT
    keys: KeysConfig | None = None
    jobs_dir: Path = Field(default_factory=_get_default_jobs_dir)
    recordings_quota_mb: float = Field(default=10_000, ge=1, le=1e9)
    ring_model: str = DEFAULT_MODEL
    optic_model: str = DEFAULT_MODEL

    @property
    def recordings_quota_bytes(self) -> int:
        """`recordings_quota_mb` converted to bytes, at 10**6 bytes per MB."""
        return int(1e6 * self.recordings_quota_mb)

    @model_validator(mode="after")
    def _require_keys_for_remote_endpoints(self) -> Self:
        # A client of the control socket can energise a coil.
        for name in ("publish", "control", "pixels"):
            if not self.keys and not re.fullmatch(LOCAL_ENDPOINT_PATTERN, getattr(self, name)):
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, which other computers can reach; use "
                    "tcp://127.0.0.1:PORT, or list keys from `inspector keys` under [service.keys]"
                )
        return self


class PageConfig(StrictModel):
    """`[page]`: the live web page."""

    enabled: bool = True
    # Any host other than loopback requires a token.
    host: str = Field(default="127.0.0.1", pattern=r"^[0-9A-Za-z.:_-]{1,253}$")
    port: int = Field(default=8055, ge=0, le=MAX_PORT)
    # A path rather than the token, because each job and recording stores a copy of the configuration.
    token_file: Path = Field(default_factory=lambda: _get_default_jobs_dir().with_name("page-token"))

    @model_validator(mode="after")
    def _require_absolute_token_file(self) -> Self:
        if "token_file" in self.model_fields_set and not self.token_file.is_absolute():
            raise ValueError(f"token_file must be an absolute path, got {self.token_file}")
        return self


class Config(StrictModel):
    """The whole file. `[rig]` holds geometry and magnetics, and `[devices]` holds wiring."""

    format_version: Literal[1] = 1
    rig: Rig = Field(default_factory=load_reference_rig)
    devices: Devices = Field(default_factory=Devices)
    service: ServiceConfig = Field(default_factory=ServiceConfig)
    page: PageConfig = Field(default_factory=PageConfig)

    @property
    def plate(self) -> Plate:
        """The inspected plate: the ring's, unless the robot has only a camera."""
        return self.rig.ring if self.devices.ring or not self.devices.camera else self.rig.optic


def apply_ring_calibration(rig: RingRig, calibration: RingCalibration | None) -> RingRig:
    """Return `rig` with its coil strength and sensor radius scaled by `calibration`, if there is one."""
    if calibration is None:
        return rig
    return rig.model_copy(
        update={
            "coil_ampere_turns": calibration.coil_strength * rig.coil_ampere_turns,
            "sensor_radius_mm": calibration.radius_scale * rig.sensor_radius_mm,
        }
    )
