"""Turns the samples that a program gives to `pack` into a source like any other."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import DROPPED, Manifest
from imgpack.errors import OptionError
from imgpack.fields.classes import are_numbered
from imgpack.options import OpenOptions, PackOptions, options_from
from imgpack.packers.publish import check_may_write
from imgpack.readers.labels.class_map_files import as_number
from imgpack.readers.labels.noted_maps import GIVE_UNMAPPED_CLASSES, all_noted_maps
from imgpack.readers.pack import read_index, read_manifests
from imgpack.readers.python.keys import EarlierPack
from imgpack.readers.python.source import read_samples
from imgpack.storage import LocalPlace, Place


def as_source(samples: Any, place: Place, given: dict[str, Any]) -> tuple[Dataset, dict[str, Any]]:
    """Returns the samples as a dataset, and the arguments that `pack` goes on with.

    The destination is checked first, since an iterator gives its samples only once.
    """
    opening = options_from(OpenOptions, given)
    packing = options_from(PackOptions, given)
    if packing.ray:
        raise OptionError("A Ray cluster cannot see this program's samples. Leave ray out, or save them as files.")
    if not packing.dry_run:
        check_may_write(place, packing)
    manifests = read_manifests(place) if packing.append else {}
    if opening.pixels is None and any(manifest.bands for manifest in manifests.values()):
        opening = dataclasses.replace(opening, pixels="native")
    packs = [_earlier_pack(place.under(split), manifest) for split, manifest in manifests.items()]
    view, used = read_samples(samples, opening, packing, _folder_for_spool(place), packs)
    if opening.classes is None and view.classes:
        for manifest in manifests.values():
            if are_numbered(view.classes):
                _check_numbers_are_clear(manifest, place.root)
            elif not view.fields.masks:  # beside masks, a map's numbers are their values
                _check_names_are_clear(manifest, place.root)
    return Dataset(view), given | used | {"on_error": packing.on_error or "fail"}


def _earlier_pack(place: Place, manifest: Manifest) -> EarlierPack:
    """An append applies the pack's class maps again, so the items' numbers are those from before any map."""
    classes = [] if all_noted_maps(manifest) else manifest.classes
    return EarlierPack(classes, read_index(place, manifest), manifest.options.get(DROPPED, []))


def _check_numbers_are_clear(manifest: Manifest, path: str) -> None:
    """Refuses class numbers if the classes had names before a class map, since the pack does not keep that list."""
    if not (maps := all_noted_maps(manifest)):
        return
    made_by_maps = {str(target) for each in maps for target in each.entries.values()}
    earlier_names = {*map(str, maps[0].entries), *(set(manifest.classes) - made_by_maps)}
    if any(as_number(name) is None for name in earlier_names):
        cause = "a class map has changed its classes, so it cannot tell which the samples' numbers stand for"
        raise OptionError(f"{path}: {cause}. Give their names with classes=.")


def _check_names_are_clear(manifest: Manifest, path: str) -> None:
    """Refuses class names if a map has numbers, since the new samples' names alone may be numbered differently."""
    if any(each.has_numbers for each in all_noted_maps(manifest)):
        cause = "its class map has numbers, so it cannot tell which of the samples' classes those stand for"
        raise OptionError(f"{path}: {cause}. {GIVE_UNMAPPED_CLASSES}.")


def _folder_for_spool(place: Place) -> str | None:
    """A folder on the destination's disk, since the temporary folder is often small, or in memory."""
    if not isinstance(place, LocalPlace):
        return None
    nearest = next(folder for folder in (Path(place.root), *Path(place.root).parents) if folder.is_dir())
    return str(nearest) if os.access(nearest, os.W_OK) else None
