"""What may be written where, and how staged packs take their places.

Nothing outside the staging folders changes until a journal lists every step. The steps can be repeated, so
whoever finds a journal finishes it.
"""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from imgpack.dataset.manifest import (
    MANIFEST,
    REPLACING,
    SPLIT_NAMES,
    STAGING,
    from_checked_json,
    is_inside,
    to_checked_json,
)
from imgpack.errors import DamagedError, ImgpackError
from imgpack.packers.assemble import Staged
from imgpack.packers.locks import LOCKS
from imgpack.packers.store import LocalStore, Store, join
from imgpack.packers.stored import read_manifests

_EXTENDING = f"{STAGING}/extending.json"  # an append's journal: unlike REPLACING, it keeps no reader out
_JOURNALS = (REPLACING, _EXTENDING)


def check_writable(store: Store) -> None:
    if store.root.startswith(("http://", "https://")):
        raise ImgpackError(f"{store.root}: HTTP is read-only. Pack to a folder or an object store.")
    if isinstance(store, LocalStore) and os.path.isfile(store.root):
        raise ImgpackError(f"{store.root}: a file is in the way. A pack is a directory; choose another name.")


def check_apart(folder: str, sources: Iterable[str]) -> None:
    """Refuse to write to, or clear, a folder that is part of a source."""

    def resolved(path: str) -> Path:
        return Path(path) if "://" in path else Path(path).expanduser().resolve()

    for source in sources:
        if resolved(folder).is_relative_to(resolved(source.removeprefix("file://"))):
            raise ImgpackError(f"{folder}: the destination is inside the source {source}. Choose a place outside it.")


def check_vacant(store: Store) -> None:
    for name in set(store.entries("")) - {STAGING, "lost+found"}:
        if name not in SPLIT_NAMES or set(store.entries(name)) - {STAGING}:
            raise ImgpackError(
                f"{store.root}: the destination exists. Choose another, add to its pack with --append, "
                "or replace its pack with --overwrite."
            )


def has_journal(store: Store) -> bool:
    return any(store.size(name) is not None for name in _JOURNALS)


def publish(store: Store, packs: dict[str, Staged], digest: str, append: bool) -> None:
    """Unless this is an append, `packs` replace all that were there, whatever their splits and formats."""
    before = read_manifests(store)
    owned = {join(split, name) for split, old in before.items() for name in (*old.files, MANIFEST)}
    moves = {join(split, name): place for split, pack in packs.items() for name, place in pack.places.items()}
    for name in moves.keys() - owned:
        if store.size(name) is not None:
            raise ImgpackError(
                f"{store.path(name)}: no pack owns this file, so it is not replaced. "
                "Move it away and run the same command again."
            )
    wanted = {join(split, name) for split, pack in packs.items() for name in (*pack.manifest.files, MANIFEST)}
    manifests = {join(split, MANIFEST): moves.pop(join(split, MANIFEST)) for split in packs}
    journal = {
        "digest": digest,
        "withdrawn": [] if append else [join(split, MANIFEST) for split in before],
        "obsolete": sorted(owned - wanted),
        "moves": moves,
        "manifests": manifests,
        "summaries": {split: dataclasses.asdict(pack.summary) for split, pack in packs.items()},
    }
    store.write(_EXTENDING if append else REPLACING, to_checked_json(journal))
    _carry_out(store, journal)


def finish_publishing(store: Store) -> dict[str, Any] | None:
    """Carry out the journal of a run that was interrupted, if there is one, and return it."""
    for name in _JOURNALS:
        if (data := store.read(name)) is not None:
            try:
                journal = from_checked_json(data, store.path(name))
                moves = journal["moves"] | journal["manifests"]
                if not all(map(is_inside, [*journal["withdrawn"], *journal["obsolete"], *moves, *moves.values()])):
                    raise ValueError("it names files elsewhere")
            except (ValueError, KeyError, TypeError) as error:
                message = f"{store.path(name)}: the journal is damaged. Pack again, to an empty destination."
                raise DamagedError(message) from error
            _carry_out(store, journal)
            return journal
    return None


def _carry_out(store: Store, journal: dict[str, Any]) -> None:
    placed = {name for name, staged in journal["manifests"].items() if store.size(staged) is None}
    store.remove(name for name in journal["withdrawn"] if name not in placed)
    for moves in (journal["moves"], journal["manifests"]):
        store.move((staged, name) for name, staged in moves.items())
    store.remove(journal["obsolete"])
    for folder in sorted({str(up) for name in journal["obsolete"] for up in PurePosixPath(name).parents})[::-1]:
        store.remove_if_empty(folder)
    discard_work(store)
    store.remove(_JOURNALS)


def discard_work(store: Store) -> None:
    """Remove all that is staged, but for the locks and any journal."""
    for name in sorted(store.entries(STAGING), reverse=True):  # the shards before the note of whose they are
        if join(STAGING, name) not in (LOCKS, *_JOURNALS):
            store.remove_tree(join(STAGING, name))
    for split in SPLIT_NAMES:
        if STAGING in store.entries(split):  # not its locks, which would be those of a run aimed at that folder
            store.remove_tree(join(split, STAGING, "work"))
            store.remove_if_empty(join(split, STAGING))
            store.remove_if_empty(split)
