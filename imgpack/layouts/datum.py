"""Caffe's Datum message."""

from imgpack.layouts.protobuf import bytes_field, field_opening, number_field

CHANNELS, HEIGHT, WIDTH, DATA, LABEL, FLOAT_DATA, ENCODED = range(1, 8)
META = 1000  # ours; other readers skip fields that they do not know


def encode(image: bytes, label: int | None, meta: bytes) -> bytes:
    """An encoded Datum whose last bytes are the image."""
    head = b"" if label is None else number_field(LABEL, label)
    return head + number_field(ENCODED, 1) + bytes_field(META, meta) + field_opening(DATA, len(image)) + image
