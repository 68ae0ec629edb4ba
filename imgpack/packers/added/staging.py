"""Merges drafts and earlier values into the files that a pack gets, in the order of its samples."""

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imgpack.dataset import View
from imgpack.dataset.manifest import ADDED_NAME, MANIFEST, STAGING, Added, shard_number
from imgpack.errors import ImageError, ImgpackError, counted
from imgpack.fields import Array, Field
from imgpack.images.doubts import Doubts
from imgpack.packers.added.files import AddedWriter, Values, Written, moved
from imgpack.packers.publish import Staged
from imgpack.packers.summary import PackSummary
from imgpack.storage import LocalPlace, Place, join

# How much is copied at a time.
_PIECE_BYTES = 8 << 20
_PIECE_ROWS = 4096

_SAME_ARRAY = 0.02  # of the largest value: two GPUs, or two sizes of batch, do not round alike


class Revision:
    """The added fields that one pack will have after an edit. `view` has what its shards hold."""

    def __init__(self, place: Place, split: str, view: View, folder: Path) -> None:
        """New files go in `folder`."""
        assert view.source.manifest
        self.manifest = dataclasses.replace(view.source.manifest, files=dict(view.source.manifest.files))
        self.new_files: list[str] = []
        self._pack = place.under(split)
        self._view = view
        self._folder = folder
        taken = (shard_number(added.table) for added in self.manifest.added)
        self._stems = map(ADDED_NAME.format, itertools.count(max(taken, default=-1) + 1))

    def added(self, name: str) -> Added | None:
        return next((each for each in self.manifest.added if each.name == name), None)

    def earlier_values(self, name: str) -> Values | None:
        """The field's current values: those that an edit added, or else those in the shards."""
        view = self._view
        in_extras = Values(view.rows(), None, lambda rows: [extras.get(name) for extras in view.extras(rows)])
        if added := self.added(name):
            if added.kind == "removed":
                return None
            beside = Written(added, {file: self.manifest.files[file] for file in added.files}).values(self._pack)
            if added.field or added.count == len(view):
                return beside
            # Samples that were appended later have a column's values among their own extras.
            owners = np.where(view.rows() < added.count, 0, 1)
            return in_extras._replace(contents=lambda rows: _gathered([beside, in_extras], owners[rows], rows))
        if field := next((field for field in view.fields.fields if field.name == name), None):
            return values_of(view, field)
        return in_extras if self._has_extra(name) else None

    def add(self, name: str, drafts: Sequence[tuple[Place, Written]]) -> None:
        """Each draft comes with the place of its files. One that has all samples in their order is not copied."""
        values = [written.values(place) for place, written in drafts]
        place, written = drafts[0]
        is_final = len(values) == 1 and np.array_equal(values[0].rows, self._view.rows())
        is_on_this_disk = place.root.startswith(str(self._folder))
        if is_final and written.added.data and is_on_this_disk and isinstance(place, LocalPlace):
            self.take(moved(written, place, self._folder, next(self._stems)))
        else:
            self.merge(name, values)

    def merge(self, name: str, drafts: Sequence[Values]) -> None:
        """Samples that the drafts do not name keep their earlier values."""
        keys = self._view.column("key")
        sources = list(drafts)
        (owners, places) = self._first_given(name, drafts, len(keys))
        if (owners < 0).any() and (earlier := self.earlier_values(name)):
            is_kept = owners[earlier.rows] < 0
            owners[earlier.rows[is_kept]] = len(sources)
            places[earlier.rows[is_kept]] = np.flatnonzero(is_kept)
            sources.append(earlier)
        field = self._shared_field(name, sources)
        if field and (lacking := np.flatnonzero(owners < 0)).size:
            (key,) = self._view.keys(lacking[:1])
            cause = f"{name!r} is not given for {counted(len(lacking), 'sample')}, such as {key!r}"
            remedy = "Give a value for each. If several ranks each give a share, tell each its part, such as '1/8'"
            raise ImgpackError(f"{self._pack.root}: {cause}, so nothing was changed. {remedy}.")
        with self._writing(name, field, keys) as writer:
            for rows in _pieces(len(keys), max(source.usual_size for source in sources)):
                writer.write(rows, _gathered(sources, owners[rows], places[rows]))

    def rewrite(self, name: str, values: Values, is_kept: np.ndarray) -> None:
        """For an edit that drops samples or maps classes. `values` are for the pack's first samples."""
        kept = np.flatnonzero(is_kept[: len(values.rows)])
        with self._writing(name, values.field, self._view.column("key").filter(is_kept)) as writer:
            for rows in _pieces(len(kept), values.usual_size):
                writer.write(rows, values.contents(kept[rows]))

    def remove(self, name: str) -> bool:
        """Returns whether there was anything of that name. What the shards hold is only hidden."""
        added = self.added(name)
        is_in_shards = name in self._view.fields.parts or self._has_extra(name)
        if added and added.kind == "removed":
            return False
        self._forget(name)
        if is_in_shards:
            writer = AddedWriter(self._folder, next(self._stems), name, None)
            self.take(writer.finish(self._view.column("key"), is_removal=True))
        return bool(added) or is_in_shards

    def take(self, written: Written) -> None:
        """Adds a field whose files are in the folder. It replaces any field of its name, at the same position."""
        manifest = self.manifest
        name = written.added.name
        at = next((at for at, each in enumerate(manifest.added) if each.name == name), len(manifest.added))
        self._forget(name)
        manifest.added = [*manifest.added[:at], written.added, *manifest.added[at:]]
        manifest.files |= written.entries
        self.new_files += written.entries

    def _forget(self, name: str) -> None:
        if added := self.added(name):
            self.manifest.added = [each for each in self.manifest.added if each is not added]
            self.manifest.files = {
                file: entry for file, entry in self.manifest.files.items() if file not in added.files
            }

    @contextlib.contextmanager
    def _writing(self, name: str, field: Field | None, keys: pa.ChunkedArray) -> Iterator[AddedWriter]:
        with contextlib.closing(AddedWriter(self._folder, next(self._stems), name, field)) as writer:
            yield writer
            self.take(writer.finish(keys))

    def _has_extra(self, name: str) -> bool:
        mentions = pc.match_substring(self._view.column("extras"), f"{json.dumps(name)}:").fill_null(False)
        return any(name in self._view.extras(np.array([row]))[0] for row in np.flatnonzero(mentions.to_numpy()))

    def _shared_field(self, name: str, sources: list[Values]) -> Field | None:
        fields: list[Any] = [source.field for source in sources]
        try:
            if len(set(map(type, fields))) > 1:
                raise ImageError("they are of another kind than the others")
            return functools.reduce(Array.widened, fields) if isinstance(fields[0], Array) else fields[0]
        except ImageError as error:
            cause = f"some values of {name!r} do not go with those of the other samples: {error}"
            raise ImgpackError(f"{self._pack.root}: {cause}. Give new ones for all samples.") from error

    def _first_given(self, name: str, drafts: Sequence[Values], count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, the first draft that has it (or -1) and its index there. Repeats must have equal values."""
        owners = np.full(count, -1, np.int32)
        places = np.zeros(count, np.int64)
        for number, draft in reversed(list(enumerate(drafts))):
            rows, firsts = np.unique(draft.rows, return_index=True)
            owners[rows] = number
            places[rows] = firsts
        for number, draft in enumerate(drafts):
            again = np.flatnonzero((owners[draft.rows] != number) | (places[draft.rows] != np.arange(len(draft.rows))))
            for part in _pieces(len(again), draft.usual_size):
                rows = draft.rows[again[part]]
                pairs = zip(
                    rows, _gathered(drafts, owners[rows], places[rows]), draft.contents(again[part]), strict=True
                )
                if differing := [row for row, first, second in pairs if not _agree(draft.field, first, second)]:
                    cause = f"{name!r} is given twice for {self._view.keys(differing[:1])[0]!r}, with different values"
                    raise ImgpackError(
                        f"{self._pack.root}: {cause}. Give it once; `batch.valid` marks a loader's padding."
                    )
        return owners, places


def values_of(view: View, field: Field) -> Values:
    """A field's values, from a view of all the samples of a pack."""
    size = int(np.mean(view.fields.needed_for([field.name]).sizes(view.rows())))
    return Values(view.rows(), field, lambda rows: view.fields.contents_of(field, rows), size)


def _pieces(count: int, usual_size: int) -> Iterator[np.ndarray]:
    step = min(max(_PIECE_BYTES // max(usual_size, 1), 1), _PIECE_ROWS)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def _gathered(sources: Sequence[Values], owners: np.ndarray, places: np.ndarray) -> list[Any]:
    """Takes each sample's value from the source that `owners` names. It is None where the owner is -1."""
    contents = [None] * len(owners)
    for owner in np.unique(owners[owners >= 0]).tolist():
        own = np.flatnonzero(owners == owner)
        for at, content in zip(own.tolist(), sources[owner].contents(places[own]), strict=True):
            contents[at] = content
    return contents


def _agree(field: Field | None, first: Any, second: Any) -> bool:
    if first == second or not isinstance(field, Array) or "float" not in field.dtype or len(first) != len(second):
        return first == second
    one, other = (_as_floats(field, content) for content in (first, second))
    return bool(np.abs(one - other).max() <= _SAME_ARRAY * np.abs(one).max())


def _as_floats(field: Array, content: bytes) -> np.ndarray:
    stored = field.stored(content)
    return (stored.astype(np.uint32) << 16).view(np.float32) if field.dtype == "bfloat16" else stored.astype(float)


def work_folder(split: str) -> str:
    """The folder for new files. For a split, it is where a run on the whole pack stages that split's work."""
    return join(split, STAGING, "work", "added") if split else join(STAGING, "added")


def staged(place: Place, split: str, revision: Revision, folder: Path) -> Staged:
    """Writes the manifest. `folder` is the workspace of `work_folder`."""
    manifest = revision.manifest
    (folder / MANIFEST).write_bytes(manifest.to_bytes())
    summary = PackSummary(place.path(split), manifest.format, manifest.count, manifest.classes, 0, [])
    staged_at = {name: join(work_folder(split), name) for name in (*revision.new_files, MANIFEST)}
    return Staged(manifest, staged_at, summary, Doubts(), {})
