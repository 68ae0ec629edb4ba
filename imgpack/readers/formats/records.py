"""What a format's scanner yields, and the rules that find the image and the label among a file's columns.

A *column* is any named value that another tool's samples have: a Parquet column, a TFRecord feature, an HDF5 dataset or
a WebDataset member. A *field* is one of imgpack's own, such as a mask.
"""

import contextlib
import enum
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from imgpack.errors import ImageError, ImgpackError, listed
from imgpack.fields.arrays import TypedValues
from imgpack.images import extension
from imgpack.images.decode import NATIVE_KINDS
from imgpack.images.rasters import WholeRaster, as_tiff
from imgpack.layouts.meta import Meta, parse_class_list
from imgpack.options import OpenOptions

PLANAR = 8
BGR = 16
_CHANNELS = (1, 3, 4)
KEY_COLUMNS = ("image/filename", "file_name", "filename", "filenames", "image_path", "path", "paths", "names")
IMAGE_COLUMNS = ("image/encoded", "image", "img", "images")
_LABEL_COLUMNS = ("image/class/label", "cls", "label", "labels", "class", "target", "targets", "y")
_LIKE_LABEL = re.compile(r"label|class|target|categor|(^|[^a-z])(y|cls)($|[^a-z])", re.IGNORECASE)


