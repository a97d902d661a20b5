"""The ring's response files."""

from dataclasses import asdict

import numpy as np
import pytest

from inspector_models.errors import InputError
from inspector_models.flaw import STOCK_FLAWS
from inspector_models.physics.ring.crack import split_flaw
from inspector_models.physics.ring.response import (
    FlawResponse,
    HeadResponse,
    load_stock_flaw,
    load_stock_head,
)
from inspector_models.rig import load_reference_rig


def test_shipped_responses_match_the_reference_rig_and_the_stock_flaws():
    assert load_stock_head().rig == load_reference_rig().ring
    for name, flaw in STOCK_FLAWS.items():
        for suffix, part in split_flaw(flaw).items():
            assert load_stock_flaw(name + suffix).flaw == part


@pytest.mark.parametrize("response", [load_stock_head(), load_stock_flaw("triangle")], ids=["head", "flaw"])
def test_response_round_trips_through_its_file(response, tmp_path):
    response.save(tmp_path / "response")
    np.testing.assert_equal(asdict(type(response).load(tmp_path / "response")), asdict(response))


@pytest.mark.parametrize("size_bytes", [0, 3, 500])
def test_truncated_file_is_rejected_by_name(size_bytes, tmp_path):
    path = tmp_path / "truncated.npz"
    load_stock_flaw("far").save(path)
    path.write_bytes(path.read_bytes()[:size_bytes])
    with pytest.raises(InputError, match=r"truncated\.npz: not a ring flaw response") as raised:
        FlawResponse.load(path)
    assert raised.value.code == "corrupt_file"


def test_missing_file_is_rejected_by_name(tmp_path):
    with pytest.raises(InputError, match=r"absent\.npz: No such file") as raised:
        HeadResponse.load(tmp_path / "absent.npz")
    assert raised.value.code == "file_not_found"


def test_flaw_response_is_rejected_as_a_head_response(tmp_path):
    load_stock_flaw("far").save(tmp_path / "flaw.npz")
    with pytest.raises(InputError, match="not a ring head response"):
        HeadResponse.load(tmp_path / "flaw.npz")


def test_unsupported_format_version_is_rejected(tmp_path):
    np.savez(tmp_path / "later.npz", format_version=99)
    with pytest.raises(InputError) as raised:
        FlawResponse.load(tmp_path / "later.npz")
    assert (raised.value.code, raised.value.expected, raised.value.actual) == ("unsupported_version", 1, 99)
