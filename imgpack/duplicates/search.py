"""Groups thumbnails that are alike, without comparing all pairs.

A thumbnail's *sketch* is a few random sums of its pixels. Sorting as a k-d tree does, by one sum after another, brings
similar sketches close together. Each thumbnail is then compared with one of the next few, and that is repeated for
several trees. A tree always splits at the median, so the work is the same however many pictures are alike.

All sums are exact, so that the machines that share a `pack --part` find the same groups.
"""

import functools
from typing import Annotated

import numpy as np

from imgpack import hashing
from imgpack.duplicates.likeness import LEAST_SIDE, are_alike
from imgpack.duplicates.thumbnails import COLOUR_SIDE, SIDE, Thumbnails
from imgpack.kernels.arrays import Holding, Integers
from imgpack.kernels.helpers import inline
from imgpack.kernels.jit import kernel
from imgpack.parallel import ordered_map

_SUMS = 64  # in a sketch
_BITS = 12  # of each
_LARGEST = 2 ** (_BITS - 1) - 1
_FARTHEST = _LARGEST // 2  # the distance between sketches beyond which their thumbnails are not compared
_TREES = 10  # for each kind of sketch
_NEIGHBOURS = 8
_ROWS_AT_ONCE = 4096


def group_alike(thumbnails: Thumbnails, known: np.ndarray, rows: np.ndarray, threads: int | None = None) -> np.ndarray:
    """For each thumbnail, the first of its group. A chain of thumbnails that are alike is one group.

    `known` has the groups that are already known, in the same form. Only `rows` are compared.
    """
    parents = known.copy()
    rows = rows[thumbnails.short_sides[rows] >= LEAST_SIDE]
    for kind, sketch in enumerate((_sketch_of_all, _sketch_of_pattern)):
        sketches = np.empty((len(rows), _SUMS), np.int16)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            sketches[part] = np.rint(sketch(thumbnails.take(rows[part]))).clip(-_LARGEST, _LARGEST)
        seeds = [hashing.derive(kind, tree) for tree in range(_TREES)]
        for order in ordered_map(functools.partial(_tree_order, sketches), seeds, threads):
            join_neighbours(thumbnails, rows, sketches, order, parents)
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents


def _sketch_of_all(thumbnails: Thumbnails) -> np.ndarray:
    """A sketch that includes brightness and colour, which may be all that sets pictures apart."""
    grey = _flat(thumbnails.grey) - 128
    return grey @ _grey_signs() / 8 + _flat(thumbnails.colour) @ _signs(2 * COLOUR_SIDE**2)


def _sketch_of_pattern(thumbnails: Thumbnails) -> np.ndarray:
    """A sketch that ignores brightness, contrast and colour, which may have changed in a copy."""
    sums = (_flat(thumbnails.grey) @ _grey_signs()).astype(np.float64)
    lengths = np.sqrt((sums**2).sum(axis=1, keepdims=True))
    return sums * _LARGEST / np.maximum(lengths, 1)


def _flat(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(len(pixels), -1).astype(np.float32)


@functools.cache
def _signs(count: int) -> np.ndarray:
    """A column for each sum, with 1 and -1 equally often."""
    columns = [hashing.permutation(hashing.derive(count, column), count) % 2 for column in range(_SUMS)]
    return 2 * np.array(columns, np.float32).T - 1


@functools.cache
def _grey_signs() -> np.ndarray:
    """Each sign covers 2 x 2 pixels, since copies differ most in the finest detail."""
    half = SIDE // 2
    return _signs(half**2).reshape(half, half, _SUMS).repeat(2, axis=0).repeat(2, axis=1).reshape(-1, _SUMS)


def _tree_order(sketches: np.ndarray, seed: int) -> np.ndarray:
    """Sorted by one sum, then each half by another, then each quarter by a third, and so on."""
    count = len(sketches)
    places = order = np.arange(count)
    place_bits = count.bit_length()
    levels = max((count // _NEIGHBOURS).bit_length(), 1)
    columns = np.take(sketches, hashing.permutation(seed, _SUMS)[:levels], axis=1).T.copy()
    for level, column in enumerate(columns):
        nodes = (places << level) // max(count, 1)
        keys = ((nodes << _BITS) + _LARGEST + column[order]) << place_bits | places
        keys.sort()  # many times as fast as an argsort
        order = order[keys & (1 << place_bits) - 1]
    return order


@kernel
def join_neighbours(
    thumbnails: Thumbnails,
    rows: Integers,
    sketches: Annotated[np.ndarray, Holding(np.int16, 2)],
    order: Integers,
    parents: Integers,
) -> None:
    """Compare each thumbnail with the nearest of the next few in `order` that is not yet in its group."""
    for at in range(len(order)):
        row = rows[order[at]]
        group = _first_of_group(parents, row)
        nearest = -1
        least = _FARTHEST**2
        for later in range(at + 1, min(at + 1 + _NEIGHBOURS, len(order))):
            distance = _squared_distance(sketches, order[at], order[later])
            if distance < least and _first_of_group(parents, rows[order[later]]) != group:
                nearest = rows[order[later]]
                least = distance
        if nearest >= 0 and are_alike(thumbnails, row, nearest):
            other = _first_of_group(parents, nearest)
            parents[max(group, other)] = min(group, other)


@inline
def _squared_distance(sketches: np.ndarray, first: int, second: int) -> int:
    total = 0
    for at in range(_SUMS):
        total += (np.int64(sketches[first, at]) - sketches[second, at]) ** 2
    return total


@inline
def _first_of_group(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]  # which keeps later walks short
        row = parents[row]
    return row
