"""Parquet files as pieces of a few row groups each, which their footers count."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.errors import DamagedError, LostFileError
from imgpack.options import OpenOptions
from imgpack.parallel import ordered_map
from imgpack.readers.formats import parquet
from imgpack.readers.formats.records import Found
from imgpack.readers.formats.scan import checked
from imgpack.readers.shards.listing import Shards
from imgpack.readers.shards.pieces import Pieces
from imgpack.readers.shards.scanning import ScannedPiece, Scanning, ScanningCursor
from imgpack.storage.remote.store import Info

_MAGIC = b"PAR1"
_TAIL = 8 << 10  # bytes fetched first; they hold the footer's size, and all of a small footer
_AT_ONCE = 32  # footers that are being fetched
_MOST_KEPT = 16 << 20  # bytes of footers; others are fetched again for each piece
_FOOTERS_IN_A_PIECE = 32  # a piece is this many times its footer's size, so refetching the footer costs little
_VALUES_IN_A_PAGE = 1024  # writers look at a page's size only after so many
_READ_PAST = 16 << 10  # bytes that a buffered reader may read past a row group


class _Groups(NamedTuple):
    """A piece."""

    shard: int
    first_row: int
    first_group: int
    stop_group: int
    count: int  # type: ignore[assignment]


class RowGroupPieces(Pieces):
    def __init__(self, shards: Shards, options: OpenOptions) -> None:
        super().__init__(shards, "parquet", options)
        self._infos: list[Info] = []
        self._footers: dict[int, bytes] = {}
        pieces = []
        kept = 0
        for shard, (info, footer) in enumerate(ordered_map(self._fetched, range(len(shards.names)), _AT_ONCE)):
            metadata = self._parsed(shard, footer)
            self._infos.append(info)
            if (kept := kept + len(footer)) <= _MOST_KEPT:
                self._footers[shard] = footer
            pieces.append(np.array(list(self._pieces_of(shard, metadata, len(footer))), np.int64).reshape(-1, 5))
            self.features = self.features or parquet.features_of(metadata.schema.to_arrow_schema())
        self._pieces = np.concatenate(pieces)
        self.counts = self._pieces[:, -1]

    def sample_bytes(self) -> int:
        return sum(info.size for info in self._infos) // int(self.counts.sum())

    def shard_counts(self) -> list[int]:
        return np.bincount(self._pieces[:, 0], self.counts, len(self._infos)).astype(np.int64).tolist()

    def cursor(self, piece: int) -> ScanningCursor:
        groups = _Groups(*self._pieces[piece].tolist())
        described = ScannedPiece(self.url(groups.shard), groups.first_row, groups.count, self.classes)
        return ScanningCursor(described, functools.partial(self._scanning, groups), self.options)

    def _pieces_of(self, shard: int, metadata: pq.FileMetaData, footer_size: int) -> Iterator[_Groups]:
        first_row = first_group = count = size = 0
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            count += group.num_rows
            size += group.total_byte_size
            page_bytes = group.total_byte_size * min(_VALUES_IN_A_PAGE / max(group.num_rows, 1), 1)
            self.piece_bytes = max(self.piece_bytes, int(2 * page_bytes))  # as it is stored, and decoded
            if size >= _FOOTERS_IN_A_PIECE * footer_size or number + 1 == metadata.num_row_groups:
                yield _Groups(shard, first_row, first_group, number + 1, count)
                first_row = first_row + count
                first_group = number + 1
                count = size = 0

    def _scanning(self, piece: _Groups, row: int) -> Scanning:
        info = self.info(piece.shard)
        known = self._infos[piece.shard]
        if (info.size, info.etag) != (known.size, known.etag):
            raise LostFileError(f"{self.url(piece.shard)}: it has changed since it was opened. Open it again.")
        metadata = self._parsed(piece.shard, self._footers.get(piece.shard) or self._footer(piece.shard, info))
        groups = range(piece.first_group, piece.stop_group)
        first_row = 0
        while first_row + metadata.row_group(groups[0]).num_rows <= row:
            first_row += metadata.row_group(groups[0]).num_rows
            groups = groups[1:]
        wanted = range(
            _bytes_of(metadata, groups[0]).start, min(_bytes_of(metadata, groups[-1]).stop + _READ_PAST, info.size)
        )
        blocks, file = self.streamed(piece.shard, info, wanted)

        def scan(options: OpenOptions) -> Iterator[Found]:
            return checked(parquet.scan(file, options, metadata, groups), file, self.format)

        return Scanning(blocks, file, scan, first_row)

    def _fetched(self, shard: int) -> tuple[Info, bytes]:
        info = self.info(shard)
        return info, self._footer(shard, info)

    def _footer(self, shard: int, info: Info) -> bytes:
        read = functools.partial(self.shards.folder.read, self.shards.names[shard])
        tail = read(max(info.size - _TAIL, 0), info.size)
        size = int.from_bytes(tail[-8:-4], "little") + 8
        if not tail.endswith(_MAGIC) or size > info.size:
            raise DamagedError(f"{self.url(shard)}: it does not end as a Parquet file does. Get a whole copy.")
        return read(info.size - size, info.size - len(tail)) + tail[-size:]

    def _parsed(self, shard: int, footer: bytes) -> pq.FileMetaData:
        try:
            return pq.read_metadata(pa.BufferReader(_MAGIC + footer))
        except (pa.ArrowException, OSError) as error:
            raise DamagedError(f"{self.url(shard)}: its footer cannot be read. Get a whole copy.") from error


def _bytes_of(metadata: pq.FileMetaData, group: int) -> range:
    chunks = list(map(metadata.row_group(group).column, range(metadata.num_columns)))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return range(
        min(starts), max(start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True))
    )
