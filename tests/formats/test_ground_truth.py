import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.formats.ground_truth import KnownDefect, read_ground_truth
from inspector_models.errors import InputError

TABLE = "x_mm,y_mm,depth_mm,length_mm,side,note\n28.6,-21.4,1.3,4.4,far,weld\n1250.5,40,0.5,,,\n"
DEFECTS = [
    KnownDefect(x_mm=28.6, y_mm=-21.4, depth_mm=1.3, length_mm=4.4, side="far"),
    KnownDefect(x_mm=1250.5, y_mm=40, depth_mm=0.5),
]
sizes_mm = st.floats(0.01, 500)
known_defects = st.builds(
    KnownDefect,
    x_mm=st.floats(-1e5, 1e5),
    y_mm=st.floats(-1e5, 1e5),
    depth_mm=sizes_mm,
    angle_deg=st.none() | st.floats(0, 180),
    length_mm=st.none() | sizes_mm,
    width_mm=st.none() | sizes_mm,
    side=st.sampled_from([None, "near", "far", "through"]),
)


def write_and_read(directory, extension, text):
    (directory / f"plate.4.truth.{extension}").write_text(text, encoding="utf-8")
    return read_ground_truth(directory / "plate.4.csv")


def test_reference_ground_truth_is_read(shared_directory):
    (known,) = read_ground_truth(shared_directory / "reference/ring/example_field.csv")
    assert [known.model_dump()] == json.loads(
        (shared_directory / "reference/ring/example_field.truth.json").read_text()
    )


@given(defects=st.lists(known_defects, max_size=4))
def test_json_and_csv_round_trip(tmp_path_factory, defects):
    records = [defect.model_dump() for defect in defects]
    rows = [",".join("" if value is None else str(value) for value in record.values()) for record in records]
    table = "\n".join([",".join(KnownDefect.model_fields), *rows])
    assert write_and_read(tmp_path_factory.mktemp("json"), "json", json.dumps(records)) == defects
    assert write_and_read(tmp_path_factory.mktemp("csv"), "csv", table) == defects


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace(".", ","),
        "\ufeffPlate 4\r\n\r\n" + TABLE.upper().replace("\n", "\r\n"),
        TABLE.replace(",,,", ",n/a,unknown,").replace("-", "−"),
    ],
)
def test_csv_is_read_in_any_spreadsheet_dialect(tmp_path, text):
    assert write_and_read(tmp_path, "csv", text) == DEFECTS


def test_only_position_and_depth_are_required(tmp_path):
    assert write_and_read(tmp_path, "csv", "depth_mm,x_mm,y_mm\n0.5,1250.5,40\n") == DEFECTS[1:]


def test_each_scan_needs_exactly_one_ground_truth_file(tmp_path):
    with pytest.raises(InputError, match=r"no plate\.4\.truth\.json"):
        read_ground_truth(tmp_path / "plate.4.csv")
    assert write_and_read(tmp_path, "json", "[]") == []
    with pytest.raises(InputError, match="keep one"):
        write_and_read(tmp_path, "csv", TABLE)


@pytest.mark.parametrize(
    ("extension", "text", "message"),
    [
        ("csv", "", "the file is empty"),
        ("csv", TABLE.replace("0.5,,,", ",,,"), "line 3: depth_mm"),
        ("csv", TABLE.replace("1.3", "-1.3"), "line 2: depth_mm"),
        ("csv", TABLE.replace("far", "top"), "line 2: side"),
        ("csv", TABLE.replace("1250.5", '"1,250"'), "line 3: x_mm is '1,250'"),
        ("csv", "x_mm;y_mm;depth_mm\n1.250;40;1\n", "line 2: x_mm is '1.250', which is ambiguous"),
        ("csv", TABLE + "7,8,0.7,4.4,f", "line 4: the row is cut off"),
        ("csv", TABLE + "7,8", "line 4: the row is cut off"),
        ("json", "", "the file is empty"),
        ("json", "[", "line 1: not JSON"),
        ("json", "{}", "expected a list"),
        ("json", '[{"x_mm": 1, "y_mm": NaN, "depth_mm": 1}]', "defect 1: y_mm"),
        ("json", '[{"x_mm": 1, "y_mm": 2, "depth_mm": true}]', "defect 1: depth_mm"),
    ],
)
def test_invalid_file_is_rejected_with_its_name_and_position(tmp_path, extension, text, message):
    with pytest.raises(InputError, match=rf"plate\.4\.truth\.{extension}: .*{message}"):
        write_and_read(tmp_path, extension, text)
