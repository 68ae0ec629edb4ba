"""TFRecord files of tf.train.Examples."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.errors import ImageError, ImgpackError
from imgpack.layouts import UnreadFeature, tfrecord
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import PLANAR, ChosenColumns, Found, Record, Shape, Span, as_text, is_image
from imgpack.readers.formats.tfrecord_pixels import native_planes

_CLASS_NAMES = ("image/class/synset", "image/class/text")  # ImageNet's texts are not unique, so synsets come first
_OF_THE_IMAGE = {f"image/{name}" for name in ("format", "height", "width", "channels", "colorspace")}
_MOST_TEXT = 1 << 16  # longer bytes are data, not a caption
_EXAMPLES_START = b"\n"  # the tag of an Example's only field
_ENCODED_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF")
_LEAST_RAW = 16 * 16


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    image = label = None
    for number, (offset, payload) in enumerate(tfrecord.records(file.read, file.size)):
        try:
            example = tfrecord.example(payload)
        except ValueError as error:  # its checksum has passed
            if payload.startswith(_EXAMPLES_START):
                raise
            raise UnreadFeature("its records are not tf.train.Examples") from error
        if options.scans_arrays:
            yield _array_record(payload, offset, example, str(options.image_key))
            continue
        features = {name: values[0] if len(values) == 1 else values for name, values in example.items()}
        blobs = {name: value for name, value in features.items() if isinstance(value, slice)}
        shapes = {name: _raw_shape(features, payload, blob) for name, blob in blobs.items()}
        images = [name for name, blob in blobs.items() if shapes[name] or is_image(payload[blob][:32])]
        planes = {}
        if options.is_native and tfrecord.META_KEY not in blobs:
            shapeless = [name for name in images if not shapes[name]]
            planes = _native_pictures(file.path, features, payload, shapeless, options)
            images = [name for name in features if name in planes or (name in images and not shapes[name])]
        if image is None:
            usual = [tfrecord.IMAGE_KEY] if tfrecord.IMAGE_KEY in blobs else images  # even if the first image is broken
            if blobs and not images and options.image_key in (None, *blobs) and not usual:
                _check_raw(file.path, features, options.image_key or max(blobs, key=lambda name: _size(blobs[name])))
            image = records.choose_image_column(file.path, options, features, usual)
        place = blobs.get(image, slice(0, 0))
        span = Span(offset + place.start, _size(place))
        if tfrecord.META_KEY in blobs and options.label_key is None:
            meta = payload[blobs[tfrecord.META_KEY]]
            blob = functools.partial(_own_blob, payload, blobs, offset)
            yield records.own_record(meta, span, features.get(tfrecord.LABEL_KEY), blob, may_lack=True)
            continue
        values = {name: _plain(payload, value) for name, value in features.items() if name not in (image, *images)}
        unread = [name for name, value in values.items() if None in (value if isinstance(value, list) else [value])]
        values = {name: value for name, value in values.items() if value not in (None, [])}
        if label is None and (number == 0 or options.label_key is None):
            label = records.choose_label_column(file.path, options, features, values)
        names = [values[name] for name in _CLASS_NAMES if isinstance(values.get(name), str)]
        values = {name: value for name, value in values.items() if name not in _OF_THE_IMAGE or name == label}
        class_name = names[0] if names and label == tfrecord.LABEL_KEY else None
        yield ChosenColumns(image, label, {*unread, *images} - {image})
        if image in planes:
            yield records.from_columns(records.native_file(planes[image]), values, label, class_name=class_name)
            continue
        yield records.from_columns(span, values, label, class_name=class_name, shape=shapes.get(image))


def _native_pictures(
    path: str, features: dict[str, Any], payload: bytes, encoded: list[str], options: OpenOptions
) -> dict[str, np.ndarray]:
    """Returns the planes of each feature that holds a picture as raw values."""
    found = {}
    for name in features.keys() - set(encoded):
        try:
            if (planes := native_planes(features, payload, name)) is not None:
                found[name] = planes
        except ImageError as error:
            if options.image_key == name or not (encoded or options.image_key):
                raise ImgpackError(f"{path}: {name!r} is not read: {error}.") from error
    return found


def _array_record(payload: bytes, offset: int, example: dict[str, list[Any]], name: str) -> Record:
    """From a list of numbers, with any `NAME/shape`; or from a .npy file."""
    values = example.get(name)
    if values and isinstance(values[0], slice):
        return Record(None, Span(offset + values[0].start, _size(values[0])))
    if not values:
        return records.array_record(None)
    numbers = np.array(values, np.float32 if isinstance(values[0], float) else np.int64)
    return records.array_record(numbers.reshape(example.get(f"{name}/shape", -1)))


def _own_blob(payload: bytes, blobs: dict[str, slice], offset: int, name: str) -> Span:
    place = blobs.get(tfrecord.blob_key(name)) or tfrecord.feature_place(payload, name)
    return Span(offset + place.start, _size(place))


def _plain(payload: bytes, value: Any) -> Any:
    """Numbers and text; None for other bytes."""
    if isinstance(value, list):
        return [_plain(payload, item) for item in value]
    if isinstance(value, slice):
        return None if value.stop - value.start > _MOST_TEXT or b"\0" in payload[value] else as_text(payload[value])
    return value


def _size(blob: slice) -> int:
    return blob.stop - blob.start


def _stated(features: dict[str, Any], *names: str) -> int | None:
    values = (features.get(prefix + name) for name in names for prefix in ("", "image/"))
    return next((value for value in values if isinstance(value, int)), None)


def _raw_shape(features: dict[str, Any], payload: bytes, blob: slice) -> Shape | None:
    """For bytes that are exactly the pixels which the width and height features, or a shape, call for."""
    width = _stated(features, "width")
    height = _stated(features, "height")
    if not (width and height) and not payload[blob].startswith(_ENCODED_STARTS):
        return _of_shape_feature(features.get("shape"), _size(blob))
    if not width or not height or min(width, height) < 4:
        return None
    channels, rest = divmod(_size(blob), width * height)
    if rest or channels not in (1, 3, 4) or _plain(payload, features.get("image/format", "raw")) not in ("raw", "RAW"):
        return None
    if payload[blob].startswith(_ENCODED_STARTS):
        return None
    stated = _stated(features, "depth", "channels")
    if channels == 4 and (stated == 1 or (stated is None and _are_floats(payload[blob]))):
        return None
    return Shape(width, height, channels)


def _of_shape_feature(sides: Any, size: int) -> Shape | None:
    """Reads a `shape` feature, which in StyleGAN has the channels first. An ambiguous shape gives None."""
    if not (isinstance(sides, list) and len(sides) == 3 and all(isinstance(side, int) for side in sides)):
        return None
    first, middle, last = sides
    shapes = []
    if first in (1, 3, 4) and min(middle, last) >= 4:
        shapes.append(Shape(last, middle, first + PLANAR))
    if last in (1, 3, 4) and min(first, middle) >= 4:
        shapes.append(Shape(middle, first, last))
    return shapes[0] if len(shapes) == 1 and math.prod(sides) == size else None


def _are_floats(data: bytes) -> bool:
    """Whether the bytes are float32, not RGBA.

    Read as floats, RGBA is NaN or huge where opaque, and tiny where clear.
    """
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.frombuffer(data, "<f4"))
        return bool(sizes.max() < 1e6 and sizes.max() > 1e-6)


def _check_raw(path: str, features: dict[str, Any], name: str) -> None:
    """Say why the bytes that are most like an image are not read, if they may be raw pixels."""
    size = _size(features[name])
    width = _stated(features, "width")
    height = _stated(features, "height")
    if width and height and size > width * height and size % (width * height) == 0:
        cause = f"it has {size // (width * height)} bytes a pixel, so its values are floats, of 16 bits, or many bands"
    elif not (width and height) and size >= _LEAST_RAW:
        cause = f"its {size:,} bytes are no encoded image, and raw pixels need features called height and width"
        cause += ", or a shape of three sides with one byte for each value"
    else:
        return
    remedy = "Give --pixels native to keep such values; or write the images as PNG or JPEG, or as uint8 with sides."
    raise records.unsettled(path, f"{name!r} is not read: {cause}", features, remedy)
