"""`imgpack info --stats`: what to normalise a dataset by."""

import contextlib
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.errors import DamagedError, ImageError
from imgpack.images import decode_image
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar


def colour_stats(view: View) -> dict[str, Any] | None:
    """Each channel's mean and standard deviation from 0 to 1, over every pixel of the images that decode."""

    def histograms(indices: np.ndarray) -> list[list[int]]:
        found = []
        for index in indices.tolist():
            with contextlib.suppress(DamagedError, ImageError):  # `verify` and `pack --dry-run` name those
                found.append(decode_image(view.encoded([index])[0], view.max_pixels).histogram())
        advance(len(indices))
        return found

    counts = np.zeros(3 * 256, np.int64)
    measured = 0
    with progress_bar("Measuring", len(view), None) as advance:
        for found in ordered_map(histograms, view.in_tasks(view.disk_order()), bytes_of=view.bytes_of):
            counts += np.array(found, np.int64).reshape(-1, counts.size).sum(axis=0)
            measured += len(found)
    if not measured:
        return None
    shares = counts.reshape(3, 256) / (counts.sum() / 3)
    values = np.arange(256) / 255
    mean = shares @ values
    std = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(axis=1))
    return {"mean": mean.tolist(), "std": std.tolist(), "measured": measured}
