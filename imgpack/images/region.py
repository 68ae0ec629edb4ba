"""Chooses the part of each image that a window needs, and decodes only that."""

import threading
from typing import NamedTuple

import numpy as np
import simplejpeg

from imgpack.images.cut import DECODER_TAIL, cut, work_size
from imgpack.images.decode import Buffer
from imgpack.images.examine import as_array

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


def cut_out(data: Buffer, record: Buffer, box: np.ndarray, exif: bool = False) -> tuple[np.ndarray, list[int]] | None:
    """A JPEG of `box` with DECODER_TAIL spare bytes, and its left, top, width and height; None if there can be none.

    The bytes last until this thread's next call.
    """
    if not record:
        return None
    work, needed = getattr(_local, "work", b""), work_size(len(data))
    if len(work) < needed:
        work = np.empty(max(needed, 4 << 20), np.uint8)
        _local.work = work if needed <= _KEPT_WORK else b""
    size, *place = cut(as_array(data), as_array(record), box, exif, work)
    return (work[: size + DECODER_TAIL], place) if size else None  # type: ignore[return-value]


def decode_jpeg(
    data: Buffer | np.ndarray, width: int, height: int, scale: int, buffer: np.ndarray | None
) -> np.ndarray:
    """RGB pixels at 1/scale, at the start of `buffer` if one is given. Raises ValueError on any flaw."""
    width, height = -(-width // scale), -(-height // scale)
    if scale == 1:
        pixels = simplejpeg.decode_jpeg(data, buffer=buffer)
    else:
        pixels = simplejpeg.decode_jpeg(data, min_height=height, min_width=width, buffer=buffer)
    if pixels.shape != (height, width, 3):
        raise ValueError("the JPEG's size is not the one in the index")
    return pixels
