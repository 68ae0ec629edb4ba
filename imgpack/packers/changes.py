"""What `imgpack edit` is asked to change, worked out from its files before anything is written."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.index import extras_column
from imgpack.errors import ImgpackError, listed, warn
from imgpack.fields import Labels, NoLabels, are_numbered, labels_of
from imgpack.options import OpenOptions, PathLike
from imgpack.readers.labels.apply import Labelling
from imgpack.readers.labels.class_lists import class_lists_of
from imgpack.readers.labels.class_map_files import ClassMap
from imgpack.readers.labels.class_maps import mapped_with_all_samples
from imgpack.readers.labels.text import read_text
from imgpack.storage import join
from imgpack.tables import as_arrow, is_frame


class Relabelling(NamedTuple):
    key: str
    old: str
    new: str


class Reannotation(NamedTuple):
    key: str
    old: int  # objects
    new: int


@dataclasses.dataclass
class Change:
    """The changes to one split's pack. The arrays have an entry for each of its samples."""

    before: View
    after: View  # it still includes the dropped samples
    is_dropped: np.ndarray
    is_relabelled: np.ndarray
    has_new_extras: np.ndarray
    is_reannotated: np.ndarray
    class_map: ClassMap | None = None
    unmapped: View | None = None  # just before the class map

    @classmethod
    def none(cls, view: View) -> "Change":
        return cls(view, view, *np.zeros((4, len(view)), bool))

    @property
    def has_mapped_fields(self) -> bool:
        return self.has_mapped_contents or list(self.after.fields.fields) != list(self.before_map.fields.fields)

    @property
    def before_map(self) -> View:
        return self.after if self.unmapped is None else self.unmapped

    @functools.cached_property
    def has_mapped_contents(self) -> bool:
        """Whether the class map changes objects or masks, rather than just their classes' names."""
        old = self.before_map.fields
        new = self.after.fields
        if old is new:
            return False
        has_new_blobs = any(new.blobs[name] is not blobs for name, blobs in old.blobs.items())
        return has_new_blobs or any(not new.values[name].equals(column) for name, column in old.values.items())

    def relabellings(self, split: str) -> list[Relabelling]:
        indices = np.flatnonzero(self.is_relabelled & ~self.is_dropped)
        old = self.before.labels_at(indices)
        new = self.after.labels_at(indices)
        keys = self.before.keys(indices)
        return [Relabelling(join(split, key), old.text(at), new.text(at)) for at, key in enumerate(keys)]

    def reannotations(self, split: str) -> list[Reannotation]:
        indices = np.flatnonzero(self.is_reannotated & ~self.is_dropped)
        keys = [join(split, key) for key in self.before.keys(indices)]
        old, new = (object_counts(view.subset(indices)).tolist() for view in (self.before, self.after))
        return list(map(Reannotation, keys, old, new))


def object_counts(view: View) -> np.ndarray:
    objects = view.fields.object_rows(view.rows())
    return np.bincount(objects.owners, minlength=len(view)) if objects else np.zeros(len(view), np.int64)


def drop(changes: dict[str, Change], given: PathLike | Iterable[str], encoding: str | None) -> None:
    """Marks these keys as dropped. A key may start with its split's name, and must if several splits have it."""
    origin = "drop"
    lines = None
    if is_frame(given):
        table = as_arrow(given, "drop")
        if "key" not in table.column_names and table.num_columns != 1:
            raise ImgpackError("drop: the table has several columns, and none is called 'key'. Give the keys' column.")
        given = map(str, table["key" if "key" in table.column_names else 0].to_pylist())
    if isinstance(given, str | os.PathLike):
        origin = os.path.expanduser(given)
        lines = [line for line in read_text(origin, encoding).split("\n") if line.strip()]
        given = [*lines, *map(str.strip, lines)]
    owners: dict[str, list[tuple[str, int]]] = {key: [] for key in given}
    for split, change in changes.items():
        for index, key in enumerate(change.before.keys()):
            for name in {key, join(split, key)} & owners.keys():
                owners[name].append((split, index))
    if lines:  # spaces around a key are left out, unless the key has them
        keys = (line if owners[line] else line.strip() for line in lines)
        owners = {key: owners[key] for key in keys}
    shared = [key for key, found in owners.items() if len({split for split, _ in found}) > 1]
    if shared:
        raise ImgpackError(f"{origin}: {shared[0]!r} is in several splits. Put its split's name and a / in front.")
    if unknown := [key for key, found in owners.items() if not found]:
        cause = f"{origin}: {len(unknown):,} of its keys are not in the pack ({listed(map(repr, unknown), 3)})"
        if len(unknown) == len(owners):
            raise ImgpackError(f"{cause}. Give one key on each line, spelled as in `dataset.table`.")
        warn(f"{cause}, and are passed over.")
    for split, index in (place for found in owners.values() for place in found):
        changes[split].is_dropped[index] = True


def map_classes(changes: dict[str, Change], class_map: ClassMap) -> None:
    views = {split: change.after for split, change in changes.items()}
    for split, (view, is_dropped) in mapped_with_all_samples(class_map, views).items():
        change = changes[split]
        old = change.after.labels
        new = view.labels
        change.is_relabelled |= new.differ_from(old.matched_to(new.classes) if old.classes else old)
        change.is_dropped |= is_dropped
        change.unmapped = change.after
        change.after = view
        change.class_map = class_map._replace(written_for=class_lists_of(views.values()))


