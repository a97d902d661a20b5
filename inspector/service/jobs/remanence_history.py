"""Where looks have magnetised the steel, by asset, since two assets may have the same coordinates."""

from inspector.ring.mapping.remanence import MagnetisedPosition, RemanenceMap


class RemanenceHistory:
    """Remembers magnetised positions across jobs. Each affects the ring within `radius_mm`.

    `remanence_map` holds those of the selected asset.
    """

    def __init__(self, radius_mm: float) -> None:
        self._radius_mm = radius_mm
        self._entries: list[tuple[str, MagnetisedPosition]] = []  # each position with its asset
        self.select_asset("")

    def select_asset(self, asset: str) -> None:
        """Replace `remanence_map` with a new one that holds the positions that may lie on `asset`."""
        self._asset = asset
        self.remanence_map = RemanenceMap(self._radius_mm)
        for entry_asset, position in self._entries:
            if _may_be_same_asset(entry_asset, asset):
                self.remanence_map.add_position(position)

    def add_position(self, position: MagnetisedPosition) -> None:
        """Record that `position` on the selected asset is magnetised."""
        self._entries.append((self._asset, position))
        self.remanence_map.add_position(position)

    def clear_asset(self, asset: str) -> None:
        """Discard the positions that may lie on `asset`. This takes effect at the next `select_asset`."""
        self._entries = [entry for entry in self._entries if not _may_be_same_asset(entry[0], asset)]


def _may_be_same_asset(asset: str, other_asset: str) -> bool:
    """An asset without a name may be any asset."""
    return asset == other_asset or not (asset and other_asset)
