"""Tells the axes of an HDF5 array of pixels, and of the labels that go with it."""

from typing import Any, NamedTuple

import h5py
import numpy as np

from imgpack.images.rasters.arrays import planes_of_array
from imgpack.readers.formats.records import PLANAR, Shape, native_file, pixel_shape


class Pixels(NamedTuple):
    shape: Shape
    is_one_image: bool  # if False, the first axis counts the images
    is_transposed: bool = False  # MATLAB stores an image column by column
    is_native: bool = False  # then each image is stored as a TIFF, and the shape does not count


def is_matlabs(item: h5py.Dataset) -> bool:
    return "MATLAB_class" in item.attrs


def pixels_in(item: h5py.Dataset, describes_one: bool) -> Pixels | None:
    """`describes_one` if the file has a single label, so that the array is a single image if it can be."""
    if item.dtype != np.uint8:
        return None
    single = _matlab_shape(item.shape) if is_matlabs(item) else pixel_shape(item.shape)
    each = _matlab_shape(item.shape[1:]) if is_matlabs(item) else pixel_shape(item.shape[1:])
    has_colours = item.ndim == 3 and single is not None and (is_matlabs(item) or not single.layout & PLANAR)
    if single and (describes_one or has_colours):
        return Pixels(single, True, is_matlabs(item))
    return Pixels(each, False, is_matlabs(item)) if each else None


def native_pixels_in(item: h5py.Dataset, describes_one: bool) -> Pixels | None:
    """Like `pixels_in`, but for any number type and any number of bands."""
    is_one_image = describes_one and item.ndim in (2, 3)
    sides = item.shape if is_one_image else item.shape[1:]
    if item.dtype.kind not in "iuf" or len(sides) not in (2, 3) or sorted(sides)[-2] < 2:
        return None
    return Pixels(Shape(0, 0, 0), is_one_image, is_matlabs(item), is_native=True)


def _matlab_shape(sides: tuple[int, ...]) -> Shape | None:
    """Returns the shape of a MATLAB image. MATLAB's height x width x channels appear reversed in HDF5."""
    shape = pixel_shape(sides[::-1])
    return shape._replace(layout=shape.layout + PLANAR) if shape and not shape.layout & PLANAR else None


def upright_bytes(values: np.ndarray, pixels: Pixels) -> bytes:
    values = values.swapaxes(-1, -2) if pixels.is_transposed else values
    return native_file(planes_of_array(values, pixels.is_transposed)) if pixels.is_native else values.tobytes()


def per_sample(item: h5py.Dataset, count: int) -> tuple[int, ...] | None:
    """The shape that gives an array a row for each sample, without its axes of 1; or None if none does."""
    sides = [side for side in item.shape if side != 1]
    if count == 1 and len(sides) <= 1:
        return 1, *sides
    return tuple(sides) if sides[:1] == [count] and len(sides) <= 2 else None


def rows_of(item: h5py.Dataset, count: int) -> list[Any]:
    values = np.reshape(item[()], per_sample(item, count) or ())
    if is_matlabs(item) and values.dtype.kind == "f" and (values % 1 == 0).all():  # every number is a double there
        values = values.astype(np.int64)
    return values.tolist()
