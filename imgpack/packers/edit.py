"""`imgpack.edit`: corrects a pack's labels, objects or classes, drops samples, or adds fields, in place."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from imgpack.dataset.manifest import SPLIT_NAMES, STAGING, WHOLE, Manifest
from imgpack.errors import ImgpackError, OptionError, explained
from imgpack.options import (
    GivenClassMap,
    GivenTable,
    OpenOptions,
    PackOptions,
    PathLike,
    flag_of,
    options_from,
    warn_of_idle,
)
from imgpack.packers import changes as asked
from imgpack.packers.added import following
from imgpack.packers.added.editing import FieldEdit
from imgpack.packers.changes import Change, Reannotation, Relabelling, object_counts
from imgpack.packers.publish import check_no_shares, check_writable, publish
from imgpack.packers.reannotating import reannotate
from imgpack.packers.rewriting import changed_shards, stage
from imgpack.packers.run import Run
from imgpack.packers.tasks import RUN
from imgpack.progress import progress_bar
from imgpack.readers.idle_options import names_a_url
from imgpack.readers.labels.noted_maps import given_class_map, is_applied_already
from imgpack.readers.locate import with_local_tables
from imgpack.readers.pack import finished_packs, visible_manifest
from imgpack.storage import Place, join
from imgpack.storage.remote.place import open_place
from imgpack.tables import as_file

_REMEDY = "Check its space and permissions, then run the same command again."


@dataclasses.dataclass(frozen=True)
class EditSummary:
    """What `imgpack.edit` returns. In a pack with splits, keys have their split's name in front."""

    path: str
    count: int  # of the samples that stay
    relabelled: list[Relabelling]  # (key, old, new), with the labels in words
    dropped: list[str]
    with_new_extras: int
    new_classes: list[str]
    shards: list[str]  # the shards that are rewritten, or removed because they are now empty
    classes: list[str] = dataclasses.field(default_factory=list)  # afterwards
    dropped_objects: int = 0  # by the class map
    reannotated: list[Reannotation] = dataclasses.field(default_factory=list)  # (key, old, new), counting objects
    added_fields: list[str] = dataclasses.field(default_factory=list)  # fields and columns, new or replaced
    removed_fields: list[str] = dataclasses.field(default_factory=list)
    waiting_for: list[int] = dataclasses.field(default_factory=list)  # with `part`: the parts that are not in yet


