"""Gives a stream's items their labels and fields, by the same steps as any source and alike in every window.

The stream's first few samples decide what those steps infer from the data, so they are added to every window. It is an
error if a window would still be read differently.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import Blobs, FieldStore, Source, View
from imgpack.dataset.converted import ConvertedMasks, MaskConversion
from imgpack.dataset.held import HeldSource
from imgpack.dataset.index import ORIGINAL_SIZE, key_column
from imgpack.dataset.manifest import Manifest
from imgpack.dataset.source import bare_index
from imgpack.dataset.stream import Lost
from imgpack.errors import ImgpackError, LeftOutError, OptionError, held_warnings, warn
from imgpack.fields import (
    ClassLabels,
    Field,
    Labels,
    NoLabels,
    Objects,
    are_numbered,
    blob_fields,
    field_conflict,
    value_fields,
)
from imgpack.options import OpenOptions
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.annotations.box_records import ONE_CLASS
from imgpack.readers.annotations.mask_reading import with_mask_options
from imgpack.readers.formats.records import Origin
from imgpack.readers.formats.scan import settled_labels
from imgpack.readers.formats.sidecars import named_labels
from imgpack.readers.formats.values import NO_LABEL, foreign_labels
from imgpack.readers.labels.class_map_files import NO_CLASS, as_number, read_class_map
from imgpack.readers.labels.classes import read_classes
from imgpack.readers.labels.meanings import are_class_sets
from imgpack.readers.labels.users_classes import with_list_and_map
from imgpack.readers.pixels import with_pixels
from imgpack.readers.shards.items import Description, Item

_PART = "0/"
_WHOLE_INSTEAD = "or open it without stream=True, after `imgpack index`"


class _ItemSource(HeldSource):
    def __init__(self, path: str, items: Sequence[Item], features: str) -> None:
        sides = np.array([item.original_size for item in items], np.int32).T.copy()
        keys = key_column(item.key for item in items)
        extras = pa.array([item.extras for item in items], pa.large_string())
        index = pa.table({"key": keys, "extras": extras, **dict(zip(ORIGINAL_SIZE, sides, strict=True))})
        super().__init__(path, index, [item.image for item in items], [item.seek_record for item in items])
        self._items = items
        self._features = features

    def other_column(self, column: str, as_array: bool = False) -> Source | None:
        if column not in self._items[0].blobs:
            return None
        return HeldSource(self.path, bare_index(self.index["key"], {}), [item.blobs[column] for item in self._items])

    def described_features(self) -> Mapping[str, str]:
        return {self.path: self._features}


class Meaning:
    def __init__(
        self, path: str, first: list[Item], description: Description, options: OpenOptions, manifest: Manifest | None
    ) -> None:
        """In `options`, each table is a local file."""
        self._path = path
        self._first = first
        self._description = description
        self._options = options
        self._manifest = manifest
        self._classes = None if options.classes is None else read_classes(options.classes, options.encoding)
        self._class_map = None if options.class_map is None else read_class_map(options.class_map, options.encoding)
        if self._class_map:  # `check_class_map` checks it against all the stream's sources together
            self._class_map = self._class_map._replace(is_for_a_part=True)
        self._warned: set[str] = set()
        self._goes_by_names = bool(self._classes and not description.classes and any(item.class_name for item in first))
        self._has_own_labels = description.is_own and not self._goes_by_names
        self._label_type = None if self._has_own_labels else self._settled_label_type()
        with held_warnings() as warnings:
            annotated = self._unmapped = self._annotated(first)
            noted = annotated.changed(new_bands=manifest.bands if manifest else description.bands)
            self._bands = with_pixels({_PART: noted}, options)[_PART].bands
            self._check_classes_are_known(annotated)
            self._kind = _Kind.of(self._classified(annotated))
        for warning in warnings:
            self._warn_once(str(warning))

    def view(self, items: list[Item]) -> tuple[View, dict[int, Lost]]:
        """Returns a view of the items, and the items that are left out, by their positions."""
        with held_warnings() as warnings:
            view = self._classified(self._annotated([*items, *self._first])).changed(new_bands=self._bands)
        for warning in warnings:
            self._warn_once(str(warning))
        if cause := _Kind.of(view).difference_from(self._kind):
            raise self._unlike(items, cause)
        rows = view.rows()
        causes = dict(view.rejected)
        lost = {}
        for at in np.setdiff1d(np.arange(len(items)), rows).tolist():
            cause = causes.get(items[at].key, "the class map drops its class")
            lost[at] = Lost(items[at].key, LeftOutError(f"{self._path}: {items[at].key} is left out: {cause}."))
        return view.subset(np.flatnonzero(rows < len(items))), lost

    def _annotated(self, items: Sequence[Item]) -> View:
        source = _ItemSource(self._path, items, self._description.features)
        source.manifest = self._manifest
        fields = self._description.fields
        values = {
            field.name: field.to_arrow([item.values[field.name] for item in items]) for field in value_fields(fields)
        }
        blobs = {field.name: Blobs(each) for field in blob_fields(fields) if (each := source.other_column(field.name))}
        store = FieldStore(fields, values, blobs)
        view = View(source, max_pixels=self._options.max_pixels, new_labels=self._labels(items), new_fields=store)
        if self._options.has_fields:
            view = Annotating(self._options).apply({_PART: view}, {}, is_trial=False)[_PART]
        return view.changed(new_fields=view.fields.without(self._options.dropped_fields))

    def _classified(self, view: View) -> View:
        view = with_mask_options(view, self._options)
        view = with_list_and_map({_PART: view}, self._classes, self._class_map, self._options)[_PART]
        if isinstance(labels := view.labels, ClassLabels) and not (self._classes or self._declared_classes):
            return view.changed(new_labels=ClassLabels(labels.values, []))  # how many there are is not known
        return view

    @property
    def _declared_classes(self) -> list[str]:
        """The class names that the files list. They are ignored if the labels are names themselves."""
        listed = self._description.classes
        return listed.names if listed and self._label_type != "name" else []

    def _values(self, items: Sequence[Item]) -> list[Any]:
        return [item.class_name if self._goes_by_names else item.label for item in items]

    def _labels(self, items: Sequence[Item]) -> Labels:
        if self._options.no_labels:
            return NoLabels.of(len(items))
        known = self._description
        keys = (item.key for item in items)
        labels, classes, unlabelled = settled_labels(
            self._path,
            keys,
            self._values(items),
            self._label_type,
            known.label_column,
            known.classes,
            {},
            self._has_own_labels,
        )
        if self._label_type == "class" and not are_numbered(labels.classes):
            raise self._unlike(items, "some labels are names, but its first samples' are numbers")
        if unlabelled:
            warn(f"{self._path}: some of its samples have no label, and get {NO_LABEL}. Check --label-key.")
        if self._options.label_base is None and classes.origin == Origin.UNKNOWN:
            classes = classes._replace(origin=Origin.ZERO)  # that a few samples lack class 0 says nothing
        return named_labels(self._path, labels, classes, self._options)

    def _settled_label_type(self) -> str | None:
        given = self._options.label_type
        known = self._description
        values = self._values(self._first)
        if given in ("name", "number") or self._options.no_labels:
            return given
        with held_warnings() as doubts:
            keys = (item.key for item in self._first)
            labels = foreign_labels(self._path, keys, values, given, known.label_column, known.classes)
        if not are_numbered(labels.classes):
            return "name"
        for doubt in doubts:
            warn(str(doubt))
        if isinstance(labels, ClassLabels) or self._are_sets(values):
            return "class"
        return "number" if labels.exist else None

    def _are_sets(self, values: list[Any]) -> bool:
        listed = self._description.classes
        rows = [value for value in values if isinstance(value, list)]
        has_several = any(len(row) != 1 for row in rows)
        return bool((listed and listed.are_sets) or (has_several and are_class_sets(rows, self._options.label_type)))

    def _check_classes_are_known(self, view: View) -> None:
        """A class's number must not depend on which other classes a window happens to have."""
        objects = view.fields.objects
        labels = view.labels
        if objects:
            is_known = bool(self._description.is_own or objects.category_ids or objects.classes == [ONE_CLASS])
            needs_list = not is_known
        else:
            is_known = bool(self._declared_classes) or not labels.has_classes or self._label_type == "number"
            needs_list = not is_known and (self._label_type == "name" or labels.width > 0)
        if needs_list and self._classes is None:
            cause = "its files do not list their classes, and a stream cannot look through all its samples for them"
            raise OptionError(f"{self._path}: {cause}. List them with classes=; {_WHOLE_INSTEAD}.")
        if self._class_map is None:
            return
        listed = self._classes.possible_names if self._classes else set()
        if not is_known and not all(as_number(key) is None and key in listed for key in self._class_map.entries):
            remedy = f"List the classes with classes=, and map them by those names; {_WHOLE_INSTEAD}"
            raise OptionError(f"{self._path}: its files do not list the classes for class_map. {remedy}.")
        drops = any(new is None or str(new).lower() in NO_CLASS for new in self._class_map.entries.values())
        if drops and isinstance(labels, ClassLabels) and not view.fields.masks:
            cause = "class_map drops images, and a stream cannot count how many are left"
            raise OptionError(f"{self._path}: {cause}. Open it without stream=True, or pack it with that map.")

    def _unlike(self, items: Sequence[Item], cause: str) -> ImgpackError:
        remedy = f"Settle that with classes, label_type or drop_fields; {_WHOLE_INSTEAD}"
        return ImgpackError(f"{self._path}: among the samples near {items[0].key!r}, {cause}. {remedy}.")

    def _warn_once(self, message: str) -> None:
        """Warns once for each remedy, since every window would repeat the warning with other counts and examples."""
        if (remedy := message.rpartition(". ")[2]) not in self._warned:
            self._warned.add(remedy)
            warn(message)


