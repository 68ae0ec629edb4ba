"""Gathers the items into a View. Their bytes go to a temporary file, so memory does not grow with the images."""

import dataclasses
import os
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.cpus import usable_cpus
from imgpack.dataset import RangeSource, Reading, Rejection, Source, View, name_some
from imgpack.dataset.index import each_key, field_column, first_uses, key_column, make_index, may_repeat
from imgpack.dataset.spill import Spill
from imgpack.errors import ImageError, ImgpackError, OptionError, listed
from imgpack.fields import Array, Captions, Field, FlagLabels, Labels, NoLabels, Pair
from imgpack.images import extension, frame_of
from imgpack.options import OpenOptions, PackOptions
from imgpack.progress import progress_bar
from imgpack.readers.annotations.drawings import Drawn
from imgpack.readers.folders.file_list import labels_in_memory
from imgpack.readers.formats.datafile import Spool
from imgpack.readers.formats.records import Classes
from imgpack.readers.formats.scan import distinct_keys, settled_labels
from imgpack.readers.formats.sidecars import named_labels
from imgpack.readers.python import keys as default_keys
from imgpack.readers.python.collections import Collection, collection_of
from imgpack.readers.python.earlier_pack import EarlierPack
from imgpack.readers.python.items import BadItem, ReadItem
from imgpack.readers.python.objects import with_objects
from imgpack.storage import Files

PATH = "The samples"  # in messages, where a source's path would stand
_CLAIMED = "claimed"


class PythonSource(RangeSource):
    may_be_partial = True

    def __init__(self, index: pa.Table, classes: list[str], spool: Spool, places: np.ndarray, features: str) -> None:
        """`places` has each row's place among the items."""
        super().__init__(PATH, "python", index, classes, Files([spool.path]))
        self._spool = spool
        self._places = places
        self._features = features

    def other_column(self, column: str, as_array: bool = False) -> Source | None:
        name = field_column(_CLAIMED, column)
        return self.blob_source(name) if field_column(name, "size") in self.index.column_names else None

    def described_features(self) -> Mapping[str, str]:
        return {PATH: self._features}

    def too_many_rejected(self, rejected: Sequence[Rejection], count: int) -> ImgpackError:
        wanted = {key for key, _ in rejected[:4]}
        places = {
            key: place for key, place in zip(each_key(self.index["key"]), self._places, strict=True) if key in wanted
        }
        named = [
            Rejection(_item_name(places[key], key) if key in places else key, cause) for key, cause in rejected[:4]
        ]
        return _bad_items(name_some(named))


def _item_name(place: int, key: str | None) -> str:
    return f"item {place}" if key is None else f"item {place}, with the key {key!r}"


def _bad_items(cause: str) -> ImgpackError:
    return ImgpackError(f"{PATH} cannot be packed: {cause}. Mend that, or leave such items out with on_error='skip'.")


def read_samples(
    samples: Any,
    opening: OpenOptions,
    packing: PackOptions,
    folder: str | None,
    packs: Sequence[EarlierPack],
) -> tuple[View, dict[str, Any]]:
    """The view, and the options of `open` that it has used up.

    The temporary file goes in `folder`. `packs` are those that are appended to.
    """
    collection = collection_of(samples, opening)
    if collection.label_key:
        opening = dataclasses.replace(opening, label_key=collection.label_key)
    if packs and not collection.classes and opening.classes is None:  # so that numbers mean the pack's classes
        collection = collection._replace(classes=max((pack.classes for pack in packs), key=len))
    gathered = _Gathered(Spool(folder), opening)
    with progress_bar("Reading", collection.count, packing.progress) as advance:
        for outcome in collection.outcomes(opening, packing.workers or usable_cpus()):
            if cause := outcome.cause if isinstance(outcome, BadItem) else gathered.add(outcome):
                if packing.on_error != "skip" and not packing.dry_run:
                    raise _bad_items(f"{_item_name(gathered.count, outcome.key)}: {cause}")
                gathered.rejected.append(Rejection(outcome.key or _item_name(gathered.count, None), cause))
            gathered.count += 1
            advance(1)
    view = gathered.view(collection, packs)
    used: dict[str, Any] = {"image_key": None, "label_key": None}
    used["drop_fields"] = [name for name in opening.dropped_fields if name in view.fields.parts] or None
    if not isinstance(opening.labels, str | os.PathLike) and view.labels.exist:
        used |= {"labels": None, "label_type": None, "label_base": None}
    return view, used


