"""The pieces of a stream, by what is known of its shards: only their counts, their footers, or an index."""

import functools
import posixpath
from abc import ABC, abstractmethod

import numpy as np

from imgpack.dataset import View
from imgpack.errors import DamagedError, ImgpackError, LostFileError, StorageError
from imgpack.images.rasters import Bands
from imgpack.options import OpenOptions
from imgpack.parallel import ordered_map
from imgpack.readers.caching import cache_of, read_through_cache
from imgpack.readers.formats.find import not_data
from imgpack.readers.formats.raw_pixels import LaidOutSource
from imgpack.readers.formats.records import Classes
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.scan import longer_list, records
from imgpack.readers.shards.indexed import IndexedShards, identities_of
from imgpack.readers.shards.items import Description, Item
from imgpack.readers.shards.listing import Shards
from imgpack.readers.shards.ranged import Ranged, RangedCursor
from imgpack.readers.shards.saved import AGAIN, ShardIndex, ShardSummary
from imgpack.readers.shards.scanning import ScannedPiece, Scanning, ScanningCursor, picture_columns
from imgpack.readers.shards.streamed_file import StreamedFile
from imgpack.readers.shards.tables import ShardTable, chosen_table
from imgpack.storage.remote.blocks import BLOCK, BlockFile
from imgpack.storage.remote.place import RemoteFiles
from imgpack.storage.remote.store import Info

_AT_ONCE = 32  # shards that are being looked into


class Pieces(ABC):
    counts: np.ndarray
    piece_bytes = 4 * BLOCK  # in memory, while one is being read
    classes: Classes | None = None  # the first shard's class list, with which the others must agree
    features = ""

    def __init__(self, shards: Shards, format: str, options: OpenOptions) -> None:
        """The options are those for a scanner."""
        self.shards = shards._replace(listing=())
        self.format = format
        self.options = options
        self._cache = cache_of(options)
        self._folder_indexes: dict[str, bytes | None] = {}  # cached, since a scanner may ask for each shard

    @abstractmethod
    def cursor(self, piece: int) -> ScanningCursor | RangedCursor: ...

    def probing_cursor(self, piece: int) -> ScanningCursor | RangedCursor:
        """Returns a cursor for reading just the first few samples."""
        return self.cursor(piece)

    def sample_bytes(self) -> int:
        """Returns the mean size of a sample in the first shard that has any."""
        first = int(np.flatnonzero(self.counts)[0])
        return self.info(first).size // int(self.counts[first])

    def shard_counts(self) -> list[int]:
        return self.counts.tolist()

    def url(self, shard: int) -> str:
        return self.shards.folder.where(self.shards.names[shard])

    def info(self, shard: int) -> Info:
        if (info := self.shards.folder.find(self.shards.names[shard])) is None:
            raise LostFileError(f"{self.url(shard)}: no such file. Restore it, or check the URL.")
        return info

    def streamed(self, shard: int, info: Info, wanted: range) -> tuple[BlockFile, StreamedFile]:
        name = self.shards.names[shard]
        blocks = BlockFile(self.shards.folder, name, info, wanted, self._cache)
        return blocks, StreamedFile.of(blocks, info.size, functools.partial(self._beside, name))

    def _beside(self, shard: str, name: str) -> bytes | None:
        if name != READERS[self.format].index_name:
            return self.shards.read_beside(shard, name)
        if (folder := posixpath.dirname(shard)) not in self._folder_indexes:
            self._folder_indexes[folder] = self.shards.read_beside(shard, name)
        return self._folder_indexes[folder]


class ScannedPieces(Pieces):
    """Pieces that are whole shards, and are read by scanning."""

    def __init__(self, shards: Shards, format: str, options: OpenOptions, counts: list[int]) -> None:
        super().__init__(shards, format, options)
        self.counts = np.array(counts, np.int64)

    def cursor(self, piece: int) -> ScanningCursor | RangedCursor:
        described = ScannedPiece(self.url(piece), 0, int(self.counts[piece]), self.classes)
        return ScanningCursor(described, lambda row: self._scanning(piece), self.options)

    def check_empty_shards(self) -> None:
        """Checks the shards whose stated count is 0.

        No epoch opens them, so any samples in them would be lost silently.
        """
        empty = np.flatnonzero(self.counts == 0).tolist()
        for shard, has_samples in zip(empty, ordered_map(self._has_samples, empty, _AT_ONCE), strict=True):
            if has_samples:
                remedy = "Correct its count, or run `imgpack index`, which counts them"
                raise DamagedError(f"{self.url(shard)}: it holds samples, but none were stated for it. {remedy}.")

    def _has_samples(self, shard: int) -> bool:
        try:
            return isinstance(self.cursor(shard).read([0], _AT_ONCE)[0], Item)
        except StorageError:
            raise
        except ImgpackError:  # an empty file is of no format
            return False

    def _scanning(self, shard: int) -> Scanning:
        info = self.info(shard)
        blocks, file = self.streamed(shard, info, range(info.size))
        if (format := file.format()) is None:
            raise not_data(file)
        if format != self.format:
            raise ImgpackError(f"{file.path}: it is not of the other shards' format, {self.format}. Leave it out.")
        content = file.content()
        return Scanning(blocks, content, functools.partial(records, content, format), 0)


class IndexedPieces(Pieces):
    """Pieces that are whole shards, and are read by range. A shard's table is fetched when the shard is first read."""

    def __init__(self, shards: Shards, format: str, options: OpenOptions, counts: list[int]) -> None:
        super().__init__(shards, format, options)
        self.counts = np.array(counts, np.int64)
        self._index = ShardIndex(options)

    def cursor(self, piece: int) -> ScanningCursor | RangedCursor:
        return RangedCursor(self.url(piece), functools.partial(self._ranged, piece))

    def _ranged(self, shard: int) -> Ranged:
        summary = self._index.summary(self.url(shard))
        if summary is None or summary.count != self.counts[shard] or summary.table_crc is None:
            raise ImgpackError(f"{self.url(shard)}: its index is gone or has changed. {AGAIN}, and open them anew.")
        summary.check_fits(self.info(shard))
        table = self._index.table(summary)
        chosen = chosen_table(summary, table, self.options)
        longer_list(summary.url, self.classes, chosen.classes)
        pictures = {}
        for column in picture_columns(self.options):
            of_column = chosen_table(summary, table, OpenOptions(image_key=column, label_key=""))
            pictures[column] = self._source(shard, summary, of_column)
        description = Description(
            image_column=chosen.image_column,
            label_column=chosen.label_column,
            left_out=sorted(chosen.left_out),
            classes=chosen.classes,
            features=summary.features,
            bands=Bands.from_notes(summary.bands),
        )
        view = View(self._source(shard, summary, chosen))
        return Ranged(view, chosen.labels, chosen.class_names, pictures, description)

    def _source(self, shard: int, summary: ShardSummary, table: ShardTable) -> LaidOutSource:
        files = RemoteFiles(self.shards.folder, [self.shards.names[shard]])
        source = LaidOutSource(summary.url, self.format, table.index, [], files)
        source.remedy = IndexedShards.remedy
        source.seek_files = self._index.seek_files([summary.url])
        source.file_identities = identities_of([summary])
        read_through_cache(source, self.options)
        return source
