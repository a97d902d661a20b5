"""Non-magnetic image artifacts: uneven illumination, and dirt and damage on the film and the lens."""

import cv2
import numpy as np

from inspector_models.arrays import Floats
from inspector_models.coordinates import rotate_vectors

SUBPIXEL_BITS = 4
# OpenCV anti-aliases only 8-bit images, so layers are 8-bit, and this value is a transmittance of 1.
CLEAR_LEVEL = 128

Layer = cv2.typing.MatLike


def generate_smooth_noise(shape_px: tuple[int, int], cell_px: float, rng: np.random.Generator) -> Floats:
    """Draw from `rng` an image of `shape_px` with about unit variance and a feature size of `cell_px`."""
    coarse = rng.standard_normal([int(size / cell_px) + 2 for size in shape_px], dtype=np.float32)
    return np.asarray(cv2.resize(coarse, shape_px[::-1], interpolation=cv2.INTER_CUBIC), dtype=np.float32)


def generate_illumination(x_mm: Floats, y_mm: Floats, um_per_px: float, rng: np.random.Generator) -> Floats:
    """Draw from `rng` a relative brightness, of mean 1, for pixels of `um_per_px`.

    `x_mm` (1, columns) and `y_mm` (rows, 1) are the pixel positions. The brightness combines an off-centre
    vignette, a gradient, the lamp's unevenness, the film's mottle and sometimes a shadow.
    """
    shape_px = (y_mm.size, x_mm.size)
    center_x_mm, center_y_mm = rng.normal(0, 2, 2).tolist()
    slope_x_per_mm, slope_y_per_mm = rng.normal(0, 0.012, 2).tolist()
    radius_mm2 = (x_mm - center_x_mm) ** 2 + (y_mm - center_y_mm) ** 2
    log_brightness = slope_x_per_mm * x_mm + slope_y_per_mm * y_mm - rng.uniform(0, 0.007) * radius_mm2
    for cell_mm, max_amplitude in ((rng.uniform(3, 7), 0.05), (rng.uniform(0.5, 2), 0.006)):
        amplitude = max_amplitude * rng.random() ** 2
        log_brightness += amplitude * generate_smooth_noise(shape_px, 1000 * cell_mm / um_per_px, rng)
    if rng.random() < 0.2:
        # The yoke or the beam splitter shades one side.
        cos, sin = rotate_vectors([1, 0], rng.uniform(0, 360)).tolist()
        edge_distance = (cos * x_mm + sin * y_mm - rng.uniform(2, 7)) / rng.uniform(1, 3)
        log_brightness -= rng.uniform(0, 0.25) * np.tanh(edge_distance)
    brightness: Floats = np.exp(log_brightness)
    return brightness / float(brightness.mean())


def generate_dirt(shape_px: tuple[int, int], um_per_px: float, rng: np.random.Generator) -> Floats:
    """Draw from `rng` the transmittance of an image of `shape_px` at `um_per_px`.

    It exceeds 1 where dirt scatters light into the lens.
    """
    px_per_mm = 1000 / um_per_px
    transmittance = np.ones(shape_px, dtype=np.float32)
    for layer, blur_mm in (
        (_generate_film_dust(shape_px, px_per_mm, rng), 0.01),
        (_generate_scratches(shape_px, px_per_mm, rng), 0.012),
        (_generate_lens_dust(shape_px, px_per_mm, rng), rng.uniform(0.02, 0.12)),
        (_generate_wedge_domains(shape_px, px_per_mm, rng), 0.02),
    ):
        transmittance *= cv2.GaussianBlur(layer.astype(np.float32) / CLEAR_LEVEL, (0, 0), blur_mm * px_per_mm)
    return transmittance


def _create_clear_layer(shape_px: tuple[int, int]) -> Layer:
    return np.full(shape_px, CLEAR_LEVEL, dtype=np.uint8)


def _convert_to_fixed_point(points_px: Floats) -> cv2.typing.MatLike:
    return np.asarray(np.round(points_px * 2**SUBPIXEL_BITS), dtype=np.int32)


def _sample_position_px(shape_px: tuple[int, ...], rng: np.random.Generator) -> Floats:
    return rng.random(2) * shape_px[::-1]


