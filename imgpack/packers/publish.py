"""Turns finished shards into whole packs, and has those take their places.

Nothing outside the staging folders changes until a journal lists every step. The steps can be repeated, so
whoever finds a journal finishes it.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import manifest as manifests
from imgpack.dataset import name_some
from imgpack.dataset.index import (
    NUMBER_COLUMNS,
    ORIGINAL_SIZE,
    concatenated,
    field_columns,
    make_index,
    original_size_columns,
    write_index,
)
from imgpack.dataset.manifest import INDEX_NAME, MANIFEST, REJECTED, REPLACING, SPLIT_NAMES, Manifest
from imgpack.dataset.spill import taken_table
from imgpack.errors import DamagedError, ImgpackError
from imgpack.fields.mask_values import HeldValues, merged_values
from imgpack.images.doubts import Doubts
from imgpack.options import PackOptions
from imgpack.packers.dropped import Dropped, dropped_from
from imgpack.packers.formats import packer
from imgpack.packers.job import PackJob
from imgpack.packers.shard import Receipt, file_entries
from imgpack.packers.summary import PackSummary, rejected_csv, summarise
from imgpack.readers.labels.noted_maps import note_of_sources
from imgpack.readers.pack import read_index, read_manifests
from imgpack.storage import STAGING, LocalPlace, Place, is_relative_name, join, real_path
from imgpack.storage.locks import LOCKS

_EXTENDING = f"{STAGING}/extending.json"  # an append's journal: unlike REPLACING, it keeps no reader out
SHARES = f"{STAGING}/shares"  # a folder for each part's drafts of added fields
_JOURNALS = (REPLACING, _EXTENDING)


class Staged(NamedTuple):
    manifest: Manifest
    staged_at: dict[str, str]  # where each new file of the pack, and its manifest, now is in the place
    summary: PackSummary
    doubts: Doubts
    mask_values: HeldValues


def assemble(place: Place, job: PackJob, more_options: dict[str, Any]) -> Staged:
    """Add the index, the manifest and the format's own listings to a job's shards, still staged."""
    view = job.view
    options = job.options
    receipts = [_receipt(place, job, number) for number in range(len(job.shards))]
    rejected = sorted([*view.rejected, *(each for receipt in receipts for each in receipt.rejected)])
    job.check_rejections(rejected)
    receipts = [receipt for receipt in receipts if len(receipt.rows)]
    if not receipts and not job.earlier:
        raise ImgpackError(f"{view.path}: nothing could be packed ({name_some(rejected)}). Check the source.")

    noted = options.recorded() | more_options | view.bands.noted() | note_of_sources(view)
    if view.bands.chosen:
        noted["bands"] = list(view.bands.chosen)  # for an append to choose
    earlier = job.earlier or Manifest(options.format, [], noted, [], [], {}, {})
    new_shards = [{"data": receipt.data, "seek": receipt.seek, "count": len(receipt.rows)} for receipt in receipts]
    shards = earlier.shards + new_shards
    indexes = [INDEX_NAME.format(job.first_shard)] if receipts else []
    dropped = Dropped.read(place.under(job.split), job.earlier) if job.earlier else Dropped()
    dropped = dropped._replace(keys=list(dict.fromkeys([*dropped.keys, *dropped_from(view)])))
    listings = packer(options.format).describe(shards, job.split or "train") | dropped.files
    rewritten = sum(receipt.rewritten for receipt in receipts)
    added = Counter(rewritten=rewritten, unusual=sum(receipt.unusual for receipt in receipts))
    counts = {"rejected": len(rejected), "skipped": view.skipped.total()}
    counts |= {name: earlier.counts.get(name, 0) + count for name, count in added.items()}
    files = {name: entry for name, entry in earlier.files.items() if name != REJECTED}
    files |= {name: entry for receipt in receipts for name, entry in receipt.files.items()}
    staged_at = {name: join(job.stage, receipt.folder, name) for receipt in receipts for name in receipt.files}

    place.remove_tree(last := join(job.stage, "last"))
    with place.workspace(last) as folder:
        for name, content in (listings | ({REJECTED: rejected_csv(rejected)} if rejected else {})).items():
            (folder / name).write_bytes(content)
        for name in indexes:
            write_index(_merged_index(place, job, receipts, len(earlier.shards)), folder / name)
        files |= (entries := file_entries(folder))
        indexes = earlier.indexes + indexes
        manifest = Manifest(
            options.format,
            view.classes,
            earlier.options | dropped.options,
            shards,
            indexes,
            files,
            counts,
            view.fields.fields,
            earlier.added,
        )
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
    count = manifest.count - earlier.count
    size = sum(entry["size"] for entry in files.values())
    slow = sum((Counter(receipt.slow) for receipt in receipts), Counter[str]())
    others = {"skipped": dict(view.skipped), "earlier": earlier.count, "slow": dict(slow), **added}
    mask_values = merged_values(receipt.mask_values for receipt in receipts)
    summary = summarise(job, place.path(job.split), count, size, rejected, mask_values, **others)
    staged_at |= {name: join(last, name) for name in (*entries, MANIFEST)}
    return Staged(manifest, staged_at, summary, Doubts.of_all(receipt.doubts for receipt in receipts), mask_values)


def _receipt(place: Place, job: PackJob, number: int) -> Receipt:
    if receipt := Receipt.load(place, job, number):
        return receipt
    remedy = "Check that every machine sees this destination, then run the command again without --part"
    cause = f"shard {number} is missing or incomplete"
    raise ImgpackError(f"{place.path(job.stage)}: {cause}. {remedy}; it keeps the finished shards.")


def _merged_index(place: Place, job: PackJob, receipts: list[Receipt], first_shard: int) -> pa.Table:
    view = job.view
    rows = concatenated(receipt.rows for receipt in receipts)
    shards = np.arange(first_shard, first_shard + len(receipts), dtype=np.int32)
    rows = rows.append_column("shard", [shards.repeat([len(receipt.rows) for receipt in receipts])])
    order = np.argsort(rows["position"].to_numpy())
    kept = view.subset(rows["position"].to_numpy()[order])
    rows = taken_table(rows, order)
    columns = {name: rows[name] for name in NUMBER_COLUMNS}
    for name in field_columns(view.fields.fields):
        columns[name] = rows["shard" if name.endswith(":shard") else name]
    columns |= original_size_columns(rows)
    if job.earlier and original_size_columns(read_index(place.under(job.split), job.earlier)):
        columns |= {name: rows[name] for name in ORIGINAL_SIZE}  # earlier releases need all index files alike
    return make_index(kept.column("key"), kept.labels, kept.column("extras"), **columns)


def check_writable(place: Place) -> None:
    if place.root.startswith(("http://", "https://")):
        raise ImgpackError(f"{place.root}: HTTP is read-only. Pack to a folder or an object store.")
    if isinstance(place, LocalPlace) and os.path.isfile(place.root):
        raise ImgpackError(f"{place.root}: a file is in the way. A pack is a directory; choose another name.")


def check_apart(targets: Iterable[str], sources: Iterable[str]) -> None:
    """Refuse to write to, or remove, anything that is a source or lies in one."""
    named = {real_path(source): source for source in sources}
    for target in targets:
        place = real_path(target)
        if source := next((named[path] for path in (place, *place.parents) if path in named), None):
            raise ImgpackError(f"{target}: the destination is inside the source {source}. Choose a place outside it.")


def check_vacant(place: Place) -> None:
    for name in set(place.entries("")) - {STAGING, "lost+found"}:
        if name not in SPLIT_NAMES or set(place.entries(name)) - {STAGING}:
            remedy = "Choose another, add to its pack with --append, or replace its pack with --overwrite."
            raise ImgpackError(f"{place.root}: the destination exists. {remedy}")


def check_may_write(place: Place, options: PackOptions) -> None:
    """Checks the destination before the lock is taken, since the lock is the first thing written there."""
    check_writable(place)
    if not (options.overwrite or has_journal(place) or (options.append and read_manifests(place))):
        check_vacant(place)
    if options.append:
        check_no_shares(place)


def check_no_shares(place: Place) -> None:
    """Refuses to write while an edit with `part` is unfinished.

    Any other writer would discard the finished parts, and the edit would then wait for them for ever.
    """
    for pack in map(place.under, ("", *SPLIT_NAMES)):
        if pack.entries(SHARES):
            remedy = f"Run the other parts, or give those shares up by removing {pack.path(STAGING)}"
            raise ImgpackError(f"{pack.root}: some parts of an edit have handed in their shares. {remedy}.")


def has_journal(place: Place) -> bool:
    return any(place.size(name) is not None for name in _JOURNALS)


def publish(place: Place, packs: dict[str, Staged], digest: str, append: bool, is_edit: bool = False) -> None:
    """Unless this is an append, `packs` replace all that were there, whatever their splits and formats."""
    before = read_manifests(place)
    owned = {join(split, name) for split, old in before.items() for name in (*old.files, MANIFEST)}
    moves = {join(split, name): at for split, pack in packs.items() for name, at in pack.staged_at.items()}
    for name in moves.keys() - owned:
        if place.size(name) is not None:
            cause = "no pack owns this file, so it is not replaced"
            raise ImgpackError(f"{place.path(name)}: {cause}. Move it away and run the same command again.")
    for pack in packs.values():
        _check_staged(place, pack)
    wanted = {join(split, name) for split, pack in packs.items() for name in (*pack.manifest.files, MANIFEST)}
    last = {join(split, MANIFEST): moves.pop(join(split, MANIFEST)) for split in packs}
    journal = {
        "digest": digest,
        "is_edit": is_edit,  # then readers need not wait for it
        "withdrawn": [] if append else [join(split, MANIFEST) for split in before],
        "obsolete": sorted(owned - wanted),
        "moves": moves,
        "manifests": last,
        "summaries": {split: dataclasses.asdict(pack.summary) for split, pack in packs.items()},
    }
    with _moving(place, moves) as move_files:  # if that fails, the old packs have not been touched
        place.write(_EXTENDING if append else REPLACING, manifests.to_checked_json(journal))
        _carry_out(place, journal, move_files)


def _check_staged(place: Place, pack: Staged) -> None:
    """Checks the staged files' sizes. Shards for a URL were read back on the local disk, before their upload."""
    sizes = place.sizes(list(pack.staged_at.values()))
    for name, staged in pack.staged_at.items():
        written = len(pack.manifest.to_bytes()) if name == MANIFEST else pack.manifest.files[name]["size"]
        if sizes[staged] != written:
            cause = "this new file is missing or incomplete, so nothing was published or removed"
            raise ImgpackError(f"{place.path(staged)}: {cause}. Check the storage, then run the command again.")


