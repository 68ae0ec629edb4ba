"""The ways to get a crop of a JPEG: directly, through the cut, or from a whole decode."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import simplejpeg

from imgpack.images.decode import Buffer, as_array
from imgpack.images.jpeg.cut import DECODER_TAIL, Piece, cut, work_size
from imgpack.images.jpeg.direct import SPARE, decode_box, room_needed
from imgpack.images.jpeg.header import parse_header
from imgpack.images.jpeg.lanes import new_work
from imgpack.images.jpeg.seek import LEAST_PIXELS, walk_and_index
from imgpack.images.regions import Regions
from imgpack.images.resize.filters import Patch, resize_window
from imgpack.images.scratch import scratch
from imgpack.kernels.arrays import Data, Holding, Integers, Room
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty, shaped, zeros
from imgpack.storage import Adjoining

# One view of some images: where in the output its planes start, and their size.
VIEW = np.dtype([(name, np.int64) for name in ("start", "width", "height")])
_Views = Annotated[np.ndarray, Holding(VIEW)]


class _Joined(NamedTuple):
    data: Data
    starts: Integers  # and the last one's end


def render_directly(
    items: list[Buffer], records: list[Buffer], has_small: bool, regions: Regions, views: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Write the windows that the direct decoder can give to `out`. Returns, by image and view, whether it could."""
    jpegs, joined_records, boxes = _end_to_end(items), _end_to_end(records), regions.boxes
    if has_small:
        data, starts = index_small_images(jpegs, joined_records)
        joined_records = _Joined(as_array(data.data), starts)
    width = int(((boxes["right"] - boxes["left"]) // boxes["scale"]).max()) + 1
    height = int(((boxes["bottom"] - boxes["top"]) // boxes["scale"]).max()) + 1
    work = scratch("direct", room_needed(max(map(len, items)), width, height), new_work)
    pixels = scratch("pixels", 3 * width * height + SPARE)
    return decode_and_resize(jpegs, joined_records, regions, views, work, pixels, out)


@kernel
def decode_and_resize(
    jpegs: _Joined, records: _Joined, regions: Regions, views: _Views, work: Room, pixels: Room, out: Room
) -> np.ndarray:
    """Many images in one kernel, so that the interpreter lock changes hands once for them all."""
    done = zeros(np.bool_, regions.boxes.shape)
    for i in range(len(done)):
        data = jpegs.data[jpegs.starts[i] : jpegs.starts[i + 1]]
        record = records.data[records.starts[i] : records.starts[i + 1]]
        for first in range(len(views)):
            box = regions.boxes[i, first]
            if done[i, first]:
                continue
            if record.size == 0 or not decode_box(data, record, box, work, pixels):
                break
            width, height = -((box.left - box.right) // box.scale), -((box.top - box.bottom) // box.scale)
            patch = Patch(box.left // box.scale, box.top // box.scale, width, height, 3 * width, 0)
            for at in range(first, len(views)):
                view, its = views[at], regions.boxes[i, at]
                is_shared = its.left == box.left and its.right == box.right and its.scale == box.scale
                if is_shared and its.top == box.top and its.bottom == box.bottom:
                    start = view.start + i * 3 * view.height * view.width
                    target = shaped(out[start:], (3, view.height, view.width))
                    turned, cubic = regions.turned[i, at], regions.cubic[i, at]
                    resize_window(pixels, patch, regions.windows[i, at], turned, cubic, target)
                    done[i, at] = True
    return done


@kernel
def index_small_images(jpegs: _Joined, records: _Joined) -> tuple[np.ndarray, np.ndarray]:
    """The records, with one made on the spot for each image that is too small to have one stored."""
    joined, starts = empty(np.uint8, (records.data.size + jpegs.data.size,)), zeros(np.int64, records.starts.shape)
    for i in range(len(starts) - 1):
        data, end = jpegs.data[jpegs.starts[i] : jpegs.starts[i + 1]], starts[i]
        for at in range(records.starts[i], records.starts[i + 1]):
            joined[end] = records.data[at]
            end += 1
        header = parse_header(data)
        if end == starts[i] and header.width * header.height < LEAST_PIXELS:
            _, record = walk_and_index(data, header, False)
            for at in range(record.size if record.size <= data.size else 0):
                joined[end] = record[at]
                end += 1
        starts[i + 1] = end
    return joined, starts


def cut_out(data: Buffer, record: Buffer, box: Any, keep_orientation: bool = False) -> tuple[np.ndarray, Piece] | None:
    """A JPEG of `box` with DECODER_TAIL spare bytes, which lasts until this thread's next call; or None."""
    if not record:
        return None
    work = scratch("cut", work_size(len(data)))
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
    pixels = simplejpeg.decode_jpeg(jpeg, buffer=scratch("pixels", 3 * width * height), **least)
    if pixels.shape != (height, width, 3):
        raise ValueError("the JPEG's size is not the one in the index")
    return pixels, Patch(piece.left // scale, piece.top // scale, width, height, 3 * width, 0)


def _end_to_end(items: list[Buffer]) -> _Joined:
    joined = items.buffer if isinstance(items, Adjoining) else b"".join(items)
    return _Joined(as_array(joined), np.cumsum([0, *map(len, items)]))
