"""Gaussian blur, in float32, down and then across."""

from typing import Any

import numpy as np

from imgpack.images.padding import padded_source
from imgpack.images.planar import Planar, image_at
from imgpack.images.regions import REFLECT
from imgpack.kernels.arrays import Flags, Floats
from imgpack.kernels.helpers import helper
from imgpack.kernels.jit import F, U, kernel
from imgpack.kernels.making import chosen, empty, zeros
from imgpack.kernels.simd import FLOATS, I64, Emitter, instructions, vector

_WIDE = 32  # pixels that are summed together, in registers
_NEGLIGIBLE = 1e-6  # as a weight


@kernel
def blur(images: Planar, sigmas: Floats, active: Flags, across: int, down: int) -> None:
    for i in chosen(active):
        image = image_at(images, i)
        _, height, width = image.shape
        pitch = -(-width // _WIDE) * _WIDE
        half = across // 2
        source = zeros(F, ((height + down) * pitch,))
        line = zeros(F, (pitch + across,))
        sums = empty(F, (pitch,))
        x_weights, x_first = _gaussian(across, sigmas[i])
        y_weights, y_first = _gaussian(down, sigmas[i])
        for channel in range(3):
            for y in range(height + down - 1):
                row = padded_source(y - down // 2, height, REFLECT)
                for x in range(width):
                    source[U(y * pitch + x)] = image[channel, row, x]
            for y in range(height):
                for x in range(0, width, _WIDE):
                    _weigh(source, (y + y_first) * pitch + x, pitch, y_weights, 0, line, half + x)
                for k in range(half):
                    line[k] = line[half + padded_source(k - half, width, REFLECT)]
                    line[half + width + k] = line[half + padded_source(width + k, width, REFLECT)]
                for x in range(0, width, _WIDE):
                    _weigh(line, x + x_first, 1, x_weights, 1, sums, x)
                for x in range(width):
                    image[channel, y, x] = np.uint8(np.int32(sums[x]))


@helper
def _gaussian(size: int, sigma: float) -> tuple[np.ndarray, int]:
    """The weights that matter, and the place of the first."""
    weights = empty(F, (size,))
    total = 0.0
    first = 0
    for k in range(size):
        weights[k] = np.exp(-0.5 * ((k - size // 2) / sigma) ** 2)
        total += weights[k]
    for k in range(size):
        weights[k] /= total
    while weights[first] <= _NEGLIGIBLE and first < size // 2:
        first += 1
    return weights[first : size - first], first


@instructions
def _weigh(e: Emitter, source: Any, at: Any, step: Any, weights: Any, halves: Any, out: Any, to: Any) -> None:
    """out[to:] = halves / 2 + the sum of weights[k] * source[at + k * step :], for _WIDE values."""
    b = e.builder
    wide = vector(FLOATS.element, _WIDE)
    total = e.variable(b.select(b.icmp_signed("==", halves, I64(0)), wide(0.0), wide(0.5)))
    with e.loop(weights.nitems) as loop:
        weight = e.load(weights, loop.index, FLOATS.element, 1)
        values = e.load(source, b.add(at, b.mul(loop.index, step)), FLOATS.element, _WIDE)
        b.store(b.fadd(b.load(total), b.fmul(values, e.shuffle(weight, weight, [0] * _WIDE))), total)
    e.store(out, to, b.load(total))
