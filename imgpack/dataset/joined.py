"""Several datasets end to end. Each part still reads, checks and caches its own samples."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import ORIGINAL_SIZE, field_column
from imgpack.dataset.source import Source
from imgpack.dataset.spill import in_one_piece, spilled, taken
from imgpack.dataset.view import View
from imgpack.fields import Array, Field, Labels, Objects, needs_integers, shared_ids, value_fields
from imgpack.images import Buffer, Decoder, Facts
from imgpack.images.rasters import LEAST_PARTED_BYTES, Opener, Raster
from imgpack.kernels.ragged import Ragged
from imgpack.parallel import ordered_map
from imgpack.storage.chunks import RowReader, merged
from imgpack.storage.files import joined_reader
from imgpack.storage.parts import FileParts

T = TypeVar("T")

# The columns that do not depend on where a sample is stored. A join has the ones that all its parts have.
_SHARED_COLUMNS = ("size", "crc", *Facts._fields, "seek_size", "source_size", "source_crc")
_PARTS_AT_ONCE = 16  # remote ones, whose reads mostly wait


class JoinedSource(Source):
    def __init__(
        self, parts: list[View], classes: list[str], renamed: dict[int, pa.ChunkedArray], fields: Sequence[Field] = ()
    ) -> None:
        """The parts' labels already follow `classes`. `renamed` has new keys for some parts, by their number."""
        self.parts = parts
        self._renamed = renamed
        self.fields = fields
        self._starts = np.cumsum([0, *map(len, parts)])
        sources = [part.source for part in parts]
        path = " + ".join(source.path for source in sources)
        super().__init__(path, "+".join(dict.fromkeys(source.format for source in sources)), self._index(), classes)
        self.is_remote = any(source.is_remote for source in sources)
        self.makes_files = any(source.makes_files for source in sources)
        self.has_rgb_tiles = any(source.has_rgb_tiles for source in sources)
        self.bands = parts[0].bands

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "index": None}  # made again from the parts' indexes

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.parts = [getattr(part, "_view", part) for part in self.parts]  # an earlier release pickled Datasets
        self.index = self._index()

    @property
    def roots(self) -> list[str]:
        return [root for part in self.parts for root in part.roots]

    def read(self, rows: np.ndarray) -> list[Buffer]:
        return self.fetch(rows)

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        def read_part(source: Source, own_rows: np.ndarray) -> list[Any]:
            return source.encoded(own_rows) if self._frames_raw_pixels else source.read(own_rows)

        return self._gathered(rows, read_part)

    def seek_records(self, rows: np.ndarray) -> list[Buffer]:
        return self._gathered(rows, lambda source, own_rows: source.seek_records(own_rows))

    def extras_texts(self, rows: np.ndarray) -> list[str | None]:
        texts: list[str | None] = [None] * len(rows)
        for part, indices, places in self._divided(rows):
            for place, text in zip(places.tolist(), part.extras_texts(indices), strict=True):
                texts[place] = text
        return texts

    def in_parts(self, rows: np.ndarray, is_large: bool = False) -> np.ndarray:
        found = np.zeros(len(rows), bool)
        if is_large or self.makes_files or self.values("size", rows).max(initial=0) >= LEAST_PARTED_BYTES:
            for part, indices, places in self._divided(rows):
                found[places] = part.source.in_parts(part.rows(indices), is_large)
        return found

    def file(self, row: int) -> FileParts:
        source, own_row = self._own(row)
        return source.file(own_row)

    def new_raster(self, row: int, opener: Opener, max_pixels: int) -> Raster:
        source, own_row = self._own(row)
        return source.new_raster(own_row, opener, max_pixels)

    def blob_source(self, field: str) -> Source:
        return JoinedSource([_blob_view(part, field) for part in self.parts], [], {})

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        """Packs on a disk are read as one, so that the number of parts costs nothing."""
        if self._frames_raw_pixels and any(Decoder.RAW in part.values("decoder") for part in self.parts):
            return None
        return self._joined_reader(Source.reader)

    def read_chunk(self, rows: np.ndarray, as_files: bool = False) -> Ragged:
        if self.reader():
            return super().read_chunk(rows, as_files)
        as_files = as_files or self._frames_raw_pixels
        return self._merged(rows, lambda source, own_rows: source.read_chunk(own_rows, as_files))

    def seek_chunk(self, rows: np.ndarray) -> Ragged:
        reader = self.seek_reader()
        chunk = reader and reader.read(np.array(rows, np.int64))
        return chunk or self._merged(rows, lambda source, own_rows: source.seek_chunk(own_rows))

    def read_ahead(self, rows: np.ndarray) -> None:
        if self.reader() and (self.seek_reader() or not any(part.source.seek_reader() for part in self.parts)):
            super().read_ahead(rows)
        else:
            for part, indices, _ in self._divided(rows):
                part.source.read_ahead(part.rows(indices))

    def disk_order(self, rows: np.ndarray) -> np.ndarray:
        orders = [places[part.subset(indices).disk_order()] for part, indices, places in self._divided(rows)]
        return np.concatenate(orders) if orders else np.arange(0)

    def where(self, row: int) -> str:
        source, own_row = self._own(row)
        return source.where(own_row)

    def _own(self, row: int) -> tuple[Source, int]:
        ((part, indices, _),) = self._divided(np.array([row]))
        return part.source, int(part.rows(indices)[0])

    def owners(self, rows: np.ndarray) -> np.ndarray:
        """Each row's part, by its number."""
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _divided(self, rows: np.ndarray) -> Iterator[tuple[View, np.ndarray, np.ndarray]]:
        """Each part that holds some of the rows, its own indices for them, and their places in `rows`."""
        owners = self.owners(rows)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            part = self.parts[owner]
            places = np.flatnonzero(owners == owner)
            yield part, rows[places] - self._starts[owner], places

    @property
    def _frames_raw_pixels(self) -> bool:
        """Whether raw pixels are wrapped as PNG files. Without a decoder column, nothing else would identify them."""
        return self.column("decoder") is None

    def _new_seek_reader(self) -> RowReader | None:
        return self._joined_reader(Source.seek_reader)

    def _joined_reader(self, reader_of: Callable[[Source], RowReader | None]) -> RowReader | None:
        if self.is_remote:  # as it also is if a part has a cache
            return None
        return joined_reader([(reader_of(part.source), part.rows()) for part in self.parts])

    def _answers(self, rows: np.ndarray, read: Callable[[Source, np.ndarray], T]) -> list[tuple[np.ndarray, T]]:
        """For each part that holds some of the rows, their places in `rows` and what `read` gives for them."""

        def answer(share: tuple[View, np.ndarray, np.ndarray]) -> tuple[np.ndarray, T]:
            part, indices, places = share
            return places, read(part.source, part.rows(indices))

        shares = list(self._divided(rows))
        if self.is_remote and len(shares) > 1:
            return list(ordered_map(answer, shares, min(len(shares), _PARTS_AT_ONCE)))
        return list(map(answer, shares))

    def _gathered(self, rows: np.ndarray, read: Callable[[Source, np.ndarray], list[Any]]) -> list[Buffer]:
        items = list[Buffer]([b""] * len(rows))
        for places, answer in self._answers(rows, read):
            for place, item in zip(places.tolist(), answer, strict=True):
                items[place] = item
        return items

    def _merged(self, rows: np.ndarray, read: Callable[[Source, np.ndarray], Ragged]) -> Ragged:
        answers = self._answers(rows, read)
        return answers[0][1] if len(answers) == 1 else merged(answers, len(rows))

    def _index(self) -> pa.Table:
        parts = self.parts
        shared = [name for name in _SHARED_COLUMNS if all(name in part.source.index.column_names for part in parts)]
        columns = {name: in_one_piece(end_to_end([part.column(name) for part in parts])) for name in shared}
        for name in ORIGINAL_SIZE:
            if any(name in part.source.index.column_names for part in parts):
                columns[name] = spilled((pa.array(part.values(name)) for part in parts), pa.int32())
        for field in value_fields(self.fields):
            columns[field_column(field.name)] = in_one_piece(end_to_end([_values_in(part, field) for part in parts]))
        keys = end_to_end([self._renamed.get(number) or part.column("key") for number, part in enumerate(parts)])
        labels = Labels.joined([part.labels for part in parts]).to_arrow()
        return pa.table({"key": in_one_piece(keys), "label": spilled([labels], labels.type), **columns})


