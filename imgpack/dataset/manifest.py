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
        content = {"version": VERSION, **dataclasses.asdict(self)}
        return json.dumps({**content, "crc32c": _checksum(content)}, indent=1).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes, path: str) -> "Manifest":
        damaged = f"{path}: the manifest is damaged. Restore it, or rebuild it with `imgpack index`."
        try:
            content = json.loads(data)
            if content["version"] > VERSION:
                raise ImgpackError(
                    f"{path}: the pack has format version {content['version']}, but this imgpack reads up to "
                    f"{VERSION}. Upgrade imgpack."
                )
            if content.pop("crc32c") != _checksum(content):
                raise DamagedError(damaged)
            manifest = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
            named = [name for shard in manifest.shards for name in (shard["data"], shard["seek"]) if name]
            if not {*named, *manifest.indexes} <= manifest.files.keys() or not all(map(_is_inside, manifest.files)):
                raise DamagedError(damaged)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedError(damaged) from error
        return manifest


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True).encode())


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
