"""Turns rows of typed columns into records, for MDS, LitData and Arrow. It decodes the encodings that they share."""

import contextlib
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from imgpack.errors import ImgpackError, warn
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.offsets import Extent
from imgpack.readers.formats.records import ChosenColumns, Found, Record, Shape, is_image

Row = dict[str, Any]  # a value is an `ImageValue`, `ArrayValue`, `Undeclared`, `LeftOut`, or what JSON could hold

_MOST_TEXT = 1 << 16  # longer bytes are data, not a caption
_MOST_NUMBERS = 1 << 15  # enough for a score for each of ImageNet-21k's classes
_CHANNELS = {"L": 1, "P": 1, "RGB": 3, "RGBA": 4, "RGBX": 4}  # Pillow's modes that are read in place
_SNIFFED = 32  # bytes


class ImageValue(NamedTuple):
    data: Extent
    shape: Shape | None = None  # of raw pixels
    name: str | None = None  # of the file that it came from
    lacks_palette: bool = False


class Undeclared(NamedTuple):
    """Bytes that may be an image, text or anything else."""

    data: Extent


class ArrayValue(NamedTuple):
    data: Extent
    dtype: str
    sides: tuple[int, ...]

    def values(self) -> np.ndarray:
        return np.frombuffer(self.data.read(), self.dtype).reshape(self.sides)


class LeftOut(NamedTuple):
    what: str


PICKLE = LeftOut("pickled, and a pickle can run code")


def pillow_pixels(value: Extent) -> ImageValue | LeftOut:
    """Width, height and the length of the mode's name as u32, that name, and `Image.tobytes()`."""
    head = value.head(_SNIFFED)
    if head.startswith((b"\xff\xd8\xff", b"\x89PNG")):  # both writers let a file's bytes through
        return ImageValue(value)
    width, height, length = Extent.of(head).unpack("<3I")
    mode = head[12 : 12 + length].decode()
    pixels = value.after(12 + length)
    if mode in _CHANNELS:
        if pixels.size != width * height * _CHANNELS[mode] or not pixels.size:
            raise ValueError(f"{pixels.size} bytes are no {mode} image of {width} x {height}")
        return ImageValue(pixels, Shape(width, height, _CHANNELS[mode]), lacks_palette=mode == "P")
    if not 0 < width * height <= 8 * pixels.size:
        raise ValueError(f"{pixels.size} bytes are no {mode} image of {width} x {height}")
    image = Image.frombytes(mode, (width, height), pixels.read())
    encoded = io.BytesIO()
    if mode in ("YCbCr", "HSV"):
        image = image.convert("RGB")
    try:
        image.save(encoded, "TIFF" if mode in ("CMYK", "I", "F") else "PNG")
    except OSError:
        return LeftOut(f"an image in Pillow's mode {mode}")
    return ImageValue(Extent.of(encoded.getvalue()))


