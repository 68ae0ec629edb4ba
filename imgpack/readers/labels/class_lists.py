"""The class lists that a class map was written for.

A map's numbers are places in those lists. So before a pack's map is applied to appended samples, the samples' own
classes are numbered as the lists have them.
"""

import dataclasses
from collections.abc import Iterable

from imgpack.dataset import View
from imgpack.errors import ImgpackError
from imgpack.fields import Mask, are_numbered, is_number
from imgpack.fields.class_map import ClassLists
from imgpack.readers.labels.classes import in_spelling_of

_OF_LABELS = ""  # no field has this name


def class_lists_of(views: Iterable[View]) -> ClassLists | None:
    """The lists that the views share, or None if they number their classes differently.

    One split's list may be only the start of another's.
    """
    shared: ClassLists = {}
    for view in views:
        lists = {_OF_LABELS: view.classified.classes} | {mask.name: mask.classes for mask in view.fields.masks}
        for name, classes in lists.items():
            shorter, longer = sorted((shared.get(name, []), list(classes)), key=len)
            if longer[: len(shorter)] != shorter:
                return None
            shared[name] = longer
    return shared


def label_names(lists: ClassLists | None) -> list[str]:
    """The names of the labels' classes. It is empty if those had only numbers."""
    names = (lists or {}).get(_OF_LABELS, [])
    return [] if are_numbered(names) else names


def has_names(lists: ClassLists | None) -> bool:
    return not all(map(are_numbered, (lists or {}).values()))


def names_to_follow(views: Iterable[View], lists: ClassLists) -> list[str]:
    """The list that the views' labels are to follow, if any.

    Folders and tables whose classes are digits have numbering rules of their own, such as --numeric-classes. They
    follow no list, and are checked by comparing their old samples with the pack's.
    """
    known = lists.get(_OF_LABELS, [])
    for view in views:
        own = view.classified.classes
        if are_numbered(known) and are_numbered(own):
            return []
        if not view.source.may_be_partial and any(map(is_number, (*known, *own))):
            return []
    return known


def with_labels_as_in(view: View, known: list[str]) -> View:
    """Numbers the labels by `known`. Classes that are not in it come after those that are."""
    if not (known and view.classified.has_classes):
        return view
    view = in_spelling_of(known, view)
    return view.with_classes(list(dict.fromkeys(known + view.classified.classes)))


def with_masks_named(view: View, lists: ClassLists) -> View:
    for mask in view.fields.masks:
        if known := lists.get(mask.name):
            view = view.changed(new_fields=view.fields.with_field(_named(mask, known, view.path)))
    return view


def _named(mask: Mask, known: list[str], path: str) -> Mask:
    shorter, longer = sorted((mask.classes, known), key=len)
    if longer[: len(shorter)] == shorter:
        return dataclasses.replace(mask, classes=longer)
    if are_numbered(mask.classes):
        return dataclasses.replace(mask, classes=known)
    cause = f"its {mask.name} numbers the classes in another order than the pack's source did"
    raise ImgpackError(f"{path}: {cause}. Renumber them with --classes.")
