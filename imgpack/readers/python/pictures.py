"""Makes an image file of a picture in any form. Bytes that are encoded already stay as they are."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from imgpack.errors import ImageError, StorageError
from imgpack.fields.arrays import BFLOAT16, TypedValues, is_array
from imgpack.images import UPRIGHT, extension, not_an_image
from imgpack.images.decode import NATIVE_KINDS
from imgpack.images.numbers import write_plain_numbers
from imgpack.images.orientation import orientation_of
from imgpack.images.rasters import WholeRaster, as_tiff
from imgpack.images.rasters.arrays import planes_of_array
from imgpack.options import OpenOptions, most_bytes
from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix
from imgpack.readers.formats.records import is_image
from imgpack.storage import is_url
from imgpack.storage.remote.place import open_place

_BYTES = bytes | bytearray | memoryview
_CHANNELS = (1, 3, 4)
_SNIFFED = 32  # bytes
_FORMS = "encoded bytes, a path, a PIL image, an array or a tensor"


def path_of(value: Any) -> str | None:
    """Returns the picture's path, or None if it is not given by a path."""
    if _is_hugging_faces(value) and not value["bytes"]:
        value = value["path"]
    return os.fspath(value) if isinstance(value, str | os.PathLike) else None


def _is_hugging_faces(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def is_picture(value: Any) -> bool:
    """Whether the value can only be a picture. An array does not count, since it may be other data."""
    if isinstance(value, _BYTES):
        return is_image(bytes(value[:_SNIFFED]))
    return isinstance(value, Image.Image) or _is_hugging_faces(value)


def names_a_picture(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and suffix(os.fspath(value)) in PICTURE_SUFFIXES


def picture_file(value: Any, options: OpenOptions) -> bytes:
    """Returns the picture as an image file's bytes. Raises ImageError if it cannot."""
    if not is_array(value):
        return _file(value, options)
    typed = TypedValues.of(value)
    if typed.dtype == BFLOAT16:
        raise ImageError("its values are bfloat16; convert them to float32")
    values = typed.values
    if values.ndim == 1 and values.dtype == np.uint8:  # as torchvision's `read_file` gives
        return _file(values.tobytes(), options)
    is_tensor = hasattr(value, "detach")
    if options.is_native:
        return as_tiff(WholeRaster.of(planes_of_array(values, is_tensor)))
    pixels = _exact_integers(_channels_last(values, is_tensor))
    return _saved(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def mask_file(value: Any, options: OpenOptions) -> bytes:
    """Numbers get the smallest type that holds them, since torch's masks are int64 whatever they hold."""
    if not (is_array(value) or isinstance(value, list)):
        return _file(value, options)
    values = TypedValues.of(value).values
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    values = values[..., 0] if values.ndim == 3 and values.shape[2] == 1 else values
    if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "biuf":
        raise ImageError(f"it is {values.dtype} of shape {values.shape}, and a mask is height x width numbers")
    kinds = (np.float32,) if values.dtype.kind == "f" else (np.uint8, np.uint16, np.int32)
    for kind in kinds[1:] if values.dtype == np.uint16 else kinds:
        if np.array_equal(narrow := values.astype(kind), values, equal_nan=True):
            return write_plain_numbers(narrow, compress=True)
    raise ImageError(f"its {values.dtype} numbers do not fit 32 bits; convert them first")


def _file(value: Any, options: OpenOptions) -> bytes:
    if isinstance(value, Image.Image):
        return _untouched_file(value) or _saved(value)
    if (path := path_of(value)) is not None:
        value = _read(path, options)
    elif _is_hugging_faces(value):
        value = value["bytes"]
    if not isinstance(value, _BYTES):
        raise ImageError(f"it is {'None' if value is None else f'of type {type(value).__name__}'}, and not {_FORMS}")
    data = bytes(value)
    if not (is_image(data[:_SNIFFED]) or (options.is_native and extension(data) in NATIVE_KINDS)):
        raise ImageError(not_an_image(data))
    return data


def _read(path: str, options: OpenOptions) -> bytes:
    if is_url(path):
        folder, _, name = path.rpartition("/")
        if (data := open_place(folder, options.storage_options).read(name)) is None:
            raise ImageError(f"there is no {path}")
        return data
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if os.fstat(file.fileno()).st_size > most_bytes(options.max_pixels):
                raise ImageError(f"{path} is too large to be an image (raise max_pixels)")
            return file.read()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError, ValueError) as error:
        raise ImageError(f"{path} cannot be read ({getattr(error, 'strerror', error)})") from error
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror}. Check the disk, then try again.") from error


def _untouched_file(image: Any) -> bytes | None:
    """Returns the file of a PIL image that is not yet loaded.

    Pillow loads pixels lazily, so nothing can have changed them.
    """
    file = getattr(image, "fp", None)
    if not (getattr(image, "tile", None) and file) or file.closed or image.decoderconfig or image.tell():
        return None
    file.seek(0)
    data = file.read()
    return data if is_image(data[:_SNIFFED]) and orientation_of(image) == UPRIGHT else None  # Pillow ignores a turn


def _saved(image: Image.Image) -> bytes:
    """Encodes the image losslessly, without the tags of any file that it came from."""
    out = io.BytesIO()
    try:
        image = image.convert("RGB") if image.mode in ("YCbCr", "HSV", "LAB", "RGBX") else image.copy()
        image.info = {name: value for name, value in image.info.items() if name == "transparency"}
        if image.mode in ("CMYK", "I", "F"):
            image.save(out, "TIFF", compression="tiff_adobe_deflate")
        else:
            image.save(out, "PNG", compress_level=1)  # higher levels take thrice the time to save a tenth
    except (OSError, ValueError, SystemError) as error:
        raise ImageError(f"its pixels cannot be saved ({error})") from error
    return out.getvalue()


def _channels_last(values: np.ndarray, is_tensor: bool) -> np.ndarray:
    """Where both orders fit, a tensor has its channels first, and an array has them last."""
    if values.ndim == 2 and values.size:
        return values[..., None]
    if values.ndim == 3 and values.size:
        may_be_first = values.shape[0] in _CHANNELS
        may_be_last = values.shape[2] in _CHANNELS
        if may_be_first and (is_tensor or not may_be_last):
            return values.transpose(1, 2, 0)
        if may_be_last:
            return values
    cause = f"its shape {values.shape} is not that of one picture with 1, 3 or 4 channels"
    raise ImageError(f"{cause}; for other bands, give pixels='native'")


def _exact_integers(pixels: np.ndarray) -> np.ndarray:
    """Converts the pixels to uint8, or keeps 16-bit grey. `ToTensor`'s floats are 8-bit levels, and so lose nothing."""
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.shape[2] == 1):
        return pixels
    if pixels.dtype.kind in "biuf":
        levels = pixels * 255.0 if pixels.dtype.kind in "bf" else pixels
        if levels.min() >= 0 and levels.max() <= 255 and np.abs(levels - np.rint(levels)).max() < 1e-3:
            return np.rint(levels).astype(np.uint8)
    cause = f"its {pixels.dtype} values are not 8-bit levels, and would lose detail"
    raise ImageError(f"{cause}; convert them to uint8, or keep them with pixels='native'")
