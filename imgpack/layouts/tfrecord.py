"""TFRecord framing and tf.train.Example."""

import struct
from collections.abc import Sequence

from crc32c import crc32c

from imgpack.layouts.protobuf import bytes_field, field_opening, varint

HEADER_SIZE, FOOTER_SIZE = 12, 4
IMAGE_KEY, LABEL_KEY, META_KEY = "image/encoded", "image/class/label", "imgpack/meta"

Feature = bytes | int | Sequence[float]


def masked(checksum: int) -> bytes:
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _entry(name: str, value: Feature) -> bytes:
    if isinstance(value, bytes):
        feature = bytes_field(1, bytes_field(1, value))
    elif isinstance(value, int):
        feature = bytes_field(3, bytes_field(1, varint(value)))
    else:
        feature = bytes_field(2, bytes_field(1, struct.pack(f"<{len(value)}f", *value)))
    return bytes_field(1, bytes_field(1, name.encode()) + bytes_field(2, feature))


def frame(features: dict[str, Feature], image: bytes) -> tuple[bytes, bytes]:
    """The bytes before and after `image` that make a record of an Example with it as the last feature."""
    head = b""
    for number in (1, 1, 2):  # the value, in a BytesList, in a Feature
        head = field_opening(number, len(head) + len(image)) + head
    head = bytes_field(1, IMAGE_KEY.encode()) + head
    head = b"".join(_entry(*item) for item in features.items()) + field_opening(1, len(head) + len(image)) + head
    head = field_opening(1, len(head) + len(image)) + head
    length = struct.pack("<Q", len(head) + len(image))
    return length + masked(crc32c(length)) + head, masked(crc32c(image, crc32c(head)))
