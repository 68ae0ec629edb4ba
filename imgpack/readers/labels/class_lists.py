"""The class lists that a class map was written for.

A map's numbers are places in those lists. So before a pack's map is applied to appended samples, the samples' own
classes are numbered as the lists have them.
"""

import dataclasses
from collections.abc import Iterable

from imgpack.dataset import View
from imgpack.errors import ImgpackError
from imgpack.fields import Mask, are_numbered
from imgpack.fields.class_map import ClassLists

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


def has_names(lists: ClassLists | None) -> bool:
    return not all(map(are_numbered, (lists or {}).values()))


def numbered_as(view: View, lists: ClassLists) -> View:
    """Classes that have only numbers get the lists' names. Classes that the lists lack come after theirs."""
    labels = view.classified
    if labels.has_classes and (known := lists.get(_OF_LABELS)):
        own = [] if are_numbered(labels.classes) and not are_numbered(known) else labels.classes
        view = view.with_classes(list(dict.fromkeys([*known, *own])))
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
