"""Applies a class map to views: to their labels or objects, and to their masks."""

import dataclasses
from collections import Counter

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.converted import with_mask_converted, with_objects_kept
from imgpack.errors import OptionError, counted, listed, warn
from imgpack.fields import ClassLabels, Labels, Mask, are_numbered, class_masks, numbered_classes
from imgpack.fields.class_map import Entries, Renumbering, renumbering_of, renumbering_with_later_classes
from imgpack.fields.mask_changes import IGNORED, Lookup
from imgpack.options import FIELD_NAMES
from imgpack.readers.labels.class_lists import names_to_follow, with_labels_as_in, with_masks_named
from imgpack.readers.labels.class_map_files import NO_CLASS, ClassMap, as_number
from imgpack.readers.labels.classes import spelled_as_in


def mapped(class_map: ClassMap, views: dict[str, View]) -> dict[str, View]:
    """Applies the map, and leaves out the samples whose class it drops."""
    done = {}
    for part, (view, is_dropped) in mapped_with_all_samples(class_map, views).items():
        if is_dropped.any():
            skipped = view.skipped + Counter({"images of classes that the class map drops": int(is_dropped.sum())})
            view = view.subset(np.flatnonzero(~is_dropped)).changed(skipped=skipped)
        done[part] = view
    if any(map(len, views.values())) and not any(map(len, done.values())):
        remedy = "List only the classes that are to change"
        if class_map.is_for_a_part:
            remedy = "Give some images of the classes that it keeps"
        raise OptionError(f"{class_map.origin}: it drops every image. {remedy}.")
    return done


def mapped_with_all_samples(class_map: ClassMap, views: dict[str, View]) -> dict[str, tuple[View, np.ndarray]]:
    """Each view, and which of its samples have a class that is dropped."""
    known = []
    if lists := class_map.written_for:
        known = names_to_follow(views.values(), lists)
        views = {part: with_masks_named(with_labels_as_in(view, known), lists) for part, view in views.items()}
    mapping = _Mapping(class_map, list(views.values()), known)
    done = {part: mapping.applied(view) for part, view in views.items()}
    if not class_map.is_for_a_part:
        mapping.check_all_used()
    return done