def finish_publishing(place: Place) -> dict[str, Any] | None:
    """Carry out the journal of a run that was interrupted, if there is one, and return it."""
    for name in _JOURNALS:
        if (data := place.read(name)) is not None:
            try:
                journal = manifests.from_checked_json(data, place.path(name))
                moves = journal["moves"] | journal["manifests"]
                names = [*journal["withdrawn"], *journal["obsolete"], *moves, *moves.values()]
                if not all(map(is_relative_name, names)):
                    raise ValueError("it names files elsewhere")
            except (ValueError, KeyError, TypeError) as error:
                message = f"{place.path(name)}: the journal is damaged. Pack again, to an empty destination."
                raise DamagedError(message) from error
            with _moving(place, journal["moves"]) as move_files:
                _carry_out(place, journal, move_files)
            return journal
    return None


def _moving(place: Place, staged_at: dict[str, str]) -> AbstractContextManager[Callable[[], None]]:
    return place.moving({staged: name for name, staged in staged_at.items()})


def _carry_out(place: Place, journal: dict[str, Any], move_files: Callable[[], None]) -> None:
    placed = {name for name, staged in journal["manifests"].items() if place.size(staged) is None}
    place.remove(name for name in journal["withdrawn"] if name not in placed)
    move_files()
    with _moving(place, journal["manifests"]) as move_manifests:
        move_manifests()
    place.remove(journal["obsolete"])
    for folder in sorted({str(up) for name in journal["obsolete"] for up in PurePosixPath(name).parents})[::-1]:
        place.remove_if_empty(folder)
    discard_work(place)
    place.remove(_JOURNALS)


def discard_work(place: Place) -> None:
    """Remove all that is staged, but for the locks and any journal."""
    for name in sorted(place.entries(STAGING), reverse=True):  # the shards before the note of whose they are
        if join(STAGING, name) not in (LOCKS, *_JOURNALS):
            place.remove_tree(join(STAGING, name))
    for split in SPLIT_NAMES:
        if STAGING in place.entries(split):  # not its locks, which would be those of a run aimed at that folder
            place.remove_tree(join(split, STAGING, "work"))
            place.remove_if_empty(join(split, STAGING))
            place.remove_if_empty(split)
