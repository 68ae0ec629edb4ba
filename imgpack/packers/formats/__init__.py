"""A module for each format, which writes one shard and reads it back; and what they share with the driver."""

import dataclasses
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import Contents
from imgpack.fields import BlobField, Field, Labels, blob_fields
from imgpack.images import Facts
from imgpack.layouts.meta import Meta
from imgpack.readers.formats.datafile import DataFile


class PackedSample(NamedTuple):
    data: bytes
    facts: Facts
    meta: Meta
    meta_json: bytes
    contents: Contents  # of its fields
    blobs: dict[str, bytes]  # those of the contents that are bytes

    def offsets_from(self, ends: Sequence[int]) -> list[int]:
        """The offsets of the image and of each blob, worked out from their ends, since a header may precede one."""
        return [end - len(data) for end, data in zip(ends, (self.data, *self.blobs.values()), strict=False)]


class ShardInfo(NamedTuple):
    labels: Labels  # of no samples: just their kind and type, and the classes if this shard is to list them
    most: int  # samples planned; some may be rejected
    first: int  # samples planned for the shards before it
    fields: Sequence[Field]
    is_native: bool = False  # its pictures may be of any depth and bands


class IndexedSample(NamedTuple):
    """What the index says of a sample, and so what its data file must say too."""

    key: str
    label: Any
    facts: Facts
    spans: list[tuple[int, int]]  # offset and size of its image, and then of each blob
    contents: Contents  # of the fields that are no blobs

    @property
    def class_number(self) -> int | None:
        return self.label if isinstance(self.label, int) else None

    def file_spans(self, shard: "StoredShard") -> list[tuple[int, int]]:
        """Its spans with their headers, in a format that holds files. Raises ValueError if a header is wrong."""
        blobs = zip(blob_fields(shard.fields), self.spans[1:], strict=True)
        return [self.spans[0], *(with_header(shard.file, field, span, self.key) for field, span in blobs)]


class StoredShard(NamedTuple):
    file: DataFile
    samples: Iterator[IndexedSample]  # by rising offsets
    labels: Labels  # of no samples: just their kind and type
    fields: Sequence[Field]
    dali_index: bytes | None  # if the shard has one


def expect(holds: object, part: str, key: str | None = None) -> None:
    """Raises ValueError, in reading back, unless `holds` is true. `key` names the sample that the part belongs to."""
    if not holds:
        raise ValueError(f"the {part} of {key!r} is wrong" if key else f"its {part} is wrong")


def with_header(file: DataFile, field: BlobField, span: tuple[int, int], key: str) -> tuple[int, int]:
    offset, size = span
    header = field.header(size)
    expect(not header or file.read(offset - len(header), len(header)) == header, field.name, key)
    return offset - len(header), len(header) + size


def same_label(found: Any, label: Any) -> bool:
    if label is None or found is None or isinstance(label, int):
        return found == label
    return np.array_equal(found, label, equal_nan=True)


@dataclasses.dataclass(frozen=True)
class Format:
    """`write` fills one data file, and index files beside it, and returns offsets: for each sample in turn, that of
    its image and then those of its blobs.

    `read_back` goes through all of a data file's structure that the format's own tools use, and yields each sample's
    JSON. It raises ValueError where the structure is broken, or does not lead to the samples.

    `describe` gives the files that list a whole pack's shards, if the format has any.
    """

    write: Callable[[Path, Iterable[PackedSample], ShardInfo], Sequence[int]]
    read_back: Callable[[StoredShard], Iterator[bytes]]
    shard_name: Callable[[int], str]
    one_file: bool = False  # unless a shard size is given
    describe: Callable[[Sequence[dict[str, Any]], str], dict[str, bytes]] = lambda shards, split: {}
    shards_share_classes: bool = False  # its own readers take one shard's class list for all


def packer(name: str) -> Format:
    """The packer for one of `imgpack.options.FORMATS`, which lives in the module of that name."""
    return importlib.import_module(f"imgpack.packers.formats.{name}").FORMAT
