"""HDF5: dense uint8 arrays, variable-length encoded images, or flat bytes with offsets."""

import math
import posixpath
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from imgpack.layouts.hdf5 import REFERENCE, heap_values
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import PLANAR, Classes, Origin, Record, Shape, Span, as_text, is_image

_CLASS_LISTS = ("classes", "list_classes", "class_names", "classnames", "label_names")
_CHANNELS = (1, 3, 4)
_PIECE = 32 << 20  # read at a time, where h5py has to do the reading


def scan(file: DataFile, options: OpenOptions) -> Iterator[Record | Classes]:
    try:
        with h5py.File(file.stream(), "r") as root:
            yield from _scan(file, root, options)
    except (OSError, RuntimeError, KeyError) as error:  # h5py's ways to say that a file is damaged
        raise ValueError(error) from error


def _scan(file: DataFile, root: h5py.File, options: OpenOptions) -> Iterator[Record | Classes]:
    found: dict[str, Any] = {}
    root.visititems(lambda name, item: found.update({name: item}) if _is_held_here(item) else None)
    image = records.image_field(file.path, options, found, [name for name in found if _holds_images(found, name)])
    if not _holds_images(found, image):
        problem = f"{image!r} is {found[image].dtype} of shape {found[image].shape}, not uint8 pixels or encoded images"
        raise records.unsettled(file.path, problem, found, "Give another as --image-key.")
    shape, offsets = _pixel_shape(found[image]), _offsets(found, image)
    count = len(found[image]) if offsets is None else len(offsets) - 1
    stored = _rows(file, found[image]) if offsets is None else _between(found[image], offsets[()].tolist())
    if "imgpack" in found and options.label_key is None:
        labels = found["labels"][()] if "labels" in found else None
        yield from records.own_records(found["imgpack"][()].tobytes(), ((item, None) for item in stored), labels)
        return
    usable = {
        name: item
        for name, item in found.items()
        if item.ndim <= 2 and len(item) == count and name != image and posixpath.basename(name) not in _CLASS_LISTS
        if (item.dtype.kind in "biuf" or h5py.check_string_dtype(item.dtype)) and not _holds_images(found, name)
        if name == options.label_key or len({records.split_in(name), records.split_in(image)} - {None}) < 2
    }
    label = records.label_field(file.path, options, found, usable)
    lists = [item for name, item in (*found.items(), *root.attrs.items()) if posixpath.basename(name) in _CLASS_LISTS]
    if len(lists) == 1 and np.ndim(lists[0]) == 1 and np.asarray(lists[0]).dtype.kind in "OSU":
        yield Classes(as_text(np.asarray(lists[0]).tolist()), Origin.UNKNOWN)
    columns = {name: as_text(item[()].tolist()) for name, item in usable.items() if item.ndim == 1 or name == label}
    for row, item in enumerate(stored):
        yield records.from_fields(item, {name: values[row] for name, values in columns.items()}, label, shape=shape)


def _is_held_here(item: Any) -> bool:
    """Virtual and external datasets would have other files read, or read as zeros."""
    return isinstance(item, h5py.Dataset) and bool(item.shape) and not item.is_virtual and not item.external


def _pixel_shape(item: h5py.Dataset) -> Shape | None:
    if item.dtype != np.uint8 or 0 in item.shape[1:]:
        return None
    match item.shape[1:]:
        case height, width:
            return Shape(width, height, 1)
        case height, width, channels if channels in _CHANNELS:
            return Shape(width, height, channels)
        case channels, height, width if channels in _CHANNELS:
            return Shape(width, height, channels + PLANAR)
    return None


def _offsets(found: dict[str, Any], name: str) -> h5py.Dataset | None:
    item, offsets = found[name], found.get(posixpath.join(posixpath.dirname(name), "offsets"))
    if offsets is None or item.dtype != np.uint8 or item.ndim != 1 or offsets.dtype.kind not in "iu":
        return None
    return offsets if offsets.ndim == 1 and len(offsets) and offsets[-1] == len(item) else None


def _holds_images(found: dict[str, Any], name: str) -> bool:
    item = found[name]
    if _pixel_shape(item) or (_offsets(found, name) is not None and name != "imgpack"):
        return True
    is_fixed_bytes = item.dtype.kind in "SV" and not item.dtype.names
    is_bytes = is_fixed_bytes or h5py.check_vlen_dtype(item.dtype) in (np.uint8, bytes)
    return is_bytes and item.ndim == 1 and any(is_image(bytes(value)[:32]) for value in item[:4])


def _between(item: h5py.Dataset, offsets: list[int]) -> Iterator[Span | bytes]:
    start = item.id.get_offset()
    for low, high in zip(offsets, offsets[1:], strict=False):  # noqa: RUF007
        if not 0 <= low <= high:
            raise ValueError("its offsets do not rise")
        yield item[low:high].tobytes() if start is None else Span(start + low, high - low)


def _row_offsets(item: h5py.Dataset, row_size: int) -> list[int] | None:
    """Where each row lies, if all lie verbatim and in one piece."""
    if item.chunks is None:
        if item.id.get_storage_size() < len(item) * row_size:
            raise ValueError(f"{item.name} was never written")
        start = item.id.get_offset()
        return None if start is None else list(range(start, start + len(item) * row_size, row_size))
    needed = math.prod(-(-side // step) for side, step in zip(item.shape, item.chunks, strict=True))
    if item.id.get_num_chunks() < needed:  # the rest would read as black pictures
        raise ValueError(f"a part of {item.name} was never written")
    if item.chunks[1:] != item.shape[1:] or item.id.get_create_plist().get_nfilters():
        return None
    starts: dict[int, int] = {}
    item.id.chunk_iter(lambda chunk: starts.update({chunk.chunk_offset[0]: chunk.byte_offset}))
    step = item.chunks[0]
    return [starts[row - row % step] + row % step * row_size for row in range(len(item))]


def _rows(file: DataFile, item: h5py.Dataset) -> Iterator[Span | bytes]:
    is_vlen = item.dtype.kind == "O"
    size = REFERENCE.size if is_vlen else item.dtype.itemsize * math.prod(item.shape[1:])
    offsets = _row_offsets(item, size)
    if offsets is not None and not item.file.userblock_size and item.file.id.get_create_plist().get_sizes() == (8, 8):
        places = heap_values(file.read, offsets) if is_vlen else ((offset, size) for offset in offsets)
        yield from (Span(*place) for place in places)
        return
    step = 64 if is_vlen else max(_PIECE // size, 1)
    step += -step % (item.chunks[0] if item.chunks and not is_vlen else 1)  # so that no chunk is inflated twice
    for start in range(0, len(item), step):
        rows = item[start : start + step]
        yield from (bytes(rows[row]) if is_vlen else rows[row : row + 1].tobytes() for row in range(len(rows)))