def array_value(data: Extent, dtype: str | None, sides: Sequence[int] | None = None) -> Any:
    """Returns the bytes as an array, which is flat if `sides` is None."""
    if dtype is None:
        return LeftOut("an array of an unusual type")
    size = np.dtype(dtype).itemsize
    sides = (data.size // size,) if sides is None else tuple(sides)
    if math.prod(sides) * size != data.size:
        raise ValueError(f"{data.size} bytes are no {dtype} array of shape {sides}")
    return ArrayValue(data, dtype, sides)


def as_image_or_numbers(value: Any) -> Any:
    """Interprets an array that no option names. It is an image if it is uint8 with an image's shape."""
    if not isinstance(value, ArrayValue):
        return value
    data, dtype, sides = value
    if dtype == "uint8" and (shape := records.pixel_shape(sides)):
        return ImageValue(data, shape)
    if dtype == "uint8" and len(sides) == 1 and is_image(data.head(_SNIFFED)):  # as torchvision's `read_file` gives
        return ImageValue(data)
    if len(sides) > 2 or math.prod(sides) > _MOST_NUMBERS:
        return LeftOut(f"a {dtype} array of shape {sides}, which is no 8-bit image")
    return value.values().tolist()


def records_of(path: str, rows: Iterable[Row], options: OpenOptions, are_named: bool = True) -> Iterator[Found]:
    """Turns rows into records.

    The first row decides which columns hold the image and the label. The columns are numbered unless they `are_named`.
    """
    chosen = None
    has_warned = options.image_key is not None
    arrays = options.named("arrays").values()
    for row in rows:
        if options.scans_arrays:
            yield _array_record(row.get(str(options.image_key)))
            continue
        row = {name: as_image_or_numbers(value) for name, value in row.items() if name not in arrays}
        image = chosen.image if chosen else _image_column(path, row, options)
        stored = row.pop(image, None)
        values = {name: _text_if_any(value) for name, value in row.items()}
        left_out = {name for name, value in values.items() if isinstance(value, ImageValue | Undeclared | LeftOut)}
        label = chosen.label if chosen else _label_column(path, image, values, left_out, options, are_named)
        if label in left_out:
            raise _refused(path, label, values[label], "Name another with --label-key, or give --no-labels.")
        if chosen is None or not left_out.issubset(chosen.left_out):
            chosen = ChosenColumns(image, label, left_out.union(chosen.left_out if chosen else ()))
            yield chosen
        if not isinstance(stored, ImageValue):  # the sample keeps its place, and fails to decode if this is no image
            stored = ImageValue(stored.data if isinstance(stored, Undeclared) else Extent.of(b""))
        if stored.lacks_palette and not has_warned:
            cause = f"the writer kept no palettes for {image!r}, so those images' indexes are read as grey values"
            warn(f"{path}: {cause}. Write them again as RGB; --image-key {image} confirms it.")
            has_warned = True
        values = {name: value for name, value in values.items() if name not in left_out}
        yield records.from_columns(stored.data.as_image(), values, label, key=stored.name, shape=stored.shape)


def _array_record(value: Any) -> Record:
    if isinstance(value, Undeclared):
        return Record(None, value.data.as_image())
    return records.array_record(value.values() if isinstance(value, ArrayValue) else value)


def _image_column(path: str, row: Row, options: OpenOptions) -> str:
    undeclared = [name for name, value in row.items() if isinstance(value, Undeclared)]
    images = [name for name, value in row.items() if isinstance(value, ImageValue)]
    images += [name for name in undeclared if name in records.IMAGE_COLUMNS or is_image(row[name].data.head(_SNIFFED))]
    unread = [name for name, value in row.items() if isinstance(value, LeftOut)]
    remedy = "Name another with --image-key, or write the images again as JPEG or PNG."
    for name in unread if options.image_key is None else ():
        if name in records.IMAGE_COLUMNS or (not images and len(unread) == 1):
            raise _refused(path, name, row[name], remedy)
    image = records.choose_image_column(path, options, row, images)
    if image not in images and image not in undeclared:
        raise _refused(path, image, row[image], remedy)
    return image


def _label_column(
    path: str, image: str, values: Row, left_out: set[str], options: OpenOptions, are_named: bool
) -> str | None:
    """A column that is not read may still be chosen, so that it is refused and the labels are not silently lost."""
    images = [name for name in left_out if not isinstance(values[name], LeftOut)]
    usable = [name for name in values if name not in images]
    label = records.choose_label_column(path, options, [image, *values], usable)
    if label or are_named or options.label_key is not None:
        return label
    usable = [name for name in usable if name not in options.field_places]
    if image == "0" and usable == ["1"] and not isinstance(values["1"], str | dict):
        return "1"
    if any(isinstance(values[name], int | float) for name in usable):
        remedy = "Name its place, counted from 0, with --label-key; or give --no-labels."
        raise records.unsettled(path, "its values have no names, and one may be the label", [image, *values], remedy)
    return None


def _text_if_any(value: Any) -> Any:
    if isinstance(value, Undeclared) and value.data.size <= _MOST_TEXT:
        data = value.data.read()
        with contextlib.suppress(UnicodeDecodeError):
            return value if b"\0" in data else data.decode()
    return value


def _refused(path: str, name: str, value: Any, remedy: str) -> ImgpackError:
    what = value.what if isinstance(value, LeftOut) else "of another type"
    return ImgpackError(f"{path}: the column {name!r} is not read, since it is {what}. {remedy}")
