"""Boxes of stored pixels, and what lies beyond a picture's edge."""

from typing import Annotated, Any

import numpy as np

from imgpack.kernels.arrays import Holding

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(len(PADDING_MODES))
# Pixels of the full-size stored image, and the factor by which the decoder shrinks them.
BOX = np.dtype([(name, np.int64) for name in ("left", "top", "right", "bottom", "scale")])
Box = Annotated[Any, Holding(BOX, 0)]
_OVERHANG = 24  # pixels that are decoded beyond a box, to reach whole MCUs and a seek entry


def share_boxes(boxes: np.ndarray, decodes_crops: np.ndarray) -> None:
    """Gives an image's crops at one scale one box around them all, unless decoding each crop is less work."""
    for scale in np.unique(boxes["scale"]) if boxes.shape[1] > 1 else ():
        among = boxes["scale"] == scale
        around = np.full(len(boxes), scale, BOX)
        for low, high in (("left", "right"), ("top", "bottom")):
            around[high] = boxes[high].max(axis=1, where=among, initial=0)
            around[low] = boxes[low].min(axis=1, where=among, initial=around[high].max())
        pays = ~decodes_crops | (_work(around) < _work(boxes).sum(axis=1, where=among))
        np.copyto(boxes, around[:, None], where=among & pays[:, None])


def _work(boxes: np.ndarray) -> np.ndarray:
    return (boxes["right"] - boxes["left"] + _OVERHANG) * (boxes["bottom"] - boxes["top"] + _OVERHANG)
