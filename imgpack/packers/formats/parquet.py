"""Parquet in Hugging Face's image convention, uncompressed so that each image can be read by offset."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.dataset.index import key_text, label_column
from imgpack.layouts.parquet import META_COLUMN, binary_values
from imgpack.packers.formats.base import Format, Record, ShardInfo, to_json

# Other readers fetch a whole row group for one row, so groups are small.
_GROUP_BYTES, _GROUP_ROWS = 8 << 20, 1000
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _schema(shard: ShardInfo) -> pa.Schema:
    columns, labels = {"image": _IMAGE}, shard.no_labels
    features: dict[str, Any] = {"image": {"_type": "Image"}}
    if labels is not None:
        columns["label"] = label_column(labels, 0).type
        if labels.dtype.kind == "i" and shard.classes:
            features["label"] = {"_type": "ClassLabel", "names": [key_text(name) for name in shard.classes]}
    metadata = {
        "huggingface": to_json({"info": {"features": features}}),
        "imgpack": to_json({"classes": shard.classes}),
    }
    return pa.schema({**columns, META_COLUMN: pa.string()}, metadata)


def _groups(records: Iterable[Record]) -> Iterator[list[Record]]:
    group, size = [], 0
    for record in records:
        group.append(record)
        size += len(record.data)
        if size >= _GROUP_BYTES or len(group) == _GROUP_ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group


def write(path: Path, records: Iterable[Record], shard: ShardInfo) -> Sequence[int]:
    schema = _schema(shard)
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False, write_statistics=False) as writer:
        for group in _groups(records):
            columns = {
                "image": [{"bytes": record.data, "path": key_text(record.key)} for record in group],
                "label": [record.label for record in group],
                META_COLUMN: [record.meta for record in group],
            }
            writer.write_table(pa.table({name: columns[name] for name in schema.names}, schema))
    offsets, metadata = array("q"), pq.read_metadata(path)
    with path.open("rb") as file:
        for number in range(metadata.num_row_groups):
            column = metadata.row_group(number).column(0)
            chunk = os.pread(file.fileno(), column.total_compressed_size, column.data_page_offset)
            offsets.extend(column.data_page_offset + offset for offset, _ in binary_values(chunk))
    return offsets


FORMAT = Format(write, "shard-{:05d}.parquet".format)
