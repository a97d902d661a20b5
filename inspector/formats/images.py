"""Reads image files and frame lists, and writes result images.

A frame list is a table that names several images of one position, each with its yoke direction and current.
"""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from inspector.atomic_io import write_atomically
from inspector.config.devices import MAX_CURRENT_A
from inspector.formats.number_parsing import parse_finite_number
from inspector.formats.tables import open_table
from inspector.optic.preprocessing import Frame
from inspector_models.errors import InputError
from inspector_models.field_of_view import MAX_IMAGE_MEGAPIXELS
from inspector_models.validation import convert_os_errors, make_directory, read_file, require_file

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".webp"}
FRAME_LIST_SUFFIXES = {".csv", ".tsv", ".txt"}
FRAME_LIST_COLUMNS = ["file", "direction_deg", "current_a"]
IMAGE_LIMIT_MB = 400
MAX_LISTED_FRAME_COUNT = 100
MAX_LISTED_MEGAPIXELS = 500
UNDECODABLE_IMAGE_MESSAGE = "not an image, or a cut-off one"

# Otherwise OpenCV prints its own messages about an invalid file, in addition to the InputError.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def is_image(path: Path) -> bool:
    """Return whether `path` is named like an image. Hidden files, such as macOS's ._x.png, are not images."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory`, sorted by name. Raise `InputError` if there are none."""
    with convert_os_errors(directory):
        paths = sorted(path for path in directory.iterdir() if is_image(path))
    if not paths:
        raise InputError(f"{directory}: the directory holds no images", code="insufficient_data")
    return paths


class _FrameListEntry(NamedTuple):
    path: Path
    direction_deg: float | None
    current_a: float
    pixel_count: int


def read_frames(path: Path) -> list[Frame]:
    """Return the single frame in the image at `path`, or all frames if `path` is a frame list."""
    if path.suffix.lower() not in FRAME_LIST_SUFFIXES:
        return [Frame(read_pixels(path))]
    table = open_table(path, FRAME_LIST_COLUMNS)
    entries: dict[int, _FrameListEntry] = {}  # by line number; all are checked before any is decoded
    for line_number, record in table.iterate_records(FRAME_LIST_COLUMNS):
        with table.add_error_context(line_number):
            entries[line_number] = _parse_entry(path.parent, record)
            _require_list_limits(list(entries.values()))
    if not entries:
        raise InputError(f"{path}: no frames below the header", code="insufficient_data")
    frames = []
    for line_number, entry in entries.items():
        with table.add_error_context(line_number):
            frames.append(Frame(read_pixels(entry.path), entry.direction_deg, entry.current_a))
    return frames


def _require_list_limits(entries: list[_FrameListEntry]) -> None:
    if len(entries) > MAX_LISTED_FRAME_COUNT:
        raise InputError(
            "too many frames", code="limit_exceeded", expected=f"at most {MAX_LISTED_FRAME_COUNT}"
        )
    if (pixel_count := sum(entry.pixel_count for entry in entries)) > MAX_LISTED_MEGAPIXELS * 1e6:
        raise InputError(
            "the listed frames are too large in total",
            code="limit_exceeded",
            expected=f"at most {MAX_LISTED_MEGAPIXELS} megapixels",
            actual=f"{pixel_count / 1e6:g} megapixels",
        )


def _parse_entry(list_directory: Path, record: dict[str, str]) -> _FrameListEntry:
    file_name = record["file"]
    if not file_name or re.search(r"[\0-\x1f\x7f-\x9f]", file_name):
        raise InputError(f"file is {file_name[:80]!r}, not a file name", code="invalid_table")
    if "\N{REPLACEMENT CHARACTER}" in file_name:
        raise InputError(
            f"the name {file_name!r} is not UTF-8", code="invalid_table", hint="save the list as CSV in UTF-8"
        )
    current_a = _parse_cell(record, "current_a")
    if abs(current_a) > MAX_CURRENT_A:
        raise InputError(
            "current_a is too high",
            code="limit_exceeded",
            expected=f"at most {MAX_CURRENT_A} A",
            actual=f"{current_a:g} A",
            hint="check that it is not in mA",
        )
    # With the yoke off there is no field, and so no direction.
    direction_deg = None if current_a == 0 else _parse_cell(record, "direction_deg")
    path = list_directory / file_name.replace("\\", "/")
    return _FrameListEntry(path, direction_deg, current_a, _read_pixel_count(path))


def _parse_cell(record: dict[str, str], column: str) -> float:
    # Neither currents nor directions reach 1000, so a comma is always a decimal separator.
    return parse_finite_number(column, record[column], decimal_comma="," in record[column])


def read_pixels(path: Path) -> cv2.typing.MatLike:
    """Return the image at `path` in greyscale, with its original depth of 8 or 16 bits."""
    _read_pixel_count(path)  # enforces the limits before decoding
    content = read_file(path, IMAGE_LIMIT_MB)
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        raise InputError(f"{path}: the image cannot be decoded: {error.err}", code="invalid_image") from error
    if pixels is None:
        raise InputError(f"{path}: {UNDECODABLE_IMAGE_MESSAGE}", code="invalid_image")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{path}: unsupported pixel type",
            code="invalid_image",
            expected="unsigned 8 or 16 bits",
            actual=str(pixels.dtype),
        )
    return pixels


def _read_pixel_count(path: Path) -> int:
    """Read and validate only the header, because a small file can decompress to more than fits in memory."""
    require_file(path, IMAGE_LIMIT_MB)
    size_error = InputError(
        f"{path}: the image is too large",
        code="limit_exceeded",
        expected=f"at most {MAX_IMAGE_MEGAPIXELS} megapixels",
    )
    with convert_os_errors(path), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
                pixel_count, has_several_frames = image.width * image.height, _has_several_frames(image)
        except Image.DecompressionBombError as error:
            raise size_error from error
        except (OSError, SyntaxError, TypeError, ValueError) as error:  # Pillow raises each of these
            raise InputError(f"{path}: {UNDECODABLE_IMAGE_MESSAGE}", code="invalid_image") from error
    if pixel_count > MAX_IMAGE_MEGAPIXELS * 1e6:
        size_error.actual = f"{pixel_count / 1e6:g} megapixels"
        raise size_error
    if has_several_frames:  # only the first would be classified
        raise InputError(
            f"{path}: the file holds several frames",
            code="invalid_image",
            hint="save each as an image, and name them in a frame list",
        )
    return pixel_count


def _has_several_frames(image: Image.Image) -> bool:
    """In TIFF and MPO files, a second frame of another size is a thumbnail, and does not count."""
    if not getattr(image, "is_animated", False):
        return False
    if image.format not in ("TIFF", "MPO"):
        return True
    first_size_px = image.size
    image.seek(1)
    return image.size == first_size_px


class ImageWriter:
    """Saves PNG files in `output_directory`, which is created if necessary."""

    def __init__(self, output_directory: Path) -> None:
        make_directory(output_directory)
        self._output_directory = output_directory
        self._name_counts: Counter[str] = Counter()

    def save_image(self, name: str, pixels: cv2.typing.MatLike) -> Path:
        """Write `pixels` to `name`.png, and return the path. A repeated `name` gets a numeric suffix."""
        # Some file systems are case-insensitive.
        self._name_counts[name.casefold()] += 1
        use_count = self._name_counts[name.casefold()]
        path = self._output_directory / (f"{name}.png" if use_count == 1 else f"{name}-{use_count}.png")
        with convert_os_errors(path), write_atomically(path) as file:
            file.write(cv2.imencode(".png", pixels)[1].tobytes())
        return path
