"""An ROI (region of interest) is the part of an image that fills an output: a crop, a resize and flips in one.

It has an AXIS for x and one for y.
"""

from typing import Annotated, Any

import numpy as np

from imgpack.kernels.arrays import Holding

AXIS = np.dtype(
    [
        ("start", np.float64),  # the source coordinates of the output's two edges; reversed for a flip
        ("end", np.float64),
        ("low", np.float64),  # the range of pixels that the filter may read
        ("high", np.float64),
    ]
)
Axes = Annotated[np.ndarray, Holding(AXIS)]  # one ROI
# Where an ROI's output, or a part of it, goes in an image. All are in the image's own axes.
SPOT = np.dtype(
    [
        ("source", np.int64),
        *((name, np.int64) for name in ("cell_left", "cell_top", "cell_width", "cell_height")),  # with its padding
        *((name, np.int64) for name in ("left", "top", "width", "height")),  # of what shows
        *((name, np.int64) for name in ("skip_x", "skip_y")),  # the ROI's outputs before that
        *((name, np.int64) for name in ("roi_width", "roi_height")),  # all its outputs
        ("turned", np.bool_),  # whether the stored picture's x is the image's y
        ("cubic", np.bool_),
    ],
    align=True,
)
Spot = Annotated[Any, Holding(SPOT, 0)]


def make_rois(start: Any, end: Any, low: Any, high: Any) -> np.ndarray:
    """From numbers or arrays of N x 2. `end` is an array."""
    rois = np.empty(end.shape, AXIS)
    rois["start"] = start
    rois["end"] = end
    rois["low"] = low
    rois["high"] = high
    return rois


def needed_pixels(rois: np.ndarray, sizes: np.ndarray, cubic: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last corner of what the filter reads to fill outputs of these sizes."""
    first = np.minimum(rois["start"], rois["end"])
    last = np.maximum(rois["start"], rois["end"])
    support = np.maximum((last - first) / sizes, 1) * (1 + cubic)
    low = np.maximum(np.floor(first - support), rois["low"])
    high = np.minimum(np.ceil(last + support), rois["high"])
    return low.astype(np.int64), high.astype(np.int64)