def add_columns(changes: dict[str, Change], options: OpenOptions) -> None:
    """Adds a table's columns to the extras of the samples that it names, replacing any values there."""
    views = {split: change.after for split, change in changes.items()}
    table = Labelling(views, dataclasses.replace(options, label_column="", label_type=None), ())
    for split, (indices, _, added) in table.named_samples(views).items():
        change = changes[split]
        beside = {each.name for each in getattr(change.before.source.manifest, "added", ())}
        if taken := beside.intersection(added[0]):
            cause = f"{min(taken)!r} was added with --add-fields, or removed"
            raise ImgpackError(f"{change.before.path}: {cause}. Give its new values with --add-fields too.")
        extras = change.after.extras(np.arange(len(change.after)))
        for index, row in zip(indices.tolist(), added, strict=True):
            extras[index] |= row
        change.after = change.after.with_extras(extras_column(extras))
        old, new = (view.column("extras").to_pylist() for view in (change.before, change.after))
        change.has_new_extras = np.array(old, object) != np.array(new, object)


def relabel(changes: dict[str, Change], options: OpenOptions) -> None:
    """Takes new labels from a table. Classes keep their numbers, and new classes come after them."""
    first = max((change.before for change in changes.values()), key=lambda view: len(view.classes))
    own = first.labels_at(slice(0))
    path = str(options.labels)
    _check_relabels([change.before for change in changes.values()], first)
    options = dataclasses.replace(options, label_type=options.label_type or label_type_for(own))
    bare = {
        split: change.before.changed(new_labels=NoLabels.of(len(change.before))) for split, change in changes.items()
    }
    named = Labelling(bare, options, set(own.classes)).named_samples(bare)
    if not (found := [labels for _, labels, _ in named.values() if labels is not None]):
        raise ImgpackError(f"{path}: no column looks like a label. Name it with --label-column.")
    others = [name for _, _, extras in named.values() for name in extras[0]]
    if not options.label_column and (rivals := [name for name in others if re.search("label|class", name, re.I)]):
        raise ImgpackError(f"{path}: {rivals[0]!r} could hold the new labels too. Choose with --label-column.")
    are_places = options.label_type != "name" and are_numbered(found[0].classes) and not are_numbered(own.classes)
    classes = own.classes if are_places else list(dict.fromkeys(own.classes + found[0].classes))
    check_spellings(own.classes, classes, path)
    for split, change in changes.items():
        old = change.before.labels
        old = old.matched_to(classes) if old.classes and old.classes != classes else old
        indices, new, _ = named.get(split, (np.arange(0), None, None))
        if new is not None and are_places and options.label_type == "class":  # even if they look like its names
            new = dataclasses.replace(new, classes=[]) if new.is_single_value else new
        if new is not None and classes:
            new = new.under(classes, path)
        labels = old if new is None else _merged(old, new, indices, path)
        change.after = change.after.changed(new_labels=labels)
        change.is_relabelled = labels.differ_from(old)


def _check_relabels(views: list[View], longest: View) -> None:
    if longest.fields.objects:
        remedy = "--class-map changes their classes, and --annotations replaces them"
        raise ImgpackError(f"{longest.path}: it has objects, and no labels of whole images. {remedy}.")
    check_share_classes(views, longest)


def check_share_classes(views: list[View], longest: View) -> None:
    for view in views:
        if view.classes != longest.classes[: len(view.classes)]:
            raise ImgpackError(f"{view.path}: its classes are not those of {longest.path}. Edit each by itself.")


def label_type_for(own: Labels) -> Literal["name", "number"] | None:
    """The label type for a table of corrections. A few rows cannot show it, so the pack's labels decide."""
    if own.exist and not own.has_classes:
        return "number"
    return "name" if not are_numbered(own.classes) and any(name.isdigit() for name in own.classes) else None


def check_spellings(own: list[str], classes: list[str], path: str) -> None:
    """Refuses a new class such as 2 beside a known 002, since a spreadsheet may have stripped the zeros."""
    spelled = {name.lstrip("0"): name for name in own if name.isdigit()}
    for name in classes[len(own) :]:
        if name.isdigit() and (known := spelled.get(name.lstrip("0"))):
            remedy = f"Write it as {known!r}; or give --label-type class, if the table counts the classes from 0."
            raise ImgpackError(f"{path}: {name!r} would be a new class beside {known!r}. {remedy}")


def _merged(old: Labels, new: Labels, indices: np.ndarray, path: str) -> Labels:
    count = len(old.values)
    if not old.exist:
        if len(indices) < count:
            raise ImgpackError(f"{path}: the pack has no labels yet, so the table must name all {count:,} samples.")
        return new[np.argsort(indices)]
    if old.width and new.class_numbers is not None:  # each of its rows happens to name one class
        new = new.mixable(old.width)
    if (new.description, new.width) != (old.description, old.width):
        remedy = "Give --label-type or --label-column, or pack again."
        raise ImgpackError(f"{path}: it has {new.description}, but the pack has {old.description}. {remedy}")
    places = np.arange(count)
    places[indices] = count + np.arange(len(indices))
    merged = Labels.joined([old, new])[places]
    return labels_of(merged.values, merged.classes) if type(merged) is not type(old) else merged
