"""Resamples an image along a homography, as Pillow's `transform` does: the edge is hard, and results are truncated."""

import math
from typing import Annotated, Any

import numpy as np

from imgpack.images.planar import Planar, image_at
from imgpack.kernels.arrays import Flags, Holding, Integers, Room
from imgpack.kernels.helpers import helper
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import chosen, empty
from imgpack.kernels.simd import FLOATS, I8, I32, I64, Emitter, instructions, vector

_Matrices = Annotated[np.ndarray, Holding(np.float64, 3)]
_FRAME = 2  # pixels that repeat the edge
_STEPS = 1 << 20  # in a pixel
_NUDGE = 1e-3  # so that rounding does not take a flat area a step down
# For each of ops.WARP_FILTERS: the weights of four neighbours, as a cubic in the distance past the second.
_POLYNOMIALS = np.zeros((3, 4, 4), np.float32)
_POLYNOMIALS[:, 0] = 0, 1, 0, 0
_POLYNOMIALS[1, 1] = 0, -1, 1, 0
_POLYNOMIALS[2, 1:] = (-1, 0, 1, 0), (2, -2, 1, -1), (-1, 1, -1, 1)


@kernel
def warp(images: Planar, matrices: _Matrices, filters: Integers, active: Flags, fill: Room) -> None:
    """In place. A matrix takes an output position to its source; a pixel's centre is at +0.5."""
    for i in chosen(active):
        _warp_one(image_at(images, i), matrices[i], _POLYNOMIALS[filters[i]], fill)


@helper
def _warp_one(image: np.ndarray, matrix: np.ndarray, polynomial: np.ndarray, fill: np.ndarray) -> None:
    _, height, width = image.shape
    pitch = 4 * (width + 2 * _FRAME)
    framed = empty(np.uint8, ((height + 2 * _FRAME) * pitch,))
    line = empty(np.uint8, (4 * width,))
    for y in range(height + 2 * _FRAME):
        for x in range(width + 2 * _FRAME):
            row = min(max(y - _FRAME, 0), height - 1)
            column = min(max(x - _FRAME, 0), width - 1)
            for channel in range(3):
                framed[U(y * pitch + 4 * x + channel)] = image[channel, U(row), U(column)]
    origin = _FRAME - (1.5 if polynomial[1, 2] else 1.0)  # from a position to its first neighbour, in the frame
    (xx, xy, x0) = matrix[0]
    (yx, yy, y0) = matrix[1]
    (wx, wy, w0) = matrix[2]
    for y in range(height):
        for x in range(width):
            across, down = x + 0.5, y + 0.5
            shrink = 1 / (wx * across + wy * down + w0)
            u = (xx * across + xy * down + x0) * shrink
            v = (yx * across + yy * down + y0) * shrink
            if 0 <= u < width and 0 <= v < height:
                column = math.floor((u + origin) * _STEPS)
                row = math.floor((v + origin) * _STEPS)
                at = row // _STEPS * pitch + 4 * (column // _STEPS)
                _blend(framed, at, pitch, column % _STEPS, row % _STEPS, polynomial, line, 4 * x)
            else:
                line[U(4 * x)] = fill[0]
                line[U(4 * x + 1)] = fill[1]
                line[U(4 * x + 2)] = fill[2]
        for channel in range(3):
            for x in range(width):
                image[channel, y, x] = line[U(4 * x + channel)]


@instructions
def _blend(e: Emitter, framed: Any, at: Any, pitch: Any, right: Any, down: Any, cubics: Any, out: Any, to: Any) -> None:
    """One pixel of four bytes, from the 4 x 4 that start at framed[at]."""
    b = e.builder
    four = vector(FLOATS.element, 4)
    sixteen = vector(FLOATS.element, 16)

    def weights(steps: Any) -> Any:
        one = b.insert_element(four(None), b.sitofp(steps, FLOATS.element), I32(0))
        distance = b.fmul(e.shuffle(one, one, [0] * 4), four(1 / _STEPS))
        total = e.load(cubics, I64(12), four.element, 4)
        for power in (2, 1, 0):
            total = b.fadd(b.fmul(total, distance), e.load(cubics, I64(4 * power), four.element, 4))
        return total

    by_column = weights(right)
    by_row = weights(down)
    sums = None
    for row in range(4):
        pixels = b.uitofp(e.load(framed, e.offset(at, pitch, row), I8, 16), sixteen)
        weighed = b.fmul(pixels, e.shuffle(by_row, by_row, [row] * 16))
        sums = weighed if sums is None else b.fadd(sums, weighed)
    sums = b.fmul(sums, e.shuffle(by_column, by_column, np.arange(16) // 4))
    for half in (8, 4):
        sums = b.fadd(e.shuffle(sums, sums, range(half)), e.shuffle(sums, sums, range(half, 2 * half)))
    values = b.fptosi(b.fadd(sums, four(_NUDGE)), vector(I32, 4))
    for name, limit in (("smax", 0), ("smin", 255)):
        values = e.call(f"llvm.{name}.v4i32", values.type, values, values.type(limit))
    e.store(out, to, b.trunc(values, vector(I8, 4)))
