"""FFCV's beton files, with no need for FFCV."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.layouts import beton
from imgpack.options import OpenOptions
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import (
    Classes,
    Record,
    Span,
    from_fields,
    image_field,
    is_image,
    label_field,
    own_classes,
    own_record,
    unsettled,
)


def scan(file: DataFile, options: OpenOptions) -> Iterator[Record | Classes]:
    contents = beton.parse(file.read, file.size)
    kinds, rows = contents.kinds, contents.rows
    images = [name for name, kind in kinds.items() if kind == beton.IMAGE] or [
        name
        for name, kind in kinds.items()
        if kind == beton.BYTES and len(rows) and is_image(file.window(*rows[name][0].tolist())[:32])
    ]
    image = image_field(file.path, options, kinds, images)
    if kinds[image] not in (beton.IMAGE, beton.BYTES):
        raise unsettled(file.path, f"{image!r} holds no images", kinds, "Give another as --image-key.")
    stored = _images(contents, image)
    magic, offset, size = np.frombuffer(contents.arguments[image], beton.META_ARGUMENTS, 1)[0].tolist()
    if magic == beton.META_MAGIC and options.label_key is None:
        classes, *lines = file.read(offset, size).splitlines()
        yield own_classes(classes)
        for number, (line, (span, shape)) in enumerate(zip(lines, stored, strict=True)):
            record = own_record(line, span, shape)
            if kinds.get("label") == beton.INT and rows["label"][number] != record.label:
                raise ValueError(f"the two labels of sample {number} differ")
            yield record
        return
    usable = [name for name, kind in kinds.items() if kind not in (beton.IMAGE, beton.BYTES)]
    label = label_field(file.path, options, kinds, usable)
    carried = [name for name in usable if name == label or kinds[name] not in (beton.ARRAY, beton.TENSOR)]
    columns = {name: _column(file, contents, name) for name in carried}
    for span, shape in stored:
        yield from_fields(span, {name: next(column) for name, column in columns.items()}, label, shape=shape)


def _images(contents: beton.Contents, name: str) -> Iterator[tuple[Span, tuple[int, int, int] | None]]:
    entries = contents.rows[name]
    if contents.kinds[name] == beton.BYTES:
        yield from ((Span(*entry.tolist()), None) for entry in entries)
        return
    for entry, size in zip(entries, contents.sizes(entries["pointer"]).tolist(), strict=True):
        mode, width, height, pointer = entry.tolist()
        if mode > beton.RAW_MODE or not width * height or (mode == beton.RAW_MODE and size != 3 * width * height):
            raise ValueError("an image's mode or size is damaged")
        yield Span(pointer, size), (width, height, 3 if mode == beton.RAW_MODE else 0)


def _column(file: DataFile, contents: beton.Contents, name: str) -> Iterator[Any]:
    kind, entries = contents.kinds[name], contents.rows[name].tolist()
    if kind == beton.JSON:
        return (json.loads(file.read(*entry).rstrip(b"\0")) for entry in entries)
    if kind in (beton.ARRAY, beton.TENSOR):
        element, count = beton.array_type(contents.arguments[name])
        return (np.frombuffer(file.read(pointer, count * element.itemsize), element).tolist() for pointer in entries)
    return iter(entries)
