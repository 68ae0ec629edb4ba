"""A manifest notes the class maps of its pack, so that an append follows them and none is applied twice."""

from typing import Any

from imgpack.dataset.manifest import Manifest
from imgpack.errors import warn
from imgpack.options import OpenOptions
from imgpack.readers.labels.class_map_files import ClassMap, read_class_map
from imgpack.readers.locate import with_local_tables

# Among a manifest's options. Each has a list of maps in the order of their use, and each map is a list of pairs.
WHEN_PACKED = "class_maps_when_packed"
WHEN_EDITED = "class_maps_when_edited"


def noted_maps(manifest: Manifest, when: str) -> list[ClassMap]:
    return [ClassMap("the pack's class map", dict(pairs)) for pairs in manifest.options.get(when, [])]


def note_of_maps(class_maps: list[ClassMap], when: str) -> dict[str, Any]:
    """For a manifest's options."""
    return {when: [list(map(list, each.entries.items())) for each in class_maps]}


def is_applied_already(class_map: ClassMap, manifest: Manifest | None, path: str) -> bool:
    """It warns if so. A map that shifts or swaps numbers must not do so twice."""
    earlier = [*noted_maps(manifest, WHEN_PACKED), *noted_maps(manifest, WHEN_EDITED)] if manifest else []
    if not (earlier and earlier[-1].says_the_same_as(class_map)):
        return False
    warn(f"{path}: this class map was the last to be applied to it, so it is not applied again.")
    return True


def given_class_map(options: OpenOptions) -> ClassMap | None:
    if options.class_map is None:
        return None
    alone = OpenOptions(class_map=options.class_map, storage_options=options.storage_options)
    with with_local_tables(alone) as local:
        return read_class_map(local.class_map or options.class_map, options.encoding)
