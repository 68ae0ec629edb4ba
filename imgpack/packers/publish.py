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
from imgpack.packers.stored import read_manifests
from imgpack.storage.locks import LOCKS
from imgpack.storage.place import LocalPlace, Place, join

_EXTENDING = f"{STAGING}/extending.json"  # an append's journal: unlike REPLACING, it keeps no reader out
_JOURNALS = (REPLACING, _EXTENDING)


def check_writable(place: Place) -> None:
    if place.root.startswith(("http://", "https://")):
        raise ImgpackError(f"{place.root}: HTTP is read-only. Pack to a folder or an object store.")
    if isinstance(place, LocalPlace) and os.path.isfile(place.root):
        raise ImgpackError(f"{place.root}: a file is in the way. A pack is a directory; choose another name.")


def check_apart(folder: str, sources: Iterable[str]) -> None:
    """Refuse to write to, or clear, a folder that is part of a source."""

    def resolved(path: str) -> Path:
        return Path(path) if "://" in path else Path(path).expanduser().resolve()

    for source in sources:
        if resolved(folder).is_relative_to(resolved(source.removeprefix("file://"))):
            raise ImgpackError(f"{folder}: the destination is inside the source {source}. Choose a place outside it.")


def check_vacant(place: Place) -> None:
    for name in set(place.entries("")) - {STAGING, "lost+found"}:
        if name not in SPLIT_NAMES or set(place.entries(name)) - {STAGING}:
            raise ImgpackError(
                f"{place.root}: the destination exists. Choose another, add to its pack with --append, "
                "or replace its pack with --overwrite."
            )


def has_journal(place: Place) -> bool:
    return any(place.size(name) is not None for name in _JOURNALS)


def publish(place: Place, packs: dict[str, Staged], digest: str, append: bool) -> None:
    """Unless this is an append, `packs` replace all that were there, whatever their splits and formats."""
    before = read_manifests(place)
    owned = {join(split, name) for split, old in before.items() for name in (*old.files, MANIFEST)}
    moves = {join(split, name): at for split, pack in packs.items() for name, at in pack.staged_at.items()}
    for name in moves.keys() - owned:
        if place.size(name) is not None:
            raise ImgpackError(
                f"{place.path(name)}: no pack owns this file, so it is not replaced. "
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
    place.write(_EXTENDING if append else REPLACING, to_checked_json(journal))
    _carry_out(place, journal)


def finish_publishing(place: Place) -> dict[str, Any] | None:
    """Carry out the journal of a run that was interrupted, if there is one, and return it."""
    for name in _JOURNALS:
        if (data := place.read(name)) is not None:
            try:
                journal = from_checked_json(data, place.path(name))
                moves = journal["moves"] | journal["manifests"]
                if not all(map(is_inside, [*journal["withdrawn"], *journal["obsolete"], *moves, *moves.values()])):
                    raise ValueError("it names files elsewhere")
            except (ValueError, KeyError, TypeError) as error:
                message = f"{place.path(name)}: the journal is damaged. Pack again, to an empty destination."
                raise DamagedError(message) from error
            _carry_out(place, journal)
            return journal
    return None


def _carry_out(place: Place, journal: dict[str, Any]) -> None:
    placed = {name for name, staged in journal["manifests"].items() if place.size(staged) is None}
    place.remove(name for name in journal["withdrawn"] if name not in placed)
    for moves in (journal["moves"], journal["manifests"]):
        place.move((staged, name) for name, staged in moves.items())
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
