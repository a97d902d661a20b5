import json
import shutil
from pathlib import Path

import pytest

SAMPLE_DIRECTORY = Path(__file__).with_name("samples")


@pytest.fixture(scope="session")
def read_sample():
    return lambda name: json.loads((SAMPLE_DIRECTORY / name).read_text(encoding="utf-8"))


@pytest.fixture
def sample_directory(tmp_path):
    """A copy, because SQLite creates files beside a database even to read it."""
    return shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "samples")


@pytest.fixture
def job_directory(sample_directory):
    return sample_directory / "jobs" / (sample_directory / "jobs/latest").read_text()


@pytest.fixture(scope="session")
def assert_extends():
    """Assert that JSON data has every key of the released data, with the same value. New keys are allowed."""

    def assert_extends(actual, released, ignored_keys=(), key_path="$"):
        if isinstance(released, dict):
            assert actual.keys() >= released.keys() - {"description"}, key_path
            for key in released.keys() - {"description", *ignored_keys}:
                assert_extends(actual[key], released[key], ignored_keys, f"{key_path}.{key}")
        elif isinstance(released, list):
            assert len(actual) == len(released), key_path
            for index, item in enumerate(released):
                assert_extends(actual[index], item, ignored_keys, f"{key_path}[{index}]")
        else:
            assert actual == released, key_path

    return assert_extends
