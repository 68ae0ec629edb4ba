"""Columns as users see them, in `Dataset.table` and in a filter."""

import numpy as np
import pyarrow as pa

from imgpack.dataset.frames import picture_sizes
from imgpack.dataset.index import decode_key, key_text
from imgpack.dataset.view import View


def key_texts(keys: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    try:
        return keys.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([key_text(decode_key(key)) for key in keys.to_pylist()], pa.large_string())


def sides_of(view: View, rows: np.ndarray) -> dict[str, pa.Array]:
    """The width and height columns. They are null for a picture that cannot be read, or would have to be fetched."""
    sizes = np.zeros((len(rows), 2), np.int64)
    if len(rows) and (view.source.column("width") is not None or not view.source.is_remote):
        sizes = picture_sizes(view.source, rows, view.max_pixels, unreadable=0)
    width, height = (pa.array(side, pa.int32(), mask=side == 0) for side in sizes.T)
    return {"width": width, "height": height}
