"""Reads a pack whose edit was interrupted as if the edit had finished, and writes nothing.

An edit writes its journal once all its files are staged. Each file is then either still staged, or already moved.
"""

import contextlib
import dataclasses

from imgpack.dataset.manifest import MANIFEST, REPLACING, SPLIT_NAMES, WHOLE, Manifest, from_checked_json
from imgpack.storage import Place, join
from imgpack.storage.remote.failures import DeniedError


def half_edited(place: Place) -> dict[str, Manifest]:
    """Returns the new manifests by split, if this pack or its parent folder is being edited. Otherwise it is empty."""
    outer, name = place.parent()
    if name in SPLIT_NAMES and (manifest := _journalled(outer).get(name)):
        return {WHOLE: manifest}
    return _journalled(place)


def _journalled(place: Place) -> dict[str, Manifest]:
    journal = {}
    with contextlib.suppress(DeniedError, ValueError, OSError):  # then it is not known to be an edit
        journal = from_checked_json(place.read(REPLACING) or b"", place.path(REPLACING))
    splits = [split for split in (WHOLE, *SPLIT_NAMES) if join(split, MANIFEST) in journal.get("manifests", ())]
    moves = journal.get("moves", {}) | journal.get("manifests", {})
    return {split: _through(place, split, moves) for split in splits if journal.get("is_edit")}


def _through(place: Place, split: str, moves: dict[str, str]) -> Manifest:
    def where(name: str) -> str:
        staged = moves.get(join(split, name))
        return staged.removeprefix(split and f"{split}/") if staged and place.size(staged) is not None else name

    path = join(split, where(MANIFEST))
    manifest = Manifest.parse(place.read(path) or b"", place.path(path))
    names = {name: where(name) for name in manifest.files}
    shards = [shard | {"data": names[shard["data"]], "seek": names.get(shard["seek"])} for shard in manifest.shards]
    files = {names[name]: entry for name, entry in manifest.files.items()}
    indexes = [names[name] for name in manifest.indexes]
    added = [
        dataclasses.replace(old, table=names[old.table], data=old.data and names[old.data]) for old in manifest.added
    ]
    moved = dataclasses.replace(manifest, shards=shards, indexes=indexes, files=files, added=added)
    return Manifest.parse(moved.to_bytes(), place.path(REPLACING))  # parsing refuses names outside the pack
