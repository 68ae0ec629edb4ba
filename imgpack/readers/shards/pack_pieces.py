"""A pack's shards as pieces. Its index, which has checksums and seek records, is fetched when it is first needed."""

import functools
import threading
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.manifest import Manifest
from imgpack.options import OpenOptions
from imgpack.readers.added import open_pack, warn_of_incomplete
from imgpack.readers.caching import read_through_cache, table_cache_of
from imgpack.readers.formats.records import Classes
from imgpack.readers.shards.items import Description
from imgpack.readers.shards.listing import Shards
from imgpack.readers.shards.pieces import ScannedPieces
from imgpack.readers.shards.ranged import Ranged, RangedCursor
from imgpack.readers.shards.scanning import ScanningCursor
from imgpack.storage import Place

_LARGEST_INDEX = 256 << 20  # bytes; with a larger index, self-contained shards are scanned instead
_SELF_CONTAINED = ("webdataset", "tfrecord")  # each sample's label and fields lie beside its image


class PackPieces(ScannedPieces):
    def __init__(self, shards: Shards, place: Place, manifest: Manifest, options: OpenOptions) -> None:
        super().__init__(shards, manifest.format, options, [shard["count"] for shard in manifest.shards])
        self.manifest = manifest
        warn_of_incomplete(place.root, manifest)
        self._place = place
        self._lock = threading.Lock()
        self._opened: tuple[View, np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    def cursor(self, piece: int) -> ScanningCursor | RangedCursor:
        index_size = sum(self.manifest.files[name]["size"] for name in self.manifest.indexes)
        if self._is_self_contained and index_size > _LARGEST_INDEX:
            return super().cursor(piece)
        return RangedCursor(self.url(piece), functools.partial(self._ranged, piece))

    def probing_cursor(self, piece: int) -> ScanningCursor | RangedCursor:
        return super().cursor(piece) if self._is_self_contained else self.cursor(piece)

    @property
    def _is_self_contained(self) -> bool:
        return self.format in _SELF_CONTAINED and not self.manifest.added

    def sample_bytes(self) -> int:
        manifest = self.manifest
        added = [each.data for each in manifest.added if each.data and each.field in manifest.offered_fields]
        return sum(manifest.files[name]["size"] for name in (*manifest.data_files, *added)) // manifest.count

    @property
    def description(self) -> Description:
        return Description(is_own=True, classes=Classes(self.manifest.classes), fields=self.manifest.offered_fields)

    def _ranged(self, piece: int) -> Ranged:
        whole, stored = self._whole()
        start = int(self.counts[:piece].sum())
        view = whole.subset(stored[start : start + self.counts[piece]])
        labels = view.labels.dense().values.tolist() if view.labels.exist else [None] * len(view)
        blobs = {name: each.source for name, each in view.fields.blobs.items()}
        return Ranged(view, labels, [None] * len(view), blobs, self.description)

    def _whole(self) -> tuple[View, np.ndarray]:
        """The pack, and its samples in the order in which they are stored."""
        with self._lock:
            if self._opened is None:
                source = open_pack(self._place, self.manifest, self._cache, table_cache_of(self.options))
                source.verify = self.options.verify
                read_through_cache(source, self.options)
                self._opened = View(source), View(source).disk_order()
            return self._opened