def edit(
    path: PathLike,
    *,
    relabel: GivenTable | None = None,
    drop: PathLike | Iterable[str] | None = None,
    add_columns: GivenTable | None = None,
    add_fields: Mapping[str, Any] | None = None,
    drop_fields: str | Sequence[str] | None = None,
    part: str | Sequence[int] | None = None,
    class_map: GivenClassMap | None = None,
    annotations: PathLike | Sequence[PathLike] | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    drawn_on: Literal["upright", "stored"] | None = None,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    label_type: Literal["class", "name", "number"] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    dry_run: bool = False,
    progress: bool | None = None,
    storage_options: dict[str, Any] | None = None,
) -> EditSummary:
    """Change a pack, or all splits of one. Only the shards that change are rewritten, and no image is decoded.

    relabel: A table of some samples' new labels. Classes keep their numbers, and new ones follow them.
    drop: A file with a key on each line; or the keys.
    add_columns: A table whose columns join the extras of the samples that it names.
    add_fields: Arrays, captions, masks or columns to add or replace, by name. No shard is touched. The values of each
        are an array or a list in the dataset's order; a table or a dict with keys; an iterable of (keys, values)
        batches; or the path of a .npy file, a table, or a folder with a file for each image.
    drop_fields: Arrays, captions, masks or columns to remove. No shard is touched.
    part: With `add_fields`: this call gives one share of the values, such as "1/8". The last to end publishes all.
    class_map: As in `imgpack.open`. It comes after `relabel` and `annotations`, and decodes the masks that it changes.
    annotations: As in `imgpack.open`. They replace the objects of the images that they name, and of no others.
    dry_run: Say what would change, and write nothing.

    The other options are those of `imgpack.open` and `imgpack.pack`.
    """
    reading = options_from(OpenOptions, {**locals(), "labels": "a table"})
    place = open_place(path, storage_options)
    relabel = as_file(relabel, "relabel", id_column)
    add_columns = as_file(add_columns, "add_columns", id_column)
    of_shards = {"relabel": relabel, "drop": drop, "add_columns": add_columns, "class_map": class_map}
    asked_of_shards = [name for name, value in of_shards.items() if value is not None]
    if reading.annotations:
        asked_of_shards.append("annotations")
    reading.check_describes_annotations()
    if part is not None and not add_fields:
        raise OptionError("part divides the work of add_fields, which was not given. Leave part out.")
    if add_fields is not None or reading.dropped_fields:
        if asked_of_shards:
            cause = f"{flag_of(asked_of_shards[0])} rewrites shards, and --add-fields and --drop-fields do not"
            raise OptionError(f"{cause}. Make them two edits.")
        return _edit_fields(
            place, add_fields or {}, reading, PackOptions(part=part, dry_run=dry_run, progress=progress)
        )
    with explained(place.root, _REMEDY), contextlib.ExitStack() as stack:
        _manifests(place)  # before the lock, which would be written into whatever is there
        if not asked_of_shards:
            remedy = "Give --relabel, --annotations, --drop, --add-fields, --add-columns or --class-map"
            raise OptionError(f"{place.root}: nothing to change. {remedy}.")
        _warn_of_idle_options(place.root, reading, relabel, add_columns, drop)
        if not dry_run:
            stack.enter_context(_writing(place, PackOptions()))
        manifests = _manifests(place)
        changes = {
            name: Change.none(following.view_for_edit(place.under(name), manifest))
            for name, manifest in manifests.items()
        }
        for table, apply in ((relabel, asked.relabel), (add_columns, asked.add_columns)):
            if table is not None:
                with with_local_tables(dataclasses.replace(reading, labels=table, annotations=None)) as options:
                    apply(changes, options)
        if reading.annotations:
            with with_local_tables(dataclasses.replace(reading, labels=None, label_separator=None)) as options:
                reannotate(changes, options)
        given_map = given_class_map(reading)
        with_most_classes = max((change.after for change in changes.values()), key=lambda view: len(view.classes))
        # The map may be applied already, if the user is repeating an interrupted edit.
        if given_map and not is_applied_already(given_map, with_most_classes, place.root):
            asked.map_classes(changes, given_map)
        if drop is not None:
            asked.drop(changes, drop, encoding)
        summary = _summary(place, changes, manifests)
        if (summary.shards or summary.added_fields) and not dry_run:
            _carry_out(place, changes, manifests, progress)
    return summary


@contextlib.contextmanager
def _writing(place: Place, options: PackOptions) -> Iterator[Run]:
    check_writable(place)
    if options.part is None:
        check_no_shares(place)
    with Run(place, options) as run:
        if place.size(RUN) is not None:
            raise ImgpackError(f"{place.root}: a run of `imgpack pack` has not finished here. Let it finish first.")
        yield run


def _edit_fields(place: Place, values: Mapping[str, Any], reading: OpenOptions, options: PackOptions) -> EditSummary:
    """Adds or removes fields. An error from the user's own code, even an OSError, is passed on unchanged."""
    manifests = _packs(place)
    paths = [each for each in getattr(values, "values", list)() if isinstance(each, str | os.PathLike)]
    warn_of_idle(place.root, reading, ["label_separator", "label_column", "label_type"], "--relabel")
    if not paths:
        warn_of_idle(place.root, reading, ["decimal", "encoding"], "tables in text files")
    if not names_a_url(reading, [place.root, *paths]):
        warn_of_idle(place.root, reading, ["storage_options"], "URLs")
    if options.dry_run:
        done = FieldEdit(place, values, reading, options.progress).dry_run()
    else:
        with _writing(place, options) as run:
            work = FieldEdit(place, values, reading, options.progress)
            done = work.hand_in_share(run) if options.part else work.carry_out(run)
    count = sum(manifest.count for manifest in manifests.values())
    classes = max((manifest.classes for manifest in manifests.values()), key=len)
    changes = {"added_fields": done.added, "removed_fields": done.removed, "waiting_for": done.waiting_for}
    return EditSummary(place.root, count, [], [], 0, [], [], classes, **changes)  # type: ignore[arg-type]


