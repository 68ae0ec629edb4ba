"""Runs a plan's operations on uint8 images, N x 3 x H x W."""

import numpy as np

from imgpack.augment import noise
from imgpack.augment.cpu import colour as colour_kernels
from imgpack.augment.cpu import spatial as spatial_kernels
from imgpack.augment.geometry import PADDING_MODES
from imgpack.augment.plan import Op, UnfitImage
from imgpack.images.examine import as_array
from imgpack.images.resize.filters import resize_into


def run_op(op: Op, images: np.ndarray, part: slice) -> np.ndarray:
    """Apply `op` to `images`, which are that part of its batch and share a size. May work in place."""
    values, active = op.values[part], np.ones(len(images), bool) if op.active is None else op.active[part]
    width, height = op.sizes[part.start].tolist()
    if op.kind == "window":
        count, _, rows, columns = images.shape
        places = np.array([(i * 3 * rows * columns, 3 * columns, 0, 0, columns, rows) for i in range(count)])
        out = np.empty((count, 3, height, width), np.uint8)
        resize_into(as_array(spatial_kernels.interleave(images).data), places, values, ~active, op.setting, out)
        return out
    if op.kind == "canvas" and active.any():
        out = np.empty((len(images), 3, height, width), np.uint8)
        spatial_kernels.canvas(images, values, PADDING_MODES.index(op.setting[0]), np.uint8(op.setting[1]), out)
        return out
    if op.kind == "affine":
        out = images if images.shape[2:] == (height, width) else np.empty((len(images), 3, height, width), np.uint8)
        for i in np.flatnonzero(active):
            spatial_kernels.affine(images[i], values[i], op.setting[0], np.uint8(op.setting[1]), out[i])
        return out
    if op.kind == "blur":
        spatial_kernels.blur(images, values, active, *op.setting)
    elif op.kind == "noise":
        noise.add_noise(images, values, active, noise.quantiles(*op.setting, np.int16))
    elif op.kind == "erase":
        for i in np.flatnonzero(active):
            left, top, across, down = values[i, :4].astype(int)
            images[i, :, top : top + down, left : left + across] = np.reshape(op.setting, (3, 1, 1))
    elif op.kind == "function":
        for i in np.flatnonzero(active):
            images[i] = _call(op, images[i], part.start + int(i))
    elif op.kind != "canvas":
        getattr(colour_kernels, op.kind)(images, values, active)
    return images


def _call(op: Op, image: np.ndarray, sample: int) -> np.ndarray:
    given = spatial_kernels.interleave(image[None]).reshape(*image.shape[1:], 3)
    generator = [np.random.default_rng(int(op.values[sample, 0]))] if op.setting.random else []
    try:
        result = np.asarray(op.setting.function(given, *generator))
    except Exception as error:
        raise UnfitImage(sample, f"the recipe's function raised {error!r}") from error
    if result.shape != given.shape or result.dtype != np.uint8:
        cause = f"the recipe's function returned {result.dtype} {result.shape}; it must return uint8 {given.shape}"
        raise UnfitImage(sample, cause)
    return result.transpose(2, 0, 1)
