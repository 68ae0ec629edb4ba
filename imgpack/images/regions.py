"""Finds the part of each stored image that a window on the upright picture needs."""

from typing import NamedTuple

import numpy as np

from imgpack.images.facts import sizes_of
from imgpack.images.orientation import MIRRORED, UPRIGHT, swaps_sides
from imgpack.images.resize.windows import make_windows, needed_pixels

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(len(PADDING_MODES))
# Pixels of the full-size stored image, and the factor by which the decoder shrinks them.
BOX = np.dtype([(name, np.int64) for name in ("left", "top", "right", "bottom", "scale")])
_SCALES = (2, 4, 8)  # that libjpeg-turbo's transform can shrink by
_LEAST_SCALED_SIDE = 16  # it is told the scale through the size wanted, which is ambiguous for a smaller crop


class Regions(NamedTuple):
    windows: np.ndarray  # on the stored image, at the decoder's scale
    turned: np.ndarray  # whether x and y swap
    boxes: np.ndarray


def stored_regions(
    windows: np.ndarray, sizes: np.ndarray, facts: np.ndarray, cubic: bool, scalable: np.ndarray | bool
) -> Regions:
    """`sizes` are the outputs'. An image that is `scalable` is shrunk while its crop stays twice that size."""
    extents, orientations = sizes_of(facts), facts["orientation"]
    turned = swaps_sides(orientations)
    if orientations.max() > UPRIGHT:
        mirrored = make_windows(*(extents - windows[name] for name in ("start", "end", "high", "low")))
        windows = np.where(MIRRORED[orientations], mirrored, windows)
        windows, extents, sizes = (np.where(turned[:, None], xy[:, ::-1], xy) for xy in (windows, extents, sizes))
    excess = np.abs(windows["end"] - windows["start"]) / np.maximum(2 * sizes, _LEAST_SCALED_SIDE)
    scales = 1 << np.searchsorted(_SCALES, np.where(scalable, excess.min(axis=1), 0), side="right")[:, None]
    if scales.max() > 1:
        low, high = np.floor(windows["low"] / scales), np.ceil(windows["high"] / scales)
        windows = make_windows(windows["start"] / scales, windows["end"] / scales, low, high)
    corners = (np.minimum(corner * scales, extents) for corner in needed_pixels(windows, sizes, cubic))
    return Regions(np.ascontiguousarray(windows), turned, np.hstack([*corners, scales]).view(BOX)[:, 0])
