"""Collects the index columns for the fields of one shard."""

from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from crc32c import crc32c

from imgpack.dataset.index import FIELDS_CRC, VALUE, column_type, field_column, field_columns
from imgpack.fields import Field, blob_fields, describe_fields, value_fields
from imgpack.packers.formats import PackedSample
from imgpack.packers.prepare import Prepared


class FieldRows:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._cells: dict[str, list[Any]] = defaultdict(list)
        self._seek_records: dict[str, list[bytes]] = defaultdict(list)  # by field

    def noted(self, prepared: Prepared) -> PackedSample:
        """Records a sample's fields, and returns the sample to write.

        A shard's first sample also gets the fields' schema, so that the shard can be read by itself.
        """
        sample = prepared.sample
        notes = prepared.sample.meta.fields
        if notes is None:
            return sample
        if not self._cells:
            meta = sample.meta._replace(fields=notes._replace(schema=describe_fields(self._fields)))
            sample = sample._replace(meta=meta, meta_json=meta.to_bytes())
        self._cells[FIELDS_CRC].append(notes.crc)
        for name, content in sample.contents.items():
            cells = {"size": len(content), "crc": crc32c(content)} if name in sample.blobs else {VALUE: content}
            if found := prepared.pictures.get(name):
                cells |= {**found.facts._asdict(), "seek_size": len(found.seek), "seek_crc": crc32c(found.seek)}
                self._seek_records[name].append(found.seek)
            for column, cell in cells.items():
                self._cells[field_column(name, column)].append(cell)
        return sample

    def write_seek_records(self, file: IO[bytes]) -> None:
        """Appends the pairs' seek records after those of the images, one field at a time."""
        for name, records in self._seek_records.items():
            for record in records:
                self._cells[field_column(name, "seek_offset")].append(file.tell())
                file.write(record)

    def columns(self, blob_offsets: list[np.ndarray]) -> dict[str, Any]:
        """The fields' index columns, except for the shard numbers, which are not known yet."""
        columns = {field_column(field.name): field for field in value_fields(self._fields)}
        made = {name: field.to_arrow(self._cells[name]) for name, field in columns.items()}
        for field, offsets in zip(blob_fields(self._fields), blob_offsets, strict=True):
            made[field_column(field.name, "offset")] = offsets
        numbers = [name for name in field_columns(self._fields) if name not in made and not name.endswith(":shard")]
        return made | {name: np.array(self._cells[name], column_type(name)) for name in numbers}
