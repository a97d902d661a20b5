"""The state store, and the map tiles that are written to it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inspector.page.server import STATIC_DIRECTORY
from inspector.page.state_store import REPLY_LIMIT_BYTES, StateStore
from inspector.page.tiles import PROBABILITY_STEP_COUNT, TILE_SIZE_MM, TileEncoder
from tests.page.fake_service import make_map_columns
from tests.page.page_client import decode_tiles

COORDINATES_MM = st.integers(-70, 70) | st.integers(-(10**8), 10**8)
CELLS = st.dictionaries(st.tuples(st.integers(0, 2), COORDINATES_MM, COORDINATES_MM), st.floats(0, 1))


def read_changes(store, store_id="", version=0):
    return json.loads(store.encode_changes(store_id, version))


@given(st.lists(st.none() | st.tuples(st.integers(0, 5), st.integers(0, 3))))
def test_each_poll_gives_the_latest_value_of_every_key(operations):
    """An operation is a (key, value) pair to write, or None to poll."""
    store, expected, received, version = StateStore(), {}, {}, 0
    for operation in [*operations, None]:
        if operation:
            key, expected[key] = operation
            store.set_item("pair", operation, key)
        else:
            reply = read_changes(store, store.id, version)
            version = reply["version"]
            received |= dict(pair for _, pair in reply["items"])
            assert received == expected
    assert read_changes(store, store.id, version)["items"] == []
    assert len(read_changes(store, "another", version)["items"]) == len(expected)


def test_large_store_is_split_into_replies_of_limited_size():
    store, received_keys, reply = StateStore(), [], {"has_more": True, "version": 0}
    for key in range(1000):
        store.set_item("text", [key, "x" * 1000], key)
    while reply["has_more"]:
        assert len(store.encode_changes(store.id, reply["version"])) < 1.1 * REPLY_LIMIT_BYTES
        reply = read_changes(store, store.id, reply["version"])
        received_keys += [key for _, (key, _) in reply["items"]]
    assert received_keys == list(range(1000))


@given(st.lists(CELLS, max_size=3))
def test_tiles_contain_exactly_the_last_value_of_each_cell(updates):
    store, expected_cells = StateStore(), {}
    encoder = TileEncoder(store)
    for cells in updates:
        encoder.update_cells(make_map_columns(cells))
        expected_cells |= cells
    decoded_cells = decode_tiles(tile for _, tile in read_changes(store)["items"])
    assert decoded_cells == pytest.approx(expected_cells, abs=0.501 / PROBABILITY_STEP_COUNT)


def test_encoded_size_does_not_depend_on_the_distance_between_cells():
    sizes_bytes = []
    for x_mm in (TILE_SIZE_MM, 10**6):
        store = StateStore()
        TileEncoder(store).update_cells(make_map_columns({(0, 0, 0): 0, (0, x_mm, x_mm): 1}))
        sizes_bytes.append(len(store.encode_changes("", 0)))
    assert sizes_bytes[1] < sizes_bytes[0] + 10 < 500


def test_javascript_uses_the_same_tile_constants():
    expected = (
        f"const TILE_SIZE_MM = {TILE_SIZE_MM};\nconst PROBABILITY_STEP_COUNT = {PROBABILITY_STEP_COUNT};"
    )
    assert expected in (STATIC_DIRECTORY / "cell_layer.js").read_text()
