"""FFCV's beton: an `image` column, a `label` column, and an NDArray, bytes or JSON column for each field."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgpack.fields import (
    Array,
    BlobField,
    ClassLabels,
    ColumnLabels,
    Field,
    NumberLabels,
    ValueField,
    array_fields,
    blob_fields,
)
from imgpack.images import Decoder, Facts
from imgpack.layouts import beton
from imgpack.layouts.meta import class_list, parse_class_list, to_json
from imgpack.packers.formats import (
    Format,
    IndexedSample,
    PackedSample,
    ShardInfo,
    StoredShard,
    expect,
    same_label,
    with_header,
)

_LEAST_PAGE = 8 << 20  # FFCV's default
_JSON_END = b"\0"
_LABEL_TYPES = {ClassLabels: beton.INT, NumberLabels: beton.FLOAT, ColumnLabels: beton.ARRAY}


def _array_arguments(element: np.dtype, shape: Sequence[Any]) -> bytes:
    described = json.dumps(element.descr).encode()
    sides = [*shape, *[0] * (beton.MOST_AXES - len(shape))]
    return np.array((sides, len(described)), beton.ARRAY_ARGUMENTS).tobytes() + described


def _descriptors(shard: ShardInfo | StoredShard, kinds: dict[str, int], meta_offset: int, meta_size: int) -> np.ndarray:
    labels = shard.labels
    arguments = {"image": np.array((beton.META_MAGIC, meta_offset, meta_size), beton.META_ARGUMENTS).tobytes()}
    if kinds.get("label") == beton.ARRAY:
        arguments["label"] = _array_arguments(labels.values.dtype, [labels.width])
    for array in array_fields(shard.fields):
        if not array.varies:
            arguments[array.name] = _array_arguments(array.stored_type, array.shape)
    rows = [
        (kind, name, list(arguments.get(name, b"").ljust(beton.ARGUMENTS_SIZE, b"\0"))) for name, kind in kinds.items()
    ]
    return np.array(rows, beton.DESCRIPTOR)


def _kinds(shard: ShardInfo | StoredShard, is_native: bool) -> dict[str, int]:
    """FFCV's image column is 8-bit RGB, so native pictures are files in a bytes column."""
    kinds = {"image": beton.BYTES if is_native else beton.IMAGE}
    if shard.labels.exist:
        kinds["label"] = _LABEL_TYPES[type(shard.labels)]
    return kinds | {field.name: _kind(field) for field in shard.fields}


def _kind(field: Field) -> int:
    """FFCV's arrays have one shape, so one that varies is a .npy file."""
    if isinstance(field, Array) and not field.varies:
        return beton.ARRAY
    return beton.BYTES if isinstance(field, BlobField) and not field.is_json else beton.JSON


def _image_entry(kind: int, facts: Facts, offset: int, size: int) -> tuple[int, ...]:
    if kind == beton.BYTES:
        return offset, size
    return beton.RAW_MODE if facts.decoder == Decoder.RAW else beton.JPEG_MODE, facts.width, facts.height, offset


