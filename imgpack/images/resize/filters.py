"""Antialiased resizing with Pillow's filters and order of rounding, from RGB rows to three planes."""

import math
from typing import Any, NamedTuple

import numpy as np

from imgpack.images.resize.arithmetic import (
    WEIGHT_BITS,
    filter_2_taps_across,
    filter_4_taps_across,
    filter_32_down,
    filter_any_taps_across,
    repeat_pair,
)
from imgpack.images.resize.rois import Axes, Spot
from imgpack.kernels.arrays import Data, Planes
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty, flat, readable, zeros


class Patch(NamedTuple):
    """Says which rectangle of an image a buffer of RGB rows holds, and how the rows are laid out."""

    left: int
    top: int
    width: int
    height: int
    stride: int  # bytes from one row to the next
    offset: int  # bytes before the first pixel

    def of(self, pixels: np.ndarray) -> np.ndarray:
        """Returns a view of the buffer as height x width x 3."""
        return np.ndarray((self.height, self.width, 3), np.uint8, pixels.data, self.offset, (self.stride, 3, 1))


class _Outputs(NamedTuple):
    """The part of an ROI's output to compute, along one axis."""

    size: int  # the length of the whole output
    skip: int  # how many pixels to leave out at its start
    length: int  # how many pixels to compute
    start: int  # where those pixels go in the output image


@inline
def _filter(distance: float, cubic: bool) -> float:
    x = abs(distance)
    if not cubic:
        return max(0.0, 1.0 - x)
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1.0
    return ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0 if x < 2.0 else 0.0


@inline
def _largest(values: np.ndarray) -> int:
    largest = 0  # values.max() is avoided, because loading its cached code imports SciPy
    for at in range(len(values)):
        largest = max(largest, values[at])
    return largest


