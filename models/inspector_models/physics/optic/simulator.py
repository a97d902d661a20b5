"""A simulated magneto-optic camera, which renders grayscale frames from flaw responses and a yoke setting.

Equation numbers refer to the MONDI paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector_models.arrays import Floats
from inspector_models.coordinates import convert_image_to_head_mm, rotate_vectors
from inspector_models.physics.optic.artifacts import (
    generate_dirt,
    generate_illumination,
    generate_smooth_noise,
)
from inspector_models.physics.optic.response import OpticResponse, apply_spectral_filter, compute_wavenumbers
from inspector_models.rig import OpticRig

PositionedResponse = tuple[OpticResponse, float, float, float]  # with x_mm, y_mm and angle_deg in head axes

MAZE_TILE_PX = 256
MIN_MAZE_PERIOD_PX = 3.5  # a shorter period would alias on the pixel grid
NOISE_REFERENCE_PIXEL_UM = 20.0  # the noise level is drawn for this pixel size; larger pixels have less
STRAY_FIELD_SCALE_MM = 7.0
EDGE_TAPER_FRACTION = 0.12  # of a response's grid, at each edge


@dataclass(frozen=True, eq=False)
class Film:
    """The garnet film between polariser and analyser (equations 1 to 3).

    Its magnetic domains form a maze of stripes, magnetised up or down, whose widths follow the field.
    """

    saturation_mt: float
    knee: float  # sharpness of the saturation: 2 is gradual, and 12 is almost a hard clip
    faraday_deg: float  # rotation of the polarisation by a saturated domain (equation 1)
    analyser_deg: float
    maze_visibility: float  # 0 if the lens cannot resolve the domains
    maze: Floats  # periodic tile of the mean magnetisation, -1 to 1, at which each point switches upwards

    @classmethod
    def draw(cls, saturation_mt: float, um_per_px: float, rng: np.random.Generator) -> Self:
        """Draw from `rng` a film that saturates at `saturation_mt`, imaged at `um_per_px`."""
        period_px = max(rng.uniform(60, 190) / um_per_px, MIN_MAZE_PERIOD_PX)
        return cls(
            saturation_mt,
            knee=2 * 6 ** rng.random(),
            faraday_deg=rng.uniform(4, 13),
            analyser_deg=rng.uniform(45, 70),
            maze_visibility=max(0.0, rng.uniform(-0.4, 1)),
            maze=_generate_maze_tile(period_px, rng),
        )

    def compute_magnetisation(self, bz_mt: Floats) -> Floats:
        """Return H / Hs of equation 3 in the field `bz_mt`: the area fraction magnetised up, minus down."""
        linear = np.clip(bz_mt / self.saturation_mt, -100, 100)
        # The offset keeps powers of values near zero from underflowing, which is slow.
        power = np.exp(self.knee * np.log(np.abs(linear) + 0.003))
        saturated: Floats = linear * np.exp(np.log(1 + power) / -self.knee)
        return saturated

    def compute_brightness(self, bz_mt: Floats, rng: np.random.Generator) -> Floats:
        """Return the brightness in the field `bz_mt`, relative to zero field, with a new maze from `rng`."""
        magnetisation = self.compute_magnetisation(bz_mt)
        if self.maze_visibility:
            magnetisation += self.maze_visibility * (self._sample_domains(magnetisation, rng) - magnetisation)
        # Equation 2 for each domain direction, weighted by equation 3.
        up = np.cos(np.radians(self.analyser_deg - self.faraday_deg)) ** 2
        down = np.cos(np.radians(self.analyser_deg + self.faraday_deg)) ** 2
        return 1 + float((up - down) / (up + down)) * magnetisation

    def _sample_domains(self, magnetisation: Floats, rng: np.random.Generator) -> Floats:
        rows, columns = (np.arange(size) + rng.integers(MAZE_TILE_PX) for size in magnetisation.shape)
        thresholds = self.maze.take(rows, axis=0, mode="wrap").take(columns, axis=1, mode="wrap")
        # The transition is gradual, since a pixel on a domain wall averages both sides.
        domains: Floats = np.clip(3 * (4 / 3 * magnetisation - thresholds), -1, 1)
        return domains


def _generate_maze_tile(period_px: float, rng: np.random.Generator) -> Floats:
    """Return isotropic stripes of `period_px`, made by alternately thresholding and band-pass filtering."""
    detuning = compute_wavenumbers(MAZE_TILE_PX) * period_px / (2 * np.pi) - 1
    band_pass = np.exp(-np.minimum((detuning / 0.2) ** 2, 30))
    tile: Floats = rng.standard_normal((MAZE_TILE_PX, MAZE_TILE_PX), dtype=np.float32)
    for _ in range(4):
        tile = apply_spectral_filter(np.sign(tile), band_pass)
    # The values are roughly uniform from -1 to 1, so that the upward area grows linearly with the field.
    normalized: Floats = np.clip(tile / (np.sqrt(3) * float(tile.std())), -1, 1)
    return normalized


class SimulatedCamera:
    """A camera with frames of `shape_px` (rows, columns) at `um_per_px`.

    `seed` determines its film, lamp, lens and dirt. `rig` gives the film's lift-off and saturation field.
    """

    def __init__(
        self, rig: OpticRig, seed: int, shape_px: tuple[int, int] = (676, 676), um_per_px: float = 20.0
    ) -> None:
        self.rig, self.shape_px, self.um_per_px = rig, shape_px, um_per_px
        self._rng = rng = np.random.default_rng(seed)
        row_count, column_count = shape_px
        (left_mm, top_mm), (right_mm, bottom_mm) = convert_image_to_head_mm(
            [(0, 0), (column_count - 1, row_count - 1)], shape_px, um_per_px
        )
        self._x_mm = np.linspace(left_mm, right_mm, column_count, dtype=np.float32)[None, :]
        self._y_mm = np.linspace(top_mm, bottom_mm, row_count, dtype=np.float32)[:, None]
        self._film = Film.draw(rig.film_saturation_mt, um_per_px, rng)
        illumination = generate_illumination(self._x_mm, self._y_mm, um_per_px, rng)
        self._zero_field_image = (
            rng.uniform(0.22, 0.55) * illumination * generate_dirt(shape_px, um_per_px, rng)
        )
        self._blur_px = rng.uniform(8, 45) / um_per_px
        self._noise_level = 0.003 * 7 ** rng.random() * NOISE_REFERENCE_PIXEL_UM / um_per_px
        self._gamma = 1.0 if rng.random() < 0.6 else rng.uniform(0.6, 1.15)
        # Stray flux leaves one yoke pole and enters the other. These are its polynomial coefficients along
        # the field, from the constant term up.
        self._stray_mt_per_a = (rng.normal(0, [0.05, 0.15, 0.03, 0.05]) * rng.random()).tolist()
        # A rough surface leaks a little flux everywhere.
        roughness = generate_smooth_noise(shape_px, rng.uniform(400, 1200) / um_per_px, rng)
        self._roughness_mt_per_a = 0.015 * rng.random() ** 3 * roughness

    def reseed_noise(self, seed: Sequence[int]) -> None:
        """Draw later frames' noise and domain pattern from `seed`. The film, lamp and dirt do not change."""
        self._rng = np.random.default_rng(seed)

    def render(
        self, flaws: Sequence[PositionedResponse], direction_deg: float, current_a: float
    ) -> NDArray[np.uint8]:
        """Return a frame of `flaws` with new noise, for a yoke at `current_a` along `direction_deg`."""
        bz_mt = float(current_a) * (self._compute_stray_mt_per_a(direction_deg) + self._roughness_mt_per_a)
        for flaw in flaws if current_a else ():
            bz_mt += self.compute_leakage_mt(flaw, direction_deg, current_a)
        light = self._zero_field_image * self._film.compute_brightness(bz_mt, self._rng)
        light = np.asarray(cv2.GaussianBlur(light, (0, 0), self._blur_px), dtype=np.float32)
        flicker = self._rng.normal(1, 0.01)
        # Shot noise is proportional to the square root of the intensity.
        noise = (
            self._noise_level * np.sqrt(light) * self._rng.standard_normal(self.shape_px, dtype=np.float32)
        )
        exposure = np.clip(flicker * light + noise, 0, 1) ** self._gamma
        pixels: NDArray[np.uint8] = (255 * exposure + 0.5).astype(np.uint8)
        return pixels

    def compute_leakage_mt(self, flaw: PositionedResponse, direction_deg: float, current_a: float) -> Floats:
        """Return the Bz of `flaw` alone at each pixel, for a yoke at `current_a` along `direction_deg`."""
        response, x_mm, y_mm, angle_deg = flaw
        film_response = _compute_film_response(response, self.rig.film_liftoff_mm)
        # The flaw's length is its +y axis, so its +x axis is at `angle_deg` - 90.
        to_flaw_deg = 90 - angle_deg
        field_a_per_m = rotate_vectors(
            [self.rig.yoke_a_per_m_per_a * current_a, 0], direction_deg + to_flaw_deg
        )
        corners_mm = convert_image_to_head_mm([(0, 0), (1, 0), (0, 1)], self.shape_px, self.um_per_px)
        origin, right, down = film_response.compute_grid_position(
            rotate_vectors(corners_mm - (x_mm, y_mm), to_flaw_deg)
        )
        pixel_to_grid = np.column_stack([right - origin, down - origin, origin])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        bz_mt = cv2.warpAffine(
            film_response.compute_bz_mt(field_a_per_m), pixel_to_grid, self.shape_px[::-1], flags=flags
        )
        return np.asarray(bz_mt, dtype=np.float32)

    def _compute_stray_mt_per_a(self, direction_deg: float) -> Floats:
        cos, sin = rotate_vectors([1 / STRAY_FIELD_SCALE_MM, 0], direction_deg).tolist()
        along_field: Floats = cos * self._x_mm + sin * self._y_mm
        stray_mt_per_a: Floats = np.zeros(self.shape_px, dtype=np.float32)
        for coefficient in reversed(self._stray_mt_per_a):
            stray_mt_per_a = stray_mt_per_a * along_field + coefficient
        return stray_mt_per_a


@lru_cache(maxsize=8)
def _compute_film_response(response: OpticResponse, liftoff_mm: float) -> OpticResponse:
    """Return `response` at the height `liftoff_mm`, tapered so that the edge of its grid is invisible."""
    continued = response.continue_upward(liftoff_mm)
    edge_distance = 0.5 - np.abs(
        np.linspace(-0.5, 0.5, continued.bz_ut_per_a_per_m.shape[-1], dtype=np.float32)
    )
    taper = np.minimum(1, edge_distance / EDGE_TAPER_FRACTION)
    return OpticResponse(continued.bz_ut_per_a_per_m * np.outer(taper, taper), continued.step_mm, liftoff_mm)
