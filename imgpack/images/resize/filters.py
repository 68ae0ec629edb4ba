"""Antialiased resizing with Pillow's filters and order of rounding, from RGB rows to three planes."""

import math
from typing import Any, NamedTuple

import numpy as np

from imgpack.images.resize.arithmetic import WEIGHT_BITS, filter_8_across, filter_32_down
from imgpack.kernels.jit import inline, kernel
from imgpack.kernels.simd import read_only


class Patch(NamedTuple):
    """The part of an image that an array of RGB rows holds."""

    left: int
    top: int
    width: int
    height: int
    stride: int  # bytes from one row to the next
    offset: int  # of the first pixel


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
    largest = 0  # not values.max(), whose cached code imports SciPy when it is loaded
    for value in values:
        largest = max(largest, value)
    return largest


@kernel
def _taps(axis: Any, origin: int, length: int, size: int, cubic: bool) -> tuple:
    """For each output pixel: its first source pixel, how many taps it takes, and their weights. See AXIS."""
    low = min(max(int(axis.low) - origin, 0), length - 1)
    high = min(max(int(axis.high) - origin, low + 1), length)
    step = (axis.end - axis.start) / size
    stretch = max(abs(step), 1.0)
    support, shrink = stretch * (2.0 if cubic else 1.0), 1.0 / stretch
    most = min(math.ceil(2 * support) + 1, high - low)
    firsts, counts = np.empty(size, np.int64), np.empty(size, np.int64)
    weights, running = np.zeros((size, (most + 3) // 4 * 4), np.int16), np.empty(most)
    for i in range(size):
        centre = axis.start + (i + 0.5) * step
        first = min(max(int(centre - support + 0.5) - origin, low), high - 1)
        count = min(max(min(int(centre + support + 0.5) - origin, high) - first, 1), most)
        total = 0.0
        for k in range(count):
            total += _filter((first + origin + k + 0.5 - centre) * shrink, cubic)
            running[k] = total
        # Rounding the running sum keeps the weights' total exact, however many there are.
        given, unit = 0, (1 << WEIGHT_BITS) / total if total > 0 else 0.0
        for k in range(count):
            due = math.floor(running[k] * unit + 0.5)
            weights[i, k] = due - given
            given = due
        firsts[i], counts[i] = first, count
    return firsts, counts, weights


@inline
def _spread(weights: np.ndarray, groups: int, pitch: int) -> np.ndarray:
    """The weights across, laid out as `filter_8_across` takes them."""
    spread = np.zeros(pitch * groups * 16, np.int16)
    tap_pairs, spread_pairs = weights.view(np.int32), spread.view(np.int32)
    for x in range(len(weights)):
        for pair in range(2 * groups):
            block = (x >> 3) * groups + (pair >> 1)  # of 8 pixels and 4 taps
            at = 64 * block + 16 * (x & 3) + 8 * (pair & 1) + (x & 4)
            spread_pairs[at] = spread_pairs[at + 1] = spread_pairs[at + 2] = tap_pairs[x, pair]
    return spread


@inline
def _check_size(pixels: np.ndarray, patch: Patch) -> None:
    end = patch.offset + (patch.height - 1) * patch.stride + 3 * patch.width
    if patch.offset < 0 or min(patch.width, patch.height, patch.stride) < 1 or end > pixels.size:
        raise ValueError("the pixels are fewer than the image's size implies")


@kernel
def _resize(pixels: np.ndarray, patch: Patch, window: np.ndarray, cubic: bool, out: np.ndarray) -> None:
    _check_size(pixels, patch)
    _, height, width = out.shape
    x_axis, y_axis = window[0], window[1]
    x_firsts, x_counts, x_weights = _taps(x_axis, patch.left, patch.width, width, cubic)
    y_firsts, y_counts, y_weights = _taps(y_axis, patch.top, patch.height, height, cubic)

    groups = (_largest(x_counts) + 3) // 4  # of four taps, which are 12 bytes and are read as 16
    pitch = (width + 31) // 32 * 32
    starts, spread = np.zeros(pitch, np.int64), _spread(x_weights, groups, pitch)
    for x in range(width):
        starts[x] = 3 * x_firsts[x]
    reach = _largest(starts) + 12 * groups + 4  # the bytes of a row that filtering it reads
    padded = np.zeros(reach + 3 * patch.width, np.uint8)  # for a row too near the array's end

    # Rows filtered across wait in a ring that stays in the CPU's first cache until they are filtered down.
    slots = 2
    while slots <= y_weights.shape[1]:
        slots *= 2
    ring, offsets = np.zeros(slots * 3 * pitch, np.uint8), np.empty(slots, np.int64)
    weights, narrow, flat = np.empty(slots, np.int16), np.empty(32, np.uint8), out.reshape(-1)
    next_row = 0
    for i in range(height):
        y = i if y_axis.end >= y_axis.start else height - 1 - i
        first, pairs = y_firsts[y], (y_counts[y] + 1) // 2
        for row in range(max(next_row, first), first + y_counts[y]):
            at, to = patch.offset + row * patch.stride, (row & (slots - 1)) * 3 * pitch
            if at + reach <= pixels.size:
                for x in range(0, width, 8):
                    filter_8_across(pixels, at, starts, x, spread, groups, ring, to, pitch)
            else:
                for k in range(3 * patch.width):
                    padded[k] = pixels[at + k]
                for x in range(0, width, 8):
                    filter_8_across(padded, 0, starts, x, spread, groups, ring, to, pitch)
            next_row = row + 1
        for k in range(2 * pairs):
            offsets[k], weights[k] = ((first + k) & (slots - 1)) * 3 * pitch, y_weights[y, k]
        for channel in range(3):
            at, to = channel * pitch, (channel * height + y) * width
            if width >= 32:
                for x in range(0, width, 32):
                    begin = min(x, width - 32)
                    filter_32_down(ring, at + begin, offsets, weights, pairs, flat, to + begin)
            else:
                filter_32_down(ring, at, offsets, weights, pairs, narrow, 0)
                for x in range(width):
                    flat[to + x] = narrow[x]


@inline
def _enlarge_upright(pixels: np.ndarray, patch: Patch, window: np.ndarray, out: np.ndarray) -> None:
    """Bicubic overshoots most when it enlarges, and is clipped between its passes, so there their order shows."""
    _check_size(pixels, patch)
    upright = np.empty(3 * patch.width * patch.height, np.uint8)
    for y in range(patch.height):
        for x in range(patch.width):
            at, to = patch.offset + y * patch.stride + 3 * x, 3 * (x * patch.height + y)
            for channel in range(3):
                upright[to + channel] = pixels[at + channel]
    swapped = window.copy()
    swapped[0], swapped[1] = window[1], window[0]
    turned = Patch(patch.top, patch.left, patch.height, patch.width, 3 * patch.height, 0)
    _resize(read_only(upright), turned, swapped, np.bool_(True), out)


@kernel
def resize_into(
    pixels: np.ndarray, patch: Patch, window: np.ndarray, turned: bool, cubic: bool, out: np.ndarray
) -> None:
    """Fill `out` (3 x H x W) with a window of the image, transposed if it is `turned`."""
    if not turned:
        _resize(pixels, patch, window, cubic, out)
        return
    _, height, width = out.shape
    if cubic and abs(window[0].end - window[0].start) < height and abs(window[1].end - window[1].start) < width:
        _enlarge_upright(pixels, patch, window, out)
        return
    lying = np.empty((3, width, height), np.uint8)
    _resize(pixels, patch, window, cubic, lying)
    for channel in range(3):
        for y in range(height):
            for x in range(width):
                out[channel, y, x] = lying[channel, x, y]
