"""`imgpack info --stats` for native pixels: what to normalise or stretch each band by."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.frames import picture_sizes
from imgpack.errors import DamagedError, ImageError
from imgpack.images.rasters.base import known_values
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar

PERCENTILES = (0, 1, 2, 50, 98, 99, 100)
_MOST_KEPT = 16 << 20  # values of all bands together, for the percentiles


class _Moments(NamedTuple):
    """Each has a number for each band."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # the sums of the squared distances from the means
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, bands: list[np.ndarray]) -> "_Moments":
        def of_band(values: np.ndarray) -> tuple[Any, ...]:
            if len(values) == 0:
                return 0, 0, 0, np.inf, -np.inf
            return (
                len(values),
                values.mean(dtype=float),
                values.var(dtype=float) * len(values),
                values.min(),
                values.max(),
            )

        return cls(*np.array(list(map(of_band, bands)), float).T)

    def merged(self, other: "_Moments") -> "_Moments":
        counts = self.counts + other.counts
        shift = other.means - self.means
        share = other.counts / np.maximum(counts, 1)
        squares = self.squares + other.squares + shift**2 * self.counts * share
        least = np.minimum(self.least, other.least)
        most = np.maximum(self.most, other.most)
        return _Moments(counts, self.means + shift * share, squares, least, most)


def band_stats(view: View) -> dict[str, Any] | None:
    """In the files' units, over every value that has data. In a large set, the percentiles are from a random share."""
    count = view.bands.count
    rows = view.rows()
    pixels = picture_sizes(view.source, rows, view.max_pixels).prod(axis=1)
    share = min(_MOST_KEPT / (count * int(pixels.sum())), 1)
    nothing = _Moments.of([np.empty(0)] * count)

    def of_picture(index: int) -> tuple[int, _Moments, list[list[np.ndarray]]]:
        moments = nothing
        kept = []
        random = np.random.default_rng(index)
        with contextlib.suppress(DamagedError, ImageError):  # `verify` and `pack --dry-run` name those
            raster = view.raster(int(rows[index]))
            for block in raster.blocks():
                bands = [known_values(plane, raster.nodata) for plane in raster.read(block)]
                moments = moments.merged(_Moments.of(bands))
                kept.append([_some(values, share, random) for values in bands])
            return int(pixels[index]), moments, kept
        return 0, nothing, []

    whole = nothing
    samples = []
    sizes = []
    with progress_bar("Measuring", len(view), None) as advance:
        for size, moments, kept in ordered_map(of_picture, view.disk_order().tolist()):
            whole = whole.merged(moments)
            samples += kept
            samples = samples if len(samples) < 1000 else [list(map(np.concatenate, zip(*samples, strict=True)))]
            if size:
                sizes.append(size)
            advance(1)
    if not sizes:
        return None
    return {"bands": list(view.bands.chosen or range(count)), **_described(whole, samples, sizes)}


def _some(values: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    if share < 1 and len(values):
        values = values[random.integers(len(values), size=random.binomial(len(values), share))]
    return values.astype(np.float32)


def _described(whole: _Moments, samples: list[list[np.ndarray]], sizes: list[int]) -> dict[str, Any]:
    """A band with no data at all has None."""

    def listed(values: np.ndarray) -> list[float | None]:
        return [value if count else None for value, count in zip(values.tolist(), whole.counts, strict=True)]

    by_band = map(np.concatenate, zip(*samples, strict=True))
    percentiles = np.array([np.percentile(values if len(values) else [0], PERCENTILES) for values in by_band]).T
    percentiles[0] = whole.least
    percentiles[-1] = whole.most
    return {
        "mean": listed(whole.means),
        "std": listed(np.sqrt(whole.squares / np.maximum(whole.counts, 1))),
        "percentiles": {str(rank): listed(values) for rank, values in zip(PERCENTILES, percentiles, strict=True)},
        "no_data": (sum(sizes) - whole.counts).astype(int).tolist(),
        "measured": len(sizes),
    }
