"""Runs a plan's ops on one image of float32 planes. NaN marks a pixel with no data, and no op spreads it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import ops
from imgpack.augment.ops import UnfitImage
from imgpack.augment.scaling import GREY
from imgpack.images.rasters.resampling import Taps, filtered, warp_planes

_TAPS = (1, 2, 4)  # the taps along one axis, for each of ops.WARP_FILTERS


class FloatImage(NamedTuple):
    """An image on its way through the ops."""

    planes: np.ndarray  # bands x height x width. No other image shares this memory, so ops may change it
    is_stretched: bool = False  # whether a ValueRange has scaled the values to between 0 and 1


def fill_of(fill: ops.Fill, count: int) -> np.ndarray:
    """Returns a fill value for each band. The presets' grey means nothing in other units, so it becomes no data."""
    return np.resize(np.array(np.nan if set(fill) == {GREY} else fill, np.float32), count)


def filled(fill: ops.Fill, count: int, size: np.ndarray) -> np.ndarray:
    planes = np.empty((count, size[1], size[0]), np.float32)
    planes[...] = fill_of(fill, count)[:, None, None]
    return planes


def is_a_crop(axis: Any, size: int) -> bool:
    """Whether, along this axis of an ROI, each output pixel is a copy of one source pixel."""
    return axis["start"] % 1 == 0 and abs(axis["end"] - axis["start"]) == size


def resized_roi(
    planes: np.ndarray, corner: Any, roi: np.ndarray, size: Any, outputs: list[np.ndarray], is_cubic: bool
) -> np.ndarray:
    """Resizes an ROI to `size`, but computes only the columns and rows listed in `outputs`.

    `corner` is the position of `planes` in the source image.
    """
    steps = (roi["end"] - roi["start"]) / size
    centres = [roi["start"][at] - corner[at] + (outputs[at] + 0.5) * steps[at] for at in range(2)]
    if all(map(is_a_crop, roi, size)):
        across, down = (slice(int(positions.min()), int(positions.max()) + 1) for positions in centres)
        return planes[:, down, across][:, :: int(steps[1]), :: int(steps[0])]
    lows = np.maximum(roi["low"] - corner, 0).astype(int)
    highs = np.minimum(roi["high"] - corner, planes.shape[:0:-1]).astype(int)
    return filtered(planes, *(Taps.resizing(centres[at], steps[at], lows[at], highs[at], is_cubic) for at in range(2)))


def _roi(op: ops.ResizeRoi, row: int, image: FloatImage) -> np.ndarray:
    size = op.sizes[row]
    return resized_roi(image.planes, (0, 0), op.rois[row], size, list(map(np.arange, size)), op.cubic[row])


def _paste(planes: np.ndarray, corner: np.ndarray, out: np.ndarray) -> None:
    """Copies the planes into `out`, so that their pixel `corner` lands at its top left. The rest of `out` is kept."""
    left, top = np.maximum(corner, 0)
    right, bottom = np.minimum(corner + out.shape[:0:-1], planes.shape[:0:-1])
    if left < right and top < bottom:
        x, y = corner
        out[:, top - y : bottom - y, left - x : right - x] = planes[:, top:bottom, left:right]


def _padded_places(start: int, count: int, size: int, mode: str) -> np.ndarray:
    """Returns the source index of `count` positions from `start` on. It is `padded_source` for a whole array."""
    places = np.arange(start, start + count)
    repeated = int(mode == "symmetric")
    if mode != "edge":
        beyond = np.where(places < size, places, 2 * (size - 1) + repeated - places)
        places = np.where(places < 0, -places - repeated, beyond)
    return places.clip(0, size - 1)


def _canvas(op: ops.Canvas, row: int, image: FloatImage) -> np.ndarray:
    planes = image.planes
    corner = op.corners[row]
    size = op.sizes[row]
    if op.mode == "constant":
        out = filled(op.fill, len(planes), size)
        _paste(planes, corner, out)
        return out
    columns, rows = (_padded_places(corner[at], size[at], planes.shape[2 - at], op.mode) for at in range(2))
    return planes.take(rows, axis=1).take(columns, axis=2)


def _warped(planes: np.ndarray, matrix: np.ndarray, taps: int, op: ops.Affine | ops.Warp, row: int) -> np.ndarray:
    out = np.empty((len(planes), *op.sizes[row][::-1]), np.float32)
    blends_edge = isinstance(op, ops.Affine)
    fill = fill_of(op.fill, len(planes))
    warp_planes(np.ascontiguousarray(planes), np.array(matrix, np.float64), taps, blends_edge, fill, out)
    return out


def _affine(op: ops.Affine, row: int, image: FloatImage) -> np.ndarray:
    taps = 2 if op.bilinear else 1
    return _warped(image.planes, np.vstack([op.matrices[row], (0, 0, 1)]), taps, op, row)


def _warp(op: ops.Warp, row: int, image: FloatImage) -> np.ndarray:
    return _warped(image.planes, op.matrices[row], _TAPS[op.filters[row]], op, row)


