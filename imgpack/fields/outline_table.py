"""Many pictures' outlines as flat arrays, which a kernel reads from their JSON.

The kernel takes sound outlines, written with no spaces as imgpack writes them. Python checks any others.
"""

from typing import Annotated, NamedTuple

import numpy as np

from imgpack.errors import ImageError
from imgpack.fields import outline_checks as checks
from imgpack.kernels.arrays import Data, Flags, Holding, Integers, Pairs
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty, zeros
from imgpack.kernels.ragged import Ragged

_LEAST_POINTS = 3  # pycocotools would take two for a box
_REFUSED = -1  # as a position in the text. Every function that is given it returns it
_MOST_DIGITS = 10**17  # a number below this can take another digit
_MOST_DECIMALS = 22  # 10 to that power is still exact as a float
_OPEN, _CLOSE, _BRACE, _CLOSING_BRACE, _COMMA, _QUOTE, _BACKSLASH, _MINUS, _POINT, _ZERO = b'[]{},"\\-.0'
_SIZE, _COUNTS = (np.frombuffer(key, np.uint8) for key in (b'"size":[', b'"counts":'))
_OBJECTS, _POLYGONS, _POINTS, _RUNS = range(4)  # the places in `used`, which counts the rows that are filled


class OutlineTable(NamedTuple):
    """Each `first_` array says where its rows' items start, and ends with the number of all those items.

    An object has polygons, or runs, or neither. Polygons of under three points, which cover nothing, are left out.
    """

    first_objects: Integers  # for each picture
    first_polygons: Integers  # for each object
    first_points: Integers  # for each polygon
    points: Annotated[np.ndarray, Holding(np.float64, 2)]  # x and y
    first_runs: Integers  # for each object
    runs: Integers  # the lengths of the runs of 0 and of 1 in turn, which go down each column


def parse_outlines(blobs: Ragged, sizes: np.ndarray) -> tuple[OutlineTable, dict[int, ImageError]]:
    """`sizes` are the pictures' widths and heights. A picture that has an error has no objects in the table."""
    sizes = np.ascontiguousarray(sizes, np.int64)
    *arrays, is_refused = read_outlines(blobs, sizes)
    if not np.count_nonzero(is_refused):
        return OutlineTable(*arrays), {}
    tables = []
    errors = {}
    for place in range(len(sizes)):
        *arrays, _ = read_outlines(blobs.take(np.array([place])), sizes[place : place + 1])
        table = OutlineTable(*arrays)
        try:
            if is_refused[place]:
                table = table_of(checks.checked_outlines(blobs.item(place), tuple(sizes[place].tolist())))
        except ImageError as error:
            errors[place] = error
        tables.append(table)
    return joined_outlines(tables), errors


def joined_outlines(tables: list[OutlineTable]) -> OutlineTable:
    def joined(name: str, parts: tuple[np.ndarray, ...]) -> np.ndarray:
        if name.startswith("first_"):
            return _firsts(np.concatenate([np.diff(part) for part in parts]))
        return np.concatenate(parts)

    return OutlineTable(*map(joined, OutlineTable._fields, zip(*tables, strict=True)))


def _firsts(counts: np.ndarray | list[int]) -> np.ndarray:
    return np.cumsum([0, *counts], dtype=np.int64)


