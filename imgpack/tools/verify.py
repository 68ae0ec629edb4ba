"""Checks every checksum of a pack, and whether it holds all of a source."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.cpus import usable_cpus
from imgpack.dataset import View
from imgpack.dataset.index import decode_key, field_column
from imgpack.dataset.manifest import INDEX_NAME, MANIFEST, REPLACING, SPLIT_NAMES, STAGING, WHOLE, Manifest
from imgpack.errors import DamagedError, ImgpackError, warn
from imgpack.fields import blob_fields
from imgpack.options import OpenOptions
from imgpack.packers.append import open_as_packed
from imgpack.packers.compare import compare
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar
from imgpack.readers.pack import read_index, read_manifests, unfinished
from imgpack.storage import Place, join
from imgpack.storage.remote.place import open_place

_FILES_AT_ONCE = 8  # more would only make a disk seek
_RANGE = np.dtype([("offset", np.int64), ("size", np.int64), ("crc", np.int64), ("row", np.int64)])


class Problem(NamedTuple):
    name: str  # of a file or a sample, after its split's
    cause: str


@dataclasses.dataclass
class Verification:
    samples: int = 0
    files: int = 0
    damaged_files: list[Problem] = dataclasses.field(default_factory=list)
    damaged_samples: list[Problem] = dataclasses.field(default_factory=list)
    differences: list[Problem] = dataclasses.field(default_factory=list)  # from the source


def verify(path: str, source: str | None, options: OpenOptions) -> Verification:
    """Reads each file once, from end to end, and goes on past any damage. `options` are for opening `source`."""
    place, result = open_place(path, options.storage_options), Verification()
    manifests = read_manifests(place)
    if place.size(REPLACING) is not None or (not manifests and STAGING in place.entries("")):
        raise unfinished(path)
    if not manifests:
        remedy = "Rebuild a lost one with `imgpack index`; check other data with `imgpack pack --dry-run`."
        raise ImgpackError(f"{path}: no {MANIFEST} here, so no checksums to verify. {remedy}")
    unlisted = [split for split in SPLIT_NAMES if WHOLE not in manifests and split not in manifests]
    lost = [split for split in unlisted if place.size(join(split, INDEX_NAME.format(0))) is not None]
    result.damaged_files += [Problem(join(split, MANIFEST), "is missing") for split in lost]
    indexes = {}
    with progress_bar("Verifying", sum(manifest.count for manifest in manifests.values()), None) as advance:
        for split, manifest in manifests.items():
            try:
                indexes[split] = read_index(place.under(split), manifest)
            except DamagedError:
                if source is not None:
                    raise
            _check_pack(place, split, manifest, indexes.get(split), result, advance)
    if source is not None:
        splits = open_as_packed(source, options, manifests)
        if any(x.fields for x in manifests.values()) and not any(view.fields for view in splits.values()):
            warn(f"{path}: its fields are not compared with {source}. Give the options that it was packed with.")
        result.differences = _differences(splits, manifests, indexes, options.labels is not None)
    return result


def _check_pack(
    place: Place, split: str, manifest: Manifest, index: pa.Table, result: Verification, advance: Callable[[int], None]
) -> None:
    """Without an index, only whole files can be checked."""
    rows_in, ranges = {}, np.zeros(0, _RANGE)
    if index is not None:
        fields = [field.name for field in blob_fields(manifest.fields)]
        ranges = np.concatenate([_ranges(index, field) for field in (None, *fields)])
        shards = index["shard"].to_numpy()[ranges["row"]]
        order = np.lexsort((ranges["offset"], shards))
        by_shard = np.split(order, np.searchsorted(shards[order], np.arange(1, len(manifest.shards))))
        rows_in = dict(zip(manifest.data_files, by_shard, strict=True))

    def check(name: str) -> tuple[str, np.ndarray]:
        rows, expected = rows_in.get(name, np.zeros(0, np.int64)), manifest.files[name]
        try:
            size, checksum, sound = _scan(place.pieces(join(split, name)), ranges[rows])
        except OSError as error:
            return "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})", rows
        finally:
            advance(len(np.unique(ranges["row"][rows])))
        if size != expected["size"]:
            cause = "truncated" if size < expected["size"] else "too long"
            return f"is {cause}: {size} bytes, not {expected['size']}", rows[~sound]
        return "" if checksum == expected["crc32c"] else "fails its checksum", rows[~sound]

    outcomes = ordered_map(check, manifest.files, min(usable_cpus(), _FILES_AT_ONCE))
    for name, (cause, rows) in zip(manifest.files, outcomes, strict=True):
        if cause:
            result.damaged_files.append(Problem(join(split, name), cause))
        keys = index["key"].take(np.unique(ranges["row"][rows])).to_pylist() if len(rows) else []
        result.damaged_samples += [Problem(join(split, decode_key(key)), f"is damaged in {name}") for key in keys]
    result.samples += manifest.count
    result.files += len(manifest.files) + 1


def _ranges(index: pa.Table, field: str | None) -> np.ndarray:
    """Of the images, or of a field's blobs."""
    columns = (index[field_column(field, name) if field else name].to_numpy() for name in ("offset", "size", "crc"))
    return np.rec.fromarrays([*columns, np.arange(len(index))], _RANGE)


def _scan(pieces: Iterable[bytes], ranges: np.ndarray) -> tuple[int, int, np.ndarray]:
    """The file's size and checksum, and which of `ranges`, which rise, are sound."""
    starts, ends = ranges["offset"], ranges["offset"] + ranges["size"]
    found, at, checksum = np.zeros(len(ranges), np.int64), 0, 0
    for piece in (memoryview(each) for each in pieces):
        touched = slice(np.searchsorted(ends, at, "right"), np.searchsorted(starts, at + len(piece)))
        spans = np.column_stack([np.maximum(starts[touched] - at, 0), ends[touched] - at, found[touched]])
        found[touched] = [crc32c(piece[start:end], so_far) for start, end, so_far in spans.tolist()]
        at, checksum = at + len(piece), crc32c(piece, checksum)
    return at, checksum, (found == ranges["crc"]) & (ends <= at)


def _differences(
    splits: dict[str, View], manifests: dict[str, Manifest], indexes: dict[str, pa.Table], with_labels: bool
) -> list[Problem]:
    """A key holds its class folder's name, so labels are compared only when they come from a table."""
    classes = max((manifest.classes for manifest in manifests.values()), key=len)
    if WHOLE in splits and WHOLE not in indexes:  # made with --split
        indexes = {WHOLE: pa.concat_tables(indexes.values(), promote_options="default")}
    problems = [Problem(name, "is a split that the source lacks") for name in indexes if name and name not in splits]
    for split, view in splits.items():
        if split not in indexes:
            problems.append(Problem(split, "is a split that the pack lacks"))
            continue
        if (with_labels or view.fields) and view.classes:
            view = view.with_classes(list(dict.fromkeys(classes + view.classes)))
        found = compare(view, indexes[split])
        kinds = {
            "is not in the pack": view.keys(found.new),
            "is no longer in the source": found.gone,
            "differs from the source": found.changed,
            "has another label or other extras in the source": found.relabelled if with_labels else [],
            "has other boxes, masks, captions or pairs in the source": found.annotated,
        }
        problems += [Problem(join(split, key), cause) for cause, keys in kinds.items() for key in keys]
        problems += [Problem(join(split, key), f"is not in the pack: {cause}") for key, cause in view.rejected]
    return problems
