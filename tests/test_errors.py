"""Errors are data: their parts survive a process boundary, and every code is documented."""

import pickle
import re
from pathlib import Path

import pytest

from inspector.errors import ServiceError
from inspector_drivers.errors import DeviceError
from inspector_models.errors import InputError

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(
    ("details", "expected_text"),
    [
        ({}, "a.csv"),
        ({"expected": "24 columns", "actual": 0}, "a.csv: expected 24 columns, got 0"),
        ({"actual": 3, "hint": "save it as CSV"}, "a.csv: got 3; save it as CSV"),
    ],
)
@pytest.mark.parametrize("error_type", [InputError, ServiceError])
def test_error_keeps_its_parts_through_pickling(error_type, details, expected_text):
    error = pickle.loads(pickle.dumps(error_type("a.csv", code="invalid_table", **details)))
    assert (type(error), error.code, str(error)) == (error_type, "invalid_table", expected_text)
    assert {name: getattr(error, name) for name in details} == details


@pytest.mark.parametrize("arguments", [(), ("no reply",), ("no reply", 5), (OSError(5, "I/O error"),)])
def test_device_error_takes_the_arguments_of_any_exception(arguments):
    error = pickle.loads(pickle.dumps(DeviceError(*arguments)))
    assert (str(error), error.code) == (str(Exception(*arguments)), "device_fault")


def test_documented_codes_are_those_in_the_source():
    paths = [
        path for package in ("inspector", "drivers", "models") for path in (ROOT / package).rglob("*.py")
    ]
    source = "".join(map(Path.read_text, paths))
    page = (ROOT / "docs/reference/errors.md").read_text()
    documented = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))))
    assert set(re.findall(r'code ?= ?"(\w+)"', source)) <= documented
    assert documented <= set(re.findall(r'"(\w+)"', source))
