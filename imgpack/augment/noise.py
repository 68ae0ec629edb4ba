"""Gaussian noise that depends only on a seed, so that both back ends get the same."""

import functools
from statistics import NormalDist

import numpy as np

from imgpack.kernels.jit import U, kernel

_BITS = 12  # of a draw, so that a 64-bit word gives five


@functools.lru_cache(16)
def quantiles(mean: float, sigma: float, dtype: type) -> np.ndarray:
    values = mean + sigma * np.array([NormalDist().inv_cdf((i + 0.5) / 2**_BITS) for i in range(2**_BITS)])
    return (np.rint(values) if dtype is np.int16 else values).astype(dtype)


@kernel
def draw(seed: float, table: np.ndarray, count: int) -> np.ndarray:
    """`count` random entries of a table of quantiles, five from each SplitMix64 word."""
    out, state = np.empty((count + 4) // 5 * 5, table.dtype), U(seed)
    for at in range(0, count, 5):
        state += U(0x9E3779B97F4A7C15)
        word = (state ^ state >> U(30)) * U(0xBF58476D1CE4E5B9)
        word = (word ^ word >> U(27)) * U(0x94D049BB133111EB)
        word ^= word >> U(31)
        for k in range(5):
            out[U(at + k)] = table[word >> U(_BITS * k) & U(2**_BITS - 1)]
    return out[:count]


@kernel
def add_noise(images: np.ndarray, seeds: np.ndarray, active: np.ndarray, table: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        pixels = images[i].reshape(-1)
        noise = draw(seeds[i], table, pixels.size)
        for k in range(pixels.size):
            pixels[k] = min(max(np.int16(pixels[k]) + noise[k], 0), 255)
