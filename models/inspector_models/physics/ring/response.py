"""Responses: the solver's results that the ring simulator uses, with their files and their interpolation.

Every potential is a magnetic scalar potential in µT mm. The flux density is -mu_r times its gradient.
The field names of HeadResponse and FlawResponse are the array names in their .npz files.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from inspector_models.arrays import Floats, Ints
from inspector_models.errors import InputError
from inspector_models.flaw import Flaw
from inspector_models.rig import REFERENCE_DIR, RingRig
from inspector_models.validation import build_file_error

FORMAT_VERSION = 1
STOCK_DIR = REFERENCE_DIR / "responses" / "ring"
HEAD_FILE = "head.npz"

# The depths at which the head's potentials are stored, as fractions of the wall thickness. They are densest
# near the top face, where the field of the rod's rim varies fastest.
DEPTH_LEVELS = np.array([0.0, 0.03, 0.08, 0.16, 0.3, 0.5, 0.75, 1.0])
STENCIL_SIZE = 6  # stored radii per interpolating polynomial
FINE_STEP_COUNT = 2048


@dataclass(frozen=True, eq=False)
class HeadResponse:
    """The fields of the head over a sound plate.

    From `coil_ut` on, the first two axes of each array are `mu_r` and `liftoff_mm`. Readings have a last
    axis for a sensor's x, y and z. For an in-plane excitation, x is the response to an excitation along the
    sensor's x, and y and z are the response to one along its y. Potentials continue with the axes
    DEPTH_LEVELS and `radius_mm`.
    """

    rig: RingRig
    mu_r_range: Floats
    liftoff_range_mm: Floats
    mu_r: Floats
    liftoff_mm: Floats
    radius_mm: Floats
    coil_ut: Floats  # readings
    slope_ut: Floats  # readings per unit slope of the plate, in head axes
    ambient_flat: Floats  # readings per µT of ambient field in the plane
    ambient_up: Floats  # readings per µT of ambient field along z
    drive: Floats  # potentials (..., 3) of the coil, of the rod in 1 µT along x, and of 1 µT along z
    dipole: Floats  # potentials (..., 2) of a sensor without the rod: horizontal (per mm of offset), vertical
    reaction: Floats  # potentials (..., azimuthal order, 3) that the rod adds to those of the first sensor

    def save(self, path: Path) -> None:
        """Write the response to the .npz file `path`."""
        _save_response(path, self, rig=self.rig.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the .npz file `path`. Raise InputError if it is not a head response of this version."""
        with _open_response(path, "head") as arrays:
            return cls(rig=RingRig.model_validate_json(str(arrays.pop("rig"))), **arrays)


@dataclass(frozen=True, eq=False)
class FlawResponse:
    """A flaw as equivalent magnetic poles in sound steel, of strengths `matrix` @ the incident potential."""

    flaw: Flaw
    mu_r: float
    plate_thickness_mm: float
    poles_mm: Floats  # (poles, 2): along the flaw's length, and to its left
    levels: Ints  # each pole's index in DEPTH_LEVELS
    matrix: Floats

    def save(self, path: Path) -> None:
        """Write the response to the .npz file `path`."""
        _save_response(path, self, flaw=json.dumps(asdict(self.flaw)))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the .npz file `path`. Raise InputError if it is not a flaw response of this version."""
        with _open_response(path, "flaw") as arrays:
            return cls(
                flaw=Flaw(**json.loads(str(arrays.pop("flaw")))),
                mu_r=float(arrays.pop("mu_r")),
                plate_thickness_mm=float(arrays.pop("plate_thickness_mm")),
                **arrays,
            )


@cache
def load_stock_head() -> HeadResponse:
    """Return the shipped response of the reference rig's head."""
    return HeadResponse.load(STOCK_DIR / HEAD_FILE)


@cache
def load_stock_flaw(name: str) -> FlawResponse:
    """Return the shipped response `name`: a stock flaw, or part of a stock crack, in the reference plate."""
    return FlawResponse.load(STOCK_DIR / f"{name}.npz")