def end_to_end(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    kind = columns[0].type
    return pa.chunked_array([chunk.cast(kind) for column in columns for chunk in column.chunks], kind)


def joined_fields(parts: list[View], classes: list[str]) -> list[Field]:
    """For parts whose fields do not conflict, and whose objects' labels already follow `classes`."""
    fields: list[Field] = []
    for name in (field.name for field in parts[0].fields.fields):
        own: list[Any] = [next(field for field in part.fields.fields if field.name == name) for part in parts]
        field = max(own, key=lambda field: len(getattr(field, "classes", ())))
        if isinstance(field, Objects):
            field = _shared_objects(own, classes, parts)
        elif isinstance(field, Array):
            field = functools.reduce(Array.widened, own)
        fields.append(field)
    return fields


def _values_in(part: View, field: Field) -> pa.ChunkedArray:
    if isinstance(field, Objects):
        return pa.chunked_array([_objects_column(field, part)])
    values = part.fields.values[field.name]
    return pa.chunked_array([values]) if part.chosen is None else taken(values, part.chosen)


def _objects_column(shared: Objects, part: View) -> pa.Array:
    rows = part.fields.object_rows(part.rows())
    assert rows
    return shared.column_of(rows.columns, np.bincount(rows.owners, minlength=len(part)))


def _values_of(name: str, parts: list[View]) -> np.ndarray:
    each = (part.fields.object_rows(part.rows()) for part in parts)
    return np.concatenate([rows.columns[name] for rows in each if rows])


def _blob_view(part: View, name: str) -> View:
    blobs = part.fields.blobs[name]
    return View(blobs.source, chosen=blobs.chosen if part.chosen is None else blobs.rows(part.chosen))


def _shared_objects(own: list[Objects], classes: list[str], parts: list[View]) -> Objects:
    """The parts' objects have the same numeric attributes, but one part may have floats where another has integers."""
    where = " + ".join(part.path for part in parts)
    floats = sorted({name for objects in own for name in objects.floats})
    mixed = {name for objects in own for name in objects.integers if name in floats}
    floats = [name for name in floats if not (name in mixed and needs_integers(name, _values_of(name, parts), where))]
    integers = [name for name in (*own[0].integers, *own[0].floats) if name not in floats]
    ids = [dict(zip(objects.classes, objects.category_ids, strict=False)) for objects in own]
    category_ids = shared_ids(classes, ids, where)
    return dataclasses.replace(own[0], classes=classes, category_ids=category_ids, integers=integers, floats=floats)
