"""The driver of `edit`'s `add_fields` and `drop_fields`."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from crc32c import crc32c

from imgpack.dataset import View
from imgpack.dataset.manifest import Added
from imgpack.errors import ImgpackError, OptionError, listed, warn
from imgpack.options import OpenOptions
from imgpack.packers.added.drafts import check_is_replaceable, former_field, write_drafts
from imgpack.packers.added.files import Written
from imgpack.packers.added.given import Samples
from imgpack.packers.added.staging import Revision, staged, work_folder
from imgpack.packers.publish import SHARES, publish
from imgpack.packers.run import Run
from imgpack.progress import progress_bar
from imgpack.readers.caching import table_cache_of
from imgpack.readers.pack import PackSource, finished_packs
from imgpack.storage import LocalPlace, Place

Drafts = dict[str, dict[str, list[tuple[Place, Written]]]]  # by split and by name, with where each one's files are


class FieldChanges(NamedTuple):
    added: list[str]
    removed: list[str]
    waiting_for: list[int]


class FieldEdit:
    def __init__(self, place: Place, values: Mapping[str, Any], options: OpenOptions, progress: bool | None) -> None:
        """`options` has the fields to drop, and says how tables are read."""
        if not isinstance(values, Mapping):
            raise OptionError(f"add_fields is of type {type(values).__name__}; expected a dict of values by name.")
        if both := values.keys() & set(options.dropped_fields):
            raise OptionError(f"{min(both)!r} is in both add_fields and drop_fields. Adding it replaces the old one.")
        self._place = place
        self._values = values
        self._options = options
        self._progress = progress
        self._manifests = finished_packs(place)
        for name in (*values, *options.dropped_fields):
            check_is_replaceable(name, self._manifests, place.root)
        self._views = {
            split: View(PackSource(place.under(split), manifest, None, table_cache_of(options)))
            for split, manifest in self._manifests.items()
        }

    def dry_run(self) -> FieldChanges:
        with tempfile.TemporaryDirectory(prefix="imgpack-") as scratch, self._bar() as advance:
            folder = Path(scratch)
            revisions = {split: Revision(self._place, split, view, folder) for split, view in self._views.items()}
            removed = self._revise(revisions, self._drafts(folder, advance))
        return FieldChanges(list(self._values), removed, [])

    def carry_out(self, run: Run) -> FieldChanges:
        with revising(self._place, self._views, run) as (revisions, folder):
            with self._bar() as advance:
                drafts = self._drafts(folder, advance)
            removed = self._revise(revisions, drafts)
        return FieldChanges(list(self._values), removed, [])

    def hand_in_share(self, run: Run) -> FieldChanges:
        """Saves this part's drafts. The last part to finish merges those of all parts."""
        run.withdraw_part()
        share = f"{SHARES}/{run.part}"
        self._place.remove_tree(share)
        with self._place.workspace(share) as folder, self._bar() as advance:
            drafts = self._drafts(folder, advance)
        listing = [
            {"split": split, "added": written.added.described(), "files": written.entries, "folder": share}
            for split, by_name in drafts.items()
            for ((_, written),) in by_name.values()
        ]
        waiting = run.hand_in({"digest": self._digest(), "drafts": listing})
        removed = []
        with run.turn_of_last_part(waiting) as notes:
            if notes:
                with revising(self._place, self._views, run) as (revisions, _):
                    removed = self._revise(revisions, self._drafts_of_parts(notes))
        return FieldChanges(list(self._values), removed, waiting)

    def _bar(self) -> contextlib.AbstractContextManager[Callable[[int], None]]:
        count = sum(manifest.count for manifest in self._manifests.values())
        return progress_bar("Adding", count * len(self._values), self._progress)

    def _digest(self) -> list[Any]:
        """What all parts must agree on."""
        packs = [crc32c(manifest.to_bytes()) for manifest in self._manifests.values()]
        return [packs, sorted(self._values), self._options.dropped_fields]

    def _drafts(self, folder: Path, advance: Callable[[int], None]) -> Drafts:
        drafts: Drafts = {split: {} for split in self._views}
        samples = Samples(self._views, self._place.root)
        for number, (name, given) in enumerate(self._values.items()):
            by_split = write_drafts(given, name, samples, folder, f"draft-{number}", self._options, advance)
            for split, written in by_split.items():
                drafts[split][name] = [(LocalPlace(str(folder)), written)]
        return drafts

    def _drafts_of_parts(self, notes: list[dict[str, Any]]) -> Drafts:
        drafts: Drafts = {split: {} for split in self._views}
        for part, note in enumerate(notes, 1):
            if note["digest"] != self._digest():
                cause = f"part {part} gave other fields than this one, or gave them before the pack last changed"
                raise ImgpackError(f"{self._place.root}: {cause}. Run that part again.")
            for draft in note["drafts"]:
                written = Written(Added.parse(draft["added"]), draft["files"])
                by_name = drafts[draft["split"]]
                by_name.setdefault(written.added.name, []).append((self._place.under(draft["folder"]), written))
        return drafts

    def _revise(self, revisions: dict[str, Revision], drafts: Drafts) -> list[str]:
        """Returns the names that were removed."""
        drafted = {name for by_name in drafts.values() for name in by_name}
        if empty := [name for name in self._values if name not in drafted]:
            cause = f"no values came for {empty[0]!r}"
            raise ImgpackError(f"{self._place.root}: {cause}. A generator gives them only once.")
        for split, by_name in drafts.items():
            for name, own in by_name.items():
                revisions[split].add(name, own)
        for name in self._values:
            self._warn_of_splits_without(name, revisions)
        names = self._options.dropped_fields
        removed = []
        for name in names:
            had_it = [revision.remove(name) for revision in revisions.values()]
            if any(had_it):
                removed.append(name)
        if unknown := [name for name in names if name not in removed]:
            warn(f"{self._place.root}: it has no {listed(map(repr, unknown), 5, ' or ')} for --drop-fields to remove.")
        return removed

    def _warn_of_splits_without(self, name: str, revisions: dict[str, Revision]) -> None:
        lacking = [split for split, revision in revisions.items() if not former_field(revision.manifest, name)]
        if 0 < len(lacking) < len(revisions):  # none has a column as a field
            cause = f"{name!r} is given for no sample of {listed(lacking, 3, ' or ')}, so it is missing there"
            warn(f"{self._place.root}: {cause}. If that is meant, edit a split's own folder.")


