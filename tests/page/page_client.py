"""An HTTP client that polls the page server as the page's JavaScript does."""

import base64
import gzip
import http.client
import json
import time
import zlib
from contextlib import closing
from urllib.parse import urlencode, urlsplit

from inspector.page.tiles import PROBABILITY_STEP_COUNT, TILE_SIZE_MM

TIMEOUT_S = 40
POLL_INTERVAL_S = 0.02


def send_request(url, path="", method="GET", **headers):
    """Return the response with its `body` read. An underscore in a name in `headers` is sent as a hyphen."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, f"/{path}", headers=http_headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def decode_tiles(tiles):
    """Return the p_defect of each cell of `tiles` that has a reading, by (frame, x_mm, y_mm)."""
    cells = {}
    for tile in tiles:
        for index, value in enumerate(zlib.decompress(base64.b64decode(tile["cells"]))):
            if value:
                y_mm, x_mm = divmod(index, TILE_SIZE_MM)
                key = (tile["frame"], tile["column"] * TILE_SIZE_MM + x_mm, tile["row"] * TILE_SIZE_MM + y_mm)
                cells[key] = (value - 1) / PROBABILITY_STEP_COUNT
    return cells


class PageClient:
    """Accumulates the items that the page server at `url` sends."""

    def __init__(self, url):
        self.url = url
        self._cursor = {}
        self._items_by_store = {}  # each list in order of arrival

    def poll_changes(self):
        reply = json.loads(send_request(self.url, f"changes?{urlencode(self._cursor)}").body)
        for name in ("service", "job"):
            if self._cursor.get(name) != reply[name]["store_id"]:
                self._items_by_store[name] = []
            self._items_by_store[name] += reply[name]["items"]
            self._cursor |= {name: reply[name]["store_id"], f"{name}_version": reply[name]["version"]}

    def wait_until(self, condition):
        deadline_s = time.monotonic() + TIMEOUT_S
        while True:
            self.poll_changes()
            if condition():
                return
            assert time.monotonic() < deadline_s, f"the condition was not met within {TIMEOUT_S} s"
            time.sleep(POLL_INTERVAL_S)

    def wait_for_item(self, kind):
        self.wait_until(lambda: self.get_latest(kind))

    def get_all(self, kind):
        return [
            value
            for items in self._items_by_store.values()
            for item_kind, value in items
            if item_kind == kind
        ]

    def get_latest(self, kind):
        return (self.get_all(kind) or [None])[-1]

    def get_defects(self):
        return {defect["id"]: defect for defect in self.get_all("defect")}

    def get_cells(self):
        return decode_tiles(self.get_all("tile"))

    def fetch_coverage(self):
        response = send_request(self.url, f"coverage?job={self._cursor['job']}")
        return json.loads(gzip.decompress(response.body)) if response.status == 200 else None
