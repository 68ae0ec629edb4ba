"""Kernels that move or blend the pixels of uint8 images, N x 3 x H x W."""

from typing import Annotated

import numpy as np

from imgpack.images.padding import padded_source
from imgpack.kernels.arrays import Holding, Images, Pairs, Planes, Room
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import empty

_Matrix = Annotated[np.ndarray, Holding(np.float64, 2)]


@kernel
def canvas(images: Images, corners: Pairs, mode: int, fill: Room, out: Images) -> None:
    _, _, rows, columns = images.shape
    _, _, height, width = out.shape
    for i in range(len(images)):
        left, top = corners[i]
        start = min(max(-left, 0), width)
        stop = max(min(columns - left, width), start)
        for channel in range(3):
            for y in range(height):
                row, target = padded_source(top + y, rows, mode), out[i, channel, y]
                if row < 0:
                    target[:] = fill[channel]
                    continue
                source = images[i, channel, row]
                for x in range(start, stop):
                    target[U(x)] = source[U(left + x)]
                for k in range(width - (stop - start)):
                    x = k if k < start else k + stop - start
                    column = padded_source(left + x, columns, mode)
                    target[x] = fill[channel] if column < 0 else source[column]


@kernel
def affine(image: Planes, matrix: _Matrix, bilinear: bool, fill: Room, out: Planes) -> None:
    """One image. `matrix` takes an output position to its source; a pixel's centre is at +0.5."""
    _, rows, columns = image.shape
    _, height, width = out.shape
    # A frame of fill lets every position be clamped instead of tested. Three channels share a word, in
    # 20 bits each: 8 for the value, and 10 for a position's fraction that weighs it.
    pitch, colour = columns + 3, U(fill[0]) | U(fill[1]) << U(20) | U(fill[2]) << U(40)
    framed = np.full((rows + 3) * pitch, colour, U)
    for y in range(rows):
        line = framed[(y + 1) * pitch + 1 :]
        for x in range(columns):
            line[x] = U(image[0, y, x]) | U(image[1, y, x]) << U(20) | U(image[2, y, x]) << U(40)
    words, origin, lanes = empty(U, (width,)), 0.5 if bilinear else 1.0, U(1 | 1 << 20 | 1 << 40)
    for y in range(height):
        u0 = matrix[0, 0] * 0.5 + matrix[0, 1] * (y + 0.5) + matrix[0, 2] + origin
        v0 = matrix[1, 0] * 0.5 + matrix[1, 1] * (y + 0.5) + matrix[1, 2] + origin
        for x in range(width):
            u = U(int(min(max(u0 + matrix[0, 0] * x, 0.0), columns + 1.0) * 1024))
            v = U(int(min(max(v0 + matrix[1, 0] * x, 0.0), rows + 1.0) * 1024))
            at = (v >> U(10)) * U(pitch) + (u >> U(10))
            if bilinear:
                right, down = u & U(1023), v & U(1023)
                both = right * down >> U(10)
                total = framed[at] * (U(1024) - right - down + both) + framed[at + U(1)] * (right - both)
                total += framed[at + U(pitch)] * (down - both) + framed[at + U(pitch + 1)] * both
                words[x] = (total + lanes * U(512)) >> U(10)
            else:
                words[x] = framed[at]
        for channel in range(3):
            for x in range(width):
                out[channel, y, x] = np.uint8(words[x] >> U(20 * channel) & U(255))


@kernel
def interleave(images: Images) -> np.ndarray:
    """Each image's RGB rows, end to end, as the resize takes them."""
    planes = images.reshape(len(images), 3, -1)
    out = np.empty((len(images), images[0].size), np.uint8)
    for i, target in enumerate(out):
        for k in range(planes.shape[2]):
            target[3 * k], target[3 * k + 1], target[3 * k + 2] = planes[i, 0, k], planes[i, 1, k], planes[i, 2, k]
    return out
