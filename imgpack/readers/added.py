"""Reads the fields and columns that edits added to a pack. They lie in files of their own, beside the shards."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack import hashing
from imgpack.dataset import RangeSource, Source
from imgpack.dataset.index import cells_at, extras_json, field_column
from imgpack.dataset.manifest import Added, Manifest
from imgpack.dataset.source import bare_index
from imgpack.dataset.spill import in_one_piece
from imgpack.errors import DamagedError, counted, warn
from imgpack.fields import ValueField
from imgpack.readers.pack import PackSource, check_size
from imgpack.storage import Cache, Place
from imgpack.storage.scratch import Scratch
from imgpack.storage.shared_table import TableCache

# An added table has the columns "key" and "row", and then either the OF_BLOBS columns or one of these two.
VALUE = "value"
JSON = "json"  # for a column whose values are not of one plain type
OF_BLOBS = ("offset", "size", "crc")
_SHARED_FROM = 64 << 20  # bytes; the processes on a machine share one mapped copy of a table this large
_PACKED_EXTRAS = "packed extras"


def open_pack(
    place: Place, manifest: Manifest, cache: Cache | None, table_cache: TableCache | None = None
) -> PackSource:
    """Opens a pack with the fields and columns that edits added. A plain `PackSource` has only what the shards hold."""
    return (PackWithAdditions if manifest.added else PackSource)(place, manifest, cache, table_cache)


def warn_of_incomplete(path: str, manifest: Manifest) -> None:
    for added in manifest.added:
        if added.field and added.count < manifest.count:
            lacking = counted(manifest.count - added.count, "sample")
            cause = f"its last {lacking} came after {added.name!r} was added, with no value for it, so it is left out"
            remedy = f"Give their values to `imgpack edit --add-fields`; they start at index {added.count}"
            warn(f"{path}: {cause}. {remedy}.")


def damaged_addition(place: Place, added: Added, file: str) -> DamagedError:
    cause = f"{place.path(file)}: this file of {added.name!r} is missing or damaged"
    remedy = f"restore the file, add the field again, or remove it with `imgpack edit --drop-fields {added.name}`"
    return DamagedError(f"{cause}. If the pack was edited after it was opened, open it again. Otherwise {remedy}.")


def added_table(place: Place, added: Added, checksum: int | None) -> pa.Table:
    """Reads an added table. A large one is mapped from a private copy, since the pack's own file could change."""
    copy = Scratch()
    found = 0
    with contextlib.suppress(FileNotFoundError, pa.ArrowException):
        for piece in place.pieces(added.table):
            copy.write(piece)
            found = crc32c(piece, found)
        if checksum in (None, found):
            return pa.ipc.open_file(copy.finish()).read_all()
    raise damaged_addition(place, added, added.table)


def added_contents(place: Place, added: Added, table: pa.Table) -> Callable[[Any], list[Any]]:
    """A function that gives the contents at some of the table's rows."""
    if added.data:
        return _blobs(place, added, table["key"], {name: table[name] for name in OF_BLOBS}).encoded
    field = added.field
    column = in_one_piece(table.columns[-1])
    if isinstance(field, ValueField):
        return lambda rows: field.from_arrow(column.take(rows))
    return lambda rows: _cells(table.columns[-1], rows, is_json=JSON in table.column_names)


def _cells(column: pa.ChunkedArray, rows: np.ndarray, is_json: bool) -> list[Any]:
    cells = cells_at(column, rows)
    return [cell and json.loads(cell) for cell in cells] if is_json else cells


def _blobs(place: Place, added: Added, keys: pa.ChunkedArray, columns: dict[str, Any]) -> RangeSource:
    source = RangeSource(place.root, added.name, bare_index(keys, columns), [], place.files([str(added.data)]))
    source.remedy = "Restore the file, or add the field again; `imgpack verify` lists all damage."
    return source


class PackWithAdditions(PackSource):
    """A pack whose index also has the columns of the tables that edits added."""

    def __init__(
        self, place: Place, manifest: Manifest, cache: Cache | None, table_cache: TableCache | None = None
    ) -> None:
        self._table_cache_for_added = table_cache
        data_files = {added.data: added for added in manifest.added if added.data}
        for name, size in place.sizes(list(data_files)).items():
            if size is None:
                raise damaged_addition(place, data_files[name], name)
            check_size(place.path(name), size, manifest.files[name]["size"])
        super().__init__(place, manifest, cache, table_cache)
        self.fields = manifest.offered_fields

    def blob_source(self, field: str) -> Source:
        added = next((each for each in self.manifest.added if each.name == field), None)
        if added is None:
            return super().blob_source(field)
        columns = {name: self.index[field_column(field, name)] for name in OF_BLOBS}
        blobs = _blobs(self.place, added, self.index["key"], columns)
        blobs.verify = self.verify
        if self.cache:
            file = self.manifest.files[str(added.data)]
            blobs.use_cache(self.cache, np.array([hashing.derive(file["size"], file["crc32c"])], np.uint64))
        return blobs

    def extras_texts(self, rows: np.ndarray) -> list[str | None]:
        packed = self._extras.texts(rows) if self._extras else cells_at(self.index[_PACKED_EXTRAS], rows)
        if not any(packed) and not any(added.kind == "column" for added in self.manifest.added):
            return packed
        extras: list[dict[str, Any]] = [json.loads(text) if text else {} for text in packed]
        for added in self.manifest.added:
            for own, row, value in zip(extras, rows.tolist(), self._column_values(added, rows), strict=True):
                if value is not None:
                    own[added.name] = value
                elif row < added.count or added.kind != "column":
                    own.pop(added.name, None)
        return list(map(extras_json, extras))

    def _column_values(self, added: Added, rows: np.ndarray) -> list[Any]:
        if added.kind != "column":
            return [None] * len(rows)
        is_json = field_column(added.name, JSON) in self.index.column_names
        return _cells(self.index[field_column(added.name, JSON if is_json else VALUE)], rows, is_json)

    def _load_index(self, cache: Cache | None) -> pa.Table:
        index = super()._load_index(cache)
        replaced = tuple(field_column(added.name, "") for added in self.manifest.added)
        columns = {name: index[name] for name in index.column_names if not name.startswith(replaced)}
        if "extras" in columns:
            columns[_PACKED_EXTRAS] = columns.pop("extras")
        for added in self.manifest.added:
            if added.kind == "column" or added.field in self.manifest.offered_fields:
                table = self._table_of(added)
                lacking = len(index) - len(table)
                for name, column in zip(table.column_names, table.columns, strict=True):
                    chunks = [*column.chunks, pa.nulls(lacking, column.type)] if lacking else column.chunks
                    columns[field_column(added.name, name)] = pa.chunked_array(chunks, column.type)
        return pa.table(columns)

    def _table_of(self, added: Added) -> pa.Table:
        file = self.manifest.files[added.table]
        table_cache = self._table_cache_for_added

        def read() -> pa.Table:
            return added_table(self.place, added, file["crc32c"]).drop_columns(["key", "row"])

        if table_cache is None or file["size"] < _SHARED_FROM:
            return read()
        pack = self.manifest.files[self.manifest.indexes[0]]["crc32c"]
        return table_cache.table(f"added-{file['size']}-{file['crc32c']:08x}-{pack:08x}", read, self.place.root)
