"""A crop of a JPEG by libjpeg-turbo: through the cut, or from a whole decode. `direct.py` has the faster way."""

from typing import Any

import numpy as np
import simplejpeg

from imgpack.images.decode import Buffer, as_array
from imgpack.images.jpeg.cut import DECODER_TAIL, Piece, cut, work_size
from imgpack.images.resize.filters import Patch
from imgpack.images.scratch import scratch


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
    width = -(-piece.width // scale)
    height = -(-piece.height // scale)
    least = {"min_height": height, "min_width": width} if scale > 1 else {}
    pixels = simplejpeg.decode_jpeg(jpeg, buffer=scratch("pixels", 3 * width * height), **least)
    if pixels.shape != (height, width, 3):
        raise ValueError("the JPEG's size is not the one in the index")
    return pixels, Patch(piece.left // scale, piece.top // scale, width, height, 3 * width, 0)
