"""MosaicML Streaming's MDS shards. Each describes its own columns, in JSON between its offsets and its samples."""

import json
import re
from collections.abc import Iterator
from typing import Any

from imgpack.layouts.folder_indexes import MDS_NAME
from imgpack.options import OpenOptions
from imgpack.readers.formats.columns import (
    PICKLE,
    ImageValue,
    LeftOut,
    Row,
    Undeclared,
    array_value,
    pillow_pixels,
    records_of,
)
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.offsets import Extent, Walk, split_up
from imgpack.readers.formats.records import Found

_DTYPES = {
    **{8: "uint8", 16: "uint16", 32: "uint32", 64: "uint64"},
    **{9: "int8", 17: "int16", 33: "int32", 65: "int64"},
    **{18: "float16", 34: "float32", 66: "float64"},
}
_SIDE_TYPES = "BHIQ"


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    return records_of(file.path, _rows(file), options)


def _rows(file: DataFile) -> Iterator[Row]:
    named = re.search(f"{MDS_NAME}$", file.path)
    walk = Walk(file, named[1] if named else None)
    offsets = walk.offsets()
    match json.loads(walk.take(offsets[0] - 4 * (len(offsets) + 1)).read()):
        case {"column_names": list(names), "column_encodings": list(encodings), "column_sizes": list(sizes)}:
            pass
        case _:
            raise ValueError("it does not list its columns")
    for sample in walk.samples(offsets):
        columns = zip(names, encodings, split_up(sample, sizes), strict=True)
        yield {str(name): _decoded(str(encoding), value) for name, encoding, value in columns}


def _decoded(encoding: str, value: Extent) -> Any:
    match encoding.split(":"):
        case ["jpeg" | "png"]:
            return ImageValue(value)
        case ["pil"]:
            return pillow_pixels(value)
        case ["bytes"]:
            return Undeclared(value)
        case ["str" | "str_decimal"]:
            return value.read().decode()
        case ["str_int"]:
            return int(value.read())
        case ["str_float"]:
            return float(value.read())
        case ["json"]:
            return json.loads(value.read())
        case ["int"]:
            return array_value(value, "int64", ())
        case [dtype] if dtype in _DTYPES.values():
            return array_value(value, dtype, ())
        case ["ndarray", *stated]:
            return _array(value, *filter(None, stated))
        case ["pkl"]:
            return PICKLE
    return LeftOut(f"in the encoding {encoding!r}")


def _array(value: Extent, dtype: str | None = None, shape: str | None = None) -> Any:
    """Whichever of its type and shape the encoding does not state come first in each value."""
    if dtype is None:
        dtype = _DTYPES.get(value.unpack("B")[0])
        value = value.after(1)
    if dtype not in _DTYPES.values():
        raise ValueError("an array is of an unknown type")
    if shape is not None:
        return array_value(value, dtype, [int(side) for side in shape.split(",")])
    rank, width = divmod(value.unpack("B")[0], 4)
    sides = value.after(1).unpack(f"<{rank}{_SIDE_TYPES[width]}")
    return array_value(value.after(1 + rank * 2**width), dtype, sides)
