"""The ways to get a crop of a JPEG: directly, through the cut, or from a whole decode. Each thread has its scratch."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from imgpack.images.decode import Buffer, as_array
from imgpack.images.jpeg.cut import DECODER_TAIL, Piece, cut, work_size
from imgpack.images.jpeg.direct import SPARE, decode_box, room_needed
from imgpack.images.jpeg.header import parse_header
from imgpack.images.jpeg.lanes import new_work
from imgpack.images.jpeg.seek import LEAST_PIXELS, walk_and_index
from imgpack.images.regions import Regions
from imgpack.images.resize.filters import Patch, resize_into
from imgpack.kernels.jit import kernel
from imgpack.kernels.simd import read_only
from imgpack.storage import Adjoining

_LEAST_SCRATCH = 4 << 20  # enough for most photos, so that it seldom has to grow
_MOST_KEPT = 32 << 20  # what an outsize image needed is given back
_local = threading.local()


class _Joined(NamedTuple):
    data: np.ndarray
    starts: np.ndarray  # and the last one's end


def render_directly(
    items: list[Buffer], records: list[Buffer], regions: Regions, cubic: bool, out: np.ndarray
) -> list[int]:
    """Fill `out` with the windows that the direct decoder can give, and return the places of the others."""
    boxes = regions.boxes[regions.boxes["scale"] == 1]
    if len(boxes) == 0:
        return list(range(len(items)))
    width, height = int((boxes["right"] - boxes["left"]).max()), int((boxes["bottom"] - boxes["top"]).max())
    work = _scratch("direct", room_needed(max(map(len, items)), width, height), new_work)
    pixels = _scratch("pixels", 3 * width * height + SPARE)
    return decode_and_resize(_end_to_end(items), _end_to_end(records), regions, cubic, work, pixels, out)


@kernel
def decode_and_resize(
    jpegs: _Joined, records: _Joined, regions: Regions, cubic: bool, work: np.ndarray, pixels: Any, out: np.ndarray
) -> list[int]:
    """Many images in one kernel, so that the interpreter lock changes hands once for them all."""
    refused = [0 for _ in range(0)]  # an empty list that Numba knows to be of integers
    for i, box in enumerate(regions.boxes):
        data = jpegs.data[jpegs.starts[i] : jpegs.starts[i + 1]]
        record = records.data[records.starts[i] : records.starts[i + 1]]
        if record.size == 0:
            header = parse_header(data)
            if header.width * header.height < LEAST_PIXELS:
                record = read_only(walk_and_index(data, header, np.bool_(False))[1])
        if box.scale == 1 and decode_box(data, record, box, work, pixels):
            width, height = box.right - box.left, box.bottom - box.top
            patch = Patch(box.left, box.top, width, height, 3 * width, 0)
            resize_into(read_only(pixels), patch, regions.windows[i], regions.turned[i], cubic, out[i])
        else:
            refused.append(i)
    return refused


def cut_out(data: Buffer, record: Buffer, box: Any, keep_orientation: bool = False) -> tuple[np.ndarray, Piece] | None:
    """A JPEG of `box` with DECODER_TAIL spare bytes, which lasts until this thread's next call; or None."""
    if not record:
        return None
    work = _scratch("cut", work_size(len(data)))
    piece = cut(as_array(data), as_array(record), box, keep_orientation, work)
    return (work[: piece.size + DECODER_TAIL], piece) if piece.size else None


def decode_with_libjpeg(data: Buffer, record: Buffer, box: Any, width: int, height: int) -> tuple[np.ndarray, Patch]:
    """At least `box` of a JPEG that is stored at width x height. The pixels last until this thread's next call.

    Raises ValueError on any flaw.
    """
    jpeg, piece = cut_out(data, record, box) or (data, Piece(len(data), 0, 0, width, height))
    scale = int(box["scale"])
    width, height = -(-piece.width // scale), -(-piece.height // scale)
    least = {"min_height": height, "min_width": width} if scale > 1 else {}
    pixels = simplejpeg.decode_jpeg(jpeg, buffer=_scratch("pixels", 3 * width * height), **least)
    if pixels.shape != (height, width, 3):
        raise ValueError("the JPEG's size is not the one in the index")
    return pixels, Patch(piece.left // scale, piece.top // scale, width, height, 3 * width, 0)


def _end_to_end(items: list[Buffer]) -> _Joined:
    joined = items.buffer if isinstance(items, Adjoining) else b"".join(items)
    return _Joined(as_array(joined), np.cumsum([0, *map(len, items)]))


def _scratch(name: str, size: int, make: Callable[[int], np.ndarray] | None = None) -> np.ndarray:
    kept_size, work = getattr(_local, name, (0, np.empty(0)))
    if kept_size < size:
        size = max(size, _LEAST_SCRATCH)
        work = make(size) if make else np.empty(size, np.uint8)
        if size <= _MOST_KEPT:
            setattr(_local, name, (size, work))
    return work
