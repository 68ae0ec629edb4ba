"""Checks every checksum of a pack and its data files' structure, and whether it holds all of a source."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.cpus import usable_cpus
from imgpack.dataset import View
from imgpack.dataset.index import decode_key
from imgpack.dataset.manifest import INDEX_NAME, MANIFEST, REPLACING, SPLIT_NAMES, STAGING, WHOLE, Added, Manifest
from imgpack.errors import DamagedError, ImgpackError, warn
from imgpack.options import OpenOptions
from imgpack.packers.append import open_as_packed, with_packed_fields
from imgpack.packers.compare import compare
from imgpack.packers.proof import RANGE, checked_ranges, ranges_of, rows_by_shard, structure_fault
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar
from imgpack.readers.added import added_table
from imgpack.readers.pack import read_index, read_manifests, unfinished
from imgpack.storage import Place, join
from imgpack.storage.remote.place import open_place

_FILES_AT_ONCE = 8  # more would only make a disk seek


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
    """Reads each file from end to end, and goes on past any damage. `options` are for opening `source`."""
    place = open_place(path, options.storage_options)
    result = Verification()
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
        if any(manifest.fields for manifest in manifests.values()) and not any(view.fields for view in splits.values()):
            warn(f"{path}: its fields are not compared with {source}. Give the options that it was packed with.")
        result.differences = _differences(splits, manifests, indexes, options.labels is not None)
    return result


def _check_pack(
    place: Place, split: str, manifest: Manifest, index: pa.Table, result: Verification, advance: Callable[[int], None]
) -> None:
    """Without an index, only whole files can be checked."""
    rows_in = {} if index is None else rows_by_shard(index, manifest.data_files)

    def check(name: str) -> tuple[str, list[str]]:
        rows = index.take(rows_in[name]) if name in rows_in else None
        try:
            if added := next((each for each in manifest.added if each.data == name), None):
                return _check_added(place.under(split), manifest, added)
            return _check_file(place.under(split), manifest, name, rows)
        finally:
            advance(len(rows_in.get(name, ())))

    outcomes = ordered_map(check, manifest.files, min(usable_cpus(), _FILES_AT_ONCE))
    for name, (cause, keys) in zip(manifest.files, outcomes, strict=True):
        if cause:
            result.damaged_files.append(Problem(join(split, name), cause))
        result.damaged_samples += [Problem(join(split, key), f"is damaged in {name}") for key in keys]
    result.samples += manifest.count
    result.files += len(manifest.files) + 1


def _check_file(pack: Place, manifest: Manifest, name: str, rows: pa.Table | None) -> tuple[str, list[str]]:
    """Returns what is wrong with a file, and the keys of its damaged samples. A data file has its index `rows`."""
    ranges = np.zeros(0, RANGE) if rows is None else ranges_of(rows, manifest.fields)
    try:
        entry, is_sound = checked_ranges(pack.pieces(name), ranges)
        cause = _difference(entry, manifest.files[name])
    except OSError as error:
        is_sound = np.zeros(len(ranges), bool)
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
    if rows is None:
        return cause, []
    if not cause and (fault := structure_fault(pack, name, manifest.format, rows, manifest.fields)):
        cause = f"is not whole as {manifest.format}: {fault}"
    damaged_rows = np.unique(ranges["row"][~is_sound])
    return cause, list(map(decode_key, rows["key"].take(damaged_rows).to_pylist()))


def _check_added(pack: Place, manifest: Manifest, added: Added) -> tuple[str, list[str]]:
    """As `_check_file`, for the blobs of an added field."""
    name = str(added.data)
    try:
        table = added_table(pack, added, manifest.files[added.table]["crc32c"])
        ranges = np.rec.fromarrays([table[column].to_numpy() for column in RANGE.names or ()], RANGE)
        entry, is_sound = checked_ranges(pack.pieces(name), ranges)
    except (DamagedError, OSError):  # damage to the table is reported when that file is checked
        return _check_file(pack, manifest, name, None)
    return _difference(entry, manifest.files[name]), list(map(decode_key, table["key"].filter(~is_sound).to_pylist()))


def _difference(entry: dict[str, int], expected: dict[str, int]) -> str:
    if entry["size"] != expected["size"]:
        cause = "truncated" if entry["size"] < expected["size"] else "too long"
        return f"is {cause}: {entry['size']} bytes, not {expected['size']}"
    return "" if entry["crc32c"] == expected["crc32c"] else "fails its checksum"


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
        manifest = manifests.get(split) or next(iter(manifests.values()))
        ignored = [added.name for added in manifest.added]
        found = compare(with_packed_fields(view, manifest), indexes[split], ignored=ignored)
        kinds = {
            "is not in the pack": view.keys(found.new),
            "is no longer in the source": found.gone,
            "differs from the source": found.changed,
            "has another label or other extras in the source": found.relabelled if with_labels else [],
            "has other boxes, masks, captions, pairs or arrays in the source": found.annotated,
            "has other objects in the source than `imgpack edit` gave it": found.corrected,
        }
        problems += [Problem(join(split, key), cause) for cause, keys in kinds.items() for key in keys]
        problems += [Problem(join(split, key), f"is not in the pack: {cause}") for key, cause in view.rejected]
    return problems
