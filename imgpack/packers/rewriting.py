"""Stages a changed pack: new shards where samples changed, from their stored bytes, and a new index for all."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import pyarrow as pa

from imgpack.dataset import Contents, Source, View
from imgpack.dataset.index import (
    FIELDS_CRC,
    NUMBER_COLUMNS,
    column_type,
    field_column,
    field_columns,
    make_index,
    original_size_columns,
    write_index,
)
from imgpack.dataset.manifest import INDEX_NAME, MANIFEST, SEEK_NAME, Manifest, shard_number
from imgpack.fields import Pair
from imgpack.images import Facts
from imgpack.images.doubts import Doubts, Look
from imgpack.images.examine import Examined
from imgpack.layouts.meta import Meta
from imgpack.packers.changes import Change
from imgpack.packers.compare import REANNOTATED, fields_checksum, marked_as_edited
from imgpack.packers.dropped import Dropped
from imgpack.packers.formats import ShardInfo, packer
from imgpack.packers.positions import Positions
from imgpack.packers.prepare import Prepared, packed_sample
from imgpack.packers.publish import Staged
from imgpack.packers.shard import Receipt, file_entries, proven_entries, write_shard
from imgpack.packers.summary import PackSummary
from imgpack.readers.labels.noted_maps import WHEN_EDITED, note_of_maps, noted_maps
from imgpack.storage import STAGING, Place, join

_OF_PLACES = ("offset", "size", "crc")  # the ends of the names of the columns that a new shard changes


def changed_shards(change: Change, manifest: Manifest) -> list[int]:
    """The shards that must be rewritten, as indices into the manifest's list."""
    before = change.before.labels_at(slice(0))
    after = change.after.labels_at(slice(0))
    has_new_classes = change.before.classes != change.after.classes and packer(manifest.format).shards_share_classes
    is_renumbered = after.classes[: len(before.classes)] != before.classes
    if has_new_classes or is_renumbered or change.has_mapped_fields or before.width != after.width:
        return list(range(len(manifest.shards)))
    is_touched = change.is_dropped | change.is_relabelled | change.has_new_extras | change.is_reannotated
    shards = change.before.values("shard")
    is_emptied = np.bincount(shards[~change.is_dropped], minlength=len(manifest.shards)) == 0
    heir = [int(is_emptied.argmin())] if is_emptied[0] else []  # the first shard may be alone in listing the classes
    return sorted({*shards[is_touched].tolist(), *heir})


def stage(place: Place, split: str, change: Change, manifest: Manifest, advance: Callable[[int], None]) -> Staged:
    view = change.after
    numbers = change.after.values("shard")
    shards = dict(enumerate(manifest.shards))
    files = {name: entry for name, entry in manifest.files.items() if name not in manifest.indexes}
    columns = {name: _old_column(view, name) for name in (*NUMBER_COLUMNS, *field_columns(view.fields.fields))}
    columns |= original_size_columns(view.source.index)
    columns |= {field_column(name): values for name, values in view.fields.values.items()}
    positions = Positions(place.under(split), manifest, change.before)
    places = {name: np.asarray(values).copy() for name, values in columns.items() if name.endswith(_OF_PLACES)}
    staged_at: dict[str, str] = {}
    for number in changed_shards(change, manifest):
        old = shards.pop(number)
        indices = np.flatnonzero((numbers == number) & ~change.is_dropped)
        stem = old["data"].rpartition(".")[0]  # which the format's own index of the shard has too
        files = {
            name: entry for name, entry in files.items() if name != old["seek"] and not name.startswith(f"{stem}.")
        }
        if len(indices) == 0:
            continue
        indices = indices[np.argsort(view.values("offset", indices))]
        receipt = _rewrite(place, split, manifest, number, change, indices, positions, advance)
        shards[number] = {"data": receipt.data, "seek": receipt.seek, "count": len(indices)}
        files |= receipt.files
        staged_at |= {name: join(receipt.folder, name) for name in receipt.files}
        for name, values in places.items():
            values[indices] = receipt.rows[name].to_numpy()
    columns |= places | {name: np.searchsorted(sorted(shards), numbers) for name in columns if name.endswith("shard")}
    index = make_index(view.column("key"), view.labels, view.column("extras"), **columns).filter(~change.is_dropped)
    kept = [shards[number] for number in sorted(shards)]
    indexes = [INDEX_NAME.format(0)]
    edited = dataclasses.replace(manifest, classes=view.classes, shards=kept, indexes=indexes, files=files)
    earlier = Dropped.read(place.under(split), manifest)
    keys = view.keys(np.flatnonzero(change.is_dropped))
    dropped = Dropped([*earlier.keys, *keys], earlier.gaps + len(keys))
    edited.options = manifest.options | dropped.options
    edited.fields = view.fields.fields
    if left_out := edited.options.get("drop_fields"):  # an append must not drop what the edit has brought back
        edited.options["drop_fields"] = [name for name in left_out if name not in view.fields.parts]
    if change.class_map:
        edited.options |= note_of_maps([*noted_maps(manifest, WHEN_EDITED), change.class_map], WHEN_EDITED)
    staged_at |= _stage_listings(place, split, edited, index, dropped)
    summary = PackSummary(place.path(split), edited.format, edited.count, edited.classes, 0, [])
    return Staged(edited, staged_at, summary, Doubts(), {})


