"""A versioned store of the latest value of each item on the page.

A browser requests the items that changed after the version that it has, so the server keeps no queue per
browser.
"""

import threading
import uuid
from collections import OrderedDict
from itertools import takewhile

from pydantic_core import to_json

# A reply ends with the item that reaches this size. On a slow radio link, a longer reply would delay the
# health updates from which the browser infers that the service is alive.
REPLY_LIMIT_BYTES = 100_000


def encode_json(value: object) -> bytes:
    """Encode `value` as JSON, with null for infinity and NaN."""
    return to_json(value, inf_nan_mode="null")


class StateStore:
    """A thread-safe map from (kind, key) to a JSON value. Each change increments the store's version."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex[:12]
        self._lock = threading.Lock()
        self._version = 0
        # (kind, key) -> (version, encoded item), in ascending order of version
        self._entries: OrderedDict[tuple[str, object], tuple[int, bytes]] = OrderedDict()

    def set_item(self, kind: str, value: object, key: object = None) -> None:
        """Store `value`, replacing the item with the same `kind` and `key`. An equal value is no change."""
        item = encode_json([kind, value])
        with self._lock:
            if (kind, key) in self._entries and self._entries[kind, key][1] == item:
                return
            self._version += 1
            self._entries[kind, key] = (self._version, item)
            self._entries.move_to_end((kind, key))

    def encode_changes(self, store_id: str, version: int) -> bytes:
        """Return the items newer than `version` as JSON, or all items if `store_id` names another store.

        If the reply's `has_more` is true, the caller must request again with the reply's `version`.
        """
        version = version if store_id == self.id else 0
        with self._lock:
            pending = list(takewhile(lambda entry: entry[0] > version, reversed(self._entries.values())))
        items, size_bytes = [], 0
        while pending and size_bytes < REPLY_LIMIT_BYTES:
            version, item = pending.pop()
            items.append(item)
            size_bytes += len(item)
        fields = (self.id.encode(), version, encode_json(bool(pending)), b",".join(items))
        return b'{"store_id":"%s","version":%d,"has_more":%s,"items":[%s]}' % fields
