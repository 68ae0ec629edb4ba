"""Streams a piece that has no index, by running its format's scanner while its bytes arrive."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from imgpack.dataset.index import extras_json
from imgpack.dataset.stream import Cursor, Lost
from imgpack.errors import DamagedError, LostFileError
from imgpack.fields import parse_fields
from imgpack.images import stored_png
from imgpack.images.rasters import Bands
from imgpack.options import OpenOptions, most_bytes
from imgpack.readers.formats.raw_pixels import as_rgb
from imgpack.readers.formats.records import ChosenColumns, Classes, Found, Record, Span
from imgpack.readers.formats.scan import key_by_row, longer_list
from imgpack.readers.formats.source import options_for_column
from imgpack.readers.shards.items import Description, Item
from imgpack.readers.shards.streamed_file import StreamedFile
from imgpack.storage.remote.blocks import BlockFile

_BLOCKS_AHEAD = 16  # blocks read ahead in all pieces together
_MOST_AHEAD = 8  # the most in one piece


class Scanning(NamedTuple):
    """A piece that is open."""

    blocks: BlockFile
    file: StreamedFile
    scan: Callable[[OpenOptions], Iterator[Found]]
    first_row: int  # of the piece, at which scanning starts


class ScannedPiece(NamedTuple):
    path: str  # of its shard
    first_row: int  # in that shard
    count: int  # type: ignore[assignment]
    classes: Classes | None  # that the stream's first shard lists


class ScanningCursor(Cursor):
    def __init__(self, piece: ScannedPiece, open_at: Callable[[int], Scanning], options: OpenOptions) -> None:
        """`open_at` opens the piece at a row, or before it."""
        self.description = Description(classes=piece.classes)
        self._piece = piece
        self._open_at = open_at
        self._options = options
        self._pictures = picture_columns(options)
        self._scanning: Scanning | None = None
        self._records: Iterator[tuple[Record, ...]] = iter(())  # of the image, and of each other picture
        self._row = 0  # the next row to read
        self._error: DamagedError | None = None  # the error that ended the scan
        self._is_stopped = False

    def read(self, rows: list[int], side_by_side: int) -> list[Item | Lost]:
        items: list[Item | Lost] = []
        try:
            for row in rows if self._error is None else ():
                self._skip(row, min(max(_BLOCKS_AHEAD // side_by_side, 1), _MOST_AHEAD))
                items.append(self._item(self._next()))
        except DamagedError as error:
            self._error = error
        return items + list(map(self._lost, rows[len(items) :]))

    def skip_to(self, row: int) -> None:
        try:
            self._skip(row, _MOST_AHEAD)
        except DamagedError as error:
            self._error = error

    def surplus(self) -> list[Lost]:
        keys = []
        try:
            for row, (record, *_) in enumerate(self._records if self._error is None else (), self._row):
                keys.append(self._key(record, row))
                self._release(record)
        except DamagedError as error:  # all of its samples were whole, but more may have been meant
            return [Lost(self._key(None, self._row + len(keys)), error)]
        return [Lost(key, self._miscounted(self._row + len(keys))) for key in keys]

    def stop(self) -> None:
        self._is_stopped = True

    def _skip(self, row: int, ahead: int) -> None:
        if self._scanning is None:
            self._scanning = scanning = self._open_at(row)
            self._row = scanning.first_row
            arrays = self._options.named("arrays").values()
            others = (options_for_column(column, column in arrays) for column in self._pictures)
            scans = [self._noting(scanning.scan(self._options)), *map(scanning.scan, others)]
            self._records = zip(*map(_only_records, scans), strict=False)
        self._scanning.blocks.ahead = ahead
        while self._row < row:
            self._release(self._next()[0])

    def _next(self) -> tuple[Record, ...]:
        if self._is_stopped:
            raise DamagedError(f"{self._piece.path}: its stream was closed.")
        if (records := next(self._records, None)) is None:
            raise self._miscounted(self._row)
        self._row += 1
        return records

    def _noting(self, scan: Iterator[Found]) -> Iterator[Found]:
        for found in scan:
            known = self.description
            if isinstance(found, Classes):
                self.description = known._replace(classes=longer_list(self._piece.path, known.classes, found))
            elif isinstance(found, ChosenColumns) and not known.image_column:
                self.description = known._replace(
                    image_column=found.image, label_column=found.label or "", left_out=sorted(found.left_out)
                )
            elif isinstance(found, Record) and found.meta and not known.is_own:
                schema = found.meta.fields and found.meta.fields.schema
                bands = Bands.from_notes(found.meta.bands or {})
                self.description = known._replace(is_own=True, fields=parse_fields(schema or []), bands=bands)
            yield found

    def _item(self, records: tuple[Record, ...]) -> Item | Lost:
        record, *others = records
        key = self._key(record, self._row - 1)
        meta = record.meta
        sizes = [each.image.size for each in records if isinstance(each.image, Span)]
        if max(sizes, default=0) > most_bytes(self._options.max_pixels):
            return Lost(key, DamagedError(f"{key}: it has {max(sizes):,} bytes, which is too many. Raise max_pixels."))
        blobs = {name: self._bytes(span) for name, span in record.blobs.items()}
        blobs.update(zip(self._pictures, map(self._picture, others), strict=True))
        item = Item(key, self._picture(record), record.label, record.class_name, extras_json(record.extras), blobs)
        self._release(record)
        if meta is None:
            return item
        values = meta.fields.values if meta.fields else {}
        return item._replace(values=values, original_size=meta.original_size or (0, 0))

    def _picture(self, record: Record) -> bytes:
        data = self._bytes(record.image) if isinstance(record.image, Span) else record.image
        if not (record.shape and record.shape.layout):
            return data
        width, height, layout = record.shape
        return stored_png.encode(as_rgb(np.frombuffer(data, np.uint8)[None], layout).reshape(height, width, 3))

    def _bytes(self, span: Span) -> bytes:
        assert self._scanning
        if len(data := self._scanning.file.read(*span)) < span.size:
            raise LostFileError(f"{self._piece.path}: it is truncated. Get a whole copy.")
        return data

    def _release(self, record: Record) -> None:
        if self._scanning and isinstance(record.image, Span):
            self._scanning.file.files.release(record.image.offset)

    def _key(self, record: Record | None, row: int) -> str:
        return (record and record.key) or key_by_row(self._piece.path, self._piece.first_row + row)

    def _lost(self, row: int) -> Lost:
        assert self._error
        return Lost(self._key(None, row), self._error)

    def _miscounted(self, found: int) -> DamagedError:
        cause = f"it holds {found:,} samples, but {self._piece.count:,} were stated for it"
        return DamagedError(f"{self._piece.path}: {cause}. Restore it, or run `imgpack index`, which counts them.")


def _only_records(scan: Iterator[Found]) -> Iterator[Record]:
    return (found for found in scan if isinstance(found, Record))


def picture_columns(options: OpenOptions) -> list[str]:
    """The shards' columns that hold masks, pairs and arrays."""
    columns = [column for option in ("masks", "pairs", "arrays") for column in options.named(option).values()]
    return list(dict.fromkeys(columns))