def _warn_of_idle_options(path: str, reading: OpenOptions, relabel: Any, add_columns: Any, drop: Any) -> None:
    has_tables = relabel is not None or add_columns is not None or bool(reading.annotations)
    if relabel is None:
        warn_of_idle(path, reading, ["label_separator"], "--relabel")
    if relabel is None and not reading.annotations:
        warn_of_idle(path, reading, ["label_column", "label_type"], "--relabel and --annotations")
    if not has_tables:
        warn_of_idle(path, reading, ["id_column", "decimal"], "--relabel, --annotations and --add-columns")
    if not (has_tables or any(isinstance(file, str | os.PathLike) for file in (drop, reading.class_map))):
        warn_of_idle(path, reading, ["encoding"], "tables and lists in text files")
    if not names_a_url(reading, [path, relabel, add_columns]):
        warn_of_idle(path, reading, ["storage_options"], "URLs")


def _packs(place: Place) -> dict[str, Manifest]:
    if not (manifests := finished_packs(place)):
        raise ImgpackError(f"{place.root}: there is no pack here. Pack it first; `imgpack pack` takes --labels too.")
    return manifests


def _manifests(place: Place) -> dict[str, Manifest]:
    """The manifests to edit, by split. Refuses one split alone if it shares its classes with the others."""
    manifests = _packs(place)
    outer, name = place.parent()
    if WHOLE in manifests and name in SPLIT_NAMES:
        siblings = (visible_manifest(outer.under(split)) for split in SPLIT_NAMES if split != name)
        if any(sibling and sibling.classes == manifests[WHOLE].classes != [] for sibling in siblings):
            remedy = f"Edit {outer.root}, where a key may start with {name}/."
            raise ImgpackError(f"{place.root}: this split shares its classes with the others. {remedy}")
    return manifests


def _summary(place: Place, changes: dict[str, Change], manifests: dict[str, Manifest]) -> EditSummary:
    relabelled = list[Relabelling]()
    dropped = list[str]()
    shards = list[str]()
    rewritten: dict[str, None] = {}  # added fields
    for split, change in changes.items():
        if change.is_dropped.all():
            raise ImgpackError(f"{place.path(split)}: no sample would be left. Remove its folder, if that is meant.")
        relabelled += change.relabellings(split)
        dropped += [join(split, key) for key in change.before.keys(np.flatnonzero(change.is_dropped))]
        manifest = manifests[split]
        numbers = changed_shards(following.as_in_shards(change, manifest), manifest)
        shards += [join(split, manifest.data_files[number]) for number in numbers]
        rewritten |= dict.fromkeys(following.changed_additions(change, manifest))
    known = {name for manifest in manifests.values() for name in manifest.classes}
    classes = max((change.after.classes for change in changes.values()), key=len)
    new_classes = [name for name in classes if name not in known]
    count = sum(manifest.count for manifest in manifests.values()) - len(dropped)
    with_new_extras = sum(int((change.has_new_extras & ~change.is_dropped).sum()) for change in changes.values())
    dropped_counts = (object_counts(change.before_map) - object_counts(change.after) for change in changes.values())
    dropped_objects = sum(int(counts.sum()) for counts in dropped_counts)
    reannotated = [each for split, change in changes.items() for each in change.reannotations(split)]
    return EditSummary(
        place.root,
        count,
        relabelled,
        dropped,
        with_new_extras,
        new_classes,
        shards,
        classes,
        dropped_objects,
        reannotated,
        list(rewritten),
    )


def _carry_out(place: Place, changes: dict[str, Change], manifests: dict[str, Manifest], progress: bool | None) -> None:
    total = 0
    added_at = {}
    for split, change in changes.items():
        manifest = manifests[split]
        folder = join(split, STAGING, "work", "added")
        names = following.changed_additions(change, manifest)
        place.remove_tree(folder)
        with place.workspace(folder) as local_folder:
            revision = following.revised(place, split, change, names, local_folder)
        added_at[split] = {name: join(folder, name) for name in revision.new_files}
        changes[split] = following.as_in_shards(change, manifest)
        manifests[split] = revision.manifest
    for split, change in changes.items():
        is_rewritten = np.isin(change.before.values("shard"), changed_shards(change, manifests[split]))
        total += int((is_rewritten & ~change.is_dropped).sum())
    with progress_bar("Rewriting", total, progress) as advance:
        staged = {split: stage(place, split, change, manifests[split], advance) for split, change in changes.items()}
    for split, pack in staged.items():
        pack.staged_at.update(added_at[split])
    publish(place, staged, digest="", append=False, is_edit=True)
