"""TFRecord framing and tf.train.Example."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from crc32c import crc32c

from imgpack.layouts import Read
from imgpack.layouts.protobuf import bytes_field, field_opening, fields, parts, read_varint, signed, varint

HEADER_SIZE = 12
FOOTER_SIZE = 4
IMAGE_KEY = "image/encoded"
LABEL_KEY = "image/class/label"
META_KEY = "imgpack/meta"

# The numbers of a Feature's Protobuf fields. A Feature has one of them.
_BYTES = 1
_FLOATS = 2
_INTEGERS = 3

Feature = bytes | int | list[bytes] | np.ndarray  # an array is of integers or of floats


def blob_key(field: str) -> str:
    """The feature that holds a field's blob."""
    usual = {"mask": "image/segmentation/class/encoded", "masks": "image/object/segmentation"}
    return usual.get(field, f"image/{field}/encoded")


def masked(checksum: int) -> bytes:
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _entry(name: str, value: Feature) -> bytes:
    if isinstance(value, bytes | list):
        texts = [value] if isinstance(value, bytes) else value
        feature = bytes_field(_BYTES, b"".join(bytes_field(1, text) for text in texts))
    elif isinstance(value, int):
        feature = bytes_field(_INTEGERS, bytes_field(1, varint(value)))
    elif value.dtype == np.float32:
        feature = bytes_field(_FLOATS, bytes_field(1, value.tobytes()))
    elif value.dtype.kind == "i":
        feature = bytes_field(_INTEGERS, bytes_field(1, b"".join(map(varint, value.ravel().tolist()))))
    else:
        feature = bytes_field(_FLOATS, bytes_field(1, struct.pack(f"<{value.size}f", *value.ravel().tolist())))
    return bytes_field(1, bytes_field(1, name.encode()) + bytes_field(2, feature))


def frame(features: dict[str, Feature], image: bytes) -> tuple[bytes, bytes, dict[str, int]]:
    """Returns the bytes before and after `image` that make a record of an Example with it as the last feature.

    The third result has the end of each other feature's value, counted back from the image's start.
    """
    head = b""
    for number in (1, 1, 2):  # the value, in a BytesList, in a Feature
        head = field_opening(number, len(head) + len(image)) + head
    head = bytes_field(1, IMAGE_KEY.encode()) + head
    head = field_opening(1, len(head) + len(image)) + head
    ends = {}
    for name, value in reversed(features.items()):
        ends[name] = len(head)
        head = _entry(name, value) + head
    head = field_opening(1, len(head) + len(image)) + head
    length = struct.pack("<Q", len(head) + len(image))
    return length + masked(crc32c(length)) + head, masked(crc32c(image, crc32c(head))), ends


def is_header(head: bytes) -> bool:
    return head[8:HEADER_SIZE] == masked(crc32c(head[:8]))


def records(read: Read, file_size: int) -> Iterator[tuple[int, bytes]]:
    """Offset and bytes of each payload, with both checksums checked."""
    at = 0
    while at < file_size and (head := read(at, min(HEADER_SIZE, file_size - at))):
        start = at + HEADER_SIZE
        size = int.from_bytes(head[:8], "little")
        if start <= file_size and not is_header(head):
            raise ValueError(f"the length of the record at byte {at} fails its checksum")
        if start + size + FOOTER_SIZE > file_size:
            raise ValueError(f"it is truncated in the record at byte {at}")
        payload = read(start, size)
        if masked(crc32c(payload)) != read(start + size, FOOTER_SIZE):
            raise ValueError(f"the record at byte {at} fails its checksum")
        yield start, payload
        at = start + size + FOOTER_SIZE


def example(payload: bytes) -> dict[str, list[Any]]:
    """Each feature's values: integers, floats, or slices of the payload."""
    found = {}
    for number, features in parts(payload, slice(0, len(payload))):
        for _, entry in parts(payload, features) if number == 1 else ():
            pair = dict(parts(payload, entry))
            lists = parts(payload, pair.get(2, slice(0, 0)))
            name = payload[pair.get(1, slice(0, 0))].decode("utf-8", "replace")
            found[name] = [value for kind, values in lists for value in _values(payload, kind, values)]
    return found


def feature_place(payload: bytes, name: str) -> slice:
    """Where one feature's only value or its packed numbers lie, without the cost of parsing the others."""
    ((_, features),) = parts(payload, slice(0, len(payload)))
    opening = bytes_field(1, name.encode())
    for _, entry in fields(payload, features.start, features.stop):
        if isinstance(entry, slice) and payload.startswith(opening, entry.start):
            value = slice(entry.start + len(opening), entry.stop)
            for _ in ("Feature", "BytesList", "bytes"):
                ((_, value),) = parts(payload, value)
            return value
    raise ValueError(f"a record lacks {name}")


def _values(payload: bytes, kind: int, values: slice) -> Iterator[Any]:
    for _, value in fields(payload, values.start, values.stop):
        if isinstance(value, int) or kind == _BYTES:
            yield value
        elif kind == _FLOATS and (value.stop - value.start) % 4 == 0:
            yield from struct.unpack(f"<{(value.stop - value.start) // 4}f", payload[value])
        elif kind == _INTEGERS:
            packed = payload[value]
            at = 0
            while at < len(packed):
                number, at = read_varint(packed, at)
                yield signed(number)
        else:
            raise ValueError("a feature is malformed")
