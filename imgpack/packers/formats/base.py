"""What the driver and a format's packer know of each other."""

import dataclasses
import importlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpack.images.decode import Facts

_encode = json.JSONEncoder(separators=(",", ":")).encode  # json.dumps would make one for each sample


class Record(NamedTuple):
    """One sample, ready to be written."""

    position: int  # in the source; it numbers the sample in the data files
    key: str
    label: Any
    data: bytes
    facts: Facts
    meta: bytes  # JSON from which a lost index can be rebuilt

    @property
    def class_number(self) -> int | None:
        return self.label if isinstance(self.label, int) else None


@dataclasses.dataclass(frozen=True)
class ShardInfo:
    classes: list[str]
    no_labels: np.ndarray | None  # an empty array of the labels' type and shape
    most: int  # samples planned; some may be rejected
    first: int  # samples planned for the shards before it


def describe_nothing(shards: Sequence[dict[str, Any]], split: str) -> dict[str, bytes]:
    return {}


@dataclasses.dataclass(frozen=True)
class Format:
    """`write` fills one data file, and index files beside it, and returns the offset of each record's data."""

    write: Callable[[Path, Iterable[Record], ShardInfo], Sequence[int]]
    shard_name: Callable[[int], str]
    one_file: bool = False  # unless a shard size is given
    describe: Callable[[Sequence[dict[str, Any]], str], dict[str, bytes]] = describe_nothing  # whole-pack files


def to_json(value: Any) -> bytes:
    return _encode(value).encode()


def packer(name: str) -> Format:
    """The packer for one of `imgpack.options.FORMATS`, which lives in the module of that name."""
    return importlib.import_module(f"imgpack.packers.formats.{name}").FORMAT
