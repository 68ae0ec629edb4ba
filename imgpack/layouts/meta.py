"""Our own JSON in a pack's data files, from which a lost index can be rebuilt: one object for each sample."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_encode = json.JSONEncoder(separators=(",", ":"), default=np.ndarray.tolist).encode  # made once, not once a sample


def to_json(value: Any) -> bytes:
    return _encode(value).encode()


class FieldNotes(NamedTuple):
    """What a sample's JSON says of its fields."""

    values: dict[str, Any]  # each field's value by name; the JSON has them beside its other entries
    blobs: Sequence[str]  # the names of the fields that the data file stores outside the JSON
    crc: int  # of all the fields, as the source had them
    schema: list[dict[str, Any]] | None = None  # in a shard's first sample
    stored_crc: int | None = None  # of all the fields as stored, if packing rewrote any; earlier releases lack it
    array_sizes: dict[str, int] | None = None  # in bytes, without any header that the format puts in front


class Meta(NamedTuple):
    key: str
    position: int  # in the source; it numbers the sample in the data files
    label: Any
    class_name: str | None
    extras: dict[str, Any]
    source: tuple[int, int] | None  # size and CRC32C of the source's file, if it was rewritten
    fields: FieldNotes | None = None
    original_size: tuple[int, int] | None = None  # the upright width and height before it was first shrunk
    bands: dict[str, Any] | None = None  # of native pixels: their count, and any value for no data

    @property
    def class_number(self) -> int | None:
        return self.label if isinstance(self.label, int) else None

    def to_bytes(self) -> bytes:
        optional: dict[str, Any] = {"class": self.class_name, "extras": self.extras or None, "source": self.source}
        optional["original-size"] = self.original_size  # no field's name has a hyphen
        optional["native-pixels"] = self.bands or None
        if notes := self.fields:
            optional |= {**notes.values, "blobs": notes.blobs, "fields_crc": notes.crc, "schema": notes.schema}
            optional["stored-crc"] = notes.stored_crc
            optional["array-sizes"] = notes.array_sizes or None
        given = {name: value for name, value in optional.items() if value is not None}
        return to_json({"key": self.key, "position": self.position, "label": self.label, **given})

    @classmethod
    def parse(cls, text: bytes | str) -> "Meta":
        match found := json.loads(text):
            case {"key": str(key), "position": int(position), "label": label} if 0 <= position < 2**62:
                size, checksum = found.get("source", (0, 0))
                extras = found.get("extras", {})
                name = found.get("class", "")
                if 0 <= size < 2**62 and 0 <= checksum < 2**32 and isinstance(extras, dict) and isinstance(name, str):
                    source = (int(size), int(checksum)) if size else None
                    original_size = _size(found)
                    bands = dict(found.get("native-pixels", {})) or None
                    notes = _field_notes(found)
                    return cls(key, position, label, name or None, extras, source, notes, original_size, bands)
        raise ValueError("a sample's description is malformed")


def _size(found: dict[str, Any]) -> tuple[int, int] | None:
    match found.get("original-size"):
        case None:
            return None
        case [int(width), int(height)] if 0 < width < 2**31 and 0 < height < 2**31:
            return width, height
    raise ValueError("a sample's original size is malformed")


def _field_notes(found: dict[str, Any]) -> FieldNotes | None:
    match found:
        case {"blobs": list(blobs), "fields_crc": int(crc)} if 0 <= crc < 2**32:
            return FieldNotes(found, blobs, crc, found.get("schema"), found.get("stored-crc"), found.get("array-sizes"))
        case {"blobs": _} | {"fields_crc": _}:
            raise ValueError("a sample's description of its fields is malformed")
    return None


def class_list(classes: list[str]) -> bytes:
    """Encodes the whole class list, for the formats that have a place for it."""
    return to_json({"classes": classes})


def parse_class_list(text: bytes) -> list[str]:
    match json.loads(text):
        case {"classes": list(names)} if all(isinstance(name, str) for name in names):
            return names
    raise ValueError("its class list is malformed")
