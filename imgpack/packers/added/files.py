"""Writes one added field: an Arrow table with a row for each sample, and a .npy or a zip file for any blobs."""

import contextlib
import dataclasses
import json
import zipfile
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.manifest import Added, from_checked_json, to_checked_json
from imgpack.dataset.spill import Spill, in_one_piece, in_pieces, spilled, taken
from imgpack.errors import ImgpackError
from imgpack.fields import Array, BlobField, Field, ValueField
from imgpack.fields.arrays import npy_header
from imgpack.images import extension
from imgpack.packers.proof import RANGE, checked_ranges
from imgpack.packers.shard import file_entry
from imgpack.readers.added import JSON, VALUE, added_contents, added_table
from imgpack.storage import LocalPlace, Place

Entries = dict[str, dict[str, int]]  # of files, as a manifest has them
_NOTE = b"imgpack"  # the key in a table's metadata for a copy of its manifest entry, in case the manifest is lost
_NPY_HEADER = 512  # bytes, whatever the shape turns out to be
_PLAIN_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}


class Values(NamedTuple):
    """The values of one field or column, for some samples of a pack."""

    rows: np.ndarray  # of the pack
    field: Field | None  # None for a column
    contents: Callable[[np.ndarray], list[Any]]  # at places in `rows`
    usual_size: int = 0  # of a content, in bytes


class Written(NamedTuple):
    added: Added
    entries: Entries

    def values(self, place: Place) -> Values:
        """Reads the values back from the files in `place`."""
        added = self.added
        table = added_table(place, self.added, self.entries[self.added.table]["crc32c"])
        size = sum(entry["size"] for entry in self.entries.values()) // max(added.count, 1)
        return Values(table["row"].to_numpy(), added.field, added_contents(place, added, table), size)


