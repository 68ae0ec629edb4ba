"""The parts of Protocol Buffers' wire format that Examples and Datums need."""

from collections.abc import Iterator
from typing import Any

# Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}  # in bytes, by wire type

# Most varints are one byte, and encoding them dominates the packing of tiny images.
_SHORT_VARINTS = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _SHORT_VARINTS[value]
    value &= 2**64 - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def number_field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def field_opening(number: int, size: int) -> bytes:
    """What precedes `size` bytes of a length-delimited field."""
    return varint(number << 3 | 2) + varint(size)


def bytes_field(number: int, value: bytes) -> bytes:
    return field_opening(number, len(value)) + value


def read_varint(data: Any, at: int) -> tuple[int, int]:
    """The unsigned value at `at`, and the position after it."""
    value = 0
    head = data[at : at + 10]
    if head and head[0] < 0x80:
        return head[0], at + 1
    for i, byte in enumerate(head):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise ValueError("a varint does not end")


def signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def fields(data: Any, start: int, end: int) -> Iterator[tuple[int, int | slice]]:
    """Each field of the message at data[start:end]: its number, and a signed integer or the slice of its bytes."""
    at = start
    while at < end:
        tag, at = read_varint(data, at)
        value: int | slice
        wire_type = tag & 7
        if wire_type == _VARINT:
            value, at = read_varint(data, at)
            value = signed(value)
        elif wire_type == _LENGTH_DELIMITED or wire_type in _FIXED_SIZES:
            if wire_type == _LENGTH_DELIMITED:
                size, at = read_varint(data, at)
            else:
                size = _FIXED_SIZES[wire_type]
            value = slice(at, at + size)
            at = at + size
        else:
            raise ValueError(f"wire type {wire_type} is unknown")
        if at > end:
            raise ValueError("a field runs past its message")
        yield tag >> 3, value


def parts(data: Any, message: slice) -> list[tuple[int, slice]]:
    """The fields of a message that holds no integers."""
    found: list[Any] = list(fields(data, message.start, message.stop))
    if not all(isinstance(value, slice) for _, value in found):
        raise ValueError("a number stands where a message should")
    return found
