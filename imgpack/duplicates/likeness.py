"""Whether two thumbnails show the same picture.

It compares their edges, which are the steps between neighbouring pixels. A plain background has none, so it does not
make two pictures alike. scripts/benchmarks/near_duplicates.py measures what the limits here find and miss.
"""

import numpy as np

from imgpack.duplicates.thumbnails import COLOUR_SIDE, SIDE, Thumbnails
from imgpack.kernels.helpers import helper, leaf
from imgpack.kernels.making import empty

LEAST_SIDE = 8  # a smaller picture has too few pixels to tell by
# Resampling and compression disturb single pixels. So both thumbnails are halved once if either picture's short side
# is under _SMALL, and twice if it is under _TINY.
_SMALL = 56
_TINY = 24
# The edges' error is measured as a fraction of their strength. Few edges agree by chance more easily than many.
_MOST_ERROR = 0.5
_MOST_ERROR_FOR_ONE_EDGE = 0.028  # it grows with the root of their number
_MOST_LOCAL_ERROR = 0.9  # in any 2 x 2 pixels
_NOISE = 5.0  # a step of so few grey levels says little
_MOST_TONE_SHIFT = 28  # in any of the 8 x 8 cells
_MOST_COLOUR_SHIFT = 8
_MOST_COLOUR_SHIFT_IF_SMALL = 18
_CELL = SIDE // COLOUR_SIDE


@helper
def are_alike(thumbnails: Thumbnails, first: int, second: int) -> bool:
    short_side = min(thumbnails.short_sides[first], thumbnails.short_sides[second])
    most_shift = _MOST_COLOUR_SHIFT_IF_SMALL if short_side < _SMALL else _MOST_COLOUR_SHIFT
    if not _colours_agree(thumbnails.colour[first], thumbnails.colour[second], most_shift):
        return False
    if not _tones_agree(thumbnails.grey[first], thumbnails.grey[second]):
        return False
    one = _as_floats(thumbnails.grey[first])
    other = _as_floats(thumbnails.grey[second])
    for limit in (_SMALL, _TINY):
        if short_side < limit:
            one = _halved_and_turned(_halved_and_turned(one))
            other = _halved_and_turned(_halved_and_turned(other))
    return _edges_agree(one, other)


@leaf
def _colours_agree(one: np.ndarray, other: np.ndarray, most_shift: int) -> bool:
    """A grey picture agrees with any colours, since it may be a grey copy."""
    shift = colour_of_one = colour_of_other = np.int64(0)
    for channel in range(2):
        for y in range(COLOUR_SIDE):
            for x in range(COLOUR_SIDE):
                shift = max(shift, abs(np.int64(one[channel, y, x]) - other[channel, y, x]))
                colour_of_one = max(colour_of_one, abs(np.int64(one[channel, y, x])))
                colour_of_other = max(colour_of_other, abs(np.int64(other[channel, y, x])))
    return bool(shift <= most_shift or colour_of_one <= 1 or colour_of_other <= 1)


@leaf
def _tones_agree(one: np.ndarray, other: np.ndarray) -> bool:
    for top in range(0, SIDE, _CELL):
        for left in range(0, SIDE, _CELL):
            shift = np.int64(0)
            for y in range(top, top + _CELL):
                for x in range(left, left + _CELL):
                    shift += np.int64(one[y, x]) - np.int64(other[y, x])
            if abs(shift) > _MOST_TONE_SHIFT * _CELL**2:
                return False
    return True


@helper
def _as_floats(pixels: np.ndarray) -> np.ndarray:
    floats = empty(np.float64, (SIDE, SIDE))
    for y in range(SIDE):
        for x in range(SIDE):
            floats[y, x] = pixels[y, x]
    return floats


@helper
def _halved_and_turned(pixels: np.ndarray) -> np.ndarray:
    """One pass of a bilinear resize. It swaps the axes, so that a second call does the other pass."""
    height, width = pixels.shape
    half = empty(np.float64, (width, height // 2))
    for y in range(0, height, 2):
        above = max(y - 1, 0)
        below = min(y + 2, height - 1)
        for x in range(width):
            half[x, y // 2] = (pixels[above, x] + 3 * (pixels[y, x] + pixels[y + 1, x]) + pixels[below, x]) / 8
    return half


@helper
def _edges_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Errors and strengths are squares here."""
    side = len(one) - 1
    errors = empty(np.float64, (side, side))
    strengths = empty(np.float64, (side, side))
    error = strength = strength_squared = 0.0
    for y in range(side):
        for x in range(side):
            across = one[y + 1, x + 1] - one[y + 1, x]
            down = one[y + 1, x + 1] - one[y, x + 1]
            other_across = other[y + 1, x + 1] - other[y + 1, x]
            other_down = other[y + 1, x + 1] - other[y, x + 1]
            errors[y, x] = (across - other_across) ** 2 + (down - other_down) ** 2
            strengths[y, x] = (across**2 + down**2 + other_across**2 + other_down**2) / 2
            error += errors[y, x]
            strength += strengths[y, x]
            strength_squared += strengths[y, x] ** 2
    if strength == 0:
        return False
    edges = strength**2 / strength_squared  # how many of one strength would give these two sums
    if error > strength * min(_MOST_ERROR**2, _MOST_ERROR_FOR_ONE_EDGE**2 * edges):
        return False
    return _agree_everywhere(errors, strengths, strength / side**2)


@leaf
def _agree_everywhere(errors: np.ndarray, strengths: np.ndarray, mean_strength: float) -> bool:
    """Checks each small patch, which tells apart different objects in front of the same scene."""
    allowance = mean_strength + 4 * _NOISE**2
    for y in range(len(errors) - 1):
        for x in range(len(errors) - 1):
            error = errors[y, x] + errors[y, x + 1] + errors[y + 1, x] + errors[y + 1, x + 1]
            strength = strengths[y, x] + strengths[y, x + 1] + strengths[y + 1, x] + strengths[y + 1, x + 1]
            if error > _MOST_LOCAL_ERROR**2 * (strength + allowance):
                return False
    return True
