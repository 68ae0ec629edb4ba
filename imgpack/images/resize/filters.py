"""Antialiased resizing with Pillow's filters and order of rounding, from RGB rows to three planes.

A window is 8 floats: for x and then y, the source coordinates of the output's two edges (reversed for a
flip) and the range of pixels that the filter may read.
"""

import math

import numpy as np

from imgpack.images.resize.arithmetic import WEIGHT_BITS, filter_8_across, filter_32_down
from imgpack.kernels.jit import inline, kernel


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
def _taps(axis: np.ndarray, origin: int, length: int, size: int, cubic: bool) -> tuple:
    """For each output pixel: its first source pixel, how many it takes, and their fixed-point weights."""
    low = min(max(int(axis[2]) - origin, 0), length - 1)
    high = min(max(int(axis[3]) - origin, low + 1), length)
    step = (axis[1] - axis[0]) / size
    stretch = max(abs(step), 1.0)
    support, shrink = stretch * (2.0 if cubic else 1.0), 1.0 / stretch
    most = min(math.ceil(2 * support) + 1, high - low)
    firsts, counts = np.empty(size, np.int64), np.empty(size, np.int64)
    weights, running = np.zeros((size, (most + 3) // 4 * 4), np.int16), np.empty(most)
    for i in range(size):
        centre = axis[0] + (i + 0.5) * step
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


@kernel
def _resize(pixels: np.ndarray, place: np.ndarray, window: np.ndarray, cubic: bool, out: np.ndarray) -> None:
    offset, stride, left, top, columns, rows = place[0], place[1], place[2], place[3], place[4], place[5]
    if offset < 0 or min(columns, rows, stride) < 1 or offset + (rows - 1) * stride + 3 * columns > pixels.size:
        raise ValueError("the pixels are fewer than the image's size implies")
    _, height, width = out.shape
    x_firsts, x_counts, x_weights = _taps(window[:4], left, columns, width, cubic)
    y_firsts, y_counts, y_weights = _taps(window[4:], top, rows, height, cubic)

    groups, pitch = (_largest(x_counts) + 3) // 4, (width + 31) // 32 * 32
    starts, spread = np.zeros(pitch, np.int64), np.zeros(pitch * groups * 16, np.int16)
    tap_pairs, spread_pairs = x_weights.view(np.int32), spread.view(np.int32)
    for x in range(width):
        starts[x] = 3 * x_firsts[x]
        for pair in range(2 * groups):
            at = ((x >> 3) * groups + (pair >> 1)) * 64 + (x & 3) * 16 + (pair & 1) * 8 + (x & 4)
            spread_pairs[at] = spread_pairs[at + 1] = spread_pairs[at + 2] = tap_pairs[x, pair]
    reach = _largest(starts) + 12 * groups + 4
    padded = np.zeros(reach + 3 * columns, np.uint8)

    # Rows filtered across wait in a ring that stays in the CPU's first cache until they are filtered down.
    slots = 2
    while slots <= y_weights.shape[1]:
        slots *= 2
    ring, offsets = np.zeros(slots * 3 * pitch, np.uint8), np.empty(slots, np.int64)
    weights, narrow, flat = np.empty(slots, np.int16), np.empty(32, np.uint8), out.reshape(-1)
    next_row = 0
    for i in range(height):
        y = i if window[5] >= window[4] else height - 1 - i
        first, pairs = y_firsts[y], (y_counts[y] + 1) // 2
        for row in range(max(next_row, first), first + y_counts[y]):
            at, to = offset + row * stride, (row & (slots - 1)) * 3 * pitch
            if at + reach <= pixels.size:
                for x in range(0, width, 8):
                    filter_8_across(pixels, at, starts, x, spread, groups, ring, to, pitch)
            else:
                for k in range(3 * columns):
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


@kernel
def resize_into(
    pixels: np.ndarray, places: np.ndarray, windows: np.ndarray, turned: np.ndarray, cubic: bool, out: np.ndarray
) -> None:
    """Fill out[i] (3 x H x W) with windows[i] of the RGB rows at places[i], transposed where turned[i].

    A place is (offset into `pixels`, row stride, left, top, columns, rows): the rows may be part of an image.
    """
    _, _, height, width = out.shape
    for i in range(len(places)):
        if turned[i]:
            lying = np.empty((3, width, height), np.uint8)
            _resize(pixels, places[i], windows[i], cubic, lying)
            for channel in range(3):
                for y in range(height):
                    for x in range(width):
                        out[i, channel, y, x] = lying[channel, x, y]
        else:
            _resize(pixels, places[i], windows[i], cubic, out[i])