def table_of(outlines: list[checks.Outline]) -> OutlineTable:
    """The table for one picture's outlines."""
    all_polygons = [outline if isinstance(outline, list) else [] for outline in outlines]
    drawn = [[polygon for polygon in parts if len(polygon) >= 2 * _LEAST_POINTS] for parts in all_polygons]
    polygons = [polygon for parts in drawn for polygon in parts]
    no_runs = np.zeros(0, np.int64)
    runs = [no_runs if isinstance(outline, list) else outline for outline in outlines]
    return OutlineTable(
        first_objects=_firsts([len(outlines)]),
        first_polygons=_firsts([len(parts) for parts in drawn]),
        first_points=_firsts([len(polygon) // 2 for polygon in polygons]),
        points=np.concatenate([np.zeros(0), *polygons]).reshape(-1, 2),
        first_runs=_firsts([len(parts) for parts in runs]),
        runs=np.concatenate([no_runs, *runs]),
    )


@kernel
def read_outlines(blobs: Ragged, sizes: Pairs) -> tuple:
    """The arrays of a table, and which blobs were refused and so have no objects there."""
    # No item is written in less text than `[]`, `[0,0]`, `0,0` or one character, so the table cannot overflow.
    length = 0
    for place in range(len(sizes)):
        length += len(blobs.data[blobs.starts[place] : blobs.ends[place]])
    table = OutlineTable(
        empty(np.int64, (len(sizes) + 1,)),
        empty(np.int64, (length // 2 + 1,)),
        empty(np.int64, (length // 4 + 1,)),
        empty(np.float64, (length // 3 + 1, 2)),
        empty(np.int64, (length // 2 + 1,)),
        empty(np.int64, (length + 1,)),
    )
    used = zeros(np.int64, (4,))
    is_refused = empty(np.bool_, (len(sizes),))
    _read_pictures(blobs, sizes, table, used, is_refused)
    return (
        table.first_objects,
        table.first_polygons[: used[_OBJECTS] + 1],
        table.first_points[: used[_POLYGONS] + 1],
        table.points[: used[_POINTS]],
        table.first_runs[: used[_OBJECTS] + 1],
        table.runs[: used[_RUNS]],
        is_refused,
    )


@leaf
def _read_pictures(blobs: Ragged, sizes: Pairs, table: OutlineTable, used: Integers, is_refused: Flags) -> None:
    table.first_objects[0] = table.first_polygons[0] = table.first_points[0] = table.first_runs[0] = 0
    for place in range(len(sizes)):
        text = blobs.data[blobs.starts[place] : blobs.ends[place]]
        at = _after(text, 0, _OPEN)
        while at != _REFUSED and _character(text, at) != _CLOSE:
            if _character(text, at) == _BRACE:
                at = _read_run_lengths(text, at + 1, sizes[place, 0], sizes[place, 1], table.runs, used)
            else:
                at = _read_polygons(text, at, table, used)
            if at != _REFUSED:
                used[_OBJECTS] += 1
                table.first_polygons[used[_OBJECTS]] = used[_POLYGONS]
                table.first_runs[used[_OBJECTS]] = used[_RUNS]
            at = _next_item(text, at)
        is_refused[place] = _after(text, at, _CLOSE) != len(text)
        if is_refused[place]:
            used[_OBJECTS] = table.first_objects[place]
            used[_POLYGONS] = table.first_polygons[used[_OBJECTS]]
            used[_POINTS] = table.first_points[used[_POLYGONS]]
            used[_RUNS] = table.first_runs[used[_OBJECTS]]
        table.first_objects[place + 1] = used[_OBJECTS]


@leaf
def _read_polygons(text: Data, at: int, table: OutlineTable, used: Integers) -> int:
    """Like every reader here, it returns the position after what it read."""
    at = _after(text, at, _OPEN)
    while at != _REFUSED and _character(text, at) != _CLOSE:
        start = end = used[_POINTS]
        at = _after(text, at, _OPEN)
        while at != _REFUSED and _character(text, at) != _CLOSE:
            x, at = _coordinate(text, at)
            y, at = _coordinate(text, _after(text, at, _COMMA))
            table.points[end, 0] = x
            table.points[end, 1] = y
            end += 1
            at = _next_item(text, at)
        if at == _REFUSED or _needs_clipping(table.points[start:end]):
            return _REFUSED
        if end - start >= _LEAST_POINTS:
            used[_POINTS] = end
            used[_POLYGONS] += 1
            table.first_points[used[_POLYGONS]] = end
        at = _next_item(text, at + 1)
    return _after(text, at, _CLOSE)


@inline
def _needs_clipping(points: np.ndarray) -> bool:
    perimeter = 1.0  # a pixel to spare, since NumPy's sum may round differently
    for at in range(len(points)):
        perimeter += max(abs(points[at, 0] - points[at - 1, 0]), abs(points[at, 1] - points[at - 1, 1]))
    return perimeter > checks.CLIPPED_FROM


@leaf
def _read_run_lengths(text: Data, at: int, width: int, height: int, runs: Integers, used: Integers) -> int:
    start = used[_RUNS]
    has_size = False
    for closing in (_COMMA, _CLOSING_BRACE):  # the two keys come in either order
        if not has_size and _after_key(text, at, _SIZE) != _REFUSED:
            stated_height, at = _count(text, at + len(_SIZE))
            stated_width, at = _count(text, _after(text, at, _COMMA))
            at = _after(text, at, _CLOSE)
            has_size = stated_width == width and stated_height == height
        else:
            at = _after_key(text, at, _COUNTS)
            if _character(text, at) == _QUOTE:
                at = _read_compressed_counts(text, at + 1, runs, used)
            else:
                at = _read_listed_counts(text, at, runs, used)
        at = _after(text, at, closing)
    left = width * height
    for run in range(start, used[_RUNS]):
        if not 0 <= runs[run] <= left:
            return _REFUSED
        left -= runs[run]
    return at if has_size and left == 0 and used[_RUNS] > start else _REFUSED


@inline
def _read_listed_counts(text: Data, at: int, runs: Integers, used: Integers) -> int:
    at = _after(text, at, _OPEN)
    while at != _REFUSED and _character(text, at) != _CLOSE:
        runs[used[_RUNS]], at = _count(text, at)
        used[_RUNS] += 1
        at = _next_item(text, at)
    return _after(text, at, _CLOSE)


@inline
def _read_compressed_counts(text: Data, at: int, runs: Integers, used: Integers) -> int:
    start = used[_RUNS]
    number = bits = 0
    while _character(text, at) != _QUOTE:
        code = _character(text, at) - checks.FIRST_CHARACTER
        if not 0 <= code < 2 * checks.CONTINUES or bits == checks.BITS * checks.MOST_CHARACTERS:
            return _REFUSED
        at = _after(text, at + 1, _BACKSLASH) if _character(text, at) == _BACKSLASH else at + 1
        number |= code % checks.CONTINUES << bits
        bits += checks.BITS
        if code < checks.CONTINUES:
            if code & checks.SIGN:
                number -= 1 << bits
            run = used[_RUNS]
            runs[run] = number + runs[run - 2] if run - start > 2 else number
            used[_RUNS] += 1
            number = bits = 0
    return _REFUSED if bits else at + 1


@leaf
def _coordinate(text: Data, at: int) -> tuple[float, int]:
    is_negative = _character(text, at) == _MINUS
    digits, at = _count(text, at + 1 if is_negative else at)
    decimals = 0
    if _character(text, at) == _POINT:
        digits, end = _with_digits(digits, text, at + 1)
        decimals = end - at - 1
        at = end
    if at == _REFUSED or decimals > _MOST_DECIMALS:
        return 0.0, _REFUSED
    value = _nearest_float(digits, decimals)
    return -value if is_negative else value, at if value < checks.FARTHEST else _REFUSED


@inline
def _nearest_float(digits: int, decimals: int) -> float:
    """The float nearest to `digits / 10 ** decimals`, exactly as Python would read it."""
    fives = 1
    for _ in range(decimals):
        fives *= 5
    twos = float(1 << decimals)
    if digits <= 1 << 53:  # so both sides are exact, and the division rounds once
        return digits / (fives * twos)
    # Long division, to more bits than a float has. The last one says whether anything was left over.
    quotient = digits // fives
    remainder = digits % fives
    while quotient < 1 << 55:
        quotient = quotient << 7 | (remainder << 7) // fives
        remainder = (remainder << 7) % fives
        twos *= 1 << 7
    return (quotient | (remainder > 0)) / twos


@inline
def _count(text: Data, at: int) -> tuple[int, int]:
    if _character(text, at) == _ZERO:  # JSON lets no digit follow it
        return 0, at + 1
    count, at = _with_digits(0, text, at)
    return count, at if count < 1 << 32 else _REFUSED


@inline
def _with_digits(number: int, text: Data, at: int) -> tuple[int, int]:
    start = at
    while 0 <= _character(text, at) - _ZERO <= 9 and number < _MOST_DIGITS:
        number = 10 * number + _character(text, at) - _ZERO
        at += 1
    return number, at if at > start else _REFUSED


@inline
def _next_item(text: Data, at: int) -> int:
    """The start of a list's next item, or its closing bracket."""
    if _character(text, at) == _CLOSE:
        return at
    return _REFUSED if _character(text, at + 1) == _CLOSE else _after(text, at, _COMMA)


@leaf
def _after_key(text: Data, at: int, key: Data) -> int:
    for place in range(len(key)):
        at = _after(text, at, S(key[place]))
    return at


@inline
def _after(text: Data, at: int, character: int) -> int:
    return at + 1 if _character(text, at) == character else _REFUSED


@inline
def _character(text: Data, at: int) -> int:
    return S(text[U(at)]) if U(at) < U(len(text)) else 0
