"""Parquet in Hugging Face's image convention, uncompressed so that each image can be read by offset."""

import itertools
import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.dataset.index import key_text, labels_in
from imgpack.errors import ImageError
from imgpack.fields import Array, BlobField, Captions, Field, Labels, Objects, array_fields, as_one_text, blob_fields
from imgpack.fields.arrays import read_npy
from imgpack.layouts.meta import class_list, parse_class_list, to_json
from imgpack.layouts.parquet import META_COLUMN, binary_values
from imgpack.packers.formats import Format, IndexedSample, PackedSample, ShardInfo, StoredShard, expect
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.parquet import list_spans

# Other readers fetch a whole row group for one row, so groups are small.
_GROUP_BYTES = 8 << 20
_GROUP_ROWS = 1000
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_LISTED_TYPES = ("float16", "float32", "float64", "int32", "int64", "uint32", "uint64")  # Parquet keeps their bytes
_ONE_PAGE = 1 << 30  # as a page's size, so that no page ends within an array
_OBJECT_KEYS = {"boxes": "bbox", "labels": "category"}


class _NativeColumn(NamedTuple):
    type: pa.DataType
    feature: Any  # as `datasets` describes it; None where it can tell from the type
    cell: Callable[[Any], Any]  # from a field's content


def _objects_column(objects: Objects) -> _NativeColumn:
    types = {}
    features = {}
    for name, kind in objects.types.items():
        cell = pa.from_numpy_dtype(kind.base)
        feature = dict[str, Any](dtype=kind.base.name, _type="Value")
        if name == "labels" and objects.classes:
            feature = {"_type": "ClassLabel", "names": list(map(key_text, objects.classes))}
        for _ in range(1 + len(kind.shape)):
            cell = pa.list_(cell)
            feature = {"_type": "Sequence", "feature": feature}
        types[_OBJECT_KEYS.get(name, name)] = cell
        features[_OBJECT_KEYS.get(name, name)] = feature

    def cell_of(columns: dict[str, np.ndarray]) -> dict[str, list[Any]]:
        corners, far = np.hsplit(columns["boxes"], 2)
        columns = columns | {"boxes": np.hstack([corners, far - corners])}
        return {_OBJECT_KEYS.get(name, name): values.tolist() for name, values in columns.items()}

    return _NativeColumn(pa.struct(types), features, cell_of)


def _is_listed(field: Field) -> bool:
    return isinstance(field, Array) and field.dtype in _LISTED_TYPES


def _array_column(field: Array) -> _NativeColumn:
    """Lists of numbers; or for the other types, .npy files."""
    if not _is_listed(field):
        return _NativeColumn(pa.binary(), None, lambda content: field.header(len(content)) + content)
    kind = pa.from_numpy_dtype(field.stored_type)
    for side in reversed(field.shape):
        kind = pa.list_(kind, side or -1)
    return _NativeColumn(kind, None, bytes)


def _lists(field: Array, contents: list[bytes]) -> pa.Array:
    cells = pa.array(field.stored(b"".join(contents)).reshape(-1))
    for side in reversed(field.shape):
        if side:
            cells = pa.FixedSizeListArray.from_arrays(cells, side)
        else:
            cells = pa.ListArray.from_arrays(np.cumsum([0, *map(len, contents)]) // field.row_bytes, cells)
    return cells


def _field_columns(fields: Sequence[Field]) -> dict[str, tuple[str, _NativeColumn]]:
    """Maps each column's name to its field's name and to how it is stored."""
    columns = {}
    names = [field.name for field in fields]
    for field in fields:
        if isinstance(field, Objects):
            column = _objects_column(field)
        elif isinstance(field, Array):
            column = _array_column(field)
        elif isinstance(field, BlobField) and field.is_json:
            column = _NativeColumn(pa.binary(), None, bytes)
        elif isinstance(field, BlobField):
            column = _NativeColumn(_IMAGE, {"_type": "Image"}, lambda data: {"bytes": data, "path": None})
        else:
            column = _NativeColumn(pa.string(), None, as_one_text)
        is_the_text = isinstance(field, Captions) and field.name == "caption" and "text" not in names
        columns["text" if is_the_text else field.name] = field.name, column
    return columns


def _schema(labels: Labels, others: dict[str, tuple[str, _NativeColumn]], is_native: bool = False) -> pa.Schema:
    """The shard's schema. `datasets` decodes with Pillow, so it is told to leave native pictures as bytes."""
    columns = {"image": _IMAGE}
    features: dict[str, Any] = {"image": {"_type": "Image"} | ({"decode": False} if is_native else {})}
    if labels.exist:
        columns["label"] = labels.to_arrow().type
        if labels.class_numbers is not None and labels.classes:
            features["label"] = {"_type": "ClassLabel", "names": [key_text(name) for name in labels.classes]}
    columns |= {name: column.type for name, (_, column) in others.items()}
    features |= {name: column.feature for name, (_, column) in others.items() if column.feature}
    metadata = {
        "huggingface": to_json({"info": {"features": features}}),
        "imgpack": class_list(labels.classes),
    }
    return pa.schema({**columns, META_COLUMN: pa.string()}, metadata)


def _groups(samples: Iterable[PackedSample]) -> Iterator[list[PackedSample]]:
    group = []
    size = 0
    for sample in samples:
        group.append(sample)
        size += len(sample.data) + sum(map(len, sample.blobs.values()))
        if size >= _GROUP_BYTES or len(group) == _GROUP_ROWS:
            yield group
            group = []
            size = 0
    if group:
        yield group


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    others = _field_columns(shard.fields)
    schema = _schema(shard.labels, others, shard.is_native)
    listed = list(filter(_is_listed, array_fields(shard.fields)))
    settings: dict[str, Any] = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, schema, data_page_size=_ONE_PAGE if listed else None, **settings) as writer:
        for group in _groups(samples):
            columns: dict[str, Any] = {
                "image": [{"bytes": sample.data, "path": key_text(sample.meta.key)} for sample in group],
                "label": [sample.meta.label for sample in group],
                META_COLUMN: [sample.meta_json for sample in group],
            }
            for name, (field, column) in others.items():
                columns[name] = [column.cell(sample.contents[field]) for sample in group]
            columns |= {field.name: _lists(field, columns[field.name]) for field in listed}
            writer.write_table(pa.table({name: columns[name] for name in schema.names}, schema))
    return _offsets(path, shard.fields)


