import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.cli.formatting import format_defect, format_table
from inspector.cli.parsing import parse_job_plan
from inspector.messages import Defect
from inspector_models.errors import InputError

DEFAULT_FIELDS = {
    "id": 3,
    "revision": 1,
    "status": "active",
    "confidence": 1,
    "frame": 0,
    "x_mm": 12,
    "y_mm": -4,
}


def format_defect_with(**fields):
    return format_defect(Defect(**DEFAULT_FIELDS | fields).model_dump())


def test_defect_line_shows_a_missing_depth_and_a_nonzero_frame():
    assert format_defect_with(frame=2) == "defect 3: x 12.0 mm, y -4.0 mm in frame 2, NOT sized"


def test_control_characters_in_a_custom_shape_are_escaped():
    line = format_defect_with(depth_mm=1, side="far", shape="\x1b[2J")
    assert line.endswith("1.00 mm, side far, shape \\x1b[2J")


@given(st.lists(st.tuples(st.text(), st.text()).map(list), min_size=1))
def test_table_has_one_printable_line_per_row(rows):
    lines = format_table(rows).split("\n")
    assert len(lines) == len(rows) and all(line.isprintable() for line in lines)


def test_area_is_two_corners_or_an_outline():
    assert parse_job_plan("0,0 9,-4", 0).area.outline_mm == [(0, 0), (9, 0), (9, -4), (0, -4)]
    assert len(parse_job_plan("0,0 9,0 0,4", 0).area.outline_mm) == 3


@pytest.mark.parametrize("area", ["", "1,2", "0,0 9,0", "0,0 1,5,2,5", "0,0 nan,1", "0,0 9,9 9,0 0,9"])
def test_area_without_an_interior_is_rejected(area):
    with pytest.raises(InputError) as caught:
        parse_job_plan(area, 0)
    assert caught.value.code == "invalid_option"