def _paint_ellipse(layer: Layer, radii_px: Floats, transmittance: float, rng: np.random.Generator) -> None:
    """Paint a filled ellipse on `layer`, at a random position and angle."""
    center = _convert_to_fixed_point(_sample_position_px(layer.shape, rng)).tolist()
    radii = _convert_to_fixed_point(radii_px).tolist()
    color = (CLEAR_LEVEL * transmittance,)
    cv2.ellipse(layer, center, radii, rng.uniform(0, 180), 0, 360, color, -1, cv2.LINE_AA, SUBPIXEL_BITS)


def _generate_film_dust(shape_px: tuple[int, int], px_per_mm: float, rng: np.random.Generator) -> Layer:
    """Dust on the film is in focus: small particles of high contrast."""
    layer = _create_clear_layer(shape_px)
    for _ in range(rng.integers(6, 60)):
        radius_mm = 0.02 * 10 ** (rng.random() ** 2)
        transmittance = rng.uniform(0.1, 0.75) if rng.random() < 0.75 else rng.uniform(1.2, 1.8)
        _paint_ellipse(layer, radius_mm * px_per_mm * rng.uniform(0.7, 1.3, 2), transmittance, rng)
    return layer


def _generate_lens_dust(shape_px: tuple[int, int], px_per_mm: float, rng: np.random.Generator) -> Layer:
    """Dust on the lens is out of focus: low-contrast discs about as large as a hole's leakage field."""
    layer = _create_clear_layer(shape_px)
    for _ in range(rng.integers(0, 10)):
        transmittance = 1 - rng.uniform(0.02, 0.2) * (1 if rng.random() < 0.9 else -0.6)
        _paint_ellipse(
            layer, rng.uniform(0.15, 0.8) * px_per_mm * rng.uniform(0.9, 1.1, 2), transmittance, rng
        )
    return layer


def _generate_scratches(shape_px: tuple[int, int], px_per_mm: float, rng: np.random.Generator) -> Layer:
    """Scratches are curved lines. Lit from one side, one is bright beside dark, like a narrow crack."""
    layer = _create_clear_layer(shape_px)
    along = np.linspace(-0.5, 0.5, 24)
    for _ in range(rng.integers(0, 8)):
        heading_rad = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.6) * along
        steps = np.column_stack([np.cos(heading_rad), np.sin(heading_rad)])
        path_px = np.cumsum(steps, axis=0) * rng.uniform(1.5, 12) * px_per_mm / len(along)
        path_px += _sample_position_px(shape_px, rng) - path_px.mean(axis=0)
        true_width_px = 0.015 * 6 ** rng.random() * px_per_mm
        width_px = max(1, int(true_width_px))
        contrast = rng.uniform(0.05, 0.45) * rng.choice([-1, 1]) * min(1, true_width_px)
        lines = [(path_px, contrast)]
        if rng.random() < 0.25:
            lines.append((path_px + (width_px + 1) * steps[:, ::-1] * [1, -1], -contrast))
        for line_px, line_contrast in lines:
            color = (CLEAR_LEVEL * (1 + line_contrast),)
            cv2.polylines(
                layer, [_convert_to_fixed_point(line_px)], False, color, width_px, cv2.LINE_AA, SUBPIXEL_BITS
            )
    return layer


def _generate_wedge_domains(shape_px: tuple[int, int], px_per_mm: float, rng: np.random.Generator) -> Layer:
    """Some films have large in-plane domains: sharp-edged triangles of slightly different brightness."""
    layer = _create_clear_layer(shape_px)
    if rng.random() < 0.12:
        apex_offset_px = rng.normal(0, 4, 2) * px_per_mm
        color = (CLEAR_LEVEL * rng.uniform(0.88, 1.12),)
        for _ in range(rng.integers(1, 8)):
            base_px = _sample_position_px(shape_px, rng) + rng.normal(0, 0.8, (2, 2)) * px_per_mm
            corners_px = np.vstack([base_px, base_px[0] + apex_offset_px])
            cv2.fillConvexPoly(layer, _convert_to_fixed_point(corners_px), color, cv2.LINE_AA, SUBPIXEL_BITS)
    return layer
