"""LitData's encoding of lists and dicts: JSON text, or a binary form in which a tag starts each value."""

import io
import json
import struct
from typing import Any

_JSON = 0
_TEXTS = 1
_DICT = 5
_ROWS = 6
_LISTS = {2: "q", 3: "d", 4: "?"}
_SCALARS = {8: "q", 9: "d", 10: "?", 0x12: "q", 0x13: "d", 0x14: "?"}  # rows have tags of their own
_TEXT = (7, 0x11)
_NONE = (11, 0x10)


def loads(data: bytes) -> Any:
    if not data or data[0] > ord(" "):
        return json.loads(data)
    return _value(io.BytesIO(data))


def _value(stream: io.BytesIO) -> Any:
    tag = _numbers(stream, "B")[0]
    if tag in _NONE:
        return None
    if tag in _SCALARS:
        return _numbers(stream, _SCALARS[tag])[0]
    if tag in _TEXT:
        return _text(stream)
    if tag == _JSON:
        return json.loads(_text(stream))
    count = _numbers(stream, "I")[0]
    if tag in _LISTS:
        return _numbers(stream, _LISTS[tag], count)
    if tag == _TEXTS:
        return [_text(stream) for _ in range(count)]
    if tag == _DICT:
        return {_text(stream): _value(stream) for _ in range(count)}
    if tag == _ROWS and (names := [_text(stream) for _ in range(_numbers(stream, "I")[0])]):
        return [{name: _value(stream) for name in names} for _ in range(count)]
    raise ValueError(f"a value has the unknown tag {tag}")


def _numbers(stream: io.BytesIO, kind: str, count: int = 1) -> list[Any]:
    return list(struct.unpack(f"<{count}{kind}", _exactly(stream, count * struct.calcsize(f"<{kind}"))))


def _text(stream: io.BytesIO) -> str:
    return _exactly(stream, _numbers(stream, "I")[0]).decode()


def _exactly(stream: io.BytesIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise ValueError("a value is truncated")
    return data
