"""Caffe's Datum message."""

from typing import Any

from imgpack.layouts.protobuf import bytes_field, field_opening, fields, number_field

CHANNELS, HEIGHT, WIDTH, DATA, LABEL, FLOAT_DATA, ENCODED = range(1, 8)
META = 1000  # ours; other readers skip fields that they do not know


def encode(image: bytes, label: int | None, meta: bytes) -> bytes:
    """An encoded Datum whose last bytes are the image."""
    head = b"" if label is None else number_field(LABEL, label)
    return head + number_field(ENCODED, 1) + bytes_field(META, meta) + field_opening(DATA, len(image)) + image


def decode(data: Any) -> dict[int, Any]:
    """The fields by number: integers, and slices for DATA and META."""
    found = {}
    for number, value in fields(data, 0, len(data)):
        if number == FLOAT_DATA:
            raise ValueError("it holds floats, not an image's bytes")
        if (number <= ENCODED or number == META) and isinstance(value, slice) != (number in (DATA, META)):
            raise ValueError(f"field {number} is not of a Datum's type")
        found[number] = value
    if DATA not in found:
        raise ValueError("it has no data field")
    return found
