"""Caffe's Datum message."""

from typing import Any

from imgpack.layouts.protobuf import bytes_field, field_opening, fields, number_field, parts

CHANNELS, HEIGHT, WIDTH, DATA, LABEL, FLOAT_DATA, ENCODED = range(1, 8)

# These two are imgpack's own. Other readers skip Protobuf fields that they do not know.
META = 1000
BLOB = 1001

# Inside a BLOB, which is a message and is repeated.
_NAME = 1
_BYTES = 2


def encode(image: bytes, label: int | None, meta: bytes, blobs: dict[str, bytes]) -> tuple[bytes, list[int]]:
    """Returns an encoded Datum, and the offsets in it at which the image and then each blob end."""
    head = b"" if label is None else number_field(LABEL, label)
    head = head + number_field(ENCODED, 1) + bytes_field(META, meta)
    ends = []
    for name, blob in blobs.items():
        head += bytes_field(BLOB, bytes_field(_NAME, name.encode()) + bytes_field(_BYTES, blob))
        ends.append(len(head))
    head += field_opening(DATA, len(image))
    return head + image, [len(head) + len(image), *ends]


def blobs_in(data: Any) -> dict[str, slice]:
    messages = (value for number, value in fields(data, 0, len(data)) if number == BLOB)
    pairs = (dict(parts(data, message)) for message in messages if isinstance(message, slice))
    return {data[pair[_NAME]].decode(): pair[_BYTES] for pair in pairs if pair.keys() == {_NAME, _BYTES}}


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
