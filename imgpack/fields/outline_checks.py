"""Checks one picture's outlines, in any spelling of their JSON, and says what is wrong with them."""

from typing import Annotated

import msgspec
import numpy as np

from imgpack.errors import ImageError
from imgpack.images import Buffer

FARTHEST = 1 << 20  # of a coordinate
CLIPPED_FROM = 1 << 18  # a perimeter. Clipping may move a pixel of an edge, so usual polygons are left as they are
_LONGEST_PERIMETER = 1 << 22  # in pixels, each of which takes time and memory to draw
_MARGIN = 2  # pixels around the picture that clipping keeps

# Compressed counts are signed numbers of 5 bits a character, lowest first.
FIRST_CHARACTER = ord("0")
BITS = 5
SIGN = 0x10
CONTINUES = 0x20
MOST_CHARACTERS = 7

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]  # height and width
    counts: str | list[_Count]


_Polygons = list[list[Annotated[float, msgspec.Meta(gt=-FARTHEST, lt=FARTHEST)]]]
Outline = _Polygons | np.ndarray  # one that is checked, with the lengths of its runs as an array
_decode = msgspec.json.Decoder(list[_Polygons | _RunLengths]).decode


def checked_outlines(data: Buffer, size: tuple[int, ...]) -> list[Outline]:
    try:
        stored = _decode(data)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ImageError(f"an outline is neither polygons nor run lengths ({error})") from error
    return [_checked(outline, *size) for outline in stored]


def _checked(outline: _Polygons | _RunLengths, width: int, height: int) -> Outline:
    if isinstance(outline, list):
        return [_bounded_polygon(polygon, width, height) for polygon in outline]
    if outline.size != (height, width):
        cause = "run lengths are for {1} x {0}".format(*outline.size)
        raise ImageError(f"{cause}, but the picture is {width} x {height}")
    return _checked_counts(outline.counts, width * height)


def _checked_counts(counts: str | list[int], area: int) -> np.ndarray:
    """The lengths of the runs of 0 and of 1 in turn, which go down each column."""
    lengths = _decompressed(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if len(lengths) == 0 or not 0 <= lengths.min() <= lengths.max() <= area or lengths.sum() != area:
        raise ImageError("an outline's run lengths do not add up to the picture")
    return lengths


def _decompressed(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - FIRST_CHARACTER
    ends = np.flatnonzero(codes < CONTINUES) + 1
    sizes = np.diff(ends, prepend=0)
    is_whole = len(ends) > 0 and ends[-1] == len(codes) and sizes.max() <= MOST_CHARACTERS
    if not is_whole or codes.min() < 0 or codes.max() >= 2 * CONTINUES:
        raise ImageError("an outline's run lengths are not compressed as COCO's are")
    starts = ends - sizes
    places = np.arange(len(codes)) - starts.repeat(sizes)
    numbers = np.add.reduceat(codes % CONTINUES << BITS * places, starts)
    numbers -= (codes[ends - 1] & SIGN > 0) << BITS * sizes
    # From the fourth on, each is a difference from the count two before it.
    numbers[1::2] = numbers[1::2].cumsum()
    numbers[2::2] = numbers[2::2].cumsum()
    return numbers


def _bounded_polygon(polygon: list[float], width: int, height: int) -> list[float]:
    """Returns a polygon that covers the same part of the picture, and is safe to draw."""
    if len(polygon) % 2:
        raise ImageError("a polygon has an x without a y")
    if not polygon or len(polygon) // 2 * (max(polygon) - min(polygon)) <= CLIPPED_FROM:  # a quick upper bound
        return polygon
    points = np.reshape(polygon, (-1, 2))
    if _perimeter(points) <= CLIPPED_FROM:
        return polygon
    points = clipped_polygon(points, width, height, _MARGIN)
    if _perimeter(points) > _LONGEST_PERIMETER:
        raise ImageError(f"a polygon's edges are over {_LONGEST_PERIMETER:,} pixels long; give it as run lengths")
    return points.ravel().tolist()


def clipped_polygon(points: np.ndarray, width: int, height: int, margin: int = 0) -> np.ndarray:
    for axis, side in enumerate((width, height)):
        points = _clipped(points, points[:, axis] + margin)
        points = _clipped(points, side + margin - points[:, axis])
    return points


def _perimeter(points: np.ndarray) -> float:
    """The perimeter, with each edge measured along its longer axis."""
    return np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum()


def _clipped(points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The part on one side of a line, by Sutherland and Hodgman. `depths` are negative on the other side."""
    following = np.roll(points, -1, axis=0)
    following_depths = np.roll(depths, -1)
    is_kept = depths >= 0
    crosses = is_kept != (following_depths >= 0)
    fractions = depths / np.where(crosses, depths - following_depths, 1)
    crossings = points + fractions[:, None] * (following - points)
    return np.stack([points, crossings], axis=1)[np.column_stack([is_kept, crosses])]