class AddedWriter:
    """Takes the samples in any order, and holds only a few numbers for each."""

    def __init__(self, folder: Path, stem: str, name: str, field: Field | None) -> None:
        """`field` is None for a column. It may be set anew until the end, if the arrays' lengths come to vary."""
        self.field = field
        self._folder = folder
        self._stem = stem
        self._name = name
        self._rows = array("q")
        self._blobs = {name: array("q") for name in ("offset", "size", "crc")}
        self._values = Spill(field.to_arrow([]).type if isinstance(field, ValueField) else pa.large_string())
        self._types: set[type] = set()  # in a column
        self._data_name: str | None = None
        if isinstance(field, BlobField):
            self._data_name = f"{stem}.npy" if isinstance(field, Array) else f"{stem}.zip"
        self._file: IO[bytes] | None = (folder / self._data_name).open("wb", 1 << 20) if self._data_name else None
        self._zip = zipfile.ZipFile(self._file, "w") if self._file and not isinstance(field, Array) else None
        if self._file and not self._zip:
            self._file.seek(_NPY_HEADER)

    def write(self, rows: np.ndarray, contents: list[Any]) -> None:
        self._rows.extend(rows.tolist())
        if self._file is None:
            self._write_values(contents)
            return
        for row, content in zip(rows.tolist(), contents, strict=True):
            if self._zip:
                self._zip.writestr(zipfile.ZipInfo(f"{row:09d}.{extension(content)}"), content)
            else:
                self._file.write(content)
            self._blobs["offset"].append(self._file.tell() - len(content))
            self._blobs["size"].append(len(content))
            self._blobs["crc"].append(crc32c(content))

    def _write_values(self, contents: list[Any]) -> None:
        if isinstance(self.field, ValueField):
            self._values.extend(self.field.to_arrow(contents))
            return
        for value in contents:
            self._values.append(None if value is None else json.dumps(value))
            is_plain = not (isinstance(value, int) and abs(value) >= 2**63) and _is_unicode(value)
            self._types.add(type(value) if is_plain else object)

    def close(self) -> None:
        """Closes the files. Call it after an error too."""
        with contextlib.closing(self._file) if self._file else contextlib.nullcontext():
            if self._zip:
                self._zip.close()

    def finish(self, keys: pa.ChunkedArray, is_removal: bool = False) -> Written:
        """`keys` has one for each row that was named."""
        rows = np.array(self._rows, np.int64)
        entries = dict[str, dict[str, int]]()
        columns = {"key": in_one_piece(taken(keys, rows)), "row": rows}
        if self._data_name:
            columns |= {
                name: np.array(cells, np.uint32 if name == "crc" else np.int64) for name, cells in self._blobs.items()
            }
            entries[self._data_name] = self._finished_data(columns)
        else:
            columns |= self._value_column()
        kind = "field" if self.field else "column"
        if is_removal:
            kind = "removed"
        added = Added(self._name, kind, f"{self._stem}.feather", len(rows), self._data_name, self.field)  # type: ignore[arg-type]
        return _with_table(added, entries, pa.table(columns), self._folder)

    def _finished_data(self, columns: dict[str, Any]) -> dict[str, int]:
        """Finishes the file of blobs, reads it back, and returns its entry for the manifest."""
        assert self._file and self._data_name
        if isinstance(field := self.field, Array):
            lengths = (
                (int(columns["size"].sum()) // field.row_bytes,) if field.varies else (len(self._rows), field.shape[0])
            )
            self._file.seek(0)
            self._file.write(npy_header(field.dtype, (*lengths, *field.row_shape), _NPY_HEADER))
        self.close()
        ranges = np.rec.fromarrays([columns[name] for name in ("offset", "size", "crc", "row")], RANGE)
        entry, is_sound = checked_ranges(LocalPlace(str(self._folder)).pieces(self._data_name), ranges)
        if not is_sound.all():
            raise _not_as_written(self._folder / self._data_name)
        return entry

    def _value_column(self) -> dict[str, pa.Array]:
        values = self._values.finish()
        types = self._types - {type(None)}
        if self.field:
            return {VALUE: values}
        if len(types) != 1 or (kind := _PLAIN_TYPES.get(types.pop())) is None:
            return {JSON: values}
        pieces = ([text and json.loads(text) for text in values[piece].to_pylist()] for piece in in_pieces(len(values)))
        return {VALUE: spilled((pa.array(piece, kind) for piece in pieces), kind)}


def _with_table(added: Added, entries: Entries, table: pa.Table, folder: Path) -> Written:
    """Writes the table, and reads it back. `entries` has any file of blobs."""
    note = {"version": 3, "added": added.described(), "files": entries, "table_crc": _checksum(table)}
    table = table.replace_schema_metadata({_NOTE: to_checked_json(note)})
    with pa.OSFile(str(folder / added.table), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    if (found := described_by_table(LocalPlace(str(folder)), added.table)) is None:
        raise _not_as_written(folder / added.table)
    return found[0]


def moved(written: Written, place: LocalPlace, folder: Path, stem: str) -> Written:
    """Moves a field with blobs to new file names in `folder`, which must be on the same disk."""
    old = written.added
    data = stem + Path(str(written.added.data)).suffix
    Path(place.path(str(old.data))).rename(folder / data)
    table = added_table(place, old, written.entries[old.table]["crc32c"])
    added = dataclasses.replace(old, table=f"{stem}.feather", data=data)
    return _with_table(added, {data: written.entries[str(old.data)]}, table, folder)


def _is_unicode(value: Any) -> bool:
    return not isinstance(value, str) or value.isascii() or value.encode("utf-8", "replace").decode() == value


def _not_as_written(path: Path) -> ImgpackError:
    cause = "the new file does not read back as it was written, so nothing was published or removed"
    return ImgpackError(f"{path}: {cause}. Check the disk and its space, then run the command again.")


def _checksum(table: pa.Table) -> int:
    """A checksum of the table's values, which does not depend on how Arrow holds them."""
    checksum = 0
    for piece in in_pieces(len(table)):
        for column in table[piece].columns:
            is_numbers = pa.types.is_integer(column.type) and not column.null_count
            checksum = crc32c(
                column.to_numpy().tobytes() if is_numbers else ascii(column.to_pylist()).encode(), checksum
            )
    return checksum


def described_by_table(place: LocalPlace, name: str) -> tuple[Written, pa.Table] | None:
    """Reads an added field's description from its table alone, with no manifest. None if the table is damaged."""
    try:
        table = added_table(place, Added("", "column", name, 0), None)
        table.validate(full=True)
        note = from_checked_json(table.schema.metadata[_NOTE], place.path(name))
        added = dataclasses.replace(Added.parse(note["added"]), table=name)
    except (ImgpackError, ValueError, LookupError, TypeError, OSError, pa.ArrowException):
        return None
    if _checksum(table) != note["table_crc"]:
        return None
    return Written(added, note["files"] | {name: file_entry(Path(place.path(name)))}), table
