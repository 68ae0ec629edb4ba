"""Reads native pixels from a tf.train.Example: a serialised tensor, raw bytes, or a list of numbers."""

import contextlib
import math
from typing import Any

import numpy as np

from imgpack.errors import ImageError
from imgpack.images.rasters.arrays import planes_of_array
from imgpack.layouts.protobuf import fields

_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 17: "<u2", 19: "<f2", 22: "<u4"}

# The numbers of a TensorProto's Protobuf fields.
_DTYPE = 1
_SHAPE = 2
_CONTENT = 4

_TYPES_BY_SIZE = {1: "uint8", 4: "float32", 8: "float64"}  # where no feature names one. Two bytes could be any of three
_LEAST_VALUES = 16


def native_planes(features: dict[str, Any], payload: bytes, name: str) -> np.ndarray | None:
    """Bands x height x width; or None if that feature is no picture. Raises ImageError if its type is not clear."""
    value = features[name]
    if isinstance(value, slice) and (tensor := _tensor(payload[value])) is not None:
        return planes_of_array(tensor) if tensor.ndim in (2, 3) else None

    def stated(*names: str) -> Any:
        keys = (prefix + each for each in names for prefix in (f"{name}/", "", "image/"))
        return next((features[key] for key in keys if key in features), None)

    shape = stated("shape")
    has_bands_last = shape is None
    if has_bands_last:
        shape = [stated("height"), stated("width"), stated("channels", "depth", "bands") or -1]
    if not (isinstance(shape, list) and len(shape) in (2, 3) and all(isinstance(side, int) and side for side in shape)):
        return None
    least = abs(math.prod(shape))
    if isinstance(value, slice) and least >= _LEAST_VALUES and (data := payload[value]) and len(data) % least == 0:
        named = stated("dtype")
        dtype = payload[named].decode() if isinstance(named, slice) else _type_by_size(len(data) // least, -1 in shape)
        values = np.frombuffer(data, np.dtype(dtype))
    elif isinstance(value, list) and len(value) >= _LEAST_VALUES and not isinstance(value[0], slice):
        values = np.array(value, np.float32 if isinstance(value[0], float) else np.int64)
        values = values if values.dtype.kind == "f" else _narrowed(values)
    else:
        return None
    with contextlib.suppress(ValueError):
        values = values.reshape(shape)
        return values.transpose(2, 0, 1) if has_bands_last else planes_of_array(values)
    return None


def _type_by_size(size: int, lacks_count: bool) -> str:
    """`size` is the bytes of one value; or of one pixel, if no feature counts the bands."""
    if dtype := ({1: "uint8", 3: "uint8"} if lacks_count else _TYPES_BY_SIZE).get(size):
        return dtype
    cause = f"its {size} bytes for each {'pixel' if lacks_count else 'value'} could be of several types"
    raise ImageError(f"{cause}. Add a feature `dtype`, such as uint16, or write it with tf.io.serialize_tensor")


def _narrowed(values: np.ndarray) -> np.ndarray:
    """An Example's integers are all of 64 bits."""
    return values.astype(np.int32) if np.abs(values).max() < 2**31 else values


def _tensor(data: bytes) -> np.ndarray | None:
    """As `tf.io.serialize_tensor` writes it."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        found: Any = dict(fields(data, 0, len(data)))
        axes: Any = fields(data, found[_SHAPE].start, found[_SHAPE].stop)
        shape: Any = [dict(fields(data, axis.start, axis.stop))[1] for _, axis in axes]
        return np.frombuffer(data[found[_CONTENT]], _TYPES[found[_DTYPE]]).reshape(shape)
    return None
