"""Filters and warps float32 planes. A *gap* is a NaN pixel. Every sum leaves gaps out, so they never spread."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from imgpack.images.rasters.base import is_marked
from imgpack.kernels.arrays import Flags, Holding, Pairs
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import F, S, U, kernel
from imgpack.kernels.making import empty

FloatPlanes = Annotated[np.ndarray, Holding(np.float32, 3)]  # bands x height x width
STORED_TYPES = (np.uint8, np.uint16, np.int16, np.float32)
StoredPlanes = Annotated[np.ndarray, Holding(STORED_TYPES, 3, writable=False)]
ByBand = Annotated[np.ndarray, Holding(np.float32)]
_Matrix = Annotated[np.ndarray, Holding(np.float64, 2)]
_LARGEST = np.finfo(np.float32).max
_NUDGE = 1e-6  # masks use the same nudge, so an image and its mask round to the same side of a pixel's edge
# Next to a gap, the remaining weights of a cubic filter may nearly cancel. If they sum to less than this, the nearest
# pixel is used instead.
_LEAST_WEIGHT = 0.05


class Taps(NamedTuple):
    """A filter along one axis: the source pixels of each output pixel, and their weights."""

    sources: Pairs  # outputs x taps
    weights: Annotated[np.ndarray, Holding(np.float32, 2)]

    @classmethod
    def resizing(cls, centres: np.ndarray, step: float, low: int, high: int, is_cubic: bool) -> "Taps":
        """Antialiases as Pillow and torch do. Only the source pixels in `range(low, high)` get any weight."""
        stretch = max(abs(step), 1.0)
        support = stretch * (2 if is_cubic else 1)
        sources = np.floor(centres - support + 0.5).astype(np.int64)[:, None] + np.arange(math.ceil(2 * support))
        x = np.abs(sources + 0.5 - centres[:, None]) / stretch
        if is_cubic:
            weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2))
        else:
            weights = np.maximum(1 - x, 0)
        weights *= (low <= sources) & (sources < high)
        return cls(sources.clip(low, high - 1), (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))

    @property
    def nearest(self) -> np.ndarray:
        return self.sources[np.arange(len(self.sources)), self.weights.argmax(axis=1)]


def as_floats(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Returns a float32 copy, in which no-data values and infinities are NaN."""
    planes = values.astype(np.float32, order="C")
    if nodata is not None:
        planes[is_marked(values, nodata)] = np.nan
    if values.dtype.kind == "f":
        planes[np.isinf(planes)] = np.nan
    return planes


def has_gaps(planes: np.ndarray) -> bool:
    return bool(np.isnan(planes.min()))


def filtered(planes: np.ndarray, across: Taps, down: Taps) -> np.ndarray:
    """Applies a separable filter. An output pixel is a gap if its nearest source pixel is a gap."""

    def weighed(values: np.ndarray) -> np.ndarray:
        out = np.empty((len(values), len(down.sources), len(across.sources)), np.float32)
        weigh(np.ascontiguousarray(values, np.float32), across, down, out)
        return out

    if not has_gaps(planes):
        return weighed(planes)
    is_known = ~np.isnan(planes)
    nearest = planes[:, down.nearest][:, :, across.nearest]
    known_weights = weighed(is_known)
    is_weighed = ~np.isnan(nearest) & (known_weights > _LEAST_WEIGHT)
    known_sums = weighed(np.where(is_known, planes, 0))
    return np.divide(known_sums, known_weights, out=np.ascontiguousarray(nearest), where=is_weighed)


@kernel
def weigh(planes: FloatPlanes, across: Taps, down: Taps, out: FloatPlanes) -> None:
    """Computes the weighted sums. The vertical pass comes first, because the compiler can vectorise that pass."""
    line = empty(F, (planes.shape[2],))
    for band in range(len(out)):
        for y in range(out.shape[1]):
            for x in range(len(line)):
                line[U(x)] = 0
            for tap in range(down.sources.shape[1]):
                row = planes[band, down.sources[y, tap]]
                weight = down.weights[y, tap]
                for x in range(len(line)):
                    line[U(x)] += weight * row[U(x)]
            target = out[band, y]
            for x in range(len(target)):
                total = F(0)
                for tap in range(across.sources.shape[1]):
                    total += across.weights[U(x), U(tap)] * line[U(across.sources[U(x), U(tap)])]
                target[U(x)] = total


