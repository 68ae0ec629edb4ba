"""In-place changes to uint8 images, with torchvision's arithmetic for uint8 tensors.

`amounts` has a number for each image, and `active` a flag that says whether to touch it.
"""

from typing import Annotated

import numpy as np

from imgpack.images.planar import Planar, image_at
from imgpack.kernels.arrays import Flags, Floats, Holding, Pairs, Planes, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import F, kernel
from imgpack.kernels.making import chosen, empty, flat, shaped, zeros

_FloatRows = Annotated[np.ndarray, Holding(np.float64, 2)]


@inline
def _byte(value: np.float32) -> np.uint8:
    return np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))


@inline
def _grey(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.int32:
    return np.int32(F(red) * F(0.2989) + F(green) * F(0.587) + F(blue) * F(0.114))


@helper
def _planes(image: np.ndarray) -> tuple:
    planes = shaped(image, (3, image.size // 3))
    return planes[0], planes[1], planes[2]


@leaf
def _scale(pixels: np.ndarray, factor: np.float32, offset: np.float32) -> None:
    for k in range(pixels.size):
        pixels[k] = _byte(F(pixels[k]) * factor + offset)


@kernel
def brightness(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        _scale(flat(image_at(images, i)), F(min(amounts[i], 256.0)), F(0))


@kernel
def contrast(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        total = 0
        for k in range(red.size):
            total += _grey(red[k], green[k], blue[k])
        _scale(flat(image_at(images, i)), F(amounts[i]), F(total / red.size * (1 - amounts[i])))


@kernel
def saturation(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        greys = empty(np.uint8, (red.size,))
        factor = F(amounts[i])
        rest = F(1 - amounts[i])
        for k in range(greys.size):
            greys[k] = _grey(red[k], green[k], blue[k])
        for plane in (red, green, blue):
            for k in range(greys.size):
                plane[k] = _byte(F(plane[k]) * factor + F(greys[k]) * rest)


@kernel
def grey(images: Planar, active: Flags) -> None:
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        for k in range(red.size):
            total = np.int32(red[k]) * 19595 + np.int32(green[k]) * 38470 + np.int32(blue[k]) * 7471
            red[k] = green[k] = blue[k] = (total + (1 << 15)) >> 16


@kernel
def hue(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        count = red.size
        hues = empty(F, (count,))
        tops = empty(np.uint8, (count,))
        spans = empty(np.uint8, (count,))
        for k in range(count):
            r, g, b = F(red[k]), F(green[k]), F(blue[k])
            top = max(r, g, b)
            span = top - min(r, g, b)
            if top == r:
                sixths = g - b
            elif top == g:
                sixths = b - r + F(2) * span
            else:
                sixths = r - g + F(4) * span
            hues[k] = sixths / max(span, F(1))
            tops[k] = _byte(top)
            spans[k] = _byte(span)
        for channel, plane in enumerate((red, green, blue)):
            shift = F(6 * amounts[i] + 5 - 2 * channel)
            for k in range(count):
                turn = hues[k] + shift
                turn -= F(6) * np.floor(turn * F(1 / 6))
                value = F(tops[k]) - F(spans[k]) * max(min(turn, F(4) - turn, F(1)), F(0))
                plane[k] = _byte(value * F(255.999 / 255))


@kernel
def hsv(images: Planar, amounts: _FloatRows, active: Flags) -> None:
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        shift = (6 * amounts[i, 0] - 1) % 6 + 1
        _hsv_planes(red, green, blue, F(shift), F(amounts[i, 1]), F(amounts[i, 2]))


@leaf
def _hsv_planes(red: np.ndarray, green: np.ndarray, blue: np.ndarray, shift: float, more: float, gain: float) -> None:
    """`shift` is in sixths of a turn, from 1 to 7, and `more` multiplies the saturation.

    A sixth of a turn is measured as the span of the pixel's channels, so that no division holds up the hue.
    """
    for k in range(red.size):
        r, g, b = F(red[k]), F(green[k]), F(blue[k])
        top = max(r, g, b)
        span = top - min(r, g, b)
        two = F(2) * span
        three = F(3) * span
        four = F(4) * span
        six = F(6) * span
        if top == r:
            hue = g - b
        elif top == g:
            hue = b - r + two
        else:
            hue = r - g + four
        hue += shift * span
        hue -= six if hue >= six else F(0)
        value = min(top * gain, F(255))
        slope = value * min(span * more, top) / (span * top + F(1e-6))  # the new span, over the old
        value += F(0.5)
        red[k] = np.int32(value - slope * _within(two - abs(hue - three), span))
        green[k] = np.int32(value - slope * _within(abs(hue - two) - span, span))
        blue[k] = np.int32(value - slope * _within(abs(hue - four) - span, span))


@inline
def _within(length: np.float32, most: np.float32) -> np.float32:
    return min(max(length, F(0)), most)


@kernel
def overlay(images: Planar, partners: Pairs, fractions: Floats, stencils: Planes, out: Planar) -> None:
    """A second partner of -1 is left out. With stencils it shows where they are set; without, it is blended in."""
    for i in range(len(partners)):
        first = flat(image_at(images, partners[i, 0]))
        target = flat(image_at(out, i))
        second = flat(image_at(images, max(partners[i, 1], 0)))
        if partners[i, 1] < 0:
            for k in range(target.size):
                target[k] = first[k]
        elif len(stencils):
            stencil = flat(stencils[i])
            for start in range(0, target.size, stencil.size):
                _stencil(first[start:], second[start:], stencil, target[start:])
        else:
            fraction = F(fractions[i])
            rest = F(1 - fractions[i])
            for k in range(target.size):
                target[k] = np.int32(fraction * F(first[k]) + rest * F(second[k]) + F(0.5))


@leaf
def _stencil(first: np.ndarray, second: np.ndarray, stencil: np.ndarray, out: np.ndarray) -> None:
    for k in range(stencil.size):
        under = first[k]
        over = second[k]
        out[k] = over if stencil[k] else under


@kernel
def posterize(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        pixels = flat(image_at(images, i))
        mask = np.uint8(0xFF00 >> int(amounts[i]) & 0xFF)
        for k in range(pixels.size):
            pixels[k] &= mask


@kernel
def solarize(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        pixels = flat(image_at(images, i))
        threshold = F(amounts[i])
        for k in range(pixels.size):
            pixels[k] = 255 - pixels[k] if F(pixels[k]) >= threshold else pixels[k]


@kernel
def gamma(images: Planar, amounts: Floats, active: Flags) -> None:
    table = empty(np.uint8, (256,))
    for i in chosen(active):
        for value in range(256):
            table[value] = np.uint8(255.999 * (value / 255) ** amounts[i])
        pixels = flat(image_at(images, i))
        for k in range(pixels.size):
            pixels[k] = table[pixels[k]]


@kernel
def lighten(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        pixels = flat(image_at(images, i))
        amount = np.uint8(amounts[i])
        for k in range(pixels.size):
            pixels[k] += amount if pixels[k] < 128 else np.uint8(0)


@kernel
def autocontrast(images: Planar, active: Flags) -> None:
    for i in chosen(active):
        for plane in _planes(image_at(images, i)):
            low, high = F(plane.min()), F(plane.max())
            unit = (high - low) * F(1 / 255)
            for k in range(plane.size if high > low else 0):
                plane[k] = _byte((F(plane[k]) - low) / unit)


@kernel
def equalize(images: Planar, active: Flags) -> None:
    for i in chosen(active):
        for plane in _planes(image_at(images, i)):
            table = zeros(np.int64, (256,))
            for k in range(plane.size):
                table[plane[k]] += 1
            step = (plane.size - table[plane.max()]) // 255
            below = step // 2
            for value in range(256):
                count = table[value]
                table[value] = min(below // step, 255) if step else value
                below += count
            for k in range(plane.size):
                plane[k] = table[plane[k]]


@kernel
def sharpness(images: Planar, amounts: Floats, active: Flags) -> None:
    for i in chosen(active):
        image = image_at(images, i)
        rest = F(1 - amounts[i])
        _, height, width = image.shape
        sums = empty(F, (width,))
        for channel in range(3):
            source = image[channel].copy()
            for y in range(1, height - 1):
                for x in range(width):
                    sums[x] = F(source[y - 1, x]) + F(source[y, x]) + F(source[y + 1, x])
                for x in range(width - 2):
                    pixel = F(source[y, x + 1])
                    smooth = np.rint((sums[x] + sums[x + 1] + sums[x + 2] + F(4) * pixel) * F(1 / 13))
                    image[channel, y, x + 1] = _byte(pixel + (smooth - pixel) * rest)


@kernel
def permute(images: Planar, orders: Pairs, active: Flags) -> None:
    """`orders` has, for each of an image's channels, the one that it is taken from."""
    for i in chosen(active):
        red, green, blue = _planes(image_at(images, i))
        before = shaped(image_at(images, i).copy(), (3, red.size))
        for channel, plane in enumerate((red, green, blue)):
            source = before[orders[i, channel]]
            for k in range(plane.size):
                plane[k] = source[k]


@kernel
def mix(images: Planar, others: Room, fractions: _FloatRows, active: Flags) -> None:
    """A weighted sum. `others` has the images' other versions, each laid out as `images.data` is."""
    length = others.size // (fractions.shape[1] - 1)
    for i in chosen(active):
        pixels = flat(image_at(images, i))
        start = images.starts[i]
        total = empty(F, pixels.shape)
        for k in range(pixels.size):
            total[k] = F(fractions[i, 0]) * F(pixels[k])
        for version in range(1, fractions.shape[1]):
            other = others[(version - 1) * length + start :]
            fraction = F(fractions[i, version])
            for k in range(pixels.size):
                total[k] += fraction * F(other[k])
        for k in range(pixels.size):
            pixels[k] = np.uint8(np.int32(total[k]))
