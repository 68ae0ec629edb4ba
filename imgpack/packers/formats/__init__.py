"""A module for each format, which only encodes one shard; and what those and the driver know of each other."""

import dataclasses
import importlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from imgpack.dataset import Contents
from imgpack.fields import Field, Labels
from imgpack.images import Facts
from imgpack.layouts.meta import Meta


class PackedSample(NamedTuple):
    data: bytes
    facts: Facts
    meta: Meta
    meta_json: bytes
    contents: Contents  # of its fields
    blobs: dict[str, bytes]  # those of the contents that are bytes


class ShardInfo(NamedTuple):
    labels: Labels  # of no samples: just their kind and type, and the classes if this shard is to list them
    most: int  # samples planned; some may be rejected
    first: int  # samples planned for the shards before it
    fields: Sequence[Field]


@dataclasses.dataclass(frozen=True)
class Format:
    """`write` fills one data file, and index files beside it, and returns offsets: for each sample in turn, that of
    its image and then those of its blobs.

    `describe` gives the files that list a whole pack's shards, if the format has any.
    """

    write: Callable[[Path, Iterable[PackedSample], ShardInfo], Sequence[int]]
    shard_name: Callable[[int], str]
    one_file: bool = False  # unless a shard size is given
    describe: Callable[[Sequence[dict[str, Any]], str], dict[str, bytes]] = lambda shards, split: {}
    shards_share_classes: bool = False  # its own readers take one shard's class list for all


def packer(name: str) -> Format:
    """The packer for one of `imgpack.options.FORMATS`, which lives in the module of that name."""
    return importlib.import_module(f"imgpack.packers.formats.{name}").FORMAT
