"""Gaussian noise that depends only on a seed, so that both back ends get the same."""

import functools
from statistics import NormalDist
from typing import Annotated

import numpy as np

from imgpack.images.planar import Planar, image_at
from imgpack.kernels.arrays import Flags, Floats, Holding
from imgpack.kernels.helpers import leaf
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import chosen, empty, flat

_BITS = 12  # of a draw, so that a 64-bit word gives five
_Quantiles = Annotated[np.ndarray, Holding(np.int16)]


@functools.lru_cache(16)
def quantiles(mean: float, sigma: float, dtype: type) -> np.ndarray:
    values = mean + sigma * np.array([NormalDist().inv_cdf((i + 0.5) / 2**_BITS) for i in range(2**_BITS)])
    return (np.rint(values) if dtype is np.int16 else values).astype(dtype)


def draw(seed: float, table: np.ndarray, count: int) -> np.ndarray:
    """`count` random entries of a table of quantiles."""
    out = np.empty(count + 4, table.dtype)
    draw_into(seed, table, out)
    return out[:count]


@kernel
def draw_into(seed: float, table: _Quantiles, out: _Quantiles) -> None:
    fill_with_noise(seed, table, out)


@leaf
def fill_with_noise(seed: float, table: np.ndarray, out: np.ndarray) -> None:
    """Each SplitMix64 word gives five values, so up to four values at the end of `out` are left as they were."""
    state = U(seed)
    for at in range(0, out.size - 4, 5):
        state += U(0x9E3779B97F4A7C15)
        word = (state ^ state >> U(30)) * U(0xBF58476D1CE4E5B9)
        word = (word ^ word >> U(27)) * U(0x94D049BB133111EB)
        word ^= word >> U(31)
        for k in range(5):
            out[U(at + k)] = table[word >> U(_BITS * k) & U(2**_BITS - 1)]


@kernel
def add_noise(images: Planar, seeds: Floats, active: Flags, table: _Quantiles) -> None:
    for i in chosen(active):
        pixels = flat(image_at(images, i))
        noise = empty(np.int16, (pixels.size + 4,))
        fill_with_noise(seeds[i], table, noise)
        for k in range(pixels.size):
            pixels[k] = min(max(np.int16(pixels[k]) + noise[k], 0), 255)
