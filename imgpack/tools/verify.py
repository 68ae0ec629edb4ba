"""Checks every checksum of a pack, and whether it holds all of a source."""

import dataclasses
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.cpus import usable_cpus
from imgpack.dataset import Dataset
from imgpack.dataset.index import decode_key
from imgpack.dataset.manifest import MANIFEST, REPLACING, SPLIT_NAMES, STAGING, Manifest
from imgpack.errors import DamagedError, ImgpackError
from imgpack.options import OpenOptions
from imgpack.packers.compare import compare
from imgpack.packers.stored import open_place, read_index, read_manifests
from imgpack.packers.summary import progress_bar
from imgpack.readers.api import WHOLE, open_splits
from imgpack.readers.labels.classes import with_classes
from imgpack.storage.place import Place, join


class Problem(NamedTuple):
    name: str  # of a file or a sample, after its split's
    cause: str


@dataclasses.dataclass
class Verdict:
    samples: int = 0
    files: int = 0
    damaged_files: list[Problem] = dataclasses.field(default_factory=list)
    damaged_samples: list[Problem] = dataclasses.field(default_factory=list)
    differences: list[Problem] = dataclasses.field(default_factory=list)  # from the source


def verify(path: str, source: str | None, options: OpenOptions) -> Verdict:
    """Reads each file once, from end to end, and goes on past any damage. `options` are for opening `source`."""
    place, verdict = open_place(path, options.storage_options), Verdict()
    manifests = read_manifests(place)
    if place.size(REPLACING) is not None or (not manifests and STAGING in place.entries("")):
        raise ImgpackError(f"{path}: packing has not finished. Wait for it, or run the same command again.")
    if not manifests:
        raise ImgpackError(
            f"{path}: no {MANIFEST} here, so no checksums to verify. Rebuild a lost one with `imgpack index`; "
            "check other data with `imgpack pack --dry-run`."
        )
    unlisted = [split for split in SPLIT_NAMES if WHOLE not in manifests and split not in manifests]
    verdict.damaged_files += [Problem(join(x, MANIFEST), "is missing") for x in unlisted if _has_index(place, x)]
    indexes = {}
    with progress_bar("Verifying", sum(manifest.count for manifest in manifests.values()), None) as advance:
        for split, manifest in manifests.items():
            try:
                indexes[split] = read_index(place, split, manifest)
            except DamagedError:
                if source is not None:
                    raise
            _check_pack(place, split, manifest, indexes.get(split), verdict, advance)
    if source is not None:
        verdict.differences = _differences(open_splits(source, options), manifests, indexes, options.labels is not None)
    return verdict


def _has_index(place: Place, split: str) -> bool:
    return place.size(join(split, "index-00000.arrow")) is not None


def _check_pack(
    place: Place, split: str, manifest: Manifest, index: pa.Table, verdict: Verdict, advance: Callable[[int], None]
) -> None:
    """Without an index, only whole files can be checked."""
    rows_in, ranges = {}, np.zeros((0, 3), np.int64)
    if index is not None:
        ranges = np.stack([index[name].to_numpy() for name in ("offset", "size", "crc")], axis=1, dtype=np.int64)
        shards = index["shard"].to_numpy()
        order = np.lexsort((ranges[:, 0], shards))
        by_shard = np.split(order, np.searchsorted(shards[order], np.arange(1, len(manifest.shards))))
        rows_in = {shard["data"]: rows for shard, rows in zip(manifest.shards, by_shard, strict=True)}

    def check(name: str) -> tuple[str, np.ndarray]:
        rows, expected = rows_in.get(name, np.zeros(0, np.int64)), manifest.files[name]
        try:
            size, checksum, sound = _scan(place.pieces(join(split, name)), ranges[rows])
        except OSError as error:
            return "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})", rows
        finally:
            advance(len(rows))
        if size != expected["size"]:
            cause = "truncated" if size < expected["size"] else "too long"
            return f"is {cause}: {size} bytes, not {expected['size']}", rows[~sound]
        return "" if checksum == expected["crc32c"] else "fails its checksum", rows[~sound]

    pool = ThreadPoolExecutor(min(usable_cpus(), 8))
    try:
        for name, (cause, rows) in zip(manifest.files, pool.map(check, manifest.files), strict=True):
            verdict.damaged_files += [Problem(join(split, name), cause)] if cause else []
            keys = index["key"].take(np.sort(rows)).to_pylist() if len(rows) else []
            verdict.damaged_samples += [Problem(join(split, decode_key(key)), f"is damaged in {name}") for key in keys]
    finally:
        pool.shutdown(cancel_futures=True)
    verdict.samples += manifest.count
    verdict.files += len(manifest.files) + 1


def _scan(pieces: Iterable[bytes], ranges: np.ndarray) -> tuple[int, int, np.ndarray]:
    """The file's size and checksum, and which of `ranges` (offset, size, checksum; rising) are sound."""
    starts, ends = ranges[:, 0], ranges[:, 0] + ranges[:, 1]
    found, at, checksum = np.zeros(len(ranges), np.int64), 0, 0
    for piece in (memoryview(each) for each in pieces):
        touched = slice(np.searchsorted(ends, at, "right"), np.searchsorted(starts, at + len(piece)))
        spans = zip(
            (starts[touched] - at).tolist(), (ends[touched] - at).tolist(), found[touched].tolist(), strict=True
        )
        found[touched] = [crc32c(piece[max(start, 0) : end], so_far) for start, end, so_far in spans]
        at, checksum = at + len(piece), crc32c(piece, checksum)
    return at, checksum, (found == ranges[:, 2]) & (ends <= at)


def _differences(
    splits: dict[str, Dataset], manifests: dict[str, Manifest], indexes: dict[str, pa.Table], with_labels: bool
) -> list[Problem]:
    """A key holds its class folder's name, so labels are compared only when they come from a table."""
    classes = max((manifest.classes for manifest in manifests.values()), key=len)
    if WHOLE in splits and WHOLE not in indexes:  # made with --split
        indexes = {WHOLE: pa.concat_tables(indexes.values(), promote_options="default")}
    problems = [
        Problem(split, "is a split that the source lacks") for split in indexes if split and split not in splits
    ]
    for split, dataset in splits.items():
        if split not in indexes:
            problems.append(Problem(split, "is a split that the pack lacks"))
            continue
        if with_labels and dataset.classes:
            dataset = with_classes(dataset, list(dict.fromkeys(classes + dataset.classes)))
        found = compare(dataset, indexes[split])
        kinds = {
            "is not in the pack": dataset._source.keys(dataset._rows(found.new)),
            "is no longer in the source": found.gone,
            "differs from the source": found.changed,
            "has another label or other extras in the source": found.relabelled if with_labels else [],
        }
        problems += [Problem(join(split, key), cause) for cause, keys in kinds.items() for key in keys]
        problems += [Problem(join(split, key), f"is not in the pack: {cause}") for key, cause in dataset._rejected]
    return problems
