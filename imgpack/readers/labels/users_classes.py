"""Applies a user's class list and class map, in the order that their names and numbers call for."""

from imgpack.dataset import View
from imgpack.fields import are_numbered
from imgpack.fields.class_map import Entries
from imgpack.fields.mask_changes import IGNORED
from imgpack.options import OpenOptions
from imgpack.readers.labels.class_lists import class_lists_of, has_names
from imgpack.readers.labels.class_map_files import ClassMap, as_number
from imgpack.readers.labels.class_maps import mapped
from imgpack.readers.labels.classes import ClassList
from imgpack.readers.labels.noted_maps import is_applied_already


def with_list_and_map(
    views: dict[str, View], classes: ClassList | None, class_map: ClassMap | None, options: OpenOptions
) -> dict[str, View]:
    label_base = options.label_base
    before, after = _around_the_list(class_map, classes, views, label_base) if class_map else ({}, {})
    unmapped = [part for part, view in views.items() if class_map and _needs(class_map, view, options)]

    def with_entries(views: dict[str, View], entries: Entries) -> dict[str, View]:
        if not (class_map and entries and unmapped):
            return views
        return views | mapped(class_map._replace(entries=entries), {part: views[part] for part in unmapped})

    as_read = views
    views = with_entries(views, before)
    if classes:
        views = classes.applied(views, label_base)
    if not class_map:
        return views
    written_for = None  # stays so if the map is applied in two halves, or if a part has had it already
    if not (before and after) and len(unmapped) == len(views):
        written_for = class_lists_of((as_read if before else views).values())
    return {part: view.changed(unmapped_classes=written_for) for part, view in with_entries(views, after).items()}


def _needs(class_map: ClassMap, view: View, options: OpenOptions) -> bool:
    """Whether to apply the map.

    A pack may have had it already, but not the labels, objects or masks that replace its own.
    """
    has_names = any(as_number(key) is None for key in class_map.entries)
    is_for_masks = view.fields.masks and not (view.classified.has_classes and has_names)
    is_read_anew = options.masks if is_for_masks else options.annotations or options.labels is not None
    return bool(is_read_anew) or not is_applied_already(class_map, view, view.path)


def _around_the_list(
    class_map: ClassMap, classes: ClassList | None, views: dict[str, View], label_base: int | None
) -> tuple[Entries, Entries]:
    """The entries that apply before the class list, and those that apply after it."""
    entries = class_map.entries
    by_name = {key: target for key, target in entries.items() if as_number(key) is None}
    by_number = {key: target for key, target in entries.items() if key not in by_name}
    have_only_numbers = all(are_numbered(view.classes) for view in views.values())
    if classes and have_only_numbers and has_names(class_map.written_for):
        return {}, entries  # the list says what the numbers of appended samples mean
    if classes is None or not by_name.keys() <= classes.possible_names:
        return entries, {}
    if not have_only_numbers:
        return ({}, entries) if by_name or classes.has_all_of(views) else (entries, {})

    # The data has only numbers, and the map's numbers always mean those.
    numbers = classes.numbers_by_name(views, label_base)
    for key, target in by_number.items():
        if isinstance(target, str) and as_number(target) is None:
            by_number[key] = numbers.get(target, target)
    keeps_numbers = list(numbers.values()) == list(range(len(numbers)))
    if keeps_numbers and (by_name or _empties(by_number, last=len(numbers) - 1)):
        return {}, entries
    return by_number, by_name


def _empties(entries: Entries, last: int) -> bool:
    """Whether `last` is the map's greatest key and is not a target.

    A class list that ends there names the old numbers.
    """
    keys = {as_number(key) or 0 for key in entries} - {IGNORED}
    return max(keys, default=None) == last and last not in map(as_number, entries.values())
