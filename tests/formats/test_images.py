import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from inspector.formats import images
from inspector.formats.images import read_frames
from inspector_models.errors import InputError


@pytest.fixture
def write_frame_list(tmp_path):
    cv2.imwrite(str(tmp_path / "frame, 1.png"), np.zeros((4, 4), np.uint8))

    def write_frame_list(rows):
        (tmp_path / "frames.csv").write_bytes(b"file;direction_deg;current_a\n" + rows)
        return tmp_path / "frames.csv"

    return write_frame_list


@pytest.mark.parametrize("side_px", [8_001, 30_000])
def test_image_is_rejected_by_the_size_in_its_header(tmp_path, side_px):
    content = bytearray(cv2.imencode(".png", np.zeros((4, 4), np.uint8))[1])
    content[16:24] = struct.pack(">II", side_px, side_px)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "large.png").write_bytes(content)
    with pytest.raises(InputError) as raised:
        read_frames(tmp_path / "large.png")
    assert (raised.value.code, raised.value.expected) == ("limit_exceeded", "at most 64 megapixels")


@pytest.mark.parametrize("suffix", sorted(images.IMAGE_SUFFIXES))
def test_every_image_format_passes_the_header_check(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"frame{suffix}"), np.full((20, 30), 100, np.uint8))
    (frame,) = read_frames(tmp_path / f"frame{suffix}")
    assert frame.pixels.shape == (20, 30)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_file_with_several_frames_is_rejected(tmp_path, suffix):
    first_frame, second_frame = (Image.new("L", (30, 20), grey_level) for grey_level in (50, 150))
    first_frame.save(tmp_path / f"stack{suffix}", save_all=True, append_images=[second_frame])
    with pytest.raises(InputError, match="holds several frames"):
        read_frames(tmp_path / f"stack{suffix}")


def test_thumbnail_does_not_count_as_a_frame(tmp_path):
    image = Image.new("L", (30, 20), 50)
    image.save(tmp_path / "frame.tif", save_all=True, append_images=[image.resize((6, 4))])
    assert read_frames(tmp_path / "frame.tif")[0].pixels.shape == (20, 30)


@pytest.mark.parametrize(
    ("file_name", "expected_cause"),
    [(b"S\xfcd.png", "is not UTF-8"), (b"", "not a file name"), (b"\x1b[2J", "not a file name")],
)
def test_invalid_listed_file_name_is_explained(write_frame_list, file_name, expected_cause):
    with pytest.raises(InputError, match=f"line 2: .*{expected_cause}"):
        read_frames(write_frame_list(file_name + b";0;0,25\n"))


def test_current_in_milliamperes_is_rejected(write_frame_list):
    with pytest.raises(InputError, match="line 2: current_a") as raised:
        read_frames(write_frame_list(b"frame, 1.png;0;300\n"))
    error = raised.value
    assert (error.code, error.expected, error.actual) == ("limit_exceeded", "at most 5 A", "300 A")


def test_frame_list_limits_its_frames_and_pixels(write_frame_list, monkeypatch):
    row = b"frame, 1.png;0;0,25\n"
    with pytest.raises(InputError, match="too many frames: expected at most 100"):
        read_frames(write_frame_list(row * 101))
    assert len(read_frames(write_frame_list(row * 100))) == 100
    monkeypatch.setattr(images, "MAX_LISTED_MEGAPIXELS", 40e-6)
    with pytest.raises(InputError, match="line 4: the listed frames are too large in total"):
        read_frames(write_frame_list(row * 100))
