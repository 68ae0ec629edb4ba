"""HDF5: dense uint8 arrays, variable-length encoded images, or flat bytes with offsets."""

import functools
import math
import posixpath
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from imgpack.errors import ImgpackError, listed, warn
from imgpack.layouts.hdf5 import REFERENCE, heap_values
from imgpack.options import OpenOptions
from imgpack.readers.folders.names import split_in, suggests_annotations
from imgpack.readers.formats import arrays, records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import ChosenColumns, Classes, Found, Origin, Span, as_text, is_image

_CLASS_LISTS = ("classes", "list_classes", "class_names", "classnames", "label_names")
_LABEL_ATTRIBUTES = ("label", "class", "target")  # of a file that holds one image
_PIECE = 32 << 20  # read at a time, where h5py has to do the reading


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    try:
        with h5py.File(file.stream(), "r") as root:
            yield from _scan(file, root, options)
    except (OSError, RuntimeError, KeyError) as error:  # h5py's ways to say that a file is damaged
        raise ValueError(error) from error


def _scan(file: DataFile, root: h5py.File, options: OpenOptions) -> Iterator[Found]:
    found: dict[str, Any] = {}
    root.visititems(lambda name, item: found.update({name: item}) if _is_held_here(item) else None)
    if options.scans_arrays:
        name = records.choose_image_column(file.path, options, found, [])
        yield from map(records.array_record, found[name] if found[name].ndim else ())
        return
    describes_one = any(item.size == 1 and records.is_like_label(name) for name, item in found.items())
    describes_one |= any(np.size(value) == 1 and name in _LABEL_ATTRIBUTES for name, value in root.attrs.items())
    pixels_in = arrays.native_pixels_in if options.is_native and "imgpack" not in found else arrays.pixels_in
    pixels = {name: pixels_in(item, describes_one) for name, item in found.items()}
    images = [name for name in found if pixels[name] or _holds_encoded(found, name)]
    image = _image_column(file.path, options, found, images)
    count, stored = _stored(file, found, image, pixels[image])
    if "imgpack" in found and options.label_key is None:
        labels = found["labels"][()] if "labels" in found else None
        lines = found["imgpack"][()].tobytes()
        blobs = functools.partial(_own_blobs, found)
        yield from records.own_records(lines, ((item, None) for item in stored), labels, blobs)
        return
    lists = [item for name, item in (*found.items(), *root.attrs.items()) if posixpath.basename(name) in _CLASS_LISTS]
    if len(lists) == 1 and np.ndim(lists[0]) == 1 and np.asarray(lists[0]).dtype.kind in "OSU":
        yield Classes(as_text(np.asarray(lists[0]).tolist()), Origin.UNKNOWN)
    chosen, columns = _other_columns(file.path, options, found, image, images, count)
    label = chosen.label
    noted = [name for name in _LABEL_ATTRIBUTES if np.size(root.attrs.get(name, ())) == 1 == count]
    if noted and label is None and options.label_key is None:
        label = noted[0]
        columns[noted[0]] = as_text(np.ravel(root.attrs[noted[0]]).tolist())
    yield chosen._replace(label=label)
    shape = pixels[image] and pixels[image].shape  # type: ignore[union-attr]
    for row, item in enumerate(stored):
        yield records.from_columns(item, {name: values[row] for name, values in columns.items()}, label, shape=shape)


def _own_blobs(found: dict[str, Any], name: str) -> Iterator[Span | bytes]:
    if f"{name}/bytes" in found:
        return _between(found[f"{name}/bytes"], found[f"{name}/offsets"][()].tolist())
    arrays = found[name] if name in found else found[f"{name}/values"]
    rows = np.arange(len(arrays) + 1) if name in found else found[f"{name}/offsets"][()]
    edges = (arrays.id.get_offset() or 0) + rows * arrays.dtype.itemsize * math.prod(arrays.shape[1:])
    return map(Span, edges[:-1].tolist(), np.diff(edges).tolist())


def _other_columns(
    path: str, options: OpenOptions, found: dict[str, Any], image: str, images: list[str], count: int
) -> tuple[ChosenColumns, dict[str, list[Any]]]:
    """Returns the choice of columns, and the values that the samples carry.

    `images` names all the arrays of pictures.
    """
    others = {
        name: item
        for name, item in found.items()
        if name not in images and posixpath.basename(name) not in (*_CLASS_LISTS, "offsets")
        if name == options.label_key or _is_of_one_split(name, image)
    }
    usable = {
        name: item
        for name, item in others.items()
        if arrays.per_sample(item, count) and (item.dtype.kind in "biuf" or h5py.check_string_dtype(item.dtype))
    }
    label = records.choose_label_column(path, options, found, usable)
    if label is None and options.label_key is None:
        _warn_of_unfit_labels(path, found[image], count, others)
    carried = [name for name, item in usable.items() if name == label or item.size == count]
    left_out = {name for name, item in others.items() if count == 1 or count in item.shape} - set(carried)
    left_out |= {name for name in images if name != image and _is_of_one_split(name, image)}
    return ChosenColumns(image, label, left_out), {
        name: as_text(arrays.rows_of(usable[name], count)) for name in carried
    }