@contextlib.contextmanager
def revising(place: Place, views: dict[str, View], run: Run) -> Iterator[tuple[dict[str, Revision], Path]]:
    """Yields a revision of each split, and a folder for drafts on the same disk. Leaving publishes the revisions."""
    before = {split: view.source.manifest for split, view in views.items()}
    with contextlib.ExitStack() as stack:
        folders = {}
        for split in views:
            place.remove_tree(work_folder(split))
            folders[split] = stack.enter_context(place.workspace(work_folder(split)))
        revisions = {split: Revision(place, split, views[split], folder) for split, folder in folders.items()}
        scratch = Path(tempfile.mkdtemp(dir=next(iter(folders.values()))))
        yield revisions, scratch
        shutil.rmtree(scratch)
        packs = {split: staged(place, split, revision, folders[split]) for split, revision in revisions.items()}
    if finished_packs(place) != before:  # a writer at a split's folder holds another lock than one at the pack's
        raise ImgpackError(f"{place.root}: the pack changed meanwhile, so nothing was added. Run the edit again.")
    if any(pack.manifest != before[split] for split, pack in packs.items()):
        run.check_lock()
        publish(place, packs, digest="", append=len(packs) == 1, is_edit=True)  # one manifest is replaced atomically
    run.has_published = True
