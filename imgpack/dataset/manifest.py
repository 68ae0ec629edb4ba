"""`imgpack.json`: written last, so a directory that has it holds a whole pack."""

import dataclasses
import json
from pathlib import PurePosixPath
from typing import Any

from crc32c import crc32c

from imgpack.errors import DamagedError, ImgpackError

MANIFEST = "imgpack.json"
REJECTED = "rejected.csv"
STAGING = ".imgpack-partial"  # inside the destination, until the pack is whole
REPLACING = f"{STAGING}/replacing.json"  # there while finished packs take their places, so that none opens early
SPLIT_NAMES = ("train", "val", "test")
VERSION = 1


@dataclasses.dataclass
class Manifest:
    format: str
    classes: list[str]
    options: dict[str, Any]  # those that shaped the bytes
    shards: list[dict[str, Any]]  # each: "data" and "seek" (file names; the latter may be null) and "count"
    indexes: list[str]  # file names; their rows, end to end, are the samples
    files: dict[str, dict[str, int]]  # every file that the pack owns but this one: "size" and "crc32c"
    counts: dict[str, int]  # "rejected", "skipped", "rewritten" and "unusual"

    @property
    def count(self) -> int:
        return sum(shard["count"] for shard in self.shards)

    def to_bytes(self) -> bytes:
        return to_checked_json(dataclasses.asdict(self))

    @classmethod
    def parse(cls, data: bytes, path: str) -> "Manifest":
        try:
            content = from_checked_json(data, path)
            manifest = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
            manifest._check()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"{path}: the manifest is damaged. Restore it, or rebuild it with `imgpack index`."
            raise DamagedError(message) from error
        return manifest

    def _check(self) -> None:
        named = [shard["data"] for shard in self.shards] + [shard["seek"] for shard in self.shards if shard["seek"]]
        numbers = [entry[name] for entry in self.files.values() for name in ("size", "crc32c")]
        numbers += [*(shard["count"] for shard in self.shards), *self.counts.values()]
        if not (
            self.indexes
            and {*named, *self.indexes} <= self.files.keys()
            and all(map(is_inside, self.files))
            and all(isinstance(number, int) for number in numbers)
            and all(isinstance(name, str) for name in [self.format, *self.classes])
            and isinstance(self.classes, list)
            and isinstance(self.options, dict)
        ):
            raise ValueError("its parts do not fit together")


def to_checked_json(content: dict[str, Any]) -> bytes:
    """JSON with our format version and a checksum."""
    content = {"version": VERSION, **content}
    return json.dumps({**content, "crc32c": _checksum(content)}, indent=1).encode() + b"\n"


def from_checked_json(data: bytes, path: str) -> dict[str, Any]:
    """Raises ValueError if it is damaged."""
    try:
        content = json.loads(data)
        if content["version"] > VERSION:
            raise ImgpackError(
                f"{path}: the pack has format version {content['version']}, but this imgpack reads up to "
                f"{VERSION}. Upgrade imgpack."
            )
        if content.pop("crc32c") != _checksum(content):
            raise ValueError("it fails its checksum")
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it is malformed") from error
    return content


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True).encode())


def is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
