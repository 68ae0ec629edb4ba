"""Parquet in Hugging Face's image convention, uncompressed so that each image can be read by offset."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.dataset.index import key_text
from imgpack.layouts.meta import class_list, to_json
from imgpack.layouts.parquet import META_COLUMN, binary_values
from imgpack.packers.formats import Format, PackedSample, ShardInfo

# Other readers fetch a whole row group for one row, so groups are small.
_GROUP_BYTES, _GROUP_ROWS = 8 << 20, 1000
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _schema(shard: ShardInfo) -> pa.Schema:
    columns, labels = {"image": _IMAGE}, shard.labels
    features: dict[str, Any] = {"image": {"_type": "Image"}}
    if labels.exist:
        columns["label"] = labels.to_arrow().type
        if labels.class_numbers is not None and labels.classes:
            features["label"] = {"_type": "ClassLabel", "names": [key_text(name) for name in labels.classes]}
    metadata = {
        "huggingface": to_json({"info": {"features": features}}),
        "imgpack": class_list(labels.classes),
    }
    return pa.schema({**columns, META_COLUMN: pa.string()}, metadata)


def _groups(samples: Iterable[PackedSample]) -> Iterator[list[PackedSample]]:
    group, size = [], 0
    for sample in samples:
        group.append(sample)
        size += len(sample.data)
        if size >= _GROUP_BYTES or len(group) == _GROUP_ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    schema = _schema(shard)
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False, write_statistics=False) as writer:
        for group in _groups(samples):
            columns = {
                "image": [{"bytes": sample.data, "path": key_text(sample.meta.key)} for sample in group],
                "label": [sample.meta.label for sample in group],
                META_COLUMN: [sample.meta_json for sample in group],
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