def _offsets(path: Path, fields: Sequence[Field]) -> Sequence[int]:
    file = DataFile.local(str(path))
    offsets = array("q")
    with pq.ParquetFile(path) as table:
        for group in range(table.num_row_groups):
            offsets.extend(offset for spans in _spans(file, table, group, fields) for offset, _ in spans)
    return offsets


def _spans(file: DataFile, table: pq.ParquetFile, group: int, fields: Sequence[Field]) -> list[list[Any]]:
    """For each row of the group, the offset and size of its image and then of each blob."""
    columns: list[Sequence[tuple[int, int]]] = [_binary_spans(file, table.metadata, group, "image")]
    for field in blob_fields(fields):
        if _is_listed(field):
            columns.append(list_spans(file, table, group, field.name))
        else:
            columns.append(_binary_spans(file, table.metadata, group, field.name, are_npy=isinstance(field, Array)))
    return list(map(list, zip(*columns, strict=True)))


def _binary_spans(
    file: DataFile, metadata: pq.FileMetaData, group: int, name: str, are_npy: bool = False
) -> list[tuple[int, int]]:
    leaves = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
    column = metadata.row_group(group).column(leaves.index(name if name in leaves else f"{name}.bytes"))
    start = column.data_page_offset
    chunk = memoryview(file.read(start, column.total_compressed_size))
    spans = []
    for offset, size in binary_values(chunk):
        own_size = read_npy(chunk[offset : offset + size]).values.nbytes if are_npy else size
        spans.append((start + offset + size - own_size, own_size))
    return spans


def read_back(shard: StoredShard) -> Iterator[bytes]:
    try:
        table = pq.ParquetFile(shard.file.stream())
        _check_schema(shard, table)
        for group in range(table.num_row_groups):
            # pyarrow's threads would call back into Python for the bytes, which can hang the interpreter's exit.
            rows = table.read_row_group(group, use_threads=False)
            samples = list(itertools.islice(shard.samples, len(rows)))
            spans = _spans(shard.file, table, group, shard.fields)
            expect(spans == [sample.spans for sample in samples], f"row group {group}")
            _check_columns(rows, samples, shard)
            yield from rows[META_COLUMN].cast(pa.binary()).to_pylist()
    except (pa.ArrowException, OSError, ImageError) as error:
        raise ValueError(" ".join(str(error).split()).rstrip(".")) from error


def _check_schema(shard: StoredShard, table: pq.ParquetFile) -> None:
    """A shard may know fewer classes than its pack does by now, so only the form of its lists is checked."""
    wanted = _schema(shard.labels, _field_columns(shard.fields))
    expect(shard.file.read(0, 4) == b"PAR1" and set(table.schema_arrow.names) == set(wanted.names), "schema")
    expect(b"ARROW:schema" in table.metadata.metadata, "schema")
    for notes in (table.metadata.metadata, table.schema_arrow.metadata):  # the footer has them twice
        parse_class_list(notes[b"imgpack"])
        json.loads(notes[b"huggingface"])


def _check_columns(rows: pa.Table, samples: list[IndexedSample], shard: StoredShard) -> None:
    images = rows["image"].combine_chunks()
    expect(images.field("path").to_pylist() == [key_text(sample.key) for sample in samples], "column of paths")
    expect(images.field("bytes").null_count == 0, "column of images")
    if shard.labels.exist:
        found = labels_in(rows["label"], []).dense().values
        expect(np.array_equal(found, [sample.label for sample in samples], equal_nan=True), "column of labels")
    for name, (field, column) in _field_columns(shard.fields).items():
        if field in samples[0].contents:
            wanted = pa.array([column.cell(sample.contents[field]) for sample in samples], column.type)
            expect(rows[name].combine_chunks().equals(wanted), f"column {name!r}")
        else:
            expect(rows[name].null_count == 0, f"column {name!r}")


FORMAT = Format(write, read_back, "shard-{:05d}.parquet".format, shards_share_classes=True)
