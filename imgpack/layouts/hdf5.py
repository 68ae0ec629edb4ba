"""HDF5's global heap, where variable-length values lie verbatim (in files with 8-byte offsets and lengths)."""

import functools
import struct
from collections.abc import Iterable, Iterator

from imgpack.layouts import Read

REFERENCE = struct.Struct("<IQI")  # length, the collection's address, the object's number in it
_COLLECTION = struct.Struct("<4s4xQ")
_OBJECT = struct.Struct("<H6xQ")


def heap_values(read: Read, references: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Offset and size of the bytes that the reference at each of these offsets leads to."""

    @functools.lru_cache(64)
    def objects(address: int) -> dict[int, tuple[int, int]]:
        magic, size = _COLLECTION.unpack(read(address, _COLLECTION.size))
        found = {}
        at = address + _COLLECTION.size
        while magic == b"GCOL" and at + _OBJECT.size <= address + size:
            number, length = _OBJECT.unpack(read(at, _OBJECT.size))
            if number == length == 0:  # HDF5 itself would loop here for ever
                raise ValueError("a heap is damaged")
            if number == 0:  # the free space
                break
            found[number] = at + _OBJECT.size, length
            at += _OBJECT.size + length + -length % 8
        return found

    for reference in references:
        length, address, number = REFERENCE.unpack(read(reference, REFERENCE.size))
        offset, size = objects(address).get(number, (0, 0)) if length else (0, 0)
        if size != length:
            raise ValueError("a value is missing from its heap")
        yield offset, size
