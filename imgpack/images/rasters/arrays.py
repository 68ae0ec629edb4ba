"""Reads images that are plain arrays, including NumPy's .npy files."""

import functools
import io

import numpy as np

from imgpack.errors import ImageError
from imgpack.images.decode import NPY_START, Buffer
from imgpack.images.rasters.base import as_planes

_MOST_BANDS = 2048


def npy_values(data: Buffer) -> np.ndarray:
    """Returns a .npy file's array without copying it. Raises ImageError for an invalid, truncated or pickled file."""
    if data[: len(NPY_START)] != NPY_START:
        raise ImageError("it is no .npy file")
    length_end = 10 if data[6:7] == b"\1" else 12
    start = length_end + int.from_bytes(data[8:length_end], "little")
    try:
        shape, is_fortran, dtype = _npy_form(bytes(data[:start]))
        if dtype.hasobject:
            raise ValueError("it holds pickled objects")
        return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C")
    except Exception as error:  # NumPy's parser raises many types
        raise ImageError(f"its .npy file cannot be read ({error})") from error


@functools.lru_cache(4096)
def _npy_form(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parses a .npy header into the array's shape, whether it is in Fortran order, and its dtype."""
    file = io.BytesIO(header)
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def has_bands_first(shape: tuple[int, ...], is_tensor: bool = False) -> bool:
    """Whether an array is bands x height x width, as opposed to height x width x bands.

    If two adjacent axes are equal, they are taken for the sides of a square image. Otherwise the shorter of the first
    and last axes holds the bands. If those two are equal, only a tensor has its bands first.
    """
    first, middle, last = shape
    if first == last:
        return is_tensor
    return middle == last or (first != middle and first < last)


def planes_of_array(values: np.ndarray, is_tensor: bool = False) -> np.ndarray:
    """Returns the array as bands x height x width. Raises ImageError if the array is not a single image."""
    if values.dtype.kind not in "biuf":
        raise ImageError(f"its values are of type {values.dtype}, and a picture's are integers or floats")
    if values.ndim not in (2, 3) or values.size == 0:
        cause = f"its shape {values.shape} is not that of one picture"
        raise ImageError(f"{cause}, which has a height, a width and maybe bands. Save each frame by itself")
    if values.ndim == 3 and has_bands_first(values.shape, is_tensor):
        values = values.transpose(1, 2, 0)
    planes = as_planes(values)
    if len(planes) > _MOST_BANDS:
        raise ImageError(f"its shape gives it {len(planes):,} bands, and the most is {_MOST_BANDS:,}")
    return planes
