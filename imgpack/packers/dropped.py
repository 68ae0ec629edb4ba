"""The record of the samples that edits removed. It follows a pack through merges, and outlives its manifest."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from imgpack.dataset import View
from imgpack.dataset.index import decode_key, encode_key
from imgpack.dataset.joined import JoinedSource
from imgpack.dataset.manifest import DROPPED, DROPPED_FILE, Manifest, from_checked_json, to_checked_json
from imgpack.readers.join import renamed_key
from imgpack.storage import Place


class Dropped(NamedTuple):
    keys: Sequence[str] = ()
    gaps: int = 0  # how many were dropped from this pack itself, leaving gaps in its data files' positions

    @classmethod
    def read(cls, place: Place, manifest: Manifest | None = None) -> "Dropped":
        """Reads the record's own file. A pack that an earlier release edited has only the manifest's list."""
        keys = manifest.options.get(DROPPED, []) if manifest else []
        with contextlib.suppress(ValueError, KeyError):
            content = from_checked_json(place.read(DROPPED_FILE) or b"", place.path(DROPPED_FILE))
            return cls(keys if manifest else content["keys"], content["gaps"])
        return cls(keys, len(keys))

    @property
    def options(self) -> dict[str, list[str]]:
        """The entry for the manifest's options."""
        return {DROPPED: list(self.keys)} if self.keys else {}

    @property
    def files(self) -> dict[str, bytes]:
        return {DROPPED_FILE: to_checked_json(self._asdict())} if self.keys else {}


def dropped_from(view: View) -> list[str]:
    """The keys that edits dropped from the packs that this view reads."""
    if isinstance(view.source, JoinedSource):
        return _dropped_from_join(view.source)
    return view.source.manifest.options.get(DROPPED, []) if view.source.manifest else []


def _dropped_from_join(source: JoinedSource) -> list[str]:
    """The further keys that the join would have if nothing had been dropped. A join renames repeated keys."""
    dropped = [list(map(encode_key, dropped_from(part))) for part in source.parts]
    concerned = set[bytes]().union(*dropped)
    if not concerned:
        return []
    with_dropped: set[bytes] = set()
    for number, part in enumerate(source.parts):
        kept = concerned.intersection(part.column("key").to_pylist())
        for key in sorted(kept.union(dropped[number])):
            with_dropped.add(renamed_key(key, number, with_dropped) if key in with_dropped else key)
    return list(map(decode_key, sorted(with_dropped.difference(source.index["key"].to_pylist()))))
