"""Class lists, as users give them."""

import dataclasses
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.converted import with_mask_converted
from imgpack.dataset.mask_survey import mask_values_in
from imgpack.errors import ImgpackError, OptionError, listed, warn
from imgpack.fields import Mask, are_numbered, check_listed, class_masks, is_number
from imgpack.fields.mask_changes import IGNORED, Lookup
from imgpack.options import PathLike
from imgpack.readers.labels.class_files import ClassNames, from_table, from_text
from imgpack.readers.labels.small_tables import table_or_text
from imgpack.readers.pack import read_manifest
from imgpack.storage import LocalPlace

NOT_A_CLASS = ("background", "__background__", "_background_", "dummy", "unused")


@dataclasses.dataclass(frozen=True)
class ClassList:
    """A file's lines may be read in several ways. The data's own labels tell which is meant."""

    origin: str
    readings: list[ClassNames]  # the likeliest first
    is_text: bool = False

    @property
    def possible_names(self) -> set[str]:
        return {name for reading in self.readings for name in reading.names}

    def fitting(self, found: Collection[str], shift: int = 0) -> ClassNames:
        """Chooses the reading that fits the labels' names, `found`.

        Those may be just numbers, from which `shift` was subtracted.
        """
        by_name = (reading for reading in self.readings if set(found) <= set(reading.names))
        by_number = (reading for reading in self.readings if _fits_numbers(reading, found, shift))
        reading = next(by_name, None) or next(by_number, self.readings[0])
        repeated = [name for name, count in Counter(reading.names).items() if count > 1]
        if repeated or not reading.names or "" in reading.names:
            cause = f"names {repeated[0]!r} twice" if repeated else "has an empty entry, which would shift the numbers"
            raise OptionError(f"{self.origin}: the class list {cause}. Give each class once, in order.")
        return reading

    def has_all_of(self, views: dict[str, View]) -> bool:
        return _found_names(views) <= self.possible_names

    def numbers_by_name(self, views: dict[str, View], label_base: int | None) -> dict[str, int]:
        """The number that each class has in the data."""
        reading = self.fitting(_found_names(views), label_base or 0)
        numbers = _shifted(reading, label_base or 0) or range(len(reading.names))
        return dict(zip(reading.names, numbers, strict=True))

    def applied(self, views: dict[str, View], label_base: int | None) -> dict[str, View]:
        """The views under these classes: by name, or by number where their labels have no names."""
        views = {part: in_spelling_of(self.possible_names, view) for part, view in views.items()}
        reading = self.fitting(_found_names(views), label_base or 0)
        done = {}
        for part, view in views.items():
            if not view.classified.exist and (masks := class_masks(view.fields.fields)):
                view = self._with_masks_renumbered(view, masks, reading, label_base or 0)
            elif reading.numbers and all(map(is_number, view.classes)) and not _used_names(view) <= set(reading.names):
                view = self._by_its_numbers(view, reading, label_base or 0)
            done[part] = view.with_classes(reading.names)
        if self.is_text and not reading.numbers:
            self._warn_of_header(reading.names, done, is_by_name=bool(_named(views)))
        return done

    def _by_its_numbers(self, view: View, reading: ClassNames, shift: int) -> View:
        """Matches labels by the list's own numbers: label 1 is the class that the list numbers 1, on whichever line."""
        numbers = _shifted(reading, shift)
        if not set(map(int, _used_names(view))) <= set(numbers):
            cause = f"its numbers, {numbers[0]} to {numbers[-1]}, lack some labels of {view.path}"
            raise ImgpackError(f"{self.origin}: {cause}. Add those, or give the names alone, in order from label 0.")
        places = {number: place for place, number in enumerate(numbers)}
        new_numbers = np.array([places.get(int(name), -1) for name in view.classes], np.int64)
        return view.reclassified(view.classified.renumbered(new_numbers, reading.names))

    def _with_masks_renumbered(self, view: View, masks: list[Mask], reading: ClassNames, shift: int) -> View:
        """Each value becomes its class's place in the list: by its name, or by the number that the list gives it."""
        store = view.fields
        places = {name: place for place, name in enumerate(reading.names)}
        numbers = _shifted(reading, shift)
        for mask in masks:
            lookup = None
            if not are_numbered(mask.classes):
                check_listed(view.path, mask.classes, reading.names)
                moved = {old: places[name] for old, name in enumerate(mask.classes) if places[name] != old}
                lookup = Lookup(dict(moved)) if moved else None
            elif numbers != list(range(len(numbers))):
                lookup = Lookup({number: place for place, number in enumerate(numbers)}, drops_others=True)
                view = self._noting_unlisted(view, mask, numbers)
            if lookup:
                store = with_mask_converted(store, mask, view.max_pixels, lookup)
            store = store.with_field(Mask(mask.name, reading.names, [] if lookup else mask.colours))
        return view.changed(new_fields=store)

    def _noting_unlisted(self, view: View, mask: Mask, numbers: list[int]) -> View:
        held = mask_values_in(view).get(mask.name, [])
        if unlisted := [value for value in held if value not in (*numbers, IGNORED)]:
            cause = (
                f"it has no class for the {mask.name}'s value {listed(unlisted, 5, ' or ')}, which becomes {IGNORED}"
            )
            warn(f"{self.origin}: {cause}. Add it to the list, or drop it with --class-map to confirm that.")
        left_out = f"values of the {mask.name} that the class list lacks"
        return view.changed(reading=view.reading._replace(left_out=(*view.reading.left_out, left_out)))

    def _warn_of_header(self, names: list[str], views: dict[str, View], is_by_name: bool) -> None:
        """A header leaves the first line unused where labels go by name, and the last where they go by number."""
        used = {number for view in views.values() for number in view.classified.used_classes()}
        is_one_over = len(used) > 1 and set(range(len(names))) - used == {0 if is_by_name else len(names) - 1}
        if is_one_over and names[0].lower() not in NOT_A_CLASS:
            cause = f"it has one line more than there are classes. If {names[0]!r} is a header, it shifts every class"
            warn(f"{self.origin}: {cause}: start that line with #. To confirm it, give the names as a JSON list.")


