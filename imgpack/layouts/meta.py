"""Our own JSON in a pack's data files, from which a lost index can be rebuilt: one object for each sample."""

import json
from typing import Any, NamedTuple

import numpy as np

_encode = json.JSONEncoder(separators=(",", ":"), default=np.ndarray.tolist).encode  # made once, not once a sample


def to_json(value: Any) -> bytes:
    return _encode(value).encode()


class Meta(NamedTuple):
    key: str
    position: int  # in the source; it numbers the sample in the data files
    label: Any
    class_name: str | None
    extras: dict[str, Any]
    source: tuple[int, int] | None  # size and CRC32C of the source's file, if it was rewritten

    @property
    def class_number(self) -> int | None:
        return self.label if isinstance(self.label, int) else None

    def to_bytes(self) -> bytes:
        optional = {"class": self.class_name, "extras": self.extras or None, "source": self.source}
        given = {name: value for name, value in optional.items() if value is not None}
        return to_json({"key": self.key, "position": self.position, "label": self.label, **given})

    @classmethod
    def parse(cls, text: bytes | str) -> "Meta":
        match found := json.loads(text):
            case {"key": str(key), "position": int(position), "label": label} if 0 <= position < 2**62:
                size, checksum = found.get("source", (0, 0))
                extras, name = found.get("extras", {}), found.get("class", "")
                if 0 <= size < 2**62 and 0 <= checksum < 2**32 and isinstance(extras, dict) and isinstance(name, str):
                    return cls(key, position, label, name or None, extras, (int(size), int(checksum)) if size else None)
        raise ValueError("a sample's description is malformed")


def class_list(classes: list[str]) -> bytes:
    """For the formats that can hold the names of all classes, and not only those of their samples."""
    return to_json({"classes": classes})


def parse_class_list(text: bytes) -> list[str]:
    match json.loads(text):
        case {"classes": list(names)} if all(isinstance(name, str) for name in names):
            return names
    raise ValueError("its class list is malformed")
