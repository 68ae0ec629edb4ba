"""A manifest notes the class maps of its pack, so that an append follows them and none is applied twice."""

import itertools
from typing import Any

from imgpack.dataset import View
from imgpack.dataset.joined import JoinedSource
from imgpack.dataset.manifest import Manifest
from imgpack.errors import warn
from imgpack.options import OpenOptions
from imgpack.readers.labels.class_map_files import ClassMap, read_class_map
from imgpack.readers.locate import with_local_tables

# These are keys of a manifest's options. Each holds a list of maps in the order of use, and a map is a list of pairs.
WHEN_PACKED = "class_maps_when_packed"
WHEN_EDITED = "class_maps_when_edited"
# Before either key, this gives the key of a list with the class lists that each of those maps was written for.
_CLASSES_BEFORE = "classes_before_"
# This key holds the classes that maps changed in the packs that this one was converted or merged from.
_IN_SOURCES = "classes_mapped_in_sources"


def noted_maps(manifest: Manifest, when: str) -> list[ClassMap]:
    noted = itertools.zip_longest(manifest.options.get(when, []), manifest.options.get(_CLASSES_BEFORE + when, []))
    return [
        ClassMap("the pack's class map", dict(pairs), is_for_a_part=True, written_for=lists) for pairs, lists in noted
    ]


def note_of_maps(class_maps: list[ClassMap], when: str) -> dict[str, Any]:
    """Returns the entries that record these maps in a manifest's options."""
    return {
        when: [list(map(list, each.entries.items())) for each in class_maps],
        _CLASSES_BEFORE + when: [each.written_for for each in class_maps],
    }


def all_noted_maps(manifest: Manifest) -> list[ClassMap]:
    return noted_maps(manifest, WHEN_PACKED) + noted_maps(manifest, WHEN_EDITED)


def classes_mapped_in(manifest: Manifest) -> set[str]:
    """The names and numbers that any map changed on the way to this pack."""
    own = {str(key) for class_map in all_noted_maps(manifest) for key in class_map.entries}
    return own.union(manifest.options.get(_IN_SOURCES, []))


def classes_mapped_before(view: View) -> set[str]:
    """Returns the names and numbers that any map changed in the packs that the view reads."""
    if isinstance(view.source, JoinedSource):
        return set[str]().union(*map(classes_mapped_before, view.source.parts))
    return classes_mapped_in(view.source.manifest) if view.source.manifest else set()


def note_of_sources(view: View) -> dict[str, Any]:
    """Returns the entry for a new pack's options that records the classes already mapped in the view's packs."""
    changed = classes_mapped_before(view)
    return {_IN_SOURCES: sorted(changed)} if changed else {}


def is_applied_already(class_map: ClassMap, view: View, path: str) -> bool:
    """Whether the pack last had this very map; if so, it warns.

    A map that shifts or swaps numbers must not run twice.
    """
    earlier = all_noted_maps(view.source.manifest) if view.source.manifest else []
    if not (earlier and earlier[-1].says_the_same_as(class_map)) or _has_new_work(class_map, view.classes):
        return False
    warn(f"{path}: this class map was the last to be applied to it, so it is not applied again.")
    return True


def _has_new_work(class_map: ClassMap, classes: list[str]) -> bool:
    """Whether the map only renames or drops names, and new labels have brought one of those names back."""
    keys = set(class_map.entries)
    targets = set(class_map.entries.values())
    return not class_map.has_numbers and keys.isdisjoint(targets) and not keys.isdisjoint(classes)


def given_class_map(options: OpenOptions) -> ClassMap | None:
    if options.class_map is None:
        return None
    alone = OpenOptions(class_map=options.class_map, storage_options=options.storage_options)
    with with_local_tables(alone) as local:
        return read_class_map(local.class_map or options.class_map, options.encoding)
