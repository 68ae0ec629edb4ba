"""Gathers the fields of a pack's own data files into the columns that its index has for them."""

from collections import defaultdict
from typing import Any

from imgpack.dataset.index import FIELDS_CRC, field_column
from imgpack.errors import DamagedError, ImgpackError
from imgpack.fields import Field, blob_fields, field_conflict, parse_fields, value_fields
from imgpack.readers.formats.records import Record


class OwnFields:
    def __init__(self) -> None:
        self.described: list[dict[str, Any]] = []
        self.stored_crcs: list[int | None] = []
        self._fields: list[Field] = []
        self._cells: dict[str, list[Any]] = defaultdict(list)

    def add(self, record: Record, path: str, shard: int, start: int) -> None:
        """The record's spans count from `start` in the file numbered `shard`."""
        if not (notes := record.meta and record.meta.fields):
            return
        try:
            if notes.schema:
                self._describe(notes.schema, path)
            for name in (field.name for field in value_fields(self._fields)):
                self._cells[field_column(name)].append(notes.values[name])
            for name in (field.name for field in blob_fields(self._fields)):
                offset, size = record.blobs[name]
                for column, cell in (("shard", shard), ("offset", start + offset), ("size", size)):
                    self._cells[field_column(name, column)].append(cell)
            if not self._fields:
                raise ValueError("its first sample, which describes them, is missing")
        except (KeyError, ValueError) as error:
            raise _damaged(path, error) from error
        self._cells[FIELDS_CRC].append(notes.crc)
        self.stored_crcs.append(notes.stored_crc)

    def columns(self, path: str, count: int) -> dict[str, Any]:
        """For an index of `count` samples."""
        if self._fields and len(self._cells[FIELDS_CRC]) < count:
            raise ImgpackError(f"{path}: only some of its samples have fields. Open those files by themselves.")
        try:
            values = {field_column(field.name): field for field in value_fields(self._fields)}
            columns: dict[str, Any] = {}
            for name, cells in self._cells.items():
                columns[name] = values[name].to_arrow(cells) if name in values else cells
            return columns
        except (KeyError, ValueError, TypeError, OverflowError) as error:
            raise _damaged(path, error) from error

    def _describe(self, schema: list[dict[str, Any]], path: str) -> None:
        """Takes in a shard's schema. A shard that was appended to a pack may list more classes."""
        fields = parse_fields(schema)
        known = _class_names(self._fields)
        new = _class_names(fields)
        cause = field_conflict(fields, self._fields or fields, "the files before it")
        if cause or known[: len(new)] != new[: len(known)]:
            raise ImgpackError(f"{path}: {cause or 'its classes differ from those before it'}. Open them one by one.")
        if len(new) >= len(known):
            self.described = schema
            self._fields = fields


def _class_names(fields: list[Field]) -> list[str]:
    return [name for field in fields for name in getattr(field, "classes", ())]


def _damaged(path: str, error: Exception) -> DamagedError:
    return DamagedError(f"{path}: its fields are not as imgpack wrote them ({error}). Get a whole copy.")
