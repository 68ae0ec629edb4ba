"""FFCV's beton files, with no need for FFCV."""

import functools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.layouts import beton
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import ChosenColumns, Found, Shape, Span, is_image


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    contents = beton.parse(file.read, file.size)
    kinds = contents.kinds
    rows = contents.rows
    if options.scans_arrays and kinds.get(name := str(options.image_key)) in (beton.ARRAY, beton.TENSOR):
        yield from map(records.array_record, _arrays(file, contents, name))
        return
    firsts = {name: rows[name][0].tolist() for name in kinds if kinds[name] == beton.BYTES and len(rows)}
    images = [name for name in kinds if kinds[name] == beton.IMAGE]
    images = images or [name for name, span in firsts.items() if is_image(file.section(*span)[:32])]
    image = records.choose_image_column(file.path, options, kinds, images)
    if kinds[image] not in (beton.IMAGE, beton.BYTES):
        raise records.unsettled(file.path, f"{image!r} holds no images", kinds, "Give another as --image-key.")
    stored = _images(contents, image)
    magic, offset, size = np.frombuffer(contents.arguments[image], beton.META_ARGUMENTS, 1)[0].tolist()
    if magic == beton.META_MAGIC and options.label_key is None:
        labels = rows["label"] if kinds.get("label") == beton.INT else None
        yield from records.own_records(file.read(offset, size), stored, labels, functools.partial(_own_blobs, contents))
        return
    usable = [name for name, kind in kinds.items() if kind not in (beton.IMAGE, beton.BYTES)]
    label = records.choose_label_column(file.path, options, kinds, usable)
    carried = [name for name in usable if name == label or kinds[name] not in (beton.ARRAY, beton.TENSOR)]
    yield ChosenColumns(image, label, kinds.keys() - {image, *carried})
    columns = {name: _column(file, contents, name) for name in carried}
    for span, shape in stored:
        yield records.from_columns(span, {name: next(column) for name, column in columns.items()}, label, shape=shape)


def _own_blobs(contents: beton.Contents, name: str) -> Iterator[Span]:
    if contents.kinds[name] == beton.ARRAY:
        element, shape = beton.array_type(contents.arguments[name])
        return (Span(pointer, math.prod(shape) * element.itemsize) for pointer in contents.rows[name].tolist())
    ending = contents.kinds[name] == beton.JSON  # JSON ends in a NUL
    return (Span(pointer, size - ending) for pointer, size in contents.rows[name].tolist())


def _images(contents: beton.Contents, name: str) -> Iterator[tuple[Span, Shape | None]]:
    entries = contents.rows[name]
    if contents.kinds[name] == beton.BYTES:
        yield from ((Span(*entry.tolist()), None) for entry in entries)
        return
    for entry, size in zip(entries, contents.sizes(entries["pointer"]).tolist(), strict=True):
        mode, width, height, pointer = entry.tolist()
        if mode > beton.RAW_MODE or not width * height or (mode == beton.RAW_MODE and size != 3 * width * height):
            raise ValueError("an image's mode or size is damaged")
        yield Span(pointer, size), Shape(width, height, 3 if mode == beton.RAW_MODE else 0)


def _column(file: DataFile, contents: beton.Contents, name: str) -> Iterator[Any]:
    kind = contents.kinds[name]
    entries = contents.rows[name].tolist()
    if kind == beton.JSON:
        return (json.loads(file.read(*entry).rstrip(b"\0")) for entry in entries)
    if kind in (beton.ARRAY, beton.TENSOR):
        return (values.ravel().tolist() for values in _arrays(file, contents, name))
    return iter(entries)


def _arrays(file: DataFile, contents: beton.Contents, name: str) -> Iterator[np.ndarray]:
    element, shape = beton.array_type(contents.arguments[name])
    for pointer in contents.rows[name].tolist():
        yield np.frombuffer(file.read(pointer, math.prod(shape) * element.itemsize), element).reshape(shape)
