"""Chooses the part of each image that a window needs, and decodes only that."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import simplejpeg

from imgpack.images.decode import Buffer
from imgpack.images.examine import as_array
from imgpack.images.fused import decode_and_resize
from imgpack.images.jpeg.cut import DECODER_TAIL, cut, work_size
from imgpack.images.jpeg.direct import SPARE, room_needed
from imgpack.images.jpeg.lanes import new_work
from imgpack.storage.files import Adjoining

_KEPT_WORK = 32 << 20
_local = threading.local()


class Regions(NamedTuple):
    """A batch's windows (see `resize`) as they fall on the stored, possibly rotated and scaled, images."""

    windows: np.ndarray
    turned: np.ndarray  # whether x and y swap
    boxes: np.ndarray  # left, top, right, bottom in the full-size stored image, then the decoder's scale


def needed_pixels(windows: np.ndarray, sizes: np.ndarray, cubic: bool) -> np.ndarray:
    """Left, top, right and bottom of what the filter reads to fill outputs of these sizes."""
    axes = windows.reshape(-1, 2, 4)
    low, high = np.minimum(axes[..., 0], axes[..., 1]), np.maximum(axes[..., 0], axes[..., 1])
    support = np.maximum((high - low) / sizes, 1) * (2 if cubic else 1)
    edges = np.maximum(np.floor(low - support), axes[..., 2]), np.minimum(np.ceil(high + support), axes[..., 3])
    return np.hstack(edges).astype(np.int64)


def stored_regions(
    windows: np.ndarray, sizes: np.ndarray, facts: np.ndarray, cubic: bool, scalable: np.ndarray
) -> Regions:
    axes, extent, orientation = windows.reshape(-1, 2, 4).copy(), facts[:, :2], facts[:, 2]
    turned = orientation > 4
    if orientation.max() > 1:
        mirrored = np.stack([np.isin(orientation, (2, 3, 6, 7)), np.isin(orientation, (3, 4, 7, 8))], axis=1)
        axes = np.where(mirrored[..., None], extent[..., None] - axes[..., [0, 1, 3, 2]], axes)
        axes = np.where(turned[:, None, None], axes[:, ::-1], axes)
        extent, sizes = (np.where(turned[:, None], pair[:, ::-1], pair) for pair in (extent, sizes))
    # Scale while the crop stays twice the output's size, and large enough for its size to select the scale.
    room = (np.abs(axes[..., 1] - axes[..., 0]) / np.maximum(2 * sizes, 16)).min(axis=1) * scalable
    scales = 1 << np.searchsorted((2, 4, 8), room, side="right")
    if scales.max() > 1:
        axes /= scales[:, None, None]
        axes[..., 2], axes[..., 3] = np.floor(axes[..., 2]), np.ceil(axes[..., 3])
    boxes = np.minimum(needed_pixels(axes, sizes, cubic) * scales[:, None], np.hstack([extent, extent]))
    return Regions(axes.reshape(-1, 8), turned, np.column_stack([boxes, scales]))


def _empty(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


def _scratch(name: str, size: int, make: Callable[[int], np.ndarray]) -> np.ndarray:
    """This thread's work space of that name. One that an outsize image needed is not kept."""
    kept = getattr(_local, name, None)
    if kept is not None and kept[0] >= size:
        return kept[1]
    size = max(size, 4 << 20)
    work = make(size)
    if size <= _KEPT_WORK:
        setattr(_local, name, (size, work))
    return work


def cut_out(data: Buffer, record: Buffer, box: np.ndarray, exif: bool = False) -> tuple[np.ndarray, list[int]] | None:
    """A JPEG of `box` with DECODER_TAIL spare bytes, and its left, top, width and height; None if there can be none.

    The bytes last until this thread's next call.
    """
    if not record:
        return None
    work = _scratch("cut", work_size(len(data)), _empty)
    size, *place = cut(as_array(data), as_array(record), box, exif, work)
    return (work[: size + DECODER_TAIL], place) if size else None


def render_directly(
    items: list[Buffer], records: list[Buffer], regions: Regions, cubic: bool, out: np.ndarray
) -> list[int]:
    """Fill `out` with the windows that the direct decoder can give, and return the places of the others."""
    full_size = [box for box in regions.boxes.tolist() if box[4] == 1]
    if not full_size:
        return list(range(len(items)))
    width, height = (max(box[axis + 2] - box[axis] for box in full_size) for axis in (0, 1))
    sizes = [list(map(len, items)), list(map(len, records))]
    work = _scratch("direct", room_needed(max(sizes[0]), width, height), new_work)
    pixels = _scratch("pixels", 3 * width * height + SPARE, _empty)
    data = as_array(items.buffer if isinstance(items, Adjoining) else b"".join(items))
    return decode_and_resize(data, as_array(b"".join(records)), np.array(sizes), (*regions,), cubic, work, pixels, out)


def decode_box(data: Buffer, record: Buffer, box: np.ndarray, width: int, height: int) -> tuple[np.ndarray, int, int]:
    """Have libjpeg-turbo decode at least `box` of a JPEG that is stored at width x height.

    Returns the pixels, which last until this thread's next call, and their left and top at the box's scale.
    Raises ValueError on any flaw.
    """
    jpeg, (left, top, width, height) = cut_out(data, record, box) or (data, (0, 0, width, height))
    scale = int(box[4])
    width, height = -(-width // scale), -(-height // scale)
    least = {"min_height": height, "min_width": width} if scale > 1 else {}
    pixels = simplejpeg.decode_jpeg(jpeg, buffer=_scratch("pixels", 3 * width * height, _empty), **least)
    if pixels.shape != (height, width, 3):
        raise ValueError("the JPEG's size is not the one in the index")
    return pixels, left // scale, top // scale