def _save_response(path: Path, response: HeadResponse | FlawResponse, **json_fields: str) -> None:
    arrays: dict[str, Any] = {field.name: getattr(response, field.name) for field in fields(response)}
    arrays.update(json_fields)
    # Given a path instead of an open file, NumPy would append ".npz" to it.
    with path.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


@contextmanager
def _open_response(path: Path, response_type: str) -> Iterator[dict[str, Any]]:
    """Yield the arrays in `path`. Errors that the caller's block raises in parsing them are converted too."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        version = arrays.pop("format_version")
        if version == FORMAT_VERSION:
            yield arrays
            return
    except OSError as error:
        raise build_file_error(str(path), error) from error
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a ring {response_type} response", code="corrupt_file") from error
    raise InputError(
        f"{path}: unsupported format version",
        code="unsupported_version",
        expected=FORMAT_VERSION,
        actual=version.tolist(),
        hint="solve the response again",
    )


def transform_permeability(mu_r: ArrayLike) -> Floats:
    """Map `mu_r` to the interpolation variable, in which the fields are nearly polynomial."""
    transformed: Floats = np.asarray(mu_r, dtype=float) ** -0.25
    return transformed


def compute_clearance_mm(rig: RingRig) -> float:
    """Return the distance from the plate to the lowest part of the head of `rig`."""
    return min(rig.rod_gap_mm, rig.sensor_height_mm)


def transform_liftoff(rig: RingRig, liftoff_mm: ArrayLike) -> Floats:
    """Map the offset `liftoff_mm` of `rig` to the interpolation variable, the logarithm of the clearance.

    Each halving of the clearance changes the field by about the same amount.
    """
    transformed: Floats = np.log(compute_clearance_mm(rig) + np.asarray(liftoff_mm, dtype=float))
    return transformed


def compute_lagrange_weights(nodes: Floats, points: Floats) -> Floats:
    """Return the weights (..., n) for polynomial interpolation from `nodes` (..., n) to `points` (...)."""
    diagonal = np.eye(nodes.shape[-1], dtype=bool)
    spans = np.where(diagonal, 1.0, nodes[..., :, None] - nodes[..., None, :])
    offsets = np.where(diagonal, 1.0, (points[..., None] - nodes)[..., None, :])
    weights: Floats = np.prod(offsets / spans, axis=-1)
    return weights


class RadialGrid:
    """A refinement of the radii `stored_mm`, fine enough for linear interpolation across a flaw's width."""

    def __init__(self, stored_mm: Floats) -> None:
        # Equal steps in the square root of the radius are finest under the head, and cheap to index.
        self._steps_per_root_mm = FINE_STEP_COUNT / float(np.sqrt(stored_mm[-1]))
        fine_mm = (np.arange(FINE_STEP_COUNT + 1) / self._steps_per_root_mm) ** 2
        first_indices = np.clip(
            np.searchsorted(stored_mm, fine_mm) - STENCIL_SIZE // 2, 0, len(stored_mm) - STENCIL_SIZE
        )
        stencils = first_indices[:, None] + np.arange(STENCIL_SIZE)
        self._refinement = np.zeros((len(fine_mm), len(stored_mm)))
        np.put_along_axis(
            self._refinement, stencils, compute_lagrange_weights(stored_mm[stencils], fine_mm), axis=1
        )

    def build_table(self, potentials: Floats) -> Floats:
        """Refine `potentials` (levels, stored radii, fields) to a table (2, rows, fields).

        The table holds each row's value, and the difference to the next row.
        """
        fine = self._refinement @ potentials
        return np.stack([fine[:, :-1], np.diff(fine, axis=1)]).reshape(2, -1, potentials.shape[-1])

    def interpolate_table(self, table: Floats, levels: Ints, radius_mm: Floats) -> Floats:
        """Interpolate `table` at `levels` (poles,) and `radius_mm` (..., poles) to (..., poles, fields)."""
        position = np.sqrt(radius_mm) * self._steps_per_root_mm
        step = np.minimum(position.astype(np.intp), FINE_STEP_COUNT - 1)
        rows = step + levels * FINE_STEP_COUNT
        values: Floats = table[1].take(rows, axis=0)
        values *= (position - step)[..., None]
        values += table[0].take(rows, axis=0)
        return values
