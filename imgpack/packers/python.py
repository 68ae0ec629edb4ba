"""Turns the samples that a program gives to `pack` into a source like any other."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from imgpack.dataset import Dataset, View
from imgpack.dataset.manifest import DROPPED, Manifest
from imgpack.errors import OptionError
from imgpack.fields.classes import are_numbered
from imgpack.options import OpenOptions, PackOptions, options_from
from imgpack.packers.publish import check_may_write
from imgpack.readers.labels.class_lists import label_names
from imgpack.readers.labels.class_map_files import ClassMap
from imgpack.readers.labels.noted_maps import WHEN_PACKED, all_noted_maps, given_class_map, noted_maps
from imgpack.readers.pack import read_index, read_manifests
from imgpack.readers.python.earlier_pack import EarlierPack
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
    for manifest in manifests.values():
        _check_names_fit_first_map(view, manifest, place.root)
        if opening.classes is None:
            _check_maps_can_be_followed(view, manifest, given_class_map(opening), place.root)
    return Dataset(view), given | used | {"on_error": packing.on_error or "fail"}


def _earlier_pack(place: Place, manifest: Manifest) -> EarlierPack:
    """An append applies the pack's class maps again, so the items' numbers are those from before any map."""
    maps = all_noted_maps(manifest)
    classes = label_names(maps[0].written_for) if maps else manifest.classes
    return EarlierPack(classes, manifest.classes, read_index(place, manifest), manifest.options.get(DROPPED, []))


def _check_names_fit_first_map(view: View, manifest: Manifest, path: str) -> None:
    """A class list may have named the numbers that the first map was for, and the pack does not record that list."""
    maps = noted_maps(manifest, WHEN_PACKED)
    were_numbers = maps and maps[0].written_for is not None and not label_names(maps[0].written_for)
    if were_numbers and not are_numbered(view.classified.classes) and not view.fields.masks:
        cause = "its class map was written for labels that are numbers, and the new samples' classes have names"
        raise OptionError(f"{path}: {cause}. Give the labels as the numbers that the first samples had.")


def _check_maps_can_be_followed(view: View, manifest: Manifest, given: ClassMap | None, path: str) -> None:
    """Without the classes that a map was written for, only names can be matched with it, and no numbers.

    A pack lacks them if its sources numbered their classes differently or had been mapped already, for example.
    """
    samples_have_numbers = are_numbered(view.classes) or bool(view.fields.masks)
    maps = all_noted_maps(manifest)
    if maps and given and not any(map(given.says_the_same_as, maps)):
        maps = [given]  # which replaces them
    for class_map in maps:
        if class_map.written_for is None and (class_map.has_numbers or samples_have_numbers):
            cause = "it does not record which classes the class map was written for"
            remedy = "Give all the class names with classes=, in the order that they had before the map"
            raise OptionError(f"{path}: {cause}. {remedy}.")


def _folder_for_spool(place: Place) -> str | None:
    """A folder on the destination's disk, since the temporary folder is often small, or in memory."""
    if not isinstance(place, LocalPlace):
        return None
    nearest = next(folder for folder in (Path(place.root), *Path(place.root).parents) if folder.is_dir())
    return str(nearest) if os.access(nearest, os.W_OK) else None