def _blur(op: ops.Blur, row: int, image: FloatImage) -> np.ndarray:
    def taps(count: int, size: int) -> Taps:
        weights = np.exp(-0.5 * ((np.arange(count) - count // 2) / op.sigmas[row]) ** 2)
        places = _padded_places(-(count // 2), size + count - 1, size, "reflect")
        sources = places[np.arange(size)[:, None] + np.arange(count)]
        return Taps(sources, np.tile(weights / weights.sum(), (size, 1)).astype(np.float32))

    _, height, width = image.planes.shape
    return filtered(image.planes, taps(op.across, width), taps(op.down, height))


def _noise(op: ops.Noise, row: int, image: FloatImage) -> np.ndarray:
    planes = np.random.default_rng(int(op.seeds[row])).standard_normal(image.planes.shape, np.float32)
    planes *= op.sigma / 255
    planes += op.mean / 255
    planes += image.planes
    return planes.clip(0, 1, out=planes) if image.is_stretched else planes


def _band_percentiles(planes: np.ndarray, percentiles: Any) -> np.ndarray:
    """Returns each band's low and high percentile, as 2 x bands x 1 x 1. Both are NaN for a band with no data."""
    ends = np.full((2, len(planes)), np.nan, np.float32)
    for band, (plane, low_and_high) in enumerate(zip(planes, np.transpose(percentiles), strict=True)):
        if len(known := plane[~np.isnan(plane)]):
            ends[:, band] = np.percentile(known, low_and_high)
    return ends[..., None, None]


def _stretch(op: ops.Stretch, row: int, image: FloatImage) -> np.ndarray:
    planes = image.planes
    ends = np.array([np.resize(end, len(planes)) for end in (op.low, op.high)], np.float32)
    low, high = _band_percentiles(planes, ends) if op.by_percentiles else ends[..., None, None]
    planes -= low
    planes /= np.where(high > low, high - low, 1)
    return planes.clip(0, 1, out=planes)


def _gamma(op: ops.Gamma, row: int, image: FloatImage) -> np.ndarray:
    planes = image.planes
    gamma = np.float32(op.amounts[row])
    if image.is_stretched:
        return planes.clip(0, 1) ** gamma
    low, high = (extreme.reduce(planes, axis=(1, 2), keepdims=True) for extreme in (np.fmin, np.fmax))
    span = np.where(high > low, high - low, 1)
    return ((planes - low) / span) ** gamma * span + low


def _erase(op: ops.Erase, row: int, image: FloatImage) -> np.ndarray:
    (left, top), (right, bottom) = np.maximum([op.corners[row], op.corners[row] + op.extents[row]], 0)
    image.planes[:, top:bottom, left:right] = fill_of(op.fill or (), len(image.planes))[:, None, None]
    return image.planes


def _call(op: ops.Call, row: int, image: FloatImage) -> np.ndarray:
    given = np.ascontiguousarray(image.planes.transpose(1, 2, 0))
    result = op.result_for(given, row)
    if result.shape != given.shape or result.dtype.kind != "f":
        cause = f"the recipe's function returned {result.dtype} {result.shape}; it must return float32 {given.shape}"
        raise UnfitImage(row, cause)
    return result.transpose(2, 0, 1).astype(np.float32, order="C")


def _tiles(op: ops.Tiles, row: int, partners: dict[int, np.ndarray]) -> np.ndarray:
    out = filled(op.fill, len(partners[int(op.own[row])]), op.sizes[row])
    for tile, planes in partners.items():
        left, top = op.places[row, tile]
        width, height = op.extents[row, tile]
        _paste(planes, op.corners[row, tile], out[:, top : top + height, left : left + width])
    return out


def _overlay(op: ops.Overlay, row: int, partners: dict[int, np.ndarray]) -> np.ndarray:
    """Blends two images or pastes one's objects on the other. Where only one has data, a blend shows that image."""
    under = partners[0]
    over = partners.get(1)
    if over is None or (not op.shapes and op.shares is None):
        return under.copy()
    if op.shares is None:
        return np.where(op.shapes.stencils(op.partners[row, 1:], op.sizes[row])[0], over, under)
    fraction = np.float32(op.shares[row])
    blend = fraction * under + (1 - fraction) * over
    return np.where(np.isnan(blend), np.fmax(under, over), blend)


RUNNERS: dict[type[ops.Op], Callable[[Any, int, FloatImage], np.ndarray]] = {
    ops.ResizeRoi: _roi,
    ops.Canvas: _canvas,
    ops.Affine: _affine,
    ops.Warp: _warp,
    ops.Blur: _blur,
    ops.Noise: _noise,
    ops.Stretch: _stretch,
    ops.Gamma: _gamma,
    ops.Erase: _erase,
    ops.Call: _call,
}
# A gatherer gets the planes of each visible partner, keyed by its column in `op.partners`.
GATHERERS: dict[type[ops.Op], Callable[[Any, int, dict[int, np.ndarray]], np.ndarray]] = {
    ops.Tiles: _tiles,
    ops.Overlay: _overlay,
}