class _Mapping:
    """A name stands for that class wherever it is. A number is a mask's value if there is a mask, and else a label."""

    def __init__(self, class_map: ClassMap, views: list[View], known: list[str]) -> None:
        """`known` has the labels' classes from when the map was written, if the views were numbered by those."""
        self._known = known
        self._origin = class_map.origin
        self._entries = class_map.entries
        self._views = views
        self._used: set[str | int] = set()  # keys, as they were given

    def applied(self, view: View) -> tuple[View, np.ndarray]:
        masks = _masks_of_classes(view)
        is_dropped = np.zeros(len(view), bool)
        if view.classified.has_classes:
            view, is_dropped = self._with_labels_mapped(view, masks)
        for mask in masks:
            view = self._with_mask_mapped(view, mask)
        return view, is_dropped

    def check_all_used(self) -> None:
        if not (unused := [key for key in self._entries if key not in self._used]):
            return
        view = max(self._views, key=lambda view: len(view.classes))
        cause = f"{self._origin}: {view.path} has no class {listed(map(repr, unused), 3, ' or ')}"
        if self._used:
            warn(f"{cause}, so that part of the class map changes nothing. Check the spelling.")
            return
        masks = [mask.name for mask in view.fields.masks]
        if masks and not _masks_of_classes(view):
            usual = FIELD_NAMES["masks"]
            remedy = f"If you mean the values of its {masks[0]}, call that field {usual!r}"
        elif view.classes:
            remedy = f"Its classes are {listed(map(repr, view.classes), 10)}"
        elif masks:
            remedy = "Give the mask's values as numbers, or name them with --classes"
        else:
            remedy = "It has no classes and no masks, so leave the class map out"
        raise OptionError(f"{cause}. {remedy}.")

    def _with_labels_mapped(self, view: View, masks: list[Mask]) -> tuple[View, np.ndarray]:
        labels = view.classified
        classes = self._shared_classes(labels.classes)
        entries = self._entries_for(classes, takes_numbers=not masks)
        nothing_dropped = np.zeros(len(view), bool)
        if not entries:
            return view, nothing_dropped
        self._check_label_numbers(view, entries, classes)
        if are_numbered(classes):  # an unused number must not lengthen the new class list
            used = {number for other in self._views for number in other.classified.used_classes()}
            entries = dict.fromkeys(set(range(len(classes))) - used) | entries
        if self._known:
            renumbering = renumbering_with_later_classes(entries, classes, len(self._known))
        else:
            renumbering = renumbering_of(entries, classes)
        if not isinstance(labels, ClassLabels):
            return view.reclassified(self._columns_mapped(view.path, labels, renumbering)), nothing_dropped
        new_labels, is_dropped = _classes_mapped(labels, renumbering)
        if not view.fields.objects:
            return view.reclassified(new_labels), is_dropped
        self._warn_of_unnamed_masks(view, masks)
        return _with_objects_mapped(view, new_labels, is_dropped, renumbering), nothing_dropped

    def _with_mask_mapped(self, view: View, mask: Mask) -> View:
        entries = self._entries_for(mask.classes, takes_numbers=True, is_mask=True)
        if not entries:
            return view
        new_numbers, classes = renumbering_of(entries, mask.classes)
        store = view.fields
        if new_numbers:
            store = with_mask_converted(store, mask, view.max_pixels, Lookup(new_numbers))
        colours = [] if new_numbers else mask.colours
        return view.changed(new_fields=store.with_field(Mask(mask.name, classes, colours)))

    def _shared_classes(self, classes: list[str]) -> list[str]:
        """Returns the class list that the splits share. One split's own list may be only the start of it."""
        longest = max((view.classified.classes for view in self._views), key=len)
        return longest if longest[: len(classes)] == classes else classes

    def _entries_for(self, classes: list[str], takes_numbers: bool, is_mask: bool = False) -> Entries:
        """Returns the map's entries that concern these classes, with each text resolved to a name or a number."""
        names = set(classes)
        entries: Entries = {}
        for given, target in self._entries.items():
            if not takes_numbers and as_number(given) is not None:
                continue
            key = self._meaning(given, classes, names, is_mask)
            takes_any_number = is_mask or not classes
            is_known = key in names if isinstance(key, str) else (takes_any_number or 0 <= key < len(classes))
            if not is_known:
                continue
            self._used.add(given)
            if target is None or (isinstance(target, str) and target.lower() in NO_CLASS and target not in names):
                entries[key] = None
                continue
            new = self._meaning(target, classes, names, is_mask)
            entries[key] = None if is_mask and new == IGNORED and len(classes) <= IGNORED else new
        if not self._known:
            self._warn_of_taken_numbers(entries, classes)
        return entries

    def _warn_of_taken_numbers(self, entries: Entries, classes: list[str]) -> None:
        """Warns if a name is mapped to a number that an unlisted class keeps, since the two classes then merge."""
        for key, new in entries.items():
            if not (isinstance(key, str) and isinstance(new, int) and 0 <= new < len(classes)):
                continue
            if new not in entries and classes[new] not in entries and not are_numbered(classes):
                cause = f"{key!r} merges with {classes[new]!r}, which keeps the number {new}"
                warn(f"{self._origin}: {cause}. Add {classes[new]!r} to the map, to move it or to confirm that.")
                return

    def _meaning(self, item: str | int, classes: list[str], names: set[str], is_mask: bool) -> str | int:
        """Classes may be called "3" or "10" without having those numbers."""
        has_digits_as_names = not is_mask and any(map(str.isdigit, names)) and not are_numbered(classes)
        if isinstance(item, str):
            number = as_number(item)
            return spelled_as_in(names, item) if number is None or has_digits_as_names else number
        if not has_digits_as_names or str(item) not in names:
            return item
        if item < len(classes) and classes[item] != str(item):
            cause = f"{item} could be the class called '{item}', or class number {item}, called {classes[item]!r}"
            raise OptionError(f"{self._origin}: {cause}. Give the names, as text.")
        return str(item)

    def _check_label_numbers(self, view: View, entries: Entries, classes: list[str]) -> None:
        numbers = [item for entry in entries.items() for item in entry if isinstance(item, int)]
        if any(isinstance(target, int) and target < 0 for target in entries.values()):
            raise OptionError(f"{self._origin}: a class's number cannot be below 0. Map a class to None to drop it.")
        others = (other.classified.classes for other in self._views)
        if numbers and any(classes[: len(other)] != other for other in others):
            cause = f"{view.path} and another source number their classes differently"
            raise OptionError(f"{self._origin}: {cause}. Give the classes' names, not their numbers.")

    def _columns_mapped(self, path: str, labels: Labels, renumbering: Renumbering) -> Labels:
        new_numbers = [renumbering.new_numbers.get(old, old) for old in range(labels.width)]
        kept = [number for number in new_numbers if number is not None]
        if not kept:
            raise OptionError(f"{self._origin}: it drops every label column of {path}. Give --no-labels for that.")
        if len(set(kept)) < len(kept) and labels.summary()[1] is None:
            cause = f"the label columns of {path} hold other numbers than 0 and 1, so they cannot be merged"
            raise OptionError(f"{self._origin}: {cause}. Rename or drop them, or merge them in the table.")
        places = np.array([-1 if number is None else number for number in new_numbers])
        return labels.renumbered(places, renumbering.classes)

    def _warn_of_unnamed_masks(self, view: View, masks: list[Mask]) -> None:
        has_numbers = any(as_number(key) is not None for key in self._entries)
        if not has_numbers and (unnamed := [mask.name for mask in masks if not mask.classes]):
            cause = f"the values of its {unnamed[0]} have no names, so the class map changes only its objects"
            warn(f"{view.path}: {cause}. To change the {unnamed[0]} too, add its values to the map.")