class _Gathered:
    def __init__(self, spool: Spool, options: OpenOptions) -> None:
        self.count = 0  # of the items so far, sound or not
        self.rejected: list[Rejection] = []
        self._spool = spool
        self._options = options
        self._first_parts: set[str] | None = None
        self._numbers: dict[str, array] = defaultdict(lambda: array("q"))  # columns of the index
        self._places = array("q")
        self._keys: list[str | None] = []
        self._paths: dict[int, str] = {}  # by row, where there is no key
        self._extensions: list[str] = []
        self._labels: list[Any] = []
        self._extras = Spill(pa.large_string())
        self._captions: dict[str, Spill] = defaultdict(lambda: Spill(Captions("").to_arrow([]).type))
        self._fields: dict[str, Field] = {}
        self._has_empty_array: set[str] = set()
        self._objects: list[list[Drawn]] = []

    def add(self, item: ReadItem) -> str | None:
        """Adds the item. If it does not match the earlier items, it is not added, and the reason is returned."""
        parts = {*item.fields, *item.claimed}
        parts |= {name for name, value in (("label", item.label), ("boxes", item.objects)) if value is not None}
        first = self._first_parts = parts if self._first_parts is None else self._first_parts
        if parts != first:
            name = min(parts ^ first)
            return f"it has {name!r}, unlike the first item" if name in parts else f"it lacks the first item's {name!r}"
        try:
            self._fields |= {name: self._merged(*found, item.image) for name, found in item.fields.items()}
        except ImageError as error:
            return str(error)
        self._note("", item.image)
        for name, (field, content) in item.fields.items():
            if isinstance(field, Captions):
                self._captions[name].append(content)
            else:
                self._note(field_column(name, ""), content)
                self._has_empty_array |= set() if content else {name}
        for name, file in item.claimed.items():
            self._note(field_column(field_column(_CLAIMED, name), ""), file)
        if item.key is None and item.path is not None:
            self._paths[len(self._keys)] = item.path
        self._places.append(self.count)
        self._keys.append(item.key)
        self._extensions.append(extension(item.image))
        self._labels.append(item.label)
        self._extras.append(item.extras)
        if item.objects is not None:
            self._objects.append(item.objects)
        return None

    def _note(self, prefix: str, data: bytes) -> None:
        self._numbers[prefix + "offset"].append(self._spool.append([data]))
        self._numbers[prefix + "size"].append(len(data))
        self._numbers[prefix + "crc"].append(crc32c(data))

    def _merged(self, field: Field, content: Any, image: bytes) -> Field:
        """Returns a field that fits this item and the earlier ones. An empty list does not decide an array's type."""
        known = self._fields.get(field.name)
        if isinstance(field, Pair) and known is None:
            sizes = (frame_of(data, self._options.max_pixels).size for data in (content, image))
            return Pair.fitting(field.name, *sizes) or field
        if not (isinstance(field, Array) and isinstance(known, Array)):
            return known or field
        if not content:
            return dataclasses.replace(known, shape=[None, *known.row_shape])
        if field.name in self._has_empty_array and not any(self._numbers[field_column(field.name, "size")]):
            return dataclasses.replace(field, shape=[None, *field.row_shape])
        try:
            return known.widened(field)
        except ImageError as error:
            raise ImageError(f"its {field.name} cannot be used: {error}") from error

    def view(self, collection: Collection, packs: Sequence[EarlierPack]) -> View:
        if not self._keys:
            cause = f"none can be used ({name_some(self.rejected)})" if self.rejected else "there are none"
            raise ImgpackError(f"{PATH} cannot be packed: {cause}. A generator gives its items only once.")
        keys = self._key_column(packs)
        labels = self._settled_labels(keys, collection, packs)
        captions = {field_column(name): column.finish() for name, column in self._captions.items()}
        index = make_index(keys, labels, self._extras.finish(), **self._numbers, **captions)
        source = PythonSource(index, labels.classes, self._spool, np.array(self._places), collection.features)
        source.fields = list(self._fields.values())
        view = View(source, self.rejected, max_pixels=self._options.max_pixels, reading=Reading("Python objects"))
        if not self._objects:
            return view
        if labels.exist:
            raise ImgpackError(
                f"{PATH} have both a label and boxes, but only one list of classes. Give no_labels=True."
            )
        view = with_objects(view, self._objects)
        has_numbers = view.classes == list(map(str, range(len(view.classes))))
        return view.with_classes(list(collection.classes)) if collection.classes and has_numbers else view

    def _key_column(self, packs: Sequence[EarlierPack]) -> pa.Array:
        keys = self._keys
        places = np.array(self._places)
        given = np.flatnonzero([key is not None for key in keys])
        self._check_distinct(given)
        marks = default_keys.mark_of(np.array(self._numbers["size"]), np.array(self._numbers["crc"]))
        if with_paths := list(self._paths):
            found = default_keys.keys_of_paths(list(self._paths.values()), marks[with_paths], packs)
            for row, key in zip(with_paths, found, strict=True):
                keys[row] = key
        rows = np.flatnonzero([key is None for key in keys])
        first = 0
        if len(rows) and packs:
            first = default_keys.first_number(places[rows], marks[rows], packs, PATH)
        for row in rows.tolist():
            keys[row] = default_keys.numbered_key(first + places[row], self._extensions[row])
        return distinct_keys(key_column(map(str, keys)))  # a path may come twice

    def _check_distinct(self, rows: np.ndarray) -> None:
        keys = key_column(str(self._keys[row]) for row in rows.tolist())
        if not may_repeat(keys):
            return
        firsts = first_uses(keys)
        if len(again := np.flatnonzero(firsts != np.arange(len(keys)))):
            first = rows[firsts[again[0]]]
            second = rows[again[0]]
            cause = (
                f"{_item_name(self._places[second], self._keys[second])}: item {self._places[first]} has that key too"
            )
            raise ImgpackError(f"{PATH} cannot be packed: {cause}. Give each its own.")

    def _settled_labels(self, keys: pa.Array, collection: Collection, packs: Sequence[EarlierPack]) -> Labels:
        options = self._options
        values = self._labels
        if not isinstance(options.labels, str | os.PathLike | None):
            values = _in_order(options.labels, self.count, self._places)
        elif all(value is None or (isinstance(value, int) and value == -1) for value in values):
            return NoLabels.of(len(values))  # as in Hugging Face's test splits
        declared = Classes(list(collection.classes))
        if isinstance(values[0], np.ndarray):
            return named_labels(PATH, labels_in_memory(values, len(values)), declared, options)
        label_type = options.label_type
        are_sets = bool(collection.features and declared.names) and isinstance(values[0], list)
        for pack in packs:
            if label_type is None and pack.takes_as_names(values):
                label_type = "name"
                declared = Classes([])
            are_sets = are_sets or pack.takes_as_sets(values)
            if not are_sets:
                pack.check_width_of_flags(values, declared.names, PATH)
        if all(value == [] for value in values):  # no sample has a class
            return FlagLabels.of_lists(values, declared.names) if declared.names else NoLabels.of(len(values))
        declared = declared._replace(are_sets=are_sets)
        labels, classes, _ = settled_labels(PATH, each_key(keys), values, label_type, "cls", declared, {})
        return named_labels(PATH, labels, classes, options)


def _in_order(labels: Any, count: int, places: Sequence[int]) -> list[Any]:
    """Returns the values of the `labels` option for the items at these places."""
    if hasattr(labels, "shape") and not hasattr(labels, "tolist"):
        labels = np.asarray(labels)
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count:
        raise OptionError(f"There are {count:,} samples, but {len(values):,} labels. Give one for each.")
    plain = [each.tolist() if hasattr(each, "tolist") else each for each in map(values.__getitem__, places)]
    # NaN is the one value that differs from itself.
    lacking = [place for place, label in zip(places, plain, strict=True) if label is None or label != label]
    if lacking:
        raise OptionError(f"labels has none for item {listed(lacking, 3)}. Give one for each.")
    return plain
