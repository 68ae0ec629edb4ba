"""Runs a plan's operations on uint8 images, N x 3 x H x W, which are a part of their batch and share a size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import noise, ops
from imgpack.augment.cpu import colour, spatial, warp
from imgpack.augment.cpu.blurring import blur
from imgpack.augment.plan import UnfitImage
from imgpack.images import as_array
from imgpack.images.regions import CONSTANT, PADDING_MODES
from imgpack.images.resize.filters import Patch, resize_into


class _OpRunner(NamedTuple):
    run: Callable[[Any, np.ndarray, slice], np.ndarray | None]  # gives the new images, or None if it changed them
    kernel: Any = None  # that it calls, so that it can be compiled ahead


def _output(op: ops.Op, images: np.ndarray, part: slice) -> np.ndarray:
    width, height = op.sizes[part.start].tolist()
    return np.empty((len(images), 3, height, width), np.uint8)


def _window(op: ops.Window, images: np.ndarray, part: slice) -> np.ndarray:
    _, _, height, width = images.shape
    out, patch = _output(op, images, part), Patch(0, 0, width, height, 3 * width, 0)
    for at, (pixels, target) in enumerate(zip(spatial.interleave(images), out, strict=True), part.start):
        resize_into(as_array(pixels.data), patch, op.windows[at], False, bool(op.cubic[at]), target)
    return out


def _canvas(op: ops.Canvas, images: np.ndarray, part: slice) -> np.ndarray:
    if not op.applies(part).any():
        return images
    out = _output(op, images, part)
    spatial.canvas(images, op.corners[part], PADDING_MODES.index(op.mode), np.array(op.fill).astype(np.uint8), out)
    return out


def _affine(op: ops.Affine, images: np.ndarray, part: slice) -> np.ndarray:
    width, height = op.sizes[part.start]
    out = images if images.shape[2:] == (height, width) else _output(op, images, part)
    for i in np.flatnonzero(op.applies(part)):
        spatial.affine(images[i], op.matrices[part.start + i], op.bilinear, np.array(op.fill).astype(np.uint8), out[i])
    return out


def _warp(op: ops.Warp, images: np.ndarray, part: slice) -> None:
    for i in np.flatnonzero(op.applies(part)):
        polynomial = warp.POLYNOMIALS[op.filters[part.start + i]]
        warp.warp(images[i], op.matrices[part.start + i], polynomial, np.array(op.fill).astype(np.uint8))


def _mixture(op: ops.Mixture, images: np.ndarray, part: slice) -> None:
    for i in np.flatnonzero(op.applies(part)).tolist():  # one at a time, so that its sum stays in the cache
        one, (kept, *shares) = slice(part.start + i, part.start + i + 1), op.shares[part.start + i].astype(np.float32)
        total = kept * images[i]
        for share, chain in zip(shares, op.chains, strict=True):
            total += share * run([each for each in chain if each.applies(one)[0]], images[i : i + 1].copy(), one)[0]
        images[i] = total


def run(chain: list[ops.Op], images: np.ndarray, part: slice) -> np.ndarray:
    """`images` may be changed."""
    for op in chain:
        result = RUNNERS[type(op)].run(op, images, part)
        images = images if result is None else result
    return images


def tiles(op: ops.Tiles, images: dict[int, np.ndarray], sample: int) -> np.ndarray:
    """One image, from all those of the batch. Since it needs them all, it is not among the RUNNERS."""
    width, height = op.sizes[sample].tolist()
    out, fill = np.empty((1, 3, height, width), np.uint8), np.array(op.fill).astype(np.uint8)
    for tile, partner in enumerate(op.partners[sample].tolist()):
        (left, top), (across, down) = op.places[sample, tile], op.extents[sample, tile]
        piece = np.empty((1, 3, down, across), np.uint8)
        spatial.canvas(images[partner][None], op.corners[sample, tile][None].copy(), CONSTANT, fill, piece)
        out[..., top : top + down, left : left + across] = piece
    return out


def _permute(op: ops.Permute, images: np.ndarray, part: slice) -> None:
    for i in np.flatnonzero(op.applies(part)):
        images[i] = images[i, op.orders[part.start + i]]


def _adjusting(kernel: Callable[..., None]) -> _OpRunner:
    return _OpRunner(lambda op, images, part: kernel(images, op.amounts[part], op.applies(part)), kernel)


def _without_amounts(kernel: Callable[..., None]) -> _OpRunner:
    return _OpRunner(lambda op, images, part: kernel(images, op.applies(part)), kernel)


def _blur(op: ops.Blur, images: np.ndarray, part: slice) -> None:
    blur(images, op.sigmas[part], op.applies(part), op.across, op.down)


def _noise(op: ops.Noise, images: np.ndarray, part: slice) -> None:
    noise.add_noise(images, op.seeds[part], op.applies(part), noise.quantiles(op.mean, op.sigma, np.int16))


def _erase(op: ops.Erase, images: np.ndarray, part: slice) -> None:
    for i in np.flatnonzero(op.applies(part)):
        (left, top), (width, height) = op.corners[part.start + i], op.extents[part.start + i]
        images[i, :, top : top + height, left : left + width] = np.array(op.fill).reshape(3, 1, 1)


def _call(op: ops.Call, images: np.ndarray, part: slice) -> None:
    for i in np.flatnonzero(op.applies(part)).tolist():
        sample, given = part.start + i, spatial.interleave(images[i : i + 1]).reshape(*images.shape[2:], 3)
        generator = [np.random.default_rng(int(op.seeds[sample]))] if op.takes_generator else []
        try:
            result = np.asarray(op.function(given, *generator))
        except Exception as error:
            raise UnfitImage(sample, f"the recipe's function raised {error!r}") from error
        if result.shape != given.shape or result.dtype != np.uint8:
            cause = f"the recipe's function returned {result.dtype} {result.shape}; it must return uint8 {given.shape}"
            raise UnfitImage(sample, cause)
        images[i] = result.transpose(2, 0, 1)


RUNNERS: dict[type[ops.Op], _OpRunner] = {
    ops.Window: _OpRunner(_window, resize_into),
    ops.Canvas: _OpRunner(_canvas, spatial.canvas),
    ops.Affine: _OpRunner(_affine, spatial.affine),
    ops.Warp: _OpRunner(_warp, warp.warp),
    ops.Mixture: _OpRunner(_mixture),
    ops.Lighten: _adjusting(colour.lighten),
    ops.Brightness: _adjusting(colour.brightness),
    ops.Contrast: _adjusting(colour.contrast),
    ops.Saturation: _adjusting(colour.saturation),
    ops.Hue: _adjusting(colour.hue),
    ops.Sharpness: _adjusting(colour.sharpness),
    ops.Posterize: _adjusting(colour.posterize),
    ops.Solarize: _adjusting(colour.solarize),
    ops.Grey: _without_amounts(colour.grey),
    ops.Autocontrast: _without_amounts(colour.autocontrast),
    ops.Equalize: _without_amounts(colour.equalize),
    ops.Blur: _OpRunner(_blur, blur),
    ops.Permute: _OpRunner(_permute),
    ops.Noise: _OpRunner(_noise, noise.add_noise),
    ops.Erase: _OpRunner(_erase),
    ops.Call: _OpRunner(_call, spatial.interleave),
}
