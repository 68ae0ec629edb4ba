"""How many samples each shard holds, from the small files that writers leave beside their shards."""

import functools
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from imgpack.dataset.manifest import MANIFEST
from imgpack.errors import DamagedError, counted, warn
from imgpack.readers.formats.find import expand_braces
from imgpack.readers.formats.registry import READERS
from imgpack.readers.shards.listing import Shards

_STATS = "_stats.json"  # ends the name of img2dataset's file about a shard
_OF_TFDS = re.compile(r".*-([^-.]+)\.[^.]+-([0-9]+)-of-[0-9]+")  # the split, and the shard's number


def _of_sizes(document: Any, names: list[str]) -> dict[str, Any]:
    return dict(document)


def _of_wids(document: Any, names: list[str]) -> dict[str, Any]:
    return {posixpath.basename(shard["url"]): shard["nsamples"] for shard in document["shardlist"]}


def _of_timm(document: Any, names: list[str]) -> dict[str, Any]:
    counts: dict[str, Any] = {}
    for split in document["splits"].values():
        files = split["filenames"]
        if isinstance(files, str):
            files = expand_braces(files)
        counts.update(zip(files, split["shard_lengths"], strict=True))
    return counts


def _of_tfds(document: Any, names: list[str]) -> dict[str, Any]:
    lengths = {split["name"]: split["shardLengths"] for split in document["splits"]}
    matches = filter(None, map(_OF_TFDS.fullmatch, names))
    return {match[0]: lengths[match[1]][int(match[2])] for match in matches if match[1] in lengths}


def _of_pack(document: Any, names: list[str]) -> dict[str, Any]:
    return {shard["data"]: shard["count"] for shard in document["shards"]}


_LISTS: dict[str, Callable[[Any, list[str]], dict[str, Any]]] = {
    "sizes.json": _of_sizes,
    "wids.json": _of_wids,
    "_info.json": _of_timm,
    "dataset_info.json": _of_tfds,
    MANIFEST: _of_pack,
}


def stated_counts(shards: Shards, format: str) -> list[int | None]:
    """Returns each shard's count, or None for a shard that no such file mentions."""
    by_folder: dict[str, list[str]] = {}
    for name in shards.names:
        by_folder.setdefault(posixpath.dirname(name), []).append(posixpath.basename(name))
    counts: dict[str, int] = {}
    for folder, names in by_folder.items():
        found = _in_folder(shards, folder, names, format)
        counts |= {posixpath.join(folder, name): count for name, count in found.items()}
    _warn_of_missing(shards, counts)
    return [counts.get(name) for name in shards.names]


def _warn_of_missing(shards: Shards, counts: dict[str, int]) -> None:
    """Warns of shards that a count file or an img2dataset stats file mentions, but that the folder lacks."""
    stems = {name.partition(".")[0] for name in shards.names}
    missing = [name for name in shards.listing if name.endswith(_STATS) and name.removesuffix(_STATS) not in stems]
    if shards.listing and (missing := missing + sorted(counts.keys() - shards.names)):
        cause = f"it lacks {counted(len(missing), 'shard')} that its other files speak of, such as {missing[0]}"
        warn(f"{shards.path}: {cause}. Fetch them, or name those that are there with a pattern.")


def _in_folder(shards: Shards, folder: str, names: list[str], format: str) -> dict[str, int]:
    """Returns the counts of one folder's shards. If several files name a shard, the first one wins."""
    counts: dict[str, int] = {}
    for found in _statements(shards, folder, names, format):
        counts = found | counts
        if counts.keys() >= set(names):
            break
    return counts


def _statements(shards: Shards, folder: str, names: list[str], format: str) -> Iterator[dict[str, int]]:
    beside = functools.partial(shards.read_beside, posixpath.join(folder, names[0]))

    def from_file(file: str, parse: Callable[[Any, list[str]], dict[str, Any]]) -> dict[str, int]:
        if (data := beside(file)) is None:
            return {}
        where = shards.folder.where(posixpath.join(folder, file))
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DamagedError(f"{where}: it is not valid JSON. Restore it, or run `imgpack index`.") from error
        try:
            counts = {name: int(str(count)) for name, count in parse(document, names).items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}  # another tool's file of that name
        return {name: count for name, count in counts.items() if count >= 0}

    def from_img2dataset(name: str) -> dict[str, int]:
        return from_file(f"{name.partition('.')[0]}{_STATS}", lambda document, _: {name: document["successes"]})

    if own_index := READERS[format].counts:
        yield own_index(beside) or {}
    yield from shards.folder.map(lambda item: from_file(*item), list(_LISTS.items()))
    if first := from_img2dataset(names[0]):
        yield first
        yield {name: count for found in shards.folder.map(from_img2dataset, names[1:]) for name, count in found.items()}
