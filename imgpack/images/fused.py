"""Decodes and resizes a run of JPEGs in one kernel, so that the interpreter lock changes hands once for them all."""

import numpy as np

from imgpack.images.jpeg.direct import decode_region
from imgpack.images.jpeg.header import HEIGHT, WIDTH, parse_header
from imgpack.images.jpeg.seek import LEAST_PIXELS, walk_and_index
from imgpack.images.resize.filters import resize_into
from imgpack.kernels.jit import kernel
from imgpack.kernels.simd import read_only


@kernel
def decode_and_resize(
    data: np.ndarray,
    records: np.ndarray,
    sizes: np.ndarray,
    regions: tuple,
    cubic: bool,
    work: np.ndarray,
    pixels: np.ndarray,
    out: np.ndarray,
) -> list[int]:
    """Fill `out` from the images and seek records that lie end to end in `data` and `records`.

    `sizes` has a row of lengths for each. Returns the images that the direct decoder does not take.
    """
    windows, turned, boxes = regions
    refused, place, at, record_at = [0 for _ in range(0)], np.empty((1, 6), np.int64), 0, 0
    for i in range(len(boxes)):
        jpeg, record, box = data[at : at + sizes[0, i]], records[record_at : record_at + sizes[1, i]], boxes[i]
        at, record_at = at + sizes[0, i], record_at + sizes[1, i]
        if record.size == 0:
            header = parse_header(jpeg)
            if header[WIDTH] * header[HEIGHT] < LEAST_PIXELS:
                record = read_only(walk_and_index(jpeg, header, np.bool_(False))[1])
        if box[4] == 1 and decode_region(jpeg, record, box, work, pixels):
            place[0] = 0, 3 * (box[2] - box[0]), box[0], box[1], box[2] - box[0], box[3] - box[1]
            resize_into(read_only(pixels), place, windows[i : i + 1], turned[i : i + 1], cubic, out[i : i + 1])
        else:
            refused.append(i)
    return refused