@kernel
def warp_planes(
    planes: FloatPlanes, matrix: _Matrix, taps: int, blends_edge: bool, fill: ByBand, out: FloatPlanes
) -> None:
    """`matrix` maps an output position to its source. `taps` is 1 for nearest, 2 for bilinear and 4 for bicubic."""
    _, height, width = planes.shape
    margin = 0.5 if blends_edge and taps > 1 else 0.0
    weights = empty(np.float64, (2, taps))
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            depth = matrix[2, 0] * (x + 0.5) + matrix[2, 1] * (y + 0.5) + matrix[2, 2]
            u = (matrix[0, 0] * (x + 0.5) + matrix[0, 1] * (y + 0.5) + matrix[0, 2]) / depth + _NUDGE
            v = (matrix[1, 0] * (x + 0.5) + matrix[1, 1] * (y + 0.5) + matrix[1, 2]) / depth + _NUDGE
            if not (-margin <= u < width + margin and -margin <= v < height + margin):
                for band in range(len(out)):
                    out[band, y, x] = fill[band]
                continue
            left = _spread_taps(u, weights[0])
            top = _spread_taps(v, weights[1])
            for band in range(len(out)):
                value = _value_at(planes[band], math.floor(u), math.floor(v), blends_edge, fill[band])
                if taps > 1 and not math.isnan(value):
                    value = _blended(planes[band], left, top, weights, blends_edge, fill[band], value)
                out[band, y, x] = value


@inline
def _spread_taps(position: float, weights: np.ndarray) -> int:
    """Fills in the weights of the pixels around a position, and returns the index of the first of those pixels."""
    first = S(math.floor(position + 0.5 - len(weights) / 2))
    for tap in range(len(weights)):
        x = abs(first + tap + 0.5 - position + _NUDGE)
        cubic = (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((-0.5 * x + 2.5) * x - 4) * x + 2
        weights[tap] = cubic if len(weights) == 4 else 1 - x
    return first


@inline
def _value_at(plane: np.ndarray, x: int, y: int, has_fill: bool, fill: float) -> float:
    height, width = plane.shape
    if has_fill and not (0 <= x < width and 0 <= y < height):
        return fill
    return plane[U(min(max(y, 0), height - 1)), U(min(max(x, 0), width - 1))]


@leaf
def _blended(
    plane: np.ndarray, left: int, top: int, weights: np.ndarray, has_fill: bool, fill: float, nearest: float
) -> float:
    total = total_weight = 0.0
    for down in range(weights.shape[1]):
        for across in range(weights.shape[1]):
            value = _value_at(plane, left + across, top + down, has_fill, fill)
            if not math.isnan(value):
                total += weights[0, across] * weights[1, down] * value
                total_weight += weights[0, across] * weights[1, down]
    return F(total / total_weight) if total_weight > _LEAST_WEIGHT else nearest


@kernel
def write_normalised(planes: FloatPlanes, mean: ByBand, std: ByBand, gap: float, out: FloatPlanes) -> None:
    """Writes (planes - mean) / std into `out`, with the value `gap` in place of NaN."""
    for band in range(len(out)):
        for y in range(out.shape[1]):
            row = planes[band, y]
            target = out[band, y]
            shift = mean[band]
            divisor = std[band]
            for x in range(len(target)):
                value = (row[U(x)] - shift) / divisor
                target[U(x)] = value if value == value else F(gap)


@kernel
def write_cropped(
    values: StoredPlanes, flips: Flags, nodata: float, mean: ByBand, std: ByBand, gap: float, out: FloatPlanes
) -> bool:
    """Converts, flips and normalises an image's stored values in one pass. Returns whether the image had a gap."""
    _, height, width = out.shape
    line = empty(F, (width,))
    mark = F(nodata)
    has_gap = False
    for band in range(len(out)):
        shift = mean[band]
        divisor = std[band]
        for y in range(height):
            row = values[band, height - 1 - y if flips[1] else y]
            target = out[band, y]
            if flips[0]:
                for x in range(width):
                    line[U(x)] = row[U(width - 1 - x)]
            else:
                for x in range(width):
                    line[U(x)] = row[U(x)]
            for x in range(width):
                value = line[U(x)]
                is_known = (value != mark) & (abs(value) <= _LARGEST)
                has_gap |= not is_known
                normalised = (value - shift) / divisor
                target[U(x)] = normalised if is_known else F(gap)
    return has_gap