def check_class_map(meanings: list[Meaning]) -> None:
    """Each source applies the map by itself. Only together do they show a misspelt class, or an ambiguous number."""
    if not meanings or (class_map := meanings[0]._class_map) is None:
        return
    first = meanings[0]
    with held_warnings() as warnings:
        views = {str(at): with_mask_options(each._unmapped, first._options) for at, each in enumerate(meanings)}
        with_list_and_map(views, first._classes, class_map._replace(is_for_a_part=False), first._options)
    first._warned.update(*(each._warned for each in meanings))
    for warning in warnings:
        first._warn_once(str(warning))


class _Kind(NamedTuple):
    """All that must be alike in every window."""

    labels: str
    classes: list[str]
    fields: list[Field]
    mask_conversions: list[MaskConversion]

    @classmethod
    def of(cls, view: View) -> "_Kind":
        store = view.fields
        fields = [
            dataclasses.replace(field, category_ids=[]) if isinstance(field, Objects) else field
            for field in store.fields
        ]
        sources = [blobs.source for blobs in store.blobs.values()]
        conversions = [source.conversion for source in sources if isinstance(source, ConvertedMasks)]
        return cls(view.labels.description, view.labels.classes, fields, conversions)

    def difference_from(self, first: "_Kind") -> str | None:
        if self.labels != first.labels:
            return f"there is {self.labels}, but its first samples have {first.labels}"
        if self.classes != first.classes:
            return "a label is not among the classes that its files list"
        if self.fields != first.fields:
            return field_conflict(self.fields, first.fields, "its first samples") or (
                "a field has other classes, parts or types than in its first samples"
            )
        return None if self == first else "the masks are of another kind than its first samples'"
