"""FFCV's .beton file: header, column descriptors, one row per sample, blobs, allocation table.

FFCV calls its columns "fields".
"""

import json
import re
from typing import NamedTuple

import numpy as np

from imgpack.layouts import Read, UnreadFeature

VERSION = 2
FLOAT, INT, IMAGE, BYTES, ARRAY, JSON, TENSOR = range(7)
CUSTOM = 255
JPEG_MODE = 0
RAW_MODE = 1
MAX_SIDE = 65535  # an image's sides are uint16s
MAX_BYTES = 2**31 - 2**20  # an image must fit in a page of 2 GiB
LONGEST_NAME = 15  # of a column
ARGUMENTS_SIZE = 1024
MOST_AXES = 32

HEADER = np.dtype([("version", "<u2"), ("columns", "<u2"), ("page_size", "<u4"), ("count", "<u8"), ("table", "<u8")])
DESCRIPTOR = np.dtype([("type", "u1"), ("name", "S16"), ("arguments", "u1", ARGUMENTS_SIZE)])
ALLOCATION = np.dtype([("sample", "<u8"), ("pointer", "<u8"), ("size", "<u8")])
ARRAY_ARGUMENTS = np.dtype([("shape", "<u8", MOST_AXES), ("type_size", "<u8")])  # the element type follows, as JSON

# In the image column's arguments, which FFCV ignores: where our JSON lines lie, between the blobs and the table.
# The first line holds the classes, and each later one a sample's key, label and extras.
META_ARGUMENTS = np.dtype([("magic", "S8"), ("offset", "<u8"), ("size", "<u8")])
META_MAGIC = b"imgpack1"

_SIZED = np.dtype([("pointer", "<u8"), ("size", "<u8")])
_ENTRIES = {
    FLOAT: np.dtype("<f8"),
    INT: np.dtype("<i8"),
    IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("pointer", "<u8")]),
    BYTES: _SIZED,
    ARRAY: np.dtype("<u8"),
    JSON: _SIZED,
    TENSOR: np.dtype("<u8"),
}


def row_type(columns: dict[str, int]) -> np.dtype:
    """The type of one sample's row, for columns given as name and type number."""
    return np.dtype([(name, _ENTRIES[kind]) for name, kind in columns.items()], align=True)


class Contents(NamedTuple):
    kinds: dict[str, int]  # each column's type number
    arguments: dict[str, bytes]
    rows: np.ndarray
    table: np.ndarray  # sorted by pointer

    def sizes(self, pointers: np.ndarray) -> np.ndarray:
        """The size of the blob that each row points to."""
        at = np.searchsorted(self.table["pointer"], pointers, side="right") - 1
        if (at < 0).any() or (self.table["pointer"][at] != pointers).any():
            raise ValueError("it is truncated, or its allocation table lacks a sample")
        if (self.table["sample"][at] != np.arange(len(pointers))).any():
            raise ValueError("a row points to another sample's data")
        return self.table["size"][at]


def is_header(head: bytes) -> bool:
    """There is no magic number, so this goes by what is plausible."""
    if len(head) < HEADER.itemsize:
        return False
    version, columns, page_size, count, table = np.frombuffer(head, HEADER, 1)[0].tolist()
    return version == VERSION and 0 < columns < 256 and page_size >= 4096 and count < table


def parse(read: Read, file_size: int) -> Contents:
    _, columns, _, count, table_at = np.frombuffer(read(0, HEADER.itemsize), HEADER)[0].tolist()
    rows_at = HEADER.itemsize + columns * DESCRIPTOR.itemsize
    if not rows_at <= table_at <= file_size or (file_size - table_at) % ALLOCATION.itemsize:
        raise ValueError("it is truncated, or its header is damaged")
    descriptors = np.frombuffer(read(HEADER.itemsize, rows_at - HEADER.itemsize), DESCRIPTOR)
    names = [name.partition(b"\0")[0].decode("ascii") for name in descriptors["name"]]
    kinds = dict(zip(names, descriptors["type"].tolist(), strict=True))
    if CUSTOM in kinds.values():
        raise UnreadFeature("a column is of a custom type, whose size only its own class knows")
    if not 0 < len(kinds) == columns or "" in kinds or not _ENTRIES.keys() >= set(kinds.values()):
        raise ValueError("a column is damaged")
    row = row_type(kinds)
    if rows_at + count * row.itemsize > table_at:
        raise ValueError(f"it has no room for the {count} samples that its header gives")
    table = np.frombuffer(read(table_at, file_size - table_at), ALLOCATION)
    if (table["size"] > table_at).any() or (table["pointer"] > table_at - table["size"]).any():
        raise ValueError("its allocation table points past the data")
    if len(table) and int(table["sample"].max()) + 1 != count:
        raise ValueError(f"its allocation table does not hold the {count} samples that its header gives")
    arguments = {name: values.tobytes() for name, values in zip(names, descriptors["arguments"], strict=True)}
    rows = np.frombuffer(read(rows_at, count * row.itemsize), row)
    return Contents(kinds, arguments, rows, table[np.lexsort((table["size"], table["pointer"]))])


def array_type(arguments: bytes) -> tuple[np.dtype, tuple[int, ...]]:
    """An array column's element type and shape."""
    shape, size = np.frombuffer(arguments, ARRAY_ARGUMENTS, 1)[0].tolist()
    match json.loads(arguments[ARRAY_ARGUMENTS.itemsize :][:size]):
        case [["", str(element)]] if re.fullmatch("[<>|](b1|[iu][1248]|f[248]|c8|c16)", element):
            return np.dtype(element), tuple(int(side) for side in shape if side)
    raise UnreadFeature("an array column does not hold plain numbers")