def _old_column(view: View, name: str) -> pa.ChunkedArray | np.ndarray:
    """A column of the old index. A new field gets zeros, which are filled in as the shards are written."""
    return view.column(name) if name in view.source.index.column_names else np.zeros(len(view), column_type(name))


def _rewrite(
    place: Place,
    split: str,
    manifest: Manifest,
    number: int,
    change: Change,
    indices: np.ndarray,
    positions: Positions,
    advance: Callable[[int], None],
) -> Receipt:
    """Writes one shard anew. `indices` are the samples that stay in it, in the stored order."""
    view = change.after.subset(indices)
    name = manifest.data_files[number]
    receipt = Receipt("", join(split, STAGING, "work", str(number)), name, SEEK_NAME.format(shard_number(name)))
    first = sum(shard["count"] for shard in manifest.shards[:number])
    labels = dataclasses.replace(view.labels_at(slice(0)).dense(), classes=view.classes)

    def samples() -> Iterator[Prepared]:
        for task in view.in_tasks(np.arange(len(view))):
            yield from _as_stored(view.subset(task), positions, change)
            advance(len(task))

    place.remove_tree(receipt.folder)
    with place.workspace(receipt.folder) as folder:
        info = ShardInfo(labels, len(view), first, view.fields.fields, bool(manifest.bands))
        write_shard(manifest.format, info, samples(), folder, receipt)
        receipt.files = proven_entries(folder, manifest.format, receipt, view)
    return receipt


def _stage_listings(place: Place, split: str, manifest: Manifest, index: pa.Table, dropped: Dropped) -> dict[str, str]:
    """Stages the index, the format's own lists of shards, and the manifest, which gains entries for those files."""
    place.remove_tree(last := join(split, STAGING, "work", "last"))
    with place.workspace(last) as folder:
        listings = packer(manifest.format).describe(manifest.shards, split or "train") | dropped.files
        for name, content in listings.items():
            (folder / name).write_bytes(content)
        write_index(index, folder / manifest.indexes[0])
        manifest.files |= (entries := file_entries(folder))
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
    return {name: join(last, name) for name in (*entries, MANIFEST)}


def _as_stored(view: View, positions: Positions, change: Change) -> Iterator[Prepared]:
    """Yields the samples with their stored bytes, which are checked against their checksums but not decoded."""
    rows = view.rows()
    store = view.fields
    labels = view.labels
    images = _pictures(view.source, rows)
    contents = store.contents(rows)
    pairs = {
        field.name: _pictures(store.blobs[field.name].source, rows) for field in store.fields if isinstance(field, Pair)
    }
    noted = {name: view.values(name).tolist() for name in ("crc", "source_size", "source_crc", FIELDS_CRC)}
    noted[FIELDS_CRC] = np.where(change.is_reannotated[rows], REANNOTATED, noted[FIELDS_CRC]).tolist()
    if change.has_mapped_contents:
        noted[FIELDS_CRC] = _edited_checksums(change, rows, contents, noted[FIELDS_CRC])
    original_sizes = view.original_sizes()
    bands = view.bands.noted()
    described = zip(view.source.read(rows), view.keys(), labels.each(), view.extras(np.arange(len(view))), strict=True)
    for at, (data, key, label, extras) in enumerate(described):
        checksum, source_size, source_crc, fields_crc = (values[at] for values in noted.values())
        source = None if (source_size, source_crc) == (len(data), checksum) else (source_size, source_crc)
        position = positions.of(rows[at])
        meta = Meta(key, position, label, labels.class_name(label), extras, source, None, original_sizes[at], bands)
        sample = packed_sample(bytes(data), images[at].facts, meta, store.fields, contents[at], fields_crc)
        its_pairs = {name: found[at] for name, found in pairs.items()}
        yield Prepared(sample, checksum, source_size, source_crc, images[at].seek, True, "", Look(), its_pairs, {})


def _edited_checksums(change: Change, rows: np.ndarray, contents: list[Contents], noted: list[int]) -> list[int]:
    """What an append expects of the source's fields, now that they have been mapped."""
    before = change.before_map.fields
    checksums = []
    for old, new, of_source in zip(before.contents(rows), contents, noted, strict=True):
        if fields_checksum(before.fields, old) == of_source:
            checksums.append(fields_checksum(change.after.fields.fields, new))
        else:  # packing shrank or turned them, so the source's will not map to these bytes
            checksums.append(marked_as_edited(of_source))
    return checksums


def _pictures(source: Source, rows: np.ndarray) -> list[Examined]:
    facts = cast(np.ndarray, source.facts(rows)).tolist()
    return [Examined(Facts(*each), bytes(seek)) for each, seek in zip(facts, source.seek_records(rows), strict=True)]