def _masks_of_classes(view: View) -> list[Mask]:
    """Returns the masks that hold classes. Beside labels or objects, a mask with an unusual name may hold depths."""
    masks = class_masks(view.fields.fields)
    if view.classified.has_classes:
        return [mask for mask in masks if mask.classes or mask.name == FIELD_NAMES["masks"]]
    return masks


def _classes_mapped(labels: ClassLabels, renumbering: Renumbering) -> tuple[ClassLabels, np.ndarray]:
    """Returns the new labels, with -1 for a dropped class, and a flag for each label that is dropped."""
    found, places = np.unique(labels.values, return_inverse=True)
    new = [renumbering.new_numbers.get(old, old) for old in found.tolist()]
    is_dropped = np.array([number is None for number in new], bool)[places]
    values = np.array([-1 if number is None else number for number in new], np.int64)[places]
    classes = renumbering.classes if labels.classes else numbered_classes(values.max(initial=-1))
    return ClassLabels(values, classes), is_dropped


def _with_objects_mapped(view: View, labels: ClassLabels, is_dropped: np.ndarray, renumbering: Renumbering) -> View:
    store = view.fields
    reading = view.reading
    assert store.objects
    category_ids = _category_ids(store.objects.classes, store.objects.category_ids, renumbering)
    before = store.object_rows(view.rows())
    if is_dropped.any():
        store = with_objects_kept(store, ~is_dropped)
    store = store.with_object_labels(ClassLabels(labels.values[~is_dropped], labels.classes))
    after = store.object_rows(view.rows())
    assert store.objects and before and after
    if count := len(before.owners) - len(after.owners):
        dropped = f"{counted(count, 'object')} of classes that the class map drops"
        reading = reading._replace(left_out=(*reading.left_out, dropped))
    objects = dataclasses.replace(store.objects, category_ids=category_ids)
    return view.changed(new_fields=store.with_field(objects), reading=reading)


def _category_ids(classes: list[str], ids: list[int | None], renumbering: Renumbering) -> list[int | None]:
    """A class keeps its id under a new name, and when others join it. Classes that merge into a new one have none."""
    sources: dict[int | None, dict[str, int | None]] = {}
    for old, (name, category_id) in enumerate(zip(classes, ids, strict=False)):
        sources.setdefault(renumbering.new_numbers.get(old, old), {})[name] = category_id
    new_ids = []
    for number, name in enumerate(renumbering.classes):
        own = sources.get(number, {})
        new_ids.append(next(iter(own.values())) if len(own) == 1 else own.get(name))
    return new_ids if any(category_id is not None for category_id in new_ids) else []
