"""Keeps added fields in step with an append, and with an edit that drops samples or maps classes."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from imgpack.dataset import FieldStore, View
from imgpack.dataset.manifest import Manifest
from imgpack.errors import ImageError, ImgpackError, warn
from imgpack.fields import Field, Mask
from imgpack.packers.added.drafts import fitted_mask
from imgpack.packers.added.editing import revising
from imgpack.packers.added.files import Values
from imgpack.packers.added.given import Samples
from imgpack.packers.added.staging import Revision, values_of
from imgpack.packers.changes import Change
from imgpack.packers.job import PackJob
from imgpack.packers.run import Run
from imgpack.readers.added import open_pack, warn_of_incomplete
from imgpack.readers.pack import PackSource, finished_packs
from imgpack.storage import Place


def view_for_edit(place: Place, manifest: Manifest) -> View:
    """A view with the added fields, so that a class map reaches their masks, but with only the shards' extras."""
    view = View(PackSource(place, manifest, None))
    return view.changed(new_fields=FieldStore.of(open_pack(place, manifest, None))) if manifest.added else view


def as_in_shards(change: Change, manifest: Manifest) -> Change:
    """The change with the fields that shards hold: without added fields, and with those that they replaced."""
    names = [added.name for added in manifest.added]
    stored = FieldStore.of(change.before.source)

    def of(view: View) -> View:
        kept = view.fields.without(names)
        return view.changed(new_fields=(stored.needed_for(names) | kept).in_order_of([*stored.fields, *kept.fields]))

    if not names:
        return change
    unmapped = None if change.unmapped is None else of(change.unmapped)
    return dataclasses.replace(change, before=of(change.before), after=of(change.after), unmapped=unmapped)


def changed_additions(change: Change, manifest: Manifest) -> list[str]:
    """The names of the added fields whose files the edit must write again."""
    before = change.before.fields
    after = change.after.fields
    mapped = {field.name for field in after.fields if field not in before.fields}
    mapped |= {name for name, blobs in after.blobs.items() if blobs is not before.blobs.get(name)}
    masks = [added for added in manifest.added if isinstance(added.field, Mask)]
    incomplete = [mask.name for mask in masks if mask.count < manifest.count]
    if change.class_map and incomplete:
        cause = f"some samples lack {incomplete[0]!r}, so the class map cannot change it"
        raise ImgpackError(f"{change.before.path}: {cause}. Add their masks first, or drop that field.")
    return [added.name for added in manifest.added if added.name in mapped or change.is_dropped[: added.count].any()]


def revised(place: Place, split: str, change: Change, names: list[str], folder: Path) -> Revision:
    revision = Revision(place, split, View(change.before.source), folder)
    offered = {field.name: field for field in change.after.fields.fields}
    for name in names:
        values = values_of(change.after, offered[name]) if name in offered else revision.earlier_values(name)
        assert values
        revision.rewrite(name, values, ~change.is_dropped)
    return revision


def complete_from_source(place: Place, jobs: Iterable[PackJob], run: Run) -> None:
    """After an append: the new samples get the added fields that their source has too."""
    manifests = finished_packs(place)
    if not any(manifest.added for manifest in manifests.values()):
        return
    views = {split: View(PackSource(place.under(split), manifest, None)) for split, manifest in manifests.items()}
    try:
        with revising(place, views, run) as (revisions, _):
            for job in jobs:
                for field in _completed_by(job, manifests[job.split]):
                    revisions[job.split].merge(field.name, [_of_new_samples(job, field, views[job.split])])
    except (ImgpackError, ImageError) as error:
        warn(f"{place.root}: the samples were appended, but not their values for the added fields. {error}")
    for split, manifest in finished_packs(place).items():
        warn_of_incomplete(place.path(split), manifest)


def _completed_by(job: PackJob, manifest: Manifest) -> list[Field]:
    """The source's fields that only the job's own samples lack."""
    earlier_count = job.earlier.count if job.earlier else 0
    lacking = {added.name for added in manifest.added if added.field and added.count == earlier_count < manifest.count}
    return [field for field in job.source_fields.fields if field.name in lacking]


def _of_new_samples(job: PackJob, field: Field, pack: View) -> Values:
    assert job.earlier
    rows = np.arange(job.earlier.count, len(pack))
    numbers, places = Samples({"": job.view}, pack.path).found(pack.keys(rows), field.name)
    source_rows = job.view.rows(numbers[np.unique(places, return_index=True)[1]])

    def contents(at: np.ndarray) -> list:
        found = job.source_fields.contents_of(field, source_rows[at])
        if not isinstance(field, Mask):
            return found
        return [fitted_mask(field, content, pack, row) for content, row in zip(found, rows[at].tolist(), strict=True)]

    return Values(rows, field, contents, int(np.mean(job.source_fields.sizes(source_rows))))
