"""An ROI (region of interest) is the part of an image that fills an output: a crop, a resize and flips in one.

An ROI is a pair of AXIS records, one for x and one for y.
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
# A spot says where an ROI's output, or a part of it, goes in an output image. It uses that image's axes.
SPOT = np.dtype(
    [
        ("source", np.int64),
        # The spot and its padding.
        *((name, np.int64) for name in ("cell_left", "cell_top", "cell_width", "cell_height")),
        *((name, np.int64) for name in ("left", "top", "width", "height")),  # the visible rectangle
        *((name, np.int64) for name in ("skip_x", "skip_y")),  # how much of the ROI's output is cut off before it
        *((name, np.int64) for name in ("roi_width", "roi_height")),  # the size of the ROI's whole output
        ("turned", np.bool_),  # whether the stored image's x is the output image's y
        ("cubic", np.bool_),
    ],
    align=True,
)
Spot = Annotated[Any, Holding(SPOT, 0)]


def make_rois(start: Any, end: Any, low: Any, high: Any) -> np.ndarray:
    """Makes N ROIs. Each argument is a number or an N x 2 array, except that `end` must be an array."""
    rois = np.empty(end.shape, AXIS)
    rois["start"] = start
    rois["end"] = end
    rois["low"] = low
    rois["high"] = high
    return rois


def needed_pixels(rois: np.ndarray, sizes: np.ndarray, cubic: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the top-left and bottom-right corners of the pixels that the filter reads for outputs of these sizes."""
    first = np.minimum(rois["start"], rois["end"])
    last = np.maximum(rois["start"], rois["end"])
    radius = 1 + cubic  # 1 for bilinear, and 2 for bicubic
    support = np.maximum((last - first) / sizes, 1) * radius
    low = np.maximum(np.floor(first - support), rois["low"])
    high = np.minimum(np.ceil(last + support), rois["high"])
    return low.astype(np.int64), high.astype(np.int64)
