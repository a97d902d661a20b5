"""The cache from which an interrupted run resumes."""

import joblib
import numpy as np
import pytest

from inspector.training import cache
from inspector.training.cache import get_entry_path, load_or_compute


def double_and_log(number, log_path):
    with log_path.open("a") as file:
        file.write(str(number))
    return 2 * number


def test_a_result_is_computed_once_per_version(tmp_path, monkeypatch):
    log_path = tmp_path / "log"
    results = [load_or_compute(tmp_path, double_and_log, number, log_path) for number in (1, 2, 1, 2, 3)]
    assert results == [2, 4, 2, 4, 6]
    monkeypatch.setattr(cache, "VERSION", "later")
    assert load_or_compute(tmp_path, double_and_log, 1, log_path) == 2
    assert log_path.read_text() == "1231"


def test_an_entry_of_the_first_release_is_not_loaded(tmp_path):
    old_entry_path = tmp_path / "0.1.0" / get_entry_path(tmp_path, (abs, (-1,))).name
    old_entry_path.parent.mkdir()
    joblib.dump("stale", old_entry_path)
    assert load_or_compute(tmp_path, abs, -1) == 1


def test_a_key_replaces_the_arguments_but_not_the_function(tmp_path):
    assert [load_or_compute(tmp_path, sum, numbers, key="same") for numbers in ([1, 2], [5, 6])] == [3, 3]
    assert load_or_compute(tmp_path, max, [5, 6], key="same") == 6


def test_a_memory_mapped_array_has_the_same_key_as_an_ordinary_one(tmp_path):
    np.save(tmp_path / "array.npy", np.arange(5))
    mapped_array = np.load(tmp_path / "array.npy", mmap_mode="r")
    assert get_entry_path(tmp_path, mapped_array) == get_entry_path(tmp_path, np.arange(5))


def test_a_function_that_raises_leaves_no_entry(tmp_path):
    with pytest.raises(ZeroDivisionError):
        load_or_compute(tmp_path, divmod, 1, 0)
    assert not any(tmp_path.iterdir())
