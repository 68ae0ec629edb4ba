"""Looks at some of a view's masks, for the numbers that they hold."""

import contextlib
import dataclasses

import numpy as np

from imgpack.dataset.converted import ConvertedMasks
from imgpack.dataset.store import Blobs
from imgpack.dataset.view import View
from imgpack.errors import DamagedError, ImageError
from imgpack.fields.mask_changes import IGNORED
from imgpack.fields.mask_values import HeldValues, merged_values, values_in, warn_of_clashes
from imgpack.images.rasters import WholeRaster
from imgpack.parallel import ordered_map


def mask_values_in(view: View, most: int = 9) -> HeldValues:
    """The mask values in up to `most` samples. Unreadable masks are skipped here; packing or loading reports them."""
    store = view.fields
    masks = store.masks

    def of_sample(row: int) -> HeldValues:
        held = {}
        for mask in masks:
            with contextlib.suppress(DamagedError, ImageError):
                blobs = store.blobs[mask.name]
                raster = blobs.source.new_raster(int(blobs.rows(np.array([row]))[0]), mask.raster, view.max_pixels)
                is_glimpsed = raster.is_large and not isinstance(raster, WholeRaster)
                held[mask.name] = values_in((raster.glimpses() if is_glimpsed else raster.whole())[0])
        return held

    return merged_values(ordered_map(of_sample, view.rows(view.spread(most)).tolist())) if masks else {}


def warn_of_mask_values(view: View, held: HeldValues) -> None:
    with_drops = [name for name, values in held.items() if IGNORED in values and _gains_255_by_a_change(view, name)]
    warn_of_clashes(view.path, view.fields.fields, held, with_drops)


def _gains_255_by_a_change(view: View, name: str) -> bool:
    source = view.fields.blobs[name].source
    if not (isinstance(source, ConvertedMasks) and source.conversion.changes):
        return False
    unchanged = ConvertedMasks(source.before, dataclasses.replace(source.conversion, changes=()))
    store = dataclasses.replace(view.fields.needed_for([name]), blobs={name: Blobs(unchanged)})
    return IGNORED not in mask_values_in(view.changed(new_fields=store)).get(name, [IGNORED])