@helper
def _taps(axis: Any, origin: int, length: int, outputs: _Outputs, cubic: bool) -> tuple:
    """Returns each output pixel's first source pixel, number of taps and weights. `axis` is an AXIS record."""
    low = min(max(int(axis.low) - origin, 0), length - 1)
    high = min(max(int(axis.high) - origin, low + 1), length)
    step = (axis.end - axis.start) / outputs.size
    size = outputs.length
    stretch = max(abs(step), 1.0)
    support = stretch * (2.0 if cubic else 1.0)
    shrink = 1.0 / stretch
    most = min(math.ceil(2 * support) + 1, high - low)
    firsts = empty(np.int64, (size,))
    counts = empty(np.int64, (size,))
    weights = zeros(np.int16, (size, (most + 3) // 4 * 4))
    running = empty(np.float64, (most,))
    for i in range(size):
        centre = axis.start + (outputs.skip + i + 0.5) * step
        first = min(max(int(centre - support + 0.5) - origin, low), high - 1)
        count = min(max(min(int(centre + support + 0.5) - origin, high) - first, 1), most)
        total = 0.0
        for k in range(count):
            total += _filter((first + origin + k + 0.5 - centre) * shrink, cubic)
            running[k] = total
        # Rounding the running sum keeps the weights' total exact, however many taps there are.
        unit = (1 << WEIGHT_BITS) / total if total > 0 else 0.0
        given = 0
        for k in range(count):
            due = math.floor(running[k] * unit + 0.5)
            weights[i, k] = due - given
            given = due
        firsts[i] = first
        counts[i] = count
    return firsts, counts, weights


@helper
def _spread(weights: np.ndarray, groups: int, pitch: int) -> np.ndarray:
    """Rearranges the horizontal weights into the layout that the filters in arithmetic.py read."""
    spread = zeros(np.int16, (pitch * groups * 16,))
    for x in range(len(weights)):
        for pair in range(2 * groups):
            block = (x >> 4) * 2 * groups + pair  # a block covers 16 pixels and 2 taps
            to = 128 * block + 16 * (x & 7) + (x & 8)
            repeat_pair(weights, x * weights.shape[1] + 2 * pair, spread, to)
    return spread


@inline
def _check_size(pixels: np.ndarray, patch: Patch) -> None:
    end = patch.offset + (patch.height - 1) * patch.stride + 3 * patch.width
    if patch.offset < 0 or min(patch.width, patch.height, patch.stride) < 1 or end > pixels.size:
        raise ValueError("the pixels are fewer than the image's size implies")


@leaf
def _filter_row(
    row: np.ndarray, at: int, starts: Any, weights: Any, taps: int, width: int, ring: Any, to: int, pitch: int
) -> None:
    if taps <= 2:
        for x in range(0, width, 16):
            filter_2_taps_across(row, at, starts, x, weights, 1, ring, to, pitch)
    elif taps <= 4:
        for x in range(0, width, 16):
            filter_4_taps_across(row, at, starts, x, weights, 1, ring, to, pitch)
    else:
        for x in range(0, width, 16):
            filter_any_taps_across(row, at, starts, x, weights, (taps + 3) // 4, ring, to, pitch)


@helper
def _resize(
    pixels: np.ndarray,
    patch: Patch,
    x_axis: Any,
    y_axis: Any,
    across: _Outputs,
    down: _Outputs,
    cubic: bool,
    out: Planes,
) -> None:
    width, height = across.length, down.length
    x_firsts, x_counts, x_weights = _taps(x_axis, patch.left, patch.width, across, cubic)
    y_firsts, y_counts, y_weights = _taps(y_axis, patch.top, patch.height, down, cubic)

    taps = _largest(x_counts)
    groups = (taps + 3) // 4  # a group is four taps, which are 12 bytes and are loaded as 16
    pitch = (width + 31) // 32 * 32
    starts = zeros(np.int64, (pitch,))
    spread = _spread(x_weights, groups, pitch)
    for x in range(width):
        starts[x] = 3 * x_firsts[x]
    reach = _largest(starts) + 12 * groups + 4  # how many bytes of a row the filter reads
    padded = zeros(np.uint8, (reach + 3 * patch.width,))  # a row is copied here if the filter would read past `pixels`

    # Horizontally filtered rows wait for the vertical pass in a ring buffer, which stays in the L1 cache.
    slots = 2
    while slots <= y_weights.shape[1]:
        slots *= 2
    ring = zeros(np.uint8, (slots * 3 * pitch,))
    offsets = empty(np.int64, (slots,))
    weights = empty(np.int16, (slots,))
    narrow = empty(np.uint8, (32,))
    planes = flat(out)
    next_row = 0
    for i in range(height):
        y = i if y_axis.end >= y_axis.start else height - 1 - i
        first = y_firsts[y]
        pairs = (y_counts[y] + 1) // 2
        for row in range(max(next_row, first), first + y_counts[y]):
            at = patch.offset + row * patch.stride
            to = (row & (slots - 1)) * 3 * pitch
            if at + reach <= pixels.size:
                _filter_row(pixels, at, starts, spread, taps, width, ring, to, pitch)
            else:
                for k in range(3 * patch.width):
                    padded[k] = pixels[at + k]
                _filter_row(readable(padded, pixels), 0, starts, spread, taps, width, ring, to, pitch)
            next_row = row + 1
        for k in range(2 * pairs):
            offsets[k] = ((first + k) & (slots - 1)) * 3 * pitch
            weights[k] = y_weights[y, k]
        for channel in range(3):
            at = channel * pitch
            to = (channel * out.shape[1] + down.start + y) * out.shape[2] + across.start
            if width >= 32:
                for x in range(0, width, 32):
                    begin = min(x, width - 32)
                    filter_32_down(ring, at + begin, offsets, weights, pairs, planes, to + begin)
            else:
                filter_32_down(ring, at, offsets, weights, pairs, narrow, 0)
                for x in range(width):
                    planes[to + x] = narrow[x]


@helper
def _transposed(pixels: np.ndarray, patch: Patch) -> tuple[np.ndarray, Patch]:
    upright = empty(np.uint8, (3 * patch.width * patch.height,))
    for y in range(patch.height):
        for x in range(patch.width):
            at = patch.offset + y * patch.stride + 3 * x
            to = 3 * (x * patch.height + y)
            for channel in range(3):
                upright[to + channel] = pixels[at + channel]
    return upright, Patch(patch.top, patch.left, patch.height, patch.width, 3 * patch.height, 0)


@helper
def resize_roi(pixels: np.ndarray, patch: Patch, roi: Axes, spot: Spot, out: Planes) -> None:
    """Resizes the visible part of an ROI, and writes it into the rectangle of `out` that `spot` gives."""
    _check_size(pixels, patch)
    if min(spot.left, spot.top) < 0 or spot.left + spot.width > out.shape[2] or spot.top + spot.height > out.shape[1]:
        raise ValueError("the spot is not within the image")
    across = _Outputs(spot.roi_width, spot.skip_x, spot.width, spot.left)
    down = _Outputs(spot.roi_height, spot.skip_y, spot.height, spot.top)
    x_axis = roi[0]
    y_axis = roi[1]
    turned = spot.turned
    target = out
    # Bicubic overshoots most when it enlarges, and values are clipped between the two passes, so the order of the
    # passes then affects the result. To keep Pillow's order, transpose the pixels before resizing them.
    enlarges = abs(x_axis.end - x_axis.start) < down.size and abs(y_axis.end - y_axis.start) < across.size
    if turned and spot.cubic and enlarges:
        pixels, patch = _transposed(pixels, patch)
        x_axis, y_axis = y_axis, x_axis
        turned = False
    if turned:
        across, down = (
            _Outputs(down.size, down.skip, down.length, 0),
            _Outputs(across.size, across.skip, across.length, 0),
        )
        target = empty(np.uint8, (3, spot.width, spot.height))
    _resize(pixels, patch, x_axis, y_axis, across, down, spot.cubic, target)
    if turned:
        for channel in range(3):
            for y in range(spot.height):
                for x in range(spot.width):
                    out[channel, spot.top + y, spot.left + x] = target[channel, x, y]


@kernel
def resize_into(pixels: Data, patch: Patch, roi: Axes, spot: Spot, out: Planes) -> None:
    """Lets Python call `resize_roi`, which only kernels can call directly."""
    resize_roi(pixels, patch, roi, spot, out)
