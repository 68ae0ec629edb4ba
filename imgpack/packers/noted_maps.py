"""The class maps that a pack was made and edited with. Its manifest notes them, so that an append follows them."""

from typing import Any

from imgpack.dataset.manifest import Manifest
from imgpack.options import OpenOptions
from imgpack.readers.labels.class_map_files import ClassMap, read_class_map
from imgpack.readers.locate import with_local_tables

_CLASS_MAPS = "class_maps"  # among a manifest's options: each map as a list of pairs, in the order of their use


def class_maps_of(manifest: Manifest) -> list[ClassMap]:
    return [ClassMap("the pack's class map", dict(pairs)) for pairs in manifest.options.get(_CLASS_MAPS, [])]


def noted_class_maps(class_maps: list[ClassMap]) -> dict[str, Any]:
    """For a manifest's options."""
    return {_CLASS_MAPS: [list(map(list, each.entries.items())) for each in class_maps]} if class_maps else {}


def given_class_map(options: OpenOptions) -> ClassMap | None:
    if options.class_map is None:
        return None
    alone = OpenOptions(class_map=options.class_map, storage_options=options.storage_options)
    with with_local_tables(alone) as local:
        return read_class_map(local.class_map or options.class_map, options.encoding)
