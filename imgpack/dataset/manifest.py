"""`imgpack.json`: written last, so a directory that has it holds a whole pack."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from crc32c import crc32c

from imgpack.errors import DamagedError, ImgpackError
from imgpack.fields import BlobField, Field, array_fields, describe_fields, parse_fields
from imgpack.images.rasters import Bands
from imgpack.storage import STAGING, is_relative_name

MANIFEST = "imgpack.json"
REJECTED = "rejected.csv"
REPLACING = f"{STAGING}/replacing.json"  # exists while finished packs are moved into place, so none opens early
SPLIT_NAMES = ("train", "val", "test")
DROPPED = "dropped"  # among a manifest's options: the keys that an edit removed, which an append leaves out
DROPPED_FILE = "dropped.json"  # lists those keys too, in case the manifest is lost
WHOLE = ""  # the name of the only part of a source that has no splits
INDEX_NAME = "index-{:05d}.arrow"
SEEK_NAME = "shard-{:05d}.seek"
ADDED_NAME = "added-{:05d}"  # and an ending. Each edit takes new numbers, so that no file changes under a reader
PACK_PART = re.compile(r"index-[0-9]{5,}\.arrow|shard-[0-9]{5,}\.seek")  # files that only a pack has
# A pack has the lowest version that holds it: 2 with fields, and 3 with arrays, added fields or native pixels.
VERSION = 3


@dataclasses.dataclass
class Added:
    """A field or a column that an edit added or removed. It takes the place of any that the shards have."""

    name: str
    kind: Literal["field", "column", "removed"]
    table: str  # a file with a row for each of the first `count` samples
    count: int  # fewer than the pack has, if samples were appended since
    data: str | None = None  # the file that holds a field's blobs
    field: Field | None = None

    def described(self) -> dict[str, Any]:
        return vars(self) | {"field": self.field and describe_fields([self.field])[0]}

    @classmethod
    def parse(cls, described: dict[str, Any]) -> "Added":
        field = described["field"] and parse_fields([described["field"]])[0]
        added = dataclasses.replace(cls(**described), field=field)
        has_its_field = (added.kind == "field") == bool(field) and bool(added.data) == isinstance(field, BlobField)
        if not (has_its_field and isinstance(added.name, str) and isinstance(added.count, int)):
            raise ValueError("an added field is malformed")
        return added

    @property
    def files(self) -> list[str]:
        return [self.table, self.data] if self.data else [self.table]


@dataclasses.dataclass
class Manifest:
    format: str
    classes: list[str]
    options: dict[str, Any]  # those that shaped the bytes
    shards: list[dict[str, Any]]  # each: "data" and "seek" (file names; the latter may be null) and "count"
    indexes: list[str]  # file names; their rows, end to end, are the samples
    files: dict[str, dict[str, int]]  # every file that the pack owns but this one: "size" and "crc32c"
    counts: dict[str, int]  # "rejected", "skipped", "rewritten" and "unusual"
    fields: Sequence[Field] = ()  # those in the shards
    added: Sequence[Added] = ()

    @property
    def offered_fields(self) -> list[Field]:
        """The fields that the pack's samples have. An added field counts once every sample has it."""
        whole = {each.name: each.field for each in self.added if each.field and each.count == self.count}
        replaced = {each.name for each in self.added}
        return [*(field for field in self.fields if field.name not in replaced), *whole.values()]

    @property
    def bands(self) -> Bands:
        return Bands.from_notes(self.options)

    @property
    def count(self) -> int:
        return sum(shard["count"] for shard in self.shards)

    @property
    def data_files(self) -> list[str]:
        return [shard["data"] for shard in self.shards]

    @property
    def seek_files(self) -> list[str]:
        return [shard["seek"] for shard in self.shards if shard["seek"]]

    def to_bytes(self) -> bytes:
        content = {name: value for name, value in vars(self).items() if name not in ("fields", "added")}
        if self.fields:
            content |= {"version": 3 if array_fields(self.fields) else 2, "fields": describe_fields(self.fields)}
        if self.bands:
            content |= {"version": 3}
        if self.added:
            content |= {"version": 3, "added": [each.described() for each in self.added]}
        return to_checked_json(content)

    @classmethod
    def parse(cls, data: bytes, path: str) -> "Manifest":
        try:
            content = from_checked_json(data, path)
            content["fields"] = parse_fields(content.get("fields", []))
            content["added"] = list(map(Added.parse, content.get("added", [])))
            manifest = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
            manifest._check()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"{path}: the manifest is damaged. Restore it, or rebuild it with `imgpack index`."
            raise DamagedError(message) from error
        return manifest

    def _check(self) -> None:
        numbers = [entry[name] for entry in self.files.values() for name in ("size", "crc32c")]
        numbers += [*(shard["count"] for shard in self.shards), *self.counts.values()]
        if not (
            self.indexes
            and {*self.data_files, *self.seek_files, *self.indexes} <= self.files.keys()
            and all(name in self.files for each in self.added for name in each.files)
            and all(map(is_relative_name, self.files))
            and all(isinstance(number, int) and 0 <= number < 2**63 for number in numbers)
            and all(isinstance(name, str) for name in [self.format, *self.classes])
            and isinstance(self.classes, list)
            and isinstance(self.options, dict)
            and self.bands is not None
        ):
            raise ValueError("its parts do not fit together")


def shard_number(name: str) -> int:
    """The number in the name of one of a pack's files. The first LMDB or beton file has none."""
    return int(match[0]) if (match := re.search("[0-9]{5,}", name)) else 0


def to_checked_json(content: dict[str, Any]) -> bytes:
    """JSON with our format version and a checksum."""
    content = {"version": 1, **content}
    return json.dumps({**content, "crc32c": _checksum(content)}, indent=1).encode() + b"\n"


def from_checked_json(data: bytes, path: str) -> dict[str, Any]:
    """Raises ValueError if it is damaged."""
    try:
        content = json.loads(data)
        if content["version"] > VERSION:
            cause = f"the pack has format version {content['version']}, but this imgpack reads up to {VERSION}"
            raise ImgpackError(f"{path}: {cause}. Upgrade imgpack.")
        if content.pop("crc32c") != _checksum(content):
            raise ValueError("it fails its checksum")
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it is malformed") from error
    return content


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True).encode())