def spelled_as_in(names: Collection[str], name: str) -> str:
    """An accent is one character or two, depending on the system that saved the name."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if spelling in names), name)


def in_spelling_of(known: Iterable[str], view: View) -> View:
    """Spells the names of the view's labels as `known` does, where they differ only in how accents are encoded."""
    spellings = set(known)
    names = [spelled_as_in(spellings, name) for name in view.classes]
    if names == list(view.classes) or not view.classified.exist:
        return view
    return view.reclassified(view.classified.renumbered(np.arange(len(names)), names))


def _named(views: dict[str, View]) -> list[View]:
    return [view for view in views.values() if not are_numbered(view.classes)]


def _found_names(views: dict[str, View]) -> set[str]:
    """Returns the names of the classes in use. They are numbers only if no view has names."""
    return {name for view in _named(views) or views.values() for name in _used_names(view)}


def _used_names(view: View) -> set[str]:
    classes = view.classes
    if not view.classified.exist:  # they are a mask's, any of which may be in use
        return set(classes)
    return {classes[number] for number in view.classified.used_classes()} if classes else set()


def _shifted(reading: ClassNames, shift: int) -> list[int]:
    """Returns the list's numbers less `shift`, as the labels have it. A list that has a 0 is not shifted."""
    numbers = reading.numbers or []
    return numbers if 0 in numbers else [number - shift for number in numbers]


def _fits_numbers(reading: ClassNames, found: Collection[str], shift: int) -> bool:
    if not all(map(is_number, found)):
        return False
    labels = set(map(int, found))
    if reading.numbers:
        return labels <= set(_shifted(reading, shift))
    if reading.is_far_fetched:  # only if every line has its label
        return labels == set(range(len(reading.names))) and not any(name[:1].isdigit() for name in reading.names)
    return max(labels, default=0) < len(reading.names)


def read_classes(given: PathLike | Sequence[str], encoding: str | None) -> ClassList:
    """From a list, a pack, a text or JSON file, or names between commas."""
    if isinstance(given, Mapping):
        return ClassList("--classes", [_from_dict(given)])
    if not isinstance(given, str | os.PathLike):
        return ClassList("--classes", [ClassNames([str(name) for name in given])])
    path = os.path.expanduser(given)
    if os.path.isdir(path) and (manifest := read_manifest(LocalPlace(path))):
        return ClassList(path, [ClassNames(manifest.classes)])
    if os.path.isfile(path):
        content = table_or_text(path, encoding)
        if isinstance(content, str):
            return ClassList(path, from_text(content), is_text=True)
        return ClassList(path, from_table(content))
    if "," in path:
        return ClassList(path, [ClassNames([name.strip() for name in path.split(",")])])
    raise ImgpackError(f"{given}: not a pack or a file of class names. Give one, or names between commas.")


def _from_dict(given: Mapping[Any, Any]) -> ClassNames:
    """Names by number, or numbers by name, as in torchvision's `class_to_idx`. Of any other dict, the keys."""
    keys = list(map(str, given.keys()))
    values = list(map(str, given.values()))
    for texts, names in ((values, keys), (keys, values)):
        numbers = [int(text) for text in texts if is_number(text)]
        rising = sorted(set(numbers))
        if given and len(rising) == len(given) and (numbers == rising or rising[-1] <= len(given)):
            return ClassNames([name for _, name in sorted(zip(numbers, names, strict=True))], rising)
    warn("classes is a dict, of which only the keys are used. To rename or merge classes, give it as class_map.")
    return ClassNames(keys)