class UnclearError(ImgpackError):
    """Several columns could be the image, or the label."""

    def __init__(self, message: str, images: Sequence[str] = (), labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.images = images
        self.labels = labels


class NotStreamable(ValueError):
    """The file is sound, but its samples cannot be read from front to back."""


class Span(NamedTuple):
    """Bytes that lie verbatim in the scanned file."""

    offset: int
    size: int


class Shape(NamedTuple):
    width: int
    height: int
    layout: int  # of raw pixels: their channels, plus PLANAR and BGR where those apply. 0 for a plain JPEG


class Record(NamedTuple):
    key: str | None
    image: Span | bytes
    label: Any = None
    extras: dict[str, Any] | None = None
    class_name: str | None = None
    shape: Shape | None = None
    meta: Meta | None = None  # only in a pack's own files
    blobs: Mapping[str, Span] = {}  # likewise


class Origin(enum.IntEnum):
    """How a list of class names goes with the stored labels."""

    ZERO = 0  # label 0 is the first name too, but may be a placeholder if labels start from 1
    BY_VALUE = 1  # so it is here, but the first may be a gap below labels that start from 1
    UNKNOWN = 2  # the first name may be that of label 0 or of label 1


class Classes(NamedTuple):
    """A scanner yields this when the file lists its class names."""

    names: list[str]
    origin: int = Origin.ZERO
    are_sets: bool = False  # a sample has a list of them


class ChosenColumns(NamedTuple):
    """A scanner yields this to say which columns it took, and which the samples do not carry."""

    image: str
    label: str | None
    left_out: Collection[str] = ()


Found = Record | Classes | ChosenColumns


def own_record(
    text: bytes | str, image: Span | bytes, native_label: Any, blob: Callable[[str], Any], may_lack: bool = False
) -> Record:
    """A sample of a pack, from its JSON. The class that the format's own tools see must agree.

    `blob` gives a field's span by its name.
    """
    meta = Meta.parse(text)
    has_class = isinstance(native_label, int) or meta.class_number is not None
    if has_class and native_label != meta.label and not (may_lack and native_label is None):
        raise ValueError(f"the two labels of {meta.key} differ")
    try:
        blobs = {name: blob(name) for name in (meta.fields.blobs if meta.fields else ())}
    except (LookupError, StopIteration) as error:
        raise ValueError(f"a field of {meta.key} is missing") from error
    if not all(isinstance(span, Span) for span in blobs.values()):
        raise ValueError(f"a field of {meta.key} is not stored as imgpack does it")
    for name, size in dict((meta.fields and meta.fields.array_sizes) or {}).items():
        if name not in blobs or not 0 <= size <= blobs[name].size:
            raise ValueError(f"an array of {meta.key} is cut short")
        blobs[name] = Span(sum(blobs[name]) - size, size)  # past any header
    return Record(meta.key, image, meta.label, meta.extras, meta.class_name, meta=meta, blobs=blobs)


def own_records(
    lines: bytes, images: Iterable[tuple[Any, Shape | None]], labels: Any, blobs: Callable[[str], Iterator[Any]]
) -> Iterator[Record | Classes]:
    """From JSON lines: the class list, and then a line for each sample.

    `labels` are the native ones, or None. `blobs` gives a field's spans by its name.
    """
    classes, *texts = lines.splitlines()
    yield Classes(parse_class_list(classes))
    labels = [None] * len(texts) if labels is None else labels.tolist()
    spans = functools.cache(blobs)
    for text, (image, shape), label in zip(texts, images, labels, strict=True):
        yield own_record(text, image, label, lambda name: next(spans(name)))._replace(shape=shape)


def array_record(values: Any) -> Record:
    """For `OpenOptions.scans_arrays`. A sample that has none, or something else, gets no bytes."""
    with contextlib.suppress(ImageError):
        return Record(None, b"" if values is None else TypedValues.of(values).to_npy())
    return Record(None, b"")


def native_file(planes: Any) -> bytes:
    """Encodes a picture of raw values, bands x height x width, as an uncompressed TIFF."""
    return as_tiff(WholeRaster.of(planes), compression=None)


def is_image(head: bytes) -> bool:
    """Whether the bytes start like an image.

    Text can start with a BMP, TIFF or PPM signature, so those need more proof.
    """
    kind = extension(head)
    if kind == "ppm":
        return re.match(rb"P[1-6]\s", head) is not None
    return kind not in ("bin", *NATIVE_KINDS) and (kind not in ("bmp", "tiff") or b"\0" in head[:10])


def pixel_shape(sides: tuple[int, ...]) -> Shape | None:
    """Returns the Shape of an array with these sides, if it may be one image."""
    match sides:
        case height, width:
            shape = Shape(width, height, 1)
        case height, width, channels if channels in _CHANNELS:
            shape = Shape(width, height, channels)
        case channels, height, width if channels in _CHANNELS:
            shape = Shape(width, height, channels + PLANAR)
        case _:
            return None
    return shape if min(shape.width, shape.height) > 1 else None  # labels often come with axes of 1


def as_text(value: Any) -> Any:
    """Bytes as text, also in lists."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def unsettled(path: str, problem: str, found: Iterable[str], remedy: str) -> ImgpackError:
    return ImgpackError(f"{path}: {problem}. The keys found are: {listed(sorted(found), 40) or 'none'}. {remedy}")


def choose_image_column(path: str, options: OpenOptions, found: Collection[str], images: list[str]) -> str:
    """The column to take images from. `images` are those of `found` whose content looks right."""
    if options.image_key is not None:
        if options.image_key not in found:
            raise unsettled(path, f"there is no {options.image_key!r}", found, "Give one of them as --image-key.")
        return options.image_key
    images = [name for name in images if name not in options.field_places]
    usual = [name for name in images if name in IMAGE_COLUMNS] or images
    if len(usual) != 1:
        problem = f"the image could be any of {', '.join(usual[:8])}" if usual else "no column holds images"
        remedy = "Name the image's column with --image-key, or other columns with --masks or --pairs."
        raise UnclearError(str(unsettled(path, problem, found, remedy)), images=usual)
    return usual[0]


def declared_classes(features: str, column: str | None, part: str | None = None) -> Classes | None:
    """Hugging Face's ClassLabel, alone or in any of its spellings of a list. `part` names one inside the column."""
    with contextlib.suppress(LookupError, TypeError, ValueError, StopIteration):
        feature = json.loads(features)["info"]["features"][column]
        match feature if part is None else next(_values_called(part, feature)):
            case {"names": list(names)} if names:
                return Classes(list(map(str, names)))
            case {"feature": {"names": list(names)}} | [{"names": list(names)}]:
                return Classes(list(map(str, names)), are_sets=True)
    return None


def _values_called(name: str, document: Any) -> Iterator[Any]:
    """Yields the values under this key, at any depth."""
    if isinstance(document, dict) and name in document:
        yield document[name]
    elif isinstance(document, dict | list):
        for inner in document.values() if isinstance(document, dict) else document:
            yield from _values_called(name, inner)


def is_like_label(name: str) -> bool:
    return bool(_LIKE_LABEL.search(name)) and not re.search("objects?/|bbox|segment", name)


def choose_label_column(path: str, options: OpenOptions, found: Collection[str], usable: Collection[str]) -> str | None:
    """The column to take labels from, of the `usable` ones; None if there are no labels."""
    if options.label_key is not None:
        if options.label_key and options.label_key not in usable:
            problem = f"there are no labels under {options.label_key!r}"
            raise unsettled(path, problem, found, "Give one of them as --label-key.")
        return options.label_key or None
    taken = options.field_places
    usable = [name for name in usable if name not in taken]
    if usual := [name for name in _LABEL_COLUMNS if name in usable]:
        return usual[0]
    likely = list(filter(is_like_label, usable))
    if len(likely) > 1:
        problem = f"the label could be any of {', '.join(sorted(likely)[:8])}"
        remedy = "Name it with --label-key, or give --no-labels."
        raise UnclearError(str(unsettled(path, problem, found, remedy)), labels=likely)
    return likely[0] if likely else None


def from_columns(image: Span | bytes, values: dict[str, Any], label: str | None, **known: Any) -> Record:
    """A record with its key and label taken out of `values`, and the rest as extras."""
    taken = values.pop(label, None) if label else None
    named = next((name for name in KEY_COLUMNS if isinstance(values.get(name), str)), None)
    key = known.pop("key", None) or (values.pop(named) if named else None)
    return Record(key, image, taken, values, **known)