def _field_data(sample: PackedSample, field: Field, kind: int) -> tuple[bytes, int]:
    """The bytes to store for a field, and the size of the header at their start."""
    if not isinstance(field, BlobField):
        return to_json(sample.meta.fields and sample.meta.fields.values[field.name]) + _JSON_END, 0
    blob = sample.blobs[field.name]
    header = field.header(len(blob)) if kind == beton.BYTES else b""
    return header + blob + (_JSON_END if kind == beton.JSON else b""), len(header)


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    kinds = _kinds(shard, shard.is_native)
    names = [field.name for field in shard.fields]
    in_blob = kinds.get("label") == beton.ARRAY
    rows = np.zeros(shard.most, beton.row_type(kinds))
    table = np.zeros((shard.most, 1 + in_blob + len(names)), beton.ALLOCATION)
    at = beton.HEADER.itemsize + len(kinds) * beton.DESCRIPTOR.itemsize + rows.nbytes
    count = 0
    page = _LEAST_PAGE
    offsets = list[int]()
    blob_names = {field.name for field in blob_fields(shard.fields)}
    with path.open("wb", buffering=1 << 20) as file, tempfile.TemporaryFile(dir=path.parent) as meta:
        file.seek(at)
        meta.write(class_list(shard.labels.classes) + b"\n")
        for sample in samples:
            vector = sample.meta.label.tobytes() if in_blob else b""
            others = {field.name: _field_data(sample, field, kinds[field.name]) for field in shard.fields}
            size = len(vector) + len(sample.data) + sum(len(data) for data, _ in others.values())
            # A sample must lie within one page. Doubling the page keeps that true of those already written.
            while size + 8 > page:
                page *= 2
            start = at + (-at % 8 if in_blob else 0)
            if start % page + size > page:
                start += -start % page
            at += file.write(bytes(start - at)) + file.write(vector) + file.write(sample.data)
            rows["image"][count] = _image_entry(kinds["image"], sample.facts, start + len(vector), len(sample.data))
            table[count, 0] = (count, start + len(vector), len(sample.data))
            offsets.append(start + len(vector))
            if in_blob:
                rows["label"][count] = start
                table[count, 1] = (count, start, len(vector))
            elif "label" in kinds:
                rows["label"][count] = sample.meta.label
            for place, (name, (data, header_size)) in enumerate(others.items(), 1 + in_blob):
                rows[name][count] = at if kinds[name] == beton.ARRAY else (at, len(data))
                table[count, place] = (count, at, len(data))
                if name in blob_names:
                    offsets.append(at + header_size)
                at += file.write(data)
            meta.write(sample.meta_json + b"\n")
            count += 1
        meta_size = meta.tell()
        meta.seek(0)
        shutil.copyfileobj(meta, file)
        file.write(table[:count].tobytes())
        file.seek(0)
        file.write(np.array((beton.VERSION, len(kinds), page, count, at + meta_size), beton.HEADER).tobytes())
        file.write(_descriptors(shard, kinds, at, meta_size).tobytes())
        file.write(rows[:count].view(np.uint8).data)
    return offsets


def read_back(shard: StoredShard) -> Iterator[bytes]:
    file = shard.file
    expect(beton.is_header(file.read(0, beton.HEADER.itemsize)), "header")
    contents = beton.parse(file.read, file.size)
    kinds = _kinds(shard, is_native=contents.kinds.get("image") == beton.BYTES)
    _, meta_offset, meta_size = np.frombuffer(contents.arguments["image"], beton.META_ARGUMENTS, 1)[0].tolist()
    descriptors = _descriptors(shard, kinds, meta_offset, meta_size).tobytes()
    expect(file.read(beton.HEADER.itemsize, len(descriptors)) == descriptors, "list of columns")
    classes, *lines = file.read(meta_offset, meta_size).splitlines()
    parse_class_list(classes)
    allocations = []
    for number, (sample, row, line) in enumerate(zip(shard.samples, contents.rows.tolist(), lines, strict=True)):
        spans = _checked_row(shard, kinds, sample, dict(zip(kinds, row, strict=True)))
        allocations += [(number, *span) for span in spans]
        yield line
    expect(contents.table.tolist() == sorted(allocations), "allocation table")


def _checked_row(
    shard: StoredShard, kinds: dict[str, int], sample: IndexedSample, row: dict[str, Any]
) -> list[tuple[int, int]]:
    """Returns the offset and size of all that the row points to."""
    read = shard.file.read
    spans = sample.spans[:1]
    blobs = iter(sample.spans[1:])
    expect(row["image"] == _image_entry(kinds["image"], sample.facts, *spans[0]), "image entry", sample.key)
    if kinds.get("label") == beton.ARRAY:
        spans.append((row["label"], sample.label.nbytes))
        expect(read(*spans[-1]) == sample.label.tobytes(), "label", sample.key)
    else:
        expect(same_label(row.get("label"), sample.label), "label", sample.key)
    for field in shard.fields:
        entry = row[field.name]
        kind = kinds[field.name]
        if kind == beton.ARRAY:
            spans.append(next(blobs))
            is_right = entry == spans[-1][0]
        elif isinstance(field, BlobField):
            spans.append(entry)
            offset, size = with_header(shard.file, field, next(blobs), sample.key)
            is_right = entry == (offset, size + len(_JSON_END) * (kind == beton.JSON))
        else:
            assert isinstance(field, ValueField)
            spans.append(entry)
            text = read(*entry).removesuffix(_JSON_END)
            is_right = len(text) < entry[1] and json.loads(text) == field.to_json(sample.contents[field.name])
        expect(is_right, field.name, sample.key)
    return spans


FORMAT = Format(write, read_back, lambda number: f"data-{number:05d}.beton" if number else "data.beton", one_file=True)
