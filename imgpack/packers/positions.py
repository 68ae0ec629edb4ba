"""Finds the positions that a pack's data files give their samples, which its index does not hold."""

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.manifest import Manifest
from imgpack.errors import ImgpackError, LostFileError, StorageError
from imgpack.options import OpenOptions
from imgpack.readers.formats.datafile import BufferedFile
from imgpack.readers.formats.records import Record, Span
from imgpack.readers.formats.scan import records
from imgpack.storage import Place

_UNKNOWN = -1


class Positions:
    """The position of each index row. Positions need only rise, so a damaged one becomes the previous one plus 1."""

    def __init__(self, pack: Place, manifest: Manifest, view: View) -> None:
        """`view` is of the whole pack."""
        self._pack = pack
        self._manifest = manifest
        self._shards = view.values("shard")
        self._offsets = view.values("offset")
        self._positions = np.full(len(view), _UNKNOWN)
        self._scanned: set[int] = set()

    def of(self, row: int) -> int:
        known = row
        while known >= 0 and self._stated(known) == _UNKNOWN:
            known -= 1
        following = self._positions[known] + 1 if known >= 0 else 0
        self._positions[known + 1 : row + 1] = following + np.arange(row - known)
        return int(self._positions[row])

    def _stated(self, row: int) -> int:
        if (shard := int(self._shards[row])) not in self._scanned:
            self._scanned.add(shard)
            by_offset = self._scan(shard)
            rows = np.flatnonzero(self._shards == shard)
            self._positions[rows] = [by_offset.get(offset, _UNKNOWN) for offset in self._offsets[rows].tolist()]
        return self._positions[row]

    def _scan(self, shard: int) -> dict[int, int]:
        """The positions in one shard, by the images' offsets, as far as the file can be read."""
        name = self._manifest.data_files[shard]
        positions = {}
        file = BufferedFile(self._pack.path(name), self._pack.files([name]), self._manifest.files[name]["size"])
        try:
            for record in records(file, self._manifest.format, OpenOptions()):
                if isinstance(record, Record) and record.meta and isinstance(record.image, Span):
                    positions[record.image.offset] = record.meta.position
        except ImgpackError as error:
            if isinstance(error, StorageError | LostFileError):  # which say nothing of what the file holds
                raise
        return positions
