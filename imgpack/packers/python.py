"""Turns the samples that a program gives to `pack` into a source like any other."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from imgpack.dataset import Dataset
from imgpack.errors import OptionError
from imgpack.options import OpenOptions, PackOptions, options_from
from imgpack.packers.publish import check_may_write
from imgpack.readers.pack import read_index, read_manifests
from imgpack.readers.python.source import read_samples
from imgpack.storage import LocalPlace, Place


def as_source(samples: Any, place: Place, given: dict[str, Any]) -> tuple[Dataset, dict[str, Any]]:
    """And `pack`'s arguments from here on. The destination is checked first, since the samples may come only once."""
    opening, packing = options_from(OpenOptions, given), options_from(PackOptions, given)
    if packing.ray:
        raise OptionError("A Ray cluster cannot see this program's samples. Leave ray out, or save them as files.")
    if not packing.dry_run:
        check_may_write(place, packing)
    manifests = read_manifests(place) if packing.append else {}
    if opening.pixels is None and any(manifest.bands for manifest in manifests.values()):
        opening = dataclasses.replace(opening, pixels="native")
    packs = [(each.classes, read_index(place.under(split), each)) for split, each in manifests.items()]
    view, used = read_samples(samples, opening, packing, _folder_for_spool(place), packs)
    return Dataset(view), given | used | {"on_error": packing.on_error or "fail"}


def _folder_for_spool(place: Place) -> str | None:
    """On the destination's disk, since the temporary folder is often small, or in memory."""
    if not isinstance(place, LocalPlace):
        return None
    nearest = next(folder for folder in (Path(place.root), *Path(place.root).parents) if folder.is_dir())
    return str(nearest) if os.access(nearest, os.W_OK) else None
