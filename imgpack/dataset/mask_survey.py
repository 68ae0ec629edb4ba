"""Looks at some of a view's masks, for the numbers that they hold."""

import contextlib

import numpy as np

from imgpack.dataset.view import View
from imgpack.errors import DamagedError, ImageError
from imgpack.fields.mask_values import HeldValues, merged_values, values_in
from imgpack.images.numbers import read_numbers
from imgpack.parallel import ordered_map


def mask_values_in(view: View, most: int = 9) -> HeldValues:
    """In that many samples. Masks that cannot be read are passed over; packing or loading names them."""
    store = view.fields
    masks = store.masks

    def of_sample(row: int) -> HeldValues:
        held = {}
        for mask in masks:
            with contextlib.suppress(DamagedError, ImageError):
                (content,) = store.contents_of(mask, np.array([row]))
                held[mask.name] = values_in(mask.numbers_in(read_numbers(content, view.max_pixels)))
        return held

    return merged_values(ordered_map(of_sample, view.rows(view.spread(most)).tolist())) if masks else {}
