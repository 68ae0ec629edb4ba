"""Draws one object's polygons or run lengths, as pycocotools would.

That library checks nothing: it reads past the end of malformed run lengths, leaks a mask each time that it refuses
some, and takes memory for every pixel of a polygon's edges. So run lengths are decoded here, and polygons are bounded.
"""

import numpy as np

from imgpack.errors import ImageError

_LEAST_NUMBERS = 6  # three points; pycocotools would take two for a box
_LONGEST_PERIMETER = 1 << 22  # in pixels, for each of which pycocotools takes 80 bytes
_CLIPPED_FROM = 1 << 18  # a perimeter. Clipping may move a pixel of an edge, so usual polygons are left as they are
_MARGIN = 2  # pixels around the picture that clipping keeps

# Compressed counts are signed numbers of 5 bits a character, lowest first.
_FIRST_CHARACTER = ord("0")
_BITS = 5
_SIGN = 0x10
_CONTINUES = 0x20
_MOST_CHARACTERS = 7


def checked_counts(counts: str | list[int], area: int) -> np.ndarray:
    """The lengths of the runs of 0 and of 1 in turn, which go down each column."""
    lengths = _decompressed(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if len(lengths) == 0 or not 0 <= lengths.min() <= lengths.max() <= area or lengths.sum() != area:
        raise ImageError("an outline's run lengths do not add up to the picture")
    return lengths


def _decompressed(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    ends = np.flatnonzero(codes < _CONTINUES) + 1
    sizes = np.diff(ends, prepend=0)
    is_whole = len(ends) > 0 and ends[-1] == len(codes) and sizes.max() <= _MOST_CHARACTERS
    if not is_whole or codes.min() < 0 or codes.max() >= 2 * _CONTINUES:
        raise ImageError("an outline's run lengths are not compressed as COCO's are")
    starts = ends - sizes
    places = np.arange(len(codes)) - starts.repeat(sizes)
    numbers = np.add.reduceat(codes % _CONTINUES << _BITS * places, starts)
    numbers -= (codes[ends - 1] & _SIGN > 0) << _BITS * sizes
    # From the fourth on, each is a difference from the count two before it.
    numbers[1::2] = numbers[1::2].cumsum()
    numbers[2::2] = numbers[2::2].cumsum()
    return numbers


def drawn_runs(lengths: np.ndarray, width: int, height: int) -> np.ndarray:
    values = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return values.repeat(lengths).reshape(width, height).T


def bounded_polygon(polygon: list[float], width: int, height: int) -> list[float]:
    """One that covers the same part of the picture, and is safe to draw."""
    if len(polygon) % 2:
        raise ImageError("a polygon has an x without a y")
    if not polygon or len(polygon) // 2 * (max(polygon) - min(polygon)) <= _CLIPPED_FROM:  # a quick upper bound
        return polygon
    points = np.reshape(polygon, (-1, 2))
    if _perimeter(points) <= _CLIPPED_FROM:
        return polygon
    for axis, side in enumerate((width, height)):
        points = _clipped(points, points[:, axis] + _MARGIN)
        points = _clipped(points, side + _MARGIN - points[:, axis])
    if _perimeter(points) > _LONGEST_PERIMETER:
        raise ImageError(f"a polygon's edges are over {_LONGEST_PERIMETER:,} pixels long; give it as run lengths")
    return points.ravel().tolist()


def _perimeter(points: np.ndarray) -> float:
    """In steps along each edge's longer axis."""
    return np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum()


def _clipped(points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The part on one side of a line, by Sutherland and Hodgman. `depths` are negative on the other side."""
    following, following_depths = np.roll(points, -1, axis=0), np.roll(depths, -1)
    is_kept = depths >= 0
    crosses = is_kept != (following_depths >= 0)
    shares = depths / np.where(crosses, depths - following_depths, 1)
    crossings = points + shares[:, None] * (following - points)
    return np.stack([points, crossings], axis=1)[np.column_stack([is_kept, crosses])]


def drawn_polygons(polygons: list[list[float]], width: int, height: int) -> np.ndarray:
    """They come from `bounded_polygon`."""
    from pycocotools import mask as coco

    if not (polygons := [polygon for polygon in polygons if len(polygon) >= _LEAST_NUMBERS]):
        return np.zeros((height, width), np.uint8)
    return coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))
