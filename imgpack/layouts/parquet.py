"""Finds the values of an uncompressed, plainly encoded column in a Parquet file."""

import struct
from collections.abc import Iterator
from typing import Any

from imgpack.layouts.protobuf import read_varint

META_COLUMN = "imgpack"
_DATA_PAGE = 0
_DATA_PAGE_V2 = 3
_PLAIN = 0

# Thrift's types.
_TRUE = 1
_FALSE = 2
_I16 = 4
_I32 = 5
_I64 = 6
_BINARY = 8
_STRUCT = 12

# The numbers of a page header's Thrift fields.
_TYPE = 1
_STORED_SIZE = 3
_V1 = 5  # a struct
_V2 = 8  # a struct

_V1_ENCODING = 2
_V2_ENCODING = 4
_V2_DEFINITION_BYTES = 5
_V2_REPETITION_BYTES = 6


def _thrift_struct(data: Any, at: int, depth: int = 0) -> tuple[dict[int, Any], int]:
    """The integers and nested structs of a page header, in Thrift's compact protocol."""
    found: dict[int, Any] = {}
    number = 0
    while tag := data[at : at + 1][0]:
        at = at + 1
        kind = tag & 15
        number = number + (tag >> 4)
        if tag < 16 or depth > 4 or kind not in (_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT):
            raise ValueError("a page header is malformed")
        if kind == _STRUCT:
            found[number], at = _thrift_struct(data, at, depth + 1)
        elif kind not in (_TRUE, _FALSE):
            value, at = read_varint(data, at)
            if kind == _BINARY:
                at += value
            else:
                found[number] = value >> 1 ^ -(value & 1)
    return found, at + 1


def _pages(chunk: Any, kinds_of_levels: int) -> Iterator[tuple[int, int]]:
    """Where each page's values start and end, past its levels of repetition and of definition."""
    at = 0
    try:
        while at < len(chunk):
            header, start = _thrift_struct(chunk, at)
            at = start + header[_STORED_SIZE]
            if header[_TYPE] == _DATA_PAGE_V2 and header[_V2][_V2_ENCODING] == _PLAIN:
                levels = header[_V2][_V2_DEFINITION_BYTES] + header[_V2][_V2_REPETITION_BYTES]
            elif header[_TYPE] == _DATA_PAGE and header[_V1][_V1_ENCODING] == _PLAIN:
                levels = 0
                for _ in range(kinds_of_levels):
                    levels += 4 + struct.unpack("<I", chunk[start + levels : start + levels + 4])[0]
            else:
                raise ValueError("a page is not plainly encoded")
            if not start <= start + levels <= at <= len(chunk):
                raise ValueError("a page runs past its column chunk")
            yield start + levels, at
    except (IndexError, KeyError, TypeError, struct.error) as error:
        raise ValueError("a page header is malformed") from error


def list_values(chunk: Any) -> tuple[int, int]:
    """Offset and size of the numbers in a column chunk of lists, which must be one page."""
    ((start, end),) = _pages(chunk, kinds_of_levels=2)
    return start, end - start


def binary_values(chunk: Any, optional: bool = True) -> Iterator[tuple[int, int]]:
    """Offset and size, within a column chunk, of each value that is not null. `chunk` need only be sliceable."""
    for at, end in _pages(chunk, kinds_of_levels=int(optional)):
        while at < end:
            size = int.from_bytes(chunk[at : at + 4], "little")
            if at + 4 + size > end:
                raise ValueError("a value runs past its page")
            yield at + 4, size
            at += 4 + size
