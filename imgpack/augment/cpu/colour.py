"""In-place changes to uint8 images, N x 3 x H x W, with torchvision's arithmetic for uint8 tensors.

`amounts` has a number for each image, and `active` a flag that says whether to touch it.
"""

import numpy as np

from imgpack.kernels.jit import F, inline, kernel


@inline
def _byte(value: np.float32) -> np.uint8:
    return np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))


@inline
def _grey(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.int32:
    return np.int32(F(red) * F(0.2989) + F(green) * F(0.587) + F(blue) * F(0.114))


@inline
def _planes(image: np.ndarray) -> tuple:
    flat = image.reshape(3, -1)
    return flat[0], flat[1], flat[2]


@kernel
def _scale(pixels: np.ndarray, factor: np.float32, offset: np.float32) -> None:
    for k in range(pixels.size):
        pixels[k] = _byte(F(pixels[k]) * factor + offset)


@kernel
def brightness(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        _scale(images[i].reshape(-1), F(min(amounts[i], 256.0)), F(0))


@kernel
def contrast(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        red, green, blue = _planes(images[i])
        total = 0
        for k in range(red.size):
            total += _grey(red[k], green[k], blue[k])
        _scale(images[i].reshape(-1), F(amounts[i]), F(total / red.size * (1 - amounts[i])))


@kernel
def saturation(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    greys = np.empty(images.shape[2] * images.shape[3], np.uint8)
    for i in np.flatnonzero(active):
        red, green, blue = _planes(images[i])
        factor, rest = F(amounts[i]), F(1 - amounts[i])
        for k in range(greys.size):
            greys[k] = _grey(red[k], green[k], blue[k])
        for plane in (red, green, blue):
            for k in range(greys.size):
                plane[k] = _byte(F(plane[k]) * factor + F(greys[k]) * rest)


@kernel
def hue(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    count = images.shape[2] * images.shape[3]
    hues, tops, spans = np.empty(count, F), np.empty(count, np.uint8), np.empty(count, np.uint8)
    for i in np.flatnonzero(active):
        red, green, blue = _planes(images[i])
        for k in range(count):
            r, g, b = F(red[k]), F(green[k]), F(blue[k])
            top = max(r, g, b)
            span = top - min(r, g, b)
            sixths = g - b if top == r else b - r + F(2) * span if top == g else r - g + F(4) * span
            hues[k], tops[k], spans[k] = sixths / max(span, F(1)), _byte(top), _byte(span)
        for channel, plane in enumerate((red, green, blue)):
            shift = F(6 * amounts[i] + 5 - 2 * channel)
            for k in range(count):
                turn = hues[k] + shift
                turn -= F(6) * np.floor(turn * F(1 / 6))
                value = F(tops[k]) - F(spans[k]) * max(min(turn, F(4) - turn, F(1)), F(0))
                plane[k] = _byte(value * F(255.999 / 255))


@kernel
def posterize(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        pixels, mask = images[i].reshape(-1), np.uint8(0xFF00 >> int(amounts[i]) & 0xFF)
        for k in range(pixels.size):
            pixels[k] &= mask


@kernel
def solarize(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        pixels, threshold = images[i].reshape(-1), F(amounts[i])
        for k in range(pixels.size):
            pixels[k] = 255 - pixels[k] if F(pixels[k]) >= threshold else pixels[k]


@kernel
def autocontrast(images: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        for plane in _planes(images[i]):
            low, high = F(plane.min()), F(plane.max())
            unit = (high - low) * F(1 / 255)
            for k in range(plane.size if high > low else 0):
                plane[k] = _byte((F(plane[k]) - low) / unit)


@kernel
def equalize(images: np.ndarray, active: np.ndarray) -> None:
    for i in np.flatnonzero(active):
        for plane in _planes(images[i]):
            table = np.zeros(256, np.int64)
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
def sharpness(images: np.ndarray, amounts: np.ndarray, active: np.ndarray) -> None:
    _, _, height, width = images.shape
    sums = np.empty(width, F)
    for i in np.flatnonzero(active):
        rest = F(1 - amounts[i])
        for channel in range(3):
            source = images[i, channel].copy()
            for y in range(1, height - 1):
                for x in range(width):
                    sums[x] = F(source[y - 1, x]) + F(source[y, x]) + F(source[y + 1, x])
                for x in range(width - 2):
                    pixel = F(source[y, x + 1])
                    smooth = np.rint((sums[x] + sums[x + 1] + sums[x + 2] + F(4) * pixel) * F(1 / 13))
                    images[i, channel, y, x + 1] = _byte(pixel + (smooth - pixel) * rest)


@kernel
def convert(images: np.ndarray, table: np.ndarray, channels_last: bool, out: np.ndarray) -> None:
    """out = table[channel, pixel], which serves any type and any normalisation. `out` has one row per image."""
    for i in range(len(images)):
        red, green, blue = _planes(images[i])
        target = out[i]
        if channels_last:
            for k in range(red.size):
                target[3 * k], target[3 * k + 1] = table[0, red[k]], table[1, green[k]]
                target[3 * k + 2] = table[2, blue[k]]
        else:
            for channel, plane in enumerate((red, green, blue)):
                values, part = table[channel], target[channel * red.size :]
                for k in range(plane.size):
                    part[k] = values[plane[k]]