def _is_of_one_split(first: str, second: str) -> bool:
    return len({split_in(first), split_in(second)} - {None}) < 2


def _is_held_here(item: Any) -> bool:
    """Virtual and external datasets would have other files read, or read as zeros."""
    return isinstance(item, h5py.Dataset) and item.shape is not None and not item.is_virtual and not item.external


def _image_column(path: str, options: OpenOptions, found: dict[str, Any], images: list[str]) -> str:
    # Beside pictures of a type that is not read, their masks may be all that looks like images.
    has_unread = any(item.ndim > 2 and name not in images for name, item in found.items())
    likely = [name for name in images if not (has_unread and suggests_annotations(name))]
    if likely or options.image_key:
        image = records.choose_image_column(path, options, found, likely)
        if image in images:
            return image
    shown = [options.image_key] if options.image_key else sorted(found, key=lambda name: -found[name].size)
    held = listed((f"{name!r} is {found[name].dtype} of shape {found[name].shape}" for name in shown), 5, "; ")
    if any(arrays.is_matlabs(item) for item in found.values()):
        needed = "In a MATLAB file, images must be a uint8 array of height x width x channels x N"
    else:
        needed = "Images must be encoded, or uint8 of N x height x width, with channels first, last or absent"
    needed += ". Other types and bands need --pixels native"
    remedy = "If it holds other files' labels, name those files alone, and give the labels as a table."
    raise ImgpackError(f"{path}: no column holds images ({held or 'it has no arrays'}). {needed}. {remedy}")


def _stored(
    file: DataFile, found: dict[str, Any], name: str, pixels: arrays.Pixels | None
) -> tuple[int, Iterator[Span | bytes]]:
    """The number of images, and each one's bytes."""
    item = found[name]
    offsets = _offsets(found, name)
    if pixels and pixels.is_one_image:
        return 1, iter([arrays.upright_bytes(item[()], pixels)])
    if item.ndim == 0:
        return 1, iter([bytes(item[()])])
    if pixels and (pixels.is_transposed or pixels.is_native):
        _row_offsets(item, item.dtype.itemsize * math.prod(item.shape[1:]))  # which checks that all were written
        return len(item), (arrays.upright_bytes(values, pixels) for values in item)
    may_be_channels = pixels and item.ndim == 3 and len(item) in (3, 4)
    if may_be_channels and not any(arrays.per_sample(other, len(item)) for other in found.values()):
        cause = f"{name!r} is read as {len(item)} grey images, but may be one image with its channels first"
        warn(f"{file.path}: {cause}. If it is, store its label beside it, or its channels last.")
    if offsets is None:
        return len(item), _rows(file, item)
    return len(offsets) - 1, _between(item, offsets[()].tolist())


def _warn_of_unfit_labels(path: str, images: h5py.Dataset, count: int, others: dict[str, Any]) -> None:
    for name in sorted(filter(records.is_like_label, others)):
        cause = f"{name!r}, of shape {others[name].shape}, has no row for each of the {count} images in {images.shape}"
        if count not in others[name].shape and others[name].size in images.shape[1:]:
            raise ImgpackError(f"{path}: {cause}, so their axes are in another order. Store them with N first.")
        warn(f"{path}: {cause}, so it gives no labels. Mend it, or give --no-labels.")


def _offsets(found: dict[str, Any], name: str) -> h5py.Dataset | None:
    item = found[name]
    offsets = found.get(posixpath.join(posixpath.dirname(name), "offsets"))
    if offsets is None or item.dtype != np.uint8 or item.ndim != 1 or offsets.dtype.kind not in "iu":
        return None
    return offsets if offsets.ndim == 1 and len(offsets) and offsets[-1] == len(item) else None


def _holds_encoded(found: dict[str, Any], name: str) -> bool:
    item = found[name]
    if _offsets(found, name) is not None and name != "imgpack":
        return True
    is_fixed_bytes = item.dtype.kind in "SV" and not item.dtype.names
    is_bytes = is_fixed_bytes or h5py.check_vlen_dtype(item.dtype) in (np.uint8, bytes)
    if not is_bytes or item.ndim > 1:
        return False
    firsts = item[:4] if item.ndim else [item[()]]
    return any(is_image(bytes(value)[:32]) for value in firsts)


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
